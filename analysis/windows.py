"""How a kernel reaches its arrays, and what that takes in VMEM."""

import math
from typing import Literal

from xdsl.ir import Operation, SSAValue

from ..dialects import tpu, xla
from ..dialects.nesting import ops_of
from ..support.affine import UNBOUNDED
from ..support.graphs import reachable
from ..support.shapes import ceil_div, round_up
from ..targets.chip import LANES, ROW_BYTES
from ..targets.layout import rows_per_word
from .refs import accesses_to
from .vmem import block_bytes

Access = Literal["direct", "copy", "dma"]
"""A window is used in place (direct), or through blocks that loads and stores fill (copy) or that DMA fills."""


def windows_on(array: SSAValue) -> list[tpu.WindowOp]:
    return [use.operation for use in array.uses if isinstance(use.operation, tpu.WindowOp) and use.index == 0]


def is_packed(block: tpu.BlockOp) -> bool:
    """Whether narrow elements share words, as they do in a tiled array."""
    return not tpu.layout_of(block.array).linear if isinstance(block, tpu.WindowOp) else block.kernel.authored


def is_steered(kernel: tpu.KernelOp) -> bool:
    """Whether the kernel's pipeline must find out at run time when its windows move."""
    if kernel.authored or kernel.bounds:
        return True
    blocks = [op for op in ops_of(kernel.body) if isinstance(op, tpu.BlockOp)]
    return any(op.space != "vmem" or (isinstance(op, tpu.WindowOp) and op.is_computed) for op in blocks)


def access_of(window: tpu.WindowOp) -> Access:
    return access_in_vmem(window) if tpu.storage_of(window.array).space == "vmem" else "dma"


def access_in_vmem(window: tpu.WindowOp) -> Access:
    """What the access would be if the array were in VMEM."""
    return "dma" if is_steered(window.kernel) else _plain_access(window)


def _plain_access(window: tpu.WindowOp) -> Access:
    # A store must not meet another window's DMA in one row.
    others = windows_on(window.array) if window.mode != "read" else []
    return "dma" if any(_own_access(other) == "dma" for other in others) else _own_access(window)


def _own_access(window: tpu.WindowOp) -> Access:
    """Picks the window's own access. Only DMA moves elements to other lanes, or writes part of a word or a row."""
    layout, grid, indices = tpu.layout_of(window.array), window.kernel.grid, window.indices
    dims, is_written = layout.shape.dims, window.mode != "read"
    if layout.linear and dims and dims[-1] % LANES and dims[-1] != layout.shape.size:
        return "dma"

    def range_of(place: int) -> tuple[float, float]:
        index = indices[place].owner
        return (0, grid[index.axis] - 1) if isinstance(index, tpu.GridIndexOp) else UNBOUNDED

    access: Access = "direct"
    padded = layout._replace(space="vmem").padded_dims
    units = (LANES, 1 if layout.linear else rows_per_word(layout.shape), *[1] * len(dims))
    for place, (span, size, unit) in enumerate(zip(reversed(window.box), reversed(dims), units)):
        low, high = span.start.bounds(range_of)
        if span.step < 0 or (unit > 1 and (span.step > 1 or not span.start.varies_by_multiples_of(unit))):
            return "dma"
        if is_written and unit > 1 and (span.is_trimmed or (span.size % unit and low + span.size < size)):
            return "dma"
        if span.start.constant % unit and (is_written or place == 0):
            return "dma"
        room = padded[-2] if place == 1 else size
        is_cut_short = place == 1 and not layout.linear and span.step == 1  # accesses then count the rows that are left
        inside = low >= 0 and (is_cut_short or high + (span.size - 1) * span.step < room)
        if span.start.constant % unit or not inside or (is_written and span.is_trimmed):
            access = "copy"
    return access


def moves(window: tpu.WindowOp) -> bool:
    grid = window.kernel.grid
    return math.prod(grid[axis] for axis in window.axes) > 1


