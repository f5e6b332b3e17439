"""Steps in when a module is imported, for work that would be wrong or slow if it imported the module itself."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Execute = Callable[[ModuleType], None]


class _Finder:
    def __init__(self, name: str, run: Callable[[Execute, ModuleType], None]) -> None:
        self.name, self.run = name, run

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :] if name == self.name else ()
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            spec.loader.exec_module = partial(self.run, spec.loader.exec_module)
        return spec


@contextmanager
def around_import(name: str, run: Callable[[Execute, ModuleType], None]) -> Iterator[None]:
    """If the module is imported meanwhile, `run` gets the function that executes it, and the module."""
    sys.meta_path.insert(0, finder := _Finder(name, run))
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
