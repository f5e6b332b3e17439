"""The rules of `xla-simplify`, one family to a file. For one op, rules are tried in this order."""

from .table import RULES

# isort: split
from . import algebra, movement

# isort: split
from . import broadcasts, dots, interleaving, lane_groups, reshapes, slices, transposes
