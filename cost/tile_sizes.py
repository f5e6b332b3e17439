"""Searches for a fusion's tile sizes.

A plan is slow to make, so the search runs on a sketch. Fusion's trials plan only the tile that it favours, and the
final choice also plans that tile's best neighbours. Where a plan shows the sketch to be far off, the search runs again
on plans."""

import math
from collections.abc import Callable, Iterable
from functools import cache, lru_cache, partial
from itertools import combinations, product

from ..analysis.tiles.demand import Demand, Untileable
from ..analysis.tiles.live_steps import live_blocks
from ..analysis.tiles.space import Space
from ..analysis.vmem import MOST_KERNEL_ARGUMENTS, SPILL_ALLOWANCE_SHARE
from ..dialects import tpu, xla
from ..support.shapes import round_up
from ..targets.chip import LANES, SUBLANES
from ..targets.layout import rows_per_word
from . import rates
from .kernel import FusionModel, windows
from .plan import Cost
from .sketch import Sketch

Tile = tuple[int, ...]
Candidates = list[list[int]]
"""The sizes that each loop may have, in falling order."""
_SMALL_BYTES = 1 << 18
"""A fusion that needs less VMEM than this is over before a pipeline would fill."""
_MOST_GUESSES = 3
_FAR_OFF = 1.25
"""A sketch has missed something if the plan of its tile takes this many times as long. It tends to price high,
so the other way round it takes the square of that."""
_MOST_RIVALS, _CLOSE = 2, 1.1
"""The final choice plans so many of a tile's neighbours, if the sketch has them within this factor of it."""
_TINY_SHARE = 1e-4
_MINOR_SHARE = 1 / 64
"""An array with less than this share of the largest one's elements adds little traffic, however it is cut."""
_CHANCE_ON_CHIP = 0.5
"""How likely planning is to keep a kernel's arrays in VMEM. No copies then hide the overhead of short steps."""
_PRICE_OF_VMEM = 0.2
"""The share of its time that a kernel is charged for all of VMEM, which could hold arrays between kernels instead."""


def cost_of(model: FusionModel, tile: Tile) -> Cost:
    """Returns the plan's totals, which are infinite if the fusion cannot be cut into such tiles."""
    try:
        demand = Demand(model.space, tile)
    except Untileable:
        return Cost()
    if demand.is_split and not demand.has_one_maximum:
        return Cost()
    plan = model.plan(demand)
    return Cost(plan.cycles, plan.vmem_bytes, plan.time().compute)


def _granules(probe: Demand, least_size: float = 0) -> list[int]:
    """Returns for each loop the multiple that keeps the windows on whole tiles, in arrays of `least_size` or more.

    A convolution's tiny result, such as a pooled one, is left out. It would force thin tiles that are mostly halo."""
    granules, windowed = list(probe.tile), (xla.ConvolutionOp, xla.WindowProductOp)
    tiny = _TINY_SHARE * max((op.shape.size for op in probe.space.nests if isinstance(op, windowed)), default=0)
    for array, box, mode in windows(probe):
        if xla.shape_of(array).size < max(least_size, tiny * (mode == "write")):
            continue
        for span, granule in zip(reversed(box), (LANES, SUBLANES * rows_per_word(xla.shape_of(array)))):
            for index, factor in span.start.terms:
                if not index.is_dynamic:
                    aligned = probe.tile[index.place] * granule // math.gcd(factor, granule)
                    granules[index.place] = max(granules[index.place], aligned)
    return granules


