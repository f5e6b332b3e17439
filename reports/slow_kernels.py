"""Finds the kernels that take far longer than their own work needs, so that nobody takes their time for the chip's.

The bound is that of the kernel as it was fused, so work that an expansion adds counts as needed. The launch and the two
waits for DMA that any kernel pays are left out.
"""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..cost import rates
from ..support.wording import time_text
from ..targets.chip import Chip

if TYPE_CHECKING:
    from ..runtime.simulator.activity import Activity

Known = Mapping[str, Mapping[str, Any]]
"""The metadata's table of kernels."""
Row = dict[str, Any]
_MOST_TIMES_BOUND = 3


def slow_kernels(known: Known, launches: Mapping[str, int], cycles: Mapping[str, float], chip: Chip) -> list[Row]:
    """Takes each kernel's launches and the cycles of them all. Lists the slow ones, those that lose most time first."""
    rows = []
    for name, row in known.items():
        if "bound_cycles" in row and (count := launches.get(name)):
            bound, fixed = count * row["bound_cycles"], count * rates.kernel(chip)
            # What even the smallest kernel pays is no fault of its code.
            if cycles[name] - fixed > max(_MOST_TIMES_BOUND * bound, fixed):
                times = {"microseconds": cycles[name], "bound_microseconds": bound}
                rows.append(
                    {"name": name, "positions": list(row["positions"][:2]), "bound_by": row["bound_by"]}
                    | {key: rates.microseconds(chip, time) for key, time in times.items()}
                )
    return sorted(rows, key=lambda row: row["bound_microseconds"] - row["microseconds"])


def slow_in_run(known: Known, activity: "Activity", chip: Chip) -> list[Row]:
    launches, cycles = Counter[str](), Counter[str]()
    for call in activity.launches():
        if call.core == 0:
            launches[call.kernel] += call.runs
            cycles[call.kernel] += call.cycles
    return slow_kernels(known, launches, cycles, chip)


def against_its_bound(row: Row) -> str:
    return f"{time_text(row['microseconds'])}, where its {row['bound_by']} needs {time_text(row['bound_microseconds'])}"
