"""What an estimate does where it lacks a value."""

from ....support.shapes import Array
from . import (
    ARGUMENT_WORDS, DRAWS, FROM_DATA, GUESSED, GUESSES, ISSUED, LOOP_CYCLES, NO_CHOICE, REGISTERS, SAND, STAYED_AT,
    TRIPS, Machine,
)  # fmt: skip
from .laps import drawn_below, probed_write

_GOLDEN = 0.6180339887498949
"""The fractional parts of the golden ratio's multiples cover 0 to 1 evenly, however many are taken."""


def spread(m: Machine, core: int, room: int) -> int:
    """The next of a series of guesses that lie evenly below `room`."""
    m.cores[core, DRAWS] += 1
    multiple = m.cores[core, DRAWS] * _GOLDEN
    return int((multiple - int(multiple)) * room)


def spread_arguments(m: Machine, core: int, site: int) -> None:
    """Replaces the unknown offsets that a kernel is about to get. A negative room is itself the guess, negated."""
    for place in range(m.rooms.shape[1] - 1):
        room, word = m.rooms[site, 1 + place], place * ARGUMENT_WORDS
        if room and m.smem_marked[core, word] == GUESSED:
            m.smem[core, word] = spread(m, core, room) if room > 0 else -room
            probed_write(m, core, REGISTERS + word, drawn_below(room))


def logical_mark(code: int, x: Array, left: int, right: int) -> int:
    """Returns the mark of an `and` or `or` with a guessed operand. A known false settles `and`, a known true `or`."""
    settling = 0 if code == SAND else 1
    return FROM_DATA if (left != GUESSED and x[0] == settling) or (right != GUESSED and x[1] == settling) else GUESSED


def leaves(m: Machine, core: int, pc: int, taken: bool, mark: int) -> bool:
    """Decides a `leave`, and times its loop's trips. On a guess the loop goes on until its limit, or else once."""
    loop, limit, now = m.loops[core, pc], m.choices[pc], m.cores[core, ISSUED]
    if loop[TRIPS]:
        loop[LOOP_CYCLES] += now - loop[STAYED_AT]
    if mark == GUESSED or (not taken and limit != NO_CHOICE and loop[TRIPS] >= limit):
        loop[GUESSES] += 1
        taken = loop[TRIPS] >= (1 if limit == NO_CHOICE else limit)
    loop[TRIPS], loop[STAYED_AT] = 0 if taken else loop[TRIPS] + 1, now
    return taken
