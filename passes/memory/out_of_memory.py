"""Says why a program does not fit."""

from ...dialects import tpu, xla
from ...dialects.locations import error_at, positions
from ...support.errors import Error
from ...support.shapes import bytes_text
from .aliasing import Buffer
from .hbm import HbmPlan

_BUFFERS_LISTED = 8


def out_of_memory(plan: HbmPlan, needed: int, target: tpu.Target, limit: int, optimized: bool) -> Error:
    liveness, chip, time = plan.liveness, target.chip, plan.busiest_time()
    function, is_limited = liveness.function, limit < chip.hbm_bytes
    culprit = next((op for op, when in liveness.times.items() if when == time), function)
    live = [buffer for buffer in plan.buffers if time in range(*liveness.reserved(buffer))]
    available = f"hbm_limit allows {limit}" if is_limited else f"{chip.name} has {limit}"
    doing = (
        f"the kernel {culprit.origin or culprit.kernel}" if isinstance(culprit, tpu.LaunchOp) else f"'{culprit.name}'"
    )
    notes = [
        f"that is {bytes_text(needed - limit)} too much: arguments, results and constants take "
        f"{bytes_text(plan.fixed_bytes)}, and temporaries {bytes_text(needed - plan.fixed_bytes)} more",
        f"the largest of the {len(live)} buffers at the peak" + (f", in {doing}:" if time else ":"),
        *map(_row, sorted(live, key=lambda buffer: -buffer.bytes)[:_BUFFERS_LISTED]),
        *_advice(plan, live, needed, target, limit, optimized),
    ]
    place = culprit if plan.intervals else function
    return error_at(place, f"the program needs {needed} bytes of HBM, and {available}", *notes)


def _row(buffer: Buffer) -> str:
    places = [str(position) for position in positions(buffer.maker.location)][:2]
    what = f"argument {buffer.argument}" if buffer.argument is not None else buffer.role
    sizes = f"{bytes_text(buffer.bytes)} ({bytes_text(buffer.unpadded_bytes)} unpadded)"
    return f"  {sizes}: {buffer}, {what}" + (f", at {', from '.join(places)}" if places else "")


def _advice(
    plan: HbmPlan, live: list[Buffer], needed: int, target: tpu.Target, limit: int, optimized: bool
) -> list[str]:
    """Only what would help this program."""
    advice, chip = [], target.chip
    can_shrink = plan.intervals and plan.fixed_bytes <= limit
    if limit < chip.hbm_bytes >= plan.fixed_bytes:
        advice.append("raise hbm_limit")
    if can_shrink and not optimized:
        advice.append("use opt_level 1 or more with memory_optimization, to recompute and offload temporaries")
    if can_shrink and target.vmem_bytes < chip.vmem_bytes:
        advice.append("raise vmem_bytes, so that more temporaries stay on the chip")
    fresh = [xla.shape_of(buffer.values[0]) for buffer in plan.buffers if buffer.role == "result"]
    donatable = [
        buffer
        for buffer in plan.buffers
        if buffer.argument is not None and not buffer.is_donated and xla.shape_of(buffer.values[0]) in fresh
    ]
    if donatable:
        largest = max(donatable, key=lambda buffer: buffer.bytes)
        advice.append(f"donate arguments that have the type of a result, such as argument {largest.argument}")
    if (padding := sum(buffer.bytes - buffer.unpadded_bytes for buffer in live)) > needed // 10:
        advice.append(f"padding takes {bytes_text(padding)}: make last dimensions multiples of 128")
    if needed > chip.hbm_bytes:
        advice.append("choose a target with more HBM, shard the program, or use a smaller batch")
    return advice
