"""A ragged dot becomes an `xla.grouped_dot` of matrices, and a few small ops that list its visits.

Visits are sized so that most groups need only one. Their list must fit in a share of SMEM, so more groups take several
kernels. An empty group's weights are never read, and a NaN stays within its group.
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any

from xdsl.ir import SSAValue

from ....cost.visits import rows_per_visit
from ....dialects import tpu, xla
from ....dialects.builder import Builder
from ....dialects.tensor import Tensor
from ....dialects.visits import grouped_dot_as_dense, list_visits
from ....support.graphs import reachable
from ....support.shapes import BF16, F32, I8, I32, U8, Shape, ceil_div, round_up
from ....targets.chip import LANES, ROW_BYTES, SUBLANES
from .contraction import takes_bytes
from .table import RULES

_SHARE_OF_SMEM = 0.25
"""A kernel keeps its visits in SMEM, and may take this much of that."""


@RULES.on(xla.RaggedDotOp)
def _byte_by_byte(op: xla.RaggedDotOp, builder: Builder, lhs: Tensor, rhs: Tensor, sizes: Tensor) -> Tensor | None:
    """Multiplies wide integers as their bytes. Products that lie wholly above the result's bits are left out."""
    are_integers = all(x.kind in "iu" and x.bits <= 32 for x in (op.shape, lhs.shape, rhs.shape))
    if not are_integers or max(lhs.shape.bits, rhs.shape.bits) <= 8 or op.lhs_ragged in op.lhs_batch:
        return None
    pairs = ((x, y, i + j) for (i, x), (j, y) in product(_bytes_of(lhs), _bytes_of(rhs)) if i + j < op.shape.bits)
    terms = (builder.rebuild(op, [x, y, sizes], [op.shape.with_dtype(I32)])[0] << shift for x, y, shift in pairs)
    return reduce(Tensor.__add__, terms).astype(op.shape.dtype)


def _bytes_of(x: Tensor) -> list[tuple[int, Tensor]]:
    """Gives each byte with its shift. Only the highest has a sign."""
    *low, top = range(0, x.shape.bits, 8)
    return [*((n, (x >> n & 255).astype(U8)) for n in low), (top, (x >> top).astype(I8 if x.shape.kind == "i" else U8))]


