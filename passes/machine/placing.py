"""Schedules a block in one pass: each instruction, in order, takes the first cycle that has room for it.

A later instruction can fill a gap that earlier ones have left, but never delays them. Registers are a resource like
the slots: a new value needs one that is free from its cycle on, so moving it up cannot cause a spill.
"""

from bisect import bisect, insort
from collections import Counter, defaultdict
from operator import attrgetter

from ...analysis.basic_blocks import BasicBlock
from ...targets.instruction import Pool, Register
from ...targets.isa import SLOTS, unit_count
from .dependences import DependenceGraph
from .liveness import pool_size

_Free = list[int]
"""The cycles from which the unused registers of a pool are free, in rising order."""
_pool_of = attrgetter("pool")
_RECENT = 32
"""If the block's own order has no register for a value, it issues after this many instructions before it."""
_SPARE_SHARE = 1 / 16
"""This share of the vector registers stays unused, as values that span blocks seldom pack perfectly."""


def place_in_order(
    block: BasicBlock, graph: DependenceGraph, leaving: set[Register] | None, earliest: list[int]
) -> list[int]:
    """Returns each instruction's cycle. `leaving` is what is live after the block, if its registers are virtual."""
    chip, code, holds = graph.chip, block.instructions, graph.holds
    horizon = max(earliest, default=0) + sum(graph.latencies) + 2 * sum(holds) + len(code) + 1
    # A byte for each slot in each cycle, which is 1 once the slot is taken.
    rows = {slot: (bytearray(horizon * chip.slots(slot)), chip.slots(slot)) for slot in SLOTS}
    # A bit for each cycle in which work cannot start on a unit. The graph already spaces matmuls.
    blocked = {unit: [0] * unit_count(unit, chip) for unit in ("xlu", "eup")}
    takes, gives = _register_traffic(block, graph, leaving)
    cycles: list[int] = []
    for number, (instruction, edges, cycle, free) in enumerate(zip(code, graph.edges, earliest, takes)):
        for source, latency, _ in edges:
            if cycles[source] + latency > cycle:
                cycle = cycles[source] + latency
        if free is not None and (not free or free[0] > cycle):
            cycle = free[0] if free else max([cycle, *cycles[-_RECENT:]])
        opcode = instruction.opcode
        taken, width = rows[opcode.slot]
        place = taken.find(0, cycle * width)
        if opcode.unit in blocked:
            place = _place_on_unit(blocked[opcode.unit], holds[number], taken, width, place)
        taken[place] = 1
        cycles.append(cycle := place // width)
        if number in gives:
            for pool, readers in gives[number]:
                insort(pool, cycle if len(readers) == 1 else max(map(cycles.__getitem__, readers)))
        if free:  # the one that was freed last leaves the others to instructions that can go earlier
            del free[max(bisect(free, cycle) - 1, 0)]
    return cycles


def _place_on_unit(units: list[int], hold: int, taken: bytearray, width: int, place: int) -> int:
    """Reserves one of the units, and returns the first slot from `place` on at which both are free."""
    while True:
        cycle = place // width
        waits = [(~(ahead := blocked >> cycle) & ahead + 1).bit_length() - 1 for blocked in units]
        if not (wait := min(waits)):
            units[waits.index(0)] |= (1 << 2 * hold - 1) - 1 << cycle >> hold - 1
            return place
        place = taken.find(0, (cycle + wait) * width)


def _register_traffic(
    block: BasicBlock, graph: DependenceGraph, leaving: set[Register] | None
) -> tuple[list[_Free | None], dict[int, list[tuple[_Free, list[int]]]]]:
    """Returns the pool from which each instruction takes a register, and those to which it gives one back.

    A register that is given back comes with the instructions that read it."""
    gives: dict[int, list[tuple[_Free, list[int]]]] = defaultdict(list)
    if leaving is None:
        return [None] * len(block.instructions), gives
    entering = Counter(map(_pool_of, leaving.difference(block.writes) | block.inputs))
    scarce: dict[Pool, _Free] = {}
    for pool, written in Counter(map(_pool_of, block.writes)).items():
        size = pool_size(pool, graph.chip)
        if written > (unused := size - entering[pool] - int(size * _SPARE_SHARE) * (pool == "v")):
            scarce[pool] = [0] * unused
    takes = [i.result and scarce.get(i.result.pool) for i in block.instructions]
    for number in graph.rewrites:
        takes[number] = None
    for register, readers in graph.readers.items() if scarce else ():
        if register not in leaving and (free := scarce.get(register.pool)) is not None:
            if takes[last := readers[-1]] is free and readers[0] == last:  # the result takes over the register
                takes[last] = None
            else:
                gives[last].append((free, readers))
    for number, free in enumerate(takes) if scarce else ():  # a FIFO must also give the results that nobody wants
        if free is not None and (result := block.instructions[number].result) not in graph.readers:
            gives[number] += [(free, [number])] * (result not in leaving)
    return takes, gives
