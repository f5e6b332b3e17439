"""`simulate`: gives JAX simulated TPUs, and tells at the end what its programs cost."""

import atexit
import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from ...passes.pipeline.options import Options
from ...runtime.program import DEFAULT_MAX_CYCLES
from ...support.errors import Error
from ...support.files import file_identity, write_whole
from .devices import SimulatedSlice
from .ledger import Ledger
from .summary import print_run_summary

File = str | os.PathLike[str]
_DECIDED_BY_THE_PROGRAM = ("shapes", "buckets", "batch_arguments", "batch_per_core")


class Simulation:
    """Simulated TPUs that JAX is using. They stay until `stop()`, the end of a `with` block, or the process's exit."""

    _running: "Simulation | None" = None

    def __init__(self, chips: SimulatedSlice, summary: bool, files: dict[str, Path]) -> None:
        from .backend import attach

        self._chips, self._summary, self._files, self._process = chips, summary, files, os.getpid()
        self._attachment, self._is_finished = attach(chips), False
        Simulation._running = self
        atexit.register(self._finish_at_exit)

    @property
    def stats(self) -> dict[str, Any]:
        """The simulated `microseconds` so far, and the `executables`, slowest first."""
        from .outputs import run_statistics

        return run_statistics(self._chips)

    def print_summary(self) -> None:
        print_run_summary(self._chips, sys.stderr)

    def finish(self) -> None:
        """Prints the summary and writes the files, once. JAX keeps the devices."""
        if self._is_finished or os.getpid() != self._process:
            return
        from .outputs import write_reports, write_timeline

        self._is_finished = True
        atexit.unregister(self._finish_at_exit)
        if self._summary:
            self.print_summary()
        if path := self._files.get("stats"):
            write_whole(path, json.dumps(self.stats, indent=2).encode() + b"\n")
        if path := self._files.get("trace"):
            write_timeline(self._chips, path)
        for path in write_reports(self._chips, self._files["report"]) if "report" in self._files else ():
            print(f"report: {path}\n" * self._summary, end="", file=sys.stderr)

    def stop(self) -> None:
        """Finishes, and gives JAX its own devices back. Arrays on the simulated ones can still be read."""
        self._attachment.close()
        if Simulation._running is self:
            Simulation._running = None
        self.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _finish_at_exit(self) -> None:
        try:
            self.finish()
        except Error as error:
            print(error, file=sys.stderr)


def simulate(
    target: str | None = None,
    chips: int | None = None,
    *,
    estimate: bool = False,
    summary: bool = True,
    stats: File | None = None,
    report: File | None = None,
    trace: File | None = None,
    max_cycles: int = DEFAULT_MAX_CYCLES,
    **options: Any,
) -> Simulation:
    """Makes simulated TPUs JAX's default devices, in place of any earlier simulation's.

    The options are those of `compile`, but `emulate` is "xla" unless it is given."""
    if chips is not None and options.setdefault("num_chips", chips) != chips:
        raise Error("chips and num_chips mean the same, and differ")
    settings = Options.of(**options, **({} if target is None else {"target": target}))
    settings = Options.of(settings, emulate=settings.emulate or "xla")
    if settings.emulate == "xla" and settings.partition == "auto" and "partition" not in options:
        settings = Options.of(settings, partition="device")  # XLA moves no op to the host to save time
    for name in (name for name in _DECIDED_BY_THE_PROGRAM if getattr(settings, name)):
        raise Error(f"the option '{name}' cannot apply, as the JAX program decides its shapes and shardings")
    if type(max_cycles) is not int or max_cycles < 1:
        raise Error("max_cycles must be a positive integer")
    for package in (package for package in ("jax", "cffi") if find_spec(package) is None):
        raise Error(f"simulated devices need {package}", notes=["it comes with: pip install 'tpu-opt[jax]'"])
    devices = SimulatedSlice(settings, bool(estimate), max_cycles, Ledger(trace is not None))
    files = _output_files({"stats": stats, "trace": trace, "report": report})
    if Simulation._running:
        Simulation._running.stop()
    return Simulation(devices, bool(summary), files)


def _output_files(given: dict[str, File | None]) -> dict[str, Path]:
    """Checks the paths before a long run rather than after it, and fixes them in case the program changes folder."""
    for name in (name for name, path in given.items() if not isinstance(path, str | os.PathLike | None)):
        raise Error(f"{name} must be a path")
    files = {name: Path(path).absolute() for name, path in given.items() if path is not None}
    identities = [identity for identity in map(file_identity, files.values()) if identity is not None]
    if len(set(identities)) < len(identities):
        raise Error("stats, trace and report each need a path of their own")
    for path in (path for name, path in files.items() if name != "report"):
        if path.is_dir() or not path.parent.is_dir():
            raise Error(f"cannot write '{path}': {'it is a folder' if path.is_dir() else 'its folder does not exist'}")
    if folder := files.get("report"):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Error(f"cannot make the folder '{folder}': {error.strerror}") from None
    return files
