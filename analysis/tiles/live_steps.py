"""Which steps of a grid can be left out, by the `live` attribute that `xla-find-sparsity` puts on a dot.

It has one dimension for each loop of the dot: those of the result, then the contracted ones. An element stands for
a block of products, and is false if they may all be left out. If the dot has a `fill` attribute too, the scores of
those blocks all have that value, and the kernel must still add their part, which takes far less work.

A result that every step writes, such as the gradient of a bias, has the attribute too. It is zero in the other blocks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import xla
from ...dialects.locations import error_at
from ...dialects.tpu import Span
from ...support.affine import Affine
from ...support.graphs import reachable
from ...support.shapes import BOOL, F32, Array, Shape, ceil_div
from ...targets.chip import LANES
from ..index_maps import links, source_dims
from .demand import Demand, Untileable
from .online_softmax import has_plain_weights
from .space import LoopMap, Space

LIVE, FILL = "live", "fill"
_MOST_STEPS = 2048
"""A table covers at most this many steps, since the kernel carries a bit for each in its instructions."""
_MOST_RANGES = 4
_MOST_BLOCKS = 512


class Band(NamedTuple):
    """The steps at which two loops' positions differ by `low` to `high`, which needs no table."""

    loops: tuple[int, int]
    low: int
    high: int
    has_edges: bool
    """Whether the first step of either loop counts too, as it does when all queries see the first keys."""


class FilledOperand(NamedTuple):
    """Weights `exp(scores - row)` that a dot takes, which repeat along some of its loops where the scores are equal."""

    scores: SSAValue
    loops: LoopMap
    """The dot's loop for each dimension of the scores."""
    repeats_along: frozenset[int]


def block_size(loop_size: int) -> int:
    return LANES << (ceil_div(loop_size, LANES * _MOST_BLOCKS) - 1).bit_length() if loop_size > LANES else 1


def _block_size_for(count: int, loop_size: int) -> int:
    """The size of the blocks that an attribute has `count` of. A long loop may have finer ones than it needs."""
    return LANES if loop_size > LANES and count == ceil_div(loop_size, LANES) else block_size(loop_size)


def stepwise_roots(space: Space) -> list[SSAValue]:
    """The results of which every step writes a block, beside the sums that it adds to."""
    if space.final_sums:
        return [root for root in space.roots if space.is_streamed(root)]
    return [root for root in space.roots if space.crosswise and root.owner not in space.held_along]


def never_skipped(space: Space) -> list[SSAValue]:
    """The results and the sums that need no dot, such as dropout's mask. A step that skips the dots computes them."""
    values = (*stepwise_roots(space), *(final.results[0] for final in space.final_sums))
    return [x for x in values if not any(isinstance(op, xla.DotOp) for op in space.before([x]))]


def zeroed_ops(space: Space) -> list[xla.Op]:
    """The ops whose results a step can leave out only by writing zeros."""
    return [x.owner for x in stepwise_roots(space) if isinstance(x.owner, xla.Op) and x not in never_skipped(space)]


def loop_sizes(space: Space, op: xla.Op) -> tuple[int, ...]:
    return space.nests[op].sizes if op in space.nests else op.shape.dims


def live_blocks(space: Space) -> dict[xla.Op, Array]:
    """Returns each dot's live blocks, if every final sum has them or is the sum of such a dot's softmax."""
    found, scaled = {}, space.online.rows if space.online else {}
    if not any(LIVE in notes for notes in space.notes.values()):
        return {}
    for final in (*space.final_sums, *space.crosswise, *zeroed_ops(space)):
        if isinstance(live := space.notes.get(final, final.attributes).get(LIVE), xla.LiteralAttr):
            shape, sizes = live.data.shape, loop_sizes(space, final)
            fits = all(n in (1, ceil_div(size, _block_size_for(n, size))) for n, size in zip(shape.dims, sizes))
            if shape.dtype != BOOL or shape.rank != len(sizes) or not fits:
                raise error_at(final, f"'{LIVE}' needs an i1 for each block of the dot's loops")
            found[final] = live.data.array
        elif not (final in scaled and isinstance(final, xla.ReduceOp)) and final.results[0] not in never_skipped(space):
            return {}
    if scaled and not found.keys() & scaled:  # zero weights of another dot say nothing about the softmax
        return {}
    sums = found.keys() & space.nests.keys()
    fills = {space.notes[dot].get(FILL) for dot in sums}
    if space.online and fills - {None} and (len(fills) > 1 or not has_plain_weights(space)):
        return {}
    if not space.online and any(FILL in space.notes[dot] and not filled_operand(space, dot) for dot in sums):
        return {}
    return found


def fills_of(space: Space) -> dict[xla.Op, float]:
    """The score of each dot's skipped blocks, unless their weight is zero anyway."""
    fills = {}
    for dot in live_blocks(space):
        if dot in space.nests and (fill := space.notes[dot].get(FILL)) is not None:
            if not isinstance(fill, xla.LiteralAttr) or fill.data.shape != Shape((), F32):
                raise error_at(dot, f"'{FILL}' needs one f32")
            fills[dot] = float(fill.data.array)
    return fills


