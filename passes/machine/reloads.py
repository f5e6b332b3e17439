"""Loads a value again after a long latency, so that no register has to hold it while the pipeline waits."""

from collections import Counter

from ...analysis.basic_blocks import Names
from ...targets.chip import Chip
from ...targets.instruction import Instruction, Register
from .accesses import may_overlap
from .loops import LoopBody
from .timing import long_latency

_LONGEST_RECIPE = 3
"""A value may be recomputed by a load and the two shifts that widen it."""


def with_reloads(loop: LoopBody, names: Names, chip: Chip) -> LoopBody | None:
    """Adds reloads to the loop, or returns None if no loaded value is used on both sides of a long latency."""
    writes = Counter(instruction.result for instruction in loop.instructions)
    recipes: dict[Register, tuple[int, list[Instruction]]] = {}
    """Maps each value that can be recomputed to the number of stores before its load, and its instructions."""
    made_at: dict[Register, int] = {}
    copies: dict[tuple[Register, int], Register] = {}
    code, stores = list[Instruction](), list[Instruction]()

    def is_steady(register: Register | None) -> bool:
        return not writes[register] or (writes[register] == 1 and register in loop.private)

    def again(register: Register, level: int) -> Register:
        if register in recipes and level > made_at[register] and (register, level) not in copies:
            since, recipe = recipes[register]
            if not any(may_overlap(recipe[0], store) for store in stores[since:]):
                for step in recipe:
                    if step.result and (step.result, level) not in copies:
                        copies[step.result, level] = names.like(step.result)
                        code.append(step.renamed({r: copies.get((r, level), r) for r in step.registers}))
        return copies.get((register, level), register)

    for instruction, level in zip(loop.instructions, _levels(loop.instructions, chip)):
        opcode, result, reads = instruction.opcode, instruction.result, instruction.reads
        renaming = {register: again(register, level) for register in reads}
        code.append(instruction.renamed(renaming))
        if opcode.is_store:
            stores.append(instruction)
        elif result and not instruction.guard and all(map(is_steady, (result, *reads))):
            made_at[result] = level
            if opcode.name == "vld":
                recipes[result] = len(stores), [instruction]
            elif opcode.slot == "vector" and not opcode.unit and len(reads) == 1 and reads[0] in recipes:
                since, recipe = recipes[reads[0]]
                if len(recipe) < _LONGEST_RECIPE:
                    recipes[result] = since, [*recipe, instruction]
    return loop._replace(instructions=code, private=loop.private | set(copies.values())) if copies else None


def _levels(code: list[Instruction], chip: Chip) -> list[int]:
    """Counts the long latencies before each instruction, if it runs as late as its users allow."""
    long, ready, levels = long_latency(chip), dict[Register | None, int](), list[int]()
    for instruction in code:
        levels.append(max((ready.get(register, 0) for register in instruction.reads), default=0))
        ready[instruction.result] = levels[-1] + (instruction.latency(chip) > long)
    due: dict[Register | None, int] = {}
    for number, instruction in reversed(list(enumerate(code))):
        if instruction.result in due:
            levels[number] = due.pop(instruction.result) - (instruction.latency(chip) > long)
        for register in instruction.reads:
            due[register] = min(due.get(register, levels[number]), levels[number])
    return levels
