"""The node for convolutions and other window products, each with the padding before it."""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import cache, cached_property
from itertools import accumulate, product
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue, Use

from ....cost.layouts import displaced, exchanging_halo
from ....cost.windows import WindowPrices
from ....dialects import tpu, xla
from ....dialects.tensor import Tensor
from ....dialects.windows import WindowProduct
from ....support.affine import Affine
from ....support.shapes import F32, Shape, round_up
from ....targets.chip import LANES, SUBLANES
from .arrangements import Arrangement, Axis, Digit, Dims, flattened, renamed, unflattened, with_own_axes
from .nodes import LayoutNode
from .strips import Padding, StripHalo

_RESULT = 2
_FULL_ENOUGH = 0.75
"""An array that fills this share of its lanes is not worth a look with other lanes."""
Orders = Sequence[Dims]
"""The order of the dimensions of each operand and of the result."""


class Strips(NamedTuple):
    """A loop that is cut into several `parts`, which lie on the lanes together with the loop `batch`."""

    loop: int
    batch: int
    parts: int


class Windowed(LayoutNode):
    """Its dimensions are those of both operands and then those of the result. Each array has an order of its own."""

    def __init__(
        self, op: xla.ConvolutionOp | xla.WindowProductOp, target: tpu.Target, known: dict[Hashable, WindowPrices]
    ) -> None:
        """Equal ops share their prices through `known`, as the layers of a network repeat."""
        self.op, self.nest, self.padding, self._known = op, op.indexing(), Padding.before(op), known
        self.source = xla.shape_of(self.padding.source)
        self.shapes = [self.source.with_dims(self.source.dims[d] for d in self.padding.order), op.shapes[1], op.shape]
        super().__init__([op], tuple(n for shape in self.shapes for n in shape.dims), target)
        self.firsts = [*accumulate((shape.rank for shape in self.shapes), initial=0)]
        # A dimension that slides belongs to its longer loop, which is the position and not the tap.
        self.loops = [
            [max(index.variables, key=lambda loop: (self.nest.sizes[loop], -loop)) for index in indices]
            for indices in self.nest.maps
        ] + [list(range(self.nest.kept))]
        self._prices, self._halo = cache(self._prices_in), None
        self._orders, self._cycles = cache(self._orders_in), cache(self._price)

    def use_at(self, op: Operation, place: int) -> Use:
        return Use(op, place) if place else self.padding.uses[-1]

    def _orders_in(self, arrangement: Arrangement) -> Orders:
        ends = zip(self.firsts, self.firsts[1:])
        return [tuple(axis[-1].dim - first for axis in arrangement[first:end]) for first, end in ends]

    def _strips(self, arrangement: Arrangement) -> Strips | None:
        """Reads the strips off the left operand, which has both of their loops."""
        return self._strips_in(arrangement[: self.firsts[1]], 0)

    def _strips_in(self, axes: Arrangement, array: int) -> Strips | None:
        loops, dims = self.loops[array], self.shapes[array].dims
        if not axes or len(axes[-1]) != 2:
            return None
        high, low = axes[-1]
        strips = Strips(loops[high.dim], loops[low.dim], high.size)
        is_whole = high.stride * high.size == dims[high.dim] and low.size == dims[low.dim]
        return strips if is_whole and self._can_cut(strips) else None

    def _can_cut(self, strips: Strips) -> bool:
        """Whether the left operand falls into the same strips as the loop, and no padding is longer than a strip."""
        (loop, batch, count), nest, low, high = strips, self.nest, self.padding.low, self.padding.high
        if loop == batch or loop not in self.loops[0] or nest.sizes[loop] % count or nest.slides(batch):
            return False
        if any((loop in loops) != (batch in loops) for loops in self.loops):
            return False
        d, across = self.loops[0].index(loop), self.loops[0].index(batch)
        size, step = self.shapes[0].dims[d], dict(nest.maps[0][d].terms)[loop]
        return (
            size == nest.sizes[loop] * step
            and max(abs(low[d]), abs(high[d])) <= size // count
            and low[across] == high[across] == 0
        )

    def _arrangement(self, orders: Orders, strips: Strips | None) -> Arrangement:
        axes: list[Axis] = [*self.start]
        for first, loops in zip(self.firsts, self.loops):
            if strips and strips.loop in loops:
                d, across = first + loops.index(strips.loop), first + loops.index(strips.batch)
                axes[d] = (Digit(d, 1, length := self.dims[d] // strips.parts),)
                axes[across] = (Digit(d, length, strips.parts), *axes[across])
        return tuple(axes[first + d] for first, order in zip(self.firsts, orders) for d in order)

    def _flat(self, arrangement: Arrangement, array: int) -> Arrangement:
        first, end = self.firsts[array : array + 2]
        names, shape = (range(end - first), self.shapes[array]) if array else (self.padding.order, self.source)
        return flattened(renamed(arrangement[first:end], dict(enumerate(names, first))), shape.dims)

    def gives(self, arrangement: Arrangement, value: SSAValue) -> Arrangement:
        return self._flat(arrangement, _RESULT)

    def wants(self, arrangement: Arrangement, use: Use) -> list[Arrangement]:
        return [self._flat(arrangement, use.index)]

    def _around(self, now: Arrangement, leader: int, order: Dims, strips: Strips | None) -> Iterator[Arrangement]:
        """Yields arrangements in which one array has this order, and the others follow it with any likely lanes."""
        places = {self.loops[leader][d]: place for place, d in enumerate(order)}

        def following(array: int) -> list[Dims]:
            loops, dims, old = self.loops[array], self.shapes[array].dims, self._orders(now)[array]
            if not any(places.get(loop) is not None and n > 1 for loop, n in zip(loops, dims)):
                return [old]
            lanes = [old[-1]]
            if self._orders(now)[leader][-1] != order[-1]:
                lanes += [d for d in old if dims[d] > 1 and places.get(loops[d], len(order) - 1) == len(order) - 1]
            if math.prod(dims) * _FULL_ENOUGH < self.shapes[leader].size / LANES and lanes[0] not in lanes[1:]:
                lanes = lanes[:1]
            if strips and strips.batch in loops:
                lanes = [loops.index(strips.batch)]
            # Features that do not lie on the lanes lie on the rows, unless they are too few to fill those.
            keys = [places.get(loop, len(order) if n >= SUBLANES else -1) for loop, n in zip(loops, dims)]
            rows = sorted(old, key=keys.__getitem__) if self._is_image(array, leader) else old
            return [(*(d for d in rows if d != lane), lane) for lane in dict.fromkeys(lanes)]

        for orders in product(*([order] if n == leader else following(n) for n in range(3))):
            yield self._arrangement(orders, strips)

    def _is_image(self, array: int, leader: int) -> bool:
        """Whether two arrays share more loops than their lanes, as two images do."""
        return len({loop for loop in self.loops[array] if self.nest.sizes[loop] > 1} & {*self.loops[leader]}) > 1

    def _following(self, now: Arrangement, array: int, flat: Arrangement) -> Arrangement | None:
        dims, strips = self.shapes[array].dims, self._strips(now)
        if not (found := unflattened(flat, dims if array else self.source.dims)):
            return None
        if not array:
            found = renamed(found, {old: new for new, old in enumerate(self.padding.order)})
        if not strips or strips.loop in self.loops[array]:
            strips = self._strips_in(found, array)
        order = tuple(axis[0].dim for axis in with_own_axes(found, range(len(dims)), dims))
        return min(self._around(now, array, order, strips), key=self.cycles)

    def to_give(self, now: Arrangement, value: SSAValue, flat: Arrangement) -> Arrangement | None:
        return self._following(now, _RESULT, flat)

    def to_take(self, now: Arrangement, use: Use, flat: Arrangement) -> Arrangement | None:
        return self._following(now, use.index, flat)

    def is_wasteful(self, now: Arrangement) -> bool:
        return True

    @cached_property
    def _fullest_strips(self) -> Strips | None:
        """The strips that best fill one register's lanes, if they fill enough of them. The first loop wins a tie."""
        sizes, loops = self.nest.sizes, self.loops[0]
        batches = [loop for loop in loops if 1 < sizes[loop] < LANES]
        found = (
            Strips(loop, batch, n) for batch in batches for loop in loops for n in range(2, LANES // sizes[batch] + 1)
        )
        full = (x for x in found if sizes[x.batch] * x.parts >= _FULL_ENOUGH * LANES and self._can_cut(x))
        return max(full, key=lambda x: sizes[x.batch] * x.parts, default=None)

    def variants(self, now: Arrangement) -> list[Arrangement]:
        def fill(n: int) -> float:
            return n / round_up(n, LANES)

        dims, order = self.shapes[0].dims, self._orders(now)[0]
        is_narrow = any(fill(x.dims[at[-1]]) < _FULL_ENOUGH for x, at in zip(self.shapes, self._orders(now)))
        lanes: list[tuple[int, Strips | None]] = [
            (d, None) for d in order[:-1] if is_narrow and fill(dims[d]) >= _FULL_ENOUGH / 2
        ]
        if (strips := self._fullest_strips) and not self._strips(now):
            lanes.append((self.loops[0].index(strips.batch), strips))
        return [
            found
            for lane, strips in [(order[-1], self._strips(now)), *lanes]
            for row in order
            if row != lane and dims[row] > 1
            for found in self._around(now, 0, (*(d for d in order if d not in (row, lane)), row, lane), strips)
        ]

    def _prices_in(self, strips: Strips | None) -> WindowPrices:
        op, sizes, shapes = self.op, [*self.nest.sizes], [*self.op.shapes]
        if (key := (op.name, *op.fields.items(), *shapes, op.shape, strips)) in self._known:
            return self._known[key]
        for array, loops in enumerate(self.loops[:_RESULT]):
            if strips and strips.loop in loops:
                dims, d = [*shapes[array].dims], loops.index(strips.loop)
                dims[d] -= self.shapes[array].dims[d] // strips.parts * (strips.parts - 1)
                dims[loops.index(strips.batch)] *= strips.parts
                shapes[array] = shapes[array].with_dims(dims)
        if strips:
            sizes[strips.loop] //= strips.parts
            sizes[strips.batch] *= strips.parts
        return self._known.setdefault(key, WindowPrices(op, sizes, shapes, self.chip))

    def _by_unit(self, arrangement: Arrangement) -> tuple[float, float]:
        lhs, rhs, (*rows, lane) = self._orders(arrangement)
        return self._prices(self._strips(arrangement)).by_unit(lhs[-1], rhs[-1], rows[-1] if rows else None, lane)

    def _reading(self, image: Shape, order: Dims, strips: Strips | None) -> float:
        """Prices the shifts of the padding and of the taps, and the halo between strips."""
        low, high, cycles = self.padding.low, self.padding.high, 0.0
        ordered = image.with_dims(image.dims[d] for d in order)
        if len(order) > 1:
            rows = self.nest.maps[0][order[-2]]
            rows = Affine(-low[order[-2]], tuple(term for term in rows.terms if self.nest.sizes[term[0]] > 1))
            lanes = Affine.of(0) - low[order[-1]]
            cycles += displaced(ordered, rows if rows.terms else None, lanes, self.chip)
        if strips and (halo := sum(max(x[self.loops[0].index(strips.loop)], 0) for x in (low, high))):
            cycles += exchanging_halo(ordered, halo / image.dims[self.loops[0].index(strips.loop)], self.chip)
        return cycles

    def cycles(self, arrangement: Arrangement) -> float:
        return self._cycles(arrangement)

    def _price(self, arrangement: Arrangement) -> float:
        order, _, result = self._orders(arrangement)
        prices = self._prices(strips := self._strips(arrangement))
        image = prices.shapes[0].with_dtype(self.shapes[0].dtype)
        cycles = min(self._by_unit(arrangement)) + self._reading(image, order, strips)
        return cycles / self.target.cores + self.storing(tuple(prices.sizes[d] for d in result))

    def rebuilt(self, op: xla.Op, arrangement: Arrangement, operands: list[Tensor], choices: list[int]) -> list[Tensor]:
        (left, right, result), strips = self._orders(arrangement), self._strips(arrangement)
        on_matrix_unit, on_vector_unit = self._by_unit(arrangement)
        is_stencil = on_vector_unit < on_matrix_unit
        lhs = self.padding.applied(operands[0].astype(F32) if is_stencil else operands[0], left)
        if strips and self.padding.fill is not None:
            d, across = (self.loops[0].index(loop) for loop in strips[:2])
            if max(self.padding.low[d], self.padding.high[d]) > 0:
                self._halo = StripHalo(lhs, left.index(d), left.index(across), self.nest.sizes[strips.batch])
        old, sizes = WindowProduct.of(self.op, lhs, operands[1]), self._prices(strips).sizes
        labels = tuple(old.lhs_labels[d] for d in left), tuple(old.rhs_labels[d] for d in right)
        new = old._replace(lhs_labels=labels[0], rhs_labels=labels[1], result={d: sizes[d] for d in result})
        return [new.on_vector_unit() if is_stencil else new.on_matrix_unit()]

    def finish(self) -> None:
        if self._halo:
            self._halo.exchange()
