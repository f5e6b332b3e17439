"""Convolutions with padding, or with holes between their inputs as transposed ones have.

A weight that is not finite must give NaN over a hole. The forms that skip the holes find such weights with a small sum,
and add it like a bias.
"""

import math
from functools import partial

import numpy as np

from ....cost import rates
from ....cost.ops import matrix_cycles
from ....dialects import tpu, xla
from ....dialects.builder import Builder
from ....dialects.tensor import Tensor
from ....dialects.windows import WindowProduct
from ....support.shapes import BF16, F32
from ....targets.layout import Layout
from ...lowerings import Lowering, cheapest
from .phases import Phases, part_of
from .table import RULES

_MOST_PHASES = 16
"""Each phase with a convolution of its own is another kernel to compile."""
_KERNELS_FOR_HOLES = 2
"""The small kernels that find whether a weight over a hole is finite."""


def _padded(op: xla.ConvolutionOp, lhs: Tensor, rhs: Tensor) -> Tensor:
    zeros, gaps = [0] * len(op.low), [dilation - 1 for dilation in op.lhs_dilation]
    padded = lhs.pad(0, [0, *op.low, 0], [0, *op.high, 0], [0, *gaps, 0])
    return lhs.builder.rebuild(op, [padded, rhs], op.shape, low=zeros, high=zeros, lhs_dilation=[1] * len(zeros))[0]


def _with_holes(op: xla.ConvolutionOp, grid: Phases, sums: Tensor, rhs: Tensor) -> Tensor:
    """Adds the products with the holes, which are NaN for a weight that is not finite, and merges the phases."""
    *taps, _, outputs = rhs.dims
    periods, count = grid.periods[1:-1], len(taps)
    on_holes = np.zeros((*periods, *taps), bool)
    for d, geometry in enumerate(zip(op.strides, op.rhs_dilation, op.low, op.lhs_dilation, grid.shifts[1:])):
        (stride, gap, low, spread, shift), places = geometry, np.indices(on_holes.shape, sparse=True)
        on_holes |= ((places[d] - shift) * stride + places[count + d] * gap - low) % spread != 0
    zeros = (rhs.astype(F32) * 0).sum(count).reshape((math.prod(taps), outputs))
    mask, dims = on_holes.reshape(math.prod(periods), -1), (math.prod(periods), *zeros.dims)
    skipped = rhs.builder.constant(mask).broadcast(dims, (0, 1)).select(zeros, 0).sum(1).astype(sums.dtype)
    phases = [place + 1 for place, period in zip(grid.places, grid.periods) if period > 1]
    skipped = skipped.reshape((*(n for n in periods if n > 1), outputs))
    return grid.merged(sums + skipped.broadcast(grid.dims, (*phases, sums.rank - 1)))


