"""The figures of a program that are known while it is compiled."""

from collections.abc import Hashable

from xdsl.dialects.builtin import ModuleOp

from ..dialects import tpu, xla
from ..passes.fusion import cost
from ..passes.fusion.loops.plan import plan_of
from ..passes.fusion.loops.scan import holds_loop
from ..passes.machine.blocks import codes_of
from ..passes.partition import estimates
from ..passes.structure import structure_key
from ..passes.trip_counts import Repeats


def matmul_flops(module: ModuleOp, only_int8: bool = False) -> int:
    """Of the dots and convolutions on the device, with the body of a counted loop once for each trip."""
    contractions = [op for op in module.walk() if isinstance(op, xla.ContractionOp)]
    contractions = [op for op in contractions if op.shape.kind == "i" or not only_int8]
    on_device, repeats = [op for op in contractions if not isinstance(op.parent_op(), xla.HostOp)], Repeats()
    return sum(int(estimates.flops(op)) * repeats.of(op) for op in on_device)


def modelled_microseconds(module: ModuleOp) -> float | None:
    """By the cost model that guides fusion, with loops counted likewise. None once the module is tiled."""
    if tpu.kernels_of(module) or codes_of(module):
        return None
    target, known, cycles = tpu.target_of(module), dict[Hashable, float](), 0.0
    repeats = Repeats()
    for fusion in (op for op in module.walk() if isinstance(op, xla.FusionOp)):
        if (key := structure_key(fusion, ("label",), dict.fromkeys(fusion.operands, -1))) not in known:
            plan = plan_of(fusion, target) if holds_loop(fusion) else None
            ops = [op for op in fusion.body.ops if isinstance(op, xla.Op)][:-1]
            known[key] = plan.cycles if plan else cost.cycles(ops, target)
        cycles += known[key] * repeats.of(fusion)
    return round(cycles / (target.chip.clock_ghz * 1000), 3)
