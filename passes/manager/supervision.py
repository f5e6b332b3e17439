"""What a whole compilation runs under: the timeout, the status line, dumps, and the saving of a crash's reproducer."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from ...support.collector import rare_garbage_collection
from ...support.errors import Error
from ...support.status import status_line
from ...support.watchdog import Timeout, run_watched
from .. import remarks
from ..pipeline.options import Options
from .crashes import PassCrash, Reproducer
from .dumps import Dumps
from .manager import PassManager

T = TypeVar("T")


def supervise(
    work: Callable[[PassManager], T],
    manager: PassManager,
    options: Options,
    source: str,
    check: Callable[[], Error | None] | None = None,
    saves_reproducer: bool = True,
) -> T:
    """Gives `work` the manager that it must run its passes with. An error from `check` stops the work early."""
    start, progress = time.monotonic(), manager.progress
    if options.dump_dir is not None:
        manager = replace(manager, hooks=(Dumps(Path(options.dump_dir), source), *manager.hooks))

    def reason_to_stop() -> Error | None:
        if 0 < options.timeout < time.monotonic() - start:
            message = f"compiling '{source}' was stopped after {options.timeout:g} s, in {progress}"
            return Timeout(message, notes=["allow more with timeout (0 for no limit), or lower opt_level"])
        return check() if check else None

    def attempt(manager: PassManager) -> T:
        return run_watched(lambda: work(manager), reason_to_stop) if check or options.timeout else work(manager)

    status = status_line(lambda: f"compiling towards '{progress.stage}', in {progress}", options.progress)
    with rare_garbage_collection(), status:
        try:
            return attempt(manager)
        except PassCrash as crash:
            if saves_reproducer:
                _reproduce(crash, attempt, manager)
            raise


def _reproduce(crash: PassCrash, attempt: Callable[[PassManager], object], manager: PassManager) -> None:
    """Repeats the work to save the crashing pass's input, which spares a copy of the module before every pass."""
    reproducer = Reproducer(crash.name)
    try:
        with suppress(Error), remarks.muted():
            attempt(replace(manager, hooks=[reproducer]))
        crash.notes.append("it did not crash a second time, so no reproducer was saved")
    except PassCrash:
        crash.save(reproducer.given)
