"""Compiles a program and reports on what happened inside."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ..passes.memory.hbm_need import OutOfMemory
from ..passes.pipeline.options import Options
from ..passes.remarks import collect_remarks, muted
from ..reports.html.figures import Subject, figures_of
from ..reports.html.listings import Listings
from ..reports.html.page import render
from ..reports.html.recording import BUILT_MODULE, Recording
from ..runtime.assembler import is_assembly
from ..runtime.program import DEFAULT_MAX_CYCLES, Trap
from ..support.errors import Error
from ..support.files import write_whole
from .compilation import Compilation
from .executable import Executable, Given
from .sources import Text


@dataclass(frozen=True)
class Report:
    figures: dict[str, Any] = field(repr=False)
    """What the page shows, apart from the code, ready for `json.dump`."""
    executable: Executable | None
    """The executable, or None if the program does not fit."""
    error: Error | None
    """Why there is no simulated time: the program does not fit, or its estimate trapped."""
    _listings: Listings = field(repr=False)

    def html(self) -> str:
        return render(self.figures, self._listings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the figures if the name ends in `.json`, and else the page."""
        save_page(Path(path), self.figures, self.html)


def save_page(path: Path, figures: dict[str, Any], page: Callable[[], str]) -> None:
    write_whole(path, (json.dumps(figures, indent=1) + "\n" if path.suffix.lower() == ".json" else page()).encode())


def report(
    source: Any,
    *,
    given: Given | None = None,
    max_cycles: int = DEFAULT_MAX_CYCLES,
    trials: bool = True,
    **options: Any,
) -> Report:
    """Compiles as `compile` does, but never from the cache, and estimates. See docs/reference/statistics.md.

    With `trials`, it compiles again with each option that the advice might suggest.
    """
    settings, executable, problem = Options.of(**options), None, None
    with collect_remarks() as remarks:
        compilation = Compilation(source, settings, recording := Recording(remarks))
        if isinstance(compilation.source, Text) and is_assembly(compilation.source.content):
            raise Error(f"'{compilation.source.file}' is assembly, and a report needs the program's source")
        try:
            executable = compilation.run()
        except OutOfMemory as error:
            problem = error
    stats, activity = {}, None
    try:
        if executable:
            stats, activity = executable._estimate(given, max_cycles, None, True, None)
    except Trap as trap:
        problem = trap
    assert recording.target
    text = compilation.source if isinstance(compilation.source, Text) else Text("", BUILT_MODULE)
    content = recording.text or text.content
    trial = partial(_trial, compilation.source, settings, given, max_cycles) if trials else None
    subject = Subject(text.file, content, settings, recording.target, recording, stats, activity, problem, trial)
    figures, listings = figures_of(subject)
    return Report(figures, executable, problem, listings)


def _trial(
    source: Any, settings: Options, given: Given | None, max_cycles: int, changes: Mapping[str, Any]
) -> dict[str, Any] | Error:
    quiet = {"cache": False, "dump_dir": None, "profile": False, "explain_recompiles": False, "tuning_file": None}
    try:
        with muted():
            executable = Compilation(source, Options.of(settings, **quiet, **changes)).run()
        return executable.estimate(given, max_cycles=max_cycles)
    except Error as error:
        return error
