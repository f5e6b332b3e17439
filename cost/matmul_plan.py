"""A block's matmul as its shapes describe it, and how it is cut over the matrix units.

A *group* is one tile of the result on each unit, or on several that share the depth. A *step* adds one tile of the
depth on each unit to a group."""

import math
from functools import lru_cache
from typing import NamedTuple

from ..support.shapes import ceil_div
from ..targets.chip import LANES, SUBLANES, Chip

WORTH_MORE_CODE = 0.97
"""A plan with more code must take at most this share of the time."""
SLOTS_FILLED = 0.92
"""The share of the busiest slots that a matmul's loop fills, if it has no branches."""
MOST_STEPS_PEELED = 32
"""A product with more steps than this spends too little of its time on the first and the last ones."""


class Product(NamedTuple):
    rows: tuple[int, ...]
    """The sizes of the loops that are streamed. The last is on the sublanes."""
    depth: int
    columns: int
    batches: tuple[int, ...] = ()
    taps: int = 1
    """How often the depth is gone through: for a convolution's window, and for the passes of an f32 product."""
    transposed: bool = False
    """Whether the weights have the depth on their lanes."""
    rate: int = 1
    """How many times as fast as bf16 the units multiply the operands' types."""
    per_push: tuple[int, int] = (2, 2)
    """The registers that one push takes: of the rows, and of the weights."""
    per_load: tuple[int, int] = (2, 2)
    """Likewise for one load. It is 1 for f32, which is packed before it is pushed."""
    prologues: tuple[float, float] = (0, 0)
    """The `vector_cycles` for a register of the rows, and for one of the weights."""
    epilogue: float = 1
    """The `vector_cycles` for a register of the result."""
    leaves_chip: bool = False
    """Whether the result goes to HBM, which bounds how fast it is worth making."""
    packed: int = 2
    """The number of registers of rows that are packed together."""
    may_repeat: bool = True
    """Whether rows may be computed twice, so that the last group can overlap the one before."""
    may_overrun: bool = True
    """Whether steps may run for nothing before the first group and after the last, so that the loop needs no branch."""
    may_store_sums: bool = True
    """Whether partial sums may take VMEM. Otherwise a group must be so small that they fit in vector registers."""
    second_pass: float = 0
    """The `vector_cycles` for a register of the result in a pass that follows the drain. See `second_pass.py`."""
    shares_rows: bool = False
    """Whether all batches stream the same rows, as the pixels of an image do with its weights."""
    likely_rows: int = 0
    """If the product may stop early, how many of its rows it will probably need."""
    may_peel: bool = False
    """Whether the first and the last steps may have code of their own, which can overlap that of other products."""
    reduces_rows: bool = False
    """Whether more work waits for a reduction along the rows, and could ride along if a group held whole rows."""


class LoopCut(NamedTuple):
    """A loop, cut into the parts that one group covers."""

    size: int
    """The loop's size in registers, or in packed registers."""
    unrolled: int

    @property
    def trips(self) -> int:
        return ceil_div(self.size, self.unrolled)


class Sharing(NamedTuple):
    """How many units go along the columns, the rows and the depth. Batches take those that are left."""

    across: int
    down: int
    deep: int
    tile_rows: int
    """The most rows that pass one tile of weights."""


