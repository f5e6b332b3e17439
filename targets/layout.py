"""How arrays lie in memory."""

import math
from typing import NamedTuple

from ..support.packing import packed_shape
from ..support.shapes import Shape, round_up
from .chip import LANES, ROW_BYTES, SUBLANES

_FEWEST_ROWS_WORTH_PADDING = 64

NARROW_LANES = LANES // 4
"""An array whose last dimension is shorter than this is nearly all padding."""


class Stride(NamedTuple):
    """Maps an index along one dimension to bytes. The index is split into digits, each with its own stride."""

    digits: tuple[tuple[int, int], ...]
    """The radix and the byte stride of each digit, least significant first."""
    outer: int
    """The byte stride of what is left of the index above those digits."""

    @property
    def period(self) -> int:
        return math.prod(radix for radix, _ in self.digits)


def tile_rows(shape: Shape) -> int:
    """The rows of XLA's standard tile: 8, or fewer for an array that has few, but always whole words."""
    rows = shape.dims[-2]
    return max(2 if rows <= 2 else 4 if rows <= 4 else SUBLANES, rows_per_word(shape))


def rows_per_word(shape: Shape) -> int:
    return max(1, 32 // packed_shape(shape).bits)


class Layout(NamedTuple):
    """A row-major array whose last two dimensions are cut into padded tiles, unless it is `linear`.

    Vectors are always linear, and so are arrays of elements that are wider than a word. For elements of less than a
    byte, the `shape` is that of their packed bytes.

    In VMEM an array lies as loads and stores want it. A tiled one is cut into panels of 128 columns, each a run of
    all the rows, with some rows to spare at both ends. A linear one has a word for each element.
    """

    shape: Shape
    linear: bool
    space: str = "hbm"

    @staticmethod
    def of(shape: Shape, linear: bool = False, space: str = "hbm", order: tuple[int, ...] | None = None) -> "Layout":
        """Lays out an array. An `order` lists its dimensions from major to minor, and applies before packing."""
        stored = packed_shape(shape.with_dims(shape.dims[d] for d in order) if order else shape)
        return Layout(stored, linear or shape.rank < 2 or shape.bits > 32, space)

    @property
    def padded_dims(self) -> tuple[int, ...]:
        if self.linear:
            return self.shape.dims
        *major, rows, columns = self.shape.dims
        # Padding to whole registers lets the last window of a ragged array lie in place too.
        is_ragged = self.space == "vmem" and rows % SUBLANES and rows > _FEWEST_ROWS_WORTH_PADDING
        unit = SUBLANES * rows_per_word(self.shape) if is_ragged else tile_rows(self.shape)
        return (*major, round_up(rows, unit), round_up(columns, LANES))

    @property
    def bytes(self) -> int:
        return round_up(math.prod(self.padded_dims) * self._item, ROW_BYTES) + self.origin * (1 + SUBLANES)

    @property
    def origin(self) -> int:
        """The bytes before the first element."""
        return ROW_BYTES if self.space == "vmem" and not self.linear else 0

    @property
    def _item(self) -> int:
        return 4 if self.space == "vmem" and self.linear else self.shape.bits // 8

    @property
    def strides(self) -> list[Stride]:
        item, dims = self._item, self.padded_dims
        strides = [Stride((), math.prod(dims[d + 1 :]) * item) for d in range(len(dims))]
        if not self.linear and self.space == "vmem":
            packed, panel = rows_per_word(self.shape), [math.prod(dims[d:-1]) * LANES * item for d in range(len(dims))]
            down = Stride(((packed, item),) if packed > 1 else (), ROW_BYTES)
            return [*(Stride((), size) for size in panel[1:-1]), down, Stride(((LANES, 4),), panel[0])]
        if not self.linear:
            rows, packed = tile_rows(self.shape), rows_per_word(self.shape)
            digits = ((packed, item), (rows // packed, ROW_BYTES))
            strides[-2] = Stride(tuple(digit for digit in digits if digit[0] > 1), rows * dims[-1] * item)
            strides[-1] = Stride(((LANES, 4),), rows * LANES * item)
        return strides

    def has_same_bytes(self, other: "Layout") -> bool:
        """Whether a reshape from this layout to the other leaves every element in its place."""
        if self.linear or other.linear:
            return self.linear and other.linear
        (*_, rows, columns), (*_, other_rows, other_columns) = self.shape.dims, other.shape.dims
        return columns == other_columns and (rows == other_rows or rows % SUBLANES == other_rows % SUBLANES == 0)
