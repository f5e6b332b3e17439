"""A rough price for a fusion's tiles, which is some twenty times quicker to find than their plan.

The size of a box is linear in the sizes of the tile. So one look at the smallest tile gives a few terms, for the
windows, the vector work and the matmuls, and any other tile takes only their products. A sketch says where to look for
a good tile. What that tile costs, and whether it fits, is left to its plan.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..analysis.tiles.demand import Demand
from ..dialects import tpu, xla
from ..dialects.tpu import Box, Span
from ..support.shapes import ceil_div, round_up
from ..targets.chip import LANES, ROW_BYTES, SUBLANES, VREG_BYTES
from ..targets.layout import rows_per_word
from . import rates
from .kernel import FusionModel, orders_of, period_of, windows
from .plan import STEP_CYCLES, WINDOW_CYCLES, Cost, steps_per_core
from .step import STAGE_CYCLES

_REGISTER = SUBLANES * LANES
_MATMUL_RAMP = 3
"""Filling and draining a matmul's loop takes about this many times the units' latency."""
_UNHIDDEN = 0.4
"""The share of the vector work that does not hide behind a kernel's matmuls, or the other way round."""

Extent = tuple[int, tuple[tuple[int, float], ...]]
"""The size of a span: a constant, and a factor for the tile of each loop that it follows."""


class _Outline(NamedTuple):
    """A box for any tile."""

    extents: tuple[int, ...]
    """The number of each dimension's extent."""
    loops: frozenset[int]
    """The loops that move it."""
    offsets: tuple[int, ...]


Outlines = tuple[_Outline, ...]
"""The boxes in which one value is needed. Some coincide once a loop is whole."""


class _Matmul(NamedTuple):
    outlines: Outlines
    """Boxes with a dimension for each of its loops."""
    kinds: tuple[int, ...]
    """Whether each loop is one of the depth (0), the rows (1), the columns (2) or the batches (3)."""
    passes: float
    in_epilogue: bool


