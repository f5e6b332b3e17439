"""One compilation, from a source through the cache and the passes to an executable."""

import warnings
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..dialects import tpu
from ..dialects.fingerprint import digest, location_digest, structure_digest
from ..passes import remarks
from ..passes.manager.hooks import Hook, PassLog
from ..passes.manager.manager import PassManager
from ..passes.manager.profile import PassProfile, Profiler
from ..passes.manager.supervision import supervise
from ..passes.pipeline.options import Options
from ..runtime.assembler import assemble, is_assembly
from ..runtime.image import Image
from ..runtime.linker import link
from ..runtime.steering import STEERING
from ..support.errors import Error
from ..targets.chip import load_chip
from .cache.cache import Cache
from .compiler import apply_late_precision, retarget
from .executable import Executable
from .kernels import KernelCompiler
from .sources import Text, opened, text_of
from .specializing import refuse_shapes, specialized

_SHARE_DONE_BEFORE = {"imported": 0, "optimized": 0.1, "tiled": 0.3, "planned": 0.35, "lowered": 0.4, "scheduled": 0.95}
"""The share of a typical compilation's time that has passed when each stage begins."""


def compile(source: Any, **options: Any) -> Executable:
    """Compiles a `pathlib.Path`, program text, a built module or a JAX `Lowered`. See `Options`."""
    return Compilation(source, Options.of(**options)).run()


class Compilation:
    def __init__(self, source: Any, options: Options, observer: Hook | None = None) -> None:
        self.source = source if isinstance(source, ModuleOp) else text_of(source)
        self.options = options
        self.ran_passes = False
        self._name = self.source.file if isinstance(self.source, Text) else "<module>"
        # Whoever watches the passes must see each of them run, on the whole program.
        is_observed = observer or remarks.wanted() or options.profile or options.dump_dir is not None
        self._cache = None if is_observed else Cache.for_options(options)
        self._profiler, self._entries = Profiler(), dict[str, bytes]() if options.tunes else None
        hooks = [hook for hook in (observer, self._profiler if options.profile else None) if hook]
        self._manager = PassManager(hooks, back_end=None if is_observed else KernelCompiler(self._cache, self._entries))

    def progress(self) -> tuple[str, float]:
        """The stage that is being made, and roughly what share of the work is done."""
        stage, shares = self._manager.progress.stage, _SHARE_DONE_BEFORE
        kernels = self._manager.progress.share_of_kernels_done if stage == "lowered" else 0
        return stage, shares[stage] + kernels * (shares["scheduled"] - shares["lowered"])

    @property
    def profile(self) -> list[PassProfile]:
        return self._profiler.rows

    def run(self) -> Executable:
        return Executable(self.image(), self.profile, self.options.timeout, self.options.progress)

    def image(self, check: Callable[[], Error | None] | None = None) -> Image:
        """Compiles to an image. Another thread calls `check` often, and an error that it returns stops the work."""
        try:
            return supervise(self._from_source, self._manager, self.options, self._name, check)
        finally:
            if self._cache:
                self._cache.close()

    def _from_source(self, manager: PassManager) -> Image:
        source, options = self.source, self.options
        if options.tuning_file and not options.tunes:
            warnings.warn("tuning_file is not read, as autotuning is off; set autotune, or opt_level 3", stacklevel=1)
        cache = None if options.tunes and options.tuning_file else self._cache  # the file's content shapes the code
        if isinstance(source, Text) and is_assembly(source.content):
            refuse_shapes(options, "assembly")
            return assemble(*source, load_chip(options.target) if options.target else None, options.num_cores)
        if isinstance(source, Text):
            self.source = source = specialized(source, options)
        else:
            refuse_shapes(options, "a built module")
        must_be_read = options.lift_scalars or options.explain_recompiles
        text_key = cache.text_key(source) if cache and isinstance(source, Text) and not must_be_read else None
        if cache and text_key and (image := cache.by_text(text_key)):
            return image
        with opened(source, emulate=options.emulate) as module:
            retarget(module, options)
            if not options.lift_scalars:
                return self._through_cache(module, manager, cache, text_key)
            from .lifting import bound, lift_scalars

            sources = lift_scalars(module, options)
            return bound(self._through_cache(module, manager, cache, None), sources)

    def _through_cache(
        self, module: ModuleOp, manager: PassManager, cache: Cache | None, text_key: str | None
    ) -> Image:
        structure = structure_digest(module)
        locations, places = location_digest(module) if cache else ("", [])
        key = cache.program_key(structure, locations) if cache else ""
        image = cache.program(key, places) if cache else None
        if self.options.explain_recompiles:
            from .cache.changes import explain

            explain(module, self._name, self.options, cache, is_hit=image is not None)
        if image is None:
            self.ran_passes, image = True, self._from_module(module, manager, structure)
            if cache:
                cache.keep_program(key, places, image)
        if cache and text_key:
            cache.keep_text(text_key, key, places)
        return image

    def _from_module(self, module: ModuleOp, manager: PassManager, structure: str) -> Image:
        from ..cost.work.roofline import moved_bytes, share_out
        from ..passes.patterns import fused_patterns
        from ..reports.figures import fusion_bounds, kernel_metadata, modelled_microseconds, work_metadata
        from .branch_profile import scheduled
        from .measures import PlanRecord, WorkCount

        options, settings = self.options, self.options.affecting_code()
        manager = manager.with_hooks(log := PassLog(), plan := PlanRecord())
        apply_late_precision(module, options, manager)
        module = manager.with_hooks(count := WorkCount()).advance(module, "optimized", options)
        if self._entries is not None:
            from .tuning import tune

            tune(module, options, manager.progress, self._entries)
        metadata = {
            "hash": digest(structure, sorted(settings.items())),
            "compiler": compiler_version(),
            "options": settings,
            "patterns": fused_patterns(module),
            "estimated_microseconds": modelled_microseconds(module),
        }
        metadata |= {"moved_bytes": moved} if (moved := moved_bytes(module)) else {}
        shares = share_out(count.work, module)
        bounds = fusion_bounds(module, shares)
        module = scheduled(module, manager, options)
        manager.progress.activity = "the linker"
        metadata |= {"passes": log.passes, "kernels": kernel_metadata(module, plan.launches, shares, bounds)}
        plan.remark_on_slow_kernels(metadata["kernels"], tpu.target_of(module).chip)
        if plan.steering:
            metadata[STEERING] = plan.steering
        return link(module, metadata | work_metadata(count.work, shares))


@cache
def compiler_version() -> str:
    return version("tpu-opt")
