from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from ....analysis.basic_blocks import BasicBlock, Names, join_blocks, make
from ....support.shapes import ceil_div
from ....targets.chip import Chip
from ....targets.instruction import Instruction
from ..dependences import DependenceGraph
from ..loops import Loop, find_loops
from .base import MachinePass

_POPS = ("mnext", "mpop")
_INSTRUCTIONS_PER_CYCLE = 7
_SHARE_OF_LEAD = 0.15
"""The next product has fed the units when this share of a product's end is left, which hides some of their latency."""


@dataclass(frozen=True)
class OverlapMatmuls(MachinePass):
    """Mixes the end of one product, which only pops, with the start of the next, which has nothing to pop yet.

    The units then fill as they drain, and each part takes the slots that the other leaves. The scheduler alone would
    not move instructions so far. A unit takes new work only as its old results make room for it.
    A loop that starts and ends with such parts is turned, so that they meet.
    """

    name = "tpu-overlap-matmuls"

    def improve(self, blocks: list[BasicBlock], chip: Chip) -> list[BasicBlock]:
        if not any(opcode.unit == "mxu" for block in blocks for opcode in block.opcodes):
            return blocks
        parts, names = [[block] for block in blocks], Names(blocks)
        for loop in find_loops(blocks):
            is_whole = not any(part[1:] for part in parts[loop.head : loop.tail + 1])
            if is_whole and (turned := _turned(blocks, loop, names, chip)):
                parts[loop.head : loop.tail + 1] = turned
        blocks = join_blocks(block for part in parts for block in part) if any(p[1:] for p in parts) else blocks
        return [_overlapped(block, chip) if _may_have_seams(block) else block for block in blocks]


def _may_have_seams(block: BasicBlock) -> bool:
    names = {opcode.name for opcode in block.opcodes}
    return "mclear" in names and not names.isdisjoint(_POPS) and any(opcode.unit == "mxu" for opcode in block.opcodes)


def _turned(blocks: list[BasicBlock], loop: Loop, names: Names, chip: Chip) -> list[list[BasicBlock]] | None:
    """Gives what replaces each block of a loop, if the end of a trip can overlap the start of the next.

    The first start and the last end are copies outside the loop, which is entered in its middle."""
    head, tail = blocks[loop.head], blocks[loop.tail]
    if not (loop.counting and loop.has_preheader and loop.counting.counter.virtual and loop.trips > 1):
        return None
    if not any(opcode.name in _POPS for opcode in tail.opcodes):
        return None
    *last, test, step, jump = tail.instructions
    ways_back = sum(block.branch is not None and block.branch.target == head.label for block in blocks)
    if test.result != jump.guard or step.result != loop.counting.counter or ways_back > 1:
        return None
    first = last if head is tail else head.instructions
    start, middle, end = next((x for x in _seams([*last, *first]) if x[1] <= len(last) < x[2]), (0, 0, 0))
    ending, starting = last[start:], first[: max(end - len(last), 0)]
    if not starting or any(loop.counting.counter in i.reads for i in ending):
        return None
    mixed = _mixed([*ending, *starting], middle - start, chip)
    first_fed = next(place for place, i in enumerate(mixed) if i.opcode.unit == "mxu")
    if not any(i.opcode.name in _POPS for i in mixed[first_fed:]) or (head is tail and len(starting) > start):
        return None
    entry, closing = names.label(f"{head.label}.entry"), [test, step, jump]
    before = BasicBlock(None, [*_copied(starting, blocks, names), make("jump", entry)])
    rest = first[len(starting) : start if head is tail else None] + closing * (head is tail)
    parts = [[before, BasicBlock(head.label, [*ending, *starting]), BasicBlock(entry.name, rest)]]
    if head is not tail:
        parts += [*([x] for x in blocks[loop.head + 1 : loop.tail]), [BasicBlock(tail.label, last[:start] + closing)]]
    parts[-1].append(BasicBlock(None, _copied(ending, blocks, names)))
    return parts


