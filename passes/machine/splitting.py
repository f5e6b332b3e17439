"""Splits spilled values into short pieces, which pass them on through a slot in memory or compute them again."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise

from ...analysis.basic_blocks import BasicBlock, Names
from ...support.shapes import round_up
from ...targets.chip import ROW_BYTES, Chip
from ...targets.instruction import Instruction, Register
from . import spill
from .liveness import LiveRegisters
from .loops import Loop
from .ranges import Home, live_ranges, registers_in

AROUND_LOOP, BLOCK, CLUSTER, INSTRUCTION = range(4)
"""The sizes of pieces, largest first. A piece that finds no register is cut to the next size."""
_CLUSTER_GAP = 16
"""Two uses that are at most this many instructions apart share a piece."""


class Splitter:
    def __init__(
        self, blocks: list[BasicBlock], live: LiveRegisters, loops: list[Loop], starts: dict[str, int], chip: Chip
    ) -> None:
        """Prepares to split values. `starts` says where the spill slots begin in each memory."""
        self.original, self.live, self.chip = blocks, live, chip
        self.ranges = live_ranges(blocks, live, registers_in(blocks))
        self.simple_loops = {loop.head for loop in loops if loop.head == loop.tail and loop.has_preheader}
        self.starts = {"vmem": round_up(starts["vmem"], ROW_BYTES), "smem": round_up(starts["smem"], 8)}
        self.sizes: dict[Register, dict[int, int]] = {}
        """The size of each spilled register's pieces, in the blocks where it is not the largest."""
        writes = Counter(i.result for block in blocks for i in block.instructions)
        self.constants = {
            i.result: i
            for block in blocks
            for i in block.instructions
            if i.result and i.result.file != "m" and writes[i.result] == 1 and not i.reads
            if i.opcode.is_pure
        }
        """The constants, which are recomputed rather than stored."""
        self.pieces: dict[Register, tuple[Register, int, int]] = {}
        """Maps each piece to its value, its block and its size."""
        self.tops, self.stores = dict(self.starts), 0
        self.first_users: dict[Register, int] = {}
        """The values that took a new slot in VMEM, with its size."""

    def can_cut(self, register: Register) -> bool:
        return self.pieces[register][2] < INSTRUCTION if register in self.pieces else register in self.ranges

    def cut(self, register: Register, crowded: Iterable[int] = ()) -> None:
        if register in self.pieces:
            value, block, size = self.pieces[register]
            self.sizes[value][block] = max(size + 1, self.sizes[value].get(block, 0))
        else:
            size = CLUSTER if len(self.ranges[register]) == 1 else BLOCK
            self.sizes[register] = dict.fromkeys(crowded, size)

    def rewrite(self) -> tuple[list[BasicBlock], list[list[bool]]]:
        """Returns the code with all the splits so far, and marks for the instructions that are spill code."""
        self.names, self.pieces, self.stores = Names(self.original), {}, 0
        self.slots = self._assign_slots()
        self.before: list[dict[int, list[Instruction]]] = [defaultdict(list) for _ in self.original]
        self.after: list[dict[int, list[Instruction]]] = [defaultdict(list) for _ in self.original]
        renames = [self._split_block(number) for number in range(len(self.original))]
        blocks, added = [], []
        for block, before, after, renamed in zip(self.original, self.before, self.after, renames):
            marked = [(new, True) for new in after.get(-1, ())]
            for place, instruction in enumerate(block.instructions):
                if names := renamed.get(place):
                    instruction = instruction.renamed(names)
                marked += [(new, True) for new in before.get(place, ())]
                marked += [(instruction, False), *((new, True) for new in after.get(place, ()))]
            marked += [(new, True) for new in before.get(len(block.instructions), ())]
            cycles = block.cycles if len(marked) == len(block.instructions) else None
            blocks.append(BasicBlock(block.label, [instruction for instruction, _ in marked], cycles))
            added.append([mark for _, mark in marked])
        return blocks, added

    def unread_constants(self, blocks: list[BasicBlock]) -> set[Register]:
        """Returns the pieces of constants that the rewritten code writes but never reads."""
        read = {register for block in blocks for instruction in block.instructions for register in instruction.reads}
        return {piece for piece, (value, *_) in self.pieces.items() if value in self.constants} - read

    def _assign_slots(self) -> dict[Register, int]:
        """Gives each spilled value a slot. Values that are never live together share one."""
        self.tops, self.first_users, slots = dict(self.starts), {}, {}
        homes: dict[tuple[str, int], list[tuple[int, Home]]] = defaultdict(list)
        for register in sorted(self.sizes.keys() - self.constants.keys()):
            space, size = kind = spill.slot_of(register.file, self.chip)
            live = self.ranges[register]
            if (found := next((pair for pair in homes[kind] if pair[1].has_room(live)), None)) is None:
                homes[kind].append(found := (self.tops[space], Home()))
                self.tops[space] += size
                if space == "vmem":
                    self.first_users[register] = size
            slots[register] = found[0]
            found[1].add(register, live)
        return slots

    def _split_block(self, number: int) -> dict[int, dict[Register, Register]]:
        uses: dict[Register, list[int]] = defaultdict(list)
        for place, instruction in enumerate(self.original[number].instructions):
            for register in dict.fromkeys(instruction.registers):
                if register in self.sizes:
                    uses[register].append(place)
        renames: dict[int, dict[Register, Register]] = defaultdict(dict)
        for register, places in uses.items():
            size = self.sizes[register].get(number, AROUND_LOOP)
            if size == AROUND_LOOP and not self._can_stay_in_loop(register, number, places):
                size = BLOCK
            gap = {CLUSTER: _CLUSTER_GAP, INSTRUCTION: 0}.get(size, places[-1])
            cuts = [n for n in range(1, len(places)) if places[n] - places[n - 1] > gap]
            for start, end in pairwise([0, *cuts, len(places)]):
                piece = self.names.like(register)
                self.pieces[piece] = (register, number, size)
                self._connect(register, piece, number, places[start:end], size == AROUND_LOOP)
                for place in places[start:end]:
                    renames[place][register] = piece
        return renames

    def _can_stay_in_loop(self, register: Register, number: int, places: list[int]) -> bool:
        if number not in self.simple_loops or register not in self.live.entering[number]:
            return False
        has_own_exit = number + 1 < len(self.original) and not self.original[number + 1].label
        return has_own_exit or all(self.original[number].instructions[place].result != register for place in places)

    def _connect(self, register: Register, piece: Register, number: int, places: list[int], around: bool) -> None:
        """Loads the piece if it starts with the old value, and stores it if another piece will need the new one."""
        code = self.original[number].instructions
        if around:
            preheader = self.original[number - 1]
            end = len(preheader.instructions) - (preheader.branch is not None)
            self.before[number - 1][end] += self._reload(register, piece)
        elif register in code[places[0]].reads:
            self.before[number][places[0]] += self._reload(register, piece)
        writes = [place for place in places if code[place].result == register]
        if not writes or register in self.constants:
            return
        if around and register in self.live.entering[number + 1]:
            self.after[number + 1][-1] += self._store(register, piece)
        elif not around and self.ranges[register][number] >> 2 * places[-1] + 1 & 3 == 3:
            self.after[number][writes[-1]] += self._store(register, piece)

    def _reload(self, register: Register, piece: Register) -> list[Instruction]:
        if constant := self.constants.get(register):
            return [Instruction(constant.opcode, constant.operands, piece, None, constant.location)]
        return spill.reload(piece, self.slots[register], self.chip, self.names.register)

    def _store(self, register: Register, piece: Register) -> list[Instruction]:
        code = spill.store(piece, self.slots[register], self.chip, self.names.register)
        self.stores += sum(instruction.opcode.is_store for instruction in code)
        return code
