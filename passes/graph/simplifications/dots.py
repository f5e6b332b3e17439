"""Lets a dot absorb the transposes, broadcasts and widening converts around it."""

from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.rules import operands_of
from ....dialects.tensor import Tensor
from ....support.shapes import BF16, F32, I8, I32, U8
from ..einsum import Einsum
from .broadcasts import narrowed, varying_dims
from .table import RULES


@RULES.on(xla.DotOp)
def _absorb_transpose(op: xla.DotOp, _: Builder, *operands: Tensor) -> Tensor | None:
    """Absorbs an operand's transpose, if the result keeps its order."""
    for side, x in enumerate(operands):
        if isinstance(inner := x.value.owner, xla.TransposeOp):
            dot = Einsum.of(op, operands)
            labels = [dot.labels[side][inner.dims.index(d)] for d in range(x.rank)]
            if (direct := dot.with_operand(side, operands_of(x)[0], labels)).free(side) == dot.free(side):
                return direct.build()
    return None


@RULES.on(xla.TransposeOp)
def _reorder_result(op: xla.TransposeOp, _: Builder, x: Tensor) -> Tensor | None:
    """Folds a transpose into a dot, by swapping the operands or by transposing one that is smaller than the result."""
    inner = x.value.owner
    if not isinstance(inner, xla.DotOp) or not x.value.has_one_use():
        return None
    dot = Einsum.of(inner, operands_of(x))._replace(result=op.dims)
    if dot.free(1) and op.dims[-1] in dot.free(0):
        return dot.swapped().build()
    wanted = [[label for label in op.dims if label in dot.free(side)] for side in (0, 1)]
    if [*dot.batch, *wanted[0], *wanted[1]] != list(op.dims):
        return None
    for side, operand in enumerate(dot.operands):
        if wanted[side] != dot.free(side):
            if operand.shape.size >= x.shape.size:
                return None
            labels = [*dot.batch, *wanted[side], *dot.contracted]
            dot = dot.with_operand(side, operand.transpose(map(dot.labels[side].index, labels)), labels)
    return dot.build()


@RULES.on(xla.DotOp)
def _absorb_broadcast(op: xla.DotOp, _: Builder, *operands: Tensor) -> Tensor | None:
    """Makes a batch dimension along which one operand repeats a free one of the other, as for grouped queries."""
    for side, x in enumerate(operands):
        if isinstance(x.value.owner, xla.BroadcastOp) and (along := varying_dims(x)):
            dot = Einsum.of(op, operands)
            kept = [d for d, label in enumerate(dot.labels[side]) if d in along or label not in dot.batch]
            if len(kept) < x.rank:
                return dot.with_operand(side, narrowed(x, kept), [dot.labels[side][d] for d in kept]).build()
    return None


@RULES.on(xla.DotOp)
def _broadcast_afterwards(op: xla.DotOp, _: Builder, *operands: Tensor) -> Tensor | None:
    """Computes once the rows or columns that a broadcast repeats."""
    for side, x in enumerate(operands):
        if isinstance(x.value.owner, xla.BroadcastOp) and (along := varying_dims(x)):
            dot = Einsum.of(op, operands)
            repeated = [
                n for d, n in enumerate(dot.labels[side]) if n in dot.free(side) and d not in along and x.dims[d] > 1
            ]
            if repeated:
                kept = [d for d, label in enumerate(dot.labels[side]) if label not in repeated]
                result = [label for label in dot.result if label not in repeated]
                once = dot.with_operand(side, narrowed(x, kept), [dot.labels[side][d] for d in kept])
                return once._replace(result=result).build().broadcast(op.shape.dims, result)
    return None


@RULES.on(xla.ContractionOp)
def _absorb_widening(op: xla.ContractionOp, builder: Builder, *operands: Tensor) -> Tensor | None:
    """Drops widening converts, as the matrix unit multiplies bf16 and bytes exactly, in one pass."""
    if not all(isinstance(x.value.owner, xla.ConvertOp) for x in operands):
        return None
    sources = [operands_of(x)[0] for x in operands]
    narrow, wide = {x.dtype for x in sources}, {x.dtype for x in operands} | {op.shape.dtype}
    if (narrow, wide) == ({BF16}, {F32}) or (narrow in ({I8}, {U8}) and wide == {I32} and isinstance(op, xla.DotOp)):
        return builder.op(type(op), sources, op.shape, **op.fields)
    return None
