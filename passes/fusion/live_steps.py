"""Which steps of a grid can be left out, by the `live` attribute that `xla-find-sparsity` puts on a dot.

It has one dimension for each loop of the dot: those of the result, then the contracted ones. An element stands for
a block of products, and is false if they may all be left out.
"""

import numpy as np

from ...dialects import xla
from ...dialects.locations import error_at
from ...dialects.tpu import Span
from ...support.shapes import BOOL, Array, ceil_div
from ...targets.chip import LANES
from .demand import Demand
from .space import Space

LIVE = "live"
_MOST_STEPS = 2048
"""The kernel carries one bit for each, in its instructions."""


def block_size(loop_size: int) -> int:
    return LANES if loop_size > LANES else 1


def live_blocks(space: Space) -> dict[xla.Op, Array]:
    """Empty unless every hero has some, or is the sum of a softmax whose dot has."""
    found = {}
    for hero in space.heroes:
        if isinstance(live := hero.attributes.get(LIVE), xla.LiteralAttr):
            shape, sizes = live.data.shape, space.nests[hero].sizes
            fits = all(n in (1, ceil_div(size, block_size(size))) for n, size in zip(shape.dims, sizes))
            if shape.dtype != BOOL or shape.rank != len(sizes) or not fits:
                raise error_at(hero, f"'{LIVE}' needs an i1 for each block of the dot's loops")
            found[hero] = live.data.array
        elif not (space.online and hero in space.online.rows and isinstance(hero, xla.ReduceOp)):
            return {}
    return {} if any(map(space.is_streamed, space.roots)) else found


def live_steps(demand: Demand) -> Array | None:
    """One dimension for each loop, of size 1 where that makes no difference. None if no step can be left out."""
    blocks = live_blocks(demand.space) if demand.is_split else {}
    if not blocks:
        return None
    steps = np.zeros([1] * len(demand.grid), bool)
    for op, box, _ in demand.work:
        if op in blocks:
            spans = [*box, *demand.reduced_spans(op)]
            steps = steps | _on_grid(blocks[op], spans, demand.space.nests[op].sizes, demand.grid)
    return None if steps.all() or steps.size > _MOST_STEPS else steps


def _on_grid(live: Array, spans: list[Span], sizes: tuple[int, ...], grid: tuple[int, ...]) -> Array:
    axes: dict[int, int] = {}
    for d, (span, size) in enumerate(zip(spans, sizes)):
        index, factor = span.start.terms[0] if len(span.start.terms) == 1 else (None, 0)
        if live.shape[d] == 1 or not index or index.is_dynamic or index.place in axes or span.step != 1:
            live = live.any(d, keepdims=True)
            continue
        starts = span.start.constant + factor * np.arange(grid[index.place])
        ends = (starts // block_size(size), -(-(starts + span.size) // block_size(size)))
        counts = np.cumsum(np.insert(live, 0, False, d), d)
        first, last = (counts.take(end.clip(0, live.shape[d]), d) for end in ends)
        live, axes[index.place] = last > first, d
    order = [axes[axis] for axis in sorted(axes)]
    live = live.transpose(order + [d for d in range(live.ndim) if d not in order])
    return live.reshape([steps if axis in axes else 1 for axis, steps in enumerate(grid)])
