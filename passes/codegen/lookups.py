"""Picks from a table in VMEM: by selects, by permuting lanes, or by a load for each index."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from xdsl.ir import SSAValue

from ...analysis.vmem import registers
from ...cost import rates
from ...cost.lookups import plan_lookup
from ...dialects import xla
from ...support.affine import Affine
from ...support.shapes import BF16, ceil_div
from ...targets.chip import LANES, SUBLANES, Chip
from ...targets.layout import Stride
from .arrays import Spot, VmemArray
from .body import Body
from .elementwise import integer
from .emitter import Word, as_affine
from .pushes import as_bf16
from .sweep import flat_sweep, longest_innermost, plan_axes, sweep, unroll_budget

_PANEL_BITS = LANES.bit_length() - 1
_MOST_UNROLLED_PANELS = 8
_SWEEP_WORK = 40
"""A sweep for one panel counts as this much work, which keeps its iterations short enough to pipeline."""
_IN_FLIGHT = 16
"""A loop over a long table starts this many permutations at once, which hides the latency of the cross-lane unit."""


def lower_lookup(body: Body, op: xla.LookupOp, lane: int | None) -> list[VmemArray]:
    lanes = [body.natural_axes(x)[1] if xla.shape_of(x).rank else None for x in op.operands]
    plan, entries = plan_lookup(op, op.shape.dims, lanes, lane, body.e.chip), op.shapes[0].dims[op.dim]
    result, panels = body.temporary(op.shape, plan.lane, None), ceil_div(entries, LANES)
    work = body.stages.work(op.indices)
    if plan.method == "loads":
        _load_rows(body, op, in_vmem(body, op.operand, plan.table_lane), result)
    elif plan.method == "selects":
        body.fill(result, partial(_selected, body, op), work + 2 * entries)
    elif panels == 1 and op.shape.dtype == BF16 and result.sublane not in (None, *op.index_dims):
        _permute_in_pairs(body, op, result)
    elif panels > 1 and _lacks_registers(body.e.chip, registers(op.shape.dims, plan.lane)):
        _permute_panel_by_panel(body, op, result)
    elif panels <= _MOST_UNROLLED_PANELS:
        body.fill(result, partial(_permuted, body, op), work + 4 * panels)
    else:
        _permute_in_a_loop(body, op, result)
    return [result]


def _lacks_registers(chip: Chip, count: float) -> bool:
    """Whether a sweep of `count` registers can fill the cross-lane unit, and the results in it take most registers."""
    in_flight = chip.xlu_latency / rates.transposing(chip, 1)
    return count >= 2 * in_flight > chip.vector_registers


def _index_spot(op: xla.LookupOp, spot: Spot) -> Spot:
    sublane, lane = (op.index_dims.index(d) if d in op.index_dims else None for d in (spot.sublane, spot.lane))
    return Spot.of(op.shapes[1].dims, [spot.start[d] for d in op.index_dims], sublane, lane)


def _table_spot(op: xla.LookupOp, spot: Spot, entry: Affine, lane: int | None) -> Spot:
    start = [spot.start[d] for d in op.dims]
    start.insert(op.dim, entry)
    return Spot.of(op.shapes[0].dims, start, xla.source_dim(op, spot.sublane), lane)


def _by_bits(body: Body, index: Word, lowest_bit: int, choices: Sequence[Word]) -> Word:
    """Picks the choice that the bits of the index name, from `lowest_bit` up."""
    if len(choices) == 1:
        return choices[0]
    bit = (len(choices) - 1).bit_length() - 1
    low, high = (_by_bits(body, index, lowest_bit, part) for part in (choices[: 1 << bit], choices[1 << bit :]))
    return integer(body.e, "ssel", integer(body.e, "sand", index, 1 << lowest_bit + bit), high, low)


def _selected(body: Body, op: xla.LookupOp, spot: Spot) -> Word:
    index, lane = body.evaluate(op.indices, _index_spot(op, spot)), xla.source_dim(op, spot.lane)
    spots = [_table_spot(op, spot, Affine(entry), lane) for entry in range(op.shapes[0].dims[op.dim])]
    return _by_bits(body, index, 0, [body.evaluate(op.operand, each) for each in spots])


def _from_panel(body: Body, op: xla.LookupOp, spot: Spot, panel: Affine, index: Word) -> Word:
    entries = body.evaluate(op.operand, _table_spot(op, spot, panel * LANES, op.dim))
    return body.e.pure("vperm", body.e.vector(entries), index)


def _permuted(body: Body, op: xla.LookupOp, spot: Spot) -> Word:
    index, panels = body.evaluate(op.indices, _index_spot(op, spot)), ceil_div(op.shapes[0].dims[op.dim], LANES)
    return _by_bits(body, index, _PANEL_BITS, [_from_panel(body, op, spot, Affine(n), index) for n in range(panels)])


def _permute_in_pairs(body: Body, op: xla.LookupOp, result: VmemArray) -> None:
    """Permutes two registers of bf16 as one, since all their rows have the same indices."""
    e, dims, sublane = body.e, op.shape.dims, result.sublane
    axes = plan_axes(range(len(dims)), dims, sublane, result.lane, _IN_FLIGHT, 2 * SUBLANES)
    with flat_sweep(e, axes) as points:
        for first in (Spot.of(dims, point, sublane, result.lane) for point in points):
            spots = [first, first.moved(sublane, SUBLANES)][: 1 + (dims[sublane or 0] > SUBLANES)]
            entries = as_bf16(e, [body.evaluate(op.operand, _table_spot(op, x, Affine(), op.dim)) for x in spots])
            words = e.pure("vperm", entries, body.evaluate(op.indices, _index_spot(op, first)))
            for part, spot in enumerate(spots):
                result.store(e, spot, [e.pure("vunpack.bf16", words, part)])


def _permute_panel_by_panel(body: Body, op: xla.LookupOp, result: VmemArray) -> None:
    """Sweeps over the result once for each panel. That needs few registers besides those in the cross-lane unit."""
    e = body.e

    def index(spot: Spot) -> Word:
        return body.load(op.indices, _index_spot(op, spot))

    body.fill(result, lambda spot: _from_panel(body, op, spot, Affine(), index(spot)), _SWEEP_WORK)
    with e.scope(sealed=True), e.loop(ceil_div(op.shapes[0].dims[op.dim], LANES) - 1) as before:

        def updated(spot: Spot) -> Word:
            is_here_or_later = integer(e, "sle", e.word((before + 1) * LANES), index(spot))
            return e.pure(
                "vsel", is_here_or_later, _from_panel(body, op, spot, before + 1, index(spot)), result.reload(e, spot)
            )

        body.fill(result, updated, _SWEEP_WORK)


def _permute_in_a_loop(body: Body, op: xla.LookupOp, result: VmemArray) -> None:
    e, dims = body.e, op.shape.dims
    in_flight = min(_IN_FLIGHT, max(e.chip.vector_registers // 4, 2))
    with sweep(e, plan_axes(range(len(dims)), dims, result.sublane, result.lane, in_flight // 2)) as points:
        spots = [Spot.of(dims, point, result.sublane, result.lane) for point in points]
        indices = [body.evaluate(op.indices, _index_spot(op, spot)) for spot in spots]
        found = [e.variable("v", 0) for _ in spots]
        panels, unrolled = ceil_div(op.shapes[0].dims[op.dim], LANES), in_flight // len(spots)
        with e.loop(ceil_div(panels, unrolled)) as trip:
            for panel in (e.minimum(trip * unrolled + n, panels - 1) for n in range(unrolled)):
                for spot, index, word in zip(spots, indices, found):
                    is_here_or_later = integer(e, "sle", e.word(panel * LANES), index)
                    e.do("vsel", is_here_or_later, _from_panel(body, op, spot, panel, index), word, into=word)
        for spot, word in zip(spots, found):
            result.store(e, spot, [word])


def _load_rows(body: Body, op: xla.LookupOp, table: VmemArray, result: VmemArray) -> None:
    e, entries = body.e, op.shapes[0].dims[op.dim]
    table, result = by_panels(table), by_panels(result)
    dims, panels = result.shape.dims, op.shape.rank
    sublane = row_sublane(result, [d for d in range(len(dims)) if d not in op.index_dims])
    axes = plan_axes(range(len(dims)), dims, sublane, result.lane, unroll_budget(10))
    with sweep(e, longest_innermost(axes)) as points:
        for point in points:
            spot = Spot.of(dims, point, sublane, result.lane)
            index = scalar_index(body, op.indices, [point[d] for d in op.index_dims], entries - 1)
            start = (*_table_spot(op, spot, index, None).start, point[panels])
            across = len(start) - 1 if spot.sublane == panels else xla.source_dim(op, spot.sublane)
            result.store(e, spot, [table.load(e, Spot(start, across, table.lane))])


def scalar_index(body: Body, indices: SSAValue, point: Sequence[Affine], highest: int) -> Affine:
    """Reads one index into the scalar unit. One that is negative or above `highest` becomes `highest`."""
    e, spot = body.e, Spot.of(xla.shape_of(indices).dims, point, None, None)
    word = body.load(indices, spot) if spot.start else body.evaluate(indices, spot)
    return e.between(e.pure("sminu", e.scalar(word), highest), 0, highest) if highest else as_affine(0)


def in_vmem(body: Body, value: SSAValue, lane: int | None) -> VmemArray:
    """Gives a copy of the value with this dimension on the lanes, and makes one if there is none."""
    dims = xla.shape_of(value).dims
    spot = Spot.of(dims, [Affine()] * len(dims), None, lane)
    body.load(value, spot)
    return next(array for array in body.arrays[value] if array.lane == spot.lane)


def by_panels(array: VmemArray) -> VmemArray:
    """Adds a last dimension that counts the panels, so that one register can hold eight panels of a single row."""
    dims, panels, stride = list(array.shape.dims), 1, 0
    if array.lane is not None:
        panels, stride = ceil_div(dims[array.lane], LANES), array.strides[array.lane].outer
        dims[array.lane] = min(dims[array.lane], LANES)
    shape, strides = array.shape.with_dims((*dims, panels)), (*array.strides, Stride((), stride))
    return replace(array, shape=shape, strides=strides, limits=(*array.limits, panels))


def row_sublane(array: VmemArray, row: Sequence[int]) -> int | None:
    """Picks the dimension of a row that leaves the fewest registers when it is spread over the sublanes."""
    dims = array.shape.dims
    choices = [d for d in row if d != array.lane and dims[d] > 1]
    return min(choices, key=lambda d: ceil_div(dims[d], SUBLANES) / dims[d], default=None)
