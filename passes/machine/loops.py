"""Loops in machine code: where they are, how they count, and how often each block runs."""

from collections.abc import Mapping
from typing import NamedTuple

from ...analysis.basic_blocks import BasicBlock, Names, make
from ...targets.instruction import Address, Instruction, Register, wrap32

ASSUMED_TRIPS = 8
"""This many trips are assumed for a loop whose count is not a constant."""


class Counting(NamedTuple):
    """A loop that goes on while `counter + lead < bound`, for the counter's value at the iteration's start."""

    counter: Register
    step: int
    lead: int
    bound: Register | int
    first: int | None
    """The counter's value on entry, if that is a constant."""

    @property
    def trips(self) -> int | None:
        if self.first is None or not isinstance(self.bound, int):
            return None
        return 1 + max(0, -((self.first + self.lead - self.bound) // self.step))


class Loop(NamedTuple):
    """The blocks from `head` to `tail`, which branches back."""

    head: int
    tail: int
    counting: Counting | None
    has_preheader: bool
    """Whether the only way in is to fall out of the block before, which ends in no call."""

    @property
    def trips(self) -> int:
        return (self.counting and self.counting.trips) or ASSUMED_TRIPS


def step_of(instruction: Instruction) -> int | None:
    """Returns the constant that the instruction adds to its own result register, if it is such an increment."""
    name, operands, result = instruction.opcode.name, instruction.operands, instruction.result
    if instruction.guard or instruction.reads != (result,):
        return None
    if name == "sadd":
        return operands[operands[0] == result]
    return operands[0].offset if name == "lea" else None


def steps_of(loop: BasicBlock) -> dict[Register, int]:
    """Returns what an iteration adds to each register whose only write is such an increment."""
    carried = {register for register in loop.inputs if loop.writes.get(register) == 1}
    updates = [instruction for instruction in loop.instructions if instruction.result in carried]
    return {i.result: step for i in updates if i.result and (step := step_of(i)) is not None}


def find_loops(blocks: list[BasicBlock]) -> list[Loop]:
    """Finds the loops, with inner loops before those around them."""
    numbers = {block.label: number for number, block in enumerate(blocks)}
    jumps = [(n, numbers[b.branch.target]) for n, b in enumerate(blocks) if b.branch and b.branch.target]
    # What lies after the end has been set aside, and jumps back to where it came from.
    end = max(
        (n for n, b in enumerate(blocks) if b.branch and b.branch.opcode.name in ("ret", "halt")), default=len(blocks)
    )
    tails = {target: source for source, target in jumps if target <= source < end}
    first_from, last_from = {t: s for s, t in reversed(jumps)}, {t: s for s, t in jumps}
    loops = []
    for head, tail in sorted(tails.items(), key=lambda pair: (pair[1], -pair[0])):
        closed = all(head <= first_from[n] and last_from[n] <= tail for n in range(head, tail + 1) if n in first_from)
        before = blocks[head - 1].branch if head else None
        entered = head > 0 and closed and (before is None or (before.falls_through and before.target is not None))
        counting = _counting(blocks[head : tail + 1], blocks[head - 1] if entered else None) if closed else None
        loops.append(Loop(head, tail, counting, entered))
    return loops


def _counting(body: list[BasicBlock], preheader: BasicBlock | None) -> Counting | None:
    *last, jump = body[-1].instructions
    test = next((n for n in reversed(range(len(last))) if last[n].result == jump.guard), None) if jump.guard else None
    if jump.opcode.name != "jump" or test is None or last[test].opcode.name != "plt" or last[test].guard:
        return None
    counter, bound = last[test].operands
    writes, moves = (sum([block.writes.get(register, 0) for block in body]) for register in (counter, bound))
    update = next((n for n in reversed(range(len(last))) if last[n].result == counter), None)
    if update is None or writes > 1 or moves or (step := step_of(last[update]) or 0) <= 0:
        return None
    start = next((i for i in reversed(preheader.instructions if preheader else []) if i.result == counter), None)
    first = start.operands[0] if start and start.opcode.name == "smov" and not start.reads else None
    return Counting(counter, step, step * (update < test), bound, first)


def frequencies(blocks: list[BasicBlock], loops: list[Loop], unknown_trips: int = ASSUMED_TRIPS) -> list[int]:
    """How often each block runs in one launch, if no forward branch is taken."""
    found = [1] * len(blocks)
    for loop in loops:
        trips = (loop.counting and loop.counting.trips) or unknown_trips
        for number in range(loop.head, loop.tail + 1):
            found[number] *= trips
    return found


def shifted(
    instruction: Instruction, deltas: Mapping[Register, int], names: Mapping[Register, Register]
) -> Instruction:
    """Renames it, and rewrites it as if registers held `deltas` more.

    Those may only be in addresses or added to an immediate."""
    if instruction.opcode.name != "sadd" or deltas.keys().isdisjoint(instruction.operands):
        return instruction.renamed(names, deltas)
    operands = tuple(wrap32(x + deltas[instruction.reads[0]]) if type(x) is int else x for x in instruction.operands)
    moved = Instruction(instruction.opcode, operands, instruction.result, instruction.guard, instruction.location)
    return moved.renamed(names)


def advance(register: Register, by: int, into: Register | None = None) -> Instruction:
    if register.file == "a":
        return make("lea", Address(by, register), into=into or register)
    return make("sadd", register, wrap32(by), into=into or register)


class LoopBody(NamedTuple):
    """A counted loop of one block, without its counting. Any iteration is `shifted` from the first."""

    label: str
    instructions: list[Instruction]
    counting: Counting
    steps: dict[Register, int]
    """What an iteration adds to each induction register. The instructions read its value at the start."""
    private: set[Register]
    """The registers that each iteration writes before it reads them, and that nothing reads after the loop."""

    def iteration(self, ahead: int) -> dict[Register, int]:
        return {register: step * ahead for register, step in self.steps.items()}

    def stepping(self, iterations: int) -> list[Instruction]:
        return [advance(register, by) for register, by in self.iteration(iterations).items() if by]


def loop_body(block: BasicBlock, counting: Counting, leaving: set[Register], names: Names) -> LoopBody | None:
    """Extracts a loop's body, or returns None if other code needs its test. `leaving` is what is live at its end."""
    *code, jump = block.instructions
    if jump.guard in leaving or [instruction for instruction in code if jump.guard in instruction.reads]:
        return None
    steps = steps_of(block)
    passed = dict.fromkeys(steps, 0)
    has_stepped, stepping = False, set(steps)
    copies: dict[Register, Register] = {}
    body: list[Instruction] = []
    for instruction in code:
        if (result := instruction.result) and result in steps:
            passed[result], has_stepped = steps[result], True
            copies.pop(result, None)
        elif result is None or result != jump.guard:
            is_offset = instruction.opcode.name == "sadd" and int in map(type, instruction.operands)
            if not (stepping.isdisjoint(instruction.reads) or stepping.isdisjoint(instruction.operands) or is_offset):
                plain = [operand for operand in instruction.operands if operand in stepping]
                for register in plain:
                    if register not in copies:
                        copies[register] = names.like(register)
                        body.append(advance(register, passed[register], copies[register]))
                operands = tuple(copies[x] if x in plain else x for x in instruction.operands)
                instruction = Instruction(instruction.opcode, operands, result, instruction.guard, instruction.location)
            body.append(shifted(instruction, passed, {}) if has_stepped else instruction)
    private = {i.result for i in body if i.result and i.result.virtual and i.result not in leaving}
    return LoopBody(block.label or "", body, counting, steps, private)
