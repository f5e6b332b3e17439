"""The binary encoding of kernels; docs/isa.md describes it.

Opcodes, kernels and labels are numbers into a table of names that is stored with the code, so a new row in the
instruction table never changes what an old file means.
"""

import struct
from collections.abc import Sequence
from functools import cache
from typing import Any

from ..support.errors import Error
from ..targets.instruction import Address, Instruction, Label, Operand, Register, check_form
from ..targets.isa import OPCODES, SPACES
from .program import Kernel

_FILES = " mvsap"  # 0 is "no register"
_SPACES = (None, *SPACES)
_REGISTER, _IMMEDIATE, _WIDE_IMMEDIATE, _ADDRESS, _LABEL = range(5)
_WIDEST_BUNDLE = 255


@cache
def _register_bits(register: Register | None) -> int:
    return _FILES.index(register.file) << 8 | register.number if register else 0


@cache
def _register(bits: int) -> Register | None:
    return Register(_FILES[bits >> 8], bits & 0xFF) if bits else None


def encode(kernels: Sequence[Kernel]) -> bytes:
    names: dict[str, int] = {}
    code = bytearray()

    def number(name: str) -> int:
        return names.setdefault(name, len(names))

    @cache
    def operand_bytes(operand: Operand) -> bytes:
        match operand:
            case Register():
                return struct.pack("<BH", _REGISTER, _register_bits(operand))
            case Address(offset, base, index, scale, space):
                registers = _register_bits(base), _register_bits(index)
                return struct.pack("<BBHHqq", _ADDRESS, _SPACES.index(space), *registers, offset, scale)
            case Label(name):
                return struct.pack("<BI", _LABEL, number(name))
        fits = -(1 << 31) <= operand < 1 << 31
        return struct.pack("<Bi", _IMMEDIATE, operand) if fits else struct.pack("<Bq", _WIDE_IMMEDIATE, operand)

    for kernel in kernels:
        code += struct.pack("<II", number(kernel.name), len(kernel.items))
        for item in kernel.items:
            if isinstance(item, Label):
                code += struct.pack("<BI", 0, number(item.name))
                continue
            if len(item) > _WIDEST_BUNDLE:
                raise Error(f"a bundle of '{kernel.name}' cannot be encoded: it may hold at most {_WIDEST_BUNDLE}")
            code.append(len(item))
            for instruction in item:
                registers = _register_bits(instruction.result), _register_bits(instruction.guard)
                code += struct.pack("<IHH", number(instruction.opcode.name), *registers)
                code += b"".join(map(operand_bytes, instruction.operands))
    table = " ".join(names).encode()
    return struct.pack("<I", len(table)) + table + code


class _Decoder:
    def __init__(self, code: bytes) -> None:
        self.code, self.position = code, 0
        (length,) = self.take("<I")
        self.names: list[str] = self.take(f"{length}s")[0].decode().split(" ")

    def take(self, format: str) -> tuple[Any, ...]:
        values = struct.unpack_from(format, self.code, self.position)
        self.position += struct.calcsize(format)
        return values

    def kernel(self) -> Kernel:
        name, count = self.take("<II")
        return Kernel(self.names[name], [self.item() for _ in range(count)])

    def item(self) -> Label | list[Instruction]:
        (count,) = self.take("B")
        return [self.instruction() for _ in range(count)] if count else Label(self.names[self.take("<I")[0]])

    def instruction(self) -> Instruction:
        name, result, guard = self.take("<IHH")
        opcode = OPCODES[self.names[name]]
        operands = tuple([self.operand() for _ in opcode.operands])
        instruction = Instruction(opcode, operands, _register(result), _register(guard))
        check_form(instruction)
        return instruction

    def operand(self) -> Operand | None:
        (tag,) = self.take("B")
        if tag == _REGISTER:
            return _register(self.take("<H")[0])
        if tag == _ADDRESS:
            space, base, index, offset, scale = self.take("<BHHqq")
            return Address(offset, _register(base), _register(index), scale, _SPACES[space])
        if tag == _LABEL:
            return Label(self.names[self.take("<I")[0]])
        return self.take({_IMMEDIATE: "<i", _WIDE_IMMEDIATE: "<q"}[tag])[0]


def decode(code: bytes) -> list[Kernel]:
    kernels: list[Kernel] = []
    try:
        decoder = _Decoder(code)
        while decoder.position < len(code):
            kernels.append(decoder.kernel())
    except (struct.error, LookupError, UnicodeDecodeError):
        raise Error("the machine code is damaged, or has an instruction that this version lacks") from None
    return kernels
