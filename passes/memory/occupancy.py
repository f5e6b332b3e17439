"""One memory's addresses over time, filled a buffer at a time."""

import numpy as np


class Occupancy:
    """Unlike the packer, it fits buffers around those that already have their places."""

    def __init__(self) -> None:
        self._rows = np.zeros((4, 64), np.int64)
        self._count = 0

    def add(self, start: int, end: int, offset: int, size: int) -> int:
        """Gives the entry's number."""
        if self._count == self._rows.shape[1]:
            self._rows = np.hstack([self._rows, self._rows])
        self._rows[:, self._count] = start, end, offset, offset + size
        self._count += 1
        return self._count - 1

    def lowest(self, start: int, end: int, size: int, ceiling: int) -> int | None:
        """The first offset at which `size` bytes are free below the ceiling."""
        starts, ends, lows, highs = self._rows[:, : self._count]
        live = np.flatnonzero((starts < end) & (ends > start))
        live = live[np.argsort(lows[live], kind="stable")]
        gaps = np.maximum.accumulate(np.append(0, highs[live]))
        offset = int(gaps[np.argmax(np.append(lows[live] - gaps[:-1] >= size, True))])
        return offset if offset + size <= ceiling else None

    def is_free(self, start: int, end: int, offset: int, size: int, but_for: int) -> bool:
        """Whether nothing but the given entry is in the way."""
        starts, ends, lows, highs = self._rows[:, : self._count]
        in_the_way = (starts < end) & (ends > start) & (lows < offset + size) & (highs > offset)
        in_the_way[but_for] = False
        return not in_the_way.any()
