"""Modulo scheduling: a cycle for each instruction of a loop's body, such that iterations can start at a fixed interval.

Instructions are placed once, in the body's order, and paced so that they flow at the rate of the busiest resource.
Each then sinks towards its users. That keeps few registers live, and takes linear time. The machine is interlocked,
so a row that is overbooked costs a cycle and nothing worse.
"""

import math
from collections import Counter, defaultdict
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from ...analysis.basic_blocks import BasicBlock
from ...targets.chip import Chip
from ...targets.instruction import Pool, Register
from .dependences import CarriedEdge, DependenceGraph
from .liveness import pool_size
from .loops import LoopBody
from .placing import place_in_order
from .reservations import ReservationTable
from .timing import Unit, long_latency, resource_bounds, unit_copies, unit_of

MOST_STAGES = 8
_STRETCHES = (1.0, 1.04, 1.1, 1.2, 1.35, 1.6, 2.0, 2.6, 3.4)
"""The intervals that are tried, relative to the least."""
_RELAXATIONS = 4
_NEVER = 1 << 29
_SPARE_VECTORS = 3
"""These registers are kept spare, as lifetimes that wrap around a loop seldom pack perfectly."""


class Bounds(NamedTuple):
    resources: int
    busiest: str
    recurrences: int

    @property
    def minimum(self) -> int:
        return max(self.resources, self.recurrences)

    def __str__(self) -> str:
        return f"minimum {self.minimum} ({self.busiest} {self.resources}, recurrences {self.recurrences})"


class ModuloSchedule(NamedTuple):
    interval: int
    times: list[int]
    lifetimes: dict[Register, tuple[int, int]]
    """The time of each private register's first write, and the time from which another iteration may write it."""

    @property
    def stages(self) -> int:
        return max(self.times) // self.interval + 1


