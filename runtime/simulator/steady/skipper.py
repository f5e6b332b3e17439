"""Decides which loops to probe and when, so that failed attempts cost a small share of the work.

An attempt begins once a loop has used up its patience. One window gives a guess at how the scalars move, and the next
is probed. After an attempt that gains little, the loop's patience at least doubles. Only one probe runs at a time, so
the loops inside a probed window run in full.
"""

import math
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from ....support.shapes import ceil_div
from .. import engine
from ..network import Network
from ..partial import PartialRun
from .drift import Drift
from .probe import Probe, Scalars
from .windows import LoopWindow

# Work is counted in simulated bundles. An attempt costs about as much as 2^15 of them.
PATIENCE_IN_MAIN, PATIENCE_IN_KERNELS = 1 << 16, 1 << 18
PATIENCE_WITHOUT_COPIES = engine.BUNDLES_BETWEEN_PAUSES
"""A shorter loop without copies is recorded and replayed instead, which is cheaper."""
WORTH_A_MISMATCH = 1 << 22
"""The least work for whose sake outlooks may differ by a cycle. A run with values would take minutes for it."""
CYCLES_FOR_A_MISMATCH = 1 << 17
_WORK_TO_FOLLOW = 128
"""What it costs to follow one instruction in a probe."""
_CHEAP_PROBE = 1 << 18
_LONGEST_PERIOD, _FEW_WINDOWS = 1024, 16


@dataclass
class _Loop:
    run: PartialRun
    jump: int
    trips: int = 1
    """The trips in a window."""
    scalars: list[Scalars] = field(default_factory=list)
    """The scalars at the start of the attempt: of this chip, or for chip 0 of all."""
    since: int = engine.NOT_ENTERED
    turns: int = 0

    @property
    def lap(self) -> Any:
        return self.run.machine.laps[self.jump]

    @property
    def work(self) -> int:
        return int(self.run.machine.counters[engine.WORK])

    @property
    def is_running(self) -> bool:
        m, tables = self.run.machine, self.run.tables
        head = tables.operands[tables.rows[self.jump, engine.OPERANDS], 1]
        places = m.cores[0, engine.PC], *m.stack[0, : m.cores[0, engine.DEPTH]]
        return self.lap[engine.SINCE] == self.since and any(head <= place <= self.jump for place in places)

    def back_off(self, wasted: int = 0) -> None:
        self.lap[engine.PATIENCE] = max(2 * self.lap[engine.PATIENCE], 2 * (self.work - self.since), 4 * wasted)


class _Attempt:
    """A loop's window that is being probed."""

    def __init__(self, loop: _Loop, network: Network, runs: list[PartialRun], is_alone: bool) -> None:
        self.loop, self.runs, self.window, self.start = loop, runs, LoopWindow(network, runs, is_alone), loop.work
        self.probes = [Probe(run, scalars.changes_in(run.machine)) for run, scalars in zip(runs, loop.scalars)]

    @property
    def holds(self) -> Drift:
        return reduce(Drift.until, (probe.holds for probe in self.probes))

    @property
    def work(self) -> int:
        return self.loop.work - self.start

    @property
    def overhead(self) -> int:
        return _WORK_TO_FOLLOW * self.probes[0].followed

    @property
    def is_too_costly(self) -> bool:
        return self.work + self.overhead > 2 * (self.start - self.loop.since) + _CHEAP_PROBE


