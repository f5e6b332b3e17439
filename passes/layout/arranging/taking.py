"""The nodes for gathers and scatters that copy a slice for each index."""

import math
from collections.abc import Collection

from xdsl.ir import Use

from ....cost.layouts import taking
from ....dialects import tpu, xla
from ....dialects.builder import Builder
from ....dialects.rules import splat_value
from ....dialects.tensor import Tensor
from ....targets.layout import NARROW_LANES
from .arrangements import (
    Arrangement,
    flat_plain,
    flattened,
    plain,
    renamed,
    resized,
    separated,
    size_of,
    sizes_of,
    squeezed,
    unflattened,
    with_own_axes,
)
from .nodes import InStep, dims_at


def _for_copies(axes: Arrangement, indexed: Collection[int]) -> Arrangement:
    """Puts the indexed dimensions outermost, so that a slice lies in one piece, unless that is mostly padding."""
    outer = sorted(axis for axis in axes if axis[0].dim in indexed)
    inner = tuple(axis for axis in axes if axis not in outer)
    if inner and axes[-1] in outer and size_of(inner[-1]) < NARROW_LANES:
        return *(axis for axis in outer if axis != axes[-1]), *inner, axes[-1]
    return *outer, *inner


class Taking(InStep):
    """The indices' axes come first, and lie as they do in the result. The slices' axes lie as they do in the table."""

    def __init__(self, op: xla.TakeOp, target: tpu.Target) -> None:
        super().__init__([op], op.shape.dims, target)
        self.table, self.batch = op.shapes[0], op.shapes[1].rank
        starts = (Tensor(Builder.at(op), start) for start in op.starts)
        self.indexed = {d for d, x in enumerate(starts) if op.sizes[d] != self.table.dims[d] or splat_value(x) != 0}
        self.in_table = {self.batch + d: d for d in range(self.table.rank)}

    def _parts(self, arrangement: Arrangement) -> tuple[Arrangement, Arrangement]:
        """Gives the axes of the indices, and those of a slice with the table's numbers for their dimensions."""
        return renamed(arrangement, {d: d for d in range(self.batch)}), renamed(arrangement, self.in_table)

    def _of(self, indices: Arrangement, slices: Arrangement) -> Arrangement:
        names = {d: place for place, d in self.in_table.items()}
        return *(indices or self.start[:1]), *renamed(_for_copies(slices, self.indexed), names)

    def fitted(self, arrangement: Arrangement) -> Arrangement | None:
        indices, slices = self._parts(separated(arrangement, self.in_table.__contains__))
        return self._of(indices, with_own_axes(slices, self.indexed, self.dims[self.batch :]))

    def is_wasteful(self, now: Arrangement) -> bool:
        return super().is_wasteful(squeezed(now))

    def wants(self, arrangement: Arrangement, use: Use) -> list[Arrangement]:
        indices, slices = self._parts(arrangement)
        return [flattened(indices if use.index else resized(slices, self.indexed, self.table.dims), dims_at(use))]

    def to_take(self, now: Arrangement, use: Use, flat: Arrangement) -> Arrangement | None:
        (indices, slices), found = self._parts(now), unflattened(flat, dims_at(use))
        if not found:
            return None
        if use.index:
            return self._of(found, slices)
        sizes = self.dims[self.batch :]
        return self._of(indices, resized(with_own_axes(found, self.indexed, self.table.dims), self.indexed, sizes))

    def cycles(self, arrangement: Arrangement) -> float:
        copying = taking(sizes_of(self._parts(arrangement)[1]), math.prod(self.dims[: self.batch]), self.chip)
        return copying / self.target.cores + self.storing(sizes_of(squeezed(arrangement)))

    def rebuilt(self, op: xla.Op, arrangement: Arrangement, operands: list[Tensor], choices: list[int]) -> list[Tensor]:
        (table, *starts), slices = operands, self._parts(arrangement)[1]
        starts = [starts[d] if (d := axis[0].dim) in self.indexed else starts[0].like(0) for axis in slices]
        return table.builder.rebuild(op, [table, *starts], sizes=sizes_of(slices))


class Putting(InStep):
    """Its dimensions are the table's. The updates' slices lie as they do there, and the indices as they are written."""

    def __init__(self, op: xla.PutOp, target: tpu.Target) -> None:
        super().__init__([op], op.shape.dims, target)
        self.indexed, self.batch = op.dims, op.shapes[2].dims
        spanned = (d for d in range(op.shape.rank) if d not in op.dims)
        self.in_update = {d: place for place, d in enumerate(spanned, len(self.batch))}

    def fitted(self, arrangement: Arrangement) -> Arrangement | None:
        return _for_copies(with_own_axes(arrangement, self.indexed, self.dims), self.indexed)

    def wants(self, arrangement: Arrangement, use: Use) -> list[Arrangement]:
        if use.index == 1:
            return [flattened((*plain(self.batch), *renamed(arrangement, self.in_update)), dims_at(use))]
        return [flat_plain(self.batch)] if use.index else super().wants(arrangement, use)

    def to_take(self, now: Arrangement, use: Use, flat: Arrangement) -> Arrangement | None:
        return None if use.index else super().to_take(now, use, flat)

    def cycles(self, arrangement: Arrangement) -> float:
        sizes = sizes_of(resized(arrangement, self.indexed, (1,) * len(self.dims)))
        return taking(sizes, math.prod(self.batch), self.chip) / self.target.cores + self.storing(sizes_of(arrangement))

    def rebuilt(self, op: xla.Op, arrangement: Arrangement, operands: list[Tensor], choices: list[int]) -> list[Tensor]:
        table, update, *starts = operands
        places = {place: d for place, axis in enumerate(arrangement) if (d := axis[0].dim) in self.indexed}
        starts = [starts[self.indexed.index(d)] for d in places.values()]
        return table.builder.rebuild(op, [table, update, *starts], dims=list(places))
