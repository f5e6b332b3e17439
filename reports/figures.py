"""The figures of a program that are known while it is compiled."""

from collections.abc import Hashable

from xdsl.dialects.builtin import ModuleOp

from ..dialects import tpu, xla
from ..passes.fusion import cost
from ..passes.machine.blocks import codes_of
from ..passes.partition import estimates
from ..passes.structure import structure_key


def matmul_flops(module: ModuleOp, only_int8: bool = False) -> int:
    """Of the dots and convolutions on the device, with each loop's body counted once."""
    contractions = [op for op in module.walk() if isinstance(op, xla.ContractionOp)]
    contractions = [op for op in contractions if op.shape.kind == "i" or not only_int8]
    return sum(int(estimates.flops(op)) for op in contractions if not isinstance(op.parent_op(), xla.HostOp))


def modelled_microseconds(module: ModuleOp) -> float | None:
    """By the cost model that guides fusion, with each loop's body counted once. None once the module is tiled."""
    if tpu.kernels_of(module) or codes_of(module):
        return None
    target, known, cycles = tpu.target_of(module), dict[Hashable, float](), 0.0
    for fusion in (op for op in module.walk() if isinstance(op, xla.FusionOp)):
        if (key := structure_key(fusion, ("label",), dict.fromkeys(fusion.operands, -1))) not in known:
            known[key] = cost.cycles([op for op in fusion.body.ops if isinstance(op, xla.Op)][:-1], target)
        cycles += known[key]
    return round(cycles / (target.chip.clock_ghz * 1000), 3)
