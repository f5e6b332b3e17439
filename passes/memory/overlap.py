from dataclasses import dataclass
from itertools import product

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...analysis.aliasing import Buffer, Liveness, in_register
from ...analysis.program import device_ops, is_view
from ...cost import rates
from ...cost.launches import KernelPlans
from ...dialects import tpu, xla
from ...dialects.builder import move_before
from ...dialects.modules import entry_function
from .. import remarks
from .across_trips import move_across_trips
from .assign_buffers import hbm_limit
from .hbm import HbmPlan
from .place import Planner
from .transfers import wait_for


@dataclass(frozen=True)
class OverlapMoves(ModulePass):
    """Lets kernels run during copies to and from the host: a copy starts earlier, and is awaited later.

    That holds its buffer in HBM for longer, so it goes only as far as the limit allows. Needs `tpu-insert-copies`.
    """

    name = "tpu-overlap-moves"
    limit: int = 0
    """The bytes of HBM that the program may use, or 0 for all that the device has."""
    policy: str = "balanced"
    """The policy that `tpu-place-on-chip` uses. With `memory`, the peak may not rise at all."""
    across_trips: bool = True
    """Whether a counted loop may fetch a slice one trip ahead, and send an update one trip late."""
    as_xla: bool = False
    """Whether the later passes will share memory as XLA does."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not _host_copies(op):
            return
        planner = Planner(op, KernelPlans(op), self.policy, self.as_xla)
        needed, limit = planner.plan()[1], hbm_limit(planner.costs.target, self.limit)
        if needed > limit:
            return
        limit, original = needed if self.policy == "memory" else limit, entry_function(op).clone()
        for rotates, share in product(dict.fromkeys([self.across_trips, False]), (0.5, 0)):
            with remarks.tentative() as said:
                if rotates:
                    move_across_trips(Liveness(entry_function(op)), planner.costs)
                for start in _host_copies(op):
                    _sink_views(wait_for(start).result)
                    _lift_free_ops(start)
                plan, needed = planner.plan()
                _Slider(plan, planner.costs, int(share * (limit - needed))).slide(_host_copies(op))
                if planner.plan()[1] <= limit:
                    return
                said.clear()
            Rewriter.replace_op(entry_function(op), original.clone())


def _host_copies(module: ModuleOp) -> list[tpu.StartCopyOp]:
    return [op for op in device_ops(entry_function(module)) if isinstance(op, tpu.StartCopyOp) and op.uses_pcie]


def _sink_views(value: SSAValue) -> None:
    """Moves each view down to its first user, so that it does not ask for the copy before any kernel does."""
    for view in [use.operation for use in value.uses if is_view(use.operation)]:
        _sink_views(result := view.results[0])
        user = view.next_op
        while user and user.next_op and not any(result in inner.operands for inner in user.walk()):
            user = user.next_op
        move_before(view, user or view)


def _lift_free_ops(user: Operation) -> None:
    """Moves the views, constants and scalar arithmetic that an op needs up to their own operands."""
    for value in user.operands:
        op = value.owner
        if not isinstance(op, Operation) or op.parent is not user.parent or op.regions:
            continue
        if is_view(op) or isinstance(op, xla.ConstantOp) or in_register(value):
            _lift_free_ops(op)
            place = op
            while place.prev_op and not any(operand.owner is place.prev_op for operand in op.operands):
                place = place.prev_op
            move_before(op, place)


class _Slider:
    """Moves the two ends of each copy apart, until the kernels between them take as long as the copy."""

    def __init__(self, plan: HbmPlan, costs: KernelPlans, spare: int) -> None:
        self.liveness, self.costs = plan.liveness, costs
        self.load = self.liveness.load([(*self.liveness.reserved(buffer), buffer.bytes) for buffer in plan.buffers])
        self.ceiling = self.load.max() + spare

    def slide(self, starts: list[tpu.StartCopyOp]) -> None:
        needs = self._times_to_hide(starts)
        for group, start in enumerate(starts):
            start.properties["group"] = xla.FieldAttr(group)
            ends, left = [start, wait_for(start)], needs[start]
            # The end that can move without holding more HBM goes first.
            for end in ends if tpu.is_on_host(start.result) else reversed(ends):
                left = self._slide_end(start, end, left)

    def _cycles(self, op: Operation) -> float:
        """The time of the kernels in one run of the op."""
        return self.costs.total_cycles(op) / max(self.costs.repetitions(op), 1)

    def _times_to_hide(self, starts: list[tpu.StartCopyOp]) -> dict[Operation, float]:
        """Returns the cycles that each copy needs. A send also counts the earlier sends, and a fetch the later ones."""
        chip, needs = self.costs.target.chip, dict[Operation, float]()
        for block in dict.fromkeys(start.parent for start in starts if start.parent):
            for to_host in (True, False):
                queue = 0.0
                for op in block.ops if to_host else reversed(block.ops):
                    if isinstance(op, tpu.StartCopyOp) and op.uses_pcie and tpu.is_on_host(op.result) == to_host:
                        queue += rates.pcie(chip, tpu.layout_of(op.part).bytes)
                        needs[op] = queue + rates.dma_latency(chip)
                    elif queue:
                        queue = max(queue - self._cycles(op), 0)
        return needs

    def _slide_end(self, start: tpu.StartCopyOp, end: Operation, left: float) -> float:
        """Moves one end of a copy, and returns the cycles of the copy that no kernel hides yet."""
        is_start, neighbour = end is start, end
        source, destination = self.liveness.of[start.source], self.liveness.of[start.result]
        held = destination if is_start else source
        while left > 0 and (neighbour := neighbour.prev_op if is_start else neighbour.next_op):
            if self._is_in_the_way(neighbour, source, destination) or (is_start and _must_precede(neighbour, start)):
                break
            times = slice(self.liveness.times[neighbour], self.liveness.last_time(neighbour) + 1)
            if held.space != "host" and times.start not in range(*self.liveness.reserved(held)):
                if self.load[times].max() + held.bytes > self.ceiling:
                    break
                self.load[times] += held.bytes
            move_before(end, neighbour if is_start else neighbour.next_op or end)
            left -= self._cycles(neighbour)
            neighbour = end
        return left

    def _is_in_the_way(self, op: Operation, source: Buffer, destination: Buffer) -> bool:
        """Whether a copy must stop at the op. A loop or a branch that uses PCIe itself would have to wait for it."""
        for inner in op.walk():
            sides = (inner.operands, inner.results)
            read, written = ({self.liveness.of.get(value) for value in side} for side in sides)
            is_nested_copy = inner is not op and isinstance(inner, tpu.StartCopyOp) and inner.uses_pcie
            if is_nested_copy or isinstance(inner, xla.HostOp) or destination in read | written or source in written:
                return True
        return op.next_op is None


def _must_precede(op: Operation, start: tpu.StartCopyOp) -> bool:
    """Whether the op must stay before the start. Copies are served in order, so none may overtake a fetch."""
    is_fetch = isinstance(op, tpu.StartCopyOp) and not tpu.is_on_host(op.result)
    return is_fetch or any(operand.owner is op for operand in start.operands)
