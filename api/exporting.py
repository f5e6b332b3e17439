"""`export`: a program as StableHLO or as a JAX module, for a real TPU. See docs/guides/export-for-a-tpu.md."""

from collections.abc import Iterable
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..export import pipeline
from ..export.chooser import Overrides
from ..passes.manager.manager import PassManager
from ..passes.manager.supervision import supervise
from ..passes.pipeline.options import Options
from ..support.errors import Error
from .sources import Text, opened, text_of
from .specializing import refuse_shapes, specialized

Names = str | Iterable[str]


def export(source: Any, form: str, *, to_pallas: Names = (), to_xla: Names = (), **options: Any) -> str:
    """The optimized program as `"stablehlo"`, or as `"pallas"`: the text of a Python module with a function `main`.

    `to_pallas` and `to_xla` overrule the chooser for the fusions whose names match.
    """
    choice, settings = choice_of(to_pallas, to_xla), Options.of(**options)
    if form not in ("stablehlo", "pallas"):
        raise Error(f"the form of an export must be 'stablehlo' or 'pallas', not {form!r}")
    if form == "stablehlo" and any(choice):
        raise Error("StableHLO has no kernels, so to_pallas and to_xla cannot apply")
    pipeline.check_options(form, settings)
    if isinstance(source, ModuleOp):
        refuse_shapes(settings, "a built module")
    else:
        source = specialized(text_of(source), settings)

    def work(manager: PassManager) -> str:
        with opened(source, keeps_pallas_calls=True) as module:
            if form == "stablehlo":
                return pipeline.as_stablehlo(module, settings, manager)
            return pipeline.as_pallas(module, settings, manager, choice)

    return supervise(work, PassManager(), settings, source.file if isinstance(source, Text) else "<module>")


def choice_of(to_pallas: Names, to_xla: Names) -> Overrides:
    def patterns(given: Names) -> tuple[str, ...]:
        names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not all(isinstance(name, str) for name in names):
            raise Error(f"to_pallas and to_xla take the names of fusions, not {given!r}")
        return tuple(part.strip() for name in names for part in name.split(","))

    return Overrides(patterns(to_pallas), patterns(to_xla))
