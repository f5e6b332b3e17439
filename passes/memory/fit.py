from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...analysis.aliasing import Liveness
from ...cost.launches import KernelPlans
from ...dialects.modules import entry_function
from .. import remarks
from .assign_buffers import hbm_limit
from .hoist import hoist_readers
from .narrow import KernelParts
from .offload import offload
from .place import Planner
from .policy import policy_named
from .rematerialize import Rematerializer, idle_buffers

_MOST_ROUNDS, _MOST_OPTIONAL_ROUNDS = 200, 16
_PATIENCE = 10
"""After this many rounds without progress, recomputing is assumed to go in circles."""
_LEAST_STEP = 0.02
_OPTIONAL_STEP = 0.2
"""Once the limit is met, each further round aims to free this share of the temporaries' bytes."""


@dataclass(frozen=True)
class FitInHbm(ModulePass):
    """Lowers the peak in HBM until the program fits: by computing values again, and then by parking them on the host.

    A last reader runs earlier if it can, and a fused kernel runs again only in the part that is needed.
    It plans as `tpu-place-on-chip` and `tpu-assign-buffers{reuse}` will, so it does no more than they need. A
    program that cannot fit is left as small as it can be made, and the latter says why. Needs `tpu-insert-copies`.
    """

    name = "tpu-fit-in-hbm"
    limit: int = 0
    """The bytes of HBM that the program may use, or 0 for all that the chip has."""
    policy: str = "balanced"
    """With `memory`, values are computed again even when the program fits, if that is cheap."""
    rematerialize: bool = True
    offload: bool = True
    as_xla: bool = False
    """Whether the later passes will share memory as XLA does."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        function, costs = entry_function(op), KernelPlans(op)
        limit, share = hbm_limit(costs.target, self.limit), policy_named(self.policy).recomputing
        if not share and sum(buffer.bytes for buffer in Liveness(function).buffers) <= limit:
            return
        planner = Planner(op, costs, self.policy, self.as_xla)
        plan, needed = planner.plan()
        if plan.fixed_bytes > costs.target.hbm_bytes or (needed <= limit and not share):
            return
        parts = KernelParts(op, costs)
        self._fit(planner, parts, limit, share, plan.fixed_bytes)
        parts.erase_unlaunched()

    def _fit(self, planner: Planner, parts: KernelParts, limit: int, share: float, fixed_bytes: int) -> None:
        original = entry_function(planner.module).clone()

        def attempt(way: _Way, until: int) -> int:
            """Returns the lowest need that any step reached, and undoes its work if that is above `until`."""
            with remarks.tentative() as said:
                least = _squeeze(planner, parts, way, until)
                if least > until:
                    said.clear()
                    Rewriter.replace_op(entry_function(planner.module), original.clone())
            return least

        gentle = _Way(limit, self.rematerialize, self.offload, share)
        if fixed_bytes <= limit and attempt(gentle, limit) <= limit:
            return
        # These ways take the same steps whatever the limit, so each also meets any limit that it is seen to reach.
        reached: dict[_Way, int] = {}
        for way in dict.fromkeys([_Way(0, self.rematerialize, self.offload), _Way(0, False, self.offload)]):
            reached[way] = attempt(way, limit)
            if reached[way] <= limit:
                return
        best = min(reached, key=reached.__getitem__)
        attempt(best, reached[best])


class _Way(NamedTuple):
    """How to lower the peak."""

    goal: int
    """Each step tries to free the bytes above this goal."""
    rematerialize: bool
    offload: bool
    share: float = 0
    """The part of the program's time that may go into recomputing once the limit is met."""


def _squeeze(planner: Planner, parts: KernelParts, way: _Way, limit: int) -> int:
    """Takes steps until the limit is met or none is left, and returns the lowest need that any of them reached."""
    allowance = way.share * planner.costs.total_cycles(entry_function(planner.module))
    again = Rematerializer(parts)
    plan, needed = planner.plan()
    least, best_peak, progressed_at = needed, plan.peak(), 0
    for number in range(_MOST_ROUNDS):
        if not (temporaries := needed - plan.fixed_bytes):
            break
        idle = idle_buffers(plan, plan.busiest_time())
        if needed > limit:
            wanted = max(needed - way.goal, int(temporaries * _LEAST_STEP))
            recomputes = way.rematerialize and number - progressed_at < _PATIENCE
            helped = recomputes and (hoist_readers(plan.liveness, idle) or again.lower_peak(plan, idle, wanted, None))
            helped = helped or (way.offload and offload(idle, wanted))
        else:
            optional = way.rematerialize and number < _MOST_OPTIONAL_ROUNDS and allowance > again.cycles
            helped = optional and again.lower_peak(plan, idle, int(temporaries * _OPTIONAL_STEP), allowance)
        if not helped:
            break
        plan, needed = planner.plan()
        if (peak := plan.peak()) < best_peak:
            best_peak, progressed_at = peak, number
        least = needed if way.share else min(least, needed)  # an optional step may lose a limit that was met
    return least
