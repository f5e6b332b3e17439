from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import OpResult, SSAValue, Use
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...analysis.legality import comes_from_outside
from ...analysis.reshapes import factors
from ...analysis.visit_cuts import grouped_dots
from ...dialects import tpu, xla
from ...dialects.builder import Builder
from ...dialects.modules import entry_function
from ...dialects.nesting import ops_in
from ...support.shapes import inverse
from ..remarks import remark
from .orders import SMALLEST_SAVING, Order, bytes_in, compact_order


@dataclass(frozen=True)
class ReorderTemporaries(ModulePass):
    """Stores a temporary with its dimensions in another order, where that saves padding or strided copies.

    A short last dimension is padded to 128, and a matmul takes one head at a time, so heads belong outside the tiles
    of the layout.
    The fusion that makes the temporary ends with a transpose, and those that use it start with the inverse.
    The standard pipeline runs it only with `emulate`.
    """

    name = "xla-reorder-temporaries"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        fusions = ops_in(entry_function(op), xla.FusionOp)
        for fusion in fusions:
            for place in range(len(fusion.results)):
                if _is_temporary(value := fusion.results[place]) and (order := _better_order(value)):
                    shape, where = xla.shape_of(value), f"in the order {list(order)}"
                    plain = f"{shape} is stored with its dimensions {where}"
                    remark(fusion, "applied", f"a temporary {shape} is stored {where}", plain=plain)
                    _reorder(value, order)


def _argument(use: Use) -> SSAValue:
    return use.operation.regions[0].block.args[use.index]


def _is_temporary(value: OpResult) -> bool:
    """Whether only fusions use the value, all through windows, and none by visits, which no transpose may join."""
    if tpu.layout_of(value).linear or tpu.layout_of(value).bytes < SMALLEST_SAVING:
        return False
    ends = [value.op, *(use.operation for use in value.uses)]
    if not all(isinstance(op, xla.FusionOp) and not grouped_dots([*op.body.ops]) for op in ends):
        return False
    inner_uses = [inner for use in value.uses for inner in _argument(use).uses]
    updates = isinstance(xla.yielded(value.op.regions[0].block)[value.index].owner, xla.InPlaceOp)
    return not updates and not any(
        isinstance(x.operation, xla.Op) and comes_from_outside(x.operation, x.index) for x in inner_uses
    )


def _batch_dims(value: SSAValue, depth: int = 6) -> set[int]:
    """Returns the dimensions that some dot which reads the value takes as its batch."""
    found: set[int] = set()
    for use in value.uses if depth else ():
        op = use.operation
        if isinstance(op, xla.DotOp):
            found.update(op.rhs_batch if use.index else op.lhs_batch)
        elif isinstance(op, xla.ElementwiseOp | xla.SliceOp | xla.TransposeOp):
            dims = (op.indexing().dim_of(d, use.index) for d in _batch_dims(op.result, depth - 1))
            found.update(d for d in dims if d is not None)
        elif isinstance(op, xla.ReshapeOp) and (later := _batch_dims(op.result, depth - 1)):
            lanes = op.shape.rank - 1
            found.update(old[0] for old, new in factors(op) or () if new[0] in later and lanes not in new)
    return found


def _better_order(value: SSAValue) -> Order | None:
    shape = xla.shape_of(value)
    dims = tuple(range(shape.rank))
    batch = {d for use in value.uses for d in _batch_dims(_argument(use))}
    batch_first = tuple(sorted(dims, key=lambda d: d not in batch and shape.dims[d] > 1))
    frees_the_tiles = batch & set(dims[-2:]) and not batch & set(batch_first[-2:])
    if frees_the_tiles and bytes_in(batch_first, shape) <= 1.25 * bytes_in(dims, shape):
        return batch_first
    users = [inner.operation for use in value.uses for inner in _argument(use).uses]
    return compact_order(shape, [user.dims for user in users if isinstance(user, xla.TransposeOp)])


def _reorder(value: OpResult, order: Order) -> None:
    end, place = xla.terminator(value.op.regions[0].block), value.index
    end.operands[place] = Builder.at(end).wrap(end.operands)[place].transpose(order).value
    result = Rewriter.replace_value_with_new_type(value, end.operands[place].type)
    for use in result.uses:
        argument = Rewriter.replace_value_with_new_type(_argument(use), result.type)
        first, uses = use.operation.regions[0].block.first_op, list(argument.uses)
        assert first is not None
        restored = Builder.at(first).wrap([argument])[0].transpose(inverse(order))
        for inner in uses:
            inner.operation.operands[inner.index] = restored.value
