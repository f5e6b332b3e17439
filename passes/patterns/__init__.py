"""Finds the layers of well-known model families, and marks each for fusion.

No pattern has a hand-written kernel, and most only group and label ops that fusion would group anyway. The gain comes
from those that rewrite their ops. An exact match has confidence 1, and each wildcard lowers that.
"""

from . import library
from .match_patterns import MatchPatterns, fused_patterns

__all__ = ["MatchPatterns", "fused_patterns", "library"]
