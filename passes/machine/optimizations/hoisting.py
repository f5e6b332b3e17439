from collections import Counter
from dataclasses import dataclass

from ....analysis.basic_blocks import BasicBlock
from ....analysis.dead_instructions import is_removable
from ....targets.chip import Chip
from ....targets.instruction import Instruction, Register
from ..accesses import region_of, regions_meet
from ..liveness import liveness, peaks_ahead, pool_size
from ..loops import find_loops
from .base import MachinePass

_SHARE = {"v": 0.5, "s": 0.75, "a": 0.75, "p": 0.75}
"""The share of each register file that may be live after hoisting. Pipelining needs the rest."""
_LONG = 8
"""A body with more instructions than this for each vector register needs its registers more than hoisting."""


@dataclass(frozen=True)
class HoistInstructions(MachinePass):
    """Moves arithmetic and loads that give the same in every iteration out of innermost loops, while registers last."""

    name = "tpu-hoist-invariants"

    def improve(self, blocks: list[BasicBlock], chip: Chip) -> list[BasicBlock]:
        heads = [loop.head for loop in find_loops(blocks) if loop.head == loop.tail and loop.has_preheader]
        if not (found := {head: places for head in heads if (places := _invariants(blocks[head], chip))}):
            return blocks
        leaving, improved = liveness(blocks).leaving, []
        for number, block in enumerate(blocks):
            if chosen := number in found and _affordable(block.instructions, found[number], leaving[number], chip):
                improved.append(BasicBlock(None, [block.instructions[place] for place in sorted(chosen)]))
                block = block.changed([i for place, i in enumerate(block.instructions) if place not in chosen])
            improved.append(block)
        return improved


def _invariants(loop: BasicBlock, chip: Chip) -> list[int]:
    """Finds the loop-invariant instructions that may move. Loads count too, as the body runs at least once."""
    body, has_sync, varying, places = loop.instructions, loop.synchronises, set(loop.writes), []
    stored = {region_of(i) for i in body if i.opcode.is_store}
    files = "sap" if len(body) > _LONG * chip.vector_registers else "vsap"
    for place, instruction in enumerate(body):
        if not varying.isdisjoint(instruction.reads) or not (result := instruction.result) or result.file not in files:
            continue
        if not is_removable(instruction) or result in loop.inputs or loop.writes[result] > 1:
            continue
        if instruction.opcode.is_pure or not (has_sync or any(regions_meet(region_of(instruction), s) for s in stored)):
            varying.remove(result)
            places.append(place)
    return places


def _affordable(body: list[Instruction], places: list[int], leaving: set[Register], chip: Chip) -> set[int]:
    live, chosen = Counter(peaks_ahead(body, leaving)[0]), set[int]()
    staying: set[Register | None] = set()
    unread = Counter([register for instruction in body for register in instruction.reads])
    hoisted: set[Register] = set()
    for place in places:
        instruction = body[place]
        assert instruction.result
        pool = instruction.result.pool
        freed = [r for r in hoisted.intersection(instruction.reads) if unread[r] == instruction.reads.count(r)]
        fits = live[pool] < _SHARE[pool] * pool_size(pool, chip) or any(register.pool == pool for register in freed)
        if fits and staying.isdisjoint(instruction.reads):
            live[pool] += 1
            live.subtract(register.pool for register in freed)
            unread.subtract(instruction.reads)
            hoisted.add(instruction.result)
            chosen.add(place)
        else:
            staying.add(instruction.result)
    return chosen
