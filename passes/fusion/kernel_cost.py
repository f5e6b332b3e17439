"""The time and the VMEM that a kernel takes with given tile sizes, from shapes alone."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import Operation

from ...dialects import tpu, xla
from ...dialects.tpu import Box
from ...dialects.tpu.box import box_sizes, box_variables
from ...support.shapes import BF16, Shape, ceil_div, round_up
from ...targets.chip import LANES, ROW_BYTES, SUBLANES, VREG_BYTES
from ..vmem import block_bytes
from .demand import Demand
from .live_steps import live_steps

_STEP_CYCLES, _WINDOW_CYCLES = 60, 25
"""Scalar work for each grid step, and for each window in it."""
_STAGE_CYCLES = 150
"""To fill and drain the loops of a matmul or a reduction."""
_EXPOSED_SHARE = 0.35
"""Of the lesser of matrix and vector work, what does not hide behind the greater."""
PASSES = {"default": 1, "high": 3, "highest": 6}
_SLOTS = {
    **dict.fromkeys((xla.ExponentialOp, xla.LogOp, xla.TanhOp, xla.RsqrtOp, xla.ReciprocalOp), 5),
    **dict.fromkeys((xla.DivideOp, xla.LogisticOp, xla.SqrtOp), 8),
    **dict.fromkeys((xla.ErfOp, xla.ErfcOp, xla.LogPlusOneOp, xla.ExponentialMinusOneOp), 20),
    **dict.fromkeys((xla.SineOp, xla.CosineOp, xla.TanOp, xla.PowerOp, xla.RemainderOp, xla.ErfInvOp), 40),
}


class Cost(NamedTuple):
    cycles: float
    vmem_bytes: int
    order: tuple[int, ...]
    """The loops from outermost to innermost."""


class _Work(NamedTuple):
    vector: float = 0
    matrix: float = 0
    vmem_bytes: int = 0
    """What lowering will need for temporaries."""


def vector_slots(op: Operation) -> float:
    """Roughly, for each register of the result."""
    if isinstance(op, xla.ConvertOp):
        return 0.5
    return _SLOTS.get(type(op), 1.25) if isinstance(op, xla.ElementwiseOp | xla.PadOp | xla.ConcatenateOp) else 0


def _words_bytes(dims: Sequence[int]) -> int:
    """Of a block that has been widened to 32 bits."""
    return math.prod(dims[:-1]) * ceil_div(dims[-1] if dims else 1, LANES) * ROW_BYTES


def windows(demand: Demand) -> Iterator[tuple[Shape, Box, bool]]:
    """Each window's array and box, and whether it is written."""
    space = demand.space
    for value in space.inputs:
        if not tpu.is_scalar(shape := xla.shape_of(value)):
            yield from ((shape, box, False) for box in demand.boxes.get(value, ()))
    for root in space.roots:
        yield space.update.shape if space.update else xla.shape_of(root), demand.output_box(root), True


def _contraction_work(demand: Demand, op: xla.ContractionOp, box: Box, inputs: list, target: tpu.Target) -> _Work:
    chip, dims, nest = target.chip, box_sizes(box), demand.space.nests[op]
    result = _words_bytes(dims)
    *taps, inner = [span.size for span in demand.reduced_spans(op)] or [1]
    free = [[n for d, n in enumerate(dims) if nest.dim_of(d, 1 - side) is None] for side in (0, 1)]
    batches = math.prod(dims) // math.prod(free[0] + free[1])
    rows, width = math.prod(free[0]), max(free[1], default=1)
    tiles = batches * math.prod(taps) * math.prod(free[1]) // width * ceil_div(width, chip.mxu_side)
    passes = 1 if op.shapes[0].dtype == BF16 else PASSES[op.precision]
    matmuls = passes * tiles * ceil_div(inner, chip.mxu_side) / chip.mxus
    cycles = matmuls * max(round_up(rows, SUBLANES) / chip.mxu_rows_per_cycle, chip.mxu_latch_cycles)
    drains = result / (chip.mxus * chip.mxu_side**2 * 4) * (chip.mxu_latency + chip.mxu_side) * _EXPOSED_SHARE
    in_place = isinstance(op, xla.DotOp) and op.shapes[0].rank - 1 in op.lhs_contract
    copies = _words_bytes(inputs[0]) * (0 if in_place else 2)
    vmem = 2 * result + copies + (passes > 1) * 4 * sum(map(_words_bytes, inputs))
    return _Work(result / VREG_BYTES, cycles + drains + _STAGE_CYCLES, vmem)


