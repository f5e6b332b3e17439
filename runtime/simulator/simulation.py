"""One run or estimate of an executable, on all its chips."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from ...support.errors import Error
from ...support.shapes import Array
from ...targets.topology import Topology
from ..image import Image
from ..pod import pod_of
from ..program import Kernel
from . import engine
from .activity import Activity
from .chip_run import ChipRun
from .network import Network, Traffic
from .tables import build_tables
from .timeline import Timeline

Run = TypeVar("Run", bound=ChipRun)
MOST_SIMULATED_BYTES = 16 << 30
_BLAS = ThreadpoolController()
_FEW_CHIPS, _FEW_CYCLES, _FEW_COPIES = 64, 1 << 27, 1 << 14
"""Within these, summed over the chips, an estimate takes a second or two to simulate every chip."""


@contextmanager
def quiet_arithmetic() -> Iterator[None]:
    """A tile is too small to share: BLAS's threads would only spin, many times slower on a busy machine."""
    with np.errstate(all="ignore"), _BLAS.limit(limits=1):
        yield


class Outcome(NamedTuple):
    outputs: list[Array]
    cycles: int
    hbm_bytes: int
    """Of the chip that moved the most."""
    data_dependent: bool
    traffic: Traffic
    activity: Activity


class Simulator:
    """Runs an image, whose code `kernels` were decoded from, any number of times."""

    def __init__(self, image: Image, kernels: list[Kernel]) -> None:
        self.image, self.pod = image, pod_of(image)
        self.topology = self.pod.topology if self.pod else Topology((1,), (False,))
        self.tables = build_tables(kernels, image.chip)

    def run(
        self,
        arguments: Sequence[Array] | None,
        max_cycles: int,
        every_chip: bool | None = None,
        timelines: list[Timeline] | None = None,
    ) -> Outcome:
        """Without arguments, vector and matrix values are switched off and only the time is right.

        One chip may then stand for all. `every_chip` forbids or demands that; by default it depends on the cost.
        `timelines` receives one for each chip that is simulated.
        """
        chips = self.topology.chips
        if arguments is None and self.pod and self.pod.symmetric and not every_chip:
            one = self._simulate(1, None, max_cycles, timelines)
            is_small = chips * one.cycles <= _FEW_CYCLES and chips * len(one.traffic.uses) <= _FEW_COPIES
            if every_chip is False or not (is_small and chips <= _FEW_CHIPS):
                return one
        return self._simulate(chips, arguments, max_cycles, timelines)

    def loaded(self, kind: type[Run], chips: int, arguments: Sequence[Array] | None, max_cycles: int) -> list[Run]:
        """Chips that are ready to start."""
        if arguments is not None and chips * sum(self.image.memory.values()) > MOST_SIMULATED_BYTES:
            notes = ["an estimate gives the time without any memory"]
            raise Error(f"the program needs over {MOST_SIMULATED_BYTES >> 30} GiB of simulated memory", notes=notes)
        runs = [kind(self.image, self.tables, arguments is not None, max_cycles, n) for n in range(chips)]
        for number, run in enumerate(runs):
            given = arguments or ()
            run.load([p.part(array, number) for p, array in zip(self.pod.arguments, given)] if self.pod else given)
        return runs

    def _simulate(
        self, chips: int, arguments: Sequence[Array] | None, max_cycles: int, timelines: list[Timeline] | None
    ) -> Outcome:
        runs = self.loaded(ChipRun, chips, arguments, max_cycles)
        if timelines is not None:
            timelines[:] = [Timeline(self.image.cores, chips) for _ in runs]
            for run, timeline in zip(runs, timelines):
                run.record(timeline)
        with quiet_arithmetic():
            traffic = Network(runs, self.topology).run()
        counters = np.max([run.machine.counters for run in runs], 0)
        return Outcome(
            [] if arguments is None else self.outputs(runs),
            max(run.cycles for run in runs),
            int(counters[engine.HBM_BYTES]),
            bool(counters[engine.DATA_DEPENDENT]),
            traffic,
            Activity(self.tables, runs[0].machine.spent, runs[0].machine.outcomes),
        )

    def outputs(self, runs: list[ChipRun]) -> list[Array]:
        if self.pod is None:
            return [runs[0].output(place) for place in range(len(self.image.with_role("result")))]
        return [
            placement.joined({chip: runs[chip].output(place) for chip in placement.holders})
            for place, placement in enumerate(self.pod.results)
        ]
