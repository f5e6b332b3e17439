"""Rows for the ops that move, reduce and multiply vectors."""

import re

from ...dialects import xla
from ...dialects.rules import is_all, splat_value
from ...dialects.tensor import Tensor, identity
from ...support.shapes import F32, I32, bit_width, inverse
from .arithmetic import signed, unsigned
from .table import MosaicSite, integers_in, translates

_COMBINERS = {
    "add": xla.AddOp,
    "mul": xla.MultiplyOp,
    "and": xla.AndOp,
    "or": xla.OrOp,
    "xor": xla.XorOp,
    **dict.fromkeys(("maxsi", "maxui", "maximumf"), xla.MaximumOp),
    **dict.fromkeys(("minsi", "minui", "minimumf"), xla.MinimumOp),
}
_PRECISIONS = {"bf16": "default", "bf16x3": "high", "fp32": "highest"}


@translates("vector.broadcast")
def _broadcast(op: MosaicSite, x: Tensor) -> Tensor:
    return x.broadcast(op.shape.dims)


@translates("vector.shape_cast", "tpu.reshape")
def _reshape(op: MosaicSite, x: Tensor) -> Tensor:
    return x.reshape(op.shape.dims)


@translates("tpu.transpose", "vector.transpose")
def _transpose(op: MosaicSite, x: Tensor) -> Tensor:
    return x.transpose(op.ints("permutation"))


@translates("vector.extract_strided_slice")
def _slice(op: MosaicSite, x: Tensor) -> Tensor:
    starts = [*op.ints("offsets"), *[0] * x.rank][: x.rank]
    return x.slice(starts, [start + size for start, size in zip(starts, op.shape.dims)])


@translates("vector.extract")
def _extract(op: MosaicSite, x: Tensor, *computed: Tensor) -> Tensor:
    rest = iter(computed)
    starts = [next(rest) if place < 0 else place for place in op.ints("static_position")]
    sizes = [1] * len(starts) + [*x.dims[len(starts) :]]
    return x.dynamic_slice([*starts, *[0] * (x.rank - len(starts))], sizes).reshape(op.shape.dims)


@translates("tpu.concatenate")
def _concatenate(op: MosaicSite, *parts: Tensor) -> Tensor:
    return op.builder.concatenate(parts, op.int("dimension"))


@translates("tpu.repeat")
def _repeat(op: MosaicSite, x: Tensor) -> Tensor:
    return op.builder.concatenate([x] * op.int("times"), op.int("dimension"))


@translates("tpu.iota")
def _iota(op: MosaicSite) -> Tensor:
    dims, dtype = op.shape
    count = op.builder.full(0, op.shape)
    for dim in op.ints("dimensions"):
        count = count * dims[dim] + op.builder.iota(dims, dim, dtype)
    return count


@translates("tpu.bitcast")
def _bitcast(op: MosaicSite, x: Tensor) -> Tensor:
    """Between widths, neighbouring rows share a word, just as they do in memory."""
    if bit_width(x.dtype) == op.shape.bits:
        return x.bitcast(op.shape.dtype)
    op.builder.write(x, block := op.builder.scratch(x.shape))
    return op.builder.read(op.builder.retyped(block, op.shape.dtype))


def _picked(x: Tensor, indices: Tensor, dim: int) -> Tensor:
    """Picks along `dim`, as NumPy's `take_along_axis` does."""
    table = x.broadcast(n if d == dim else indices.dims[d] for d, n in enumerate(x.dims))
    others = [d for d in range(x.rank) if d != dim]
    return x.builder.op(xla.LookupOp, [table, indices.astype(I32)], dim=dim, dims=others, index_dims=range(x.rank))


@translates("tpu.dynamic_gather")
def _gather(op: MosaicSite, x: Tensor, indices: Tensor) -> Tensor:
    (dim,) = op.ints("dimensions")
    return _picked(x, indices, dim)


def _wrapped(x: Tensor, size: int) -> Tensor:
    return x & size - 1 if size.bit_count() == 1 else (x % size + size) % size


