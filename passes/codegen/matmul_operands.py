"""Fills the matrix units' tiles with a contraction's operands, which may be computed on the way."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product, zip_longest

from xdsl.ir import SSAValue

from ...analysis.reshapes import regroups_rows
from ...cost.matmul import vector_cycles
from ...cost.operand_types import pushed_value
from ...cost.product import Contraction, Roles
from ...dialects import xla
from ...dialects.locations import error_at
from ...support.affine import ZERO, Affine
from ...support.shapes import BF16, F32, I4, I8, I32, U8, Shape, bit_width, byte_type, ceil_div, kind, round_up
from ...targets.chip import LANES, SUBLANES
from ...targets.instruction import Register, float_bits
from ...targets.operand_types import PUSHES, registers_per_push
from .arrays import Spot, VmemArray, unrounded, widest_but
from .body import Body
from .cones import dependents, pushed_cone, users_of
from .elementwise import MAGNITUDE_BITS, integer
from .emitter import Word
from .lanes import from_panels
from .packed_operands import PackedOperands
from .pushes import Push, as_pushed
from .riding_reductions import ONE, ColumnReduction, RowReduction, is_column_reduction, is_row_reduction
from .rotations import Source, lane_sources
from .sweep import Point, plan_axes, sweep
from .unfolding import OperandReader

# An f32 is the sum of three bf16 parts. A product with a lower part takes the high one as 0 where it is not
# finite, or an infinity times a part that happens to be 0 would give NaN.
_HIGH, _FINITE_HIGH, _MIDDLE, _LOW = range(4)
_HIGH_PASSES = [(_FINITE_HIGH, _MIDDLE), (_MIDDLE, _FINITE_HIGH), (_HIGH, _HIGH)]
_PASSES = {
    "high": _HIGH_PASSES,
    "highest": [(_FINITE_HIGH, _LOW), (_LOW, _FINITE_HIGH), (_MIDDLE, _MIDDLE), *_HIGH_PASSES],
}
_BF16_BITS = -(1 << 16)
_PASS = -1
"""The number of the loop over the passes."""
_STEP = -2
"""The number of the loop over the steps, where each has several taps."""


class Operands:
    """Pushes a matmul's two operands. Side 0 is the streamed operand, and side 1 the weights."""

    def __init__(self, body: Body, op: xla.ContractionOp, roles: Roles) -> None:
        self.body, self.e, self.op, self.roles = body, body.e, op, roles
        self.contraction = Contraction(op, body.e.chip)
        self.nest = nest = self.contraction.nest
        self.numbers = roles.lhs, 1 - roles.lhs
        self.types = [self.contraction.types.pushed[number] for number in self.numbers]
        """The type in which each side is pushed."""
        given = [pushed_value(x, body.e.chip) for x in op.operands]
        self.values = [given[number] for number in self.numbers]
        self.depth, self.transposed = roles.depth, roles.transposed
        dtypes = {shape.dtype for shape in op.shapes}
        on_bytes = dtypes <= {I8, U8} and op.shape.dtype == I32
        if op.shape.kind != "f" and not (on_bytes and self.e.chip.mxu_int8_rate):
            raise error_at(op, f"the matrix unit of {self.e.chip.name} has no such '{op.name}'", "run xla-expand first")
        self.passes = _PASSES.get(op.precision, []) if F32 in dtypes else []
        self.taps = {loop: nest.sizes[loop] for loop in nest.reduced if loop != self.depth}
        self.taps |= {_PASS: len(self.passes)} if self.passes else {}
        self.readers = [OperandReader(body, op, nest, number, given[number]) for number in self.numbers]
        self.packed = PackedOperands(body, self.contraction, roles, self.readers) if roles.packed else None
        if self.packed:
            self.taps = {_STEP: self.contraction.product(nest.sizes, roles).taps}
        self.matmul, self.together = self.contraction.types.instruction, registers_per_push(self.types[0])
        """The matmul instruction, and how many registers of rows go in one push."""
        self.parts: dict[int, VmemArray] = {}
        self.sources = [lane_sources(body, self.values[side], self._lane(side)) for side in range(2)]
        self.heads = self._heads()
        self.reductions: list[list[xla.ReduceOp]] = [[], []]
        self.inline = [self._inline(side) for side in range(2)]
        """The ops that are computed as each side is pushed, although they would otherwise be stored."""
        self.of_rows: list[RowReduction] = []
        self.of_columns: list[ColumnReduction] = []

    def _lane(self, side: int) -> int | None:
        return self.contraction.pushed_lane(self.roles, self.numbers[side])

    def _heads(self) -> int | None:
        """Finds a batch loop whose neighbours lie side by side on the lanes of both operands.

        The sum along the depth can start anywhere in a register, so they need a mask but no rotation."""
        for loop in self.roles.batches if self.transposed and not self.taps else ():
            dims = [self.nest.dim_of(loop, number) for number in self.numbers]
            if None not in dims and self.sources == [{Source(True, d)} for d in dims]:
                return loop
        return None

    def _is_rotated(self, side: int) -> bool:
        lane = self.roles.column if side and not self.transposed else self.depth
        is_gathered = self.packed and self.packed.feeds[side].method != "direct"
        is_copied = self.passes or is_gathered or self.readers[side].loops.slides(lane)
        return self.heads is None and not is_copied and any(source.rotated for source in self.sources[side])

    def store_rotated(self) -> None:
        """Stores operands that need rotations beforehand, as the cross-lane unit's latency would delay every step."""
        body = self.body
        for side, value in enumerate(self.values):
            if self._is_rotated(side) and not body.holds(value):
                shape, lane = xla.shape_of(value), self._lane(side)
                rows = self.roles.row if side == 0 else self.roles.column if self.transposed else self.depth
                row = self.nest.dim_of(rows, self.numbers[side])
                with body.stage(value, lasting=True):
                    if shape.dtype == BF16 and isinstance(self.op, xla.DotOp) and row is not None:
                        array = body.arena.allocate(shape, lane, row, packed=2)
                    else:
                        array = body.temporary(shape, lane, row)
                    body.fill(array, partial(body.evaluate, value), body.stages.work(value))
                    body.keep(value, array)

    def _inline(self, side: int) -> list[xla.Op]:
        """Picks the stored ops to compute while pushing, if only the dot and reductions along the depth need them."""
        body, cone = self.body, pushed_cone(self.body, self.values[side])
        elsewhere = any(op.parent is not self.op.parent for op in cone)
        has_taps = self.passes or self.packed or math.prod(self.taps.values()) > 1
        is_pushed_again = has_taps or self.op.lhs is self.op.rhs or body.period(self.values[side]) > 1
        if is_pushed_again or elsewhere or any(x.rotated for x in self.sources[side]):
            return []
        stored = [op for op in cone if op in body.stages.stored]
        others = [user for user in users_of(dependents(cone, stored)) if user not in (self.op, *cone)]
        reductions = [user for user in others if isinstance(user, xla.ReduceOp) and self._can_carry(user, side)]
        if len(reductions) < len(others) or (reductions and any(map(regroups_rows, dependents(cone, stored)))):
            return []
        self.reductions[side] = reductions
        return stored

    def _can_carry(self, op: xla.ReduceOp, side: int) -> bool:
        nest, along = self.nest, self.nest.dim_of(self.depth, self.numbers[side])
        walks = zip(nest.maps[self.numbers[side]], self.op.shapes[self.numbers[side]].dims)
        if any(n > 1 and all(nest.sizes[loop] != n for loop in index.variables) for index, n in walks):
            return False  # a window's stride skips elements, and its taps repeat them
        if side == 0:
            return is_row_reduction(self.body, op, along)
        return not self.transposed and is_column_reduction(self.body, op, along, self._lane(1))

    def prologue_cycles(self) -> tuple[float, float]:
        def cycles(side: int) -> float:
            body, value = self.body, self.values[side]
            if self.packed and self.packed.feeds[side].method != "direct":
                return self.packed.feeds[side].selecting
            ops = pushed_cone(body, value, through_stored=bool(self.inline[side]))
            is_ready = self.passes or self._is_rotated(side) or bit_width(self.types[side]) < 8
            return 0 if is_ready else vector_cycles(ops, self.e.chip)

        return cycles(0), cycles(1)

    def settle(self, rolled: Sequence[int], repeats_batches: bool) -> None:
        """Stores an operand after all if it does not vary with a rolled loop, and so is pushed on each trip.

        The weights are stored too if a reduction of theirs would count a repeated batch twice."""
        if repeats_batches and self.reductions[1]:
            self.inline[1] = []
        for side, number in enumerate(self.numbers):
            if any(self.nest.dim_of(loop, number) is None for loop in rolled):
                self.inline[side] = []
        sublane, lhs = self.nest.dim_of(self.roles.row, self.roles.lhs), self.roles.lhs
        columns = [loop for loop in range(self.nest.kept) if self.nest.dim_of(loop, lhs) is None]
        if self.reductions[0] and any(self.nest.sizes[loop] > 1 for loop in columns if loop != self.roles.column):
            self.inline[0] = []
        self.of_rows = [RowReduction(self.body, op, sublane) for op in self.reductions[0] if self.inline[0]]
        along, lane = self.nest.dim_of(self.depth, 1 - lhs), self._lane(1)
        if self.inline[1] and along is not None and lane is not None:
            self.of_columns = [ColumnReduction(self.body, op, along, lane) for op in self.reductions[1]]

    def push_rows(self, tiles: list[Register], rows: Sequence[Point], chunk: Affine) -> None:
        if not self.packed:
            self._clear_beyond_the_depth(tiles, chunk)
        for push in self.rows(rows, chunk):
            push.into(self.e, tiles)

    def rows(self, rows: Sequence[Point], chunk: Affine, is_real: Affine = ONE) -> Iterator[Push]:
        """Computes rows of the streamed operand. `chunk` counts tiles along the depth. Only real rows are reduced."""
        if self.packed:
            yield from self.packed.rows(rows, rows[0][_STEP])
            return
        starts = self._depths(chunk)
        for first in range(0, len(rows), self.together):
            points = rows[first : first + self.together]
            for panel, start in enumerate(starts):
                yield from self._pushes(0, points, self.roles.row, start, first * SUBLANES, panel)
            for rider, point in ((rider, point) for rider in self.of_rows for point in points):
                spots = [self._spot(0, point | {self.depth: self._held(start)}, self.roles.row) for start in starts]
                rider.add(list(zip(spots, starts)), is_real)

    def streamed(self, registers: int) -> int:
        """Returns how many registers of rows `rows` makes of so many. Only a whole register can hold fp8."""
        is_fp8 = kind(self.types[0]) == "f" and self.types[0] != BF16
        return round_up(registers, self.together) if is_fp8 else registers

    def push_weights(
        self, targets: Sequence[tuple[list[Register], Sequence[Point]]], chunk: Affine, is_real: Affine
    ) -> None:
        """Pushes some columns into each list of tiles. The lists take turns, and so share what is loaded for a row."""
        if self.packed:
            for tiles, columns in targets:
                self.packed.push_weights(tiles, columns, columns[0][_STEP])
            return
        for _ in zip_longest(*(self._weight_pushes(*target, chunk) for target in targets)):
            pass
        for rider in self.of_columns:
            rider.flush(is_real)

    def _weight_pushes(self, tiles: list[Register], columns: Sequence[Point], chunk: Affine) -> Iterator[None]:
        """Emits one push at a time."""
        e, column, together = self.e, self.roles.column, registers_per_push(self.types[1])
        down = column if self.transposed else self.depth
        self._clear_beyond_the_depth(tiles, chunk)
        for i, start in enumerate(self._depths(chunk)):
            for j, point in enumerate(columns):
                top = point if self.transposed else point | {self.depth: start}
                left = 1 if down is None else int(min(self.nest.sizes[down] - e.bounds(top[down])[0], LANES))
                rows = [top if down is None else top | {down: top[down] + n} for n in range(0, left, SUBLANES)]
                row, panel = (j, i) if self.transposed else (i, j)
                for first in range(0, len(rows), together):
                    top_row = row * LANES + first * SUBLANES
                    for push in self._pushes(1, rows[first : first + together], down, start, top_row, panel):
                        push.into(e, tiles)
                    for rider, below in product(self.of_columns, rows[first : first + together]):
                        position = below[self.depth]
                        rider.add(
                            self._spot(1, below | {self.depth: self._held(start) + position - start}, down), position
                        )
                    yield

    def _left(self, chunk: Affine) -> int:
        """Returns the most that can be left of the depth, from this tile on."""
        return int(self.nest.sizes[self.depth] - self.e.chip.mxu_side * self.e.bounds(chunk)[0])

    def _depths(self, chunk: Affine) -> list[Affine]:
        """Returns where each run of 128 starts."""
        side = self.e.chip.mxu_side
        return [chunk * side + n for n in range(0, min(self._left(chunk), side), LANES)]

    def _clear_beyond_the_depth(self, tiles: list[Register], chunk: Affine) -> None:
        """Clears what an earlier step left where this one pushes nothing."""
        for tile in tiles if self._left(chunk) < self.e.chip.mxu_side < self.nest.sizes[self.depth] else ():
            self.e.do("mclear", into=tile)

    def _held(self, start: Affine) -> Affine:
        """Clamps a run's start. A run that is wholly beyond the end reads the last one instead, and is masked."""
        if self.e.bounds(start)[1] < self.nest.sizes[self.depth]:
            return start
        return self.e.minimum(self.e.quotient(start, LANES), ceil_div(self.nest.sizes[self.depth], LANES) - 1) * LANES

    def _spot(self, side: int, point: Point, sublane: int | None) -> Spot:
        return self.readers[side].spot(point, sublane, self._across(sublane))

    def _across(self, sublane: int | None) -> int | None:
        """The loop that a push has on its lanes."""
        return self.roles.column if sublane == self.depth else self.depth

    def _pushes(
        self, side: int, points: Sequence[Point], sublane: int | None, start: Affine, row: int, panel: int
    ) -> Iterator[Push]:
        """Computes registers that lie below each other, with zeros beyond the end of the depth."""
        e, size, dtype = self.e, self.nest.sizes[self.depth], self.types[side]
        head, first_lane = self._skew(points[0])
        shift = self._held(start) - start - first_lane

        def position(point: Point) -> Affine:
            return point[self.depth] if sublane == self.depth else start

        def read(point: Point) -> Point:
            return point | head | {self.depth: position(point) + shift}

        def element(point: Point) -> Word:
            word = self._element(side, read(point), sublane)
            mask = None if is_whole else self.body.inside(position(point), size, on_lanes=False)
            return word if mask is None else integer(e, "ssel", mask, unrounded(e, word), 0)

        is_whole = sublane != self.depth or e.bounds(position(points[-1]))[1] + SUBLANES <= size
        pushes: list[tuple[str, Register, int]] = []
        # Rows of nibbles stream at the rate of nibbles, which wider weights do not allow.
        as_nibbles = bit_width(dtype) < 8 and (side or self.matmul == "matmul.i4" or e.chip.mxu_accumulators)
        if (as_nibbles and is_whole and (packed := self._nibbles(side, [*map(read, points)], sublane))) or (
            is_whole
            and self._fill_a_word(side, points, sublane)
            and (packed := self.readers[side].read_packed(read(points[0]), sublane, self._across(sublane)))
        ):
            pushes.append((PUSHES[dtype], packed, 0))
        else:
            words, count = list(map(element, points)), registers_per_push(byte_type(dtype))
            for first in range(0, len(words), count):
                name, registers = as_pushed(e, words[first : first + count], byte_type(dtype))
                pushes += [(name, register, n) for n, register in enumerate(registers, first)]
        mask = None if sublane == self.depth else self.body.inside(start, size, on_lanes=True)
        if first_lane != ZERO:
            mask = e.pure("vltu", e.pure("vsubi", e.pure("vlaneid"), e.word(first_lane)), size)
        for name, register, n in pushes:
            register = register if mask is None else e.pure("vsel", mask, register, 0)
            yield Push(name, register, row + n * SUBLANES, panel)

    def _fill_a_word(self, side: int, points: Sequence[Point], sublane: int | None) -> bool:
        """Whether the points are the rows of one packed register, of the type in which the operand is stored."""
        shape, count = self.readers[side].shape, len(points)
        if sublane is None or self.passes or shape.dtype != self.types[side] or not 1 < count == 32 // shape.bits:
            return False
        return points[-1][sublane] == points[0][sublane] + (count - 1) * SUBLANES

    def _nibbles(self, side: int, points: Sequence[Point], sublane: int | None) -> Register | None:
        """Gives the register in which the rows at these points lie packed, if they are 64 that follow each other."""
        op, spots = self.values[side].owner, [self._spot(side, point, sublane) for point in points]
        assert isinstance(op, xla.UnpackOp)
        first = spots[0]
        is_aligned = (first.sublane, first.step) == (op.row, 1) and first.start[op.row].is_multiple_of(SUBLANES)
        if not is_aligned or spots != [first.moved(op.row, n * SUBLANES) for n in range(registers_per_push(I4))]:
            return None
        top = first.at(op.row, self.e.divmod(first.start[op.row], 2)[0])
        words = [self.body.evaluate(op.operand, top.moved(op.row, n * SUBLANES)) for n in range(registers_per_push(U8))]
        return as_pushed(self.e, words, U8)[1][0]

    def _skew(self, point: Point) -> tuple[Point, Affine]:
        """Returns the head's number, in a form that shows its register to be aligned, and its first lane."""
        if self.heads is None:
            return {}, ZERO
        size = self.nest.sizes[self.depth]
        register, place = self.e.divmod(point[self.heads], LANES // size)
        return {self.heads: register * (LANES // size) + place}, place * size

    def _element(self, side: int, point: Point, sublane: int | None) -> Word:
        if not self.passes:
            return self.readers[side].read(point, sublane, self._across(sublane), self.inline[side])
        e, spot = self.e, self._spot(side, point, sublane)
        if side not in self.parts:
            self.parts[side] = self._split(self.values[side], spot)
        if point[_PASS].terms:
            table = sum(parts[side] << 4 * place for place, parts in enumerate(self.passes))
            part = e.between(e.pure("sand", e.pure("sshr", table, e.word(point[_PASS] * 4)), 3), 0, 3)
        else:
            part = Affine(self.passes[point[_PASS].constant][side])
        parts = self.parts[side]
        return from_panels(e, _with_part(spot, part), parts.shape.dims, partial(parts.load, e))

    def _split(self, value: SSAValue, wanted: Spot) -> VmemArray:
        """Splits an operand into bf16 parts along a new last dimension. It truncates, as rounding could overflow."""
        e, body, dims = self.e, self.body, xla.shape_of(value).dims
        kinds = 1 + max(map(max, self.passes))
        sublane = widest_but(wanted.lane, dims) if wanted.sublane is None else wanted.sublane
        with body.stage(value, lasting=True):
            array = body.arena.allocate(Shape((*dims, kinds), F32), wanted.lane, sublane)
            with sweep(e, plan_axes(range(len(dims)), dims, sublane, wanted.lane, 4)) as points:
                for point in points:
                    spot = Spot.of(dims, point, sublane, wanted.lane)
                    x = body.evaluate(value, spot)
                    is_finite = e.pure("vlt", integer(e, "sand", x, MAGNITUDE_BITS), float_bits(float("inf")))
                    finite = e.pure("vsel", is_finite, x, 0)
                    high = e.pure("vand", finite, _BF16_BITS)
                    rest = e.pure("vsub", finite, high)
                    middle = e.pure("vand", rest, _BF16_BITS) if kinds > _LOW else rest
                    parts = [e.pure("vsel", is_finite, high, x), high, middle, e.pure("vsub", rest, middle)]
                    for number, part in enumerate(parts[:kinds]):
                        array.store(e, _with_part(spot, Affine(number)), [part])
        return array


def _with_part(spot: Spot, part: Affine) -> Spot:
    return spot._replace(start=(*spot.start, part))
