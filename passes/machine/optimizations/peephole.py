from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from ....analysis.basic_blocks import BasicBlock, make, make_copy, written_once
from ....analysis.scalars import evaluate
from ....targets.chip import Chip
from ....targets.instruction import Address, Instruction, Register, wrap32
from ....targets.isa import OPCODES
from ..branches import opposite
from .base import MachinePass

_COPIES = ("smov", "vmov")
_NEUTRAL = {
    "sadd": 0,
    "ssub": 0,
    "smul": 1,
    "sand": -1,
    "sor": 0,
    "sxor": 0,
    "sshl": 0,
    "sshr": 0,
    "ssar": 0,
    "sdiv": 1,
}
_FACTS = {
    opcode for opcode in OPCODES.values() if opcode.is_pure and (opcode.slot == "scalar" or opcode.name == "vmov")
}
_COMMUTATIVE = ("sadd", "smul", "sand", "sor", "sxor")


@dataclass(frozen=True)
class Peephole(MachinePass):
    """Propagates copies and constants, folds scalar arithmetic, comparisons and addresses, and settles known branches.

    A result that is only copied to another register is computed there. Repeated scalar work is done once.
    """

    name = "tpu-peephole"

    def improve(self, blocks: list[BasicBlock], chip: Chip) -> list[BasicBlock]:
        single = written_once(blocks)
        simple = [i for block in blocks for i in block.instructions if i.opcode in _FACTS and len(i.reads) <= 1]
        constants = {
            i.result: i for i in simple if not i.reads and i.result and i.result.virtual and i.result in single
        }
        copied = single.intersection([i.reads[0] for i in simple if i.opcode.name in _COPIES and i.reads])
        sources = [block.instructions for block in blocks if not copied.isdisjoint([*block.inputs, *block.writes])]
        reads = Counter([r for code in sources for instruction in code for r in instruction.reads if r in copied])
        passed_on = {register for register in copied if register.virtual and reads[register] == 1}
        mentioned = set(constants)
        facts, improved = _Facts(constants, mentioned), []
        for block, following in zip(blocks, [*blocks[1:], BasicBlock()]):
            if block.label or (improved and improved[-1].branch and not improved[-1].branch.target):
                facts = _Facts(constants, mentioned)
            code = facts.applied_to(_coalesced(block, passed_on))
            if code and code[-1].target is not None and code[-1].target == following.label:
                code.pop()
            improved.append(block.changed(code))
        return improved


def _coalesced(block: BasicBlock, passed_on: set[Register]) -> list[Instruction]:
    """Computes results where they are copied to. Those that are `passed_on` have no other use."""
    if block.writes.keys().isdisjoint(passed_on):
        return block.instructions
    kept: list[Instruction] = []
    last_touched: dict[Register, int] = {}
    for instruction in block.instructions:
        source, result = (instruction.reads or [None])[0], instruction.result
        if instruction.opcode.name in _COPIES and result and source and source in passed_on:
            at = last_touched.get(source)
            if (
                at is not None
                and source.file == result.file
                and not instruction.guard
                and last_touched.get(result, -1) <= at
            ):
                kept[at] = Instruction(kept[at].opcode, kept[at].operands, result, None, kept[at].location)
                last_touched[result] = at
                continue
        for register in instruction.registers:
            last_touched[register] = len(kept)
        kept.append(instruction)
    return kept


