from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ...analysis.aliasing import Liveness, described, viewed
from ...analysis.program import graph_blocks, is_instant
from ...cost import rates
from ...cost.launches import KernelPlans
from ...cost.plan import Time
from ...dialects import tpu, xla
from ...dialects.builder import move_before
from ...dialects.locations import error_at
from ...dialects.modules import entry_function
from ...dialects.nesting import ops_in
from ..checkers.buffers import check_buffers
from ..remarks import remark
from .kernels import lay_out_kernels, specialise_kernels
from .on_chip import Uses, VmemPlan, bytes_in_vmem, can_be_on_chip
from .transfers import insert_transfer

_RISK_OF_WAITING = 0.5
"""A wait for a prefetch is certain, while a kernel that is slower than modelled would have hidden its own copies."""


@dataclass(frozen=True)
class Prefetch(ModulePass):
    """Copies a kernel's operands into VMEM while earlier kernels run, and what a loop reads before it starts.

    DMA is served in order, so a prefetch delays whatever a running kernel copies for itself. The pass follows the
    engine through each run of launches, and prefetches where the whole run ends sooner. Needs `tpu-assign-buffers`.
    """

    name = "tpu-prefetch"
    depth: int = 2
    """How many launches ahead a copy may start."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        function = entry_function(op)
        if self.depth < 0:
            raise error_at(function, "the depth of prefetching cannot be negative")
        if not all(kernel.arena for kernel in tpu.kernels_of(op).values()):
            raise error_at(function, "the values have no buffers yet", "run tpu-assign-buffers first")
        if not self.depth:
            return
        prefetcher = _Prefetcher(op, self.depth)
        for loop in [inner for inner in prefetcher.times if isinstance(inner, xla.WhileOp)]:
            prefetcher.before_loop(loop)
        for run in [run for block in graph_blocks(function) for run in _runs(block)]:
            prefetcher.along(run)
        if prefetcher.groups:
            prefetcher.plan.commit()
            specialise_kernels(op)
            lay_out_kernels(op, Liveness(function), None)
            check_buffers(op)


def _runs(block: Block) -> Iterator[list[tpu.LaunchOp]]:
    """Yields the runs of launches that have nothing between them that takes time."""
    run: list[tpu.LaunchOp] = []
    for op in block.ops:
        if isinstance(op, tpu.LaunchOp):
            run.append(op)
        elif isinstance(op, tpu.CollectiveOp) and op.pauses:
            continue
        elif not is_instant(op) and run:
            yield run
            run = []


class _Prefetches(NamedTuple):
    """What to prefetch for one launch, and the resulting times."""

    places: tuple[int, ...]
    transfer: float
    time: Time


class _Path(NamedTuple):
    """A way to prefetch for the launches so far, with the times at which the core and the DMA engine are then free."""

    clock: float
    engine_free: float
    began: float
    risk: float
    choice: _Prefetches | None
    before: "_Path | None"


def _price(path: _Path) -> float:
    return path.clock + path.risk


class _Prefetcher:
    def __init__(self, module: ModuleOp, depth: int) -> None:
        self.liveness, self.costs, self.depth = Liveness(entry_function(module)), KernelPlans(module), depth
        self.times, self.chip = self.liveness.times, self.costs.target.chip
        self.plan = VmemPlan(self.liveness, self.costs)
        self.groups = 0

    def _transfer(self, value: SSAValue) -> float:
        """Returns the cycles to fetch a value, of which each core needs its own whole copy."""
        return rates.hbm(self.chip, bytes_in_vmem(value) * self.costs.target.cores)

    def _is_readable(self, launch: tpu.LaunchOp, place: int, at: Operation) -> bool:
        """Whether the operand is in HBM by then, and the kernel could use it in VMEM without DMA."""
        value = launch.operands[place]
        if self.plan.spaces[launch][place] != "hbm" or place in launch.aliases or not can_be_on_chip(value):
            return False
        source = viewed(value)
        exists = isinstance(source.owner, xla.ConstantOp) or self.liveness.made_at(source) < self.times[at]
        return exists and not self.costs.of(launch).needs_dma(place) and self.costs.of(launch).traffic(place) > 0

    def _fetch(self, uses: Uses, start: Operation, finish: Operation, end: int) -> bool:
        """Prefetches the value if VMEM has room from `start` until the time `end`, and returns whether it did."""
        value = uses[0][0].operands[uses[0][1]]
        self.plan.move(uses, "vmem")
        if (depth := self.plan.find(self.times[start], end, bytes_in_vmem(value))) is None:
            self.plan.move(uses, "hbm")
            return False
        self._hoist(value, start)
        begun, done = insert_transfer(value, "vmem", start, finish, self.groups)
        self.plan.add([begun.result, done.result], self.times[start], end, depth)
        for launch, place in uses:
            launch.operands[place] = done.result
        return True

    def _hoist(self, value: SSAValue, before: Operation) -> None:
        """Moves up the views and constants that make the value, which take no time and may stand anywhere."""
        op = value.owner
        if isinstance(op, Operation) and self.times[op] > self.times[before]:
            for operand in op.operands:
                self._hoist(operand, before)
            move_before(op, before)
            self.times[op] = self.times[before]

    def before_loop(self, loop: xla.WhileOp) -> None:
        invariants: dict[SSAValue, Uses] = defaultdict(list)
        for launch in ops_in(loop, tpu.LaunchOp):
            for place, value in enumerate(launch.operands):
                if self._is_readable(launch, place, loop):
                    invariants[value].append((launch, place))
        end, latency = self.liveness.last_time(loop) + 1, rates.dma_latency(self.chip)
        # Together they may spare a kernel its wait for DMA, which no single one does.
        shared = self.plan.gain([use for uses in invariants.values() for use in uses], "vmem") / max(len(invariants), 1)
        fetched = False
        for value, uses in sorted(invariants.items(), key=lambda item: bytes_in_vmem(item[0])):
            pays = max(self.plan.gain(uses, "vmem"), shared) > self._transfer(value) + latency
            if pays and self._fetch(uses, loop, loop, end):
                fetched = True
                remark(loop, "applied", f"{described(value)} is copied to VMEM before the loop")
        self.groups += fetched

    def _choices(self, launch: tpu.LaunchOp, previous: tpu.LaunchOp | None) -> list[_Prefetches]:
        """Lists a launch's choices, which are to prefetch nothing or all that fits."""
        costs, spaces = self.costs.of(launch), list(self.plan.spaces[launch])
        choices = [_Prefetches((), 0, costs.time(spaces))]
        if previous is None:
            return choices
        start, end, places, total = self.times[previous], self.times[launch] + 1, list[int](), 0
        for place, value in sorted(enumerate(launch.operands), key=lambda item: bytes_in_vmem(item[1])):
            size = bytes_in_vmem(value)
            if self._is_readable(launch, place, previous) and size <= 2 * costs.traffic(place) + (1 << 16):
                self.plan.move([(launch, place)], "vmem")
                if self.plan.find(start, end, total + size) is None:
                    self.plan.move([(launch, place)], "hbm")
                else:
                    places, total, spaces[place] = [*places, place], total + size, "vmem"
        self.plan.move([(launch, place) for place in places], "hbm")
        transfer = sum(self._transfer(launch.operands[place]) for place in places)
        return choices + [_Prefetches(tuple(places), transfer, costs.time(spaces))] * bool(places)

    def _extended(self, path: _Path, choice: _Prefetches) -> _Path:
        began, engine_free = path.clock, path.engine_free
        if choice.places and path.choice:
            if path.choice.time.copying:
                began += max(0, choice.transfer - path.choice.time.idle)
            else:
                first = path
                for _ in range(self.depth - 1):
                    if not (first.before and first.before.choice) or first.before.choice.time.copying:
                        break
                    first = first.before
                engine_free = max(engine_free, first.began + rates.dma_latency(self.chip))
                engine_free += choice.transfer
                began = max(began, engine_free)
        risk = path.risk + _RISK_OF_WAITING * (began - path.clock)
        end = began + choice.time.cycles
        return _Path(end, end if choice.time.copying else engine_free, began, risk, choice, path)

    def _quickest(self, options: list[list[_Prefetches]]) -> list[_Prefetches]:
        """Keeps, for each choice at the latest launch, the path that gets there first."""
        paths = [_Path(0, 0, 0, 0, None, None)]
        for choices in options:
            paths = [min((self._extended(p, choice) for p in paths), key=_price) for choice in choices]
        path, chosen = min(paths, key=_price), list[_Prefetches]()
        while path and path.choice:
            chosen.append(path.choice)
            path = path.before
        return chosen[::-1]

    def along(self, run: list[tpu.LaunchOp]) -> None:
        options = list(map(self._choices, run, [None, *run]))
        # Launches of one kernel go with the majority, so that they go on sharing their code.
        kinds = [(launch.kernel, choices[-1].places) for launch, choices in zip(run, options)]
        votes = Counter[tuple[str, tuple[int, ...]]]()
        for kind, choice in zip(kinds, self._quickest(options)):
            votes[kind] += 1 if choice.places else -1
        for number, (launch, kind) in enumerate(zip(run, kinds)):
            first = number - 1
            while first > max(number - self.depth, 0) and self._is_quiet(run[first]) and self._is_quiet(run[first - 1]):
                first -= 1
            fetched = False
            for place in kind[1] if votes[kind] >= 0 else ():
                value = launch.operands[place]
                for ahead, start in zip(range(number - first, 0, -1), run[first:number]):
                    readable = self._is_readable(launch, place, start)
                    if readable and self._fetch([(launch, place)], start, launch, self.times[launch] + 1):
                        fetched = True
                        remark(launch, "applied", f"{described(value)} is prefetched {ahead} launch(es) ahead")
                        break
            self.groups += fetched

    def _is_quiet(self, launch: tpu.LaunchOp) -> bool:
        return not self.costs.of(launch).time(self.plan.spaces[launch]).copying
