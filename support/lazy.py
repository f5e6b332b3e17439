"""Packages whose public names are imported on first use, so that a command loads only what it runs."""

import ast
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any


def lazy_exports(package: str) -> Callable[[str], Any]:
    """A `__getattr__` that carries out the relative imports which the package writes under `if TYPE_CHECKING`."""
    module = sys.modules[package]
    nodes = ast.walk(ast.parse(Path(module.__file__ or "").read_bytes()))
    homes = {
        alias.name: (("." * node.level + node.module, alias.name) if node.module else (f".{alias.name}", None))
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.level
        for alias in node.names
    }

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        home, member = homes[name]
        value = getattr(import_module(home, package), member) if member else import_module(home, package)
        setattr(module, name, value)
        return value

    return find
