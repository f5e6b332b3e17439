"""Writes the pick of one score from each row, as a cross entropy makes it, as a sum along the row."""

import numpy as np

from ....analysis.known_values import KnownValues
from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.rules import erase_unused
from .region import followers, has_softmax, is_too_large_to_keep


def sum_instead_of_picking(first: xla.DotOp) -> None:
    """A take needs its operand in memory, and a sum does not."""
    if not (is_too_large_to_keep(first) and (ops := followers(first)) and has_softmax(ops)):
        return
    for take in [use.operation for op in ops for use in op.result.uses if use.index == 0]:
        if isinstance(take, xla.TakeOp) and (dim := _picked_dim(take)) is not None:
            scores, *starts = (builder := Builder.at(take)).wrap(take.operands)
            kept = [d for d in range(scores.rank) if d != dim]
            place = starts[dim].reshape(scores.dims[d] for d in kept).clamp(0, scores.dims[dim] - 1)
            is_picked = builder.iota(scores.dims, dim, place.dtype).eq(place.broadcast(scores.dims, kept))
            take.result.replace_all_uses_with(is_picked.select(scores, 0).sum(dim).reshape(take.shape.dims).value)
            erase_unused([take.result])


def _picked_dim(take: xla.TakeOp) -> int | None:
    """Gives the last dimension, if the take reads one element along it from each row in turn."""
    (*rows, _), known = take.shapes[0].dims, KnownValues()
    if set(take.sizes) != {1} or take.shapes[-1].size != take.shape.size or take.shape.size != np.prod(rows):
        return None
    for start, wanted, size in zip(take.operands[1:], np.indices(rows), rows):
        found = np.broadcast_to(array, take.shapes[-1].dims) if (array := known.array(start)) is not None else None
        if size > 1 and (found is None or not np.array_equal(found.ravel(), wanted.ravel())):
            return None
    return len(rows)
