"""Arguments and results on the command line: `.npz` and safetensors files, random inputs and comparison."""

import io
import math
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..api import Error
from ..api.weights import is_safetensors, read_safetensors
from ..support.files import read_bytes
from ..support.shapes import F16, F32, Array, Shape, kind


def read_arguments(path: Path) -> list[Array]:
    content = read_bytes(path)
    try:
        if is_safetensors(content):
            archive = read_safetensors(content, path)
        elif zipfile.is_zipfile(io.BytesIO(content)):
            archive = np.load(io.BytesIO(content), allow_pickle=False)
        else:
            raise ValueError("it is not an .npz archive or a safetensors file")
        files = list(archive)
        names = [f"arg{place}" for place in range(sum(bool(re.fullmatch(r"arg\d+", key)) for key in files))]
        if (files and not names) or not set(names) <= set(files):
            raise ValueError(f"its arrays must be named arg0, arg1, ..., but are {', '.join(files[:8])}")
        return [archive[name] for name in names]
    except (ValueError, OSError, EOFError, MemoryError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        reason = "it holds pickled objects, which are never loaded" if "allow_pickle" in str(error) else error
        raise Error(f"cannot read arguments from '{path}': {reason}") from None


def _storable(array: Array) -> Array:
    """NumPy's format has no bf16 or f8."""
    return array.astype(F32) if kind(array.dtype) == "f" and array.dtype.itemsize < 4 and array.dtype != F16 else array


def results_archive(outputs: Sequence[Array]) -> bytes:
    stream = io.BytesIO()
    np.savez(stream, **{f"out{place}": _storable(array) for place, array in enumerate(outputs)})  # pyright: ignore[reportArgumentType]
    return stream.getvalue()


def random_arguments(shapes: Sequence[Shape], seed: int) -> list[Array]:
    """Matrices are scaled by their fan-in, as weights are. Integers are small, to be valid indices."""
    rng = np.random.default_rng(seed)

    def draw(shape: Shape) -> Array:
        if shape.kind in "biu":
            return np.asarray(rng.integers(0, 2 if shape.kind == "b" else 8, shape.dims))
        values = np.asarray(rng.standard_normal(shape.dims, np.float32))
        return values / np.float32(math.sqrt(max(shape.dims[0], 1))) if shape.rank == 2 else values

    return [draw(shape).astype(shape.dtype) for shape in shapes]


def describe(array: Array) -> str:
    values = np.array2string(_storable(array), separator=", ", threshold=100, max_line_width=120)
    return f"tensor<{Shape(array.shape, array.dtype)}> = {values}"


def largest_error(got: Array, expected: Array) -> float:
    """Relative to the largest finite expected value. Integers, infinities and NaN must match exactly."""
    if kind(expected.dtype) not in "fc":
        return 0.0 if np.array_equal(got, expected) else math.inf
    got, expected = (x.astype(np.complex128 if kind(x.dtype) == "c" else np.float64) for x in (got, expected))
    finite = np.isfinite(expected) & np.isfinite(got)
    if not np.array_equal(got[~finite], expected[~finite], equal_nan=True):
        return math.inf
    difference = np.abs(got[finite] - expected[finite]).max(initial=0)
    return float(difference / max(np.abs(expected[finite]).max(initial=0), 1e-30))
