from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...analysis.aliasing import WRITES_ANYWHERE, described, first_holder, in_register, is_donated, taken_over, viewed
from ...analysis.program import graph_blocks
from ...analysis.windows import may_overwrite
from ...dialects import tpu, xla
from ...dialects.modules import entry_function
from ...dialects.nesting import values_read
from ...dialects.provenance import argument_name
from ..graph.barriers import dissolve_barriers
from ..remarks import remark
from .branches import hand_over_buffers


@dataclass(frozen=True)
class InsertCopies(ModulePass):
    """Copies a value wherever sharing its buffer would overwrite something that is still needed.

    After it, a kernel may update its aliased operand in place, a loop owns what it carries, a branch owns the
    spent buffers that it passes on, each result has a buffer of its own, and a region makes or copies its values
    where its op's results live. Barriers go.
    """

    name = "tpu-insert-copies"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        dissolve_barriers(function := entry_function(op))
        for block in list(graph_blocks(function)):
            _protect_operands(block, function)
        for block in graph_blocks(function):
            owner = block.parent_op()
            if owner is function:
                _separate_results(function)
            elif not xla.is_condition(block):
                _deliver_results(block, tpu.kernels_of(op))
        function.update_function_type()


def _copy_operand(op: Operation, place: int, reason: str) -> None:
    value = op.operands[place]
    copy = xla.CopyOp.create(operands=[value], result_types=[value.type], location=op.location)
    Rewriter.insert_op(copy, InsertPoint.before(op))
    op.operands[place] = copy.result
    if not tpu.is_scalar(xla.shape_of(value)):
        remark(op, "note", f"{described(value)} is copied, because {reason}", about=described(value))


def _is_writable(value: SSAValue, block: Block, function: FuncOp) -> bool:
    owner = value.owner
    if isinstance(case := block.parent_op(), xla.CaseOp) and value in map(viewed, case.overwritten):
        return True
    if isinstance(owner, Operation):
        return owner.parent is block and not isinstance(owner, xla.ConstantOp) and not in_register(value)
    around = owner.parent_op()
    if around is function:
        return owner is block and isinstance(value, BlockArgument) and is_donated(function, value.index)
    return owner is block and isinstance(around, xla.WhileOp) and block is around.body


def _protect_operands(block: Block, function: FuncOp) -> None:
    read_later: set[SSAValue] = set()
    for op in reversed(list(block.ops)):
        read_inside = [viewed(x) for region in op.regions for nested in region.walk() for x in nested.operands]
        if isinstance(op, xla.CaseOp):  # its arms protect what they read themselves
            hand_over_buffers(op, lambda value: value not in read_later and _is_writable(value, block, function))
        else:
            read_later.update(read_inside)
        sources = [viewed(operand) for operand in op.operands]
        for place in taken_over(op):
            source = sources[place]
            if source in read_later or sources.count(source) > 1:
                _copy_operand(op, place, "it is updated in place while its old value is still read")
            elif not _is_writable(source, block, function):
                _copy_operand(op, place, f"it is updated in place, and {_why_not_writable(source, function)}")
        read_later.update(sources, read_inside)


def _why_not_writable(value: SSAValue, function: FuncOp) -> str:
    if (
        isinstance(value, BlockArgument)
        and value.owner is function.body.block
        and not is_donated(function, value.index)
    ):
        return f"{argument_name(value)} is not donated"
    return "it is a constant" if isinstance(value.owner, xla.ConstantOp) else "it belongs to the code around"


def _separate_results(function: FuncOp) -> None:
    block, taken = function.body.block, set[SSAValue]()
    end = xla.terminator(block)
    for place, value in enumerate(end.operands):
        source = viewed(value)
        if source in taken:
            _copy_operand(end, place, "it is returned twice")
        elif not _is_writable(source, block, function):
            _copy_operand(end, place, f"it is returned, and {_why_not_writable(source, function)}")
        taken.add(source)


def _old_values(owner: Operation, block: Block) -> dict[int, SSAValue]:
    """Says for each result of a loop or a branch which value its buffer holds when the block starts, if any."""
    if isinstance(owner, xla.CaseOp):
        return dict(zip(owner.aliases, map(first_holder, owner.overwritten)))
    return dict(enumerate(block.args))


def _deliver_results(block: Block, kernels: Mapping[str, tpu.KernelOp]) -> None:
    end, owner = block.last_op, block.parent_op()
    assert end is not None and owner is not None
    holders = [first_holder(value) for value in end.operands]
    olds = _old_values(owner, block)
    places = {op: place for place, op in enumerate(block.ops)}
    last_reads = {first_holder(x): op for op in block.ops for x in values_read(op)}

    def is_made_there(place: int, holder: SSAValue) -> bool:
        """Whether the value's op can write straight into the result's buffer, which the old value must have left."""
        maker = holder.owner
        if not (isinstance(maker, WRITES_ANYWHERE) and maker.parent is block and holders.count(holder) == 1):
            return False
        reader = last_reads.get(olds[place]) if place in olds else None
        if reader is not maker or not isinstance(maker, tpu.LaunchOp):
            return reader is None or places[reader] < places[maker]
        kernel = kernels[maker.kernel]
        sources = [arg for arg, x in zip(kernel.input_args, maker.operands) if first_holder(x) is olds[place]]
        output = kernel.output_args[list(maker.results).index(holder)]  # pyright: ignore[reportArgumentType]
        return len(sources) == 1 and may_overwrite(sources[0], output, in_vmem=True)

    moved = [
        place
        for place, holder in enumerate(holders)
        if not (in_register(owner.results[place]) or holder is olds.get(place)) and not is_made_there(place, holder)
    ]
    # A value that is in a buffer which another will overwrite first gets out of the way.
    for place in [place for place in moved if holders[place] in map(olds.get, moved)]:
        _copy_operand(end, place, "the loop swaps its carries" if block.args else "another result takes its buffer")
    for place in moved:
        _copy_operand(end, place, f"it cannot be made where '{owner.name}' keeps its result")
