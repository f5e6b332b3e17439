from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...analysis.aliasing import Liveness, described, viewed
from ...analysis.program import graph_blocks, is_instant
from ...cost import rates
from ...cost.launches import KernelPlans
from ...cost.plan import Time
from ...dialects import tpu, xla
from ...dialects.builder import Builder, move_before
from ...dialects.locations import error_at
from ...dialects.modules import entry_function
from ...dialects.nesting import ops_in
from ...dialects.tensor import Tensor
from ...support.wording import count_text
from ..checkers.buffers import check_buffers
from ..remarks import remark
from .kernels import lay_out_kernels, specialise_kernels
from .on_chip import Uses, VmemPlan, bytes_in_vmem, can_be_on_chip
from .stacked import Layer, is_known_a_trip_ahead, layer_read, start_for_a_trip
from .transfers import awaited, before_waits, insert_transfer

_CLEAR_GAIN = 1.5
"""A copy that nothing hides must save this many times its own time, as its readers then need code of their own."""
_RISK_OF_WAITING = 0.5
"""A wait for a prefetch is certain, while a kernel that is slower than modelled would have hidden its own copies."""


@dataclass(frozen=True)
class Prefetch(ModulePass):
    """Copies a kernel's operands into VMEM while earlier kernels run, and what a loop reads before it starts.

    Of stacked weights it copies the one layer that the launch reads, from the trip before if need be. An argument
    that several kernels read may be copied once for all of them.
    DMA is served in order, so a prefetch delays whatever a running kernel copies for itself. The pass follows the
    engine through each run of launches, and prefetches where the whole run ends sooner. Needs `tpu-assign-buffers`.
    """

    name = "tpu-prefetch"
    depth: int = 2
    """How many launches ahead a copy may start."""
    as_xla: bool = False
    """Whether to leave alone the VMEM that XLA sets aside for kernels, and to serve shared arguments first."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        function = entry_function(op)
        if self.depth < 0:
            raise error_at(function, "the depth of prefetching cannot be negative")
        if not all(kernel.arena for kernel in tpu.kernels_of(op).values()):
            raise error_at(function, "the values have no buffers yet", "run tpu-assign-buffers first")
        if not self.depth:
            return
        prefetcher = _Prefetcher(op, self.depth, self.as_xla)
        for loop in [inner for inner in prefetcher.times if isinstance(inner, xla.WhileOp)]:
            prefetcher.before_loop(loop)
        outermost = list(_runs(function.body.block))
        for run in outermost if self.as_xla else ():
            prefetcher.for_several(run, 1)
        for run in [run for block in graph_blocks(function) for run in _runs(block)]:
            prefetcher.along(run)
        for run in () if self.as_xla else outermost:
            prefetcher.for_several(run, _CLEAR_GAIN)
        if prefetcher.groups:
            prefetcher.plan.commit()
            for loop, firsts in prefetcher.carried.items():
                longer = loop.restarted([*loop.operands, *firsts])
                for old, new in zip(loop.results, longer.results):
                    tpu.set_storage(new, tpu.storage_of(old))
                Rewriter.replace_op(loop, longer, longer.results[: len(loop.results)])
            specialise_kernels(op)
            lay_out_kernels(op, Liveness(function), None)
            check_buffers(op)


def _runs(block: Block) -> Iterator[list[tpu.LaunchOp]]:
    """Yields the runs of launches that have nothing between them that takes time.

    The last run of a loop's body goes on to the launch that starts the next trip.
    """
    *ops, _ = (op for op in block.ops if not (is_instant(op) or (isinstance(op, tpu.CollectiveOp) and op.pauses)))
    if isinstance(block.parent_op(), xla.WhileOp) and not xla.is_condition(block):
        ops += ops[:1]
    for _, run in groupby(ops, lambda op: isinstance(op, tpu.LaunchOp)):
        if launches := [op for op in run if isinstance(op, tpu.LaunchOp)]:
            yield launches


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
    def __init__(self, module: ModuleOp, depth: int, as_xla: bool) -> None:
        self.liveness, self.costs, self.depth = Liveness(entry_function(module)), KernelPlans(module), depth
        self.times, self.chip = self.liveness.times, self.costs.target.chip
        self.plan = VmemPlan(self.liveness, self.costs, as_xla)
        self.groups = 0
        self.carried: dict[xla.WhileOp, list[SSAValue]] = defaultdict(list)
        """The slices that are fetched for each loop's first trip, which have yet to be added to its operands."""

    def _transfer(self, size: int) -> float:
        """Returns the cycles to fetch so many bytes, of which each core needs its own whole copy."""
        return rates.hbm(self.chip, size * self.costs.target.cores)

    def _layer(self, launch: tpu.LaunchOp, place: int) -> Layer:
        return layer_read(launch, self.costs.kernels[launch.kernel], place)

    def _is_readable(self, launch: tpu.LaunchOp, place: int, at: Operation) -> bool:
        """Whether the operand is in HBM by then, and the kernel could use it in VMEM without DMA."""
        value = launch.operands[place]
        if self.plan.spaces[launch][place] != "hbm" or place in launch.aliases or not can_be_on_chip(value):
            return False
        source = viewed(value)
        exists = isinstance(source.owner, xla.ConstantOp) or self.liveness.made_at(source) < self.times[at]
        return exists and not self.costs.of(launch).needs_dma(place) and self.costs.of(launch).traffic(place) > 0

    def _is_known(self, scalar: SSAValue, at: Operation) -> bool:
        op = scalar.owner
        if not isinstance(op, Operation) or self.times[op] < self.times[at]:
            return True
        return is_instant(op) and all(self._is_known(operand, at) for operand in op.operands)

    def _loop_between(self, start: Operation, launch: tpu.LaunchOp) -> xla.WhileOp | None:
        """Returns the loop if a copy that starts there is for the launch in the next trip."""
        loop = launch.parent_op()
        return loop if isinstance(loop, xla.WhileOp) and self.times[start] >= self.times[launch] else None

    def _may_start(self, launch: tpu.LaunchOp, place: int, start: tpu.LaunchOp) -> bool:
        if not self._is_readable(launch, place, (loop := self._loop_between(start, launch)) or start):
            return False
        scalars = self._layer(launch, place).scalars
        if loop:
            return start is not launch and bool(scalars) and is_known_a_trip_ahead(loop, scalars)
        return all(self._is_known(scalar, start) for scalar in scalars)

    def _span(self, start: Operation, launch: tpu.LaunchOp) -> tuple[int, int]:
        """Returns the times for which a prefetch holds its place in VMEM."""
        if loop := self._loop_between(start, launch):
            return self.times[loop], self.liveness.last_time(loop) + 1
        return self.times[start], self.times[launch] + 1

    def _find_room(self, uses: Uses, span: tuple[int, int], size: int) -> int | None:
        """Moves the arguments to VMEM if it has room all that time, and returns where."""
        self.plan.move(uses, "vmem")
        if (depth := self.plan.find(*span, size)) is None:
            self.plan.move(uses, "hbm")
        return depth

    def _fetch(self, uses: Uses, start: Operation, finish: Operation, span: tuple[int, int]) -> bool:
        """Prefetches the value if VMEM has room, and returns whether it did."""
        value = uses[0][0].operands[uses[0][1]]
        if (depth := self._find_room(uses, span, bytes_in_vmem(value))) is None:
            return False
        self._hoist(value, start)
        begun, done = insert_transfer(value, "vmem", start, finish, self.groups)
        self.plan.add([begun.result, done.result], *span, depth)
        for launch, place in uses:
            launch.operands[place] = done.result
        return True

    def _fetch_for(self, launch: tpu.LaunchOp, place: int, start: tpu.LaunchOp) -> bool:
        """Prefetches what the launch reads of an operand if VMEM has room, and returns whether it did."""
        layer, span = self._layer(launch, place), self._span(start, launch)
        if not layer.indices:
            return self._fetch([(launch, place)], start, launch, span)
        if (depth := self._find_room([(launch, place)], span, layer.layout.bytes)) is None:
            return False
        if loop := self._loop_between(start, launch):
            self._hoist(layer.array, loop)
            first = self._copy(partial(start_for_a_trip, loop=loop, layer=layer), layer.array, loop, loop)
            end = xla.terminator(loop.body)
            following = self._copy(partial(start_for_a_trip, loop=loop, layer=layer), layer.array, start, end)
            carried = [block.insert_arg(first[1].type, len(block.args)) for block in (loop.condition, loop.body)]
            end.operands = [*end.operands, following[1]]
            self.carried[loop].append(first[1])
            values = [*first, *following, *carried]
        else:
            for value in (layer.array, *layer.scalars):
                self._hoist(value, start)
            values = self._copy(layer.start, layer.array, start, launch)
        self.plan.add(values, *span, depth)
        launch.operands[place] = values[-1]
        return True

    def _copy(
        self, begin: Callable[[Builder, int], Tensor], array: SSAValue, start: Operation, finish: Operation
    ) -> list[SSAValue]:
        """Inserts a copy that starts before one op and ends before another, and returns the results of both ends."""
        started = begin(Builder.at(before_waits(start, array)), self.groups).value
        return [started, awaited(Tensor(Builder.at(finish), started)).value]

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
                if self._is_readable(launch, place, loop) and not self._is_walked(launch, place, loop):
                    invariants[value].append((launch, place))
        end, latency = self.liveness.last_time(loop) + 1, rates.dma_latency(self.chip)
        # Together they may spare a kernel its wait for DMA, which no single one does.
        shared = self.plan.gain([use for uses in invariants.values() for use in uses], "vmem") / max(len(invariants), 1)
        fetched = False
        for value, uses in sorted(invariants.items(), key=lambda item: bytes_in_vmem(item[0])):
            pays = max(self.plan.gain(uses, "vmem"), shared) > self._transfer(bytes_in_vmem(value)) + latency
            if pays and self._fetch(uses, loop, loop, (self.times[loop], end)):
                fetched = True
                remark(loop, "applied", f"{described(value)} is copied to VMEM before the loop")
        self.groups += fetched

    def for_several(self, run: list[tpu.LaunchOp], least_gain: float) -> None:
        """Copies an argument to VMEM before its first reader, if that saves `least_gain` times what it takes."""
        readers: dict[SSAValue, Uses] = defaultdict(list)
        for launch in run:
            for place, value in enumerate(launch.operands):
                if isinstance(viewed(value), BlockArgument) and self._is_readable(launch, place, launch):
                    readers[value].append((launch, place))
        for value, uses in readers.items():
            (first, _), (last, _) = uses[0], uses[-1]
            price = self._transfer(bytes_in_vmem(value)) + rates.dma_latency(self.chip)
            pays = first is not last and self.plan.gain(uses, "vmem") > least_gain * price
            if pays and self._fetch(uses, first, first, (self.times[first], self.times[last] + 1)):
                remark(first, "applied", f"{described(value)} is copied to VMEM once, for {len(uses)} kernels")
                self.groups += 1

    def _is_walked(self, launch: tpu.LaunchOp, place: int, loop: xla.WhileOp) -> bool:
        """Whether the loop reads no slice twice, and each takes long enough to be worth fetching beside the kernels."""
        layer, trips = self._layer(launch, place), self.costs.repetitions(launch) / max(self.costs.repetitions(loop), 1)
        is_long = self._transfer(layer.layout.bytes) > rates.dma_latency(self.chip)
        return bool(layer.scalars) and is_long and trips * layer.layout.shape.size <= xla.shape_of(layer.array).size

    def _choices(self, launch: tpu.LaunchOp, previous: tpu.LaunchOp | None) -> list[_Prefetches]:
        """Lists a launch's choices, which are to prefetch nothing or all that fits."""
        costs, spaces = self.costs.of(launch), list(self.plan.spaces[launch])
        choices = [_Prefetches((), 0, costs.time(spaces))]
        if previous is None:
            return choices
        possible = [place for place in range(len(launch.operands)) if self._may_start(launch, place, previous)]
        sizes = {place: self._layer(launch, place).layout.bytes for place in possible}
        places, total = list[int](), 0
        for place in sorted(sizes, key=sizes.__getitem__):
            is_read = sizes[place] <= 2 * costs.traffic(place) + (1 << 16)
            if (
                is_read
                and self._find_room([(launch, place)], self._span(previous, launch), total + sizes[place]) is not None
            ):
                places, total, spaces[place] = [*places, place], total + sizes[place], "vmem"
        self.plan.move([(launch, place) for place in places], "hbm")
        return choices + [_Prefetches(tuple(places), self._transfer(total), costs.time(spaces))] * bool(places)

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
        if run[0] is run[-1]:  # the trip before has then fetched for the first launch
            options[0] = [options[-1][-1]._replace(places=())]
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
                for ahead, start in zip(range(number - first, 0, -1), run[first:number]):
                    if self._may_start(launch, place, start) and self._fetch_for(launch, place, start):
                        fetched, trip = True, ", in the trip before" if self._loop_between(start, launch) else ""
                        what = described(launch.operands[place])
                        lead = count_text(ahead, "launch", "launches")
                        plain = f"its operand {what} is fetched while an earlier kernel runs"
                        remark(launch, "applied", f"{what} is prefetched {lead} ahead{trip}", plain=plain)
                        break
            self.groups += fetched

    def _is_quiet(self, launch: tpu.LaunchOp) -> bool:
        return not self.costs.of(launch).time(self.plan.spaces[launch]).copying
