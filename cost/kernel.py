"""The plan of a fusion with given tile sizes, from its boxes alone. A search for tiles builds no kernel."""

import math
from collections.abc import Container, Iterator, Sequence

from xdsl.ir import SSAValue

from ..analysis.takes import taken_bytes
from ..analysis.tiles.demand import Demand
from ..analysis.tiles.halos import in_panels
from ..analysis.tiles.live_steps import live_ranges, live_steps, never_skipped, stepwise_roots
from ..analysis.tiles.space import Space
from ..analysis.vmem import block_bytes, registers, words_bytes
from ..dialects import tpu, xla
from ..dialects.tpu import Box
from ..dialects.tpu.box import box_sizes
from ..targets.layout import rows_per_word
from . import rates
from .plan import KernelPlan, WindowPlan, steps_per_core
from .stages import Stages
from .step import Block, BlockStore, StepModel, Work


def windows(demand: Demand) -> Iterator[tuple[SSAValue, Box, str]]:
    """Each window's array, box and mode."""
    space = demand.space
    for value in space.inputs:
        if not tpu.is_scalar(xla.shape_of(value)):
            yield from ((value, box, "read") for box in demand.fetched[value])
    for root in space.roots:
        array = space.update.result if isinstance(space.update, xla.DynamicUpdateSliceOp) else root
        yield array, demand.output_box(root), "write"


def _registers_moved(demand: Demand) -> Iterator[float]:
    """Counts for each box that is fetched in whole panels the registers whose lanes a step then has to move."""
    for value in demand.space.inputs:
        for box in demand.boxes.get(value, ()):
            if in_panels(value, box)[-1:] != box[-1:]:
                yield registers(box_sizes(box)) * abs(box[-1].step) / rows_per_word(xla.shape_of(value))


def _loops_of(box: Box) -> set[int]:
    """The loops that move the box."""
    return {index.place for span in box for index, _ in span.start.terms if not index.is_dynamic}


def period_of(moving: Container[int], grid: Sequence[int], order: Sequence[int]) -> int:
    """Returns the number of consecutive steps for which a box stays where it is, if these loops move it."""
    period = 1
    for loop in reversed(order):
        if loop in moving and grid[loop] > 1:
            break
        period *= grid[loop]
    return period


def orders_of(space: Space, grid: Sequence[int]) -> list[tuple[int, ...]]:
    """Lists the orders that the loops may have, outermost first. Without a split sum, any can be the innermost."""
    parallel, natural = len(space.dims), tuple(range(len(grid)))
    if space.order or math.prod(grid[parallel:]) > 1:
        return [space.order or natural]
    cut = [loop for loop in range(parallel) if grid[loop] > 1]
    return [natural, *[(*natural[:a], *natural[a + 1 : parallel], a, *natural[parallel:]) for a in cut[:-1]]]


def best_order(demand: Demand) -> tuple[int, ...]:
    """Orders the loops for the least traffic. A window that stays put is fetched only once."""
    if len(orders := orders_of(demand.space, grid := demand.grid)) == 1:
        return orders[0]
    sizes = [(block_bytes(xla.shape_of(x).with_dims(box_sizes(box))), _loops_of(box)) for x, box, _ in windows(demand)]
    return min(orders, key=lambda order: sum([size / period_of(loops, grid, order) for size, loops in sizes]))


class FusionModel:
    def __init__(self, space: Space, target: tpu.Target) -> None:
        self.space, self.target = space, target
        self.steps = StepModel(Stages(space.ops, space.roots), target.chip)
        self._changing: set[object] = set()
        """These ops are computed in every step, even for the same box."""
        for op in space.ops:
            if isinstance(op, xla.ContractionOp | xla.TakeOp) or any(x.owner in self._changing for x in op.operands):
                self._changing.add(op)

    def plan(self, demand: Demand) -> KernelPlan:
        grid, order, live = demand.grid, best_order(demand), live_steps(demand)
        shown = [
            WindowPlan.of(0, mode, tpu.layout_of(array), box, math.prod(grid), period_of(_loops_of(box), grid, order))
            for array, box, mode in windows(demand)
        ]
        forms = [(self._step(form, ()), float(used.mean())) for form, used in live_ranges(demand)]
        forms = forms or [(self._step(demand, order), 1) if live is None else (self._step(demand, ()), live.mean())]
        if live is not None and ((masks := never_skipped(self.space)) or stepwise_roots(self.space)):
            forms += [(self._step(demand, (), masks), 1 - live.mean())] if masks else []
            live = None  # every step still copies its windows
        work = Work(*map(sum, zip(*([cycles * float(share) for cycles in work] for (work, _), share in forms))))
        in_order = max([len(grid) - len(self.space.dims), *map(len, self.space.held_along.values())])
        steps = steps_per_core([grid[loop] for loop in order], len(grid) - in_order, self.target.cores)
        held = sum(words_bytes(box_sizes(box)) for op in self.space.crosswise for box in demand.boxes[op.result])
        taken = sum(taken_bytes(op, box_sizes(box)) for op, box, _ in demand.work if isinstance(op, xla.TakeOp))
        arena, gathered = max(size for (_, size), _ in forms), {0: taken * math.prod(grid)} if taken else {}
        return KernelPlan(self.target.chip, steps, shown, work, arena, held, live=live, gathered=gathered)

    def _step(self, demand: Demand, order: Sequence[int], only: Sequence[SSAValue] = ()) -> tuple[Work, int]:
        """Prices one step, or `only` these results. Given the grid's `order`, a value is kept while its box stays."""
        space, last = self.space, 1 / math.prod(demand.grid[len(self.space.dims) :])

        def period(value: SSAValue) -> int:
            is_kept = order and value.owner not in self._changing and value in demand.boxes
            return period_of(_loops_of(next(iter(demand.boxes[value]))), demand.grid, order) if is_kept else 1

        def runs(op: object, otherwise: float) -> float:
            is_held = op in space.held_along and op not in space.crosswise
            return 1 / math.prod(demand.grid[loop] for loop in space.held_along[op]) if is_held else otherwise

        blocks = [
            Block(
                op,
                box_sizes(box),
                [box_sizes(x or ()) for x in needed],
                box_sizes(tuple(demand.reduced_spans(op))) if op in space.nests else (),
                runs(op, last if op in space.epilogue else 1),
            )
            for op, box, needed in demand.work
        ]
        if isinstance(put := space.update, xla.PutOp):
            sizes = demand.tile[: len(space.dims)]
            blocks.insert(0, Block(put, (), [(), sizes, sizes[: put.shapes[2].rank]], (), 1))
        stores = [
            BlockStore(
                x,
                box_sizes(demand.root_box(x)),
                runs(x.owner, 1 if space.is_streamed(x) else last),
                xla.shape_of(x).dims,
            )
            for x in space.roots
        ]
        if only:
            ops = space.before(only)
            blocks = [block for block in blocks if block.op in ops]
            stores = [store for root, store in zip(space.roots, stores) if root in only]
        if demand.is_split:  # each step also updates the running sums
            sums = (
                block for block in blocks if block.op in space.final_sums and block.op not in self.steps.contractions
            )
            stores += [BlockStore(block.op.results[0], block.dims, 1, block.op) for block in sums]
        work, vmem_bytes = self.steps.price(blocks, stores, period, demand.is_split)
        moving = rates.transposing(self.target.chip, sum(_registers_moved(demand)))
        return work._replace(cross_lane=work.cross_lane + moving), vmem_bytes
