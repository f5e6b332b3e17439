"""The error function's family, and Bessel's function."""

import math
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from ....dialects import xla
from ....dialects.tensor import Tensor
from ....reference.elementwise import scipy_function
from .bits import beyond_square, signed_like
from .expand import recipe
from .polynomials import Fit

_ERF_IS_ONE = 4.0
_ERFC_IS_ZERO = 10.25


def _atanh_of_erf(square: float) -> float:
    return math.atanh(math.erf(square**0.5)) / square**0.5


def _share_through_tanh(square: float) -> float:
    """Returns how much tanh(u) changes, relatively, for a relative change of u."""
    u = _atanh_of_erf(square) * square**0.5
    return 2 * u / math.sinh(2 * u)


_ATANH_OF_ERF = Fit(_atanh_of_erf, 0, _ERF_IS_ONE**2, degree=7, weight=_share_through_tanh)
_ROUGH_ATANH_OF_ERF = replace(_ATANH_OF_ERF, degree=2)


@recipe(xla.ErfOp, rough=True)
def _rough_erf(x: Tensor) -> Tensor:
    return (x * _ROUGH_ATANH_OF_ERF((x * x).minimum(_ERF_IS_ONE**2))).tanh()


@recipe(xla.ErfOp)
def _erf(x: Tensor) -> Tensor:
    """Computes tanh of an odd polynomial. One piece serves all x, since tanh hides the error far from 0."""
    return (x * _ATANH_OF_ERF((x * x).minimum(_ERF_IS_ONE**2))).tanh()


def _scaled_erfc(t: float) -> float:
    """Returns erfc(x) * exp(x^2) * (x + 2) as a function of t = x / (x + 2)."""
    x = 2 * t / (1 - t)
    return math.erfc(x) * math.exp(x * x) * (x + 2)


_SCALED_ERFC = Fit(_scaled_erfc, 0, _ERFC_IS_ZERO / (_ERFC_IS_ZERO + 2), degree=9)
_ROUGH_SHIFT, _ERFC_IS_SUBNORMAL = 2.375, 9.3
"""With this shift, a cubic is good to 12 bits."""


def _erfc_over_inverse(inverse: float) -> float:
    """Returns erfc(x) * exp(x^2) / t as a function of t = 1 / (x + shift)."""
    x = 1 / inverse - _ROUGH_SHIFT
    return math.erfc(x) * math.exp(x * x) / inverse


_ROUGH_SCALED_ERFC = Fit(_erfc_over_inverse, 1 / (_ERFC_IS_SUBNORMAL + _ROUGH_SHIFT), 1 / _ROUGH_SHIFT, degree=3)


def _is_squared_elsewhere(x: Tensor) -> bool:
    source = x.value.owner.operand if isinstance(x.value.owner, xla.ConvertOp) else x.value
    return any(isinstance(use.operation, xla.MultiplyOp) for use in source.uses)


@recipe(xla.ErfcOp, rough=True)
def _rough_erfc(x: Tensor) -> Tensor:
    inverse = (abs(x) + _ROUGH_SHIFT).reciprocal()
    if _is_squared_elsewhere(x):  # a gradient needs the same exponential, and so shares it
        tail = _ROUGH_SCALED_ERFC(inverse) * inverse * (-(x * x)).exp()
    else:  # the leading coefficient moves into the exponent, where it costs nothing
        *others, leading = _ROUGH_SCALED_ERFC.coefficients
        tail = inverse
        for coefficient in reversed(others):
            tail = (tail + coefficient / leading) * inverse
        tail = tail * (math.log(leading) - x * x).exp()
    return (x < 0).select(2 - tail, tail)


@recipe(xla.ErfcOp)
def _erfc(x: Tensor) -> Tensor:
    size = abs(x).minimum(_ERFC_IS_ZERO)
    inverse, square = (size + 2).reciprocal(), size * size
    scaled = _SCALED_ERFC(size * inverse) * inverse
    tail = (scaled + scaled * beyond_square(square, size)) * (-square).exp()
    return (x < 0).select(2 - tail, tail)


def _erf_inv_ratio(w: float) -> float:
    """Returns erf_inv(x) / x as a function of w = -log(1 - x^2)."""
    x = math.sqrt(-math.expm1(-w))
    return -NormalDist().inv_cdf(math.exp(-w) / (1 + x) / 2) / math.sqrt(2) / x


_ERF_INV_MIDDLE = Fit(lambda w: _erf_inv_ratio(w + 2), -2, 2, degree=8)
_ERF_INV_ENDS = Fit(lambda root: _erf_inv_ratio((root + 3) ** 2), -1, 1, degree=10)


@recipe(xla.ErfInvOp)
def _erf_inv(x: Tensor) -> Tensor:
    """Uses the variable w of Giles's "Approximating the erfinv function", which is at most 16 for an f32 below 1."""
    w = -((1 - x) * (1 + x)).log()
    ratio = (w < 4).select(_ERF_INV_MIDDLE(w - 2), _ERF_INV_ENDS(w * w.rsqrt() - 3))
    return x * abs(x).eq(1).select(np.inf, ratio)


_I1E = scipy_function("i1e")
_I1E_NEAR = Fit(lambda t: float(_I1E(t + 2) / (t + 2) * (t + 3)), -2, 2, degree=12)
_I1E_FAR = Fit(lambda inverse: float(_I1E(1 / inverse) / inverse**0.5), 0, 1 / 4, degree=9)


@recipe(xla.BesselI1eOp)
def _bessel_i1e(x: Tensor) -> Tensor:
    size = abs(x)
    near = _I1E_NEAR(size - 2) * (size / (size + 1))
    return signed_like((size < 4).select(near, _I1E_FAR(size.reciprocal()) * size.rsqrt()), x)
