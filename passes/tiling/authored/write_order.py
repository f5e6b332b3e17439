"""Merges loads and orders stores, between two points at which a kernel could notice that.

A value is computed by the first store that needs it. So a matmul's store comes first, which lets more ride along with
it, and a store comes after those that need what it overwrites, which then needs no copy.
"""

from collections import defaultdict

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ....analysis.kernel_effects import elementwise_sources
from ....analysis.refs import may_overlap
from ....dialects import tpu, xla
from .joined_writes import ends_a_matmul

_MOST_WAITING = 8


def merge_reads(block: Block) -> None:
    """Replaces a read with an earlier one of the same view, if nothing between them can have changed that."""
    known: dict[tpu.BlockOp | tpu.ArrayOp, dict[SSAValue, SSAValue]] = defaultdict(dict)
    for op in list(block.ops):
        if isinstance(op, tpu.ReadOp):
            if (first := known[tpu.root_of(op.ref)].setdefault(op.ref, op.result)) is not op.result:
                Rewriter.replace_op(op, [], [first])
        elif isinstance(op, tpu.WriteOp):
            known.pop(tpu.root_of(op.ref), None)
        elif not op.results:
            known.clear()
            if isinstance(op, tpu.NestOp):
                merge_reads(op.body)


def merge_updates(block: Block) -> None:
    """Drops a store that only prepares a ref for a product's update, as `acc *= scale` does for `acc += dot`."""
    stores: dict[Operation, tpu.WriteOp] = {}
    """Each block's last store, if nothing has read that since."""
    read_back: dict[Operation, tuple[tpu.WriteOp, tpu.ReadOp]] = {}
    for op in list(block.ops):
        if isinstance(op, tpu.ReadOp | tpu.LoadOp):
            read_back.pop(root := tpu.root_of(op.ref), None)
            if (write := stores.pop(root, None)) and write.ref is op.ref and isinstance(op, tpu.ReadOp):
                read_back[root] = write, op
        elif isinstance(op, tpu.WriteOp):
            stores[root := tpu.root_of(op.ref)] = op
            write, read = read_back.pop(root, (None, None))
            if write and read and _only_prepares(write, read, op):
                Rewriter.replace_op(read, [], [write.value])
                Rewriter.erase_op(write)
        elif not op.results:
            stores, read_back = {}, {}
            if isinstance(op, tpu.NestOp):
                merge_updates(op.body)


def _only_prepares(first: tpu.WriteOp, read: tpu.ReadOp, second: tpu.WriteOp) -> bool:
    """A constant stays stored, so that the product's partial sums can be added to it in place. So does a value
    that the store would round."""
    op = first.value.owner
    is_plain = isinstance(op, xla.ElementwiseOp) and op.shape.bits == 32 and not ends_a_matmul(first.value)
    is_updated = second.ref is first.ref and not (first.offsets or second.offsets) and ends_a_matmul(second.value)
    return is_plain and is_updated and read.result.has_one_use() and read in elementwise_sources(second.value)


def order_writes(block: Block) -> None:
    waiting: list[tpu.WriteOp] = []
    read_from: dict[SSAValue, frozenset[SSAValue]] = {}
    """The refs that each value has been computed from, since the last stores were placed."""

    def place_before(op: Operation | None) -> None:
        def rank(write: tpu.WriteOp) -> tuple[int, bool]:
            sources = (read_from.get(other.value, ()) for other in waiting if other is not write)
            needed_by = sum(any(may_overlap(ref, write.ref) for ref in refs) for refs in sources)
            return needed_by, not ends_a_matmul(write.value)

        for write in sorted(waiting, key=rank):
            write.detach()
            block.insert_op_before(write, op) if op else block.add_op(write)
        waiting.clear()
        read_from.clear()

    for op in list(block.ops):
        is_access = isinstance(op, tpu.ReadOp | tpu.WriteOp)
        conflicts = is_access and any(may_overlap(op.ref, write.ref) for write in waiting)  # pyright: ignore
        if waiting and (conflicts or len(waiting) == _MOST_WAITING or not (op.results or is_access)):
            place_before(op)
        if isinstance(op, tpu.NestOp):
            order_writes(op.body)
        elif isinstance(op, tpu.WriteOp):
            waiting.append(op)
        elif isinstance(op, tpu.ReadOp):
            read_from[op.result] = frozenset([op.ref])
        elif found := [read_from[operand] for operand in op.operands if operand in read_from]:
            read_from.update(dict.fromkeys(op.results, found[0].union(*found[1:]) if found[1:] else found[0]))
    place_before(None)
