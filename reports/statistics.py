"""The figures of a run or an estimate."""

from collections.abc import Sequence
from typing import Any

from ..dialects.locations import positions
from ..runtime.image import Image
from ..runtime.program import ENTRY, Kernel
from ..runtime.segments import segments_of
from ..targets.chip import Chip
from .memory import memory_statistics


def _host_placements(image: Image) -> list[dict[str, Any]]:
    return [
        {"segment": number, "op": op.name, "location": str(next(positions(op.location), "")), "reason": reason}
        for number, segment in enumerate(segments_of(image))
        for op, reason in segment.op.placed
    ]


def static_statistics(image: Image, kernels: Sequence[Kernel]) -> dict[str, Any]:
    """Those that need no run."""
    chip, ends = image.chip, image.with_role("argument") + image.with_role("result")
    bundles = [bundle for kernel in kernels for bundle in kernel.bundles]
    names = [instruction.opcode.name for bundle in bundles for instruction in bundle]
    flops, placements = image.metadata.get("flops", 0), _host_placements(image)
    return {
        "target": chip.name,
        "cores": image.cores,
        "kernels": names.count("call"),
        "distinct_kernels": sum(kernel.name != ENTRY for kernel in kernels),
        "instructions": len(names),
        "bundles": len(bundles),
        "host_ops": len(placements),
        "host_segments": len(image.segments),
        "host_placements": placements,
        "spills": image.metadata.get("spills", 0),
        "argument_bytes": sum(buffer.layout.bytes for buffer in image.with_role("argument")),
        "result_bytes": sum(buffer.layout.bytes for buffer in image.with_role("result")),
        "temp_bytes": image.memory.get("hbm", 0) - sum(size for _, size in {(b.offset, b.layout.bytes) for b in ends}),
        "vmem_bytes": image.memory.get("vmem", 0),
        "memory": memory_statistics(image),
        "flops": flops,
        "patterns": dict(image.metadata.get("patterns", {})),
    }


def timed_statistics(image: Image, cycles: int, hbm_bytes: int, data_dependent: bool) -> dict[str, Any]:
    microseconds = cycles / (image.chip.clock_ghz * 1000)
    return {
        "cycles": cycles,
        "microseconds": microseconds,
        "data_dependent": data_dependent,
        "hbm_bytes": hbm_bytes,
        "roofline_microseconds": _roofline_microseconds(image, hbm_bytes),
    }


def hbm_gb_per_s(chip: Chip, cores: int) -> float:
    """HBM's peak, for the cores in use."""
    return chip.hbm_gb_per_s * (1 if chip.cores_share_bandwidth else cores / chip.cores)


def _roofline_microseconds(image: Image, hbm_bytes: int) -> float:
    """Arguments and results must cross HBM's pins once, unless the program does not even move that much."""
    chip, ends = image.chip, image.with_role("argument") + image.with_role("result")
    compulsory = min(hbm_bytes, sum(buffer.shape.size * buffer.shape.dtype.itemsize for buffer in ends))
    bandwidth = hbm_gb_per_s(chip, image.cores) * 1e9
    int8_flops = image.metadata.get("int8_flops", 0)
    as_bf16 = image.metadata.get("flops", 0) - int8_flops + int8_flops / max(chip.mxu_int8_rate, 1)
    return 1e6 * max(as_bf16 / (chip.peak_flops * image.cores), compulsory / bandwidth)
