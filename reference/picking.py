"""The meaning of the gathers and scatters that work on blocks."""

import math

import numpy as np

from ..dialects import xla
from ..support.shapes import Array
from .movement import positions_along
from .registry import apply_region, meaning


def _picked(op: xla.LookupOp | xla.SlideOp, x: Array, places: Array) -> Array:
    index = [positions_along(d, op.shape.dims) for d in op.dims]
    index.insert(op.dim, np.broadcast_to(places, op.shape.dims))
    return np.asarray(x[tuple(index)])


@meaning(xla.LookupOp)
def _lookup(op: xla.LookupOp, table: Array, indices: Array) -> Array:
    places = indices[tuple(positions_along(d, op.shape.dims) for d in op.index_dims)]
    return _picked(op, table, np.clip(places, 0, table.shape[op.dim] - 1))


@meaning(xla.SlideOp)
def _slide(op: xla.SlideOp, x: Array) -> Array:
    moves = (positions_along(d, op.shape.dims) * step for d, step in enumerate(op.steps))
    return _picked(op, x, sum(moves, np.asarray(op.start)))


@meaning(xla.ReduceSegmentsOp)
def _reduce_segments(op: xla.ReduceSegmentsOp, rows: Array, init: Array, ids: Array) -> Array:
    """Works in rounds, each of which combines the next row of every segment."""
    batches, row = math.prod(ids.shape[: op.batch]), rows.shape[ids.ndim :]
    ids, rows = ids.reshape(batches, -1), rows.reshape(ids.size, *row)
    waiting = np.flatnonzero((ids >= 0) & (ids < op.segments))
    targets = (ids + op.segments * np.arange(batches)[:, None]).ravel()
    result = np.full((batches * op.segments, *row), init)
    while waiting.size:
        places, first = np.unique(targets[waiting], return_index=True)
        (result[places],) = apply_region(op.body, [result[places], rows[waiting[first]]])
        waiting = np.delete(waiting, first)
    return result.reshape(op.shape.dims)
