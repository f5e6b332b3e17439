"""How a kernel picks from a block or combines rows by id. The cost model and the code generator both follow this."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ..analysis.vmem import registers
from ..dialects import xla
from ..support.shapes import F32, I32, Shape, ceil_div
from ..targets.chip import LANES, SUBLANES, Chip
from . import rates
from .matmul import transposing_cycles

_MOST_SELECTED = 64
"""Selects are unrolled, so they serve only tables of up to this many entries."""
_CYCLES_PER_INDEX = 2
"""What it takes to move an index to the scalar unit, bound it, and make an address of it."""
_MOST_COPIES = 8


class LookupPlan(NamedTuple):
    method: Literal["selects", "permutes", "loads"]
    """A tree of selects among the table's entries, a permutation of each of its panels, or a load for each index."""
    lane: int | None
    table_lane: int | None
    index_lane: int | None
    """The dimensions of the result, the table and the indices that lie on the lanes."""
    cycles: float
    """The cycles of the method itself, without the transposes around it."""


def plan_lookup(
    op: xla.LookupOp, dims: Sequence[int], lanes: Sequence[int | None], wanted: int | None, chip: Chip
) -> LookupPlan:
    """Plans a block of `dims`. The table and the indices come with these `lanes`, and a user wants that one."""
    table = [dims[d] for d in op.dims]
    table.insert(op.dim, op.shapes[0].dims[op.dim])
    blocks = [op.shape.with_dims(table), Shape(tuple(dims[d] for d in op.index_dims), I32)]

    def total(plan: LookupPlan) -> float:
        before = map(transposing_cycles, blocks, lanes, (plan.table_lane, plan.index_lane), [chip] * 2)
        return plan.cycles + sum(before) + transposing_cycles(Shape(tuple(dims), F32), plan.lane, wanted, chip)

    choices = dict.fromkeys([wanted, *(d for d, n in enumerate(dims) if n > 1), None])
    return min((plan for lane in choices for plan in _plans(op, dims, lane, chip)), key=total)


def _plans(op: xla.LookupOp, dims: Sequence[int], lane: int | None, chip: Chip) -> Iterator[LookupPlan]:
    entries, table_lane = op.shapes[0].dims[op.dim], xla.source_dim(op, lane)
    index_lane = op.index_dims.index(lane) if lane in op.index_dims else None
    count = registers(dims, lane)
    if entries <= _MOST_SELECTED:
        each = max(rates.vector(chip, entries + entries.bit_length()), (entries + 1) / chip.load_slots, 1)
        yield LookupPlan("selects", lane, table_lane, index_lane, count * each)
    if table_lane is None:
        permuting = chip.xlu_latency + rates.transposing(chip, count * ceil_div(entries, LANES))
        yield LookupPlan("permutes", lane, op.dim if entries > 1 else None, index_lane, permuting)
    if index_lane is None:
        row = [n if d not in op.index_dims else 1 for d, n in enumerate(dims)]
        each = row_registers(row, lane) * _CYCLES_PER_INDEX
        yield LookupPlan("loads", lane, table_lane, None, math.prod(dims[d] for d in op.index_dims) * each)


def row_registers(row: Sequence[int], lane: int | None) -> int:
    """Counts the registers for one row. Its panels may share a register, one on each sublane."""
    sizes = [ceil_div(n, LANES) if d == lane else n for d, n in enumerate(row)]
    return min((math.prod(sizes) // n * ceil_div(n, SUBLANES) for n in sizes), default=1)


class SegmentsPlan(NamedTuple):
    copies: int
    """Rows take turns among this many copies of the result, so that one need not wait for the store before it."""
    cycles: float


def plan_segments(dims: Sequence[int], rows: int, row: Sequence[int], chip: Chip) -> SegmentsPlan:
    """Plans to combine `rows` rows of that size into a block of `dims`."""
    each, round_trip = row_registers(row, len(row) - 1), chip.vmem_latency + chip.vector_latency + chip.scalar_latency

    def plan(copies: int) -> SegmentsPlan:
        combining = rows * max((round_trip + each) / copies, each * _CYCLES_PER_INDEX)
        return SegmentsPlan(copies, combining + registers(dims) * (2 * copies - (copies == 1)))

    return min((plan(1 << n) for n in range(_MOST_COPIES.bit_length())), key=lambda found: found.cycles)
