"""Copies that run beside the kernels."""

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import tpu, xla


def insert_transfer(
    value: SSAValue, space: str | None, start: Operation, finish: Operation, group: int
) -> tuple[tpu.StartCopyOp, tpu.AwaitCopyOp]:
    """Starts before one op and ends before another. The copy has no offset yet; without a space, it is for HBM."""
    storage = tpu.storage_of(value)._replace(space=space, offset=-1 if space else 0)
    types = [tpu.stored_type(xla.shape_of(value), storage)]
    properties = {"group": xla.FieldAttr(group)} if group else {}
    begun = tpu.StartCopyOp.create(operands=[value], result_types=types, properties=properties)
    done = tpu.AwaitCopyOp.create(operands=[begun.result, value], result_types=types)
    begun.location = done.location = finish.location
    # Starting before the waits that stand there keeps the engine busy, unless one of them gives the value.
    while isinstance(before := start.prev_op, tpu.AwaitCopyOp) and before is not value.owner:
        start = before
    Rewriter.insert_op(begun, InsertPoint.before(start))
    Rewriter.insert_op(done, InsertPoint.before(finish))
    return begun, done
