"""Copies between a box of an array, in HBM or elsewhere, and a block in VMEM, at any offset and step.

Along each dimension the box is cut into pieces over which both sides' addresses are linear. Whole tiles make
one piece. Otherwise there is one for each run within a period of the two layouts, repeated over the periods.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from ...dialects.tpu import Box, Span
from ...support.affine import Affine
from ...support.shapes import bit_width, round_up
from ...targets.chip import ROW_BYTES
from ...targets.instruction import Register
from ...targets.layout import Layout, Stride
from .arrays import VmemArray
from .emitter import Emitter, Word, as_affine
from .refs import RefView, offset_along

_MOST_UNROLLED_PIECES = 3
LONGEST_RUN = _ANY_SIZE = 1 << 30
_ZERO = Affine()


class Repeat(NamedTuple):
    times: Affine
    hbm: int
    vmem: int


class Piece(NamedTuple):
    hbm: Affine
    vmem: Affine
    repeats: tuple[Repeat, ...]


class Transfer(NamedTuple):
    address: Register
    layout: Layout
    box: Box
    """The box of the array, with its offsets in scalar registers."""
    block: VmemArray
    semaphore: Affine
    to_vmem: bool
    block_elsewhere: tuple[Register | None, str] | None = None
    """The block's address and memory, if another array stands in for the block in VMEM."""


class _Ends(NamedTuple):
    far: tuple[Register | None, str]
    """The base address and the memory of the side whose offsets a piece has as `hbm`."""
    near: tuple[Register | None, str]
    forwards: bool
    """Whether the copy goes from the far side to the near one."""
    semaphore: Affine
    remote: tuple[Word, ...] = ()


