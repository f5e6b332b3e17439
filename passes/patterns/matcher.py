"""Expressions that are shaped like the dataflow that they find.

A matcher sees through reshapes, transposes and changes of precision, and tries both orders of a commutative op.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from xdsl.ir import Operation, SSAValue

from ...dialects import xla
from ...support.errors import Error, nearest
from . import dataflow
from .functions import Functions

WILDCARD_CONFIDENCE = 0.9
_COMMUTATIVE = (xla.AddOp, xla.MultiplyOp, xla.MaximumOp, xla.MinimumOp, xla.AndOp, xla.OrOp, xla.XorOp)

Kinds = frozenset[type[Operation]] | None


class Match(NamedTuple):
    """What has been found so far. It is never changed, so a failed attempt leaves nothing behind."""

    functions: Functions
    ops: tuple[xla.Op, ...] = ()
    values: Mapping[str, SSAValue] = {}
    wildcards: int = 0

    @property
    def confidence(self) -> float:
        return WILDCARD_CONFIDENCE**self.wildcards

    def including(self, *ops: xla.Op) -> "Match":
        return Match(self.functions, self.ops + ops, self.values, self.wildcards)

    def op(self, name: str) -> Any:
        """The op that gives the named value."""
        return self.values[name].owner


Search = Callable[[SSAValue, Match], Iterable[Match]]


class Matcher:
    """`+`, `-`, `*` and `/` match those ops, and `a | b` matches either. A number matches a constant."""

    def __init__(self, search: Search, kinds: Kinds = None) -> None:
        self.search = search
        """Gives each way in which a value matches, the preferred one first."""
        self.kinds = kinds
        """The ops that can give such a value; None if any can."""

    def where(self, condition: Callable[[SSAValue], object]) -> "Matcher":
        """Only if the condition holds for the value."""
        if not callable(condition):
            raise Error(f"a pattern's condition must be a function, not {condition!r}")

        def search(value: SSAValue, match: Match) -> Iterator[Match]:
            return (found for found in self.search(value, match) if condition(dataflow.origin(value)))

        return Matcher(search, self.kinds)

    def named(self, name: str) -> "Matcher":
        """All matchers of one name must find the same value."""

        def search(value: SSAValue, match: Match) -> Iterator[Match]:
            source = dataflow.origin(value)
            if match.values.get(name, source) is source:
                yield from self.search(value, match._replace(values={**match.values, name: source}))

        return Matcher(search, self.kinds)

    def __or__(self, other: "Matcher | float") -> "Matcher":
        second = as_matcher(other)

        def search(value: SSAValue, match: Match) -> Iterator[Match]:
            kind = type(dataflow.origin(value).owner)
            for choice in (self, second):
                if choice.kinds is None or kind in choice.kinds:
                    yield from choice.search(value, match)

        return Matcher(search, None if self.kinds is None or second.kinds is None else self.kinds | second.kinds)

    def __add__(self, other: "Matcher | float") -> "Matcher":
        return op("add", self, other)

    def __sub__(self, other: "Matcher | float") -> "Matcher":
        return op("subtract", self, other)

    def __mul__(self, other: "Matcher | float") -> "Matcher":
        return op("multiply", self, other)

    def __truediv__(self, other: "Matcher | float") -> "Matcher":
        return op("divide", self, other)

    def __rsub__(self, other: float) -> "Matcher":
        return op("subtract", other, self)

    def __rtruediv__(self, other: float) -> "Matcher":
        return op("divide", other, self)

    __radd__, __rmul__ = __add__, __mul__


def _leaf(condition: Callable[[SSAValue], object]) -> Matcher:
    return Matcher(lambda value, match: (match,) if condition(value) else ())


anything = _leaf(lambda _: True)
"""Any input of the pattern."""
uniform = _leaf(dataflow.is_uniform)
"""One number for all elements: a constant, or a broadcast scalar."""
repeated = _leaf(dataflow.is_spread)
"""A broadcast or a constant, such as a bias or a gain."""


def value(name: str) -> Matcher:
    """Any input, but the same one wherever the name appears."""
    return anything.named(name)


def constant(number: float) -> Matcher:
    """The number, as the tensor's type rounds it."""

    def is_number(candidate: SSAValue) -> bool:
        found, shape = dataflow.splat(candidate), xla.shape_of(candidate)
        return found == number or (found is not None and shape.kind == "f" and found == float(shape.dtype.type(number)))

    return _leaf(is_number)


