"""Software pipelining: from a modulo schedule to a prologue, a kernel and an epilogue.

Step `k` of the pipeline runs stage `s` of iteration `k - s`, for every stage. Nothing runs speculatively.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ...analysis.basic_blocks import BasicBlock, Names, make
from ...support.shapes import ceil_div
from ...targets.chip import Chip
from ...targets.instruction import Instruction, Label, Register
from .loops import LoopBody, advance, shifted
from .modulo import ModuloSchedule
from .timing import period, steady_cycles

_COPIES_SHARE = 0.04
"""Copies may grow a body by this share if that avoids unrolling the kernel."""


class Pipelined(NamedTuple):
    blocks: list[BasicBlock]
    interval: float
    stages: int
    unrolled: int
    copies: int


def pipelined(loop: LoopBody, schedule: ModuloSchedule, original: BasicBlock, names: Names, chip: Chip) -> Pipelined:
    copied, schedule = _with_copies(loop, schedule, names, chip)
    expansion = _Expansion(copied, schedule, names)
    blocks, kernel = expansion.blocks(original)
    cycles = steady_cycles(kernel, chip)
    for block in blocks:
        if block.instructions is kernel:
            block.cycles = cycles
    interval, copies = period(cycles, chip) / expansion.unrolled, len(copied.instructions) - len(loop.instructions)
    return Pipelined(blocks, interval, schedule.stages, expansion.unrolled, copies)


def _with_copies(loop: LoopBody, schedule: ModuloSchedule, names: Names, chip: Chip) -> tuple[LoopBody, ModuloSchedule]:
    """Copies the few values that outlive the interval to a second register, for their later readers."""
    interval, times, lifetimes = schedule.interval, list(schedule.times), dict(schedule.lifetimes)
    long = [register for register, (start, end) in lifetimes.items() if end - start > interval]
    if not long or len(long) > max(1.0, _COPIES_SHARE * len(times)):
        return loop, schedule
    code, private = list(loop.instructions), set(loop.private)
    for register in long:
        start, end = lifetimes[register]
        writers = [instruction for instruction in code if instruction.result == register]
        time = start + interval - 1
        time -= max(0, time % interval - (interval - chip.branch_cycles))
        if (
            register.file not in "vs"
            or len(writers) > 1
            or not start + writers[0].latency(chip) <= time >= end - interval
        ):
            return loop, schedule
        private.add(second := names.like(register))
        for number, instruction in enumerate(code):
            if times[number] > start + interval and register in instruction.reads:
                code[number] = instruction.renamed({register: second})
        code.append(make(f"{register.file}mov", register, into=second))
        times.append(time)
        lifetimes[register], lifetimes[second] = (start, start + interval), (time, end)
    return loop._replace(instructions=code, private=private), ModuloSchedule(interval, times, lifetimes)


class _Expansion:
    """Expands a schedule into blocks. Iterations are numbered as if the kernel ran once."""

    def __init__(self, loop: LoopBody, schedule: ModuloSchedule, names: Names) -> None:
        self.loop, self.names, (interval, times, lifetimes) = loop, names, schedule
        self.stages = schedule.stages
        self.unrolled = max((ceil_div(end - start, interval) for start, end in lifetimes.values()), default=1)
        # Within a row, older iterations go first: that is the order of every dependence with no latency.
        by_row = sorted(range(len(times)), key=lambda number: (times[number] % interval, -times[number], number))
        self.order = [(times[number] // interval, loop.instructions[number]) for number in by_row]
        self.spans = {register: (start // interval, end // interval) for register, (start, end) in lifetimes.items()}
        self.first = self.stages - 1
        """The kernel's first step."""
        if (trips := loop.counting.trips) is not None:
            self.first += (trips - self.first) % self.unrolled
        self.end = self.first + self.unrolled
        self.renamed: dict[int, dict[Register, Register]] = defaultdict(dict)
        self.rotating: dict[tuple[Register, int], Register] = {}

    def _name(self, register: Register, iteration: int) -> Register:
        """Renames a register. A value that enters or leaves the kernel shares its name with the one a kernel later."""
        born, dies = (iteration + stage for stage in self.spans[register])
        if not (born < self.first <= dies or born < self.end <= dies):
            return self.names.like(register)
        if (key := (register, iteration % self.unrolled)) not in self.rotating:
            self.rotating[key] = self.names.like(register)
        return self.rotating[key]

    def _instance(self, instruction: Instruction, iteration: int, counted: int) -> Instruction:
        """Returns the instruction for one iteration, when the induction registers have advanced by `counted`."""
        known = self.renamed[iteration]
        for register in instruction.registers:
            if register not in known:
                known[register] = self._name(register, iteration) if register in self.spans else register
        return shifted(instruction, self.loop.iteration(iteration - counted)).renamed(known)

    def _steps(self, steps: range, iterations: int, counted: int = 0) -> Iterator[Instruction]:
        for step in steps:
            for stage, instruction in self.order:
                if 0 <= step - stage < iterations:
                    yield self._instance(instruction, step - stage, counted)

    def _limit(self, iteration: int, code: list[Instruction]) -> Register | int:
        """Returns the limit that the counter is below if the loop has that iteration, counting from the current one."""
        _, step, lead, bound, _ = self.loop.counting
        if isinstance(bound, int):
            return bound - lead - (iteration - 1) * step
        code.append(advance(bound, -lead - (iteration - 1) * step, limit := self.names.register("s")))
        return limit

    def _jump_unless(self, iteration: int, target: Label) -> list[Instruction]:
        code, lacks = list[Instruction](), self.names.register("p")
        code.append(make("ple", self._limit(iteration, code), self.loop.counting.counter, into=lacks))
        return [*code, make("jump", target, guard=lacks)]

    def blocks(self, original: BasicBlock) -> tuple[list[BasicBlock], list[Instruction]]:
        """Returns the blocks and the kernel, which is among them unless the loop is too short to repeat it."""
        loop, names, trips = self.loop, self.names, self.loop.counting.trips
        label = Label(loop.label) if trips is not None else names.label(f"{loop.label}.kernel")
        prologue, more = list(self._steps(range(self.first), self.end)), names.register("p")
        steady = list(self._steps(range(self.first, self.end), self.end))
        test = make("plt", loop.counting.counter, self._limit(self.end + self.unrolled - 1, prologue), into=more)
        kernel = [test, *steady, *loop.stepping(self.unrolled), make("jump", label, guard=more)]
        epilogue = list(self._steps(range(self.end, self.end + self.stages - 1), self.end, self.unrolled))
        if trips is not None and trips <= self.end:
            self.first, self.end, self.renamed = 0, 0, defaultdict(dict)
            straight = self._steps(range(trips + self.stages - 1), trips)
            return [BasicBlock(None, [*straight, *loop.stepping(trips)])], kernel
        blocks = [BasicBlock(None, prologue), BasicBlock(label.name, kernel)]
        if trips is not None:
            return [*blocks, BasicBlock(None, epilogue + loop.stepping(self.first))], kernel
        # The plain loop takes a count that is too short, and what is left over from a long one.
        done = names.label(f"{loop.label}.done")
        epilogue += loop.stepping(self.first) + (
            self._jump_unless(0, done) if self.unrolled > 1 else [make("jump", done)]
        )
        entry = BasicBlock(None, self._jump_unless(self.end - 1, Label(loop.label)) if self.end > 1 else [])
        return [entry, *blocks, BasicBlock(None, epilogue), original, BasicBlock(done.name)], kernel
