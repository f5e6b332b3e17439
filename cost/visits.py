"""What the kernel of grouped dots costs. Group sizes are taken to be as random routing makes them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from xdsl.ir import SSAValue

from ..analysis.tiles.demand import Demand
from ..analysis.tiles.space import Space
from ..analysis.tiles.visits import VisitSpace, fusion_space
from ..analysis.vmem import words_bytes
from ..dialects import tpu, xla
from ..dialects.tpu.box import box_sizes
from ..support.shapes import ceil_div, round_up
from ..targets.chip import SUBLANES, VREG_BYTES
from .kernel import FusionModel, best_order, windows
from .plan import KernelPlan
from .step import Work

_FEWEST_ROWS, _MOST_ROWS = 512, 2048
"""A visit needs many rows, as fetching its group's weights takes as long as multiplying about 300."""
_REGISTERS_PER_ROW = 4
"""The VMEM that the smallest tile takes for each row, with a few windows and temporaries, in registers."""


def rows_per_visit(rows: int, mean: float, sums_rows: bool, target: tpu.Target) -> int:
    """Sizes a visit so that most groups need only one, if they have that many of the rows on average."""
    ample = mean + 4 * math.sqrt(mean) + SUBLANES
    each = math.ceil(ample / math.ceil(ample / _MOST_ROWS))
    wanted = round_up(each if sums_rows else max(each, _FEWEST_ROWS), target.chip.mxu_side)
    fitting = max(target.vmem_bytes // (_REGISTERS_PER_ROW * VREG_BYTES) // SUBLANES, 1) * SUBLANES
    return min(wanted, fitting, round_up(rows, 4 * SUBLANES))


def typical_visits(dot: xla.GroupedDotOp) -> tuple[list[int], int]:
    """Gives the table and the number of the visits if the rows that are used go to the groups at random."""
    sizes = np.random.default_rng(0).multinomial(dot.used, [1 / dot.groups] * dot.groups)
    bounds = [0, *sizes.cumsum().tolist(), *[dot.shapes[0].dims[0]] * (not dot.sums_rows)]
    visits = [
        (group, max(start, begin), min(start + dot.rows, end))
        for group, (begin, end) in enumerate(pairwise(bounds))
        for start in (range(begin - begin % SUBLANES, end, dot.rows) if begin < end else [end] * dot.sums_rows)
    ][: dot.most_visits]
    return np.pad(visits, [(0, dot.most_visits - len(visits)), (0, 0)]).T.ravel().tolist(), len(visits)


def fusion_model(fusion: xla.FusionOp, target: tpu.Target) -> FusionModel:
    return model_of(fusion_space(fusion), target)


def model_of(space: Space, target: tpu.Target) -> FusionModel:
    return VisitModel(space, target) if isinstance(space, VisitSpace) else FusionModel(space, target)


class VisitModel(FusionModel):
    def _step(self, demand: Demand, order: Sequence[int], only: Sequence[SSAValue] = ()) -> tuple[Work, int]:
        """Prices one step. A kernel with computed windows keeps no value from one step to the next."""
        return super()._step(demand, (), only)

    def plan(self, demand: Demand) -> KernelPlan:
        """Repeats the plan of one full visit for all of them, each with the rows that it has on average."""
        space, one, cores = demand.space, super().plan(demand), self.target.cores
        assert isinstance(space, VisitSpace)
        dot, tiles = space.dot, math.prod(demand.grid)
        visits = min(dot.groups, dot.used) * ceil_div(ceil_div(dot.used, dot.groups), dot.rows)
        fetched = dot.used / visits / dot.rows
        multiplied = min(fetched + self.target.chip.mxu_side / 2 / dot.rows, 1)
        shown = []
        for window, (array, _, _) in zip(one.windows, windows(demand)):
            has_rows = not {"rows", "pairs"}.isdisjoint(space.cuts[array])
            window = window._replace(positions=tiles, period=1) if dot.sums_rows else window
            size = round(window.granule_bytes * (fetched if has_rows else 1))
            shown.append(window._replace(positions=window.positions * visits, granule_bytes=size))
        sums = sum(words_bytes(box_sizes(box)) for op, box, _ in demand.work if op in space.final_sums)
        grid = [demand.grid[loop] for loop in best_order(demand) if demand.grid[loop] > 1]
        shared = (grid or [1])[0] if dot.sums_rows else visits
        return replace(
            one,
            steps=tiles * visits // shared * ceil_div(shared, cores),
            windows=shown,
            step=Work(one.step.matrix * multiplied, *one.step[1:]),
            fixed_bytes=one.fixed_bytes + sums * dot.sums_rows,
        )
