from collections import deque
from dataclasses import dataclass

from ....analysis.basic_blocks import BasicBlock, make_copy
from ....targets.chip import SUBLANES, Chip
from ....targets.instruction import Address, Instruction, Register
from ..accesses import address_of, may_overlap
from .base import MachinePass


@dataclass(frozen=True)
class ForwardMemory(MachinePass):
    """Turns a load into a copy of the register that has just been stored to that place, or loaded from it.

    It looks back only within the block, and over no more accesses than a quarter of the vector registers.
    """

    name = "tpu-forward-memory"

    def improve(self, blocks: list[BasicBlock], chip: Chip) -> list[BasicBlock]:
        reach = chip.vector_registers // 4
        return [_forwarded(block, again, reach) if (again := _loaded_again(block)) else block for block in blocks]


def _loaded_again(block: BasicBlock) -> set[Address]:
    """Returns the addresses that are loaded from after an earlier access."""
    seen, again = set[Address](), set[Address]()
    for access in [instruction for instruction in block.instructions if instruction.opcode.space]:
        address = access.operands[access.opcode.is_store]
        (again if access.result and address in seen else seen).add(address)
    return again


def _place(access: Instruction) -> tuple:
    return access.opcode.name[0], access.operands[access.result is None :]


def _forwarded(block: BasicBlock, again: set[Address], reach: int) -> BasicBlock:
    known: dict[tuple | None, Instruction] = {}
    """Maps each place in memory to the access whose register still holds its content."""
    recent: deque[tuple | None] = deque()
    watched: set[Register] = set()
    code = []
    for instruction in block.instructions:
        if instruction.opcode.is_pure and instruction.result not in watched:
            code.append(instruction)
            continue
        opcode, result = instruction.opcode, instruction.result
        is_plain = instruction.opcode.space is not None and not instruction.guard
        place = _place(instruction) if is_plain and address_of(instruction) in again else None
        earlier = known.get(place) if result else None
        code.append(make_copy(earlier.result or earlier.operands[0], result) if earlier and result else instruction)
        if opcode.is_sync:
            known = {}
        elif opcode.is_store:
            known = {at: access for at, access in known.items() if not may_overlap(access, instruction)}
        elif result in watched:
            known = {at: access for at, access in known.items() if result not in access.registers}
        if is_plain and not earlier and result not in instruction.reads and _is_whole(instruction):
            if place:
                known[place] = instruction
                watched.update(instruction.registers)
            recent.append(place)
            if len(recent) > reach:
                known.pop(recent.popleft(), None)
    return block.changed(code)


def _is_whole(access: Instruction) -> bool:
    """Whether loading from its place gives its whole register."""
    return access.opcode.name != "vst" or (access.operands[2] != 0 and access.operands[3] == SUBLANES)
