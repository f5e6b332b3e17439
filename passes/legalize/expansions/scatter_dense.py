"""Scatters in which each element of the result finds its updates, so that they fuse with their neighbours."""

import math

import numpy as np

from ....analysis.known_values import KnownValues
from ....analysis.program import DEVICE_TYPES
from ....dialects import xla
from ....dialects.rules import is_plus_zero, splat_value
from ....dialects.tensor import Tensor, identity
from ....support.shapes import Array, ceil_div, round_up
from ....targets.chip import LANES
from .indexing import linear_index
from .scatter_rows import Scatter, take_rows, widened

_MOST_KNOWN = 1 << 20
"""Known targets are inverted at compile time if that makes no more indices than this."""
_MOST_ROUNDS = 16


def select_each(s: Scatter) -> list[Tensor]:
    """Applies each update with a select."""
    results, axis, dims = s.inputs, len(s.batch), range(len(s.dims))
    for i in range(s.count):
        hit = s.hits(s.targets.slice_in(axis, i, i + 1), dims).reshape(s.dims)
        news = [s.spread(x.slice_in(axis, i, i + 1), s.whole, dims).reshape(s.dims) for x in s.rows]
        results = s.combined(hit, results, news)
    return results


def reduce_all(s: Scatter, counts_last: bool = False) -> list[Tensor]:
    """Each element reduces all updates, with the identity in place of those that go elsewhere."""
    builder, combiner, dims = s.builder, s.op.combiner, range(len(s.dims))
    updates = widened(s.spread(s.unmerged_rows[0], s.whole, dims, counts_last))
    neutral, hits = identity(combiner, updates.dtype), s.hits(s.unmerged_targets, dims, counts_last)
    assert combiner and neutral is not None
    chosen, counts = (
        hits.select(updates, neutral),
        range(len(dims), hits.rank) if counts_last else range(hits.rank - len(dims)),
    )
    if updates.shape.kind != "f" or combiner is not xla.AddOp or is_plus_zero(s.inputs[0]):
        return builder.apply(s.op.body, [s.inputs[0], chosen.reduce(combiner, counts).astype(s.op.shape.dtype)])
    total, touched = builder.reduce(  # even the identity changes some floats: -0 + 0 is 0
        [chosen, hits],
        [builder.full(neutral, updates.shape.with_dims(())), builder.constant(False)],
        counts,
        lambda a, a_hit, b, b_hit: [a + b, a_hit | b_hit],
    )
    return s.combined(touched, s.inputs, [total.astype(s.op.shape.dtype)])


def _by_segment(s: Scatter, rows: Tensor, combiner: type[xla.BinaryOp]) -> Tensor:
    """Combines the rows of each target. The result has the batch, the numbered dimensions, and those of a row."""
    builder, ids, batch, numbers = s.builder, s.unmerged_targets, len(s.batch), s.sizes(s.numbered)
    segments, row = math.prod(numbers), rows.dims[ids.rank :]
    neutral = -0.0 if combiner is xla.AddOp and rows.shape.kind == "f" else identity(combiner, rows.dtype)
    assert neutral is not None
    init = builder.full(neutral, rows.shape.with_dims(()))
    region = builder.region([init.shape] * 2, lambda a, b: builder.op(combiner, [a, b]))

    def combined(rows: Tensor, ids: Tensor, segments: int) -> Tensor:
        return builder.op(xla.ReduceSegmentsOp, [rows, init, ids], regions=[region], batch=batch, segments=segments)

    if math.prod(row) > 1:
        return combined(rows, ids, segments).reshape(s.batch + numbers + row)
    # A single element becomes a row with the identity in all other lanes, so that a segment fills a whole panel.
    wide, leading = (*ids.dims, LANES), range(ids.rank)
    is_own = builder.iota(wide, ids.rank).eq((ids & LANES - 1).broadcast(wide, leading))
    rows = is_own.select(rows.reshape(ids.dims).broadcast(wide, leading), neutral)
    panels = combined(rows, ids >> LANES.bit_length() - 1, ceil_div(segments, LANES))
    flat = panels.reshape((*s.batch, round_up(segments, LANES)))
    return flat.slice_in(batch, 0, segments).reshape(s.batch + numbers + row)


def reduce_segments(s: Scatter) -> list[Tensor] | None:
    """Combines the updates of each row in VMEM, and then the totals with the operand."""
    rows = widened(s.unmerged_rows[0])
    if rows.dtype not in DEVICE_TYPES or not s.op.combiner:
        return None
    totals = s.in_order(_by_segment(s, rows, s.op.combiner), [*s.batching, *s.numbered, *s.whole])
    return s.builder.apply(s.op.body, [s.inputs[0], totals.astype(s.op.shape.dtype)])


