"""The roles of a contraction's operands and loops on the matrix units. Pricing and code generation both ask here."""

import math
from collections.abc import Sequence
from functools import partial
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
        self.dims = [{loop: nest.dim_of(loop, side) for loop in (None, *range(len(nest.sizes)))} for side in (0, 1)]
        """For each operand, the dimension that each loop moves along."""
        self.free = [[loop for loop in range(nest.kept) if self.dims[other][loop] is None] for other in (1, 0)]
        """For each operand, the loops of the result that move only that one."""
        self.kinds = tuple(
            sum(1 << side for side in (0, 1) if self.dims[side][loop] is not None) * (loop < nest.kept)
            for loop in range(len(nest.sizes))
        )
        """Whether each loop is summed (0), or moves only the first operand (1), only the second (2) or both (3)."""
        unsliding = (x.variables for x in nest.maps[0] if all(self.dims[1][n] is not None for n in x.variables))
        self._sliding = set(filter(nest.slides, range(len(nest.sizes))))
        self.depths = [loop for loop in nest.reduced if loop not in self._sliding]
        self.depths += [max(loops) for loops in unsliding if len(loops) > 1]
        """The summed loops that are no window's taps. The features of a group count as such."""
        self.types = OperandTypes.of(op, chip)
        self.rate = matmul_rate(chip, self.types.instruction) or 1
        self.may_copy = op.passes == 1 and self.types.pushed == (BF16, BF16)
        """Whether the operands may go through the copies of `feeds.py`, which hold only what one bf16 pass reads."""
        self.dtypes = [F32 if isinstance(x.owner, xla.ContractionOp) else xla.shape_of(x).dtype for x in op.operands]
        self._per_push = [registers_per_push(pushed) for pushed in self.types.pushed]
        is_wide = [(given, pushed) == (F32, BF16) for given, pushed in zip(self.dtypes, self.types.pushed)]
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
            shares_rows=bool(roles.batches) and all(n in self.free[rhs] for n in roles.batches if sizes[n] > 1),
        )

    def _axes(self, roles: Roles, operand: int) -> tuple[int | None, int | None]:
        """The loops on the sublanes and the lanes of the operand's pushes."""
        if operand == roles.lhs:
            return roles.row, roles.depth
        return (roles.column, roles.depth) if roles.transposed else (roles.depth, roles.column)

    def pushed_lane(self, roles: Roles, operand: int) -> int | None:
        """The dimension that the operand's pushes have on their lanes."""
        return self.dims[operand][self._axes(roles, operand)[1]]

    def feed(self, sizes: Sizes, roles: Roles, operand: int, block: OperandBlock, chip: Chip) -> Feed:
        axes = self._axes(roles, operand)
        if not roles.packed and axes[1] not in self._sliding:
            return Feed("direct", axes[1], self.dims[operand][axes[1]])
        loops = OperandLoops(self.nest, operand, sizes)
        packing = self.packing(sizes, roles.depth) if roles.packed else None
        return plan_feed(loops, block, self.dtypes[operand], axes, roles.depth, packing, chip)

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
        choice = RoleChoice(self, sizes, operands, chip)
        return choice.best(sublane, lane) if may_change else choice.natural(sublane, lane)[0]