def _copied(code: list[Instruction], blocks: list[BasicBlock], names: Names) -> list[Instruction]:
    """Copies a part of the blocks, with new names for the registers that only this part uses."""
    part, own = BasicBlock(None, code), set(map(id, code))
    shared = part.inputs.union(*(i.reads for block in blocks for i in block.instructions if id(i) not in own))
    renaming = {register: names.like(register) for register in part.writes if register not in shared}
    return [instruction.renamed(renaming) for instruction in code]


def _overlapped(block: BasicBlock, chip: Chip) -> BasicBlock:
    code = list(block.instructions)
    for start, middle, end in list(_seams(code)):
        code[start:end] = _mixed(code[start:end], middle - start, chip)
    return block.changed(code)


def _seams(code: Sequence[Instruction]) -> Iterator[tuple[int, int, int]]:
    """Yields where a product has fed the units, where it has stored its last result, and where the next has fed them.

    A product begins by clearing tiles for its operands."""
    start, stored, middle, end, popped = 0, 0, 0, 0, set[object]()
    for place, instruction in enumerate(code):
        opcode = instruction.opcode
        is_pop, is_barrier = opcode.name in _POPS, opcode.is_sync or opcode.is_branch
        if middle and (is_pop or is_barrier):
            if end:
                yield start, middle, end
            start, middle, end, popped = end or place, 0, 0, set()
        if is_pop:
            popped.add(instruction.operands[0])
        if is_pop or opcode.is_store:
            stored = place + 1
        elif is_barrier or (not middle and (opcode.unit == "mxu" or opcode.is_fifo)):
            start, popped = place + 1, set()
        elif opcode.unit == "mxu":
            end = place + 1
        elif opcode.name == "mclear" and popped and not middle and instruction.result not in popped:
            middle = stored
    if end:
        yield start, middle, end


def _mixed(code: list[Instruction], middle: int, chip: Chip) -> list[Instruction]:
    """Spreads the instructions before `middle` among the others, as the units get their work. Both keep their order."""
    edges, for_room = DependenceGraph(code, chip).edges, _waits_for_room(code, middle, chip)
    mixed, done, begin = list[Instruction](), 0, middle
    feeds = [place + 1 for place in range(middle, len(code)) if code[place].opcode.unit == "mxu"]
    share = middle * (1 - _SHARE_OF_LEAD) / len(feeds)
    # What waits for a result must not hold up the pops while that crosses the lanes.
    slack = _INSTRUCTIONS_PER_CYCLE * chip.xlu_latency
    for number, end in enumerate(feeds):
        for place in range(begin, end):
            sources = [source for source, _, kind in edges[place] if source < middle and kind != "resource"]
            needed = [min(source + slack, middle) for source in sources]
            paced = int(share * (number + (place - begin) / (end - begin)))
            due = max(done, paced, for_room.get(place, 0), *needed)
            mixed += [*code[done:due], code[place]]
            done = due
        begin = end
    return mixed + code[done:middle] + code[begin:]


def _waits_for_room(code: list[Instruction], middle: int, chip: Chip) -> dict[int, int]:
    """Says where the pops end that each matmul or stream must follow.

    A stream waits for as large a share of its unit's pops as it completes of the streams. A matmul into new sums waits
    until the unit has accumulators for them."""
    pops: dict[int, list[int]] = defaultdict(list)
    feeds: dict[int, list[int]] = defaultdict(list)
    for place, instruction in enumerate(code):
        if instruction.opcode.name in _POPS if place < middle else instruction.opcode.unit == "mxu":
            (pops if place < middle else feeds)[instruction.mxu(chip)].append(place)
    found: dict[int, int] = {}
    for unit in pops.keys() & feeds.keys():
        if chip.mxu_accumulators:
            emptied = sorted({code[place].operands[0]: place + 1 for place in pops[unit]}.values())
            begun = sorted({code[place].result: place for place in reversed(feeds[unit])}.values())
            found |= zip(begun[max(chip.accumulator_tiles - len(emptied), 0) :], emptied)
        else:
            work = list(accumulate(code[place].unit_cycles(chip) for place in feeds[unit]))
            counts = (ceil_div(len(pops[unit]) * cycles, work[-1]) for cycles in work)
            found |= zip(feeds[unit], (pops[unit][count - 1] + 1 for count in counts))
    return found