class Sketch:
    def __init__(self, model: FusionModel, probe: Demand) -> None:
        self.space, self.target, self._units = model.space, model.target, probe.tile
        self._extents: dict[Extent, int] = {}
        self._known: dict[Box, _Outline] = {}
        self._windows = Counter[tuple[Outlines, int]]()
        """How many arrays have these windows, and so many rows to a word."""
        self._work: dict[tuple[Outlines, bool], list[float]] = defaultdict(lambda: [0, 0])
        """The cycles and the bytes of VMEM for each element of these boxes, in the epilogue or before it."""
        self._matmuls = Counter[_Matmul]()
        self._ramps = STEP_CYCLES + STAGE_CYCLES * (1 + len(model.steps.stages.stored) + len(self.space.nests))

        arrays, boxes = defaultdict(list), defaultdict(list)
        for array, box, mode in windows(probe):
            arrays[array, mode].append(box)
        for (array, _), shown in arrays.items():
            packed = 1 if tpu.layout_of(array).linear else rows_per_word(xla.shape_of(array))
            self._windows[self._outlines(shown), packed] += 1
        for op, box, _ in probe.work:
            boxes[op].append(box)
        for op, needed in boxes.items():
            self._add(op, needed, model, probe)
        held = (box for op in self.space.crosswise for box in probe.boxes[op.result])
        self._work[self._outlines(held), True][1] += 4

    def _add(self, op: xla.Op, boxes: list[Box], model: FusionModel, probe: Demand) -> None:
        steps, chip, in_epilogue = model.steps, self.target.chip, op in self.space.epilogue
        cycles, size = rates.vector(chip, steps.slots[op]), 4 * (op in steps.stages.stored or op not in steps.inline)
        if isinstance(op, xla.TransposeOp) and op.dims[-1] != len(op.dims) - 1:
            cycles, size = rates.transposing(chip, 0.5), 2
        if isinstance(op, xla.ReduceSegmentsOp):  # each step goes through its rows once, however many segments it has
            self._work[self._outlines(probe.boxes[op.operands[0]]), in_epilogue][0] += 1 / LANES
        elif nest := self.space.nests.get(op):
            summed = probe.reduced_spans(op)
            loops = self._outlines((*box, *summed) for box in boxes)
            if contraction := steps.contractions.get(op):
                self._matmuls[
                    _Matmul(loops, contraction.kinds, contraction.op.passes / contraction.rate, in_epilogue)
                ] += 1
            else:
                self._work[loops, in_epilogue][0] += rates.vector(chip, 2) / _REGISTER
            crosses_lanes = isinstance(op, xla.ReduceOp) and len(nest.sizes) - 1 in op.dims
            cycles = rates.transposing(chip, LANES) if crosses_lanes else 1
        if cycles or size:
            work = self._work[self._outlines(boxes), in_epilogue]
            work[0], work[1] = work[0] + cycles / _REGISTER, work[1] + size

    def _outlines(self, boxes: Iterable[Box]) -> Outlines:
        return tuple([self._known.get(box) or self._outline(box) for box in boxes])

    def _outline(self, box: Box) -> _Outline:
        extents = [self._extent(span) for span in box]
        numbers = tuple([self._extents.setdefault(extent, len(self._extents)) for extent in extents])
        loops = frozenset([loop for _, factors in extents for loop, _ in factors])
        return self._known.setdefault(box, _Outline(numbers, loops, tuple([span.start.constant for span in box])))

    def _extent(self, span: Span) -> Extent:
        moves = [(index.place, abs(factor / span.step)) for index, factor in span.start.terms if not index.is_dynamic]
        factors = tuple([(loop, distance / self._units[loop]) for loop, distance in moves])
        return span.size - sum([distance for _, distance in moves]), factors

    def cost(self, tile: Sequence[int]) -> Cost:
        space, chip, parallel = self.space, self.target.chip, len(self.space.dims)
        grid = list(map(ceil_div, space.sizes, tile))
        cut, last = {loop for loop, n in enumerate(grid) if n > 1}, 1 / math.prod(grid[parallel:])
        sizes = []
        for size, factors in self._extents:
            for loop, factor in factors:
                size += factor * tile[loop]
            sizes.append(size)

        def blocks(outlines: Outlines) -> Iterable[tuple[list[int], frozenset[int]]]:
            if len(outlines) == 1:
                return (([sizes[n] for n in outlines[0].extents], outlines[0].loops),)
            found = {(tuple([sizes[n] for n in extents]), loops & cut, offsets) for extents, loops, offsets in outlines}
            return [(dims, loops) for dims, loops, _ in found]

        moved: dict[frozenset[int], float] = defaultdict(float)
        vector = matrix = vmem = ramps = 0
        for (outlines, packed), count in self._windows.items():
            for dims, loops in blocks(outlines):
                *major, rows, columns = 1, 1, *dims
                rows = round_up(rows, SUBLANES * packed) if rows > SUBLANES else rows
                size = count * math.prod(major) * ceil_div(rows, packed) * ceil_div(columns, LANES) * ROW_BYTES
                moved[loops] += size
                vector += size / VREG_BYTES / chip.load_slots
                vmem += size if cut.isdisjoint(loops) else 2 * size
                ramps += count * WINDOW_CYCLES
        for (outlines, in_epilogue), (cycles, size) in self._work.items():
            for dims, _ in blocks(outlines):
                elements = math.prod(dims)
                vector += elements * cycles * (last if in_epilogue else 1)
                vmem += elements * size
        for (outlines, kinds, passes, in_epilogue), count in self._matmuls.items():
            for dims, _ in blocks(outlines):
                loops = [1, 1, 1, 1]
                for kind, size in zip(kinds, dims):
                    loops[kind] *= size
                depth, rows, columns, batches = loops
                each = min(rates.matmul(chip, rows, depth, columns), rates.matmul(chip, columns, depth, rows))
                matrix += (
                    count * (batches * passes * each + _MATMUL_RAMP * chip.mxu_latency) * (last if in_epilogue else 1)
                )

        orders = orders_of(space, grid)
        traffic = min(
            [sum([size / period_of(loops, grid, order) for loops, size in moved.items()]) for order in orders]
        )
        in_order = max([len(grid) - parallel, *map(len, space.held_along.values())])
        steps = steps_per_core([grid[loop] for loop in orders[0]], len(grid) - in_order, self.target.cores)
        step = self._ramps + ramps + max(matrix, vector) + _UNHIDDEN * min(matrix, vector)
        compute, copying, latency = steps * step, rates.hbm(chip, traffic * math.prod(grid)), rates.dma_latency(chip)
        ends, round_trips = (
            2 * latency + rates.hbm(chip, sum(moved.values())),
            (steps * latency + copying + compute) / 2,
        )
        return Cost(rates.launch(chip) + max(compute + ends, copying + latency + step, round_trips), int(vmem), compute)
