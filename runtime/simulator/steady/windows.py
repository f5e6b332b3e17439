"""What a window does to the time and to the counters, and how to do that again without simulating it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....support.shapes import Array
from .. import engine
from ..network import Network, RepeatedUses
from ..partial import PartialRun

_LOOPS, _CORES, _SPENT, _OUTCOMES = range(4)
"""Places among a chip's totals."""
_CLOCKS = [engine.NOW, engine.ISSUED, engine.ACCOUNTED]
_POSITION = [
    engine.PC, engine.STATUS, engine.DEPTH, engine.WAITS_ON, engine.WAITS_FOR, engine.AT_SITE, engine.PAUSED_SITE,
    engine.WAITED_AT, engine.IN_FIFOS,
]  # fmt: skip


class _ChipWindow:
    """One chip's counters at the start of a window."""

    def __init__(self, run: PartialRun) -> None:
        m = self.machine = run.machine
        self.run, self.values_moved = run, run.values_moved
        self.leaves = np.flatnonzero(run.tables.rows[:, engine.CODE] == engine.LEAVE)
        self.totals: list[tuple[Array, Any]] = [
            (m.loops, np.s_[:, self.leaves]),
            (m.cores, np.s_[:, [engine.CALLED_AT, engine.COMMUNICATING, engine.DRAWS]]),
            (m.spent, ...),
            (m.outcomes, ...),
            (m.counters, [engine.HBM_BYTES, engine.PCIE_BYTES, engine.BYTES_TO_HOST]),
        ]
        self.before = [array[part].copy() for array, part in self.totals]

    def _growth(self, number: int) -> Array:
        array, part = self.totals[number]
        return array[part] - self.before[number]

    def has_computed_values(self) -> bool:
        in_launches = self._growth(_SPENT)[:, 1:][:, self.machine.valued[1:]]
        return self.values_moved != self.run.values_moved or bool(in_launches.any())

    def lag(self, cycles: int) -> int:
        """The cycles at which a trip or a call began either stay, or must move on with the window."""
        m = self.machine
        moved = np.r_[
            self._growth(_LOOPS)[..., engine.STAYED_AT][m.loops[:, self.leaves, engine.TRIPS] > 0],
            self._growth(_CORES)[m.cores[:, engine.DEPTH] > 0, 0],
        ]
        return int(np.abs(moved[moved != 0] - cycles).max(initial=0))

    def repeats(self) -> int:
        """How often the window can repeat before a loop reaches the trips that the estimate assumes for it."""
        most, growth = engine.NEVER, self._growth(_LOOPS)
        for core, n in np.argwhere(growth[..., engine.TRIPS]).tolist():
            trips, more = self.machine.loops[core, self.leaves[n], engine.TRIPS], growth[core, n, engine.TRIPS]
            has_left = self._growth(_OUTCOMES)[self.leaves[n], engine.RAN]
            if has_left or trips == more:
                return 0
            if (limit := self.machine.choices[self.leaves[n]]) != engine.NO_CHOICE:
                most = min(most, int((limit - trips) // more))
        return most

    def repeat(self, times: int, cycles: int) -> None:
        m, delay = self.machine, times * cycles
        for number, (array, part) in enumerate(self.totals):
            array[part] += times * self._growth(number)
        m.cores[:, _CLOCKS] += delay
        fifos, credits = m.fifos[..., 2:], m.credits[..., engine.DUE]
        for clocks in (m.times, fifos, m.signalled_at, m.dma_done, credits, m.queue, m.channels, m.link_load[1:]):
            clocks += delay
        m.written_by[:] = m.read_by[:] = 0  # the copies in flight now are those of other trips


def _outlook(m: engine.Machine, now: int) -> tuple[list[Array], list[Array]]:
    """What the chip's future depends on, but for its scalars: facts, and the ends of copies. Times count from `now`."""
    past = m.cores[:, engine.ISSUED].min()

    def ahead(times: Array) -> Array:
        return np.maximum(times, past).ravel() - now

    facts = [m.cores[:, _POSITION], m.cores[:, _CLOCKS] - now, ahead(m.times[:, m.timed]), m.awaited_as, m.stack]
    facts += [m.marked, m.smem_marked, m.semaphores, m.guessed, np.diff(m.credit_ends)]
    facts += [ahead(np.roll(fifo[2:], -fifo[0])[: fifo[1]]) for core in m.fifos for fifo in core]
    ends = [*map(ahead, (m.signalled_at, m.dma_done, np.sort(m.queue), m.channels, m.link_load[1:]))]
    ends.append(m.link_load[:1] * (m.link_load[1] > past))
    for semaphore in np.flatnonzero(np.diff(m.credit_ends)).tolist():
        credits = m.credits[semaphore, np.arange(*m.credit_ends[semaphore]) % engine.MOST_CREDITS]
        facts.append(credits[:, engine.AMOUNT])
        ends.append(ahead(credits[:, engine.DUE]))
    return facts, ends


class LoopWindow:
    """Begins when it is made. Its first chip runs the loop, alone or together with all others and the network."""

    def __init__(self, network: Network, runs: Sequence[PartialRun], is_alone: bool) -> None:
        self._network, self._runs, self._is_alone = network, runs, is_alone
        self._chips, self._start = [_ChipWindow(run) for run in runs], self._now
        self._turns, self._uses, self._sent_bytes = network.turns, len(network.uses), [*network.sent_bytes]
        self._facts, self._times = self._outlook()

    @property
    def _now(self) -> int:
        return int(self._runs[0].machine.cores[0, engine.NOW])

    @property
    def cycles(self) -> int:
        return self._now - self._start

    def _outlook(self) -> tuple[list[Any], Array]:
        facts, times = [], []
        for run in self._runs:
            arrays, ends = _outlook(run.machine, self._now)
            facts += [array.tobytes() for array in arrays]
            times += ends
        if not self._is_alone:
            past = min(int(run.machine.cores[:, engine.ISSUED].min()) for run in self._runs)
            in_network, ends = self._network.outlook(self._now, past)
            facts.append(in_network)
            times.append(ends)
        return facts, np.concatenate(times)

    def mismatch(self) -> float:
        """By how many cycles the outlook now differs from that at the start. Any other difference is infinite."""
        facts, times = self._outlook()
        if facts != self._facts or (self._is_alone and self._turns != self._network.turns):
            return np.inf
        return max(np.abs(times - self._times).max(), *(chip.lag(self.cycles) for chip in self._chips))

    def repeats(self) -> int:
        """The most times that the window may be repeated without simulating it."""
        if any(chip.has_computed_values() for chip in self._chips):
            return 0
        last, events = self._runs[0].timing.max_cycles, self._network.events
        if self._is_alone and events and events[0][0] >= self._start:  # a core that waits beyond an event gives way
            last = min(last, int(events[0][0]))
        latest = max(run.cycles for run in self._runs)
        return min((last - latest) // self.cycles, *(chip.repeats() for chip in self._chips))

    def repeat(self, times: int) -> None:
        network, cycles = self._network, self.cycles
        for chip in self._chips:
            chip.repeat(times, cycles)
        if not self._is_alone:
            network.delay(times * cycles)
            network.repeated.append(RepeatedUses(network.uses[self._uses :], cycles, times))
            network.sent_bytes = [now + times * (now - old) for now, old in zip(network.sent_bytes, self._sent_bytes)]
