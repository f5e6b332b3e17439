import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, product

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ....analysis.known_values import KnownValues
from ....analysis.legality import needs_kernel
from ....analysis.program import device_ops
from ....dialects import tpu, xla
from ....dialects.builder import Builder
from ....dialects.rules import GraphRules, operands_of, splat_value
from ....dialects.tensor import Tensor
from ...graph.simplifications import RULES as SIMPLIFICATIONS
from ...graph.simplifications.broadcasts import narrowed, varying_dims
from ...lowerings import Lowering, as_it_is, cheapest
from .chains import chain_to, rejoined_lanes, source_indices
from .known import by_index_map, is_a_slice
from .lookups import by_lookup, by_lookup_in_blocks, by_panel_and_lane
from .picks import Indices, Labelled, Method, Pick, as_picks, compressed

_INDEX_MAP = "an index map"
_MOST_KNOWN = 1 << 22
"""Indices are evaluated at compile time if there are no more than this."""
_MOST_STORED = 1 << 14
"""Known indices become a constant if there are no more than this. The program goes on computing longer ones."""


@dataclass(frozen=True)
class LowerGathers(ModulePass):
    """Gives each `xla.take` its cheapest form: a copy for each index, a lookup in VMEM, or a mere index map.

    A chain of reshapes, slices and broadcasts that would need a linear layout gets the same choice. That covers
    repeats and interleaving along the lanes, and the shift of relative positions. `--remarks` gives the prices.
    """

    name = "xla-lower-gathers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ops = list(device_ops(op))
        relayouts = {inner for inner in ops if isinstance(inner, xla.ReshapeOp) and not needs_kernel(inner)}
        if relayouts or any(isinstance(inner, xla.TakeOp) or rejoined_lanes(inner) is not None for inner in ops):
            rules = GraphRules(SIMPLIFICATIONS)
            rules.on(xla.TakeOp)(partial(_lower_take, KnownValues()))
            rules.on(xla.ReshapeOp, xla.SliceOp, xla.ReverseOp)(partial(_lower_chain, relayouts))
            rules.on(xla.ReshapeOp)(partial(_lower_interleaving, relayouts))
            rules.on(xla.ConcatenateOp)(_lower_rotation)
            rules.apply(op)


def _lower_take(
    known: KnownValues, op: xla.TakeOp, builder: Builder, x: Tensor, *starts: Tensor
) -> list[Tensor] | None:
    if not op.shape.size or not 0 < x.shape.size < 1 << 31:
        return None
    indices = [_indices(op, d, start, known) for d, start in enumerate(starts)]
    table, picks = as_picks(x, indices)
    if all(is_a_slice(table, pick) for pick in picks):
        return cheapest(op, builder, islice(_lowerings(op, table, picks), 1))
    return cheapest(op, builder, [*_lowerings(op, table, picks), as_it_is(op, builder, "a copy for each index")])


def _indices(op: xla.TakeOp, dim: int, start: Tensor, known: KnownValues) -> Indices | int:
    """The indices into one dimension of the operand, or the label of the result's dimension if it is taken whole."""
    builder, size, length, label = start.builder, op.sizes[dim], op.shapes[0].dims[dim], start.rank + dim
    if size == length and splat_value(start) == 0:
        return label
    along = varying_dims(start)
    varying = sorted(d for d in (range(start.rank) if along is None else along) if start.dims[d] > 1)
    array = known.array(start.value) if math.prod(start.dims[d] for d in varying) <= _MOST_KNOWN else None
    if array is not None:
        array = compressed(array.astype(np.int64))
        varying = [d for d, n in enumerate(array.shape) if n > 1]
        array = array.reshape([start.dims[d] for d in varying])
    sizes = {d: start.dims[d] for d in varying}

    def build() -> Tensor:
        if array is not None and array.size <= _MOST_STORED:
            return builder.constant(array, np.int32)
        if along is not None and set(along) <= set(varying):
            return narrowed(start, varying)
        return start.slice([0] * start.rank, [sizes.get(d, 1) for d in range(start.rank)]).reshape(sizes.values())

    is_inside = array is not None and array.min() >= 0 and array.max() <= length - size
    found = Indices(sizes, build, array if is_inside and math.prod(sizes.values()) * size <= _MOST_KNOWN else None)
    return found if size == 1 else found.plus(Indices({label: size}, lambda: builder.iota([size], 0), np.arange(size)))


