"""Which steps of a grid can be left out, by the `live` attribute that `xla-find-sparsity` puts on a dot.

It has one dimension for each loop of the dot: those of the result, then the contracted ones. An element stands for
a block of products, and is false if they may all be left out. If the dot has a `fill` attribute too, the scores of
those blocks all have that value, and the kernel must add their part as `skipped_keys.py` does.
"""

import numpy as np

from ...dialects import xla
from ...dialects.locations import error_at
from ...dialects.tpu import Span
from ...support.affine import Affine
from ...support.shapes import BOOL, F32, Array, Shape, ceil_div
from ...targets.chip import LANES
from .demand import Demand, Untileable
from .online_softmax import has_plain_weights
from .space import Space

LIVE, FILL = "live", "fill"
_MOST_STEPS = 2048
"""A table covers at most this many steps, since the kernel carries a bit for each in its instructions."""
_MOST_RANGES = 4


def block_size(loop_size: int) -> int:
    return LANES if loop_size > LANES else 1


def live_blocks(space: Space) -> dict[xla.Op, Array]:
    """Returns each dot's live blocks, if every final sum has them or is the sum of such a dot's softmax."""
    found, scaled = {}, space.online.rows if space.online else {}
    for final in space.final_sums:
        if isinstance(live := final.attributes.get(LIVE), xla.LiteralAttr):
            shape, sizes = live.data.shape, space.nests[final].sizes
            fits = all(n in (1, ceil_div(size, block_size(size))) for n, size in zip(shape.dims, sizes))
            if shape.dtype != BOOL or shape.rank != len(sizes) or not fits:
                raise error_at(final, f"'{LIVE}' needs an i1 for each block of the dot's loops")
            found[final] = live.data.array
        elif not (final in scaled and isinstance(final, xla.ReduceOp)):
            return {}
    if scaled and not found.keys() & scaled:  # zero weights of another dot say nothing about the softmax
        return {}
    fills = {dot.attributes.get(FILL) for dot in found}
    if fills - {None} and (len(fills) > 1 or not has_plain_weights(space)):
        return {}
    return {} if any(map(space.is_streamed, space.roots)) else found


def fill_of(space: Space) -> float | None:
    """The score of the skipped keys, unless their weight is zero anyway."""
    for dot in live_blocks(space):
        if (fill := dot.attributes.get(FILL)) is not None:
            if not isinstance(fill, xla.LiteralAttr) or fill.data.shape != Shape((), F32):
                raise error_at(dot, f"'{FILL}' needs one f32")
            return float(fill.data.array)
    return None


def live_steps(demand: Demand) -> Array | None:
    """Returns a mask of the steps that must run, or None if all must. Loops that make no difference have size 1."""
    if not (demand.is_split and (blocks := live_blocks(demand.space))):
        return None
    steps = _live_on_grid(demand, blocks)
    return None if steps.all() or steps.size > _MOST_STEPS else steps


def live_ranges(demand: Demand) -> list[tuple[Demand, Array]]:
    """Returns shorter forms of the body, each with the steps that it serves, for a reduction that takes one step.

    Under a causal mask, the first rows need only the first keys. This costs code, but nothing at run time."""
    space, size = demand.space, demand.tile[-1] if demand.tile else 0
    has_one_long_step = not demand.is_split and len(space.sizes) == len(space.dims) + 1 and size > LANES
    if not (has_one_long_step and (blocks := live_blocks(space))):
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
            spans = [*box, *demand.reduced_spans(op)]
            steps = steps | _on_grid(blocks[op], spans, demand.space.nests[op].sizes, demand.grid)
    return steps


def _on_grid(live: Array, spans: list[Span], sizes: tuple[int, ...], grid: tuple[int, ...]) -> Array:
    axes: dict[int, int] = {}
    for d, (span, size) in enumerate(zip(spans, sizes)):
        index, factor = span.start.terms[0] if len(span.start.terms) == 1 else (None, 0)
        if live.shape[d] == 1 or not index or index.is_dynamic or index.place in axes or span.step != 1:
            live = np.asarray(live.any(d, keepdims=True))
            continue
        starts = span.start.constant + factor * np.arange(grid[index.place])
        ends = (starts // block_size(size), -(-(starts + span.size) // block_size(size)))
        counts = np.cumsum(np.insert(live, 0, False, d), d)
        first, last = (counts.take(end.clip(0, live.shape[d]), d) for end in ends)
        live, axes[index.place] = last > first, d
    order = [axes[axis] for axis in sorted(axes)]
    live = live.transpose(order + [d for d in range(live.ndim) if d not in order])
    return live.reshape([steps if axis in axes else 1 for axis, steps in enumerate(grid)])
