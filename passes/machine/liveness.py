"""Which registers are live where, and how many at once."""

from collections import Counter, defaultdict
from typing import NamedTuple

from ...analysis.basic_blocks import BasicBlock, successors
from ...targets.chip import Chip
from ...targets.instruction import Instruction, Pool, Register


def pool_size(pool: Pool, chip: Chip) -> int:
    return chip.tiles_per_mxu if pool[0] == "m" else chip.registers(pool[0])


class LiveRegisters(NamedTuple):
    entering: list[set[Register]]
    leaving: list[set[Register]]


def liveness(blocks: list[BasicBlock]) -> LiveRegisters:
    entering = [set(block.inputs) for block in blocks]
    following, leaving = successors(blocks), [set[Register]() for _ in blocks]
    preceding: list[list[int]] = [[] for _ in blocks]
    for number, others in enumerate(following):
        for other in others:
            preceding[other].append(number)
    news = [set(block.inputs) for block in blocks]  # what enters each block, and its predecessors do not know yet
    while any(news):
        for number in reversed(range(len(blocks))):
            if new := news[number]:
                news[number] = set()
                for before in preceding[number]:
                    leaving[before] |= new
                    if passing := (new - entering[before]).difference(blocks[before].writes):
                        entering[before] |= passing
                        news[before] |= passing
    return LiveRegisters(entering, leaving)


def peaks_ahead(instructions: list[Instruction], leaving: set[Register]) -> list[dict[Pool, int]]:
    """Returns for each instruction the most registers of each pool that are live at once from there on."""
    live = set(leaving)
    counts = defaultdict(int, Counter([register.pool for register in live]))
    peak, peaks = dict(counts), []
    for instruction in reversed(instructions):
        if result := instruction.result:
            if result in live:
                live.remove(result)
                counts[result.pool] -= 1
            elif counts[result.pool] >= peak.get(result.pool, 0):  # it takes a register even if nothing reads it
                peak = peak | {result.pool: counts[result.pool] + 1}
        for register in instruction.reads:
            if register not in live:
                live.add(register)
                counts[pool] = count = counts[pool := register.pool] + 1
                if count > peak.get(pool, 0):
                    peak = peak | {pool: count}
        peaks.append(peak)
    return peaks[::-1]


def pressure(blocks: list[BasicBlock]) -> dict[str, int]:
    """Returns the most registers of each file that are live at once. Tiles count for each matrix unit separately."""
    most = dict.fromkeys("mvsap", 0)
    for block, leaving in zip(blocks, liveness(blocks).leaving):
        for peak in peaks_ahead(block.instructions, leaving)[:1]:
            for pool, count in peak.items():
                most[pool[0]] = max(most[pool[0]], count)
    return most
