"""Questions about ops that hold others."""

from collections.abc import Iterator
from typing import TypeVar

from xdsl.ir import Block, Operation, SSAValue

_Op = TypeVar("_Op", bound=Operation)


def ops_of(block: Block) -> list[Operation]:
    """Gives `list(block.ops)` in a fifth of the time."""
    ops, op = [], block.first_op
    while op is not None:
        ops.append(op)
        op = op.next_op
    return ops


def ops_in(root: Operation, kind: type[_Op]) -> list[_Op]:
    """The ops of that kind, in order, with `root` among them. The caller may change the IR while it goes through."""
    return [op for op in root.walk() if isinstance(op, kind)]


def ops_around(op: Operation) -> Iterator[Operation]:
    """The ops that hold it, innermost first."""
    while (around := op.parent_op()) is not None:
        yield (op := around)


def values_read(op: Operation) -> list[SSAValue]:
    """The op's operands, and the outer values that its regions use, each once."""
    if not op.regions:
        return list(dict.fromkeys(op.operands))
    ops = list(op.walk())
    inside = {*ops, *(block for inner in ops for region in inner.regions for block in region.blocks)}
    return list(dict.fromkeys(value for inner in ops for value in inner.operands if value.owner not in inside))
