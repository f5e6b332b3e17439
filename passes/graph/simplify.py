from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from .simplifications import RULES


@dataclass(frozen=True)
class Simplify(ModulePass):
    """Applies exact identities, does work before a broadcast, and folds reshapes and transposes away.

    NaN, infinities and signed zeros are kept, so `x * 0`, `x - x` and `x + 0` stay on floats. A `convert` there and
    back goes only if it widens first. [graph.md](graph.md) lists the rewrites.
    """

    name = "xla-simplify"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        RULES.apply(op)
