"""Matchers: expressions that are shaped like the dataflow that they find.

A matcher sees through reshapes, transposes and changes of precision, and tries both orders of a commutative op.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from xdsl.ir import Operation, SSAValue

from ...dialects import xla
from ...support.errors import Error, nearest
from . import dataflow
from .functions import Functions

WILDCARD_CONFIDENCE = 0.9
_MOST_USERS = 32
"""How many users of a value are searched for siblings. Searching all, for each of them, would take quadratic time."""


class Match(NamedTuple):
    """What has been found so far. It is never changed, so a failed attempt leaves nothing behind."""

    functions: Functions
    ops: tuple[xla.Op, ...] = ()
    values: Mapping[str, SSAValue] = {}
    confidence: float = 1

    def including(self, *ops: xla.Op) -> "Match":
        return Match(self.functions, self.ops + ops, self.values, self.confidence)

    def naming(self, name: str, value: SSAValue) -> "Match":
        return self._replace(values={**self.values, name: value})

    def guessed(self) -> "Match":
        return self._replace(confidence=self.confidence * WILDCARD_CONFIDENCE)

    def op(self, name: str) -> Any:
        """The op that gives the named value."""
        return self.values[name].owner


Search = Callable[[SSAValue, Match], Iterable[Match]]


def _binary(name: str) -> Callable[["Matcher", "Matcher | float"], "Matcher"]:
    return lambda x, y: op(name, x, y)


def _reflected(name: str) -> Callable[["Matcher", float], "Matcher"]:
    return lambda x, y: op(name, y, x)


class Matcher:
    """`+`, `-`, `*` and `/` match those ops, and a number matches a constant. `|`, `&` and `~` are or, and and not."""

    def __init__(self, search: Search, kinds: frozenset[type[Operation]] | None = None) -> None:
        self.search = search
        """Gives each way in which a value matches, the preferred one first."""
        self.kinds = kinds
        """The ops that can give such a value, or None if any can."""

    def may_match(self, value: SSAValue) -> bool:
        """A quick test that spares most searches."""
        return self.kinds is None or type(dataflow.origin(value).owner) in self.kinds

    def where(self, condition: Callable[[SSAValue], object]) -> "Matcher":
        """Matches only if the condition holds for the value."""
        if not callable(condition):
            raise Error(f"a pattern's condition must be a function, not {condition!r}")
        return self & _input(lambda value: condition(dataflow.origin(value)))

    def where_op(self, condition: Callable[[Any], object]) -> "Matcher":
        """Matches only if the condition holds for the op that gives the value."""
        return self.where(lambda value: condition(value.owner))

    def named(self, name: str) -> "Matcher":
        """Names the matched value. All matchers of one name must find the same value."""
        return value(name) & self

    def __or__(self, other: "Matcher | float") -> "Matcher":
        second = as_matcher(other)

        def search(value: SSAValue, match: Match) -> Iterator[Match]:
            for choice in (self, second):
                if choice.may_match(value):
                    yield from choice.search(value, match)

        return Matcher(search, self.kinds and second.kinds and self.kinds | second.kinds)

    def __and__(self, other: "Matcher | float") -> "Matcher":
        both = (self, as_matcher(other))
        return Matcher(lambda value, match: _each(both, (value, value), match), self.kinds or both[1].kinds)

    def __invert__(self) -> "Matcher":
        return Matcher(lambda value, match: () if any(self.search(value, match)) else (match,))

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("multiply")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")


def _each(matchers: Sequence[Matcher], values: Sequence[SSAValue], match: Match) -> Iterable[Match]:
    """The ways in which every matcher matches the value at its place."""
    if len(matchers) < 2:
        return matchers[0].search(values[0], match) if matchers else (match,)
    firsts = matchers[0].search(values[0], match)
    return (found for first in firsts for found in _each(matchers[1:], values[1:], first))


def _input(condition: Callable[[SSAValue], object]) -> Matcher:
    return Matcher(lambda value, match: (match,) if condition(value) else ())


anything = _input(lambda _: True)
"""Any input of the pattern."""
uniform = _input(dataflow.is_uniform)
"""One number for all elements: a constant, or a broadcast scalar."""
repeated = _input(dataflow.is_spread)
"""A broadcast or a constant, such as a bias or a gain."""


def value(name: str) -> Matcher:
    """Any input, but the same one wherever the name appears."""

    def search(candidate: SSAValue, match: Match) -> Iterable[Match]:
        source = dataflow.origin(candidate)
        return (match.naming(name, source),) if match.values.get(name, source) is source else ()

    return Matcher(search)


def constant(number: float) -> Matcher:
    """The number, as the tensor's type rounds it."""

    def is_number(candidate: SSAValue) -> bool:
        found, shape = dataflow.splat(candidate), xla.shape_of(candidate)
        return found == number or (found is not None and shape.kind == "f" and found == float(shape.dtype.type(number)))

    return _input(is_number)


def as_matcher(operand: object) -> Matcher:
    if isinstance(operand, int | float):
        return constant(operand)
    if not isinstance(operand, Matcher):
        raise Error(f"an operand in a pattern must be a matcher or a number, not {operand!r}")
    return operand


