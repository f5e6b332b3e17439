from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import xla
from ...dialects.modules import entry_function
from ...support.shapes import Array
from ..remarks import remark
from ..structure import fusion_key
from .known_values import KnownValues, rearranged, source_of
from .live_steps import LIVE, block_size
from .space import Space

_MASKED = -1e9
"""A score at or below this is a mask's, and weighs nothing beside one that is not."""
_KEEP_A_SCORE = (xla.MultiplyOp, xla.DivideOp, xla.TanhOp)
"""Scales and soft caps. Any other op might mask a whole row in a way that is not known yet."""


@dataclass(frozen=True)
class FindSparsity(ModulePass):
    """Notes on a fusion's dot which blocks a constant or iota-built mask rules out, so that tiling skips them.

    In attention, those are the blocks whose scores are all masked, as by a causal or sliding-window mask. A row that
    is masked throughout keeps all its blocks, and so its value.
    """

    name = "xla-find-sparsity"
    fast_math: bool = False
    """Also skip blocks of an operand that are zero, although zero times an infinity or a NaN is not."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        known, attentions = KnownValues(), dict[Hashable, Array | None]()
        for fusion in entry_function(op).walk():
            if not isinstance(fusion, xla.FusionOp) or not _may_have_dead_blocks(fusion, known):
                continue
            space = Space.of(fusion)
            for dot in (hero for hero in space.heroes if isinstance(hero, xla.DotOp)):
                if is_attention := bool(space.online and dot in space.online.rows):
                    key = _computation(fusion, known), space.ops.index(dot)  # each layer has the same mask
                    if key not in attentions:
                        attentions[key] = _live_blocks(_masked_products(dot, space, known))
                    live = attentions[key]
                else:
                    live = _live_blocks(_zero_products(dot, space, known))
                if live is None or live.all():
                    continue
                share = f"{1 - live.mean():.0%} of this dot's blocks are {'masked' if is_attention else 'zero'}"
                if is_attention or self.fast_math or dot.shape.kind != "f":
                    dot.attributes[LIVE] = xla.LiteralAttr(xla.Literal.of(live))
                    remark(dot, "applied", f"{share}, and may be skipped")
                else:
                    remark(dot, "missed", f"{share}; only fast_math may skip them, as 0 times NaN is not 0")


def _may_have_dead_blocks(fusion: xla.FusionOp, known: KnownValues) -> bool:
    ops = list(fusion.body.ops)
    operands = [operand for op in ops if isinstance(op, xla.DotOp) for operand in op.operands]
    may_be_attention = bool(operands) and any(isinstance(op, xla.ReduceOp) for op in ops)
    return may_be_attention or any(_zeros(operand, known) is not None for operand in operands)


def _computation(fusion: xla.FusionOp, known: KnownValues) -> Hashable:
    return fusion_key(fusion), *map(known.recipe, fusion.operands)


def _live_blocks(dead: Array | None) -> Array | None:
    if dead is None:
        return None
    for d, size in enumerate(dead.shape):
        if block_size(size) > 1:
            dead = np.logical_and.reduceat(dead, range(0, size, block_size(size)), d)
    return ~dead


def _on_loops(array: Array, loops: list[int | None], count: int) -> Array:
    """`loops` has one for each of the array's dimensions, or None where that has size 1."""
    order = sorted(range(array.ndim), key=lambda d: loops[d] or 0)
    return array.transpose(order).reshape([array.shape[loops.index(n)] if n in loops else 1 for n in range(count)])


def _masked_products(dot: xla.DotOp, space: Space, known: KnownValues) -> Array | None:
    assert space.online
    maximum, nest = space.online.maximum, space.nests[dot]
    (keys,) = maximum.dims
    masked = _masked_scores(maximum.inputs[0], known)
    if masked is None:
        return None
    loops = list(space.online.rows[dot])
    loops.insert(keys, nest.kept)
    return _on_loops(masked & ~masked.all(keys, keepdims=True), loops, len(nest.sizes))


def _masked_scores(scores: SSAValue, known: KnownValues) -> Array | None:
    """Where a mask has replaced the products of a dot. None if more than that may have happened to them."""
    op = scores.owner
    if isinstance(op, xla.DotOp):
        return np.zeros([1] * op.shape.rank, bool)
    if not isinstance(op, xla.Op):
        return None
    arrays = [known.array(operand) for operand in op.operands]
    unknown = [place for place, array in enumerate(arrays) if array is None]
    if len(unknown) != 1 or (masked := _masked_scores(op.operands[unknown[0]], known)) is None:
        return None
    others = [array for array in arrays if array is not None]
    if isinstance(op, xla.SelectOp) and unknown != [0]:
        return np.where(others[0] == (unknown == [1]), masked, others[1].astype(np.float32) <= _MASKED)
    if isinstance(op, xla.AddOp):
        return masked | (others[0].astype(np.float32) <= _MASKED)
    if isinstance(op, _KEEP_A_SCORE):
        return None if masked.any() else masked
    return masked if isinstance(op, xla.ConvertOp) else rearranged(op, masked)


def _zero_products(dot: xla.DotOp, space: Space, known: KnownValues) -> Array | None:
    nest, dead = space.nests[dot], None
    for operand, indices in zip(dot.operands, nest.maps):
        if (zeros := _zeros(operand, known)) is not None:
            zeros = _on_loops(zeros, [index.variables[0] for index in indices], len(nest.sizes))
            dead = zeros if dead is None or zeros.mean() > dead.mean() else dead
    return dead


def _zeros(value: SSAValue, known: KnownValues, depth: int = 4) -> Array | None:
    """Where a value is zero, whatever finite values the arguments hold."""
    if (array := known.array(value)) is not None:
        return array == 0
    op = source_of(value).owner
    if not depth or not isinstance(op, xla.MultiplyOp | xla.SelectOp | xla.ConvertOp | xla.TransposeOp):
        return None
    zeros = [_zeros(operand, known, depth - 1) for operand in op.operands]
    if all(found is None for found in zeros):
        return None
    zeros = [np.zeros([1] * op.shape.rank, bool) if found is None else found for found in zeros]
    if isinstance(op, xla.SelectOp):
        condition = known.array(op.operands[0])
        return None if condition is None else np.where(condition, zeros[1], zeros[2])
    if isinstance(op, xla.MultiplyOp):
        return zeros[0] | zeros[1]
    return zeros[0] if isinstance(op, xla.ConvertOp) else rearranged(op, zeros[0])
