"""Padding between elements becomes the dilation of the window op that reads it, which can then skip the holes."""

from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.rules import is_all, operands_of, splat_value
from ....dialects.tensor import Tensor
from .table import RULES


def _with_holes(x: Tensor) -> xla.PadOp | None:
    """The pad that makes the value, if it has holes. A negative width would hide elements from further padding."""
    op = x.value.owner
    return op if isinstance(op, xla.PadOp) and any(op.interior) and min(op.low + op.high) >= 0 else None


@RULES.on(xla.ConvolutionOp)
def _convolution(op: xla.ConvolutionOp, builder: Builder, lhs: Tensor, rhs: Tensor) -> Tensor | None:
    transpose = lhs.value.owner if isinstance(lhs.value.owner, xla.TransposeOp) else None
    padded, order = (operands_of(lhs)[0], transpose.dims) if transpose else (lhs, range(lhs.rank))
    if not (pad := _with_holes(padded)) or max(op.lhs_dilation, default=1) > 1:
        return None
    x, fill = operands_of(padded)
    low, high, gaps = ([widths[d] for d in order] for widths in (pad.low, pad.high, pad.interior))
    if not is_all(fill, 0) or not x.shape.size or any(widths[d] for widths in (low, high, gaps) for d in (0, -1)):
        return None
    low, high = ([a + b for a, b in zip(ours, its[1:])] for ours, its in ((op.low, low), (op.high, high)))
    dilation = [gap + 1 for gap in gaps[1:-1]]
    return builder.rebuild(op, [x.transpose(order), rhs], op.shape, low=low, high=high, lhs_dilation=dilation)[0]


@RULES.on(xla.ReduceWindowOp)
def _pooling(op: xla.ReduceWindowOp, builder: Builder, padded: Tensor, init: Tensor, *others: Tensor) -> Tensor | None:
    if others or not (pad := _with_holes(padded)) or max(op.base_dilation) > 1:
        return None
    x, fill = operands_of(padded)
    if not x.shape.size or (value := splat_value(init)) is None or splat_value(fill) is None:
        return None
    if value.tobytes() != splat_value(fill).tobytes():
        return None
    low, high = ([a + b for a, b in zip(ours, its)] for ours, its in ((op.low, pad.low), (op.high, pad.high)))
    return builder.rebuild(op, [x, init], low=low, high=high, base_dilation=[gap + 1 for gap in pad.interior])[0]
