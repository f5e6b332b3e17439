"""Decides for each loop of one block whether to pipeline it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ...targets.chip import Chip
from ...targets.instruction import Register
from ...targets.isa import Effect
from .blocks import BasicBlock, Names
from .list_scheduling import list_schedule
from .liveness import liveness
from .loops import Loop, find_loops, frequencies, loop_body
from .modulo import MOST_STAGES, Bounds, ModuloScheduler
from .pipelining import Pipelined, pipelined
from .timing import period, steady_cycles

_LEAST_GAIN = 0.03
"""Of a loop's time."""
_CYCLES_PER_INSTRUCTION = 0.5
"""What a launch must save for each instruction that pipelining adds to the code."""
_MOST_ADDED = 4000
"""Instructions in a prologue and an epilogue, beyond one more copy of the body."""


class Verdict(NamedTuple):
    block: int
    label: str
    plain: BasicBlock | None = None
    """The loop scheduled by its critical path, if that was tried."""
    plain_interval: int = 0
    bounds: Bounds | None = None
    pipeline: Pipelined | None = None
    obstacle: str = ""

    def __str__(self) -> str:
        if self.pipeline is None:
            figures = f"; initiation interval {self.plain_interval}, {self.bounds}" if self.bounds else ""
            return f"loop @{self.label} is not pipelined: {self.obstacle}{figures}"
        _, interval, stages, unrolled, copies = self.pipeline
        renaming = f", kernel unrolled {unrolled} times" * (unrolled > 1) + f", {copies} copies" * (copies > 0)
        figures = f"initiation interval {math.ceil(interval)}, {self.bounds}, was {self.plain_interval}"
        return f"loop @{self.label} is pipelined: {figures}; {stages} stages{renaming}"


def judge_loops(blocks: list[BasicBlock], chip: Chip, thrifty: bool) -> Iterator[Verdict]:
    """Without `thrifty`, any gain will do."""
    loops = find_loops(blocks)
    if not (simple := [loop for loop in loops if blocks[loop.head].is_loop]):
        return
    weights, leaving, names = frequencies(blocks, loops), liveness(blocks).leaving, Names(blocks)
    for loop in simple:
        entries = weights[loop.head] // loop.trips if thrifty else None
        yield _judge(blocks[loop.head], loop, leaving[loop.head], entries, names, chip)


def _judge(
    block: BasicBlock, loop: Loop, leaving: set[Register], entries: int | None, names: Names, chip: Chip
) -> Verdict:
    verdict, size = Verdict(loop.head, block.label or ""), len(block.instructions)
    if any(instruction.opcode.effect is Effect.SYNC for instruction in block.instructions):
        return verdict._replace(obstacle="it starts or awaits a copy, or meets another core")
    counted = loop.counting if loop.head == loop.tail else None
    if not counted or not (body := loop_body(block, counted, leaving, names)) or not body.instructions:
        return verdict._replace(obstacle="it is no counted loop with work of its own")
    if not counted.counter.virtual:
        return verdict._replace(obstacle="its registers are already allocated")
    if loop.trips < 2:
        return verdict._replace(obstacle="it runs once")

    def pays(saved: float, added: int) -> bool:
        if entries is None:
            return saved > 0
        in_all = saved * (loop.trips - 1) * entries
        return saved >= _LEAST_GAIN * verdict.plain_interval and in_all >= _CYCLES_PER_INSTRUCTION * added

    plain, scheduler = list_schedule(block, chip, True, leaving), ModuloScheduler(body, leaving, chip)
    interval = period(steady_cycles(plain.instructions, chip), chip)
    verdict = verdict._replace(plain=plain, plain_interval=interval, bounds=scheduler.bounds)
    too_little = verdict._replace(obstacle="it would gain too little for the code that it adds")
    if not pays(interval - scheduler.bounds.minimum, size):
        return too_little
    most_stages = min(MOST_STAGES, 2 + _MOST_ADDED // size, counted.trips or MOST_STAGES)
    if (schedule := scheduler.schedule(interval, most_stages)) is None:
        return verdict._replace(obstacle=scheduler.obstacle)
    pipeline = pipelined(body, schedule, plain, names, chip)
    added = sum(len(part.instructions) for part in pipeline.blocks) - size
    return verdict._replace(pipeline=pipeline) if pays(interval - pipeline.interval, added) else too_little
