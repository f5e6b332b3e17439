"""What tiling, planning and lowering agree on about a kernel's local memories."""

import math

from xdsl.ir import Operation

from ..dialects import tpu
from ..dialects.locations import error_at
from ..support.errors import Error
from ..support.shapes import Shape, ceil_div, round_up
from ..targets.chip import LANES, ROW_BYTES, SUBLANES, Chip
from ..targets.layout import rows_per_word, tile_rows

SPILL_ALLOWANCE_SHARE = 0.125
"""Of VMEM, what tiling leaves free for spills and for its own errors of estimate."""

MOST_KERNEL_ARGUMENTS = 128
ARGUMENT_BYTES = 8
"""`main` passes a kernel its arguments at the start of SMEM."""
STAGING = MOST_KERNEL_ARGUMENTS * ARGUMENT_BYTES
"""The SMEM granule through which `main` moves scalars to and from HBM."""
KERNEL_FRAME = STAGING + ROW_BYTES
"""From here to the middle of SMEM, kernels spill. `main` has the upper half."""


def padded_rows(shape: Shape, packed: int) -> int:
    """Of a block whose second-last dimension has `packed` rows to a word."""
    rows = shape.dims[-2]
    return round_up(rows, SUBLANES * packed) if rows > SUBLANES else round_up(rows, tile_rows(shape))


def block_bytes(shape: Shape, linear: bool = False) -> int:
    """Of a window or a scratch block. Narrow elements are packed as in HBM, unless the array is linear."""
    panels = ceil_div(shape.dims[-1] if shape.dims else 1, LANES)
    if shape.rank < 2:
        return panels * ROW_BYTES
    packed = 1 if linear else rows_per_word(shape)
    return math.prod(shape.dims[:-2]) * panels * padded_rows(shape, packed) // packed * ROW_BYTES


def deepest(kernel: tpu.KernelOp, chip: Chip) -> int:
    """The most steps that it can have under way. Each slot takes a semaphore, of which kernels have the lower half."""
    windows = sum(isinstance(op, tpu.WindowOp) for op in kernel.body.ops)
    return max((chip.semaphores // 2 - 1) // max(windows, 1), 2)


class ArenaOverflow(Error):
    """Kernels need more VMEM than they have. The driver tiles their fusions again, with less."""

    def __init__(self, culprit: Operation, needs: dict[str, int]) -> None:
        """`needs` gives the bytes for each fusion's label."""
        message = f"the kernel needs {list(needs.values())[-1]} bytes of VMEM, which is more than it may use"
        super().__init__(message, error_at(culprit, "").position, ["use smaller tiles, or allow more with vmem_bytes"])
        self.needs = needs
