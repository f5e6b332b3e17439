from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...analysis.known_values import KnownValues, placed, rearranged, source_of
from ...analysis.structure import fusion_key
from ...analysis.tiles.live_steps import FILL, LIVE, block_size
from ...analysis.tiles.online_softmax import has_plain_weights
from ...analysis.tiles.space import Space
from ...dialects import xla
from ...dialects.modules import entry_function
from ...support.shapes import F32, Array
from ..remarks import remark
from .score_levels import ScoreLevels, fills, weightless


class _Skip(NamedTuple):
    live: Array
    """The blocks of a dot's loops that must be computed."""
    fill: float | None = None
    """The score of the skipped blocks, or None if their weight is certain to be zero."""

    @property
    def share(self) -> float:
        return 1 - float(self.live.mean())


@dataclass(frozen=True)
class FindSparsity(ModulePass):
    """Notes on a fusion's dot which blocks a constant or iota-built mask rules out, so that tiling skips them.

    In attention, those are the blocks whose weights are zero whatever the scores are, or else those whose scores are
    all replaced by one value, for which the kernel makes up.
    """

    name = "xla-find-sparsity"
    fast_math: bool = False
    """Whether to also skip blocks of an operand that are zero, although zero times an infinity or a NaN is not, and to
    assume that scores are small beside a mask that is added to them."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        known, attentions = KnownValues(), dict[Hashable, tuple[_Skip, _Skip]]()
        for fusion in entry_function(op).walk():
            if not isinstance(fusion, xla.FusionOp) or not _may_have_dead_blocks(fusion, known):
                continue
            space = Space.of(fusion)
            for dot in (final for final in space.final_sums if isinstance(final, xla.DotOp)):
                if space.online and dot in space.online.rows:
                    key = _computation(fusion, known), space.ops.index(dot)  # each layer has the same mask
                    if key not in attentions:
                        attentions[key] = _masked_blocks(dot, space, known)
                    self._note(dot, *attentions[key], "masked", "a large score can outweigh a finite mask")
                elif (zeros := _zero_products(dot, space, known)) is not None:
                    skip = _Skip(_live_blocks(zeros))
                    exact = _Skip(np.array(True)) if dot.shape.kind == "f" else skip
                    self._note(dot, exact, skip, "zero", "0 times NaN is not 0")

    def _note(self, dot: xla.DotOp, exact: _Skip, fast: _Skip, what: str, danger: str) -> None:
        skip = fast if self.fast_math and fast.share >= exact.share else exact
        if skip.share:
            dot.attributes[LIVE] = xla.LiteralAttr(xla.Literal.of(skip.live))
            if skip.fill is not None:
                dot.attributes[FILL] = xla.LiteralAttr(xla.Literal.of(np.array(skip.fill, F32)))
            remark(dot, "applied", f"{skip.share:.0%} of this dot's blocks are {what}, and may be skipped")
        elif fast.share:
            share = f"{fast.share:.0%} of this dot's blocks are {what}"
            remark(dot, "missed", f"{share}; only fast_math may skip them, as {danger}")


def _may_have_dead_blocks(fusion: xla.FusionOp, known: KnownValues) -> bool:
    ops = list(fusion.body.ops)
    operands = [operand for op in ops if isinstance(op, xla.DotOp) for operand in op.operands]
    may_be_attention = bool(operands) and any(isinstance(op, xla.ReduceOp) for op in ops)
    return may_be_attention or any(_zeros(operand, known) is not None for operand in operands)


def _computation(fusion: xla.FusionOp, known: KnownValues) -> Hashable:
    return fusion_key(fusion), *map(known.recipe, fusion.operands)


def _live_blocks(dead: Array) -> Array:
    for d, size in enumerate(dead.shape):
        if block_size(size) > 1:
            dead = np.logical_and.reduceat(dead, range(0, size, block_size(size)), d)
    return ~dead


def _masked_blocks(dot: xla.DotOp, space: Space, known: KnownValues) -> tuple[_Skip, _Skip]:
    """Returns the blocks that may be skipped for any scores, and those that may be skipped for ordinary ones."""
    assert space.online
    maximum, nest = space.online.maximum, space.nests[dot]
    (keys,) = maximum.dims
    loops = list(space.online.rows[dot])
    loops.insert(keys, nest.kept)

    def skip(dead: Array, fill: float | None = None) -> _Skip:
        return _Skip(_live_blocks(placed(dead, loops, len(nest.sizes))), fill)

    levels, ordinary = (ScoreLevels(known, assumes).of(maximum.inputs[0]) for assumes in (False, True))
    exact = [skip(weightless(levels, keys))]
    exact += [skip(where, fill) for fill, where in fills(levels).items() if has_plain_weights(space)]
    return max(exact, key=lambda each: each.share), skip(weightless(ordinary, keys))


def _zero_products(dot: xla.DotOp, space: Space, known: KnownValues) -> Array | None:
    nest, dead = space.nests[dot], None
    for operand, indices in zip(dot.operands, nest.maps):
        if (zeros := _zeros(operand, known)) is not None:
            zeros = placed(zeros, [index.variables[0] for index in indices], len(nest.sizes))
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
