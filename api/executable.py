import os
import time
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..passes.manager.profile import PassProfile
from ..reports.assumptions import assumption_statistics, assumptions_made, untimed_row
from ..reports.kernels import kernel_statistics
from ..reports.links import link_statistics
from ..reports.slow_kernels import slow_in_run
from ..reports.statistics import static_statistics, timed_statistics
from ..runtime.assembler import disassemble
from ..runtime.directives import REPEATED
from ..runtime.encoding import decode
from ..runtime.image import Image
from ..runtime.plan import EstimatePlan
from ..runtime.pod import whole_shapes
from ..runtime.program import DEFAULT_MAX_CYCLES, Kernel
from ..runtime.seeds import SEEDED, seed_argument
from ..runtime.steering import STEERING
from ..runtime.transfer import checked_arguments
from ..support.collector import rare_garbage_collection
from ..support.errors import Error
from ..support.files import read_bytes, write_whole
from ..support.shapes import Array, Shape
from ..support.status import status_line
from ..support.watchdog import Timeout, run_watched
from ..support.wording import time_text
from .absent_values import refuse_missing_values, unknown_calls, untimed_segments

if TYPE_CHECKING:
    from ..runtime.simulator import SimulationResult, Simulator
    from ..runtime.simulator.activity import Activity
    from ..runtime.simulator.timeline import Timeline

File = str | os.PathLike[str]
Given = Mapping[str, Any] | Mapping[int, Any] | Mapping[str | int, Any]


class Run(NamedTuple):
    outputs: list[Array]
    stats: dict[str, Any]


