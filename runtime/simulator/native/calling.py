"""Calls a function's machine code, which is built on first use and then kept in a file."""

import ctypes
import hashlib
import inspect
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding as llvm

from ....support.errors import Error
from ....support.files import user_caches, write_whole

_SYMBOL = "entry"
_DTYPES = {np.dtype(name): name for name in ("bool", "int8", "int32", "int64", "float64")}
_BUILDING = threading.Lock()


class NativeFunction:
    """A function that returns an integer. All that it uses must be defined in its folder."""

    def __init__(self, function: Callable[..., int]) -> None:
        self._function, self._imported = function, _sources_digest(function)
        self._loaded: dict[Any, tuple[Any, llvm.ExecutionEngine]] = {}

    def given(self, *arguments: Any) -> Callable[..., int]:
        """Binds the first arguments: arrays, integers, and named tuples of them. The others must be integers."""
        words: list[int] = []
        layout = _laid_out(zip(self._function.__code__.co_varnames, arguments), words)
        with _BUILDING:
            if layout not in self._loaded:
                self._loaded[layout] = self._load(layout)
        table: Any = np.array(words, np.int64).ctypes
        table.owners = self, arguments  # only the addresses of the code and the arrays are passed on
        return partial(self._loaded[layout][0], table)

    def _load(self, layout: Any) -> tuple[Any, llvm.ExecutionEngine]:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
        integers = self._function.__code__.co_argcount - len(layout)
        paths = self._paths(layout, machine.triple)
        if (code := next(filter(None, map(_kept, paths)), None)) is None:
            _keep(paths, code := self._built(layout, integers, machine))
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        signature = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, *[ctypes.c_int64] * integers)
        return signature(engine.get_function_address(_SYMBOL)), engine

    def _built(self, layout: Any, integers: int, machine: llvm.TargetMachine) -> bytes:
        """The translator reads statements from the files and constants from memory, so the two must still agree."""
        if _sources_digest(self._function) != self._imported:
            raise Error("tpu-opt's files have changed since it was imported", notes=["start Python again"])
        from .building import object_code  # most processes find the file, and need not import the translator

        return object_code(self._function, layout, integers, _SYMBOL, machine)

    def _paths(self, layout: Any, triple: str) -> list[Path]:
        """The code's place beside Python's bytecode, and its place for an installation that is read-only.

        That is not the folder of compiled programs. People share it, and could then run code as each other."""
        version = _digest(repr((self._imported, layout, triple, llvmlite.__version__)).encode()).hex()
        folders = Path(cache_from_source(inspect.getfile(self._function))).parent, user_caches() / "tpu-opt-engine"
        return [folder / f"{self._function.__name__}-{version}.native" for folder in folders]


def _sources_digest(function: Callable[..., int]) -> bytes:
    folders = Path(inspect.getfile(function)).parent, Path(__file__).parent
    return _digest(b"".join(path.read_bytes() for folder in folders for path in sorted(folder.glob("*.py"))))


def _laid_out(fields: Iterable[tuple[str, Any]], words: list[int]) -> Any:
    """Appends the words that stand for the fields, and returns each one's name and kind."""
    layout = []
    for name, value in fields:
        if isinstance(value, np.ndarray):
            assert value.flags.c_contiguous
            words += value.ctypes.data, *value.shape
            layout.append((name, (_DTYPES[value.dtype], value.ndim)))
        elif hasattr(value, "_fields"):
            layout.append((name, _laid_out(zip(value._fields, value), words)))
        else:
            words.append(value)
            layout.append((name, None))
    return tuple(layout)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def _kept(path: Path) -> bytes | None:
    """A file starts with its digest, since damaged code would crash the process."""
    with suppress(OSError):
        content = path.read_bytes()
        return content[16:] if content[:16] == _digest(content[16:]) else None


def _keep(paths: list[Path], code: bytes) -> None:
    for path in paths:
        with suppress(OSError, Error):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, _digest(code) + code)
            return
