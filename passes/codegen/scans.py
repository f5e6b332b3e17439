"""Running totals of a block. They stay in registers while a loop walks along the scanned dimension."""

from collections.abc import Sequence

from ...cost.scans import plan_scan
from ...dialects import xla
from ...support.shapes import ceil_div
from ...targets.chip import SUBLANES
from .arrays import SCALAR, Spot, VmemArray
from .body import Body
from .elementwise import integer, lower_region
from .emitter import Emitter, Word
from .sweep import Point, plan_axes, sweep, unroll_budget, unrolled_size

_MOST_AT_ONCE = 4
"""This many independent totals hide the latency of each other's arithmetic."""
Words = Sequence[Word]


def lower_scan(body: Body, op: xla.ScanOp, _lane: int | None) -> list[VmemArray]:
    e, dims, d = body.e, op.shape.dims, op.dim
    lane, sublane, *_ = plan_scan(dims, d, body.natural_axes(op.inputs[0])[1], e.chip)
    in_eighths = sublane == d
    length = ceil_div(dims[d], SUBLANES) if in_eighths else dims[d]
    inits = [body.evaluate(init, SCALAR) for init in op.inits]
    results = [body.temporary(xla.shape_of(result), lane, sublane) for result in op.results]
    budget = unroll_budget(sum(map(body.stages.work, op.inputs)) + len(list(op.body.ops)))
    at_once = max(min(_MOST_AT_ONCE, budget, e.chip.vector_registers // (SUBLANES * len(inits))), 1)
    outer = plan_axes([other for other in range(len(dims)) if other != d], dims, sublane, lane, at_once)
    inner = plan_axes([d], [length] * len(dims), None, None, max(budget // unrolled_size(outer), 1))

    def elements(spot: Spot) -> Words:
        words = [body.evaluate(x, spot) for x in op.inputs]
        if in_eighths and op.reverse and dims[d] % SUBLANES:  # what lies beyond the end would come first
            inside = integer(e, "slt", body.positions(spot, d), dims[d])
            words = [integer(e, "ssel", inside, word, init) for word, init in zip(words, inits)]
        return words

    def walk(places: Sequence[Point], starts: Sequence[Words], arrays: Sequence[VmemArray]) -> Sequence[Words]:
        """Extends each start by all the elements at its place, and stores the totals on the way in the arrays."""
        totals = [[e.variable("v", word) for word in start] for start in starts]
        with sweep(e, inner) as steps:
            for place, variables in zip(places, totals):
                total: Words = variables
                for step in steps:
                    index = place | {d: step[d] * -1 + (length - 1) if op.reverse else step[d]}
                    spot = Spot.of(dims, index, sublane, lane, length if in_eighths else 1)
                    total = _extended(e, op, total, elements(spot))
                    for array, word in zip(arrays, total):
                        array.store(e, spot, [word])
                e.assign_all(variables, total)
        return totals

    with sweep(e, outer) as places:
        starts = [inits] * len(places)
        if in_eighths:
            starts = [_of_earlier_sublanes(e, op, total, inits) for total in walk(places, starts, [])]
        walk(places, starts, results)
    return results


def _extended(e: Emitter, op: xla.ScanOp, total: Words, more: Words) -> Words:
    return lower_region(e, op.body, [*more, *total] if op.reverse else [*total, *more])


def _of_earlier_sublanes(e: Emitter, op: xla.ScanOp, totals: Words, inits: Words) -> Words:
    """Gives each sublane the total of those that the scan passes before it."""
    row = e.pure("vrowid")

    def moved(words: Words, distance: int) -> Words:
        is_first = integer(e, "slt", SUBLANES - 1 - distance, row) if op.reverse else integer(e, "slt", row, distance)
        rotated = (
            e.pure("vrot.row", e.vector(word), -distance % SUBLANES if op.reverse else distance) for word in words
        )
        return [integer(e, "ssel", is_first, init, word) for word, init in zip(rotated, inits)]

    for distance in (1, 2, 4):
        totals = _extended(e, op, moved(totals, distance), totals)
    return moved(totals, 1)