@translates("tpu.dynamic_rotate")
def _rotate(op: MosaicSite, x: Tensor, amount: Tensor) -> Tensor:
    dim, stride = op.int("dimension"), op.int("stride", "0")
    size, iota = x.dims[dim], op.builder.iota
    if stride:
        sources = iota(x.dims, dim) - amount - iota(x.dims, op.int("stride_dimension")) * stride
        return _picked(x, _wrapped(sources, size), dim)
    if (known := splat_value(amount)) is None:
        return op.builder.concatenate([x, x], dim).dynamic_slice_in(dim, _wrapped(-amount, size), size)
    first = -int(known) % size
    return op.builder.concatenate([x.slice_in(dim, first, size), x.slice_in(dim, 0, first)], dim) if first else x


@translates("vector.multi_reduction")
def _reduce(op: MosaicSite, x: Tensor, start: Tensor) -> Tensor:
    combiner = _COMBINERS[op.word("kind")]
    if op.word("kind").endswith("ui"):
        x, start = unsigned(x), unsigned(start)
    total = x.reduce(combiner, op.ints("reduction_dims"))
    return signed(total if is_all(start, identity(combiner, x.dtype)) else op.builder.op(combiner, [start, total]))


@translates("tpu.reduce_index")
def _place_of_extreme(op: MosaicSite, x: Tensor) -> Tensor:
    dim, combiner = op.int("axis"), {"arg_max": xla.MaximumOp, "arg_min": xla.MinimumOp}[op.word("kind")]
    is_extreme = x.eq(x.reduce(combiner, dim, keepdims=True)) | x.ne(x)
    first = is_extreme.select(op.builder.iota(x.dims, dim), x.dims[dim]).reduce(xla.MinimumOp, dim)
    return first.astype(op.shape.dtype).reshape(op.shape.dims)


def _precision(op: MosaicSite) -> str:
    return _PRECISIONS[op.word("precision", "bf16")]


def _added_to(accumulator: Tensor, product: Tensor) -> Tensor:
    return product if is_all(accumulator, 0) else accumulator + product


@translates("tpu.matmul")
def _matmul(op: MosaicSite, lhs: Tensor, rhs: Tensor, accumulator: Tensor) -> Tensor:
    left, right = 1 - op.flag("transpose_lhs"), int(op.flag("transpose_rhs"))
    plain = f"[{left}], [{right}], [{1 - left}], [{1 - right}], [0, {1 - left}, 1, {1 - right}], [], []"
    lists = map(integers_in, re.findall(r"\[[^\]]*\]", op.attribute("dimension_numbers", plain)))
    lhs_summed, rhs_summed, lhs_free, rhs_free, order, lhs_batch, rhs_batch = lists
    # Mosaic does not round the operands of a product with an f32 vector, as JAX's tests of real chips show.
    precision = "highest" if rhs.rank == 1 and rhs.dtype == F32 else _precision(op)
    product = lhs.dot(rhs, (lhs_summed, rhs_summed), (lhs_batch, rhs_batch), precision, op.shape.dtype)
    # Each dimension of the result is named by its operand, which is 0 or 1, and its place there.
    ours = [(0, d) for d in lhs_batch + sorted(lhs_free)] + [(1, d) for d in sorted(rhs_free)]
    return _added_to(accumulator, product.transpose(map(ours.index, zip(order[::2], order[1::2]))))


@translates("tpu.conv")
def _convolution(op: MosaicSite, lhs: Tensor, rhs: Tensor, accumulator: Tensor) -> Tensor:
    numbers, rank = op.ints("dimension_numbers"), lhs.rank
    (batch, feature, *spatial), (inputs, outputs, *taps), (rows, columns, *places) = (
        numbers[side * rank : (side + 1) * rank] for side in range(3)
    )
    flipped = re.findall("true|false", op.attribute("window_reversal", ""))
    rhs = rhs.transpose([*taps, inputs, outputs]).reverse(d for d, flag in enumerate(flipped) if flag == "true")
    product = op.builder.op(
        xla.ConvolutionOp,
        [lhs.transpose([batch, *spatial, feature]), rhs],
        op.shape,
        strides=op.ints("window_strides"),
        low=op.ints("padding")[::2],
        high=op.ints("padding")[1::2],
        lhs_dilation=op.ints("lhs_dilation"),
        rhs_dilation=op.ints("rhs_dilation"),
        feature_groups=op.int("feature_group_count", "1"),
        batch_groups=op.int("batch_group_count", "1"),
        precision=_precision(op),
    )
    return _added_to(accumulator, product.transpose(inverse([rows, *places, columns])))
