"""A run as a timeline for Perfetto, in the JSON trace event format."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ..runtime.image import Image
from ..runtime.simulator import engine
from ..runtime.simulator.activity import STALLS
from ..runtime.simulator.network import LinkUse
from ..runtime.simulator.simulation import SimulationResult
from ..runtime.simulator.tables import SourceLine
from ..runtime.simulator.timeline import END, MIXED, START, WHAT, Timeline, Track
from ..support.shapes import Array
from ..targets.isa import SLOTS, SPACES
from ..targets.topology import Link

Event = dict[str, Any]
_TRACKS = {
    engine.KERNELS: "kernels",
    engine.LINES: "lines",
    engine.WAITS: "waits",
    engine.COPIES + engine.HBM: "DMA",
    engine.COPIES + engine.CMEM: "DMA (CMEM)",
    engine.COPIES + engine.HOST: "DMA (PCIe in)",
    engine.COPIES + engine.TO_HOST: "DMA (PCIe out)",
}
_WAITS = {"dma_wait": "for a copy", "dma_queue": "for the DMA queue", "host": "for the host"}
_AXES = ("x", "y", "z", "core")
_THREADS_PER_CHIP = 100_000
"""Thread ids must differ between processes, and from the ids of the processes."""


def trace_json(image: Image, outcome: SimulationResult, timelines: Sequence[Timeline]) -> bytes:
    writer, uses = _TraceWriter(image, outcome), defaultdict[int, list[LinkUse]](list)
    for use in outcome.traffic.uses:
        uses[use.link.chip].append(use)
    events = (event for chip, timeline in enumerate(timelines) for event in writer.chip(chip, timeline, uses[chip]))
    about = {"source": "simulated by tpu-opt", "target": image.chip.name, "cycles": outcome.cycles}
    lines = ",\n".join(json.dumps(event, separators=(",", ":")) for event in events)
    return f'{{"displayTimeUnit":"ns","otherData":{json.dumps(about)},"traceEvents":[\n{lines}\n]}}\n'.encode()


class _TraceWriter:
    def __init__(self, image: Image, outcome: SimulationResult) -> None:
        self.image, self.lines = image, outcome.activity.tables.lines
        self.kernels = [launch.kernel for launch in outcome.activity.launches() if launch.core == 0]

    def chip(self, number: int, timeline: Timeline, uses: list[LinkUse]) -> Iterator[Event]:
        pid = number + 1  # viewers take 0 for the idle process
        name = f"chip {number} (simulated {self.image.chip.name})"
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        tracks = [
            (f"core {core} {_TRACKS[kind]}", track, self._namer(kind))
            for (core, kind), track in sorted(timeline.tracks.items())
        ]
        tracks += [(f"core {core} scopes", *x) for core, x in self._scope_tracks(timeline)]
        tracks += _link_tracks(uses, timeline.most_spans)
        for tid, (name, track, namer) in enumerate(tracks, pid * _THREADS_PER_CHIP):
            yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}
            yield from ({"ph": "X", "pid": pid, "tid": tid} | span for span in self._spans(track, namer))
        for core, samples in enumerate(timeline.samples):
            yield from ({"ph": "C", "pid": pid} | counter for counter in self._counters(core, samples))

    def _namer(self, kind: int) -> Callable[[int], str]:
        if kind == engine.KERNELS:
            return self.kernels.__getitem__
        if kind == engine.LINES:
            return lambda number: _line_name(self.lines[number])
        if kind == engine.WAITS:
            return lambda cause: _WAITS.get(STALLS[cause - engine.FOR_OPERAND], "for another core or chip")
        return lambda pair: " to ".join(SPACES[space].upper() for space in divmod(pair, len(SPACES)))

    def _scope_tracks(self, timeline: Timeline) -> Iterator[tuple[int, tuple[Track, Callable[[int], str]]]]:
        """Joins the neighbouring spans of lines that are in the same named scope."""
        names, of_line = np.unique([line.scope for line in self.lines], return_inverse=True)
        for core in sorted(core for core, kind in timeline.tracks if kind == engine.LINES):
            spans = timeline.tracks[core, engine.LINES].spans()
            scopes = np.where(spans[:, WHAT] == MIXED, MIXED, of_line[spans[:, WHAT]])
            firsts = np.flatnonzero(np.r_[True, (scopes[1:] != scopes[:-1]) | (spans[1:, START] != spans[:-1, END])])
            joined = np.column_stack([spans[firsts, START], np.maximum.reduceat(spans[:, END], firsts), scopes[firsts]])
            if (joined[:, WHAT] > 0).any():  # scope 0 has no name
                (track := Track(timeline.most_spans)).add(np.pad(joined[joined[:, WHAT] != 0], ((0, 0), (0, 1))))
                yield core, (track, names.tolist().__getitem__)

    def _nanoseconds(self, cycles: int) -> int:
        """Converts to whole nanoseconds, which is all that Perfetto keeps, so that rounding makes no spans overlap."""
        return round(cycles / self.image.chip.clock_ghz)

    def _spans(self, track: Track, namer: Callable[[int], str]) -> Iterator[Event]:
        for start, end, what, size, count, busy in track.spans().tolist():
            name = "several" if what == MIXED else namer(what)
            args = {"cycles": busy} | ({"bytes": size} if size else {}) | ({"merged": count} if count > 1 else {})
            first, last = self._nanoseconds(start), self._nanoseconds(end)
            yield {"name": name, "ts": _microseconds(first), "dur": _microseconds(last - first), "args": args}

    def _counters(self, core: int, samples: list[tuple[int, Array]]) -> Iterator[Event]:
        chip = self.image.chip
        units = {
            "MXU": (engine.ON_UNITS + engine.MXU_KIND, chip.mxus),
            "XLU": (engine.ON_UNITS + engine.XLU_KIND, chip.xlus),
            "EUP": (engine.ON_UNITS + engine.EUP_KIND, 1),
        }
        for slot in ("vector", "load", "store", "scalar"):
            units[f"{slot} slots"] = engine.IN_SLOTS + SLOTS.index(slot), chip.slots(slot)
        for unit, (column, count) in units.items():
            levels, owed = [], 0
            for (start, before), (end, after) in pairwise(samples):
                # An instruction is counted when it issues, but may hold its unit into the next period.
                owed += int(after[column] - before[column])
                busy = min(owed, room := count * (end - start))
                owed -= busy
                levels.append((start, round(100 * busy / room, 1)))
            previous = None
            for start, level in [*levels, (samples[-1][0], 0)]:
                if level != previous:
                    time = _microseconds(self._nanoseconds(start))
                    yield {"name": f"core {core} {unit}", "ts": time, "args": {"% busy": level}}
                previous = level


def _line_name(line: SourceLine) -> str:
    return os.path.basename(line.position.rpartition(":")[0]) or "the grid's loop"


def _microseconds(nanoseconds: int) -> float:
    """Converts to microseconds, nudged so that Perfetto, which truncates, does not read 1.001 as 1000 ns."""
    time = nanoseconds / 1000
    return time if int(time * 1000) == nanoseconds else round(time + 1e-5, 5)


def _link_tracks(uses: list[LinkUse], most: int) -> Iterator[tuple[str, Track, Callable[[int], str]]]:
    rows: dict[Link, list[tuple[int, ...]]] = defaultdict(list)
    for use in uses:
        rows[use.link].append((int(use.start), int(use.end), use.destination, use.bytes))
    for link, spans in sorted(rows.items()):
        (track := Track(most)).add(np.array(sorted(spans), np.int64))
        yield f"link {_AXES[link.axis]}{'+' if link.direction > 0 else '-'}", track, "to chip {}".format
