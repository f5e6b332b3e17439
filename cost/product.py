"""The roles of a contraction's operands and loops on the matrix units. Pricing and code generation both ask here."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

from ..analysis.index_maps import loop_nest
from ..analysis.vmem import widest
from ..dialects import xla
from ..support.shapes import BF16, F32, Shape, ceil_div, round_up
from ..targets.chip import LANES, SUBLANES, Chip
from ..targets.operand_types import matmul_rate, registers_per_push
from . import rates
from .feeds import Feed, OperandBlock, OperandLoops, Packing, Sizes, plan_feed
from .matmul import plan_product, transposing_cycles
from .matmul_plan import Product
from .operand_types import OperandTypes

_WORTH_CHANGING = 0.9
"""Other roles than the wanted ones must take at most this share of the time, as less can ride along with them."""
_FULL_ENOUGH = 0.8
"""If the wanted roles keep this share of the matrix units busy with useful work, no search for others pays."""
_MOST_PLANNED = 2
"""Only this many of the most promising roles are planned in full."""


class Roles(NamedTuple):
    """How a contraction maps onto the matrix unit. The numbers other than `lhs` name loops of the nest."""

    lhs: int
    """The operand whose rows are streamed."""
    row: int | None
    column: int | None
    depth: int
    transposed: bool
    """Whether the weights are pushed with the depth on their lanes, and are turned as they are latched."""
    outer_rows: tuple[int, ...]
    batches: tuple[int, ...]
    """The result's other loops."""
    packed: int = 0
    """The depth of a step if it holds several taps side by side, and otherwise 0."""


