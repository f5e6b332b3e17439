"""Convolutions of floats with groups, as window products in which the group is one more loop."""

from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.tensor import Tensor
from ....dialects.windows import Label, WindowProduct
from ....support.shapes import BF16, F32
from ...lowerings import Lowering, cheapest
from .table import RULES

_GROUP = "group"


def _split(x: Tensor, labels: tuple[Label, ...], dim: int, groups: int) -> tuple[Tensor, tuple[Label, ...]]:
    """Puts the groups of one dimension into a dimension of their own, before what remains of it."""
    sizes = (*x.dims[:dim], groups, x.dims[dim] // groups, *x.dims[dim + 1 :])
    return x.reshape(sizes), (*labels[:dim], _GROUP, *labels[dim:])


def _group_by_group(product: WindowProduct, dim: int, groups: int) -> Tensor:
    """Multiplies each group on the matrix unit."""
    lhs, lhs_labels = _split(product.lhs, product.lhs_labels, dim, groups)
    rhs, rhs_labels = _split(product.rhs, product.rhs_labels, product.rhs.rank - 1, groups)
    *places, (features, count) = product.result.items()
    result = dict([*places, (_GROUP, groups), (features, count // groups)])
    grouped = product._replace(lhs=lhs, rhs=rhs, lhs_labels=lhs_labels, rhs_labels=rhs_labels, result=result)
    return grouped.on_matrix_unit().reshape(product.result.values())


def _channel_by_channel(product: WindowProduct, dim: int, groups: int) -> Tensor:
    """Gives each output feature its own copy of its group's inputs, so that every lane works alone."""
    x, labels, features = product.lhs, product.lhs_labels, product.rhs_labels[-1]
    outputs = product.result[features]
    if x.dims[dim] == groups == outputs:
        return product._replace(lhs_labels=(*labels[:dim], features, *labels[dim + 1 :])).on_vector_unit()
    x, labels = _split(x, labels, dim, groups)
    order = [dim + 1, *(d for d in range(x.rank) if d not in (dim, dim + 1)), dim]
    x, labels = x.transpose(order), (*(labels[d] for d in order[:-1]), features)
    x = x.broadcast((*x.dims, outputs // groups), range(x.rank)).reshape((*x.dims[:-1], outputs))
    return product._replace(lhs=x, lhs_labels=labels).on_vector_unit()


@RULES.on(xla.ConvolutionOp)
def _grouped(op: xla.ConvolutionOp, builder: Builder, lhs: Tensor, rhs: Tensor) -> list[Tensor] | None:
    groups = op.feature_groups * op.batch_groups
    if groups == 1 or op.shape.dtype not in (BF16, F32):
        return None
    product, dim = WindowProduct.of(op, lhs, rhs), 0 if op.batch_groups > 1 else lhs.rank - 1
    lowerings = [Lowering("the vector unit", lambda: _channel_by_channel(product, dim, groups))]
    if max(lhs.dims[dim], rhs.dims[-1]) > groups:
        lowerings.append(Lowering("a matmul for each group", lambda: _group_by_group(product, dim, groups)))
    return cheapest(op, builder, lowerings)
