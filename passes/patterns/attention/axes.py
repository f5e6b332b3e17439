"""Names the axes of an expression, so that the reshapes, transposes and broadcasts between its ops can be left out.

Each dimension of a value is labelled with the axes that it runs through, major ones first.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....dialects import xla
from ....dialects.tensor import Tensor


class Unfit(Exception):
    """The ops cannot be rewritten as attention. The message says why."""


class Refined(Exception):
    """An axis was split, so the labels that were found so far are out of date."""


@dataclass(eq=False)
class Axis:
    size: int
    divisible: bool = True
    parts: tuple["Axis", ...] = ()


Axes = tuple[Axis, ...]
Labels = tuple[Axes, ...]


def finest(axes: Iterable[Axis]) -> Axes:
    """Replaces each axis that has been split by its parts, and leaves out axes of size 1."""
    return tuple(part for axis in axes if axis.size > 1 for part in (finest(axis.parts) or (axis,)))


def flat(labels: Labels) -> Axes:
    return tuple(axis for label in labels for axis in label)


def sizes(axes: Iterable[Axis]) -> list[int]:
    return [axis.size for axis in axes]


def regrouped(labels: Labels, dims: Sequence[int], may_split: bool) -> Labels | None:
    """Gives the labels on the other side of a reshape, or None if it cuts through an axis that cannot be split."""
    pending, groups = list(reversed(flat(labels))), []
    for size in dims:
        group = []
        while size > 1:
            axis = pending.pop()
            if size % axis.size:
                if axis.size % size or not (may_split and axis.divisible):
                    return None
                axis.parts = (Axis(size), Axis(axis.size // size))
                raise Refined
            group.append(axis)
            size //= axis.size
        groups.append(tuple(group))
    return tuple(groups)


def _loops(op: xla.Op, place: int) -> list[int | None]:
    """Returns the op's loop that walks through each dimension of an operand."""
    indexing = op.indexing()
    assert indexing is not None
    return indexing.loops_along(place, op.shapes[place].dims)


def loop_labels(op: xla.Op, place: int, labels: Labels) -> Labels:
    """Labels the op's loops from one operand's labels. A loop that does not walk through it gets no axis."""
    indexing, given = op.indexing(), dict(zip(_loops(op, place), labels))
    assert indexing is not None
    return tuple(given.get(loop, ()) for loop in range(len(indexing.sizes)))


def operand_labels(op: xla.Op, place: int, loops: Labels) -> Labels:
    """Labels an operand from the labels of the op's loops, which begin with the result's dimensions."""
    return tuple(() if n is None else loops[n] for n in _loops(op, place))


def labels_before(view: object, labels: Labels, may_split: bool) -> Labels | None:
    """Carries labels back through a view. Gives None unless it only moves or repeats elements along whole axes."""
    if isinstance(view, xla.TransposeOp | xla.BroadcastOp):
        return operand_labels(view, 0, labels)
    return regrouped(labels, view.shapes[0].dims, may_split) if isinstance(view, xla.ReshapeOp) else None


def labels_after(view: xla.Op, labels: Labels, may_split: bool = False) -> Labels | None:
    """Carries labels forward through an op that holds each of its operand's elements once."""
    if isinstance(view, xla.ReshapeOp):
        return regrouped(labels, view.shape.dims, may_split)
    return loop_labels(view, 0, labels)


class Laid(NamedTuple):
    """A tensor with one dimension for each of the axes. Along all others, it repeats."""

    tensor: Tensor
    axes: Axes

    @staticmethod
    def of(tensor: Tensor, labels: Labels) -> "Laid":
        return Laid(tensor.reshape(sizes(flat(labels))), flat(labels))

    def along(self, axes: Axes) -> Tensor:
        """Transposes and broadcasts the tensor to exactly these axes."""
        x = self.tensor
        if xla.is_splat(constant := x.value.owner):
            return x.builder.full(constant.literal.elements[0], x.shape.with_dims(sizes(axes)))
        own = [axis for axis in axes if axis in self.axes]
        return x.transpose(map(self.axes.index, own)).broadcast(sizes(axes), map(axes.index, own))

    def dot(self, other: "Laid", summed: Axes, precision: str, dtype: object) -> "Laid":
        batch = tuple(axis for axis in self.axes if axis in other.axes and axis not in summed)
        places = [([*map(self.axes.index, axes)], [*map(other.axes.index, axes)]) for axes in (summed, batch)]
        free = tuple(axis for axis in self.axes + other.axes if axis not in batch + summed)
        return Laid(self.tensor.dot(other.tensor, places[0], places[1], precision, dtype), batch + free)
