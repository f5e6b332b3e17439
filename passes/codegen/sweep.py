"""Rolled loops over a block, with the innermost ones partly unrolled."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import product
from typing import NamedTuple

from ...support.affine import Affine
from ...support.shapes import ceil_div
from ...targets.chip import LANES, SUBLANES
from .emitter import Emitter
from .flat_loops import digits_of

_INSTRUCTIONS_PER_ITERATION, _MOST_UNROLLED = 160, 16

Point = dict[int, Affine]
"""An index for each of some dimensions."""


class SweepAxis(NamedTuple):
    dim: int
    trips: int
    """The trips of the loop that remains after unrolling."""
    unrolled: int
    unit: int
    """The elements that one register covers."""


def unroll_budget(work: int) -> int:
    return max(1, min(_MOST_UNROLLED, _INSTRUCTIONS_PER_ITERATION // work))


def plan_axes(
    dims: Sequence[int], sizes: Sequence[int], sublane: int | None, lane: int | None, budget: int, rows: int = SUBLANES
) -> list[SweepAxis]:
    """Plans the loops, outermost first. It unrolls by divisors only, so that there is never a remainder loop."""
    axes = []
    for d in sorted(dims, key=lambda d: (d == lane, d == sublane, d), reverse=True):
        unit = LANES if d == lane else rows if d == sublane else 1
        count = ceil_div(sizes[d], unit)
        unrolled = max(n for n in range(1, max(min(count, budget), 1) + 1) if count % n == 0)
        axes.append(SweepAxis(d, count // unrolled, unrolled, unit))
        budget //= unrolled
    return axes[::-1]


def longest_innermost(axes: Sequence[SweepAxis]) -> list[SweepAxis]:
    """Moves the longest loop innermost, since a loop's pipeline fills and drains each time that it is entered."""
    longest = max(reversed(axes), key=lambda axis: axis.trips, default=None)
    last = max((place for place, axis in enumerate(axes) if axis.trips > 1), default=-1)
    return sorted(axes, key=lambda axis: last + 0.5 if axis is longest else axes.index(axis))


def unrolled_size(axes: Sequence[SweepAxis]) -> int:
    return math.prod(axis.unrolled for axis in axes)


@contextmanager
def flat_sweep(e: Emitter, axes: Sequence[SweepAxis]) -> Iterator[list[Point]]:
    """Sweeps in a single loop, so that a pipeline with a long latency fills only once."""
    counts = [axis.trips for axis in axes]
    with e.loop(math.prod(counts)) as number:
        yield _points(axes, digits_of(e, number, counts))


def _points(axes: Sequence[SweepAxis], trips: Sequence[Affine]) -> list[Point]:
    choices = [
        [(axis.dim, (trip * axis.unrolled + n) * axis.unit) for n in range(axis.unrolled)]
        for axis, trip in zip(axes, trips)
    ]
    return [dict(point) for point in product(*choices)]


@contextmanager
def sweep(e: Emitter, axes: Sequence[SweepAxis]) -> Iterator[list[Point]]:
    """Opens the loops, and gives the points that one iteration covers."""
    with ExitStack() as loops:
        yield _points(axes, [loops.enter_context(e.loop(axis.trips)) for axis in axes])
