"""Compares two reports."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..reports.comparison.figures import compared
from ..reports.comparison.sides import ReportSide, read_side, side_of
from ..reports.comparison.terminal import comparison_text
from ..reports.html.page import render_comparison
from ..support.errors import Error
from .reporting import Report, save_page

ReportOrFile = Report | str | os.PathLike[str]


@dataclass(frozen=True)
class Comparison:
    figures: dict[str, Any] = field(repr=False)
    """What the page shows, ready for `json.dump`."""

    def __str__(self) -> str:
        """Gives the totals and the largest changes as a table."""
        return comparison_text(self.figures)

    def html(self) -> str:
        return render_comparison(self.figures)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the figures if the name ends in `.json`, and else the page."""
        save_page(Path(path), self.figures, self.html)


def compare(before: ReportOrFile, after: ReportOrFile, *, names: Sequence[str] | None = None) -> Comparison:
    """Matches the kernels and the lines of two reports, or of their files, by source."""
    sides = _side(before), _side(after)
    if names is None:
        stems = ["" if isinstance(each, Report) else Path(each).stem for each in (before, after)]
        names = stems if all(stems) and stems[0] != stems[1] else ["before", "after"]
    if not (isinstance(names, list | tuple) and len(names) == 2 and all(isinstance(name, str) for name in names)):
        raise Error(f"names must be two strings, not {names!r}")
    return Comparison(compared(*sides, names))


def _side(given: ReportOrFile) -> ReportSide:
    if isinstance(given, Report):
        return side_of(given.figures)
    if not isinstance(given, str | os.PathLike):
        raise Error(f"compare takes what api.report returns, or a report's file, not {type(given).__name__}")
    return read_side(Path(given))
