"""Slices, concatenations and reshapes of blocks.

They change the spot that is asked for, and cost at most rotations and selects. Where one register of the result
would come from too many of the operand, the result is put together in VMEM instead.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from xdsl.ir import Operation

from ...analysis.kernel_effects import loops_around
from ...analysis.reshapes import DimGroup, is_turned_afterwards, reshape_groups
from ...analysis.vmem import widest
from ...dialects import xla
from ...support.affine import Affine
from ...targets.chip import LANES, SUBLANES
from .arrays import Spot, VmemArray
from .emitter import Word
from .lanes import clamped, grain, joined, narrowed, panel_and_lane, strided
from .relabelling import by_way_of, relabelled
from .stores import store_part
from .sweep import plan_axes, sweep
from .unpacking import unpack

if TYPE_CHECKING:
    from .body import Body

_MOST_PIECES = 8
"""If a register needs more pieces than this, a loop through VMEM is the smaller code."""


def _relabel(body: "Body", op: xla.Op, spot: Spot) -> Word:
    inner = relabelled(body.e, op, spot)
    assert inner is not None
    return body.evaluate(op.operands[0], inner)


def _slice(body: "Body", op: xla.SliceOp | xla.DynamicSliceOp, spot: Spot) -> Word:
    e, dims, sizes = body.e, op.shapes[0].dims, op.shape.dims
    if isinstance(op, xla.SliceOp):
        starts, strides = [Affine(start) for start in op.starts], op.strides
    else:
        starts, strides = body.starts(op.operands[1:], sizes, dims), [1] * len(dims)
    if spot.lane is not None and strides[spot.lane] > _MOST_PIECES:
        return by_way_of(body, op, spot, spot.lane, widest([d for d, n in enumerate(strides) if n == 1], sizes, LANES))
    index = tuple([start + i * stride for start, i, stride in zip(starts, spot.start, strides)])
    step = 1 if spot.sublane is None else spot.step * strides[spot.sublane]
    inner = narrowed(e, spot, sizes)._replace(start=index, step=step)
    if spot.lane is not None and strides[spot.lane] > 1:
        return strided(e, inner, strides[spot.lane], dims, partial(body.evaluate, op.operand))
    d = body.natural_axes(op.operand)[1] if spot.lane is None else None
    # A loop that walks along the lanes would wait for the cross-lane unit in each trip, so it gets a copy.
    if d is not None and sizes[d] == 1 < dims[d] and not (index[d].terms and loops_around(op)):
        panel, lane = panel_and_lane(e, index[d])
        column = body.evaluate(op.operand, inner.at(d, panel * LANES)._replace(lane=d))
        return e.pure("vperm", e.vector(column), e.word(lane))
    return body.evaluate(op.operand, inner)


def _slide(body: "Body", op: xla.SlideOp, spot: Spot) -> Word:
    """Goes through VMEM unless each axis of the register follows a dimension of the operand of its own."""
    dims = op.shape.dims

    def follows(d: int | None) -> int | None:
        return op.dim if d is not None and op.steps[d] else xla.source_dim(op, d)

    def is_direct(sublane: int | None, lane: int | None) -> bool:
        across, along = (0 if d is None else op.steps[d] for d in (sublane, lane))
        is_skewed = (across and sublane in op.dims) or (along and lane in op.dims)
        return across >= 0 and abs(along) <= _MOST_PIECES and not (across and along) and not is_skewed

    if not is_direct(spot.sublane, spot.lane):
        lanes = [d for d in range(len(dims)) if is_direct(None, d)]
        unrotated = [d for d in lanes if op.steps[d] in (0, 1)]
        lane = spot.lane if spot.lane in lanes else widest(unrotated or lanes, dims, LANES)
        sublane = widest([d for d in range(len(dims)) if d != lane and is_direct(d, lane)], dims)
        return by_way_of(body, op, spot, sublane, lane)
    index = [spot.start[d] for d in op.dims]
    index.insert(op.dim, op.position.substitute(dict(enumerate(spot.start))))
    step = spot.step * (1 if spot.sublane is None else op.steps[spot.sublane] or 1)
    lanes = narrowed(body.e, spot, dims).lanes
    inner = Spot.of(op.shapes[0].dims, index, follows(spot.sublane), follows(spot.lane), step, lanes)
    if spot.lane is not None and op.steps[spot.lane] not in (0, 1):
        return strided(body.e, inner, op.steps[spot.lane], op.shapes[0].dims, partial(body.evaluate, op.operand))
    return body.evaluate(op.operand, inner)


def _concatenate(body: "Body", op: xla.ConcatenateOp, spot: Spot) -> Word:
    e, d, spot = body.e, op.dim, narrowed(body.e, spot, op.shape.dims)
    sizes = [shape.dims[d] for shape in op.shapes]
    pieces = [piece for piece in zip(accumulate(sizes, initial=0), sizes, op.operands) if piece[1]]

    def fetch(value: Any, at: Spot) -> Word:
        return body.evaluate(value, at.within(xla.shape_of(value).dims))

    position, (low, high) = spot.start[d], e.bounds(spot.start[d])
    unit = LANES if d == spot.lane else SUBLANES * spot.step if d == spot.sublane else 1
    if op.repeats and sizes[0] % unit == 0 and position.is_multiple_of(unit) and low >= 0:
        return fetch(op.first, spot.at(d, e.divmod(position // unit, sizes[0] // unit)[1] * unit))
    first, end = spot.lanes if d == spot.lane else (0, 1 + (SUBLANES - 1) * spot.step * (d == spot.sublane))
    reached = [piece for piece in pieces if piece[0] < high + end and low + first < piece[0] + piece[1]] or pieces[-1:]
    if len(reached) == 1:
        return fetch(reached[0][2], spot.moved(d, -reached[0][0]))
    if not position.terms and (d == spot.lane or spot.step == 1) and len(reached) <= _MOST_PIECES:
        return joined(e, spot, d, [(begin - position.constant, n, partial(fetch, x)) for begin, n, x in reached])
    with body.stage(op.result):
        sublane, lane = body.axes_for(op.result, spot)
        array = body.temporary(op.shape, lane, sublane)
        for begin, _, x in pieces:
            offsets = [Affine(begin * (dim == d)) for dim in range(op.shape.rank)]
            with e.scope(sealed=True):
                store_part(e, array, offsets, xla.shape_of(x).dims, partial(body.evaluate, x), body.stages.work(x))
        body.keep(op.result, array)
    return body.load(op.result, spot)


def _strides(dims: Sequence[int], members: Sequence[int]) -> dict[int, int]:
    return {d: math.prod(dims[inner] for inner in members if inner > d) for d in members}


def _reshape(body: "Body", op: xla.ReshapeOp, spot: Spot) -> Word:
    """Goes from the result to a flat form with one dimension for each group, and from there to the operand."""
    if (inner := relabelled(body.e, op, spot)) is not None:
        return body.evaluate(op.operand, inner)
    if is_turned_afterwards(op, own := body.natural_axes(op.result)[1], spot.lane):
        return by_way_of(body, op, spot, spot.lane, own)
    dims, groups = op.shape.dims, body.e.fact(reshape_groups, op)
    group_of: dict[int | None, int] = {d: number for number, group in enumerate(groups) for d in group.after}
    sublane, lane = group_of.get(spot.sublane), group_of.get(spot.lane)
    if lane is not None and (lane == sublane or spot.lane != groups[lane].after[-1]):
        others = [d for d in range(len(dims)) if group_of.get(d) != lane]
        return by_way_of(body, op, spot, widest(others, dims), groups[lane].after[-1])
    strides = {d: stride for group in groups for d, stride in _strides(dims, group.after).items()}
    start = tuple([sum((spot.start[d] * strides[d] for d in group.after), Affine()) for group in groups])
    step = 1 if spot.sublane is None else spot.step * strides[spot.sublane]
    flat = Spot(start, sublane, lane, step, narrowed(body.e, spot, dims).lanes)
    if not body.holds((op.result, "flat")) and (fetch := _unflattened(body, op, groups, flat)):
        return fetch()
    return _from_flat_copy(body, op, groups, flat)


def _unflattened(body: "Body", op: xla.ReshapeOp, groups: list[DimGroup], flat: Spot) -> Callable[[], Word] | None:
    """Returns a function that gets a register of the flat form straight from the operand, if that is cheap."""
    e, dims = body.e, op.shapes[0].dims
    sublane, lane = (None if g is None else groups[g].before[-1] for g in (flat.sublane, flat.lane))

    def runs(number: int) -> list[tuple[int | None, Affine]] | None:
        """The runs of the group's innermost dimension in the register: where each begins, and its number."""
        position, n = flat.start[number], dims[groups[number].before[-1]]
        last = 1 + (SUBLANES - 1) * flat.step * (number == flat.sublane)
        (first, end), unit = flat.lanes if number == flat.lane else (0, last), grain(position, n)
        place = position.constant % unit
        if place + end <= unit:
            return [(None, position)]
        if unit < n or (number == flat.sublane and flat.step > 1) or end - first > (_MOST_PIECES - 1) * n:
            return None
        return [(k * n - place, position // n + k) for k in range((place + first) // n, -(-(place + end) // n))]

    plans = {number: runs(number) for number, group in enumerate(groups) if len(group.before) > 1}
    if None in plans.values():
        return None

    def fetch(number: int, spot: Spot) -> Word:
        if number == len(groups):
            return body.evaluate(op.operand, spot)
        (*outer, d), position = groups[number].before, flat.start[number]
        if not outer:
            return fetch(number + 1, spot.at(d, position))

        def in_run(run: Affine, at: Spot) -> Word:
            run = clamped(e, run, groups[number].size // dims[d] - 1)
            for dim in reversed(outer):
                run, index = e.divmod(run, dims[dim])
                at = at.at(dim, index)
            return fetch(number + 1, at)

        plan = plans[number] or []
        if plan and plan[0][0] is None:
            unit = grain(position, dims[d])
            units = clamped(e, position // unit, groups[number].size // unit - 1)
            run, inner = e.divmod(units, dims[d] // unit)
            return in_run(run, spot.at(d, inner * unit + position.constant % unit))
        return joined(e, spot, d, [(begin or 0, dims[d], partial(in_run, run)) for begin, run in plan])

    return lambda: fetch(0, Spot((Affine(),) * len(dims), sublane, lane, flat.step, flat.lanes))


def _from_flat_copy(body: "Body", op: xla.ReshapeOp, groups: list[DimGroup], wanted: Spot) -> Word:
    key, dims = (op.result, "flat"), op.shapes[0].dims
    if not body.holds(key):
        with body.stage(op.result):
            lane = len(groups) - 1 if wanted.lane is None and wanted.sublane != len(groups) - 1 else wanted.lane
            array = body.temporary(op.shape.with_dims(group.size for group in groups), lane, wanted.sublane)
            outer = [d for group in groups for d in group.before[:-1]]
            with sweep(body.e, plan_axes(outer, dims, None, None, 1)) as (point,):
                _store_run(body, op, groups, array, point)
            body.keep(key, array)
    return body.load(key, wanted)


def _store_run(
    body: "Body", op: xla.ReshapeOp, groups: list[DimGroup], array: VmemArray, point: dict[int, Affine]
) -> None:
    """Stores the part of the operand in which only the innermost dimension of each group varies."""
    dims, innermost = op.shapes[0].dims, [group.before[-1] for group in groups]

    def element(spot: Spot) -> Word:
        index = point | dict(zip(innermost, spot.start))
        sublane, lane = (None if g is None else innermost[g] for g in (spot.sublane, spot.lane))
        start = tuple([index.get(d, Affine()) for d in range(len(dims))])
        return body.evaluate(op.operand, Spot(start, sublane, lane, 1, spot.lanes))

    strides = [_strides(dims, group.before) for group in groups]
    offsets = [sum((point[d] * n for d, n in group.items() if d in point), Affine()) for group in strides]
    store_part(body.e, array, offsets, [dims[d] for d in innermost], element, body.stages.work(op.operand))


MOVEMENTS: dict[type[Operation], Callable[["Body", Any, Spot], Word]] = {
    xla.BroadcastOp: _relabel,
    xla.TransposeOp: _relabel,
    xla.ReshapeOp: _reshape,
    xla.SliceOp: _slice,
    xla.DynamicSliceOp: _slice,
    xla.SlideOp: _slide,
    xla.UnpackOp: unpack,
    xla.ConcatenateOp: _concatenate,
}
