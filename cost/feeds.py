"""The copies that an operand goes through on its way to the matrix units. Pricing and code generation both ask here.

A short depth leaves most of a tile empty, so several taps may share one. And a window that slides along the lanes is
first unfolded, so that no push has to rotate its registers.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

from ..analysis.vmem import registers, widest
from ..dialects import xla
from ..support.shapes import BF16, DType, Shape, ceil_div, round_up
from ..targets.chip import LANES, SUBLANES, VREG_BYTES, Chip
from . import rates
from .matmul import transposing_cycles

Sizes = Sequence[int]
_COPYING = 1.2
"""The cycles for a register in a sweep that only loads and stores."""


class OperandBlock(NamedTuple):
    dims: Sizes
    lane: int | None
    """The dimension that is on the lanes without a transpose."""
    cycles: float
    """The vector work that makes one register of it."""
    period: int
    """The number of grid steps for which a copy of the operand stays valid."""


class Packing(NamedTuple):
    """Taps that lie side by side along the depth, each in a slot of whole sublanes. A panel is 128 deep."""

    taps: int
    width: int

    @staticmethod
    def of(summed: Sizes, depth: int) -> "Packing":
        return Packing(math.prod(summed) // depth, round_up(depth, SUBLANES))

    @property
    def slots(self) -> int:
        """The slots in one panel."""
        return min(LANES // self.width, self.taps)

    @property
    def panels(self) -> int:
        return ceil_div(self.taps, self.slots)

    @property
    def depth(self) -> int:
        """The depth of all panels together."""
        return self.taps * self.width if self.panels == 1 else self.panels * LANES


class Feed(NamedTuple):
    method: Literal["direct", "repeated", "gathered"]
    """How the pushes get their registers. A repeated copy has the depth in every slot of its lanes, and each push
    selects among the taps. A gathered copy is made with the packed depth on its sublanes, and is then transposed."""
    loop: int | None
    """The loop that is on the lanes as the operand is read."""
    lane: int | None
    """The dimension that the operand must then have on its lanes."""
    cycles: float = 0
    registers: float = 0
    """The time and the room that the copies take."""
    selecting: float = 0
    """The cycles that it takes to select one register for a push."""

    @property
    def bytes(self) -> float:
        return self.registers * VREG_BYTES


class OperandLoops:
    """One operand of a contraction, with the sizes that its loops have in a block."""

    def __init__(self, nest: xla.Indexing, number: int, sizes: Sizes) -> None:
        self.sizes, self.maps = sizes, nest.maps[number]
        self.dim_of = {loop: d for d, index in enumerate(self.maps) for loop in index.variables}
        self.kept = sorted(loop for loop in self.dim_of if loop < nest.kept)

    def slides(self, loop: int | None) -> bool:
        """Whether the loop moves in strides, or is shifted by another."""
        if loop is None or loop not in self.dim_of or self.sizes[loop] == 1:
            return False
        return any(step > 1 if n == loop else self.sizes[n] > 1 for n, step in self.maps[self.dim_of[loop]].terms)

    def unfolded(self, loop: int) -> list[int]:
        """Lists the loops of an unfolded copy: `loop` keeps its dimension, and those that shift it get new ones."""
        return [loop, *(n for n in self.maps[self.dim_of[loop]].variables if n != loop)]

    def unfolded_dims(self, dims: Sizes, loop: int) -> list[int]:
        own, *others = (self.sizes[n] for n in self.unfolded(loop))
        return [own if d == self.dim_of[loop] else n for d, n in enumerate(dims)] + others

    def unfolding_lane(self, dims: Sizes, lane: int | None, loop: int) -> int | None:
        """The dimension on the lanes while the copy is made. Lanes can be rotated, but only sublanes have strides."""
        d = self.dim_of[loop]
        if lane is not None and (lane != d or dict(self.maps[d].terms)[loop] == 1):
            return lane
        return widest([other for other in range(len(dims)) if other != d], dims, LANES)


def plan_reading(loops: OperandLoops, x: OperandBlock, dtype: DType, loop: int | None, chip: Chip) -> Feed:
    """Plans to read an operand with this loop on the lanes, which takes an unfolded copy if the loop slides."""
    if loop is None or not loops.slides(loop):
        return Feed("direct", loop, None if loop is None else loops.dim_of.get(loop))
    d, dims, share = loops.dim_of[loop], loops.unfolded_dims(x.dims, loop), 0.5 if dtype == BF16 else 1
    first = loops.unfolding_lane(x.dims, x.lane, loop)
    count = registers(dims, first)
    if first == d:
        return Feed("direct", loop, first, rates.transposing(chip, count * share), count)
    turning = transposing_cycles(Shape(tuple(dims), dtype), first, d, chip)
    return Feed("direct", loop, first, count * _COPYING + turning, (count + registers(dims, d)) * share)


def plan_feed(
    loops: OperandLoops,
    x: OperandBlock,
    dtype: DType,
    axes: tuple[int | None, int | None],
    depth: int,
    packing: Packing | None,
    chip: Chip,
) -> Feed:
    """Plans an operand whose pushes have these loops on their sublanes and their lanes."""
    (sublane, lane), sizes = axes, loops.sizes
    reading = partial(plan_reading, loops, x, dtype, chip=chip)

    if packing is None or lane != depth:
        return reading(lane)
    if x.lane == loops.dim_of.get(depth) and dict(loops.maps[loops.dim_of[depth]].terms)[depth] == 1:
        if packing.slots == 1:
            return reading(lane)
        count, words = registers(loops.unfolded_dims(x.dims, depth), x.lane), 1 if loops.slides(sublane) else 0.5
        selecting = packing.slots * words / min(chip.load_slots, chip.vector_slots)
        cycles = count * max(rates.transposing(chip, 0.5), x.cycles + _COPYING)
        return Feed("repeated", depth, x.lane, cycles, count * words, selecting)
    natural = [loop for loop in loops.kept if loops.dim_of[loop] == x.lane and sizes[loop] > SUBLANES]
    across = natural[0] if natural else widest(loops.kept, sizes, LANES)
    dims = (*(sizes[loop] for loop in loops.kept), packing.depth)
    place, source = None if across is None else loops.kept.index(across), reading(across)
    count, turning = registers(dims, place), transposing_cycles(Shape(dims, BF16), place, len(dims) - 1, chip)
    cycles = source.cycles + count * max(_COPYING / 2, x.cycles) + turning
    return Feed("gathered", across, source.lane, cycles, source.registers + (count + registers(dims)) / 2)