class ModuloScheduler:
    def __init__(self, loop: LoopBody, live_through: set[Register], chip: Chip) -> None:
        self.loop, self.chip, self.code = loop, chip, loop.instructions
        self.graph = DependenceGraph(self.code, chip, orders_matmuls=False)
        self._live_through = live_through
        self.demands = resource_bounds(self.code, chip)
        self.demands["scalar"] = self.demands.get("scalar", 0) + (2 + len(loop.steps)) / chip.scalar_slots
        self.busiest = max(self.demands, key=self.demands.__getitem__)
        self.obstacle = ""

    @cached_property
    def _pinned(self) -> set[Register]:
        return {i.result for i in self.code if i.result} - self.loop.private

    @cached_property
    def carried(self) -> list[CarriedEdge]:
        return self.graph.carried(self._pinned, self.loop.steps, MOST_STAGES)

    @cached_property
    def taken(self) -> Counter[Pool]:
        """The registers that stay live. A scalar that only passes through costs next to nothing to spill."""
        used = self.graph.readers.keys() | self._pinned
        return Counter(register.pool for register in self._live_through if register.file in "vm" or register in used)

    @cached_property
    def bounds(self) -> Bounds:
        name = f"{self.busiest} slots" if isinstance(self.busiest, str) else self.busiest[0]
        return Bounds(math.ceil(self.demands[self.busiest]), name, self._recurrence_bound())

    def interval_in_order(self) -> int:
        """Estimates the interval of the loop without a pipeline."""
        body = BasicBlock(None, self.code)
        cycles = place_in_order(body, self.graph, self._live_through, [0] * len(self.code))
        return max(cycles) + self.chip.branch_cycles

    def _earliest(self, interval: int) -> list[int] | None:
        """Returns the earliest times with unlimited resources, or None if the recurrences need a longer interval."""
        times = [0] * len(self.code)
        for _ in range(2 * _RELAXATIONS):
            for number, edges in enumerate(self.graph.edges):
                for source, latency, _ in edges:
                    if times[source] + latency > times[number]:
                        times[number] = times[source] + latency
            if not self._raise_targets(times, times, interval):
                return times
        return None

    def _raise_targets(self, times: list[int], releases: list[int], interval: int) -> bool:
        """Delays the instructions that an earlier iteration is not ready for, and returns whether there were any."""
        late = False
        for source, target, latency, distance in self.carried:
            if (needed := times[source] + latency - distance * interval) > times[target]:
                releases[target], late = max(releases[target], needed), True
        return late

    def _recurrence_bound(self) -> int:
        if not self.carried:
            return 0
        times = self.graph.earliest()
        low, high = 1, max(1, *(times[source] + latency for source, _, latency, _ in self.carried))
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if self._earliest(middle) is None else (low, middle)
        return low

    def schedule(self, worst: int, most_stages: int = MOST_STAGES, least: int = 0) -> ModuloSchedule | None:
        """Schedules at the first interval, from `least` and below `worst`, at which the registers suffice."""
        bubble = self.chip.branch_cycles - 1
        covers_bubble = {unit: not isinstance(unit, str) and unit[0] == "mxu" for unit in self.demands}
        least = max(least, *(math.ceil(need) + bubble * (not covers_bubble[r]) for r, need in self.demands.items()))
        self.obstacle = "it already runs at its bound"
        for interval in dict.fromkeys(math.ceil(max(least, self.bounds.recurrences) * by) for by in _STRETCHES):
            if interval >= worst:
                break
            if (found := self._at(interval)) is None:
                self.obstacle = "its recurrences and resources leave no shorter interval"
            elif found.stages > most_stages:
                self.obstacle = "it would need too many stages"
            elif pool := self._overfull(found):
                self.obstacle = f"it would need too many '{pool[0]}' registers"
            else:
                return found
        return None

    def _at(self, interval: int) -> ModuloSchedule | None:
        releases = [0] * len(self.code)
        for _ in range(_RELAXATIONS):
            table = ReservationTable(
                self.code, self.graph.holds, self.demands, interval, len(self.loop.steps), self.chip
            )
            if (times := self._place(table, releases)) is None:
                return None
            if not self._raise_targets(times, releases, interval):
                self._sink(table, times)
                idle = min(times) // interval * interval
                times = [time - idle for time in times]
                return ModuloSchedule(interval, times, self._lifetimes(times))
        return None

    def _paces(self, interval: int) -> list[int]:
        """When each instruction's turn would come, if the busiest resource took its work evenly over the interval."""
        busiest: str | Unit = self.busiest
        if isinstance(busiest, str):
            shares = [float(i.opcode.slot == busiest) for i in self.code]
        elif busiest[0] == "mxu":  # a matmul waits for its unit, and what feeds it sinks to it
            return [0] * len(self.code)
        else:
            copies = unit_copies(busiest, self.chip)
            shares = [
                hold / copies * (unit_of(i, self.chip) == busiest) for i, hold in zip(self.code, self.graph.holds)
            ]
        span = min(interval - self.chip.branch_cycles + 1, interval * self.bounds.resources / self.bounds.minimum)
        scale = span / (sum(shares) or 1)
        return [int(done * scale) for done in accumulate(shares[:-1], initial=0.0)]

    def _place(self, table: ReservationTable, releases: list[int]) -> list[int] | None:
        times: list[int] = []
        levels: list[int] = []  # the long latencies on the way to each instruction
        lags: dict[int, int] = {}  # by how much each level trails the pace
        long = long_latency(self.chip)
        for number, (edges, pace) in enumerate(zip(self.graph.edges, self._paces(table.interval))):
            ready, level = releases[number], 0
            for source, latency, _ in edges:
                if times[source] + latency > ready:
                    ready = times[source] + latency
                if levels[source] + (latency > long) > level:
                    level = levels[source] + (latency > long)
            if level:
                pace += lags.setdefault(level, ready - pace if ready > pace else 0)
            if (time := table.place(number, ready if ready > pace else pace)) is None:
                return None
            times.append(time)
            levels.append(level)
        return times

    def _sink(self, table: ReservationTable, times: list[int]) -> None:
        followers: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for source, target, latency, distance in self.carried:
            followers[source].append((target, latency - distance * table.interval))
        latest = [_NEVER] * len(times)
        for number in reversed(range(len(times))):
            instruction = self.code[number]
            if latest[number] < _NEVER and instruction.result and instruction.opcode.unit != "mxu":
                limit = latest[number]
                for target, latency in followers.get(number, ()):
                    limit = limit if target == number else min(limit, times[target] - latency)
                if limit > times[number]:
                    times[number] = table.delay(number, times[number], limit)
            for source, latency, _ in self.graph.edges[number]:
                if times[number] - latency < latest[source]:
                    latest[source] = times[number] - latency

    def _lifetimes(self, times: list[int]) -> dict[Register, tuple[int, int]]:
        found: dict[Register, tuple[int, int]] = {}
        private = self.loop.private
        for instruction, time, hold in zip(self.code, times, self.graph.holds):
            for register in instruction.reads:
                if register in private:
                    end = time + (hold if register.file == "m" and instruction.opcode.unit == "mxu" else 0)
                    if end > found[register][1]:
                        found[register] = found[register][0], end
            if (result := instruction.result) and result in private:
                found[result] = (
                    (found[result][0], max(found[result][1], time + 1)) if result in found else (time, time + 1)
                )
        return found

    def most_live(self, schedule: ModuloSchedule) -> Counter[Pool]:
        changes: dict[Pool, list[int]] = defaultdict(lambda: [0] * (schedule.interval + 1))
        for register, (start, end) in schedule.lifetimes.items():
            rows = changes[register.pool]
            rows[0] += end // schedule.interval - start // schedule.interval
            rows[start % schedule.interval] += 1
            rows[end % schedule.interval] -= 1
        return Counter({pool: max(accumulate(rows)) + self.taken[pool] for pool, rows in changes.items()})

    def _overfull(self, schedule: ModuloSchedule) -> Pool | None:
        for pool, live in self.most_live(schedule).items():
            if live + {"v": _SPARE_VECTORS, "s": 1, "p": 1}.get(pool[0], 0) > pool_size(pool, self.chip):
                return pool
        return None
