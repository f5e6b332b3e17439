"""A second pass over a matmul's results, which follows the drain. `cost/second_pass.py` finds and prices it."""

from collections.abc import Callable
from itertools import chain, count

from ...analysis.kernel_effects import OBSERVERS
from ...cost.matmul import vector_cycles
from ...cost.matmul_plan import AccumulatingPlan
from ...cost.product import Contraction
from ...cost.second_pass import SecondPass, cycles_saved, second_pass_after
from ...dialects import xla
from ...support.affine import Affine
from ...support.shapes import F32, Shape
from ...targets.chip import LANES, SUBLANES
from .arrays import Spot
from .cones import dependents, elementwise_cone, evaluate_through, pending_ops, users_of
from .emitter import Word
from .epilogue import Epilogue, choose_roles, cone_after
from .matmul import Matmul
from .relabelling import relabelled
from .riding_reductions import ColumnReduction


def add_second_pass(matmul: Matmul, first: Epilogue) -> list[Epilogue]:
    """Gives the matmul a second pass, if one can follow a reduction of its drain and that saves time."""
    body, product, chip = first.body, first.product, first.body.e.chip
    for reduction in () if first.targets else first.of_columns:
        if (found := second_pass_after(reduction.op, body.stages.ops)) is None:
            continue
        value, known = found.dot.operands[found.operand], (product.dot, product.op, reduction.op, *found.spreads)
        pending = pending_ops(body, [value])
        waiting = [op for op in dependents(pending, [product.dot]) if not isinstance(op, xla.ElementwiseOp)]
        if any(op not in known for op in waiting) or any(isinstance(op, OBSERVERS) for op in pending):
            continue
        roles = choose_roles(body, found.dot, None, found.dot.shape.rank - 1)
        side, contraction = int(found.operand != roles.lhs), Contraction(found.dot, chip)
        cycles = vector_cycles(cone_after(body, [value], first.needed), chip)
        later = contraction.product(contraction.nest.sizes, roles)._replace(
            prologues=(0, cycles) if side else (cycles, 0)
        )
        if cycles_saved(matmul.product, later, side, chip) > 0:
            matmul.plan_for(matmul.product._replace(second_pass=cycles))
            matmul.follower = follower = _FollowingPass(matmul, first, reduction, found)
            first.goes_by_columns = follower.goes_by_columns = True
            return [follower]
    return []


class _FollowingPass(Epilogue):
    """Computes a later dot's operand from what the drain has computed, and from the results of its reduction.

    The drain hands its values over in a ring of a few groups. Each set of accumulators has its own part of the ring,
    so the scheduler can tell that the two passes never meet in one step."""

    def __init__(self, matmul: Matmul, first: Epilogue, reduction: ColumnReduction, found: SecondPass) -> None:
        body, product, value, plan = first.body, first.product, found.dot.operands[found.operand], matmul.plan
        given = [*first.needed, *found.spreads]
        users = users_of(dependents(cone_after(body, [value], given), given))
        beside = [op for op in users if isinstance(op, xla.ReduceOp) and op.parent is product.dot.parent]
        super().__init__(body, product, [value], list(filter(product.carries, beside)), given)
        self._first, self._reduction, self._spreads = first, reduction, found.spreads
        self._handed = [op.result for op in first.needed if not self.done.isdisjoint(users_of([op]))]
        first.needed = [op for op in first.needed if not (first.done | self.done).issuperset(users_of([op]))]
        pieces, slices, sets = matmul.cut.runs * matmul.cut.sharing.across, 1, 1
        if isinstance(plan, AccumulatingPlan):
            pieces, slices, sets = plan.pieces_per_slice, len(plan.slices), plan.accumulators
        registers = len(self._handed) * pieces * matmul.product.packed * body.e.chip.mxu_side // LANES
        dims = 1 << (plan.behind // sets).bit_length(), slices, registers * SUBLANES, LANES
        self._ring = [body.temporary(Shape(dims, F32), 3, 2) for _ in range(sets)]

    def seek(self, number: Affine, part: int) -> None:
        e, slots = self.body.e, self._ring[0].shape.dims[0]
        turn = number.constant % len(self._ring)
        lap = (number - turn) // len(self._ring)
        slot = e.between(e.pure("sand", e.word(lap), slots - 1), 0, slots - 1) if slots > 1 else Affine()
        self._array = self._ring[turn]
        self._places = (Spot((slot, Affine(part), Affine(row), Affine()), 2, 3) for row in count(0, SUBLANES))

    def hand_over(self, runs: list[list[Spot]]) -> None:
        for spot in map(self.product.spot, chain(*runs)):
            for value in self._handed:
                word = evaluate_through(self.body, self._first.stored, value, spot)
                self._array.store(self.body.e, next(self._places), [word])

    def follow(self, runs: list[list[Spot]], is_new: Callable[[], Affine], is_real: Affine) -> None:
        e, runs = self.body.e, [list(map(self.product.spot, run)) for run in runs]
        for spot in chain(*runs):
            for value in self._handed:
                e.remember((value, spot), self._array.load(e, next(self._places)))
            for spread in self._spreads:
                e.remember((spread.result, spot), self._spread(spread, spot))
        self.serve(runs, is_new, is_real)

    def _spread(self, op: xla.BroadcastOp, spot: Spot) -> Word:
        body, result, column = self.body, self._reduction.op.result, relabelled(self.body.e, op, spot)
        assert column is not None
        if (word := body.e.recall((op.operand, column))) is not None:
            return word
        body.e.remember((result, column), self._reduction.result_so_far(spot))
        between = dependents(elementwise_cone(body, op.operands), [self._reduction.op])
        return evaluate_through(body, between, op.operand, column)
