"""How the sums of a reducing phase are cut into tiles, and where these lie in VMEM."""

from typing import NamedTuple

from ...dialects.tpu import Target
from ...support.shapes import ceil_div, round_up
from ...targets.chip import ROW_BYTES, VREG_BYTES
from .plan import CollectivePlan, Phase, Stream, summing_semaphores

_MOST_VMEM = 1 << 23
_SHARE_BESIDE_KERNELS = 16
"""A collective that overlaps kernels has only that fraction of VMEM, since it may run while one of them pauses."""
_SPILL_BYTES = 64 * VREG_BYTES
_TILE_BYTES = (1 << 16, 1 << 19)
"""A smaller tile would not hide a DMA's latency, and a larger one would leave the links waiting."""
_TILES_IN_A_STEP = {True: 32, False: 4}
"""A step is cut into this many tiles, so that one can travel while the next is summed. Whole collectives get more."""
TILES_IN_A_SEGMENT = 4
"""With fewer tiles, a step would wait for what the step before has only just sent."""
_QUEUE = 2 * TILES_IN_A_SEGMENT + 2
"""The queue is this long because a segment's first step is sent before the previous segment's last is summed."""


class Slots(NamedTuple):
    """One stream's slots: one for the chip's own tile, some for what arrives, and then two for the sum."""

    start: int
    size: int
    sources: int
    """The number of slots before the two for the sum."""
    units: int


class SumTiles:
    """The tiles of a phase. What other chips send lands in HBM, which triples what a ring takes of its bandwidth.

    So where it can, the first and largest phase sends straight into a queue in the next chip's VMEM."""

    def __init__(
        self, plan: CollectivePlan, phase: Phase, target: Target, is_whole: bool, may_queue: bool = True
    ) -> None:
        self.plan, self.phase, self.is_whole = plan, phase, is_whole
        is_first_ring = phase.number == 0 and phase.steps > 1
        self.is_queued = may_queue and is_whole and is_first_ring and summing_semaphores(target.chip).start > 0
        if self.is_queued:
            room = min(target.vmem_bytes, 2 * _MOST_VMEM)
            self._cut(dict.fromkeys(plan.streams, 1 + _QUEUE), room)
            is_large = max(slots.size for slots in self.slots.values()) >= _TILE_BYTES[0] * 3 // 4
            self.is_queued = is_large and self.top <= room and self.count >= 2 * TILES_IN_A_SEGMENT
        if not self.is_queued:
            room = min(target.vmem_bytes // (1 if is_whole else _SHARE_BESIDE_KERNELS), _MOST_VMEM)
            self._cut({s: s.axes[phase.level].size if phase.direct else 2 for s in plan.streams}, room)

    def _cut(self, sources: dict[Stream, int], room: int) -> None:
        plan, phase = self.plan, self.phase
        room = room * 7 // 8 // sum(n + 2 for n in sources.values()) // VREG_BYTES * VREG_BYTES
        largest = max(plan.block_bytes(stream, phase) for stream in plan.streams)
        tile = min(max(largest // _TILES_IN_A_STEP[self.is_whole], _TILE_BYTES[0]), _TILE_BYTES[1], room)
        self.count = max(ceil_div(s.units, max(tile // plan.row_bytes(s, phase), 1)) for s in plan.streams)
        self.slots, self.top = dict[Stream, Slots](), 0
        for stream in plan.streams:
            units = ceil_div(stream.units, self.count)
            size = round_up(units * plan.row_bytes(stream, phase), VREG_BYTES)
            self.slots[stream] = Slots(self.top, size, sources[stream], units)
            self.top += size * (sources[stream] + 2)


def vmem_needed(plan: CollectivePlan, target: Target, is_whole: bool) -> int:
    """Returns the bytes that a collective needs from the bottom of VMEM, with room for spills."""
    tops = (SumTiles(plan, phase, target, is_whole).top for phase in plan.phases if phase.reduces)
    return min(max(tops, default=0) + _SPILL_BYTES, target.vmem_bytes // ROW_BYTES * ROW_BYTES)
