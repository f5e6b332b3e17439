"""Results that repeat a pattern every few elements, as the gradients of strided windows do.

Each position is cut into a round and a phase. All phases of a round read the same inputs, so nothing has holes.
"""

import math
from collections.abc import Sequence
from itertools import accumulate

from ....dialects.tensor import Scalar, Tensor
from ....support.shapes import ceil_div


class Phases:
    """A grid whose position `round * period + phase` is the result's position plus a shift, in each dimension."""

    def __init__(self, sizes: Sequence[int], periods: Sequence[int], shifts: Sequence[int]) -> None:
        self.sizes, self.periods, self.shifts = sizes, periods, shifts
        self.rounds = [ceil_div(n + shift, period) for n, shift, period in zip(sizes, shifts, periods)]
        groups = [(n, period) if period > 1 else (n,) for n, period in zip(self.rounds, periods)]
        self.dims = [n for group in groups for n in group]
        self.places = [*accumulate(map(len, groups), initial=0)][:-1]
        """The grid's dimension for the rounds of each dimension. The next one has the phases, if there are several."""

    @staticmethod
    def over_holes(sizes: Sequence[int], spreads: Sequence[int], low: Sequence[int]) -> tuple["Phases", list[int]]:
        """Cuts the result of windows that take single steps over a dilated input, and gives the first input read.

        Round `q` then reads input `first + q + u` with tap `(u + 1) * period - 1 - phase`."""
        shifts = [(spread - 1 - padding) % spread for spread, padding in zip(spreads, low)]
        firsts = [(spread - 1 - shift - padding) // spread for spread, shift, padding in zip(spreads, shifts, low)]
        return Phases(sizes, spreads, shifts), firsts

    def spread(self, x: Tensor, firsts: Sequence[int], fill: Tensor | Scalar) -> Tensor:
        """Gives all phases of each round `q` the element `first + q`."""
        return part_of(x, firsts, self.rounds, fill).broadcast(self.dims, self.places)

    def phase(self, x: Tensor, d: int) -> Tensor | int:
        """Each element's phase in one dimension, for a tensor on the grid."""
        return x.builder.iota(self.dims, self.places[d] + 1) if self.periods[d] > 1 else 0

    def merged(self, x: Tensor) -> Tensor:
        """Turns a tensor on the grid into the result."""
        whole = x.reshape(map(math.prod, zip(self.rounds, self.periods)))
        return whole.slice(self.shifts, [shift + n for shift, n in zip(self.shifts, self.sizes)])


def part_of(x: Tensor, firsts: Sequence[int], sizes: Sequence[int], fill: Tensor | Scalar) -> Tensor:
    """Gives a box of the tensor, which may reach beyond its edges."""
    high = [first + size - n for first, size, n in zip(firsts, sizes, x.dims)]
    if any(first >= n or first + size <= 0 for first, size, n in zip(firsts, sizes, x.dims)):
        return fill.broadcast(sizes) if isinstance(fill, Tensor) else x.builder.full(fill, x.shape.with_dims(sizes))
    return x.pad(fill, [-first for first in firsts], high)
