"""How a value of any type is held on the device, and how it passes to and from a buffer of its own type."""

import math
from functools import reduce
from typing import NamedTuple

from ....dialects import tpu, xla
from ....dialects.builder import Builder
from ....dialects.tensor import Tensor
from ....dialects.xla.literal import NAMELESS
from ....support.shapes import BOOL, F32, I64, U32, U64, DType, Shape, ceil_div, kind, unsigned_like
from ....targets.chip import LANES
from .floats import FORMATS
from .pairs import Pair

PAIRED = (I64, U64)
EMULATED = frozenset((*FORMATS, *PAIRED))
_MOST_INTERLEAVED_ON_LANES = 2048
"""Up to this size, a last dimension that leaves most lanes idle costs less than two more kernels."""


class Held(NamedTuple):
    dtype: DType
    parts: list[Tensor]
    """The parts are the low and the high word, a narrow float's bits or its f32, or else the value itself."""
    unrounded: Tensor | None = None
    """The f32 that a narrow float was rounded from. Its bits come from there in fewer steps."""

    @staticmethod
    def rounding(x: Tensor, dtype: DType) -> "Held":
        return Held(dtype, [FORMATS[dtype].rounded(x)], x)

    @property
    def pair(self) -> Pair:
        return Pair(self.parts[0], self.parts[1], self.dtype == I64)

    def stored(self) -> list[Tensor]:
        """The parts, with a narrow float as its bits."""
        if self.dtype not in FORMATS:
            return self.parts
        return [FORMATS[self.dtype].as_bits(self.parts[0] if self.unrounded is None else self.unrounded)]

    def computable(self) -> list[Tensor]:
        """The parts, with a narrow float as f32."""
        return [FORMATS[self.dtype].as_f32(self.parts[0])] if self.dtype in FORMATS else self.parts

    def converted(self, dtype: DType) -> "Held":
        if dtype == self.dtype:
            return self
        x = self.computable()[0]
        if self.dtype in PAIRED:
            if dtype in PAIRED:
                return Held(dtype, self.parts)
            x = self.pair.to_f32() if kind(dtype) == "f" else ~self.pair.eq(self.pair.like(0)) if dtype == BOOL else x
        if dtype in PAIRED:
            return Held(dtype, (Pair.truncating if x.shape.kind == "f" else Pair.extending)(x, dtype == I64).words)
        return Held.rounding(x.astype(F32), dtype) if dtype in FORMATS else Held(dtype, [x.astype(dtype)])

    def reinterpreted(self, shape: Shape) -> "Held":
        """The same bytes as another shape. They go through pieces as wide as the narrower of the two types' parts."""
        part_types, parts = stored_types(shape.dtype), self.stored()
        unit = unsigned_like(min(part_types[0], parts[0].dtype, key=lambda t: t.itemsize))
        pieces = [piece for part in parts for piece in _cut(part, unit)]
        count = shape.dtype.itemsize // unit.itemsize
        if len(pieces) > count:
            pieces = [_interleaved(pieces)]
        elif len(pieces) < count:
            pieces = _deinterleaved(pieces[0].reshape(_stretched(shape.dims, count)), count)
        each = count // len(part_types)
        glued = [_glued(pieces[n * each : (n + 1) * each], dtype) for n, dtype in enumerate(part_types)]
        return Held(shape.dtype, [part.reshape(shape.dims) for part in glued])

    def in_buffer(self) -> Tensor:
        """Returns the value with its own type again, as a view of what the device writes."""
        parts = self.stored()
        bits = _interleaved(parts) if self.dtype in PAIRED else parts[0]
        if tpu.is_scalar(bits.shape):  # a register has no bytes to view
            bits = bits.copy()
        return bits.builder.op(xla.ReinterpretOp, [bits], Shape(parts[0].dims, self.dtype))


