"""What a fusion saves. A roofline ranks the candidates; trial tiling settles those that it cannot judge."""

import math
from collections.abc import Collection, Hashable, Iterable, Sequence

from xdsl.ir import SSAValue

from ...dialects import tpu, xla
from ...targets.chip import LANES, SUBLANES
from ..structure import structure_key
from .demand import Untileable
from .groups import Group
from .space import Space
from .step_cost import vector_slots
from .tile_sizes import choose_tile, cost_of

_VISIBLE_SHARE = 0.5
"""Of vector work, what the roofline takes not to hide behind DMA."""


class Costs:
    """In cycles. It remembers trials by structure, so that repeated layers share them."""

    def __init__(self, target: tpu.Target) -> None:
        self.target, chip = target, target.chip
        self._launch = chip.cycles(chip.launch_us + 2 * chip.dma_latency_us)
        self._bytes: dict[SSAValue, int] = {}
        self._work: dict[xla.Op, float] = {}
        self._rooflines: dict[Group, float] = {}
        self._kinds: dict[xla.Op, int] = {}
        self._numbers: dict[Hashable, int] = {}
        self._trials: dict[Hashable, float | str] = {}

    def roofline(self, group: Group) -> float:
        if group not in self._rooflines:
            self._rooflines[group] = self.of_ops(group.ops, group.inputs, group.outputs)
        return self._rooflines[group]

    def of_ops(self, ops: Sequence[xla.Op], inputs: Collection[SSAValue], outputs: Iterable[SSAValue]) -> float:
        """Leaves out the matrix unit, whose work no grouping changes."""
        read = dict.fromkeys(inputs, 0.0)
        for op in ops:
            is_partial = isinstance(op, xla.SliceOp | xla.DynamicSliceOp | xla.TakeOp)
            for value in op.operands:
                if value in read:
                    read[value] += op.shape.size / max(op.shapes[0].size, 1) if is_partial else 1
        traffic = sum(self.bytes(value) * min(share, 1) for value, share in read.items()) + sum(
            map(self.bytes, outputs)
        )
        return self._launch + traffic / self.target.chip.hbm_bytes_per_cycle + sum(map(self._vector_cycles, ops))

    def bytes(self, value: SSAValue) -> int:
        if value not in self._bytes:
            self._bytes[value] = tpu.layout_of(value).bytes
        return self._bytes[value]

    def _vector_cycles(self, op: xla.Op) -> float:
        if op not in self._work:
            slots = math.ceil(op.shape.size / (SUBLANES * LANES)) * vector_slots(op)
            self._work[op] = _VISIBLE_SHARE * slots / self.target.chip.vector_slots / self.target.cores
        return self._work[op]

    def trial(self, group: Group) -> float | str:
        """With the best tiles, or else why there are none."""
        ops = group.kernel_ops
        numbers: dict[SSAValue, int] = {}
        key = (
            *[
                (self._kind(op), *[numbers.setdefault(v, len(numbers)) for v in (*op.operands, *op.results)])
                for op in ops
            ],
            *[numbers[value] for value in group.outputs],
        )
        if key not in self._trials:
            self._trials[key] = self._tiled(group)
        return self._trials[key]

    def _kind(self, op: xla.Op) -> int:
        if op not in self._kinds:
            key = structure_key(op, ("match", "value"), dict.fromkeys(op.operands, -1)), tuple(op.shapes)
            self._kinds[op] = self._numbers.setdefault(key, len(self._numbers))
        return self._kinds[op]

    def _tiled(self, group: Group) -> float | str:
        try:
            space = Space(group.kernel_ops, group.outputs, [*group.inputs, *(op.result for op in group.views)])
        except Untileable as error:
            return error.message
        if (tile := choose_tile(space, self.target)) is None:
            return f"no tile of the fused kernel fits in {self.target.vmem_bytes} bytes of VMEM"
        return self._launch + cost_of(space, tile, self.target).cycles


def cycles(ops: Sequence[xla.Op], target: tpu.Target) -> float:
    """Of `ops` as one kernel, by the roofline."""
    inside = set(ops)
    inputs = {value: None for op in ops for value in op.operands if value.owner not in inside}
    outputs = [v for op in ops for v in op.results if any(use.operation not in inside for use in v.uses)]
    chip, products = target.chip, sum(map(_products, ops))
    matrix = chip.cycles(2e6 * products / chip.peak_flops / target.cores)
    return max(Costs(target).of_ops(ops, inputs, outputs), matrix)


def _products(op: xla.Op) -> int:
    if isinstance(op, xla.DotOp):
        return op.shape.size * math.prod(op.shapes[0].dims[d] for d in op.lhs_contract)
    return op.shape.size * math.prod(op.shapes[1].dims[:-1]) if isinstance(op, xla.ConvolutionOp) else 0


def saving(ops: Sequence[xla.Op], target: tpu.Target) -> float:
    """The cycles saved by running `ops` as one kernel rather than one each."""
    return sum(cycles([op], target) for op in ops) - cycles(ops, target)
