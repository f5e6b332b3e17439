"""Padding between elements, and concatenations of many parts."""

from collections.abc import Sequence

from ....analysis.legality import MOST_PARTS_SELECTED
from ....cost.expansions import ExpansionCosts
from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.tensor import Tensor
from ...lowerings import Lowering, as_it_is, cheapest
from .table import RULES

_MOST_PARTS_JOINED = 16
"""Each part needs a window and a loop nest of its own, so a kernel joins no more than this."""


@RULES.on(xla.PadOp)
def _interior_padding(op: xla.PadOp, _: Builder, x: Tensor, fill: Tensor) -> Tensor | None:
    """Pads a new dimension behind each element, and merges it in."""
    if not any(op.interior):
        return None
    for d, gap in enumerate(op.interior):
        before, n, after = x.dims[:d], x.dims[d], x.dims[d + 1 :]
        if gap and n > 1:
            high = [gap if e == d + 1 else 0 for e in range(x.rank + 1)]
            spread = x.reshape((*before, n, 1, *after)).pad(fill, [0] * len(high), high)
            x = spread.reshape((*before, n * (gap + 1), *after)).slice_in(d, 0, n * (gap + 1) - gap)
    return x.pad(fill, op.low, op.high)


def written_in_parts(parts: Sequence[Tensor], dim: int) -> Tensor:
    """Concatenates the parts by writing them into the result one after another."""
    first, starts = parts[0], [0] * parts[0].rank
    dims = [sum(part.dims[d] for part in parts) if d == dim else n for d, n in enumerate(first.dims)]
    result = first.builder.full(0, first.shape.with_dims(dims))
    for part in parts:
        result = result.dynamic_update_slice(part, starts)
        starts[dim] += part.dims[dim]
    return result


@RULES.on(xla.ConcatenateOp)
def _many_parts(op: xla.ConcatenateOp, builder: Builder, *parts: Tensor) -> list[Tensor] | None:
    if len(parts) <= MOST_PARTS_SELECTED:
        return None

    def in_runs(length: int) -> Tensor:
        runs = [parts[first : first + length] for first in range(0, len(parts), length)]
        return written_in_parts([builder.concatenate(run, op.dim) for run in runs], op.dim)

    together = as_it_is(op, builder, "one kernel")
    if len(parts) > _MOST_PARTS_JOINED:
        together = Lowering("a kernel for each run of parts", lambda: in_runs(_MOST_PARTS_JOINED))
    costs = ExpansionCosts(op)
    apart = len(parts) * costs.kernel + 1.5 * costs.streaming(op.shape.size * op.shape.dtype.itemsize // 4)
    return cheapest(op, builder, [together, Lowering("a kernel for each part", lambda: in_runs(1), apart)])
