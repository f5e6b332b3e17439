"""Finds the layers of well-known model families, and marks each for fusion."""

from . import library
from .match_patterns import MatchPatterns, fused_patterns

__all__ = ["MatchPatterns", "fused_patterns", "library"]
