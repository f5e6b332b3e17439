"""Ops of a program for several chips: annotations that say how to split it, and collectives."""

from collections.abc import Set
from itertools import chain
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument
from xdsl.irdl import operand_def, traits_def
from xdsl.traits import EffectInstance, MemoryEffect, MemoryWriteEffect

from ...support.shapes import I32, U32, Shape
from ...support.sharding import MOST_CHIPS, Digits, Groups, Split, count, is_split
from .base import TENSOR, Field, InStepOp, Op, choice, integer, integers, require, require_dims, require_lengths
from .elementwise import AddOp, AndOp, BinaryOp, MaximumOp, MinimumOp, MultiplyOp, OrOp, XorOp
from .index_maps import Indexing
from .traits import PassesBuffers

COMBINERS: dict[str, type[BinaryOp]] = {
    kind.name.removeprefix("xla."): kind for kind in (AddOp, MultiplyOp, MaximumOp, MinimumOp, AndOp, OrOp, XorOp)
}


def _are_lists_of_chips(value: Any) -> bool:
    if type(value) is not tuple or not {*map(type, value)} <= {tuple}:
        return False
    chips = [*chain.from_iterable(value)]
    return not chips or ({*map(type, chips)} == {int} and min(chips) >= 0 and max(chips) < MOST_CHIPS)


def chip_lists() -> Field[Groups]:
    return Field("lists of chip numbers", _are_lists_of_chips)


def _require_distinct(chips: list[int], what: str) -> None:
    if len(set(chips)) < len(chips):
        require(False, f"has chip {next(c for c in chips if chips.count(c) > 1)} twice among its {what}")


def require_groups(groups: Groups) -> int:
    """Checks the groups, and returns their size."""
    sizes = sorted({len(group) for group in groups})
    require(len(sizes) == 1 and sizes[0], f"needs groups of one size, not of {sizes or 0} chips")
    _require_distinct([chip for group in groups for chip in group], "groups")
    return sizes[0]


def require_pairs(pairs: Groups) -> None:
    require(all(len(pair) == 2 for pair in pairs), "needs pairs of a source and a target")
    for side, what in enumerate(("sources", "targets")):
        _require_distinct([pair[side] for pair in pairs], what)


