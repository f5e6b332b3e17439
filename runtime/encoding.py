"""The binary encoding of kernels.

Opcodes, kernels and labels are numbers into a table of names that is stored with the code, so a new row in the
instruction table never changes what an old file means.

All numbers are little-endian. The table is a 32-bit length, and then the names with spaces between them. The kernels
follow, and their fields have these sizes in bytes:

    kernel       name (4), number of items (4), items
    label        0 (1), name (4)
    bundle       number of instructions (1), instructions
    instruction  opcode's name (4), result (2), guard (2), one operand for each in the instruction table
    register     number (1), file (1): 1 to 5 for m, v, s, a and p; all zero for none
    operand      tag (1), then: 0, a register; 1, an immediate (4); 2, an immediate (8); 3, an address; 4, a label (4)
    address      memory (1): 0 for none, 1 to 5 for vmem, smem, cmem, hbm and host; base (2), index (2), offset (8),
                 scale (8)
"""

import struct
from collections.abc import Sequence
from functools import cache
from typing import Any

from ..support.errors import Error
from ..targets.instruction import Address, Instruction, Label, Operand, Register, are_well_formed, check_form
from ..targets.isa import OPCODES, SPACES, Opcode
from .program import Kernel

_FILES = " mvsap"  # 0 is "no register"
_SPACES = (None, *SPACES)
_REGISTER, _IMMEDIATE, _WIDE_IMMEDIATE, _ADDRESS, _LABEL = range(5)
_WIDEST_BUNDLE = 255
_OPERANDS = [*map(struct.Struct, ("<BH", "<Bi", "<Bq", "<BBHHqq", "<BI"))]
"""The layout of an operand with each tag."""
_OPERAND_BYTES = [layout.size for layout in _OPERANDS]


@cache
def _register_bits(register: Register | None) -> int:
    return _FILES.index(register.file) << 8 | register.number if register else 0


@cache
def _register(bits: int) -> Register | None:
    return Register(_FILES[bits >> 8], bits & 0xFF) if bits else None


def _operand(tag: int, *fields: int) -> bytes:
    return _OPERANDS[tag].pack(tag, *fields)


class _Encodings(dict[Any, bytes]):
    """The bytes of each operand, and of each opcode with its result and guard, made when first asked for."""

    def __init__(self) -> None:
        self.names: dict[str, int] = {}

    def number(self, name: str) -> int:
        return self.names.setdefault(name, len(self.names))

    def __missing__(self, part: Any) -> bytes:
        self[part] = encoded = self._encoded(part)
        return encoded

    def _encoded(self, part: Any) -> bytes:
        if type(part) is Address:
            offset, base, index, scale, space, _ = part
            return _operand(_ADDRESS, _SPACES.index(space), _register_bits(base), _register_bits(index), offset, scale)
        if type(part) is tuple:
            opcode, result, guard = part
            return struct.pack("<IHH", self.number(opcode.name), _register_bits(result), _register_bits(guard))
        if type(part) is Register:
            return _operand(_REGISTER, _register_bits(part))
        if type(part) is Label:
            return _operand(_LABEL, self.number(part.name))
        return _operand(_IMMEDIATE if -(1 << 31) <= part < 1 << 31 else _WIDE_IMMEDIATE, part)


def encode(kernels: Sequence[Kernel]) -> bytes:
    encodings, code = _Encodings(), bytearray()
    for kernel in kernels:
        code += struct.pack("<II", encodings.number(kernel.name), len(kernel.items))
        for item in kernel.items:
            if isinstance(item, Label):
                code += struct.pack("<BI", 0, encodings.number(item.name))
                continue
            if len(item) > _WIDEST_BUNDLE:
                raise Error(f"a bundle of '{kernel.name}' cannot be encoded: it may hold at most {_WIDEST_BUNDLE}")
            code.append(len(item))
            for instruction in item:
                code += encodings[instruction.opcode, instruction.result, instruction.guard]
                for operand in instruction.operands:
                    code += encodings[operand]
    table = " ".join(encodings.names).encode()
    return struct.pack("<I", len(table)) + table + code


class _Decoder:
    def __init__(self, code: bytes) -> None:
        self.code, self.position = code, 0
        (length,) = self.take("<I")
        self.names: list[str] = self.take(f"{length}s")[0].decode().split(" ")
        self.heads: dict[bytes, tuple[Opcode, Register | None, Register | None]] = {}
        self.operands: dict[bytes, Operand | None] = {}

    def take(self, format: str) -> tuple[Any, ...]:
        values = struct.unpack_from(format, self.code, self.position)
        self.position += struct.calcsize(format)
        return values

    def kernel(self) -> Kernel:
        name, count = self.take("<II")
        kernel = Kernel(self.names[name], [self.item() for _ in range(count)])
        if not are_well_formed(instructions := [i for bundle in kernel.bundles for i in bundle]):
            for instruction in instructions:
                check_form(instruction)
        return kernel

    def item(self) -> Label | list[Instruction]:
        code, heads, known, at = self.code, self.heads, self.operands, self.position + 1
        bundle = []
        for _ in range(code[self.position]):
            head = code[at : (at := at + 8)]
            opcode, result, guard = heads.get(head) or heads.setdefault(head, self.head(head))
            operands = []
            for _ in opcode.operands:
                encoded = code[at : (at := at + _OPERAND_BYTES[code[at]])]
                if encoded not in known:
                    known[encoded] = self.operand(encoded)
                operands.append(known[encoded])
            bundle.append(Instruction(opcode, tuple(operands), result, guard))
        self.position = at
        return bundle or Label(self.names[self.take("<I")[0]])

    def head(self, encoded: bytes) -> tuple[Opcode, Register | None, Register | None]:
        name, result, guard = struct.unpack("<IHH", encoded)
        return OPCODES[self.names[name]], _register(result), _register(guard)

    def operand(self, encoded: bytes) -> Operand | None:
        tag, *fields = _OPERANDS[encoded[0]].unpack(encoded)
        if tag == _ADDRESS:
            space, base, index, offset, scale = fields
            return Address(offset, _register(base), _register(index), scale, _SPACES[space])
        if tag == _LABEL:
            return Label(self.names[fields[0]])
        return _register(fields[0]) if tag == _REGISTER else fields[0]


def decode(code: bytes) -> list[Kernel]:
    kernels: list[Kernel] = []
    try:
        decoder = _Decoder(code)
        while decoder.position < len(code):
            kernels.append(decoder.kernel())
    except (struct.error, LookupError, UnicodeDecodeError):
        raise Error("the machine code is damaged, or has an instruction that this version lacks") from None
    return kernels
