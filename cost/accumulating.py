"""Plans and prices a matmul on units with accumulators, which keep a group's sums until it is drained."""

import math
from collections.abc import Iterator

from ..support.shapes import ceil_div, round_up
from ..targets.chip import VREG_BYTES, Chip
from . import rates
from .matmul_plan import SLOTS_FILLED, WORTH_MORE_CODE, AccumulatingPlan, GroupCut, Product

MOST_STEPS_UNROLLED = 3
_STRAIGHT_SETS = {1: (2, 4), 2: (2, 3), 3: (2, 4)}
"""For each number of steps, the numbers of sets of accumulators after which the two sets of operands repeat too."""
_STEP_OVERHEAD, _SLICE_OVERHEAD = 16, 32
"""Cycles for the addresses, the branches and the latencies of one step's pushes, and of one slice of a drain."""
_LOOPING = 12
"""Cycles for the branches around a step in a loop over the steps."""
_DISPATCH = 30
"""Cycles for the branches that choose a slice and a set of accumulators at run time."""
_RAMP = 14
"""Cycles in which the vector slots are mostly empty, at the start and the end of a slice."""
_MARGIN = 1.25
"""A drain is cut as if it took so much longer, since a slice that overruns its step idles the units."""
_PRICE_OF_FORMS = 0.01
"""The share of time charged for slices whose size is no power of two, as fewer of them share their code."""


