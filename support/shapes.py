"""Element types, which are NumPy's, and array shapes."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from .errors import Error

DType = np.dtype[Any]
Array = np.ndarray[Any, Any]

BOOL = np.dtype(np.bool_)
I8, I16, I32, I64 = (np.dtype(t) for t in (np.int8, np.int16, np.int32, np.int64))
U8, U16, U32, U64 = (np.dtype(t) for t in (np.uint8, np.uint16, np.uint32, np.uint64))
I2, I4, U2, U4 = (np.dtype(t) for t in (ml_dtypes.int2, ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.uint4))
F4, E8M0 = np.dtype(ml_dtypes.float4_e2m1fn), np.dtype(ml_dtypes.float8_e8m0fnu)
BF16, F16, F32, F64 = (np.dtype(t) for t in (ml_dtypes.bfloat16, np.float16, np.float32, np.float64))
C64, C128 = np.dtype(np.complex64), np.dtype(np.complex128)

_FLOATS: dict[str, DType] = {
    "f4E2M1FN": F4,
    "f8E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "f8E4M3": np.dtype(ml_dtypes.float8_e4m3),
    "f8E4M3FN": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "f8E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "f8E4M3B11FNUZ": np.dtype(ml_dtypes.float8_e4m3b11fnuz),
    "f8E3M4": np.dtype(ml_dtypes.float8_e3m4),
    "f8E8M0FNU": E8M0,
    "bf16": BF16,
    "f16": F16,
    "f32": F32,
    "f64": F64,
}
_SIGNED = {2: I2, 4: I4, 8: I8, 16: I16, 32: I32, 64: I64}
_UNSIGNED = {2: U2, 4: U4, 8: U8, 16: U16, 32: U32, 64: U64}
DTYPES: dict[str, DType] = {
    "i1": BOOL,
    **{f"i{bits}": t for bits, t in _SIGNED.items()},
    **{f"ui{bits}": t for bits, t in _UNSIGNED.items()},
    **_FLOATS,
    "complex<f32>": C64,
    "complex<f64>": C128,
}
"""Every element type, by its MLIR name."""

_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_KINDS = {dtype: "f" if name in _FLOATS else "b" if dtype == BOOL else name[0] for name, dtype in DTYPES.items()}
_WIDTHS = {dtype: 8 * dtype.itemsize for dtype in DTYPES.values()} | {I2: 2, U2: 2, I4: 4, U4: 4, F4: 4}
_BYTE_TYPES = {I2: I8, I4: I8, U2: U8, U4: U8}


def as_dtype(dtype: Any) -> DType:
    """Returns the element type for a NumPy type or an MLIR name."""
    try:
        found = DTYPES[dtype] if isinstance(dtype, str) and dtype in DTYPES else np.dtype(dtype)
    except TypeError:
        found = None
    if found is None or found not in DTYPES.values():
        raise Error(f"unknown element type {dtype!r}", notes=[f"the types are {', '.join(DTYPES)}"])
    return found


def dtype_name(dtype: DType) -> str:
    return _NAMES[dtype]


def kind(dtype: DType) -> str:
    """Returns b, i, u, f or c as NumPy does, also for the types that NumPy itself lacks."""
    return _KINDS[dtype]


def bit_width(dtype: DType) -> int:
    """Returns the bits that an element takes on the device. A predicate takes a byte."""
    return _WIDTHS[dtype]


def register_type(dtype: DType) -> DType:
    """Returns the 32-bit type in which this type is computed."""
    return F32 if kind(dtype) == "f" else I32


def unsigned_like(dtype: DType) -> DType:
    """The unsigned type with as many bits."""
    return _UNSIGNED[bit_width(dtype)]


def signed_like(dtype: DType) -> DType:
    return _SIGNED[bit_width(dtype)]


def byte_type(dtype: DType) -> DType:
    """Returns the 8-bit type for an integer of less than a byte, and any other type as it is."""
    return _BYTE_TYPES.get(dtype, dtype)


def converted(array: Array, dtype: DType) -> Array:
    """Does what `astype` does, also between the narrow types for which NumPy has no cast."""
    if array.dtype != dtype and array.dtype.kind == "V" and bit_width(array.dtype) <= 8:
        array = array.astype(F32 if kind(array.dtype) == "f" else I8)
    return array.astype(dtype, copy=False)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


class Shape(NamedTuple):
    dims: tuple[int, ...]
    dtype: DType

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def kind(self) -> str:
        return _KINDS[self.dtype]

    @property
    def bits(self) -> int:
        """The width of one element."""
        return _WIDTHS[self.dtype]

    @property
    def bytes(self) -> int:
        """The size on the device, without padding."""
        return ceil_div(self.size * self.bits, 8)

    def with_dims(self, dims: Iterable[int]) -> "Shape":
        return Shape(tuple(dims), self.dtype)

    def with_dtype(self, dtype: DType) -> "Shape":
        return Shape(self.dims, dtype)

    def __str__(self) -> str:
        return "".join(f"{n}x" for n in self.dims) + dtype_name(self.dtype)


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    """Returns the order of dimensions that undoes a transpose by this one."""
    return tuple(map(order.index, range(len(order))))


def bytes_text(count: int) -> str:
    """Formats a size for people, as in `512 B` or `1.5 MiB`."""
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{count} B"