def _take_from(s: Scatter, last: Tensor) -> list[Tensor]:
    """Overwrites each row with the update that `last` names, unless that is negative."""
    taken = [take_rows(s, x, last.maximum(0), [s.unwhole.index(d) for d in s.batching]) for x in s.rows]
    news = [s.in_order(x, s.unwhole + s.whole) for x in taken]
    return s.combined((last >= 0).broadcast(s.dims, s.unwhole), s.inputs, news)


def take_last(s: Scatter) -> list[Tensor]:
    """Each row of the result fetches its last update, which it finds by comparing with all targets."""
    hits = s.hits(s.targets, s.unwhole)
    return _take_from(s, hits.select(s.builder.iota(hits.dims, 0), -1).max(0))


def take_last_of_segment(s: Scatter) -> list[Tensor]:
    """Each row of the result fetches its last update, which it finds as a maximum in VMEM."""
    dims, order = s.unmerged_targets.dims, [*s.batching, *s.numbered]
    last = _by_segment(s, linear_index(s.builder, dims, range(len(s.batch), len(dims))), xla.MaximumOp)
    return _take_from(s, last.transpose(map(order.index, s.unwhole)))


class KnownScatter:
    """A scatter with known targets, as gathers. Each round fetches one update for each row of the box that changes."""

    def __init__(self, s: Scatter, corner: list[int], updates: Array) -> None:
        self.s, self.corner, self.updates = s, corner, updates
        """For each round and each numbered row of the box, the number of its update, or -1."""
        sizes = dict(zip(s.numbered, updates.shape[1:]))
        self.sizes = [sizes.get(d, n) for d, n in enumerate(s.dims)]

    @staticmethod
    def of(s: Scatter) -> "KnownScatter | None":
        if s.batch or s.count > _MOST_KNOWN or (known := KnownValues().array(s.unmerged_targets.value)) is None:
            return None
        targets = np.broadcast_to(known, s.unmerged_targets.dims).ravel()
        numbers = np.flatnonzero(targets >= 0)[:: -1 if s.overwrites else 1]
        numbers = numbers[np.argsort(targets[numbers], kind="stable")]
        turns = np.arange(len(numbers)) - np.searchsorted(targets[numbers], targets[numbers])
        if s.overwrites:
            numbers, turns = numbers[turns == 0], turns[turns == 0]
        if not len(numbers) or turns.max() >= _MOST_ROUNDS:
            return None
        places = np.unravel_index(targets[numbers], s.sizes(s.numbered))
        spans = [_span(each, n) for each, n in zip(places, s.sizes(s.numbered))]
        box = [len(span) for span in spans]
        if math.prod(box) * (turns.max() + 1) > _MOST_KNOWN:
            return None
        updates = np.full([turns.max() + 1, *box], -1)
        updates[turns, *(each - span.start for each, span in zip(places, spans))] = numbers
        starts = {d: span.start for d, span in zip(s.numbered, spans)}
        return KnownScatter(s, [starts.get(d, 0) for d in range(len(s.dims))], updates)

    def build(self) -> list[Tensor]:
        s, ends = self.s, [start + size for start, size in zip(self.corner, self.sizes)]
        parts = [x.slice(self.corner, ends) for x in s.inputs]
        for numbers in self.updates:
            is_hit = s.builder.constant(numbers >= 0).broadcast(self.sizes, s.numbered)
            parts = s.combined(is_hit, parts, [self._taken(x, _filled(numbers)) for x in s.unmerged_rows])
        rest = [n - end for n, end in zip(s.dims, ends)]
        return [
            x.dynamic_update_slice(part, self.corner)
            if (fill := splat_value(x)) is None
            else part.pad(fill, self.corner, rest)
            for x, part in zip(s.inputs, parts)
        ]

    def _taken(self, rows: Tensor, numbers: Array) -> Tensor:
        s, counts, row = self.s, self.s.unmerged_targets.dims, self.s.sizes(self.s.whole)
        starts = [s.builder.constant(each, np.int32) for each in np.unravel_index(numbers, counts)]
        taken = s.builder.op(
            xla.TakeOp, [rows, *starts, *[starts[0].like(0)] * len(row)], sizes=(1,) * len(counts) + row
        )
        return s.in_order(taken.reshape(numbers.shape + row), s.numbered + s.whole)


def _span(places: Array, size: int) -> range:
    """The range of the places. If they are evenly spaced, it holds whole steps, so that their inverse is regular."""
    low, high = int(places.min()), int(places.max())
    step = max(int(np.gcd.reduce(places - low)), 1)
    return range(low - low % step, min(high - low % step + step, size))


def _filled(numbers: Array) -> Array:
    """Gives the rows without an update that of a neighbour, in whole steps, which keeps regular indices regular."""
    for d, size in enumerate(numbers.shape):
        hit = np.flatnonzero((np.moveaxis(numbers, d, 0).reshape(size, -1) >= 0).any(1))
        step = max(int(np.gcd.reduce(hit - hit[0])), 1)
        numbers = numbers.take(np.clip(np.arange(size) // step * step + hit[0] % step, hit[0], hit[-1]), d)
    return np.maximum(numbers, 0)
