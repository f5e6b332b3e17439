"""Lets plug-ins veto or reprice a fusion; docs/reference/plugins.md describes it."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects import tpu, xla
from ...dialects.locations import error_at


class ProposedFusion(NamedTuple):
    """What one kernel would compute. A hook must not change the IR."""

    ops: Sequence[xla.Op]
    inputs: Sequence[SSAValue]
    outputs: Sequence[SSAValue]
    cycles: float
    """The estimate of the cost model, or the price that an earlier hook gave."""
    target: tpu.Target


FusionHook = Callable[[ProposedFusion], float | str | None]
"""Gives the fusion's cycles, or a reason against it, or None to leave it to the cost model."""

HOOKS: dict[str, FusionHook] = {}


class Ruling(NamedTuple):
    cycles: float | None
    """The price in cycles, or None for a veto."""
    explanation: str


def consult_hooks(fusion: ProposedFusion) -> Ruling | None:
    """Asks the hooks in the order of their registration. The first veto stands, or else the last price."""
    ruling = None
    for name, hook in HOOKS.items():
        if (answer := hook(fusion)) is None:
            continue
        if isinstance(answer, str):
            return Ruling(None, f"the hook '{name}' vetoes it: {answer}")
        if isinstance(answer, bool) or not isinstance(answer, Real) or not float(answer) >= 0:
            wanted = "cycles that are not negative, a reason as a string, or None"
            raise error_at(fusion.ops[-1], f"the fusion hook '{name}' must give {wanted}, not {answer!r}")
        fusion = fusion._replace(cycles=float(answer))
        ruling = Ruling(fusion.cycles, f"the hook '{name}' prices it at {fusion.cycles:,.0f} cycles")
    return ruling
