"""A gather as a table and some picks, each of which replaces one dimension of the table by those of its indices.

Dimensions are named by labels, and those of size 1 are left out. A label from 0 up is that dimension of the result, and
a negative one is a dimension that a pick has yet to replace.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.tensor import Tensor
from ....support.shapes import I32, Array

Labels = tuple[int, ...]


class Labelled(NamedTuple):
    tensor: Tensor
    labels: Labels

    def size(self, label: int) -> int:
        return self.tensor.dims[self.labels.index(label)]

    def ordered(self, labels: Iterable[int]) -> "Labelled":
        labels = tuple(labels)
        return Labelled(self.tensor.transpose(map(self.labels.index, labels)), labels)

    def spread(self, sizes: dict[int, int]) -> Tensor:
        """Broadcasts to dimensions with these labels and sizes."""
        labels = list(sizes)
        x = self.ordered(sorted(self.labels, key=labels.index))
        return x.tensor.broadcast(sizes.values(), map(labels.index, x.labels))

    def regrouped(self, old: Labels, sizes: dict[int, int]) -> "Labelled":
        """Reshapes some neighbouring dimensions into others."""
        first, end, dims = self.labels.index(old[0]), self.labels.index(old[-1]) + 1, self.tensor.dims
        x = self.tensor.reshape((*dims[:first], *sizes.values(), *dims[end:]))
        return Labelled(x, (*self.labels[:first], *sizes, *self.labels[end:]))


class Indices(NamedTuple):
    sizes: dict[int, int]
    """The labels along which they vary, in order, with their sizes."""
    build: Callable[[], Tensor]
    known: Array | None = None

    @staticmethod
    def of(builder: Builder, array: Array) -> "Indices":
        """Makes indices of an array that broadcasts to the result."""
        array = compressed(array)
        sizes = {d: n for d, n in enumerate(array.shape) if n > 1}
        known = array.reshape(tuple(sizes.values()))
        return Indices(sizes, lambda: builder.constant(known, I32), known)

    def labelled(self) -> Labelled:
        return Labelled(self.build(), tuple(self.sizes))

    def plus(self, other: "Indices", factor: int = 1) -> "Indices":
        """Gives `factor * self + other`."""
        sizes = dict(sorted((self.sizes | other.sizes).items()))
        known = None
        if self.known is not None and other.known is not None:
            ours, theirs = ([x.sizes.get(d, 1) for d in sizes] for x in (self, other))
            known = self.known.reshape(ours) * factor + other.known.reshape(theirs)
        return Indices(sizes, lambda: self.labelled().spread(sizes) * factor + other.labelled().spread(sizes), known)


class Pick(NamedTuple):
    label: int
    indices: Indices

    def labels_after(self, table: Labelled) -> Labels:
        place, new = table.labels.index(self.label), (d for d in self.indices.sizes if d not in table.labels)
        return (*table.labels[:place], *new, *table.labels[place + 1 :])


Method = Callable[[Labelled, Pick], Labelled | None]


def compressed(array: Array) -> Array:
    """Shrinks to size 1 each dimension along which the array repeats."""
    for d in range(array.ndim):
        if array.shape[d] > 1 and (array == (first := array.take([0], d))).all():
            array = first
    return array


def as_picks(x: Tensor, indices: Sequence[Indices | int]) -> tuple[Labelled, list[Pick]]:
    """Splits a gather with indices for each dimension of `x`. A label in their place keeps the dimension whole."""
    labels: dict[int, int] = {}
    picks: list[dict[int, Indices]] = []
    for d, each in enumerate(indices):
        label = each if isinstance(each, int) else _followed_label(each, x.dims[d])
        if x.dims[d] > 1 and label is not None and label not in labels.values():
            labels[d] = label
        elif x.dims[d] > 1:
            assert isinstance(each, Indices)
            labels[d] = -1 - d
            tied = [pick for pick in picks if any(each.sizes.keys() & other.sizes.keys() for other in pick.values())]
            picks = [*(pick for pick in picks if pick not in tied), reduce(dict.__or__, tied, {}) | {d: each}]
    table, found = Labelled(x.reshape(x.dims[d] for d in labels), tuple(labels.values())), list[Pick]()
    for pick in picks:
        table, merged = _merged(table, {-1 - d: pick[d] for d in sorted(pick)})
        found.append(merged)
    # Picks that shrink the table go first. Of equal ones the last does, as work along the lanes costs most.
    return table, sorted(found, key=lambda p: (np.prod([*p.indices.sizes.values()]) / table.size(p.label), p.label))


def _followed_label(indices: Indices, size: int) -> int | None:
    """The label whose own positions the indices are, if any."""
    is_iota = indices.known is not None and np.array_equal(indices.known, np.arange(size))
    return next(iter(indices.sizes)) if is_iota else None


def _merged(table: Labelled, tied: dict[int, Indices]) -> tuple[Labelled, Pick]:
    """Makes one dimension of those whose indices vary together."""
    first, *others = tied
    indices, size = tied[first], table.size(first)
    for label in others:
        indices, size = indices.plus(tied[label], table.size(label)), size * table.size(label)
    if others:
        rest = [label for label in table.labels if label not in others]
        place = rest.index(first) + 1
        table = table.ordered((*rest[:place], *others, *rest[place:])).regrouped(tuple(tied), {first: size})
    return table, Pick(first, indices)


def looked_up(table: Labelled, pick: Pick) -> Labelled:
    labels, indices = pick.labels_after(table), pick.indices.labelled()
    result = table.tensor.builder.op(
        xla.LookupOp,
        [table.tensor, indices.tensor],
        dim=table.labels.index(pick.label),
        dims=[labels.index(label) for label in table.labels if label != pick.label],
        index_dims=[*map(labels.index, indices.labels)],
    )
    return Labelled(result, labels)
