"""Reductions and sliding windows: combine registers first, and cross sublanes and lanes once at the end."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from ...analysis.index_maps import loop_nest
from ...analysis.vmem import widest
from ...cost.stages import reduced_lane, rows_together
from ...dialects import xla
from ...dialects.tensor import identity
from ...support.affine import Affine
from ...targets.chip import LANES, SUBLANES
from .arrays import SCALAR, Spot, VmemArray
from .body import Body
from .cones import evaluate_through
from .elementwise import immediate, integer, lower_region
from .emitter import Emitter, Word
from .sweep import Point, flat_sweep, plan_axes, sweep, unroll_budget, unrolled_size

_ON_CROSS_LANE_UNIT: dict[type | None, str] = {xla.AddOp: "vredsum", xla.MaximumOp: "vredmax", xla.MinimumOp: "vredmin"}
_ROWS_AT_ONCE = 8
"""This many result registers are in flight together, to hide the cross-lane unit's latency."""
_MIDDLE_OF_A_FLOAT = 0x4B400000
"""Adding an integer of 16 bits to these bits gives a normal float, and keeps the integers' order."""
Words = Sequence[Word]


def operand_spot(
    nest: xla.Indexing, operand: int, dims: Sequence[int], point: Point, sublane: int | None, lane: int | None
) -> Spot:
    """Returns the operand's spot at a point of the nest. `sublane` and `lane` are loops of the nest."""
    indices = tuple(nest.maps[operand])
    return Spot.of(dims, [index.substitute(point) for index in indices], *_axes_along(indices, sublane, lane))


@lru_cache(1 << 10)
def _axes_along(
    indices: tuple[Affine, ...], sublane: int | None, lane: int | None
) -> tuple[int | None, int | None, int]:
    """Returns the dimensions that the two loops walk along, and the first one's step."""
    down, across = (next((d for d, x in enumerate(indices) if loop in x.variables), None) for loop in (sublane, lane))
    return down, across, 1 if down is None else dict(indices[down].terms)[sublane]


def _choose_axes(body: Body, op: xla.ReductionOp, nest: xla.Indexing) -> tuple[int | None, int | None]:
    """The loops to spread over sublanes and lanes. A window can slide along neither the lanes nor its own taps."""
    natural = body.natural_axes(op.inputs[0])
    if (turned := reduced_lane(op, op.shapes[0].dims, natural[1])) != natural[1]:
        natural = natural[1], turned
    sublane, lane = (None if d is None else min(nest.maps[0][d].variables) for d in natural)
    loops = range(nest.kept if isinstance(op, xla.ReduceWindowOp) else len(nest.sizes))
    if lane is not None and nest.slides(lane):
        lane = widest([loop for loop in loops if not nest.slides(loop)], nest.sizes, LANES)
    if sublane is None or sublane == lane:
        sublane = widest([loop for loop in loops if loop != lane], nest.sizes)
    sublane, lane = (None if loop is None or nest.sizes[loop] == 1 else loop for loop in (sublane, lane))
    return sublane, lane


def neutral_word(op: xla.ReductionOp) -> int | None:
    """The combiner's identity as an immediate, if it has one."""
    neutral = identity(op.combiner, op.shape.dtype)
    return None if neutral is None else immediate(xla.Literal.splat(neutral, op.shape).elements[0])


def combined(e: Emitter, op: xla.ReductionOp, x: Words, y: Words) -> Words:
    with e.located(op.location):
        return lower_region(e, op.body, [*x, *y])


