"""What a matmul's drain does with the registers that it pops: elementwise ops, writes and reductions."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from xdsl.ir import Operation, SSAValue

from ...analysis.windows import access_of, may_share_with_an_input
from ...cost.matmul import vector_cycles
from ...cost.operand_types import pushed_value
from ...cost.product import Contraction, OperandBlock, Roles
from ...dialects import tpu, xla
from ...support.affine import Affine
from ...targets.instruction import Register
from .arrays import Spot, VmemArray
from .body import Body, packing_of
from .cones import dependents, elementwise_cone, evaluate_through, pending_ops, users_of
from .matmul import Popped
from .riding_reductions import ColumnReduction, RowReduction, is_column_reduction, is_row_reduction, store_if

_MOST_KEPT = 2
"""If more values than this are needed later, the product is kept instead, and they are computed again."""


def choose_roles(body: Body, op: xla.ContractionOp, sublane: int | None, lane: int | None) -> Roles:
    def described(value: SSAValue) -> OperandBlock:
        value = pushed_value(value, body.e.chip)
        cycles = vector_cycles(elementwise_cone(body, [value]), body.e.chip)
        return OperandBlock(xla.shape_of(value).dims, body.natural_axes(value)[1], cycles, body.period(value))

    contraction, operands = Contraction(op, body.e.chip), list(map(described, op.operands))
    return contraction.roles(contraction.nest.sizes, operands, sublane, lane, body.e.chip, not body.stages.is_frugal)


class ProductView:
    """A product as its epilogue sees it: the dot itself, or a transpose of it, with the dimensions of that."""

    def __init__(self, body: Body, dot: xla.ContractionOp, op: xla.Op, sublane: int | None, lane: int | None) -> None:
        """`sublane` and `lane` are the dimensions of `op` that are wanted there."""
        self.body, self.dot, self.op = body, dot, op
        self._order = op.dims if isinstance(op, xla.TransposeOp) else tuple(range(op.shape.rank))
        self.roles = choose_roles(body, dot, *map(dict[int | None, int](enumerate(self._order)).get, (sublane, lane)))
        self.row, self.column = self._dim(self.roles.row), self._dim(self.roles.column)

    def _dim(self, loop: int | None) -> int | None:
        return None if loop is None else self._order.index(loop)

    def carries(self, op: xla.ReduceOp) -> bool:
        """Whether the reduction can still be done on the product's registers."""
        return is_row_reduction(self.body, op, self.column) or is_column_reduction(self.body, op, self.row, self.column)

    def spot(self, of_dot: Spot) -> Spot:
        return Spot(tuple([of_dot.start[d] for d in self._order]), self._dim(of_dot.sublane), self._dim(of_dot.lane))


