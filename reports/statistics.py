"""The figures of a run or an estimate."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..cost import rates
from ..dialects.locations import positions
from ..runtime.image import Image, ImageBuffer
from ..runtime.lines import AUTHORED_LINES
from ..runtime.program import ENTRY, Kernel
from ..runtime.segments import segments_of
from ..runtime.steering import steering_of
from ..targets.accuracy import measured_error
from ..targets.chip import Chip
from .lines import authored_flops
from .memory import memory_statistics

if TYPE_CHECKING:
    from ..runtime.simulator.activity import Activity


def _host_placements(image: Image) -> list[dict[str, Any]]:
    return [
        {"segment": number, "op": op.name, "location": str(next(positions(op.location), "")), "reason": reason}
        for number, segment in enumerate(segments_of(image))
        for op, reason in segment.op.placed
    ]


def _ends_in(image: Image, space: str) -> list[ImageBuffer]:
    return [buffer for buffer in image.buffers if buffer.role in ("argument", "result") and buffer.space == space]


def _bytes_in(image: Image, space: str) -> dict[str, int]:
    needed = image.needed_in(space)
    return {"argument_bytes": needed.arguments, "result_bytes": needed.results, "temp_bytes": needed.temporaries}


def static_statistics(image: Image, kernels: Sequence[Kernel]) -> dict[str, Any]:
    chip = image.chip
    bundles = [bundle for kernel in kernels for bundle in kernel.bundles]
    names = [instruction.opcode.name for bundle in bundles for instruction in bundle]
    placements = _host_placements(image)
    return {
        "target": chip.name,
        "cores": image.cores,
        "emulate": (emulate := image.metadata.get("options", {}).get("emulate") or "none"),
        "measured_error": measured_error(chip, emulate, AUTHORED_LINES in image.metadata),
        "kernels": names.count("call"),
        "distinct_kernels": sum(kernel.name != ENTRY for kernel in kernels),
        "instructions": len(names),
        "bundles": len(bundles),
        "host_ops": len(placements),
        "host_segments": len(image.segments),
        "host_placements": placements,
        "spills": image.metadata.get("spills", 0),
        **_bytes_in(image, "hbm"),
        **{f"host_{key}": size for key, size in _bytes_in(image, "host").items()},
        "vmem_bytes": image.memory.get("vmem", 0),
        "memory": memory_statistics(image),
        "patterns": dict(image.metadata.get("patterns", {})),
    }


def timed_statistics(
    image: Image, cycles: int, hbm_bytes: int, data_dependent: bool, activity: "Activity"
) -> dict[str, Any]:
    flops, int8_flops = _flops_done(image, activity)
    microseconds = cycles / (image.chip.clock_ghz * 1000)
    one_way = busier_way(activity.pcie_bytes, activity.pcie_bytes_to_host)
    return {
        "cycles": cycles,
        "microseconds": microseconds,
        "data_dependent": data_dependent,
        "hbm_bytes": hbm_bytes,
        "pcie_bytes": activity.pcie_bytes,
        "pcie_bytes_to_host": activity.pcie_bytes_to_host,
        "flops": flops,
        "roofline_microseconds": _roofline_microseconds(image, flops, int8_flops, hbm_bytes, one_way),
    }


def busier_way(pcie_bytes: int, to_host: int) -> int:
    """The bytes that decide how long PCIe is busy, since it carries both ways at once."""
    return max(to_host, pcie_bytes - to_host)


def _flops_done(image: Image, activity: "Activity") -> tuple[int, int]:
    """Returns all useful flops and the int8 flops, for the trips and the branches that the run really took."""
    runs = defaultdict[str, float](float)
    for launch in activity.launches():
        runs[launch.kernel] += launch.runs * (launch.core == 0)
    kernels = {name: row for name, row in image.metadata.get("kernels", {}).items() if "launches" in row}
    counted = authored_flops(activity)
    for name, share in ragged_shares(image, activity).items():
        runs[name] *= share

    def done(key: str, place: int) -> int:
        unforeseen = sum((runs[name] - row["launches"]) * row[key] for name, row in kernels.items())
        return image.metadata.get(key, 0) + round(unforeseen) + sum(each[place] for each in counted.values())

    return done("flops", 0), done("int8_flops", 1)


def ragged_shares(image: Image, activity: "Activity") -> dict[str, float]:
    """Bounds the share of each ragged dot's flops that its kernel did. Rows after the last group take no matmuls."""
    steering, launches, known = steering_of(image), activity.launches(), image.metadata.get("kernels", {})
    calls = [point.number for point in steering.points if point.kind == "sizes"] if steering else []
    shares = {}
    for name in {launches[activity.tables.sites[call] * image.cores].kernel for call in calls}:
        own, row = [launch for launch in launches if launch.kernel == name], known.get(name, {})
        if flops := row.get("flops", 0) * sum(launch.runs for launch in own if launch.core == 0):
            as_bf16 = flops / (image.chip.quick_rate if row["int8_flops"] else 1)
            busy = sum(launch.units["mxu"] for launch in own) / image.chip.mxus
            shares[name] = min(busy / rates.matrix(image.chip, as_bf16), 1)
    return shares


def hbm_gb_per_s(chip: Chip, cores: int) -> float:
    return chip.hbm_gb_per_s * (1 if chip.cores_share_bandwidth else cores / chip.cores)


def _roofline_microseconds(image: Image, flops: int, int8_flops: int, hbm_bytes: int, pcie_bytes: int) -> float:
    """Returns the least possible time. Its traffic is capped by the run's, as data may decide what is read."""
    chip, ends = image.chip, _ends_in(image, "hbm")
    whole = sum(buffer.shape.bytes for buffer in ends)
    compulsory = min(hbm_bytes, image.metadata.get("compulsory_bytes", whole))
    bandwidth = hbm_gb_per_s(chip, image.cores) * 1e9
    as_bf16 = flops - int8_flops + int8_flops / chip.quick_rate
    moving = min(pcie_bytes, image.metadata.get("moved_bytes", 0)) / (chip.device_pcie_gb_per_s * 1e9)
    return 1e6 * max(as_bf16 / (chip.peak_flops * image.cores), compulsory / bandwidth, moving)