def lower_reduction(body: Body, op: xla.ReductionOp, _lane: int | None) -> list[VmemArray]:
    e, nest, dims = body.e, loop_nest(op), op.shapes[0].dims
    sublane, lane = _choose_axes(body, op, nest)
    kept_sublane, kept_lane = (None if loop in nest.reduced else loop for loop in (sublane, lane))
    inits = [body.evaluate(init, SCALAR) for init in op.inits]
    # Lanes and masked elements start from the identity. If none is known, StableHLO lets the initial value stand in.
    neutral, combine = neutral_word(op), partial(combined, e, op)
    fills = inits if neutral is None else [neutral]

    def elements(point: Point) -> Words:
        words = [body.evaluate(x, operand_spot(nest, 0, dims, point, sublane, lane)) for x in op.inputs]
        for loop in (loop for loop in nest.reduced if loop in (sublane, lane)):
            if (mask := body.inside(point[loop], nest.sizes[loop], loop == lane)) is not None:
                words = [integer(e, "ssel", mask, word, fill) for word, fill in zip(words, fills)]
        return words

    work = sum(map(body.stages.work, op.inputs)) + len(list(op.body.ops)) - 1
    budget = unroll_budget(work)
    has_rows = lane in nest.reduced and kept_sublane is not None
    whole = plan_axes(nest.reduced, nest.sizes, sublane, lane, math.prod(nest.sizes))
    if together := has_rows and rows_together(work * unrolled_size(whole), len(inits), e.chip):
        outer, inner = plan_axes(range(nest.kept), nest.sizes, sublane, lane, together), whole
    else:
        together = min(max(budget // 2, 2), _ROWS_AT_ONCE) // len(inits) or 1
        outer = plan_axes(range(nest.kept), nest.sizes, sublane, lane, together)
        inner = plan_axes(nest.reduced, nest.sizes, sublane, lane, max(2 * budget // unrolled_size(outer), 1))
    rolled = any(axis.trips > 1 for axis in inner)
    # Long rows leave their partial results in VMEM, rather than wait for the cross-lane unit a few at a time.
    crosses_later = neutral is not None and has_rows and rolled and any(axis.trips > 1 for axis in outer)
    needs_init = (inits != fills) if neutral is not None else not rolled
    if crosses_later:
        results = _PartialRows(body, op, kept_sublane, inits[0] if needs_init else None)
    else:
        crossed = sublane in nest.reduced, lane in nest.reduced
        results = _Results(body, op, (kept_sublane, kept_lane), crossed, inits if needs_init else None)
    with (flat_sweep if has_rows and not rolled else sweep)(e, outer) as places:
        totals = [[e.variable("v", fill) for fill in fills] for _ in places if rolled]
        with sweep(e, inner) as steps:
            parts = []
            for number, place in enumerate(places):
                parts.append(tree(combine, [partial(elements, place | step) for step in steps]))
                if rolled:
                    e.assign_all(totals[number], combine(totals[number], parts[-1]))
        # All cross the lanes together, so that their waits overlap even where the loop is not pipelined.
        for place, total in zip(places, totals or parts):
            results.store(place, total)
    return results.finish()


class _PartialRows:
    """Stores a register of partial results for each 8 rows, which cross their lanes afterwards."""

    def __init__(self, body: Body, op: xla.ReductionOp, sublane: int | None, init: Word | None) -> None:
        self.body, self.op, self.sublane, self.init, self.lane = body, op, sublane, init, op.shape.rank
        self.array = body.temporary(op.shape.with_dims((*op.shape.dims, LANES)), self.lane, sublane)

    def store(self, index: Point, words: Words) -> None:
        spot = Spot.of(self.array.shape.dims, index | {self.lane: Affine()}, self.sublane, self.lane)
        self.array.store(self.body.e, spot, words)

    def finish(self) -> list[VmemArray]:
        return [finished(self.body, self.op, self.array, [self.lane], self.array.sublane, self.init)]


class _Results:
    """Stores a reduction's results, and the values that are computed from them alone, such as a norm's scale.

    The vector slots are mostly free while results cross the lanes, so those values cost little there."""

    def __init__(
        self, body: Body, op: xla.ReductionOp, axes: Sequence[int | None], crossed: Sequence[bool], inits: Words | None
    ) -> None:
        """`axes` are the results' sublane and lane dimensions, and `crossed` says which of the two are reduced."""
        self.body, self.op, self.axes, self.crossed, self.inits = body, op, axes, crossed, inits
        sublane, lane = axes
        self.arrays = [body.temporary(xla.shape_of(result), lane, sublane) for result in op.results]
        followers = [x for x, reduction in body.stages.followed.items() if reduction is op and not body.holds(x.result)]
        self.followers = {x: body.temporary(x.shape, lane, sublane) for x in followers}

    def store(self, index: Point | Sequence[Affine], words: Words) -> None:
        body, e, spot = self.body, self.body.e, Spot.of(self.op.shape.dims, index, self.axes[0], self.axes[1])
        words = across(e, self.op, words, *self.crossed)
        words = words if self.inits is None else combined(e, self.op, self.inits, words)
        for result, array, word in zip(self.op.results, self.arrays, words):
            array.store(e, spot, [word])
            e.remember((result, spot), word)
        for op, array in self.followers.items():
            array.store(e, spot, [evaluate_through(body, [op], op.result, spot)])

    def finish(self) -> list[VmemArray]:
        for op, array in self.followers.items():
            self.body.keep(op.result, array)
        return self.arrays


def finished(
    body: Body, op: xla.ReductionOp, parts: VmemArray, reduced: Sequence[int], sublane: int | None, init: Word | None
) -> VmemArray:
    """Reduces partial results across their lanes or sublanes, in a loop of its own so that many are under way.

    If just one sweep wants the results, it crosses the lanes itself, beside its other work."""
    e, dims, lane = body.e, parts.shape.dims, parts.lane
    crossing = _in_one_step(op) if list(reduced) == [lane] and init is None and parts.row is not None else None
    if crossing and op in body.stages.sole_users and op not in body.stages.followed.values():
        return parts.crossed_by(crossing)
    kept = [d for d in range(len(dims)) if d not in reduced]
    axes = [kept.index(d) if d in kept else None for d in (sublane, lane)]
    results = _Results(body, op, axes, (sublane in reduced, lane in reduced), None if init is None else [init])
    at_once = e.chip.vector_registers // 4 if lane in reduced else SUBLANES
    with e.located(op.location), flat_sweep(e, plan_axes(kept, dims, sublane, lane, at_once)) as points:
        for point in points:
            spot = Spot.of(dims, point | dict.fromkeys(reduced, Affine()), sublane, lane)
            results.store([point[d] for d in kept], [parts.load(e, spot)])
    return results.finish()[0]


def tree(combine: Callable[[Words, Words], Words], leaves: list[Callable[[], Words]]) -> Words:
    """Combines the leaves as a tree, depth first, so that few registers are live at once."""
    half = len(leaves) // 2
    return combine(tree(combine, leaves[:half]), tree(combine, leaves[half:])) if half else leaves[0]()


def _in_one_step(op: xla.ReductionOp) -> str | None:
    """The instruction that does the op across all the lanes, if there is one."""
    return _ON_CROSS_LANE_UNIT.get(op.combiner) if op.shape.kind == "f" else None


def across(e: Emitter, op: xla.ReductionOp, words: Words, sublanes: bool, lanes: bool) -> Words:
    in_one_step = _in_one_step(op) if lanes else None
    in_halves = lanes and op.shape.kind in "iu" and op.combiner in (xla.MaximumOp, xla.MinimumOp)
    rotations = [("vrot.row", SUBLANES >> n) for n in range(1, 4) if sublanes]
    rotations += [("vrot.lane", LANES >> n) for n in range(1, 8) if lanes and not (in_one_step or in_halves)]
    with e.located(op.location):
        for name, amount in rotations:
            words = combined(e, op, words, [e.pure(name, e.vector(word), amount) for word in words])
        if in_halves:
            return [_extreme_integer(e, op, e.vector(words[0]))]
        return [e.pure(in_one_step, e.vector(words[0]))] if in_one_step else words


def _extreme_integer(e: Emitter, op: xla.ReductionOp, x: Word) -> Word:
    """The cross-lane unit compares only floats, so each half of the word in turn is made the mantissa of one."""
    instruction, bias = _ON_CROSS_LANE_UNIT[op.combiner], _MIDDLE_OF_A_FLOAT
    if op.shape.bits <= 16:
        return e.pure("vsubi", e.pure(instruction, e.pure("vaddi", x, bias)), bias)
    highs = e.pure("vaddi", e.pure("vsar" if op.shape.kind == "i" else "vshr", x, 16), bias)
    high, loser = e.pure(instruction, highs), bias + (0xFFFF if op.combiner is xla.MinimumOp else 0)
    lows = e.pure("vsel", e.pure("veqi", highs, high), e.pure("vor", e.pure("vand", x, 0xFFFF), bias), loser)
    upper = e.pure("vshl", e.pure("vsubi", high, bias), 16)
    return e.pure("vor", upper, e.pure("vand", e.pure(instruction, lows), 0xFFFF))
