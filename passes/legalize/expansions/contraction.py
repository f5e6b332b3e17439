"""Dots and convolutions that the matrix unit cannot run as they are."""

import math
from functools import reduce

from xdsl.dialects.builtin import ModuleOp

from ....dialects import tpu, xla
from ....dialects.builder import Builder
from ....dialects.rules import operands_of
from ....dialects.tensor import Tensor
from ....support.shapes import BF16, F32, I32, Shape, byte_type
from .table import RULES

_MOST_SLICES = 64


def _fits_a_byte(shape: Shape) -> bool:
    return shape.kind in "iu" and shape.bits <= 8


def _largest(x: Tensor) -> int:
    return 1 << x.shape.bits - (x.shape.kind == "i")


def takes_bytes(op: xla.ProductOp) -> bool:
    """Whether the matrix unit multiplies the operands as the bytes that hold them."""
    is_dot = isinstance(op, xla.GroupedDotOp) or (isinstance(op, xla.MatrixProductOp) and op.lhs_contract)
    if not is_dot or op.shape.kind not in "iu" or op.shape.bits > 32:
        return False
    module = op.get_toplevel_object()
    has_unit = isinstance(module, ModuleOp) and tpu.target_of(module).chip.mxu_int8_rate > 0
    return has_unit and all(map(_fits_a_byte, op.shapes[:2]))


@RULES.on(xla.DotOp, xla.RaggedDotOp)
def _before_widening(op: xla.ProductOp, builder: Builder, lhs: Tensor, rhs: Tensor, *sizes: Tensor) -> Tensor | None:
    """Takes the operands of an integer dot from before their conversion, as JAX widens two that differ in type."""
    if op.shape.kind not in "iu" or op.shape.bits <= 8 or any(x.dtype != op.shape.dtype for x in (lhs, rhs)):
        return None
    sources = [operands_of(x)[0] if isinstance(x.value.owner, xla.ConvertOp) else x for x in (lhs, rhs)]
    are_bytes = all(_fits_a_byte(x.shape) for x in sources)
    return builder.op(type(op), [*sources, *sizes], op.shape, **op.fields) if are_bytes else None


@RULES.on(xla.DotOp)
def _dot_of_bytes(op: xla.DotOp, _: Builder, lhs: Tensor, rhs: Tensor) -> Tensor | None:
    """Multiplies bytes as bf16, which holds them exactly, in slices so short that the f32 sums stay below 2^24."""
    of_bytes = op.shape.kind in "iu" and op.lhs_contract and all(map(_fits_a_byte, op.shapes))
    if not of_bytes or takes_bytes(op):
        return None
    left, right = max(zip(op.lhs_contract, op.rhs_contract), key=lambda pair: lhs.dims[pair[0]])
    size = lhs.dims[left]
    others = math.prod(lhs.dims[d] for d in op.lhs_contract) // size
    step = (1 << 24) // (_largest(lhs) * _largest(rhs) * others)
    if size > step * _MOST_SLICES:
        return None

    def part(start: int) -> Tensor:
        x, y = (z.slice_in(d, start, min(start + step, size)).astype(BF16) for z, d in ((lhs, left), (rhs, right)))
        return x.dot(y, (op.lhs_contract, op.rhs_contract), (op.lhs_batch, op.rhs_batch), dtype=F32).astype(I32)

    return reduce(Tensor.__add__, map(part, range(0, size, step))).astype(op.shape.dtype)


@RULES.on(xla.DotOp)
def _integer_dot(op: xla.DotOp, _: Builder, lhs: Tensor, rhs: Tensor) -> Tensor | None:
    """Computes an integer dot as a product and a sum on the vector unit.

    It widens the operands itself, since `_before_widening` would undo that for a dot."""
    if op.shape.kind not in "biu" or takes_bytes(op):
        return None
    lhs, rhs = (x.astype(byte_type(op.shape.dtype)) for x in (lhs, rhs))
    batch, split = len(op.lhs_batch), len(op.lhs_batch) + len(op.lhs_free)
    # The summed dimensions go before those of `rhs`, which can then stay on the lanes.
    summed = range(split, split + len(op.lhs_contract))
    sizes = (*op.shape.dims[:split], *(lhs.dims[d] for d in op.lhs_contract), *op.shape.dims[split:])
    left = dict(zip(op.lhs_batch + op.lhs_free + op.lhs_contract, range(len(sizes))))
    right = dict(zip(op.rhs_batch + op.rhs_contract + op.rhs_free, [*range(batch), *range(split, len(sizes))]))
    spread = [x.broadcast(sizes, map(places.__getitem__, range(x.rank))) for x, places in ((lhs, left), (rhs, right))]
    return (spread[0] * spread[1]).sum(summed).astype(op.shape.dtype)


@RULES.on(xla.ContractionOp, xla.GroupedDotOp)
def _operand_types(op: xla.ProductOp, builder: Builder, lhs: Tensor, rhs: Tensor, *visits: Tensor) -> Tensor | None:
    """Floats become f32 unless they are bf16; integers take the result's type, unless they are multiplied as bytes."""
    if takes_bytes(op):
        left, right, result = byte_type(lhs.dtype), byte_type(rhs.dtype), I32
    elif op.shape.kind != "f" or op.shape.bits > 32:
        left = right = result = byte_type(op.shape.dtype)
    else:
        left = right = BF16 if all(x.dtype == BF16 or x.shape.bits <= 8 for x in (lhs, rhs)) else F32
        result = BF16 if op.shape.dtype == BF16 else F32
    if (lhs.dtype, rhs.dtype, op.shape.dtype) == (left, right, result):
        return None
    fields = op.fields
    if left == F32 and F32 not in (lhs.dtype, rhs.dtype):  # the operands promise more bits than one pass keeps
        fields["precision"] = max(op.precision, "high", key=xla.PRECISIONS.index)
    operands = [lhs.astype(left), rhs.astype(right), *visits]
    return builder.op(type(op), operands, op.shape.with_dtype(result), **fields).astype(op.shape.dtype)
