"""Integer expressions of the form `constant + sum(coefficient * variable)`."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from operator import mul
from typing import Any, NamedTuple

Terms = tuple[tuple[Any, int], ...]
_new: Any = tuple.__new__
"""Makes a named tuple in a third of the time that its constructor takes."""


class Affine(NamedTuple):
    """An affine expression. Its variables are names in window offsets, and scalar registers in the code generator."""

    constant: int = 0
    terms: Terms = ()
    """Pairs of a variable and its coefficient, sorted and without zeros so that equal expressions compare equal."""

    @staticmethod
    def of(variable: Any) -> "Affine":
        return Affine(0, ((variable, 1),))

    def __add__(self, other: "Affine | int") -> "Affine":  # pyright: ignore[reportIncompatibleMethodOverride]
        constant, terms = self
        if not isinstance(other, Affine):
            return _new(Affine, (constant + other, terms))
        more, others = other
        return _new(
            Affine, (constant + more, _combined((terms, others), (1, 1)) if terms and others else terms or others)
        )

    def __mul__(self, factor: int) -> "Affine":  # pyright: ignore[reportIncompatibleMethodOverride]
        constant, terms = self
        return self if factor == 1 else _new(Affine, (constant * factor, terms and _combined((terms,), (factor,))))

    def __sub__(self, other: "Affine | int") -> "Affine":
        constant, terms = self
        if not isinstance(other, Affine):
            return _new(Affine, (constant - other, terms))
        less, others = other
        return _new(Affine, (constant - less, _combined((terms, others), (1, -1)) if others else terms))

    def __floordiv__(self, n: int) -> "Affine":
        """Divides and rounds down. The expression must vary by multiples of `n`."""
        return _new(Affine, (self.constant // n, _divided(self.terms, n)))

    @staticmethod
    def weighted_sum(values: Iterable["Affine"], factors: tuple[int, ...]) -> "Affine":
        constants, terms = zip(*values)
        return _new(Affine, (sum(map(mul, constants, factors)), _combined(terms, factors)))

    @property
    def variables(self) -> list[Any]:
        return [variable for variable, _ in self.terms]

    def varies_by_multiples_of(self, n: int) -> bool:
        return _common_factor(self.terms) % n == 0

    def is_multiple_of(self, n: int) -> bool:
        return self.constant % n == 0 and _common_factor(self.terms) % n == 0

    def bounds(self, range_of: Callable[[Any], tuple[float, float]]) -> tuple[float, float]:
        """The least and the greatest value, given those of each variable."""
        low = high = self.constant
        for variable, coefficient in self.terms:
            a, b = range_of(variable)
            low += coefficient * (a if coefficient > 0 else b)
            high += coefficient * (b if coefficient > 0 else a)
        return low, high

    def substitute(self, values: Mapping[Any, "Affine"]) -> "Affine":
        constant, terms = self
        total = None
        for variable, coefficient in terms:
            part = values[variable] if coefficient == 1 else values[variable] * coefficient
            total = part if total is None else total + part
        return self if total is None else total + constant if constant else total

    def evaluate(self, values: Mapping[Any, int]) -> int:
        return self.constant + sum(values[v] * c for v, c in self.terms)

    def __str__(self) -> str:
        parts = [str(v) if c == 1 else f"{c} * {v}" for v, c in self.terms]
        if self.constant or not parts:
            parts.append(str(self.constant))
        return " + ".join(parts).replace("+ -", "- ")


# The expressions of unrolled code mostly differ only in their constants, so work on terms is remembered.
@lru_cache(1 << 12)
def _combined(parts: tuple[Terms, ...], factors: tuple[int, ...]) -> Terms:
    sums: dict[Any, int] = {}
    for terms, factor in zip(parts, factors):
        for variable, coefficient in terms:
            sums[variable] = sums.get(variable, 0) + coefficient * factor
    return tuple(sorted(term for term in sums.items() if term[1]))


@lru_cache(1 << 12)
def _divided(terms: Terms, n: int) -> Terms:
    return tuple((variable, coefficient // n) for variable, coefficient in terms)


@lru_cache(1 << 12)
def _common_factor(terms: Terms) -> int:
    return math.gcd(*(coefficient for _, coefficient in terms))


ZERO = Affine()
UNBOUNDED = (-math.inf, math.inf)
