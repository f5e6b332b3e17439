"""Plans and prices a matmul on units with a result FIFO, whose sums the vector unit adds up.

Every result of every step is popped. Those of units that share the depth are added in registers, and a group of several
steps keeps its partial sums there too if they are few, and otherwise in VMEM.
Its last step hands them to the epilogue."""

import math

from ..support.shapes import ceil_div, round_up
from ..targets.chip import LANES, SUBLANES, Chip
from .matmul_plan import SLOTS_FILLED, GroupCut, Product, StreamingPlan

_STEP_OVERHEAD = 24
"""Cycles for a step's branch and addresses, and for the latencies at its start and its end."""
_PRICE_OF_SLOTS = 0.03
"""The share of a step's issue time that is charged even if the units hide it. Slack absorbs what is not modelled."""
_SHARE_FOR_SUMS = 0.25
"""Partial sums stay in the vector registers if they take at most this share of them."""


def _issue_cycles(*slots: float) -> float:
    """The cycles of code that takes so many in each kind of slot."""
    return _STEP_OVERHEAD + max(slots) / SLOTS_FILLED


def _feeding(product: Product, chip: Chip, side: int, registers: int) -> tuple[float, float]:
    """The cycles of the vector slots and of the load slots for so many registers of one operand."""
    pushed, loaded = product.per_push[side], product.per_load[side]
    packing = registers / pushed / chip.vector_slots if loaded < pushed else 0
    return registers * product.prologues[side] + packing, registers / loaded / chip.load_slots


def queued_per_run(product: Product, together: int, chip: Chip) -> int:
    """Returns the most results that a packed run of rows leaves in a FIFO. Bytes may be padded to a whole register."""
    return round_up(together, 4 if product.per_push[0] == 4 else 1) * chip.mxu_side // LANES


def plan_streaming(product: Product, chip: Chip, cut: GroupCut) -> StreamingPlan:
    (across, down, deep, _), (left, right), results = cut.sharing, cut.operands(product, chip), cut.results
    streams, queued = deep * across * cut.runs, queued_per_run(product, cut.together, chip)
    row_work, row_loads = _feeding(product, chip, 0, left)
    weight_work, weight_loads = _feeding(product, chip, 1, right)
    weight_pushes = right * down / product.per_push[1] / chip.push_slots
    staging, peeled = _issue_cycles(weight_work, weight_loads, weight_pushes), cut.is_peeled(product)
    if latches_once := peeled and cut.steps == 1 and cut.differ_only_in_rows:
        weight_work = weight_loads = weight_pushes = 0
    pushes = weight_pushes + streams * ceil_div(cut.together, product.per_push[0]) / chip.push_slots
    pops = streams * queued / chip.pop_slots
    kept = results * (cut.steps > 1)
    stored = kept * (product.may_store_sums and kept > _SHARE_FOR_SUMS * chip.vector_registers)
    work = weight_work + row_work + (results * (deep - 1) + kept) / chip.vector_slots
    loads = weight_loads + row_loads + stored / chip.load_slots
    middle = _issue_cycles(work, loads, stored / chip.store_slots, pushes, pops)
    # A second pass is mostly transcendental, so about half of its cycles leave the vector slots to the drain.
    drain, second = results * product.epilogue, results * product.second_pass
    draining, ring = max(drain + second / 2, second), results * bool(second)
    last = _issue_cycles(work + draining, loads + ring / chip.load_slots, 1.5 * ring / chip.store_slots, pushes, pops)

    hold, total = cut.holding(product, chip, not latches_once), cut.groups * cut.steps
    latency = chip.mxu_latency + SUBLANES * cut.together / chip.mxu_rows_per_cycle / product.rate
    room = chip.mxu_fifo_registers // (cut.rows_per_tile * queued)
    # The pushes and the drain may keep different units busy, and a peeled step has no other time to lose.
    shortest = middle if cut.steps > 1 else max(work, draining, pops) if peeled else last
    lag = min(math.ceil(latency / max(hold, shortest)), room, total)
    last += chip.xlu_latency * (peeled and product.reduces_rows)
    step = max(hold, latency / lag * (lag < total))
    # What the units have queued hides the start of a long last step.
    hidden = min(chip.mxu_queue_cycles, max(step - middle, 0)) * (cut.steps > 1)
    issue = (cut.steps - 1) * middle + last
    period = (cut.steps - 1) * max(step, middle) + max(step, last - hidden) + _PRICE_OF_SLOTS * issue
    # The first steps only stream, and as many at the end only pop.
    streaming = _issue_cycles(weight_work + row_work, weight_loads + row_loads, pushes)
    cycles = staging + max(lag * max(hold, streaming), latency) + cut.groups * period
    if peeled:
        cycles -= min(lag, cut.groups) * max(max(step, last) - _issue_cycles(draining, pops), 0)
    if not stored and kept > max(chip.vector_registers // 2, queued):
        cycles = math.inf
    behind = cut.rows[-1].trips if second else 0
    if second:
        cycles += behind * (_STEP_OVERHEAD + second / SLOTS_FILLED) if product.may_overrun else math.inf
    return StreamingPlan(cut, lag, bool(stored), cycles, behind, peeled, latches_once)