def slots_for(access: Access, depth: int, period: int, is_moving: bool) -> int:
    """Counts a window's slots. With DMA it has one for the body, and more for the `depth - 1` steps under way."""
    return 1 + ceil_div(depth - 1, period) if access == "dma" and is_moving else int(access != "direct")


def slots_of(block: tpu.BlockOp) -> int:
    if not isinstance(block, tpu.WindowOp):
        return 1
    if is_steered(block.kernel):
        return block.buffers or 2 if moves(block) else 1
    access = _plain_access(block) if tpu.storage_of(block.array).space == "vmem" else "dma"
    return slots_for(access, block.kernel.depth, block.period, moves(block))


def slot_bytes(block: tpu.BlockOp) -> int:
    if block.space == "smem":
        return round_up(block.shape.dims[0] * smem_strides(block)[0] if block.shape.dims else 4, ROW_BYTES)
    return block_bytes(block.shape, linear=not is_packed(block)) if block.space == "vmem" else 0


def smem_strides(block: tpu.BlockOp) -> list[int]:
    """Each element has a word. In scratch that copies fill, each index of the first dimension has its own granules."""
    strides = [4 * math.prod(block.shape.dims[d + 1 :]) for d in range(block.shape.rank)]
    is_copied = any(isinstance(op, tpu.StartDmaOp) for op in accesses_to(block.result))
    return [round_up(strides[0], ROW_BYTES), *strides[1:]] if is_copied and strides[1:] else strides


def owns_its_granules(window: tpu.WindowOp) -> bool:
    """Whether one position can be fetched while another is written back."""
    layout = tpu.layout_of(window.array)
    units = (LANES * rows_per_word(layout.shape),) if layout.linear else (LANES, rows_per_word(layout.shape))
    rows_apart = not layout.linear or layout.shape.rank < 2 or layout.shape.dims[-1] % units[0] == 0
    moving = [(span, unit) for span, unit in zip(reversed(window.box), units) if span.start.terms and unit > 1]
    aligned = all(span.start.is_multiple_of(unit) and span.step == 1 for span, unit in moving)
    return not moves(window) or (rows_apart and aligned)


def may_overwrite(source: SSAValue, output: SSAValue, in_vmem: bool) -> bool:
    """Whether two of a kernel's arguments can be one buffer: each block is read before it is written, never after."""
    reads, writes = windows_on(source), windows_on(output)
    if not (len(reads) == len(writes) == 1 and source.has_one_use() and output.has_one_use()):
        return False
    read, write = reads[0], writes[0]
    if is_steered(read.kernel):
        return False
    if tpu.layout_of(source)[:2] != tpu.layout_of(output)[:2] or write.mode == "read_write":
        return False
    if read.box != write.box or tuple(read.indices) != tuple(write.indices) or not owns_its_granules(write):
        return False
    if not in_vmem:
        return True
    alike = (access_in_vmem(read) == "dma") == (access_in_vmem(write) == "dma")
    return alike and write.period == 1 and _is_pointwise(read, write)


def may_share_with_an_input(ref: SSAValue) -> bool:
    """Whether a launch may give the body the same bytes for this block as for one that it reads."""
    if not (isinstance(write := ref.owner, tpu.WindowOp) and access_of(write) == "direct"):
        return False
    reads = [read for source in write.kernel.input_args for read in windows_on(source) if access_of(read) == "direct"]
    return any(may_overwrite(read.array, write.array, in_vmem=True) for read in reads)


def _is_pointwise(read: tpu.WindowOp, write: tpu.WindowOp) -> bool:
    """Whether all that is read goes through elementwise ops into one write of the whole block."""
    store = write.result.get_user_of_unique_use()
    if not isinstance(store, tpu.WriteOp) or store.parent is not write.parent or len(store.operands) != 2:
        return False
    for op in reachable(list[Operation]([read]), lambda op: {use.operation for use in op.results[0].uses} - {store}):
        if op is not read and not (isinstance(op, tpu.ReadOp | xla.ElementwiseOp) and op.shape.dims == read.shape.dims):
            return False
    return xla.shape_of(store.value).dims == write.shape.dims
