"""Imports torchax 0.0.13 beside any supported PyTorch."""

from contextlib import AbstractContextManager
from functools import cache
from types import ModuleType
from typing import Any
from unittest import mock

from ...support.extras import import_extra
from ...support.imports import Execute, around_import
from .jax_function import import_jax


@cache
def import_torchax() -> Any:
    import_extra("torch")
    import_jax()
    with torchax_importable():
        torchax = import_extra("torchax")
    torchax.default_env()
    return torchax


def torchax_importable() -> AbstractContextManager[None]:
    """Makes a plain `import torchax` work meanwhile. It imports nothing itself."""
    return around_import("torchax", _run_with_stand_ins)


def _run_with_stand_ins(execute: Execute, module: ModuleType) -> None:
    """Has stand-ins for the overloads that torch 2.13 dropped, which torchax only uses as keys of its tables."""
    aten = import_extra("torch").ops.aten
    packet = type(aten.add)
    look_up = packet.__getattr__

    def or_unused_overload(self: Any, name: str) -> Any:
        try:
            return look_up(self, name)
        except AttributeError:
            if "name" not in name.lower() or name.startswith("_"):
                raise
            return aten._foobar.default

    with mock.patch.object(packet, "__getattr__", or_unused_overload):
        execute(module)
        module.default_env()  # This loads the rest of the tables.
