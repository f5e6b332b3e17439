"""The figures of each kernel, as a table for the terminal."""

import os
from typing import Any, TextIO

from rich.console import Console
from rich.table import Table

from ..support.shapes import bytes_text
from .tables import UNLIMITED_WIDTH, table_of

_NUMBERS = ("runs", "µs", "time", "MXU", "VPU", "HBM", "FLOP/B", "bundles", "vregs", "spills")
_SHARES = {
    "time": "cycles",
    "MXU": "matrix_cycles",
    "VPU": "vector_cycles",
    "stalls": "stall_cycles",
    "waits": "wait_cycles",
}
_LEAST_SHARE = 0.01


def print_kernels(rows: list[dict[str, Any]], stream: TextIO) -> None:
    console, total = Console(file=stream, width=UNLIMITED_WIDTH), sum(row["cycles"] for row in rows) or 1
    cells = (_cells(row, total) for row in rows)
    console.print(table_of(["kernel", *_NUMBERS, "top stall", "source"], cells, range(1, len(_NUMBERS) + 1)))
    for row in rows:
        for key, heading in (("lines", "line"), ("scopes", "scope")):
            if parts := [part for part in row.get(key, ()) if part["cycles"] >= _LEAST_SHARE * row["cycles"]]:
                console.print("", _part_table(f"{heading} of {row['name']}", parts, row["cycles"]), sep="\n")
        if "vmem" in row:
            console.print("", _vmem_table(row["name"], row["vmem"]), sep="\n")


def _vmem_table(kernel: str, vmem: dict[str, Any]) -> Table:
    headings = f"VMEM of {kernel}, with a limit of {bytes_text(vmem['limit'])}", bytes_text(vmem["bytes"]), ""
    rows = ((part["what"], bytes_text(part["bytes"]), os.path.basename(part["position"])) for part in vmem["contents"])
    return table_of(headings, rows, [1])


def _part_table(heading: str, parts: list[dict[str, Any]], total: float) -> Table:
    """Lists lines or scopes of a user's kernel. The shares are those of the kernel's time."""

    def cells(part: dict[str, Any]) -> list[str]:
        name = " ".join(filter(None, [os.path.basename(part.get("line", "")), part["scope"]])) or "(the grid's loop)"
        return [name, f"{part['microseconds']:,.1f}", *(f"{part[key] / total:.0%}" for key in _SHARES.values())]

    return table_of([heading, "µs", *_SHARES], map(cells, parts), range(1, len(_SHARES) + 2))


def _cells(row: dict[str, Any], total: float) -> list[str]:
    stalls, intensity = row["stall_cycles"], row["arithmetic_intensity"]
    cause = max(stalls, key=stalls.get, default=None)
    return [
        row["name"],
        f"{row['launches']:,}",
        f"{row['microseconds']:,.1f}",
        f"{row['cycles'] / total:.0%}",
        *(f"{row['utilisation'].get(unit, 0):.0%}" for unit in ("mxu", "vector")),
        "-" if row["bandwidth_utilisation"] is None else f"{row['bandwidth_utilisation']:.0%}",
        f"{intensity:,.0f}" if intensity else "-",
        f"{row['bundles']:,}",
        str(row["peak_pressure"]["vector"]),
        str(row["spills"]),
        f"{cause} {stalls[cause] / row['cycles']:.0%}" if cause and stalls[cause] else "-",
        next(iter(row["positions"]), ""),
    ]
