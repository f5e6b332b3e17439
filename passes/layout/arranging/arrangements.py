"""An arrangement says which parts of a value's dimensions make up each dimension that it is stored with.

An index is read as a number with several digits. Storing 8x32x100 as 100x256 is the arrangement `[[2], [0, 1]]`, and
an arrangement may also cut a dimension into several digits. A *flat* arrangement has the digits of the row-major index
into the whole value, so it means the same on both sides of a reshape.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby, pairwise, permutations
from typing import NamedTuple

from ....targets.chip import LANES
from ....targets.layout import NARROW_LANES

Dims = tuple[int, ...]


class Digit(NamedTuple):
    """The number `index // stride % size`, for the index along `dim`."""

    dim: int
    stride: int
    size: int


Axis = tuple[Digit, ...]
"""A stored dimension, with its most significant digit first."""
Arrangement = tuple[Axis, ...]
"""The last axis lies on the lanes, and the one before it on the rows."""


def plain(dims: Sequence[int]) -> Arrangement:
    return tuple((Digit(d, 1, n),) for d, n in enumerate(dims))


def size_of(axis: Axis) -> int:
    return math.prod([digit.size for digit in axis])


@lru_cache(1 << 14)
def sizes_of(arrangement: Arrangement) -> Dims:
    return tuple(map(size_of, arrangement))


@lru_cache(1 << 14)
def squeezed(arrangement: Arrangement) -> Arrangement:
    return tuple([axis for axis, n in zip(arrangement, sizes_of(arrangement)) if n > 1])


def joined(digits: Iterable[Digit]) -> Axis:
    """Makes an axis with as few digits as possible."""
    axis: list[Digit] = []
    for digit in (digit for digit in digits if digit.size > 1):
        if axis and axis[-1].dim == digit.dim and axis[-1].stride == digit.stride * digit.size:
            digit = digit._replace(size=digit.size * axis.pop().size)
        axis.append(digit)
    return tuple(axis)


def cut(digit: Digit, strides: Iterable[int]) -> list[Digit] | None:
    """Cuts a digit at the strides that lie within it, or returns None if they do not divide it."""
    end = digit.stride * digit.size
    if not (within := {n for n in strides if digit.stride < n < end}):
        return [digit] * (digit.size > 1)
    bounds = [*pairwise(sorted({end, digit.stride, *within}, reverse=True))]
    return None if any(a % b for a, b in bounds) else [Digit(digit.dim, b, a // b) for a, b in bounds]


def _strides(dims: Dims) -> list[int]:
    return [math.prod(dims[d + 1 :]) for d in range(len(dims))]


@lru_cache(1 << 14)
def flattened(arrangement: Arrangement, dims: Dims) -> Arrangement:
    strides = _strides(dims)
    return tuple([joined(Digit(0, x.stride * strides[x.dim], x.size) for x in axis) for axis in arrangement])


@lru_cache(1 << 14)
def flat_plain(dims: Dims) -> Arrangement:
    return flattened(plain(dims), dims)


@lru_cache(1 << 14)
def unflattened(flat: Arrangement, dims: Dims) -> Arrangement | None:
    """Drops the axes of size 1. Returns None if a digit cannot be cut at the borders between the dimensions."""
    strides, axes = _strides(dims), list[Axis]()
    for axis in squeezed(flat):
        pieces = [cut(digit, strides) for digit in axis]
        if None in pieces:
            return None
        digits = [digit for piece in pieces for digit in piece or ()]
        owners = [next(d for d, stride in enumerate(strides) if stride <= digit.stride) for digit in digits]
        axes.append(tuple(Digit(d, x.stride // strides[d], x.size) for d, x in zip(owners, digits)))
    return tuple(axes)


def renamed(arrangement: Iterable[Axis], names: Mapping[int, int]) -> Arrangement:
    """Gives the dimensions other numbers, and drops those that get none."""
    axes = (tuple([Digit(names[x.dim], x.stride, x.size) for x in axis if x.dim in names]) for axis in arrangement)
    return tuple([axis for axis in axes if axis])


def separated(arrangement: Iterable[Axis], kind: Callable[[int], Hashable]) -> Arrangement:
    """Cuts the axes that join dimensions of different kinds."""
    return tuple(tuple(run) for axis in arrangement for _, run in groupby(axis, lambda digit: kind(digit.dim)))


def with_own_axes(arrangement: Arrangement, whole: Collection[int], dims: Dims) -> Arrangement:
    """Gives each of the `whole` dimensions an axis of its own, where its least significant digit was."""
    axes: list[Axis] = [(Digit(d, 1, 1),) for d in sorted(whole) if dims[d] == 1]
    for axis in separated(arrangement, lambda d: d in whole and d + 1):
        if (d := axis[0].dim) not in whole:
            axes.append(axis)
        elif dims[d] > 1 and any(digit.stride == 1 for digit in axis):
            axes.append((Digit(d, 1, dims[d]),))
    return tuple(axes)


def resized(arrangement: Arrangement, whole: Collection[int], dims: Dims) -> Arrangement:
    """Gives the `whole` dimensions, which have axes of their own, the sizes in `dims`."""
    return tuple([(Digit(d, 1, dims[d]),) if (d := axis[0].dim) in whole else axis for axis in arrangement])


def alternatives(arrangement: Arrangement) -> Iterator[Arrangement]:
    """Yields arrangements with other axes on the rows and the lanes, or with the last axes folded into the lanes."""
    yield (axes := squeezed(arrangement))
    for pair in permutations(axes, 2):
        yield (*(axis for axis in axes if axis not in pair), *pair)
    for first in range(len(axes) - 1):
        tail = joined(digit for axis in axes[first + 1 :] for digit in axis)
        yield (*axes[:first], joined((*axes[first], *tail)))
        yield (head := joined(sum(axes[: first + 1], ()))), tail
        if first and size_of(axes[-1]) < NARROW_LANES and size_of(head) % LANES == 0:  # as images and channels may
            yield (*axes[first + 1 :], head)
        # A long axis can lend the narrow ones behind it just what they need to fill the lanes.
        *outer, long = axes[first]
        lent = LANES // math.gcd(LANES, size_of(tail))
        if size_of(tail) < LANES and len(parts := cut(long, [long.stride * lent]) or ()) == 2:
            high, low = parts
            yield (*axes[:first], (*outer, high), joined((low, *tail)))
            yield (*axes[:first], *axes[first + 1 :], (low,), (*outer, high))
