"""Convolutions of floats with groups, as window products in which the group is one more loop."""

import numpy as np

from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.tensor import Tensor
from ....dialects.windows import Label, Window, WindowProduct
from ....support.shapes import BF16, F32, I32, Array
from ....targets.chip import LANES
from ...lowerings import Lowering, cheapest
from .table import RULES

_GROUP = "group"


def _split(x: Tensor, labels: tuple[Label, ...], dim: int, groups: int) -> tuple[Tensor, tuple[Label, ...]]:
    """Puts the groups of one dimension into a dimension of their own, before what remains of it."""
    sizes = (*x.dims[:dim], groups, x.dims[dim] // groups, *x.dims[dim + 1 :])
    return x.reshape(sizes), (*labels[:dim], _GROUP, *labels[dim:])


def _in_groups(product: WindowProduct, dim: int, groups: int) -> WindowProduct:
    """Cuts the output features, and that dimension of the input, into groups that have a loop of their own."""
    lhs, lhs_labels = _split(product.lhs, product.lhs_labels, dim, groups)
    rhs, rhs_labels = _split(product.rhs, product.rhs_labels, product.rhs.rank - 1, groups)
    *places, (features, count) = product.result.items()
    result = dict([*places, (_GROUP, groups), (features, count // groups)])
    return product._replace(lhs=lhs, rhs=rhs, lhs_labels=lhs_labels, rhs_labels=rhs_labels, result=result)


def _group_by_group(product: WindowProduct, dim: int, groups: int) -> Tensor:
    """Multiplies each group on the matrix unit. A group's features are a window, so the input is read as it lies."""
    grouped, feature = _in_groups(product, dim, groups), product.lhs_labels[dim]
    if feature not in product.result:
        windows = {**product.windows, _GROUP: Window(feature, product.lhs.dims[dim] // groups, 1)}
        grouped = grouped._replace(lhs=product.lhs, lhs_labels=(*product.lhs_labels[:dim], _GROUP), windows=windows)
    return grouped.on_matrix_unit().reshape(product.result.values())


def _together(groups: int, width: int) -> int:
    """How many groups of this width can share the lanes, so that all parts are equal."""
    return max(n for n in range(1, groups + 1) if groups % n == 0 and (n * width <= LANES or n == 1))


def _channel_by_channel(product: WindowProduct, dim: int, groups: int) -> Tensor:
    """Gives each output feature its own copy of its group's inputs, so that every lane works alone."""
    x, labels, features = product.lhs, product.lhs_labels, product.rhs_labels[-1]
    outputs = product.result[features]
    if x.dims[dim] == groups == outputs:
        return product._replace(lhs_labels=(*labels[:dim], features, *labels[dim + 1 :])).on_vector_unit()
    inputs, each = x.dims[dim] // groups, outputs // groups
    # A permutation reaches only 128 lanes, so the groups are cut into parts that fit.
    together = _together(groups, max(inputs, each))
    order, inner = [*(d for d in range(x.rank) if d != dim), dim], labels[dim]
    product = product._replace(lhs=x.transpose(order), lhs_labels=tuple(labels[d] for d in order))
    parts = product if together == groups else _in_groups(product, x.rank - 1, groups // together)
    lanes, copies = np.arange(together * each), np.arange(inputs)[:, None]
    if inputs != each or inner in product.result:
        return _on_copies(parts, inner, lanes // each * inputs + copies).reshape(product.result.values())
    # Square groups can start from each lane's own input, which needs no copy, and then go round.
    sources, d = (lanes + copies) % inputs, parts.rhs_labels.index(inner)
    weights = _looked_up(parts.rhs, d, sources, d)
    own = parts._replace(lhs_labels=(*parts.lhs_labels[:-1], features), rhs=weights.slice_in(d, 0, 1), dtype=F32)
    others = parts._replace(rhs=weights.slice_in(d, 1, inputs), dtype=F32)
    total = own.on_vector_unit() + _on_copies(others, inner, (lanes // each * inputs + sources)[1:])
    return total.astype(product.dtype).reshape(product.result.values())


def _looked_up(table: Tensor, dim: int, sources: Array, place: int) -> Tensor:
    """Picks along `dim` by a matrix of indices. Its rows become dimension `place`, and its columns the last one."""
    last = table.rank - (dim < table.rank - 1)
    dims = [d for d in range(last + 1) if d != place][: table.rank - 1]
    indices = table.builder.constant(sources, I32)
    return table.builder.op(xla.LookupOp, [table, indices], dim=dim, dims=dims, index_dims=(place, last))


def _on_copies(product: WindowProduct, label: Label, sources: Array) -> Tensor:
    """Makes a stencil on permuted copies of the input. Loop `label` walks the copies, one for each row of `sources`."""
    copies, labels = _looked_up(product.lhs, product.lhs.rank - 1, sources, 0), product.lhs_labels[:-1]
    return product._replace(lhs=copies, lhs_labels=(label, *labels, product.rhs_labels[-1])).on_vector_unit()


def _block_diagonal(op: xla.ConvolutionOp, lhs: Tensor, rhs: Tensor) -> Tensor | None:
    """Joins the groups that fit in the lanes, with zeros among their weights. An infinity then spreads as NaN."""
    builder, groups, (*taps, inputs, outputs) = lhs.builder, op.feature_groups, rhs.dims
    each, depth = outputs // groups, len(taps)
    if (together := _together(groups, max(inputs, each))) == 1:
        return None
    dims = (*taps, together * inputs, outputs)
    is_own = (builder.iota(dims, depth) / inputs).eq(builder.iota(dims, depth + 1) / each % together)
    copies = rhs.broadcast((*taps, together, inputs, outputs), [*range(depth), depth + 1, depth + 2])
    weights = is_own.select(copies.reshape(dims), 0)
    if together == groups:
        return builder.rebuild(op, [lhs, weights], [op.shape], feature_groups=1)[0]
    return _group_by_group(WindowProduct.of(op, lhs, weights), lhs.rank - 1, groups // together)


@RULES.on(xla.ConvolutionOp)
def by_groups(
    op: xla.ConvolutionOp, builder: Builder, lhs: Tensor, rhs: Tensor, fast_math: bool = False
) -> list[Tensor] | None:
    groups = op.feature_groups * op.batch_groups
    if groups == 1 or op.shape.dtype not in (BF16, F32):
        return None
    product, dim = WindowProduct.of(op, lhs, rhs), 0 if op.batch_groups > 1 else lhs.rank - 1
    lowerings = [Lowering("the vector unit", lambda: _channel_by_channel(product, dim, groups))]
    if max(lhs.dims[dim], rhs.dims[-1]) > groups:
        lowerings.append(Lowering("a matmul for each group", lambda: _group_by_group(product, dim, groups)))
    if fast_math and rhs.shape.size and lhs.dims[-1] > op.feature_groups > 1:
        lowerings.append(Lowering("block-diagonal weights", lambda: _block_diagonal(op, lhs, rhs)))
    return cheapest(op, builder, lowerings)
