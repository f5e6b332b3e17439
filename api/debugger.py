"""Steps through an executable on the simulator; docs/reference/api.md describes it."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ..runtime.assembler import bundle_text
from ..runtime.positions import source_positions
from ..runtime.program import DEFAULT_MAX_CYCLES, Trap
from ..runtime.simulator import engine
from ..runtime.simulator.network import Network
from ..runtime.simulator.simulation import quiet_arithmetic
from ..runtime.simulator.stepping import SteppedRun
from ..runtime.simulator.tables import register_id
from ..support.errors import Error, Position, nearest
from ..support.shapes import Array, as_dtype
from ..targets.chip import REGISTER_FILES
from ..targets.instruction import Label, Register
from ..targets.isa import SPACES
from .executable import Executable


class Stop(NamedTuple):
    """The bundle that is about to issue, or that has trapped."""

    kernel: str
    bundle: int
    text: str
    cycle: int
    """The cycle at which the core is ready for the bundle. A stall may follow."""
    core: int
    chip: int
    positions: list[Position]

    def __str__(self) -> str:
        return f"{self.kernel}:{self.bundle}, cycle {self.cycle}, core {self.core}, chip {self.chip}: {self.text}"


class Debugger:
    """One run, stopped before its first bundle. Values and cycles are those of `Executable.run`."""

    def __init__(
        self, executable: Executable, *arrays: Any, seed: int | None = None, max_cycles: int = DEFAULT_MAX_CYCLES
    ) -> None:
        if not isinstance(executable, Executable):
            raise Error(f"a debugger needs an Executable, not a {type(executable).__name__}")
        if type(max_cycles) is not int or max_cycles < 1:
            raise Error("max_cycles must be a positive integer")
        self._simulator = simulator = executable._simulator  # pyright: ignore[reportPrivateUsage]
        self._kernels = {kernel.name: kernel for kernel in executable._kernels}  # pyright: ignore[reportPrivateUsage]
        arguments = executable._for_buffers(arrays, seed)  # pyright: ignore[reportPrivateUsage]
        self._runs = simulator.loaded(SteppedRun, arguments, max_cycles)
        self._stops = Network([*self._runs], simulator.topology).stops()
        self._breakpoints: set[tuple[str, int]] = set()
        self._run, self._trap = self._runs[0], None
        self.stop: Stop | None = None
        """Where the run stands, or None once the program has finished."""
        self.outputs: list[Array] | None = None
        """The results, once the program has finished."""
        self._go(lambda run: True)

    @property
    def cycles(self) -> int:
        return max(run.cycles for run in self._runs)

    @property
    def kernels(self) -> dict[str, list[str]]:
        """The text of each kernel's bundles."""
        return {name: [*map(bundle_text, kernel.bundles)] for name, kernel in self._kernels.items()}

    @property
    def breakpoints(self) -> list[tuple[str, int]]:
        return sorted(self._breakpoints)

    def add_breakpoint(self, kernel: str, bundle: int | str = 0) -> None:
        """Adds a breakpoint at a bundle, which is given by its number in the kernel or by a label."""
        self._breakpoints.add(self._place(kernel, bundle))

    def remove_breakpoint(self, kernel: str, bundle: int | str = 0) -> None:
        if (place := self._place(kernel, bundle)) not in self._breakpoints:
            raise Error(f"there is no breakpoint at {kernel}:{bundle}")
        self._breakpoints.remove(place)

    def resume(self) -> Stop | None:
        """Runs to the next breakpoint of any core, or to the end."""
        return self._go(self._is_at_breakpoint if self._breakpoints else None)

    def step(self, bundles: int = 1) -> Stop | None:
        """Lets the stopped core issue so many bundles, unless a breakpoint comes first. The others keep pace."""
        if type(bundles) is not int or bundles < 1:
            raise Error("the number of bundles to step must be a positive integer")
        stepped = self._run, self._core(self._run)

        def stops(run: SteppedRun) -> bool:
            nonlocal bundles
            bundles -= (run, self._core(run)) == stepped
            return not bundles or self._is_at_breakpoint(run)

        return self._go(stops)

    def register(self, name: str, dtype: Any = "f32") -> int | Array:
        """Reads a register of the stopped core. A vector's 8 x 128 words are read as `dtype`, a tile as f32."""
        match, run = re.fullmatch(r"([sapvm])([0-9]{1,4})", str(name)), self._run
        if not match:
            raise Error(f"'{name}' is no register; they are written s0, a0, p0, v0 and m0")
        file, number, core = match[1], int(match[2]), self._core(run)
        if number >= (count := run.image.chip.registers(file)):
            raise Error(f"there is no {name}: {run.image.chip.name} has {count} {REGISTER_FILES[file]} registers")
        if file == "v":
            return run.cores[core].vectors[number].view(as_dtype(dtype)).copy()
        if file == "m":
            return run.cores[core].tiles[number].copy()
        return int(run.machine.registers[core, register_id(Register(file, number))])

    def memory(self, space: str, address: int, count: int = 8, dtype: Any = "f32") -> Array:
        """Reads `count` elements at a byte address as the stopped core sees them, with copies in flight complete."""
        if space not in SPACES:
            raise Error(f"there is no memory '{space}'; there are {', '.join(SPACES)}")
        content, kind = self._run.memory(self._core(self._run), SPACES.index(space)), as_dtype(dtype)
        end = address + count * kind.itemsize if type(address) is type(count) is int else None
        if end is None or not 0 <= address <= end <= len(content):
            raise Error(f"{count} elements at {address} are not within the program's {len(content)} bytes of {space}")
        return content[address:end].copy().view(kind)

    def _place(self, kernel: str, bundle: int | str) -> tuple[str, int]:
        if kernel not in self._kernels:
            raise Error(f"there is no kernel '{kernel}'{nearest(str(kernel), self._kernels)}")
        labels, count = {}, 0
        for item in self._kernels[kernel].items:
            if isinstance(item, Label):
                labels[item.name] = count
            else:
                count += 1
        number = labels.get(bundle.removeprefix("@")) if isinstance(bundle, str) else bundle
        if type(number) is not int or not 0 <= number < count:
            raise Error(f"'{kernel}' has bundles 0 to {count - 1}, and no {bundle!r}{nearest(str(bundle), labels)}")
        return kernel, number

    def _core(self, run: SteppedRun) -> int:
        return int(run.machine.counters[engine.STOPPED_CORE])

    def _is_at_breakpoint(self, run: SteppedRun) -> bool:
        return run.tables.places[run.machine.counters[engine.STOPPED_AT]] in self._breakpoints

    def _go(self, stops: Callable[[SteppedRun], bool] | None) -> Stop | None:
        if self._trap or self.outputs is not None:
            raise Error(f"the program has {'trapped' if self._trap else 'finished'}, and cannot go on")
        for run in self._runs:
            run.stops = stops
        try:
            with quiet_arithmetic():
                run = next(self._stops, None)
        except BaseException as error:  # the run is over, but its state can still be read
            self._trap = error
            self._stop_in(self._runs[error.chip] if isinstance(error, Trap) else self._run)
            raise
        if run is None:
            self.stop, self.outputs = None, self._simulator.outputs([*self._runs])
        else:
            self._stop_in(self._runs[run.timing.chip])
        return self.stop

    def _stop_in(self, run: SteppedRun) -> None:
        index, core = int(run.machine.counters[engine.STOPPED_AT]), self._core(run)
        kernel, bundle = run.tables.places[index]
        text, cycle = bundle_text(self._kernels[kernel].bundles[bundle]), int(run.machine.cores[core, engine.NOW])
        positions = source_positions(run.image, *run.tables.in_kernel(index))
        self._run, self.stop = run, Stop(kernel, bundle, text, cycle, core, run.timing.chip, positions)
