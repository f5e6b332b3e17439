"""The part of `tpu-tile` that deals with the fusions that hold a loop."""

from collections.abc import Callable, Iterator

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import Rewriter

from ...analysis.loops.axes import Axes
from ...analysis.loops.scan import Refusal, Scan, holds_loop
from ...dialects import tpu, xla
from ...dialects.builder import Builder
from ...dialects.modules import entry_function
from ..fusion.fuse import Fuse
from ..layout.assign import AssignLayouts
from ..remarks import remark
from .draft import Launcher
from .loop_tiles import LoopTiler

LowerBudget = Callable[[xla.FusionOp, tpu.KernelOp, int], int | None]
"""Takes a fusion, its kernel and the planned VMEM. Returns None if it fits, or else a budget for another plan."""


def loop_kernels(ctx: Context, module: ModuleOp, lower_budget: LowerBudget) -> Iterator[tuple[xla.FusionOp, Launcher]]:
    """Builds the loops' kernels. A loop that cannot be one is unfused, and its body is fused like any other."""
    dissolved = False
    for fusion in [op for op in entry_function(module).walk() if isinstance(op, xla.FusionOp) and holds_loop(op)]:
        try:
            tiler = LoopTiler(Axes(Scan(fusion)), tpu.target_of(module))
            cut = tiler.best_of_its_kind()
            while True:
                launcher = tiler.build(cut.tile, cut.chunk)
                if (budget := lower_budget(fusion, launcher.kernel, cut.plan.vmem_bytes)) is None:
                    break
                cut = tiler.best(budget)
        except Refusal as refusal:
            remark(fusion, "missed", f"the loop is not one kernel: {refusal}")
            _dissolve(fusion)
            dissolved = True
            continue
        yield fusion, launcher
    if dissolved:
        AssignLayouts(orders=False).apply(ctx, module)
        Fuse().apply(ctx, module)


def _dissolve(fusion: xla.FusionOp) -> None:
    """Inlines a loop's fusion. Its buffers have the standard layout, so values that have another are copied."""
    builder = Builder.at(fusion)
    operands = [x.copy() if tpu.storage_of(x.value).linear and x.rank > 1 else x for x in builder.wrap(fusion.operands)]
    results = builder.inline(fusion.body, operands)
    for place, old in enumerate(fusion.results):
        if tpu.storage_of(old) != tpu.Storage():
            results[place] = results[place].copy()
            tpu.set_storage(results[place].value, tpu.storage_of(old))
    Rewriter.replace_op(fusion, [], [result.value for result in results])
