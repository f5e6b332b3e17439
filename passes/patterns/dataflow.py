"""Walking the graph past the ops that only rearrange a tensor or change its precision."""

from collections.abc import Iterator
from typing import TypeGuard, get_args

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import xla

View = xla.ReshapeOp | xla.TransposeOp | xla.BroadcastOp | xla.ConvertOp
_MAY_BE_VIEWS = frozenset(get_args(View))


def is_view(op: Operation | Block) -> TypeGuard[View]:
    """Whether the result holds each of the operand's numbers once, if perhaps rounded."""
    kind = type(op)
    if kind is xla.ReshapeOp or kind is xla.TransposeOp:
        return True
    if kind is not xla.ConvertOp and kind is not xla.BroadcastOp:
        return False
    assert isinstance(op, xla.Op)
    before, after = xla.shape_of(op.operands[0]), op.shape
    return before.kind == after.kind and before.size == after.size


def origin(value: SSAValue) -> SSAValue:
    """The value that this one is a view of."""
    while type(op := value.owner) in _MAY_BE_VIEWS and is_view(op):
        value = op.operand
    return value


def unspread(value: SSAValue) -> SSAValue:
    """The value that this one is a view or a broadcast of."""
    while isinstance(op := value.owner, xla.BroadcastOp) or is_view(op):
        value = op.operand
    return value


def splat(value: SSAValue) -> float | None:
    """The one number in a real constant."""
    op = unspread(value).owner
    if isinstance(op, xla.ConstantOp) and op.literal.is_splat and op.shape.size and op.shape.kind != "c":
        return float(op.literal.elements[0])
    return None


def is_uniform(value: SSAValue) -> bool:
    """Whether all elements are equal. torch_xla passes such numbers as arguments."""
    return xla.shape_of(unspread(value)).size == 1 or splat(value) is not None


def is_spread(value: SSAValue) -> bool:
    """Whether its elements repeat, as those of a bias do."""
    return isinstance(origin(value).owner, xla.BroadcastOp) or splat(value) is not None


def users(value: SSAValue) -> Iterator[Operation]:
    """The ops that use the value or a view of it."""
    for use in value.uses:
        if is_view(op := use.operation):
            yield from users(op.result)
        else:
            yield op


def inputs(op: Operation) -> list[SSAValue]:
    """The operands, and what a loop or a branch uses in its regions."""
    if isinstance(op, xla.WhileOp | xla.CaseOp):
        return [operand for inner in op.walk() for operand in inner.operands]
    return list(op.operands)
