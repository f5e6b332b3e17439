"""The meaning of reductions."""

import math

import numpy as np

from ..dialects import xla
from ..support.shapes import F64, Array, kind
from .movement import padded
from .registry import apply_region, meaning, widened


@meaning(xla.ReduceOp)
def _reduce(op: xla.ReduceOp, *operands: Array) -> list[Array]:
    inputs, inits = operands[: len(op.results)], operands[len(op.results) :]
    if op.combiner is xla.AddOp and kind(inputs[0].dtype) == "f":  # one rounding, at the end
        return [widened(inputs[0]).sum(op.dims, F64, initial=-0.0) + inits[0].astype(F64)]
    kept = [d for d in range(inputs[0].ndim) if d not in op.dims]
    count = math.prod(inputs[0].shape[d] for d in op.dims)
    rows = [x.transpose([*sorted(op.dims), *kept]).reshape(count, *op.shape.dims) for x in inputs]
    starts = [np.broadcast_to(init, op.shape.dims) for init in inits]
    while count > 1:  # neighbours combine, so the order of the elements is kept
        pairs = apply_region(op.body, [x[part : count // 2 * 2 : 2] for part in (0, 1) for x in rows])
        rows = [np.concatenate([pair, x[-1:]]) if count % 2 else pair for pair, x in zip(pairs, rows)]
        count = len(rows[0])
    return apply_region(op.body, starts + [x[0, ...] for x in rows]) if count else starts


@meaning(xla.ReduceWindowOp)
def _reduce_window(op: xla.ReduceWindowOp, *operands: Array) -> list[Array]:
    inputs, inits = operands[: len(op.results)], operands[len(op.results) :]
    gaps = [dilation - 1 for dilation in op.base_dilation]
    arrays = [padded(x, init, op.low, op.high, gaps) for x, init in zip(inputs, inits)]
    totals = [np.broadcast_to(init, op.shape.dims) for init in inits]
    for tap in np.ndindex(*op.window) if op.shape.size else ():
        geometry = zip(tap, op.window_dilation, op.strides, op.shape.dims)
        seen = (*(slice(t * gap, t * gap + (n - 1) * stride + 1, stride) for t, gap, stride, n in geometry), ...)
        if op.combiner is xla.AddOp:  # narrow floats round once, at the end
            totals = [widened(totals[0]) + widened(arrays[0][seen])]
        else:
            totals = apply_region(op.body, totals + [x[seen] for x in arrays])
    return totals


@meaning(xla.ScanOp)
def _scan(op: xla.ScanOp, *operands: Array) -> list[Array]:
    inputs, inits = operands[: len(op.results)], operands[len(op.results) :]
    way = -1 if op.reverse else 1
    rows = [np.moveaxis(x, op.dim, 0)[::way] for x in inputs]

    def extended(totals: list[Array], more: list[Array]) -> list[Array]:
        return apply_region(op.body, more + totals if op.reverse else totals + more)

    if op.combiner is xla.AddOp and kind(inputs[0].dtype) == "f":  # one rounding for each total
        rows = [widened(rows[0]).cumsum(0, F64) + inits[0].astype(F64)]
    else:
        for distance in (1 << level for level in range(max(len(rows[0]) - 1, 0).bit_length())):
            ends = extended([x[:-distance] for x in rows], [x[distance:] for x in rows])
            rows = [np.concatenate([x[:distance], end]) for x, end in zip(rows, ends)]
        rows = extended([np.broadcast_to(init, rows[0].shape) for init in inits], rows)
    return [np.moveaxis(x[::way], 0, op.dim) for x in rows]
