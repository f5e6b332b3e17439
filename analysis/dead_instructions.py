from collections import defaultdict

from ..targets.instruction import Instruction, Register
from .basic_blocks import BasicBlock


def is_removable(instruction: Instruction) -> bool:
    result = instruction.result
    return result is not None and result.virtual and (instruction.opcode.is_pure or instruction.opcode.is_load)


def remove_dead_instructions(blocks: list[BasicBlock]) -> list[BasicBlock]:
    """Drops the registers that no effect depends on, also those that only feed themselves around a loop."""
    needed = set[Register | None]([None])
    sources: dict[Register | None, list[Register]] = defaultdict(list)
    """What the results depend on that nothing further down needs. A loop may still need them."""
    for block in reversed(blocks):
        for instruction in reversed(block.instructions):
            if instruction.result in needed or not is_removable(instruction):
                needed.update(instruction.reads)
            else:
                sources[instruction.result] += instruction.reads
    pending = list(needed.intersection(sources))
    while pending:
        pending += sources.pop(pending.pop(), ())
    if not sources:
        return blocks
    return [
        block.changed([i for i in block.instructions if i.result not in sources or not is_removable(i)])
        for block in blocks
    ]
