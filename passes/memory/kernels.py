"""Fits kernels to the places of their arguments."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import count

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from ...analysis.aliasing import Liveness
from ...analysis.structure import structure_key
from ...analysis.vmem import KERNEL_FRAME, deepest, vmem_limit
from ...analysis.windows import is_steered, slot_bytes, slots_of
from ...cost.launches import KernelPlans, spaces_of
from ...cost.plan import KernelPlan
from ...dialects import tpu, xla
from ...dialects.modules import entry_function
from ...dialects.nesting import ops_in
from ..remarks import remark
from .stacked import narrow_argument

_DEPTHS = (3, 4, 6, 8)
_WORTH_A_SLOT = 1.03


def _launches(module: ModuleOp) -> dict[str, list[tpu.LaunchOp]]:
    launches = defaultdict(list)
    for op in ops_in(entry_function(module), tpu.LaunchOp):
        launches[op.kernel].append(op)
    return launches


def _call(launch: tpu.LaunchOp, name: str) -> None:
    if launch.kernel != name:
        launch.properties["origin"] = xla.FieldAttr(launch.origin or launch.kernel)
        launch.properties["kernel"] = xla.FieldAttr(name)


def specialise_kernels(module: ModuleOp) -> None:
    """A kernel's code depends on the memory of each argument, though not on the address.

    So launches share a kernel as long as they agree on the memories, and each other choice gets a copy. So does a
    launch that has been given a prefetched slice instead of the whole array.
    """
    kernels, changed = tpu.kernels_of(module), False
    for name, launches in _launches(module).items():
        groups: dict[Hashable, list[tpu.LaunchOp]] = defaultdict(list)
        for launch in launches:
            groups[(*spaces_of(launch), *map(xla.shape_of, launch.operands))].append(launch)
        copies = [kernels[name]]
        while len(copies) < len(groups):
            fresh = next(f"{name}.{n}" for n in count(1) if f"{name}.{n}" not in kernels)
            module.body.block.insert_op_after(copy := kernels[name].clone(), copies[-1])
            copy.properties["symbol"] = xla.FieldAttr(fresh)
            kernels[fresh] = copy
            copies.append(copy)
        for kernel, group in zip(copies, groups.values()):
            for argument, operand in zip(kernel.input_args, group[0].operands):
                if xla.shape_of(argument) != xla.shape_of(operand):
                    narrow_argument(argument, operand)
            for argument, space in zip(kernel.body.args, spaces_of(group[0])):
                storage = tpu.storage_of(argument)
                if (storage.space or "hbm") != space:
                    moved = {"space": None, "offset": 0} if space == "hbm" else {"space": space, "offset": -1}
                    tpu.set_storage(argument, storage._replace(**moved))
                    changed = True
            for launch in group:
                _call(launch, kernel.symbol)
    if changed and any(kernel.arena for kernel in kernels.values()):
        _merge_again(module)


def _merge_again(module: ModuleOp) -> None:
    """Merges the copies of kernels that an earlier pass made and that have since become equal."""
    first: dict[Hashable, str] = {}
    kernels, launches = tpu.kernels_of(module), _launches(module)
    for name in launches:
        place_blocks(kernels[name])
        if (kept := first.setdefault(structure_key(kernels[name], ("symbol", "arena")), name)) != name:
            module.body.block.erase_op(kernels[name])
            for launch in launches[name]:
                _call(launch, kept)


def place_blocks(kernel: tpu.KernelOp) -> int:
    """Places the kernel's blocks, and returns the address at which they end in VMEM."""
    in_vmem = list(_places(kernel.body, "vmem", kernel.lends))
    for block, at, _ in (*_places(kernel.body, "smem", KERNEL_FRAME), *in_vmem):
        block.properties["at"] = xla.FieldAttr(at)
    return max((end for *_, end in in_vmem), default=kernel.lends)


def end_of_blocks(kernel: tpu.KernelOp) -> int:
    """Returns what `place_blocks` would, and leaves the kernel as it is."""
    return max((end for *_, end in _places(kernel.body, "vmem", kernel.lends)), default=kernel.lends)


def _places(body: Block, space: str, top: int) -> Iterator[tuple[tpu.BlockOp, int, int]]:
    """Yields the start and the end of a body's own blocks, and then of those in its nests, which share their places."""
    for block in body.ops:
        if isinstance(block, tpu.BlockOp) and block.space == space:
            yield block, top, (top := top + slots_of(block) * slot_bytes(block))
    for nest in (op for op in body.ops if isinstance(op, tpu.NestOp)):
        yield from _places(nest.body, space, top)


def lay_out_kernels(module: ModuleOp, liveness: Liveness, depth: int | None) -> None:
    """Places each kernel's blocks, and gives it an arena that ends below the arrays in VMEM.

    Kernels that name no depth of buffering get `depth`: 0 for the one that is quickest, None to leave it.
    """
    costs, launches = KernelPlans(module), _launches(module)
    capacity = costs.target.vmem_bytes
    lowest = np.full(liveness.time + 2, capacity)
    for buffer in liveness.buffers:
        if buffer.space == "vmem":
            lowest[buffer.start : buffer.end] = np.minimum(lowest[buffer.start : buffer.end], buffer.offset)
    for name, kernel in costs.kernels.items():
        end = min((int(lowest[liveness.times[launch]]) for launch in launches[name]), default=capacity)
        if depth is not None and "depth" not in kernel.properties and launches[name] and not is_steered(kernel):
            launch = launches[name][0]
            most = deepest(kernel, costs.target.chip)
            if (chosen := _depth(costs.of(launch), spaces_of(launch), end, depth, most)) != kernel.depth:
                kernel.properties["depth"] = xla.FieldAttr(chosen)
                remark(kernel, "applied", f"{name} keeps {chosen} steps under way")
        end = min(end, vmem_limit(kernel, costs.target)) if kernel.authored else end
        kernel.properties["arena"] = xla.FieldAttr((place_blocks(kernel), end))


def _depth(plan: KernelPlan, spaces: list[str], room: int, wanted: int, most: int) -> int:
    """Picks the depth of buffering. More slots hide more latency, but even a wanted depth must leave the arena room."""

    def fits(depth: int) -> bool:
        return depth <= most and plan.block_bytes(spaces, depth) + plan.arena_bytes <= room

    if wanted:
        return next((depth for depth in range(wanted, 2, -1) if fits(depth)), 2)
    best = 2
    for depth in (depth for depth in _DEPTHS if depth <= plan.steps and fits(depth)):
        if _WORTH_A_SLOT * plan.time(spaces, depth).cycles < plan.time(spaces, best).cycles:
            best = depth
    return best
