"""Sorts, and exact and approximate top-k. Where only the first few elements are used, the rest are not sorted."""

import math
from collections.abc import Sequence
from functools import partial

import ml_dtypes
from xdsl.ir import Block, SSAValue

from ....analysis.program import DEVICE_TYPES
from ....cost.expansions import ExpansionCosts
from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.tensor import Tensor, extremes
from ....support.shapes import E8M0, I32, U8, U32, DType, ceil_div, kind, signed_like
from ....targets.chip import LANES
from ...lowerings import Lowering, cheapest
from .selection import SelectionPlan, best_of_bins, by_searching, from_the_end, in_bins, plan_selection, to_the_end
from .sort import SPREADS, is_place, sorted_in_vmem, sorted_whole
from .table import RULES

_MOST_ALWAYS_EXTRACTED = 4
"""Up to this many are taken from a short row one by one, which `moe_topk_gating` can make a single kernel."""
_PANELS = (LANES, 4 * LANES)


def _mirrored(bits: Tensor) -> Tensor:
    """Turns sign and magnitude into two's complement order, and back."""
    return (bits < 0).select(bits ^ int(ml_dtypes.iinfo(bits.dtype).max), bits)


def _to_keys(x: Tensor, largest: bool) -> Tensor:
    """Gives integers that are smallest for the elements that come first."""
    x = x.bitcast(U8) if x.dtype == E8M0 else x  # it has no sign
    keys = _mirrored(x.bitcast(signed_like(x.dtype))) if x.shape.kind == "f" else x
    return ~keys if largest else keys


def _from_keys(keys: Tensor, largest: bool, dtype: DType) -> Tensor:
    keys = ~keys if largest else keys
    return (keys if dtype == E8M0 else _mirrored(keys)).bitcast(dtype) if kind(dtype) == "f" else keys


def _with_places(keys: Tensor) -> list[Tensor]:
    return [keys.astype(I32) if keys.shape.bits < 32 else keys, keys.builder.iota(keys.dims, keys.rank - 1)]


