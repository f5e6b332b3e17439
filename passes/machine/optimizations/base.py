"""What the machine-level passes share: reading and writing code, checking it, and saying what was saved."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ....analysis.basic_blocks import BasicBlock, codes_of, read_blocks, split_blocks, tidied, write_blocks
from ....dialects import tpu
from ....dialects.locations import blaming
from ....support.wording import count_text, list_text
from ....targets.chip import Chip
from ....targets.instruction import Label
from ... import remarks
from ...checkers.behaviour import check_behaviour
from ..list_scheduling import list_schedule
from ..loops import find_loops


@dataclass(frozen=True)
class MachinePass(ModulePass):
    check: bool = False

    @abstractmethod
    def improve(self, blocks: list[BasicBlock], chip: Chip) -> list[BasicBlock]:
        """Returns improved code. It must not modify `blocks`, and must return unchanged blocks as the same objects."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        chip = tpu.target_of(op).chip
        for code in codes_of(op):
            old = read_blocks(code)
            if (new := self.improve(old, chip)) == old:
                continue
            if new is None:
                raise TypeError("improve must give the list of blocks, even if it changes none")
            unchanged = set(old)
            new = tidied([part for block in new for part in ([block] if block in unchanged else _split(block))], old)
            if self.check:
                with blaming(code, f"{self.name} has broken @{code.symbol}: "):
                    check_behaviour(old, new, chip)
            costs = zip(_cost(old, chip), _cost(new, chip)) if remarks.wanted() else ()
            if any(saved := [round(before - after) for before, after in costs]):
                remarks.remark(code, "applied", f"@{code.symbol}: each launch {_changes(saved)}")
            write_blocks(code, new)


def _split(block: BasicBlock) -> list[BasicBlock]:
    """Ends the block at each branch, in case a user's pass has put one inside."""
    if sum(count for opcode, count in block.opcodes.items() if opcode.is_branch) == (block.branch is not None):
        return [block]
    return split_blocks([Label(block.label), *block.instructions] if block.label else block.instructions)


def _changes(saved: list[int]) -> str:
    """Says what is saved and what is added, as in `saves about 4 cycles, and adds 9 instructions`."""
    units = [("", "instruction", ""), ("", "memory access", "memory accesses"), ("about ", "cycle", "")]
    clauses = []
    for verb, sign in (("saves", 1), ("adds", -1)):
        parts = [hedge + count_text(sign * n, *names) for n, (hedge, *names) in zip(saved, units) if sign * n > 0]
        if parts:
            clauses.append(f"{verb} {list_text(parts)}")
    return ", and ".join(clauses)


def _cost(blocks: list[BasicBlock], chip: Chip) -> tuple[float, float, float]:
    """Estimates one launch's instructions, accesses and cycles. Each block is scheduled alone, and no copy waits."""
    instructions = accesses = cycles = 0.0
    for block, (runs, taken) in zip(blocks, _runs(blocks)):
        instructions += runs * len(block.instructions)
        accesses += runs * sum(instruction.opcode.space is not None for instruction in block.instructions)
        issues = list_schedule(block, chip, True, None).cycles
        cycles += runs * (issues[-1] + 1 + taken * (chip.branch_cycles - 1) if issues else 0)
    return instructions, accesses, cycles


def _runs(blocks: list[BasicBlock]) -> Iterator[tuple[float, float]]:
    """How often each block runs, and the share of that which ends in a taken branch.

    A branch over one plain block is taken half of the time, and any other forward one never.
    """
    loops, arriving, flow = find_loops(blocks), defaultdict[str | None, float](float), 1.0
    heads, tails = {loop.head: loop.trips for loop in loops}, {loop.tail: loop.trips for loop in loops}
    for number, block in enumerate(blocks):
        flow = (flow + arriving.pop(block.label, 0)) * heads.get(number, 1)
        taken, jump = 0.0, block.branch
        if number in tails:
            taken = 1 - 1 / tails[number]
        elif jump and jump.target:
            skips_one = [jump.target] == [other.label for other in blocks[number + 2 : number + 3]]
            taken = 0.5 * (skips_one and number + 1 not in heads) if jump.guard else 1.0
            arriving[jump.target] += flow * taken
        yield flow, taken
        flow *= 1 - taken