class GroupCut(NamedTuple):
    batches: tuple[LoopCut, ...]
    rows: tuple[LoopCut, ...]
    columns: LoopCut
    rows_per_tile: int
    """The rows in one tile, counted in packed registers."""
    together: int
    """The registers of rows in a packed one."""
    sharing: Sharing
    """The units that have work."""
    groups: int
    steps: int
    batched: int
    """The batches in a group."""
    runs: int
    """The packed registers of rows in a group."""

    @staticmethod
    def of(product: Product, chip: Chip, sharing: Sharing) -> "GroupCut":
        (across, down, deep, tile_rows), panels = sharing, chip.mxu_side // LANES
        *outer, last = product.rows or (1,)
        together = min(product.packed, ceil_div(last, SUBLANES))
        counts, most = (*outer, ceil_div(last, SUBLANES * product.packed)), tile_rows // (SUBLANES * together) or 1
        spare, may_repeat = chip.mxus // (across * down * deep), product.may_repeat
        batches, batched, batch_trips = _cut_loops(product.batches, spare, product.shares_rows and may_repeat)
        rows, points, row_trips = _cut_loops(counts, down * most, may_repeat)
        (columns,), wide, column_trips = _cut_loops((ceil_div(product.columns, LANES),), across * panels, False)
        # Fewer rows than the latch takes cycles gain nothing.
        worth = latch_cycles(product, chip) * chip.mxu_rows_per_cycle // (SUBLANES * together)
        per_tile = min(max(ceil_div(points, down), min(points, worth)), most)
        used = Sharing(ceil_div(wide, panels), ceil_div(points, per_tile), deep, tile_rows)
        groups, steps = batch_trips * row_trips * column_trips, tiles_deep(product, chip) // deep
        return GroupCut(batches, rows, columns, per_tile, together, used, groups, steps, batched, batched * points)

    @property
    def results(self) -> int:
        """The registers of a group's result."""
        return self.runs * self.together * self.columns.unrolled

    @property
    def differ_only_in_rows(self) -> bool:
        """Whether all groups have the same weights."""
        return self.groups == math.prod(span.trips for span in self.rows)

    def is_peeled(self, product: Product) -> bool:
        return product.may_peel and not product.second_pass and self.groups * self.steps <= MOST_STEPS_PEELED

    def holding(self, product: Product, chip: Chip, latches: bool = True) -> float:
        """The cycles for which a step holds each unit."""
        streaming = self.rows_per_tile * self.together * SUBLANES / chip.mxu_rows_per_cycle
        return max(streaming, latch_cycles(product, chip) * latches) / product.rate

    def operands(self, product: Product, chip: Chip) -> tuple[int, int]:
        """The registers of rows and of weights that a step takes, before they are packed."""
        depth, deep = min(product.depth, chip.mxu_side), self.sharing.deep
        weights = self.batched * self.columns.unrolled * ceil_div(depth, SUBLANES)
        return deep * self.runs * self.together * ceil_div(depth, LANES), deep * weights


class AccumulatingPlan(NamedTuple):
    """A plan for units with accumulators."""

    cut: GroupCut
    accumulators: int
    """The sets of accumulators that groups take in turn. With several, one drains while others multiply."""
    operand_sets: int
    slices: tuple[int, ...]
    """How many steps of later groups start before each slice of a group's drain."""
    pieces_per_slice: int
    """A piece is one packed run of rows in one accumulator."""
    merged: bool
    """Whether a slice shares its instructions' bundles with a step's pushes, which are then written out twice."""
    rolled: bool
    """Whether branches choose the slice and the set of accumulators at run time. Otherwise each has its own code."""
    cycles: float
    straight: bool = False
    """Whether the loop has no branches. Every step then runs whole, but stores only for groups that exist."""
    behind: int = 0
    """How many groups a second pass is behind the drain."""
    peeled: bool = False
    """Whether a straight loop leaves out the groups at its ends, whose code then has only the parts that exist."""


class StreamingPlan(NamedTuple):
    """A plan for units with a result FIFO."""

    cut: GroupCut
    lag: int
    """How many steps' results each FIFO holds. A step pops those of the step that is so many before it."""
    stores_sums: bool
    """Whether a group's partial sums lie in VMEM, and not in vector registers."""
    cycles: float
    behind: int = 0
    """How many groups a second pass is behind the drain."""
    peeled: bool = False
    """Whether the steps that only stream, and those that only pop, are straight code around the loop."""
    latches_once: bool = False
    """Whether the weights stay in the units from the first step to the last."""


ProductPlan = AccumulatingPlan | StreamingPlan


def tiles_deep(product: Product, chip: Chip) -> int:
    return product.taps * ceil_div(product.depth, chip.mxu_side)


def latch_cycles(product: Product, chip: Chip) -> int:
    return chip.mxu_latch_cycles * (2 if product.transposed else 1)


@lru_cache(maxsize=1 << 12)
def _cut_loops(counts: tuple[int, ...], budget: int, may_repeat: bool) -> tuple[tuple[LoopCut, ...], int, int]:
    """Cuts the loops within a budget, and unrolls the last ones first. Also counts a trip's points and the trips."""
    cuts: list[LoopCut] = []
    for count in reversed(counts):
        evenly = ceil_div(count, ceil_div(count, budget))
        unrolled = evenly if may_repeat else max(n for n in range(1, min(count, budget) + 1) if count % n == 0)
        cuts.insert(0, LoopCut(count, unrolled))
        budget //= unrolled
    return tuple(cuts), math.prod(cut.unrolled for cut in cuts), math.prod(cut.trips for cut in cuts)
