"""Which dimensions a reshape splits and merges."""

import math
from typing import NamedTuple

from ..dialects import xla
from .graph.simplifications.reshapes import matching_runs


class Group(NamedTuple):
    """Dimensions of a reshape's operand and of its result that hold the same elements. None has size 1."""

    before: list[int]
    after: list[int]
    size: int


def reshape_groups(op: xla.ReshapeOp) -> list[Group]:
    dims = op.shapes[0].dims
    return [Group(old, new, math.prod(dims[d] for d in old)) for old, new in matching_runs(dims, op.shape.dims)]
