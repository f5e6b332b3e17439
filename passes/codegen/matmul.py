"""Dots and convolutions on the matrix units, as `cost/matmul.py` plans them.

One loop of the nest becomes the columns, one the depth, and any number of them the rows. `accumulating.py` and
`streaming.py` have the loops over the groups and their steps.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby, product
from typing import NamedTuple, Protocol, TypeVar

from ...cost.matmul import plan_product
from ...cost.matmul_plan import LoopCut, Product
from ...cost.product import Roles
from ...dialects import tpu, xla
from ...dialects.nesting import ops_around
from ...support.affine import Affine
from ...targets.chip import LANES, SUBLANES
from ...targets.instruction import Register
from .arrays import Spot
from .body import Body
from .flat_loops import digits_of
from .matmul_operands import Operands
from .matmul_slices import Pop, Slice
from .riding_reductions import ONE
from .sweep import Point

T = TypeVar("T")
Popped = list[list[tuple[Spot, Register]]]
"""Some rows of a group. Each entry is a run of 128 columns, as the registers that are packed together."""


class Sink(Protocol):
    """Receives a matmul's results as they are popped."""

    packed: int
    cycles: float
    leaves_chip: bool
    may_repeat: bool
    reduces_rows: bool
    only_adds: bool
    """Whether the results are only added to a block, so that partial sums can go there too."""

    def add_part(self, words: Iterable[tuple[Spot, Register]], adding: str) -> None:
        """Adds partial sums to that block, with this instruction."""

    def take(self, popped: Popped, is_new: Callable[[], Affine], is_real: Affine) -> None:
        """Takes some rows. `is_new` gives 0 for rows that an earlier group already had, and otherwise 1.

        If `is_real` is 0, the rows belong to no group, and must leave no trace."""

    def flush(self, is_real: Affine) -> None:
        """Finishes the work at the end of a slice of the drain."""


class Follower(Protocol):
    """Goes over a matmul's results a second time, once whole columns of them have been drained."""

    def seek(self, number: Affine, part: int) -> None:
        """Starts to hand over, or to follow, a slice of the group with this number."""

    def hand_over(self, runs: list[list[Spot]]) -> None:
        """Saves what the second pass needs of some rows that the sink has just taken."""

    def follow(self, runs: list[list[Spot]], is_new: Callable[[], Affine], is_real: Affine) -> None: ...

    def flush(self, is_real: Affine) -> None: ...