class Executable:
    """A compiled program. It needs neither its source nor its chip file."""

    def __init__(
        self, image: Image, profile: Sequence[PassProfile] = (), timeout: float = 0, progress: bool = False
    ) -> None:
        self._image = image
        self.profile = list(profile)
        """What each pass cost, if the option `profile` asked for that."""
        self.timeout = timeout
        """The seconds after which a run or an estimate is stopped, or 0. The option `timeout` sets it at first."""
        self.progress = progress
        """Whether a long run or estimate shows how far it is, on a terminal."""

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the metadata, whose keys docs/reference/formats.md lists."""
        image = self._image
        return deepcopy(image.metadata | {"chip": image.chip.name, "cores": image.cores, "memory": image.memory})

    @property
    def arguments(self) -> list[Shape]:
        """The shapes of the arguments, each with `dims` and `dtype`."""
        shapes = whole_shapes(self._image, "argument")
        metadata = self._image.metadata
        return shapes[: len(shapes) - len(metadata.get(REPEATED, ())) - (SEEDED in metadata)]

    @property
    def results(self) -> list[Shape]:
        return whole_shapes(self._image, "result")

    def run(
        self,
        *arrays: Any,
        seed: int | None = None,
        max_cycles: int = DEFAULT_MAX_CYCLES,
        per_kernel: bool = False,
        trace: File | None = None,
    ) -> Run:
        """Runs the machine code on the simulator. The arrays are not changed. `trace` receives a timeline.

        Runs with the same `seed` get the same numbers from `rng`. Without one, each run gets others.
        """
        arguments = self._for_buffers(arrays, seed)
        outcome = self._simulate(
            "running", lambda timelines: self._simulator.run(arguments, max_cycles, timelines), max_cycles, trace
        )
        return Run(outcome.outputs, self._statistics(outcome, assumption_statistics(), per_kernel))

    def estimate(
        self,
        given: Given | None = None,
        *,
        max_cycles: int = DEFAULT_MAX_CYCLES,
        every_chip: bool | None = None,
        per_kernel: bool = False,
        trace: File | None = None,
    ) -> dict[str, Any]:
        """The statistics of a run, without its results. Without `every_chip`, one chip may stand for all.

        `given` has values that the time depends on, as in `{"arg2": 100, "loop0": 8}`.
        """
        return self._estimate(given, max_cycles, every_chip, per_kernel, trace)[0]

    def assembly(self) -> str:
        return disassemble(self._image)

    def to_bytes(self) -> bytes:
        return self._image.to_bytes()

    def save(self, path: str | os.PathLike[str]) -> None:
        write_whole(Path(path), self.to_bytes())

    @cached_property
    def _kernels(self) -> list[Kernel]:
        with rare_garbage_collection():
            return decode(self._image.code)

    @cached_property
    def _simulator(self) -> "Simulator":
        from ..runtime.simulator import Simulator  # it loads LLVM, which compiling does not need

        with rare_garbage_collection():
            return Simulator(self._image, self._kernels)

    @cached_property
    def _plain_plan(self) -> EstimatePlan:
        """The plan of an estimate that is given no values."""
        return EstimatePlan(self._image, {})

    def _for_buffers(self, arrays: Sequence[Any], seed: int | None) -> list[Array]:
        """Checks the caller's arrays, and returns one for each argument buffer."""
        refuse_missing_values(self._image)
        arguments = checked_arguments(arrays, self.arguments) + [seed_argument(seed)] * (SEEDED in self._image.metadata)
        return [*arguments, *(arguments[place] for place in self._image.metadata.get(REPEATED, ()))]

    def _estimate(
        self, given: Given | None, max_cycles: int, every_chip: bool | None, per_kernel: bool, trace: File | None
    ) -> tuple[dict[str, Any], "Activity"]:
        image, calls = self._image, list(unknown_calls(self._image))
        plan, free = self._plain_plan if given is None else EstimatePlan(image, given), untimed_segments(image, calls)
        outcome = self._simulate(
            "estimating",
            lambda timelines: self._simulator.estimate(max_cycles, plan, every_chip, timelines, free),
            max_cycles,
            trace,
        )
        untimed = [untimed_row(call.op, call.segment in free) for call in calls]
        assumptions = assumption_statistics(assumptions_made(image, plan, outcome.activity), untimed)
        if given and assumptions["assumptions"] and STEERING not in image.metadata:
            note = "compile the program from its source or from IR before the lowered stage, or run it"
            raise Error("the executable does not record what steers it, so an estimate cannot use values", notes=[note])
        return self._statistics(outcome, assumptions, per_kernel), outcome.activity

    def _simulate(
        self,
        doing: str,
        work: Callable[["list[Timeline] | None"], "SimulationResult"],
        max_cycles: int,
        trace: File | None,
    ) -> "SimulationResult":
        """Does the work under the timeout, and writes its trace."""
        if type(max_cycles) is not int or max_cycles < 1:
            raise Error("max_cycles must be a positive integer")
        if not isinstance(trace, str | os.PathLike | None):
            raise Error("trace must be the path of the file to write")
        if not (isinstance(timeout := self.timeout, int | float) and timeout >= 0):
            raise Error("timeout must be a number of seconds, or 0 for no limit")
        timelines, start, simulator = None if trace is None else [], time.monotonic(), self._simulator

        def how_far() -> str:
            return f"{time_text(simulator.cycles_so_far / self._image.chip.clock_ghz / 1000)} of simulated time"

        def reason_to_stop() -> Error | None:
            if time.monotonic() - start <= timeout:
                return None
            message = f"{doing} the program was stopped after {timeout:g} s, at {how_far()}"
            return Timeout(message, notes=["allow more with timeout (0 for no limit)"])

        with status_line(lambda: f"{doing}, at {how_far()}", self.progress):
            outcome = run_watched(lambda: work(timelines), reason_to_stop) if timeout else work(timelines)
        if trace is not None and timelines:
            from ..reports.trace import trace_json

            write_whole(Path(trace), trace_json(self._image, outcome, timelines))
        return outcome

    def _statistics(self, outcome: "SimulationResult", assumptions: dict[str, Any], per_kernel: bool) -> dict[str, Any]:
        image, data_dependent = self._image, outcome.data_dependent and not self._plain_plan.is_constant
        stats = timed_statistics(image, outcome.cycles, outcome.hbm_bytes, data_dependent, outcome.activity)
        stats |= assumptions | static_statistics(image, self._kernels)
        stats |= link_statistics(image, self._kernels, outcome.traffic)
        stats["slow_kernels"] = slow_in_run(image.metadata.get("kernels", {}), outcome.activity, image.chip)
        if per_kernel:
            stats["per_kernel"] = kernel_statistics(image, self._kernels, outcome.activity)
        return stats


def load(path: str | os.PathLike[str]) -> Executable:
    """Reads what `Executable.save` wrote."""
    return Executable(Image.from_bytes(read_bytes(Path(path)), os.fspath(path)), progress=True)
