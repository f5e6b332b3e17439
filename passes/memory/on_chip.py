"""Shares VMEM between the arrays that stay in it and the kernels that run meanwhile.

A kernel has its windows and its arena at the bottom. Arrays hang from the top, so their places count downwards.
"""

from collections.abc import Iterable

import numpy as np
from xdsl.ir import SSAValue

from ...analysis.aliasing import Buffer, Liveness
from ...analysis.program import is_instant
from ...cost.launches import KernelPlans, spaces_of
from ...dialects import tpu, xla
from ...support.shapes import round_up
from ...targets.chip import ROW_BYTES
from .occupancy import Occupancy
from .xla_sharing import vmem_for_arrays

Uses = list[tuple[tpu.LaunchOp, int]]
"""Launches, each with the place of an argument."""

_TRANSFERS = (tpu.StartCopyOp, tpu.AwaitCopyOp)
_LEAVE_VMEM_ALONE = (xla.CopyOp, xla.ReserveOp, xla.HostOp, xla.ControlFlowOp, xla.YieldOp, *_TRANSFERS)


def bytes_in_vmem(value: SSAValue) -> int:
    return tpu.layout_of(value)._replace(space="vmem").bytes


def roomy(blocks: int, arena: int, target: tpu.Target) -> int:
    """Returns the bytes that a kernel is given when VMEM is plentiful."""
    return round_up(blocks + max(3 * arena, target.vmem_bytes // 8), ROW_BYTES)


class VmemPlan:
    def __init__(self, liveness: Liveness, costs: KernelPlans, as_xla: bool) -> None:
        self.liveness, self.costs, self.capacity = liveness, costs, costs.target.vmem_bytes // ROW_BYTES * ROW_BYTES
        self.spaces = {op: spaces_of(op) for op in liveness.times if isinstance(op, tpu.LaunchOp)}
        self.most = vmem_for_arrays(costs.target) if as_xla else self.capacity
        self.ceilings = np.full(liveness.time + 2, self.most)
        """How far down from the top the arrays may reach, at each time."""
        self.reach = np.zeros(liveness.time + 2, np.int64)
        self.occupancy = Occupancy()
        self.depths: dict[SSAValue, int] = {}
        for op, time in liveness.times.items():
            if isinstance(op, tpu.LaunchOp):
                self._make_room(op)
            elif isinstance(op, tpu.CollectiveOp) and op.vmem:
                self.ceilings[time] = min(self.capacity - op.vmem, self.most)
            elif not (isinstance(op, _LEAVE_VMEM_ALONE) or is_instant(op)):
                self.ceilings[time] = 0
        present = [buffer for buffer in liveness.buffers if buffer.space == "vmem"]
        top = max((buffer.offset + buffer.bytes for buffer in present), default=0)
        for buffer in present:
            self.add(buffer.values, buffer.start, buffer.end, top - buffer.offset - buffer.bytes)

    def _needs(self, launch: tpu.LaunchOp) -> tuple[int, int]:
        """Returns the bytes that a launch needs for its blocks and for its arena."""
        plan = self.costs.of(launch)
        return plan.block_bytes(self.spaces[launch]), plan.arena_bytes

    def _make_room(self, launch: tpu.LaunchOp) -> None:
        self.ceilings[self.liveness.times[launch]] = min(self.capacity - sum(self._needs(launch)), self.most)

    def move(self, uses: Uses, space: str) -> None:
        """Moves arguments to a memory. A window that is used in place needs no block, which leaves more for arrays."""
        for launch, place in uses:
            self.spaces[launch][place] = space
            self._make_room(launch)

    def gain(self, uses: Uses, space: str) -> float:
        """The cycles that kernels would save if they found these arguments in that memory."""
        changed: dict[tpu.LaunchOp, list[str]] = {}
        for launch, place in uses:
            changed.setdefault(launch, list(self.spaces[launch]))[place] = space
        return sum(
            self.costs.repetitions(op)
            * (self.costs.of(op).time(self.spaces[op]).cycles - self.costs.of(op).time(spaces).cycles)
            for op, spaces in changed.items()
        )

    def ceiling(self, start: int, end: int) -> int:
        return int(self.ceilings[start:end].min())

    def find(self, start: int, end: int, size: int) -> int | None:
        return self.occupancy.lowest(start, end, size, self.ceiling(start, end))

    def add(self, values: Iterable[SSAValue], start: int, end: int, depth: int) -> int:
        """Places the values at that depth, and returns the number of their entry in `occupancy`."""
        values = list(values)
        size = bytes_in_vmem(values[0])
        self.depths.update(dict.fromkeys(values, depth + size))
        self.reach[start:end] = np.maximum(self.reach[start:end], depth + size)
        return self.occupancy.add(start, end, depth, size)

    def commit(self) -> None:
        """Writes the places into the types. The top is no higher than it need be."""
        target, times = self.costs.target, self.liveness.times
        crowded = [op for op in self.spaces if self.reach[times[op]]]
        needs = [int(self.reach[times[op]]) + roomy(*self._needs(op), target) for op in crowded]
        collectives = (op for op in times if isinstance(op, tpu.CollectiveOp) and self.reach[times[op]])
        needs += [int(self.reach[times[op]]) + op.vmem for op in collectives]
        top = min(self.capacity, max([int(self.reach.max()), *needs]))
        for value, depth in self.depths.items():
            tpu.set_storage(value, tpu.storage_of(value)._replace(space="vmem", offset=top - depth))


def launch_uses(liveness: Liveness) -> dict[Buffer, Uses]:
    uses: dict[Buffer, Uses] = {buffer: [] for buffer in liveness.buffers}
    for op in liveness.times:
        if isinstance(op, tpu.LaunchOp):
            for place, value in enumerate((*op.operands, *op.results)):
                if value in liveness.of:
                    uses[liveness.of[value]].append((op, place))
    return uses


def can_be_on_chip(value: SSAValue) -> bool:
    """Whether a value may stay on the chip. Scalars are loaded from HBM, and no element there exceeds a word."""
    shape = xla.shape_of(value)
    ops = (value.owner, *(use.operation for use in value.uses))
    is_pinned = any(isinstance(op, tpu.LaunchOp) and op.authored for op in ops)
    return shape.size > 0 and shape.bits <= 32 and not (tpu.is_scalar(shape) or is_pinned)
