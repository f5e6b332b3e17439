from collections.abc import Iterator
from dataclasses import dataclass

from ....analysis.basic_blocks import BasicBlock, Names, make, tidied
from ....targets.chip import Chip
from ....targets.instruction import Instruction, Label, Register
from ..effort import prices
from ..liveness import liveness
from ..loops import Loop, LoopBody, find_loops, frequencies, loop_body, shifted
from ..timing import busy_cycles, timings
from .base import MachinePass

_LARGEST_NEST, _LARGEST_BODY = 800, 320
"""The most instructions in a loop with flattened inner loops, and in a partly unrolled one."""
_MOST_TIMES, _FEWEST_TRIPS_LEFT = 16, 6
_CYCLES_PER_INSTRUCTION = 4
"""A launch must save this many cycles for each added instruction."""
_COPIES = 2
"""Pipelining copies an instruction about this often."""
_LEAST_GAIN = 0.05
_FILL_CYCLES = 16
"""The cycles that a pipeline takes to fill and drain, beyond its longest latency."""


@dataclass(frozen=True)
class Unroll(MachinePass):
    """Unrolls loops with constant counts, where the time saved is worth the code.

    Short inner loops are flattened, so that the loop around them can be pipelined. A loop whose branch is much of
    its time is unrolled in part, with the odd iterations ahead of it. `factor` unrolls each innermost loop so often.
    """

    name = "tpu-unroll"
    factor: int = 0

    def improve(self, blocks: list[BasicBlock], chip: Chip) -> list[BasicBlock]:
        names = Names(blocks)
        if self.factor:
            return _unrolled(blocks, dict.fromkeys(filter(_is_simple, find_loops(blocks)), self.factor), names)
        while (flatter := _unrolled(blocks, dict(_to_flatten(blocks, chip)), names)) != blocks:
            blocks = tidied(flatter, blocks)
        return _unrolled(blocks, dict(_to_widen(blocks, chip)), names)


def _is_simple(loop: Loop) -> bool:
    return loop.head == loop.tail and loop.counting is not None and loop.counting.trips is not None


def _prices(blocks: list[BasicBlock], loops: list[Loop], chip: Chip) -> list[float]:
    """Returns the cycles that one run of each block must save for each added instruction."""
    both = zip(frequencies(blocks, loops), prices(blocks, loops, chip))
    return [max(_CYCLES_PER_INSTRUCTION / runs, _COPIES * price) for runs, price in both]


def _to_flatten(blocks: list[BasicBlock], chip: Chip) -> Iterator[tuple[Loop, int]]:
    loops = find_loops(blocks)
    asked, simple = _prices(blocks, loops, chip), {loop.head: loop for loop in loops if _is_simple(loop)}
    yield from ((loop, 1) for loop in simple.values() if loop.trips == 1)
    for outer in loops:
        nest = range(outer.head, outer.tail + 1)
        if not outer.counting or any(blocks[n].branch and n not in simple for n in nest[:-1]) or len(nest) == 1:
            continue
        if not (inner := [simple[n] for n in nest if n in simple]) or any(blocks[n].synchronises for n in nest):
            continue
        times = {n: simple[n].trips if n in simple else 1 for n in nest if blocks[n].instructions}
        size = sum(len(blocks[n].instructions) * count for n, count in times.items())
        if size > _LARGEST_NEST or any(blocks[n].streams for n in nest):
            continue
        busy = sum(busy_cycles(blocks[n], chip) * count for n, count in times.items())
        saved = sum(max(timings(blocks[n].instructions, chip))[0] for n in times)
        saved += sum(_FILL_CYCLES + (chip.branch_cycles - 1) * loop.trips for loop in inner)
        added = size - sum(len(blocks[n].instructions) for n in nest)
        if saved >= 2 * _LEAST_GAIN * busy and saved >= asked[outer.tail] * added:
            yield from ((loop, loop.trips) for loop in inner)


def _to_widen(blocks: list[BasicBlock], chip: Chip) -> Iterator[tuple[Loop, int]]:
    loops = find_loops(blocks)
    asked = _prices(blocks, loops, chip)
    for loop in filter(_is_simple, loops):
        block, factor = blocks[loop.head], 1
        if block.synchronises or block.streams or any(opcode.unit == "mxu" for opcode in block.opcodes):
            continue
        size, busy = len(block.instructions), busy_cycles(block, chip)
        # A pipeline has only so many stages to spread a long latency over.
        overhead = max(chip.branch_cycles, max(timings(block.instructions, chip))[0] / 4 - busy)
        # Each result from the cross-lane unit holds a register through the iterations that it takes to arrive.
        crossings = sum(count for opcode, count in block.opcodes.items() if opcode.unit == "xlu")
        most = min(_MOST_TIMES, chip.vector_registers // 4 // crossings) if crossings else _MOST_TIMES
        while (wider := 2 * factor) <= min(most, loop.trips // _FEWEST_TRIPS_LEFT, _LARGEST_BODY // size):
            saved, added = overhead / wider, size * (factor + loop.trips % wider - loop.trips % factor)
            if saved < _LEAST_GAIN * busy or saved < asked[loop.head] * added:
                break
            factor = wider
        if factor > 1:
            yield loop, factor


def _unrolled(blocks: list[BasicBlock], factors: dict[Loop, int], names: Names) -> list[BasicBlock]:
    if not factors:
        return blocks
    live, parts = liveness(blocks), [[block] for block in blocks]
    for loop, factor in factors.items():
        assert loop.counting
        if body := loop_body(blocks[loop.head], loop.counting, live.leaving[loop.head], names):
            after = live.entering[loop.head + 1] if loop.head + 1 < len(blocks) else set[Register]()
            parts[loop.head] = _unroll(body, loop.trips, max(factor, 1), after, names)
    return [block for part in parts for block in part]


def _unroll(body: LoopBody, trips: int, factor: int, after: set[Register], names: Names) -> list[BasicBlock]:
    private = [i.result for i in body.instructions if i.result and i.result in body.private]

    def iterations(count: int) -> Iterator[Instruction]:
        for number in range(count):
            own, ahead = names.like_each(private), body.iteration(number)
            yield from [shifted(i, ahead, own) for i in body.instructions]

    if factor >= trips:
        last = [i for i in body.stepping(trips) if i.result and (i.result in after or not i.result.virtual)]
        return [BasicBlock(None, [*iterations(trips), *last])]
    counter, step, _, _, first = body.counting
    assert first is not None
    odd, more = trips % factor, names.register("p")
    counting = [make("plt", counter, first + (trips - factor) * step, into=more), *body.stepping(factor)]
    peeled = [*iterations(odd), *body.stepping(odd)]
    if odd:  # so that later passes can still see the trip count
        peeled = [*(i for i in peeled if i.result != counter), make("smov", first + odd * step, into=counter)]
    loop = [*iterations(factor), *counting, make("jump", Label(body.label), guard=more)]
    return [BasicBlock(None, peeled), BasicBlock(body.label, loop)]