@RULES.on(xla.RaggedDotOp)
def by_visits(
    op: xla.RaggedDotOp, builder: Builder, lhs: Tensor, rhs: Tensor, sizes: Tensor, most_rows: int = 0
) -> Tensor:
    if op.lhs_ragged in op.lhs_batch:
        contract, batch = (op.lhs_contract, op.rhs_contract), (op.lhs_batch, op.rhs_batch)
        return lhs.dot(rhs, contract, batch, op.precision, op.shape.dtype)
    if not all(shape.size for shape in op.shapes):
        return builder.full(0, op.shape)
    if op.rhs_group:
        lhs = _merged(lhs, row_dims := op.lhs_batch + op.lhs_free, op.lhs_contract)
        rhs = _merged(rhs, op.rhs_batch + op.rhs_group, op.rhs_contract, op.rhs_free)
    else:
        lhs = _merged(lhs, row_dims := op.lhs_batch + op.lhs_contract, op.lhs_free)
        rhs = _merged(rhs, op.rhs_batch + op.rhs_contract, op.rhs_free)
    groups, begins, ends = _ranges(op, sizes, row_dims)
    total, ranges = lhs.dims[0], groups.dims[0]
    used = min(op.used * total // op.shapes[0].dims[op.lhs_ragged], total) if op.used > 0 else _rows_used(op.lhs, total)
    mean = used / (ranges // (op.groups + len(op.rhs_group)) * op.groups)
    rows = rows_per_visit(total, mean, not op.rhs_group, tpu.target_of(op))
    rows = min(rows, round_up(most_rows, SUBLANES) or rows)
    are_bytes = all(x.shape.kind in "iu" and x.shape.bits <= 8 for x in (lhs, rhs)) and op.shape.kind in "iu"
    if (is_widened := are_bytes and not takes_bytes(op)) and not op.rhs_group:
        rows = min(rows, _longest_sum(lhs, rhs))
    batch = math.prod(op.shapes[0].dims[d] for d in op.lhs_batch)
    fields: dict[str, Any] = {"rows": rows, "precision": op.precision}
    parts = []
    for own, its_groups in _in_batches(op, [groups, begins, ends], op.groups * batch, total, rows):
        count = own[0].dims[0]
        visits = list_visits(own[0], own[1], own[2], rows, _room(op, count, total, rows), sums_rows=not op.rhs_group)
        fields |= {"groups": its_groups, "used": min(max(used * count // ranges, 1), used)}
        if not is_widened:
            parts.append(builder.op(xla.GroupedDotOp, [lhs, rhs, *visits], op.shape, **fields))
        elif op.rhs_group:
            parts.append(_slice_by_slice(lhs, rhs, visits, fields))
        else:
            parts.append(_visit_by_visit(lhs, rhs, visits[0], fields))
    result = reduce(Tensor.__add__, parts) if op.rhs_group else builder.concatenate(parts, 0)
    return result.astype(op.shape.dtype).reshape(op.shape.dims)


def _in_batches(
    op: xla.RaggedDotOp, columns: list[Tensor], groups: int, total: int, rows: int
) -> Iterator[tuple[list[Tensor], int]]:
    """Gives the ranges and the number of groups for each kernel. Ranges that overfill SMEM take several kernels."""
    step = ranges = columns[0].dims[0]
    each = 1 if op.rhs_group else ranges // groups  # one kernel sums all the ranges of a group
    while step > each and _room(op, step + 2 * (step < ranges), total, rows) > _most_visits(op):
        step = round_up(ceil_div(step, 2), each) if step > 2 * each else each
    if step in (ranges, each):  # they fit, or the rows alone need too many visits
        yield columns, groups
        return
    for first in range(0, ranges, step):
        numbers, begins, ends = (x.slice_in(0, first, min(first + step, ranges)) for x in columns)
        if op.rhs_group:
            yield _among_zeros(numbers, begins, ends, groups, total), groups
        else:
            yield [numbers - first // each, begins, ends], numbers.dims[0] // each


def _room(op: xla.RaggedDotOp, ranges: int, total: int, rows: int) -> int:
    """The most visits that this many ranges can need."""
    visited = min(ranges, total) if op.rhs_group else ranges
    return visited + ceil_div(total + (SUBLANES - 1) * visited, rows)


def _most_visits(op: xla.Op) -> int:
    return int(_SHARE_OF_SMEM * tpu.target_of(op).chip.smem_bytes) // Shape((3,), I32).bytes


def _among_zeros(groups: Tensor, begins: Tensor, ends: Tensor, no_group: int, total: int) -> list[Tensor]:
    """Adds a range for the rows before these ranges and one for those after them, which both give zeros."""
    start, end = begins.slice_in(0, 0, 1), ends.slice_in(0, ends.dims[0] - 1, ends.dims[0])
    bounds = [start.like(0), begins, end], [start, ends, end.like(total)]
    return [groups.pad(no_group, [1], [1]), *(groups.builder.concatenate(parts, 0) for parts in bounds)]


def _longest_sum(lhs: Tensor, rhs: Tensor) -> int:
    """How many products of these integers f32 adds up exactly. As in a dense dot, bf16 holds the integers."""
    return 1 << 24 - sum(x.shape.bits - (x.shape.kind == "i") for x in (lhs, rhs))


def _in_floats(lhs: Tensor, rhs: Tensor, visits: Sequence[Tensor], fields: dict[str, Any]) -> Tensor:
    operands = [lhs.astype(BF16), rhs.astype(BF16), *visits]
    return lhs.builder.op(xla.GroupedDotOp, operands, Shape((), F32), **fields).astype(I32)


def _slice_by_slice(lhs: Tensor, rhs: Tensor, visits: Sequence[Tensor], fields: dict[str, Any]) -> Tensor:
    """Multiplies ragged rows in slices of the depth, and adds those products as integers."""
    depth, step = lhs.dims[1], _longest_sum(lhs, rhs)
    slices = ([x.slice_in(1, at, min(at + step, depth)) for x in (lhs, rhs)] for at in range(0, depth, step))
    return reduce(Tensor.__add__, (_in_floats(x, y, visits, fields) for x, y in slices))


def _visit_by_visit(lhs: Tensor, rhs: Tensor, table: Tensor, fields: dict[str, Any]) -> Tensor:
    """Gives each visit a sum of its own, and adds those of a group as integers. An unused visit has no rows."""
    builder, room = table.builder, table.dims[0] // 3
    apart = builder.concatenate([builder.iota([room], 0), table.slice_in(0, room, 3 * room)], 0)
    sums = _in_floats(lhs, rhs, [apart, builder.constant(room, I32)], fields | {"groups": room})
    zeros = builder.full(0, sums.shape.with_dims((fields["groups"], *sums.dims[1:])))
    return builder.op(
        xla.ScatterOp,
        [zeros, table.slice_in(0, 0, room), sums],
        regions=[builder.region([Shape((), I32)] * 2, Tensor.__add__)],
        update_window_dims=[1, 2],
        inserted_window_dims=[0],
        scatter_dims_to_operand_dims=[0],
        index_vector_dim=1,
    )


@RULES.on(xla.GroupedDotOp)
def _without_a_kernel(op: xla.GroupedDotOp, builder: Builder, *operands: Tensor) -> Tensor | None:
    """Gives up on what the matrix unit cannot multiply, on more visits than fit in SMEM, and on narrow rows."""
    fits = op.most_visits <= _most_visits(op) and not _is_mostly_padding(op)
    return None if fits and (op.shape.kind == "f" or takes_bytes(op)) else grouped_dot_as_dense(op, builder, *operands)


def _is_mostly_padding(op: xla.GroupedDotOp) -> bool:
    """Whether a row for every group is less than one padded row, and the padded rows would not stay in VMEM.

    A visit needs whole rows, whereas the dense form may have the rows on the lanes."""
    (rows, depth), columns = op.shapes[0].dims, op.shape.dims[-1]
    return op.groups * max(depth, columns) <= LANES and rows * ROW_BYTES > tpu.target_of(op).vmem_bytes // 2


def _merged(x: Tensor, *runs: Sequence[int]) -> Tensor:
    """Gives the tensor one dimension for each run of its dimensions."""
    return x.transpose(d for run in runs for d in run).reshape(math.prod(x.dims[d] for d in run) for run in runs)


def _ranges(op: xla.RaggedDotOp, sizes: Tensor, row_dims: Sequence[int]) -> list[Tensor]:
    """Lists the group, the first row and the end of each range of rows, once the `row_dims` of `lhs` are merged."""
    builder, dims, place = sizes.builder, op.shapes[0].dims, row_dims.index(op.lhs_ragged)
    outer, inner = [dims[d] for d in row_dims[:place]], math.prod(dims[d] for d in row_dims[place + 1 :])
    length, batch, runs = dims[op.lhs_ragged], math.prod(dims[d] for d in op.lhs_batch), math.prod(outer)
    sizes = (sizes.astype(I32) if sizes.shape.bits < 32 else sizes).clamp(0, length).astype(I32)
    sizes = sizes.broadcast((*outer, op.groups)).reshape((runs, op.groups))
    if op.rhs_group:  # a further group takes the rows that are left
        sizes = sizes.pad(length, [0, 0], [0, 1])
    run, group, totals = builder.iota(sizes.dims, 0), builder.iota(sizes.dims, 1), sizes.cumulative(xla.AddOp, 1)
    begins, ends = ((x.minimum(length) + run * length) * inner for x in (totals - sizes, totals))
    member = run / (runs // batch)
    if op.rhs_group:
        number = (group < op.groups).select(member * op.groups + group, batch * op.groups)
        return [_merged(x, (0, 1)) for x in (number, begins, ends)]
    return [_merged(x, (1, 0)) for x in (group * batch + member, begins, ends)]


def _rows_used(lhs: SSAValue, length: int) -> int:
    """Guesses how many rows are used. A ragged all-to-all fills its output with about as many as each chip sends."""

    def sources(value: SSAValue) -> list[SSAValue]:
        if not isinstance(maker := value.owner, xla.Op) or isinstance(maker, xla.CollectiveOp):
            return []
        return [x for x in maker.operands if xla.shape_of(x).dims[:1] == (length,)]

    senders = (x.owner for x in reachable([lhs], sources) if isinstance(x.owner, xla.RaggedAllToAllOp))
    return min(next((sender.shapes[0].dims[0] for sender in senders), 0) or length, length)
