"""The base of our ops: xDSL's `Operation`, with shorter paths for what passes do most. A test holds the two alike."""

from abc import ABCMeta
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self, TypeVar

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr
from xdsl.ir import Attribute, Block, Operation, OpResult, OpTrait, Region, SSAValue, SSAValues, Use

_Op = TypeVar("_Op", bound=Operation)


class Concrete(ABCMeta):
    """A metaclass that skips the search for virtual subclasses, which makes `isinstance` four times slower."""

    __instancecheck__ = type.__instancecheck__  # pyright: ignore[reportAssignmentType]


class _Result(OpResult[Any]):
    """Hashes, compares and gives its type and its owner without a call to Python code."""

    __hash__, __eq__ = object.__hash__, object.__eq__  # pyright: ignore[reportAssignmentType]
    type: Any = None
    owner: Any = None

    def __init__(self, type: Attribute, op: Operation, index: int) -> None:
        self.first_use = self._name = None
        self.type, self.op, self.owner, self.index = type, op, op, index

    def _set_type(self, type: Attribute) -> None:
        self.type = type

    _type = property(attrgetter("type"), _set_type)  # pyright: ignore[reportAssignmentType]

    def erase(self, safe_erase: bool = True) -> None:
        if self.first_use is not None:
            super().erase(safe_erase)


class _Values(SSAValues[Any]):
    __getitem__: Any = tuple.__getitem__


class _Operands(_Values):
    """An op's operands as a stored tuple, where xDSL would make a view at each access."""

    op: "QuickOperation"

    def __setitem__(self, place: int, value: SSAValue) -> None:
        values, use = list(self.op._operands), self.op._operand_uses[place]
        values[place].remove_use(use)
        value.add_use(use)
        values[place] = value
        self.op._hold(values)


_NO_VALUES: Any = _Values()


class QuickOperation(Operation, metaclass=Concrete):
    __hash__, __eq__ = object.__hash__, object.__eq__  # pyright: ignore[reportAssignmentType]

    @classmethod
    def create(
        cls,
        *,
        operands: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
        properties: Mapping[str, Attribute] = {},
        attributes: Mapping[str, Attribute] = {},
        location: LocationAttr | None = None,
        successors: Sequence[Block] = (),
        regions: Sequence[Region] = (),
    ) -> Self:
        op = cls.__new__(cls)
        op._start(operands, properties, regions)
        if result_types:
            op._make_results(result_types)
        op.attributes.update(attributes)
        op.location = UNKNOWN_LOC if location is None else location
        if successors:
            op.successors = successors
        op.__post_init__()  # xDSL's ImplicitBuilder inserts the op here
        return op

    def _start(
        self, operands: Sequence[SSAValue], properties: Mapping[str, Attribute], regions: Sequence[Region]
    ) -> None:
        self._operands, self._operand_uses, self.results = _NO_VALUES, (), _NO_VALUES
        if operands:
            self._set_operands(operands)
        self.properties, self.attributes = dict(properties), {}
        self.location, self.regions = UNKNOWN_LOC, ()
        self.parent = self._next_op = self._prev_op = None
        for region in regions:
            self.add_region(region)

    def _make_results(self, types: Iterable[Attribute]) -> None:
        self.results = _Values([_Result(type, self, place) for place, type in enumerate(types)])

    def _hold(self, operands: Iterable[SSAValue]) -> None:
        self._operands = held = _Operands(operands)
        held.op = self

    def _set_operands(self, operands: Iterable[SSAValue]) -> None:
        for value, use in zip(self._operands, self._operand_uses):
            value.remove_use(use)
        self._hold(operands)
        uses = []
        for place, value in enumerate(self._operands):
            value.add_use(use := Use(self, place))
            uses.append(use)
        self._operand_uses = tuple(uses)

    if not TYPE_CHECKING:
        operands = property(attrgetter("_operands"), _set_operands)
        next_op, prev_op = property(attrgetter("_next_op")), property(attrgetter("_prev_op"))

    @classmethod
    @cache
    def has_trait(  # pyright: ignore[reportIncompatibleMethodOverride]
        cls, trait: type[OpTrait] | OpTrait, *, value_if_unregistered: bool = True
    ) -> bool:
        return cls.get_trait(trait) is not None

    @classmethod
    @cache
    def get_traits_of_type(cls, trait_type: type[OpTrait]) -> list[Any]:  # pyright: ignore[reportIncompatibleMethodOverride]
        return super().get_traits_of_type(trait_type)

    def parent_op(self) -> Operation | None:
        region = None if self.parent is None else self.parent.parent
        return None if region is None else region.parent

    def is_ancestor(self, op: Any) -> bool:
        return super().is_ancestor(op) if self.regions else op is self

    def walk(self, *, reverse: bool = False, region_first: bool = False) -> Iterator[Operation]:
        if not self.regions:
            return iter((self,))
        return super().walk(reverse=reverse, region_first=region_first) if reverse or region_first else self._walk()

    def _walk(self) -> Iterator[Operation]:
        yield self
        for region in self.regions:
            block = region.first_block
            while block is not None:
                following = block.first_op
                while (op := following) is not None:
                    following = op._next_op  # the caller may erase the op
                    if op.regions:
                        yield from op.walk()
                    else:
                        yield op
                block = block.next_block

    def clone(
        self,
        value_mapper: dict[SSAValue, SSAValue] | None = None,
        block_mapper: dict[Block, Block] | None = None,
        *,
        clone_name_hints: bool = True,
        clone_operands: bool = True,
    ) -> Self:
        if not (clone_name_hints and clone_operands):
            flags = {"clone_name_hints": clone_name_hints, "clone_operands": clone_operands}
            return super().clone(value_mapper, block_mapper, **flags)
        return cloned(self, {} if value_mapper is None else value_mapper)


def cloned(op: _Op, values: dict[SSAValue, SSAValue]) -> _Op:
    """Clones verified IR, where no use comes before its definition. xDSL's way is quadratic in a block's arguments."""
    new = op.create(
        operands=[values.get(value, value) for value in op.operands],
        result_types=[result.type for result in op.results],
        properties=op.properties,
        attributes=op.attributes,
        location=op.location,
    )
    _pair(op.results, new.results, values)
    for region in op.regions:
        new.add_region(Region([_cloned_block(block, values) for block in region.blocks]))
    return new


def _cloned_block(block: Block, values: dict[SSAValue, SSAValue]) -> Block:
    new = Block(arg_types=block.arg_types)
    for old_arg, new_arg in zip(block.args, new.args):
        new_arg.location = old_arg.location
    _pair(block.args, new.args, values)
    new.add_ops([cloned(op, values) for op in block.ops])
    return new


def _pair(olds: Sequence[SSAValue], news: Sequence[SSAValue], values: dict[SSAValue, SSAValue]) -> None:
    for old, new in zip(olds, news):
        values[old] = new
        if old._name:  # pyright: ignore[reportPrivateUsage]
            new.name_hint = old.name_hint