def start_transfer(e: Emitter, transfer: Transfer, at: Sequence[Affine] = ()) -> None:
    """Starts the copies. The box fills the block's last dimensions, and `at` indexes those before."""
    block, layout = transfer.block, transfer.layout
    vmem = sum((offset_along(e, stride, index) for stride, index in zip(block.strides, at)), block.base)
    base, space = transfer.block_elsewhere or (None, "vmem")

    def pieces(dim: int) -> Iterator[Piece]:
        span, size, own = transfer.box[dim], layout.shape.dims[dim], len(at) + dim
        hbm, vmem = layout.strides[dim], block.strides[own]
        # Moving whole tiles takes padding along, which a write may do only into the array's own padding.
        period, reaches_end = max(hbm.period, vmem.period), e.bounds(span.start)[0] + span.size >= size
        harmless = transfer.to_vmem or (span.end is None and (span.size % period == 0 or reaches_end))
        may_pad = harmless and span.begin is None and round_up(span.size, period) <= block.limits[own]
        return _pieces(e, span, inside(e, span, size), hbm, vmem, may_pad)

    ends = _Ends((transfer.address, layout.space), (base, space), transfer.to_vmem, transfer.semaphore)
    for piece in _all_pieces(pieces, len(transfer.box), Piece(Affine(), vmem, ())):
        _issue(e, ends, layout.shape.bits // 8, piece)


def start_copy(e: Emitter, source: RefView, target: RefView, semaphore: Word, remote: tuple[Word, ...] = ()) -> None:
    """Copies one view to another. `remote` names the chip that has the target, and a semaphore there."""
    forwards = (source.space in ("hbm", "host")) >= (target.space in ("hbm", "host"))
    far, near = (source, target) if forwards else (target, source)

    def pieces(dim: int) -> Iterator[Piece]:
        there, here = far.axes[dim], near.axes[dim]
        hbm, vmem = _simplified(there.stride), _simplified(here.stride)
        size, period = here.size if there.size.terms else there.size, max(hbm.period, vmem.period)
        has_room = not size.terms and round_up(size.constant, period) <= min(there.room, here.room)
        is_whole = has_room or size.is_multiple_of(period)
        in_step = hbm.period == period and _splits_as(hbm, vmem)
        span = Span(there.start, _ANY_SIZE if size.terms else size.constant)
        may_pad = is_whole and in_step and here.start.is_multiple_of(period)
        return _pieces(e, span, (Affine(), size), hbm, vmem, may_pad, here.start)

    ends = _Ends((far.address, far.space), (near.address, near.space), forwards, as_affine(semaphore), remote)
    for piece in _all_pieces(pieces, len(far.axes), Piece(far.base, near.base, ())):
        _issue(e, ends, bit_width(source.dtype) // 8, piece)


def _simplified(stride: Stride) -> Stride:
    """Drops a digit that the rest of the index continues."""
    is_linear = len(stride.digits) == 1 and math.prod(stride.digits[0]) == stride.outer
    return Stride((), stride.digits[0][1]) if is_linear else stride


def _splits_as(fine: Stride, coarse: Stride) -> bool:
    """Whether `coarse` is linear within each digit of `fine`."""
    ends = [{*accumulate((radix for radix, _ in stride.digits), mul)} for stride in (fine, coarse)]
    return ends[0] >= ends[1]


def _all_pieces(pieces: Callable[[int], Iterator[Piece]], rank: int, piece: Piece, dim: int = 0) -> Iterator[Piece]:
    if dim == rank:
        yield piece
        return
    for part in pieces(dim):
        joined = Piece(piece.hbm + part.hbm, piece.vmem + part.vmem, piece.repeats + part.repeats)
        yield from _all_pieces(pieces, rank, joined, dim + 1)


def inside(e: Emitter, span: Span, size: int) -> tuple[Affine, Affine]:
    """The range of the span's elements that lie in the array."""
    end = Affine(size) if span.end is None else span.end
    since = span.start if span.begin is None else span.start - e.maximum(span.begin, 0)
    before, room = (since * -1, end - span.start) if span.step > 0 else (span.start - end + 1, since + 1)
    if span.end is not None and span.step > 0:
        room = e.minimum(room, span.start * -1 + size)
    return e.ceil_div(before, abs(span.step)), e.minimum(e.ceil_div(room, abs(span.step)), span.size)


def _pieces(
    e: Emitter,
    span: Span,
    part: tuple[Affine, Affine],
    hbm: Stride,
    vmem: Stride,
    may_pad: bool,
    shift: Affine = _ZERO,
) -> Iterator[Piece]:
    """Yields the pieces of a part of a span, and may open a loop around them. The block's side starts at `shift`."""
    (low, high), period = part, max(hbm.period, vmem.period)

    def piece(first: Affine, *repeats: Repeat) -> Piece:
        return Piece(
            offset_along(e, hbm, span.start + first * span.step), offset_along(e, vmem, first + shift), repeats
        )

    def vmem_step(elements: int) -> int:
        return offset_along(e, vmem, Affine(elements)).constant

    if period == 1 or span.size == 1:
        yield piece(low if span.size > 1 else Affine(), Repeat(high - low, hbm.outer * span.step, vmem.outer))
        return
    if hbm.digits and span.step == 1 and span.start.is_multiple_of(period) and may_pad:
        repeats, elements = [], 1
        for radix, step in hbm.digits:
            repeats.append(Repeat(Affine(radix), step, vmem_step(elements)))
            elements *= radix
        is_whole = (high - low).is_multiple_of(period) and low == _ZERO
        tiles = high // period if is_whole else e.ceil_div(high - low, period)
        yield piece(low, *repeats, Repeat(tiles, hbm.outer, vmem_step(period)))
        return

    end = e.minimum(high, low + period)

    def run_from(first: Affine) -> tuple[Affine, Piece]:
        periods = e.ceil_div(high - first, period) if span.size > period else Affine(1)
        run = e.minimum(end - first, high - first - (periods - 1) * period)
        for stride, index, step in ((hbm, span.start + first * span.step, span.step), (vmem, first + shift, 1)):
            for radix, _ in stride.digits[:1]:
                run = e.minimum(run, e.divmod(index, radix)[1] * -1 + radix) if step == 1 else Affine(1)
        along = Repeat(run, (hbm.digits[0][1] if hbm.digits else hbm.outer) * span.step, vmem_step(1))
        return run, piece(
            first, along, Repeat(periods, period // hbm.period * span.step * hbm.outer, vmem_step(period))
        )

    first, known = low, list[Piece]()
    while not (first - end).terms and (first - end).constant < 0 and len(known) < _MOST_UNROLLED_PIECES:
        run, found = run_from(first)
        first += run
        known.append(found)
    if not (first - end).terms and (first - end).constant >= 0:
        yield from known
        return
    with e.when(e.less(low, end)):
        cursor, top = e.register("s"), e.label("piece")
        e.assign(cursor, e.word(low))
        with e.scope():
            e.depths[cursor], e.ranges[cursor] = len(e.scopes) - 1, (0, span.size - 1)
            e.place(top)
            run, found = run_from(Affine.of(cursor))
            yield found
            limit = e.word(end)
            e.do("sadd", cursor, e.word(run), into=cursor)
            e.do("jump", top, guard=e.fresh("plt", cursor, limit))


def _merged(run: Affine, repeats: Sequence[Repeat]) -> tuple[Affine, list[Repeat]]:
    """Joins repeats that continue each other, or the run itself."""
    merged = [Repeat(run, 1, 1)]
    for repeat in sorted((r for r in repeats if r.times != Affine(1)), key=lambda r: (abs(r.hbm), r.vmem)):
        for place, (count, hbm, vmem) in enumerate(merged):
            if (
                not count.terms
                and count.constant > 0
                and (place > 0 or repeat.times.terms or count.constant * repeat.times.constant <= LONGEST_RUN)
                and (repeat.hbm, repeat.vmem) == (hbm * count.constant, vmem * count.constant)
            ):
                merged[place] = Repeat(repeat.times * count.constant, hbm, vmem)
                break
        else:
            merged.append(repeat)
    return merged[0].times, merged[1:]


def _issue(e: Emitter, ends: _Ends, element_bytes: int, piece: Piece) -> None:
    if any(e.bounds(repeat.times)[1] <= 0 for repeat in piece.repeats):
        return
    run, repeats = _merged(Affine(element_bytes), piece.repeats)
    # The engine takes the tightest repeat, which can stay inside a granule, and then the longest. Loops do the rest.
    repeats.sort(key=lambda r: (max(abs(r.hbm), r.vmem) >= ROW_BYTES, -e.bounds(r.times)[1]))
    hbm, vmem, strides = piece.hbm, piece.vmem, e.chip.dma_strides
    with ExitStack() as loops:
        for repeat in repeats[strides:]:
            step = loops.enter_context(e.loop(repeat.times))
            hbm, vmem = hbm + step * repeat.hbm, vmem + step * repeat.vmem
        addresses = [e.address(x, base, space=space) for x, (base, space) in zip((hbm, vmem), (ends.far, ends.near))]
        order = 1 if ends.forwards else -1
        dims = [x for r in repeats[:strides] for x in (e.word(r.times), *(r.hbm, r.vmem)[::order])]
        e.do(
            "rdma" if ends.remote else "dma",
            *ends.remote,
            *addresses[::order],
            e.word(ends.semaphore),
            e.word(run),
            *dims,
        )
