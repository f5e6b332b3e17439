"""Combines rows by their ids in VMEM: each row loads its segment, combines with it, and stores it back."""

from collections.abc import Sequence
from dataclasses import replace

from ...cost.lookups import ROWS_TOGETHER
from ...dialects import xla
from .arrays import SCALAR, Spot, VmemArray
from .body import Body
from .elementwise import integer, lower_region
from .emitter import Word
from .lookups import by_panels, in_vmem, row_sublane, scalar_index
from .sweep import Point, SweepAxis, plan_axes, sweep

_UNROLLED = 2
"""One iteration covers up to this many registers of each row."""


def lower_reduce_segments(body: Body, op: xla.ReduceSegmentsOp, _lane: int | None) -> list[VmemArray]:
    e, (values, init, ids), leading = body.e, op.operands, op.shapes[2].rank
    # A spare segment at the end takes the rows that are dropped.
    spare = op.shape.with_dims(n + (d == op.batch) for d, n in enumerate(op.shape.dims))
    totals = body.temporary(spare, spare.rank - 1, None)
    body.fill(totals, lambda _: body.evaluate(init, SCALAR), 1)
    rows, segments = by_panels(in_vmem(body, values, op.shapes[0].rank - 1)), by_panels(totals)
    dims = rows.shape.dims
    sublane = row_sublane(rows, range(leading, len(dims)))

    def combined(x: Word, y: Word) -> Word:
        return lower_region(e, op.body, [x, y])[0]

    def combine(points: Sequence[Point]) -> None:
        """Loads all the segments before it stores any. So each row first takes in the earlier ones of its segment."""
        updates: list[tuple[Word, Spot, Word]] = []
        for point in points:
            source = Spot.of(dims, point, sublane, rows.lane)
            number = scalar_index(body, ids, source.start[:leading], op.segments)
            earlier = body.evaluate(init, SCALAR)
            for other, _, update in updates:
                earlier = integer(e, "ssel", e.pure("seq", other, e.word(number)), update, earlier)
            start = (*source.start[: op.batch], number, *source.start[leading:])
            target = Spot(start, None if sublane is None else sublane - leading + op.batch + 1, segments.lane)
            row = rows.load(e, source)
            updates.append((e.word(number), target, combined(earlier, row) if updates else row))
        olds = [segments.reload(e, target) for _, target, _ in updates]
        for old, (_, target, update) in zip(olds, updates):
            segments.store(e, target, [combined(old, update)])

    longest = max(range(op.batch, leading), key=dims.__getitem__)
    within = plan_axes(range(leading, len(dims)), dims, sublane, rows.lane, _UNROLLED)
    others = plan_axes([d for d in range(leading) if d != longest], dims, None, None, 1)
    groups, rest = divmod(dims[longest], ROWS_TOGETHER)
    with e.scope(sealed=True), sweep(e, [*within, *others]) as points:
        for first, trips, size in ((0, groups, ROWS_TOGETHER), (groups * ROWS_TOGETHER, 1, rest)):
            if trips and size:
                with sweep(e, [SweepAxis(longest, trips, size, 1)]) as places:
                    for point in points:
                        combine([point | {longest: place[longest] + first} for place in places])
    return [replace(totals, shape=totals.shape.with_dims(op.shape.dims))]
