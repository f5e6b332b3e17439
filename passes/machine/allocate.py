import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...analysis.basic_blocks import BasicBlock, codes_of, read_blocks, write_blocks
from ...analysis.vmem import check_vmem
from ...dialects import tpu, xla
from ...dialects.locations import authors_position, blaming, error_at
from ...targets.chip import Chip
from ...targets.instruction import Instruction, Register
from ..checkers.registers import check_allocation
from ..remarks import remark, wanted
from .colouring import Colouring
from .liveness import liveness
from .loops import find_loops, frequencies
from .splitting import Splitter

_RECOMPUTING = 0.25
"""The cost of computing a constant again, relative to a reload."""


@dataclass(frozen=True)
class AllocateRegisters(ModulePass):
    """Packs live ranges, with their holes, into the five register files; each matrix unit's tiles are a file.

    When a file runs out, the values with the fewest uses for their length are split, uses counting as often as
    their loops run: around loops first, then into blocks, clusters of uses and single instructions. So is whatever
    lives across a call. Constants are computed again, spill slots are shared, and a copy whose two sides get one
    register is dropped. A block that needs no spill code keeps its bundles. `check` has an independent checker
    confirm that every instruction still reads the same values.
    """

    name = "tpu-allocate-registers"
    check: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        chip = tpu.target_of(op).chip
        for code in codes_of(op):
            _Allocator(code, chip).run(self.check)
            if code.smem[0] > code.smem[1]:
                raise error_at(code, f"the spills of @{code.symbol} do not fit in its part of SMEM")
            check_vmem(code, tpu.target_of(op))


class _Allocator:
    def __init__(self, code: tpu.CodeOp, chip: Chip) -> None:
        self.code, self.chip = code, chip
        self.original = self.blocks = read_blocks(code, cycles=True)
        self.original_live = self.live = liveness(self.blocks)
        self.added = [[False] * len(block.instructions) for block in self.blocks]
        """Which instructions are spill code."""
        self.uses: Counter[Register] | None = None

    @cached_property
    def splitter(self) -> Splitter:
        starts = {"vmem": self.code.vmem[0], "smem": self.code.smem[0]}
        return Splitter(self.original, self.original_live, find_loops(self.original), starts, self.chip)

    @cached_property
    def weights(self) -> list[int]:
        return frequencies(self.original, find_loops(self.original))

    def run(self, check: bool) -> None:
        with blaming(self.code):
            colouring = self._colour()
        physical = colouring.assigned
        blocks = [
            BasicBlock(block.label, [i.renamed(physical) for i in block.instructions], block.cycles)
            for block in self.blocks
        ]
        if check:
            self._check(blocks)
        unread = set[Register]() if self.blocks is self.original else self.splitter.unread_constants(self.blocks)
        for number, (virtual, block) in enumerate(zip(self.blocks, blocks)):
            if number in colouring.stalling and not block.is_loop:
                block.cycles = None
            self._drop_needless(virtual, block, unread)
        write_blocks(self.code, blocks)
        if self.blocks is not self.original:
            self._record_spills()

    def _colour(self) -> Colouring:
        calls = [n for n, block in enumerate(self.blocks) if block.branch and block.branch.opcode.name == "call"]
        spilled = {r: set[int]() for number in calls for r in self.live.leaving[number] if r.virtual}
        while True:
            if spilled:
                for register in sorted(spilled):
                    self.splitter.cut(register, spilled[register])
                self.blocks, self.added = self.splitter.rewrite()
                self.live, self.uses = liveness(self.blocks), None
            colouring = Colouring(self.blocks, self.live, self.chip, self._cost_of)
            if not colouring.spilled:
                return colouring
            spilled = colouring.spilled

    def _cost_of(self, register: Register) -> float:
        if not self.splitter.can_cut(register):
            return math.inf
        if self.uses is None:
            self.uses = Counter()
            for block, weight in zip(self.blocks, self.weights):
                for instruction in block.instructions:
                    for used in instruction.registers:
                        self.uses[used] += weight
        return self.uses[register] * (_RECOMPUTING if register in self.splitter.constants else 1)

    def _drop_needless(self, virtual: BasicBlock, block: BasicBlock, unread: set[Register]) -> None:
        """Drops copies of a register to itself, and constants that are now computed where they are used."""

        def is_needed(old: Instruction, new: Instruction) -> bool:
            if new.opcode.name in ("vmov", "smov") and new.operands[0] == new.result:
                return False
            return old.result not in unread

        if not unread and not [i for i in block.instructions if i.result in i.reads and i.opcode.name[1:] == "mov"]:
            return
        kept = [n for n, pair in enumerate(zip(virtual.instructions, block.instructions)) if is_needed(*pair)]
        if len(kept) < len(block.instructions):
            block.instructions = [block.instructions[n] for n in kept]
            block.cycles = block.cycles and [block.cycles[n] for n in kept]

    def _record_spills(self) -> None:
        code, splitter = self.code, self.splitter
        recomputed = len(splitter.sizes.keys() & splitter.constants.keys())
        executed = sum(weight * sum(marks) for weight, marks in zip(self.weights, self.added))
        figures = f"{len(splitter.sizes) - recomputed} values spilled and {recomputed} constants computed again"
        remark(code, "note", f"@{code.symbol}: {figures}, with {executed} more instructions in each launch")
        for label, count in self._spills_in_innermost_loops().items() if wanted() else ():
            remark(code, "missed", f"@{code.symbol}: loop @{label} spills or reloads {count} vectors in each trip")
        if splitter.stores:
            for space, top in splitter.tops.items():
                code.properties[space] = xla.FieldAttr((top, getattr(code, space)[1]))
            code.properties["spills"] = xla.FieldAttr(code.spills + splitter.stores)
            if code.authored:
                code.properties["contents"] = xla.FieldAttr((*code.contents, *self._spills_by_line()))

    def _spills_by_line(self) -> list[tuple[int, str, str]]:
        """Charges each slot in VMEM to the line that computes the first value in it."""
        locations = {i.result: i.location for block in self.original for i in block.instructions if i.location}
        sizes = Counter[str]()
        for register, size in self.splitter.first_users.items():
            sizes[str(authors_position(locations.get(register, self.code.location)) or "")] += size
        return [(size, "spilled registers", line) for line, size in sizes.most_common()]

    def _spills_in_innermost_loops(self) -> dict[str | None, int]:
        loops, counts = find_loops(self.original), dict[str | None, int]()
        heads = {loop.head for loop in loops}
        for span in (range(loop.head, loop.tail + 1) for loop in loops):
            code = (i for n in span for i, is_added in zip(self.blocks[n].instructions, self.added[n]) if is_added)
            if heads.isdisjoint(span[1:]) and (count := sum(i.opcode.name in ("vld", "vst") for i in code)):
                counts[self.blocks[span.start].label] = count
        return counts

    def _check(self, blocks: list[BasicBlock]) -> None:
        areas = {space: (getattr(self.code, space)[0], top) for space, top in self.splitter.tops.items()}
        with blaming(self.code, f"the registers of @{self.code.symbol} are wrong: "):
            check_allocation(self.original, blocks, self.added, areas, self.chip)
