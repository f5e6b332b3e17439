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
from .step import STAGE_CYCLES, StepModel

_REGISTER = SUBLANES * LANES
_MATMUL_RAMP = 3
"""Filling and draining a matmul's loop takes about this many times the units' latency."""
_UNHIDDEN = 0.4
"""The share of the vector work that does not hide behind a kernel's matmuls, or the other way round."""

Extent = tuple[float, tuple[tuple[int, float], ...], int]
"""The size of a span: a constant, a factor for the tile of each loop that it follows, and a limit."""


class _Outline(NamedTuple):
    """A box for any tile."""

    extents: tuple[int, ...]
    """The number of each dimension's extent."""
    loops: frozenset[int]
    """The loops that move it."""
    offsets: tuple[int, ...]


Dims = tuple[int, ...]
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
        self._known: dict[tuple[Box, Dims], _Outline] = {}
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
            shape = xla.shape_of(array)
            self._windows[
                self._outlines(shown, shape.dims), 1 if tpu.layout_of(array).linear else rows_per_word(shape)
            ] += 1
        for op, box, _ in probe.work:
            boxes[op].append(box)
        for op, needed in boxes.items():
            if op in self.space.nests:
                self._add_nest(op, needed, model.steps, probe)
            else:
                self._add_op(op, needed, model.steps)
        for op in self.space.crosswise:
            self._add(op, probe.boxes[op.result], op.shape.dims, 0, 4)

    def _add(self, op: xla.Op, boxes: Iterable[Box], dims: Dims, cycles: float, size: int = 0) -> None:
        """Charges so many cycles for each register of the boxes, and so many bytes for each element."""
        work = self._work[self._outlines(boxes, dims), op in self.space.epilogue]
        work[0], work[1] = work[0] + cycles / _REGISTER, work[1] + size

    def _add_op(self, op: xla.Op, boxes: list[Box], steps: StepModel) -> None:
        chip, rides = self.target.chip, op in steps.carriers
        is_stored = (op in steps.stages.stored and not rides) or op not in steps.inline
        if isinstance(op, xla.TransposeOp) and op.dims[-1] != len(op.dims) - 1 and not rides:
            self._add(op, boxes, op.shape.dims, rates.transposing(chip, 0.5), 2)
        elif steps.slots[op] or is_stored:
            self._add(op, boxes, op.shape.dims, rates.vector(chip, steps.slots[op]), 4 * is_stored)

    def _add_nest(self, op: xla.Op, boxes: list[Box], steps: StepModel, probe: Demand) -> None:
        chip, sizes, summed = self.target.chip, self.space.nests[op].sizes, probe.reduced_spans(op)
        loops = [(*box, *summed) for box in boxes]
        if isinstance(op, xla.ContractionOp):
            contraction = steps.contractions[op]
            passes, in_epilogue = op.passes / contraction.rate, op in self.space.epilogue
            self._matmuls[_Matmul(self._outlines(loops, sizes), contraction.kinds, passes, in_epilogue)] += 1
        elif isinstance(op, xla.ReduceSegmentsOp):  # a step passes its rows once, however many segments it has
            self._add(op, probe.boxes[op.operands[0]], op.shapes[0].dims, SUBLANES)
        else:
            self._add(op, loops, sizes, rates.vector(chip, 2))
        crosses_lanes = isinstance(op, xla.ReduceOp) and op.shapes[0].rank - 1 in op.dims
        self._add(op, boxes, op.shape.dims, rates.transposing(chip, LANES) if crosses_lanes else 1, 4)

    def _outlines(self, boxes: Iterable[Box], dims: Dims) -> Outlines:
        return tuple([self._known.get((box, dims)) or self._outline(box, dims) for box in boxes])

    def _outline(self, box: Box, dims: Dims) -> _Outline:
        extents = list(map(self._extent, box, dims))
        numbers = tuple([self._extents.setdefault(extent, len(self._extents)) for extent in extents])
        loops = frozenset([loop for _, factors, _ in extents for loop, _ in factors])
        outline = self._known[box, dims] = _Outline(numbers, loops, tuple([span.start.constant for span in box]))
        return outline

    def _extent(self, span: Span, whole: int) -> Extent:
        """The limit is the value's own size, which the parts of a concatenation reach before their loop is whole."""
        moves = [(index.place, abs(factor / span.step)) for index, factor in span.start.terms if not index.is_dynamic]
        factors = tuple([(loop, distance / self._units[loop]) for loop, distance in moves])
        return span.size - sum([distance for _, distance in moves]), factors, max(whole, span.size)

    def cost(self, tile: Sequence[int]) -> Cost:
        space, chip, parallel = self.space, self.target.chip, len(self.space.dims)
        grid = list(map(ceil_div, space.sizes, tile))
        cut, last = {loop for loop, n in enumerate(grid) if n > 1}, 1 / math.prod(grid[parallel:])
        sizes = []
        for size, factors, limit in self._extents:
            for loop, factor in factors:
                size += factor * tile[loop]
            sizes.append(min(round(size), limit))

        def blocks(outlines: Outlines) -> Iterable[tuple[Sequence[int], frozenset[int]]]:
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
