"""Reductions, and the broadcasts and iotas that are made anew for each user. Both link a large value to a small one."""

import math
from functools import reduce
from itertools import islice

from xdsl.ir import Operation, SSAValue

from ....cost.layouts import (
    crossing_lanes,
    reducing,
)
from ....dialects import tpu, xla
from ....dialects.builder import Builder
from ....dialects.tensor import Tensor, identity
from ....support.graphs import reachable
from ....support.shapes import BF16, F32, I32, Shape
from ....targets.chip import SUBLANES
from .arrangements import (
    Arrangement,
    Axis,
    flat_plain,
    flattened,
    plain,
    renamed,
    separated,
    size_of,
    sizes_of,
    squeezed,
    unflattened,
)
from .conversions import conversion, converted
from .nodes import InStep

_MOST_SEARCHED = 24


class Reducing(InStep):
    """Its dimensions are those of its inputs.

    The rows and the lanes may hold kept and reduced digits side by side, as in GroupNorm. The other axes are then
    reduced first, and only the small result is cut.
    """

    def __init__(self, op: xla.ReduceOp, target: tpu.Target) -> None:
        super().__init__([op], op.shapes[0].dims, target)
        self.op = op
        self.kept = {d: place for place, d in enumerate(d for d in range(len(self.dims)) if d not in op.dims)}

    def _apart(self, axes: Arrangement) -> Arrangement:
        return separated(axes, self.kept.__contains__)

    def _reduced(self, axes: Arrangement) -> list[int]:
        return [place for place, axis in enumerate(axes) if not any(digit.dim in self.kept for digit in axis)]

    def _partial(self, axes: Arrangement) -> Arrangement:
        return tuple(axis for axis in axes if any(digit.dim in self.kept for digit in axis))

    def gives(self, arrangement: Arrangement, value: SSAValue) -> Arrangement:
        return flattened(renamed(self._apart(arrangement), self.kept), self.op.shape.dims)

    def to_give(self, now: Arrangement, value: SSAValue, flat: Arrangement) -> Arrangement | None:
        return None

    def fitted(self, arrangement: Arrangement) -> Arrangement | None:
        axes = self._apart(arrangement[:-2]) + arrangement[-2:]
        rows = math.prod(sizes_of(axes)[place] for place in self._reduced(axes))
        in_two_steps = rows >= SUBLANES and identity(self.op.combiner, self.op.shape.dtype) is not None
        return axes if in_two_steps else self._apart(arrangement)

    def cycles(self, arrangement: Arrangement) -> float:
        chip, shape, axes = self.chip, self.op.shapes[0], squeezed(arrangement)
        partial, reduced = self._partial(axes), self._reduced(axes)
        cycles = reducing(shape.with_dims(sizes_of(axes)), shape.with_dims(sizes_of(partial)), reduced, chip)
        cutting = conversion(*_as_reshape(partial, self._apart(partial)), F32, self.target).cycles
        return len(self.op.results) * cycles / self.target.cores + cutting

    def rebuilt(self, op: xla.Op, arrangement: Arrangement, operands: list[Tensor], choices: list[int]) -> list[Tensor]:
        x, init, *_ = operands
        partial = self._partial(arrangement)
        if (apart := self._apart(partial)) == partial:
            return x.builder.rebuild(op, operands, dims=self._reduced(arrangement))
        assert self.op.combiner is not None
        wide = F32 if x.dtype == BF16 else x.dtype  # the sums between must not be rounded
        x = x.astype(wide).reduce(self.op.combiner, self._reduced(arrangement)).reshape(sizes_of(apart))
        total = x.builder.reduce([x], [init.astype(wide)], self._reduced(apart), self._combined)[0]
        return [total.astype(init.dtype)]

    def _combined(self, x: Tensor, y: Tensor) -> Tensor:
        assert self.op.combiner is not None
        return x.builder.op(self.op.combiner, [x, y])


def _as_reshape(old: Arrangement, new: Arrangement) -> tuple[Arrangement, Arrangement]:
    """Returns the flat arrangements of a reshape between the sizes of two arrangements."""
    return flat_plain(sizes_of(old)), flat_plain(sizes_of(new))


def _undoes_a_reduction(op: xla.Op) -> bool:
    """Whether it spreads a statistic of values of its own size. A reduction along the lanes leaves that spread."""

    def sources(x: Operation) -> list[Operation]:
        passes_on = x is op or isinstance(x, xla.ElementwiseOp | xla.ReshapeOp)
        return [value.owner for value in x.operands if passes_on and isinstance(value.owner, Operation)]

    nearby = islice(reachable([op], sources), _MOST_SEARCHED)
    return any(isinstance(x, xla.ReduceOp) and x.shapes[0].size == op.shape.size for x in nearby)


class Spread:
    """A broadcast or an iota, as made for a user that wants it in some arrangement."""

    def __init__(self, op: xla.BroadcastOp | xla.IotaOp, flat: Arrangement) -> None:
        self.op = op
        self.axes = unflattened(flat, op.shape.dims) or squeezed(plain(op.shape.dims))
        self.gives = flattened(self.axes, op.shape.dims)
        self.source_dims = op.shapes[0].dims if isinstance(op, xla.BroadcastOp) else (op.shape.dims[op.dim],)
        places = op.dims if isinstance(op, xla.BroadcastOp) else (op.dim,)
        self.varying = {d: place for place, d in enumerate(places) if self.source_dims[place] > 1}
        self.inner = tuple(axis for axis in self.axes if self._varies(axis))
        """The axes that vary. Where one also has digits that do not, a small broadcast and a reshape come first."""
        self.apart = separated(self.inner, self.varying.__contains__)
        self.wants = flattened(renamed(self.apart, self.varying), self.source_dims)

    def _varies(self, axis: Axis) -> bool:
        return any(digit.dim in self.varying for digit in axis)

    def cycles(self, target: tpu.Target) -> float:
        cycles = conversion(*_as_reshape(self.apart, self.inner), self.op.shape.dtype, target).cycles
        if self.inner and not self._varies(self.axes[-1]) and not _undoes_a_reduction(self.op):
            cycles += crossing_lanes(math.prod(sizes_of(self.inner)), target.chip) / target.cores
        return cycles

    def built(self, builder: Builder, source: Tensor | None, target: tpu.Target) -> Tensor:
        """Builds it from a broadcast's operand, which lies as `wants` says."""
        places = [place for place, axis in enumerate(self.axes) if self._varies(axis)]
        if self.apart == self.inner and source is None:
            return self._positions(builder, self.axes)
        if self.apart != self.inner:
            inner = [place for place, axis in enumerate(self.apart) if self._varies(axis)]
            small = (
                self._positions(builder, self.apart)
                if source is None
                else source.broadcast(sizes_of(self.apart), inner)
            )
            source = converted(small, *_as_reshape(self.apart, self.inner), target)
        assert source is not None
        return source.broadcast(sizes_of(self.axes), places)

    def _positions(self, builder: Builder, axes: Arrangement) -> Tensor:
        """Sums the digits of an iota, each times its stride."""
        terms: list[Tensor] = []
        for place, axis in enumerate(axes):
            for number, digit in enumerate(axis if self._varies(axis) else ()):
                x = builder.iota(sizes_of(axes), place)
                x = x / size_of(axis[number + 1 :]) if number + 1 < len(axis) else x
                x = x % digit.size if number else x
                terms.append(x * digit.stride if digit.stride > 1 else x)
        total = reduce(Tensor.__add__, terms) if terms else builder.full(0, Shape(sizes_of(axes), I32))
        return total.astype(self.op.shape.dtype)
