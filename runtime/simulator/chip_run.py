"""One chip's part in a run: loading it, driving the two engines, and explaining traps."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...support.errors import Position, printable
from ...support.shapes import Array, ceil_div, round_up
from ...targets.instruction import Address, Register
from ...targets.isa import SLOTS, SPACES
from ..image import Image, ImageBuffer
from ..positions import source_positions
from ..program import Trap
from ..segments import segments_of
from ..transfer import read_buffer, write_buffer
from . import engine
from .engine.copies import visit
from .engine.cores import advance
from .lines import for_a_timeline
from .native import NativeFunction
from .printing import line_of, text_of
from .tables import Tables, is_dynamic, register_id, timed_places
from .timeline import Timeline
from .undefined import NAN_FILL, Fills
from .values import POISON, Core, Step, poisoned

FOR_THE_NETWORK = (engine.FINISHED, engine.REMOTE, engine.AT_HORIZON, engine.DEADLOCK)
"""The reasons for which a chip cannot go on by itself."""
_ADVANCE, _VISIT = NativeFunction(advance), NativeFunction(visit)
_LATEST = 1 << 56
_TRACE_WORDS = 1 << 17
_RECORDED_ROWS = 1 << 20
_SPENT_COLUMNS = engine.IN_SLOTS + len(SLOTS)
_MOST_ORIGINS = 3
_TRAPS = {
    engine.OUT_OF_BOUNDS: "access out of bounds, at address {detail}",
    engine.OVERSIZED: "the DMA moves more bytes than any of the program's memories holds",
    engine.MISALIGNED: "misaligned access, at address {detail}",
    engine.READ_IN_FLIGHT: "memory is read while a DMA to it is in flight",
    engine.WRITE_IN_FLIGHT: "memory is written while a DMA to or from it is in flight",
    engine.BAD_SEMAPHORE: "there is no such semaphore or core",
    engine.BAD_CALL: f"a return without a call, or calls nested more than {engine.DEEPEST_CALLS} deep",
    engine.BAD_SEGMENT: "the executable has no host segment with that number",
    engine.DMA_AT_HALT: "the core halts without having waited for a DMA",
    engine.FIFO_FULL: "the matrix unit's FIFO has no room for more results",
    engine.FIFO_EMPTY: "the matrix unit's FIFO is empty, and no result is on its way",
    engine.LEFT_IN_FIFO: "the kernel ends with results left in a matrix unit's FIFO",
    engine.LEFT_ON_SEMAPHORE: "a semaphore is left at {detail}: a signal or a DMA has no wait",
}


class ChipRun:
    def __init__(self, image: Image, tables: Tables, with_values: bool, max_cycles: int, number: int) -> None:
        self.image, self.tables, chip = image, tables, image.chip
        self.segments = segments_of(image)
        self.sizes = {space: round_up(image.memory.get(space, 0), engine.GRANULE) for space in SPACES}
        dma, launch, call = map(chip.cycles, (chip.dma_latency_us, chip.launch_us, chip.host_call_us))
        limit, queue = min(max_cycles, _LATEST), chip.mxu_queue_cycles
        self.timing = engine.Timing(with_values, chip.cores_share_bandwidth, dma, launch, call, limit, number, queue)
        self.machine = self._new_machine()
        self.timeline: Timeline | None = None
        self.shared: dict[str, Array] = {}
        self.cores: list[Core] = []
        self.steps: list[Step] = []
        self.prints, self.fills = with_values, Fills()
        self._fill_loads: set[int] = set()
        if with_values:
            self._start_values(poisoned)

    def restart(self) -> None:
        """Goes back to before `load`. For a small program that is much quicker than making another."""
        for array, at_start in self._first_state:
            array[...] = at_start
        self._start_values(poisoned)

    @cached_property
    def _first_state(self) -> list[tuple[Array, Any]]:
        """Each array of the machine, with its first content or the one number that fills it."""
        rows = zip(self.machine._fields, self.machine, self._new_machine())
        filled = ((array, fresh) for name, array, fresh in rows if fresh.size and name not in ("trace", "recordings"))
        return [(array, fresh.flat[0] if (fresh == fresh.flat[0]).all() else fresh) for array, fresh in filled]

    def _start_values(self, memory: Callable[[int], Array]) -> None:
        """Gives the value engine its registers, and memories that `memory` makes from their sizes."""
        self.shared = {space: memory(self.sizes[space]) for space in ("cmem", "hbm", "host")}
        self.cores = [self._new_core(core, memory(self.sizes["vmem"])) for core in range(self.image.cores)]
        self.steps = [partial(self._first_step, n) for n in range(len(self.cores) * len(self.tables.rows))]

    def _new_machine(self) -> engine.Machine:
        chip, cores = self.image.chip, self.image.cores
        first_granule, granules = np.full((cores, len(SPACES)), -1), 0
        for place, space in enumerate(SPACES):
            is_local = space in ("vmem", "smem")
            if is_local or self.timing.with_values:
                count = ceil_div(self.sizes[space], engine.GRANULE)
                first_granule[:, place] = granules + count * is_local * np.arange(cores)
                granules += count * (cores if is_local else 1)
        bandwidths = {"cmem": chip.cmem_gb_per_s, "host": chip.pcie_gb_per_s}
        bytes_per_cycle = np.array([bandwidths.get(space, chip.hbm_gb_per_s * chip.hbm_efficiency) for space in SPACES])
        bytes_per_cycle /= chip.clock_ghz * (1 if chip.cores_share_bandwidth else chip.cores)

        segments = [
            (min(chip.cycles(segment.op.nanoseconds / 1e3), _LATEST), ceil_div(segment.end, engine.GRANULE))
            for segment in self.segments
        ]

        def per_core(count: int, dtype: type = np.int64) -> Array:
            return np.zeros((cores, count), dtype)

        sites = self.tables.rows[-1, engine.SITE] + 1
        machine = engine.Machine(
            cores=per_core(engine.CORE_COLUMNS),
            registers=per_core(engine.REGISTERS),
            marked=per_core(engine.REGISTERS, np.int8),
            times=per_core(3 * engine.REGISTERS + 1 + chip.xlus + 2 * chip.mxus),
            fifos=np.zeros((cores, chip.mxus, 2 + chip.mxu_fifo_registers), np.int64),
            timed=timed_places(chip),
            stack=per_core(engine.DEEPEST_CALLS),
            smem=np.full((cores, self.sizes["smem"] // 4), POISON, np.int32),
            smem_marked=per_core(self.sizes["smem"] // 4, np.int8),
            valued=np.full(sites, self.timing.with_values),
            rooms=np.full((sites, 1), int(not self.timing.with_values)),
            guessed=np.zeros(sites, np.bool_),
            choices=np.full(len(self.tables.rows), engine.NO_CHOICE),
            loops=np.zeros((cores, len(self.tables.rows), engine.LOOP_COLUMNS), np.int64),
            semaphores=per_core(chip.semaphores),
            signalled_at=per_core(chip.semaphores),
            **{name: per_core(chip.semaphores).ravel() for name in ("dma_done", "dma_last", "dma_waited")},
            credits=np.zeros((cores * chip.semaphores, engine.MOST_CREDITS, engine.CREDIT_COLUMNS), np.int64),
            credit_ends=np.zeros((cores * chip.semaphores, 2), np.int64),
            queue=per_core(chip.dma_in_flight),
            channels=per_core(engine.CHANNELS, np.float64),
            link_load=np.zeros(2),
            written_by=np.zeros(granules, np.int64),
            read_by=np.zeros(granules, np.int64),
            first_granule=first_granule,
            sizes=np.array(list(self.sizes.values())),
            bytes_per_cycle=bytes_per_cycle,
            segments=np.array(segments, np.int64).reshape(-1, 2),
            counters=np.zeros(engine.COUNTERS, np.int64),
            spent=np.zeros((cores, sites, _SPENT_COLUMNS), np.int64),
            awaited_as=per_core(engine.REGISTERS) + engine.FOR_OPERAND,
            outcomes=np.zeros((len(self.tables.rows), engine.OUTCOME_COLUMNS), np.int64),
            log=np.zeros((0, 6), np.int64),
            trace=np.empty(_TRACE_WORDS, np.int64),
            arguments=np.zeros(engine.MOST_OPERANDS, np.int64),
            laps=np.zeros((0, engine.LAP_COLUMNS), np.int64),
            moving=per_core(0, np.int32),
            first_use=per_core(0, np.int8),
            watched=np.zeros((0, 0), np.int64),
            recordings=np.empty((_RECORDED_ROWS, 3), np.int64),
            latest=np.zeros((cores, len(self.tables.rows), 2), np.int32),
            touched=np.zeros(0 if self.timing.with_values else engine.REGISTERS + self.sizes["smem"] // 4, np.int64),
            spent_before=np.zeros(_SPENT_COLUMNS, np.int64),
            outcomes_before=np.zeros((len(self.tables.rows), engine.OUTCOME_COLUMNS), np.int64),
        )
        machine.counters[engine.HORIZON] = _LATEST
        machine.counters[engine.FILL] = NAN_FILL
        machine.counters[engine.RECORDED] = 1  # 0 is no recording
        machine.cores[:, engine.PC] = self.tables.entry
        machine.cores[:, engine.PAUSE_AT] = np.iinfo(np.int64).max
        machine.registers[:, 1 : register_id(Register("p", 0))] = POISON
        return machine

    def _new_core(self, core: int, vmem: Array) -> Core:
        def set_scalar(register: Register, value: int) -> None:
            self.machine.registers[core, register_id(register)] = value

        local = {"vmem": vmem, "smem": self.machine.smem[core].view(np.uint8)}
        return Core(self.image.chip, self.shared | local, set_scalar)

    def _first_step(self, number: int, trace: Iterator[int]) -> None:
        self.steps[number] = self._step(*divmod(number, len(self.tables.rows)))
        self.steps[number](trace)

    def _step(self, core: int, index: int) -> Step:
        instruction = self.tables.instructions[index]
        if instruction.opcode.name == "show":
            return partial(self._print, core, index)
        if instruction.opcode.name == "forget":
            return partial(self._forget, core, *instruction.operands)
        if instruction.opcode.name == "vld" and self.tables.places[index][0] in self._forgetful:
            return self._watched_load(core, index)
        if instruction.opcode.name != "hostcall":
            return self.cores[core].step(instruction)
        from .host import run_segment  # only a program with host segments loads the interpreter

        return lambda _: run_segment(self.segments[instruction.operands[0]], self.shared["host"], self.timing.chip)

    def _print(self, core: int, index: int, _: Iterator[int]) -> None:
        text = text_of(self.image, self.tables.places[index][0], self.tables.instructions[index].operands[0])
        if self.prints:
            print(line_of(text, self.cores[core].to_print))
        self.cores[core].to_print.clear()

    def _forget(self, core: int, address: Address, size: Any, trace: Iterator[int]) -> None:
        start, size = next(trace), next(trace) if is_dynamic(size) else size
        if address.space and address.space != "smem":
            words = self.cores[core].memories[address.space].view(np.int32)
            words[start // 4 : (start + max(size, 0)) // 4] = self.fills.arrays

    @cached_property
    def _forgetful(self) -> set[str]:
        """The kernels that declare memory uninitialised."""
        found = np.flatnonzero(self.tables.rows[:, engine.CODE] == engine.FORGET)
        return {self.tables.places[index][0] for index in found.tolist()}

    def _watched_load(self, core: int, index: int) -> Step:
        instruction: Any = self.tables.instructions[index]
        load, register = self.cores[core].step(instruction), self.cores[core].vectors[instruction.result.number]
        first_lane = register[:, 0]

        def step(trace: Iterator[int]) -> None:
            load(trace)
            if NAN_FILL in first_lane.tolist():
                self._fill_loads.add(index)
                register[register == NAN_FILL] = self.fills.loaded

        return step

    @property
    def uninitialised_loads(self) -> list[int]:
        """The instructions that have loaded memory which `forget` had declared uninitialised."""
        from_smem = int(self.machine.counters[engine.FILL_LOADED_AT]) - 1
        return sorted({*self._fill_loads, from_smem} - {-1})

    def positions_of(self, index: int) -> list[Position]:
        return source_positions(self.image, *self.tables.in_kernel(index))

    def record(self, timeline: Timeline) -> None:
        self.timeline, self.machine = timeline, self.machine._replace(log=np.zeros((engine.LOG_ROWS, 6), np.int64))
        self.tables = for_a_timeline(self.tables)
        timeline.collect(self.machine)

    def load(self, arguments: Sequence[Array]) -> None:
        for buffer in self.image.with_role("constant"):
            self._load_constant(buffer)
        for buffer, array in zip(self.image.with_role("argument"), arguments):
            write_buffer(self.shared[buffer.space], buffer, array)

    def _load_constant(self, buffer: ImageBuffer) -> None:
        elements = np.frombuffer(buffer.content, buffer.shape.dtype)
        array = elements.reshape(buffer.shape.dims if elements.size == buffer.shape.size else ())
        write_buffer(self.shared[buffer.space], buffer, np.broadcast_to(array, buffer.shape.dims))

    def has_values(self, core: int) -> bool:
        """Whether the value engine runs the launch that the core is in."""
        return bool(self.machine.valued[self.machine.cores[core, engine.AT_SITE]])

    def advance(self) -> int:
        """Runs until the chip needs the network or stops at a loop, and gives the reason."""
        while (reason := self.burst()) not in FOR_THE_NETWORK and reason != engine.AT_LOOP:
            pass
        return reason

    def burst(self) -> int:
        """Runs the timing engine until it returns, and then the value engine up to the same point."""
        counters, steps = self.machine.counters, self.steps
        reason = self._advance()
        trace = iter(self.machine.trace[: counters[engine.TRACED]].tolist())
        for number in trace:
            steps[number](trace)
        counters[engine.TRACED] = 0
        if reason >= engine.OUT_OF_BOUNDS and reason != engine.DEADLOCK:
            raise self.trap(reason)
        if self.timeline:
            self.timeline.collect(self.machine, reason == engine.FINISHED)
        return reason

    def visit(self, copy: list[int], core: int, space: int, side: int, semaphore: int, alone: bool) -> tuple[int, int]:
        """Checks and marks this chip's side of a remote copy. Returns a trap or CONTINUE, and the copy's stamp."""
        self.machine.arguments[: len(copy)] = copy
        stamp = self._visit(core, space, side, semaphore, alone)
        return max(-stamp, engine.CONTINUE), stamp

    @cached_property
    def _advance(self) -> Callable[[], int]:
        """The engine. From its first use on, the machine and the tables must keep their arrays."""
        return _ADVANCE.given(self.machine, self.timing, *self.tables[:3])

    @cached_property
    def _visit(self) -> Callable[..., int]:
        return _VISIT.given(self.machine)

    @property
    def cycles(self) -> int:
        return int(self.machine.cores[:, engine.NOW].max())

    @property
    def stopped_row(self) -> Array:
        return self.tables.rows[self.machine.counters[engine.STOPPED_AT]]

    def memory(self, core: int, space: int) -> Array:
        return self.cores[core].memories[SPACES[space]]

    def output(self, place: int) -> Array:
        buffer = self.image.with_role("result")[place]
        return read_buffer(self.shared[buffer.space], buffer)

    def set_horizon(self, cycle: float) -> None:
        self.machine.counters[engine.HORIZON] = min(cycle, _LATEST)

    @property
    def next_cycle(self) -> int:
        cores = self.machine.cores
        return int(cores[cores[:, engine.STATUS] <= engine.AWAITING_DMA, engine.NOW].min())

    def waits(self) -> list[tuple[int, int, int, int]]:
        """Lists the cores that wait at a semaphore: the core, the semaphore, what it needs, and what it holds."""
        return [
            (
                core,
                state[engine.WAITS_ON],
                state[engine.WAITS_FOR],
                self.machine.semaphores[core, state[engine.WAITS_ON]],
            )
            for core, state in enumerate(self.machine.cores.tolist())
            if state[engine.STATUS] == engine.AT_SEMAPHORE
        ]

    def place_of(self, core: int) -> str:
        return self.tables.describe(self.machine.cores[core, engine.PC] - 1)

    @property
    def where(self) -> str:
        core, index = self.machine.counters[[engine.STOPPED_CORE, engine.STOPPED_AT]]
        chip = f" of chip {self.timing.chip}" if "pod" in self.image.metadata else ""
        return f"core {core}{chip} was at {self.tables.describe(index)}"

    def trap(self, reason: int, accessed: "ChipRun | None" = None) -> Trap:
        """Builds the trap for a reason. `accessed` is the chip whose memory is at fault, if that is another chip."""
        return self.located(self._explained(reason, accessed))

    def located(self, trap: Trap) -> Trap:
        """Points the trap at the source of the instruction that the chip has stopped at."""
        index = self.machine.counters[engine.STOPPED_AT]
        trap.position, *origins = self.positions_of(index) or [None]
        if scope := self.tables.lines[self.stopped_row[engine.LINE]].scope:
            trap.notes += (f"in the scope '{printable(scope)}'",)
        trap.notes += tuple(f"from {position}" for position in origins[:_MOST_ORIGINS])
        read = (position for load in self.uninitialised_loads for position in self.positions_of(load)[:1])
        trap.notes += tuple(f"uninitialised memory was read at {x}" for x in [*dict.fromkeys(read)][:_MOST_ORIGINS])
        trap.chip = self.timing.chip
        return trap

    def _explained(self, reason: int, accessed: "ChipRun | None") -> Trap:
        cores = self.machine.cores
        if reason == engine.DEADLOCK:
            doing = {engine.AT_BARRIER: "waits at", engine.AT_SEMAPHORE: "waits at", engine.HALTED: "has stopped at"}
            notes = [f"core {n} {doing[c[engine.STATUS]]} {self.place_of(n)}" for n, c in enumerate(cores)]
            return Trap("deadlock", notes=notes)
        if reason == engine.OUT_OF_CYCLES:
            message = f"the program is still running after {self.timing.max_cycles} cycles"
            return Trap(message, notes=[self.where, "if its loops do end, raise max_cycles"])
        if reason == engine.FAULTED:
            index, number = self.machine.counters[[engine.STOPPED_AT, engine.DETAIL]]
            return Trap(str(text_of(self.image, self.tables.places[index][0], number)[0]), notes=[self.where])
        accessed = accessed or self
        notes = [self.where] + [f"the memory is that of chip {accessed.timing.chip}"] * (accessed is not self)
        return Trap(_TRAPS[reason].format(detail=accessed.machine.counters[engine.DETAIL]), notes=notes)
