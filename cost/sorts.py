"""How a kernel sorts a block. The cost model and the code generator both follow this."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..analysis.vmem import widest
from ..dialects import xla
from ..support.shapes import ceil_div
from ..targets.chip import LANES, SUBLANES, Chip
from . import rates

_MOST_AT_ONCE = 16
_COMPARING = 6
"""It takes this many instructions to decide whether two elements change places."""


class SortPlan(NamedTuple):
    lane: int | None
    sublane: int | None
    at_once: int
    """One iteration loads this many registers of each operand before it stores any."""
    registers: int
    cycles: float


def plan_sort(op: xla.BitonicSortOp, dims: Sequence[int], chip: Chip) -> SortPlan:
    *spread, walked = op.dims
    others = [d for d in range(len(dims)) if d not in op.dims]
    lane = spread[0] if spread else widest(others, dims, LANES)
    sublane = spread[1] if spread[1:] else widest([d for d in others if d != lane], dims)
    registers = math.prod(
        ceil_div(n, LANES if d == lane else SUBLANES if d == sublane else 1) for d, n in enumerate(dims)
    )
    count = len(op.operands)
    at_once = min(1 << max(chip.vector_registers // (2 * count), 2).bit_length() - 1, _MOST_AT_ONCE, dims[walked])
    # Each iteration waits for its own loads and arithmetic, as the next may read what it stores.
    latency = chip.vmem_latency + _COMPARING * chip.vector_latency
    within = max(count / chip.store_slots, rates.vector(chip, _COMPARING + count)) + latency / at_once
    across = rates.transposing(chip, count) + (latency + chip.xlu_latency) / at_once
    rounds = xla.bitonic_rounds(dims[lane]) if spread and lane is not None else 0
    return SortPlan(lane, sublane, at_once, registers, registers * ((op.rounds - rounds) * within + rounds * across))