def filled_operand(space: Space, dot: xla.Op) -> FilledOperand | None:
    """Finds the weights of a backward pass's dot, if only their scores vary along one of its result's loops."""
    nest, before = space.nests[dot], space.before(dot.operands)
    shifts = [op.operand.owner for op in space.ops if op in before and isinstance(op, xla.ExponentialOp)]
    if not isinstance(dot, xla.DotOp) or len(shifts) != 1 or not isinstance(shifts[0], xla.SubtractOp):
        return None
    scores, found, varying = shifts[0].lhs, set[LoopMap](), set[int | None]()

    def operands(use: tuple[SSAValue, LoopMap]) -> list[tuple[SSAValue, LoopMap]]:
        (value, loops), op = use, use[0].owner
        if value is scores or value in space.inputs or not isinstance(op, xla.Op):
            return []
        is_followed = isinstance(op, xla.ElementwiseOp) or source_dims(op) is not None
        pairs = zip(op.operands, links(op)) if is_followed else ()
        return [(x, tuple(None if d is None else loops[d] for d in dims)) for x, dims in pairs]

    starts = [(x, tuple(nest.loops_along(place, xla.shape_of(x).dims))) for place, x in enumerate(dot.operands)]
    for value, loops in reachable(starts, operands):
        if value is scores:
            found.add(loops)
        elif not (operands((value, loops)) or xla.is_splat(value.owner)):
            varying.update(loops)
    repeats_along = frozenset(loop for loop in range(nest.kept) if loop not in varying and nest.sizes[loop] > 1)
    return FilledOperand(scores, found.pop(), repeats_along) if len(found) == 1 and repeats_along else None


def live_steps(demand: Demand) -> Array | None:
    """Returns a mask of the steps that must run, or None if all must. Loops that make no difference have size 1."""
    space = demand.space
    has_partial_sums = demand.is_split or (space.crosswise and not space.final_sums)
    if not (has_partial_sums and (blocks := live_blocks(space))):
        return None
    steps = _live_on_grid(demand, blocks)
    if steps.size > _MOST_STEPS:
        steps = band_around(steps, demand.tile)[1]
    return None if steps.all() else steps


def are_contiguous(steps: Array) -> bool:
    """Whether the live steps form one run, and not none, in each walk along the last loop."""
    return steps.shape[-1] > 1 and bool((np.diff(steps, prepend=False, append=False).sum(-1) == 2).all())


def band_around(steps: Array, tile: Sequence[int]) -> tuple[Band, Array]:
    """Finds the narrowest band that has all the steps, along the two loops with the most. Also gives its steps."""
    i, j = sorted(sorted(range(steps.ndim), key=steps.shape.__getitem__)[-2:])
    places = np.ix_(*map(np.arange, steps.shape))
    distances, edges = places[i] * tile[i] - places[j] * tile[j], (places[i] == 0) | (places[j] == 0)
    bands = []
    for has_edges in (False, True):
        inner = np.broadcast_to(distances, steps.shape)[steps & ~(edges & has_edges)]
        low, high = (int(inner.min()), int(inner.max())) if inner.size else (1, 0)
        bands.append((Band((i, j), low, high, has_edges), (distances >= low) & (distances <= high) | edges & has_edges))
    return min(bands, key=lambda band: band[1].sum())


def live_ranges(demand: Demand) -> list[tuple[Demand, Array]]:
    """Returns shorter forms of the body, each with the steps that it serves, for a reduction that takes one step.

    Under a causal mask, the first rows need only the first keys. This costs code, but nothing at run time."""
    space, size = demand.space, demand.tile[-1] if demand.tile else 0
    has_one_long_step = not demand.is_split and len(space.sizes) == len(space.dims) + 1 and size > LANES
    if space.crosswise or not (has_one_long_step and (blocks := live_blocks(space))):
        return []
    if stepwise_roots(space) or never_skipped(space) or (not space.online and fills_of(space)):
        return []
    try:
        fine = Demand(space, (*demand.tile[:-1], LANES))
    except Untileable:
        return []
    live = _live_on_grid(fine, blocks)
    if space.units[-1] > 1 or live.shape[-1] == 1 or live[..., 0].size > _MOST_STEPS or not fine.has_one_maximum:
        return []
    first, after = live.argmax(-1) * LANES, np.minimum((live.shape[-1] - live[..., ::-1].argmax(-1)) * LANES, size)
    ranges = sorted(set(zip(first.ravel().tolist(), after.ravel().tolist())))
    if len(ranges) > _MOST_RANGES or ranges == [(0, size)]:
        return []
    return [
        (Demand(space, demand.tile, Span(Affine(start), end - start)), (first == start) & (after == end))
        for start, end in ranges
    ]


def _live_on_grid(demand: Demand, blocks: dict[xla.Op, Array]) -> Array:
    steps = np.zeros([1] * len(demand.grid), bool)
    for op, box, _ in demand.work:
        if op in blocks:
            spans = [*box, *(demand.reduced_spans(op) if op in demand.space.nests else ())]
            steps = steps | _on_grid(blocks[op], spans, loop_sizes(demand.space, op), demand.grid)
    return steps


def _on_grid(live: Array, spans: list[Span], sizes: tuple[int, ...], grid: tuple[int, ...]) -> Array:
    axes: dict[int, int] = {}
    for d, (span, size) in enumerate(zip(spans, sizes)):
        index, factor = span.start.terms[0] if len(span.start.terms) == 1 else (None, 0)
        if live.shape[d] == 1 or not index or index.is_dynamic or index.place in axes or span.step != 1:
            live = np.asarray(live.any(d, keepdims=True))
            continue
        starts = span.start.constant + factor * np.arange(grid[index.place])
        block = _block_size_for(live.shape[d], size)
        ends = (starts // block, -(-(starts + span.size) // block))
        counts = np.cumsum(np.insert(live, 0, False, d), d)
        first, last = (counts.take(end.clip(0, live.shape[d]), d) for end in ends)
        live, axes[index.place] = last > first, d
    order = [axes[axis] for axis in sorted(axes)]
    live = live.transpose(order + [d for d in range(live.ndim) if d not in order])
    return live.reshape([steps if axis in axes else 1 for axis, steps in enumerate(grid)])
