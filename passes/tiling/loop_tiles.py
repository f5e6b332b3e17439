"""Chooses how a loop's kernel cuts the parallel axes and the trips. Each candidate is built, and priced by its plan."""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from ...analysis.loops.axes import Axes, tiled
from ...analysis.loops.scan import Refusal, Scan
from ...analysis.structure import fusion_key
from ...analysis.vmem import SPILL_ALLOWANCE_SHARE, registers_in_order
from ...cost.launches import plan_of_kernel
from ...cost.plan import KernelPlan
from ...dialects import tpu, xla
from ...support.recursion import deep_recursion
from ...support.shapes import ceil_div, round_up
from ...targets.chip import LANES, SUBLANES
from ..layout.orders import densest_order
from .draft import Launcher
from .loop_kernel import LoopKernel

_MOST_REMEMBERED = 256
_CHUNKS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
_FIRST_CHUNK = 16
_AMPLE_VMEM = 16 << 20
"""More VMEM than this is used only if it gains a tenth, as other arrays want to stay there too."""
_CLEAR_GAIN = 0.98
"""The plans cannot tell chunks apart whose times are closer than this."""
_HOPELESS = 2
"""Once a tile takes this many times as long as a larger one, no smaller one is tried."""


class LoopTiling(NamedTuple):
    tile: tuple[int, ...]
    """The size along each parallel axis."""
    chunk: int
    """The trips in one step of the grid."""
    plan: KernelPlan

    @property
    def price(self) -> float:
        return self.plan.cycles * (1.1 if self.plan.vmem_bytes > _AMPLE_VMEM else 1)


_found: dict[Hashable, LoopTiling] = {}
"""The best tilings by structure. Fusing, estimating and tiling a loop all ask for it, in every layer."""


class LoopTiler:
    def __init__(self, axes: Axes, target: tpu.Target) -> None:
        self.axes, self.scan, self.target = axes, axes.scan, target
        self.chunks = sorted({min(chunk, self.scan.trips) for chunk in _CHUNKS})
        self._priced = cache(self._price)

    def build(self, tile: Sequence[int], chunk: int) -> Launcher:
        with deep_recursion():
            return LoopKernel(self.axes, tile, chunk).build()

    def _price(self, tile: tuple[int, ...], chunk: int) -> LoopTiling:
        return LoopTiling(tile, chunk, plan_of_kernel(self.build(tile, chunk).kernel, self.target))

    def best(self, budget: int = 0) -> LoopTiling:
        limit = budget or self.scan.fusion.vmem_bytes or self.target.vmem_bytes * (1 - SPILL_ALLOWANCE_SHARE)
        best = None
        for first in range(len(self.axes.sizes) or 1):
            for tile in self._tiles(first):
                if found := self._with_best_chunk(tile, best.chunk if best else _FIRST_CHUNK, limit):
                    if best and found.price > _HOPELESS * best.price and tile != self.axes.sizes:
                        break
                    best = best if best and best.price <= found.price else found
        if best is None:
            raise Refusal(f"no part of its state fits in {int(limit)} bytes of VMEM")
        return best

    def best_of_its_kind(self) -> LoopTiling:
        fusion = self.scan.fusion
        if (key := (fusion_key(fusion), tuple(map(tpu.layout_of, fusion.operands)), self.target)) not in _found:
            if len(_found) >= _MOST_REMEMBERED:
                _found.clear()
            _found[key] = self.best()
        return _found[key]

    def _with_best_chunk(self, tile: tuple[int, ...], start: int, limit: float) -> LoopTiling | None:
        """Takes the first chunk from `start` down that fits, and then halves or doubles it while that gains."""
        shorter = (self._priced(tile, chunk) for chunk in reversed(self.chunks) if chunk <= start)
        if (best := next((found for found in shorter if found.plan.vmem_bytes <= limit), None)) is None:
            return None
        place = self.chunks.index(best.chunk)
        for others in (self.chunks[place + 1 :], self.chunks[:place][::-1]):
            for found in (self._priced(tile, chunk) for chunk in others):
                if found.plan.vmem_bytes > limit or found.price > _CLEAR_GAIN * best.price:
                    break
                best = found
            if best.chunk != self.chunks[place]:
                break
        return best

    def _tiles(self, first: int) -> Iterator[tuple[int, ...]]:
        """Yields ever smaller tiles by halving the axis that wastes the fewest registers. `first` wins ties."""
        tile, args = self.axes.sizes, self.scan.loop.body.args
        carried = [(xla.shape_of(args[p]).dims, self.axes.of(args[p])) for p in self.scan.states]
        carried = carried or [(op.shapes[1].dims, self.axes.of_use(op, 1)) for op, _ in self.scan.stacks.values()]

        def registers(tile: Sequence[int]) -> int:
            count = math.prod(map(ceil_div, self.axes.sizes, tile))
            return count * sum(_registers(tiled(dims, axes, tile)) for dims, axes in carried)

        while True:
            yield tile
            halved = [(*tile[:d], _half(n), *tile[d + 1 :]) for d, n in enumerate(tile) if n > 1]
            if not halved:
                return
            tile = min(halved, key=lambda smaller, old=tile[first]: (registers(smaller), smaller[first] == old))


def tiling_of(fusion: xla.FusionOp, target: tpu.Target) -> LoopTiling | None:
    """How a fusion that holds a loop is best cut up. None if it cannot be one kernel."""
    try:
        return LoopTiler(Axes(Scan(fusion)), target).best_of_its_kind()
    except Refusal:
        return None


def _registers(dims: Sequence[int]) -> int:
    return registers_in_order([dims[d] for d in densest_order(dims)])


def _half(n: int) -> int:
    """Halves a size in whole tiles of the layout, for as long as there are several."""
    return round_up(ceil_div(n, 2), next(unit for unit in (LANES, 2 * SUBLANES, SUBLANES, 1) if unit < n))
