"""The links between chips, as events in the order of their time.

Each chip runs on its own engine until it sends something, or waits for a semaphore that nothing has raised yet. No
event can reach a chip before the earliest one that is queued, so no chip ever has to go back. While one of its cores
waits, the others go no further than that event.

A mirrored network has one chip that stands for all. What it sends comes back to it, as its neighbour on the other
side would have sent it, and all the links that point one way are one link.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from typing import Any, NamedTuple

from ...support.shapes import ceil_div
from ...targets.topology import Link, Topology
from ..program import Trap
from . import engine
from .chip_run import FOR_THE_NETWORK, ChipRun
from .values import copy_runs

_ARRIVES, _HOPS, _SENDS, _RESUMES = range(4)
"""The order of simultaneous events. A fixed order keeps identical chips in step."""
_MOST_LISTED_CHIPS = 16
_WORK_OF_A_TURN = 256
"""The network takes about as long over a chip's request as the engine does over this many bundles."""
_MOST_LINK_SHARE = 0.9
"""The largest share of HBM's bandwidth that remote copies may take."""


class LinkUse(NamedTuple):
    """One copy on one link. Times are in cycles."""

    link: Link
    start: float
    end: float
    bytes: int
    source: int
    destination: int


class RepeatedUses(NamedTuple):
    """Uses of links that happened again in trips which an estimate has skipped."""

    uses: list[LinkUse]
    period: int
    """The cycles after which they happened again."""
    times: int


class Traffic(NamedTuple):
    uses: list[LinkUse]
    """Every use of a link that was simulated. A mirrored network lists only chip 0's own copies."""
    repeated: list[RepeatedUses]
    sent_bytes: int
    """The most that any chip sent."""
    exposed_cycles: int
    """The most that any chip spent in collectives, rather than in kernels."""
    chips_simulated: int

    @property
    def copies(self) -> int:
        return len(self.uses) + sum(len(each.uses) * each.times for each in self.repeated)


@dataclass
class _Message:
    source: int
    destination: int
    number: int
    """The message's number among those from the same chip."""
    core: int
    semaphore: int
    route: Sequence[Link | None]
    """The links to cross. None stands for a hop that takes time but holds no link."""
    granules: int = 0
    stamp: int = 0
    amount: int = 1
    """What it adds to the semaphore."""
    followers: list["_Message"] | None = None
    """The signals that arrive with this copy, while it is on its way."""
    tail_at: float = 0
    """The cycle at which the message's end left the previous link. A faster link cannot pass it on any sooner."""


def _in_whole_ticks(cycles: float) -> float:
    return int(cycles * engine.TICKS) / engine.TICKS


