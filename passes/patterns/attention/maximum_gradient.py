"""Drops the gradient that goes through a row's maximum, where the result does not depend on that shift.

A softmax without `stop_gradient` adds `(scores == maximum) * row` to the gradient of the scores. If the weights are
normalised, `row` is zero but for rounding, which shows once its products and sums are multiplied out.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from fractions import Fraction
from functools import cache, reduce
from typing import NamedTuple

from ....dialects import xla
from ....support.shapes import BF16, F32
from .axes import Axis
from .lifting import Lifting
from .terms import Term

_Monomial = frozenset[tuple["Term | _Sum", int]]
"""Factors with their powers."""
_Polynomial = dict[_Monomial, Fraction]

_MOST_MONOMIALS = 16
"""A term with more is not multiplied out."""


class _Sum(NamedTuple):
    over: frozenset[Axis]
    body: _Monomial

    @property
    def axes(self) -> set[Axis]:
        return _axes_of(self.body) - self.over


class MaximumGradient:
    def __init__(self, lifting: Lifting) -> None:
        self.terms, self.key, self._definition = lifting.terms, lifting.key, lifting.definition
        self.dropped, self._expanded = cache(self._drop), cache(self._expand)

    def _drop(self, term: Term) -> Term:
        if not any(map(self._marks_the_maximum, term.parts)):
            return term
        if term.kind in (xla.AddOp, xla.SubtractOp):
            x, y = term.operands
            for kept, other in [(x, y), (y, x)] if term.kind is xla.AddOp else [(x, y)]:
                if set(kept.axes) == set(term.axes) and self._is_zero_at_the_maximum(other):
                    return self.dropped(kept)
        return self.terms.with_operands(term, [self.dropped(operand) for operand in term.operands])

    def _marks_the_maximum(self, term: Term) -> bool:
        if term.kind is not xla.CompareOp or dict(term.detail)["direction"] != "EQ":
            return False
        largest, scores = sorted(map(_unrounded, term.operands), key=lambda x: len(x.axes))
        is_a_maximum = largest.detail is xla.MaximumOp and largest.summed == (self.key,)
        return is_a_maximum and _unrounded(largest.operands[0]) is scores

    def _is_zero_at_the_maximum(self, term: Term) -> bool:
        """Whether the term is a row that cancels, put at the places of the maximum."""
        if (term := _unrounded(term)).kind not in (xla.MultiplyOp, xla.SelectOp):
            return False
        marks = (x.operands[0] if x.kind is xla.ConvertOp else x for x in map(_unrounded, term.operands))
        return any(map(self._marks_the_maximum, marks)) and not self._without_divisors(self._expanded(term))

    def _without_divisors(self, x: _Polynomial) -> _Polynomial:
        """Multiplies by the divisors that are sums, as a total with a sink's term is, and multiplies those out."""
        divisors = {y for monomial in x for y, n in monomial if n < 0 and isinstance(y, Term)}
        for divisor in sorted(divisors, key=lambda y: -y.number):
            if len(value := self._expanded(divisor)) > 1 and 1 < len(x) <= _MOST_MONOMIALS:
                lowest = min(dict(monomial).get(divisor, 0) for monomial in x)
                x = _collected(item for each in x.items() for item in _substituted(*each, divisor, value, lowest))
        return x

    def _expand(self, term: Term) -> _Polynomial:
        found = self._multiplied_out(term := _unrounded(term)) if term.dtype in (F32, BF16) else None
        return _factor(term) if found is None or len(found) > _MOST_MONOMIALS else found

    def _multiplied_out(self, term: Term) -> _Polynomial | None:
        operands = map(self._expanded, term.operands)
        match term.kind:
            case None if definition := self._definition(term):
                return self._expanded(definition)
            case xla.ConstantOp if math.isfinite(term.constant):
                return _number(float(term.constant))
            case xla.AddOp:
                return _collected(item for x in operands for item in x.items())
            case xla.SubtractOp:
                return _collected([*next(operands).items(), *_times(_number(-1), next(operands)).items()])
            case xla.NegateOp:
                return _times(_number(-1), *operands)
            case xla.MultiplyOp:
                return _times(*operands)
            case xla.DivideOp:
                dividend, divisor = operands
                ((monomial, scale),) = (divisor if len(divisor) == 1 else _factor(term.operands[1])).items()
                return _times(dividend, {frozenset((x, -n) for x, n in monomial): 1 / scale})
            case xla.SelectOp if 0 in (constants := [x.constant for x in term.operands[1:]]):
                one, zero, is_open_if = self.terms.constant(1, F32), self.terms.constant(0, F32), constants[0] != 0
                gate = self.terms.apply(xla.SelectOp, term.operands[0], *((one, zero) if is_open_if else (zero, one)))
                return _times(_factor(gate), self._expanded(term.operands[1 if is_open_if else 2]))
            case xla.ReduceOp | xla.DotOp if term.kind is xla.DotOp or term.detail is xla.AddOp:
                summands = reduce(_times, operands).items()
                return _collected((_summed(monomial, frozenset(term.summed)), scale) for monomial, scale in summands)
        return None


def _axes_of(monomial: _Monomial) -> set[Axis]:
    return {axis for factor, _ in monomial for axis in factor.axes}


def _summed(monomial: _Monomial, over: frozenset[Axis]) -> _Monomial:
    """Sums the factors that vary. A sum among them joins this one, so that the order of two sums does not matter."""
    body = frozenset((x, n) for x, n in monomial if not over.isdisjoint(x.axes))
    total = _Sum(over, body)
    match [(x, n) for x, n in body if isinstance(x, _Sum)]:
        case [(inner, 1)] if inner.over.isdisjoint(over | _axes_of(rest := body - {(inner, 1)})):
            total = _Sum(over | inner.over, _merged(rest, inner.body))
    return _merged(monomial - body, frozenset([(total, 1)]))


def _unrounded(term: Term) -> Term:
    while term.kind is xla.ConvertOp and {term.dtype, term.operands[0].dtype} <= {F32, BF16}:
        term = term.operands[0]
    return term


def _number(number: float) -> _Polynomial:
    return _collected([(frozenset(), Fraction(number))])


def _factor(term: Term) -> _Polynomial:
    return {frozenset([(term, 1)]): Fraction(1)}


def _substituted(
    monomial: _Monomial, scale: Fraction, factor: Term, value: _Polynomial, lowest: int
) -> Iterable[tuple[_Monomial, Fraction]]:
    """Divides by the factor's `lowest` power, and puts its value in the place of what is left of it."""
    rest = {frozenset((x, n) for x, n in monomial if x is not factor): scale}
    return reduce(_times, [value] * (dict(monomial).get(factor, 0) - lowest), rest).items()


def _merged(x: _Monomial, y: _Monomial) -> _Monomial:
    powers = Counter(dict(x))
    powers.update(dict(y))
    return frozenset((factor, n) for factor, n in powers.items() if n)


def _times(left: _Polynomial, right: _Polynomial) -> _Polynomial:
    return _collected((_merged(x, y), a * b) for x, a in left.items() for y, b in right.items())


def _collected(items: Iterable[tuple[_Monomial, Fraction]]) -> _Polynomial:
    scales: _Polynomial = defaultdict(Fraction)
    for monomial, scale in items:
        scales[monomial] += scale
    return {monomial: scale for monomial, scale in scales.items() if scale}
