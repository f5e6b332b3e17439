"""One attempt to give every virtual register a physical one. What cannot have one is reported, cheapest first."""

import math
from bisect import bisect, bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection

from ...analysis.basic_blocks import BasicBlock, written_once
from ...support.errors import Error
from ...targets.chip import Chip
from ...targets.instruction import Pool, Register
from .liveness import LiveRegisters, pool_size
from .ranges import (
    ENDLESS,
    Home,
    Range,
    fill_holes,
    fill_holes_backwards,
    length_of,
    live_ranges,
    registers_in,
    start_of,
)


class Colouring:
    """Assigns values that span blocks or are written again first, each to the lowest register with room.

    Most values are brief: they are written once, and die in the same block. They fill the holes that are left, block
    by block. Only where that fails do they get live ranges, and compete with the others."""

    def __init__(
        self,
        blocks: list[BasicBlock],
        live: LiveRegisters,
        chip: Chip,
        cost_of: Callable[[Register], float],
        only: str = "",
    ) -> None:
        """`cost_of` gives the cycles that spilling a register would cost. `only` names the one file to colour."""
        self.blocks, self.chip, self.cost_of = blocks, chip, cost_of
        self.assigned: dict[Register, Register] = {}
        self.spilled: dict[Register, set[int]] = defaultdict(set)
        """The registers to spill, each with the blocks in which it was in the way."""
        self.stalling: set[int] = set()
        """Blocks in which a tile is written again while a matmul still holds it."""
        self._pools: dict[Pool, list[tuple[Register, Home]]] = {}
        self._turns: dict[Pool, int] = defaultdict(int)
        self._homes: dict[Register, Home] = {}
        self._held: dict[Register, Home] = defaultdict(Home)
        self._partners, self._holds = self._copies_and_holds()
        crossing, registers = set[Register]().union(*live.entering), registers_in(blocks)
        self._fixed = {register for register in registers if not register.virtual}
        wanted = {register for register in registers if register.file == only} if only else registers
        brief = {register for register in written_once(blocks) & wanted if register.file != "m"}
        brief.difference_update(crossing, self._partners, self._fixed)
        self.ranges = ranges = live_ranges(blocks, live, wanted - brief - self._fixed)
        for register in sorted(ranges, key=lambda r: (r not in crossing, start_of(ranges[r]), r.pool, r.number)):
            self._assign(register, is_brief=False)
        if crowded := [register for number in range(len(blocks)) for register in self._fill_holes(number, brief)]:
            self.ranges |= live_ranges(blocks, live, set(crowded))
            for register in crowded:
                self._assign(register, is_brief=True)

    def _fill_holes(self, number: int, brief: set[Register]) -> list[Register]:
        """Assigns the block's brief values. Returns those of the files that had no room, which stay unassigned."""
        block, crowded = self.blocks[number], list[Register]()
        last_reads = {register: place for place, i in enumerate(block.instructions) for register in i.reads}
        lives: dict[str, list[tuple[Register, int, int]]] = defaultdict(list)
        for place, instruction in enumerate(block.instructions):
            if (result := instruction.result) in brief:
                end = last_reads.get(result) or _after_bundle(block, place)
                lives[result.file].append((result, place, end))
        for file, values in lives.items():
            holes = [(*hole, physical) for physical, home in self._pool(file) for hole in home.holes(number)]
            # A block that is still to be scheduled gains by taking many registers in turn.
            chosen = None if block.cycles else fill_holes([hole for hole in holes if hole[1] == ENDLESS], values)
            if (chosen := chosen or fill_holes(holes, values) or fill_holes_backwards(holes, values)) is None:
                crowded += [register for register, _, _ in values]
            else:
                self.assigned |= chosen
        return crowded

    def _copies_and_holds(self) -> tuple[dict[Register, list[Register]], dict[Register, Range]]:
        """Returns each register's copy partners, and for each tile how long the matmuls that read it run."""
        partners: dict[Register, list[Register]] = defaultdict(list)
        holds: dict[Register, Range] = defaultdict(dict)
        for number, block in enumerate(self.blocks):
            is_wanted = any(opcode.name in ("vmov", "smov") or opcode.result == "m" for opcode in block.opcodes)
            for place, instruction in enumerate(block.instructions if is_wanted else ()):
                if instruction.opcode.name in ("vmov", "smov") and instruction.result and instruction.reads:
                    partners[instruction.result].append(instruction.reads[0])
                    partners[instruction.reads[0]].append(instruction.result)
                elif instruction.opcode.unit == "mxu" and instruction.result and block.cycles:
                    end = block.cycles[place] + instruction.unit_cycles(self.chip)
                    mask = (1 << 2 * bisect_left(block.cycles, end)) - (1 << 2 * place)
                    if block.is_loop:
                        mask |= (
                            1 << 2 * bisect_left(block.cycles, end - block.cycles[-1] - self.chip.branch_cycles)
                        ) - 1
                    for tile in instruction.operands[:2]:
                        holds[tile][number] = holds[tile].get(number, 0) | mask
        return partners, holds

    def _pool(self, pool: Pool) -> list[tuple[Register, Home]]:
        if pool not in self._pools:
            if (unit := int(pool.partition(".")[2] or 0)) >= self.chip.mxus:
                raise Error(f"{self.chip.name} has no matrix unit {unit}")
            size = pool_size(pool, self.chip)
            registers = (Register(pool[0], unit * size + n) for n in range(size))
            self._pools[pool] = [(register, Home()) for register in registers if register not in self._fixed]
            self._homes.update(self._pools[pool])
        return self._pools[pool]

    def _assign(self, register: Register, is_brief: bool) -> None:
        live = self.ranges[register]
        if chosen := self._free(register, live, is_brief) or self._evict_for(register, live):
            self.assigned[register] = chosen
            self._homes[chosen].add(register, live)

    def _free(self, register: Register, live: Range, is_brief: bool) -> Register | None:
        homes = self._pool(register.pool)
        for partner in self._partners.get(register, ()):
            hint = self.assigned.get(partner)
            if hint and hint.file == register.file and self._homes[hint].has_room(live):
                return hint
        places = (n for n, (_, home) in enumerate(homes) if home.has_room(live))
        if register.file == "m":
            held = self._holds.get(register, {})
            whole = {block: mask | held.get(block, 0) for block, mask in live.items()}
            turn = self._turns[register.pool] * (len(live) == 1)  # in turn, so that a push need not wait for a latch
            overlaps = {n: self._held[homes[n][0]].overlap(whole) for n in places}
            place = min(overlaps, key=lambda n: (overlaps[n], (n - turn) % len(homes)), default=None)
            if place is not None:
                self._turns[register.pool] = place + 1
                self.stalling.update(block for _, block in self._held[homes[place][0]].in_the_way(whole))
                self._held[homes[place][0]].add(register, whole)
        elif is_brief:
            ((block, mask),) = list(live.items())[:1]
            place = min(places, key=lambda n: homes[n][1].room_after(block, mask), default=None)
        else:
            place = next(places, None)
        return None if place is None else homes[place][0]

    def _worth(self, registers: Collection[Register]) -> float:
        """Returns the worth of keeping these in registers. Long ranges that are seldom used are worth the least."""
        return sum(self.cost_of(register) / length_of(self.ranges[register]) for register in registers)

    def _evict_for(self, register: Register, live: Range) -> Register | None:
        choices = [(physical, list(home.in_the_way(live))) for physical, home in self._pool(register.pool)]
        worths = [self._worth(dict(tenants)) for _, tenants in choices]
        least = min(worths, default=math.inf)
        if least >= (own := self._worth([register])):
            if own == math.inf:
                raise Error(f"one instruction needs more '{register.file}' registers than are free")
            crowds = [block for _, tenants in choices for block in {block for _, block in tenants}]
            most = max(map(crowds.count, live))
            self.spilled[register].update(block for block in live if crowds.count(block) == most)
            return None
        physical, tenants = choices[worths.index(least)]
        for tenant, block in tenants:
            self.spilled[tenant].add(block)
            if self.assigned.pop(tenant, None):
                self._homes[physical].remove(tenant, self.ranges[tenant])
        return physical


def _after_bundle(block: BasicBlock, place: int) -> int:
    """Nothing else in its bundle may write the register of an unread result."""
    return bisect(block.cycles, block.cycles[place]) if block.cycles else place + 1
