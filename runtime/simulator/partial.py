"""An estimate on one chip. It computes the values that its plan follows, by running just their launches."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from ...support.errors import Error
from ...support.shapes import Array, ceil_div
from ..image import Image
from ..plan import EstimatePlan
from ..segments import Segment
from ..steering import SteeringValue
from ..transfer import write_buffer
from . import engine
from .chip_run import ChipRun
from .tables import Tables, is_dynamic
from .values import Step, copy_runs


def _unwritten(size: int) -> Array:
    """Maps simulated memory to a sparse file, which takes real memory only where it is written."""
    try:
        with tempfile.TemporaryFile() as file:
            return np.memmap(file, np.uint8, "w+", shape=max(size, engine.GRANULE)).view(np.ndarray)
    except OSError as error:
        raise Error(f"cannot map {size} bytes of simulated memory: {error.strerror}") from None


def _granules(start: int, size: int) -> slice:
    return slice(start // engine.GRANULE, ceil_div(start + size, engine.GRANULE))


def _reach(copy: list[int], side: int) -> slice:
    """The granules from the first to the last that one side of a `dma` touches."""
    steps = [(copy[dim] - 1) * copy[dim + 1 + side] for dim in (4, 7, 10)]
    return _granules(copy[side] + sum(min(step, 0) for step in steps), sum(map(abs, steps)) + copy[3])


def _mark_as_known(marks: Array, copy: list[int]) -> None:
    """Marks the words of SMEM that a `dma` fills."""
    _, start, _, run, *dims = copy
    shape, strides = (*dims[6::-3], ceil_div(run, 4)), (*(stride // 4 for stride in dims[8::-3]), 1)
    np.ndarray(shape, marks.dtype, marks, start // 4, strides)[...] = engine.FROM_DATA


def without_segments(tables: Tables, segments: Mapping[int, Segment]) -> Tables:
    """Returns the code with these host segments, and the copies to and from them, taking no time."""
    rows, main = tables.rows.copy(), tables.main
    for call in (n for n in main if rows[n, engine.CODE] == engine.HOSTCALL):
        if (segment := segments.get(tables.instructions[call].operands[0])) is None:
            continue
        rows[call, engine.CODE] = engine.VALUE_ONLY
        before, after = range(call - 1, main.start - 1, -1), range(call + 1, main.stop)
        for side, buffers, around in ((1, segment.operands, before), (0, segment.results, after)):
            places = {("host", buffer.offset) for buffer in buffers if buffer.shape.size}
            for n in (n for n in around if places and rows[n, engine.CODE] == engine.DMA):
                end = tables.instructions[n].operands[side]
                if (end.space, end.offset) in places:
                    places.remove((end.space, end.offset))
                    rows[n, engine.CODE] = engine.VALUE_ONLY
    return tables._replace(rows=rows)


class PartialRun(ChipRun):
    def __init__(self, image: Image, tables: Tables, plan: EstimatePlan, max_cycles: int, number: int) -> None:
        super().__init__(image, tables, False, max_cycles, number)
        self.plan, self._sites = plan, tables.sites
        if plan.steering.points and len(self._sites) != plan.steering.calls:
            raise Error("the code has other calls than its .steering describes", notes=["remove that directive"])
        self.machine = self.machine._replace(rooms=self._rooms())
        self._choose()
        followed = [value for _, value in plan.steering.members(plan.followed)]
        self._inputs = {(value.space, value.offset) for value in followed if value.maker == "input"}
        self._segments = {value.number for value in followed if value.maker == "host"}
        calls = {value.number for value in followed if value.maker in ("call", "collective")}
        calls |= {point.number for point in plan.exact if point.room}
        self._known: dict[str, Array] = {}
        """The granules of each memory that hold a value which the estimate computes."""
        self._made: dict[int, list[tuple[int, SteeringValue]]] = defaultdict(list)
        """The results of each call that the time depends on, each with its bit."""
        sizes = (each.point for each in plan.assumed if each.point.kind == "sizes")
        self._tables = {self._sites[point.number]: plan.steering.tables[point.table] for point in sizes}
        """The words that stand in for what each of these calls fetches into SMEM."""
        self.values_moved = 0
        """How many copies and host calls have run with their values."""
        self.after_burst: Callable[[], None] | None = None
        if followed or calls or self._tables:
            self._start_following(calls)

    def _rooms(self) -> Array:
        points = [each.point for each in self.plan.assumed if each.point.kind in ("indices", "condition", "sizes")]
        operands = max((place + 1 for point in points for place, _ in point.offsets), default=0)
        rooms = np.pad(self.machine.rooms, [(0, 0), (0, min(operands, self.sizes["smem"] // 8))])
        for point in points:
            rooms[self._sites[point.number], 0] = max(point.room, 1)
            for place, room in point.offsets:
                rooms[self._sites[point.number], 1 + place : 2 + place] = -room if point.kind == "sizes" else room
        for point in (point for point in self.plan.exact if point.room):
            rooms[self._sites[point.number], 0] = 0
        return rooms

    def _choose(self) -> None:
        """Writes the plan's assumptions into the engine. An arm is entered unless the jump before it is taken."""
        for point, _, basis, choice, _ in self.plan.assumed:
            if point.kind == "loop":
                self.machine.choices[self.tables.exits(point.number)] = choice
            for arm in range(len(point.arms)):
                self.machine.choices[self.tables.skips(point.number, arm)] = (arm != choice) + engine.ALWAYS * (
                    basis == "given"
                )

    def _start_following(self, calls: Collection[int]) -> None:
        self._start_values(_unwritten)
        self.machine.valued[[0, *(self._sites[call] for call in calls)]] = True
        for bit, value in self.plan.steering.values.items():
            if value.maker in ("call", "collective"):
                self._made[value.number].append((bit, value))
        self._known = {space: np.zeros(size // engine.GRANULE, np.bool_) for space, size in self.sizes.items()}

    def load_given(self, arguments: Mapping[int, Array]) -> None:
        """Loads this chip's parts of the given arguments, which are keyed by buffer number."""
        buffers = self.image.with_role("argument")
        for buffer, array in ((buffers[place], array) for place, array in arguments.items()):
            if (buffer.space, buffer.offset) in self._inputs:
                write_buffer(self.shared[buffer.space], buffer, array)
                self._known[buffer.space][_granules(buffer.offset, buffer.layout.bytes)] = True
        for buffer in self.image.with_role("constant"):
            if (buffer.space, buffer.offset) in self._inputs and buffer.content:
                self._load_constant(buffer)
                self._known[buffer.space][_granules(buffer.offset, buffer.layout.bytes)] = True

    def burst(self) -> int:
        reason = super().burst()
        if self.after_burst:
            self.after_burst()
        return reason

    def _step(self, core: int, index: int) -> Step:
        """Builds an instruction's step. The steps of `main` also track which memory holds known values."""
        instruction = self.tables.instructions[index]
        fills_smem = instruction.opcode.name == "dma" and instruction.operands[1].space == "smem"
        if index not in self.tables.main and not fills_smem:
            return super()._step(core, index)
        if instruction.opcode.name == "call":
            return self._launch(self._sites.index(self.tables.rows[index, engine.SITE]))
        if instruction.opcode.name == "hostcall":
            return self._host_call(instruction.operands[0], super()._step(core, index))
        if instruction.opcode.name == "dma":
            return self._copy(core, index)
        return super()._step(core, index)

    def _launch(self, call: int) -> Step:
        results = [
            (self._known[value.space][_granules(value.offset, value.bytes)], bool(bit & self.plan.followed))
            for bit, value in self._made[call]
        ]

        def step(_: Iterator[int]) -> None:
            for granules, is_known in results:
                granules[:] = is_known

        return step

    def _host_call(self, number: int, compute: Step) -> Step:
        def step(trace: Iterator[int]) -> None:
            if number in self._segments:
                compute(trace)
                self.values_moved += 1
            for buffer in self.segments[number].results:
                self._known["host"][_granules(buffer.offset, buffer.layout.bytes)] = number in self._segments

        return step

    def _copy(self, core: int, index: int) -> Step:
        operands, memories = self.tables.instructions[index].operands, self.cores[core].memories
        source, destination = (address.space for address in operands[:2])
        fixed: list[Any] = [None if is_dynamic(operand) else operand for operand in operands]
        marks, in_kernel = self.machine.smem_marked[core], index not in self.tables.main

        def step(trace: Iterator[int]) -> None:
            copy = [next(trace) if value is None else value for value in fixed]
            if in_kernel and (table := self._tables.get(self.machine.cores[core, engine.AT_SITE])):
                self.machine.smem[core, copy[1] // 4 :][: len(table)] = table
                return
            if in_kernel and self.has_values(core):
                is_known = True
            elif source == "smem":
                is_known = marks[copy[0] // 4] != engine.GUESSED
            else:
                is_known = self._known[source][_reach(copy, 0)].any()
            if is_known:
                copy_runs(memories[source], memories[destination], copy)
                self.values_moved += 1
            if destination != "smem":
                self._known[destination][_reach(copy, 1)] = is_known
            elif is_known:
                _mark_as_known(marks, copy)

        return step
