from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import tpu
from ...dialects.modules import entry_function
from .. import remarks
from .aliasing import Liveness
from .assign_buffers import hbm_limit
from .costs import Costs, spaces_of
from .hbm import HbmPlan
from .offload import Offloader
from .place import Placement
from .policy import policy_named
from .rematerialize import Rematerializer, idle_buffers

_MOST_ROUNDS, _MOST_OPTIONAL_ROUNDS = 200, 16
_LEAST_STEP = 0.02
_OPTIONAL_STEP = 0.2
"""Of the temporaries: what one round removes at least, when there is a limit to meet and when there is none."""


@dataclass(frozen=True)
class FitInHbm(ModulePass):
    """Lowers the peak in HBM until the program fits: by computing values again, and then by parking them on the host.

    It plans as `tpu-place-on-chip` and `tpu-assign-buffers{reuse}` will, so it does no more than they need. If the
    program still does not fit, the latter says why. Needs `tpu-insert-copies`.
    """

    name = "tpu-fit-in-hbm"
    limit: int = 0
    """In bytes; 0 for the chip's."""
    policy: str = "balanced"
    """With `memory`, values are computed again even when the program fits, if that is cheap."""
    rematerialize: bool = True
    offload: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        function, costs = entry_function(op), Costs(op)
        limit, share = hbm_limit(costs.target, self.limit), policy_named(self.policy).recomputing
        if not share and sum(buffer.bytes for buffer in Liveness(function).buffers) <= limit:
            return
        with remarks.tentative() as said:
            if (untouched := self._squeeze(op, costs, limit, limit, share)) is None:
                return
            said.clear()
        # Where the steps lead depends on their goal. Those towards 0 are the same for every limit, so they also
        # fit the program into whatever the error then says that it needs.
        Rewriter.replace_op(function, untouched)
        self._squeeze(op, costs, limit, 0, 0)

    def _squeeze(self, module: ModuleOp, costs: Costs, limit: int, goal: int, share: float) -> FuncOp | None:
        """Takes steps towards the goal until the limit is met. If those fail, gives the function as it was before."""
        function = entry_function(module)

        def planned() -> tuple[HbmPlan, int]:
            liveness = Liveness(function)
            plan = HbmPlan(liveness, costs.kernels, True, Placement(module, liveness, costs, self.policy).on_chip)
            return plan, plan.pack()

        launches = [inner for inner in function.walk() if isinstance(inner, tpu.LaunchOp)]
        allowance = share * sum(costs.repetitions(x) * costs.of(x).time(spaces_of(x)).cycles for x in launches)
        again, offloader = Rematerializer(costs), Offloader(costs)
        plan, needed = planned()
        untouched = function.clone() if goal and plan.fixed_bytes <= limit and (share or needed > limit) else None
        for number in range(_MOST_ROUNDS):
            temporaries, is_over = needed - plan.fixed_bytes, needed > limit
            if not temporaries or plan.fixed_bytes > limit:
                break
            idle = idle_buffers(plan, plan.busiest_time())
            if is_over:
                wanted = max(needed - goal, int(temporaries * _LEAST_STEP))
                helped = self.rematerialize and again.lower_peak(plan, idle, wanted, None)
                helped = helped or (self.offload and offloader.lower_peak(idle, wanted))
            else:
                optional = self.rematerialize and number < _MOST_OPTIONAL_ROUNDS and allowance > again.cycles
                helped = optional and again.lower_peak(plan, idle, int(temporaries * _OPTIONAL_STEP), allowance)
            if not helped:
                break
            plan, needed = planned()
        if needed <= limit and (undo := offloader.overlap(plan, limit - needed)) and planned()[1] > limit:
            undo()
        return untouched if needed > limit else None
