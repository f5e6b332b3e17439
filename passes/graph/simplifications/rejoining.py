"""Joins the dots that a program computes on neighbouring slices of the same operands, as for tensor parallelism."""

from collections.abc import Sequence

from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.rules import operands_of
from ....dialects.tensor import Tensor
from ..einsum import Einsum
from .slices import rejoined
from .table import RULES


def _as_dot(x: Tensor) -> Einsum | None:
    """Reads the value as a dot, with any transpose behind it, unless something else needs it too."""
    op = x.value.owner
    if not x.value.has_one_use():
        return None
    if isinstance(op, xla.TransposeOp) and (dot := _as_dot(operands_of(x)[0])):
        return dot._replace(result=[dot.result[d] for d in op.dims])
    return Einsum.of(op, operands_of(x)) if isinstance(op, xla.DotOp) else None


def _alike_dots(parts: Sequence[Tensor]) -> list[Einsum]:
    dots = [dot for x in parts if (dot := _as_dot(x))]
    alike = all((dot.op.fields, dot.result) == (dots[0].op.fields, dots[0].result) for dot in dots)
    return dots if alike and len(dots) == len(parts) else []


def _joined(dots: Sequence[Einsum], label: int) -> Tensor | None:
    operands = []
    for side, labels in enumerate(dots[0].labels):
        parts = [dot.operands[side] for dot in dots]
        if label not in labels:
            operands += parts[:1] if len({x.value for x in parts}) == 1 else []
        elif (whole := rejoined(parts, labels.index(label))) is not None:
            operands.append(whole)
    return dots[0]._replace(operands=operands).build() if len(operands) == 2 else None


@RULES.on(xla.ConcatenateOp)
def _side_by_side(op: xla.ConcatenateOp, _: Builder, *parts: Tensor) -> Tensor | None:
    return _joined(dots, dots[0].result[op.dim]) if (dots := _alike_dots(parts)) else None


@RULES.on(xla.AddOp)
def _partial_sums(op: xla.AddOp, _: Builder, *parts: Tensor) -> Tensor | None:
    dots = _alike_dots(parts)
    found = (_joined(order, label) for label in (dots[0].contracted if dots else ()) for order in (dots, dots[::-1]))
    return next((whole for whole in found if whole is not None), None)
