"""The modulo reservation table: which slots and units are taken in each cycle of a loop's steady state."""

from collections import Counter
from collections.abc import Mapping

from ...targets.chip import Chip
from ...targets.instruction import Instruction
from .timing import Unit, unit_copies, unit_of

_LAST_FEW, _NEARBY = 24, 8
"""The last few users of a resource overbook a row rather than wait for a free one that is not nearby."""


class _Rows:
    """A resource that some number of instructions can take in each row."""

    def __init__(self, free: list[int]) -> None:
        self.free, self.length = free, len(free)
        self.frontier = 0
        """The latest time at which the resource has been taken."""
        self.remaining = 0
        """The instructions that are still to be placed."""
        once = int("".join("0" if count else "1" for count in reversed(free)), 2)
        self.full = once | once << self.length
        """A bit for each row that has no room, twice over so that a search can wrap around."""

    def change(self, time: int, by: int) -> None:
        row = time % self.length
        had_room = self.free[row] > 0
        self.free[row] += by
        if had_room != (self.free[row] > 0):
            self.full ^= 1 << row | 1 << row + self.length


def _first_clear(bits: int) -> int:
    return (~bits & (bits + 1)).bit_length() - 1


class ReservationTable:
    def __init__(
        self,
        code: list[Instruction],
        holds: list[int],
        demands: Mapping[str | Unit, float],
        interval: int,
        inductions: int,
        chip: Chip,
    ) -> None:
        self.code, self.holds, self.interval, self.chip = code, holds, interval, chip
        self.usable = usable = interval - chip.branch_cycles + 1  # nothing issues in the shadow of the branch
        self.slots = {
            slot: _Rows([chip.slots(slot)] * usable + [0] * (interval - usable))
            for slot in demands
            if isinstance(slot, str)
        }
        self.slots["scalar"].change(0, -1)
        self.slots["scalar"].change(usable - 1, -1 - inductions)
        units = [unit for unit in demands if not isinstance(unit, str)]
        self.mxu_busy = {unit: 0 for unit in units if unit[0] == "mxu"}
        self.mxu_slack = {unit: interval - int(demands[unit]) for unit in self.mxu_busy}
        self.needs = {unit: self._grid(unit, demands) for unit in units if unit[0] != "mxu"}
        alone = {slot: (rows,) for slot, rows in self.slots.items()}
        self.resources = [self._with_unit(i) if i.opcode.unit else alone[i.opcode.slot] for i in code]
        for rows, count in Counter([needed[0] for needed in self.resources if needed]).items():
            rows.remaining = count

    def _with_unit(self, instruction: Instruction) -> tuple[_Rows, ...]:
        needed = self.needs.get(unit_of(instruction, self.chip), ())
        return (needed[0], self.slots[instruction.opcode.slot]) if len(needed) == 2 else needed

    def _grid(self, unit: Unit, demands: Mapping[str | Unit, float]) -> tuple[_Rows, ...]:
        """Lets a unit with a short hold start work only at regular rows, so that no gap is too small to use.

        If it is busier than the slots that feed it, it has a slot of its own in those rows."""
        members = [n for n, i in enumerate(self.code) if i.opcode.unit == unit[0]]
        hold, copies, free = self.holds[members[0]], unit_copies(unit, self.chip), [0] * self.interval
        for copy in range(copies):
            for turn in range(self.interval // hold):
                if (row := (turn * hold + copy * hold // copies) % self.interval) < self.usable:
                    free[row] += 1
        slot, *others = {self.code[n].opcode.slot for n in members}
        rest = demands[slot] * self.chip.slots(slot) - len(members)
        if others or demands[unit] < demands[slot] or sum(free) + rest > sum(self.slots[slot].free):
            return _Rows(free), self.slots[slot]
        for row, count in enumerate(free):
            self.slots[slot].change(row, -count)
        return (_Rows(free),)

    def place(self, number: int, ready: int) -> int | None:
        """Reserves the first time from `ready` on that has room."""
        if not (needed := self.resources[number]):
            return self._place_matmul(number, ready)
        first, interval = needed[0], self.interval
        full = (first.full | needed[-1].full) >> ready % interval
        time = ready + (~full & full + 1).bit_length() - 1
        first.remaining -= 1
        is_far = first.remaining < _LAST_FEW and time > max(ready, first.frontier) + _NEARBY + self.holds[number]
        if is_far or time >= ready + interval:
            time = max(ready, first.frontier)
            time += interval - time % interval if time % interval >= self.usable else 0
            for slot, rows in self.slots.items():  # the row becomes two bundles
                rows.change(time, self.chip.slots(slot))
        for rows in needed:
            rows.change(time, -1)
        if time > first.frontier:
            first.frontier = time
        return time

    def delay(self, number: int, time: int, limit: int) -> int:
        """Moves a reservation to the last time up to `limit` that has room."""
        needed, top = self.resources[number], limit % self.interval + self.interval
        room = ~(needed[0].full | needed[-1].full) & (1 << top + 1) - 1
        later = limit - (top + 1 - room.bit_length()) if room else time
        # Its own row has room once it has left.
        later = max(later, limit - (limit - time) % self.interval)
        if later <= time:
            return time
        for rows in needed:
            rows.change(time, 1)
            rows.change(later, -1)
        return later

    def _place_matmul(self, number: int, ready: int) -> int | None:
        """Places a matmul. It may overlap the next a little, and leaves an unusable gap only if time is spare."""
        instruction, hold, interval = self.code[number], self.holds[number], self.interval
        unit, slot = unit_of(instruction, self.chip), self.slots[instruction.opcode.slot]
        busy, give, time = self.mxu_busy[unit], hold // 16, ready
        while time < ready + interval:
            row = time % interval
            ahead = busy >> row
            behind = row + interval - (busy & (1 << row + interval) - 1).bit_length()
            wasted = behind % hold if busy else 0
            if ahead & 1:
                time += _first_clear(ahead)
            elif ahead & (1 << hold - give) - 1:
                time += _first_clear(~ahead)
            elif wasted > self.mxu_slack[unit] + give:
                time += hold - wasted
            elif row >= self.usable or (slot.full >> row & 1 and (wasted < give or self.mxu_slack[unit] > wasted)):
                time += 1
            else:
                span = (1 << hold) - 1 << row
                span = (span | span >> interval) & (1 << interval) - 1
                self.mxu_busy[unit] |= span | span << interval
                self.mxu_slack[unit] = max(0, self.mxu_slack[unit] - wasted)
                slot.change(time, -1)
                return time
        return None
