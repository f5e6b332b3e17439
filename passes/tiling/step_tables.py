"""Lets a kernel look up a fact about its step, with scalar arithmetic on the grid's indices."""

import math
from collections.abc import Mapping
from functools import reduce

import numpy as np

from ...analysis.tiles.live_steps import Band, band_around
from ...dialects.tensor import Tensor
from ...support.shapes import I32, Array
from .blocks import Blocks

_WORD_BITS = 32


def look_up(blocks: Blocks, table: Array, last_steps: Tensor | None = None) -> Tensor:
    """Gives the table's element for this step, or for each of `last_steps` along the last loop."""
    given = {} if last_steps is None else {table.ndim - 1: last_steps}
    indices = {d: given[d] if d in given else blocks.step(d) for d, n in enumerate(table.shape) if n > 1}
    if table.size > _WORD_BITS and len(indices) == 2:
        band, steps = band_around(table, blocks.demand.tile)
        if np.array_equal(steps, table):
            return _is_in(band, indices, blocks.demand.tile)
    terms = [index * math.prod(table.shape[d + 1 :]) for d, index in indices.items()]
    place = reduce(Tensor.__add__, terms, blocks.builder.constant(0, I32))
    words = np.packbits(np.pad(table.ravel(), (0, -table.size % _WORD_BITS)), bitorder="little").view("<i4")
    word, which = blocks.builder.constant(words[0], I32), place >> 5
    for number, bits in enumerate(words[1:], 1):
        word = which.eq(number).select(bits, word)
    return (word >> (place & 31) & 1).ne(0)


def _is_in(band: Band, indices: Mapping[int, Tensor], tile: tuple[int, ...]) -> Tensor:
    i, j = band.loops
    distance = indices[i] * tile[i] - indices[j] * tile[j]
    inside = (distance >= band.low) & (distance <= band.high)
    return inside | indices[i].eq(0) | indices[j].eq(0) if band.has_edges else inside
