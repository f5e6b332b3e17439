"""The cycles that one grid step computes for, and the VMEM that its temporaries take."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ...dialects import tpu, xla
from ...dialects.tpu import Box
from ...dialects.tpu.box import box_sizes
from ...support.shapes import F32, I8, ceil_div
from ...targets.chip import LANES, ROW_BYTES, SUBLANES, VREG_BYTES, Chip
from ..matmul_cost import Product, plan_product
from .demand import Demand
from .space import Space

PASSES = {"default": 1, "high": 3, "highest": 6}
_STAGE_CYCLES = 170
"""To fill and drain the loops of a matmul or a reduction."""
_SLOTS = {
    **dict.fromkeys((xla.ConvertOp, xla.CopyOp, xla.BitcastOp), 0.25),
    **dict.fromkeys((xla.ExponentialOp, xla.LogOp, xla.TanhOp, xla.RsqrtOp, xla.ReciprocalOp), 6),
    **dict.fromkeys((xla.DivideOp, xla.LogisticOp, xla.SqrtOp), 8),
    **dict.fromkeys((xla.ErfOp, xla.ErfcOp, xla.LogPlusOneOp, xla.ExponentialMinusOneOp), 14),
    **dict.fromkeys((xla.SineOp, xla.CosineOp, xla.TanOp, xla.PowerOp, xla.RemainderOp, xla.ErfInvOp), 40),
}
_EPILOGUE = 2
"""Beside 0 and 1, the operands, a place where ops can ride along with a matmul."""


class Work(NamedTuple):
    cycles: float = 0
    vmem_bytes: int = 0


def vector_slots(op: Operation) -> float:
    """Roughly, for each register of the result."""
    if isinstance(op, xla.DivideOp) and isinstance(op.operands[1].owner, xla.ConstantOp | xla.BroadcastOp):
        return 1.5
    if isinstance(op, xla.PadOp | xla.ConcatenateOp):
        return 2
    return _SLOTS.get(type(op), 1) if isinstance(op, xla.ElementwiseOp) else 0


def _words_bytes(dims: Sequence[int]) -> int:
    """Of a block that has been widened to 32 bits."""
    return math.prod(dims[:-1]) * ceil_div(dims[-1] if dims else 1, LANES) * ROW_BYTES


def _registers(dims: Sequence[int]) -> float:
    return max(_words_bytes(dims) / VREG_BYTES, 1)


def _lane_dim(value: SSAValue, space: Space) -> int:
    """The dimension that comes on the lanes."""
    op = value.owner
    if value not in space.inputs and isinstance(op, xla.TransposeOp):
        return op.dims.index(_lane_dim(op.operand, space))
    return xla.shape_of(value).rank - 1


class StepCost:
    """Finds once which ops hide behind a matmul: those on its results as they are popped, or on an operand."""

    def __init__(self, space: Space, target: tpu.Target) -> None:
        self.space, self.chip = space, target.chip
        self.slots = {op: vector_slots(op) for op in space.ops}
        self.carriers: dict[object, tuple[xla.Op, int]] = {}
        after_reduction: set[object] = set()
        for op in space.ops:
            makers = [operand.owner for operand in op.operands if operand not in space.inputs]
            if isinstance(op, xla.ContractionOp):
                self.carriers[op] = op, _EPILOGUE
            elif not isinstance(op, xla.ElementwiseOp | xla.ReduceOp) or after_reduction.intersection(makers):
                after_reduction.update([op] * bool(after_reduction.intersection(makers)))
            else:
                if found := [self.carriers[maker] for maker in makers if maker in self.carriers]:
                    self.carriers[op] = found[-1]
                after_reduction.update([op] * isinstance(op, xla.ReduceOp))
        self.pushed: dict[object, tuple[xla.Op, int]] = {}
        for op in reversed(space.ops):
            for place, operand in enumerate(op.operands):
                maker = operand.owner
                if isinstance(maker, xla.ElementwiseOp | xla.TransposeOp) and maker not in self.carriers:
                    if isinstance(op, xla.DotOp):
                        self.pushed[maker] = op, place
                    elif op in self.pushed:
                        self.pushed[maker] = self.pushed[op]

    def of(self, demand: Demand, serial_steps: int) -> Work:
        """The epilogue's share is spread over the `serial_steps`."""
        chip, space, cycles, vmem = self.chip, self.space, 0.0, 0
        riding: dict[tuple[xla.Op, int], float] = defaultdict(float)
        for op, box, needed in demand.work:
            once = serial_steps if op in space.epilogue else 1
            carrier = self.pushed.get(op) or (self.carriers.get(op) if once == 1 else None)
            if carrier and self.slots[op]:
                riding[carrier] += self.slots[op] / chip.vector_slots
            elif self.slots[op]:
                cycles += _registers(box_sizes(box)) * self.slots[op] / chip.vector_slots / once
            elif not isinstance(op, xla.ContractionOp | xla.ConstantOp):
                work = self._movement(demand, op, box, needed)
                cycles, vmem = cycles + work.cycles / once, vmem + work.vmem_bytes
        for op, box, needed in demand.work:
            if isinstance(op, xla.ContractionOp):
                work = self._contraction(demand, op, box, needed, [riding[op, place] for place in range(3)])
                cycles, vmem = cycles + work.cycles, vmem + work.vmem_bytes
        return Work(cycles, vmem)

    def _contraction(
        self, demand: Demand, op: xla.ContractionOp, box: Box, needed: list[Box | None], riding: list[float]
    ) -> Work:
        chip, dims, nest = self.chip, box_sizes(box), self.space.nests[op]
        inputs = [box_sizes(operand or ()) for operand in needed]
        reduced = [span.size for span in demand.reduced_spans(op)] or [1]
        deepest = max(range(len(reduced)), key=lambda n: (not nest.slides(nest.kept + n), reduced[n], n))
        free = [[d for d in range(len(dims)) if nest.dim_of(d, 1 - side) is None] for side in (0, 1)]
        lhs = int(isinstance(op, xla.DotOp) and not free[1] and bool(free[0]))
        column = max(free[1 - lhs], key=lambda d: (dims[d] > 1, d), default=None)
        on_lanes = [
            nest.dim_of(nest.kept + deepest, side) == _lane_dim(op.operands[side], self.space) for side in (0, 1)
        ]
        passes = PASSES[op.precision] if op.shapes[0].dtype == F32 else 1
        width, cycles, vmem = 1 if column is None else dims[column], _STAGE_CYCLES, _words_bytes(dims)
        prologues = [riding[lhs], riding[1 - lhs]]
        for side, is_repeated in enumerate(
            (width > chip.mxu_side * chip.mxus, math.prod(dims) // width > chip.mxu_side)
        ):
            if prologues[side] > 0.5 and is_repeated:  # so it is stored first
                block = inputs[side ^ lhs]
                cycles, vmem = cycles + _registers(block) * max(prologues[side], 1), vmem + _words_bytes(block)
                prologues[side] = 0
        if not on_lanes[lhs] and reduced[deepest] > 1:
            cycles += _registers(inputs[lhs]) * chip.xlu_cycles / chip.xlus
            vmem += 2 * _words_bytes(inputs[lhs])
        if passes > 1:
            cycles, vmem = cycles + 4 * sum(map(_registers, inputs)), vmem + 4 * sum(map(_words_bytes, inputs))
        is_summed = demand.is_split and op in self.space.heroes
        product = Product(
            rows=tuple(sorted(dims[d] for d in free[lhs])) or (1,),
            depth=reduced[deepest],
            columns=width,
            batches=tuple(n for d, n in enumerate(dims) if d not in free[lhs] and d != column and n > 1),
            taps=passes * math.prod(reduced) // reduced[deepest],
            transposed=on_lanes[1 - lhs],
            on_bytes=op.shapes[0].dtype == I8,
            prologues=(prologues[0], prologues[1]),
            epilogue=max(riding[_EPILOGUE] + 1 / chip.vector_slots, 1 if is_summed else 0.5),
            may_repeat=not is_summed,
        )
        return Work(cycles + plan_product(product, chip).cycles, vmem)

    def _movement(self, demand: Demand, op: xla.Op, box: Box, needed: list[Box | None]) -> Work:
        chip, dims = self.chip, box_sizes(box)
        inputs = [box_sizes(operand) for operand in needed if operand is not None]
        result = _words_bytes(dims)
        if isinstance(op, xla.ReductionOp):
            return self._reduction(demand, op, dims, inputs[0], chip)
        if isinstance(op, xla.TakeOp):
            rows = math.prod(inputs[0])
            waiting = max(rows / chip.dma_in_flight, 1) * chip.cycles(chip.dma_latency_us)
            return Work(waiting, 2 * result + 2 * rows * ROW_BYTES)
        if isinstance(op, xla.ReshapeOp) and op.kept_dims is None:
            is_rotated = dims[-1] != inputs[0][-1] and (dims[-1] % LANES or inputs[0][-1] % LANES)
            return Work(_registers(dims) * chip.xlu_cycles / chip.xlus / 2, result) if is_rotated else Work()
        if isinstance(op, xla.TransposeOp | xla.BroadcastOp | xla.ReshapeOp) and inputs[0][-1:] != dims[-1:]:
            turned = math.prod(inputs[0]) * ROW_BYTES if isinstance(op, xla.BroadcastOp) else result
            is_free = op in self.pushed or (isinstance(op, xla.BroadcastOp) and op.operand not in self.space.inputs)
            return Work() if is_free else Work(turned / VREG_BYTES * chip.xlu_cycles / chip.xlus, turned)
        return Work()

    def _reduction(
        self, demand: Demand, op: xla.ReductionOp, dims: Sequence[int], block: Sequence[int], chip: Chip
    ) -> Work:
        steps = math.prod(span.size for span in demand.reduced_spans(op)) * math.prod(dims) / (SUBLANES * LANES)
        across_lanes = isinstance(op, xla.ReduceOp) and op.shapes[0].rank - 1 in op.dims
        rides = across_lanes and (op in self.carriers or op.inputs[0].owner in self.pushed)
        sweep = 0 if rides else max(steps, _registers(block)) * len(op.results) * 0.6
        # Each register of rows crosses the lanes, and then goes through a few short sweeps.
        crossings = math.prod(dims) / SUBLANES * (chip.xlu_cycles / chip.xlus + 2 + 4 * demand.is_split) * across_lanes
        results = len(op.results) * 3 * (math.prod(dims) * ROW_BYTES if across_lanes else _words_bytes(dims))
        return Work(sweep + crossings + _STAGE_CYCLES, results + (0 if rides else _words_bytes(block)))
