"""Instructions and their operands, and how they are written."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import total_ordering
from itertools import chain, starmap
from typing import Any, NamedTuple

import numpy as np

from ..support.errors import Error
from ..support.shapes import F32, ceil_div
from ..support.wording import count_text
from .chip import LANES, SUBLANES, Chip
from .isa import OPERAND_KINDS, PACKED_OPS, Opcode
from .operand_types import PUSHED_TYPES, STREAMED_TYPES, matmul_rate, registers_per_push, streaming_rate, takes

Pool = str
"""The registers among which allocation chooses: a file, or the tiles of one matrix unit, as in `v` and `m.1`."""


@total_ordering
class Register:
    """An immutable register. Equal registers are one object, which makes them quick keys."""

    __slots__ = ("_fields", "file", "mxu", "number", "pool", "virtual")
    file: str
    number: int
    virtual: bool
    mxu: int
    """The matrix unit that a virtual `m` register must belong to."""
    pool: Pool

    def __new__(cls, file: str, number: int, virtual: bool = False, mxu: int = 0) -> "Register":
        if (register := _REGISTERS.get(fields := (file, number, virtual, mxu))) is None:
            register = object.__new__(cls)
            register.file, register.number, register.virtual, register.mxu = register._fields = fields
            register.pool = f"{file}.{mxu}" if mxu else file
            register = _REGISTERS.setdefault(fields, register)
        return register

    def __reduce__(self) -> tuple[Any, ...]:
        return Register, self._fields

    def __lt__(self, other: "Register") -> bool:
        return self._fields < other._fields

    def __repr__(self) -> str:
        return f"Register{self._fields}"

    def unit(self, chip: Chip) -> int:
        """The matrix unit that owns this `m` register."""
        return self.mxu if self.virtual else self.number // chip.tiles_per_mxu

    def __str__(self) -> str:
        return f"{'%' * self.virtual}{self.file}{self.number}" + (f".{self.mxu}" if self.mxu else "")


_REGISTERS: dict[tuple[str, int, bool, int], Register] = {}


class Address(NamedTuple):
    """The byte address `base + offset + index * scale`."""

    offset: int = 0
    base: Register | None = None
    index_register: Register | None = None
    scale: int = 1
    space: str | None = None
    within: tuple[int, int] | None = None
    """A promise to the scheduler: the access stays inside this range of bytes."""

    def __str__(self) -> str:
        parts = [str(self.base)] if self.base else []
        if self.offset or not (self.base or self.index_register):
            parts.append(str(self.offset))
        if self.index_register:
            parts.append(f"{self.index_register}*{self.scale}")
        within = f" in {self.within[0]}:{self.within[1]}" if self.within else ""
        return f"{self.space or ''}[{'+'.join(parts).replace('+-', '-')}{within}]"


class Label(NamedTuple):
    name: str

    def __str__(self) -> str:
        return f"@{self.name}"


def loop_end(loop: int) -> Label:
    """Returns the label by which an estimate finds a loop of `main`. Loops are numbered in the order of the text."""
    return Label(f"loop{loop}.end")


def arm_end(branch: int, arm: int) -> Label:
    """Returns the label by which an estimate finds an arm of a branch in `main`. The last arm has none."""
    return Label(f"branch{branch}.after{arm}")


Operand = Register | Address | Label | int
"""An immediate is an int; for a float it is the bit pattern, signed."""


def float_bits(value: float) -> int:
    with np.errstate(over="ignore"):
        return int(np.float32(value).view(np.int32))


def wrap32(value: int) -> int:
    return (value + (1 << 31) & 0xFFFFFFFF) - (1 << 31)


@dataclass(slots=True, init=False)
class Instruction:
    """A machine instruction, treated as immutable. Machine code is not SSA, so a register may be written often."""

    opcode: Opcode
    operands: tuple[Any, ...]
    result: Register | None
    guard: Register | None
    """A predicate register; the instruction does nothing unless it holds."""
    location: Any = field(compare=False, repr=False)
    """The location of the op that the instruction implements. Only reports read it, and text does not keep it."""
    reads: tuple[Register, ...] = field(init=False, compare=False)

    def __init__(
        self,
        opcode: Opcode,
        operands: tuple[Any, ...] = (),
        result: Register | None = None,
        guard: Register | None = None,
        location: Any = None,
    ) -> None:
        reads: tuple[Register, ...] = ()
        for operand in operands:
            if type(operand) is Register:
                reads += (operand,)
            elif type(operand) is Address:
                if operand.base:
                    reads += (operand.base,)
                if operand.index_register:
                    reads += (operand.index_register,)
        if guard:
            reads += (guard,)
        if result and (opcode.updates or guard):
            reads += (result,)
        self.opcode = opcode
        self.operands = operands
        self.result = result
        self.guard = guard
        self.location = location
        self.reads = reads

    @property
    def registers(self) -> tuple[Register, ...]:
        return (*self.reads, self.result) if self.result else self.reads

    @property
    def target(self) -> str | None:
        """The label that this instruction may branch to, within its kernel."""
        return self.operands[0].name if self.opcode.name in ("jump", "leave") else None

    @property
    def falls_through(self) -> bool:
        return not self.opcode.is_branch or self.guard is not None or self.opcode.name == "call"

    def renamed(self, names: Mapping[Any, Register], deltas: Mapping[Any, int] | None = None) -> "Instruction":
        """Replaces the registers that have new names. Addresses move as if their registers held `deltas` more."""
        operands: list[Operand] = []
        reads: list[Register] = []
        for operand in self.operands:
            if type(operand) is Register:
                reads.append(operand := names.get(operand, operand))
            elif type(operand) is Address:
                offset, base, index, scale, space, within = operand
                if deltas:
                    offset += deltas.get(base, 0) + deltas.get(index, 0) * scale
                if base:
                    reads.append(base := names.get(base, base))
                if index:
                    reads.append(index := names.get(index, index))
                operand = tuple.__new__(Address, (offset, base, index, scale, space, within))
            operands.append(operand)
        opcode, result, guard = self.opcode, self.result and names.get(self.result, self.result), self.guard
        if guard or opcode.updates:
            return Instruction(opcode, tuple(operands), result, names.get(guard, guard), self.location)
        # Most instructions are renamed at least once, and `__init__` would search the operands a second time.
        new = object.__new__(Instruction)
        new.opcode = opcode
        new.operands = tuple(operands)
        new.result = result
        new.guard = None
        new.location = self.location
        new.reads = tuple(reads)
        return new

    def mxu(self, chip: Chip) -> int:
        """The matrix unit of a matmul, a latch, a stream or an `mnext`."""
        first = self.operands[0]
        return first if type(first) is int else first.unit(chip)

    def latch_cycles(self, chip: Chip) -> int:
        """Returns how long the weights of a matmul or a latch take to enter the unit."""
        return ceil_div(chip.mxu_latch_cycles << self.operands[-1], max(matmul_rate(chip, self.opcode.name), 1))

    def unit_cycles(self, chip: Chip) -> int:
        """Returns how many cycles the instruction holds its MXU, XLU or EUP."""
        if (streamed := STREAMED_TYPES.get(self.opcode.name)) is not None:
            rate = chip.mxu_rows_per_cycle * max(streaming_rate(chip, streamed), 1)
            return ceil_div(SUBLANES * registers_per_push(streamed), rate)
        if self.opcode.unit == "mxu":
            rate = max(matmul_rate(chip, self.opcode.name), 1)
            cycles = max(ceil_div(self.operands[2] // chip.mxu_rows_per_cycle, rate), self.latch_cycles(chip))
            return cycles if chip.mxu_accumulators else cycles + chip.mxu_latency  # the sums have nowhere else to wait
        return {"xlu": chip.xlu_cycles, "eup": chip.eup_cycles, None: 0}[self.opcode.unit]

    def latency(self, chip: Chip) -> int:
        """Cycles from issue until the result can be read."""
        streaming = self.unit_cycles(chip) if self.opcode.unit == "mxu" else 0
        return streaming + self.opcode.cycles_to_result(chip)

    def __str__(self) -> str:
        operands, defaults = self.operands, self.opcode.defaults
        group = 3 if self.opcode.name in ("dma", "rdma") else 1  # a DMA's dimensions come in threes
        while defaults and operands[-group:] == defaults[-group:]:
            operands, defaults = operands[:-group], defaults[:-group]
        text = self.opcode.name
        if operands:
            text += " " + ", ".join(map(_operand_text, operands, self.opcode.operands))
        if self.result:
            text += f" -> {self.result}"
        return f"{text} if {self.guard}" if self.guard else text


Bundle = Sequence[Instruction]


def _operand_text(operand: Operand, kind: str) -> str:
    if not isinstance(operand, int):
        return str(operand)
    if kind == "f":
        value = np.float32(struct.unpack("f", struct.pack("i", operand))[0])
        return f"#{value!s}" if np.isfinite(value) else f"#0x{operand & 0xFFFFFFFF:08X}"
    return f"#0x{operand & 0xFFFFFFFF:08X}" if kind == "x" and abs(operand) >= 1 << 20 else f"#{operand}"


_KINDS_OF_FILE = {"v": "vxf", "s": "ixf"}


def _fits(operand: Operand, kind: str) -> bool:
    if type(operand) is Register:
        return kind in _KINDS_OF_FILE.get(operand.file, operand.file)
    if type(operand) is Address:
        base, index = operand.base, operand.index_register
        registers_fit = (not base or base.file == "a") and (not index or index.file == "s")
        return registers_fit and kind == ("mem[]" if operand.space else "[]")
    return kind == "@" if type(operand) is Label else kind in "ixf#"


def check_form(instruction: Instruction) -> None:
    """Raises unless the operands are of the kinds that the table asks for."""
    opcode = instruction.opcode
    if len(instruction.operands) != len(opcode.operands):
        raise Error(f"'{opcode.name}' takes {len(opcode.operands)} operands, not {len(instruction.operands)}")
    if False in (fitting := [*map(_fits, instruction.operands, opcode.operands)]):
        place = fitting.index(False)
        raise Error(f"operand {place + 1} of '{opcode.name}' must be {OPERAND_KINDS[opcode.operands[place]]}")
    if (instruction.result and instruction.result.file) != opcode.result:
        wanted = f"a result in a '{opcode.result}' register" if opcode.result else "no result"
        raise Error(f"'{opcode.name}' has {wanted}")
    if instruction.guard and instruction.guard.file != "p":
        raise Error("a guard must be a predicate register")


def are_well_formed(instructions: list[Instruction]) -> bool:
    """Whether all would pass `check_form`. It looks at each distinct operand once."""
    operands, kinds = [i.operands for i in instructions], [i.opcode.operands for i in instructions]
    ends = {(i.opcode, i.result and i.result.file, i.guard) for i in instructions}
    return (
        [*map(len, operands)] == [*map(len, kinds)]
        and all(file == opcode.result and (not guard or guard.file == "p") for opcode, file, guard in ends)
        and all(starmap(_fits, set(zip(chain.from_iterable(operands), chain.from_iterable(kinds)))))
    )


def has_limits(opcode: Opcode) -> bool:
    """Whether `check_for_chip` asks more of the opcode's instructions than that their registers exist."""
    return opcode.name in PACKED_OPS or (not opcode.space and ("#" in opcode.operands or "m" in opcode.operands))