def as_matcher(operand: object) -> Matcher:
    if isinstance(operand, int | float):
        return constant(operand)
    if not isinstance(operand, Matcher):
        raise Error(f"an operand in a pattern must be a matcher or a number, not {operand!r}")
    return operand


def _kind(name: str) -> type[xla.Op]:
    known = {key.removeprefix("xla."): kind for key, kind in xla.Op.ALL.items() if key.startswith("xla.")}
    if (short := str(name).removeprefix("xla.")) not in known:
        raise Error(f"unknown op '{name}'{nearest(short, known)}")
    if known[short] in (xla.ReshapeOp, xla.TransposeOp):
        raise Error(f"a pattern cannot ask for '{name}': matchers see through it")
    return known[short]


def op(name: str, *operands: Matcher | float, **fields: Any) -> Matcher:
    """The `xla` op of that name with these fields, whose first operands match."""
    kind, wanted = _kind(name), tuple(map(as_matcher, operands))
    if len(wanted) > kind.ARITY and not kind.VARIADIC:
        raise Error(f"'{name}' takes {kind.ARITY} operands, not {len(wanted)}")
    for key in fields:
        if not hasattr(kind, key):
            raise Error(f"'{name}' has no field '{key}'{nearest(key, kind.FIELDS)}")
    fields = {key: tuple(field) if isinstance(field, list) else field for key, field in fields.items()}
    commutes = kind in _COMMUTATIVE and bool(wanted)
    choosy = [(place, matcher.kinds) for place, matcher in enumerate(wanted) if matcher.kinds is not None]

    def search(value: SSAValue, match: Match) -> Iterator[Match]:
        found = dataflow.origin(value).owner
        if type(found) is not kind:
            return
        assert isinstance(found, xla.Op)
        given = tuple(found.operands)
        if len(given) < len(wanted) or (fields and any(getattr(found, key) != x for key, x in fields.items())):
            return
        for order in (given, given[::-1]) if commutes and given[0] is not given[1] else (given,):
            for place, kinds in choosy:
                if type(dataflow.origin(order[place]).owner) not in kinds:
                    break
            else:
                yield from _each(wanted, order, match.including(found))

    return Matcher(search, frozenset([kind]))


def _each(matchers: tuple[Matcher, ...], values: tuple[SSAValue, ...], match: Match) -> Iterable[Match]:
    if len(matchers) < 2:
        return matchers[0].search(values[0], match) if matchers else (match,)
    firsts = matchers[0].search(values[0], match)
    return (found for first in firsts for found in _each(matchers[1:], values[1:], first))


def dot(a: Matcher = anything, b: Matcher = anything) -> Matcher:
    """A dot of the two, in either order."""
    return op("dot", a, b) if a is b else op("dot", a, b) | op("dot", b, a)


def reduction(combiner: str, x: Matcher = anything) -> Matcher:
    """A sum, with "add"; a maximum, with "maximum"."""
    return op("reduce", x, combiner=_kind(combiner))


def spread(x: Matcher) -> Matcher:
    """`x`, broadcast or as it is."""
    x = as_matcher(x)
    return Matcher(lambda value, match: x.search(dataflow.unspread(value), match))


def outside(x: Matcher) -> Matcher:
    """`x` must be there, but its ops are no part of the match."""
    x = as_matcher(x)

    def search(value: SSAValue, match: Match) -> Iterator[Match]:
        return (found._replace(ops=match.ops) for found in x.search(value, match))

    return Matcher(search, x.kinds)


def wildcard(x: Matcher) -> Matcher:
    """`x` stands in for something that was not recognised exactly, which lowers the confidence."""
    x = as_matcher(x)
    return Matcher(lambda value, match: x.search(value, match._replace(wildcards=match.wildcards + 1)), x.kinds)


def optional(step: Callable[[Matcher], Matcher], x: Matcher) -> Matcher:
    """`step(x)`, or else `x`."""
    return step(x) | x


def chain(step: Callable[[Matcher], Matcher], x: Matcher, most: int = 4) -> Matcher:
    """`step` applied to `x` as often as it is found, up to `most` times."""
    return x if most < 1 else step(chain(step, x, most - 1)) | x
