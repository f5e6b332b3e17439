"""Makes Python functions callable from C, and hands objects and arrays across."""

import ctypes
import re
import threading
import traceback
from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import count
from types import TracebackType
from typing import Any

import cffi

from ....analysis.vmem import VmemFull
from ....passes.manager.crashes import PassCrash
from ....passes.memory.hbm_need import OutOfMemory
from ....runtime.program import Trap
from ....support.errors import Error
from ....support.watchdog import Timeout
from ..memory import MemoryFull

ffi: Any = cffi.FFI()
ffi.cdef("""
    typedef uintptr_t Handle;
    typedef struct {
        size_t size; void *extension; char *name; size_t name_size; int kind;
        union { int64_t integer; int64_t *integers; float real; }; size_t count;
    } NamedValue;
    void *calloc(size_t, size_t);
    void free(void *);
    int pthread_getconcurrency(void);
""")
libc = ffi.dlopen(None)
NOTHING_TO_DO = ffi.cast("void *", libc.pthread_getconcurrency)
"""A native function that ignores any argument and returns 0, which means success. It works when Python has ended."""
READY = 1
"""The one event. All work is done before its call returns."""
_CANCELLED, UNIMPLEMENTED, _INTERNAL = 1, 12, 13
_CODES = {OutOfMemory: 8, MemoryFull: 8, VmemFull: 8, Timeout: 4, Trap: 9, PassCrash: _INTERNAL, Error: 3}
_HEADER = "size_t size_of_struct; void *extension;"

Function = Callable[[Any], Any]
ENTRIES: dict[str, Any] = {}
"""The C function for each name that is implemented."""
objects: dict[int, Any] = {}
"""What JAX holds, by handle."""
_numbers = count(READY + 1)


def new_handle(thing: Any) -> int:
    objects[handle := next(_numbers)] = thing
    return handle


@cache
def handle_of(thing: Any) -> int:
    """The one handle of something that JAX never gives back, such as a device."""
    return new_handle(thing)


@cache
def lasting(kind: str, items: tuple[Any, ...] | bytes) -> Any:
    """A C array that is never freed, as JAX keeps pointers to names and dimensions."""
    return ffi.new(f"{kind}[]", items if isinstance(items, bytes) else [*items, 0 if "*" not in kind else ffi.NULL])


def named_values(values: Mapping[str, int | float | tuple[int, ...]]) -> Any:
    rows = ffi.new("NamedValue[]", len(values) + 1)
    for row, (name, value) in zip(rows, values.items()):
        row.size, row.name, row.name_size = ffi.sizeof("NamedValue"), lasting("char", name.encode()), len(name)
        if isinstance(value, tuple):
            row.kind, row.integers, row.count = 2, lasting("int64_t", value), len(value)
        elif isinstance(value, int):
            row.kind, row.integer, row.count = 1, value, 1
        else:
            row.kind, row.real, row.count = 3, value, 1
    return rows


def failure(code: int, message: str) -> int:
    return new_handle((code, ffi.from_buffer(message.encode(errors="replace"))))


def cancel(_: Any) -> int:
    return failure(_CANCELLED, "interrupted")


@cache
def _signature(fields: str) -> str:
    name = f"Arguments{next(_numbers)}"
    ffi.cdef(f"typedef struct {{ {_HEADER} {fields}; }} {name};")
    return f"Handle({name} *)"


def entry(names: str, fields: str, interrupted: Function | None = None) -> Callable[[Function], Function]:
    """Implements these functions of the interface, whose one argument has these fields after the usual two.

    After Ctrl-C, `interrupted` finishes the call. By default it is repeated, since JAX aborts if most of them fail."""

    def register(function: Function) -> Function:
        def call(arguments: Any) -> int:
            return function(arguments) or 0

        def recover(_: type[BaseException], error: BaseException, trace: TracebackType | None) -> int:
            if isinstance(error, Exception):
                return failure(*_explained(error))
            assert trace
            outcome = (interrupted or function)(trace.tb_frame.f_locals["arguments"]) or 0
            traceback.clear_frames(trace)  # a finalizer that ran later would swallow the exception
            error.__context__ = error.__traceback__ = None
            raised_on_return = _raiser(error)  # noqa: F841
            return outcome

        ENTRIES.update(dict.fromkeys(names.split(), ffi.callback(_signature(fields), call, onerror=recover)))
        return function

    return register


def _explained(error: Exception) -> tuple[int, str]:
    if isinstance(error, MemoryError):
        error = MemoryFull("this machine has too little memory for the values", notes=["--estimate needs none"])
    code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), None)
    if code is None:
        return _INTERNAL, "a fault in tpu-opt:\n" + "".join(traceback.format_exception(error))
    return code, str(_at_the_users_line(error) if isinstance(error, Error) else error).removeprefix("error: ")


def _at_the_users_line(error: Error) -> str:
    """Leaves out the place in the text that JAX has generated, which nobody can open."""
    if not (error.position and error.position.file.startswith("<")):
        return str(error)
    origin = next((note for note in error.notes if note.startswith("from ")), None)
    place = origin.removeprefix("from ") if origin else f"in {error.position.file.strip('<>')}"
    notes = (re.sub(r", at <[^<>]*>:\d+:\d+", "", note) for note in error.notes if note != origin)
    return "\nnote: ".join([f"{place}: {error.message}", *notes])


def _raiser(error: BaseException) -> object:
    """Gives an object whose end raises the exception at this thread's next line of Python.

    C cannot pass an exception on, so it travels in this way, from one of our functions to the next and at last to the
    user's code. A plain call would raise it at once, before the function that holds the object has returned."""
    kind = type("Resumed", (type(error),), {"__new__": lambda _: error})  # Python takes a class, and calls it
    arguments = ctypes.c_ulong(threading.get_ident()), ctypes.py_object(kind)
    raising = partial(ctypes.pythonapi.PyThreadState_SetAsyncExc, *arguments)
    return type("Raiser", (), {"__del__": staticmethod(raising)})()