class Skipper:
    def __init__(self, network: Network) -> None:
        self._network, self._runs = network, [run for run in network.chips if isinstance(run, PartialRun)]
        self._loops: dict[tuple[int, int], _Loop] = {}
        self._attempt: _Attempt | None = None
        laps = _first_laps(self._runs[0])
        for run in self._runs if len(laps) else ():
            cores, words = run.machine.smem.shape
            run.machine = run.machine._replace(
                laps=laps.copy(),
                moving=np.zeros((cores, engine.REGISTERS + words), np.int32),
                first_use=np.zeros((cores, engine.REGISTERS + words), np.int8),
                watched=np.empty((engine.WATCHED_ROWS, engine.WATCHED_OPERANDS + 3 * engine.MOST_OPERANDS), np.int64),
            )

    def at_loop(self, run: PartialRun) -> None:
        """The chip has stopped at the end of a trip."""
        key = run.timing.chip, int(run.machine.counters[engine.STOPPED_AT])
        loop, attempt = self._loops.setdefault(key, _Loop(run, key[1])), self._attempt
        if attempt and not attempt.loop.is_running:
            self._end(attempt)
        elif attempt and attempt.loop is loop:
            self._skip(attempt)
        elif attempt:
            loop.lap[engine.SINCE], loop.scalars = loop.work, []
        elif loop.scalars and loop.since == loop.lap[engine.SINCE]:
            self._probe(loop)
        else:
            self._begin(loop)

    def _begin(self, loop: _Loop) -> None:
        if loop.scalars:  # the loop ended during the last attempt
            loop.lap[engine.PATIENCE] *= 2
        loop.scalars = [Scalars(run.machine) for run in (self._runs if loop.run is self._runs[0] else [loop.run])]
        loop.since, loop.turns = int(loop.lap[engine.SINCE]), self._network.turns
        loop.lap[engine.COUNTDOWN] = loop.trips

    def _probe(self, loop: _Loop) -> None:
        """Chip 0 leads all others through a loop that uses the network."""
        is_alone = loop.turns == self._network.turns
        if is_alone or loop.run is self._runs[0]:
            self._attempt = _Attempt(loop, self._network, [loop.run] if is_alone else self._runs, is_alone)
            for run, probe in zip(self._attempt.runs, self._attempt.probes):
                run.after_burst = lambda probe=probe: self._follow(probe)
            loop.lap[engine.COUNTDOWN] = loop.trips
        else:
            loop.back_off()
        loop.scalars = []

    def _follow(self, probe: Probe) -> None:
        assert self._attempt
        probe.follow()
        if not probe.holds.lasts or self._attempt.is_too_costly:
            self._end(self._attempt)

    def _skip(self, attempt: _Attempt) -> None:
        loop, window = attempt.loop, attempt.window
        for probe in attempt.probes:
            probe.check_scalars()
        times, mismatch = min(attempt.holds.lasts, window.repeats()) - 1, window.mismatch()
        is_close = mismatch <= 1 and times * attempt.work * len(attempt.runs) >= WORTH_A_MISMATCH
        if times > 0 and (not mismatch or (is_close and window.cycles >= CYCLES_FOR_A_MISMATCH)):
            window.repeat(times)
            for probe in attempt.probes:
                probe.move_scalars(times)
            self._end(attempt, skipped=times)
        elif is_close:
            self._end(attempt, longer=ceil_div(CYCLES_FOR_A_MISMATCH, window.cycles - 1))
        else:
            loop.trips *= 2 if mismatch else 1  # units or chips may take turns, so that only every second trip is alike
            self._end(attempt)

    def _end(self, attempt: _Attempt, skipped: int = 0, longer: int = 1) -> None:
        """Ends the probe, and plans the loop's next attempt."""
        loop, period, self._attempt = attempt.loop, attempt.holds.period, None
        for run, probe in zip(attempt.runs, attempt.probes):
            probe.end()
            run.after_burst = None
        has_paid = skipped * attempt.work > loop.lap[engine.PATIENCE] + attempt.overhead
        is_cut_short = skipped < _FEW_WINDOWS or not has_paid
        if is_cut_short and longer == 1 and loop.trips * period <= _LONGEST_PERIOD:
            longer = period
        loop.trips *= longer
        if has_paid:
            loop.lap[engine.SINCE] = loop.work
        elif longer == 1:
            loop.back_off(attempt.overhead)
            loop.trips = math.lcm(loop.trips, 2)  # a scalar may go back and forth


def _first_laps(run: PartialRun) -> Any:
    """Gives each backward jump its patience. Without one, there are no rows."""
    rows = run.tables.rows
    branches = np.flatnonzero((rows[:, engine.CODE] == engine.JUMP) | (rows[:, engine.CODE] == engine.LEAVE))
    heads = run.tables.operands[rows[branches, engine.OPERANDS], 1]
    jumps, heads = branches[heads <= branches], heads[heads <= branches]
    laps = np.zeros((len(rows) if len(jumps) else 0, engine.LAP_COLUMNS), np.int64)
    is_recorded = np.maximum.accumulate(rows[:, engine.LOOP_END])[jumps] > jumps
    in_main = (jumps >= run.tables.main.start) & (jumps < run.tables.main.stop)
    laps[jumps, engine.SINCE] = np.where(in_main, 0, engine.NOT_ENTERED)  # so that a long first trip counts
    laps[jumps, engine.PATIENCE] = np.select(
        [rows[jumps, engine.ASIDE] > 0, is_recorded, in_main],
        [engine.NEVER, PATIENCE_WITHOUT_COPIES, PATIENCE_IN_MAIN],
        PATIENCE_IN_KERNELS,
    )
    return laps
