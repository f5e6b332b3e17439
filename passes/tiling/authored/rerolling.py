"""Rolls up the loops that an author has unrolled, so that the code generator emits and pipelines their body once.

Such a loop shows as stores that repeat with a period. The values behind them are alike too, but for scalars that grow
evenly from trip to trip. Its trips may pass data on through refs, but not as values.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby, pairwise

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ....analysis.refs import constant_of, may_overlap
from ....analysis.structure import structure_key
from ....dialects import tpu, xla
from ....dialects.builder import Builder
from ....dialects.tensor import Tensor
from ....support.shapes import I32, Shape

_LONGEST_PERIOD = 32
_LEAST_TRIPS, _LEAST_TRIPS_WITH_MATMULS = 16, 3
"""A few trips without a matmul are little code, and are quicker as they are."""
_INDEX = Shape((), I32)

Trips = tuple[SSAValue, ...]
"""The same value in each trip."""


def reroll_loops(block: Block) -> None:
    """Leaves the old trips' values behind, as dead code."""
    ops = list(block.ops)
    for op in ops:
        if isinstance(op, tpu.NestOp):
            reroll_loops(op.body)
    for is_plain, run in groupby(ops, _is_plain):
        if is_plain and len((stretch := _Stretch(list(run))).writes) >= _LEAST_TRIPS_WITH_MATMULS:
            forms = _forms(list(stretch.places))
            for start, period, trips in list(_repeats([forms[op] for op in stretch.writes])):
                loop = _Unrolled(stretch, start, period, trips)
                if loop.match() and loop.is_worth_rolling() and loop.keeps_order():
                    loop.roll()


def _is_plain(op: Operation) -> bool:
    """Whether the op has no effect but that of a store of vectors."""
    is_observed = isinstance(op, tpu.RandomBitsOp | tpu.ReadSemaphoreOp | tpu.BlockOp)
    return isinstance(op, tpu.WriteOp) or (bool(op.results) and not is_observed)


def _is_index(value: SSAValue) -> bool:
    return not isinstance(value.type, tpu.RefType) and xla.shape_of(value) == _INDEX


def _is_array(value: SSAValue) -> bool:
    return not isinstance(value.type, tpu.RefType) and xla.shape_of(value).rank > 0


def _kind(op: Operation) -> Hashable:
    return structure_key(op, (), dict.fromkeys(op.operands, -1))


def _forms(ops: Sequence[Operation]) -> dict[object, int]:
    """Numbers the ops, so that those which differ only in their indices get the same number."""
    forms, numbers = dict[object, int](), dict[Hashable, int]()
    for op in ops:
        operands = tuple(forms.get(x.owner, x) for x in op.operands if not _is_index(x))
        forms[op] = numbers.setdefault((_kind(op), operands), len(numbers))
    return forms


