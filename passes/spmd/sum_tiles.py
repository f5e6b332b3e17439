"""How the sums of a reducing phase are cut into tiles, and where these lie in VMEM."""

from typing import NamedTuple

from ...support.shapes import ceil_div, round_up
from ...targets.chip import VREG_BYTES
from .plan import Phase, Plan, Stream

_MOST_VMEM = 1 << 23
_SHARE_BESIDE_KERNELS = 16
"""A collective that overlaps kernels has only that fraction of VMEM, since it may run while one of them pauses."""
_SPILL_BYTES = 64 * VREG_BYTES
_TILE_BYTES = (1 << 16, 1 << 19)
"""A smaller tile would not hide a DMA's latency, and a larger one would leave the links waiting."""
_TILES_IN_A_STEP = 32


class Slots(NamedTuple):
    """Of one stream: one for each source, then two for the sum."""

    start: int
    size: int
    sources: int
    units: int


class SumTiles:
    def __init__(self, plan: Plan, phase: Phase, vmem_bytes: int, is_whole: bool) -> None:
        sources = {s: s.axes[phase.level].size if phase.direct else 2 for s in plan.streams}
        room = min(vmem_bytes // (1 if is_whole else _SHARE_BESIDE_KERNELS), _MOST_VMEM) * 7 // 8
        room = room // sum(n + 2 for n in sources.values()) // VREG_BYTES * VREG_BYTES
        largest = max(plan.block_bytes(stream, phase) for stream in plan.streams)
        tile = min(max(largest // _TILES_IN_A_STEP, _TILE_BYTES[0]), _TILE_BYTES[1], room)
        self.count = max(ceil_div(s.units, max(tile // plan.row_bytes(s, phase), 1)) for s in plan.streams)
        self.slots, self.top = dict[Stream, Slots](), 0
        for stream in plan.streams:
            units = ceil_div(stream.units, self.count)
            size = round_up(units * plan.row_bytes(stream, phase), VREG_BYTES)
            self.slots[stream] = Slots(self.top, size, sources[stream], units)
            self.top += size * (sources[stream] + 2)


def vmem_needed(plan: Plan, vmem_bytes: int, is_whole: bool) -> int:
    """From the bottom of VMEM, with room for spills."""
    tops = (SumTiles(plan, phase, vmem_bytes, is_whole).top for phase in plan.phases if phase.reduces)
    return min(max(tops, default=0) + _SPILL_BYTES, vmem_bytes)
