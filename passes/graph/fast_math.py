from collections.abc import Callable
from functools import wraps

import numpy as np

from ...analysis.marks import mark_of
from ...dialects import xla
from ...dialects.builder import Builder
from ...dialects.rules import Rules, RulesPass, is_all, operands_of, splat_value
from ...dialects.tensor import Tensor
from ...support.shapes import BF16, F32
from ..remarks import remark
from .simplifications.broadcasts import compute_before_broadcast, varying_dims

RULES = Rules()
Identity = Callable[..., Tensor | None]


class FastMath(RulesPass):
    """Applies identities of the real numbers, at the price of NaN, infinities, signed zeros and last bits.

    Ops that a pattern has matched keep their form. docs/reference/numerics.md says what may change.
    """

    name = "xla-fast-math"
    rules = RULES


def _identity(text: str, *kinds: type[xla.Op]) -> Callable[[Identity], object]:
    """Registers a function of the op and its operands. A sum or a product is tried in both orders."""

    def register(function: Identity) -> object:
        @wraps(function)
        def rule(op: xla.Op, _: Builder, *operands: Tensor) -> Tensor | None:
            if op.shape.dtype not in (F32, BF16) or mark_of(op):
                return None
            for order in (operands, operands[::-1]) if isinstance(op, xla.AddOp | xla.MultiplyOp) else (operands,):
                if (result := function(op, *order)) is not None:
                    remark(op, "applied", text)
                    return result
            return None

        return RULES.on(*kinds)(rule)

    return register


def _made_by(x: Tensor, kind: type[xla.Op]) -> list[Tensor]:
    """The operands of the op that makes `x`, if it is of that kind and nothing else needs it."""
    op = x.value.owner
    return operands_of(x) if isinstance(op, kind) and x.value.has_one_use() and not mark_of(op) else []


@RULES.on(xla.ElementwiseOp)
def _before_broadcast(op: xla.ElementwiseOp, builder: Builder, *operands: Tensor) -> Tensor | None:
    return None if mark_of(op) else compute_before_broadcast(op, builder, *operands)


@_identity("x + 0 is x", xla.AddOp, xla.SubtractOp)
def _add_zero(_: xla.Op, x: Tensor, y: Tensor) -> Tensor | None:
    return x if is_all(y, 0) else None


@_identity("fma(x, y, z) is x * y + z", xla.FmaOp)
def _unfused(_: xla.Op, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    return x * y + z


@_identity("x * 0 is 0", xla.MultiplyOp)
def _multiply_by_zero(_: xla.Op, _x: Tensor, y: Tensor) -> Tensor | None:
    return y if is_all(y, 0) else None


@_identity("x - x is 0, and x / x is 1", xla.SubtractOp, xla.DivideOp)
def _cancel(op: xla.Op, x: Tensor, y: Tensor) -> Tensor | None:
    return x.like(int(isinstance(op, xla.DivideOp))) if x.value is y.value else None


@_identity("log and exp undo each other", xla.LogOp, xla.ExponentialOp)
def _undo(op: xla.Op, x: Tensor) -> Tensor | None:
    inverse = xla.ExponentialOp if isinstance(op, xla.LogOp) else xla.LogOp
    return operands_of(x)[0] if isinstance(x.value.owner, inverse) else None


@_identity("sqrt(x) * sqrt(x) is x", xla.MultiplyOp)
def _square_root(_: xla.Op, x: Tensor, y: Tensor) -> Tensor | None:
    return operands_of(x)[0] if x.value is y.value and isinstance(x.value.owner, xla.SqrtOp) else None


@_identity("exp(x) * exp(y) is exp(x + y)", xla.MultiplyOp)
def _add_exponents(op: xla.Op, x: Tensor, y: Tensor) -> Tensor | None:
    exponents = _made_by(x, xla.ExponentialOp) + _made_by(y, xla.ExponentialOp)
    return (exponents[0] + exponents[1]).exp() if len(exponents) == 2 and op.shape.dtype == F32 else None


@_identity("a power of 0.5, -0.5 or -1 is a root or a reciprocal", xla.PowerOp)
def _root(_: xla.Op, x: Tensor, exponent: Tensor) -> Tensor | None:
    functions = ((0.5, Tensor.sqrt), (-0.5, Tensor.rsqrt), (-1, Tensor.reciprocal))
    return next((function(x) for number, function in functions if is_all(exponent, number)), None)


@_identity("x / y is x times the reciprocal of y", xla.DivideOp)
def _multiply_by_reciprocal(op: xla.Op, x: Tensor, y: Tensor) -> Tensor | None:
    if op.shape.dtype != F32:  # a bf16 reciprocal would round once more; its division is a product anyway
        return None
    if (divisor := splat_value(y)) is not None:
        return x * (1 / float(divisor)) if 2.0**-126 <= abs(divisor) <= 2.0**126 else None
    inverse = radicand[0].rsqrt() if (radicand := _made_by(y, xla.SqrtOp)) else y.reciprocal()
    return inverse if is_all(x, 1) else x * inverse


@_identity("constants and broadcasts are combined first", xla.AddOp, xla.MultiplyOp)
def _reassociate(op: xla.Op, x: Tensor, outer: Tensor) -> Tensor | None:
    """`(a * b) * c` is `a * (b * c)`, if `b * c` has far fewer distinct elements."""
    if op.shape.dtype != F32 or (along := varying_dims(outer)) is None or not (pair := _made_by(x, type(op))):
        return None
    for full, inner in (pair, pair[::-1]):
        if varying_dims(full) is not None or (also := varying_dims(inner)) is None:
            continue
        if splat_value(inner) is not None and splat_value(outer) is not None:
            with np.errstate(all="ignore"):
                value = (np.add if isinstance(op, xla.AddOp) else np.multiply)(splat_value(inner), splat_value(outer))
            in_range = np.isfinite(value) and (isinstance(op, xla.AddOp) or abs(value) >= 2.0**-126)
            return x.builder.op(type(op), [full, x.like(value)]) if in_range else None
        if any(n > 1 and d not in along + also for d, n in enumerate(x.dims)):
            return x.builder.op(type(op), [full, x.builder.op(type(op), [inner, outer])])
    return None
