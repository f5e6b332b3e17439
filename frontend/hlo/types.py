"""HLO's shapes and layouts, as text."""

import re
from functools import lru_cache
from typing import NamedTuple

from ...dialects.xla.types import HIGHEST_RANK, MOST_ELEMENTS
from ...support.errors import Error
from ...support.shapes import DTYPES, Shape
from ..imported import Type

COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|//[^\n]*", re.DOTALL)
ARRAY = re.compile(r"\b(?!token\b)[a-z]\w*\[[^\[\]{}]*\](\s*\{[^{}]*\})?")
"""One array in the text of a type, with its layout."""

_IRREGULAR = {"i1": "pred", "complex<f32>": "c64", "complex<f64>": "c128"}
_NAMES = {
    dtype: _IRREGULAR.get(name) or name.lower().replace("ui", "u").replace("i", "s") for name, dtype in DTYPES.items()
}
_DTYPES = {name: dtype for dtype, name in _NAMES.items()}


class HloLayout(NamedTuple):
    major_to_minor: tuple[int, ...]
    tiles: tuple[tuple[int, ...], ...]


class LaidOut(NamedTuple):
    shape: Shape
    minor_to_major: tuple[int, ...]


HOST_SPACE = "S(5)"
"""This marks a layout whose array is in host memory."""


@lru_cache(4096)
def parse_array(text: str) -> Shape:
    """Parses `f32[2,3]{1,0}`. The layout does not change the values, so it is left to `parse_layout`."""
    element, sizes = re.split(r"[\[\]]", text)[:2]
    sizes = COMMENT.sub("", sizes)
    if element not in _DTYPES:
        raise Error(f"the element type '{element}' is not supported", notes=[f"the types are {', '.join(_DTYPES)}"])
    if "?" in sizes or "<=" in sizes:
        raise Error(f"{element}[{sizes}] has a dynamic dimension", notes=["export the program with static shapes"])
    if not re.fullmatch(r"\s*+(\d{1,20}\s*+(,\s*+\d{1,20}\s*+)*+)?", sizes):
        raise Error(f"the shape {text[:80]} is malformed")
    shape = Shape(tuple(map(int, re.findall(r"\d+", sizes))), _DTYPES[element])
    if shape.rank > HIGHEST_RANK or max(shape.size, *shape.dims, 0) > MOST_ELEMENTS:
        raise Error(f"the tensor is beyond the limit of rank {HIGHEST_RANK} and 2^48 elements")
    return shape


def parse_order(text: str, rank: int) -> tuple[int, ...]:
    """Parses the order of the dimensions in a shape's text, from major to minor."""
    order = text.partition("{")[2].partition(":")[0]
    dims = tuple(map(int, re.findall(r"\d{1,9}", order)))[::-1] or tuple(range(rank))
    if sorted(dims) != list(range(rank)):
        raise Error(f"the layout of {text[:80]} is not supported")
    return dims


def parse_layout(text: str, rank: int) -> HloLayout:
    """Parses the layout in a shape's text. It skips the memory space, which does not affect the arrangement."""
    dims, details = parse_order(text, rank), text.partition("{")[2].partition(":")[2]
    tiling = re.search(r"T((?:\([^()]*\))+)", details)
    tiles = [tile.split(",") for tile in tiling[1][1:-1].split(")(")] if tiling else []
    plain = all(re.fullmatch(r"\s*[1-9]\d{0,5}\s*", size) for tile in tiles for size in tile)
    if not plain or sum(map(len, tiles)) > 8:
        raise Error(f"the layout of {text[:80]} is not supported")
    return HloLayout(dims, tuple(tuple(map(int, tile)) for tile in tiles))


def type_text(type: Type | LaidOut) -> str:
    if isinstance(type, LaidOut):
        order = ",".join(map(str, type.minor_to_major))
        return type_text(type.shape) + (f"{{{order}}}" if order else "")  # XLA cannot parse a scalar's empty braces
    if isinstance(type, Shape):
        return f"{_NAMES[type.dtype]}[{','.join(map(str, type.dims))}]"
    return f"({', '.join(map(type_text, type))})"
