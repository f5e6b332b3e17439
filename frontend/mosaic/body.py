"""Translates the regions of a Mosaic module op by op, keeping track of names and locations."""

from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.dialects.builtin import LocationAttr, NameLoc, NoneAttr, StringAttr
from xdsl.ir import Block
from xdsl.utils.exceptions import VerifyException

from ...dialects import tpu, xla
from ...dialects.locations import error_at, file_location, with_origin
from ...dialects.tensor import Tensor
from ...support.errors import Error, Position
from . import arithmetic, control, effects, matrix_units, memory, vectors  # noqa: F401  They fill the table.
from .builder import BodyBuilder, Ref
from .locations import CallStacks
from .syntax import DYNAMIC, MosaicOp, MosaicRegion, MosaicText, MosaicType
from .table import ROWS, MosaicSite, Operand, shape_of

_LAST_OPS = ("func.return", "scf.yield", "scf.condition", "tpu.yield")
_MALFORMED = (AttributeError, LookupError, StopIteration, TypeError, ValueError)
"""A row fails in one of these ways if the op lacks the operands, regions or attributes of its kind."""


class BodyTranslator:
    """Translates a kernel's ops. Bytecode has no lines, so each op is placed at `call`, the custom call's positions."""

    def __init__(self, text: MosaicText, block: Block, call: Sequence[Position], chips: int) -> None:
        self.text, self.call, self.chips = text, call, chips
        self.builder, self.stacks = BodyBuilder(block), CallStacks(text.aliases)
        self.values = ChainMap[str, Operand]()
        self.locations: dict[tuple[Any, ...], LocationAttr] = {}
        self.bounds: list[Tensor | int] = []
        self.barrier: Ref | None = None
        self.scopes: list[str] = []
        self.matrix_units: dict[tuple[Hashable, ...], Tensor] = {}
        self.in_index_map = self.speculates = False
        self.checks_bounds = True

    def location(self, op: MosaicOp) -> LocationAttr:
        here = self.call[0] if self.call else Position(self.text.file, op.line, op.column)
        if (key := (here, op.location, *self.scopes)) not in self.locations:
            origin = self.stacks.of(op.location) or next(map(file_location, self.call[1:]), None)
            location = with_origin(file_location(here), origin) if origin else file_location(here)
            self.locations[key] = _in_scope(location, "/".join(self.scopes)) if self.scopes else location
        return self.locations[key]

    @contextmanager
    def at(self, op: MosaicOp) -> Iterator[None]:
        """Gives the op's location to the ops that are built meanwhile, and to errors."""
        outer, self.builder.location = self.builder.location, self.location(op)
        try:
            yield
        except Error as error:
            raise error if error.position else self.error(error.message, *error.notes) from None
        except VerifyException as error:
            raise self.error(f"'{op.name}' {error}") from None
        except _MALFORMED as error:
            raise self.error(f"'{op.name}' is malformed, or has a form that is not supported") from error
        self.builder.location = outer

    @contextmanager
    def in_scope(self, name: str) -> Iterator[None]:
        """Puts the ops that are built meanwhile in a named scope of their own."""
        outer = self.builder.location
        self.builder.location = _in_scope(outer, name)
        yield
        self.builder.location = outer

    def error(self, message: str, *notes: str) -> Error:
        return error_at(xla.YieldOp.create(location=self.builder.location), message, *notes)

    def run(self, region: MosaicRegion, arguments: Sequence[Operand]) -> list[Any]:
        if not region.ops:
            return []
        *ops, last = region.ops
        if last.name not in _LAST_OPS:
            raise Error(f"a region must not end with '{last.name}'")
        for op, following in zip(ops[::-1], region.ops[::-1]):
            if not self.stacks.of(op.location):  # JAX 0.10 gives no line to the ops of a jitted function
                op.location = following.location
        outer = self.values
        self.values = outer.new_child({p.name: x for p, x in zip(region.parameters, arguments, strict=True)})
        for op in ops:
            with self.at(op):
                self.values.update(zip(op.results, self.translated(op)))
        with self.at(last):
            results, self.values = self.operands(last), outer
        return results

    def run_index_map(self, function: MosaicOp, arguments: Sequence[Operand]) -> list[Tensor]:
        self.in_index_map = True
        with self.at(function):
            places = self.run(function.regions[0], arguments)
        self.in_index_map = False
        return places

    def operands(self, op: MosaicOp) -> list[Operand]:
        try:
            return [self.values[name] for name in op.operands]
        except KeyError as error:
            raise Error(f"{error.args[0]} is not defined before this use") from None

    def translated(self, op: MosaicOp) -> Sequence[Operand]:
        if op.name not in ROWS:
            raise Error(f"the Mosaic op '{op.name}' is not supported")
        given = ROWS[op.name](MosaicSite(op, self, self.builder), *self.operands(op))
        results = () if given is None else given if isinstance(given, list | tuple) else [given]
        for result, type in zip(results, op.result_types, strict=True):
            _require_type(op, result, type)  # pyright: ignore[reportArgumentType]
        return results  # pyright: ignore[reportReturnType]


def _in_scope(location: Any, scope: str) -> LocationAttr:
    """Names the location's Python call stack, which follows its place in the input if it is known."""
    here, *stack = getattr(location, "locations", [location])
    return with_origin(here, NameLoc(StringAttr(scope), stack[0] if stack else NoneAttr()))


def _require_type(op: MosaicOp, result: Operand, type: MosaicType) -> None:
    found, declared = result.shape if isinstance(result, Tensor) else tpu.ref_shape(result), shape_of(type)
    if found != declared and DYNAMIC not in declared.dims:
        raise Error(f"'{op.name}' gives {found}, but is declared to give {declared}")
