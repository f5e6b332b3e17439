from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker
from xdsl.traits import HasCanonicalizationPatternsTrait
from xdsl.transforms.canonicalize import CanonicalizationRewritePattern

from ...dialects import xla
from ...dialects.rules import is_within
from .simplifications import RULES, interleaving, rejoining, reshapes


@dataclass(frozen=True)
class Simplify(ModulePass):
    """Applies exact identities, does work before a broadcast, and folds reshapes and transposes away.

    NaN, infinities and signed zeros are kept, so `x * 0`, `x - x` and `x + 0` stay on floats. A `convert` there and
    back goes only if it widens first. `simplifications/` has the rewrites. The canonicalization patterns of a
    plug-in's ops run first.
    """

    name = "xla-simplify"
    regroups: bool = True
    """Whether reshapes move through other ops, and ops that were split are joined again."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(map(_brings_patterns, xla.Op.ALL.values())):
            PatternRewriteWalker(_OwnPatterns()).rewrite_module(op)
        (RULES if self.regroups else RULES.without(interleaving, rejoining, reshapes)).apply(op)


def _brings_patterns(kind: type[Operation]) -> bool:
    """Whether the op adds to the built-in rules, which every op inherits."""
    return len(kind.get_traits_of_type(HasCanonicalizationPatternsTrait)) > 1


class _OwnPatterns(CanonicalizationRewritePattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if _brings_patterns(type(op)) and not is_within(op, xla.HostOp):
            super().match_and_rewrite(op, rewriter)
