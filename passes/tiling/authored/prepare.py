from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ....dialects import tpu, xla
from ....dialects.canonicalization import RULES as CANONICAL
from ....dialects.nesting import ops_in
from ....dialects.rules import Rules, remove_dead_code
from ...graph.cse import merge_equal_ops
from ...legalize.expansions import RULES as EXPANSIONS
from ...legalize.types import legalize_kernel
from .accesses import align_accesses, forward_bitcasts
from .arithmetic import RULES as ARITHMETIC
from .joined_writes import split_joined_writes
from .narrow_types import has_narrow_types, pass_as_bits, store_as_bits
from .rerolling import reroll_loops
from .unit_dims import RULES as UNIT_DIMS
from .write_order import merge_reads, merge_updates, order_writes

_RULES = Rules(CANONICAL, UNIT_DIMS, ARITHMETIC)
# The expansion of a long concatenation is for the graph; a kernel joins any number of parts.
_RULES.rules += [(kinds, rule) for kinds, rule in EXPANSIONS.rules if xla.ConcatenateOp not in kinds]


@dataclass(frozen=True)
class PrepareKernels(ModulePass):
    """Rewrites the bodies of authored kernels into what the code generator takes, and leaves their work as it is.

    Each load and store gets a view that starts on a whole word and in the first lane, and shifts the rest in registers.
    Values lose their outer dimensions of size 1, narrow types become bits, and rare ops are expanded. Stores are split
    and ordered so that they can ride on matmuls, and unrolled loops are rolled up. Barrier semaphores are numbered
    from 0. Outputs that are read back are noted, so that a run can check that they were written first.
    """

    name = "tpu-prepare-kernels"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        kernels = {name: kernel for name, kernel in tpu.kernels_of(op).items() if kernel.authored}
        barriers: dict[int, int] = {}
        for kernel in kernels.values():
            _prepare(kernel)
            for scratch in (scratch for scratch in ops_in(kernel, tpu.ScratchOp) if scratch.barrier >= 0):
                scratch.properties["barrier"] = xla.FieldAttr(barriers.setdefault(scratch.barrier, len(barriers)))
        unwritten = {name: _outputs_read_back(kernel) for name, kernel in kernels.items()}
        for launch in ops_in(op, tpu.LaunchOp) if kernels else ():
            if launch.kernel in kernels:
                launch.properties["authored"] = xla.FieldAttr(True)
                unwritten[launch.kernel] -= {output for output, place in enumerate(launch.aliases) if place >= 0}
                for place, array in zip(launch.on_host, launch.host_arrays):
                    tpu.set_storage(kernels[launch.kernel].body.args[place], tpu.storage_of(array))
                pass_as_bits(launch)
        for name, outputs in unwritten.items():
            kernels[name].properties["unwritten"] = xla.FieldAttr(tuple(sorted(outputs)))


def _outputs_read_back(kernel: tpu.KernelOp) -> set[int]:
    """The outputs that the kernel copies from, unless another chip might write them before it starts."""
    if ops_in(kernel, tpu.StartRemoteDmaOp):
        return set()
    roots = (tpu.root_of(copy.source) for copy in ops_in(kernel, tpu.StartDmaOp))
    arrays = {root.source for root in roots if isinstance(root, tpu.ArrayOp)}
    return {place for place, output in enumerate(kernel.output_args) if output in arrays}


def _prepare(kernel: tpu.KernelOp) -> None:
    if is_narrow := has_narrow_types(kernel):
        store_as_bits(kernel)
    align_accesses(kernel)
    forward_bitcasts(kernel)
    _RULES.apply(kernel)
    if is_narrow:
        legalize_kernel(kernel)
        _RULES.apply(kernel)
    split_joined_writes(kernel)
    merge_equal_ops(kernel)  # so that equal views are one value
    merge_reads(kernel.body)
    merge_equal_ops(kernel)
    reroll_loops(kernel.body)
    remove_dead_code(kernel)
    merge_updates(kernel.body)
    order_writes(kernel.body)
