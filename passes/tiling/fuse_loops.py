from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...analysis import marks
from ...analysis.loops.axes import Axes
from ...analysis.loops.scan import Refusal, Scan, check_ops, maps_boxes
from ...analysis.program import DEVICE_TYPES, graph_blocks
from ...cost.fusion import cycles_as_a_loop
from ...dialects import tpu, xla
from ...dialects.builder import Builder
from ...dialects.modules import entry_function
from ...dialects.rules import remove_dead_code
from ..fusion.hooks import ProposedFusion, consult_hooks
from ..graph.counted_loops import fix_final_counters
from ..remarks import remark
from .loop_tiles import LoopTiler

_MOST_ARRAYS = 32
_WORTHWHILE = 0.8
"""The most that one kernel may take of the loop's time, as separate kernels have better tiles than the model knows."""


@dataclass(frozen=True)
class FuseLoops(ModulePass):
    """Puts a counted loop into one fusion, with the transposes and slices around it, where that saves time.

    Its kernel keeps the carried state in VMEM. The body may hold elementwise ops, reductions, dots, slices and the
    like, and may fill arrays with one slice for each trip.
    """

    name = "xla-fuse-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        function, labels = entry_function(op), Counter[str]()
        loops = [inner for block in graph_blocks(function) for inner in block.ops if isinstance(inner, xla.WhileOp)]
        for loop in loops:
            try:
                _fuse(loop, tpu.target_of(op), labels)
            except Refusal as refusal:
                marks.unmark(loop)
                remark(loop, "missed", f"the loop is not one kernel: {refusal}")
        if loops:
            remove_dead_code(function)


def _fuse(loop: xla.WhileOp, target: tpu.Target, labels: Counter[str]) -> None:
    fix_final_counters(check_ops(loop))
    results = [_transposed(result) for result in loop.results if result.first_use]
    if not results:
        raise Refusal("only its counters are used")
    stem = (marks.mark_of(loop) or "scan.0").rpartition(".")[0]
    fusion, constants = _outline(loop, results, f"{stem}_{labels[stem]}")
    try:
        tiler = LoopTiler(Axes(scan := Scan(fusion)), target)
        _drop_unread_operands(scan)
        if len(fusion.operands) + len(results) > min(_MOST_ARRAYS, target.chip.semaphores // 4):
            raise Refusal("it uses too many arrays")
        now, then = cycles_as_a_loop(scan, target), tiler.best_of_its_kind().plan.cycles
        ops = tuple(op for op in fusion.body.walk() if isinstance(op, xla.Op) and op.results)
        if ruling := consult_hooks(ProposedFusion(ops, fusion.body.args, xla.yielded(fusion.body), then, target)):
            if ruling.cycles is None:
                raise Refusal(ruling.explanation)
            remark(loop, "note", f"the loop could be one kernel, and {ruling.explanation}")
            then = ruling.cycles
        if then > now * (1 if marks.mark_of(loop) else _WORTHWHILE):
            raise Refusal("that would save too little")
    except Refusal:
        fusion.erase()
        raise
    labels[stem] += 1
    remark(loop, "applied", f"the loop's {scan.trips} trips are one kernel, {fusion.label}, with the state in VMEM")
    Rewriter.insert_op([*constants, fusion], InsertPoint.before(loop))
    for old, new in zip(results, fusion.results):
        old.replace_all_uses_with(new)


def _transposed(result: SSAValue) -> SSAValue:
    """The result, or the transpose that is its only user."""
    user = result.get_user_of_unique_use()
    return user.result if isinstance(user, xla.TransposeOp) and not _has_more_padding(user.result, result) else result


def _has_more_padding(value: SSAValue, transposed: SSAValue) -> bool:
    """Whether the value has so much more padding than its transpose that a kernel should use the transpose."""
    return tpu.layout_of(value).bytes > 1.5 * tpu.layout_of(transposed).bytes


def _joins(op: Operation | Block) -> bool:
    """Whether the kernel makes the op's result for less than it would take to read it."""
    if not isinstance(op, xla.Op) or not all(s.dtype in DEVICE_TYPES and s.size for s in (op.shape, *op.shapes)):
        return False
    if isinstance(op, xla.TransposeOp) and _has_more_padding(op.operand, op.result):
        return False
    widens = isinstance(op, xla.ConvertOp) and op.shapes[0].bits < op.shape.bits
    return widens or maps_boxes(op)


def _outline(loop: xla.WhileOp, results: Sequence[SSAValue], label: str) -> tuple[xla.FusionOp, list[Operation]]:
    """Returns a fusion of copies of the loop and its neighbours, and the constants that it takes as operands."""
    body, copies, operands, constants = Block(), dict[SSAValue, SSAValue](), list[SSAValue](), list[Operation]()

    def pass_in(value: SSAValue) -> SSAValue:
        operands.append(value)
        return body.insert_arg(xla.tensor_type(xla.shape_of(value)), len(body.args))

    def add(op: Operation) -> Operation:
        body.add_op(copy := op.clone(copies))
        for inner in copy.walk():
            marks.unmark(inner)
        return copy

    def bring(value: SSAValue) -> None:
        if value in copies:
            return
        if isinstance(op := value.owner, Operation) and _joins(op):
            for operand in op.operands:
                bring(operand)
            add(op)
        else:
            copies[value] = pass_in(value)

    for value in (x for op in loop.walk() for x in op.operands if not loop.is_ancestor(x.owner)):
        bring(value)
    for op in list(add(loop).regions[1].block.ops):
        if isinstance(op, xla.ConstantOp) and not op.literal.is_splat:
            constants.append(op.clone())
            Rewriter.replace_op(op, [], [pass_in(constants[-1].results[0])])
    for result in results:
        if isinstance(result.owner, xla.TransposeOp):
            add(result.owner)
    body.add_op(xla.YieldOp.create(operands=[copies[result] for result in results], location=loop.location))
    fusion = xla.FusionOp(*operands, regions=[Region(body)], label=label)
    fusion.location = loop.location
    return fusion, constants


def _drop_unread_operands(scan: Scan) -> None:
    """Drops the initial values of stacked arrays, which are never read and so need not be made."""
    fusion, builder = scan.fusion, Builder.at(scan.loop)
    for place in scan.stacks:
        scan.loop.operands[place] = builder.full(0, scan.carried(place)).value
    for op in reversed(list(fusion.body.ops)[:-1]):
        if not any(result.first_use for result in op.results):
            fusion.body.erase_op(op)
    fusion.operands = [operand for operand, arg in zip(fusion.operands, fusion.body.args) if arg.first_use]
    for arg in [arg for arg in fusion.body.args if not arg.first_use]:
        fusion.body.erase_arg(arg)
