"""Follows which original register's value each physical register and each spill slot holds."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise, product
from typing import NamedTuple

from ...analysis.basic_blocks import BasicBlock, block_name, successors
from ...support.errors import Error
from ...targets.chip import LANES, SUBLANES, VREG_BYTES, Chip
from ...targets.instruction import Address, Instruction, Register, check_for_chip
from ...targets.isa import Effect


class _Slot(NamedTuple):
    space: str
    offset: int


class _OriginalValue(NamedTuple):
    """The current value of an original register, or the rows at one place of a tile."""

    register: Register
    place: tuple[int, ...] = ()


_Home = Register | _Slot
_State = dict[Register, frozenset[tuple[_Home, _OriginalValue]]]
"""Where each original register is, on all paths that write it. One that no path has written is left out."""
_Step = tuple[Instruction | None, Instruction]
"""An instruction before and after allocation. For spill code the first is None."""

_SLOT_BYTES = {"vmem": VREG_BYTES, "smem": 8}
_CAN_HOLD = {"m": "m", "v": "vm", "s": "sp", "a": "a", "p": "p"}


def check_allocation(
    before: list[BasicBlock],
    after: list[BasicBlock],
    added: Sequence[Sequence[bool]],
    areas: dict[str, tuple[int, int]],
    chip: Chip,
) -> None:
    """Raises if an operand changed. `added` marks the spill code, and `areas` is the memory that it may use."""
    if [block.label for block in before] != [block.label for block in after]:
        raise Error("the blocks have changed")
    steps = [_paired(old, new, marks, chip) for old, new, marks in zip(before, after, added, strict=True)]
    _check_slots([new for block in steps for old, new in block if old is None], areas)
    constants = _constants(before)
    crossing, following = _read_across_blocks(before), successors(before)
    entering: dict[int, _State] = {0: {}} if before else {}
    pending = set(entering)
    while pending:
        pending.remove(number := min(pending))
        machine = _Machine(entering[number], chip)
        for old, new in steps[number]:
            if old is None and new.result and (equals := constants.get((new.opcode, new.operands, new.guard))):
                machine.recompute(new.result, equals)
            elif old is None:
                machine.move(new)
            elif missing := machine.missing(old, new):
                where = block_name(before[number], number)
                raise Error(f"'{new}' in {where} reads {missing[1]}, which does not hold {missing[0]}")
            else:
                machine.run(old, new)
        leaving = {register: frozenset(homes) for register, homes in machine.homes.items() if register in crossing}
        for other in following[number]:
            known = entering.get(other, {})
            met = known | {register: homes & known.get(register, homes) for register, homes in leaving.items()}
            if met != entering.get(other):
                entering[other] = met
                pending.add(other)


def _constants(blocks: list[BasicBlock]) -> dict[Hashable, list[Register]]:
    """Maps each computation from immediates alone to the registers that never hold anything else."""
    writers: dict[Register | None, list[Instruction]] = defaultdict(list)
    for block in blocks:
        for instruction in block.instructions:
            writers[instruction.result].append(instruction)
    found: dict[Hashable, list[Register]] = defaultdict(list)
    for register, (writer, *others) in writers.items():
        if register and register.file != "m" and not others and not writer.reads and not writer.opcode.space:
            found[writer.opcode, writer.operands, None].append(register)
    return found


def _form(instruction: Instruction, chip: Chip) -> Instruction:
    blanks = {r: Register(r.file, r.unit(chip) if r.file == "m" else 0) for r in instruction.registers}
    return instruction.renamed(blanks)


def _paired(before: BasicBlock, after: BasicBlock, added: Sequence[bool], chip: Chip) -> list[_Step]:
    if len(before.instructions) != added.count(False) or (added and added[-1] and before.branch):
        raise Error("a block has lost or gained an instruction")
    originals = iter(before.instructions)
    steps = [(None if mark else next(originals), new) for mark, new in zip(added, after.instructions, strict=True)]
    for old, new in steps:
        check_for_chip(new, chip)
        if any(register.virtual for register in new.registers):
            raise Error(f"'{new}' still has a virtual register")
        if old and _form(old, chip) != _form(new, chip):
            raise Error(f"'{old}' has become '{new}'")
    return steps


def _slot(access: Instruction) -> _Slot:
    address: Address = access.operands[access.opcode.effect is Effect.STORE]
    space = access.opcode.space or ""
    if address.base or address.index_register or (space == "vmem" and access.operands[-2:] != (1, SUBLANES)):
        raise Error(f"'{access}' does not reach one whole spill slot")
    return _Slot(space, address.offset)


def _check_slots(spill_code: list[Instruction], areas: dict[str, tuple[int, int]]) -> None:
    slots = {_slot(instruction) for instruction in spill_code if instruction.opcode.space}
    for space, (start, end) in areas.items():
        size, offsets = _SLOT_BYTES[space], sorted(slot.offset for slot in slots if slot.space == space)
        if any(high - low < size for low, high in pairwise([start - size, *offsets, end])):
            raise Error(f"the spill slots in {space} overlap each other, or leave {start}:{end}")


def _read_across_blocks(blocks: list[BasicBlock]) -> set[Register]:
    found: set[Register] = set()
    for block in blocks:
        written: set[Register | None] = set()
        for instruction in block.instructions:
            found.update(register for register in instruction.reads if register not in written)
            written.add(instruction.result)
    return found


class _Machine:
    def __init__(self, state: _State, chip: Chip) -> None:
        self.tile = list(product(range(0, chip.mxu_side, SUBLANES), range(0, chip.mxu_side, LANES)))
        self.homes = {register: set(homes) for register, homes in state.items()}
        self.held: dict[_Home, set[_OriginalValue]] = defaultdict(set)
        for homes in state.values():
            for home, piece in homes:
                self.held[home].add(piece)

    def _pieces(self, register: Register) -> set[_OriginalValue]:
        return {_OriginalValue(register, place) for place in (self.tile if register.file == "m" else [()])}

    def _put(self, home: _Home, pieces: Iterable[_OriginalValue]) -> None:
        new = {p for p in pieces if isinstance(home, _Slot) or p.register.file in _CAN_HOLD[home.file]}
        for piece in self.held[home] - new:
            self.homes[piece.register].remove((home, piece))
        for piece in new - self.held[home]:
            self.homes[piece.register].add((home, piece))
        self.held[home] = new

    def missing(self, old: Instruction, new: Instruction) -> tuple[Register, Register] | None:
        """An original operand, and the register that should hold it but does not."""
        for original, physical in zip(old.reads, new.reads):
            if original in self.homes and not self._pieces(original) <= self.held[physical]:
                return original, physical
        return None

    def run(self, old: Instruction, new: Instruction) -> None:
        if old.opcode.name == "call":
            for register in [home for home in self.held if isinstance(home, Register)]:
                self._put(register, ())
        if old.result and new.result:
            for home, piece in self.homes.get(old.result, ()):
                self.held[home].remove(piece)
            self.homes[old.result] = set()
            self._put(new.result, self._pieces(old.result))

    def recompute(self, home: Register, originals: list[Register]) -> None:
        self._put(home, [_OriginalValue(register) for register in originals if register in self.homes])

    def move(self, spill: Instruction) -> None:
        operands, result, held = spill.operands, spill.result, self.held
        match None if spill.guard else spill.opcode.name, result:
            case "vst" | "sst" | "ast", None:
                self._put(_slot(spill), held[operands[0]])
            case "vld" | "sld" | "ald", Register():
                self._put(result, held[_slot(spill)])
            case "ptos", Register():
                self._put(result, held[operands[0]])
            case "pne", Register() if operands[1] == 0:
                self._put(result, held[operands[0]])
            case "mclear", Register():
                self._put(result, ())
            case "mpop", Register():
                self._put(result, [piece for piece in held[operands[0]] if piece.place == operands[1:]])
            case "mpush", Register():
                kept = [piece for piece in held[result] if piece.place != operands[1:]]
                self._put(result, kept + [piece for piece in held[operands[0]] if piece.place == operands[1:]])
            case _:
                raise Error(f"'{spill}' is no spill code")
