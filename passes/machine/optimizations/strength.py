from dataclasses import dataclass

from ....analysis.basic_blocks import BasicBlock, Names, make
from ....support.affine import Affine
from ....targets.chip import Chip
from ....targets.instruction import Address, Instruction, Register
from ....targets.isa import OPCODES
from ..accesses import address_of
from ..loops import find_loops, steps_of
from .base import MachinePass

_CONCERNED = {opcode for opcode in OPCODES.values() if opcode.space or opcode.result in ("s", "a")}


@dataclass(frozen=True)
class ReduceStrength(MachinePass):
    """Rewrites the addresses of innermost loops as an invariant base plus a multiple of the counter.

    The multiplications and additions that made them become dead, and the scheduler can tell iterations' accesses apart.
    Address arithmetic is assumed not to overflow."""

    name = "tpu-reduce-strength"

    def improve(self, blocks: list[BasicBlock], chip: Chip) -> list[BasicBlock]:
        heads = {loop.head for loop in find_loops(blocks) if loop.head == loop.tail and loop.has_preheader}
        names, improved = Names(blocks), []
        for number, block in enumerate(blocks):
            if number in heads and (loop := _InductionLoop(block, names, chip)).forms:
                block = block.changed([loop.rewritten(i) if i.opcode in _CONCERNED else i for i in block.instructions])
                improved += [BasicBlock(None, loop.preheader)] if loop.preheader else []
            improved.append(block)
        return improved


class _InductionLoop:
    def __init__(self, body: BasicBlock, names: Names, chip: Chip) -> None:
        self.names, self.most_bases = names, chip.address_registers // 2
        self.counters = steps_of(body).keys()
        self.derived = {register for register in body.writes if register.file in "sa"} - self.counters
        self.forms: dict[Register | None, Affine | None] = dict.fromkeys(self.derived)
        """Each register that the loop writes, in terms of invariants and the counters' first values, or else None."""
        self.bases: dict[tuple, Register] = {}
        self.simpler: dict[tuple, Address | None] = {}
        """The simpler form of each base, index and scale, until one of the loop's scalars changes."""
        self.preheader: list[Instruction] = []

    def rewritten(self, instruction: Instruction) -> Instruction:
        new = instruction
        if instruction.opcode.space and not self.derived.isdisjoint(instruction.reads):
            offset, base, index, scale, space, within = address_of(instruction)
            if (base, index, scale) not in self.simpler:
                self.simpler[base, index, scale] = self._simpler(Address(0, base, index, scale))
            if simpler := self.simpler[base, index, scale]:
                operands = list(instruction.operands)
                operands[instruction.opcode.is_store] = Address(offset + simpler.offset, *simpler[1:4], space, within)
                new = Instruction(instruction.opcode, (*operands,), instruction.result, instruction.guard, new.location)
        if instruction.result and instruction.result.file in "sa":
            self.forms[instruction.result] = None if instruction.guard else self._computed(instruction)
            self.simpler.clear()
        return new

    def _form(self, operand: Register | Address | int) -> Affine | None:
        if isinstance(operand, Address):
            base, index = self._form(operand.base or 0), self._form(operand.index_register or 0)
            return None if base is None or index is None else base + index * operand.scale + operand.offset
        return self.forms.get(operand, Affine.of(operand)) if isinstance(operand, Register) else Affine(operand)

    def _computed(self, instruction: Instruction) -> Affine | None:
        match instruction.opcode.name, [self._form(operand) for operand in instruction.operands]:
            case "smov" | "lea", [x]:
                return x
            case "sadd", [Affine() as x, Affine() as y]:
                return x + y
            case "ssub", [Affine() as x, Affine() as y]:
                return x - y
            case "smul", [Affine() as x, Affine() as y] if not (x.terms and y.terms):
                return y * x.constant if y.terms else x * y.constant
            case "sshl", [Affine() as x, Affine() as y] if not y.terms and 0 <= y.constant < 31:
                return x * (1 << y.constant)
        return None

    def _simpler(self, address: Address) -> Address | None:
        if self.derived.isdisjoint((address.base, address.index_register)):
            return None
        if (form := self._form(address)) is None:
            return None
        moving = [(register, factor) for register, factor in form.terms if register in self.counters]
        if len(moving) > 1 or any(register.file == "a" for register, _ in moving):
            return None
        base = next((register for register, _ in form.terms if register.file == "a"), None)
        fixed = [term for term in form.terms if term not in moving and term[0] != base]
        index, scale = moving[0] if moving else fixed.pop() if fixed else (None, 1)
        for register, factor in fixed:
            if (key := (base, register, factor)) not in self.bases:
                if len(self.bases) >= self.most_bases:
                    return None
                self.bases[key] = self.names.register("a")
                self.preheader.append(make("lea", Address(0, base, register, factor), into=self.bases[key]))
            base = self.bases[key]
        passed = self.forms.get(index) if moving else None
        offset = form.constant - (0 if passed is None else passed.constant * scale)
        return address._replace(offset=offset, base=base, index_register=index, scale=scale)
