"""Software pipelining: from a modulo schedule to a prologue, a kernel and an epilogue.

Step `k` of the pipeline runs stage `s` of iteration `k - s`, for every stage. Nothing runs speculatively.
"""

from functools import cached_property

from ...analysis.basic_blocks import BasicBlock, Names, make
from ...support.shapes import ceil_div
from ...targets.chip import Chip
from ...targets.instruction import Instruction, Label, Register
from .loops import LoopBody, advance, shifted
from .modulo import ModuloSchedule
from .timing import period, steady_cycles

_COPIES_SHARE = 0.04
"""Copies may grow a body by this share if that avoids unrolling the kernel."""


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


class Pipeline:
    """A schedule as code. Iterations are numbered as if the kernel ran once.

    Its size is known without any code, and its speed from the kernel alone, so each is made when it is asked for."""

    def __init__(self, loop: LoopBody, schedule: ModuloSchedule, plain: BasicBlock, names: Names, chip: Chip) -> None:
        self.loop, (interval, times, lifetimes) = _with_copies(loop, schedule, names, chip)
        self.plain, self.names, self.copies = plain, names, len(times) - len(loop.instructions)
        loop = self.loop
        self.stages = max(times) // interval + 1
        self.unrolled = ceil_div(max([end - start for start, end in lifetimes.values()], default=1), interval)
        # Within a row, older iterations go first: that is the order of every dependence with no latency.
        by_row = sorted([(time % interval, -time, number) for number, time in enumerate(times)])
        self.order = [(times[number] // interval, loop.instructions[number]) for _, _, number in by_row]
        self.spans = {register: (start // interval, end // interval) for register, (start, end) in lifetimes.items()}
        self.first = self.stages - 1
        """The kernel's first step."""
        if (trips := loop.counting.trips) is not None:
            self.first += (trips - self.first) % self.unrolled
        self.end = self.first + self.unrolled
        self.renamed: dict[int, dict[Register, Register]] = {}
        self.rotating: dict[tuple[Register, int], Register] = {}
        self.size = (min(self.end, trips) if trips else self.end + 1) * len(times)
        """About how many instructions the pipeline has."""
        self.chip, self.set_up = chip, list[Instruction]()

    @cached_property
    def kernel(self) -> BasicBlock:
        loop, names, trips = self.loop, self.names, self.loop.counting.trips
        label = Label(loop.label) if trips is not None else names.label(f"{loop.label}.kernel")
        limit, more = self._limit(self.end + self.unrolled - 1, self.set_up), names.register("p")
        test, steady = make("plt", loop.counting.counter, limit, into=more), range(self.first, self.end)
        code = [test, *self._steps(steady, self.end), *loop.stepping(self.unrolled), make("jump", label, guard=more)]
        return BasicBlock(label.name, code, steady_cycles(code, self.chip))

    @property
    def interval(self) -> float:
        return period(self.kernel.cycles or [0], self.chip) / self.unrolled

    def _names_in(self, iteration: int) -> dict[Register, Register]:
        """Names the registers. A value that enters or leaves the kernel shares its name with the one a kernel later."""
        if iteration not in self.renamed:
            self.renamed[iteration] = names = self.names.like_each(self.spans)
            entry, exit = self.first - iteration, self.end - iteration
            for register, (born, dies) in self.spans.items():
                if born < entry <= dies or born < exit <= dies:
                    names[register] = self.rotating.setdefault((register, iteration % self.unrolled), names[register])
        return self.renamed[iteration]

    def _steps(self, steps: range, iterations: int, counted: int = 0) -> list[Instruction]:
        """Returns the code of some steps, for when the induction registers have advanced by `counted` iterations."""
        code: list[Instruction] = []
        for step in steps:
            running = {stage: step - stage for stage in range(self.stages) if 0 <= step - stage < iterations}
            names = {stage: self._names_in(iteration) for stage, iteration in running.items()}
            deltas = {stage: self.loop.iteration(iteration - counted) for stage, iteration in running.items()}
            code += [shifted(i, deltas[stage], names[stage]) for stage, i in self.order if stage in running]
        return code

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

    @cached_property
    def blocks(self) -> list[BasicBlock]:
        """The kernel is among the blocks unless the loop is too short to repeat it."""
        loop, names, trips = self.loop, self.names, self.loop.counting.trips
        kernel = self.kernel
        if trips is not None and trips <= self.end:
            self.first, self.end, self.renamed = 0, 0, {}
            return [BasicBlock(None, self._steps(range(trips + self.stages - 1), trips) + loop.stepping(trips))]
        blocks = [BasicBlock(None, self._steps(range(self.first), self.end) + self.set_up), kernel]
        epilogue = self._steps(range(self.end, self.end + self.stages - 1), self.end, self.unrolled)
        if trips is not None:
            return [*blocks, BasicBlock(None, epilogue + loop.stepping(self.first))]
        # The plain loop takes a count that is too short, and what is left over from a long one.
        done = names.label(f"{loop.label}.done")
        epilogue += loop.stepping(self.first) + (
            self._jump_unless(0, done) if self.unrolled > 1 else [make("jump", done)]
        )
        entry = BasicBlock(None, self._jump_unless(self.end - 1, Label(loop.label)) if self.end > 1 else [])
        return [entry, *blocks, BasicBlock(None, epilogue), self.plain, BasicBlock(done.name)]