def _lower_chain(
    relayouts: set[xla.ReshapeOp], op: xla.RearrangingOp, builder: Builder, _: Tensor
) -> list[Tensor] | None:
    """Prices a chain as a gather, if it has one of the program's own reshapes that no kernel can do on its blocks."""
    if relayouts.isdisjoint(chain := chain_to(op)):
        return None
    source = Tensor(builder, chain[-1].operand)
    if (arrays := source_indices(chain)) is None:
        return None
    table, picks = as_picks(source, [Indices.of(builder, array) for array in arrays])
    if table.tensor.rank < sum(n > 1 for n in source.dims):  # merging dimensions takes such a reshape too
        return None
    return cheapest(op, builder, [as_it_is(op, builder, "a linear layout"), *_lowerings(op, table, picks)])


def _lower_interleaving(
    relayouts: set[xla.ReshapeOp], op: xla.ReshapeOp, builder: Builder, x: Tensor
) -> list[Tensor] | None:
    """Prices arrays that are stacked and then merged along the lanes as repeats of each, and selects among those."""
    stack, (*outer, length) = x.value.owner, op.shape.dims or [0]
    if op not in relayouts or not isinstance(stack, xla.ConcatenateOp) or not op.shape.size or length > _MOST_KNOWN:
        return None
    ways = len(stack.operands)
    if stack.dim != x.rank - 1 or x.dims[-1] != ways or length % ways or any(s.dims[-1] != 1 for s in stack.shapes):
        return None
    indices = [*range(len(outer)), Indices.of(builder, np.arange(length).reshape([1] * len(outer) + [-1]) // ways)]
    repeats = [_lowerings(op, *as_picks(part.reshape([*outer, length // ways]), indices)) for part in operands_of(x)]

    def build(each: Sequence[Lowering]) -> Tensor | None:
        parts = [part for lowering in each if isinstance(part := lowering.build(), Tensor)]
        if len(parts) < ways:
            return None
        result, turns = parts[0], builder.constant(np.arange(length) % ways, np.int32)
        for turn, part in enumerate(parts[1:], 1):
            result = turns.eq(turn).broadcast(op.shape.dims).select(part, result)
        return result

    offers = (Lowering(each[0].name, partial(build, each)) for each in zip(*repeats) if each[0].name != _INDEX_MAP)
    return cheapest(op, builder, [as_it_is(op, builder, "a linear layout"), *offers])


def _lower_rotation(op: xla.ConcatenateOp, builder: Builder, *parts: Tensor) -> list[Tensor] | None:
    """Prices a concatenation of short runs from one row as a gather along the lanes."""
    if (places := rejoined_lanes(op)) is None:
        return None
    first, (source,) = parts[0].value.owner, operands_of(parts[0])
    assert isinstance(first, xla.SliceOp)
    rows = source.slice([*first.starts[:-1], 0], [*first.limits[:-1], source.dims[-1]], [*first.strides[:-1], 1])
    indices = Indices.of(builder, places.reshape([1] * (rows.rank - 1) + [-1]))
    table, picks = as_picks(rows, [*range(rows.rank - 1), indices])
    lookups = (each for each in _lowerings(op, table, picks) if each.name != _INDEX_MAP)
    return cheapest(op, builder, [as_it_is(op, builder, "slices"), *lookups])


def _lowerings(op: xla.Op, table: Labelled, picks: Sequence[Pick]) -> Iterator[Lowering]:
    """Offers each choice of a method for the first two picks. Any further ones share the second's."""
    vmem_bytes = tpu.target_of(op).vmem_bytes
    methods: dict[str, Method] = {
        _INDEX_MAP: by_index_map,
        "a lookup in blocks": by_lookup_in_blocks,
        "a lookup": partial(by_lookup, vmem_bytes=vmem_bytes),
        "a lookup of panels and lanes": partial(by_panel_and_lane, vmem_bytes=vmem_bytes),
    }

    def build(names: Sequence[str]) -> Tensor | None:
        x: Labelled | None = table
        for place, pick in enumerate(picks):
            x = x and methods[names[min(place, 1)]](x, pick)
        return x and x.spread(dict(enumerate(op.shape.dims)))

    for names in product(methods, repeat=min(len(picks), 2)):
        yield Lowering(" and ".join(names) or _INDEX_MAP, partial(build, names))
