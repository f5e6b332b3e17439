"""Work on one panel for each row of a product, which the drain does as soon as the row is complete.

An online softmax has two such pieces: the new maximum after its first product, and the update of its sums and maxima
beside its second. As sweeps of their own, they would leave the matrix units idle and need more stores.
"""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from ...analysis.kernel_effects import OBSERVERS
from ...analysis.legality import HEAVY
from ...cost.matmul_plan import AccumulatingPlan
from ...dialects import tpu, xla
from ...support.affine import Affine
from ...support.shapes import ceil_div
from ...targets.chip import LANES
from .arrays import Spot, VmemArray
from .body import Body
from .cones import dependents, evaluate_through, pending_ops
from .epilogue import Epilogue
from .matmul import Matmul
from .riding_reductions import RowReduction, store_if


class RowWork:
    def __init__(self, epilogue: Epilogue, served: Sequence[Operation]) -> None:
        """Finds the writes that may follow the served ones, and makes the matmul's plan allow for them."""
        self.body, self.epilogue = epilogue.body, epilogue
        self.writes: list[tpu.WriteOp] = self.body.stages.row_writes.get(served[0], []) if served else []
        self.popped: list[RowReduction] = []
        self.pushed: list[RowReduction] = []
        self.stored: dict[xla.Op, VmemArray] = {}
        self.targets: list[tuple[SSAValue, VmemArray]] = []
        if self.writes:
            panels = ceil_div(epilogue.product.op.shape.dims[-1], LANES)
            epilogue.cycles += len(self.writes) / self.body.e.chip.store_slots / panels
            epilogue.may_repeat, epilogue.reduces_rows = False, True

    def join(self, matmul: Matmul) -> None:
        """Takes on what it can, if the matmul pops each row at once."""
        product, plan = self.epilogue.product, matmul.plan
        splits_rows = isinstance(plan, AccumulatingPlan) and plan.pieces_per_slice % plan.cut.sharing.across
        is_plain = (product.op.shape.rank, product.row, product.column) == (2, 0, 1) and not matmul.follower
        if is_plain and plan.cut.columns.trips == 1 and not splits_rows:
            for reduction in list(self.epilogue.of_rows):
                self._take_user(reduction)
            self._take_writes([reduction for reduction in matmul.operands.of_rows if reduction.dim == 1])
            self.epilogue.after_rows = self._serve if self.targets else None

    def _take_user(self, reduction: RowReduction) -> None:
        body, user = self.body, self.body.stages.sole_users.get(reduction.op)
        if user is None or user not in body.stages.stored:
            return
        ops = [user, *body.take_stored_beside(user)] if _is_ready(body, [user.result], [reduction]) else []
        for op in ops:
            self.stored[op] = body.temporary(op.shape, 1, 0)
            self.targets.append((op.result, self.stored[op]))
        if ops:
            self.epilogue.of_rows.remove(reduction)
            self.popped.append(reduction)

    def _take_writes(self, pushed: Sequence[RowReduction]) -> None:
        body, values = self.body, [op.value for op in self.writes]
        after_sums = dependents(pending_ops(body, values), [reduction.op for reduction in pushed])
        if self.writes and _is_ready(body, values, pushed) and body.stages.stored.isdisjoint(after_sums):
            self.pushed = [reduction for reduction in pushed if reduction.op in after_sums]
            self.targets += [(op.value, body.refs[op.ref]) for op in self.writes]
            body.written.update(self.writes)

    def _serve(self, row: Sequence[Spot], is_real: Affine) -> None:
        body, e, top = self.body, self.body.e, (row[0].start[0], Affine())
        for reduction in self.popped:
            for spot in row:
                evaluate_through(body, self.epilogue.stored, reduction.op.inputs[0], spot)
            reduction.give(top[0], reduction.total([(spot, spot.start[1]) for spot in row]))
        for reduction in self.pushed:
            reduction.give(top[0], [reduction.partial.reload(e, Spot(top, 0, 1))])
        spots = [Spot.of(array.shape.dims, top, 0, 1) for _, array in self.targets]
        words = [evaluate_through(body, [*self.stored], value, spot) for (value, _), spot in zip(self.targets, spots)]
        for (_, array), spot, word in zip(self.targets, spots, words):
            store_if(e, array, is_real, spot, [word])

    def finish(self) -> None:
        for op, array in self.stored.items():
            self.body.keep(op.result, array)
        for reduction in self.popped:  # its only user is stored, so nothing will load this
            self.body.keep(reduction.op.result, reduction.partial)


def _is_ready(body: Body, values: Sequence[SSAValue], given: Sequence[RowReduction]) -> bool:
    """Whether the values wait for no stage or read, other than the given reductions."""
    pending = pending_ops(body, values, [reduction.op for reduction in given])
    return not any(isinstance(op, (*HEAVY, *OBSERVERS)) for op in pending)
