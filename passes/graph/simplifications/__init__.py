"""The rules that `xla-simplify` adds to the canonical ones, one family to a file. They are tried in this order."""

from . import (
    broadcasts,
    dots,
    holes,
    interleaving,
    lane_groups,
    rejoining,
    reshapes,
    reverses,
    slices,
    transposes,
    updates,
)
from .table import RULES
