"""Finds the k smallest keys of each row, without sorting the row.

Candidates are a list of tensors of one shape: i32 or 64-bit keys, their places in the row, which break ties, and
anything that should come along.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

from ....cost.expansions import ExpansionCosts
from ....dialects import xla
from ....dialects.tensor import Tensor, extremes
from ....support.shapes import I32, Shape, ceil_div, round_up
from ....targets.chip import LANES
from .sort import SPREADS, is_place, sorted_in_vmem

Candidates = Sequence[Tensor]
_WORK_PER_PAIR = 4
"""Ranking a pair costs about this many plain steps: its key and its place are both spread over lanes and compared."""


class SelectionPlan(NamedTuple):
    cycles: float
    name: str
    select: Callable[[Candidates], Candidates]
    """Gives the first k candidates of each row, in order."""
    sorts_all: bool = False


def plan_selection(costs: ExpansionCosts, keys: Shape, k: int) -> SelectionPlan:
    rows, fits_a_word = math.prod(keys.dims[:-1]), keys.bits < 32 or keys.dtype == I32

    @cache
    def best(n: int) -> SelectionPlan:
        pairs = rows * n * (round_up(n, LANES) + round_up(k, LANES))
        counting = 2 * costs.kernel + costs.computing(_WORK_PER_PAIR * pairs)
        plans = [
            SelectionPlan(costs.searching(rows, n, k), "a search for each result", partial(by_searching, k)),
            SelectionPlan(counting, "counting", partial(_by_counting, k)),
            SelectionPlan(
                costs.sorting(Shape((rows, n), I32), 1, 3), "a sort", partial(_by_sorting, k), sorts_all=True
            ),
        ]
        for name, spread in SPREADS.items():
            if fits_a_word and math.prod(spread) < n:
                cycles = costs.sorting_in_vmem(rows, n, spread)
                select = partial(_by_sorting_in_vmem, k, spread)
                plans.append(SelectionPlan(cycles, f"a sort {name}", select, sorts_all=True))
        for bins in (LANES << power for power in range((n // LANES).bit_length())):
            if 2 * k <= bins <= n // 2:
                among_bins, within = best(bins), best(ceil_div(n, bins) * k)
                cycles = 2 * costs.streaming(rows * n // 2) + among_bins.cycles + within.cycles
                plans.append(
                    SelectionPlan(cycles, f"the best of {bins} bins", partial(_by_bins, bins, among_bins, within))
                )
        return min(plans, key=lambda plan: plan.cycles)

    return best(keys.dims[-1])


def _precedes(ours: Candidates, theirs: Candidates) -> Tensor:
    return (ours[1] < theirs[1]).select(ours[0] <= theirs[0], ours[0] < theirs[0])


def by_searching(k: int, candidates: Candidates) -> Candidates:
    """Finds the first k candidates in k passes, each taking the first after the one before."""
    builder, (*rows, n), last = candidates[0].builder, candidates[0].dims, candidates[0].rank - 1
    # Many short rows go on the lanes, so that no pass has to cross those.
    dim = last - 1 if rows and rows[-1] >= max(LANES, n) else last
    turned = [None if is_place(x, last) and x.dtype == I32 else from_the_end(x, dim) for x in candidates]
    dims, chosen = (*rows[:dim], n, *rows[dim:]), (*rows[:dim], k, *rows[dim:])

    def spread(per_row: Tensor, dims: Sequence[int] = dims) -> Tensor:
        return per_row.broadcast(dims, [d + (d >= dim) for d in range(last)])

    def least(where: Tensor, x: Tensor) -> Tensor:
        return where.select(x, extremes(x.dtype)[1]).reduce(xla.MinimumOp, dim)

    def extract(turn: Tensor, key: Tensor, place: Tensor, *found: Tensor) -> list[Tensor]:
        keys, places, *others = (builder.iota(dims, dim) if x is None else x for x in turned)
        remains = (places > spread(place)).select(keys >= spread(key), keys > spread(key))
        key = least(remains, keys)
        place = least(remains & keys.eq(spread(key)), places)
        now = builder.iota(chosen, dim).eq(turn)
        new = [key, place, *(least(places.eq(spread(place)), x) for x in others)]
        return [key, place, *(now.select(spread(x, chosen), old) for x, old in zip(new, found))]

    lowest = extremes(candidates[0].dtype)[0], -1
    starts = [builder.full(low, x.shape.with_dims(rows)) for low, x in zip(lowest, candidates)]
    found = [builder.full(0, x.shape.with_dims(chosen)) for x in candidates]
    return [to_the_end(x, dim) for x in builder.for_loop(k, [*starts, *found], extract)[2:]]


def to_the_end(x: Tensor, dim: int) -> Tensor:
    return x.transpose([*range(dim), *range(dim + 1, x.rank), dim])


def from_the_end(x: Tensor, dim: int) -> Tensor:
    return x.transpose([*range(dim), x.rank - 1, *range(dim, x.rank - 1)])


def _by_counting(k: int, candidates: Candidates) -> Candidates:
    """Ranks each candidate by counting those that go before it."""
    *rows, n = candidates[0].dims
    last, builder = len(rows), candidates[0].builder

    def spread(x: Tensor, along: int, length: int) -> Tensor:
        return x.broadcast((*rows, n, length), [*range(last), along])

    others, owns = ([spread(x, along, n) for x in candidates[:2]] for along in (last, last + 1))
    ranks = _precedes(others, owns).astype(I32).sum(last)
    is_next = spread(ranks, last, k).eq(builder.iota((*rows, n, k), last + 1))
    return [is_next.select(spread(x, last, k), 0).sum(last) for x in candidates]


def _by_sorting(k: int, candidates: Candidates) -> Candidates:
    last = candidates[0].rank - 1
    ordered = candidates[0].builder.sort(candidates, last, lambda *pairs: _precedes(pairs[::2], pairs[1::2]))
    return [x.slice_in(last, 0, k) for x in ordered]


def _by_sorting_in_vmem(k: int, spread: Sequence[int], candidates: Candidates) -> Candidates:
    return [x.slice_in(x.rank - 1, 0, k) for x in sorted_in_vmem(spread, candidates)]


def in_bins(x: Tensor, bins: int) -> Tensor:
    """Cuts each row into rows of `bins` elements, so that a bin is a column. What fills the last one goes last."""
    *rows, n = x.dims
    dims = (*rows, ceil_div(n, bins), bins)
    if is_place(x, x.rank - 1):
        return x.builder.iota(dims, x.rank - 1) * bins + x.builder.iota(dims, x.rank)
    return x.pad(extremes(x.dtype)[1], [0] * x.rank, [0] * len(rows) + [-n % bins]).reshape(dims)


def best_of_bins(candidates: Candidates, bins: int) -> Candidates:
    """Keeps the first candidate in each bin. Element i is in bin `i % bins`, so that neighbours do not compete."""
    builder, binned = candidates[0].builder, [in_bins(x, bins) for x in candidates[:2]]

    def earlier(*pair: Tensor) -> list[Tensor]:
        wins = _precedes(pair[:2], pair[2:])
        return [wins.select(ours, theirs) for ours, theirs in zip(pair[:2], pair[2:])]

    inits = [builder.full(extremes(x.dtype)[1], x.shape.with_dims(())) for x in binned]
    return builder.reduce(binned, inits, [candidates[0].rank - 1], earlier)


def _by_bins(bins: int, among_bins: SelectionPlan, within: SelectionPlan, candidates: Candidates) -> Candidates:
    """The first k candidates all lie in the k bins whose own first ones come first, so only those are searched."""
    builder, (*rows, n), last = candidates[0].builder, candidates[0].dims, candidates[0].rank - 1
    columns = among_bins.select([*best_of_bins(candidates, bins), builder.iota((*rows, bins), last)])[-1]
    dims, index_dims = (*rows, ceil_div(n, bins), columns.dims[last]), [*range(last), last + 1]

    def kept(x: Tensor) -> Tensor:
        if is_place(x, x.rank - 1):
            return builder.iota(dims, last) * bins + columns.broadcast(dims, index_dims)
        table = in_bins(x, bins)
        return builder.op(xla.LookupOp, [table, columns], dim=last + 1, dims=range(last + 1), index_dims=index_dims)

    return within.select([kept(x).reshape((*rows, dims[last] * dims[-1])) for x in candidates])
