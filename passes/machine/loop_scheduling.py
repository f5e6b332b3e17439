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
from .modulo import MOST_STAGES, ModuloScheduler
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
_LEAST_COMPACTED = 0.85
"""A kernel seldom runs in less than this share of the interval that it was scheduled for."""
_TOO_LITTLE = "it would gain too little for the code that it adds"
_FAR_FROM_BOUND = 1.3
"""An interval this far above the minimum is usually due to a lack of registers."""


class LoopVerdict(NamedTuple):
    block: int
    label: str
    plain_interval: int = 0
    scheduler: ModuloScheduler | None = None
    pipeline: Pipeline | None = None
    obstacle: str = ""

    def __str__(self) -> str:
        bounds = self.scheduler and self.scheduler.bounds
        if self.pipeline is None:
            figures = f"; initiation interval {self.plain_interval}, {bounds}" if bounds else ""
            return f"loop @{self.label} is not pipelined: {self.obstacle}{figures}"
        interval, unrolled, copies = self.pipeline.interval, self.pipeline.unrolled, self.pipeline.copies
        renaming = f", kernel unrolled {unrolled} times" * (unrolled > 1)
        renaming += f", {count_text(copies, 'copy', 'copies')}" * (copies > 0)
        figures = f"initiation interval {math.ceil(interval)}, {bounds}, was {self.plain_interval}"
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

    scheduler = ModuloScheduler(body, leaving, chip)
    if price is None or any(opcode.unit == "mxu" for opcode in block.opcodes):
        interval = period(steady_cycles(list_schedule(block, chip, price is None, leaving).instructions, chip), chip)
    else:
        interval = scheduler.interval_in_order()
    verdict = LoopVerdict(loop.head, body.label, interval, scheduler, None, _TOO_LITTLE)
    if not (pays(interval - max(scheduler.demands.values()), size) and pays(interval - scheduler.bounds.minimum, size)):
        return verdict
    most_stages = min(MOST_STAGES, 2 + _MOST_ADDED // size, counted.trips or MOST_STAGES)

    def pipelined(scheduler: ModuloScheduler, worst: int) -> Pipeline | str:
        """Returns a pipeline that pays and needs no spills, or else the reason why there is none."""
        least = 0
        while schedule := scheduler.schedule(worst, most_stages, least):
            pipeline = Pipeline(scheduler.loop, schedule, block, names, chip)
            hope, added = max(scheduler.bounds.minimum, schedule.interval * _LEAST_COMPACTED), pipeline.size - size
            if not (pays(interval - hope, added) and pays(interval - pipeline.interval, added)):
                return _TOO_LITTLE
            # In an unrolled kernel, the gaps between long lifetimes can be as long as those, and of no use.
            live = scheduler.most_live(schedule)["v"]
            if live <= (_SURE_SHARE if pipeline.unrolled == 1 else 0.5) * chip.vector_registers:
                return pipeline
            if _fits(pipeline, leaving, chip):
                pipeline.blocks = _set_apart(pipeline.blocks, block, names, chip)
                return pipeline
            least = math.ceil(schedule.interval * _BACKING_OFF)
        return "it would need too many 'v' registers" if least else scheduler.obstacle

    pipeline = pipelined(scheduler, interval)
    reached = interval if isinstance(pipeline, str) else math.ceil(pipeline.interval)
    is_far = reached > _FAR_FROM_BOUND * scheduler.bounds.minimum
    if is_far and pays(reached - scheduler.bounds.minimum, size) and (lighter := with_reloads(body, names, chip)):
        other = pipelined(ModuloScheduler(lighter, leaving, chip), reached)
        if not isinstance(other, str) and other.interval < reached * (1 - _LEAST_GAIN):
            pipeline = other
    if isinstance(pipeline, str):
        return verdict._replace(obstacle=pipeline)
    return verdict._replace(pipeline=pipeline)


def _set_apart(pipeline: list[BasicBlock], plain: BasicBlock, names: Names, chip: Chip) -> list[BasicBlock]:
    """Fixes the order of the prologue and the epilogue as it was coloured. Labels keep their neighbours out."""

    def fixed(block: BasicBlock) -> BasicBlock:
        return block.scheduled(block.instructions, block.cycles or IssueTimeline(chip).run(block.instructions))

    first, *blocks = (block if block is plain else fixed(block) for block in join_blocks(pipeline))
    first = BasicBlock(first.label or names.label(f"{plain.label}.filling").name, first.instructions, first.cycles)
    return [first, *blocks, BasicBlock(names.label(f"{plain.label}.drained").name)]


def _fits(pipeline: Pipeline, leaving: set[Register], chip: Chip) -> bool:
    """Whether the vectors can be coloured. Long lifetimes around the kernel leave holes that nothing fills."""
    later_uses = [make("vmov", register, into=register) for register in sorted(leaving) if register.file == "v"]
    blocks = join_blocks([*pipeline.blocks, BasicBlock(None, later_uses)])
    return not Colouring(blocks, liveness(blocks), chip, lambda _: 1, only="v").spilled