class Network:
    def __init__(self, chips: list[ChipRun], topology: Topology) -> None:
        self.chips, self.topology, self.chip = chips, topology, chips[0].image.chip
        self.mirrored = len(chips) < topology.chips
        self.hop = self.chip.cycles(self.chip.ici_latency_us)
        self.events: list[tuple[Any, ...]] = []
        self.serial = count()
        self.free_at: dict[Link, float] = {}
        self.routes: dict[tuple[int, int], list[Link | None]] = {}
        self.uses: list[LinkUse] = []
        self.repeated: list[RepeatedUses] = []
        self.sent, self.sent_bytes = [0] * len(chips), [0] * len(chips)
        self.queues: list[list[int]] = [[] for _ in chips]
        """When each chip's remote copies will have left."""
        self.flows: list[list[tuple[float, float, int]]] = [[] for _ in chips]
        """The start, end and bytes of the remote copies that use each chip's HBM."""
        self.blocked: dict[int, int | None] = {}
        """The chips on which a core waits, each with the cycle at which another core can go on."""
        self.paused: int | None = None
        self.turns = 0
        """How often a chip has needed the network."""
        self.last_copies: dict[tuple[int, int], _Message] = {}
        self.signallers: dict[tuple[int, int], set[int]] = {}

    def run(self, at_stop: Callable[[Any], None] = lambda _: None) -> Traffic:
        for run in self.stops():
            at_stop(run)
        exposed = max(int(run.machine.cores[:, engine.COMMUNICATING].max()) for run in self.chips)
        return Traffic(self.uses, self.repeated, max(self.sent_bytes), exposed, len(self.chips))

    def stops(self) -> Iterator[ChipRun]:
        """Runs the program, and yields each chip that pauses on the way, as for a debugger."""
        for number in range(len(self.chips)):
            self._at(0, (_RESUMES,), self._resume, number)
        while self.events:
            time, _, _, action, arguments = heappop(self.events)
            action(time, *arguments)
            while (number := self.paused) is not None:
                yield self.chips[number]
                self._advance(number)
        if self.blocked:
            raise self._deadlock()

    def outlook(self, now: int, past: int) -> tuple[list[Any], list[float]]:
        """All that the network's future depends on: facts, and times from `now`. Nothing happens before `past`."""
        past = min(past, self.events[0][0]) if self.events else past
        facts: list[Any] = [sorted(self.blocked), [sent - self.sent[0] for sent in self.sent], [*self.free_at]]
        times = [max(time, past) for time in self.free_at.values()] + [time or now for time in self.blocked.values()]
        for time, order, _, _, (subject, *others) in sorted(self.events):
            times.append(time)
            if isinstance(subject, _Message):
                times.append(max(subject.tail_at, past - self.hop))
                facts.append((order[0], self._described(subject), others))
            else:
                facts.append((order[0], subject, [self._operands(subject, x) for x in others]))
        for queue, flows in zip(self.queues, self.flows):
            ends, flows = sorted(end for end in queue if end > past), [flow for flow in flows if flow[1] > past]
            facts.append((len(ends), [size for _, _, size in flows]))
            times += ends + [time for flow in flows for time in flow[:2]]
        return facts, [time - now for time in times]

    def _described(self, message: _Message) -> Any:
        ends, number = (message.source, message.destination), message.number - self.sent[message.source]
        followers = [*map(self._described, message.followers or ())]
        is_last = self.last_copies.get(ends) is message
        return ends, number, message.core, message.semaphore, message.granules, message.amount, followers, is_last

    def _operands(self, number: int, x: list[int]) -> list[int]:
        """The operands of the remote instruction that a chip has stopped at, without the addresses."""
        row = self.chips[number].stopped_row
        x = x[: row[engine.OPERANDS_END] - row[engine.OPERANDS]]
        return x[:2] + x[4:] if row[engine.CODE] == engine.RDMA else x

    def delay(self, cycles: int) -> None:
        """Makes everything that is under way later."""
        self.events = [(time + cycles, *rest) for time, *rest in self.events]
        for _, _, _, _, (subject, *_) in self.events:
            if isinstance(subject, _Message):
                subject.tail_at += cycles
        self.free_at = {link: time + cycles for link, time in self.free_at.items()}
        self.queues = [[end + cycles for end in queue] for queue in self.queues]
        self.flows = [[(start + cycles, end + cycles, size) for start, end, size in flows] for flows in self.flows]
        self.blocked = {number: None if time is None else time + cycles for number, time in self.blocked.items()}

    def _at(self, time: float, order: tuple[int, ...], action: Callable[..., None], *arguments: Any) -> None:
        heappush(self.events, (time, order, next(self.serial), action, arguments))

    def _resume(self, time: float, number: int) -> None:
        self._load_hbm(number, time)
        self._advance(number)

    def _wake(self, time: float, number: int) -> None:
        if self.blocked.get(number) == time:
            del self.blocked[number]
            self._advance(number)

    def _advance(self, number: int) -> None:
        run, queue = self.chips[number], self.queues[number]
        run.set_horizon(self.events[0][0] if self.events else math.inf)
        reason = run.advance()
        self.paused = None if reason in FOR_THE_NETWORK else number
        if self.paused is None:
            self.turns += 1
            run.machine.counters[engine.WORK] += _WORK_OF_A_TURN
        if reason == engine.DEADLOCK:
            self.blocked[number] = None
        elif reason == engine.AT_HORIZON:
            self.blocked[number] = run.next_cycle
            self._at(run.next_cycle, (_RESUMES,), self._wake, number)
        elif reason == engine.REMOTE:
            state = run.machine.cores[run.machine.counters[engine.STOPPED_CORE]]
            if run.stopped_row[engine.CODE] == engine.RDMA and len(queue) == self.chip.ici_in_flight:
                state[engine.ISSUED] = max(state[engine.ISSUED], heappop(queue))
                state[engine.NOW] = state[engine.ISSUED] + 1
            self._at(int(state[engine.ISSUED]), (_SENDS,), self._send, number, run.machine.arguments.tolist())

    def _load_hbm(self, number: int, now: float) -> None:
        """Spreads what the links still have to read and write evenly over the time that they will take."""
        self.flows[number] = flows = [flow for flow in self.flows[number] if flow[1] > now]
        if flows:
            machine, until = self.chips[number].machine, max([end for _, end, _ in flows])
            left = math.fsum(
                [size if start >= now else size * ((end - now) / (end - start)) for start, end, size in flows]
            )
            rate = left / (until - now) / (1 if self.chip.cores_share_bandwidth else self.chips[number].image.cores)
            machine.link_load[:] = min(rate, _MOST_LINK_SHARE * machine.bytes_per_cycle[engine.HBM]), until

    def _route(self, source: int, destination: int) -> list[Link | None]:
        if (source, destination) not in self.routes:
            links = (
                self.topology.mirrored_route(destination) if self.mirrored else self.topology.route(source, destination)
            )
            self.routes[source, destination] = [*links]
        return self.routes[source, destination]

    def _receiver(self, message: _Message) -> int:
        return 0 if self.mirrored else message.destination

    def _send(self, now: int, number: int, x: list[int]) -> None:
        """Starts the remote instruction that the chip stopped at, whose operands are `x`."""
        run = self.chips[number]
        core = int(run.machine.counters[engine.STOPPED_CORE])
        is_copy = run.stopped_row[engine.CODE] == engine.RDMA
        destination, semaphore, amount, is_behind = *x[:2], 1, 0
        if run.stopped_row[engine.CODE] == engine.RSEMADD:
            destination, core, semaphore, amount, is_behind = x[:5]
        exists = 0 <= destination < self.topology.chips and 0 <= core < run.image.cores
        if not (exists and 0 <= semaphore < self.chip.semaphores):
            raise run.located(Trap("there is no such semaphore or chip", notes=[run.where]))
        self.sent[number] += 1
        message = _Message(number, destination, self.sent[number], core, semaphore, self._route(number, destination))
        message.amount = amount
        self.signallers.setdefault((destination, semaphore), set()).add(number)
        if is_behind and (last := self.last_copies.get((number, destination))) and last.followers is not None:
            last.followers.append(message)
        elif not is_copy:  # a signal is one flit, which passes between those of a copy
            self._at(now + 1 + len(message.route) * self.hop, (_ARRIVES,), self._arrive, message)
        elif not 0 <= x[4] < self.chip.semaphores:
            raise run.trap(engine.BAD_SEMAPHORE)
        elif min(x[5], x[6], x[9], x[12]) > 0:
            self._copy(now, message, x[2:15])
        self._at(now, (_RESUMES,), self._resume, number)

    def _copy(self, now: int, message: _Message, copy: list[int]) -> None:
        """Starts a remote copy from a local DMA's operands. Values land at once, but are unusable until it ends."""
        ends = message.source, self._receiver(message)
        sender, receiver = (self.chips[end] for end in ends)
        spaces = sender.stopped_row[engine.SOURCE : engine.DESTINATION + 1].tolist()
        if engine.SMEM in spaces or engine.HOST in spaces:
            raise Trap("a remote DMA reaches only VMEM, CMEM and HBM", notes=[sender.where])
        stamps, alone = [], bool(sender.stopped_row[engine.LINE] and sender.timing.with_values)
        for side, (run, semaphore) in enumerate(((sender, copy[2]), (receiver, message.semaphore))):
            trap, stamp = run.visit(copy, message.core, spaces[side], side, semaphore, alone)
            if trap:
                raise sender.trap(trap, run)
            stamps.append(stamp)
        if sender.has_values(message.core):
            source, target = (run.memory(message.core, space) for run, space in zip((sender, receiver), spaces))
            copy_runs(source, target, copy)
        message.granules, message.stamp = ceil_div(copy[3], engine.GRANULE) * math.prod(copy[4::3]), stamps[1]
        message.amount, message.followers = message.granules, []
        self.last_copies[message.source, message.destination] = message
        size, start = message.granules * engine.GRANULE, now + sender.timing.dma_latency
        if message.route:
            start, end = self._cross(start, message, 0)
            self.sent_bytes[message.source] += size
        else:
            end = start + _in_whole_ticks(2 * size / sender.machine.bytes_per_cycle[engine.HBM])
            self._at(end, (_ARRIVES,), self._arrive, message)
        for number, space in zip(ends, spaces):
            self.flows[number] += [(start, end, size)] * int(space == engine.HBM)
        heappush(self.queues[message.source], math.ceil(end))
        semaphore, machine = message.core * self.chip.semaphores + copy[2], sender.machine
        machine.dma_done[semaphore] = max(machine.dma_done[semaphore], math.ceil(end))
        machine.dma_last[semaphore] = stamps[0]

    def _cross(self, now: float, message: _Message, hop: int) -> tuple[float, float]:
        """Returns when the copy holds the link. Copies take turns, and a head moves on before its tail is in."""
        link, size = message.route[hop], message.granules * engine.GRANULE
        start = max(now, self.free_at.get(link, 0)) if link else now
        # A device that stands for all also sends for the others of its chip. A hop without a link is between chips.
        axis = link.axis if link else 0
        end = start + _in_whole_ticks(
            size * self.topology.copy_time(axis, self.mirrored) / self.chip.link_bytes_per_cycle
        )
        end = message.tail_at = max(end, message.tail_at + self.hop * bool(hop))
        if link:
            self.free_at[link] = end
            self.uses.append(LinkUse(link, start, end, size, message.source, message.destination))
        if hop + 1 < len(message.route):
            self._at(start + self.hop, (_HOPS, message.number, hop), self._cross, message, hop + 1)  # pyright: ignore[reportArgumentType]
        else:
            self._at(end + self.hop, (_ARRIVES,), self._arrive, message)
        return start, end

    def _arrive(self, now: float, message: _Message) -> None:
        number, place = self._receiver(message), (message.core, message.semaphore)
        machine = self.chips[number].machine
        machine.semaphores[place] += message.amount
        machine.signalled_at[place] = max(machine.signalled_at[place], math.ceil(now))
        semaphore = message.core * self.chip.semaphores + message.semaphore
        for stamps in (machine.dma_waited, machine.dma_last):
            stamps[semaphore] = max(stamps[semaphore], message.stamp)
        followers, message.followers = message.followers, None
        for follower in followers or ():
            self._arrive(now, follower)
        if number in self.blocked and any(held >= wanted for _, _, wanted, held in self.chips[number].waits()):
            del self.blocked[number]
            self._at(now, (_RESUMES,), self._resume, number)

    def _deadlock(self) -> Trap:
        if self.topology.chips == 1:
            return self.chips[0].trap(engine.DEADLOCK)
        notes = []
        for number in sorted(self.blocked)[:_MOST_LISTED_CHIPS]:
            run = self.chips[number]
            for core, semaphore, wanted, held in run.waits():
                awaited = self._awaited(number, semaphore)
                whom = f"chip {', '.join(map(str, awaited))}" if awaited else "a chip that has never sent to it"
                notes.append(f"chip {number} waits for {whom}: semaphore {semaphore} holds {held} of {wanted}")
                notes.append(f"  its core {core} is at {run.place_of(core)}")
            notes += [f"chip {number}: {note}" for note in run.trap(engine.DEADLOCK).notes if not run.waits()]
        if len(self.blocked) > _MOST_LISTED_CHIPS:
            notes.append(f"{len(self.blocked) - _MOST_LISTED_CHIPS} more chips wait")
        halted = [str(number) for number in range(len(self.chips)) if number not in self.blocked]
        notes += [f"halted: chip {', '.join(halted[:_MOST_LISTED_CHIPS])}"] * bool(halted)
        return Trap("deadlock", notes=notes)

    def _awaited(self, number: int, semaphore: int) -> list[int]:
        """Guesses who should raise the semaphore: its earlier senders, or else chips placed like others' senders."""
        if known := self.signallers.get((number, semaphore)):
            return sorted(known)
        gaps = {
            source - to for (to, which), sources in self.signallers.items() if which == semaphore for source in sources
        }
        return sorted({(number + gap) % self.topology.chips for gap in gaps})[:_MOST_LISTED_CHIPS]
