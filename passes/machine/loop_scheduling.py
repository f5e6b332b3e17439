"""Decides for each loop of one block whether to pipeline it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ...analysis.basic_blocks import BasicBlock, Names, join_blocks, make
from ...support.wording import count_text
from ...targets.chip import Chip
from ...targets.instruction import Register
from .colouring import Colouring
from .effort import prices
from .list_scheduling import is_paced_by_matmuls, list_schedule
from .liveness import liveness
from .loops import Loop, find_loops, frequencies, loop_body
from .modulo import MOST_STAGES, Bounds, ModuloScheduler
from .pipelining import Pipeline
from .reloads import with_reloads
from .timing import IssueTimeline, period, steady_cycles

_LEAST_GAIN = 0.03
"""Pipelining must save at least this share of a loop's time."""
_CYCLES_PER_INSTRUCTION = 0.5
"""A launch must save this many cycles for each instruction that pipelining adds to the code."""
_MOST_ADDED = 4000
"""A prologue and an epilogue may add this many instructions beyond one more copy of the body."""
_SURE_SHARE = 0.6
"""A pipeline with more than this share of the vector registers live is test-coloured, as a spill would undo it."""
_BACKING_OFF = 1.08
_FAR_FROM_BOUND = 1.3
"""An interval this far above the minimum is usually due to a lack of registers."""


class LoopVerdict(NamedTuple):
    block: int
    label: str
    plain_interval: int = 0
    bounds: Bounds | None = None
    pipeline: Pipeline | None = None
    obstacle: str = ""

    def __str__(self) -> str:
        if self.pipeline is None:
            figures = f"; initiation interval {self.plain_interval}, {self.bounds}" if self.bounds else ""
            return f"loop @{self.label} is not pipelined: {self.obstacle}{figures}"
        interval, unrolled, copies = self.pipeline.interval, self.pipeline.unrolled, self.pipeline.copies
        renaming = f", kernel unrolled {unrolled} times" * (unrolled > 1)
        renaming += f", {count_text(copies, 'copy', 'copies')}" * (copies > 0)
        figures = f"initiation interval {math.ceil(interval)}, {self.bounds}, was {self.plain_interval}"
        return f"loop @{self.label} is pipelined: {figures}; {count_text(self.pipeline.stages, 'stage')}{renaming}"


def judge_loops(blocks: list[BasicBlock], chip: Chip, thrifty: bool) -> Iterator[LoopVerdict]:
    """Decides which loops to pipeline. With `thrifty`, the gain must be worth the added code."""
    loops = find_loops(blocks)
    if not (simple := [loop for loop in loops if blocks[loop.head].is_loop]):
        return
    weights, leaving, names = frequencies(blocks, loops), liveness(blocks).leaving, Names(blocks)
    asked = prices(blocks, loops, chip)
    for loop in simple:
        price = max(_CYCLES_PER_INSTRUCTION / weights[loop.head], asked[loop.head]) * loop.trips if thrifty else None
        yield _judge(blocks[loop.head], loop, leaving[loop.head], price, names, chip)


def _judge(
    block: BasicBlock, loop: Loop, leaving: set[Register], price: float | None, names: Names, chip: Chip
) -> LoopVerdict:
    """`price` is what one run through the loop must save for each added instruction."""
    verdict, size = LoopVerdict(loop.head, block.label or ""), len(block.instructions)
    if block.synchronises:
        return verdict._replace(obstacle="it starts or awaits a copy, or meets another core")
    counted = loop.counting if loop.head == loop.tail else None
    if counted and not counted.counter.virtual:
        return verdict._replace(obstacle="its registers are already allocated")
    if counted and is_paced_by_matmuls(block, chip):
        return verdict._replace(obstacle="lowering has pipelined its matmuls")
    if not counted or not (body := loop_body(block, counted, leaving, names)) or not body.instructions:
        return verdict._replace(obstacle="it is no counted loop with work of its own")
    if loop.trips < 2:
        return verdict._replace(obstacle="it runs once")

    def pays(saved: float, added: int) -> bool:
        if price is None:
            return saved > 0
        return saved >= _LEAST_GAIN * verdict.plain_interval and saved * (loop.trips - 1) >= price * added

    plain = list_schedule(block, chip, price is None, leaving)
    interval = period(steady_cycles(plain.instructions, chip), chip)
    verdict = verdict._replace(plain_interval=interval, obstacle="it would gain too little for the code that it adds")
    scheduler = ModuloScheduler(body, leaving, chip)
    verdict = verdict._replace(bounds=scheduler.bounds)
    if not pays(interval - scheduler.bounds.minimum, size):
        return verdict
    most_stages = min(MOST_STAGES, 2 + _MOST_ADDED // size, counted.trips or MOST_STAGES)
    pipeline = _pipeline(scheduler, interval, most_stages, plain, leaving, names)
    reached = interval if isinstance(pipeline, str) else math.ceil(pipeline.interval)
    if reached > _FAR_FROM_BOUND * scheduler.bounds.minimum and (lighter := with_reloads(body, names, chip)):
        other = _pipeline(ModuloScheduler(lighter, leaving, chip), reached, most_stages, plain, leaving, names)
        if not isinstance(other, str) and other.interval < reached * (1 - _LEAST_GAIN):
            pipeline = other
    if isinstance(pipeline, str):
        return verdict._replace(obstacle=pipeline)
    return verdict._replace(pipeline=pipeline) if pays(interval - pipeline.interval, pipeline.size - size) else verdict


def _pipeline(
    scheduler: ModuloScheduler, worst: int, most_stages: int, plain: BasicBlock, leaving: set[Register], names: Names
) -> Pipeline | str:
    """Returns a pipeline that needs no spills, or else the reason why there is none."""
    chip, least = scheduler.chip, 0
    while schedule := scheduler.schedule(worst, most_stages, least):
        pipeline = Pipeline(scheduler.loop, schedule, plain, names, chip)
        # In an unrolled kernel, the gaps between long lifetimes can be as long as those, and of no use.
        live = scheduler.most_live(schedule)["v"]
        if live <= (_SURE_SHARE if pipeline.unrolled == 1 else 0.5) * chip.vector_registers:
            return pipeline
        if _fits(pipeline, leaving, chip):
            pipeline.blocks = _set_apart(pipeline.blocks, scheduler.loop.label, names, chip)
            return pipeline
        least = math.ceil(schedule.interval * _BACKING_OFF)
    return "it would need too many 'v' registers" if least else scheduler.obstacle


def _set_apart(pipeline: list[BasicBlock], label: str, names: Names, chip: Chip) -> list[BasicBlock]:
    """Fixes the order of the prologue and the epilogue as it was coloured. Labels keep their neighbours out."""
    blocks = [
        BasicBlock(block.label, block.instructions, block.cycles or IssueTimeline(chip).run(block.instructions))
        for block in join_blocks(pipeline)
    ]
    blocks[0].label = blocks[0].label or names.label(f"{label}.filling").name
    return [*blocks, BasicBlock(names.label(f"{label}.drained").name)]


def _fits(pipeline: Pipeline, leaving: set[Register], chip: Chip) -> bool:
    """Whether the vectors can be coloured. Long lifetimes around the kernel leave holes that nothing fills."""
    later_uses = [make("vmov", register, into=register) for register in sorted(leaving) if register.file == "v"]
    blocks = join_blocks([*pipeline.blocks, BasicBlock(None, later_uses)])
    return not Colouring(blocks, liveness(blocks), chip, lambda _: 1, only="v").spilled
