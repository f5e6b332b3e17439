"""The functions for arrays on a device, and for their layouts."""

from typing import Any

import numpy as np

from ....support.errors import Error
from ....support.shapes import DTYPES, Array, Shape
from ..memory import DeviceArray, default_layout
from . import queries
from .calls import NOTHING_TO_DO, READY, entry, ffi, lasting, new_handle, objects

_TYPE_NAMES = """none i1 i8 i16 i32 i64 ui8 ui16 ui32 ui64 f16 f32 f64 bf16 complex<f32> complex<f64> f8E5M2 f8E4M3FN
    f8E4M3B11FNUZ f8E5M2FNUZ f8E4M3FNUZ i4 ui4 token i2 ui2 f8E4M3 f8E3M4 f8E8M0FNU f4E2M1FN"""
_TYPES = {number: DTYPES[name] for number, name in enumerate(_TYPE_NAMES.split()) if name in DTYPES}
TYPE_NUMBERS = {dtype: number for number, dtype in _TYPES.items()}
_TOKEN = _TYPE_NAMES.split().index("token")
ffi.cdef("typedef struct { size_t sizes_and_extensions[4]; int64_t *minor_to_major; size_t rank; } HostLayout;")

queries.number("Buffer_ElementType", "int", lambda array: TYPE_NUMBERS[array.shape.dtype])
queries.numbers("Buffer_Dimensions Buffer_UnpaddedDimensions", "int64_t", lambda array: array.shape.dims)
queries.numbers("Buffer_DynamicDimensionIndices", "size_t", lambda _: ())
queries.number("Buffer_OnDeviceSizeInBytes", "size_t", lambda array: array.bytes)
queries.thing("Buffer_Device", lambda array: array.memory.owner)
queries.thing("Buffer_Memory", lambda array: array.memory)
queries.number("Buffer_IsDeleted", "bool", lambda array: array.is_deleted)
queries.number("Buffer_IsOnCpu", "bool", lambda _: False)
queries.number("Buffer_ReadyEvent", "Handle", lambda _: READY)
queries.number("Buffer_UnsafePointer", "uintptr_t", lambda array: array.address)
queries.number("Buffer_MemoryLayout", "Handle", lambda array: layout_handle(array.layout))


@entry("Buffer_Delete", "Handle array")
def _delete(call: Any) -> None:
    objects[call.array].delete()


def _shape(number: int, dims: Any, rank: int) -> Shape:
    if number == _TOKEN:
        return Shape((0,), DTYPES["i1"])
    if number not in _TYPES:
        raise Error("the simulated device does not have this element type", notes=[f"it has {', '.join(DTYPES)}"])
    return Shape(tuple(dims[d] for d in range(rank)), _TYPES[number])


def view(address: Any, shape: Shape, strides: list[int] | None = None) -> Array:
    """Views the caller's memory. Strides may be zero or negative."""
    if not shape.size:
        return np.empty(*shape)
    steps = [(size - 1) * stride for size, stride in zip(shape.dims, strides or ())]
    before, item = -sum(min(step, 0) for step in steps), shape.dtype.itemsize
    length = sum(map(abs, steps)) + item if strides else shape.size * item
    return np.ndarray(shape.dims, shape.dtype, ffi.buffer(address - before, length), before, strides or None)


@entry(
    "Client_BufferFromHostBuffer",
    """Handle client; char *data; int type; int64_t *dims; size_t rank; int64_t *strides; size_t stride_count;
    int semantics; Handle device; Handle memory; void *layout; Handle done; Handle array""",
)
def _from_host(call: Any) -> None:
    memory = objects[call.memory] if call.memory else objects[call.device].hbm
    strides = [call.strides[d] for d in range(call.stride_count)]
    values = view(call.data, _shape(call.type, call.dims, call.rank), strides)
    call.done, call.array = READY, new_handle(objects[call.client].put(values, memory))


@entry(
    "Client_CreateUninitializedBuffer",
    "Handle client; int64_t *dims; size_t rank; int type; void *layout; Handle device; Handle memory; Handle array",
)
def _uninitialised(call: Any) -> None:
    memory = objects[call.memory] if call.memory else objects[call.device].hbm
    shape = _shape(call.type, call.dims, call.rank)
    call.array = new_handle(objects[call.client].put(np.broadcast_to(np.zeros((), shape.dtype), shape.dims), memory))


@entry("Buffer_ToHostBuffer", "Handle array; HostLayout *layout; char *data; size_t length; Handle done")
def _to_host(call: Any) -> None:
    array: DeviceArray = objects[call.array]
    if not call.data:
        call.length = array.shape.size * array.shape.dtype.itemsize
        return
    values, call.done = array.memory.owner.chips.get(array), READY
    if call.layout:
        values = values.transpose([call.layout.minor_to_major[d] for d in range(call.layout.rank)][::-1])
    view(call.data, Shape(values.shape, values.dtype))[...] = values


@entry("Buffer_CopyToMemory", "Handle array; Handle memory; Handle copy")
def _copy_to_memory(call: Any) -> None:
    call.copy = new_handle(objects[call.array].copied_to(objects[call.memory]))


@entry("Buffer_CopyToDevice", "Handle array; Handle device; Handle copy")
def _copy_to_device(call: Any) -> None:
    call.copy = new_handle(objects[call.array].copied_to(objects[call.device].hbm))


def layout_handle(layout: str) -> int:
    """A layout's handle is the address of its text."""
    return int(ffi.cast("Handle", lasting("char", layout.encode())))


@entry("Layout_Serialize", "char *layout; char *text; size_t length; Handle owner; void *release")
def _serialize_layout(call: Any) -> None:
    call.text, call.length, call.release = call.layout, len(ffi.string(call.layout)), NOTHING_TO_DO


@entry(
    "Client_GetDefaultLayout Topology_GetDefaultLayout",
    "Handle client; int type; int64_t *dims; size_t rank; Handle layout",
)
def _default_layout(call: Any) -> None:
    call.layout = layout_handle(default_layout(_shape(call.type, call.dims, call.rank)) if call.rank else "{}")
