"""Which blocks of a fusion's sums a mask of constants and positions rules out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import Attribute

from ...dialects import xla
from ...support.shapes import F32, Array
from ..known_values import MASKED, KnownValues
from ..ranges import UNDERFLOW, Index, Range, Ranges, blocks, operand_index
from .live_steps import FILL, LIVE, block_size, filled_operand, zeroed_ops
from .online_softmax import has_plain_weights, is_a_sum
from .space import Space


class Skip(NamedTuple):
    live: Array
    """The blocks of a sum's loops that must be computed."""
    fill: float | None = None
    """The score of the skipped blocks, or None if their weight is certain to be zero."""

    @property
    def share(self) -> float:
        return 1 - float(self.live.mean())

    @property
    def attributes(self) -> dict[str, Attribute]:
        arrays = {LIVE: self.live} | ({} if self.fill is None else {FILL: np.array(self.fill, F32)})
        return {name: xla.LiteralAttr(xla.Literal.of(array)) for name, array in arrays.items() if self.share}


_NOTHING = Skip(np.array(True))
_Dead = tuple[Array, float | None]
"""Blocks that may be left out, with their fill."""


def skips_of(space: Space, known: KnownValues, fast_math: bool) -> dict[xla.Op, Skip]:
    """Gives what each of the last sums may skip, and where the results that every step writes are zero.

    Without `fast_math`, that holds for any finite inputs."""
    exact, ordinary, found = Ranges(known), Ranges(known, assumes_ordinary=True), dict[xla.Op, Skip]()
    for total in (*space.final_sums, *space.crosswise):
        if isinstance(total, xla.DotOp) or (is_a_sum(total) and _sums_scores(total, space)):
            sizes = space.nests[total].sizes
            loops = blocks(sizes, list(map(block_size, sizes)))
            ways = [_if_ordinary(total, space, loops, exact, ordinary)] if fast_math else []
            ways += _for_certain(total, space, loops, exact)
            skips = [Skip(~dead.reshape(dead.shape or [1] * len(sizes)), fill) for dead, fill in ways]
            found[total] = max(skips, key=lambda skip: skip.share, default=_NOTHING)
    if any(skip.share for skip in found.values()):
        for op in (op for op in zeroed_ops(space) if op not in space.nests):
            index = blocks(op.shape.dims, list(map(block_size, op.shape.dims)))
            dead = (ordinary if fast_math else exact).of(op.result, index).equals(0)
            found[op] = Skip(~dead.reshape(dead.shape or [1] * op.shape.rank))
    return found


def has_scores(total: xla.Op, space: Space) -> bool:
    """Whether the sum's dead blocks are masked scores, rather than zeros of an operand."""
    return _is_online(total, space) or _sums_scores(total, space)


def _is_online(total: xla.Op, space: Space) -> bool:
    return space.online is not None and total in space.online.rows


def _for_certain(total: xla.Op, space: Space, loops: Index, ranges: Ranges) -> Iterator[_Dead]:
    scores = None
    if _is_online(total, space):
        weightless, scores = _in_online_softmax(total, space, loops, ranges)
        scores = scores if has_plain_weights(space) else None
        yield weightless, None
    elif _sums_scores(total, space):
        yield _zeros(total, loops, ranges), None
        if filled := filled_operand(space, total):
            scores = ranges.of(filled.scores, _along(loops, filled.loops))
    elif total.shape.kind != "f":
        yield _zeros(total, loops, ranges), None
    if scores:
        yield from ((scores.equals(fill), fill) for fill in _fills(scores))


def _if_ordinary(total: xla.Op, space: Space, loops: Index, exact: Ranges, ordinary: Ranges) -> _Dead:
    if _is_online(total, space):
        return _in_online_softmax(total, space, loops, ordinary)[0], None
    return _zeros(total, loops, ordinary if _sums_scores(total, space) else exact), None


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
