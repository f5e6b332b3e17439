"""Finds all that a program does with the scores that one dot gives."""

from collections.abc import Iterable
from functools import cache, cached_property
from itertools import islice

from xdsl.ir import Operation, SSAValue

from ....analysis.known_values import KnownValues
from ....analysis.ranges import Ranges, blocks
from ....analysis.tiles.live_steps import block_size
from ....cost import rates
from ....cost.ops import matrix_cycles
from ....dialects import tpu, xla
from ....support.graphs import reachable
from ....support.shapes import F32
from .. import dataflow

_MOST_OPS = 150
_DEEPEST = 12
"""How far an operand of the scores is followed back, in search of a dot or of a sum of the scores."""
_OUTGROWN = 8
"""Without a softmax, a dot's result counts as scores if it is this many times larger than each operand."""


class Region:
    """The ops are elementwise ones and views, the reductions and dots that end them, and what feeds back from those."""

    def __init__(self, first: xla.DotOp, scores: set[xla.Op]) -> None:
        self.first, self.scores = first, scores
        """The ops that are as large as the first dot's result, and follow from it without a sum."""
        users = (use.operation for op in scores for use in op.result.uses)
        self.sums = {op for op in users if op.parent is first.parent and _is_sum(op) and isinstance(op, xla.Op)}
        self.derived = scores | self.sums
        """The ops that depend on the first dot. All of them are replaced."""
        self.ops = set(self.derived)
        """This adds the other dots of the scores' size, as of the weights' gradient, with the ops that follow them."""
        self._joins = cache(self._join)
        for op in scores - {first}:
            for operand in op.operands:
                self._joins(operand, _DEEPEST)

    @staticmethod
    def of(first: xla.DotOp) -> "Region | None":
        """Gives None unless the dot's result goes through a softmax, or is far larger than its operands."""
        if first.shape.kind != "f" or (scores := followers(first)) is None:
            return None
        is_large = all(first.shape.size >= _OUTGROWN * shape.size for shape in first.shapes)
        return Region(first, scores) if (is_large and _is_no_mlp(first, scores)) or has_softmax(scores) else None

    @property
    def has_softmax(self) -> bool:
        return has_softmax(self.scores)

    @cached_property
    def masked_share(self) -> float:
        """The share of the blocks whose weights are zero for any finite scores."""
        ranges, shares = Ranges(KnownValues()), list[float]()
        for op in (op for op in self.scores if isinstance(op, xla.ExponentialOp)):
            index = blocks(op.shape.dims, list(map(block_size, op.shape.dims)))
            shares.append(float(ranges.of(op.result, index).equals(0).mean()))
        return min(shares, default=0)

    def _join(self, value: SSAValue, depth: int) -> bool:
        op = value.owner
        if not isinstance(op, xla.Op) or op.parent is not self.first.parent or not depth:
            return False
        if op in self.ops:
            return not (isinstance(op, xla.DotOp) and op in self.sums)
        if isinstance(op, xla.DotOp):
            joins = op.shape.size == self.first.shape.size and op.shape.kind == "f" and is_cheap_to_repeat(op)
        elif isinstance(op, xla.ElementwiseOp | xla.ShapingOp):
            joined = [operand.owner for operand in op.operands if self._joins(operand, depth - 1)]
            if joins := bool(joined):
                self.derived.update([op] if self.derived.intersection(joined) else [])
        else:
            joins = False
        self.ops.update([op] if joins else [])
        return joins

    def in_order(self) -> list[Operation]:
        """Lists the block's ops from the first dot to the last op that depends on it."""
        ordered, op, left = list[Operation](), self.first, len(self.derived)
        while left and op is not None:
            ordered.append(op)
            left -= op in self.derived
            op = op.next_op
        return ordered

    def is_exit(self, op: Operation) -> bool:
        """Whether the rest of the program needs the op's result, which must then be made another way."""
        if op not in self.derived:
            return False
        is_product = isinstance(op, xla.DotOp) and op in self.sums
        return any(is_product or use.operation not in self.derived for use in op.results[0].uses)


def is_cheap_to_repeat(dot: xla.DotOp) -> bool:
    """Whether computing the dot again takes less time than storing its result in f32 and loading it."""
    target = tpu.target_of(dot)
    return matrix_cycles(dot, target) / dot.passes < rates.hbm(target.chip, 2 * F32.itemsize * dot.shape.size)


def is_too_large_to_keep(dot: xla.DotOp) -> bool:
    """Whether the dot's result, in f32, would have to pass through HBM."""
    return F32.itemsize * dot.shape.size > tpu.target_of(dot).vmem_bytes // 2


def followers(first: xla.Op) -> set[xla.Op] | None:
    """Gives the op, and the elementwise ops and views that follow from it, or None if they are too many."""
    found = set(islice(reachable([first], _users_of_its_size), _MOST_OPS + 1))
    return found if len(found) <= _MOST_OPS else None


def _is_no_mlp(first: xla.DotOp, scores: set[xla.Op]) -> bool:
    """A hidden layer can be large too, but it has neither heads nor a mask that is made of positions."""
    computed = (x for op in scores for x in op.operands if isinstance(x.owner, xla.ElementwiseOp))
    return bool(first.lhs_batch) or any(recipe is not None for recipe in map(KnownValues().recipe, computed))


def _users_of_its_size(op: xla.Op) -> list[xla.Op]:
    users = (use.operation for use in op.result.uses if use.operation.parent is op.parent)
    return [x for x in users if isinstance(x, xla.ElementwiseOp | xla.ShapingOp) and x.shape.size == op.shape.size]


def _is_sum(op: Operation) -> bool:
    return isinstance(op, xla.DotOp) or (isinstance(op, xla.ReduceOp) and op.combiner is not None)


def has_softmax(scores: Iterable[xla.Op]) -> bool:
    users = (user for op in scores if isinstance(op, xla.ExponentialOp) for user in dataflow.users(op.result))
    return any(isinstance(user, xla.ReduceOp) and user.combiner is xla.AddOp for user in users)
