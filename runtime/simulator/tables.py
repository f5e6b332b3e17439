"""Decoded machine code as flat integer tables, which is what the timing engine can read."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain, count, pairwise
from typing import Any, NamedTuple

import numpy as np

from ...support.shapes import Array
from ...targets.chip import LANES, Chip
from ...targets.instruction import Address, Instruction, Label, Register, arm_end, loop_end
from ...targets.isa import SLOTS, SPACES, Effect
from ...targets.operand_types import STREAMED_TYPES, registers_per_push
from ..assembler import bundle_text
from ..program import ENTRY, BundleChecker, Kernel, Trap
from . import engine

UNITS = ("eup", "xlu", "mxu")
_FILE_BASES = {file: 1 + 256 * place for place, file in enumerate("sapvm")}  # register 0 always holds zero


def register_id(register: Register | None) -> int:
    return _FILE_BASES[register.file] + register.number if register else 0


@lru_cache(16)
def timed_places(chip: Chip) -> Array:
    """Returns the entries of `Machine.times` that this chip uses."""
    files = {file: base + np.arange(chip.registers(file)) for file, base in _FILE_BASES.items()}
    tiles = (files["m"] + engine.REGISTERS * n for n in (1, 2))
    return np.concatenate([*files.values(), *tiles, 3 * engine.REGISTERS + np.arange(1 + chip.xlus + 2 * chip.mxus)])


def is_dynamic(operand: object) -> bool:
    """Whether the engine must tell the value engine this operand's value."""
    return type(operand) is Address or (type(operand) is Register and operand.file == "s")


class SourceLine(NamedTuple):
    """A line of a kernel that a user wrote."""

    kernel: str
    position: str
    scope: str
    flops: float
    """The useful flops that one matmul instruction of this line stands for."""


class Tables(NamedTuple):
    rows: Array
    """Each instruction is one row, whose columns are named in `engine`."""
    operands: Array
    """Each row is (register, constant, index, scale, traced), and means register + constant + index * scale."""
    reads: Array
    """The registers that instructions wait for."""
    instructions: list[Instruction]
    places: list[tuple[str, int]]
    """Each instruction's kernel, and the number of its bundle there."""
    entry: int
    lines: Sequence[SourceLine] = ()
    """The lines that the rows name. Number 0 stands for the code that the compiler wrote."""

    def in_kernel(self, index: int) -> tuple[str, int]:
        """The instruction's kernel, and its number there."""
        kernel = self.places[index][0]
        return kernel, index - self.places.index((kernel, 0))

    @property
    def main(self) -> range:
        return range(self.entry, self.rows[self.entry, engine.KERNEL_END])

    @property
    def sites(self) -> list[int]:
        """The row under which the engine counts the launches of each call in `main`."""
        rows = self.rows[self.main.start : self.main.stop]
        return rows[rows[:, engine.CODE] == engine.CALL, engine.SITE].tolist()

    def exits(self, loop: int) -> list[int]:
        """The instructions that leave the loop of `main` with this number."""
        return self._branches_to(loop_end(loop))

    def skips(self, branch: int, arm: int) -> list[int]:
        """The instructions that skip an arm of the branch of `main` with this number."""
        return self._branches_to(arm_end(branch, arm))

    def _branches_to(self, label: Label) -> list[int]:
        guarded = self.entry + np.flatnonzero(self.rows[self.main.start : self.main.stop, engine.GUARD])
        return [n for n in guarded.tolist() if self.instructions[n].target == label.name]

    def describe(self, index: int) -> str:
        kernel, bundle = self.places[index]
        return f"'{self.instructions[index]}' in bundle {bundle} of kernel '{kernel}'"


def build_tables(kernels: list[Kernel], chip: Chip) -> Tables:
    targets, place = {}, 0
    for kernel in kernels:
        targets[None, kernel.name] = place
        for item in kernel.items:
            if isinstance(item, Label):
                targets[kernel.name, item.name] = place
            else:
                place += len(item)
        last = kernel.items[-1] if kernel.items else None
        if not isinstance(last, list) or last[-1].falls_through:
            raise Trap(f"kernel '{kernel.name}' runs past its end; it needs a 'ret', a 'halt' or a 'jump' there")
    if (None, ENTRY) not in targets:
        raise Trap(f"there is no kernel '{ENTRY}' to start in")

    instructions, places, bundle_ends, operands, checker = [], [], [], [], BundleChecker(chip)
    for kernel in kernels:
        for number, bundle in enumerate(kernel.bundles):
            try:
                checker.check(bundle)
            except Trap as trap:
                raise Trap(
                    trap.message, notes=[f"bundle {number} of '{kernel.name}' is {bundle_text(bundle)}"]
                ) from None
            instructions += bundle
            places += [(kernel.name, number)] * len(bundle)
            bundle_ends += [len(instructions)] * len(bundle)
            for instruction in bundle:
                is_branch = instruction.opcode.is_branch
                operands += _linked(instruction, kernel.name, targets) if is_branch else instruction.operands
    awaited = [*map(_awaited, instructions)]
    rows = _table(instructions, map(_form, instructions), partial(_row, chip=chip))
    rows[:, engine.BUNDLE_END], rows[:, engine.SITE] = bundle_ends, np.cumsum(rows[:, engine.CODE] == engine.CALL)
    for first, end, lists in (
        (engine.OPERANDS, engine.OPERANDS_END, [instruction.operands for instruction in instructions]),
        (engine.READS, engine.READS_END, awaited),
    ):
        rows[:, end] = np.cumsum([*map(len, lists)])
        rows[1:, first] = rows[:-1, end]
    reads = [*chain.from_iterable(awaited)]
    arrays = rows, _table(operands, operands, _operand_row).reshape(-1, 5), _table(reads, reads, register_id)
    starts = [targets[None, kernel.name] for kernel in kernels]
    for kernel, (start, end) in zip(kernels, pairwise([*starts, len(rows)])):
        rows[start:end, engine.COMMUNICATES] = kernel.communicates
        _mark_loops(rows[start:end], arrays[1], start)
    return Tables(*arrays, instructions, places, targets[None, ENTRY])


