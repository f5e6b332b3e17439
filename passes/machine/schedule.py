from dataclasses import dataclass, replace
from typing import Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...analysis.basic_blocks import BasicBlock, codes_of, join_blocks, read_blocks, write_blocks
from ...dialects import tpu
from ...dialects.locations import blaming
from ...targets.chip import Chip
from ..checkers.behaviour import check_behaviour
from ..checkers.schedules import check_schedule
from ..remarks import remark, wanted
from .effort import prices
from .list_scheduling import list_schedule
from .liveness import liveness
from .loop_scheduling import judge_loops
from .loops import find_loops, frequencies
from .timing import IssueTimeline, period, steady_cycles
from .traces import Tracer

Strategy = Literal["auto", "list", "critical-path", "software-pipelining", "trace"]
_HOT = 64
"""A block is hot if it runs this often in one launch."""
_AUTHORS_DISCOUNT = 0.25
"""People tune their own kernels by the last percent, so those are searched at this share of the price."""
_FORGETTING = 32
"""After a block of this many instructions, whatever earlier blocks left running is assumed to be done."""


@dataclass(frozen=True)
class Schedule(ModulePass):
    """Orders instructions and packs them into bundles.

    `list` takes a block's ready instructions in their order, and `critical-path` those with the longest path to the
    block's end first. `software-pipelining` also overlaps the iterations of every counted loop that gains by it.
    `trace` schedules likely paths across branches. `auto` pipelines a loop where that is worth the code, traces a
    hot one that has branches, and goes by critical paths where `list` may lose a notable share of the kernel's time.
    On virtual registers, no strategy moves an instruction up if that could cause a spill. With `keep_bundles`, only
    blocks that have no schedule yet get one. `check` compares the result with the old code, by independent checkers.
    """

    name = "tpu-schedule"
    strategy: Strategy = "critical-path"
    check: bool = False
    keep_bundles: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        chip = tpu.target_of(op).chip
        for code in codes_of(op):
            (replace(self, strategy=code.schedule) if self.strategy == "auto" else self)._schedule(code, chip)

    def _schedule(self, code: tpu.CodeOp, chip: Chip) -> None:
        blocks = read_blocks(code, cycles=self.keep_bundles)
        if all(block.cycles is not None for block in blocks):
            return
        if self.strategy in ("auto", "software-pipelining") and not self.keep_bundles:
            blocks = self._pipeline(code, blocks, chip)
        if self.strategy in ("auto", "trace") and not self.keep_bundles:
            blocks = self._trace(code, blocks, chip)
        scheduled = self._schedule_blocks(blocks, code.authored, chip)
        if self.check:
            with blaming(code, f"the schedule of @{code.symbol} is wrong: "):
                check_schedule(blocks, scheduled, chip)
                check_behaviour(read_blocks(code), scheduled, chip)
        write_blocks(code, scheduled)

    def _pipeline(self, code: tpu.CodeOp, blocks: list[BasicBlock], chip: Chip) -> list[BasicBlock]:
        parts = [[block] for block in blocks]
        for verdict in judge_loops(blocks, chip, thrifty=self.strategy == "auto"):
            if wanted():
                remark(code, "applied" if verdict.pipeline else "missed", f"@{code.symbol}: {verdict}")
            if verdict.pipeline:
                parts[verdict.block] = verdict.pipeline.blocks
        return join_blocks(block for part in parts for block in part)

    def _trace(self, code: tpu.CodeOp, blocks: list[BasicBlock], chip: Chip) -> list[BasicBlock]:
        if not (where := range(len(blocks)) if self.strategy == "trace" else _hot_branchy_loops(blocks)):
            return blocks
        if code.symbol == "main" and any(i.opcode.name == "call" for block in blocks for i in block.instructions):
            return blocks  # estimates and statistics know a launch by its place in the text
        measured = {label: percent / 100 for label, percent in zip(code.taken[::2], code.taken[1::2])}
        blocks = (tracer := Tracer(blocks, where, measured, chip)).run()
        if tracer.traces or tracer.turned:
            added = f"{tracer.compensation} instructions of compensation"
            figures = f"{tracer.traces} traces, with {tracer.turned} branches turned and {added}"
            remark(code, "applied", f"@{code.symbol}: {figures}, by {'measured' if measured else 'static'} frequencies")
        return blocks

    def _schedule_blocks(self, blocks: list[BasicBlock], is_authored: bool, chip: Chip) -> list[BasicBlock]:
        is_virtual = any(register.virtual for block in blocks for register in block.writes)
        live = liveness(blocks).leaving if is_virtual else [None] * len(blocks)
        asked = prices(blocks, find_loops(blocks), chip) if self.strategy == "auto" else [None] * len(blocks)
        scheduled, before, unplayed = list[BasicBlock](), IssueTimeline(chip), list[BasicBlock]()
        for block, leaving, price in zip(blocks, live, asked):
            new = block
            if block.cycles is None:
                while unplayed and not block.is_loop:
                    before.replay(unplayed.pop(0))
                tolerance = price and price * len(block.instructions) * (_AUTHORS_DISCOUNT if is_authored else 1)
                by_height, running = self.strategy != "list", None if block.is_loop else before
                new = list_schedule(block, chip, by_height, leaving, running, tolerance)
                if self.keep_bundles and block.is_loop:
                    new = _quicker_loop(block, new, chip)
            scheduled.append(new)
            if len(new.instructions) > _FORGETTING:
                before, unplayed = IssueTimeline(chip), []
            unplayed.append(new)
        return scheduled


def _hot_branchy_loops(blocks: list[BasicBlock]) -> list[int]:
    """The blocks of innermost loops that run often, and that branches keep from being pipelined."""
    loops = find_loops(blocks)
    weights, heads = frequencies(blocks, loops), {loop.head for loop in loops}
    spans = [range(loop.head, loop.tail + 1) for loop in loops if loop.head < loop.tail and weights[loop.head] >= _HOT]
    return [number for span in spans if heads.isdisjoint(span[1:]) for number in span]


def _quicker_loop(old: BasicBlock, new: BasicBlock, chip: Chip) -> BasicBlock:
    """Picks the quicker order. The old one may be a pipeline's, which knows of latencies across iterations."""
    cycles = steady_cycles(old.instructions, chip)
    is_quicker = period(cycles, chip) < period(steady_cycles(new.instructions, chip), chip)
    return BasicBlock(old.label, old.instructions, cycles) if is_quicker else new
