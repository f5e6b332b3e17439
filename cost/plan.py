"""The one model of a kernel. Fusion and tiling price it, planning reads it, and code generation follows its stages.

`kernel.py` makes it for a fusion with given tiles, and `launches.py` for a tiled kernel.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..analysis.vmem import block_bytes, words_bytes
from ..analysis.windows import Access, slots_for
from ..dialects.tpu import Box
from ..dialects.tpu.box import box_sizes
from ..support.shapes import Array, ceil_div
from ..targets.chip import LANES, SUBLANES, VREG_BYTES, Chip
from ..targets.layout import Layout, rows_per_word
from . import rates
from .step import Work

Spaces = Sequence[str]
"""The memory of each of a kernel's arguments."""

STEP_CYCLES, WINDOW_CYCLES = 60, 25
"""The scalar work for each step of the grid, and for each window that is copied in it."""


class WindowPlan(NamedTuple):
    argument: int
    mode: str
    bytes: int
    granule_bytes: int
    """The bytes that DMA pays for at one position. A granule counts whole each time that a copy touches it."""
    copies: int
    positions: int
    period: int
    """The number of consecutive steps for which the window stays where it is."""
    in_vmem: Access = "dma"
    """How the kernel would reach the array if that were in VMEM."""

    @staticmethod
    def of(argument: int, mode: str, layout: Layout, box: Box, steps: int, period: int) -> "WindowPlan":
        shape = layout.shape.with_dims(box_sizes(box))
        size, copies, granule_bytes = block_bytes(shape, layout.linear), 1, words_bytes(shape.dims)
        if not layout.linear:
            rows, columns = box[-2:]
            if rows.step == 1 and rows.start.is_multiple_of(rows_per_word(shape)):
                copies, granule_bytes = 1 if rows.start.is_multiple_of(SUBLANES) else 2, size
            else:  # each row of a tile has a copy of its own
                copies = min(rows.size, SUBLANES)
            pieces = min(columns.size, LANES if columns.step != 1 else 1 if columns.start.is_multiple_of(LANES) else 2)
            copies, granule_bytes = copies * pieces, granule_bytes * pieces
        return WindowPlan(argument, mode, size, granule_bytes, copies, steps // period, period)

    def access(self, spaces: Spaces) -> Access:
        return self.in_vmem if spaces and spaces[self.argument] == "vmem" else "dma"


class Time(NamedTuple):
    cycles: float
    """The time from the call to the return."""
    compute: float
    copying: float
    """The time for which the kernel holds the DMA engine that serves HBM."""
    idle: float
    """The time from the call until the kernel first waits for that engine."""


class Cost(NamedTuple):
    """The totals by which tiles are compared."""

    cycles: float = math.inf
    vmem_bytes: int = 1 << 62
    compute: float = math.inf


@dataclass
class KernelPlan:
    """A buffered pipeline over a grid. Wherever `spaces` may be left out, all arguments are then in HBM."""

    chip: Chip
    steps: int
    windows: Sequence[WindowPlan]
    step: Work
    """The average work of a step, counting the skipped ones."""
    arena_bytes: int
    fixed_bytes: int = 0
    """The VMEM for scratch blocks, and for what the kernel lends to collectives."""
    depth: int = 2
    live: Array | None = None
    """A mask of the steps that run, or None if the kernel skips none."""
    gathered: Mapping[int, int] = field(default_factory=dict)
    """The bytes that the body itself copies from or to an argument."""
    _times: dict[tuple[tuple[str, ...], int], Time] = field(default_factory=dict)

    @property
    def cycles(self) -> float:
        return self.time().cycles

    @property
    def vmem_bytes(self) -> int:
        return self.block_bytes() + self.arena_bytes

    def traffic(self, argument: int) -> int:
        """The bytes that the kernel moves to or from an argument."""
        through_windows = sum(w.bytes * w.positions for w in self.windows if w.argument == argument)
        return through_windows + self.gathered.get(argument, 0)

    def needs_dma(self, argument: int) -> bool:
        """Whether the kernel copies the argument by DMA even when that is in VMEM."""
        return argument in self.gathered or any(w.in_vmem == "dma" for w in self.windows if w.argument == argument)

    def block_bytes(self, spaces: Spaces = (), depth: int = 0) -> int:
        """The VMEM below the arena."""
        slots = (slots_for(w.access(spaces), depth or self.depth, w.period, w.positions > 1) for w in self.windows)
        return self.fixed_bytes + sum(w.bytes * count for w, count in zip(self.windows, slots))

    def time(self, spaces: Spaces = (), depth: int = 0) -> Time:
        if (key := (tuple(spaces), depth or self.depth)) not in self._times:
            self._times[key] = self._time(*key)
        return self._times[key]

    def _time(self, spaces: Spaces, depth: int) -> Time:
        chip, steps, latency = self.chip, self.steps, rates.dma_latency(self.chip)
        share = 1 if self.live is None else float(self.live.mean())
        compute, busy, filling, draining = (STEP_CYCLES + sum(self.step)) * steps, [0.0, 0.0], 0.0, 0.0

        def transfer(argument: int, size: float, copies: float = 0) -> float:
            """Accounts for a copy. One within VMEM goes through HBM's engine, and pays for both of its sides."""
            space = spaces[argument] if spaces else "hbm"
            cycles = rates.cmem(chip, size) if space == "cmem" else rates.hbm(chip, size) * (1 + (space == "vmem"))
            busy[space == "cmem"] += (cycles := max(cycles, rates.row_copies(chip, copies, 0)))
            return cycles

        bursts: list[tuple[float, float]] = []
        for window in self.windows:
            count = max(window.positions * (share if window.period == 1 else 1), 1)
            if (access := window.access(spaces)) == "copy":
                compute += 2 * count * window.bytes / VREG_BYTES
            elif access == "dma":
                once = transfer(window.argument, count * window.granule_bytes, count * (window.copies - 1)) / count
                compute += WINDOW_CYCLES * steps * share
                filling += once * (window.mode in ("read", "read_write"))
                draining += once * (window.mode != "read")
                bursts += [(steps / window.period - 1, once)] * (1 < window.period < steps)
        for argument, size in self.gathered.items():
            transfer(argument, size)
        copying, queued = max(busy), sum(w.copies for w in self.windows if w.period == 1 and w.access(spaces) == "dma")
        compute += copying * max(1 - chip.dma_in_flight / max(queued, 1), 0)  # the core waits for room in the queue
        step = compute / steps
        ends = sum(latency + cycles for cycles in (filling, draining) if cycles)
        # A window that seldom moves is copied all at once, and the steps under way hide only so much of that.
        spare = (depth - 1) * max(step - copying / steps, 0)
        ends += sum(moves * max(cycles - spare, 0) for moves, cycles in bursts)
        # A slot is free again only after its latency, its copy and its step.
        round_trips = (share * steps * latency + copying + compute) / depth if copying else 0
        cycles = rates.launch(chip) + max(compute + ends, copying + latency * bool(copying) + step, round_trips)
        idle = 0 if filling or self.gathered else min(compute, 2 * step) if draining else compute
        return Time(cycles, compute, busy[0], rates.launch(chip) + idle)


def steps_per_core(grid: Sequence[int], parallel: int, cores: int) -> int:
    """Returns the steps that each core takes when the cores share the first `parallel` axes."""
    return ceil_div(math.prod(grid[:parallel]), cores) * math.prod(grid[parallel:])