def _repeats(forms: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Yields the start, the period and the trips of each longest run that repeats itself."""

    def trips(period: int) -> int:
        end = next((n for n in range(start + period, len(forms)) if forms[n] != forms[n - period]), len(forms))
        return count if (count := (end - start) // period) >= _LEAST_TRIPS_WITH_MATMULS else 0

    start = 0
    while start < len(forms):
        period = max(range(1, _LONGEST_PERIOD + 1), key=lambda period: period * trips(period))
        if count := trips(period):
            yield start, period, count
        start += max(period * count, 1)


def _as_sum(value: SSAValue) -> tuple[SSAValue | None, int]:
    """Splits an index into a value, unless it is constant, and a constant."""
    if (known := constant_of(value)) is not None:
        return None, known
    for x, y in (op.operands, op.operands[::-1]) if isinstance(op := value.owner, xla.AddOp) else ():
        if (known := constant_of(y)) is not None:
            return x, known
    return value, 0


class _Stretch:
    """Plain ops that follow each other."""

    def __init__(self, ops: Sequence[Operation]) -> None:
        self.places = {op: place for place, op in enumerate(ops)}
        self.writes: list[tpu.WriteOp] = []
        self.stores_before: dict[Operation, int] = {}
        """For each read of a block that the stretch also writes, the number of stores before it."""
        self.changing: set[object] = set()
        """Those reads, and all that is computed from them."""
        written = {tpu.root_of(op.ref) for op in ops if isinstance(op, tpu.WriteOp)}
        for op in ops:
            if isinstance(op, tpu.WriteOp):
                self.writes.append(op)
            elif isinstance(op, tpu.ReadOp | tpu.LoadOp) and tpu.root_of(op.ref) in written:
                self.stores_before[op] = len(self.writes)
            if op in self.stores_before or any(x.owner in self.changing for x in op.operands):
                self.changing.add(op)


class _Unrolled:
    def __init__(self, stretch: _Stretch, start: int, period: int, trips: int) -> None:
        self.start, self.period, self.trips = start, period, trips
        self.stretch, self.places = stretch, stretch.places
        self.writes = stretch.writes[start : start + period * trips]
        self.ops: set[tuple[Operation, ...]] = {tuple(self.writes[n::period]) for n in range(period)}
        """Each op of the body, as it stands in each trip."""
        self.counted: dict[Trips, tuple[Trips | None, int, int]] = {}
        """The indices that grow evenly: what is added to them, their first value and their step."""
        self.invariants: set[SSAValue] = set()

    def match(self) -> bool:
        """Finds the body, and returns whether all trips have the same one."""
        pending: list[Trips] = [values for ops in self.ops for values in zip(*(op.operands for op in ops))]
        seen = set[Trips]()
        while pending:
            if (values := pending.pop()) in seen:
                continue
            seen.add(values)
            if len(set(values)) == 1:
                self.invariants.add(values[0])
            elif _is_index(values[0]) and (counted := _counted(values)):
                self.counted[values] = counted
                pending += [counted[0]] if counted[0] else []
            else:
                ops = tuple(op for x in values if isinstance(op := x.owner, Operation) and op in self.places)
                if len(ops) < len(values) or len(set(map(_kind, ops))) > 1 or len({x.index for x in values}) > 1:  # pyright: ignore[reportAttributeAccessIssue]
                    return False
                self.ops.add(ops)
                pending += zip(*(op.operands for op in ops))
        return True

    def is_worth_rolling(self) -> bool:
        return self.trips >= _LEAST_TRIPS or any(isinstance(ops[0], xla.DotOp) for ops in self.ops)

    def keeps_order(self) -> bool:
        """Whether no read would move past a store that changes it, and a trip's values are its own.

        Scalars and views may be computed outside the loop as well, unless they depend on what the stretch writes."""
        own = {op for ops in self.ops for op in ops}
        start, stores_before = self.start, self.stretch.stores_before
        values = (x for op in own for x in op.results if op in self.stretch.changing or _is_array(x))
        if any(x in self.invariants or any(use.operation not in own for use in x.uses) for x in values):
            return False
        if any(start < n < start + len(self.writes) and op not in own for op, n in stores_before.items()):
            return False
        for reads in (ops for ops in self.ops if ops[-1] in stores_before):
            turn = max(stores_before[reads[-1]] - (self.trips - 1) * self.period, start)
            for trip, read in enumerate(reads):
                old, new = stores_before[read], turn + trip * self.period
                passed = self.stretch.writes[min(old, new) : max(old, new)]
                if any(may_overlap(read.operands[0], write.ref) for write in passed):
                    return False
        return True

    def roll(self) -> None:
        last = self.writes[-1]
        Builder.at(last).insert(loop := tpu.LoopOp.of(self.trips))
        builder, made = Builder(loop.body, None, last.location), dict[Trips, SSAValue]()

        def inside(values: Trips) -> SSAValue:
            if values in self.counted and values not in made:
                base, first, step = self.counted[values]
                index = Tensor(builder, loop.index) * step + first
                made[values] = (index + Tensor(builder, inside(base)) if base else index).value
            return made.get(values, values[0])

        for ops in sorted(self.ops, key=lambda ops: [self.places[op] for op in reversed(ops)]):
            copy = ops[-1].clone()
            copy.operands = [inside(values) for values in zip(*(op.operands for op in ops))]
            copy.location = ops[-1].location
            loop.body.add_op(copy)
            made.update(zip(zip(*(op.results for op in ops)), copy.results))
        for write in self.writes:
            Rewriter.erase_op(write)


def _counted(values: Trips) -> tuple[Trips | None, int, int] | None:
    bases, constants = zip(*map(_as_sum, values))
    steps = {after - before for before, after in pairwise(constants)}
    if len(steps) > 1 or not any(constants) or len({base is None for base in bases}) > 1:
        return None
    return None if bases[0] is None else bases, constants[0], steps.pop()
