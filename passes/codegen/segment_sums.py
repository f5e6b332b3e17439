"""Combines rows by their ids in VMEM: each row loads its segment, combines with it, and stores it back."""

import math
from dataclasses import replace
from functools import reduce
from itertools import product

from ...cost.lookups import plan_segments
from ...dialects import xla
from ...support.affine import Affine
from .arrays import SCALAR, Spot, VmemArray
from .body import Body
from .elementwise import lower_region
from .emitter import Word
from .lookups import by_panels, in_vmem, row_sublane, scalar_index
from .sweep import SweepAxis, plan_axes, sweep

_UNROLLED = 8
"""One iteration combines about this many registers."""


def lower_reduce_segments(body: Body, op: xla.ReduceSegmentsOp, _lane: int | None) -> list[VmemArray]:
    e, (rows, init, _), dims, leading = body.e, op.operands, op.shapes[0].dims, op.shapes[2].rank
    plan = plan_segments(op.shape.dims, math.prod(dims[:leading]), dims[leading:], e.chip)
    # A spare segment at the end takes the rows that are dropped.
    spare = op.shape.with_dims(n + (d == op.batch) for d, n in enumerate(op.shape.dims))
    copies = [body.temporary(spare, spare.rank - 1, None) for _ in range(plan.copies)]
    for copy in copies:
        body.fill(copy, lambda _: body.evaluate(init, SCALAR), 1)
    with e.scope(sealed=True):
        _combine_rows(body, op, by_panels(in_vmem(body, rows, len(dims) - 1)), [*map(by_panels, copies)])
    if len(copies) == 1:
        return [replace(copies[0], shape=copies[0].shape.with_dims(op.shape.dims))]

    def total(spot: Spot) -> Word:
        return reduce(lambda x, y: lower_region(e, op.body, [x, y])[0], [copy.load(e, spot) for copy in copies])

    result = body.temporary(op.shape, op.shape.rank - 1, None)
    with e.scope(sealed=True):
        body.fill(result, total, 2 * len(copies))
    return [result]


def _combine_rows(body: Body, op: xla.ReduceSegmentsOp, rows: VmemArray, copies: list[VmemArray]) -> None:
    e, dims, leading = body.e, rows.shape.dims, op.shapes[2].rank
    sublane = row_sublane(rows, range(leading, len(dims)))
    within = plan_axes(range(leading, len(dims)), dims, sublane, rows.lane, _UNROLLED)
    longest = max(range(leading), key=dims.__getitem__)
    outer = [*within, *plan_axes([d for d in range(leading) if d != longest], dims, None, None, 1)]
    turns = max(len(copies), _UNROLLED // math.prod(axis.unrolled for axis in within))

    def combine(point: dict[int, Affine], copy: VmemArray) -> None:
        source = Spot.of(dims, point, sublane, rows.lane)
        segment = scalar_index(body, op.operands[2], source.start[:leading], op.segments)
        start = (*source.start[: op.batch], segment, *source.start[leading:])
        target = Spot(start, None if sublane is None else sublane - leading + op.batch + 1, copy.lane)
        copy.store(e, target, lower_region(e, op.body, [copy.reload(e, target), rows.load(e, source)]))

    whole, rest = divmod(dims[longest], turns)
    with sweep(e, outer) as points:
        for first, axis in ((0, SweepAxis(longest, whole, turns, 1)), (whole * turns, SweepAxis(longest, 1, rest, 1))):
            if axis.trips and axis.unrolled:
                with sweep(e, [axis]) as places:
                    for (turn, place), point in product(enumerate(places), points):
                        combine(point | {longest: place[longest] + first}, copies[turn % len(copies)])
