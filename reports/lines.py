"""The figures of users' kernels by source line and by named scope."""

from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from ..cost import rates
from ..runtime.image import Image
from ..targets.isa import SLOTS

if TYPE_CHECKING:
    from ..runtime.simulator.activity import Activity


def authored_flops(activity: "Activity") -> dict[str, tuple[int, int]]:
    """Counts the flops of the dots that each user's kernel ran, and how many of those were on integers."""
    from ..runtime.simulator import engine

    tables, totals = activity.tables, defaultdict[str, list[float]](lambda: [0, 0])
    on_matrix_units = (tables.rows[:, engine.UNIT_KIND] == engine.MXU_KIND) & (tables.rows[:, engine.LINE] > 0)
    for index in np.flatnonzero(on_matrix_units).tolist():
        line, name = tables.lines[tables.rows[index, engine.LINE]], tables.instructions[index].opcode.name
        flops = line.flops * int(activity.outcomes[index, 0])
        totals[line.kernel][0] += flops
        totals[line.kernel][1] += flops * name.startswith(("matmul.i", "matmul.u"))
    return {kernel: (round(flops), round(on_integers)) for kernel, (flops, on_integers) in totals.items()}


def line_statistics(image: Image, activity: "Activity") -> dict[str, dict[str, list[dict[str, Any]]]]:
    """Returns the `lines` and the `scopes` of each user's kernel, the slowest first."""
    by_line, by_scope = (defaultdict[tuple[str, ...], Counter[str]](Counter) for _ in range(2))
    for line, figures in zip(activity.tables.lines[1:], _figures(image, activity)[1:]):
        by_line[line.kernel, line.position.rpartition(":")[0], line.scope].update(figures)
        names = line.scope.split("/") if line.scope else []
        for depth in range(len(names)):
            by_scope[line.kernel, "/".join(names[: depth + 1])].update(figures)
    found = defaultdict[str, dict[str, list[dict[str, Any]]]](lambda: {"lines": [], "scopes": []})
    for key, names, table in (("lines", ("line", "scope"), by_line), ("scopes", ("scope",), by_scope)):
        for (kernel, *where), figures in sorted(table.items(), key=lambda row: -row[1]["cycles"]):
            if figures["cycles"]:
                timed = {"microseconds": rates.microseconds(image.chip, figures["cycles"])}
                found[kernel][key].append(
                    dict(zip(names, where)) | timed | figures | {"flops": round(figures["flops"])}
                )
    return found


def _figures(image: Image, activity: "Activity") -> list[dict[str, float]]:
    """Adds up the instructions of each line. Those of a bundle share the cycle in which it issues."""
    from ..runtime.simulator import engine
    from ..runtime.simulator.lines import WAITS

    rows, lines, chip = activity.tables.rows, activity.tables.lines, image.chip
    ran, ends = activity.outcomes[:, 0], rows[:, engine.BUNDLE_END]
    waits = np.isin(rows[:, engine.CODE], (*WAITS, engine.DMA))
    is_matmul = (rows[:, engine.UNIT_KIND] == engine.MXU_KIND) & (rows[:, engine.HOLD] > 0)
    issuing = activity.outcomes.sum(1) / (ends - np.searchsorted(ends, ends))
    cycles = {
        "cycles": issuing + activity.stalls,
        "issue_cycles": issuing,
        "stall_cycles": activity.stalls * ~waits,
        "wait_cycles": activity.stalls * waits,
        "matrix_cycles": ran * rows[:, engine.HOLD] * is_matmul / chip.mxus,
        "vector_cycles": ran * (rows[:, engine.SLOT] == SLOTS.index("vector")) / chip.vector_slots,
    }
    totals: dict[str, Any] = {
        key: np.bincount(rows[:, engine.LINE], each, len(lines)) / image.cores for key, each in cycles.items()
    }
    totals["flops"] = np.bincount(rows[:, engine.LINE], ran * is_matmul, len(lines)) * [line.flops for line in lines]
    return [dict(zip(totals, figures)) for figures in zip(*(each.tolist() for each in totals.values()))]