def _kind(name: str) -> type[xla.Op]:
    short = str(name).removeprefix("xla.")
    if (kind := xla.Op.ALL.get(f"xla.{short}")) is None:
        known = [key.removeprefix("xla.") for key in xla.Op.ALL if key.startswith("xla.")]
        raise Error(f"unknown op '{name}'{nearest(short, known)}")
    if kind in (xla.ReshapeOp, xla.TransposeOp):
        raise Error(f"a pattern cannot ask for '{name}': matchers see through it")
    return kind


def op(name: str, *operands: Matcher | float, **fields: Any) -> Matcher:
    """The `xla` op of that name with these fields, whose first operands match."""
    kind, wanted = _kind(name), tuple(map(as_matcher, operands))
    if len(wanted) > kind.ARITY and not kind.VARIADIC:
        raise Error(f"'{name}' takes {kind.ARITY} operands, not {len(wanted)}")
    for key in fields:
        if not hasattr(kind, key):
            raise Error(f"'{name}' has no field '{key}'{nearest(key, kind.FIELDS)}")
    fields = {key: tuple(field) if isinstance(field, list) else field for key, field in fields.items()}

    def search(value: SSAValue, match: Match) -> Iterator[Match]:
        found: Any = dataflow.origin(value).owner
        if type(found) is kind and all(getattr(found, key) == field for key, field in fields.items()):
            given = tuple(found.operands)
            commutes = wanted and isinstance(found, xla.CommutativeOp)
            for order in dict.fromkeys([given, given[::-1]]) if commutes else [given]:
                if len(order) >= len(wanted) and all(map(Matcher.may_match, wanted, order)):
                    yield from _each(wanted, order, match.including(found))

    return Matcher(search, frozenset([kind]))


def dot(a: Matcher = anything, b: Matcher = anything) -> Matcher:
    """A dot of the two, in either order."""
    return op("dot", a, b) if a is b else op("dot", a, b) | op("dot", b, a)


def reduction(combiner: str, x: Matcher = anything) -> Matcher:
    """A reduction of `x` with the op of that name, such as "add" or "maximum"."""
    return op("reduce", x, combiner=_kind(combiner))


def loop(step: Matcher) -> Matcher:
    """A whole loop in which `step` gives a carried value for the next trip. Its value in this trip is named `carry`."""

    def search(result: SSAValue, match: Match) -> Iterator[Match]:
        if isinstance(whole := dataflow.origin(result).owner, xla.WhileOp):
            for before, after in zip(whole.body.args, xla.yielded(whole.body)):
                for found in step.search(after, match.including(whole).naming("carry", before)):
                    yield found._replace(ops=tuple(each for each in found.ops if each.parent is not whole.body))

    return Matcher(search, frozenset([xla.WhileOp]))


def siblings(x: Matcher, count: int) -> Matcher:
    """Matches if exactly `count` ops of one kind read their first operand in the same way, and each matches `x`."""

    def reading(user: Any) -> object:
        return user.indexing().result_dims(0, user.shapes[0].dims)

    def search(result: SSAValue, match: Match) -> Iterable[Match]:
        one: Any = dataflow.origin(result).owner
        uses = islice(one.operands[0].uses, _MOST_USERS) if x.may_match(result) else ()
        users = [use.operation for use in uses if use.index == 0 and type(use.operation) is type(one)]
        alike = [user.results[0] for user in users if len(users) >= count and reading(user) == reading(one)]
        return _each([x] * count, alike, match) if len(alike) == count else ()

    return Matcher(search, x.kinds)


def only_user(user: Matcher) -> Matcher:
    """A value that has a single user, which matches."""

    def search(result: SSAValue, match: Match) -> Iterable[Match]:
        users = list(dataflow.users(result))
        return user.search(users[0].results[0], match) if len(users) == 1 and users[0].results else ()

    return Matcher(search)


def spread(x: Matcher) -> Matcher:
    """Matches `x`, broadcast or as it is."""
    x = as_matcher(x)
    return Matcher(lambda value, match: x.search(dataflow.unspread(value), match))


def outside(x: Matcher) -> Matcher:
    """Matches `x`, but leaves its ops out of the match."""
    x = as_matcher(x)
    return Matcher(lambda value, match: (found._replace(ops=match.ops) for found in x.search(value, match)), x.kinds)


def wildcard(x: Matcher) -> Matcher:
    """Matches `x` as a stand-in for something that was not recognised exactly, which lowers the confidence."""
    x = as_matcher(x)
    return Matcher(lambda value, match: x.search(value, match.guessed()), x.kinds)


def optional(step: Callable[[Matcher], Matcher], x: Matcher) -> Matcher:
    """Matches `step(x)`, or else `x`."""
    return step(x) | x


def chain(step: Callable[[Matcher], Matcher], x: Matcher, most: int = 4) -> Matcher:
    """Matches `step` applied to `x` as often as it is found, up to `most` times."""
    return x if most < 1 else step(chain(step, x, most - 1)) | x
