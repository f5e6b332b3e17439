"""The reshapes and transposes that take a value from one flat arrangement to another."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise, takewhile
from typing import NamedTuple

from ....cost.layouts import ConversionStep, across_rows, converting
from ....dialects import tpu, xla
from ....dialects.tensor import Tensor
from ....support.shapes import DType, Shape
from ....targets.chip import Chip
from ....targets.operand_types import takes
from .arrangements import Arrangement, Axis, Digit, Dims, cut, sizes_of, squeezed

_ANY_CONVERSION = 40
"""Even a conversion that moves nothing may stand in the way of a fusion, so it is never quite free."""


class Conversion(NamedTuple):
    cycles: float
    steps: tuple[ConversionStep, ...]


def converted(x: Tensor, old: Arrangement, new: Arrangement, target: tpu.Target) -> Tensor:
    """Takes `x`, which lies as `old`, to `new`."""
    if old != new and isinstance(op := x.value.owner, xla.DecodeOp) and takes(target.chip, op.source_type):
        bits = converted(Tensor(x.builder, op.operand), old, new, target)  # a dot pushes only what it decodes itself
        return x.builder.rebuild(op, [bits], op.shape.with_dims(bits.dims))[0]
    steps = [*conversion(old, new, x.dtype, target).steps]
    has_no_reshape = len(steps) == 1 and steps[0].order
    if has_no_reshape and len(old) == len(new):  # dimensions of size 1 can then ride along
        units = iter(d for d, axis in enumerate(old) if not axis)
        if sorted(old) == sorted(new):
            return x.transpose([old.index(axis) if axis else next(units) for axis in new])
    for step in _simplified(x.dims, [ConversionStep(sizes_of(squeezed(old))), *steps, ConversionStep(sizes_of(new))]):
        x = x.transpose(step.order) if step.order else x.reshape(step.dims)
    return x


def conversion(old: Arrangement, new: Arrangement, dtype: DType, target: tpu.Target) -> Conversion:
    """Finds the cheapest steps. They start and end without the axes of size 1."""
    return (
        Conversion(0, ()) if old == new else _conversion(squeezed(old), squeezed(new), dtype, target.chip, target.cores)
    )


@lru_cache(1 << 14)
def _conversion(old: Arrangement, new: Arrangement, dtype: DType, chip: Chip, cores: int) -> Conversion:
    if old == new:
        return Conversion(0, ())
    shape = Shape(sizes_of(old), dtype)
    ends = [[axis[-1].stride for axis in axes[-2:]] for axes in (old, new)]
    keeps_rows = ends[0] == ends[1]
    routes = [_simplified(shape.dims, steps) for steps in _routes(old, new)]
    cycles, steps = min(
        ((converting(shape, steps, keeps_rows, chip, cores), steps) for steps in routes), key=lambda found: found[0]
    )
    if set(ends[0]) != set(ends[1]):
        cycles += max(across_rows(x, chip) for x in (shape, shape.with_dims(sizes_of(new)))) / cores
    return Conversion(cycles + _ANY_CONVERSION, steps)


def _routes(old: Arrangement, new: Arrangement) -> Iterator[list[ConversionStep]]:
    start, end = _in_common_digits(old, new), _in_common_digits(new, old)
    if start is None or end is None:  # as from 6x4 to 4x6, which only a reshape in row-major order can do
        before, after = (tuple((x,) for x in sorted(sum(axes, ()), reverse=True)) for axes in (old, new))
        yield [*_direct(old, before), ConversionStep(sizes_of(after)), *_direct(after, new)]
        return
    yield _direct(start, end)
    if start[-1] == end[-1]:  # the lanes stay as they are
        return
    if start[-1][-1] != end[-1][-1]:
        yield _turning(start, end)
    # Narrow runs of lanes are cut and joined for free while a long digit takes their place.
    if spare := [digit for axis in start for digit in axis if digit not in start[-1] + end[-1]]:
        lanes = (max(spare, key=lambda digit: digit.size),)
        before, after = ((*_without(axes, lanes), lanes) for axes in (start, end))
        yield [*_turning(start, before), *_direct(before, after), *_turning(after, end)]


def _in_common_digits(axes: Arrangement, other: Arrangement) -> Arrangement | None:
    strides = [digit.stride for axis in other for digit in axis]
    pieces = [[cut(digit, strides) for digit in axis] for axis in axes]
    if any(None in axis for axis in pieces):
        return None
    return tuple(tuple(digit for piece in axis for digit in piece or ()) for axis in pieces)


def _without(axes: Arrangement, digits: Axis) -> Arrangement:
    return tuple(rest for axis in axes if (rest := tuple(digit for digit in axis if digit not in digits)))


def _direct(old: Arrangement, new: Arrangement) -> list[ConversionStep]:
    """Cuts the axes into the runs of digits that stay together, orders those, and joins them."""
    together = {pair for axis in old for pair in pairwise(axis)} & {pair for axis in new for pair in pairwise(axis)}
    before, after = (_runs(axes, together) for axes in (old, new))
    return [
        ConversionStep(sizes_of(before)),
        ConversionStep(sizes_of(after), tuple(map(before.index, after))),
        ConversionStep(sizes_of(new)),
    ]


def _runs(axes: Arrangement, together: set[tuple[Digit, Digit]]) -> Arrangement:
    runs: list[Axis] = []
    for digit in sum(axes, ()):
        runs.append((*runs.pop(), digit) if runs and (runs[-1][-1], digit) in together else (digit,))
    return tuple(runs)


def _turning(old: Arrangement, new: Arrangement) -> list[ConversionStep]:
    """Joins the new lanes on the rows, swaps rows and lanes, and only then cuts the old lanes, so none are narrow."""
    leaving = tuple(takewhile(lambda digit: digit != new[-1][-1], reversed(old[-1])))[::-1]
    coming = tuple(takewhile(lambda digit: digit not in leaving, reversed(new[-1])))[::-1]
    others = _without(old, leaving + coming)
    before, after = (*others, coming, leaving), (*others, leaving, coming)
    return [*_direct(old, before), *_direct(before, after), *_direct(after, new)]


def _simplified(dims: Dims, steps: Sequence[ConversionStep]) -> tuple[ConversionStep, ...]:
    """Merges neighbouring steps of one kind, and drops those that change nothing."""
    kept: list[ConversionStep] = []
    for step in steps:
        if kept and (kept[-1].order is None) == (step.order is None):
            earlier = kept.pop().order
            step = ConversionStep(step.dims, earlier and tuple(earlier[d] for d in step.order or ()))
        moves = list(step.order) != sorted(step.order) if step.order else step.dims != (kept[-1].dims if kept else dims)
        if moves:
            kept.append(step)
    return tuple(kept)