def stored_types(dtype: DType) -> list[DType]:
    return [U32, U32] if dtype in PAIRED else [unsigned_like(dtype) if dtype in FORMATS else dtype]


def from_buffer(x: Tensor) -> Held:
    """Splits a buffer into parts. Words are read as double-length rows, as a last dimension of 2 idles 126 lanes."""
    if not x.shape.size:
        return Held(x.dtype, [x.builder.full(0, x.shape.with_dtype(t)) for t in stored_types(x.dtype)])
    if x.dtype in FORMATS:
        return Held(x.dtype, [x.builder.op(xla.ReinterpretOp, [x], x.shape.with_dtype(unsigned_like(x.dtype)))])
    words = x.builder.op(xla.ReinterpretOp, [x], Shape(_stretched(x.dims, 2), U32))
    return Held(x.dtype, [word.reshape(x.dims) for word in _deinterleaved(words, 2)])


def from_literal(builder: Builder, literal: xla.Literal) -> Held:
    dims, types = literal.shape.dims, stored_types(literal.shape.dtype)
    if literal.elided:
        names = (f"{NAMELESS}.{literal.elided}.{part}" for part in range(len(types)))
        elided = (xla.ConstantOp.of(xla.Literal(Shape(dims, types[0]), b"", name)) for name in names)
        return Held(literal.shape.dtype, [builder.insert(op)[0] for op in elided])
    columns = literal.elements.view(types[0]).reshape(-1, len(types)).T
    parts = [
        builder.full(column[0], Shape(dims, types[0])) if literal.is_splat else builder.constant(column.reshape(dims))
        for column in columns
    ]
    return Held(literal.shape.dtype, parts)


def _stretched(dims: tuple[int, ...], factor: int) -> tuple[int, ...]:
    return (*dims[:-1], math.prod(dims[-1:]) * factor)


def _cut(x: Tensor, unit: DType) -> list[Tensor]:
    bits = x.bitcast(unsigned_like(x.dtype))
    return [(bits >> shift).astype(unit) for shift in range(0, 8 * x.dtype.itemsize, 8 * unit.itemsize)]


def _glued(pieces: list[Tensor], dtype: DType) -> Tensor:
    shifted = (piece.astype(unsigned_like(dtype)) << 8 * piece.dtype.itemsize * n for n, piece in enumerate(pieces))
    return reduce(Tensor.__or__, shifted).bitcast(dtype)


def _stacked(pieces: list[Tensor], dim: int) -> Tensor:
    """Stacks pieces along a new dimension by selects, as a concatenation would recompute what they share."""
    dims = (*pieces[0].dims[:dim], len(pieces), *pieces[0].dims[dim:])
    place = pieces[0].builder.iota(dims, dim)
    result, *others = (piece.broadcast(dims, (d for d in range(len(dims)) if d != dim)) for piece in pieces)
    for n, piece in enumerate(others, 1):
        result = place.eq(n).select(piece, result)
    return result


def _interleaved(pieces: list[Tensor]) -> Tensor:
    """Interleaves the pieces' elements in row-major order. The result may have any shape."""
    count, size = len(pieces), pieces[0].shape.size
    if size <= _MOST_INTERLEAVED_ON_LANES:
        return _stacked(pieces, pieces[0].rank)
    # Rows interleave at no cost, so the elements go from the lanes to the rows and back.
    rows = ceil_div(size, LANES)
    planes = _stacked(pieces, 0).reshape((count, size)).pad(0, [0, 0], [0, rows * LANES - size])
    across = planes.reshape((count, rows, LANES)).transpose([2, 0, 1]).reshape((LANES * count, rows))
    return across.transpose([1, 0]).reshape((rows * LANES * count,)).slice_in(0, 0, size * count)


def _deinterleaved(x: Tensor, count: int) -> list[Tensor]:
    return [x.slice_in(x.rank - 1, n, x.dims[-1] - count + n + 1, count) for n in range(count)]
