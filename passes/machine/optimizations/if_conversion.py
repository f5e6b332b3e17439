from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from ....analysis.basic_blocks import BasicBlock, Names, make, make_copy, tidied
from ....targets.chip import Chip
from ....targets.instruction import Instruction, Register
from ..liveness import liveness
from ..timing import resource_bounds
from .base import MachinePass


@dataclass(frozen=True)
class ConvertIfs(MachinePass):
    """Replaces a branch around a few instructions, or between two short arms, by predicates.

    An arm may need as many cycles as two taken branches. One that uses a tile or the cross-lane unit stays, because
    an instruction waits for its operands and its unit even if its predicate is false.
    """

    name = "tpu-convert-ifs"

    def improve(self, blocks: list[BasicBlock], chip: Chip) -> list[BasicBlock]:
        names = Names(blocks)
        while choices := list(_choices(blocks, chip)):
            entering, converted = liveness(blocks).entering, list(blocks)
            for head, join in choices:
                *code, jump = blocks[head].instructions
                assert jump.guard
                code.append(make("pnot", jump.guard, into=(otherwise := names.register("p"))))
                code += _guarded(_work(blocks[head + 1]), otherwise, entering[head + 2], names)
                if join == head + 3:
                    code += _guarded(blocks[head + 2].instructions, jump.guard, entering[join], names)
                converted[head:join] = [blocks[head].changed(code), *(BasicBlock() for _ in range(head + 1, join))]
            blocks = tidied(converted, blocks)
        return blocks


def _work(arm: BasicBlock) -> list[Instruction]:
    return arm.instructions[:-1] if arm.branch else arm.instructions


def _choices(blocks: list[BasicBlock], chip: Chip) -> Iterator[tuple[int, int]]:
    """Yields each branch's block and the block where its arms meet. The arms are the one or two blocks between."""
    jumps_to, free_from = Counter(block.branch.target for block in blocks if block.branch), 0
    for head, (block, first, second) in enumerate(zip(blocks, blocks[1:], blocks[2:])):
        jump, out = block.branch, first.branch
        if head < free_from or not (jump and jump.guard and jump.opcode.name == "jump"):
            continue
        if first.label or jump.target != second.label:
            continue
        if out:
            rejoins = out.target and [out.target] == [following.label for following in blocks[head + 3 : head + 4]]
            if out.guard or not rejoins or second.branch or jumps_to[second.label] > 1:
                continue
        if all(_is_cheap(_work(arm), jump.guard, chip) for arm in ([first, second] if out else [first])):
            free_from = head + (3 if out else 2)
            yield head, free_from


def _is_cheap(arm: list[Instruction], condition: Register, chip: Chip) -> bool:
    if max(resource_bounds(arm, chip).values(), default=0) > 2 * chip.branch_cycles:
        return False
    return not any(
        i.result == condition or i.opcode.unit == "xlu" or any(r.file == "m" or not r.virtual for r in i.registers)
        for i in arm
    )


def _guarded(arm: list[Instruction], condition: Register, needed: set[Register], names: Names) -> Iterator[Instruction]:
    """Predicates an arm. A pure result that the other path does not need stays unguarded, so its old value dies."""
    both: dict[Register, Register] = {}
    for instruction in arm:
        opcode, result, guard = instruction.opcode, instruction.result, instruction.guard
        if result and result not in needed and opcode.is_pure:
            yield instruction
        else:
            if guard and guard not in both:
                both[guard] = names.register("p")
                yield make("pand", guard, condition, into=both[guard])
            if result and result not in needed and result not in instruction.reads:
                yield make_copy(0, result)
            both_hold = both[guard] if guard else condition
            yield Instruction(opcode, instruction.operands, result, both_hold, instruction.location)
        if result:
            both.pop(result, None)
