"""Dots and convolutions on the matrix units, as `passes/matmul_cost.py` plans them.

One loop of the nest becomes the columns, one the depth, and any number of them the rows. A matmul runs on beside
later instructions, so the time until its unit is free again goes to the next step's pushes, and to a slice of the
drain of an earlier group. Conditions on the group's number stand in for a prologue and an epilogue.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple, Protocol, TypeVar

from ...dialects import xla
from ...support.affine import Affine
from ...support.shapes import ceil_div
from ...targets.chip import LANES, SUBLANES
from ...targets.instruction import Register
from ..matmul_cost import plan_product
from .arrays import Spot
from .body import Body
from .emitter import Emitter
from .matmul_operands import Operands
from .matmul_roles import Roles, product_of
from .sweep import Point, in_order

_MOST_STEPS_UNROLLED = 3
T = TypeVar("T")
Popped = list[list[tuple[Spot, Register]]]
"""Some rows of a group: for each run of 128 columns, the registers that are packed together."""


class Sink(Protocol):
    """What becomes of the results."""

    packed: int
    cycles: float
    leaves_chip: bool
    may_repeat: bool

    def take(self, popped: Popped) -> None: ...


def _chunks(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


class _Group(NamedTuple):
    """The units are numbered by batch, then by row tile, then by column tile."""

    batches: list[Point]
    row_tiles: list[Sequence[list[Point]]]
    """Each holds runs of registers that are packed together."""
    column_tiles: list[Sequence[Point]]

    def unit(self, batch: int, row_tile: int, column_tile: int) -> int:
        return (batch * len(self.row_tiles) + row_tile) * len(self.column_tiles) + column_tile


class Matmul:
    def __init__(self, body: Body, op: xla.ContractionOp, roles: Roles, sink: Sink) -> None:
        self.e, self.op, self.roles, self.sink = body.e, op, roles, sink
        self.operands = operands = Operands(body, op, roles)
        self.sizes = operands.nest.sizes
        self.loops = [*roles.batches, *roles.outer_rows, roles.row, roles.column]
        self.product = product_of(op, roles)._replace(
            taps=math.prod(operands.taps.values()),
            prologues=operands.prologue_cycles(),
            epilogue=sink.cycles,
            leaves_chip=sink.leaves_chip,
            packed=max(sink.packed, operands.together),
            may_repeat=sink.may_repeat,
        )
        self.plan = plan = plan_product(self.product, self.e.chip)
        spans = zip(self.loops, [*plan.batches, *plan.rows, plan.columns])
        operands.settle([loop for loop, span in spans if loop is not None and span.trips > 1])
        if not any(operands.inline):
            self.plan = plan_product(self.product._replace(prologues=operands.prologue_cycles()), self.e.chip)

    def emit(self) -> None:
        e, plan, first = self.e, self.plan, self._group(Affine())
        units = range(len(first.batches) * len(first.row_tiles) * len(first.column_tiles))

        def tiles(count: int) -> list[list[Register]]:
            return [[e.fresh("mclear", mxu=unit) for unit in units] for _ in range(count)]

        self.sums = tiles(min(plan.accumulators, plan.groups))
        self.lefts, self.rights = (tiles(min(plan.operand_sets, plan.groups * plan.steps)) for _ in range(2))
        self.streamed = [SUBLANES * sum(map(len, tile)) for tile in first.row_tiles]
        self.items = [
            (batch, down, run)
            for batch, (down, tile) in product(range(len(first.batches)), enumerate(first.row_tiles))
            for run in range(len(tile))
        ]
        if not plan.slices:
            with e.loop(plan.groups) as number:
                self._phase(number, 0, 0)
                with e.scope(sealed=True):
                    self._drain(self._group(number), Affine(), self.items, clear=plan.groups > 1)
            return
        # Short depths are unrolled over the sets of accumulators. Long ones have the time to branch on the set.
        count = plan.groups + 1 + plan.slices[-1] // plan.steps
        phases = plan.accumulators if plan.steps <= _MOST_STEPS_UNROLLED else 1
        phases = count if plan.groups <= phases else phases
        with e.loop(ceil_div(count, phases)) as iteration:
            for phase in range(phases):
                self._phase(iteration * phases + phase, phase, phases)

    def _phase(self, number: Affine, phase: int, phases: int) -> None:
        """The steps of group `number`, with the slices of earlier drains that fall between them."""
        e, plan = self.e, self.plan
        unrolled = plan.steps if plan.steps <= _MOST_STEPS_UNROLLED else 2
        is_multiplied = e.less(number, plan.groups)
        group = self._group(_assumed_below(e, number, plan.groups))
        slices = []
        for index, offset in enumerate(plan.slices):
            earlier = number - (1 + offset // plan.steps)
            exists = e.minimum(e.less(-1, earlier), e.less(earlier, plan.groups))
            start, end = (len(self.items) * n // len(plan.slices) for n in (index, index + 1))
            slices.append((offset % plan.steps, exists, earlier, self.items[start:end], end == len(self.items)))
        drained = {earlier: self._group(_assumed_below(e, earlier, plan.groups)) for _, _, earlier, _, _ in slices}
        trips = ceil_div(plan.steps, unrolled)
        needed = 1 + max((step for step, *_ in slices), default=0) // unrolled
        with e.scope(), e.loop(is_multiplied * (trips - needed) + needed) as trip:
            for place in range(unrolled):
                step = trip * unrolled + place
                exists = e.minimum(is_multiplied, e.less(step, plan.steps))
                operand_set = (phase * unrolled + place) % len(self.lefts)
                for _ in _only_if(e, exists):
                    self._push(group, _assumed_below(e, step, plan.steps), operand_set)
                for at, is_due, earlier, items, is_last in slices:
                    if at % unrolled == place:
                        for _ in _only_if(e, e.minimum(is_due, e.equal(trip, at // unrolled))):
                            self._drain(drained[earlier], self._set_of(earlier), items, is_last)
                for _ in _only_if(e, exists):
                    with_sums = self._set_of(number)
                    _switch(e, with_sums, len(self.sums), lambda n, s=operand_set: self._multiply(group, s, n))

    def _set_of(self, number: Affine) -> Affine:
        sets = self.plan.accumulators
        if number.varies_by_multiples_of(sets):
            return Affine(number.constant % sets)
        return Affine.of(self.e.pure("sand", self.e.word(number), sets - 1))

    def _group(self, number: Affine) -> _Group:
        e, plan, row = self.e, self.plan, self.roles.row
        spans, packed = [*plan.batches, *plan.rows, plan.columns], self.product.packed
        units = [1] * (len(spans) - 2) + [SUBLANES * packed, LANES]
        choices: list[list[Point]] = []
        for loop, span, unit, digit in zip(
            self.loops, spans, units, _digits(e, number, [span.trips for span in spans])
        ):
            first = e.minimum(digit * span.unrolled, span.count - span.unrolled)
            choices.append([{} if loop is None else {loop: (first + n) * unit} for n in range(span.unrolled)])

        def points(choices: list[list[Point]]) -> list[Point]:
            return [{loop: index for part in parts for loop, index in part.items()} for parts in product(*choices)]

        def run(point: Point) -> list[Point]:
            if row is None:
                return [point]
            least = 0 if plan.rows[-1].trips > 1 else point[row].constant
            offsets = range(0, min(self.sizes[row] - least, packed * SUBLANES), SUBLANES)
            return [point | {row: point[row] + offset} for offset in offsets]

        batches = len(plan.batches)
        runs = [run(point) for point in points(choices[batches:-1])]
        panels = e.chip.mxu_side // LANES
        return _Group(points(choices[:batches]), _chunks(runs, plan.rows_per_tile), _chunks(choices[-1], panels))

    def _push(self, group: _Group, number: Affine, operand_set: int) -> None:
        operands, lefts, rights = self.operands, self.lefts[operand_set], self.rights[operand_set]
        counts = [*operands.taps.values(), self.plan.steps // self.product.taps]
        *taps, chunk = _digits(self.e, number, counts)
        step, downs, acrosses = dict(zip(operands.taps, taps)), len(group.row_tiles), len(group.column_tiles)
        for b, batch in enumerate(group.batches):
            for i, runs in enumerate(group.row_tiles):
                tiles = [lefts[group.unit(b, i, j)] for j in range(acrosses)]
                operands.push_rows(tiles, [batch | step | point for run in runs for point in run], chunk)
            for j, columns in enumerate(group.column_tiles):
                tiles = [rights[group.unit(b, i, j)] for i in range(downs)]
                operands.push_weights(tiles, [batch | step | point for point in columns], chunk)

    def _multiply(self, group: _Group, operand_set: int, sums: int) -> None:
        operands = self.operands
        for unit, tiles in enumerate(zip(self.lefts[operand_set], self.rights[operand_set])):
            rows = self.streamed[unit // len(group.column_tiles) % len(group.row_tiles)]
            self.e.do(operands.opcode, *tiles, rows, int(self.roles.transposed), into=self.sums[sums][unit])

    def _drain(self, group: _Group, sums: Affine, items: Sequence[tuple[int, int, int]], clear: bool) -> None:
        """Where the set of accumulators is not known here, only the pops are written out for each."""
        e, row, column = self.e, self.roles.row, self.roles.column
        per_item = self.product.packed * self.plan.columns.unrolled
        parts = _chunks(items, max(e.chip.vector_registers // 2 // per_item, 1) if sums.terms else 1)
        for part in parts:
            pops: list[tuple[int, int, int, Register]] = []
            popped: list[Popped] = []
            for b, i, n in part:
                runs = group.row_tiles[i]
                popped.append([])
                for j, columns in enumerate(group.column_tiles):
                    for panel, across in enumerate(columns):
                        popped[-1].append([])
                        for below, point in enumerate(runs[n], sum(map(len, runs[:n]))):
                            index, word = (
                                in_order(group.batches[b] | point | across, self.op.shape.rank),
                                e.register("v"),
                            )
                            pops.append((group.unit(b, i, j), below * SUBLANES, panel * LANES, word))
                            popped[-1][-1].append((Spot.of(self.op.shape.dims, index, row, column), word))

            def pop(number: int, pops: list[tuple[int, int, int, Register]] = pops, part: object = part) -> None:
                for unit, *place, word in pops:
                    e.do("mpop", self.sums[number][unit], *place, into=word)
                for tile in self.sums[number] if clear and part is parts[-1] else ():
                    e.do("mclear", into=tile)

            _switch(e, sums, len(self.sums), pop)
            for rows in popped:
                self.sink.take(rows)


def _only_if(e: Emitter, condition: Affine) -> Iterator[None]:
    """A loop whose body is emitted under the condition, or not at all if that cannot hold."""
    if condition != Affine():
        with e.when(condition), e.scope(sealed=True):
            yield


def _switch(e: Emitter, index: Affine, count: int, case: Callable[[int], None]) -> None:
    """Every path runs one of the cases, so what they all write is not live before."""
    if not index.terms:
        case(index.constant)
        return
    end = e.label("joined")
    for number in range(count - 1):
        e.do("jump", other := e.label("case"), guard=e.fresh("pne", e.word(index), number))
        case(number)
        e.do("jump", end)
        e.place(other)
    case(count - 1)
    e.place(end)


def _assumed_below(e: Emitter, x: Affine, limit: int) -> Affine:
    """For code that runs only if `x` is from 0 up to the limit."""
    low, high = e.bounds(x)
    if limit == 1 or high < 0 or low >= limit:
        return Affine()
    if low >= 0 and high < limit:
        return x
    register = e.fresh("smov", e.word(x))
    e.ranges[register] = (0, limit - 1)
    return Affine.of(register)


def _digits(e: Emitter, number: Affine, counts: Sequence[int]) -> list[Affine]:
    """The indices of a nest of loops at its iteration `number`."""
    digits = []
    for place in reversed(range(len(counts))):
        count, total = counts[place], math.prod(counts[: place + 1])
        if count == total:
            number, digit = Affine(), number
        elif count & (count - 1) == 0 or not number.terms or total >= 1 << 15:
            number, digit = e.divmod(number, count)
        else:  # a multiplication by the reciprocal, since a division is slow
            shift = 15 + count.bit_length()
            rest = e.pure("sshr", e.pure("smul", e.word(number), ceil_div(1 << shift, count)), shift)
            remainder = e.pure("ssub", e.word(number), e.pure("smul", rest, count))
            e.ranges[rest], e.ranges[remainder] = (0, total // count - 1), (0, count - 1)
            number, digit = Affine.of(rest), Affine.of(remainder)
        digits.append(digit)
    return digits[::-1]
