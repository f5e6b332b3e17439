"""The time of a matrix unit that streams rows past latched weights, and gives its results to a FIFO."""

from typing import Any

from ....support.shapes import Array
from . import AMOUNT_QUEUED, FIFO_ROLE, HOLD, LATCHES, LATENCY, STREAMS, UNIT

OVERFLOW, UNDERFLOW = -1, -2


def use_fifo(row: Array, fifo: Array, units: Array, mxus: int, now: int, queue: int) -> Any:
    """Runs an `mlatch`, an `mstream` or an `mnext`. Returns the cycle until which the core waits, or what went wrong.

    `fifo` holds the place of its oldest result, the number of results, and then a ring of the cycles at which they
    arrive. `units` says when each unit is free and, `mxus` places further on, when it can latch again."""
    unit, amount, depth = row[UNIT], row[AMOUNT_QUEUED], len(fifo) - 2
    if row[FIFO_ROLE] == LATCHES:
        units[unit] = max(now, units[unit], units[unit + mxus])
        units[unit + mxus] = units[unit] + amount
        return max(now, units[unit] - queue)
    if row[FIFO_ROLE] == STREAMS:
        if fifo[1] + amount > depth:
            return OVERFLOW
        start = max(now, units[unit])
        for place in range(fifo[0] + fifo[1], fifo[0] + fifo[1] + amount):
            fifo[2 + place - depth * (place >= depth)] = start + row[LATENCY]
        units[unit], fifo[1] = start + row[HOLD], fifo[1] + amount
        return max(now, start - queue)
    if fifo[1] == 0:
        return UNDERFLOW
    arrives = fifo[2 + fifo[0]]
    fifo[0], fifo[1] = (fifo[0] + 1) * (fifo[0] + 1 < depth), fifo[1] - 1
    return max(now, arrives)
