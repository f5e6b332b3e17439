"""Finds where each element comes from in a chain of rearranging ops, as if that were a gather."""

import math
from typing import Any

import numpy as np
from xdsl.ir import Operation

from ....analysis.reshapes import matching_runs
from ....dialects import xla
from ....support.shapes import Array
from ....targets.chip import LANES
from .picks import compressed

_MOST_INDICES = 1 << 21
_LONGEST = 8
_LINKS = (xla.ReshapeOp, xla.SliceOp, xla.BroadcastOp, xla.ReverseOp)


def chain_to(op: xla.RearrangingOp) -> list[xla.RearrangingOp]:
    """Lists the chain that ends with the op, backwards, unless it goes on or has only reshapes."""
    if isinstance(op.result.get_user_of_unique_use(), xla.ReshapeOp | xla.SliceOp | xla.ReverseOp):
        return []
    chain = [op]
    while len(chain) < _LONGEST and isinstance(maker := chain[-1].operand.owner, _LINKS) and maker.result.has_one_use():
        chain.append(maker)
    return chain if op.shape.size and not all(isinstance(x, xla.ReshapeOp) for x in chain) else []


def source_indices(chain: list[xla.RearrangingOp]) -> list[Array] | None:
    """The index into each dimension of the chain's source, as arrays that broadcast to its result."""
    dims = chain[0].shape.dims
    if max(dims, default=0) > _MOST_INDICES:
        return None
    zero, index = np.zeros([1] * len(dims), np.int64), list[Any](np.indices(dims, sparse=True))
    for op in chain:
        old, new = op.shapes[0].dims, op.shape.dims
        if not isinstance(op, xla.ReshapeOp):
            nest = op.indexing()
            assert nest
            index = [zero + each.evaluate(dict(enumerate(index))) for each in nest.maps[0]]
            continue
        found = [zero] * len(old)
        for before, after in matching_runs(old, new):
            if math.prod(np.broadcast_shapes(*(index[d].shape for d in after))) > _MOST_INDICES:
                return None
            flat = np.ravel_multi_index([index[d] for d in after], [new[d] for d in after])
            for d, places in zip(before, np.unravel_index(flat, [old[d] for d in before])):
                found[d] = compressed(places)
        index = found
    return index


def rejoined_lanes(op: Operation) -> Array | None:
    """The source of each lane, if the op concatenates slices of the same rows, and some are not whole panels."""
    if (
        not isinstance(op, xla.ConcatenateOp)
        or op.dim != op.shape.rank - 1
        or not 0 < op.shape.dims[-1] <= _MOST_INDICES
    ):
        return None
    slices = [value.owner for value in op.operands if isinstance(value.owner, xla.SliceOp)]
    rows = {(each.operand, each.starts[:-1], each.strides[:-1]) for each in slices}
    if len(slices) < len(op.operands) or len(rows) > 1 or not op.shape.size:
        return None
    places = np.concatenate([np.arange(each.starts[-1], each.limits[-1], each.strides[-1]) for each in slices])
    return places if np.any((places - np.arange(len(places))) % LANES) else None
