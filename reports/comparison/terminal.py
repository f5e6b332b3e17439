"""A comparison as a short text."""

import io
from collections.abc import Callable, Sequence
from pathlib import PureWindowsPath
from typing import Any

from rich.console import Console
from rich.text import Text

from ...support.errors import printable
from ...support.shapes import bytes_text
from ...support.wording import change_text, count_text, number_text, time_text
from ..tables import UNLIMITED_WIDTH, table_of
from .sides import Row

_FORMATS: dict[str, Callable[[Any], str]] = {"time": time_text, "bytes": bytes_text, "count": number_text}
_MOST_KERNELS = 6
_NUMBERS = (1, 2, 3)


def comparison_text(figures: Row) -> str:
    names, stream = [report["name"] for report in figures["reports"]], io.StringIO()
    totals = [[row["title"], *_cells(row["values"], row["unit"])] for row in figures["totals"].values()]
    tables = [table_of(["", *names, "change"], totals, _NUMBERS)]
    if groups := figures["kernels"]:
        rows = [[_source(row), *_cells(row["microseconds"], "time"), _kernels(row)] for row in groups[:_MOST_KERNELS]]
        if rest := groups[_MOST_KERNELS:]:
            times = [sum(row["microseconds"][side] or 0 for row in rest) for side in (0, 1)]
            rows.append([count_text(len(rest), "other"), *_cells(times, "time"), ""])
        tables.append(table_of(["Source", *names, "change", "kernels"], rows, _NUMBERS))
    console = Console(file=stream, width=UNLIMITED_WIDTH, color_system=None)
    for side, report in enumerate(figures["reports"]):
        settings = [f"{key}={pair[side]}" for key, pair in figures["differences"].items() if pair[side] is not None]
        facts = filter(None, [", ".join(settings), report["caveat"], report["mode"]])
        console.print(Text(printable(f"{report['name']}: {'; '.join(facts)}")))
    for table in tables:
        console.print()
        console.print(table)
    return "".join(f"{line.rstrip()}\n" for line in stream.getvalue().splitlines())


def _cells(pair: Sequence[Any], unit: str) -> list[str]:
    return [*("-" if value is None else _FORMATS[unit](value) for value in pair), change_text(*pair)]


def _source(row: Row) -> str:
    return PureWindowsPath(row["sources"][0]).name if row["sources"] else "-"


def _kernels(row: Row) -> str:
    def named(kernels: list[Row]) -> str:
        return kernels[0]["name"] + f" and {len(kernels) - 1} more" * (len(kernels) > 1) if kernels else "none"

    return " -> ".join(dict.fromkeys(map(named, row["kernels"])))