class _Facts:
    """The scalar instructions and copies whose results and operands have not been overwritten since."""

    def __init__(self, constants: dict[Register, Instruction], mentioned: set[Register]) -> None:
        self.mentioned = mentioned
        """Every register that a fact has ever described. Most instructions read none of them."""
        self.constants, self.known = constants, dict[Register, Instruction]()
        self.dependents: dict[Register, list[Register]] = defaultdict(list)
        self.computed: dict[Hashable, Instruction] = {}

    def applied_to(self, code: list[Instruction]) -> list[Instruction]:
        known, mentioned, dependents = self.known, self.mentioned, self.dependents
        settled: set[tuple[Register, ...]] = set()  # the registers of loads that the facts so far do not improve
        improved = []
        for instruction in code:
            opcode, reads, result = instruction.opcode, instruction.reads, instruction.result
            if opcode in _FACTS or result in known or result in dependents:
                settled.clear()
            elif mentioned.isdisjoint(reads) or (opcode.is_load and reads in settled):
                improved.append(instruction)
                continue
            if new := self._simplified(instruction):
                improved.append(new)
            if new is instruction and opcode.is_load:
                settled.add(reads)
        return improved

    def _simplified(self, instruction: Instruction) -> Instruction | None:
        reads = instruction.reads
        if not (self.known.keys().isdisjoint(reads) and self.constants.keys().isdisjoint(reads)):
            guard = instruction.guard
            if guard and (fact := self._fact(guard)) and not fact.reads:
                if not evaluate(fact.opcode.name, fact.operands):
                    return None
                guard = None
            operands = tuple(map(self._operand, instruction.operands, instruction.opcode.operands))
            if operands != instruction.operands or guard != instruction.guard:
                instruction = Instruction(instruction.opcode, operands, instruction.result, guard, instruction.location)
        if not (result := instruction.result):
            return instruction
        if is_fact := instruction.opcode in _FACTS and not instruction.guard:
            instruction = self._folded(instruction, result) or instruction
            if instruction.opcode.name in _COPIES and instruction.operands[0] == result:
                return None
        self.known.pop(result, None)
        for dependent in self.dependents.pop(result, ()):
            self.known.pop(dependent, None)
        if is_fact and result not in instruction.reads:
            self.known[result] = self.computed[instruction.opcode, instruction.operands] = instruction
            self.mentioned.add(result)
            for register in instruction.reads:
                self.dependents[register].append(result)
        return instruction

    def _fact(self, register: Register) -> Instruction | None:
        return self.known.get(register) or self.constants.get(register)

    def _made_by(self, operand: Any) -> tuple[Any, ...]:
        fact = self._fact(operand) if type(operand) is Register else None
        return (fact.opcode.name, *fact.operands) if fact else ()

    def _operand(self, operand: Any, kind: str) -> Any:
        if type(operand) is Address:
            return self._address(operand)
        if (fact := self.known.get(operand) or self.constants.get(operand)) and fact.opcode.name in _COPIES:
            source = fact.operands[0]
            return source if kind != "v" or (isinstance(source, Register) and source.file == "v") else operand
        return operand

    def _address(self, address: Address) -> Address:
        offset, base, index, scale, space, within = address
        match self._made_by(index):
            case "smov", int(value):
                offset, index, scale = offset + value * scale, None, 1
            case "smov", source:
                index = source
            case ("sadd", Register() as source, int(value)) | ("sadd", int(value), Register() as source):
                offset, index = offset + value * scale, source
            case "smul", Register() as source, int(value):
                index, scale = source, scale * value
        match self._made_by(base):
            case "lea", Address() as inner if not (index and inner.index_register):
                offset, base = offset + inner.offset, inner.base
                index, scale = (index, scale) if index else (inner.index_register, inner.scale)
        return Address(offset, base, index, scale, space, within)

    def _folded(self, instruction: Instruction, result: Register) -> Instruction | None:
        name, operands = instruction.opcode.name, instruction.operands
        if name in _COPIES:
            return None
        if result.file == "p":
            return self._comparison(name, operands, result)
        if not instruction.reads and (value := evaluate(name, operands)) is not None:
            return make("smov", value, into=result)
        if name in _NEUTRAL:
            x, y = operands[::-1] if name in _COMMUTATIVE and isinstance(operands[0], int) else operands
            if y == _NEUTRAL[name]:
                return make("smov", x, into=result)
            match name, self._made_by(x), y:
                case "sadd", ("sadd", Register() as source, int(first)), int():
                    return make("sadd", source, wrap32(first + y), into=result)
        same = self.computed.get((instruction.opcode, operands))
        if same and same.result and instruction.reads and self.known.get(same.result) is same:
            return make_copy(same.result, result)
        return None

    def _comparison(self, name: str, operands: tuple[Any, ...], result: Register) -> Instruction | None:
        """Simplifies a test of a comparison's result to that comparison or its opposite."""
        tests_zero = name in ("peq", "pne") and operands[1] == 0
        fact = self._fact(operands[0]) if tests_zero or name == "pnot" else None
        if not fact or not (negated := opposite(fact, result)):
            return None
        return opposite(negated, result) if name == "pne" else negated
