"""Attention, found in the dataflow and rewritten so that its scores are never stored.

`region.py` finds the ops, `lifting.py` turns them into the terms of `terms.py`, `algebra.py` rearranges those,
and `rewrite.py` shares them among kernels, whose ops `emission.py` makes.
"""

from .rewrite import rewrite_attention

__all__ = ["rewrite_attention"]
