"""Registers that start between two panels, and registers that are put together from pieces."""

import math
from collections.abc import Callable, Sequence

from ...support.affine import Affine
from ...support.shapes import ceil_div
from ...targets.chip import LANES, SUBLANES
from ...targets.instruction import Instruction, Register
from .arrays import ALL_LANES, Spot, unrounded
from .emitter import Emitter, Word


def clamped(e: Emitter, index: Affine, highest: int) -> Affine:
    return e.maximum(e.minimum(index, highest), 0)


def grain(x: Affine, n: int) -> int:
    """The largest divisor of `n` that `x` varies by multiples of."""
    return math.gcd(n, *(factor for _, factor in x.terms))


def last_place(x: Affine, n: int) -> int:
    """The most that `x` modulo `n` can be."""
    return n - grain(x, n) + x.constant % grain(x, n)


def panel_and_lane(e: Emitter, position: Affine) -> tuple[Affine, Affine]:
    """Splits a position, which may be negative, into a panel and a lane."""
    bias = ceil_div(int(max(-e.bounds(position)[0], 0)), LANES)
    panel, lane = e.divmod(position + bias * LANES, LANES)
    return panel - bias, lane


def narrowed(e: Emitter, spot: Spot, dims: Sequence[int]) -> Spot:
    """Removes from the spot the lanes that are sure to lie outside the value."""
    if spot.lane is None:
        return spot
    low, high = e.bounds(spot.start[spot.lane])
    return spot._replace(lanes=(int(max(spot.lanes[0], -high)), int(min(spot.lanes[1], dims[spot.lane] - low))))


def is_one_panel(e: Emitter, spot: Spot, dims: Sequence[int]) -> bool:
    """Whether the spot's lanes are all those of a panel that is sure to exist."""
    if (d := spot.lane) is None:
        return True
    low, high = e.bounds(start := spot.start[d])
    return low >= 0 and high < dims[d] and spot.lanes == ALL_LANES and start.is_multiple_of(LANES)


def from_panels(e: Emitter, spot: Spot, dims: Sequence[int], fetch: Callable[[Spot], Word]) -> Word:
    """Builds a register from whole panels that `fetch` gives. It merges two first, so one rotation is enough."""
    if is_one_panel(e, spot, dims):
        return fetch(spot)
    word, shift = merged_panels(e, spot, dims, fetch)
    return word if shift == Affine() else _lanes_moved(e, "vrot.lane", e.vector(word), e.word(shift * -1 + LANES))


def merged_panels(e: Emitter, spot: Spot, dims: Sequence[int], fetch: Callable[[Spot], Word]) -> tuple[Word, Affine]:
    """Gives a register with the spot's elements, each in its own lane, and the lane of the first."""
    if (d := spot.lane) is None:
        return fetch(spot), Affine()
    panel, shift = panel_and_lane(e, spot.start[d])

    def whole(number: Affine) -> Word:
        return fetch(spot.at(d, clamped(e, number, (dims[d] - 1) // LANES) * LANES)._replace(lanes=ALL_LANES))

    if shift == Affine():
        return whole(panel), shift
    first, end = narrowed(e, spot, dims).lanes
    if end + last_place(spot.start[d], LANES) <= LANES:
        word = whole(panel)
    elif first + e.bounds(shift)[0] >= LANES:
        word = whole(panel + 1)
    else:
        low, high = whole(panel), whole(panel + 1)
        word = low if low == high else _split_at(e, e.word(shift), high, low)
    return word, shift


def strided(e: Emitter, spot: Spot, step: int, dims: Sequence[int], fetch: Callable[[Spot], Word]) -> Word:
    """Builds a register whose lanes lie `step` elements apart, by permuting each panel that it reaches."""
    d = spot.lane
    assert d is not None
    panel, shift = panel_and_lane(e, spot.start[d])
    places = e.pure("vaddi", e.pure("vmuli", e.pure("vlaneid"), step), e.word(shift))
    low, high = sorted(lane * step for lane in (spot.lanes[0], spot.lanes[1] - 1))
    first, last = (int(end) // LANES for end in (e.bounds(shift + low)[0], e.bounds(shift + high)[1]))

    def permuted(number: int) -> Word:
        start = clamped(e, panel + number, (dims[d] - 1) // LANES) * LANES
        return _lanes_moved(e, "vperm", e.vector(fetch(spot.at(d, start)._replace(lanes=ALL_LANES))), places)

    word = permuted(first)
    for number in range(first + 1, last + 1):
        word = e.pure("vsel", e.pure("vlti", places, number * LANES), word, permuted(number))
    return word


def _lanes_moved(e: Emitter, opcode: str, word: Register, how: Word) -> Register:
    """Rotates or permutes a register's lanes. Rows that were packed together move at once, before unpacking."""
    if unpack := unpacking(e, word):
        return e.pure(unpack.opcode.name, e.pure(opcode, unpack.operands[0], how), unpack.operands[1])
    return e.pure(opcode, word, how)


def _split_at(e: Emitter, lane: Word, before: Word, after: Word) -> Register:
    """Takes the lanes below `lane` from one register, and the rest from another. Packed rows are taken at once."""
    mask, x, y = e.pure("vlti", e.pure("vlaneid"), lane), unpacking(e, before), unpacking(e, after)
    if x and y and (x.opcode, x.operands[1]) == (y.opcode, y.operands[1]):
        return e.pure(x.opcode.name, e.pure("vsel", mask, x.operands[0], y.operands[0]), x.operands[1])
    return e.pure("vsel", mask, before, after)


def unpacking(e: Emitter, word: Word) -> Instruction | None:
    """Finds the instruction that took the word out of a packed register, unless that was only done to round it."""
    made_by = e.definitions.get(word) if isinstance(word, Register) else None
    return made_by if made_by and made_by.opcode.name.startswith("vunpack") and unrounded(e, word) == word else None


def joined(e: Emitter, spot: Spot, dim: int, pieces: Sequence[tuple[int, int, Callable[[Spot], Word]]]) -> Word:
    """Joins pieces that lie side by side along `dim`, which is on the lanes or on neighbouring sublanes.

    Each has the place in the register where it begins, a size, and a function that takes a spot within the piece."""
    on_lanes, result = dim == spot.lane, None
    first, end = spot.lanes if on_lanes else (0, SUBLANES)
    for begin, size, fetch in pieces:
        if begin >= end or begin + size <= first:
            continue
        if on_lanes:
            word = fetch(spot.at(dim, Affine(-begin))._replace(lanes=(max(first, begin), min(end, begin + size))))
        else:
            word = fetch(spot.at(dim, Affine(max(-begin, 0))))
            word = e.pure("vrot.row", e.vector(word), begin) if begin > 0 else word
        if result is not None:
            word = (
                _split_at(e, begin, result, word)
                if on_lanes
                else e.pure("vsel", e.pure("vlti", e.pure("vrowid"), begin), result, word)
            )
        result = word
    return 0 if result is None else result
