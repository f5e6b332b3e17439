"""What a set of ops costs as one kernel, by a roofline on shapes alone."""

from collections.abc import Sequence

from ...dialects import tpu, xla


def cycles(ops: Sequence[xla.Op], target: tpu.Target) -> float:
    inside = set(ops)
    read = {value for op in ops for value in op.operands if value.owner not in inside}
    written = [value for op in ops for value in op.results if any(u.operation not in inside for u in value.uses)]
    traffic = sum(tpu.layout_of(value).bytes for value in (*read, *written))
    return target.chip.cycles(target.chip.launch_us) + traffic / target.chip.hbm_bytes_per_cycle


def saving(ops: Sequence[xla.Op], target: tpu.Target) -> float:
    """The cycles saved by running `ops` as one kernel rather than one each."""
    return sum(cycles([op], target) for op in ops) - cycles(ops, target)
