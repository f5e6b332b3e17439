from collections import defaultdict
from dataclasses import dataclass

from ....analysis.basic_blocks import BasicBlock, successors
from ....analysis.dead_instructions import is_removable, remove_dead_instructions
from ....support.graphs import reachable
from ....targets.chip import Chip
from ....targets.instruction import Register
from ..accesses import address_of, region_of, regions_meet
from ..liveness import liveness
from .base import MachinePass


@dataclass(frozen=True)
class RemoveDeadInstructions(MachinePass):
    """Drops blocks that nothing reaches, results that nothing needs, and stores that are overwritten unread."""

    name = "tpu-remove-dead-code"

    def improve(self, blocks: list[BasicBlock], chip: Chip) -> list[BasicBlock]:
        blocks = remove_dead_instructions([_without_dead_stores(block) for block in _reachable(blocks)])
        return [_without_overwritten(block, leaving) for block, leaving in zip(blocks, liveness(blocks).leaving)]


def _reachable(blocks: list[BasicBlock]) -> list[BasicBlock]:
    reached = reachable([0] if blocks else [], successors(blocks).__getitem__)
    return [blocks[number] for number in sorted(reached)]


def _without_overwritten(block: BasicBlock, leaving: set[Register]) -> BasicBlock:
    live, kept = set(leaving), []
    for instruction in reversed(block.instructions):
        if instruction.result and instruction.result in live:
            live.remove(instruction.result)
        elif is_removable(instruction):
            continue
        live.update(instruction.reads)
        kept.append(instruction)
    return block.changed(kept[::-1])


def _without_dead_stores(block: BasicBlock) -> BasicBlock:
    addresses = [instruction.operands[1] for instruction in block.instructions if instruction.opcode.is_store]
    if len(set(addresses)) == len(addresses):
        return block
    coming: dict[tuple, set[tuple]] = defaultdict(set)
    """The places in each region that are overwritten before anything can read them."""
    address_registers, kept = set[Register | None](), []
    for instruction in reversed(block.instructions):
        opcode = instruction.opcode
        if opcode.is_sync or (instruction.result and instruction.result in address_registers):
            coming.clear()
            address_registers.clear()
        elif opcode.is_load:
            for region in [region for region in coming if regions_meet(region, region_of(instruction))]:
                del coming[region]
        elif opcode.is_store:
            place, places = (instruction.opcode, *instruction.operands[1:]), coming[region_of(instruction)]
            if place in places:
                continue
            if not instruction.guard:
                places.add(place)
                address_registers.update(address_of(instruction)[1:3], instruction.operands[2:])
        kept.append(instruction)
    return block.changed(kept[::-1])
