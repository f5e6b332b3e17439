"""Reads a product's operand by its loops. A window that slides along the lanes is unfolded into a copy first."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ...cost.feeds import OperandLoops
from ...dialects import xla
from ...support.shapes import BF16
from ...targets.chip import SUBLANES
from ...targets.instruction import Register
from .arrays import Spot, widest_but
from .body import Body
from .cones import evaluate_through
from .emitter import Word
from .reduction import operand_spot
from .sweep import Point, flat_sweep, plan_axes, unrolled_size

_UNROLLED = 16


class OperandReader:
    def __init__(
        self, body: Body, op: xla.ProductOp, nest: xla.Indexing, number: int, bits: SSAValue | None = None
    ) -> None:
        """If the operand is decoded from `bits`, those are read in its place."""
        self.body, self.nest, self.number = body, nest, number
        self.value: SSAValue = bits or op.operands[number]
        self.shape, self.loops = xla.shape_of(self.value), OperandLoops(nest, number, nest.sizes)
        self.name = f"operand {number} of {body.stages.places[op]}"
        """The stem of the names of its copies."""
        self._sliding = set(filter(self.loops.slides, range(len(nest.sizes))))

    def spot(self, point: Point, sublane: int | None, lane: int | None) -> Spot:
        return operand_spot(self.nest, self.number, self.shape.dims, point, sublane, lane)

    def read(self, point: Point, sublane: int | None, lane: int | None, inline: Sequence[xla.Op] = ()) -> Word:
        """Gives a register with these loops on its axes. The `inline` ops are computed although they are stages."""
        body = self.body
        if lane is None or lane not in self._sliding:
            # A loop of size 1 may share the dimension of the sublanes.
            lane = None if lane is None or self.nest.sizes[lane] == 1 else lane
            sublane = None if sublane is None or self.nest.sizes[sublane] == 1 else sublane
            return evaluate_through(body, inline, self.value, self.spot(point, sublane, lane))
        key, spot = (self.value, f"{self.name} unfolded along {lane}"), self.in_copy(point, sublane, lane)
        if not body.holds(key):
            self._unfold(key, lane, spot.sublane)
        return body.load(key, spot)

    def read_packed(self, point: Point, sublane: int | None, lane: int | None) -> Register | None:
        """Gives all the rows that share the words of a register, if they can be loaded as they lie."""
        if lane is None or self.nest.sizes[lane] == 1 or lane in self._sliding:
            return None
        return self.body.packed_rows(self.value, self.spot(point, sublane, lane))

    def in_copy(self, point: Point, sublane: int | None, lane: int) -> Spot:
        """Gives a register's place in a copy that is unfolded along `lane`."""
        loops, d, (_, *others) = self.loops, self.loops.dim_of[lane], self.loops.unfolded(lane)
        start = [point[lane] if n == d else index.substitute(point) for n, index in enumerate(loops.maps)]
        if sublane is not None and sublane in others:
            row, step = self.shape.rank + others.index(sublane), 1
        else:
            row, step = (usual := self.spot(point, sublane, None)).sublane, usual.step
        return Spot.of(loops.unfolded_dims(self.shape.dims, lane), start + [point[n] for n in others], row, d, step)

    def in_operand(self, spot: Spot, loop: int) -> Spot:
        """Gives the operand's register for one of a copy that is unfolded along `loop`."""
        dims, d = self.shape.dims, self.loops.dim_of[loop]
        index, start = self.loops.maps[d], list(spot.start[: len(dims)])
        start[d] = index.substitute(dict(zip(self.loops.unfolded(loop), (spot.start[d], *spot.start[len(dims) :]))))
        return Spot.of(dims, start, spot.sublane, spot.lane, dict(index.terms)[loop] if spot.sublane == d else 1)

    def _unfold(self, key: tuple[SSAValue, str], loop: int, wanted_row: int | None) -> None:
        body, loops, dims = self.body, self.loops, self.shape.dims
        d, shape = loops.dim_of[loop], self.shape.with_dims(loops.unfolded_dims(dims, loop))
        natural_row, natural_lane = body.natural_axes(self.value)
        lane = loops.unfolding_lane(dims, natural_lane, loop)
        other_row = widest_but(d, dims) if natural_row in (None, d) else natural_row
        row = other_row if lane == d else d

        with body.stage(self.value, lasting=True):
            # A packed copy is transposed in pairs of tiles, but it is slower to read across its rows.
            is_packed = shape.dtype == BF16 and row is not None and (lane != d or row == wanted_row)
            array = body.arena.allocate(shape, lane, row, packed=2) if is_packed else body.temporary(shape, lane, row)
            # Unrolled taps share their loads, and the first needs no rotation.
            taps = plan_axes(range(len(dims), shape.rank), shape.dims, None, None, _UNROLLED)
            budget = _UNROLLED // unrolled_size(taps)
            axes = plan_axes(range(len(dims)), shape.dims, row, lane, budget, SUBLANES * array.packed) + taps
            with flat_sweep(body.e, axes) as points:
                spots = [array.parts(Spot.of(shape.dims, point, row, lane)) for point in points]
                words = [[body.evaluate(self.value, self.in_operand(x, loop)) for x in parts] for parts in spots]
                for parts, values in zip(spots, words):
                    array.store(body.e, parts[0], values)
            body.keep(key, array)
