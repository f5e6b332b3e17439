"""The plans of tiled kernels, from their IR alone, so a kernel may as well be written by hand."""

import math
from dataclasses import replace
from functools import cache
from threading import Lock

import numpy as np
from cachetools import LRUCache, cached
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ..analysis.index_maps import loop_nest
from ..analysis.legality import NESTS
from ..analysis.program import runs_on_scalar_unit
from ..analysis.structure import kernel_key
from ..analysis.takes import taken_bytes
from ..analysis.trip_counts import Repeats
from ..analysis.vmem import words_bytes
from ..analysis.windows import access_in_vmem, slot_bytes
from ..dialects import tpu, xla
from ..dialects.nesting import ops_in
from ..reference.registry import evaluate
from ..support.shapes import I32, Array
from .plan import KernelPlan, WindowPlan, steps_per_core
from .stages import KernelStages
from .step import Block, BlockStore, StepModel

_ASSUMED_TRIPS = 16
"""How often a loop that is not counted is taken to run."""
_MOST_STEPS_FOLLOWED = 1 << 20


class _Steering:
    """Works out conditions and trip counts for all steps at once, as far as they follow from the grid's indices."""

    def __init__(self, kernel: tpu.KernelOp) -> None:
        self.grid, self.known, self.runs = kernel.grid, cache(self._known), cache(self._runs)
        skips = [self.known(op.condition) for op in kernel.body.ops if isinstance(op, tpu.SkipOp)]
        self.live = np.ones([1] * len(self.grid) or 1, bool)
        for skipped in skips:
            self.live = self.live if skipped is None else self.live & ~skipped

    def _known(self, value: SSAValue) -> Array | None:
        op = value.owner
        if isinstance(op, tpu.GridIndexOp) and math.prod(self.grid) <= _MOST_STEPS_FOLLOWED:
            return np.indices(self.grid, I32, sparse=True)[op.axis]
        if isinstance(op, xla.ElementwiseOp | xla.ConstantOp):
            operands = [x for x in map(self.known, op.operands) if x is not None]
            if len(operands) == len(op.operands):
                return evaluate(op, list(np.broadcast_arrays(*operands)))[0]
        return None

    def _runs(self, around: Operation | None) -> Array:
        """How often the ops directly within `around` run in each step."""
        if not isinstance(around, tpu.NestOp):
            return self.live.astype(float)
        count = self.known(around.operands[0]) if around.operands else None
        if count is None:
            count = around.trips or _ASSUMED_TRIPS if isinstance(around, tpu.LoopOp) else 1
        return self.runs(around.parent_op()) * np.maximum(count, 0)


def plan_of_kernel(kernel: tpu.KernelOp, target: tpu.Target) -> KernelPlan:
    """Builds the plan of a tiled kernel. Its arena is an estimate until `tpu-measure-kernels` has run."""
    plan = _plan_of_body(kernel, target)
    arena_bytes = plan.arena_bytes if kernel.arena_bytes < 0 else kernel.arena_bytes
    return replace(plan, arena_bytes=arena_bytes, depth=kernel.depth)


@cached(LRUCache(1 << 10), lambda kernel, target: (kernel_key(kernel), target), Lock())
def _plan_of_body(kernel: tpu.KernelOp, target: tpu.Target) -> KernelPlan:
    """Each pass of planning asks about the same kernels."""
    grid, steps, stages, steering = kernel.grid, math.prod(kernel.grid), KernelStages(kernel), _Steering(kernel)
    arguments: dict[SSAValue, int] = {argument: argument.index for argument in kernel.body.args}
    windows, blocks, stores, gathered, fixed = [], [], [], {}, kernel.lends
    mean_runs = cache(lambda around: float(steering.runs(around).mean()))
    for op in stages.ops:
        runs = mean_runs(op.parent_op())
        if isinstance(op, tpu.WindowOp):
            window = WindowPlan.of(arguments[op.array], op.mode, tpu.layout_of(op.array), op.box, steps, op.period)
            windows.append(window._replace(in_vmem=access_in_vmem(op), bytes=slot_bytes(op) * (op.space == "vmem")))
        elif isinstance(op, tpu.BlockOp):
            fixed += slot_bytes(op) * (op.space == "vmem")
        elif isinstance(op, tpu.WriteOp):
            stores.append(BlockStore(op.value, xla.shape_of(op.value).dims, runs, stages.groups[op][-1]))
        elif isinstance(op, tpu.PutOp):
            gathered[arguments[op.array]] = steps * words_bytes(op.shapes[0].dims)
            blocks.append(Block(op, (), [shape.dims for shape in op.shapes], (), runs))
        elif op.results and not (isinstance(op, tpu.KernelBodyOp) or (kernel.authored and runs_on_scalar_unit(op))):
            nest = loop_nest(op) if isinstance(op, NESTS) else None
            reduced = nest.sizes[nest.kept :] if nest else ()
            read = [op.shape] if isinstance(op, xla.DynamicSliceOp) else op.shapes
            blocks.append(Block(op, op.shape.dims, [shape.dims for shape in read], reduced, runs))
            if isinstance(op, xla.TakeOp) and op.operand in arguments:
                gathered[arguments[op.operand]] = steps * taken_bytes(op, op.shape.dims)
    work, estimate = StepModel(stages, target.chip).price(blocks[::-1], stores, stages.period, kernel.sequential > 0)
    return KernelPlan(
        target.chip,
        steps_per_core(grid, max(len(grid) - kernel.sequential, kernel.split + 1), target.cores),
        windows,
        work,
        estimate,
        fixed,
        live=None if steering.live.all() else steering.live,
        gathered=gathered,
    )


class KernelPlans:
    """The plans of a module's kernels, each worked out when it is first asked for."""

    def __init__(self, module: ModuleOp) -> None:
        self.target, self.kernels = tpu.target_of(module), tpu.kernels_of(module)
        self._known: dict[str, KernelPlan] = {}
        self.repetitions = Repeats(uncounted=_ASSUMED_TRIPS).of

    def of(self, launch: tpu.LaunchOp) -> KernelPlan:
        if launch.kernel not in self._known:
            self._known[launch.kernel] = plan_of_kernel(self.kernels[launch.kernel], self.target)
        return self._known[launch.kernel]

    def cycles(self, launch: tpu.LaunchOp) -> float:
        """The time of one launch, with its arguments where they now lie."""
        return self.of(launch).time(spaces_of(launch)).cycles

    def total_cycles(self, root: Operation) -> float:
        """The time of the launches in `root`, each counted as often as it runs."""
        return sum(self.cycles(launch) * self.repetitions(launch) for launch in ops_in(root, tpu.LaunchOp))


def spaces_of(launch: Operation) -> list[str]:
    return [tpu.storage_of(value).space or "hbm" for value in (*launch.operands, *launch.results)]