def resized(shape: Shape, dim: int, times: int = 1, parts: int = 1) -> Shape:
    require_dims([dim], shape.rank, "its dimension")
    require(shape.dims[dim] % parts == 0, f"cannot split {shape.dims[dim]} elements evenly among {parts} chips")
    return shape.with_dims(n * times // parts if d == dim else n for d, n in enumerate(shape.dims))


class ChipIdOp(InStepOp, name="xla.chip_id"):
    def infer(self) -> Shape:
        return Shape((), U32)


class AnnotationOp(Op):
    """An op that says how to split the program. `spmd-partition` removes it."""

    operand = operand_def(TENSOR)
    split = Field[Split]("a list of [size, stride] digits for each dimension, none overlapping", is_split)
    unreduced = Field[Digits]("a list of [size, stride] digits", lambda value: is_split((value,)), ())
    """The chips along these digits should each keep a term of the value, and add them only when that is needed."""

    def infer(self) -> Shape:
        require_lengths(self.shapes[0].rank, split=self.split)
        return self.shapes[0]


class _DecidesItsOperand(MemoryEffect):
    """An annotation that says how an argument arrives, or that ties values together, counts even if nothing uses it."""

    @classmethod
    def get_effects(cls, op: Any) -> Set[EffectInstance]:
        is_on_argument = isinstance(op.operand, BlockArgument) and isinstance(op.operand.block.parent_op(), FuncOp)
        return MemoryWriteEffect.get_effects(op) if op.group >= 0 or is_on_argument else set()


class ShardOp(AnnotationOp, InStepOp, name="xla.shard"):
    """The operand, split as given. Propagation may split the `open` dimensions further."""

    open = integers(())
    group = integer(-1)
    """The operands of all the ops with this number are split alike, unless it is -1."""
    terms = choice("inside", "given", "returned", default="inside")
    """Says if the program's caller gives or takes the terms of an unreduced value, and not their total."""
    traits = traits_def(_DecidesItsOperand())

    def infer(self) -> Shape:
        require_dims(self.open, self.shapes[0].rank, "open")
        return super().infer()


class BoundaryOp(AnnotationOp):
    """An edge of a manual region, in which chips along the `manual` digits compute their own values (`shard_map`)."""

    manual = Field[Digits]("a list of [size, stride] digits", lambda value: is_split((value,)))


class ToLocalOp(BoundaryOp, name="xla.to_local"):
    """Gives this chip's part of the operand."""

    def infer(self) -> Shape:
        shape = super().infer()
        for dim, digits in enumerate(self.split):
            shape = resized(shape, dim, parts=count(digits))
        return shape


class ToGlobalOp(BoundaryOp, name="xla.to_global"):
    """Gives the whole array that the chips' operands are parts of."""

    def infer(self) -> Shape:
        shape = super().infer()
        return shape.with_dims(n * count(digits) for n, digits in zip(shape.dims, self.split))


class CollectiveOp(InStepOp):
    operand = operand_def(TENSOR)
    channel = integer(0)
    """Collectives on different channels are never merged into one."""
    traits = traits_def(PassesBuffers())

    @property
    def members(self) -> Groups:
        raise NotImplementedError


class GroupedOp(CollectiveOp):
    """The chips of each group work together, in the order in which it lists them."""

    groups = chip_lists()

    @property
    def members(self) -> Groups:
        return self.groups

    def infer(self) -> Shape:
        require_groups(self.groups)
        return self.shapes[0]


class ReducingOp(GroupedOp):
    combiner = choice(*COMBINERS, default="add")

    def infer(self) -> Shape:
        require(self.shapes[0].kind in COMBINERS[self.combiner].KINDS, f"cannot apply {self.combiner} to its type")
        return super().infer()


class AllReduceOp(ReducingOp, name="xla.all_reduce"): ...


class ReduceScatterOp(ReducingOp, name="xla.reduce_scatter"):
    dim = integer()

    def infer(self) -> Shape:
        return resized(super().infer(), self.dim, parts=len(self.groups[0]))

    def indexing(self) -> Indexing:
        return Indexing.in_step(self.shape, self.shapes, [self.dim])


class AllGatherOp(GroupedOp, name="xla.all_gather"):
    dim = integer()

    def infer(self) -> Shape:
        return resized(super().infer(), self.dim, times=len(self.groups[0]))

    def indexing(self) -> Indexing:
        return Indexing.in_step(self.shape, self.shapes, [self.dim])


class AllToAllOp(GroupedOp, name="xla.all_to_all"):
    split_dim = integer()
    concat_dim = integer()

    def infer(self) -> Shape:
        part = resized(super().infer(), self.split_dim, parts=len(self.groups[0]))
        return resized(part, self.concat_dim, times=len(self.groups[0]))

    def indexing(self) -> Indexing:
        return Indexing.in_step(self.shape, self.shapes, [self.split_dim, self.concat_dim])


class RaggedAllToAllOp(GroupedOp, name="xla.ragged_all_to_all"):
    """Sends ranges of the operand's rows to the chips of the group, where they replace rows of `output`.

    Each chip gets equally many ranges. Rows outside either array are dropped."""

    operand = operand_def(TENSOR)
    output = operand_def(TENSOR)
    ranges = operand_def(TENSOR)
    """Four lists in a row: where each range starts, its size, where it lands, and the sizes of those that arrive."""

    @property
    def range_count(self) -> int:
        return self.shapes[2].size // 4

    def infer(self) -> Shape:
        operand, output, ranges = self.shapes
        return require_ranges(operand, output, ranges, require_groups(self.groups))

    def indexing(self) -> Indexing:
        return Indexing.in_step(self.shape, self.shapes, [0])


def require_ranges(operand: Shape, output: Shape, ranges: Shape, chips: int) -> Shape:
    """Checks the operands of a ragged all-to-all, and returns the shape of its result."""
    alike = operand.rank and output.rank and operand.with_dims(operand.dims[1:]) == output.with_dims(output.dims[1:])
    require(alike, "needs two arrays with rows of one type")
    is_table = ranges.rank == 1 and ranges.dtype == I32 and ranges.size % (4 * chips) == 0
    require(is_table, f"needs four lists of i32, with equally many ranges for each of {chips} chips")
    return output


class CollectiveBroadcastOp(GroupedOp, name="xla.collective_broadcast"):
    """Gives the operand of the group's first chip. A chip that is in no group gets zeros."""


class CollectivePermuteOp(CollectiveOp, name="xla.collective_permute"):
    """Sends the operand from the first chip of each pair to the second. A chip that is no target gets zeros."""

    pairs = chip_lists()

    @property
    def members(self) -> Groups:
        return self.pairs

    def infer(self) -> Shape:
        require_pairs(self.pairs)
        return self.shapes[0]