def _all_phases_at_once(op: xla.ConvolutionOp, lhs: Tensor, rhs: Tensor) -> Tensor:
    """Makes the phases loops of one product. Each must have as many taps as the others."""
    grid, firsts = Phases.over_holes(op.shape.dims, (1, *op.lhs_dilation, 1), (0, *op.low, 0))
    product, dims, labels = WindowProduct.of(op, lhs, rhs), list[int](), list[object]()
    for d, (label, n, period) in enumerate(zip(product.rhs_labels, rhs.dims, (*op.lhs_dilation, 1, 1)), 1):
        dims += [n // period, period] if period > 1 else [n]
        labels += [label, ("phase", d)] if period > 1 else [label]
    phases = [d for d, label in enumerate(labels) if label not in product.rhs_labels]
    rows = zip(grid.rounds[1:], op.strides, rhs.dims, op.lhs_dilation, op.rhs_dilation)
    reach = [(n - 1) * stride + (taps // period - 1) * gap + 1 for n, stride, taps, period, gap in rows]
    result = [label for d, period in enumerate(grid.periods) for label in (d, ("phase", d))[: 1 + (period > 1)]]
    product = product._replace(
        lhs=part_of(lhs, firsts, (lhs.dims[0], *reach, lhs.dims[-1]), 0),
        rhs=rhs.reshape(dims).reverse(phases),
        rhs_labels=tuple(labels),
        result=dict(zip(result, grid.dims)),
    )
    return _with_holes(op, grid, product.on_matrix_unit(), rhs)


def _periods(op: xla.ConvolutionOp) -> list[int]:
    return [spread // math.gcd(spread, stride) for spread, stride in zip(op.lhs_dilation, op.strides)]


def _one_phase(op: xla.ConvolutionOp, grid: Phases, lhs: Tensor, rhs: Tensor, phase: tuple[int, ...]) -> Tensor:
    """Convolves the inputs with only those taps that meet them in this phase."""
    shape, firsts, reach, strides, gaps = op.shape.with_dims(grid.rounds), [0], [lhs.dims[0]], list[int](), list[int]()
    for d, (stride, gap, low, spread) in enumerate(zip(op.strides, op.rhs_dilation, op.low, op.lhs_dilation)):
        places = {tap: phase[d] * stride + tap * gap - low for tap in range(rhs.dims[d])}
        if not (taps := [tap for tap, place in places.items() if place % spread == 0]):
            return lhs.builder.full(0, shape)
        rhs = rhs.slice_in(d, taps[0], taps[-1] + 1, spread // math.gcd(spread, gap))
        firsts.append(places[taps[0]] // spread)
        strides.append(stride // math.gcd(spread, stride))
        gaps.append(gap // math.gcd(spread, gap))
        reach.append((shape.dims[d + 1] - 1) * strides[d] + (len(taps) - 1) * gaps[d] + 1)
    operands, zeros = [part_of(lhs, (*firsts, 0), (*reach, lhs.dims[-1]), 0), rhs], [0] * len(phase)
    window = {"strides": strides, "low": zeros, "high": zeros, "lhs_dilation": [1] * len(phase), "rhs_dilation": gaps}
    return lhs.builder.rebuild(op, operands, shape, **window)[0]


def _phase_by_phase(op: xla.ConvolutionOp, lhs: Tensor, rhs: Tensor) -> Tensor:
    grid = Phases(op.shape.dims, (1, *(periods := _periods(op)), 1), [0] * lhs.rank)

    def stacked(phase: tuple[int, ...]) -> Tensor:
        if len(phase) == len(periods):
            sizes = [n if d in grid.places else 1 for d, n in enumerate(grid.dims)]
            return _one_phase(op, grid, lhs, rhs, phase).reshape(sizes)
        parts = [stacked((*phase, n)) for n in range(periods[len(phase)])]
        return lhs.builder.concatenate(parts, grid.places[len(phase) + 1] + 1)

    return _with_holes(op, grid, stacked(()), rhs)


@RULES.on(xla.ConvolutionOp)
def _without_padding(op: xla.ConvolutionOp, builder: Builder, lhs: Tensor, rhs: Tensor) -> list[Tensor] | None:
    """The prices are rough, because the convolutions that come out have yet to be expanded and laid out."""
    if (holes := math.prod(op.lhs_dilation)) == 1 or op.shape.dtype not in (BF16, F32):
        return [_padded(op, lhs, rhs)] if holes > 1 or any(op.low + op.high) else None
    target, phases = tpu.target_of(op), math.prod(_periods(op))
    launch, inputs, results = rates.kernel(target.chip), lhs.shape, op.shape
    reading, writing = (rates.hbm(target.chip, Layout.of(shape).bytes) for shape in (inputs, results))
    multiplying = matrix_cycles(op, target)
    offers = [("zeros in the holes", _padded, 2 * launch + 2 * holes * reading + multiplying)]
    least = (1 + _KERNELS_FOR_HOLES) * launch + reading + multiplying / holes
    rows = zip(op.lhs_dilation, rhs.dims, op.strides, op.rhs_dilation)
    are_even = all(spread == 1 or (taps % spread == 0 and stride == gap == 1) for spread, taps, stride, gap in rows)
    if are_even and op.feature_groups == op.batch_groups == 1:
        offers.append(("all phases at once", _all_phases_at_once, least))
    if phases <= _MOST_PHASES:
        offers.append(("a convolution for each phase", _phase_by_phase, least + phases * launch + writing))
    return cheapest(op, builder, [Lowering(name, partial(way, op, lhs, rhs), price) for name, way, price in offers])
