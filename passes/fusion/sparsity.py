from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...analysis.known_values import KnownValues
from ...analysis.tiles.dead_blocks import has_scores, skips_of
from ...analysis.tiles.space import Space
from ...dialects import xla
from ...dialects.modules import entry_function
from .. import remarks
from ..remarks import remark

_MASKED, _ZERO = ("masked", "a large score can outweigh a finite mask"), ("zero", "0 times NaN is not 0")


@dataclass(frozen=True)
class FindSparsity(ModulePass):
    """Notes on a fusion's sums which blocks a mask of constants and positions rules out, so that tiling skips them.

    In attention, forward and backward, those are the blocks whose weights are zero whatever the scores are, or else
    those whose scores are all replaced by one value, for which the kernel makes up.
    """

    name = "xla-find-sparsity"
    fast_math: bool = False
    """Whether to also skip blocks of an operand that are zero, although zero times an infinity or a NaN is not, and to
    assume that scores are small beside a mask that is added to them."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        known = KnownValues()
        for fusion in entry_function(op).walk():
            if isinstance(fusion, xla.FusionOp) and _may_have_dead_blocks(fusion, known):
                self._note(Space.of(fusion), known)

    def _note(self, space: Space, known: KnownValues) -> None:
        skips = skips_of(space, known, self.fast_math)
        may_gain = remarks.wanted() and not self.fast_math and not all(skip.share for skip in skips.values())
        fast = skips_of(space, known, fast_math=True) if may_gain else skips
        for total, skip in skips.items():
            total.attributes.update(skip.attributes)
            if total not in space.nests:
                continue
            what, danger = _MASKED if has_scores(total, space) else _ZERO
            if skip.share:
                remark(total, "applied", f"{skip.share:.0%} of this dot's blocks are {what}, and may be skipped")
            elif fast[total].share:
                share = f"{fast[total].share:.0%} of this dot's blocks are {what}"
                remark(total, "missed", f"{share}; only fast_math may skip them, as {danger}")


def _may_have_dead_blocks(fusion: xla.FusionOp, known: KnownValues) -> bool:
    """Whether the fusion has a dot, and a matrix that may be a mask."""
    ops = list(fusion.body.ops)
    if not any(isinstance(op, xla.DotOp) for op in ops):
        return False
    matrices = (x for x in fusion.operands if sum(n > 1 for n in xla.shape_of(x).dims) > 1)
    selects = any(isinstance(op, xla.CompareOp | xla.SelectOp | xla.ExponentialOp) for op in ops)
    return selects or any(known.recipe(x) is not None for x in matrices)
