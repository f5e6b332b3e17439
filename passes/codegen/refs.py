"""Refs and their views as addresses: where each element of a slice, a reshape or a bitcast lies."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...support.affine import Affine
from ...support.errors import Error
from ...support.shapes import DType, Shape, bit_width
from ...targets.chip import LANES, ROW_BYTES
from ...targets.instruction import Register
from ...targets.layout import Layout, Stride
from .arrays import VmemArray
from .emitter import Emitter

_ZERO, _ONE = Affine(), Affine(1)
Digits = list[tuple[int, int]]
"""Radices, each with its stride in bytes, least significant first."""


class RefAxis(NamedTuple):
    stride: Stride
    size: Affine
    room: int
    """How many elements may be touched: the size, and the array's padding if the view reaches that. 0 if unknown."""
    start: Affine = _ZERO
    """What is left of the view's start where that lies within a word or a tile, and so is not in the base."""


class RefView(NamedTuple):
    space: str
    address: Register | None
    """The address of an argument, from which `base` counts."""
    base: Affine
    within: tuple[int, int] | None
    dtype: DType
    axes: tuple[RefAxis, ...]

    @staticmethod
    def of_argument(address: Register, layout: Layout) -> "RefView":
        axes = map(RefAxis, layout.strides, map(Affine, layout.shape.dims), layout.padded_dims)
        return RefView(layout.space, address, _ZERO, None, layout.shape.dtype, tuple(axes))

    @staticmethod
    def of_array(array: VmemArray, space: str = "vmem") -> "RefView":
        axes = map(RefAxis, array.strides, map(Affine, array.shape.dims), array.limits)
        return RefView(space, None, array.base, array.within, array.shape.dtype, tuple(axes))

    def as_array(self) -> VmemArray:
        """Describes the view to the vector unit, which needs it to start on a whole word and in the first lane."""
        rank, axes = len(self.axes), self.axes
        on_lanes = rank == 0 or axes[-1].stride.digits == ((LANES, 4),)
        is_plain = all(axis.start == _ZERO and not axis.size.terms for axis in axes)
        in_rows = all(axis.stride.outer % ROW_BYTES == 0 for axis in axes) and self.base.is_multiple_of(ROW_BYTES)
        if not (self.within and on_lanes and is_plain and in_rows) or any(axis.stride.digits for axis in axes[:-2]):
            raise Error(
                "a load or a store cannot reach this view", notes=["it splits the words or the lanes of its ref"]
            )
        shape = Shape(tuple(axis.size.constant for axis in axes), self.dtype)
        lane, row = rank - 1 if shape.dims[-1:] > (1,) else None, rank - 2 if rank > 1 else None
        strides, limits = tuple(axis.stride for axis in axes), tuple(axis.room for axis in axes)
        packed = 1 if row is None else strides[row].period
        limits = tuple(-(-n // packed) * packed if d == row else n for d, n in enumerate(limits))
        return VmemArray(self.base, self.within, shape, strides, limits, lane, row, packed)

    def sliced(self, starts: Sequence[Affine], sizes: Sequence[Affine], steps: Sequence[int]) -> "RefView":
        base, axes = self.base, list[RefAxis]()
        for axis, offset, size, step in zip(self.axes, starts, sizes, steps):
            stride, start = axis.stride, axis.start + offset
            if start.is_multiple_of(stride.period):
                base, start = base + start // stride.period * stride.outer, _ZERO
            if step != 1 and size != _ONE:
                if stride.digits:
                    raise Error("only whole rows of 32-bit elements can be taken with a stride")
                stride = Stride((), stride.outer * step)
            to_the_end = step == 1 and not offset.terms and offset + size == axis.size
            room = 0 if size.terms else axis.room - offset.constant if to_the_end else size.constant
            axes.append(RefAxis(stride, size, room, start))
        return self._replace(base=base, axes=tuple(axes))

    def reshaped(self, e: Emitter, before: Sequence[int], after: Sequence[int]) -> "RefView":
        """Reshapes the view from the dimensions of one type to those of another."""
        base, axes, old, new = self.base, list[RefAxis](), len(before), len(after)
        while old or new:
            if old and new and before[old - 1] == after[new - 1]:
                axes.append(self.axes[old - 1])
                old, new = old - 1, new - 1
            elif old and before[old - 1] == 1:
                base, old = base + offset_along(e, self.axes[old - 1].stride, self.axes[old - 1].start), old - 1
            elif new and after[new - 1] == 1:
                axes.append(RefAxis(Stride((), ROW_BYTES), _ONE, 1))
                new -= 1
            else:
                first_old, first_new = old - 1, new - 1
                while (have := math.prod(before[first_old:old])) != (want := math.prod(after[first_new:new])):
                    first_old, first_new = first_old - (have < want), first_new - (want < have)
                digits = _joined([digit for axis in self.axes[first_old:old][::-1] for digit in _digits(axis)])
                axes += [_taken(digits, size) for size in after[first_new:new][::-1]]
                old, new = first_old, first_new
        return self._replace(base=base, axes=tuple(axes[::-1]))

    def retyped(self, dtype: DType) -> "RefView":
        if (old := 32 // bit_width(self.dtype)) == (new := 32 // bit_width(dtype)):
            return self._replace(dtype=dtype)
        *major, (stride, size, room, start), lanes = self.axes
        is_packed = old == 1 or stride.digits[:1] == ((old, 4 // old),)
        if not (is_packed and start.is_multiple_of(old) and size.is_multiple_of(old)):
            raise Error("a bitcast of a ref needs whole words of packed rows")
        digits = ((new, 4 // new),) * (new > 1) + stride.digits[old > 1 :]
        rows = RefAxis(Stride(digits, stride.outer), size // old * new, room // old * new)
        return self._replace(dtype=dtype, axes=(*major, rows._replace(start=start // old * new), lanes))

    def element(self, e: Emitter, indices: Sequence[Affine]) -> Affine:
        return sum((offset_along(e, x.stride, x.start + index) for x, index in zip(self.axes, indices)), self.base)


def offset_along(e: Emitter, stride: Stride, index: Affine) -> Affine:
    offset = Affine()
    for radix, step in stride.digits:
        index, digit = e.divmod(index, radix)
        offset += digit * step
    return offset + index * stride.outer


def _no_such_reshape() -> Error:
    return Error("this reshape of a ref would have to move its elements", notes=["reshape the loaded value instead"])


def _digits(axis: RefAxis) -> Digits:
    if axis.start != _ZERO or axis.size.terms:
        raise _no_such_reshape()
    digits, left = Digits(), axis.size.constant
    for radix, step in axis.stride.digits:
        if left % min(radix, left):
            raise _no_such_reshape()
        digits.append((min(radix, left), step))
        left //= min(radix, left)
    return [*digits, (left, axis.stride.outer)]


def _joined(digits: Digits) -> Digits:
    """Joins the digits that continue each other, but keeps those within a word or a row apart from the others."""
    joined = Digits()
    for radix, step in (digit for digit in digits if digit[0] > 1):
        if joined and step == math.prod(joined[-1]) and step not in (4, ROW_BYTES):
            joined[-1] = joined[-1][0] * radix, joined[-1][1]
        else:
            joined.append((radix, step))
    return joined


def _taken(digits: Digits, size: int) -> RefAxis:
    """Removes from the front of the digits those of a dimension of this size."""
    own, left = Digits(), size
    while left > 1:
        radix, step = digits.pop(0)
        if max(radix, left) % (taken := min(radix, left)):
            raise _no_such_reshape()
        digits[:0] = [(radix // taken, step * taken)] * (radix > taken)
        own.append((taken, step))
        left //= taken
    *inner, (count, outer) = own or [(1, ROW_BYTES)]
    if count * outer in (4, ROW_BYTES) and outer < ROW_BYTES:  # it fills just one word or one row
        inner, outer = [*inner, (count, outer)], ROW_BYTES
    return RefAxis(Stride(tuple(inner), outer), Affine(size), size)
