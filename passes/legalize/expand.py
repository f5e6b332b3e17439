from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from .expansions import RULES
from .expansions.grouped_convolution import by_groups
from .expansions.ragged import by_visits


@dataclass(frozen=True)
class Expand(ModulePass):
    """Rewrites rare ops, and the rare forms of common ones, into the few that the code generator knows."""

    name = "xla-expand"
    visit_rows: int = 0
    """The most rows in one visit of a ragged dot, or 0 to suit them to the groups."""
    fast_math: bool = False
    """Whether zeros may stand among a convolution's weights, although zero times an infinity or a NaN is not zero."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rules = RULES.configured(by_visits, most_rows=self.visit_rows) if self.visit_rows > 0 else RULES
        (rules.configured(by_groups, fast_math=True) if self.fast_math else rules).apply(op)
