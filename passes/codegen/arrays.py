"""Blocks in VMEM, and moving one register's worth of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

from ...analysis.vmem import padded_rows, widest
from ...support.affine import ZERO, Affine
from ...support.shapes import BF16, BOOL, DType, Shape, bit_width, ceil_div, dtype_name, kind, round_up
from ...targets.chip import LANES, ROW_BYTES, SUBLANES
from ...targets.instruction import Address, Register
from ...targets.layout import Stride, rows_per_word, tile_rows
from .emitter import Emitter, Word

_new: Any = tuple.__new__
"""Makes a named tuple in a third of the time that its constructor takes."""
ALL_LANES = (0, LANES)


class Spot(NamedTuple):
    """One register's worth of a block: from `start`, 8 elements along one dimension and 128 along another.

    Without a `sublane` or a `lane` dimension, the register repeats one element that way. Along the lanes it may
    start anywhere, even before the block. What lies outside the block is unspecified.
    """

    start: tuple[Affine, ...]
    sublane: int | None
    lane: int | None
    step: int = 1
    """The distance between the elements in neighbouring sublanes."""
    lanes: tuple[int, int] = ALL_LANES
    """The range of lanes that matter."""

    @staticmethod
    def of(
        dims: Sequence[int],
        index: Sequence[Affine] | Mapping[int, Affine],
        sublane: int | None,
        lane: int | None,
        step: int = 1,
        lanes: tuple[int, int] = ALL_LANES,
    ) -> "Spot":
        """Makes a spot, without spreading any dimension of size 1 over the register."""
        if sublane is None or dims[sublane] == 1:
            sublane, step = None, 1
        if lane is None or dims[lane] == 1:
            lane, lanes = None, ALL_LANES
        start = tuple([index[d] if n > 1 else ZERO for d, n in enumerate(dims)])
        return _new(Spot, (start, sublane, lane, step, lanes))

    def within(self, dims: Sequence[int]) -> "Spot":
        return Spot.of(dims, *self)

    def at(self, dim: int, start: Affine) -> "Spot":
        starts = [*self.start]
        starts[dim] = start
        return _new(Spot, (tuple(starts), *self[1:]))

    def moved(self, dim: int | None, by: int) -> "Spot":
        return self if dim is None or not by else self.at(dim, self.start[dim] + by)

    @property
    def is_aligned(self) -> bool:
        return self.lane is None or self.start[self.lane].is_multiple_of(LANES)


SCALAR = Spot((), None, None)


def widest_but(taken: int | None, dims: Sequence[int], group: int = SUBLANES) -> int | None:
    """Picks the dimension that best fills sublanes or lanes, other than the one that is taken."""
    return widest([d for d in range(len(dims)) if d != taken], dims, group)


def unrounded(e: Emitter, word: Word) -> Word:
    """Returns a value as it was before rounding to bf16, for an instruction that rounds anyway."""
    unpack = e.definitions.get(word) if isinstance(word, Register) else None
    pack = unpack and unpack.opcode.name == "vunpack.bf16" and e.definitions.get(unpack.operands[0])
    return pack.operands[0] if pack and pack.opcode.name == "vpack.bf16" and len(set(pack.operands)) == 1 else word


@cache
def _unpacker(dtype: DType) -> str:
    return f"vunpack.{'u8' if dtype == BOOL else dtype_name(dtype).replace('ui', 'u')}"


def still_packed(e: Emitter, words: Sequence[Word], dtype: DType) -> Register | None:
    """Returns the packed register of which the words are all the parts, if there is one."""
    made_by = [e.definitions.get(word) if isinstance(word, Register) else None for word in words]
    parts = [i.operands for i in made_by if i and i.opcode.name == _unpacker(dtype)]
    return parts[0][0] if parts and parts == [(parts[0][0], n) for n in range(4 // dtype.itemsize)] else None


def extend(e: Emitter, word: Word, dtype: DType) -> Register:
    """Extends an element in the low bits of a word to 32 bits, ignoring the bits above it."""
    unit, spare = "v" if isinstance(word, Register) and word.file == "v" else "s", 32 - bit_width(dtype)
    if kind(dtype) in "bu":
        return e.pure(f"{unit}and", word, (1 << 32 - spare) - 1)
    high = e.pure(f"{unit}shl", word, spare)
    return high if dtype == BF16 else e.pure(f"{unit}sar", high, spare)


@dataclass(frozen=True)
class VmemArray:
    """An array in VMEM, as panels of 128 lanes. Any 8 rows are one load, and any other dimension is a stride."""

    base: Affine
    within: tuple[int, int]
    shape: Shape
    """The shape, with the stored type. A narrow element lies in the low bits of its word, unless it is packed."""
    strides: tuple[Stride, ...]
    limits: tuple[int, ...]
    """The sizes with their padding."""
    lane: int | None
    row: int | None
    packed: int = 1
    """The number of rows that share a word."""
    replicated: bool = False
    """Whether every lane holds the element, rather than only the first, in an array without a lane dimension."""
    crossing: str | None = None
    """The instruction that reduces a register's lanes to the element, if they hold partial results instead."""

    @staticmethod
    def laid_out(
        shape: Shape, lane: int | None, row: int | None, rows: int, packed: int = 1
    ) -> tuple[tuple[Stride, ...], tuple[int, ...], int]:
        strides, limits, size = [Stride((), 0)] * shape.rank, list(shape.dims), ROW_BYTES
        if row is not None:
            strides[row] = Stride(((packed, shape.bits // 8),) if packed > 1 else (), ROW_BYTES)
            limits[row], size = rows, rows // packed * ROW_BYTES
        if lane is not None:
            strides[lane], limits[lane] = Stride(((LANES, 4),), size), round_up(shape.dims[lane], LANES)
            size *= limits[lane] // LANES
        for d in reversed(range(shape.rank)):
            if d not in (lane, row):
                strides[d], size = Stride((), size), size * shape.dims[d]
        return tuple(strides), tuple(limits), size

    @staticmethod
    def block(at: int, shape: Shape, packed: bool, slot: Affine, slots: int) -> "VmemArray":
        """A window or a scratch block: its last two dimensions are rows and lanes."""
        lane, row = (shape.rank - n if shape.rank >= n else None for n in (1, 2))
        per_word = rows_per_word(shape) if packed else 1
        rows = 1 if row is None else padded_rows(shape, per_word)
        strides, limits, size = VmemArray.laid_out(shape, lane, row, rows, per_word)
        lane = lane if shape.dims[-1:] != (1,) else None
        return VmemArray(slot * size + at, (at, at + slots * size), shape, strides, limits, lane, row, per_word)

    @staticmethod
    def by_panels(base: Affine, within: tuple[int, int], shape: Shape, packed: bool) -> "VmemArray":
        """A block in which each panel holds all the rows, so that a view can merge outer dimensions with the rows."""
        if shape.rank < 2:
            return replace(VmemArray.block(0, shape, False, ZERO, 1), base=base, within=within)
        *major, rows, columns = shape.dims
        per_word, rows = rows_per_word(shape) if packed else 1, round_up(rows, tile_rows(shape))
        down = Stride(((per_word, 4 // per_word),) if per_word > 1 else (), ROW_BYTES)
        panel, *slabs = (math.prod(major[d:]) * rows // per_word * ROW_BYTES for d in range(len(major) + 1))
        strides = (*(Stride((), slab) for slab in slabs), down, Stride(((LANES, 4),), panel))
        limits, lane = (*major, rows, round_up(columns, LANES)), shape.rank - 1 if columns > 1 else None
        return VmemArray(base, within, shape, strides, limits, lane, shape.rank - 2, per_word)

    @staticmethod
    def temporary(
        at: int, shape: Shape, lane: int | None, row: int | None, replicated: bool, packed: int = 1
    ) -> "VmemArray":
        rows = 1 if row is None else round_up(shape.dims[row], (SUBLANES if shape.dims[row] > SUBLANES else 1) * packed)
        strides, limits, size = VmemArray.laid_out(shape, lane, row, rows, packed)
        lane = lane if lane is not None and shape.dims[lane] > 1 else None
        return VmemArray(
            Affine(at), (at, at + size), shape, strides, limits, lane, row, packed, replicated and lane is None
        )

    def part(self, dim: int, start: int, size: int) -> "VmemArray":
        """Views a range of a dimension that is neither the rows nor the lanes."""
        dims, limits = ((*sizes[:dim], size, *sizes[dim + 1 :]) for sizes in (self.shape.dims, self.limits))
        return replace(
            self, base=self.base + start * self.strides[dim].outer, shape=self.shape.with_dims(dims), limits=limits
        )

    def crossed_by(self, crossing: str) -> "VmemArray":
        """Views a panel of partial results as their reductions, which each load then computes."""
        assert self.lane is not None and self.row is not None
        dims, limits = (sizes[: self.lane] + sizes[self.lane + 1 :] for sizes in (self.shape.dims, self.limits))
        strides = self.strides[: self.lane] + self.strides[self.lane + 1 :]
        shape, row = self.shape.with_dims(dims), self.row - (self.row > self.lane)
        return replace(self, shape=shape, strides=strides, limits=limits, lane=None, row=row, crossing=crossing)

    def can_load(self, spot: Spot) -> bool:
        if spot.lane != self.lane:
            return False
        if self.packed == 1 or self.row is None or spot.sublane != self.row:
            return True
        return spot.step == 1 and spot.start[self.row].is_multiple_of(self.packed)

    def _access(self, e: Emitter, spot: Spot) -> tuple[Address, int, Word]:
        """The address, stride and sublane count. `spot` counts packed rows in words."""
        start, d, _, step, _ = spot
        address = e.address(self._offset(e, start), within=self.within)
        if d is None:
            return address, 0, SUBLANES
        first, limit = spot.start[d], self.limits[d] // (self.packed if d == self.row else 1)
        enough = limit - e.bounds(first)[1] > (SUBLANES - 1) * step
        count = SUBLANES if enough else e.word(e.ceil_div(first * -1 + limit, step))
        return address, self.strides[d].outer // ROW_BYTES * step, count

    def _offset(self, e: Emitter, start: tuple[Affine, ...]) -> Affine:
        """Counts the bytes to a register. A start within a panel counts as that panel's."""
        if (d := self.lane) is not None and not start[d].is_multiple_of(LANES):
            start = (*start[:d], e.quotient(start[d], LANES) * LANES, *start[d + 1 :])
        return Affine.weighted_sum((self.base, *start), self._factors)

    @cached_property
    def _factors(self) -> tuple[int, ...]:
        """The bytes that the base and each index count for."""
        return 1, *(stride.outer // (LANES if d == self.lane else 1) for d, stride in enumerate(self.strides))

    def load(self, e: Emitter, spot: Spot) -> Register:
        dtype, row = self.shape.dtype, self.row
        if self.packed > 1 and row is not None and spot.sublane == row:
            first, whole = spot.start[row], SUBLANES * self.packed
            part = first.constant % whole // SUBLANES if first.varies_by_multiples_of(whole) else 0
            value = e.pure(_unpacker(dtype), self.load_words(e, spot.moved(row, -part * SUBLANES)), part)
        else:
            in_words, place = self._in_words(e, spot)
            value = e.pure("vld", *self._access(e, in_words))
            if place != ZERO:
                value = e.pure("vshr", value, e.word(place * bit_width(dtype)))
            value = value if bit_width(dtype) == 32 else extend(e, value, dtype)
        if self.crossing:
            return e.pure(self.crossing, value)
        return value if self.lane is not None or self.replicated else e.pure("vperm", value, 0)

    def load_words(self, e: Emitter, spot: Spot) -> Register:
        """Loads packed rows as they lie. The spot starts a word."""
        assert self.row is not None
        return e.pure("vld", *self._access(e, spot.at(self.row, e.quotient(spot.start[self.row], self.packed))))

    def reload(self, e: Emitter, spot: Spot) -> Register:
        """Loads whole words right here, for an array that changes while it is read."""
        return e.fresh("vld", *self._access(e, spot))

    def _in_words(self, e: Emitter, spot: Spot) -> tuple[Spot, Affine]:
        """Returns the spot with packed rows counted in words, and the element's place in its word."""
        if self.packed == 1 or self.row is None:
            return spot, ZERO
        word, place = e.divmod(spot.start[self.row], self.packed)
        return spot.at(self.row, word), place

    def parts(self, spot: Spot) -> list[Spot]:
        """The registers that one store at `spot` packs together."""
        rows = 1 if spot.sublane is None else self.shape.dims[spot.sublane]
        return [spot.moved(spot.sublane, part * SUBLANES) for part in range(min(self.packed, ceil_div(rows, SUBLANES)))]

    def pack(self, e: Emitter, values: Sequence[Word]) -> Register:
        x = [values[min(part, len(values) - 1)] for part in range(4)]
        if self.packed > 1 and (words := still_packed(e, values, self.shape.dtype)):
            return words
        if self.shape.dtype == BF16:
            words = e.pure("vpack.bf16", unrounded(e, x[0]), unrounded(e, x[self.packed - 1]))
            return words if self.packed == 2 else e.pure("vshr", e.pure("vunpack.bf16", words, 0), 16)
        if self.packed == 1:
            return e.vector(x[0])
        low = e.pure("vpack.b16", x[0], x[1])
        return low if self.packed == 2 else e.pure("vpack.b8", low, e.pure("vpack.b16", x[2], x[3]))

    def _store_access(self, e: Emitter, spot: Spot, count: Affine | None) -> tuple[Address, int, Word]:
        address, stride, most = self._access(e, self._in_words(e, spot)[0])
        return (address, 1, 1) if spot.sublane is None else (address, stride, most if count is None else e.word(count))

    def store(self, e: Emitter, spot: Spot, values: Sequence[Word], count: Affine | None = None) -> None:
        """Stores one value for each of `parts(spot)`. `count` limits the sublanes."""
        self.store_words(e, spot, self.pack(e, values), count)

    def store_words(self, e: Emitter, spot: Spot, words: Register, count: Affine | None = None) -> None:
        """Stores a register that is packed already."""
        e.do("vst", words, *self._store_access(e, spot, count))

    def store_if(self, e: Emitter, condition: Affine, spot: Spot, values: Sequence[Word]) -> None:
        """Stores if the condition is 1. It needs no branch, since for 0 it stores no sublanes."""
        address, stride, most = self._store_access(e, spot, None)
        count = e.word(condition * most) if isinstance(most, int) else e.pure("smul", most, e.word(condition))
        e.do("vst", self.pack(e, values), address, stride, count)

    def merge(self, e: Emitter, spot: Spot, words: Word, bits: Word, count: Affine | None) -> None:
        """Stores only the given bits of the words."""
        access = self._store_access(e, spot, count)
        old = e.fresh("vld", *access)
        e.do("vst", e.pure("vxor", old, e.pure("vand", e.pure("vxor", old, words), bits)), *access)

    @property
    def sublane(self) -> int | None:
        """The dimension that is best spread over the sublanes when the array is filled."""
        dims = self.shape.dims
        if self.row is not None and (self.packed > 1 or dims[self.row] >= SUBLANES):
            return self.row
        return widest_but(self.lane, dims)
