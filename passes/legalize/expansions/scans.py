"""Scans made of shifted copies, in n log n work."""

from collections.abc import Callable, Iterator, Sequence

from ....dialects import xla
from ....dialects.tensor import Scalar, Tensor, identity

RADIX = 4
"""How many partial results one kernel combines."""
CHUNK = 8
"""How many neighbours `run_totals` compares with each other."""


def shifted(x: Tensor, dim: int, distance: int, fill: Tensor | Scalar) -> Tensor:
    """Moves element i to i + distance."""
    low = [distance if d == dim else 0 for d in range(x.rank)]
    return x.pad(fill, low, [-n for n in low])


def _distances(n: int) -> Iterator[range]:
    reach = 1
    while reach < n:
        yield range(reach, min(reach * RADIX, n), reach)
        reach *= RADIX


def scan(totals: Sequence[Tensor], dim: int, extend: Callable[..., Sequence[Tensor]]) -> Sequence[Tensor]:
    """Hillis and Steele's scan: each pass multiplies the length of the run of elements that a total covers.

    `extend(totals, runs, distance)` combines into each total the run that ends `distance` elements away.
    """
    for distances in _distances(totals[0].dims[dim]):
        runs = totals
        for distance in distances:
            totals = extend(totals, runs, distance)
    return totals


def run_totals(keys: Tensor, rows: Tensor, combiner: type[xla.BinaryOp]) -> Tensor:
    """Makes the last row of each run of equal sorted keys the run's total, unless the key is negative.

    The keys' last dimension is cut into whole chunks. Only runs that cross chunks need a scan, with one row per
    chunk."""
    builder, axis, neutral = rows.builder, keys.rank - 1, identity(combiner, rows.dtype)
    assert neutral is not None
    chunks, row = (*keys.dims[:axis], keys.dims[axis] // CHUNK), rows.dims[axis + 1 :]
    keys, parts = keys.reshape((*chunks, CHUNK)), rows.reshape((*chunks, CHUNK, *row))

    def spread(x: Tensor, dims: Sequence[int], new: int = axis + 1) -> Tensor:
        """Broadcasts along dimension `new` and along the last dimensions."""
        return x.broadcast(dims, [d + (d >= new) for d in range(x.rank)])

    def where_equal(ours: Tensor, theirs: Tensor, x: Tensor) -> Tensor:
        return ours.eq(theirs).broadcast(x.dims, range(ours.rank)).select(x, neutral)

    def extend(totals: list[Tensor], runs: list[Tensor], distance: int) -> list[Tensor]:
        earlier = where_equal(ends, shifted(ends, axis, distance, -1), shifted(runs[0], axis, distance, 0))
        return [builder.op(combiner, [earlier, totals[0]])]

    ends = keys.slice_in(axis + 1, CHUNK - 1, CHUNK).reshape(chunks)
    tails = where_equal(keys, spread(ends, keys.dims), parts).reduce(combiner, axis + 1)
    carried = spread(shifted(scan([tails], axis, extend)[0], axis, 1, 0), parts.dims)
    carried = where_equal(keys, spread(shifted(ends, axis, 1, -1), keys.dims), carried)
    pairs = (*chunks, CHUNK, CHUNK, *row)
    within = spread(keys, pairs).eq(spread(keys, pairs, axis + 2)).select(spread(parts, pairs, axis + 2), neutral)
    return builder.op(combiner, [carried, within.reduce(combiner, axis + 1)]).reshape(rows.dims)
