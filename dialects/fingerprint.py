"""Digests of IR that are the same in every process."""

import hashlib
from collections.abc import Container
from typing import Any

from xdsl.dialects.builtin import ArrayAttr, CallSiteLoc, FileLineColLoc, FusedLoc, NameLoc
from xdsl.ir import Attribute, Operation, SSAValue

from ..support.errors import Position
from .locations import positions
from .xla import FieldAttr, LiteralAttr


def digest(*parts: Any) -> str:
    """Hashes values whose `repr` describes them completely."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _attribute_text(attribute: Attribute) -> str:
    if isinstance(attribute, LiteralAttr):
        return f"{attribute.data.shape} {hashlib.sha256(attribute.data.content).hexdigest()}{attribute.data.elided}"
    if isinstance(attribute, FieldAttr):
        return repr(attribute.data)
    return vars(attribute).get("_text") or vars(attribute).setdefault("_text", str(attribute))  # printing is slow


def structure_digest(root: Operation, ignored: Container[str] = ()) -> str:
    """Covers ops, types, fields and constants, but neither names of values, locations nor `root`'s `ignored` fields."""
    numbers: dict[SSAValue, int] = {}
    texts: dict[int, str] = {}
    state = hashlib.sha256()

    def text(attribute: Attribute) -> str:
        return texts.get(id(attribute)) or texts.setdefault(id(attribute), _attribute_text(attribute))

    def define(value: SSAValue) -> str:
        numbers[value] = len(numbers)
        return text(value.type)

    def visit(op: Operation, ignored: Container[str]) -> None:
        named = sorted((key, text(v)) for key, v in (op.properties | op.attributes).items() if key not in ignored)
        operands, results = [numbers[operand] for operand in op.operands], [*map(define, op.results)]
        state.update(repr((op.name, operands, named, results, len(op.regions))).encode())
        for region in op.regions:
            for block in region.blocks:
                state.update(repr([*map(define, block.args)]).encode())
                for inner in block.ops:
                    visit(inner, ())
            state.update(b";")

    visit(root, ignored)
    return state.hexdigest()


def location_digest(root: Operation) -> tuple[str, list[Position]]:
    """Separates the form of the locations inside `root`, which it digests, from their positions, which it lists.

    If two programs have the same structure and the same form, their lists correspond item by item.
    """
    places: dict[Position, int] = {}
    forms: dict[tuple[Any, ...], int] = {}
    seen: dict[int, int] = {}

    def number(location: Attribute) -> int:
        if id(location) not in seen:
            seen[id(location)] = forms.setdefault(form(location), len(forms))
        return seen[id(location)]

    def form(location: Attribute) -> tuple[Any, ...]:
        match location:
            case FileLineColLoc():
                return ("place", places.setdefault(next(positions(location)), len(places)))
            case NameLoc():
                return ("name", location.desc.data, number(location.location))
            case CallSiteLoc():
                return ("call", number(location.callee), number(location.caller))
            case FusedLoc(locations=ArrayAttr(data=parts)):
                return ("fused", *map(number, parts))
        return ()

    return digest([number(op.location) for op in root.walk() if op is not root], list(forms)), list(places)
