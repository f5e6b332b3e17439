"""The one table of passes and stages."""

from collections.abc import Callable
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ..dialects import tpu, xla
from ..dialects.modules import new_context
from ..support.errors import Error
from .checkers.buffers import CheckBuffers
from .codegen.lower import Lower
from .codegen.math import ExpandMath
from .fusion.fuse import Fuse
from .fusion.legality import needs_kernel
from .fusion.merge_kernels import MergeKernels
from .fusion.print_cost import PrintCost
from .fusion.reorder import ReorderTemporaries
from .fusion.sparsity import FindSparsity
from .fusion.tile import Tile
from .fusion.unfuse import Unfuse
from .graph.cse import EliminateCommonSubexpressions
from .graph.dead_code import RemoveDeadCode
from .graph.device_check import CheckDevice
from .graph.expand import Expand
from .graph.fold import FoldConstants
from .graph.hoist import HoistInvariants
from .graph.inline import Inline
from .graph.layouts import AssignLayouts
from .graph.precision import SetPrecision
from .graph.simplify import Simplify
from .graph.types import LegalizeTypes
from .machine.allocate import AllocateRegisters
from .machine.blocks import codes_of
from .machine.printers import PrintCriticalPath, PrintDependences, PrintLiveness, PrintPressure
from .machine.schedule import Schedule
from .memory.assign_buffers import AssignBuffers, PrintBufferLiveness
from .memory.copies import InsertCopies
from .memory.fit import FitInHbm
from .memory.order import OrderKernels
from .memory.place import PlaceOnChip
from .memory.prefetch import Prefetch
from .options import Options
from .partition import Partition
from .patterns import MatchPatterns
from .program import is_view

STAGES = ("imported", "optimized", "tiled", "planned", "lowered", "scheduled")


def _partition(options: Options) -> dict[str, Any]:
    strategy = "dp" if options.partition == "auto" else options.partition
    return {"strategy": strategy, "host_gflops": options.host_gflops, "host_gb_per_s": options.host_gb_per_s}


def _schedule(options: Options) -> dict[str, Any]:
    by_level = "critical-path" if options.opt_level else "list"
    return {"strategy": by_level if options.schedule == "auto" else options.schedule}


def _fit(options: Options) -> dict[str, Any]:
    return {"limit": options.hbm_limit or 0, "policy": options.memory_policy}


def _assign_buffers(options: Options) -> dict[str, Any]:
    reuse = options.opt_level > 0 and options.memory_optimization
    depth = options.buffering_depth or (0 if options.opt_level > 1 and options.pipelining else 2)
    return {"reuse": reuse, "limit": options.hbm_limit or 0, "depth": depth}


class Step(NamedTuple):
    stage: str
    """The stage that the pass helps to reach."""
    kind: type[ModulePass]
    level: int = 0
    """The lowest opt_level that runs it."""
    options: Callable[[Options], dict | None] = lambda _: {}
    """None leaves the pass out."""
    switch: str | None = None
    """The field of `Options` that must be true for the pass to run."""

    def configured(self, options: Options) -> ModulePass | None:
        if options.opt_level < self.level or (self.switch and not getattr(options, self.switch)):
            return None
        given = self.options(options)
        return None if given is None else self.kind(**given)


PIPELINE = (
    Step("optimized", Inline),
    Step(
        "optimized",
        SetPrecision,
        options=lambda o: None if o.matmul_precision == "default" else {"precision": o.matmul_precision},
    ),
    Step("optimized", HoistInvariants, level=2),
    Step("optimized", FoldConstants, level=1),
    Step("optimized", Simplify, level=1),
    Step("optimized", Partition, options=_partition),
    Step("optimized", Expand),
    Step("optimized", LegalizeTypes),
    Step("optimized", FoldConstants, level=1),
    Step("optimized", Simplify, level=1),
    Step("optimized", EliminateCommonSubexpressions, level=1),
    Step("optimized", CheckDevice),
    Step("optimized", MatchPatterns, level=1, options=lambda o: vars(o.pattern_selection()), switch="fusion"),
    Step("optimized", AssignLayouts, options=lambda o: {"orders": o.opt_level > 0 and o.layout_optimization}),
    Step("optimized", Fuse, options=lambda o: {"producers": o.opt_level > 0 and o.fusion}),
    Step("optimized", ReorderTemporaries, level=1, switch="layout_optimization"),
    Step("optimized", FindSparsity, level=2, options=lambda o: {"fast_math": o.fast_math}, switch="sparsity"),
    Step("tiled", Tile),
    Step("tiled", MergeKernels),
    Step("planned", OrderKernels, level=1, switch="memory_optimization"),
    Step("planned", InsertCopies),
    Step("planned", FitInHbm, level=1, options=_fit, switch="memory_optimization"),
    Step("planned", PlaceOnChip, level=1, options=lambda o: {"policy": o.memory_policy}, switch="memory_optimization"),
    Step("planned", AssignBuffers, options=_assign_buffers),
    Step("planned", Prefetch, level=2, options=lambda o: {"depth": o.prefetch_depth}, switch="pipelining"),
    Step("lowered", ExpandMath),
    Step("lowered", EliminateCommonSubexpressions, level=1),
    Step("lowered", Lower),
    Step("scheduled", Schedule, level=2, options=_schedule),
    Step("scheduled", AllocateRegisters),
    Step("scheduled", Schedule, options=_schedule),
)
_ON_REQUEST = (
    RemoveDeadCode,
    Unfuse,
    CheckBuffers,
    PrintCost,
    PrintBufferLiveness,
    PrintDependences,
    PrintCriticalPath,
    PrintLiveness,
    PrintPressure,
)

PASSES: dict[str, type[ModulePass]] = {kind.name: kind for kind in (*(step.kind for step in PIPELINE), *_ON_REQUEST)}


def passes_for(stage: str, options: Options) -> list[ModulePass]:
    """Those that lead from the stage before to this one."""
    return [found for step in PIPELINE if step.stage == stage and (found := step.configured(options))]


def stage_of(module: ModuleOp) -> str:
    """The last stage that the module has reached in full, by its content."""
    if codes := codes_of(module):
        bundled = not any(isinstance(op, tpu.InstructionOp) for code in codes for op in code.body.ops)
        physical = not any(
            r.virtual for code in codes for op in code.instruction_ops() for r in op.instruction.registers
        )
        return "scheduled" if bundled and physical else "lowered"
    graph = [inner for op in module.ops if not isinstance(op, tpu.KernelOp) for inner in op.walk()]
    if any(tpu.storage_of(operand).space for op in graph for operand in op.operands):
        return "planned"
    fused = any(isinstance(op, xla.FusionOp) for op in graph)
    if not (fused or tpu.kernels_of(module)) or any(
        needs_kernel(op) and not is_view(op) for op in _outside_fusions(graph)
    ):
        return "imported"
    return "optimized" if fused else "tiled"


def is_ready_for_tiling(module: ModuleOp) -> bool:
    """Whether fused IR needs none of the passes that come before fusion, which a user may have left out."""
    context, trial = new_context(), module.clone()
    RemoveDeadCode().apply(context, trial)
    before = [op.name for op in trial.walk()]
    try:
        for step in (Inline(), Partition(), Expand(), LegalizeTypes(), CheckDevice()):
            step.apply(context, trial)
    except Error:
        return False
    return before == [op.name for op in trial.walk()]


def _outside_fusions(ops: list[Operation]) -> list[Operation]:
    around = (FuncOp, xla.WhileOp, xla.CaseOp)
    return [op for op in ops if isinstance(op.parent_op(), around) and not isinstance(op, xla.CopyOp)]
