"""What an op's declaration is made of.

An op is an IRDL operation. It declares its operands, regions and fields, and says how to infer its result. Its
constructor, verifier, printer and parser follow from that. Passes learn the rest from its `indexing`, its
traits, and the methods that it marks as a `lowering`.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from inspect import getattr_static
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, cast, overload

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue, SSAValues
from xdsl.irdl import (
    AnyAttr,
    BaseAttr,
    IRDLOperation,
    OperandDef,
    OptPropertyDef,
    PropertyDef,
    UniqueVariadicAccessor,
    VariadicDef,
    irdl_op_definition,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.irdl.operations import _OperandFieldDef, _PropertyFieldDef, _ResultFieldDef  # pyright: ignore[reportPrivateUsage]
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator
from xdsl.utils.exceptions import VerifyException

from ...support.shapes import Shape
from ..operation import Concrete, QuickOperation
from .index_maps import Indexing
from .syntax import FieldAttr, parse_arguments, parse_types, print_arguments, print_types, value_text
from .traits import CommonEffects, HasCanonicalForm, PassesBuffers
from .types import shape_of, tensor_type, type_shape

if TYPE_CHECKING:
    from ..builder import Builder
    from ..tensor import Tensor

T = TypeVar("T")
Ints = tuple[int, ...]
Lowering = TypeVar("Lowering", bound=Callable[..., Any])
TENSOR = BaseAttr(TensorType)
_FIELD = BaseAttr(FieldAttr)
_ONLY_INT = frozenset([int])
_MATCHING: dict[tuple[Any, ...], list[Attribute]] = {}
"""The kinds of op that have passed IRDL's slow verifier. The types are held, so that their ids stay theirs."""
_MOST_MATCHING = 1 << 14


def require(condition: object, message: str) -> None:
    if not condition:
        raise VerifyException(message)


def require_dims(dims: Sequence[int], rank: int, what: str) -> None:
    distinct = len(set(dims)) == len(dims)
    if not (distinct and all(0 <= d < rank for d in dims)):
        raise VerifyException(f"needs {what} to be distinct dimensions below {rank}, not {list(dims)}")


def require_lengths(length: int, **lists: Sequence[object]) -> None:
    for name, values in lists.items():
        require(len(values) == length, f"needs {length} entries in {name}, not {len(values)}")


class Field(_PropertyFieldDef, Generic[T]):
    """An IRDL property that reads as a plain Python value. Without a default it is required."""

    def __init__(self, what: str, accepts: Callable[[Any], bool], default: T | None = None) -> None:
        super().__init__(PropertyDef if default is None else OptPropertyDef, _FIELD)
        self.what, self.accepts, self.default = what, accepts, default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, op: None, owner: type) -> Self: ...
    @overload
    def __get__(self, op: Operation, owner: type) -> T: ...
    def __get__(self, op: Operation | None, owner: type) -> Any:
        if op is None:
            return self
        stored: Any = op.properties.get(self.name)
        return self.default if stored is None else stored.data


def _are_ints(value: Any) -> bool:
    return type(value) is tuple and _ONLY_INT.issuperset(map(type, value))


def integer(default: int | None = None) -> Field[int]:
    return Field("an integer", lambda value: type(value) is int, default)


def number(default: float | None = None) -> Field[float]:
    return Field("a finite number", lambda value: type(value) in (int, float) and math.isfinite(value), default)


def integers(default: Ints | None = None) -> Field[Ints]:
    return Field("a list of integers", _are_ints, default)


def integer_lists(default: tuple[Ints, ...] | None = None) -> Field[tuple[Ints, ...]]:
    return Field("lists of integers", lambda value: type(value) is tuple and all(map(_are_ints, value)), default)


def flag(default: bool = False) -> Field[bool]:
    return Field("true or false", lambda value: type(value) is bool, default)


def text(default: str | None = None) -> Field[str]:
    return Field("a string", lambda value: type(value) is str, default)


