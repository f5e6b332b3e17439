"""A kernel's blocks as the code generator sees them: in VMEM, in SMEM, as semaphores and in registers."""

import math
from dataclasses import replace

from ...analysis.windows import is_packed, slot_bytes, slots_of, smem_strides
from ...dialects import tpu
from ...dialects.locations import error_at
from ...support.affine import Affine
from ...support.shapes import ceil_div
from ...targets.chip import SUBLANES
from ...targets.layout import Stride
from .arrays import Spot, VmemArray
from .emitter import Emitter
from .sweep import plan_axes, sweep, unroll_budget


def block_array(block: tpu.BlockOp, slot: Affine) -> VmemArray:
    """Describes one slot of a window or a scratch block, in VMEM or in SMEM."""
    size, slots, shape = slot_bytes(block), slots_of(block), block.shape
    base, within = slot * size + block.at, (block.at, block.at + slots * size)
    if block.space == "smem":
        return VmemArray(base, within, shape, _plain(smem_strides(block)), shape.dims, None, None)
    if block.kernel.authored:
        array = VmemArray.by_panels(base, within, shape, is_packed(block))
    else:
        array = VmemArray.block(block.at, shape, is_packed(block), slot, slots)
    # Only whole registers are ever stored to a column of scratch, and each holds its element in every lane.
    is_column = isinstance(block, tpu.ScratchOp) and shape.dims[-1:] == (1,) and _is_accessed_whole(block)
    return replace(array, replicated=True) if is_column else array


def _is_accessed_whole(block: tpu.BlockOp) -> bool:
    users = (use.operation for use in block.result.uses)
    return all(isinstance(op, tpu.ReadOp) or (isinstance(op, tpu.WriteOp) and not op.offsets) for op in users)


def _plain(strides: list[int]) -> tuple[Stride, ...]:
    return tuple(Stride((), stride) for stride in strides)


def forget(e: Emitter, block: tpu.BlockOp, array: VmemArray) -> None:
    """Declares a slot uninitialised, so that a run notices a result that is computed from it."""
    with e.located(block.location):
        e.do("forget", e.address(array.base, space=block.space), slot_bytes(block))


def forget_outputs(e: Emitter, kernel: tpu.KernelOp) -> None:
    for output in (kernel.output_args[place] for place in kernel.unwritten):
        layout = tpu.layout_of(output)
        e.do("forget", e.address(Affine(), e.argument(output), space=layout.space), layout.bytes)


def clear_rows_outside(e: Emitter, matrix: VmemArray, low: Affine, high: Affine) -> None:
    """Stores zeros in every register's worth of rows that is not wholly in the range."""
    (rows, _), unit = matrix.shape.dims, SUBLANES * matrix.packed
    before, after = e.ceil_div(e.minimum(low, rows), unit), e.divmod(e.maximum(high, 0), unit)[0]
    for first, end in ((Affine(), before), (after, Affine(ceil_div(rows, unit)))):
        with e.scope(sealed=True), e.loop(end - first) as trip:
            row = e.below(first + trip, ceil_div(rows, unit)) * unit
            with sweep(e, plan_axes([1], matrix.shape.dims, None, 1, unroll_budget(1))) as points:
                for point in points:
                    matrix.store_words(e, Spot((row, point[1]), 0, 1), e.vector(0))


class Semaphores:
    """Hands out the lower half of the core's semaphores. The last ones of that half are the same in all kernels."""

    def __init__(self, e: Emitter) -> None:
        half = e.chip.semaphores // 2
        self.e, self.used = e, 0
        self.arrivals = half - 1
        """Remote copies count their granules here, which nothing waits for."""
        self._barriers = range(half - 2, half - 2 - half // 8, -1)

    def take(self, block: tpu.BlockOp, count: int) -> int:
        first, self.used = self.used, self.used + count
        if self.used > self._barriers[-1]:
            message = f"the kernel needs {self.used} semaphores or more, and may have {self._barriers[-1]}"
            raise error_at(block, message, "copies that are awaited together can share one")
        return first

    def declare(self, op: tpu.ScratchOp) -> VmemArray:
        if op.barrier >= len(self._barriers):
            raise error_at(op, f"a program can have at most {len(self._barriers)} barrier semaphores")
        first = self._barriers[op.barrier] if op.barrier >= 0 else self.take(op, op.shape.size)
        strides = _plain([math.prod(op.shape.dims[d + 1 :]) for d in range(op.shape.rank)])
        return VmemArray(Affine(first), (first, first + op.shape.size), op.shape, strides, op.shape.dims, None, None)

    def release(self, op: tpu.ScratchOp) -> None:
        """Ends the life of the semaphores that were declared last. Others may signal a barrier for its next use."""
        if op.barrier < 0:
            self.used -= op.shape.size
            with self.e.located(op.location):
                self.e.do("semcheck", self.used, op.shape.size)
