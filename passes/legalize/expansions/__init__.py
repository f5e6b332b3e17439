"""The rules of `xla-expand`, one family to a file. An op's own lowerings are tried first, and then these in order."""

from .table import RULES

# isort: split
from . import algorithms, empty, scans

# isort: split
from . import (
    contraction,
    dilated_convolution,
    grouped_convolution,
    indexing,
    movement,
    ragged,
    random,
    reduction,
    scatter,
    select_and_scatter,
    sliced_convolution,
    sort,
    special,
)
