"""Makes a simulated slice JAX's default back end, and takes it away again."""

import os
import sys
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

from ...support.errors import Error
from ...support.imports import Execute, around_import
from .devices import SimulatedSlice
from .pjrt.clients import offered
from .pjrt.table import capsule


def attach(chips: SimulatedSlice) -> ExitStack:
    """Closing the stack gives JAX back what it had."""
    undo, platforms = ExitStack(), os.environ.get("JAX_PLATFORMS")

    def install_after(execute: Execute, jax: ModuleType) -> None:
        execute(jax)
        _install(chips, undo, os.environ.get("JAX_PLATFORMS") == platforms)

    if "libtpu" not in sys.modules:
        sys.modules["libtpu"] = None  # pyright: ignore[reportArgumentType]  (now JAX cannot import it)
        undo.callback(sys.modules.pop, "libtpu", None)
    if "jax" in sys.modules:
        _install(chips, undo, True)
    else:  # importing JAX now would ignore the variables that a script sets for it
        undo.enter_context(around_import("jax", install_after))
    return undo


@cache
def _registration() -> Any:
    """Loads the plug-in, which jaxlib allows once in a process."""
    bridge = import_module("jax._src.xla_bridge")
    if import_module("jaxlib._jax").pjrt_plugin_loaded("tpu"):
        raise Error("JAX has already loaded a real TPU's library", notes=["call simulate() before JAX is first used"])
    with patch.dict(bridge._backend_factories):
        bridge.register_plugin("tpu", c_api=capsule())
        registration = bridge._backend_factories["tpu"]
    registration.experimental = False
    import_module("jax.extend.source_info_util").register_exclusion(str(Path(__file__).parents[2] / "tools"))
    return registration


def _install(chips: SimulatedSlice, undo: ExitStack, sets_platforms: bool) -> None:
    """A script that has itself chosen a platform keeps it, as it would on a TPU VM."""
    jax, bridge = import_module("jax"), import_module("jax._src.xla_bridge")
    registration = _registration()

    def forget_backends() -> None:
        if bridge.backends_are_initialized():
            import_module("jax.extend.backend").clear_backends()

    forget_backends()
    undo.callback(forget_backends)
    offered.append(chips)
    undo.callback(offered.remove, chips)
    undo.enter_context(patch.dict(bridge._backend_factories, tpu=registration))
    undo.enter_context(patch.object(jax.distributed, "initialize", _join_no_cluster))
    if sets_platforms:
        undo.callback(jax.config.update, "jax_platforms", jax.config.jax_platforms)
        jax.config.update("jax_platforms", "tpu,cpu")


def _join_no_cluster(
    coordinator_address: str | None = None, num_processes: int | None = None, *_: Any, **__: Any
) -> None:
    """Stands in for `jax.distributed.initialize`, which would open ports and ask a metadata server."""
    if (num_processes or 1) > 1:
        raise Error("one process drives all the simulated chips", notes=["start it once, with more chips"])
