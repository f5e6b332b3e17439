"""How a scalar changes from one window of a loop to the next, and what the scalar unit's arithmetic makes of that."""

import math
import operator
from typing import NamedTuple

from .. import engine
from ..engine.scalars import LOW_32, arithmetic

_WORDS = 1 << 32
_UNSIGNED = {
    engine.SMINU: engine.SMIN, engine.SMAXU: engine.SMAX, engine.SLTU: engine.SLT, engine.SLEU: engine.SLE,
    engine.SDIVU: engine.SDIV, engine.SREMU: engine.SREM,
}  # fmt: skip
_MONOTONIC = {
    engine.SMOV: lambda x, _: x, engine.SADD: operator.add, engine.SSUB: operator.sub, engine.SMUL: operator.mul,
    engine.SMIN: min, engine.SMAX: max, engine.SLT: operator.lt, engine.SLE: operator.le,
}  # fmt: skip


class Drift(NamedTuple):
    step: int = 0
    is_exact: bool = True
    """If not, the scalar changes by some multiple of the step, and may wrap around."""
    lasts: int = engine.NEVER
    """For how many more windows this is known to hold."""
    period: int = 1
    """With windows that are this many times as long, it might hold for longer."""
    bounds: tuple[int, int] = (-_WORDS // 2, _WORDS // 2 - 1)
    """The least and the greatest value of a word whose drift is not exact."""
    sway: tuple[int, int] = (-_WORDS, _WORDS)
    """The scalar changes by a number in this range, and by whole granules."""

    @property
    def in_a_granule(self) -> tuple[int, int]:
        return self.sway if self.step % engine.GRANULE else (0, 0)

    @property
    def is_still(self) -> bool:
        return self.step == 0

    def until(self, other: "Drift") -> "Drift":
        """This drift, for no longer than the other lasts."""
        if (self.lasts, self.period) <= (other.lasts, other.period):
            return self
        return Drift(self.step, self.is_exact, other.lasts, other.period, self.bounds, self.sway)

    def plus(self, other: "Drift") -> "Drift":
        is_exact = self.is_exact and other.is_exact
        step = self.step + other.step if is_exact else math.gcd(self.step, other.step)
        (least, most), (less, more) = self.in_a_granule, other.in_a_granule
        return Drift(step, is_exact, self.lasts, self.period, sway=(least + less, most + more)).until(other)

    def times(self, factor: int) -> "Drift":
        least, most = sorted(end * factor for end in self.in_a_granule)
        return Drift(self.step * factor, self.is_exact or not factor, self.lasts, self.period, sway=(least, most))

    def in_block(self, value: int, size: int, period: int = 1) -> "Drift":
        """This drift, while it keeps the value between the same two multiples of `size`."""
        if not (self.step and self.is_exact):
            return self
        room = size - 1 - value % size if self.step > 0 else value % size
        return self.until(Drift(lasts=room // abs(self.step), period=period))


STILL, ANY = Drift(), Drift(1, False)


def _some_multiple(*steps: int) -> Drift:
    step = math.gcd(*steps)
    return Drift(step, not step)


def _sign(value: int, drift: Drift) -> Drift:
    """The drift of `value < 0`."""
    if not drift.is_exact:
        return ANY
    return STILL.until(drift.in_block(value, engine.NEVER) if (value < 0) == (drift.step > 0) else drift)


def _equality(value: int, drift: Drift) -> Drift:
    """The drift of `value == 0`."""
    if not drift.is_exact:
        return ANY
    if drift.step and value % drift.step == 0 and value * drift.step <= 0:
        return Drift(lasts=max(-value // drift.step - 1, 0))
    return STILL


def _quotient(value: int, drift: Drift, divisor: int) -> Drift:
    """Divides, rounding down."""
    if drift.is_exact and drift.step % divisor == 0:
        return Drift(drift.step // divisor)
    if not drift.is_exact:
        return ANY
    return STILL.until(drift.in_block(value, divisor, divisor // math.gcd(divisor, drift.step)))


def _masked(value: int, drift: Drift, mask: int) -> Drift:
    if mask < 0 and drift.is_exact:
        return drift.plus(_masked(value, drift, ~mask).times(-1))
    top, lowest = 1 << mask.bit_length(), mask & -mask
    if mask >= 0 and drift.step % top == 0:
        return STILL
    if not drift.is_exact:
        return _some_multiple(lowest)
    period = top // math.gcd(top, drift.step)
    return drift.in_block(value, top, period) if mask == top - 1 else STILL.until(drift.in_block(value, lowest, period))


def _unsigned(value: int, drift: Drift) -> tuple[int, Drift]:
    return value & LOW_32, drift.in_block(value, _WORDS)


def _with_one_still(code: int, x: int, dx: Drift, y: int) -> Drift:
    if code in (engine.SAND, engine.SOR, engine.SXOR):
        both = _masked(x, dx, y)
        return both if code == engine.SAND else dx.plus(both.times(-1 if code == engine.SOR else -2))
    if code in (engine.SSHL, engine.SSHR, engine.SSAR) and not 0 <= y < 32:
        return ANY
    if code == engine.SSHL:
        return dx.times(1 << y)
    if code in (engine.SSHR, engine.SSAR):
        x, dx = _unsigned(x, dx) if code == engine.SSHR else (x, dx)
        return _quotient(x, dx, 1 << y).until(dx)
    if x < 0 or y <= 0 or not dx.is_exact:
        return ANY
    quotient = _quotient(x, dx, y).until(_sign(x, dx))
    return quotient if code == engine.SDIV else dx.plus(quotient.times(-y))


def _unwrapped(code: int, x: int, y: int, z: int, dx: Drift, dy: Drift, dz: Drift) -> Drift:
    if code in _UNSIGNED:
        (x, dx), (y, dy) = _unsigned(x, dx), _unsigned(y, dy)
        return _unwrapped(_UNSIGNED[code], x, y, z, dx, dy, dz).until(dx).until(dy)
    if code == engine.SMOV:
        return dx
    if code == engine.SADD:
        return dx.plus(dy)
    if code == engine.SMUL and (dx.is_still or dy.is_still):
        return dx.times(y).plus(dy.times(x))
    if code == engine.SMUL:
        return _some_multiple(dx.step * y, dy.step * x, dx.step * dy.step)
    if code == engine.SSEL:
        test = _equality(x, dx)
        return (dy if x else dz).until(test) if test.is_exact else _some_multiple(dy.step, dz.step, y - z)
    if code == engine.PNOT:
        return _equality(x, dx)
    difference = dx.plus(dy.times(-1))
    if code == engine.SSUB:
        return difference
    if code in (engine.SEQ, engine.SNE):
        return _equality(x - y, difference)
    if code in (engine.SLT, engine.SLE):
        return _sign(x - y - (code == engine.SLE), difference)
    if code in (engine.SMIN, engine.SMAX):
        if not difference.is_exact:
            return _some_multiple(dx.step, dy.step, x - y)
        gap = x - y - (difference.step < 0)  # so that a tie counts as what follows it
        return (dx if (gap < 0) == (code == engine.SMIN) else dy).until(_sign(gap, difference))
    if dx.is_still and code in (engine.SAND, engine.SOR, engine.SXOR):
        return _with_one_still(code, y, dy, x)
    return _with_one_still(code, x, dx, y) if dy.is_still else ANY


def _bounds(code: int, x: tuple[int, int], y: tuple[int, int], z: tuple[int, int]) -> tuple[int, int]:
    """Bounds a result by the bounds of the operands."""
    are_natural = min(*x, *y) >= 0
    if monotonic := _MONOTONIC.get(_UNSIGNED.get(code, code) if are_natural else code):
        corners = [int(monotonic(a, b)) for a in x for b in y]
        fits = ANY.bounds[0] <= min(corners) and max(corners) <= ANY.bounds[1]
        return (min(corners), max(corners)) if fits else ANY.bounds
    if code in (engine.SEQ, engine.SNE):
        if_unequal = int(code == engine.SNE)
        return (if_unequal, if_unequal) if x[1] < y[0] or y[1] < x[0] else (0, 1)
    if code == engine.SSEL:
        return min(*y, *z), max(*y, *z)
    if are_natural and y[0] == y[1] > 0 and code in (engine.SSHR, engine.SSAR, engine.SDIV, engine.SDIVU):
        return arithmetic(code, x[0], y[0], 0), arithmetic(code, x[1], y[0], 0)
    if (code == engine.SAND and y[0] >= 0) or (are_natural and y[0] > 0 and code in (engine.SREM, engine.SREMU)):
        return 0, y[1] - (code != engine.SAND)
    return ANY.bounds


def result_drift(code: int, values: list[int], drifts: list[Drift]) -> Drift:
    """The drift of the result of an instruction that `arithmetic` computes."""
    x, y, z = (*values, 0, 0)[:3]
    result, value = STILL, arithmetic(code, x, y, z)
    if not all(drift.is_still for drift in drifts):
        dx, dy, dz = (*drifts, STILL, STILL)[:3]
        result = _unwrapped(code, x, y, z, dx, dy, dz).in_block(value + _WORDS // 2, _WORDS)
    if not result.is_exact:
        bounds = [(n, n) if drift.is_still else drift.bounds for n, drift in zip(values, drifts)]
        least, most = _bounds(code, *(*bounds, (0, 0), (0, 0))[:3])
        sway = min(result.sway, (least - value, most - value), key=lambda ends: ends[1] - ends[0])
        result = STILL.until(result) if least == most else result._replace(bounds=(least, most), sway=sway)
    for drift in drifts:
        result = result.until(drift)
    return result
