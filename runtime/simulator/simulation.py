"""One run or estimate of an executable, on all its chips."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from ...support.errors import Error
from ...support.shapes import Array
from ...targets.topology import Topology
from ..image import Image
from ..lines import authored_lines
from ..plan import EstimatePlan
from ..pod import pod_of
from ..program import Kernel
from ..segments import segments_of
from . import engine
from .activity import Activity
from .chip_run import ChipRun
from .lines import with_lines
from .network import Network, Traffic
from .partial import PartialRun, without_segments
from .steady import Skipper
from .tables import build_tables
from .timeline import Timeline
from .undefined import Fills, compare_outputs, has_effects

Run = TypeVar("Run", bound=ChipRun)
MOST_SIMULATED_BYTES = 16 << 30
_BLAS = ThreadpoolController()
_FEW_CHIPS, _FEW_CYCLES, _FEW_COPIES = 64, 1 << 27, 1 << 14
"""Below these totals over all chips, an estimate simulates every chip in a second or two."""


@contextmanager
def quiet_arithmetic() -> Iterator[None]:
    """Silences NumPy's warnings and limits BLAS to one thread, as a tile is too small to share among threads."""
    with np.errstate(all="ignore"), _BLAS.limit(limits=1):
        yield


class SimulationResult(NamedTuple):
    outputs: list[Array]
    cycles: int
    hbm_bytes: int
    data_dependent: bool
    traffic: Traffic
    activity: Activity
    work: int
    """Roughly how many bundles were simulated one by one, on all chips."""


class Simulator:
    """Runs an image any number of times. `kernels` is its decoded code."""

    def __init__(self, image: Image, kernels: list[Kernel]) -> None:
        self.image, self.pod = image, pod_of(image)
        self.topology = self.pod.topology if self.pod else Topology((1,), (False,))
        self.tables = with_lines(build_tables(kernels, image.chip), authored_lines(image))
        self._running: Sequence[ChipRun] = ()

    @property
    def cycles_so_far(self) -> int:
        """The cycle that the latest run has reached. It is safe to read from another thread."""
        return max((run.cycles for run in self._running), default=0)

    def run(
        self, arguments: Sequence[Array], max_cycles: int, timelines: list[Timeline] | None = None
    ) -> SimulationResult:
        """Runs the program with values. `timelines`, if given, receives one timeline for each simulated chip."""
        runs = self.loaded(ChipRun, arguments, max_cycles)
        result = self._simulate(runs, timelines)._replace(outputs=self.outputs(runs))
        read = [position for run in runs for load in run.uninitialised_loads for position in run.positions_of(load)[:1]]
        if any(run.uninitialised_loads for run in runs) and not has_effects(self.image):
            reads_smem = any(run.machine.counters[engine.FILL_LOADED_AT] for run in runs)
            del runs
            compare_outputs(result.outputs, lambda x: self._outputs_with(x, arguments, max_cycles), read, reads_smem)
        return result

    def _outputs_with(self, fills: Fills, arguments: Sequence[Array], max_cycles: int) -> list[Array]:
        runs = self.loaded(ChipRun, arguments, max_cycles)
        for run in runs:
            run.machine.counters[engine.FILL], run.fills, run.prints = fills.smem, fills, False
        self._simulate(runs, None)
        return self.outputs(runs)

    def estimate(
        self,
        max_cycles: int,
        plan: EstimatePlan | None = None,
        every_chip: bool | None = None,
        timelines: list[Timeline] | None = None,
        untimed: Collection[int] = (),
        every_trip: bool = False,
    ) -> SimulationResult:
        """Times the program, computing only the values that the plan follows. The `untimed` host segments take no time.

        One chip may stand for all, unless it needs the others' values. `every_chip` forbids or demands that; by default
        it depends on the cost. Steady trips of loops are skipped, except with `every_trip` or for a timeline."""
        plan = plan or EstimatePlan(self.image, {})
        segments = {number: segments_of(self.image)[number] for number in untimed}
        tables = without_segments(self.tables, segments) if segments else self.tables

        def on(chips: int) -> SimulationResult:
            runs = [PartialRun(self.image, tables, plan, max_cycles, number) for number in range(chips)]
            for number, run in enumerate(runs):
                run.load_given({place: self._part(place, array, number) for place, array in plan.arguments.items()})
            result = self._simulate(runs, timelines, skips=timelines is None and not every_trip)
            for run in runs:  # their steps refer back to them, and would keep gigabytes mapped until a collection
                run.steps, run.cores = [], []
            return result

        chips = self.topology.chips
        needs_all = any(value.maker == "collective" for _, value in plan.steering.members(plan.followed))
        if self.pod and self.pod.symmetric and not (every_chip or needs_all):
            one = on(1)
            is_small = chips * one.cycles <= _FEW_CYCLES and chips * one.traffic.copies <= _FEW_COPIES
            if every_chip is False or not (is_small and chips <= _FEW_CHIPS):
                return one
        return on(chips)

    def loaded(self, kind: type[Run], arguments: Sequence[Array], max_cycles: int) -> list[Run]:
        """Returns chips with the arguments loaded, ready to run."""
        if (chips := self.topology.chips) * sum(self.image.memory.values()) > MOST_SIMULATED_BYTES:
            notes = ["an estimate gives the time without any memory"]
            raise Error(f"the program needs over {MOST_SIMULATED_BYTES >> 30} GiB of simulated memory", notes=notes)
        runs = [kind(self.image, self.tables, True, max_cycles, number) for number in range(chips)]
        for number, run in enumerate(runs):
            run.load([self._part(place, array, number) for place, array in enumerate(arguments)])
        return runs

    def _part(self, place: int, argument: Array, chip: int) -> Array:
        return self.pod.arguments[place].part(argument, chip) if self.pod else argument

    def _simulate(
        self, runs: Sequence[ChipRun], timelines: list[Timeline] | None, skips: bool = False
    ) -> SimulationResult:
        if timelines is not None:
            timelines[:] = [Timeline(self.image.cores, len(runs)) for _ in runs]
            for run, timeline in zip(runs, timelines):
                run.record(timeline)
        try:
            self._running = runs
            with quiet_arithmetic():
                network = Network([*runs], self.topology)
                traffic = network.run(Skipper(network).at_loop) if skips else network.run()
        finally:
            self._running = ()
        first, counters = runs[0].machine, np.max([run.machine.counters for run in runs], 0)
        return SimulationResult(
            [],
            max(run.cycles for run in runs),
            int(counters[engine.HBM_BYTES]),
            bool(counters[engine.DATA_DEPENDENT]),
            traffic,
            Activity(
                self.tables,
                first.spent,
                first.outcomes[:, : engine.STALLED],
                first.outcomes[:, engine.STALLED],
                first.loops[0],
                first.guessed,
                int(first.counters[engine.PCIE_BYTES]),
                int(first.counters[engine.BYTES_TO_HOST]),
            ),
            sum(int(run.machine.counters[engine.WORK]) for run in runs),
        )

    def outputs(self, runs: list[ChipRun]) -> list[Array]:
        if self.pod is None:
            return [runs[0].output(place) for place in range(len(self.image.with_role("result")))]
        return [
            placement.joined({chip: runs[chip].output(place) for chip in placement.holders})
            for place, placement in enumerate(self.pod.results)
        ]
