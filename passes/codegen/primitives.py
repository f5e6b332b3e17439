"""Joins the block primitives to the body: writes, which may absorb a matmul, and gathers."""

from collections.abc import Sequence
from functools import partial

from xdsl.ir import Block, BlockArgument, SSAValue

from ...dialects import tpu, xla
from ...dialects.locations import error_at
from ...support.affine import Affine
from ...targets.instruction import Address, Register
from ..vmem import ARGUMENT_BYTES
from .arrays import Spot, VmemArray, widest
from .body import PRIMITIVES, Body
from .dma import Transfer, start_transfer
from .emitter import Emitter, as_affine
from .reduction import lower_reduction
from .riders import lower_contraction, lower_reduce, write_from_matmul
from .stores import fill_together
from .sweep import in_order, plan_axes, sweep


def load_argument(e: Emitter, arg: SSAValue, file: str = "a") -> Register:
    """An array's address, or with `file` as "s" a scalar, from where `main` put it."""
    assert isinstance(arg, BlockArgument)
    return e.pure(f"{file}ld", Address(arg.index * ARGUMENT_BYTES))


def lower_write(body: Body, writes: Sequence[tpu.WriteOp]) -> None:
    if not write_from_matmul(body, writes):
        targets = [(body.refs[op.ref], partial(body.evaluate, op.value)) for op in writes]
        fill_together(body.e, targets, body.stages.work(*(op.value for op in writes)))


def _lower_take(body: Body, op: xla.TakeOp, _lane: int | None) -> list[VmemArray]:
    """The operand stays in HBM, and the kernel starts one copy for each set of start indices."""
    e, dims, batch = body.e, op.shape.dims, op.shape.rank - len(op.sizes)
    if not isinstance(op.operand.owner, Block):
        raise error_at(op, "xla.take in a kernel must read one of the kernel's arrays")
    array = body.arena.allocate(op.shape, len(dims) - 1, widest(range(len(dims) - 1), dims), replicated=False)
    semaphore = Affine(e.chip.semaphores - 1)
    with sweep(e, plan_axes(range(batch), dims, None, None, 1)) as (point,):
        spot = Spot.of(dims[:batch], in_order(point, batch), None, None)
        starts = [as_affine(e.scalar(body.evaluate(start, spot))) for start in op.operands[1:]]
        box = tuple(map(tpu.Span, starts, op.sizes))
        transfer = Transfer(
            load_argument(e, op.operand), tpu.layout_of(op.operand), box, array, semaphore, to_vmem=True
        )
        start_transfer(e, transfer, spot.start)
    e.do("dmawait", semaphore.constant)
    return [array]


PRIMITIVES.update({
    xla.ReduceOp: lower_reduce,
    xla.ReduceWindowOp: lower_reduction,
    xla.DotOp: lower_contraction,
    xla.ConvolutionOp: lower_contraction,
    xla.TakeOp: _lower_take,
})  # fmt: skip
