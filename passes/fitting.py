"""The passes that ask the code generator how much VMEM a kernel takes. Only it knows every layout that it will need."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock

from cachetools import LRUCache, cached
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..analysis.basic_blocks import split_blocks
from ..analysis.structure import kernel_key
from ..analysis.vmem import vmem_limit
from ..dialects import tpu, xla
from ..dialects.modules import new_context
from ..support.errors import Error
from ..support.recursion import deep_recursion
from ..targets.chip import VREG_BYTES, Chip
from .codegen.emitter import Emitter
from .codegen.grid import pipeline_of
from .machine.liveness import pressure
from .machine.spill import slot_of
from .memory.kernels import end_of_blocks, place_blocks
from .registry import PASSES
from .tiling.tile import tile_fusions


@dataclass(frozen=True)
class Tile(ModulePass):
    """Turns each fusion into a kernel that fits in VMEM, with its windows, temporaries and spills.

    Equal fusions share one kernel. A fusion that no tile fits is split in two.
    """

    name = "tpu-tile"
    tile: tuple[int, ...] = ()
    """Sizes to use instead of the cost model's: for the result's dimensions, then for the reduced ones."""
    depth: int = 0
    """How many grid steps are under way at once in the kernels of fusions that do not say, unless it is 0."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = tpu.target_of(op)

        def vmem_bytes(kernel: tpu.KernelOp) -> int:
            return end_of_blocks(kernel) + arena_bytes(kernel, target)

        if self.depth and not 2 <= self.depth <= 64:
            raise Error("the depth must be 0, or between 2 and 64")
        tile_fusions(ctx, op, self.tile, self.depth, vmem_bytes)


@dataclass(frozen=True)
class MeasureKernels(ModulePass):
    """Notes on each kernel the VMEM that its temporaries and spills take, so that planning leaves that much free.

    An authored kernel gets all that its limit allows."""

    name = "tpu-measure-kernels"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = tpu.target_of(op)
        for kernel in tpu.kernels_of(op).values():
            size = (
                vmem_limit(kernel, target) - end_of_blocks(kernel) if kernel.authored else arena_bytes(kernel, target)
            )
            kernel.properties["arena_bytes"] = xla.FieldAttr(max(size, 0))


def _trial_key(kernel: tpu.KernelOp, target: tpu.Target) -> Hashable:
    return kernel_key(kernel), kernel.depth, *map(tpu.storage_of, kernel.body.args), target


@cached(LRUCache(1 << 12), _trial_key, Lock())
def arena_bytes(kernel: tpu.KernelOp, target: tpu.Target) -> int:
    """Lowers a copy of the kernel, and throws the code away. Both passes and the tuner ask about the same kernels."""
    place_blocks(trial := kernel.clone())
    trial.properties["arena"] = xla.FieldAttr((0, target.vmem_bytes))
    tpu.set_target(module := ModuleOp([trial]), target)
    size = 0
    with suppress(Error), deep_recursion():  # tpu-lower reports a kernel that cannot be lowered
        for name in ("xla-expand-math", "xla-cse"):
            PASSES[name]().apply(new_context(), module)
        (pipeline := pipeline_of(e := Emitter(target.chip), trial, target.cores)).emit()
        size = pipeline.arena.peak + _spill_bytes(pressure(split_blocks(e.code)), target.chip)
    return size + min(target.vmem_bytes // 16 // VREG_BYTES, target.chip.vector_registers) * VREG_BYTES


def _spill_bytes(live: dict[str, int], chip: Chip) -> int:
    """Estimates spills from what lowering keeps live, since later passes fill only the registers that are free.

    Each value too many takes a slot, and its reloads may push out one more."""
    vectors, tiles = live["v"] - chip.vector_registers, (live["m"] - chip.tiles_per_mxu) * chip.mxus
    return sum(2 * max(excess, 0) * slot_of(file, chip)[1] for file, excess in (("v", vectors), ("m", tiles)))
