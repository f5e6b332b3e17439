"""Which registers are live where, and how many at once."""

from collections import Counter
from typing import NamedTuple

from ...analysis.basic_blocks import BasicBlock, successors
from ...targets.chip import Chip
from ...targets.instruction import Instruction, Register

Pool = tuple[str, int]
"""A register file and, for `m`, a matrix unit."""


def pool_of(register: Register) -> Pool:
    return register.file, register.mxu


def pool_size(pool: Pool, chip: Chip) -> int:
    return chip.tiles_per_mxu if pool[0] == "m" else chip.registers(pool[0])


class LiveRegisters(NamedTuple):
    entering: list[set[Register]]
    leaving: list[set[Register]]


def liveness(blocks: list[BasicBlock]) -> LiveRegisters:
    entering = [set(block.inputs) for block in blocks]
    following, leaving = successors(blocks), [set[Register]() for _ in blocks]
    changed = True
    while changed:
        changed = False
        for number in reversed(range(len(blocks))):
            live = set[Register]().union(*(entering[other] for other in following[number]))
            if len(live) != len(leaving[number]):
                leaving[number], changed = live, True
                entering[number].update(live.difference(blocks[number].writes))
    return LiveRegisters(entering, leaving)


def peaks_ahead(instructions: list[Instruction], leaving: set[Register]) -> list[dict[Pool, int]]:
    """Returns for each instruction the most registers of each pool that are live at once from there on."""
    live = set(leaving)
    counts = Counter(map(pool_of, live))
    peak, peaks = dict(counts), []

    def add(register: Register) -> None:
        nonlocal peak
        if register not in live:
            live.add(register)
            counts[pool := pool_of(register)] += 1
            if counts[pool] > peak.get(pool, 0):
                peak = peak | {pool: counts[pool]}

    for instruction in reversed(instructions):
        if result := instruction.result:
            add(result)  # it takes a register even if nothing reads it
            live.remove(result)
            counts[pool_of(result)] -= 1
        for register in instruction.reads:
            add(register)
        peaks.append(peak)
    return peaks[::-1]


def pressure(blocks: list[BasicBlock]) -> dict[str, int]:
    """Returns the most registers of each file that are live at once. Tiles count for each matrix unit separately."""
    most = dict.fromkeys("mvsap", 0)
    for block, leaving in zip(blocks, liveness(blocks).leaving):
        for peak in peaks_ahead(block.instructions, leaving)[:1]:
            for (file, _), count in peak.items():
                most[file] = max(most[file], count)
    return most