def choice(*choices: str, default: str | None = None) -> Field[str]:
    return Field(f"one of {', '.join(choices)}", choices.__contains__, default)


class Operand(_OperandFieldDef):
    """An IRDL operand of any type. It names its place, so a subclass can add one behind those of its base."""

    def __init__(self, place: int) -> None:
        super().__init__(OperandDef, AnyAttr())
        self.place = place

    def __get__(self, op: Any, owner: type) -> SSAValue:
        return self if op is None else op._operands[self.place]  # pyright: ignore[reportReturnType]


def lowering(method: Lowering) -> Lowering:
    """Marks a way to compute the op from others. It takes a builder and the operands, and gives the results.

    It gives None where what it requires does not hold.
    """
    method.is_lowering = True  # pyright: ignore[reportFunctionMemberAccess]
    return method


def _frozen(value: Any) -> Any:
    if not isinstance(value, (list, tuple, range)):
        return value
    return tuple(value if _ONLY_INT.issuperset(map(type, value)) else map(_frozen, value))


class _Declared(Concrete):
    def __setattr__(cls, key: str, value: Any) -> None:
        """`irdl_op_definition` sets an op's accessors and verifier. Where we have our own, those stay."""
        if isinstance(accessor := value, UniqueVariadicAccessor):  # a slice of our operands is a plain tuple
            value = property(lambda op: SSAValues(accessor.__get__(op)))
        if key == "get_irdl_definition":
            super().__setattr__(key, value)
            cast(type[Op], cls)._note_definition()
        elif key != "verify_" and not isinstance(getattr_static(cls, key, None), Field | Operand):
            super().__setattr__(key, value)


