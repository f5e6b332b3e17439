import math
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...analysis.marks import mark_of
from ...analysis.vmem import registers_in_order
from ...cost import rates
from ...dialects import tpu, xla
from ...dialects.builder import Builder
from ...dialects.rules import Rules
from ...dialects.tensor import Tensor
from ...support.shapes import F32, ceil_div
from ...targets.chip import Chip
from ..graph.einsum import Einsum
from ..remarks import remark

MARGIN = 1.5
"""Another form must be this many times quicker, because the estimates are rough."""


@dataclass(frozen=True)
class ShapeContractions(ModulePass):
    """Gives another form to dots that would leave most of the matrix unit idle, where that pays.

    A batch of tiny dots, an inner product or an outer product runs on the vector unit.
    """

    name = "xla-shape-contractions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rules, chip = Rules(), tpu.target_of(op).chip
        rules.on(xla.DotOp)(partial(_on_vector_unit, chip))
        rules.apply(op)


def _on_vector_unit(chip: Chip, op: xla.DotOp, _: Builder, *operands: Tensor) -> Tensor | None:
    if op.shape.kind != "f" or mark_of(op) or not all(shape.size for shape in op.shapes):
        return None
    dot = Einsum.of(op, operands)
    sizes = dot.sizes
    batch, rows, columns, depth = (
        math.prod(sizes[label] for label in labels) for labels in (dot.batch, dot.free(0), dot.free(1), dot.contracted)
    )
    if min(rows, columns, depth) > 1:
        return None
    busy_units = min(chip.mxus, math.prod(ceil_div(n, chip.mxu_side) for n in (rows, depth, columns)))
    each = op.passes * rates.matmul(chip, rows, depth, columns) * chip.mxus / busy_units
    now = batch * (each + chip.mxu_latency / 2)

    # A matrix times a vector is computed in the matrix's order, and an outer product in its result's.
    largest = max(zip(operands, dot.labels), key=lambda pair: pair[0].shape.size)[1]
    space = [label for label in (largest if depth > 1 else dot.result) if sizes[label] > 1]
    summed = [place for place, label in enumerate(space) if label in dot.contracted]
    kept = [label for label in space if label not in dot.contracted]
    dims = [sizes[label] for label in space]
    crossings = registers_in_order((*dims[:-1], 1)) if len(space) - 1 in summed else batch * bool(summed)
    cycles = rates.vector(chip, 12 * registers_in_order(dims)) + rates.transposing(chip, 4 * crossings)
    if MARGIN * cycles + rates.launch(chip) >= now or kept != sorted(kept):
        return None
    remark(op, "applied", f"multiplies on the vector unit: about {cycles:.0f} cycles against {now:.0f}")

    def spread(x: Tensor, labels: list[int]) -> Tensor:
        labels = [label for label in labels if sizes[label] > 1]
        return x.reshape(sizes[label] for label in labels).astype(F32).broadcast(dims, map(space.index, labels))

    products = spread(operands[0], list(dot.labels[0])) * spread(operands[1], list(dot.labels[1]))
    return (products.sum(summed) if summed else products + 0).astype(op.shape.dtype).reshape(op.shape.dims)
