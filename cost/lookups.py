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
ROWS_TOGETHER = 4
"""This many rows load their segments at once."""


class LookupDims(NamedTuple):
    sizes: Sequence[int]
    entries: int
    of_table: Sequence[int]
    of_indices: Sequence[int]
    """The dimensions of the result along which the table and the indices vary."""


Method = Literal["selects", "permutes", "loads"]
"""A tree of selects among the table's entries, a permutation of each of its panels, or a load for each index."""


class LookupPlan(NamedTuple):
    method: Method
    lane: int | None
    table_lane: int | None
    index_lane: int | None
    """The dimensions of the result, the table and the indices that lie on the lanes."""
    cycles: float
    """The cycles of the method itself, without the transposes around it."""


def plan_lookup(
    op: xla.LookupOp, sizes: Sequence[int], lanes: Sequence[int | None], wanted: int | None, chip: Chip
) -> LookupPlan:
    """Plans a block of these sizes. The table and the indices come with these `lanes`, and a user wants that one."""
    dims, table = LookupDims(sizes, op.shapes[0].dims[op.dim], op.dims, op.index_dims), [sizes[d] for d in op.dims]
    table.insert(op.dim, dims.entries)
    blocks = [op.shape.with_dims(table), Shape(tuple(sizes[d] for d in op.index_dims), I32)]

    def total(plan: LookupPlan) -> float:
        before = map(transposing_cycles, blocks, lanes, (plan.table_lane, plan.index_lane), [chip] * 2)
        return plan.cycles + sum(before) + transposing_cycles(Shape(tuple(sizes), F32), plan.lane, wanted, chip)

    def plans(lane: int | None) -> Iterator[LookupPlan]:
        index_lane = op.index_dims.index(lane) if lane in op.index_dims else None
        for method, cycles in lookup_methods(dims, lane, chip):
            table_lane = op.dim if method == "permutes" else xla.source_dim(op, lane)
            yield LookupPlan(method, lane, table_lane, index_lane, cycles)

    choices = dict.fromkeys([wanted, *(d for d, n in enumerate(sizes) if n > 1), None])
    return min((plan for lane in choices for plan in plans(lane)), key=total)


def lookup_methods(dims: LookupDims, lane: int | None, chip: Chip) -> Iterator[tuple[Method, float]]:
    """Yields the methods that work with this dimension of the result on the lanes, each with its cycles."""
    count, entries = registers(dims.sizes, lane), dims.entries
    if entries <= _MOST_SELECTED:
        each = max(rates.vector(chip, entries + entries.bit_length()), (entries + 1) / chip.load_slots, 1)
        yield "selects", count * each
    if lane not in dims.of_table:
        yield "permutes", chip.xlu_latency + rates.transposing(chip, count * ceil_div(entries, LANES))
    if lane not in dims.of_indices:
        row = [1 if d in dims.of_indices else n for d, n in enumerate(dims.sizes)]
        each = row_registers(row, lane) * _CYCLES_PER_INDEX
        yield "loads", math.prod(dims.sizes[d] for d in dims.of_indices) * each


def row_registers(row: Sequence[int], lane: int | None) -> int:
    """Counts the registers for one row. Its panels may share a register, one on each sublane."""
    sizes = [ceil_div(n, LANES) if d == lane else n for d, n in enumerate(row)]
    return min((math.prod(sizes) // n * ceil_div(n, SUBLANES) for n in sizes), default=1)


def combining_cycles(rows: int, row: Sequence[int], chip: Chip) -> float:
    """Prices combining rows of that size with their segments. A group's loads wait for the stores of the one before."""
    round_trip = chip.vmem_latency + chip.vector_latency + ROWS_TOGETHER * chip.scalar_latency
    return rows * row_registers(row, len(row) - 1) * max(round_trip / ROWS_TOGETHER, _CYCLES_PER_INDEX)
