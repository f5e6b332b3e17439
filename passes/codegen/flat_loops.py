"""Helpers for a nest of loops that runs as one loop, whose body does different things on different trips."""

import math
from collections.abc import Iterator, Sequence

from ...support.affine import Affine
from ...support.shapes import ceil_div
from .emitter import Emitter


def only_if_equal(e: Emitter, x: Affine, y: Affine) -> Iterator[None]:
    """Guards the code emitted in a `for` over this with x == y. It yields nothing if that can never hold."""
    low, high = e.bounds(x - y)
    if low > 0 or high < 0:
        return
    end = None if low == high else e.label("skip")
    if end:
        e.do("jump", end, guard=e.pure("pne", e.word(x), e.word(y)))
    with e.scope(sealed=True):
        yield
    if end:
        e.place(end)


def cases(e: Emitter, x: Affine, values: Sequence[int]) -> Iterator[int]:
    """Yields the rising values that `x` may have, each in its arm of a tree of branches. An arm must end in a jump."""
    if not (half := len(values) // 2):
        with e.scope(sealed=True):
            yield values[0]
        return
    other = e.label("case")
    e.do("jump", other, guard=e.fresh("ple", values[half], e.word(x)))
    yield from cases(e, x, values[:half])
    e.place(other)
    yield from cases(e, x, values[half:])


def switch(e: Emitter, x: Affine, count: int) -> Iterator[int]:
    """Yields `x` if it is known, and otherwise each number below `count` in an arm of its own."""
    if not x.terms:
        yield x.constant
        return
    end = e.label("joined")
    for value in cases(e, x, range(count)):
        yield value
        if value < count - 1:
            e.do("jump", end)
    e.place(end)


def assumed_below(e: Emitter, x: Affine, limit: int) -> Affine:
    """Returns `x` with its range narrowed, for code that runs only if 0 <= x < limit."""
    low, high = e.bounds(x)
    if limit == 1 or high < 0 or low >= limit:
        return Affine()
    return x if low >= 0 and high < limit else e.below(x, limit)


def digits_of(e: Emitter, number: Affine, counts: Sequence[int]) -> list[Affine]:
    """The indices of a nest of loops at its iteration `number`."""
    digits = []
    for place in reversed(range(len(counts))):
        count, total, dividend = counts[place], math.prod(counts[: place + 1]), number
        if count == total:
            number, digit = Affine(), number
        elif count & (count - 1) == 0 or not number.terms or total >= 1 << 15:
            number, digit = e.divmod(number, count)
        else:  # a multiplication by the reciprocal, since a division is slow
            shift = 15 + count.bit_length()
            rest = e.pure("sshr", e.pure("smul", e.word(number), ceil_div(1 << shift, count)), shift)
            remainder = e.pure("ssub", e.word(number), e.pure("smul", rest, count))
            number, digit = e.between(rest, 0, total // count - 1), e.between(remainder, 0, count - 1)
        if dividend.terms and number.terms and digit.terms and dividend != number * count + digit:
            e.divisions[number.terms[0][0]] = dividend, count, digit
        digits.append(digit)
    return digits[::-1]