@lru_cache(maxsize=1 << 10)
def _candidates(size: int, granule: int, exact: bool) -> list[int]:
    """Lists falling sizes that unroll well and waste little or nothing at a ragged edge."""
    divisors = {n for d in range(1, math.isqrt(size) + 1) if size % d == 0 for n in (d, size // d) if n % granule == 0}
    if exact:
        return sorted(divisors | {size}, reverse=True)
    sizes = {granule * factor << power for factor in (1, 3) for power in range(size.bit_length())}
    sizes = {n for n in sizes if round_up(size, n) <= size * 1.13} | {granule} | (divisors if granule == 1 else set())
    kept = [size]
    while smaller := [n for n in sizes if n <= kept[-1] * 0.7]:
        kept.append(max(smaller, key=lambda n: n * (1.6 if size % n == 0 else 1)))
    return kept


def choose_tile(model: FusionModel, vmem_bytes: int = 0) -> Tile | None:
    """Returns the best tile that it finds, or None if nothing fits in VMEM."""
    return TileSearch(model, vmem_bytes).run()


class TileSearch:
    def __init__(self, model: FusionModel, vmem_bytes: int = 0, is_a_trial: bool = False) -> None:
        self.model, self.space, self.target, self.is_a_trial = model, model.space, model.target, is_a_trial
        self.budget = vmem_bytes or int(self.target.vmem_bytes * (1 - SPILL_ALLOWANCE_SHARE))
        self.cost = cache(partial(cost_of, model))
        self._skips = bool(live_blocks(self.space))
        self._worth_of_vmem = rates.hbm(self.target.chip, 2 * self.target.vmem_bytes)
        """The most that arrays gain by staying in VMEM while the kernel runs: they are not written and read again."""

    def run(self) -> Tile | None:
        space, cost, budget = self.space, self.cost, self.budget
        try:
            probe = Demand(space, space.units)
        except Untileable:
            return None
        count = sum(1 for _ in windows(probe))
        if 2 * count + 1 > self.target.chip.semaphores // 2 or count + len(space.inputs) > MOST_KERNEL_ARGUMENTS:
            return None
        rough, small = cache(Sketch(self.model, probe).cost), min(budget, _SMALL_BYTES)
        if rough(space.sizes).vmem_bytes <= 2 * small and cost(space.sizes).vmem_bytes <= small:
            return space.sizes
        aligned = list(map(_candidates, space.sizes, _granules(probe), space.exact))
        if space.crosswise and cost(tuple(sizes[-1] for sizes in aligned)).vmem_bytes > budget / 2:
            held = set[int]().union(*space.held_along.values())  # each further head adds a whole sum to what is held
            aligned = [x if n in held else _candidates(x[0], space.units[n], False) for n, x in enumerate(aligned)]
        starts = [aligned]
        if self._skips:  # only short tiles skip much, and a sketch knows nothing of that
            capped = [[[n for n in sizes if n <= most] or sizes[-1:] for sizes in aligned] for most in (512, 256, 1024)]
            whole_rows = [[*candidates[:-1], aligned[-1][:1]] for candidates in capped]
            # A loop of 640 has no size between itself and 128, and a trial of that alone would look far too slow.
            has_a_gap = any(short[0] <= LANES and short != sizes for short, sizes in zip(capped[0], aligned))
            starts = [capped[0], *[aligned] * has_a_gap] if self.is_a_trial else [aligned, *capped, *whole_rows]
        if (tile := self._best(rough, aligned, starts)) is not None:
            return tile
        # Tiles that cut through the layout's own make for slow DMA, so they are a last resort, first for small arrays.
        largest = max(xla.shape_of(array).size for array, _, _ in windows(probe))
        for granules in (
            () if self.is_a_trial and self._skips else (_granules(probe, _MINOR_SHARE * largest), space.units)
        ):
            finer = list(map(_candidates, space.sizes, granules, space.exact))
            if finer != aligned and (tile := self._best(rough, finer, [finer])):
                return tile
        return None

    def _price(self, cost: Cost) -> float:
        cycles, vmem, compute = cost
        if self.target.cores == 1:  # cores do not share their VMEM, so with several, no array stays there
            cycles = (1 - _CHANCE_ON_CHIP) * cycles + _CHANCE_ON_CHIP * compute
        return (
            cycles + min(_PRICE_OF_VMEM * cycles, self._worth_of_vmem) * min(vmem, self.budget) / self.target.vmem_bytes
        )

    def _cheapest(self, tiles: Iterable[Tile | None]) -> Tile | None:
        fitting = (tile for tile in tiles if tile is not None and self.cost(tile).vmem_bytes <= self.budget)
        return min(fitting, key=lambda tile: self._price(self.cost(tile)), default=None)

    def _best(self, rough: Callable[[Tile], Cost], candidates: Candidates, starts: list[Candidates]) -> Tile | None:
        tile = self._cheapest(self._guess(rough, start) for start in starts)
        if tile is None:
            least = self.cost(tuple(sizes[-1] for sizes in candidates))
            is_hopeless = self.is_a_trial and least.cycles < math.inf and least.vmem_bytes > self.budget
            return None if is_hopeless else self._descend(self.cost, starts[0], self.budget)
        planned = self.cost(tile)
        error = self._price(planned) / self._price(rough(tile))
        is_far_off = error > _FAR_OFF or (error < 1 / _FAR_OFF**2 and not self._skips)
        # Compute that a sketch misses is mostly the same for all tiles, but traffic is not, as halos may join.
        if is_far_off and (not self.is_a_trial or planned.cycles > _FAR_OFF * max(planned.compute, rough(tile).cycles)):
            tile = self._cheapest([tile, self._descend(self.cost, starts[0], self.budget)])
        return self._polished(rough, tile, candidates) if is_far_off or not self.is_a_trial else tile

    def _polished(self, rough: Callable[[Tile], Cost], tile: Tile | None, candidates: Candidates) -> Tile | None:
        """Moves on to a neighbour for as long as its plan is cheaper. The sketch picks the few that are planned."""
        while tile:
            larger = _neighbours(tile, candidates, -1)
            nearby = {t: self._price(rough(t)) for t in larger}
            nearby |= {t: self._price(rough(t)) for x in (tile, *larger) for t in _neighbours(x, candidates, 1)}
            close = [t for t, price in nearby.items() if t != tile and price < _CLOSE * self._price(rough(tile))]
            close.sort(key=nearby.__getitem__)
            # A whole loop may spare work that the sketch cannot see, such as that on halos.
            wholer = [t for t in close if any(old < new == n for old, new, n in zip(tile, t, self.space.sizes))]
            if (better := self._cheapest([tile, *close[:_MOST_RIVALS], *wholer[:_MOST_RIVALS]])) == tile:
                break
            tile = better
        return tile

    def _guess(self, rough: Callable[[Tile], Cost], candidates: Candidates) -> Tile | None:
        """Descends on the sketch. If the plan of that tile does not fit, the sketch's budget shrinks by as much."""
        budget = self.budget
        for _ in range(_MOST_GUESSES):
            if (tile := self._descend(rough, candidates, budget)) is None or self.cost(tile).vmem_bytes <= self.budget:
                return tile
            budget = rough(tile).vmem_bytes * self.budget // self.cost(tile).vmem_bytes
        return None

    def _descend(self, cost: Callable[[Tile], Cost], candidates: Candidates, budget: int) -> Tile | None:
        """Starts from the whole and shrinks one loop at a time."""

        def price(tile: Tile) -> float:
            return self._price(cost(tile))

        whole = tuple(sizes[0] for sizes in candidates)
        tile, best, least = whole, None, math.inf
        while price(tile) < 1.25 * least or best is None:
            if (fits := cost(tile).vmem_bytes <= budget) and price(tile) < least:
                best, least = tile, price(tile)
            if not (smaller := _neighbours(tile, candidates, 1)):
                break
            # While the tile does not fit, saving memory counts too.
            tile = min(smaller, key=price if fits else lambda t: price(t) * cost(t).vmem_bytes ** 0.25)
        # While nothing fitted, the descent may have shrunk one loop too far. A tile near the limit must trade for it.
        while best and cost(whole).vmem_bytes > budget / 3:
            larger, is_near = _neighbours(best, candidates, -1), cost(best).vmem_bytes > budget / 3
            traded = [t for grown in larger if is_near for t in _neighbours(grown, candidates, 1)]
            if (tile := min((t for t in (best, *larger, *traded) if cost(t).vmem_bytes <= budget), key=price)) == best:
                break
            best = tile
        return best


def _neighbours(tile: Tile, candidates: Candidates, way: int) -> list[Tile]:
    """Lists the tiles with the next smaller size for one loop, or the next larger if `way` is -1."""
    places = [(loop, sizes, sizes.index(tile[loop]) + way) for loop, sizes in enumerate(candidates)]
    return [(*tile[:loop], sizes[n], *tile[loop + 1 :]) for loop, sizes, n in places if 0 <= n < len(sizes)]


def runners_up(space: Space, target: tpu.Target) -> list[Tile]:
    """Tiles that fit and differ from the chosen one in one or two loops, by their modelled time."""
    if (best := choose_tile(model := FusionModel(space, target))) is None:
        return []
    aligned = map(_candidates, space.sizes, _granules(Demand(space, space.units)), space.exact)
    nearby = []
    for size, sizes in zip(best, aligned):
        smaller, larger = [n for n in sizes if n < size], [n for n in reversed(sizes) if n > size]
        nearby.append([size, *smaller[:2], *larger[:2]])
    tiles = {
        tuple(dict(zip(loops, sizes)).get(loop, size) for loop, size in enumerate(best))
        for loops in combinations(range(len(best)), min(2, len(best)))
        for sizes in product(*(nearby[loop] for loop in loops))
    }
    budget = target.vmem_bytes * (1 - SPILL_ALLOWANCE_SHARE)
    costs = sorted((cost_of(model, tile), tile) for tile in tiles - {best})
    return [tile for cost, tile in costs if cost.vmem_bytes <= budget]