class RoleChoice:
    """Prices the roles of a contraction with given blocks. `sublane` and `lane` are the axes wanted of its result."""

    def __init__(self, contraction: Contraction, sizes: Sizes, operands: Sequence[OperandBlock], chip: Chip) -> None:
        self.contraction, self.sizes, self.operands, self.chip = contraction, sizes, operands, chip
        self._result, self._full = (
            Shape(tuple(sizes[: contraction.nest.kept]), F32),
            rates.matrix(chip, 2 * math.prod(sizes)),
        )
        self._known: dict[Roles, tuple[Product, float, float]] = {}

    def natural(self, sublane: int | None, lane: int | None) -> list[Roles]:
        """Lists the roles that need no search, starting with those that give the wanted axes."""
        free, is_dot = self.contraction.free, isinstance(self.contraction.op, xla.DotOp)
        first = int(lane in free[0] and lane not in free[1] and (is_dot or self.contraction.may_copy))
        return [x for lhs in (first, 1 - first)[: 1 + is_dot] for x in self._streaming(lhs, sublane, lane)]

    def best(self, sublane: int | None, lane: int | None) -> Roles:
        best, *others = self.natural(sublane, lane)
        contraction, at_least = self.contraction, partial(self._at_least, lane=lane)
        summed = [loop for loop in contraction.nest.reduced if self.sizes[loop] > 1]
        has_choices = contraction.may_copy and (not isinstance(contraction.op, xla.DotOp) or len(summed) > 1)
        if has_choices and at_least(best) * _FULL_ENOUGH > self._full:
            others += sorted(self._unusual(summed, sublane, lane), key=at_least)[:_MOST_PLANNED]
        least, full = _WORTH_CHANGING * self.cycles(best, lane) if others else 0, self._full / contraction.rate
        for roles in others:
            may_win = full < least and full + self._prepared(roles)[1] < least
            if may_win and (cycles := self.cycles(roles, lane)) < least:
                best, least = roles, cycles
        return best

    def cycles(self, roles: Roles, lane: int | None) -> float:
        """Prices one pass, with the copies before and after it."""
        product, copying, _ = self._prepared(roles)
        return plan_product(product, self.chip).cycles + copying + self._turning(roles, lane)

    def _at_least(self, roles: Roles, lane: int | None) -> float:
        _, copying, holding = self._prepared(roles)
        return holding + copying + self._turning(roles, lane)

    def _turning(self, roles: Roles, lane: int | None) -> float:
        return 0 if lane is None else transposing_cycles(self._result, roles.column, lane, self.chip)

    def _prepared(self, roles: Roles) -> tuple[Product, float, float]:
        """Gives the product, the cycles of its operands' copies, and roughly its own."""
        if roles not in self._known:
            contraction, copying, prologues = self.contraction, 0, [0.0, 0.0]
            for number, x in enumerate(self.operands):
                feed = contraction.feed(self.sizes, roles, number, x, self.chip)
                shape = Shape(tuple(x.dims), contraction.dtypes[number])
                copying += (transposing_cycles(shape, x.lane, feed.lane, self.chip) + feed.cycles) / x.period
                prologues[number != roles.lhs] = feed.selecting if feed.cycles else x.cycles
            product = contraction.product(self.sizes, roles, (prologues[0], prologues[1]))
            self._known[roles] = product, copying, _holding(product, self.chip)
        return self._known[roles]

    def _streaming(self, lhs: int, sublane: int | None, lane: int | None, depth: int | None = None) -> list[Roles]:
        """Lists the roles that stream this operand, with the given loops as far as those can have their parts."""
        contraction, sizes, rhs = self.contraction, self.sizes, 1 - lhs
        rows, columns, dims = contraction.free[lhs], contraction.free[rhs], contraction.dims
        column = lane if lane in columns else widest(columns, sizes, LANES)
        if depth is None:
            natural = [n for n in contraction.depths if dims[lhs][n] == self.operands[lhs].lane and sizes[n] >= LANES]
            depth = max(natural or contraction.depths, key=lambda loop: (sizes[loop], loop))
        row = sublane if sublane in rows else widest(rows, sizes)
        outer_rows = tuple([loop for loop in rows if loop != row])
        batches = [loop for loop in range(contraction.nest.kept) if loop not in rows and loop != column]
        if set(batches).issubset(columns):  # the units then go along the longest, which leaves the fewest idle
            batches.sort(key=sizes.__getitem__)
        comes_turned = self.operands[rhs].lane is not None and dims[rhs][depth] == self.operands[rhs].lane
        ways = [True] if column is None else [True, False] if comes_turned else [False]
        return [Roles(lhs, row, column, depth, transposed, outer_rows, tuple(batches)) for transposed in ways]

    def _unusual(self, summed: list[int], sublane: int | None, lane: int | None) -> dict[Roles, None]:
        """Lists roles with any depth, with the columns that an operand comes with, and with packed taps."""
        free, dims, sizes, found = self.contraction.free, self.contraction.dims, self.sizes, list[Roles]()
        for lhs, depth in product((0, 1), summed or [None]):
            given = [n for n in free[1 - lhs] if dims[1 - lhs][n] == self.operands[1 - lhs].lane and sizes[n] > 1]
            for column in dict.fromkeys((lane, *given)):
                found += self._streaming(lhs, sublane, column, depth)
        found += [Roles(*x[:-1], self.chip.mxu_side) for x in found if summed and sizes[x.depth] <= LANES]
        return dict.fromkeys(found)


def _holding(product: Product, chip: Chip) -> float:
    """Roughly how long the units are held or wait for their pushes. It is far quicker to find than a plan."""
    *outer, last = product.rows
    rows, side = math.prod(outer) * round_up(last, SUBLANES), chip.mxu_side
    tiles = math.prod(product.batches) * product.taps * ceil_div(product.depth, side) * ceil_div(product.columns, side)
    latching = chip.mxu_latch_cycles * (1 + product.transposed) * ceil_div(rows, side)
    pushing = rows / SUBLANES * ceil_div(min(product.depth, side), LANES) * product.prologues[0]
    return tiles * max(max(rows / chip.mxu_rows_per_cycle, latching) / chip.mxus / product.rate, pushing)
