"""Shares out the trials, searches each kernel alone, and keeps what makes the whole program quicker."""

import contextvars
import heapq
from collections import Counter
from contextlib import closing

from xdsl.dialects.builtin import ModuleOp

from ...dialects import tpu, xla
from ...dialects.fingerprint import digest, structure_digest
from ...dialects.modules import print_module
from ...passes import remarks
from ...passes.driver import Driver
from ...passes.options import Options
from ...passes.trip_counts import Repeats
from ...reports.figures import modelled_microseconds
from ..cache import Cache
from .choices import Choice, other_tiles, variants
from .programs import Timing, fusions_of, time_program
from .records import Record, Records
from .trials import Bench, Trial, alone, trial_options

FEWEST_TRIALS, MOST_TRIALS = 4, 24
"""For a kernel that gets any."""
_LEAST_MICROSECONDS = 5
"""A launch that is shorter is mostly latency, which no choice changes."""
_MICROSECONDS_PER_TRIAL = 4
"""A short program has little to gain, so it gets less than the whole budget."""
_LEAST_SHARE = 0.01
_LEAST_GAIN = 1.005


def tune(module: ModuleOp, options: Options, driver: Driver) -> None:
    """Needs `optimized` IR. Sets `tile`, `depth` and `schedule` on the fusions where that saves simulated time."""
    driver.activity, cache = "autotuning", Cache.for_options(options)
    try:
        records = Records(cache, options.tuning_file)
        if (modelled_microseconds(module) or 0) < _LEAST_MICROSECONDS:
            return
        tuner = _Tuner(module, options, cache, records)
        kept = contextvars.Context().run(tuner.run)  # where nobody collects the trials' remarks
    finally:
        if cache:
            cache.close()
    for fusion, kind in zip(tuner.fusions, tuner.kinds):
        kept.get(kind, Choice()).write_to(fusion)
    with remarks.by("autotune"):
        for kind, record in tuner.found.items():
            _explain(tuner.examples[kind], record, kind in kept, kind in tuner.searched)


def share_out(budget: int, cycles: dict[str, float]) -> dict[str, int]:
    """Each trial goes to the kernel with the most cycles for each trial that it would then have."""
    trials = dict.fromkeys(cycles, 0)
    queue = sorted((-time / FEWEST_TRIALS, kind) for kind, time in cycles.items())
    while queue:
        _, kind = heapq.heappop(queue)
        if (more := 1 if trials[kind] else FEWEST_TRIALS) <= budget and trials[kind] < MOST_TRIALS:
            trials[kind], budget = trials[kind] + more, budget - more
            heapq.heappush(queue, (-cycles[kind] / (trials[kind] + 1), kind))
    return trials


