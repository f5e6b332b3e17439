from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...analysis.known_values import MASKED, KnownValues
from ...analysis.ranges import UNDERFLOW, Index, Range, Ranges, blocks, operand_index
from ...analysis.tiles.live_steps import FILL, LIVE, block_size, filled_operand
from ...analysis.tiles.online_softmax import has_plain_weights, is_a_sum
from ...analysis.tiles.space import Space
from ...dialects import xla
from ...dialects.modules import entry_function
from ...support.shapes import F32, Array
from ..remarks import remark


class _Skip(NamedTuple):
    live: Array
    """The blocks of a sum's loops that must be computed."""
    fill: float | None = None
    """The score of the skipped blocks, or None if their weight is certain to be zero."""

    @property
    def share(self) -> float:
        return 1 - float(self.live.mean())


_NOTHING = _Skip(np.array(True))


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
                space, ranges = Space.of(fusion), (Ranges(known), Ranges(known, assumes_ordinary=True))
                for total in (*space.final_sums, *space.crosswise):
                    if isinstance(total, xla.DotOp) or (is_a_sum(total) and _sums_scores(total, space)):
                        self._note(total, *_skips(total, space, *ranges))

    def _note(self, total: xla.Op, exact: _Skip, fast: _Skip, what: str, danger: str) -> None:
        skip = fast if self.fast_math and fast.share >= exact.share else exact
        if skip.share:
            total.attributes[LIVE] = xla.LiteralAttr(xla.Literal.of(skip.live))
            if skip.fill is not None:
                total.attributes[FILL] = xla.LiteralAttr(xla.Literal.of(np.array(skip.fill, F32)))
            remark(total, "applied", f"{skip.share:.0%} of this dot's blocks are {what}, and may be skipped")
        elif fast.share:
            share = f"{fast.share:.0%} of this dot's blocks are {what}"
            remark(total, "missed", f"{share}; only fast_math may skip them, as {danger}")


def live_share(space: Space) -> float:
    """The share of its blocks that an attention kernel will have to compute. It is 1 for any other kernel."""
    ranges = Ranges(KnownValues())
    dots = [total for total in (*space.final_sums, *space.crosswise) if isinstance(total, xla.DotOp)]
    if not dots or not (space.online or all(_sums_scores(dot, space) for dot in dots)):
        return 1
    return max(1 - _skips(dot, space, ranges, ranges)[0].share for dot in dots)


def _may_have_dead_blocks(fusion: xla.FusionOp, known: KnownValues) -> bool:
    """Whether the fusion has a dot, and a matrix that may be a mask."""
    ops = list(fusion.body.ops)
    if not any(isinstance(op, xla.DotOp) for op in ops):
        return False
    matrices = (x for x in fusion.operands if sum(n > 1 for n in xla.shape_of(x).dims) > 1)
    selects = any(isinstance(op, xla.CompareOp | xla.SelectOp | xla.ExponentialOp) for op in ops)
    return selects or any(known.recipe(x) is not None for x in matrices)


def _skips(total: xla.Op, space: Space, exact: Ranges, ordinary: Ranges) -> tuple[_Skip, _Skip, str, str]:
    """Gives what may be skipped for any finite inputs and with fast math, what those blocks are, and the difference."""
    sizes, outweighed = space.nests[total].sizes, "a large score can outweigh a finite mask"
    loops = blocks(sizes, list(map(block_size, sizes)))

    def skip(dead: Array, fill: float | None = None) -> _Skip:
        return _Skip(~dead.reshape(dead.shape or [1] * len(sizes)), fill)

    def best(weightless: Array, scores: Range | None) -> _Skip:
        filled = [skip(scores.equals(fill), fill) for fill in _fills(scores)] if scores else []
        return max([skip(weightless), *filled], key=lambda each: each.share)

    if space.online and total in space.online.rows:
        (weightless, scores), (faint, _) = (_in_online_softmax(total, space, loops, x) for x in (exact, ordinary))
        return best(weightless, scores if has_plain_weights(space) else None), skip(faint), "masked", outweighed
    zeros = _zeros(total, loops, exact)
    if not _sums_scores(total, space):
        return _NOTHING if total.shape.kind == "f" else skip(zeros), skip(zeros), "zero", "0 times NaN is not 0"
    filled = filled_operand(space, total)
    scores = exact.of(filled.scores, _along(loops, filled.loops)) if filled else None
    return best(zeros, scores), skip(_zeros(total, loops, ordinary)), "masked", outweighed


def _along(loops: Index, chosen: Sequence[int | None]) -> Index:
    return tuple(Range.of(0, 0) if loop is None else loops[loop] for loop in chosen)


def _zeros(total: xla.Op, loops: Index, ranges: Ranges) -> Array:
    operands = total.operands if isinstance(total, xla.DotOp) else total.operands[:1]
    zeros = (ranges.of(x, operand_index(total, place, loops)).equals(0) for place, x in enumerate(operands))
    return max(zeros, key=np.mean)


def _sums_scores(total: xla.Op, space: Space) -> bool:
    """Whether it sums what another dot gives, as in attention, and no reduction in between needs whole rows."""
    inner = space.nests.keys() & space.before(total.operands)
    dots = {op for op in inner if isinstance(op, xla.DotOp)}
    return bool(dots) and all(dots.isdisjoint(space.before(op.operands)) for op in inner - dots)


def _in_online_softmax(dot: xla.Op, space: Space, loops: Index, ranges: Ranges) -> tuple[Array, Range]:
    """Marks the blocks that lie too far below their rows' maxima to have weight, and gives the scores' ranges."""
    assert space.online
    maximum = space.online.maximum
    rows = _along(loops, space.online.rows[dot])
    (keys,) = maximum.dims
    scores = ranges.of(maximum.inputs[0], (*rows[:keys], loops[space.nests[dot].kept], *rows[keys:]))
    with np.errstate(invalid="ignore"):
        return (scores.high == -np.inf) | (scores.high - ranges.of(maximum.result, rows).low < UNDERFLOW), scores


def _fills(scores: Range) -> list[float]:
    """Lists the finite mask values that replace all scores of some block."""
    is_filled = (scores.low == scores.high) & (scores.high <= MASKED) & (scores.high > -np.inf)
    return np.unique(scores.high[is_filled])[:4].tolist()
