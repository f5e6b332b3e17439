"""The kinds of fusion that XLA makes for a TPU, as its documentation and its dumps show them.

A loop fusion computes elementwise ops. An input fusion ends in reductions. An output fusion has one matmul or
convolution, with elementwise ops before and after it, and may end in reductions too.
"""

from collections.abc import Container, Iterator, Sequence

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Operation, SSAValue

from ...analysis.groups import Group
from ...analysis.legality import HEAVY, is_free, is_mask
from ...analysis.program import is_view
from ...analysis.vmem import SPILL_ALLOWANCE_SHARE
from ...dialects import tpu, xla
from ...dialects.dumps import AFTER, is_in_a_dump
from ...targets.chip import LANES


def is_a_copy(op: Operation) -> bool:
    """Whether it is a reshape that moves bytes, or the copy that stands for one. XLA gives that a kernel of its own."""
    if isinstance(op, xla.CopyOp):
        return tpu.storage_of(op.operand).linear
    return isinstance(op, xla.ReshapeOp) and op.kept_dims is None and not is_view(op)


def starts_alone(op: Operation) -> bool:
    """Whether the op is free in our own kernels, but not in all of XLA's."""
    return is_a_copy(op) or _changes_tiles(op) or _shifts_lanes(op)


def refusal_by_xla(ops: Sequence[xla.Op], outputs: Sequence[SSAValue]) -> str | None:
    """Why XLA would not make one fusion of the ops, which are in order."""
    products = [op for op in ops if isinstance(op, xla.ProductOp)]
    if len(products) > 1:
        return "XLA gives each matmul a fusion of its own"
    if any(map(is_a_copy, ops)) and sum(not xla.is_splat(op) for op in ops) > 1:
        return "XLA does a reshape that moves bytes as a copy"
    if not products and any(map(_changes_tiles, ops)) and any(map(_computes, ops)):
        return "XLA changes a layout in a copy, unless a matmul does it"
    reduced, multiplied, shifted, computed = (set[object]() for _ in range(4))
    for op in ops:
        makers = [operand.owner for operand in op.operands]
        follows_a_matmul = not multiplied.isdisjoint(makers)
        if not reduced.isdisjoint(makers) and (isinstance(op, HEAVY) or _computes(op) or _spreads(op)):
            return "XLA's fusions end at a reduction"
        if not computed.isdisjoint(makers) and _spreads(op):
            return "XLA stores what it computes for a broadcast, or each copy would compute it again"
        if follows_a_matmul and not _suits_an_epilogue(op):
            return "XLA fuses only elementwise ops and reductions after a matmul"
        if any(isinstance(x, xla.GroupedDotOp) and x.sums_rows for x in makers if x in multiplied):
            return "XLA adds up the sums of a ragged dot in memory"
        if follows_a_matmul and _changes_tiles(op) and not _is_a_matrix(op.result, multiplied):
            return "XLA's matmuls write whole tiles, so another layout takes a copy"
        if not shifted.isdisjoint(makers) and isinstance(op, xla.ConcatenateOp | xla.PadOp):
            return "XLA stores the slices of a row before it joins them again"
        if op in products or follows_a_matmul:
            multiplied.add(op)
        if (isinstance(op, HEAVY) and op not in products) or not reduced.isdisjoint(makers):
            reduced.add(op)
        if _shifts_lanes(op) or not shifted.isdisjoint(makers):
            shifted.add(op)
        if (_computes(op) and op.shape.size > 1 and not is_mask(op)) or not computed.isdisjoint(makers):
            computed.add(op)
    if products and any(value.owner not in multiplied for value in outputs):
        return "XLA's matmuls store only what follows from their product"
    return None


def only_feeds_matmuls(maker: Group, readers: Sequence[Group]) -> bool:
    """Whether it is elementwise work for matmuls alone. XLA has each of them repeat that, whatever the traffic."""
    return not any(isinstance(op, HEAVY) for op in maker.ops) and all(reader.matmuls for reader in readers)


def kernels_of_dump(block: Block) -> Iterator[tuple[str, list[Operation]]]:
    """Yields the name and the ops of each kernel that the reader has put between two barriers."""
    ops: list[Operation] = []
    for op in block.ops:
        if isinstance(op, xla.OptimizationBarrierOp) and is_in_a_dump(op):
            yield name.data if isinstance(name := op.attributes.get(AFTER), StringAttr) else "", ops
        if xla.is_pure(op) and not isinstance(op, xla.ControlFlowOp | xla.OptimizationBarrierOp):
            ops.append(op)
        else:
            ops = []


def vmem_of_xla(group: Group, target: tpu.Target) -> int:
    """Gives the scoped limit, or 0 if that is all that tiling would take anyway.

    A matmul also has the room of one operand, if XLA can fetch that whole into the rest. One that a reduction follows
    has no limit: XLA cuts its depth into tiles, and our kernels must hold that whole."""
    if group.matmuls and any(isinstance(op, xla.ReduceOp) for op in group.ops):
        return 0
    scoped, usable = target.chip.scoped_vmem_bytes, target.vmem_bytes * (1 - SPILL_ALLOWANCE_SHARE)
    sizes = [tpu.layout_of(value).bytes for value in group.inputs if group.matmuls]
    limit = scoped + max((size for size in sizes if scoped + size <= target.vmem_bytes), default=0)
    return limit if limit < usable else 0


def _wide(dims: Sequence[int]) -> list[int]:
    return [d for d, size in enumerate(dims) if size > 1]


def _changes_tiles(op: Operation) -> bool:
    """Whether it is a transpose that puts another dimension on the rows or on the lanes."""
    if not isinstance(op, xla.TransposeOp) or is_view(op):
        return False
    return [op.dims[d] for d in _wide(op.shape.dims)[-2:]] != _wide(op.shapes[0].dims)[-2:]


def _shifts_lanes(op: Operation) -> bool:
    return isinstance(op, xla.SliceOp) and op.shape.rank > 1 and bool(op.starts[-1] % LANES or op.strides[-1] > 1)


def _computes(op: xla.Op) -> bool:
    return isinstance(op, xla.ElementwiseOp | xla.ReductionOp) and not (isinstance(op, xla.ConvertOp) or is_free(op))


def _spreads(op: xla.Op) -> bool:
    return isinstance(op, xla.BroadcastOp) and op.shape.size > op.shapes[0].size


def _suits_an_epilogue(op: xla.Op) -> bool:
    return isinstance(op, xla.ElementwiseOp | xla.ReduceOp | xla.ShapingOp | xla.BroadcastOp | xla.DynamicUpdateSliceOp)


def _is_a_matrix(value: SSAValue, multiplied: Container[object]) -> bool:
    """Whether what follows from a dot has a dimension of each operand in its tiles, or could not have one."""
    tiled, op = _wide(xla.shape_of(value).dims)[-2:], value.owner
    while isinstance(op, xla.ElementwiseOp | xla.TransposeOp):
        tiled = [op.dims[d] for d in tiled] if isinstance(op, xla.TransposeOp) else tiled
        op = next(operand.owner for operand in op.operands if operand.owner in multiplied)
    if not isinstance(op, xla.DotOp):
        return True
    first, middle, wide = len(op.lhs_batch), len(op.lhs_batch) + len(op.lhs_free), _wide(op.shape.dims)
    sides = [{d for d in wide if first <= d < middle}, {d for d in wide if d >= middle}]
    return not all(sides) or all(side.intersection(tiled) for side in sides)