def _work(demand: Demand, op: xla.Op, box: Box, needed: list[Box | None], target: tpu.Target) -> _Work:
    """For one grid step."""
    chip, dims = target.chip, box_sizes(box)
    result = _words_bytes(dims)
    if slots := vector_slots(op):
        return _Work(max(result / VREG_BYTES, 1) * slots / chip.vector_slots)
    inputs = [box_sizes(operand) for operand in needed if operand is not None]
    if isinstance(op, xla.ContractionOp):
        return _contraction_work(demand, op, box, inputs, target)
    if isinstance(op, xla.ReductionOp):
        steps = math.prod(span.size for span in demand.reduced_spans(op)) * math.prod(dims) / (SUBLANES * LANES)
        across_lanes = isinstance(op, xla.ReduceOp) and op.shapes[0].rank - 1 in op.dims
        crossings = math.prod(dims) / SUBLANES * chip.xlu_cycles / chip.xlus if across_lanes else 0
        results = len(op.results) * 3 * (math.prod(dims) * ROW_BYTES if across_lanes else result)
        cycles = max(steps, _words_bytes(inputs[0]) / VREG_BYTES) / 2 + crossings + _STAGE_CYCLES
        return _Work(cycles, 0, results + _words_bytes(inputs[0]))
    if isinstance(op, xla.TakeOp):
        rows = math.prod(inputs[0])
        waiting = max(rows / chip.dma_in_flight, 1) * chip.cycles(chip.dma_latency_us)
        return _Work(waiting, 0, 2 * result + 2 * rows * ROW_BYTES)
    if isinstance(op, xla.ReshapeOp) and op.kept_dims is None:
        return _Work(result / VREG_BYTES * bool(dims[-1] % LANES or inputs[0][-1] % LANES), 0, result)
    if isinstance(op, xla.TransposeOp | xla.BroadcastOp | xla.ReshapeOp) and inputs[0][-1:] != dims[-1:]:
        turned = math.prod(inputs[0]) * ROW_BYTES if isinstance(op, xla.BroadcastOp) else result
        made_on_chip = isinstance(op, xla.BroadcastOp) and bool(demand.space.nests)
        return _Work() if made_on_chip else _Work(turned / VREG_BYTES * chip.xlu_cycles, 0, turned)
    return _Work()


def _best_order(demand: Demand, moving: list[tuple[int, list[int]]]) -> tuple[int, tuple[int, ...]]:
    """The least bytes that windows of these sizes and axes move. One that stays put between steps is fetched once."""
    grid, parallel = demand.grid, len(demand.space.dims)

    def traffic(order: tuple[int, ...]) -> int:
        steps, count = {}, 1
        for axis in order:
            steps[axis] = count = count * grid[axis]
        return sum(size * max((steps[axis] for axis in axes), default=1) for size, axes in moving)

    natural = tuple(range(len(grid)))
    candidates = [] if demand.is_split else [axis for axis in range(parallel) if grid[axis] > 1][:-1]
    others = [(*natural[:a], *natural[a + 1 : parallel], a, *natural[parallel:]) for a in candidates]
    return min(((traffic(order), order) for order in (natural, *others)), key=lambda found: found[0])


def estimate(demand: Demand, target: tpu.Target) -> Cost:
    """A double-buffered pipeline: the slower of DMA and compute, plus filling and draining."""
    chip, grid, space = target.chip, demand.grid, demand.space
    steps, parallel = math.prod(grid), math.prod(grid[: len(space.dims)])
    serial = steps // parallel
    vmem, vector, matrix, scalar, moving = 0, 0.0, 0.0, _STEP_CYCLES, []
    for shape, box, written in windows(demand):
        size = block_bytes(shape.with_dims(box_sizes(box)))
        axes = [index.place for index in box_variables(box) if not index.is_dynamic]
        moving.append((size, axes))
        vmem += size * (2 if axes else 1)
        scalar += _WINDOW_CYCLES
        vector += size / VREG_BYTES / (chip.store_slots * serial if written else chip.load_slots)
    for op, box, needed in demand.work:
        work = _work(demand, op, box, needed, target)
        vector += work.vector / (serial if op in space.epilogue else 1)
        matrix, vmem = matrix + work.matrix, vmem + work.vmem_bytes
        if demand.is_split and op in space.heroes:  # each step loads, perhaps rescales, and stores the sums
            vector += _words_bytes(box_sizes(box)) / VREG_BYTES * (3 if space.online else 1)
    traffic, order = _best_order(demand, moving)
    share = 1 if (live := live_steps(demand)) is None else live.mean()
    compute = scalar + share * (max(vector, matrix) + _EXPOSED_SHARE * min(vector, matrix))
    steps_per_core = serial * ceil_div(parallel, target.cores)
    copying = share * traffic / chip.hbm_bytes_per_cycle / steps_per_core
    # A step's fetch starts only as the step before last ends, so only part of one step's copying hides its latency.
    step = max(compute, copying, share * chip.cycles(chip.dma_latency_us) + (copying + compute) / 2)
    exposed = sum(size for size, _ in moving) / chip.hbm_bytes_per_cycle
    return Cost((steps_per_core - 1) * step + compute + exposed, vmem, order)