class Epilogue:
    """Serves some writes or a reduction, and keeps in VMEM the values on the way that something else needs."""

    def __init__(
        self,
        body: Body,
        product: ProductView,
        values: Sequence[SSAValue],
        served: Sequence[Operation],
        given: Sequence[xla.Op] = (),
        into: VmemArray | None = None,
    ) -> None:
        """The epilogue follows the product, or else the `given` ops. It may store its first value `into` an array."""
        self.body, self.product, chip = body, product, body.e.chip
        dot, row, column = product.op, product.row, product.column
        cone = cone_after(body, values, given)
        path = dependents(cone, given or [dot])
        self.stored = [op for op in path if op in body.stages.stored]
        self.done = {*path, *served}
        needed = [op for op in (path if given else (dot, *path)) if not self.done.issuperset(users_of([op]))]
        self.needed = needed if len(needed) <= _MOST_KEPT or not served or given else [dot]
        """The ops whose results are kept whole."""
        self.kept: list[tuple[SSAValue, VmemArray]] = []
        self.targets = [(op.value, body.refs[op.ref]) for op in served if isinstance(op, tpu.WriteOp)]
        self.targets += [(values[0], into)] if into else []
        reductions = [op for op in served if isinstance(op, xla.ReduceOp)]
        self.of_rows = [RowReduction(body, op, row) for op in reductions if column in op.dims]
        self.of_columns = [
            ColumnReduction(body, op, row, column)
            for op in reductions
            if row is not None and column is not None and column not in op.dims
        ]

        self.reduces_rows = bool(self.of_rows)
        writes = [op for op in served if isinstance(op, tpu.WriteOp) and _only_adds(body, op, dot, values)]
        self._added_to, self.only_adds = [body.refs[op.ref] for op in writes], bool(writes)

        packed = [array.packed for _, array in self.targets] + [packing_of(op, column, row) for op in self.needed]
        self.packed, stores = max([1, *packed]), sum(1 / n for n in packed) + len(self.of_rows) / 4
        self.cycles = max(
            vector_cycles(_varying_along(row, cone), chip) + 1 / chip.vector_slots, stores / chip.store_slots
        )
        refs = {op.ref for op in served if isinstance(op, tpu.WriteOp)}
        self.leaves_chip = any(isinstance(op := ref.owner, tpu.WindowOp) and access_of(op) == "dma" for ref in refs)
        self.may_repeat = not any(isinstance(use.operation, tpu.ReadOp) for ref in refs for use in ref.uses)
        self.in_place = [body.refs[ref] for ref in refs if may_share_with_an_input(ref)]
        """The outputs that may overlap an input. A row that is computed twice keeps its first result in them."""
        self.goes_by_columns = False
        """Whether whole columns come first. A repeated row is then skipped, as it does not start its sum afresh."""
        self.after_rows: Callable[[Sequence[Spot], Affine], None] | None = None
        """What else to do with the spots of 8 whole rows."""

    def allocate(self) -> None:
        row, column = self.product.row, self.product.column
        self.kept = [(op.result, self.body.home_for(op, column, row, replicated=False)) for op in self.needed]

    def add_part(self, words: Iterable[tuple[Spot, Register]], adding: str) -> None:
        e, (array, *_) = self.body.e, self._added_to
        for spot, word in words:
            place = self.product.spot(spot)
            array.store_words(e, place, e.fresh(adding, array.reload(e, place), word))

    def take(self, popped: Popped, is_new: Callable[[], Affine], is_real: Affine) -> None:
        for spot, word in chain(*popped):
            self.body.e.remember((self.product.op.result, self.product.spot(spot)), word)
        self.serve([[self.product.spot(spot) for spot, _ in run] for run in popped], is_new, is_real)

    def serve(self, runs: list[list[Spot]], is_new: Callable[[], Affine], is_real: Affine) -> None:
        body, e = self.body, self.body.e
        for run in runs:
            # All are computed before any is stored, as a write may replace what another reads.
            stores = [
                (array, [evaluate_through(body, self.stored, value, spot) for spot in run])
                for value, array in self.targets + self.kept
            ]
            for array, words in stores:
                is_stored = e.minimum(is_new(), is_real) if array in self.in_place else is_real
                for first in range(0, len(run), array.packed):
                    store_if(e, array, is_stored, run[first], words[first : first + array.packed])
            for reduction in self.of_columns:
                for spot in run:
                    evaluate_through(body, self.stored, reduction.op.inputs[0], spot)
                    reduction.add(spot, spot.start[reduction.sublane], is_new())
        for reduction in self.of_rows:
            counts = e.minimum(is_new(), is_real) if self.goes_by_columns else is_real
            for row in zip(*runs):
                for spot in row:
                    evaluate_through(body, self.stored, reduction.op.inputs[0], spot)
                reduction.add([(spot, spot.start[reduction.dim]) for spot in row], counts)
        if self.after_rows:
            for row in zip(*runs):
                self.after_rows(row, is_real)

    def flush(self, is_real: Affine) -> None:
        for reduction in self.of_columns:
            reduction.flush(is_real)

    def finish(self) -> None:
        for value, array in self.kept:
            self.body.keep(value, array)
        for reduction in (*self.of_rows, *self.of_columns):
            self.body.keep(reduction.op.result, reduction.finish())


def _only_adds(body: Body, write: tpu.WriteOp, product: xla.Op, values: Sequence[SSAValue]) -> bool:
    """Whether the write is a user's `ref += product`, and no other value sees the product or what the ref held."""
    add = write.value.owner
    if not (body.kernel.authored and isinstance(add, xla.AddOp) and add.shape.bits == 32):
        return False
    needed = (x.owner for x in chain(values, *(op.operands for op in pending_ops(body, values))))
    reads = {op for op in needed if isinstance(op, tpu.ReadOp) and op.ref is write.ref} - body.stages.snapshots
    is_update = len(reads) == 1 and {x.owner for x in add.operands} == {product, *reads}
    return is_update and all(x.has_one_use() for x in add.operands)


def cone_after(body: Body, values: Sequence[SSAValue], given: Sequence[xla.Op]) -> list[xla.Op]:
    """Lists the elementwise ops that compute the values, without those that compute the given ops."""
    before = set(elementwise_cone(body, [op.result for op in given]))
    return [op for op in elementwise_cone(body, values) if op not in before]


def _varying_along(dim: int | None, cone: Sequence[xla.Op]) -> list[xla.Op]:
    """Leaves out the ops that are the same for all rows, such as a mask of columns. A tile computes those once."""
    same: set[object] = set()

    def is_same(op: object) -> bool:
        if isinstance(op, xla.IotaOp | xla.BroadcastOp):
            return dim not in ((op.dim,) if isinstance(op, xla.IotaOp) else op.dims)
        return op in same or xla.is_splat(op)

    for op in cone if dim is not None else ():
        if all(is_same(x.owner) for x in op.operands):
            same.add(op)
    return [op for op in cone if op not in same]