def _table(items: Sequence[Any], keys: Iterable[Hashable], row_of: Callable[[Any], Any]) -> Array:
    """Gives each item its row, which is worked out only for the first item with each key."""
    firsts: dict[Hashable, int] = {}
    alike = [*map(firsts.setdefault, keys, count())]
    distinct = np.array([row_of(items[first]) for first in firsts.values()], np.int64)
    return distinct[np.searchsorted([*firsts.values()], alike)]


def _form(instruction: Instruction) -> Hashable:
    """All that `_row` depends on."""
    opcode = instruction.opcode
    reads_operands = opcode.unit == "mxu" or opcode.is_fifo or opcode.name in ("dma", "rdma", "forget")
    return opcode.name, instruction.result, instruction.guard, reads_operands and instruction.operands


def _linked(branch: Instruction, kernel: str, targets: Mapping[tuple[str | None, str], int]) -> list[Any]:
    """The branch's operands, with the number of an instruction for each label."""
    scope = None if branch.opcode.name == "call" else kernel
    try:
        return [targets[scope, operand.name] if type(operand) is Label else operand for operand in branch.operands]
    except KeyError:
        raise Trap(f"'{branch}' in kernel '{kernel}' has nowhere to go") from None


def _mark_loops(rows: Array, operands: Array, start: int) -> None:
    """Marks a kernel's outermost loops that do nothing which another core or a copy could notice.

    The code after the kernel's `ret` is marked ASIDE: a loop that branches there has not ended."""
    codes, ends = rows[:, engine.CODE], rows[:, engine.BUNDLE_END]
    noticed = ((codes >= engine.LEAVE) & (codes <= engine.HALT)) | ((codes >= engine.DMA) & (codes < engine.VALUE_ONLY))
    rows[:, engine.ASIDE] = np.logical_or.accumulate(codes == engine.RET) & ~np.isin(ends, ends[noticed])
    rows[:, engine.KERNEL_END] = start + len(rows)
    before, head = np.r_[0, np.cumsum(noticed)], len(rows)
    for jump in np.flatnonzero(codes == engine.JUMP)[::-1].tolist():
        target = operands[rows[jump, engine.OPERANDS], 1] - start
        if 0 <= target <= jump < head and before[target] == before[jump]:
            rows[target, engine.LOOP_END], head = start + jump + 1, target


def _awaited(instruction: Instruction) -> tuple[Register, ...]:
    """Returns the registers to wait for, except a tile that is added to, for which the engine has its own rule."""
    adds_to_tile = instruction.opcode.result == "m" and (instruction.opcode.updates or instruction.guard)
    return instruction.reads[:-1] if adds_to_tile else instruction.reads


def _operand_row(operand: Register | Address | int) -> tuple[int, int, int, int, int]:
    if isinstance(operand, Address):
        return register_id(operand.base), operand.offset, register_id(operand.index_register), operand.scale, 1
    return (0, operand, 0, 0, 0) if isinstance(operand, int) else (register_id(operand), 0, 0, 0, is_dynamic(operand))


def _use_of_fifo(instruction: Instruction, chip: Chip) -> tuple[int, int]:
    """Returns the instruction's role, with the results of a stream or the cycles of a latch."""
    if (streamed := STREAMED_TYPES.get(instruction.opcode.name)) is not None:
        return engine.STREAMS, registers_per_push(streamed) * chip.mxu_side // LANES
    return (engine.TAKES, 0) if instruction.result else (engine.LATCHES, instruction.latch_cycles(chip))


def _row(instruction: Instruction, chip: Chip) -> list[int]:
    opcode, result = instruction.opcode, instruction.result
    row = [0] * engine.COLUMNS
    row[engine.CODE] = engine.CODES.get(opcode.name, engine.VALUE_ONLY)
    row[engine.RESULT], row[engine.GUARD] = register_id(result), register_id(instruction.guard)
    row[engine.LATENCY], row[engine.HOLD] = instruction.latency(chip), instruction.unit_cycles(chip)
    if result and result.file == "m":
        row[engine.TILE] = (
            engine.FILLS_TILE if not opcode.unit else engine.ADDS_TO_TILE if opcode.updates else engine.SETS_TILE
        )
    row[engine.SLOT] = SLOTS.index(opcode.slot)
    row[engine.UNIT_KIND] = UNITS.index(opcode.unit) if opcode.unit else 0
    if opcode.effect is Effect.FIFO:
        row[engine.FIFO], row[engine.UNIT] = instruction.mxu(chip), 1 + chip.xlus + instruction.mxu(chip)
        row[engine.FIFO_ROLE], row[engine.AMOUNT_QUEUED] = _use_of_fifo(instruction, chip)
    elif opcode.unit:
        first = {"eup": 0, "xlu": 1, "mxu": 1 + chip.xlus + (result.unit(chip) if result else 0)}[opcode.unit]
        row[engine.UNIT], row[engine.UNIT_END] = first, first + (chip.xlus if opcode.unit == "xlu" else 1)
    if opcode.name == "forget":
        row[engine.SOURCE] = SPACES.index(instruction.operands[0].space)
    if opcode.name in ("dma", "rdma"):
        row[engine.SOURCE], row[engine.DESTINATION] = (
            SPACES.index(operand.space) for operand in instruction.operands if type(operand) is Address
        )
    return row
