"""How the dimensions of an op's operands and results correspond. Tiling, sharding and flop counts derive from this."""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from ...support.affine import Affine
from ...support.shapes import Shape

loop = Affine.of
"""The position along one of the op's loops, by its number."""
ANYWHERE = Affine.of(-1)
"""The index into a dimension that the op may read at any position."""


class Indexing(NamedTuple):
    """An op as a nest of loops. There is one for each dimension of the results, and then one for each that is reduced.

    An element of the results depends only on the elements that the maps give for its position.
    """

    sizes: tuple[int, ...]
    kept: int
    """How many of the loops are dimensions of the results."""
    maps: list[list[Affine]]
    """The index into each dimension of each operand, in terms of the loops. Padding lies outside the operand."""

    @staticmethod
    def of(result: Shape, maps: Iterable[Iterable[Affine]], reduced: Iterable[int] = ()) -> "Indexing":
        return Indexing((*result.dims, *reduced), result.rank, [list(indices) for indices in maps])

    @staticmethod
    def in_step(result: Shape, operands: Iterable[Shape], but: Container[int] = ()) -> "Indexing":
        """Each position reads the same position of the operands, except that it may read all along the `but` dims."""
        return Indexing.of(result, ([ANYWHERE if d in but else loop(d) for d in range(x.rank)] for x in operands))

    @property
    def reduced(self) -> range:
        return range(self.kept, len(self.sizes))

    @property
    def is_affine(self) -> bool:
        return not any(ANYWHERE in indices for indices in self.maps)

    def dim_of(self, number: int | None, operand: int) -> int | None:
        """The dimension of the operand whose index the loop takes part in."""
        for d, index in enumerate(self.maps[operand]):
            for variable, _ in index.terms:
                if variable == number:
                    return d
        return None

    def slides(self, number: int) -> bool:
        """Whether the loop is part of a sliding window, rather than an index all by itself."""
        return any(number in index.variables and index != loop(number) for indices in self.maps for index in indices)

    def loops_along(self, operand: int, dims: Sequence[int]) -> list[int | None]:
        """Returns the loop that walks from end to end through each of the operand's dimensions, of sizes `dims`."""
        numbers = (index.terms[0][0] if index.terms else -1 for index in self.maps[operand])
        rows = zip(numbers, self.maps[operand], dims)
        return [n if n >= 0 and index == loop(n) and self.sizes[n] == size else None for n, index, size in rows]

    def result_dims(self, operand: int, dims: Sequence[int]) -> list[int | None]:
        """Returns what `loops_along` does, but with None for the loops that are reduced."""
        return [n if n is not None and n < self.kept else None for n in self.loops_along(operand, dims)]


def numbered(rank: int, *groups: tuple[Sequence[int], int]) -> list[Affine]:
    """Builds an operand's indices from groups of dimensions that are consecutive loops, each with its first loop."""
    loops = {d: loop(first + place) for dims, first in groups for place, d in enumerate(dims)}
    return [loops.get(d, ANYWHERE) for d in range(rank)]
