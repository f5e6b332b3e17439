"""A register of a value under other dimensions or other axes than those that it comes with."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from ...analysis.index_maps import source_dims
from ...dialects import xla
from ...support.affine import ZERO, Affine
from .arrays import Spot
from .emitter import Emitter, Word
from .stores import store_part
from .transposes import paired_dim

if TYPE_CHECKING:
    from .body import Body


def relabelled(e: Emitter, op: xla.Op, spot: Spot) -> Spot | None:
    """Returns the operand's spot for one of the result, if the op only relabels dimensions."""
    if (relabelling := e.fact(_relabelling, op)) is None:
        return None
    (dims, sources, places), (start, sublane, lane, step, lanes) = relabelling, spot
    index = [ZERO if source is None else start[source] for source in sources]
    return Spot.of(dims, index, places.get(sublane), places.get(lane), step, lanes)


def _relabelling(op: xla.Op) -> tuple[Sequence[int], list[int | None], dict[int | None, int]] | None:
    """Gives the operand's sizes, the result's dimension for each of the operand's, and the reverse of that."""
    if (sources := source_dims(op)) is None:
        return None
    return op.shapes[0].dims, sources, {source: d for d, source in enumerate(sources) if source is not None}


def by_way_of(body: "Body", op: xla.Op, wanted: Spot, sublane: int | None, lane: int | None) -> Word:
    """Stores the result in VMEM with other axes than the wanted ones, and loads the wanted register from there.

    A bf16 result that is then transposed is packed, and so crosses the lanes twice as fast."""
    with body.stage(op.result, lasting=True):
        is_turned = lane != wanted.lane and paired_dim(op.shape, lane, wanted.lane) is not None
        if is_turned and sublane is not None:
            array = body.arena.allocate(op.shape, lane, sublane, packed=2)
        else:
            array = body.temporary(op.shape, lane, sublane)
        whole = [Affine()] * op.shape.rank
        store_part(body.e, array, whole, op.shape.dims, partial(body.compute, op), body.stages.work(op.result), sublane)
        body.keep(op.result, array)
    return body.load(op.result, wanted)
