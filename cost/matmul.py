"""How a block's matmul is laid over the matrix units, and the cycles that it then takes, judged from shapes alone.

The code generator follows the plan that is chosen here, and tiling asks for its cycles."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache

from xdsl.ir import Operation

from ..dialects import xla
from ..support.shapes import BF16, Shape, ceil_div, round_up
from ..targets.chip import LANES, SUBLANES, Chip
from . import rates
from .accumulating import plan_accumulating
from .matmul_plan import WORTH_MORE_CODE, GroupCut, Product, ProductPlan, Sharing, latch_cycles, tiles_deep
from .streaming import plan_streaming, queued_per_run

TRANSCENDENTAL = (xla.ExponentialOp, xla.Exp2Op, xla.LogOp, xla.Log2Op, xla.TanhOp, xla.RsqrtOp, xla.ReciprocalOp)
_CYCLES_FOR_PARTS_OF_ROWS = 2
"""A step that does not finish its rows loads and stores a register of partial results for each 8 of them."""


def vector_cycles(ops: Iterable[Operation], chip: Chip) -> float:
    """Returns the cycles that some elementwise ops take for one register."""
    ops = list(ops)
    transcendental = sum(isinstance(op, TRANSCENDENTAL) for op in ops)
    return max(rates.vector(chip, sum(map(_instructions, ops))), chip.eup_cycles * transcendental)


def _instructions(op: Operation) -> int:
    if isinstance(op, xla.ConvertOp):
        return op.shape.kind == "f" and op.shapes[0].kind in "iu"
    return 2 if isinstance(op, xla.UnpackOp) else isinstance(op, xla.ElementwiseOp)


def transposing_cycles(shape: Shape, old: int | None, new: int | None, chip: Chip) -> float:
    """Returns the cycles to put dimension `new` of a block on the lanes in place of `old`."""
    if old == new:
        return 0
    before, after = 1 if old is None else shape.dims[old], 1 if new is None else shape.dims[new]
    pushed = ceil_div(after, SUBLANES) * ceil_div(before, LANES)
    turned = ceil_div(before, SUBLANES) * ceil_div(after, LANES)
    each = max(pushed / chip.push_slots, rates.transposing(chip, turned) / (2 if shape.dtype == BF16 else 1))
    return chip.xlu_latency + shape.size // (before * after) * each


@lru_cache(maxsize=1 << 14)
def plan_product(product: Product, chip: Chip) -> ProductPlan:
    """The fastest way to share the units among batches, rows, columns and the depth.

    That decides which operands are stored, so it must not depend on where planning later puts the result.
    """
    planned = plan_accumulating if chip.mxu_accumulators else plan_streaming
    on_chip = product._replace(leaves_chip=False) if product.leaves_chip else product
    needed = product.likely_rows / product.rows[-1] if product.likely_rows else 1

    def likely_cycles(plan: ProductPlan) -> float:
        """A product that stops early still finishes its last group of rows, so short groups waste less."""
        cut = plan.cut
        share = min(max(needed + 0.5 / cut.rows[-1].trips, 1 / cut.rows[-1].trips), 1) if needed < 1 else 1
        is_long = cut.rows_per_tile * cut.together * SUBLANES > chip.mxu_side and not product.reduces_rows
        parts = (cut.steps - (cut.columns.trips == 1)) * cut.groups * cut.runs * cut.together
        cycles = plan.cycles + _CYCLES_FOR_PARTS_OF_ROWS * parts * product.reduces_rows
        return cycles * share / (WORTH_MORE_CODE if is_long else 1)

    found: list[tuple[float, int, ProductPlan]] = []
    for floor, place, sharing in sorted(_with_floors(product, chip)):
        if found and floor * min(needed, 1) > min(found)[0]:
            break
        plan = planned(on_chip, chip, GroupCut.of(product, chip, sharing))
        found.append((likely_cycles(plan), place, plan))
    *_, plan = min(found)
    return planned(product, chip, plan.cut) if product.leaves_chip else plan


def _with_floors(product: Product, chip: Chip) -> Iterator[tuple[float, int, Sharing]]:
    """Numbers the sharings, and gives each the cycles for which it holds the units. No plan can take fewer."""
    *outer, last = product.rows or (1,)
    rows, batches = math.prod(outer) * round_up(last, SUBLANES), math.prod(product.batches)
    columns, latch = ceil_div(product.columns, chip.mxu_side), latch_cycles(product, chip)
    steps, least_rows = tiles_deep(product, chip) / product.rate, SUBLANES * product.packed
    for place, sharing in enumerate(_sharings(product, chip)):
        across, down, deep, tile_rows = sharing
        tiles = steps / deep * ceil_div(columns, across) * ceil_div(batches, chip.mxus // (across * down * deep))
        latches = 1 if product.may_peel else ceil_div(rows, down * max(tile_rows, least_rows))
        yield tiles * max(rows / down / chip.mxu_rows_per_cycle, latches * latch), place, sharing


def _sharings(product: Product, chip: Chip) -> Iterator[Sharing]:
    """Accumulators hold whole tiles, and each has one unit's sums. A FIFO only limits the rows that are under way."""
    side, depths, lengths = chip.mxu_side, [1], [chip.mxu_side]
    if not chip.mxu_accumulators:
        together = min(product.packed, ceil_div((product.rows or (1,))[-1], SUBLANES))
        most = chip.mxu_fifo_registers // queued_per_run(product, together, chip) * together * SUBLANES
        depths = [deep for deep in range(1, chip.mxus + 1) if tiles_deep(product, chip) % deep == 0]
        lengths = [side, 2 * side] if product.may_store_sums else [SUBLANES << n for n in range(6)]
        lengths = sorted({min(n, most) for n in lengths})
    for deep in depths:
        units = chip.mxus // deep
        for across in range(units, 0, -1):
            yield from (Sharing(across, down, deep, n) for down in range(units // across, 0, -1) for n in lengths)
        for parts in (2, 4) if product.likely_rows else ():
            yield Sharing(units, 1, deep, min(side, lengths[-1]) // parts)
