"""The lowerings that a table and its picks offer."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

from ....dialects import tpu, xla
from ....dialects.tensor import Tensor
from ...lowerings import Lowering
from .known import by_index_map
from .lookups import by_lookup, by_lookup_in_blocks, by_panel_and_lane
from .picks import Labelled, Method, Pick

INDEX_MAP = "an index map"


def offers(op: xla.Op, table: Labelled, picks: Sequence[Pick]) -> Iterator[Lowering]:
    """Offers each choice of a method for the first two picks. Any further ones share the second's."""
    vmem_bytes = tpu.target_of(op).vmem_bytes
    methods: dict[str, Method] = {
        INDEX_MAP: by_index_map,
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
        yield Lowering(" and ".join(names) or INDEX_MAP, partial(build, names))
