"""Timing the whole program with some choices, and telling which fusions its time went to."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp, NameLoc, StringAttr

from ...dialects import xla
from ...passes.options import Options
from ...runtime.linker import link
from ...support.errors import Error
from ..branch_profile import scheduled_by_profile
from ..cache import Cache
from ..executable import Executable
from ..kernels import KernelDriver
from .choices import Choice


class Timing(NamedTuple):
    cycles: int
    by_kind: dict[str, float]
    """The cycles in the kernels of each kind of fusion."""


def fusions_of(module: ModuleOp) -> list[xla.FusionOp]:
    return [op for op in module.walk() if isinstance(op, xla.FusionOp)]


class _BackEnd(KernelDriver):
    def finish(self, optimized: ModuleOp, options: Options) -> ModuleOp:
        self._optimized = optimized
        if options.profile_branches:
            return scheduled_by_profile(optimized, self, options)
        return self.advance(optimized, "scheduled", options)


def time_program(
    module: ModuleOp, kinds: list[str], choices: Mapping[str, Choice], options: Options, cache: Cache | None
) -> Timing | None:
    """`kinds` has a key for each fusion. None if the program cannot be built, or does not run to its end."""
    copy, driver = module.clone(), _BackEnd(cache)
    for fusion, kind in zip(fusions_of(copy), kinds, strict=True):
        choices.get(kind, Choice()).write_to(fusion)
        fusion.location = NameLoc(StringAttr(kind), fusion.location)  # its launch inherits this
    try:
        stats = Executable(link(driver.finish(copy, options), {})).estimate(per_kernel=True)
    except Error:
        return None
    cycles, shared_by = {row["name"]: row["cycles"] for row in stats["per_kernel"]}, Counter[str]()
    shared_by.update(launch.kernel for launch in driver.launches)
    by_kind = dict.fromkeys(kinds, 0.0)
    for launch in driver.launches:
        if isinstance(place := launch.location, NameLoc) and place.desc.data in by_kind:
            by_kind[place.desc.data] += cycles[launch.kernel] / shared_by[launch.kernel]
    return Timing(stats["cycles"], by_kind)
