"""Joins the block primitives to the body: writes, which may absorb a matmul, gathers and scatters."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from xdsl.ir import Block, SSAValue

from ...analysis.index_maps import source_dims
from ...analysis.reshapes import is_turned_afterwards
from ...analysis.takes import packing_of
from ...dialects import tpu, xla
from ...dialects.locations import error_at
from ...support.affine import Affine
from ...targets.instruction import Register
from ...targets.layout import Stride
from .arrays import Spot, VmemArray, widest_but
from .body import PRIMITIVES, Body
from .dma import Transfer, start_transfer
from .elementwise import round_to_bf16
from .emitter import Emitter, as_affine
from .lookups import lower_lookup
from .reduction import lower_reduction
from .riders import lower_contraction, lower_reduce, write_from_matmul
from .scans import lower_scan
from .segment_sums import lower_reduce_segments
from .sorts import lower_sort
from .stencils import lower_stencil
from .stores import fill_together
from .sweep import plan_axes, sweep
from .transposes import paired_dim, transpose

_ROWS_TOGETHER = 8


def lower_write(body: Body, writes: Sequence[tpu.WriteOp]) -> None:
    if not (write_from_matmul(body, writes) or _write_transposed(body, writes)):
        targets = [(body.refs[op.ref], partial(body.evaluate, op.value)) for op in writes]
        fill_together(body.e, targets, body.stages.work(*(op.value for op in writes)))


def _write_transposed(body: Body, writes: Sequence[tpu.WriteOp]) -> bool:
    """Writes a transposed block straight from the cross-lane unit, and returns whether that was possible.

    Whatever computes the block then runs in the same loop, in the slots that the unit leaves free."""
    e, (write, *others), array = body.e, writes, body.refs[writes[0].ref]
    is_read = any(isinstance(use.operation, tpu.ReadOp) for use in write.ref.uses)
    if others or is_read or array.lane is None or not _is_turned_for(body, write.value, array.lane):
        return False
    old = body.natural_axes(write.value)[1]
    is_paired = paired_dim(array.shape, old, array.lane) is not None and (array.packed, array.row) == (2, old)
    if old is None or old == array.lane or not (is_paired or array.shape.bits == 32):
        return False

    def element(spot: Spot) -> Register:
        word = body.evaluate(write.value, spot)
        return e.vector(round_to_bf16(e, word) if is_paired else word)

    transpose(e, element, old, array, array.lane)
    return True


def _is_turned_for(body: Body, value: SSAValue, lane: int) -> bool:
    """Whether the value only relabels a block that would be transposed for it, and for nothing else."""
    op = value.owner
    if not isinstance(op, xla.Op) or not value.has_one_use():
        return False
    if body.holds(value):
        return all(array.lane != lane for array in body.arrays[value])
    if isinstance(op, xla.BroadcastOp) or (places := source_dims(op)) is None:
        return isinstance(op, xla.ReshapeOp) and is_turned_afterwards(op, body.natural_axes(value)[1], lane)
    return lane in places and _is_turned_for(body, op.operands[0], places.index(lane))


@contextmanager
def _row_spots(e: Emitter, batch: Sequence[int], sizes: Sequence[int]) -> Iterator[list[Spot]]:
    """Loops over the indices of copies. Rows and columns come several at a time, to overlap the waits for indices."""
    together = _ROWS_TOGETHER if sum(n > 1 for n in sizes) <= 1 else 1
    with sweep(e, plan_axes(range(len(batch)), batch, None, None, together)) as points:
        yield [Spot.of(batch, point, None, None) for point in points]


def _row_number(body: Body, start: SSAValue, spot: Spot, limit: int) -> Affine:
    """Evaluates a start. One that lies outside becomes `limit`, so that no arithmetic on it wraps."""
    if isinstance(word := body.e.scalar(body.evaluate(start, spot)), int):
        return Affine(min(word % (1 << 32), limit))
    return body.e.between(body.e.pure("sminu", word, limit), 0, limit)


def _lower_take(body: Body, op: xla.TakeOp, _lane: int | None) -> list[VmemArray]:
    """Starts one copy for each set of start indices, from the operand, which stays in HBM."""
    e, dims, batch = body.e, op.shape.dims, op.shape.rank - len(op.sizes)
    if not isinstance(op.operand.owner, Block):
        raise error_at(op, "xla.take in a kernel must read one of the kernel's arrays")
    lane, packed = len(dims) - 1, packing_of(op, dims)
    array = body.arena.allocate(op.shape, lane, lane - 1 if packed > 1 else widest_but(lane, dims), False, packed)
    semaphore = Affine(e.chip.semaphores - 1)
    address, layout = e.argument(op.operand), tpu.layout_of(op.operand)

    def place(start: SSAValue, spot: Spot, size: int, limit: int) -> Affine:
        return _row_number(body, start, spot, limit) if size == 1 else as_affine(e.scalar(body.evaluate(start, spot)))

    with _row_spots(e, dims[:batch], op.sizes) as spots:
        spans = list(zip(op.operands[1:], op.sizes, layout.shape.dims))
        boxes = [tuple(tpu.Span(place(x, spot, size, n), size) for x, size, n in spans) for spot in spots]
        for spot, box in zip(spots, boxes):
            start_transfer(e, Transfer(address, layout, box, array, semaphore, to_vmem=True), spot.start)
    e.do("dmawait", semaphore.constant)
    return [array]


def _lower_put(body: Body, op: tpu.PutOp, _lane: int | None) -> list[VmemArray]:
    """Lays the rows out with one element to a word, and starts a copy for each."""
    e, value, batch, layout = body.e, xla.shape_of(op.value), len(op.batch), tpu.layout_of(op.array)
    is_spanned = [not xla.shape_of(start).dims for start in op.starts]
    lane = value.rank - 1 if is_spanned[-1] else batch - 1  # DMA takes no other dimension of the array from the lanes
    rows = body.arena.allocate(value, lane, widest_but(lane, value.dims), replicated=False)
    body.fill(rows, partial(body.evaluate, op.value), body.stages.work(op.value))
    for d in (d for d, spans in enumerate(is_spanned) if not spans):
        rows = _with_unit_dim(rows, batch + d)
    corner = {start: body.index(start) for start, spans in zip(op.starts, is_spanned) if spans}
    semaphore = Affine(e.chip.semaphores - 1)
    address, sizes = e.argument(op.array), rows.shape.dims[batch:]
    with _row_spots(e, op.batch, sizes) as spots:
        limits = list(zip(op.starts, layout.shape.dims))
        places = [[corner[x] if x in corner else _row_number(body, x, spot, n) for x, n in limits] for spot in spots]
        for spot, starts in zip(spots, places):
            box = tuple(map(tpu.Span, starts, sizes))
            start_transfer(e, Transfer(address, layout, box, rows, semaphore, to_vmem=False), spot.start)
    e.do("dmawait", semaphore.constant)
    return []


def _with_unit_dim(array: VmemArray, dim: int) -> VmemArray:
    """Inserts a dimension of size 1. The result serves only DMA, which needs just the strides."""

    def inserted(items: tuple[Any, ...], item: Any) -> tuple[Any, ...]:
        return (*items[:dim], item, *items[dim:])

    shape, strides = array.shape.with_dims(inserted(array.shape.dims, 1)), inserted(array.strides, Stride((), 0))
    return replace(array, shape=shape, strides=strides, limits=inserted(array.limits, 1), lane=None, row=None)


PRIMITIVES.update({
    xla.ReduceOp: lower_reduce,
    xla.ReduceWindowOp: lower_reduction,
    xla.DotOp: lower_contraction,
    xla.ConvolutionOp: lower_contraction,
    xla.WindowDotOp: lower_contraction,
    xla.StencilOp: lower_stencil,
    xla.ReduceSegmentsOp: lower_reduce_segments,
    xla.ScanOp: lower_scan,
    xla.BitonicSortOp: lower_sort,
    xla.LookupOp: lower_lookup,
    xla.TakeOp: _lower_take,
    tpu.PutOp: _lower_put,
})  # fmt: skip