def check_for_chip(instruction: Instruction, chip: Chip) -> None:
    """Raises unless the chip has the registers, rows and strides that the instruction names."""
    for register in instruction.registers:
        owner_missing = register.file == "m" and register.unit(chip) >= chip.mxus
        if owner_missing or (not register.virtual and register.number >= chip.registers(register.file)):
            raise Error(f"{chip.name} has no register {register}")
    name, operands, side = instruction.opcode.name, instruction.operands, chip.mxu_side
    pushed, is_matmul, is_latch = PUSHED_TYPES.get(name), name.startswith("matmul"), name.startswith("mlatch")
    taken = STREAMED_TYPES.get(name, F32) if pushed is None else pushed
    if (taken != F32 and not takes(chip, taken)) or ((is_matmul or is_latch) and not matmul_rate(chip, name)):
        is_integer = name.split(".")[1][0] in "iu" and not chip.mxu_int8_rate
        raise Error(f"the matrix unit of {chip.name} " + ("takes no integers" if is_integer else f"has no '{name}'"))
    if instruction.opcode.is_fifo:
        if chip.mxu_accumulators:
            raise Error(f"the matrix units of {chip.name} have accumulators, and no FIFO for '{name}'")
        if instruction.mxu(chip) not in range(chip.mxus):
            raise Error(f"{chip.name} has no matrix unit {instruction.mxu(chip)}")
        if is_latch and operands[1] not in (0, 1):
            raise Error("the last operand of a latch is 0 or 1")
        if name in STREAMED_TYPES and side == LANES and operands[2] != 0:
            raise Error(f"a row on {chip.name} has only {side} columns")
    elif is_matmul:
        if len({register.unit(chip) for register in instruction.registers if register.file == "m"}) > 1:
            raise Error("the registers of a matmul must belong to one matrix unit")
        if operands[2] not in range(SUBLANES, side + 1, SUBLANES) or operands[3] not in (0, 1):
            raise Error(f"a matmul streams a multiple of 8 rows, up to {side}, and its last operand is 0 or 1")
    elif pushed is not None or name in ("mpush", "mpop"):
        rows = SUBLANES * (1 if pushed is None else registers_per_push(pushed))
        if operands[1] not in range(0, side - rows + 1, SUBLANES) or operands[2] not in range(0, side, LANES):
            raise Error(f"row {operands[1]}, column {operands[2]} is no register's place in a tile of side {side}")
    elif name in PACKED_OPS and not chip.vector_bf16:
        raise Error(f"the vector unit of {chip.name} has no bf16 arithmetic")
    elif name == "vtranspose" and operands[1] not in range(0, side, SUBLANES):
        raise Error(f"the column must be a multiple of 8 below {side}")
    elif name.startswith("vunpack") and operands[1] not in range(4 if name.endswith("8") else 2):
        raise Error(f"a packed register has no part {operands[1]}")
    elif name in ("dma", "rdma") and any(count != 1 for count in operands[-9::3][chip.dma_strides :]):
        raise Error(f"a DMA on {chip.name} has at most {count_text(chip.dma_strides, 'stride')}")
