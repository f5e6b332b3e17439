"""The table of Mosaic's ops. A row takes the op and its operands, which are tensors or refs, and gives its results."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

from ...dialects.tensor import Tensor
from ...support.errors import Error
from ...support.shapes import DTYPES, I32, DType, Shape, kind, signed_like
from ..mlir_values import unquote
from .builder import BodyBuilder, Ref
from .syntax import MosaicOp, MosaicRegion, MosaicType

Operand = Tensor | Ref
Row = Callable[..., Operand | Sequence[Operand] | None]
ROWS: dict[str, Row] = {}
_COUNTED_IN_I32 = ("index", "!tpu.semaphore", "!tpu.dma_semaphore")


def translates(*names: str) -> Callable[[Row], Row]:
    def register(row: Row) -> Row:
        ROWS.update(dict.fromkeys(names, row))
        return row

    return register


def dtype_of(element: str) -> DType:
    """Mosaic's integers have no sign. They are signed here, and an op that needs no sign casts them."""
    if element not in DTYPES and element not in _COUNTED_IN_I32:
        raise Error(f"the element type '{element}' is not supported in a kernel")
    return DTYPES.get(element, I32)


def shape_of(type: MosaicType) -> Shape:
    return Shape(type.dims, dtype_of(type.element))


def read_as(dtype: DType) -> DType:
    """Returns the type that an array's elements have inside a kernel."""
    return signed_like(dtype) if kind(dtype) == "u" else dtype


def integers_in(text: str) -> list[int]:
    """Reads a list of integers, in any of the ways that MLIR writes one."""
    return [int(number) for number in re.findall(r"(?<![\w.])-?\d{1,20}\b", text)]


def word_in(text: str) -> str:
    """Reads an enumeration's value, as in `#vector.kind<add>`."""
    return text.partition("<")[2].removesuffix(">") or text


class Surroundings(Protocol):
    """What a row may ask of the translation that it is part of."""

    builder: BodyBuilder
    bounds: list[Tensor | int]
    """The steps along each axis of the grid."""
    chips: int
    barrier: Ref | None
    scopes: list[str]
    """The named scopes that are open."""
    matrix_units: dict[tuple[Hashable, ...], Tensor]
    """What the kernel has put in the units' registers by hand."""
    in_index_map: bool
    checks_bounds: bool
    speculates: bool
    """Whether the op is in an arm of a branch, and is computed even if the other arm is taken."""

    def run(self, region: MosaicRegion, arguments: Sequence[Operand]) -> list[Any]:
        """Translates a region where the builder stands, and returns the operands of its last op."""
        ...


@dataclass(slots=True)
class MosaicSite:
    """One op, as its row sees it."""

    source: MosaicOp
    around: Surroundings
    builder: BodyBuilder

    @property
    def shape(self) -> Shape:
        return shape_of(self.source.result_types[0])

    @property
    def shapes(self) -> list[Shape]:
        return [*map(shape_of, self.source.result_types)]

    def attribute(self, name: str, default: str | None = None) -> str:
        if (text := self.source.attributes.get(name, default)) is None:
            raise Error(f"'{self.source.name}' needs the attribute '{name}'")
        return text

    def ints(self, name: str, default: str | None = None) -> list[int]:
        return integers_in(self.attribute(name, default))

    def int(self, name: str, default: str | None = None) -> int:
        return self.ints(name, default)[0]

    def flag(self, name: str) -> bool:
        return self.attribute(name, "false") == "true"

    def word(self, name: str, default: str | None = None) -> str:
        return word_in(self.attribute(name, default))

    def string(self, name: str) -> str:
        return unquote(self.attribute(name))

    def groups(self, operands: Sequence[Any]) -> list[list[Any]]:
        """Splits the operands of an op that has optional ones, or several lists of them."""
        rest = iter(operands)
        return [[*islice(rest, size)] for size in self.ints("operandSegmentSizes")]
