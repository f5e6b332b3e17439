"""The figures of a program that are known while it is compiled."""

from collections.abc import Hashable, Sequence
from itertools import islice
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..dialects import tpu, xla
from ..dialects.locations import positions
from ..passes.fusion import cost
from ..passes.fusion.loops.plan import plan_of
from ..passes.fusion.loops.scan import holds_loop
from ..passes.machine.blocks import codes_of
from ..passes.partition import estimates
from ..passes.structure import fusion_key
from ..passes.trip_counts import Repeats

_MOST_POSITIONS = 16


def kernel_metadata(scheduled: ModuleOp, launches: Sequence[tpu.LaunchOp]) -> dict[str, dict[str, Any]]:
    """For each kernel, what its machine code no longer says. `flops` are those of one launch."""
    launches_of: dict[str, list[tpu.LaunchOp]] = {}
    for launch in launches:
        launches_of.setdefault(launch.kernel, []).append(launch)
    table = {}
    for code in codes_of(scheduled):
        own = launches_of.get(code.symbol, [])
        places = (str(place) for op in (own or [code])[:_MOST_POSITIONS] for place in islice(positions(op.location), 2))
        table[code.symbol] = {
            "labels": list(code.origins or [code.symbol]),
            "positions": list(dict.fromkeys(places))[:_MOST_POSITIONS],
            "flops": own[0].flops if own else 0,
            "spills": code.spills,
        }
    return table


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
        if (key := fusion_key(fusion)) not in known:
            plan = plan_of(fusion, target) if holds_loop(fusion) else None
            ops = [op for op in fusion.body.ops if isinstance(op, xla.Op)][:-1]
            known[key] = plan.cycles if plan else cost.cycles(ops, target)
        cycles += known[key] * repeats.of(fusion)
    return round(cycles / (target.chip.clock_ghz * 1000), 3)
