"""Live ranges with holes, as bit masks, and packing them into registers or spill slots."""

from bisect import bisect, bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Set
from heapq import heappop, heappush
from operator import itemgetter

from ...analysis.basic_blocks import BasicBlock
from ...targets.instruction import Register
from .liveness import LiveRegisters

Range = dict[int, int]
"""A bit mask for each block in which a value is live. Instruction `n` reads at bit `2n` and writes at `2n + 1`."""
ENDLESS = 1 << 29


def live_ranges(blocks: list[BasicBlock], live: LiveRegisters, wanted: Set[Register]) -> dict[Register, Range]:
    ranges: dict[Register, Range] = defaultdict(dict)
    for number, (block, leaving) in enumerate(zip(blocks, live.leaving)):
        bit = 2 * len(block.instructions)
        until = dict.fromkeys(leaving & wanted, bit)
        for instruction in reversed(block.instructions):
            bit -= 2
            if (result := instruction.result) and result in wanted:
                masks = ranges[result]
                if (last := until.pop(result, None)) is None:  # nothing else in its bundle may write the register
                    last = 2 * bisect(block.cycles, block.cycles[bit // 2]) - 1 if block.cycles else bit + 1
                masks[number] = masks.get(number, 0) | (2 << last) - (2 << bit)
            for register in instruction.reads:
                if register in wanted and register not in until:
                    until[register] = bit
        for register, last in until.items():
            ranges[register][number] = ranges[register].get(number, 0) | (2 << last) - 1
    return ranges


def registers_in(blocks: list[BasicBlock]) -> set[Register]:
    return set[Register]().union(*(block.inputs for block in blocks), *(block.writes for block in blocks))


def start_of(live: Range) -> tuple[int, int]:
    block = min(live)
    return block, (live[block] & -live[block]).bit_length()


def length_of(live: Range) -> int:
    return sum(mask.bit_count() for mask in live.values())


class Home:
    """A register or a spill slot, with the values that it holds in turn."""

    def __init__(self) -> None:
        self.taken: dict[int, int] = defaultdict(int)
        self.tenants: dict[int, dict[Register, int]] = defaultdict(dict)

    def has_room(self, live: Range) -> bool:
        for block, mask in live.items():  # noqa: SIM110 - the allocator's innermost loop
            if self.taken[block] & mask:
                return False
        return True

    def overlap(self, live: Range) -> int:
        return sum((self.taken[block] & mask).bit_count() for block, mask in live.items())

    def in_the_way(self, live: Range) -> Iterable[tuple[Register, int]]:
        """Yields the values that overlap the range, each with a block in which it does."""
        for block, mask in live.items():
            if self.taken[block] & mask:
                yield from ((tenant, block) for tenant, theirs in self.tenants[block].items() if theirs & mask)

    def room_after(self, block: int, mask: int) -> int:
        """Returns the number of free bits after the mask in this block, or a huge number if all are free."""
        later = self.taken[block] >> mask.bit_length()
        return (later & -later).bit_length() or ENDLESS

    def holes(self, block: int) -> list[tuple[int, int]]:
        """Returns for each free stretch of a block the first instruction that may write, and the last that may read."""
        taken, bit, found = self.taken.get(block, 0), 0, []
        while taken:
            if free := (taken & -taken).bit_length() - 1:
                found.append((bit // 2, (bit + free - 1) // 2))
            filled = taken | taken - 1
            passed = (~filled & filled + 1).bit_length() - 1
            taken, bit = taken >> passed, bit + passed
        return [*found, (bit // 2, ENDLESS)]

    def add(self, register: Register, live: Range) -> None:
        for block, mask in live.items():
            self.taken[block] |= mask
            self.tenants[block][register] = mask

    def remove(self, register: Register, live: Range) -> None:
        for block in live:
            self.taken[block] &= ~self.tenants[block].pop(register)


def fill_holes(
    holes: list[tuple[int, int, Register]], values: list[tuple[Register, int, int]]
) -> dict[Register, Register] | None:
    """Packs values, given in order with their first and last instruction, into the holes of physical registers.

    Each takes the hole that ends soonest, and among those the one that has been free for longest, which leaves a later
    scheduler the fewest false dependences. Returns None if a value finds no room."""
    count, chosen = len(holes), dict[Register, Register]()
    # A hole's number is the remainder of its key. Keys order closed holes by their start, and open ones by their end.
    closed = sorted([start * count + number for number, (start, _, _) in enumerate(holes)])
    span, opened = (values[-1][1] + 1) * count, list[int]()
    for register, first, last in values:
        while closed and closed[0] < (first + 1) * count:
            key = heappop(closed)
            insort(opened, holes[key % count][1] * span + key)
        if (place := bisect_left(opened, last * span)) == len(opened):
            return None
        number = opened.pop(place) % count
        chosen[register] = holes[number][2]
        heappush(closed, last * count + number)
    return chosen


def fill_holes_backwards(
    holes: list[tuple[int, int, Register]], values: list[tuple[Register, int, int]]
) -> dict[Register, Register] | None:
    """Packs from the block's end. That cannot fail for lack of foresight if all holes start with the block."""
    end = max(last for _, _, last in values)
    mirrored = sorted([(register, end - last, end - first) for register, first, last in values], key=itemgetter(1))
    return fill_holes([(max(end - stop, 0), end - start, home) for start, stop, home in holes if start < end], mirrored)
