"""How a kernel scans a block. The cost model and the code generator both follow this."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..support.shapes import F32, Shape, ceil_div
from ..targets.chip import LANES, SUBLANES, Chip
from .matmul import transposing_cycles

_CROSSING_ROUNDS = 4
"""It takes this many rotations to give each sublane the total of those before it."""


class ScanPlan(NamedTuple):
    lane: int | None
    """The dimension on the lanes, which is never the scanned one."""
    sublane: int | None
    """If this is the scanned dimension, each sublane takes an eighth of it, and a first pass finds their totals."""
    combinations: float
    """How many registers go through the op's region."""
    registers: float
    """How many registers are stored."""


def plan_scan(dims: Sequence[int], dim: int, natural_lane: int | None, chip: Chip) -> ScanPlan:
    """Plans to scan a block along `dim`, which comes with `natural_lane` on its lanes."""
    others = [d for d, n in enumerate(dims) if d != dim and n > 1]

    def plan(lane: int | None, sublane: int | None) -> ScanPlan:
        counts = [ceil_div(n, LANES if d == lane else SUBLANES if d == sublane else 1) for d, n in enumerate(dims)]
        registers = math.prod(counts)
        crossing = registers + 3 * _CROSSING_ROUNDS * registers / counts[dim] if sublane == dim else 0
        return ScanPlan(lane, sublane, registers + crossing, registers)

    def cycles(found: ScanPlan) -> float:
        return found.combinations + 2 * transposing_cycles(Shape(tuple(dims), F32), natural_lane, found.lane, chip)

    choices = [
        (lane, row) for lane in others or [None] for row in (None, *others[::-1], dim) if row is None or row != lane
    ]
    return min((plan(*choice) for choice in choices), key=cycles)
