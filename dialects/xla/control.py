"""Ops that say how whole-tensor code is grouped, ordered and repeated."""

from collections.abc import Sequence

from xdsl.ir import Block, SSAValue
from xdsl.irdl import operand_def, region_def, traits_def, var_operand_def, var_region_def
from xdsl.traits import IsolatedFromAbove

from ...support.shapes import BOOL, I32, Shape
from .base import TENSOR, Op, choice, integer, integers, require, require_signature, text
from .traits import Ordered, PassesBuffers

SCHEDULES = ("auto", "list", "critical-path", "software-pipelining", "trace")


class FusionOp(Op, name="xla.fusion"):
    """Ops that become one kernel, so that only the operands and results pass through HBM."""

    inputs = var_operand_def(TENSOR)
    region = region_def()
    label = text("fusion")
    """The name that its kernel gets."""
    vmem_bytes = integer(0)
    """The VMEM that tiling may use, unless it is 0."""
    tile = integers(())
    """The tile sizes, if given: for the result's dimensions, then for the reduced ones. `vmem_bytes` overrules them."""
    depth = integer(0)
    """Its kernel's depth of buffering, unless it is 0. `vmem_bytes` overrules it."""
    schedule = choice(*SCHEDULES, default="auto")
    traits = traits_def(IsolatedFromAbove(), PassesBuffers())

    def infer(self) -> list[Shape]:
        require(self.depth == 0 or 2 <= self.depth <= 64, "needs a depth between 2 and 64")
        return require_signature(self.body, self.shapes, None, "body")


class ControlFlowOp(Op):
    """A loop or a branch. Its regions hold whole-tensor code, which may use the values defined before the op."""

    traits = traits_def(PassesBuffers())


class WhileOp(ControlFlowOp, name="xla.while"):
    """Runs its body for as long as its condition holds."""

    initial = var_operand_def(TENSOR)
    condition_region = region_def()
    body_region = region_def()
    traits = traits_def(Ordered())  # it might never end

    @property
    def condition(self) -> Block:
        return self.regions[0].block

    @property
    def body(self) -> Block:
        return self.regions[1].block

    def infer(self) -> list[Shape]:
        require_signature(self.condition, self.shapes, [Shape((), BOOL)], "condition")
        return require_signature(self.body, self.shapes, self.shapes, "body")

    def taken_over(self) -> dict[int, SSAValue]:
        return dict(enumerate(self.results))

    def restarted(self, initial: Sequence[SSAValue]) -> "WhileOp":
        """Moves the regions to a new loop that carries other values. Their arguments must match those already."""
        regions, types = [self.detach_region(region) for region in list(self.regions)], [x.type for x in initial]
        return WhileOp.create(
            operands=initial, result_types=types, attributes=self.attributes, regions=regions, location=self.location
        )


def is_condition(block: Block | None) -> bool:
    """Whether the block is a loop's condition. Every other region of a loop or a branch yields the op's results."""
    return block is not None and isinstance(loop := block.parent_op(), WhileOp) and block is loop.condition


class CaseOp(ControlFlowOp, name="xla.case"):
    """Runs the region with the given number, or the last one if there is none such.

    The operands after the index do not change its values. They only hand their buffers to the results."""

    index = operand_def(TENSOR)
    overwritten = var_operand_def(TENSOR)
    branches = var_region_def()
    aliases = integers(())
    """For each operand after the index, the result that takes over its buffer."""

    def infer(self) -> list[Shape]:
        require(self.regions and self.shapes[0] == Shape((), I32), "needs a scalar i32 index and at least one branch")
        results = None
        for region in self.regions:
            results = require_signature(region.block, [], results, "branch")
        results = results or []
        heirs = [results[place] for place in dict.fromkeys(self.aliases) if 0 <= place < len(results)]
        fits = heirs == self.shapes[1:] and len(heirs) == len(self.aliases)
        require(fits, "needs for each operand after the index an alias: another result of the same type")
        return results

    def taken_over(self) -> dict[int, SSAValue]:
        return {place: self.results[result] for place, result in enumerate(self.aliases, 1)}


class OptimizationBarrierOp(Op, name="xla.optimization_barrier"):
    """Gives its operands back. They are all computed, and rounded to their types, before any result is used."""

    first = operand_def(TENSOR)
    others = var_operand_def(TENSOR)
    traits = traits_def(Ordered(), PassesBuffers())

    def infer(self) -> list[Shape]:
        return self.shapes
