"""The program that `compiled.as_text()` shows."""

from ...dialects import xla
from ...dialects.nesting import ops_in
from ...frontend.hlo import write_hlo
from ...passes.manager.manager import PassManager
from ...passes.pipeline.options import Options
from ..compiler import retarget
from ..sources import Text, opened


def optimized_hlo(text: Text, options: Options) -> str:
    """Gives each device's program, with its fusions, and with collectives as the partitioner asks for them.

    HLO can hold a Pallas kernel only as a custom call, which our passes would give to the host. So a program with
    one is only partitioned."""
    with opened(text, keeps_pallas_calls=True) as module:
        retarget(module, options)
        steps = [step for step in options.passes_for("optimized") if step.name != "spmd-legalize-collectives"]
        if any(call.holds_a_kernel for call in ops_in(module, xla.CustomCallOp)):
            steps = steps[: [step.name for step in steps].index("spmd-partition") + 1]
        PassManager().run(steps, module)
        return write_hlo(module, locations=True)
