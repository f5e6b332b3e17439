"""The figures of each kernel: its code, and where its simulated cycles went."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ..analysis.basic_blocks import split_blocks
from ..cost import rates
from ..passes.machine.liveness import pressure
from ..runtime.encoding import encode
from ..runtime.image import Image
from ..runtime.program import ENTRY, Kernel
from ..targets.chip import REGISTER_FILES
from ..targets.instruction import Label
from .lines import authored_flops, line_statistics
from .statistics import hbm_gb_per_s, ragged_shares

if TYPE_CHECKING:
    from ..runtime.simulator.activity import Activity, CallTotals


def kernel_statistics(image: Image, kernels: Sequence[Kernel], activity: "Activity") -> list[dict[str, Any]]:
    """A row for each kernel and for `main`, the slowest first."""
    launches: dict[str, list[CallTotals]] = defaultdict(list)
    for launch in activity.launches():
        launches[launch.kernel].append(launch)
    rows, by_line, ran = [], line_statistics(image, activity), authored_flops(activity)
    shares = ragged_shares(image, activity)
    for kernel in kernels:
        known = image.metadata.get("kernels", {}).get(kernel.name, {})
        source = {key: list(known.get(key, ())) for key in ("labels", "positions")}
        flops = [known.get(key, 0) * shares.get(kernel.name, 1) for key in ("flops", "int8_flops")]
        timed = _timed(image, launches[kernel.name], flops, ran.get(kernel.name, (0, 0)))
        if kernel.name == ENTRY:  # its prefetches go on while kernels run
            timed["bandwidth_utilisation"] = None
        rows.append({"name": kernel.name} | source | _static(kernel) | {"spills": known.get("spills", 0)} | timed)
        rows[-1] |= by_line.get(kernel.name, {}) | ({"vmem": known["vmem"]} if "vmem" in known else {})
    return sorted(rows, key=lambda row: -row["cycles"])


def _static(kernel: Kernel) -> dict[str, Any]:
    code = [each for item in kernel.items for each in ([item] if isinstance(item, Label) else item)]
    instructions = [item for item in code if not isinstance(item, Label)]
    files = [register.file for register in {register for i in instructions for register in i.registers}]
    peak = pressure(split_blocks(code))
    return {
        "instructions": len(instructions),
        "bundles": len(kernel.bundles),
        "code_bytes": len(encode([kernel])),
        "registers": {name: files.count(file) for file, name in REGISTER_FILES.items()},
        "peak_pressure": {name: peak[file] for file, name in REGISTER_FILES.items()},
    }


def _timed(
    image: Image, launches: "list[CallTotals]", per_launch: Sequence[float], counted: Sequence[int]
) -> dict[str, Any]:
    """Sums a kernel's launches. Cycles are the mean over the cores, so that all kernels add up to a core's time.

    `per_launch` and `counted` have all flops and the int8 flops, of one launch and as counted in a user's kernel."""
    chip, cores = image.chip, image.cores
    core_cycles = sum(launch.cycles for launch in launches)
    runs, hbm_bytes = sum(each.runs for each in launches if each.core == 0), sum(each.hbm_bytes for each in launches)
    flops, int8_flops = (round(runs * each) + more for each, more in zip(per_launch, counted))
    microseconds = rates.microseconds(chip, core_cycles / cores)
    counts = {"mxu": chip.mxus, "xlu": chip.xlus, "eup": 1}
    busy = {unit: n / counts[unit] for unit, n in _summed(each.units for each in launches).items()}
    busy |= {slot: n / chip.slots(slot) for slot, n in _summed(each.slots for each in launches).items()}
    utilisation = {name: cycles / max(core_cycles, 1) for name, cycles in busy.items()}
    bandwidth = hbm_gb_per_s(chip, cores) * 1e3
    return {
        "launches": runs,
        "cycles": core_cycles / cores,
        "microseconds": microseconds,
        "issue_cycles": sum(launch.bundles for launch in launches) / cores,
        "stall_cycles": {cause: n / cores for cause, n in _summed(each.stalls for each in launches).items()},
        "flops": flops,
        "int8_flops": int8_flops,
        "hbm_bytes": hbm_bytes,
        "arithmetic_intensity": flops / hbm_bytes if hbm_bytes else None,
        "utilisation": utilisation,
        "flops_utilisation": flops / (microseconds * 1e-6 * chip.peak_flops * cores) if microseconds else 0.0,
        "bandwidth_utilisation": hbm_bytes / (microseconds * bandwidth) if microseconds else 0.0,
    }


def _summed(tables: Iterable[dict[str, int]]) -> dict[str, int]:
    totals = Counter[str]()
    for table in tables:
        totals.update(table)
    return totals
