"""Division, roots, rounding and signs of floats."""

import math

import numpy as np

from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.rules import operands_of, splat_value
from ....dialects.tensor import Tensor
from ....support.shapes import BF16, F32, I32
from .bits import beyond_square, high_half, refined, with_sign_of
from .expand import RULES, in_type_of, recipe


def _tolerates_last_bits(op: xla.Op) -> bool:
    """Whether every user rounds the quotient to bf16, or feeds it to a dot or an exponential.

    The quotient of an exponential has no last bits to keep, so sums and products may come between.
    """

    def tolerant(user: object, depth: int) -> bool:
        if isinstance(user, xla.AddOp | xla.SubtractOp | xla.MultiplyOp) and depth:
            return all(tolerant(use.operation, depth - 1) for use in user.result.uses)
        narrows = isinstance(user, xla.ConvertOp) and user.shape.dtype == BF16
        return narrows or isinstance(user, xla.ContractionOp | xla.ExponentialOp)

    depth = 4 * isinstance(op.operands[0].owner, xla.ExponentialOp)
    return op.shape.dtype == BF16 or all(tolerant(use.operation, depth) for use in op.result.uses)


@RULES.on(xla.DivideOp)
def _multiply_by_reciprocal(op: xla.DivideOp, _: Builder, x: Tensor, y: Tensor) -> Tensor | None:
    if x.dtype not in (F32, BF16):
        return None
    if splat_value(x) == 1:
        return in_type_of(op, y.astype(F32).reciprocal())
    divisor = splat_value(y)
    if divisor is not None and 2.0**-120 < abs(float(divisor)) < 2.0**120 and abs(math.frexp(divisor)[0]) == 0.5:
        return x if divisor == 1 else x * (1 / float(divisor))
    return in_type_of(op, x.astype(F32) * y.astype(F32).reciprocal()) if _tolerates_last_bits(op) else None


@recipe(xla.DivideOp)
def _divide(x: Tensor, y: Tensor) -> Tensor:
    """Divides in two digits: 12 bits of the quotient leave an exact remainder, which gives the rest."""
    reciprocal, y_high, known = y.reciprocal(), high_half(y), splat_value(y)
    estimate = x * reciprocal
    digit = high_half(estimate)
    has_low_half = known is None or np.float32(known).view(I32) % (1 << 12)
    remainder = x - digit * y_high - digit * (y - y_high) if has_low_half else x - digit * y
    return refined(digit + remainder * reciprocal, estimate)


@RULES.on(xla.MultiplyOp)
def _negate_the_constant(op: xla.MultiplyOp, _: Builder, *operands: Tensor) -> Tensor | None:
    for x, y in (operands, operands[::-1]):
        if op.shape.kind == "f" and isinstance(x.value.owner, xla.NegateOp) and (factor := splat_value(y)) is not None:
            return operands_of(x)[0] * -float(factor)
    return None


@recipe(xla.FmaOp)
def _fma(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    """Adds back what the product and the sum lost in rounding. Large terms are quartered, so that only the result
    can overflow.
    """
    is_large = abs(x * y) > 2.0**100
    scale = is_large.select(0.25, x.like(1))
    x, z = x * scale, z * scale
    x_high, y_high, product = high_half(x), high_half(y), x * y
    x_low, y_low, total = x - x_high, y - y_high, product + z
    lost_by_product = x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low
    part_of_z = total - product
    lost_by_sum = (product - (total - part_of_z)) + (z - part_of_z)
    lost = lost_by_product + lost_by_sum
    estimate = (x.is_finite() & y.is_finite() & ~z.is_finite()).select(z, total)
    return (abs(lost) > 0).select(total + lost, estimate) * is_large.select(4, x.like(1))


@recipe(xla.SqrtOp)
def _sqrt(x: Tensor) -> Tensor:
    inverse = x.rsqrt()
    estimate = (x * inverse).minimum(2.0**64 - 2.0**40)  # or its square could overflow
    return (x.eq(0) | x.eq(np.inf)).select(x, estimate + beyond_square(x, estimate) * (0.5 * inverse))


@recipe(xla.CbrtOp)
def _cbrt(x: Tensor) -> Tensor:
    """Takes one second-order step from an estimate with so few bits that its square is exact."""
    estimate = high_half((abs(x).log() * (1 / 3)).exp())
    step = (abs(x) / (estimate * estimate) - estimate) * (1 / 3)
    return with_sign_of(refined(estimate + (step - step * step * estimate.reciprocal()), estimate), x)


@recipe(xla.RemainderOp, has_steps=True)
def _remainder(x: Tensor, y: Tensor) -> Tensor:
    """Computes the exact remainder in integers: x's significand times a power of two, modulo y's significand."""

    def parts(z: Tensor) -> tuple[Tensor, Tensor]:
        bits = abs(z).bitcast(I32)
        exponent = (bits >> 23).maximum(1)
        return bits - ((exponent - 1) << 23), exponent

    (rest, x_exponent), (modulus, y_exponent) = parts(x), parts(y)
    inverse, gap = modulus.astype(F32).reciprocal(), x_exponent - y_exponent
    for _ in range(13):  # 20 bits at a time cover the 253 by which exponents can differ
        shift = gap.clamp(0, 20)
        quotient = (rest.astype(F32) * (1 << shift).astype(F32) * inverse).round().astype(I32)
        rest, gap = (rest << shift) - quotient * modulus, gap - shift
    rest = (rest < 0).select(rest + modulus, rest)
    scale = (y_exponent << 23).bitcast(F32)
    exact = with_sign_of(rest.astype(F32) * 2.0**-23 * scale, x)
    return (abs(x) < abs(y)).select(x, (x.is_finite() & (abs(y) >= 2.0**-126)).select(exact, np.nan))


@recipe(xla.IsFiniteOp)
def _is_finite(x: Tensor) -> Tensor:
    return abs(x) < np.inf


@recipe(xla.SignOp)
def _sign(x: Tensor) -> Tensor:
    return (abs(x) > 0).select(with_sign_of(x.like(1), x), x)


@recipe(xla.RoundNearestAfzOp, has_steps=True)
def _round_away_from_zero(x: Tensor) -> Tensor:
    whole = abs(x).floor()
    return with_sign_of((abs(x) - whole >= 0.5).select(whole + 1, whole), x)


@RULES.on(xla.IotaOp)
def _iota_as_i32(op: xla.IotaOp, builder: Builder) -> Tensor | None:
    return None if op.shape.dtype == I32 else builder.iota(op.shape.dims, op.dim).astype(op.shape.dtype)
