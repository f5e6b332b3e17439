"""The base of our ops: xDSL's `Operation`, with shorter paths for what passes do most. A test holds the two alike."""

from abc import ABCMeta
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, Self

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr
from xdsl.ir import Attribute, Block, Operation, OpResult, OpTrait, Region, SSAValue, SSAValues, Use

_NO_VALUES: Any = SSAValues()


class _Concrete(ABCMeta):
    """No op has virtual subclasses, and looking for them makes `isinstance` four times slower."""

    __instancecheck__ = type.__instancecheck__  # pyright: ignore[reportAssignmentType]


@cache
def _has_trait(kind: type[Operation], trait: Any) -> bool:
    return kind.get_trait(trait) is not None


class QuickOperation(Operation, metaclass=_Concrete):
    __hash__ = object.__hash__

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
        op._operands = values = SSAValues(operands) if operands else _NO_VALUES
        op._operand_uses = uses = tuple([Use(op, place) for place in range(len(values))]) if values else ()
        for value, use in zip(values, uses):
            value.add_use(use)
        results = [OpResult(type, op, place) for place, type in enumerate(result_types)] if result_types else None
        op.results = SSAValues(results) if results else _NO_VALUES
        op.properties, op.attributes = dict(properties), dict(attributes)
        op.location, op.regions = UNKNOWN_LOC if location is None else location, ()
        op.parent = op._next_op = op._prev_op = None
        if successors:
            op.successors = successors
        for region in regions:
            op.add_region(region)
        return op

    @classmethod
    def has_trait(cls, trait: type[OpTrait] | OpTrait, *, value_if_unregistered: bool = True) -> bool:
        return _has_trait(cls, trait)

    def walk(self, *, reverse: bool = False, region_first: bool = False) -> Iterator[Operation]:
        return super().walk(reverse=reverse, region_first=region_first) if self.regions else iter((self,))
