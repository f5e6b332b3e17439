"""Runs an executable on the parts of its arguments that the devices hold, without joining them."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from cachetools import LRUCache

from ...reports.assumptions import assumption_statistics
from ...reports.trace import trace_json
from ...runtime.directives import REPEATED
from ...runtime.seeds import SEEDED, seed_argument
from ...runtime.simulator import SimulationResult, Simulator
from ...runtime.simulator.chip_run import ChipRun
from ...runtime.simulator.timeline import Timeline
from ...support.shapes import Array
from ..absent_values import refuse_missing_values
from ..executable import Executable

Parts = Sequence[Array]
"""One array for each device."""
_MOST_KEPT_BYTES = 16 << 20
_finished: LRUCache[tuple[Simulator, int], list[ChipRun]] = LRUCache(16)
"""The chips of the latest small calls, by simulator and thread. Restarting them is quicker than making others."""
_lock = threading.Lock()


class _PartsSimulator(Simulator):
    """Devices may hold different values even of an array that is said to be replicated, as after `shard_map`."""

    def loaded(self, kind: Any, arguments: Sequence[Any], max_cycles: int) -> list[Any]:
        with _lock:
            runs = _finished.pop((self, threading.get_ident()), [])
        for chip, run in enumerate(runs):
            run.restart()
            run.load([parts[chip] for parts in arguments])
        return runs or super().loaded(kind, arguments, max_cycles)

    def _part(self, place: int, argument: Any, chip: int) -> Array:
        return argument[chip]

    def outputs(self, runs: list[ChipRun]) -> list[Array]:
        places = range(len(self.image.with_role("result")))
        parts = [[run.output(place) for run in runs] for place in places]
        for run in runs:  # their steps refer back to them, and would keep their memories until a collection
            run.steps, run.cores, run.shared = [], [], {}
        is_plain = all(run.prints and not (run.timeline or run.uninitialised_loads) for run in runs)
        if is_plain and len(runs) * sum(self.image.memory.values()) <= _MOST_KEPT_BYTES:
            with _lock:
                _finished[self, threading.get_ident()] = runs
        return [each[0] if len(runs) == 1 else np.stack(each) for each in parts]


class PartsExecutable(Executable):
    _statistics_of_any_run: dict[str, Any] | None = None

    def run_on_parts(
        self, arguments: Sequence[Parts], max_cycles: int, traces: list[bytes] | None
    ) -> tuple[list[Parts], dict[str, Any]]:
        """Gives the results and the statistics. `traces`, if given, receives the run's trace."""
        image, devices = self._image, self._simulator.topology.chips
        if self._statistics_of_any_run is None:
            refuse_missing_values(image)
        given: list[Any] = [*arguments, [seed_argument(None)] * devices] if SEEDED in image.metadata else [*arguments]
        given += [given[place] for place in image.metadata.get(REPEATED, ())]
        timelines = None if traces is None else list[Timeline]()
        outcome = self._simulate(
            "running", lambda _: self._simulator.run(given, max_cycles, timelines), max_cycles, None
        )
        if traces is not None and timelines:
            traces.append(trace_json(image, outcome, timelines))
        results = [[x] if devices == 1 else [x[device, ...] for device in range(devices)] for x in outcome.outputs]
        return [*results], self._statistics_of(outcome)

    @cached_property
    def _simulator(self) -> Simulator:
        return _PartsSimulator(self._image, self._kernels)

    def _statistics_of(self, outcome: SimulationResult) -> dict[str, Any]:
        known = self._statistics_of_any_run
        if known is None or outcome.data_dependent or known["cycles"] != outcome.cycles:
            known = self._statistics_of_any_run = self._statistics(outcome, assumption_statistics(), False)
        return known
