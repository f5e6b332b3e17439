"""Cumulative sums, products and the like, which programs write as windows that reach back to the first element.

Every form keeps the order of the elements, so the region need not commute. A window whose initial value is not the
identity stays a window, with quadratic work.
"""

import math
from collections.abc import Sequence
from functools import partial

from ....cost.expansions import ExpansionCosts
from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.nesting import values_read
from ....dialects.rules import operands_of
from ....dialects.tensor import Tensor, identity
from ....reference.constants import constant_value
from ....support.shapes import BF16, F32, I32, ceil_div, inverse
from ....targets.chip import LANES
from ....targets.layout import NARROW_LANES
from ...lowerings import Lowering, cheapest
from .scans import RADIX, scan, shifted
from .table import RULES

Tensors = Sequence[Tensor]
_LONGEST_EXACT_SUM = 1 << 16
"""f32 holds any sum of this many bytes exactly."""


@RULES.on(xla.ReduceWindowOp)
def _cumulative(op: xla.ReduceWindowOp, builder: Builder, *_: Tensor) -> Tensors | None:
    dim, neutral, init = op.cumulative_dim, identity(op.combiner, op.shape.dtype), constant_value(op.inits[0])
    # Only an identity may enter any number of times. StableHLO lets us assume one for an unknown function.
    if dim is None or (
        neutral is not None and (init is None or init != xla.Literal.splat(neutral, op.shape).elements[0])
    ):
        return None
    n = op.shape.dims[dim]
    if op.shape.dims[-1] < NARROW_LANES and n > LANES:
        return _along_the_lanes(op, builder, dim)
    ways = _Ways(op, builder, dim)
    captures = any(not isinstance(value.owner, xla.ConstantOp) for value in {*values_read(op)} - {*op.operands})
    if n <= RADIX or captures:
        return ways.by_shifts()
    passes = math.ceil(math.log(n, RADIX)) * len(op.results) * ExpansionCosts(op).streaming(RADIX * op.shape.size)
    offers = [Lowering("a scan", partial(ways.by_scans, 0))]
    offers += [
        Lowering(f"scans in blocks, {levels} deep", partial(ways.by_scans, levels))
        for levels in range(1, math.ceil(math.log(n, LANES)))
    ]
    offers += [Lowering("a triangular matmul", ways.by_a_matmul), Lowering("shifted copies", ways.by_shifts, passes)]
    return cheapest(op, builder, offers)


def _along_the_lanes(op: xla.ReduceWindowOp, builder: Builder, dim: int) -> Tensors:
    """Puts the long dimension last. The lowerings would otherwise be priced with padding that no layout keeps."""
    order = [*(d for d in range(op.shape.rank) if d != dim), dim]
    fields = {name: [sizes[d] for d in order] for name, sizes in op.fields.items()}
    operands = [*(x.transpose(order) for x in builder.wrap(op.inputs)), *builder.wrap(op.inits)]
    return [x.transpose(inverse(order)) for x in builder.rebuild(op, operands, **fields)]


class _Ways:
    def __init__(self, op: xla.ReduceWindowOp, builder: Builder, dim: int) -> None:
        self.op, self.builder, self.dim, self.reverse = op, builder, dim, op.low[dim] == 0
        self.inputs, self.inits = builder.wrap(op.inputs), builder.wrap(op.inits)
        if op.combiner and op.shape.kind == "f" and op.shape.bits < 32:
            self.inputs, self.inits = [self.inputs[0].astype(F32)], [self.inits[0].astype(F32)]

    def _narrowed(self, totals: Tensors) -> Tensors:
        return [total.astype(shape.dtype) for total, shape in zip(totals, self.op.shapes)]

    def _combined(self, *operands: Tensor) -> Tensors:
        combiner = self.op.combiner
        return [self.builder.op(combiner, operands)] if combiner else self.builder.apply(self.op.body, operands)

    def _after(self, earlier: Tensors, totals: Tensors) -> Tensors:
        """Combines totals with those of elements that the scan passes first."""
        return self._combined(*totals, *earlier) if self.reverse else self._combined(*earlier, *totals)

    def _delayed(self, totals: Tensors, distance: int) -> Tensors:
        moves = -distance if self.reverse else distance
        return [shifted(x, self.dim, moves, init) for x, init in zip(totals, self.inits)]

    def _scanned(self, inputs: Tensors, dim: int) -> Tensors:
        region = self.builder.region([init.shape for init in self.inits] * 2, self._combined)
        return self.builder.ops(xla.ScanOp, [*inputs, *self.inits], regions=[region], dim=dim, reverse=self.reverse)

    def by_shifts(self) -> Tensors:
        extend = lambda totals, runs, distance: self._after(self._delayed(runs, distance), totals)
        return self._narrowed(scan(self.inputs, self.dim, extend))

    def by_scans(self, levels: int) -> Tensors:
        return self._narrowed(self._in_blocks(self.inputs, levels))

    def _in_blocks(self, inputs: Tensors, levels: int) -> Tensors:
        """Scans each block alone, and the blocks' totals with one level less. No kernel then needs whole rows."""
        dim, dims, combiner = self.dim, inputs[0].dims, self.op.combiner
        if not levels:
            return self._scanned(inputs, dim)
        count, before, after = ceil_div(dims[dim], LANES), dims[:dim], dims[dim + 1 :]
        margin = [-n % LANES * (d == dim) for d, n in enumerate(dims)]
        padded = (x.pad(init, [0] * x.rank, margin) for x, init in zip(inputs, self.inits))
        blocks = [x.reshape((*before, count, LANES, *after)) for x in padded]
        within, last = self._scanned(blocks, dim + 1), 0 if self.reverse else LANES - 1
        if combiner and identity(combiner, blocks[0].dtype) is not None:
            totals = [blocks[0].reduce(combiner, dim + 1)]
        else:  # a reduction may not keep the order
            totals = [x.at(last, dim + 1) for x in within]
        earlier = self._delayed(self._in_blocks(totals, levels - 1), 1)
        spread = [x.broadcast(blocks[0].dims, [d + (d > dim) for d in range(x.rank)]) for x in earlier]
        joined = (x.reshape((*before, count * LANES, *after)) for x in self._after(spread, within))
        return [x.slice_in(dim, 0, dims[dim]) for x in joined]

    def by_a_matmul(self) -> Tensors | None:
        """Sums flags or bytes. Wider numbers would be rounded, and an infinity times a zero would give NaN."""
        (x, *_), dim, n = self.builder.wrap(self.op.inputs), self.dim, self.op.shape.dims[self.dim]
        if self.op.combiner is not xla.AddOp or not isinstance(x.value.owner, xla.ConvertOp):
            return None
        (source,) = operands_of(x)
        is_exact = source.shape.bits <= 8 and source.shape.kind in "biu" and n <= _LONGEST_EXACT_SUM
        if not is_exact or x.dtype not in (F32, I32):
            return None
        rows, columns = (self.builder.iota((n, n), d) for d in range(2))
        triangle = (rows >= columns if self.reverse else rows <= columns).astype(BF16)
        sums = source.astype(BF16).dot(triangle, ([dim], [0]), dtype=F32)
        return [sums.transpose([*range(dim), x.rank - 1, *range(dim, x.rank - 1)]).astype(x.dtype)]