def chunks(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


class _Overlap(NamedTuple):
    """A loop of rows whose last trip repeats some rows of the trip before."""

    loop: int
    first: Affine
    """The group's first index."""
    repeated: int
    trip: Affine
    last_trip: int


class TileGroup(NamedTuple):
    """The tiles of the result that are multiplied at once, numbered by batch, then row tile, then column tile."""

    batches: list[Point]
    row_tiles: list[Sequence[list[Point]]]
    """Each row tile holds runs of registers that are packed together."""
    column_tiles: list[Sequence[Point]]
    overlaps: list[_Overlap]
    is_real: Affine = Affine(1)
    """This is 0 where the group stands in for one before the first or after the last."""

    def unit(self, batch: int, row_tile: int, column_tile: int) -> int:
        return (batch * len(self.row_tiles) + row_tile) * len(self.column_tiles) + column_tile

    @property
    def tiles(self) -> int:
        return len(self.batches) * len(self.row_tiles) * len(self.column_tiles)

    @property
    def pieces(self) -> list["TilePiece"]:
        return [
            TilePiece(batch, down, run, across)
            for batch, (down, tile) in product(range(len(self.batches)), enumerate(self.row_tiles))
            for run, across in product(range(len(tile)), range(len(self.column_tiles)))
        ]


class TilePiece(NamedTuple):
    """Registers of one tile that are popped together."""

    batch: int
    row_tile: int
    run: int
    column_tile: int


class Matmul:
    """What is the same for both kinds of matrix unit. A subclass orders the steps."""

    def __init__(self, body: Body, op: xla.ContractionOp, roles: Roles, sink: Sink) -> None:
        self.body, self.e, self.op, self.roles, self.sink = body, body.e, op, roles, sink
        self.operands = operands = Operands(body, op, roles)
        self.sizes = operands.nest.sizes
        self.loops = [*roles.batches, *roles.outer_rows, roles.row, roles.column]
        limit = next((around for around in ops_around(op) if isinstance(around, tpu.LimitOp)), None)
        self.product = operands.contraction.product(self.sizes, roles)._replace(
            taps=math.prod(operands.taps.values()),
            prologues=operands.prologue_cycles(),
            epilogue=sink.cycles,
            leaves_chip=sink.leaves_chip,
            packed=max(sink.packed, operands.together),
            may_repeat=sink.may_repeat,
            may_overrun=not limit and not any(operands.reductions),
            may_store_sums=body.stages.stores_sums,
            likely_rows=limit.likely if limit and limit.loop == roles.row else 0,
            may_peel=body.stages.peels and not limit,
            reduces_rows=body.kernel.authored and sink.reduces_rows,
        )
        self.plan_for(self.product)
        cut = self.cut
        spans = zip(self.loops, [*cut.batches, *cut.rows, cut.columns])
        rolled = [loop for loop, span in spans if loop is not None and span.trips > 1]
        operands.settle(rolled, any(span.size % span.unrolled for span in cut.batches))
        if not any(operands.inline):
            self.plan_for(self.product._replace(prologues=operands.prologue_cycles()))
        self.follower: Follower | None = None
        self.limits = {limit.loop: self.e.maximum(body.index(limit.condition), 0)} if limit else {}
        """The number of indices that matter, for a loop of which not all do."""

    def plan_for(self, product: Product) -> None:
        self.product, self.plan = product, plan_product(product, self.e.chip)
        self.cut = self.plan.cut

    def emit(self) -> None:
        raise NotImplementedError

    @property
    def _cuts(self) -> list[tuple[int | None, LoopCut, int]]:
        """Each loop of the result, with its cut and with the indices in one unit of that."""
        spans = [*self.cut.batches, *self.cut.rows, self.cut.columns]
        return list(zip(self.loops, spans, [1] * (len(spans) - 2) + [SUBLANES * self.product.packed, LANES]))

    def _groups_needed(self) -> Affine:
        e, groups = self.e, self.cut.groups
        for loop, span, unit in self._cuts:
            if loop is not None and loop in self.limits:
                trips = e.minimum(e.ceil_div(self.limits[loop], span.unrolled * unit), span.trips)
                return trips * (groups // span.trips)
        return Affine(groups)

    def _nearest_group(self, number: Affine) -> TileGroup:
        e = self.e
        nearest = e.minimum(e.maximum(number, 0), self.cut.groups - 1)
        return self._group(nearest)._replace(is_real=e.equal(nearest, number))

    def _group(self, number: Affine) -> TileGroup:
        e, cut, row = self.e, self.cut, self.roles.row
        cuts, packed = self._cuts, self.product.packed
        # A limited loop goes outermost, so that the groups which it needs come first.
        order = sorted(range(len(cuts)), key=lambda place: cuts[place][0] not in self.limits)
        if self.follower:  # the rows go innermost, so that each column is soon whole
            order[-2:] = order[-1], order[-2]
        digits = dict(zip(order, digits_of(e, number, [cuts[place][1].trips for place in order])))
        choices, overlaps = list[list[Point]](), list[_Overlap]()
        for place, (loop, span, unit) in enumerate(cuts):
            digit = digits[place]
            first = e.minimum(digit * span.unrolled, span.size - span.unrolled)
            choices.append([{} if loop is None else {loop: (first + n) * unit} for n in range(span.unrolled)])
            if loop is not None and (repeated := -span.size % span.unrolled):
                overlaps.append(_Overlap(loop, first * unit, repeated * unit, digit, span.trips - 1))

        def points(choices: list[list[Point]]) -> list[Point]:
            return [{loop: index for part in parts for loop, index in part.items()} for parts in product(*choices)]

        def run(point: Point) -> list[Point]:
            if row is None:
                return [point]
            least = 0 if cut.rows[-1].trips > 1 else point[row].constant
            offsets = range(0, min(self.sizes[row] - least, packed * SUBLANES), SUBLANES)
            return [point | {row: point[row] + offset} for offset in offsets]

        batches = len(cut.batches)
        runs = [run(point) for point in points(choices[batches:-1])]
        panels = e.chip.mxu_side // LANES
        tiles = chunks(runs, cut.rows_per_tile), chunks(choices[-1], panels)
        return TileGroup(points(choices[:batches]), *tiles, overlaps)

    def _is_new(self, group: TileGroup, point: Point) -> Affine:
        e, is_new = self.e, Affine(1)
        for loop, first, repeated, trip, last_trip in group.overlaps:
            is_new = e.minimum(is_new, e.maximum(e.less(repeated - 1, point[loop] - first), e.less(trip, last_trip)))
        return is_new

    def _push_weights(
        self, group: TileGroup, tiles: Sequence[Register], taps: Point, chunk: Affine, is_real: Affine = ONE
    ) -> None:
        """Pushes one tile of the depth. `tiles` has a register for each tile of the group."""
        downs = range(len(group.row_tiles))
        targets = [
            ([tiles[group.unit(b, i, j)] for i in downs], [batch | taps | point for point in columns])
            for b, batch in enumerate(group.batches)
            for j, columns in enumerate(group.column_tiles)
        ]
        for some in chunks(targets, len(targets) if self.product.shares_rows else 1):
            self.operands.push_weights(some, chunk, is_real)

    def _slice(self, group: TileGroup, pieces: Sequence[TilePiece]) -> Slice:
        part = Slice([], [])
        for (batch, down, run), row in groupby(pieces, lambda piece: piece[:3]):
            runs, points, pops = group.row_tiles[down], list[list[Point]](), list[Pop]()
            rows = range(sum(map(len, runs[:run])), sum(map(len, runs[: run + 1])))
            for across in (piece.column_tile for piece in row):
                for panel, columns in enumerate(group.column_tiles[across]):
                    points.append([group.batches[batch] | point | columns for point in runs[run]])
                    pops += [Pop(group.unit(batch, down, across), n * SUBLANES, panel * LANES) for n in rows]
            part.points.append(points)
            part.pops.append(pops)
        return part

    def _follow(self, number: Affine, part: int, pieces: Sequence[TilePiece]) -> None:
        if follower := self.follower:
            group = self._nearest_group(number)
            follower.seek(number, part)
            for points in self._slice(group, pieces).points:
                follower.follow(self._spots(points), partial(self._is_new, group, points[0][0]), group.is_real)
            follower.flush(group.is_real)

    def _take(self, group: TileGroup, points: list[list[Point]], words: Iterable[Register]) -> None:
        words = iter(words)
        popped = [[(spot, next(words)) for spot in run] for run in self._spots(points)]
        self.sink.take(popped, partial(self._is_new, group, points[0][0]), group.is_real)
        if self.follower:
            self.follower.hand_over(self._spots(points))

    def _spots(self, points: list[list[Point]]) -> list[list[Spot]]:
        dims, roles = self.op.shape.dims, self.roles
        return [[Spot.of(dims, point, roles.row, roles.column) for point in run] for run in points]