@RULES.on(xla.TopKOp)
def _top_k(op: xla.TopKOp, builder: Builder, x: Tensor) -> list[Tensor] | None:
    keys, n, costs = _to_keys(x, op.largest), x.dims[-1], ExpansionCosts(op)

    def results(first: Tensor, places: Tensor) -> list[Tensor]:
        return [_from_keys(first.astype(keys.dtype), op.largest, x.dtype), places]

    if op.k <= _MOST_ALWAYS_EXTRACTED and n <= 4 * LANES:
        return results(*by_searching(op.k, [keys, builder.iota(keys.dims, keys.rank - 1)]))
    plan = plan_selection(costs, keys.shape, op.k)
    offers = [Lowering(plan.name, lambda: results(*plan.select(_with_places(keys))), plan.cycles)]

    def by_panels(width: int) -> Lowering:
        lengths = ceil_div(n, width), op.k * width
        among, within = (plan_selection(costs, keys.shape.with_dims((*x.dims[:-1], m)), op.k) for m in lengths)
        copying = costs.kernel + costs.row_copies(op.shape.size * width // LANES)
        cycles = costs.reducing_panels(x.shape, width) + among.cycles + copying + within.cycles
        return Lowering(
            f"the best panels of {width}", lambda: results(*_in_panels(op, x, width, among, within)), cycles
        )

    return cheapest(op, builder, [*offers, *(by_panels(width) for width in _PANELS if 2 * op.k * width <= n)])


def _in_panels(op: xla.TopKOp, x: Tensor, width: int, among: SelectionPlan, within: SelectionPlan) -> Sequence[Tensor]:
    """Passes over the rows once, for the best of each panel of neighbours. Only the k best panels are fetched again."""
    builder, (*rows, n), last = x.builder, x.dims, x.rank - 1
    keys, _ = _with_places(_to_keys(x, op.largest))
    starts = among.select(_with_places(in_bins(keys, width).reduce(xla.MinimumOp, last + 1)))[1] * width
    corner, dims = [*(builder.iota(starts.dims, d) for d in range(last)), starts], (*rows, op.k, width)
    panels = builder.op(xla.TakeOp, [x, *corner], sizes=[1] * last + [width]).reshape(dims)
    keys, lanes = _with_places(_to_keys(panels, op.largest))
    places = starts.broadcast(dims, range(x.rank)) + lanes
    keys = (places < n).select(keys, extremes(keys.dtype)[1]) if n % width else keys
    return within.select([each.reshape((*rows, op.k * width)) for each in (keys, places)])


def _picked(x: Tensor, dim: int, places: Tensor) -> Tensor:
    """Takes the elements at these places along `dim`. The places have that dimension last."""
    if is_place(x, dim):
        return from_the_end(places.astype(x.dtype), dim)
    return from_the_end(to_the_end(x, dim).take_along_rows(places), dim)


@RULES.on(xla.ApproxTopKOp)
def _approximate(op: xla.ApproxTopKOp, builder: Builder, *operands: Tensor) -> list[Tensor]:
    (x, *others), largest, bins = operands[: len(op.results)], op.keeps_largest, op.candidates
    if largest is None:
        ordered = builder.ops(xla.SortOp, [x, *others], regions=[op.regions[0].clone()], dim=op.dim)
        return [each.slice_in(op.dim, 0, op.shape.dims[op.dim]) for each in ordered]
    keys = _to_keys(to_the_end(x, op.dim), largest)
    found = _with_places(keys) if bins == keys.dims[-1] else best_of_bins(_with_places(keys), bins)
    if op.aggregate:
        found = plan_selection(ExpansionCosts(op), found[0].shape, op.k).select(found)
    values = from_the_end(_from_keys(found[0].astype(keys.dtype), largest, x.dtype), op.dim)
    return [values, *(_picked(other, op.dim, found[1]) for other in others)]


def _is_mirrored(comparator: Block, lhs: SSAValue, rhs: SSAValue) -> bool:
    """Whether `lhs` is computed from the comparator's first argument just as `rhs` is from its second."""
    ours, theirs = lhs.owner, rhs.owner
    if not (isinstance(ours, xla.Op) and isinstance(theirs, xla.Op)):
        return (lhs, rhs) == comparator.args[:2]
    alike = (type(ours), ours.properties, lhs.type) == (type(theirs), theirs.properties, rhs.type)
    is_plain = isinstance(ours, xla.ElementwiseOp | xla.ConstantOp)
    return alike and is_plain and all(map(partial(_is_mirrored, comparator), ours.operands, theirs.operands))


def _sort_keys(op: xla.SortOp, x: Tensor) -> Tensor | None:
    """Gives keys in the sort's order, if that compares one function of the first operand, in a total order."""
    compare = xla.yielded(op.body)[0].owner
    if not (isinstance(compare, xla.CompareOp) and compare.direction in ("LT", "GT")):
        return None
    if (compare.shapes[0].kind == "f" and not compare.total_order) or not _is_mirrored(op.body, *compare.operands):
        return None
    function = op.regions[0].clone().block
    end = xla.terminator(function)
    end.operands = end.operands[0].owner.operands[:1]  # pyright: ignore[reportAttributeAccessIssue]
    arguments = [each for each in x.builder.wrap(op.operands) for _ in range(2)]
    key = x.builder.apply(function, arguments)[0]
    function.drop_all_references()  # or the copy would go on using the outer constants that the comparator reads
    return _to_keys(key, compare.direction == "GT")


def _ends_used(op: xla.SortOp) -> tuple[int, int]:
    """Returns how long a first part of the sorted rows would serve all their users, and how long a last part."""
    n, first, last = op.shape.dims[op.dim], 0, 0
    for user in (use.operation for result in op.results for use in result.uses):
        is_reversed = isinstance(user, xla.ReverseOp) and op.dim in user.dims
        for part in [use.operation for use in user.results[0].uses] if is_reversed else [user]:
            if not isinstance(part, xla.SliceOp):
                return n, n
            needed = (part.limits[op.dim], n - part.starts[op.dim])[:: -1 if is_reversed else 1]
            first, last = max(first, needed[0]), max(last, needed[1])
    return first, last


@RULES.on(xla.SortOp)
def _sort(op: xla.SortOp, builder: Builder, *operands: Tensor) -> Sequence[Tensor] | None:
    n, keys = op.shape.dims[op.dim], _sort_keys(op, operands[0])
    if keys is None or n <= 2:
        return sorted_whole(op, operands)
    if selected := _one_end(op, keys, operands):
        return selected
    in_passes = ExpansionCosts(op).sorting(op.shape, op.dim, len(operands))
    offers = [Lowering("passes over the rows", partial(sorted_whole, op, operands), in_passes)]
    for name, spread in SPREADS.items():
        if math.prod(spread) < n:
            offers.append(Lowering(f"one kernel, with each row {name}", partial(_in_vmem, op, spread, keys, operands)))
    return cheapest(op, builder, offers)


def _in_vmem(op: xla.SortOp, spread: Sequence[int], keys: Tensor, operands: Sequence[Tensor]) -> list[Tensor] | None:
    carried = [x for x in operands if not is_place(x, op.dim)]
    if keys.shape.bits > 32 or any(x.dtype not in DEVICE_TYPES for x in carried):
        return None
    keys = (keys ^ 1 << 31).bitcast(I32) if keys.dtype == U32 else keys.astype(I32)
    rows = [*_with_places(to_the_end(keys, op.dim)), *(to_the_end(x, op.dim) for x in carried)]
    _, places, *ordered = sorted_in_vmem(spread, rows)
    return [from_the_end(places.astype(x.dtype) if is_place(x, op.dim) else ordered.pop(0), op.dim) for x in operands]


def _one_end(op: xla.SortOp, keys: Tensor, operands: Sequence[Tensor]) -> Sequence[Tensor] | None:
    """Selects the end of the order that is used, as in `argsort(x)[:k]`. Zeros stand in for the rest."""
    dim, n, (first, last) = op.dim, op.shape.dims[op.dim], _ends_used(op)
    if not 0 < (k := min(first, last)) <= n // 4:
        return None
    keys, end = to_the_end(keys, dim), op.shape.rank - 1
    plan = plan_selection(ExpansionCosts(op), keys.shape, k)
    if plan.sorts_all:
        return None
    if first <= last:
        places = plan.select(_with_places(keys))[1]
    else:
        places = (n - 1 - plan.select(_with_places(~keys.reverse([end])))[1]).reverse([end])
    margins = ([0] * len(op.shape.dims), [(n - k) * (d == dim) for d in range(op.shape.rank)])
    return [_picked(x, dim, places).pad(0, *margins[:: 1 if first <= last else -1]) for x in operands]