class Op(QuickOperation, IRDLOperation, metaclass=_Declared):
    """Base of the ops on tensors. The keyword `name` applies `irdl_op_definition`, and others set constants."""

    ALL: ClassVar[dict[str, type["Op"]]] = {}
    FIELDS: ClassVar[dict[str, Field[Any]]] = {}
    ARITY: ClassVar[int] = 0
    VARIADIC: ClassVar[bool] = False
    """Whether more operands may follow the first `ARITY`."""
    REGIONS: ClassVar[int | None] = 0
    HAS_RESULTS: ClassVar[bool] = True
    LOWERINGS: ClassVar[tuple[Callable[..., Any], ...]] = ()
    CUSTOM_CALL: ClassVar[str | None] = None
    """The target of the custom calls that the readers turn into this op."""

    traits = traits_def(CommonEffects(), HasCanonicalForm())

    def __init_subclass__(cls, name: str | None = None, **constants: Any) -> None:
        members = {key: value for base in reversed(cls.__mro__) for key, value in vars(base).items()}
        constants["fields"] = {key: value for key, value in members.items() if isinstance(value, Field)}
        constants["lowerings"] = tuple(value for value in members.values() if hasattr(value, "is_lowering"))
        cls._set_constants(**constants)
        if not any(isinstance(value, _ResultFieldDef) for value in members.values()) or "computed" in members:
            cls.computed = var_result_def()  # `infer` decides their number and their types
        if name:
            cls.name = name
            irdl_op_definition(cls)

    @classmethod
    def _set_constants(cls, **constants: Any) -> None:
        for key, value in constants.items():
            setattr(cls, key.upper(), value)
            cls.__annotations__[key.upper()] = ClassVar  # IRDL allows no other data in a class

    @classmethod
    def _note_definition(cls) -> None:
        definition = cls.get_irdl_definition()
        if cls.print is Op.print and (unprinted := definition.properties.keys() - cls.FIELDS.keys()):
            raise TypeError(f"{cls.name} must declare '{min(unprinted)}' as a field, such as integer() or number()")
        operands, regions = (
            [isinstance(x, VariadicDef) for _, x in xs] for xs in (definition.operands, definition.regions)
        )
        cls._set_constants(
            arity=operands.count(False), variadic=any(operands), regions=None if any(regions) else len(regions)
        )
        Op.ALL[cls.name] = cls

    def __init__(
        self,
        *operands: SSAValue | Operation,
        result: Shape | TensorType | Sequence[Shape] | None = None,
        regions: Sequence[Region] = (),
        **fields: Any,
    ) -> None:
        """Makes a verified op. `result` is needed only where operands and fields do not decide it."""
        if unknown := fields.keys() - self.FIELDS.keys():
            raise VerifyException(f"has no field '{min(unknown)}'")
        values = {key: _frozen(value) for key, value in fields.items()}
        properties = {key: FieldAttr(value) for key, value in values.items() if value != self.FIELDS[key].default}
        inputs = [*map(SSAValue.get, operands)]
        require(all(inputs), "takes SSA values or ops, and then fields by keyword")
        self._start(inputs, properties=properties, regions=regions)
        self._verify_form()
        if result is not None:
            self._set_results(type_shape(result) if isinstance(result, TensorType) else result)
        self._set_results(self.infer())
        self.__post_init__()

    def _set_results(self, shapes: Shape | Sequence[Shape]) -> None:
        shapes = [shapes] if isinstance(shapes, Shape) else shapes
        self._make_results(map(tensor_type, shapes))

    def infer(self) -> Shape | Sequence[Shape]:
        """Checks operands and fields, and gives the shapes that the results must have."""
        raise NotImplementedError

    def indexing(self) -> Indexing | None:
        """Says which operand elements each result element depends on, or returns None if that cannot be said."""
        return None

    def taken_over(self) -> dict[int, SSAValue]:
        """The operands whose buffers the op overwrites, by their place, each with the result that it becomes."""
        return {}

    def is_structurally_equivalent(self, other: Any, context: Any = None) -> bool:
        """xDSL's test leaves out the types of results, which are all that tells some ops apart."""
        return super().is_structurally_equivalent(other, context) and self.result_types == other.result_types

    def lowered(self, builder: "Builder", *operands: "Tensor") -> Any:
        """The results by the first lowering that applies, or None."""
        results = (method(self, builder, *operands) for method in self.LOWERINGS)
        return next((found for found in results if found is not None), None)

    @property
    def result(self) -> OpResult:
        return self.results[0]

    @property
    def shape(self) -> Shape:
        """The shape of the first result."""
        if not self.results:
            raise VerifyException("needs a result type")
        return shape_of(self.results[0])

    @property
    def shapes(self) -> list[Shape]:
        """The shapes of the operands."""
        return [*map(shape_of, self._operands)]

    @property
    def fields(self) -> dict[str, Any]:
        """The fields that were given a value."""
        return {key: getattr(self, key) for key in self.FIELDS if key in self.properties}

    @property
    def body(self) -> Block:
        return self.regions[0].block

    def _verify_form(self) -> None:
        count = len(self._operands)
        if count < self.ARITY or (count > self.ARITY and not self.VARIADIC):
            raise VerifyException(f"takes {'at least ' * self.VARIADIC}{self.ARITY} operands, not {count}")
        regions = self.regions
        if self.REGIONS not in (None, len(regions)) or (regions and not all(region.first_block for region in regions)):
            raise VerifyException(f"needs {self.REGIONS or 'no'} region(s), none of them empty")
        for key, field in self.FIELDS.items():
            stored = self.properties.get(key)
            if stored is None:
                if field.default is None:
                    raise VerifyException(f"needs the field '{key}'")
            elif not (isinstance(stored, FieldAttr) and field.accepts(stored.data)):
                given = value_text(stored.data) if isinstance(stored, FieldAttr) else stored
                raise VerifyException(f"needs '{key}' to be {field.what}, not {given}")

    def _verify_declaration(self) -> None:
        """Verifies the op. Our checks come before IRDL's, as their messages speak of fields and not of attributes."""
        self._verify_form()
        definition, types = self.get_irdl_definition(), [value.type for value in (*self._operands, *self.results)]
        key = type(self), len(self.results), *map(id, types), *self.properties
        is_plain = not (self.regions or self.attributes) and self.properties.keys() <= self.FIELDS.keys()
        try:
            if is_plain and key in _MATCHING:
                for trait in definition.traits:
                    trait.verify(self)
            else:
                definition.verify(self)
                if len(_MATCHING) > _MOST_MATCHING:
                    _MATCHING.clear()
                _MATCHING.update({key: types} if is_plain else {})
        except VerifyException as error:
            raise VerifyException(f"does not match its declaration: {str(error).splitlines()[0]}") from None

    def verify_(self) -> None:
        self._verify_declaration()
        inferred = self.infer()
        inferred = [inferred] if isinstance(inferred, Shape) else list(inferred)
        declared = [*map(shape_of, self.results)]
        if inferred != declared:
            raise VerifyException(f"gives {describe(inferred)}, but is declared to give {describe(declared)}")

    def print(self, printer: Printer) -> None:
        print_arguments(printer, self.operands, self.fields)
        print_types(printer, self.operand_types, self.result_types, self.HAS_RESULTS)
        printer.print_op_attributes(self.attributes, print_keyword=True)
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        names, properties = parse_arguments(parser, list(cls.FIELDS))
        operands, results = parse_types(parser, names, cls.HAS_RESULTS)
        attributes = parser.parse_optional_attr_dict_with_keyword()
        return cls.create(
            operands=operands,
            properties=properties,
            result_types=results,
            attributes=attributes.data if attributes else {},
            regions=list(iter(parser.parse_optional_region, None)),
        )

    @classmethod
    def parse_fields(cls, parser: Parser) -> dict[str, Attribute]:
        """Parses the fields of an op that has a syntax of its own and no operands."""
        names, properties = parse_arguments(parser, list(cls.FIELDS))
        if names:
            parser.raise_error(f"'{cls.name}' takes no operands", names[0].span)
        return properties