class Contraction:
    """What is true of a dot or a convolution for any sizes of its loops. An outer product gets a depth of 1."""

    def __init__(self, op: xla.ContractionOp, chip: Chip) -> None:
        self.op, nest = op, loop_nest(op)
        self.nest = nest = nest if nest.reduced else nest._replace(sizes=(*nest.sizes, 1))
        self._dims = [{loop: nest.dim_of(loop, side) for loop in (None, *range(len(nest.sizes)))} for side in (0, 1)]
        self._free = [[loop for loop in range(nest.kept) if self._dims[other][loop] is None] for other in (1, 0)]
        self.kinds = tuple(
            sum(1 << side for side in (0, 1) if self._dims[side][loop] is not None) * (loop < nest.kept)
            for loop in range(len(nest.sizes))
        )
        """Whether each loop is summed (0), or moves only the first operand (1), only the second (2) or both (3)."""
        unsliding = (x.variables for x in nest.maps[0] if all(self._dims[1][n] is not None for n in x.variables))
        self._sliding = set(filter(nest.slides, range(len(nest.sizes))))
        self._depths = [loop for loop in nest.reduced if loop not in self._sliding]
        self._depths += [max(loops) for loops in unsliding if len(loops) > 1]
        """The summed loops that are no window's taps. The features of a group count as such."""
        self.types = OperandTypes.of(op, chip)
        self.rate = matmul_rate(chip, self.types.instruction) or 1
        self._may_copy = op.passes == 1 and self.types.pushed == (BF16, BF16)
        """Whether the operands may go through the copies of `feeds.py`, which hold only what one bf16 pass reads."""
        self._types = [F32 if isinstance(x.owner, xla.ContractionOp) else xla.shape_of(x).dtype for x in op.operands]
        self._per_push = [registers_per_push(pushed) for pushed in self.types.pushed]
        is_wide = [(given, pushed) == (F32, BF16) for given, pushed in zip(self._types, self.types.pushed)]
        self._per_load = [1 if wide else count for wide, count in zip(is_wide, self._per_push)]

    def packing(self, sizes: Sizes, depth: int) -> Packing:
        return Packing.of(sizes[self.nest.kept :], sizes[depth])

    def product(self, sizes: Sizes, roles: Roles, prologues: tuple[float, float] = (0, 0)) -> Product:
        rows, columns = [1 if loop is None else sizes[loop] for loop in (roles.row, roles.column)]
        depth, taps = sizes[roles.depth], math.prod(sizes[self.nest.kept :]) // sizes[roles.depth]
        if roles.packed:
            total = self.packing(sizes, roles.depth).depth
            depth, taps = min(total, roles.packed), ceil_div(total, roles.packed)
        lhs, rhs = roles.lhs, 1 - roles.lhs
        return Product(
            (*[sizes[loop] for loop in roles.outer_rows], rows),
            depth,
            columns,
            tuple([sizes[loop] for loop in roles.batches]),
            taps,
            roles.transposed,
            self.rate,
            (self._per_push[lhs], self._per_push[rhs]),
            (self._per_load[lhs], self._per_load[rhs]),
            prologues,
            shares_rows=bool(roles.batches) and all(n in self._free[rhs] for n in roles.batches if sizes[n] > 1),
        )

    def _axes(self, roles: Roles, operand: int) -> tuple[int | None, int | None]:
        """The loops on the sublanes and the lanes of the operand's pushes."""
        if operand == roles.lhs:
            return roles.row, roles.depth
        return (roles.column, roles.depth) if roles.transposed else (roles.depth, roles.column)

    def pushed_lane(self, roles: Roles, operand: int) -> int | None:
        """The dimension that the operand's pushes have on their lanes."""
        return self._dims[operand][self._axes(roles, operand)[1]]

    def feed(self, sizes: Sizes, roles: Roles, operand: int, block: OperandBlock, chip: Chip) -> Feed:
        axes = self._axes(roles, operand)
        if not roles.packed and axes[1] not in self._sliding:
            return Feed("direct", axes[1], self._dims[operand][axes[1]])
        loops = OperandLoops(self.nest, operand, sizes)
        packing = self.packing(sizes, roles.depth) if roles.packed else None
        return plan_feed(loops, block, self._types[operand], axes, roles.depth, packing, chip)

    def roles(
        self,
        sizes: Sizes,
        operands: Sequence[OperandBlock],
        sublane: int | None,
        lane: int | None,
        chip: Chip,
        may_change: bool = True,
    ) -> Roles:
        """Gives the result the wanted axes, unless other roles are faster even with the copies that they need."""
        return self._choice(sizes, operands, sublane, lane, chip, may_change)[0]

    def cycles(
        self, sizes: Sizes, operands: Sequence[OperandBlock], sublane: int | None, lane: int | None, chip: Chip
    ) -> float:
        """Prices one pass with the best roles, and with the copies that they need."""
        roles, price = self._choice(sizes, operands, sublane, lane, chip)
        return price(roles)

    def _choice(
        self,
        sizes: Sizes,
        operands: Sequence[OperandBlock],
        sublane: int | None,
        lane: int | None,
        chip: Chip,
        may_change: bool = True,
    ) -> tuple[Roles, Callable[[Roles], float]]:
        kept, is_dot = self.nest.kept, isinstance(self.op, xla.DotOp)

        def streaming(lhs: int, column: int | None = None, depth: int | None = None) -> list[Roles]:
            rows, columns = self._free[lhs], self._free[1 - lhs]
            if column is None:
                column = lane if lane in columns else widest(columns, sizes, LANES)
            if depth is None:
                natural = [n for n in self._depths if self._dims[lhs][n] == operands[lhs].lane and sizes[n] >= LANES]
                depth = max(natural or self._depths, key=lambda loop: (sizes[loop], loop))
            row = sublane if sublane in rows else widest(rows, sizes)
            outer_rows = tuple(loop for loop in rows if loop != row)
            batches = tuple(loop for loop in range(kept) if loop not in (*rows, column))
            if set(batches) <= set(columns):  # the units then go along the longest, which leaves the fewest idle
                batches = tuple(sorted(batches, key=sizes.__getitem__))
            comes_turned = operands[1 - lhs].lane is not None and self._dims[1 - lhs][depth] == operands[1 - lhs].lane
            ways = [True] if column is None else [True, False] if comes_turned else [False]
            return [Roles(lhs, row, column, depth, transposed, outer_rows, batches) for transposed in ways]

        known: dict[Roles, tuple[Product, float]] = {}

        def prepared(roles: Roles) -> tuple[Product, float]:
            """Gives the product, and the cycles of the copies before and after it."""
            if roles in known:
                return known[roles]
            result, prologues = Shape(tuple(sizes[:kept]), F32), [0.0, 0.0]
            total = 0 if lane is None else transposing_cycles(result, roles.column, lane, chip)
            for number, x in enumerate(operands):
                shape, feed = Shape(tuple(x.dims), self._types[number]), self.feed(sizes, roles, number, x, chip)
                total += (transposing_cycles(shape, x.lane, feed.lane, chip) + feed.cycles) / x.period
                prologues[number != roles.lhs] = feed.selecting if feed.cycles else x.cycles
            return known.setdefault(roles, (self.product(sizes, roles, (prologues[0], prologues[1])), total))

        def cycles(roles: Roles) -> float:
            return plan_product(prepared(roles)[0], chip).cycles + prepared(roles)[1]

        def at_least(roles: Roles) -> float:
            return _holding(prepared(roles)[0], chip) + prepared(roles)[1]

        first = int(lane in self._free[0] and lane not in self._free[1] and (is_dot or self._may_copy))
        wanted, *others = streaming(first) + (streaming(1 - first) if is_dot else [])
        if not may_change:
            return wanted, cycles
        summed = [loop for loop in self.nest.reduced if sizes[loop] > 1]
        has_choices = self._may_copy and (not is_dot or len(summed) > 1)
        if has_choices and at_least(wanted) * _FULL_ENOUGH > rates.matrix(chip, 2 * math.prod(sizes)):
            found: list[Roles] = []
            for lhs, depth in product((0, 1), summed or [None]):
                natural = [n for n in self._free[1 - lhs] if self._dims[1 - lhs][n] == operands[1 - lhs].lane]
                for column in (None, *(n for n in natural if sizes[n] > 1)):
                    found += streaming(lhs, column, depth)
            found += [x._replace(packed=chip.mxu_side) for x in found if summed and sizes[x.depth] <= LANES]
            others += sorted(dict.fromkeys(found), key=at_least)[:_MOST_PLANNED]
        best, full = wanted, rates.matrix(chip, 2 * math.prod(sizes)) / self.rate
        least = _WORTH_CHANGING * cycles(wanted) if others else 0
        for roles in others:
            if full < least and full + prepared(roles)[1] < least and (found_cycles := cycles(roles)) < least:
                best, least = roles, found_cycles
        return best, cycles


def _holding(product: Product, chip: Chip) -> float:
    """Roughly how long the units are held or wait for their pushes. It is far quicker to find than a plan."""
    *outer, last = product.rows
    rows, side = math.prod(outer) * round_up(last, SUBLANES), chip.mxu_side
    tiles = math.prod(product.batches) * product.taps * ceil_div(product.depth, side) * ceil_div(product.columns, side)
    latching = chip.mxu_latch_cycles * (1 + product.transposed) * ceil_div(rows, side)
    pushing = rows / SUBLANES * ceil_div(min(product.depth, side), LANES) * product.prologues[0]
    return tiles * max(max(rows / chip.mxu_rows_per_cycle, latching) / chip.mxus / product.rate, pushing)