def plan_accumulating(product: Product, chip: Chip, cut: GroupCut) -> AccumulatingPlan:
    side, rows, groups, steps, (across, down, *_) = chip.mxu_side, cut.rows, cut.groups, cut.steps, cut.sharing
    hold, (left, right), deep = cut.holding(product, chip), cut.operands(product, chip), min(product.depth, side)
    # The last step of an unrolled depth computes only the rows of weights that are left.
    mean_depth = product.depth / ceil_div(product.depth, side) if steps <= MOST_STEPS_UNROLLED else deep
    left_words, right_words = left / product.per_push[0], right / product.per_push[1]
    push = _STEP_OVERHEAD + max(
        (left_words * across + right_words * down) / chip.push_slots,
        (left_words + right_words) / chip.load_slots,
        feeding := left * product.prologues[0] + right * product.prologues[1] * mean_depth / deep,
    )
    results = cut.results
    drain, step = results * max(product.epilogue, 1 / chip.pop_slots), max(hold, push)
    floor = rates.hbm(chip, results * VREG_BYTES / product.packed) * product.leaves_chip
    latency, operand_sets = hold + chip.mxu_latency, 2 if chip.tiles_per_mxu >= 5 else 1
    step = max(step, push + _LOOPING * (steps > MOST_STEPS_UNROLLED)) if operand_sets > 1 else hold + push

    pieces = cut.runs * across

    def made(accumulators: int, first: int, size: int, merged: bool, rolled: bool, cycles: float) -> AccumulatingPlan:
        slices = tuple(range(first, first + ceil_div(pieces, size))) if accumulators > 1 else ()
        return AccumulatingPlan(cut, accumulators, operand_sets, slices, size, merged, rolled, cycles)

    # A slice ends with the latency of a whole chain of the epilogue's ops, so a long epilogue is cut less.
    overhead = max(_SLICE_OVERHEAD, _STEP_OVERHEAD + product.epilogue * chip.vector_slots)
    alone = (steps - 1) * step + push + latency + drain + overhead

    def unrolled(accumulators: int, merged: bool) -> AccumulatingPlan:
        """Plans a short depth, in which each step has its own code for each set of accumulators."""
        latest, before = (accumulators - 1) * steps, 0 if merged else push
        first = min(max(math.ceil((latency - before) / step - merged / 2), 0), latest)
        room = max(latest - first + (first >= steps or accumulators > 2), 1)
        slack = step - (feeding if merged else push) - overhead
        wanted = math.ceil(_MARGIN * drain / slack) if 2 * slack >= overhead else room
        size = ceil_div(pieces, min(wanted, room, steps, pieces))
        count = ceil_div(pieces, size)
        busy = (feeding if merged else push) + drain / count + overhead
        wait = max(latency - before - first * max(step, busy * (steps == 1)), 0) / (1 if steps > 1 else first + 1)
        period = max(step, busy + wait) + (count - 1) * max(step, busy) + (steps - count) * step
        period = max(period, (alone - push) / accumulators)
        return made(accumulators, first, size, merged, False, alone + (count - 1) * overhead + (groups - 1) * period)

    def rolled(accumulators: int) -> Iterator[AccumulatingPlan]:
        """Plans a loop over the steps. With a third set of accumulators, no slice has to wait for the sums."""
        first = min(math.ceil(latency / step - 0.5), steps - 1) if accumulators == 2 else steps
        least, merged = ceil_div(pieces, steps - first % steps), operand_sets > 1
        for size in {least, *(min(1 << (least - 1).bit_length() + n, pieces) for n in range(4))}:
            popped, count = results * size / pieces, ceil_div(pieces, size)
            if popped > max(chip.vector_registers // 2, results / pieces):
                continue
            chain = chip.vector_latency * chip.vector_slots * product.epilogue
            computing = max(popped * product.epilogue + feeding + _RAMP, chain + _RAMP)
            busy = _DISPATCH + popped / chip.pop_slots + (max(computing, push) if merged else computing + push)
            period = count * max(step, busy) + (steps - count) * step + max(latency - (first + 0.5) * step, 0)
            tail = (accumulators - 1) * count * busy - (accumulators - 2) * (latency - hold)
            cycles = (groups - accumulators + 1) * period + (accumulators - 1) * steps * step + push + latency - step
            cycles += max(tail, count * busy)
            yield made(accumulators, first, size, merged, True, cycles * (1 + _PRICE_OF_FORMS * bool(size & size - 1)))

    def straight(accumulators: int) -> AccumulatingPlan:
        """Plans a short depth without branches, so that the end of each slice overlaps the start of the next."""
        size = ceil_div(pieces, min(steps, pieces))
        count, second = ceil_div(pieces, size), results * product.second_pass
        # A second pass is mostly transcendental, so about half of its cycles leave the vector slots to the drain.
        busy = max(max(drain + second / 2, second) + steps * feeding, steps * (push - _STEP_OVERHEAD))
        each = max(hold, busy / SLOTS_FILLED / steps)
        first = min(math.ceil(latency / each - 0.25), (accumulators - 1) * steps - count + 1)
        # The two passes must not be at the same set's turn, or they would have to keep their order in memory.
        behind = rows[-1].trips + (rows[-1].trips % accumulators == 0) if second else 0
        lag = 1 + (first + count - 1) // steps + behind
        cycles = round_up(groups + lag, accumulators) * steps * max(each, latency / (first + 0.25))
        return made(accumulators, first, size, True, False, cycles)._replace(straight=True, behind=behind)

    def peeled(accumulators: int) -> AccumulatingPlan:
        """Plans a straight loop whose ends overlap other products, so that only a latency is lost to filling it."""
        size = ceil_div(pieces, min(steps, pieces))
        # The pushes and the drain may keep different units busy.
        shortest = max(hold, drain / steps, push - _STEP_OVERHEAD)
        first = min(math.ceil(latency / shortest), (accumulators - 1) * steps - ceil_div(pieces, size) + 1)
        waiting = latency / (first + 0.25) * (groups > accumulators)
        each = _STEP_OVERHEAD + max(shortest, (drain / steps + feeding) / SLOTS_FILLED, waiting)
        plan = made(accumulators, first, size, True, False, latency + groups * steps * each)
        return plan._replace(straight=True, peeled=True)

    def is_worth(plan: AccumulatingPlan, least: float = 0) -> bool:
        return max(plan.cycles, least) < WORTH_MORE_CODE * best.cycles

    best = made(1, 0, pieces, False, False, groups * alone)
    most_sets = min(chip.tiles_per_mxu - 2 * operand_sets, chip.accumulator_tiles)
    counts = [n for n in _STRAIGHT_SETS.get(steps, ()) if n <= most_sets and operand_sets > 1]
    if counts and cut.is_peeled(product):
        return peeled(counts[-1])
    counts = [n for n in counts if n <= groups and product.may_overrun]
    if product.second_pass:
        return min(map(straight, counts), key=lambda plan: plan.cycles, default=best._replace(cycles=math.inf))
    plans = (plan for sets in range(2, min(most_sets, groups, 3) + 1) if steps > 1 for plan in rolled(sets))
    if is_worth(plan := min(plans, key=lambda plan: (plan.cycles, plan.pieces_per_slice), default=best)):
        best = plan
    for sets, merged in ((2, False), (2, True), (4, False), (4, True))[: 4 if steps == 1 else 2]:
        fits = groups > 1 and steps <= MOST_STEPS_UNROLLED and sets <= most_sets and operand_sets > merged
        if fits and is_worth(plan := unrolled(sets, merged), groups * floor * (sets > 2 or merged)):
            best = plan
    for plan in map(straight, counts):
        if is_worth(plan, groups * floor):
            best = plan
    return best