class InStepOp(Op):
    """An op whose result depends, at each position, only on that position of its operands."""

    def indexing(self) -> Indexing:
        return Indexing.in_step(self.shape, self.shapes)


def describe(shapes: Iterable[Shape]) -> str:
    return ", ".join(f"tensor<{shape}>" for shape in shapes) or "nothing"


class YieldOp(Op, name="xla.yield", has_results=False):
    """Ends a region and gives its values."""

    values = var_operand_def()
    traits = traits_def(IsTerminator(), PassesBuffers())

    def infer(self) -> list[Shape]:
        return []

    def is_structurally_equivalent(self, other: Any, context: Any = None) -> bool:
        """xDSL's `cse` fails on two branches whose regions are equal as far as the shorter one goes."""
        counts = {len(around.regions) for op in (self, other) if (around := op.parent_op())}
        return len(counts) < 2 and super().is_structurally_equivalent(other, context)


def terminator(block: Block) -> Operation:
    assert block.last_op is not None
    return block.last_op


def yielded(block: Block) -> Sequence[SSAValue]:
    return terminator(block).operands


def require_signature(block: Block, inputs: Sequence[Shape], outputs: Sequence[Shape] | None, what: str) -> list[Shape]:
    """Checks what a region takes and, unless `outputs` is None, what it gives."""
    require(isinstance(block.last_op, YieldOp), f"needs its {what} to end with a yield")
    taken, given = [shape_of(arg) for arg in block.args], [shape_of(value) for value in yielded(block)]
    if taken != list(inputs):
        raise VerifyException(f"needs its {what} to take {describe(inputs)}, not {describe(taken)}")
    if outputs is not None and given != list(outputs):
        raise VerifyException(f"needs its {what} to give {describe(outputs)}, not {describe(given)}")
    return given


def scalars(shapes: Iterable[Shape]) -> list[Shape]:
    return [shape.with_dims(()) for shape in shapes]
