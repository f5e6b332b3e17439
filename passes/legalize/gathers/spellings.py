"""Gathers that are spelled with reshapes, slices, broadcasts and concatenations."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import Operation

from ....analysis.reshapes import matching_runs
from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.rules import operands_of
from ....dialects.tensor import Tensor
from ....support.shapes import I32, Array
from ....targets.chip import LANES
from ...lowerings import Lowering, as_it_is, cheapest
from .offers import INDEX_MAP, offers
from .picks import Indices, as_picks, compressed

_MOST_INDICES = 1 << 21
_LONGEST = 8
_LINKS = (xla.ReshapeOp, xla.SliceOp, xla.BroadcastOp, xla.ReverseOp)


def lower_chain(
    relayouts: set[xla.ReshapeOp], op: xla.RearrangingOp, builder: Builder, _: Tensor
) -> list[Tensor] | None:
    """Prices a chain as a gather, if it has one of the program's own reshapes that no kernel can do on its blocks."""
    if relayouts.isdisjoint(chain := _chain_to(op)):
        return None
    source = Tensor(builder, chain[-1].operand)
    if (arrays := _source_indices(chain)) is None:
        return None
    table, picks = as_picks(source, [Indices.of(builder, array) for array in arrays])
    if table.tensor.rank < sum(n > 1 for n in source.dims):  # merging dimensions takes such a reshape too
        return None
    return cheapest(op, builder, [as_it_is(op, builder, "a linear layout"), *offers(op, table, picks)])


def lower_interleaving(
    relayouts: set[xla.ReshapeOp], op: xla.ReshapeOp, builder: Builder, x: Tensor
) -> list[Tensor] | None:
    """Prices arrays that are stacked and then merged along the lanes as repeats of each, and selects among those."""
    stack, (*outer, length) = x.value.owner, op.shape.dims or [0]
    if op not in relayouts or not isinstance(stack, xla.ConcatenateOp) or not op.shape.size or length > _MOST_INDICES:
        return None
    ways = len(stack.operands)
    if stack.dim != x.rank - 1 or x.dims[-1] != ways or length % ways or any(s.dims[-1] != 1 for s in stack.shapes):
        return None
    indices = [*range(len(outer)), Indices.of(builder, np.arange(length).reshape([1] * len(outer) + [-1]) // ways)]
    repeats = [offers(op, *as_picks(part.reshape([*outer, length // ways]), indices)) for part in operands_of(x)]

    def build(each: Sequence[Lowering]) -> Tensor | None:
        parts = [part for lowering in each if isinstance(part := lowering.build(), Tensor)]
        if len(parts) < ways:
            return None
        result, turns = parts[0], builder.constant(np.arange(length) % ways, I32)
        for turn, part in enumerate(parts[1:], 1):
            result = turns.eq(turn).broadcast(op.shape.dims).select(part, result)
        return result

    lookups = (Lowering(each[0].name, partial(build, each)) for each in zip(*repeats) if each[0].name != INDEX_MAP)
    return cheapest(op, builder, [as_it_is(op, builder, "a linear layout"), *lookups])


def lower_rotation(op: xla.ConcatenateOp, builder: Builder, *parts: Tensor) -> list[Tensor] | None:
    """Prices a concatenation of short runs from one row as a gather along the lanes."""
    if (places := rejoined_lanes(op)) is None:
        return None
    first, (source,) = parts[0].value.owner, operands_of(parts[0])
    assert isinstance(first, xla.SliceOp)
    rows = source.slice([*first.starts[:-1], 0], [*first.limits[:-1], source.dims[-1]], [*first.strides[:-1], 1])
    indices = Indices.of(builder, places.reshape([1] * (rows.rank - 1) + [-1]))
    table, picks = as_picks(rows, [*range(rows.rank - 1), indices])
    lookups = (each for each in offers(op, table, picks) if each.name != INDEX_MAP)
    return cheapest(op, builder, [as_it_is(op, builder, "slices"), *lookups])


def _chain_to(op: xla.RearrangingOp) -> list[xla.RearrangingOp]:
    """Lists the chain that ends with the op, backwards, unless it goes on or has only reshapes."""
    if isinstance(op.result.get_user_of_unique_use(), xla.ReshapeOp | xla.SliceOp | xla.ReverseOp):
        return []
    chain = [op]
    while len(chain) < _LONGEST and isinstance(maker := chain[-1].operand.owner, _LINKS) and maker.result.has_one_use():
        chain.append(maker)
    return chain if op.shape.size and not all(isinstance(x, xla.ReshapeOp) for x in chain) else []


def _source_indices(chain: list[xla.RearrangingOp]) -> list[Array] | None:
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
            index = [zero + each.evaluate(dict[int, Any](enumerate(index))) for each in nest.maps[0]]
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
