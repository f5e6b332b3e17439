"""The part of a softmax's sums that comes from skipped keys whose scores are all one finite mask value.

Their weight is zero only if the row has a far higher score. But they all have the same weight, so their part is that
weight times their number, or times the sum of their values. Adding it is exact for any scores, and takes little time.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ...analysis.tiles.live_steps import fills_of, live_steps
from ...analysis.tiles.online_softmax import spread
from ...analysis.tiles.space import Space
from ...dialects import tpu, xla
from ...dialects.tensor import Tensor
from ...dialects.tpu import Box, Span
from ...dialects.tpu.box import box_sizes, box_variables
from ...support.affine import Affine
from ...support.shapes import F32, I32, Array, Shape
from .blocks import Blocks
from .step_tables import look_up


class _WeightedOperand(NamedTuple):
    """The operand of a dot that the weights multiply, as one box of the dot's result needs it."""

    dot: xla.DotOp
    place: int
    box: Box

    @property
    def keys(self) -> int:
        return (self.dot.lhs_contract, self.dot.rhs_contract)[self.place][0]

    def block(self, blocks: Blocks, span: Span | None = None) -> Tensor:
        box = (*self.box[: self.keys], span or self.box[self.keys], *self.box[self.keys + 1 :])
        return blocks.block(self.dot.operands[self.place], box)

    def over_result(self, space: Space, total: Tensor, result: Tensor) -> Tensor:
        indices = space.nests[self.dot].maps[self.place]
        return spread(total, tuple(index.variables[0] for d, index in enumerate(indices) if d != self.keys), result)


def _fill_of(space: Space) -> float | None:
    return next(iter(fills_of(space).values()), None) if space.online else None


def _values_of(blocks: Blocks) -> dict[tuple[xla.Op, Box], _WeightedOperand]:
    space, found = blocks.space, {}
    assert space.online
    for op, box, needed in blocks.demand.work:
        if op in space.final_sums and isinstance(op, xla.DotOp):
            place = int(space.online.maximum in space.before([op.lhs]))
            found[op, box] = _WeightedOperand(op, place, needed[place] or ())
    return found


def _with_part(space: Space, final: xla.Op, visited: Tensor, skipped: Tensor, fill: float, maximum: Tensor) -> Tensor:
    """Adds the skipped keys' part. `skipped` is their number, or the sum of their values, which may have overflowed."""
    assert space.online
    # Where no key is skipped the maximum may lie below the fill, and any finite weight will do.
    weight = spread((fill - maximum.astype(F32)).minimum(0).exp(), space.online.rows[final], visited)
    part = weight.eq(0).select(0, weight * skipped) if isinstance(final, xla.DotOp) else weight * skipped
    return (visited.astype(F32) + part).astype(visited.dtype)


def add_keys_outside_range(blocks: Blocks) -> None:
    """Computes the softmax's sums for a form of the body that takes only a range of the keys."""
    space, demand, taken = blocks.space, blocks.demand, blocks.demand.spans[-1]
    start, end = taken.start.constant, taken.start.constant + taken.size
    others = [Span(Affine(first), size) for first, size in ((0, start), (end, space.sizes[-1] - end)) if size]
    if (fill := _fill_of(space)) is None or not others or not space.online:
        return
    largest = space.online.maximum.result
    (rows,) = demand.boxes[largest]
    blocks.known[largest, rows] = maximum = blocks.block(largest, rows).maximum(fill)
    totals = {(op, box): blocks.block(op.result, box) for op, box, _ in reversed(demand.work) if op in space.final_sums}
    values = _values_of(blocks)
    for (op, box), visited in totals.items():
        if each := values.get((op, box)):
            sums = [each.block(blocks, span).astype(F32).sum(each.keys) for span in others]
            skipped = each.over_result(space, reduce(Tensor.__add__, sums), visited)
        else:
            skipped = blocks.builder.constant(sum(span.size for span in others), F32)
        blocks.known[op.result, box] = _with_part(space, op, visited, skipped, fill, maximum)


class SkippedSteps:
    """Accounts for the skipped keys in a kernel that skips steps along the keys.

    Steps that differ only in their queries have the same values. The first of them skips no fetch, and leaves the sum
    of each step's values in scratch for the others."""

    def __init__(self, blocks: Blocks, live: Array, fill: float) -> None:
        """Puts the loops over the queries just outside the keys' loop, as they must now run in order too."""
        self._blocks, self._live, self._fill = blocks, live, fill
        self._values = _values_of(blocks)
        self._sums: dict[tuple[xla.Op, Box], SSAValue] = {}
        indices = [index for each in self._values.values() for index in box_variables(each.box)]
        moving = {index.place for index in indices if not index.is_dynamic}
        *parallel, keys = blocks.axes
        self.sharing = [loop for loop in parallel if loop not in moving]
        blocks.axes = [*(loop for loop in parallel if loop in moving), *self.sharing, keys]

    @staticmethod
    def of(blocks: Blocks) -> "SkippedSteps | None":
        fill = _fill_of(blocks.space)
        live = None if fill is None else live_steps(blocks.demand)
        return None if fill is None or live is None else SkippedSteps(blocks, live, fill)

    def is_first_to_see_the_values(self) -> Tensor:
        blocks = self._blocks
        return reduce(Tensor.__add__, map(blocks.step, self.sharing), blocks.builder.constant(0, I32)).eq(0)

    def sum_values(self) -> None:
        blocks = self._blocks
        for key, each in self._values.items():
            sizes = [blocks.demand.grid[-1] if d == each.keys else n for d, n in enumerate(box_sizes(each.box))]
            self._sums[key] = ref = blocks.declare(tpu.ScratchOp.of(Shape(tuple(sizes), F32)))
            total = blocks.masked(each.block(blocks), 0, each.dot, each.place).astype(F32).sum(each.keys, keepdims=True)
            is_here = blocks.builder.iota(sizes, each.keys).eq(blocks.step(blocks.axes[-1]))
            blocks.write(is_here.select(total, blocks.read(ref)), ref)

    def raised(self, maximum: Tensor) -> Tensor:
        """Starts the running maximum at the fill, if these queries skip any step."""
        skips_any = look_up(self._blocks, np.asarray(~self._live.all(-1, keepdims=True)))
        return skips_any.select(maximum.like(self._fill), maximum)

    def added(self, final: xla.Op, box: Box, visited: Tensor, maximum: Tensor) -> Tensor:
        blocks, demand = self._blocks, self._blocks.demand
        if each := self._values.get((final, box)):
            sums = blocks.read(self._sums[final, box])
            is_live = look_up(blocks, self._live, blocks.builder.iota(sums.dims, each.keys))
            skipped = each.over_result(blocks.space, is_live.select(0, sums).sum(each.keys), visited)
        else:
            steps = blocks.builder.iota([1, demand.grid[-1]], 1)
            sizes = (blocks.space.sizes[-1] - steps * demand.tile[-1]).minimum(demand.tile[-1]).astype(F32)
            count = look_up(blocks, self._live, steps).select(0, sizes).sum(1)
            skipped = spread(count, (None,), visited)
        return _with_part(blocks.space, final, visited, skipped, self._fill, maximum)
