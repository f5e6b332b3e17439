"""Runs passes. Verification, dumps, timing and retries live here, so that every pass has them."""

import gc
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects import tpu, xla
from ..dialects.locations import error_at
from ..dialects.modules import new_context
from ..dialects.verifier import verify
from ..support.errors import Error
from . import remarks
from .fusion.unfuse import Unfuse
from .graph.precision import SetPrecision
from .options import Options
from .pipeline import STAGES, is_ready_for_tiling, passes_for, stage_of
from .vmem import SPILL_ALLOWANCE_SHARE, ArenaOverflow

_MOST_RETRIES = 8


class Driver:
    """Subclass it and override `run_pass` to see the module around each pass."""

    def __init__(self, verify_each: bool = False) -> None:
        self.verify_each = verify_each
        self.context = new_context()
        self.seconds: Any = Counter()
        """CPU time by pass name."""
        self.passes: list[str] = []
        self._optimized: ModuleOp | None = None

    def run_pass(self, step: ModulePass, module: ModuleOp) -> None:
        start = time.process_time()
        with remarks.by(step.name):
            step.apply(self.context, module)
        self.seconds[step.name] += time.process_time() - start
        self.passes.append(str(step))

    def run(self, passes: Sequence[ModulePass], module: ModuleOp) -> None:
        with _garbage_collector_paused():
            for step in passes:
                self.run_pass(step, module)
                if self.verify_each or step is passes[-1]:
                    self._verify(module, step)

    def _verify(self, module: ModuleOp, after: ModulePass) -> None:
        start = time.process_time()
        try:
            verify(module)
        except Error as error:
            error.notes += (f"the IR was found like this after {after.name}",)
            raise
        self.seconds["(verifier)"] += time.process_time() - start

    def advance(self, module: ModuleOp, stage: str, options: Options) -> ModuleOp:
        """Takes the module from where it stands to `stage`. Gives the result, which may be another module."""
        reached = stage_of(module)
        if reached == "optimized" and module is not self._optimized and not is_ready_for_tiling(module):
            reached = "imported"
        stages = STAGES[STAGES.index(reached) + 1 : STAGES.index(stage) + 1]
        if "optimized" in stages:
            was_fused = any(isinstance(op, xla.FusionOp) for op in module.walk())
            self.run([Unfuse()] * was_fused + passes_for("optimized", options), module)
            self._optimized, stages = module, stages[1:]
        elif options.matmul_precision != "default" and reached != "imported" and module is not self._optimized:
            if reached in ("lowered", "scheduled"):
                raise error_at(module, f"the IR is already {reached}, so matmul_precision cannot apply")
            self.run([step for step in passes_for("optimized", options) if isinstance(step, SetPrecision)], module)
            self._optimized = module
        retries = _MOST_RETRIES if "tiled" in stages and "lowered" in stages else 0
        while True:
            attempt, done = module.clone() if retries else module, len(self.passes)
            try:
                for later in stages:
                    self.run(passes_for(later, options), attempt)
                return attempt
            except ArenaOverflow as overflow:
                if not (retries and _allow_less(module, overflow.needs)):
                    raise
                retries -= 1
                del self.passes[done:]


def _allow_less(module: ModuleOp, needs: dict[str, int]) -> bool:
    """Lowers the VMEM that tiling may plan with, for the fusions that overran. Tiling splits those that cannot."""
    limit = tpu.target_of(module).vmem_bytes
    fusions = [op for op in module.walk() if isinstance(op, xla.FusionOp) and op.label in needs]
    for fusion in fusions:
        allowed = fusion.vmem_bytes or limit * (1 - SPILL_ALLOWANCE_SHARE)
        fusion.properties["vmem_bytes"] = xla.FieldAttr(int(allowed * max(min(limit / needs[fusion.label], 0.7), 0.4)))
    return bool(fusions)


@contextmanager
def _garbage_collector_paused() -> Iterator[None]:
    """It would take a fifth of the time, walking IR that is all still in use."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
