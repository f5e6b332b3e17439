"""What the generated code depends on beside the program and the options: our own source, and what users add to it."""

import hashlib
import os
import sys
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache, lru_cache
from pathlib import Path
from types import CellType, FunctionType, ModuleType
from typing import Any

from xdsl.ir import Dialect

_ROOT = Path(__file__).parents[2]
_SOURCE_SUFFIXES = (".py", ".lark", ".toml")
_OUR_PREFIX = f"{__name__.partition('.')[0]}."
_NOT_THE_USERS = {*sys.stdlib_module_names, __name__.partition(".")[0], "xdsl"}
_Listing = tuple[tuple[str, int, int], ...]

registered: list[Any] = []
"""Patterns, passes and the like from outside the compiler, in their order. Cache keys cover them."""


class NoFingerprint(Exception):
    """Nothing that can be seen of the code tells for sure what it does, so its results must not be cached."""


def register(extension: Any) -> None:
    with suppress(NoFingerprint):
        fingerprint(extension)  # notes its source as it is now
    registered.append(extension)


def unregister(extension: Any) -> None:
    registered[:] = [other for other in registered if other is not extension]


def _listing(path: str) -> _Listing:
    """The name, size and time of each source file in a package."""
    if not os.path.isdir(path):
        stat = os.stat(path)
        return ((path, stat.st_size, stat.st_mtime_ns),)
    names = sorted(name for name in os.listdir(path) if not name.startswith((".", "__pycache__")))
    wanted = (name for name in names if name.endswith(_SOURCE_SUFFIXES) or os.path.isdir(os.path.join(path, name)))
    return tuple(file for name in wanted for file in _listing(os.path.join(path, name)))


@cache
def _content_digest(path: str, listing: _Listing) -> str:
    state = hashlib.sha256()
    for file, size, _ in listing:
        state.update(f"{file.removeprefix(path)} {size}\n".encode() + Path(file).read_bytes())
    return state.hexdigest()


_OUR_PACKAGES = sorted(str(marker.parent) for marker in _ROOT.glob("*/__init__.py"))
_first_seen: dict[str, _Listing] = {path: _listing(path) for path in _OUR_PACKAGES}


def note_source(path: str) -> None:
    """Notes a file's state just before it runs."""
    _first_seen[path] = _listing(path)


def _source_digest(path: str) -> str:
    """Hashes a file or a package. It raises if that was edited after its import, and so is not what runs."""
    try:
        if _first_seen.setdefault(path, listing := _listing(path)) == listing:
            return _content_digest(path, listing)
    except OSError:
        pass
    raise NoFingerprint


class _Imports:
    """Which of our modules have run. Reloading one gives it a new spec, so specs are compared by identity."""

    def __init__(self) -> None:
        self.specs = [module.__spec__ for name, module in sys.modules.copy().items() if name.startswith(_OUR_PREFIX)]

    def __hash__(self) -> int:
        return len(self.specs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Imports) and [*map(id, self.specs)] == [*map(id, other.specs)]


@lru_cache(1)
def _our_digests(_: _Imports) -> list[str]:
    """Looks at the files again only after an import, since nothing else makes an edit part of what runs."""
    return [*map(_source_digest, _OUR_PACKAGES)]


def compiler_fingerprint() -> list[Any]:
    """Raises `NoFingerprint` if the source has changed under this process, or if an extension has none."""
    libraries = [getattr(__import__(name), "__version__", None) for name in ("numpy", "ml_dtypes", "xdsl")]
    return [
        _our_digests(_Imports()),
        sys.version_info[:2],
        [*map(str, libraries)],
        fingerprint(registered),
    ]


def fingerprint(value: Any, seen: dict[int, str] | None = None) -> Any:
    """Plain data stands for itself, and a class or a function for all the source of the package that defines it."""
    seen = {} if seen is None else seen
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if type(value) in (tuple, list):
        return [fingerprint(item, seen) for item in value]
    if type(value) is dict:
        return fingerprint([*value.items()], seen)
    if type(value) in (set, frozenset):
        return sorted(repr(fingerprint(item, seen)) for item in value)
    if isinstance(value, FunctionType):
        state = [value.__defaults__, value.__kwdefaults__, value.__closure__]
        return _definition(value), value.__code__.co_firstlineno, _nested(state, seen)
    if isinstance(value, CellType):
        return fingerprint(value.cell_contents, seen)
    if isinstance(value, type):
        return _definition(value)
    if isinstance(value, ModuleType):
        return sorted(map(_source_digest, _local_sources(value, set())))
    if isinstance(value, Dialect):
        return value.name, fingerprint([*value.operations, *value.attributes], seen)
    if isinstance(value, tuple):
        return _definition(type(value)), fingerprint([*value], seen)
    if is_dataclass(value):
        return _definition(type(value)), _nested([getattr(value, field.name) for field in fields(value)], seen)
    if hasattr(value, "__dict__"):
        if id(value) not in seen:  # a pattern's matchers share their parts many times over
            seen[id(value)] = hashlib.sha256(repr(_nested(vars(value), seen)).encode()).hexdigest()
        return _definition(type(value)), seen[id(value)]
    raise NoFingerprint


def _local_sources(module: ModuleType, seen: set[str]) -> set[str]:
    """The source of the module's package, and of what it imports from outside Python and the installed packages."""
    seen.add(module.__name__)
    file = getattr(sys.modules.get(module.__name__.partition(".")[0]), "__file__", None) or module.__file__
    if not file:
        raise NoFingerprint
    found = {file.removesuffix(f"{os.sep}__init__.py")}
    for value in list(vars(module).values()):
        name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        if not isinstance(name, str) or name in seen or name.partition(".")[0] in _NOT_THE_USERS:
            continue
        if (home := getattr(sys.modules.get(name), "__file__", None)) and f"-packages{os.sep}" not in home:
            found |= _local_sources(sys.modules[name], seen)
    return found


def _nested(state: Any, seen: dict[int, str]) -> Any:
    try:
        return fingerprint(state, seen)
    except (RecursionError, ValueError):  # it refers to itself, or to a variable that has no value yet
        raise NoFingerprint from None


def _definition(code: type | FunctionType) -> tuple[str, str, str]:
    """Identifies a class or a function. It raises for scripts, notebooks and local classes, whose context may vary."""
    package = (code.__module__ or "__main__").partition(".")[0]  # code that `exec` ran has no module
    if package == __name__.partition(".")[0]:
        return code.__module__, code.__qualname__, ""
    file = getattr(sys.modules.get(package), "__file__", None)
    is_local_class = isinstance(code, type) and "<locals>" in code.__qualname__
    if not file or package == "__main__" or package in sys.stdlib_module_names or is_local_class:
        raise NoFingerprint
    return code.__module__, code.__qualname__, _source_digest(file.removesuffix(f"{os.sep}__init__.py"))
