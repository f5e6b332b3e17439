"""Which values lie in host memory.

As in XLA, an array stays there from a move to the host until a move to the device, through all ops that only pass it
on or rearrange it. An array into which such a value is written lies there too.
"""

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue, Use

from ....analysis.program import graph_blocks
from ....dialects import tpu, xla
from ....dialects.memory_kinds import argument_kinds

KERNELS_KIND = "pinned_host"
"""The kind of host memory that a kernel's copies reach."""


def graph_ops(function: FuncOp) -> list[Operation]:
    return [op for block in graph_blocks(function) for op in block.ops]


def is_box(op: Operation | Block) -> bool:
    """Whether the op is a slice that skips no elements within its bounds."""
    return isinstance(op, xla.DynamicSliceOp) or (isinstance(op, xla.SliceOp) and set(op.strides) <= {1})


def rearranges(op: Operation | Block) -> bool:
    """Whether the op's result holds elements of its only operand, each at most once."""
    if isinstance(op, xla.BroadcastOp):
        return op.shape.size == op.shapes[0].size
    return isinstance(op, xla.RearrangingOp | xla.ReinterpretOp | xla.CopyOp | xla.AnnotationOp)


def host_values(function: FuncOp) -> dict[SSAValue, str]:
    """Gives the memory kind of each value that lies in host memory."""
    pending: list[tuple[SSAValue, str]] = list(zip(function.args, argument_kinds(function)))
    pending += [(op.result, op.memory) for op in graph_ops(function) if isinstance(op, xla.MoveOp)]
    launches = (op for op in graph_ops(function) if isinstance(op, tpu.LaunchOp))
    pending += [(array, KERNELS_KIND) for op in launches for array in op.host_arrays if array.owner is op]
    found: dict[SSAValue, str] = {}
    while pending:
        value, kind = pending.pop()
        if kind != xla.DEVICE and value not in found:
            found[value] = kind
            pending += [(later, kind) for use in value.uses for later in _passed_on(use)]
    return found


def _passed_on(use: Use) -> list[SSAValue]:
    op, place = use.operation, use.index
    if isinstance(op, xla.YieldOp):
        around = op.parent_op()
        is_result = isinstance(around, xla.ControlFlowOp) and not xla.is_condition(op.parent)
        return _carried(around, place) if around and is_result else []
    if isinstance(op, xla.WhileOp | xla.OptimizationBarrierOp):
        return _carried(op, place)
    if isinstance(op, xla.DynamicSliceOp | xla.DynamicUpdateSliceOp):
        return [op.result] if place < op.ARITY else []
    return list(op.results) if isinstance(op, xla.ConcatenateOp) or rearranges(op) else []


def _carried(op: Operation, place: int) -> list[SSAValue]:
    """Returns the values that carry this result. A scalar has none, as it is carried in a device register."""
    if tpu.is_scalar(xla.shape_of(op.results[place])):
        return []
    return [op.results[place], *(region.block.args[place] for region in op.regions if region.block.args)]
