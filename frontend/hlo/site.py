"""One HLO instruction with its operands, as the converters see it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from xdsl.ir import Region, SSAValue

from ...dialects.builder import Builder
from ...dialects.tensor import Tensor
from ...support.errors import Error
from ...support.shapes import Shape
from ...support.wording import count_text
from ..converters import CONVERTERS
from ..devices import Devices
from ..imported import ImportedOp, Type, Value, leaves, type_of
from .attributes import Attributes
from .syntax import HloInstruction
from .types import HloLayout


class Computations(Protocol):
    devices: Devices
    is_scheduled: bool
    before_bitcast: dict[SSAValue, tuple[SSAValue, HloLayout]]
    """Maps the result of each bitcast to the original array and its layout."""

    def parameters(self, name: str) -> list[Type]: ...
    def inline(self, builder: Builder, name: str, arguments: list[Value]) -> Value: ...
    def call(self, builder: Builder, name: str, arguments: list[Value]) -> list[Value]: ...
    def region(self, name: str, arguments: list[Value] | None) -> tuple[Region, Type]: ...


@dataclass
class Site:
    opcode: str
    instruction: HloInstruction
    builder: Builder
    values: list[Value]
    producers: list[HloInstruction]
    declared: Type | None
    """The declared type, or None, as HLO may leave out a shape that follows from the operands."""
    computations: Computations

    @property
    def attributes(self) -> Attributes:
        return self.instruction.attributes

    @property
    def type(self) -> Type:
        if self.declared is None:
            raise Error(f"'{self.opcode}' needs its shape written out")
        return self.declared

    @property
    def shape(self) -> Shape:
        if not isinstance(self.type, Shape):
            raise Error(f"'{self.opcode}' gives an array, not a tuple")
        return self.type

    @property
    def value(self) -> Value:
        if len(self.values) != 1:
            raise Error(f"'{self.opcode}' takes 1 operand, not {len(self.values)}")
        return self.values[0]

    @property
    def tensors(self) -> list[Tensor]:
        tensors = [value for value in self.values if isinstance(value, Tensor)]
        if not tensors or len(tensors) != len(self.values):
            raise Error(f"'{self.opcode}' needs arrays as its operands")
        return tensors

    def arrays(self, count: int) -> list[Tensor]:
        if len(self.tensors) != count:
            raise Error(f"'{self.opcode}' takes {count_text(count, 'operand')}, not {len(self.values)}")
        return self.tensors

    def on(self, values: Sequence[Value], declared: Type | None) -> "Site":
        return replace(self, values=list(values), declared=declared)

    def callee(self, key: str) -> str:
        names = self.attributes.names(key)
        if len(names) != 1:
            raise Error(f"'{self.opcode}' needs one computation in '{key}'")
        return names[0]

    def regions(self, *keys: str) -> list[Region]:
        return [self.computations.region(self.callee(key), None)[0] for key in keys]

    def convert(self, name: str, regions: Sequence[Region] = (), /, **attributes: Any) -> Value:
        """Converts the operands as the StableHLO op of that name does. Several results become a tuple."""
        name = name if "." in name else f"stablehlo.{name}"
        if name not in CONVERTERS:
            raise Error(f"the instruction '{self.opcode}' is not supported")
        declared = [type_of(value) for value in self.values[:1]] if self.declared is None else [self.declared]
        types, call = list(leaves(declared)), self.computations.call
        devices = self.computations.devices
        op = ImportedOp(name, self.builder, self.values, attributes, [], [*regions], types, call, devices)
        results = CONVERTERS[name](op)
        if isinstance(results, Tensor):
            return results
        return results[0] if len(results) == 1 and not isinstance(self.declared, list) else list(results)
