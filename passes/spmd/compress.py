from dataclasses import dataclass
from typing import Any, Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import xla
from ...dialects.builder import Builder
from ...dialects.modules import entry_function
from ...dialects.tensor import Tensor
from ...support.shapes import BF16, F32, I8, round_up
from ..remarks import remark
from .rewriting import collectives_of, feeding_matmuls, fitted, replace, stacked, unstacked

_FEWEST_ELEMENTS = 1024
_SHORTEST_ROW = 16
"""A row that shares one scale needs this many elements, or the scales take more than int8 saves over bf16."""


@dataclass(frozen=True)
class CompressGradients(ModulePass):
    """Sends gradients over the links in fewer bits. This changes results; docs/reference/options.md gives the bounds.

    A gradient is a sum over the chips, of at least 1024 floats, on which no matmul or convolution depends. With int8,
    each row has a scale of its own, and the sum is taken in f32 by the chip that owns the row.
    """

    name = "spmd-compress-gradients"
    format: Literal["bf16", "int8"] = "bf16"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        function = entry_function(op)
        activations = feeding_matmuls(function)
        for sum in collectives_of(function):
            if not (isinstance(sum, xla.ReducingOp) and sum.combiner == "add" and sum.shape.dtype in (F32, BF16)):
                continue
            if sum.result in activations or sum.shapes[0].size < _FEWEST_ELEMENTS or len(sum.groups[0]) == 1:
                reason = "a matmul depends on it" if sum.result in activations else "it is small"
                remark(sum, "missed", f"tensor<{sum.shapes[0]}> is not compressed: {reason}")
            else:
                self._compress(sum)

    def _compress(self, op: xla.ReducingOp) -> None:
        builder, parts = Builder.at(op), len(op.groups[0])
        (x,), roundings = builder.wrap(op.operands), 1 + isinstance(op, xla.AllReduceOp)
        if self.format == "int8" and x.rank > 1 and op.shape.dims[-1] >= _SHORTEST_ROW:
            result, bound = _in_int8(op, x), f"{roundings}/254 of the sum of each chip's largest magnitude in the row"
        elif x.dtype == F32:
            result = builder.op(type(op), [x.astype(BF16)], **op.fields)
            bound = f"{parts}/256 of the sum of the terms' magnitudes"
        else:
            return
        remark(op, "applied", f"tensor<{x.shape}> is compressed, with an error of up to {bound}")
        replace(op, result.astype(x.dtype))


def _sent(kind: type[xla.GroupedOp], x: Tensor, **fields: Any) -> Tensor:
    """Runs a collective on an f32 stack, which it sends as bytes with a scale for each row."""
    rows = range(x.rank - 1)
    scales = abs(x).max(-1) / 127
    steps = (x / (scales > 0).select(scales, 1).broadcast(x.dims, rows)).round().clamp(-127, 127).astype(I8)
    steps, scales = (x.builder.op(kind, [part], **fields) for part in (steps, scales))
    return steps.astype(F32) * scales.broadcast(steps.dims, rows)


def _in_int8(op: xla.ReducingOp, x: Tensor) -> Tensor:
    dim, parts = op.fields.get("dim", 0), len(op.groups[0])
    pieces = stacked(fitted(x.astype(F32), dim, round_up(x.dims[dim], parts)), dim, parts)
    ours = _sent(xla.AllToAllOp, pieces, groups=op.groups, split_dim=0, concat_dim=0).sum(0)
    if isinstance(op, xla.ReduceScatterOp):
        return ours
    return fitted(unstacked(_sent(xla.AllGatherOp, stacked(ours, 0, 1), groups=op.groups, dim=0), 0), 0, x.dims[0])
