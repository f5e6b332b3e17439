"""Windows on arrays that lie whole in VMEM: used in place, or copied by loads and stores."""

from contextlib import ExitStack
from dataclasses import dataclass, field, fields, replace
from itertools import product
from typing import NamedTuple

from ...dialects.tpu import Box
from ...support.affine import Affine
from ...support.shapes import ceil_div, round_up
from ...targets.chip import LANES, ROW_BYTES, SUBLANES
from ...targets.instruction import Address
from ...targets.layout import Layout, Stride
from .arrays import Spot, VmemArray
from .dma import inside
from .emitter import Emitter, Word, as_affine

_MOST_UNROLLED_ROWS, _MOST_UNROLLED = 8, 16
"""These limits on unrolling count registers."""


class Resident(NamedTuple):
    """A box of an array in VMEM."""

    address: Affine
    within: tuple[int, int]
    layout: Layout
    box: Box


def _units_and_strides(layout: Layout, block: VmemArray) -> list[tuple[int, int]]:
    """Returns for each dimension how many elements share a row or a word, and the bytes to the next such unit."""
    pairs = [(block.packed if d == block.row else 1, stride.outer) for d, stride in enumerate(layout.strides)]
    return pairs[:-1] + [(LANES, ROW_BYTES if layout.linear else outer) for _, outer in pairs[-1:]]


@dataclass(frozen=True)
class _Overhanging(VmemArray):
    """A block whose last rows may lie beyond its array. Loads and stores leave out the sublanes that would be there."""

    words_left: Affine = field(kw_only=True)
    """The array's rows from the block's first one on, counted in words."""

    def _access(self, e: Emitter, spot: Spot) -> tuple[Address, int, Word]:
        address, stride, count = super()._access(e, spot)
        return address, stride, self._inside(e, spot, count)

    def _store_access(self, e: Emitter, spot: Spot, count: Affine | None) -> tuple[Address, int, Word]:
        address, stride, sublanes = super()._store_access(e, spot, count)
        is_cut = count is None and spot.sublane is not None
        return address, stride, sublanes if is_cut else self._inside(e, self._in_words(e, spot)[0], sublanes)

    def _inside(self, e: Emitter, spot: Spot, count: Word) -> Word:
        assert self.row is not None
        left = self.words_left - spot.start[self.row]
        most = e.ceil_div(left, spot.step) if spot.sublane == self.row else e.less(0, left) * SUBLANES
        if e.bounds(most)[0] >= SUBLANES:
            return count
        return e.word(most if count == SUBLANES else e.minimum(most, as_affine(count)))


def in_place(e: Emitter, block: VmemArray, resident: Resident, written: bool) -> VmemArray:
    """Views the box of the array in the form of the window's `block`."""
    address, within, layout, box = resident
    strides, limits = [], list(block.limits)
    for span, own, (unit, outer) in zip(box, block.strides, _units_and_strides(layout, block)):
        address += span.start // unit * outer
        strides.append(Stride(own.digits, outer * span.step))
    # A load may run on into the next rows, for which a tiled array has some to spare at its end.
    if (row := block.row) is not None and (written or layout.linear or box[row].step > 1):
        limits[row] = round_up(box[row].size, block.packed)
    base = as_affine(e.word(address))
    array = replace(block, base=base, within=within, strides=tuple(strides), limits=tuple(limits))
    if row is None or e.bounds(box[row].start)[1] + box[row].size <= layout.padded_dims[row]:
        return array
    words = ceil_div(layout.shape.dims[row], block.packed)
    return _Overhanging(
        **{f.name: getattr(array, f.name) for f in fields(array)},
        words_left=box[row].start // block.packed * -1 + words,
    )


def copy_window(e: Emitter, block: VmemArray, resident: Resident, to_block: bool) -> None:
    """Copies the part of the box that lies in the array. Packed rows that start inside a word are shifted."""
    (there, within, layout, box), here = resident, block.base
    rows, row_step, shift, unrolled = Affine(1), 1, 0, [[(0, 0)]]
    budget, groups = _MOST_UNROLLED, 1
    if block.row is not None:
        needed = ceil_div(box[block.row].size, SUBLANES * block.packed)
        groups = ceil_div(needed, ceil_div(needed, _MOST_UNROLLED_ROWS))
    budget //= groups
    with ExitStack() as loops:
        ranges = [inside(e, span, size) for span, size in zip(box, layout.shape.dims)]
        for low, high in ranges:
            loops.enter_context(e.when(e.less(low, high)))
        for d, (span, (low, high), (unit, outer)) in enumerate(zip(box, ranges, _units_and_strides(layout, block))):
            first = e.divmod(low, unit)[0]
            count, own = e.ceil_div(high, unit) - first, block.strides[d].outer
            start = span.start // unit
            there, here = there + (start + first * span.step) * outer, here + first * own
            if d == block.row:
                rows, row_step = count, outer * span.step // ROW_BYTES
                shift = span.start.constant % unit * 32 // unit
                continue
            copies = 1 if count.terms else max(n for n in range(1, budget + 1) if count.constant % n == 0)
            budget //= copies
            index = loops.enter_context(e.loop(e.divmod(count, copies)[0])) * copies
            there, here = there + index * (outer * span.step), here + index * own
            unrolled.append([(n * outer * span.step, n * own) for n in range(copies)])
        done = loops.enter_context(e.loop(e.ceil_div(rows, SUBLANES * groups))) * (SUBLANES * groups)
        there, here = there + done * (row_step * ROW_BYTES), here + done * ROW_BYTES
        for group, offsets in product(range(0, SUBLANES * groups, SUBLANES), product(*unrolled)):
            left = rows - done - group
            count = SUBLANES if e.bounds(left)[0] >= SUBLANES else e.word(e.maximum(left, 0))
            far = there + group * row_step * ROW_BYTES + sum(offset for offset, _ in offsets)
            near = here + group * ROW_BYTES + sum(offset for _, offset in offsets)
            ends = [(e.address(far, within=within), row_step), (e.address(near, within=block.within), 1)]
            source, destination = ends if to_block else ends[::-1]
            words = e.fresh("vld", *source, count)
            if shift:
                following = e.fresh("vld", e.address(far + ROW_BYTES, within=within), 1, count)
                words = e.fresh("vor", e.fresh("vshr", words, shift), e.fresh("vshl", following, 32 - shift))
            e.do("vst", words, *destination, count)
