from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...analysis.aliasing import Liveness
from ...dialects import tpu, xla
from ...dialects.locations import error_at
from ...dialects.modules import entry_function
from ...support.errors import Error
from ..checkers.buffers import check_buffers
from .hbm import HbmPlan
from .hbm_need import OutOfMemory
from .kernels import lay_out_kernels
from .out_of_memory import need_of
from .packing import lower_bound


@dataclass(frozen=True)
class AssignBuffers(ModulePass):
    """Gives each value that is not on the chip an offset in HBM, and each window and scratch block one in VMEM.

    Arguments, results and constants come first. Temporaries share the rest by their lifetimes. Needs
    `tpu-insert-copies`, and ends with the checks of `tpu-check-buffers`.
    """

    name = "tpu-assign-buffers"
    reuse: bool = False
    """Whether outputs may overwrite inputs, and temporaries borrow the places of results and donated arguments."""
    limit: int = 0
    """The bytes of HBM that the program may use, or 0 for all that the device has."""
    depth: int = 2
    """How many grid steps are under way at once in kernels that do not say, or 0 to choose by cost."""
    as_xla: bool = False
    """Whether `reuse` goes only as far as in XLA."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        function, target = entry_function(op), tpu.target_of(op)
        if self.depth == 1 or min(self.depth, self.limit) < 0:
            raise error_at(function, "the depth must be 0 or at least 2, and the limit cannot be negative")
        liveness = Liveness(function)
        plan = HbmPlan(liveness, tpu.kernels_of(op), self.reuse, as_xla=self.as_xla)
        needed, limit = plan.pack(), hbm_limit(target, self.limit)
        for buffer, offset in plan.offsets.items():
            buffer.place("hbm", offset)
        if needed > limit:
            raise OutOfMemory(need_of(plan, needed, target, self.reuse), limit)
        _place_on_host(HbmPlan(liveness, tpu.kernels_of(op), self.reuse, space="host"))
        function.update_function_type()
        lay_out_kernels(op, liveness, self.depth)
        try:
            check_buffers(op)
        except Error as error:
            error.notes += ("tpu-insert-copies must run before tpu-assign-buffers",)
            raise


def hbm_limit(target: tpu.Target, given: int) -> int:
    return min(given or target.hbm_bytes, target.hbm_bytes)


def _place_on_host(plan: HbmPlan) -> None:
    """Places the buffers in host memory, above the area where segments keep their copies of values in HBM."""
    calls = [(*op.operands, *op.results) for op in plan.liveness.times if isinstance(op, xla.HostOp)]
    base = max((sum(tpu.layout_of(x).bytes for x in values if not tpu.is_on_host(x)) for values in calls), default=0)
    plan.pack()
    for buffer, offset in plan.offsets.items():
        buffer.place("host", base + offset)


@dataclass(frozen=True)
class PrintBufferLiveness(ModulePass):
    """Prints each buffer's size and lifetime, counted in ops of the entry function, and the peak."""

    name = "print-buffer-liveness"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        buffers = Liveness(entry_function(op)).buffers
        for number, buffer in enumerate(buffers):
            holds = ", ".join(f"%{value.name_hint}" for value in buffer.values if value.name_hint)
            print(f"// buffer {number}: {buffer.bytes} bytes, live [{buffer.start}, {buffer.end}) {holds}".rstrip())
        print(f"// peak: {lower_bound([(b.start, b.end, b.bytes) for b in buffers])} bytes")
