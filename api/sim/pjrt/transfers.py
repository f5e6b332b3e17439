"""Reaches the user's Python callbacks, which JAX offers as channels to send to and receive from."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ....support.errors import Error
from ....support.shapes import Array, Shape
from . import queries
from .buffers import view
from .calls import READY, entry, failure, ffi, libc, new_handle, objects

ffi.cdef("""
    typedef struct { char *data; size_t length; void (*release)(void *, void *); void *context; } Chunk;
    typedef Handle (*MakeError)(int, char *, size_t);
    typedef struct { int64_t channel; void *context; Handle (*call)(Chunk *, MakeError *, size_t, bool, void *); } Sink;
    typedef struct { int64_t channel; void *context; void (*call)(Handle, void *); } Source;
    typedef struct {
        size_t size; void *extension; Sink **sinks; Source **sources; size_t sink_count; size_t source_count;
        int launch; int64_t *kept; size_t kept_count;
    } ExecuteOptions;
""")
_MAKE_ERROR = ffi.callback(
    "MakeError", lambda code, text, n: failure(code, ffi.unpack(text, n).decode(errors="replace"))
)


@dataclass
class _Stream:
    wanted: int
    received: bytearray = field(default_factory=bytearray)


queries.number("CopyToDeviceStream_TotalBytes", "int64_t", lambda stream: stream.wanted)
queries.number("CopyToDeviceStream_GranuleSize", "int64_t", lambda _: 1)
queries.number("CopyToDeviceStream_CurrentBytes", "int64_t", lambda stream: len(stream.received))


@entry("CopyToDeviceStream_AddChunk", "Handle stream; Chunk *chunk; Handle done")
def _add_chunk(call: Any) -> None:
    call.done, chunk = READY, call.chunk
    if data := chunk.data:
        objects[call.stream].received += ffi.buffer(data, chunk.length)
        chunk.data = ffi.NULL
        chunk.release(data, chunk.context)


class JaxChannels:
    """The channels of one call. `device` counts through the program's devices."""

    def __init__(self, options: Any) -> None:
        self._options = options

    def send(self, device: int, channel: int, values: Array) -> None:
        sink = _find(self._options.sinks, self._options.sink_count, device, channel)
        data = ffi.cast("char *", libc.calloc(values.nbytes + 1, 1))
        view(data, Shape(values.shape, values.dtype))[...] = values
        chunk = ffi.new("Chunk *", [data, values.nbytes, ffi.cast("void (*)(void *, void *)", libc.free)])
        make_error = ffi.new("MakeError *", _MAKE_ERROR)
        if error := _in_another_thread(sink.call, chunk, make_error, values.nbytes, True, sink.context):
            raise Error(ffi.buffer(objects.pop(error)[1])[:].decode())

    def receive(self, device: int, channel: int, shape: Shape) -> Array:
        source = _find(self._options.sources, self._options.source_count, device, channel)
        stream = _Stream(shape.size * shape.dtype.itemsize)
        _in_another_thread(source.call, new_handle(stream), source.context)
        if len(stream.received) != stream.wanted:
            raise Error(f"the callback gave {len(stream.received)} bytes for a tensor<{shape}>")
        return np.frombuffer(stream.received, shape.dtype).reshape(shape.dims)


def _in_another_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """As on a real chip, a callback must not see the caller's mesh, or whatever else JAX keeps for each thread."""
    outcome, done = [], threading.Event()

    def call() -> None:
        try:
            outcome.append(function(*arguments))
        finally:
            done.set()

    threading.Thread(target=call, name="tpu-sim callback", daemon=True).start()
    try:
        done.wait()
    finally:
        done.wait()  # after Ctrl-C too, since JAX frees the callback when the call ends
    return outcome[0]


def _find(lists: Any, count: int, device: int, channel: int) -> Any:
    for each in (lists[device][n] for n in range(count)):
        if each.channel == channel:
            return each
    raise Error(f"JAX gave no callback for channel {channel}")