class _Tuner:
    """Fusions of one kind have the same structure, and get the same choice."""

    def __init__(self, module: ModuleOp, options: Options, cache: Cache | None, records: Records) -> None:
        self.module, self.options, self.cache, self.records = module, options, cache, records
        self.target, self.trial_options = tpu.target_of(module), trial_options(options)
        self.fusions, settings = fusions_of(module), self.trial_options.affecting_code()
        self.kinds = [digest(structure_digest(self._alone(fusion)), settings) for fusion in self.fusions]
        self.examples: dict[str, xla.FusionOp] = {}
        for fusion, kind in zip(self.fusions, self.kinds):
            if Choice.of(fusion) == Choice() and not fusion.vmem_bytes:  # or it has been decided already
                self.examples.setdefault(kind, fusion)
        self.found: dict[str, Record] = {}
        self.searched: dict[str, int] = {}

    def run(self) -> dict[str, Choice]:
        if (untuned := self._time({})) is None:
            return {}
        earned = untuned.cycles // max(self.target.chip.cycles(_MICROSECONDS_PER_TRIAL), 1)
        trials = share_out(min(self.options.tuning_budget, earned), self._worth_tuning(untuned))
        for kind in self.examples:
            if record := self.records.find(kind, trials.get(kind, 0)):
                self.found[kind] = record
            elif trials.get(kind):
                self.searched[kind] = trials[kind]
        with closing(Bench(self.options.jobs)) as bench:
            self._search(bench)
        return self._confirm({kind: r.choice for kind, r in self.found.items() if r.choice != Choice()}, untuned)

    def _alone(self, fusion: xla.FusionOp) -> ModuleOp:
        return alone(fusion, self.target)

    def _time(self, choices: dict[str, Choice]) -> Timing | None:
        return time_program(self.module, self.kinds, choices, self.options, self.cache)

    def _worth_tuning(self, untuned: Timing) -> dict[str, float]:
        launches, repeats = Counter[str](), Repeats()
        for fusion, kind in zip(self.fusions, self.kinds):
            launches[kind] += repeats.of(fusion)
        shortest = self.target.chip.cycles(_LEAST_MICROSECONDS)
        return {
            kind: cycles
            for kind, cycles in untuned.by_kind.items()
            if kind in self.examples and cycles >= max(_LEAST_SHARE * untuned.cycles, shortest * launches[kind])
        }

    def _search(self, bench: Bench) -> None:
        """First the tiles, with the cost model's own among them. Then other ways to run the best."""
        texts = {kind: print_module(self._alone(self.examples[kind])) for kind in self.searched}
        cycles: dict[str, dict[Choice, int]] = {kind: {} for kind in self.searched}

        def run(wave: dict[str, list[Choice]]) -> None:
            pairs = [(kind, choice) for kind, choices in wave.items() for choice in choices]
            trials = [Trial(texts[kind], choice, self.trial_options) for kind, choice in pairs]
            for (kind, choice), measured in zip(pairs, bench.run(trials)):
                if measured is not None:
                    cycles[kind][choice] = measured

        def best(kind: str) -> Choice:
            return min(cycles[kind], key=lambda choice: cycles[kind][choice] * _LEAST_GAIN ** len(choice.fields))

        tiles: dict[str, list[Choice]] = {}
        for kind, trials in self.searched.items():
            saved = min(trials // 4, len(variants(Choice(), self.options)))
            tiles[kind] = [Choice(), *other_tiles(self.examples[kind], self.target)][: trials - saved]
        run(tiles)
        timed = [kind for kind in self.searched if Choice() in cycles[kind]]
        run({kind: variants(best(kind), self.options)[: self.searched[kind] - len(tiles[kind])] for kind in timed})
        for kind in timed:
            names, times = (kind, self.target.chip.name, self.examples[kind].label), cycles[kind]
            self.found[kind] = Record(*names, self.searched[kind], best(kind), times[best(kind)], times[Choice()])
            self.records.keep(self.found[kind])

    def _confirm(self, winners: dict[str, Choice], untuned: Timing) -> dict[str, Choice]:
        """A kernel that won alone may lose where its operands are in VMEM, or crowd out those of others."""
        if not winners:
            return {}
        outcomes = [(untuned.cycles, dict[str, Choice]())]
        if tuned := self._time(winners):
            outcomes.append((tuned.cycles, winners))
            gains = {kind: untuned.by_kind[kind] - tuned.by_kind[kind] for kind in winners}
        else:
            gains = {kind: untuned.by_kind[kind] for kind in winners}
        fewer = {kind: choice for kind, choice in winners.items() if gains[kind] > 0}
        if fewer and fewer != winners and (timing := self._time(fewer)):
            outcomes.append((timing.cycles, fewer))
        if len(fewer) > 1 and min(cycles for cycles, _ in outcomes) == untuned.cycles:
            one = {(kind := max(fewer, key=gains.__getitem__)): fewer[kind]}
            if timing := self._time(one):
                outcomes.append((timing.cycles, one))
        return min(outcomes, key=lambda outcome: outcome[0])[1]


def _explain(fusion: xla.FusionOp, record: Record, kept: bool, searched: bool) -> None:
    search = f"{'' if searched else 'a recorded search of '}up to {record.trials} trials"
    if record.choice == Choice():
        remarks.remark(fusion, "note", f"{fusion.label}: nothing beat the cost model's choice in {search}")
        return
    gain = f"{record.choice} takes {record.cycles} cycles alone instead of {record.untuned_cycles}, by {search}"
    ending = "" if kept else ", but the whole program is no quicker for it"
    remarks.remark(fusion, "applied" if kept else "missed", f"{fusion.label}: {gain}{ending}")
