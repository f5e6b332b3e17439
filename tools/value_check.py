"""`--check-values`: runs the program after every pass, and names the first pass that changes a result.

Up to `planned` the interpreter runs it, and after that a copy is finished at `-O0` and simulated. The interpreter
ignores where buffers lie, so a wrong offset shows only at `tpu-lower`, unless `tpu-check-buffers` finds it.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..analysis.basic_blocks import codes_of
from ..api import Error, Executable, Options, Trap, interpret
from ..api.compiler import argument_shapes
from ..dialects.fingerprint import structure_digest
from ..passes.manager.hooks import Hook, Progress
from ..passes.manager.manager import PassManager
from ..passes.pipeline.stages import STAGE
from ..runtime.linker import link
from ..runtime.program import DEFAULT_MAX_CYCLES
from ..runtime.transfer import checked_arguments
from ..support.shapes import Array
from . import agreement, arrays

_LOSSY = {"xla-mixed-precision": 3e-2, "spmd-compress-gradients": 3e-2}
"""Passes whose purpose is to round, and by how much they may."""
_MOST_SLOWDOWN = 100
"""Code that takes this many times as long as before is assumed to be endless."""


class _Run(NamedTuple):
    outputs: list[Array]
    cycles: int | None
    """The simulated cycles, or None for a run of the interpreter."""
    interpreted: ModuleOp | None = None
    """A copy of what the interpreter ran."""


class ValueCheck(Hook):
    """Follows one program through its passes. Each result is compared with the one before, so no rounding adds up."""

    def __init__(self, inputs: Path | None, seed: int, tolerance: float | None, progress: Progress) -> None:
        self._inputs, self._seed, self._tolerance, self._progress = inputs, seed, tolerance, progress
        self._unchecked: dict[str, Error] = {}
        self._structure, self._passes, self._changes = "", 0, 0

    def around_pass(self, step: ModulePass, module: ModuleOp) -> AbstractContextManager[None]:
        self._start(module)
        return nullcontext()

    def finished(self, module: ModuleOp) -> None:
        self._start(module)

    def _start(self, module: ModuleOp) -> None:
        """Runs the program as it is before the first pass."""
        if not self._structure:
            shapes, inputs = argument_shapes(module), self._inputs
            given = arrays.read_arguments(inputs) if inputs else arrays.random_arguments(shapes, self._seed)
            self._arguments = checked_arguments(given, shapes)
            self._structure, self._last = structure_digest(module, [STAGE]), self._run(module, None)

    def after_pass(self, step: ModulePass, module: ModuleOp) -> None:
        name = step.name
        self._progress.activity = f"the check of the values after {name}"
        self._passes += 1
        if (structure := structure_digest(module, [STAGE])) == self._structure:
            return
        self._structure, self._changes = structure, self._changes + 1
        try:
            run = self._run(module, self._last.cycles)
        except Trap as trap:
            raise self._blame(name, "makes the program trap", [trap.message, *trap.notes], module) from None
        except Error as error:  # a later pass may make it run again
            self._unchecked[name] = error
            return
        if faults := self._differences(run, [*self._unchecked, name]):
            raise self._blame(name, "changes a result", faults, module)
        self._last, self._unchecked = run, {}

    def report(self) -> None:
        for name, error in self._unchecked.items():
            raise Error(f"the program cannot run after the pass {name}: {error.message}", error.position, error.notes)
        print(f"values are unchanged; {self._changes} of {self._passes} passes changed the IR", file=sys.stderr)
        if self._structure and not any(np.isfinite(output).any() for output in self._last.outputs):
            print("warning: no result has a finite element, so that says little; try --inputs", file=sys.stderr)

    def _run(self, module: ModuleOp, cycles_before: int | None) -> _Run:
        if not codes_of(module):
            return _Run(interpret(module, *self._arguments, seed=self._seed), None, module.clone())
        image = link(PassManager().advance(module.clone(), "scheduled", Options(opt_level=0)), {})
        most = DEFAULT_MAX_CYCLES if cycles_before is None else _MOST_SLOWDOWN * cycles_before
        outputs, stats = Executable(image).run(*self._arguments, seed=self._seed, max_cycles=most)
        return _Run(outputs, stats["cycles"])

    def _differences(self, run: _Run, passes: list[str]) -> list[str]:
        before = self._last.interpreted
        if [(x.shape, x.dtype) for x in run.outputs] != [(x.shape, x.dtype) for x in self._last.outputs]:
            return ["the results have other shapes or types"]
        if before is not None and run.interpreted is None:
            verdicts = agreement.compare(before, "default", self._arguments, self._seed, run.outputs, self._tolerance)
        else:
            rounding = 0 if before is None else agreement.reordering_tolerance(before)
            usual = max(rounding, *(_LOSSY.get(name, 0) for name in passes))
            allowed = usual if self._tolerance is None else self._tolerance
            pairs = zip(run.outputs, self._last.outputs)
            verdicts = [agreement.Verdict(old, arrays.largest_error(new, old), allowed) for new, old in pairs]
        return [line for place, pair in enumerate(zip(run.outputs, verdicts)) for line in _faults(f"out{place}", *pair)]

    def _blame(self, name: str, what: str, notes: list[str], module: ModuleOp) -> Error:
        if self._unchecked:
            notes.append(f"the program could not run after {', '.join(self._unchecked)}, so the fault may lie there")
        if codes_of(module) and self._last.cycles is None:
            notes.append("the interpreter ignores where buffers lie, so a fault in planning first shows here too")
        return Error(f"the pass {name} {what}", notes=notes)


def _faults(name: str, got: Array, verdict: agreement.Verdict) -> list[str]:
    if verdict.holds:
        return []
    with np.errstate(all="ignore"):
        x, y = got.astype(np.complex128), verdict.expected.astype(np.complex128)
        gaps = np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.nan_to_num(abs(x - y), nan=np.inf))
    worst = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
    return [
        f"{name} differs by {verdict.error:.1e} of its largest value; {verdict.allowed:.0e} is allowed",
        f"{name}{list(worst)} was {verdict.expected[worst]!s}, and is {got[worst]!s}",
    ]
