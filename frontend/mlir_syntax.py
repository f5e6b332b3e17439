"""Parses MLIR text into plain records, knowing nothing of what its ops mean."""

import re
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from lark import Lark, Token, Transformer, v_args

from ..dialects.verifier import DEEPEST_NESTING
from ..dialects.xla.literal import parse_literal
from ..dialects.xla.types import HIGHEST_RANK, MOST_ELEMENTS
from ..support.errors import Error, Position
from ..support.grammar import load_parser, parse_located, position_of
from ..support.shapes import DTYPES, Shape

Type = Shape | list[Any]
"""A tuple type is the list of its members' types. A token has no content, so it is the empty tuple."""
_KEPT_AS_TEXT = re.compile(r"#sdy\b|<\s*(@|mesh<)|#\w+\.replica_group_mesh_axes")
"""Attributes that `shardings.py` reads."""
_PLAIN_TENSOR = re.compile(r"tensor<\w+>")


class Parameter(NamedTuple):
    name: Token
    type: Type
    attributes: dict[str, Any]


class RegionSyntax(NamedTuple):
    parameters: list[Parameter]
    ops: list["OpSyntax"]


class Place(NamedTuple):
    """A location. `parts` are: a file, line and column; an alias; a name and a place; or places."""

    form: str
    parts: tuple[Any, ...]


@dataclass
class OpSyntax:
    name: str
    position: Position
    operands: list[Token] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    """What was given by name, in the pretty or in the generic form."""
    words: list[Any] = field(default_factory=list)
    """What was given without a name, such as the `LT` of a comparison."""
    regions: list[RegionSyntax] = field(default_factory=list)
    types: list[Type] = field(default_factory=list)
    """Before the arrow."""
    result_types: list[Type] | None = None
    """After the arrow, if there is one."""
    results: str = ""
    place: Place | None = None


class Document(NamedTuple):
    ops: list[OpSyntax]
    aliases: dict[str, Any]


class Dense(NamedTuple):
    """A literal that waits for its type."""

    text: str


@lru_cache(4096)
def _tensor_shape(text: str) -> Shape:
    match = re.fullmatch(r"tensor<\s*((?:(?:\d{1,20}|\?)\s*x\s*)*)(complex<\w+>|\w+)\s*(,.*)?>", text, re.DOTALL)
    if not match:
        raise Error(f"{text[:80]} is not supported" + (": quantized types are not" if "quant" in text else ""))
    if "?" in match[1]:
        raise Error(f"{text} has a dynamic dimension", notes=["compile it with the option 'shapes'"])
    element = {"index": "i64"}.get(match[2], match[2].removeprefix("s"))
    if element not in DTYPES:
        raise Error(f"the element type '{match[2]}' is not supported", notes=[f"the types are {', '.join(DTYPES)}"])
    shape = Shape(tuple(map(int, match[1].split("x")[:-1])), DTYPES[element])
    if shape.rank > HIGHEST_RANK or max(shape.size, *shape.dims, 0) > MOST_ELEMENTS:
        raise Error(f"the tensor is beyond the limit of rank {HIGHEST_RANK} and 2^48 elements")
    return shape


@lru_cache(4096)
def _shapes_in(text: str) -> tuple[Type, ...]:
    return tuple(map(_tensor_shape, _PLAIN_TENSOR.findall(text)))


def _first_unsupported(text: str) -> int:
    for match in _PLAIN_TENSOR.finditer(text):
        try:
            _tensor_shape(match[0])
        except Error:
            return match.start()
    return 0


def _number(text: str) -> int | float:
    return int(text, 16) if "x" in text else int(text) if text.lstrip("-").isdigit() else float(text)


def _unquote(text: str) -> str:
    def unescape(match: re.Match[bytes]) -> bytes:
        escape = match[1]
        return bytes.fromhex(escape.decode()) if len(escape) == 2 else {b"n": b"\n", b"t": b"\t"}.get(escape, escape)

    return re.sub(rb"\\([0-9a-fA-F]{2}|.)", unescape, text[1:-1].encode(errors="replace")).decode(errors="replace")


def _symbol(token: str) -> str:
    return _unquote(token[1:]) if token[1] == '"' else token[1:]


def _words(text: str) -> list[Any]:
    return [_atom(word) for word in re.findall(r"[-\w.?]+", text)]


def _atom(word: str) -> Any:
    return int(word) if re.fullmatch(r"-?\d{1,40}", word) else {"true": True, "false": False}.get(word, str(word))


def _structure(text: str) -> Any:
    """`#d.name<key = value, ...>` is a dict, `#d<kind VALUE>` the value, and `[a]x[b]->[c]` three lists."""
    body = text.partition("<")[2][:-1]
    if not body or _KEPT_AS_TEXT.match(text):
        return str(text)
    if "=" in body:
        pairs = re.findall(r"(\w+)\s*=\s*(\[[^\]]*\]|[^,]+)", body)
        return {key: _words(value) if value[0] == "[" else _atom(value.strip()) for key, value in pairs}
    if "[" in body:
        return tuple(_words(group) for group in re.findall(r"\[([^\]]*)\]", body))
    return "".join(body.split()[-1:])


def _shallow(opening: Token, value: Any, what: str) -> Any:
    """Refuses a value so deep that walking it would overflow the stack."""
    level = [value]
    for _ in range(DEEPEST_NESTING):
        members = (x for each in level for x in (each.values() if isinstance(each, dict) else each))
        if not (level := [x for x in members if type(x) in (list, tuple, dict)]):
            return value
    raise Error(f"{what} are nested more than {DEEPEST_NESTING} deep", position_of(opening, ""))


class _Keyed(NamedTuple):
    key: str
    value: Any


@v_args(inline=True)
class _Records(Transformer[Token, Any]):
    """Positions have no file name yet: the reader fills it in."""

    def start(self, *items: Any) -> Document:
        return Document([x for x in items if isinstance(x, OpSyntax)], dict(x for x in items if isinstance(x, _Keyed)))

    def alias(self, name: Token, value: Any) -> _Keyed:
        return _Keyed(name.rstrip("= \t\n"), value)

    def operation(self, results: Token | None, op: OpSyntax, place: Place | None) -> OpSyntax:
        op.place = place
        if results:
            op.results, op.position = results[:-1], position_of(results, "")
        return op

    def plain(self, name: Token, *parts: Any) -> OpSyntax:
        *arguments, dictionary, signature = parts
        op = _op(name, signature, dictionary)
        while arguments:
            argument = arguments.pop(0)
            if isinstance(argument, _Keyed):
                op.attributes[argument.key] = argument.value
            elif isinstance(argument, _Group):
                arguments[:0] = argument
            elif not isinstance(argument, Token):
                op.words.append(argument)
            elif argument.type == "VALUE":
                op.operands.append(argument)
            else:
                decode = {"SYMBOL": _symbol, "STRING": _unquote, "NUMBER": _number, "DENSE": _dense_text}
                op.words.append(decode[argument.type](argument))
        return op

    def keyed(self, key: Token, value: Any) -> _Keyed:
        return _Keyed(str(key), value)

    def group(self, *arguments: Any) -> "_Group":
        return _Group(arguments)

    def bounds(self, *bounds: Token) -> list[int | float]:
        return [_number(bound) for bound in bounds]

    def generic(
        self, name: Token, operands: list[Token], properties: Any, regions: list[Any], dictionary: Any, signature: Any
    ) -> OpSyntax:
        op = _op(name, signature, (properties or {}) | (dictionary or {}))
        op.operands, op.regions = operands, regions
        return op

    def region(self, parameters: list[Parameter] | None, ops: list[OpSyntax]) -> RegionSyntax:
        return RegionSyntax(parameters or [], ops)

    def plain_region(self, ops: list[OpSyntax]) -> RegionSyntax:
        return RegionSyntax([], ops)

    def parameter(self, name: Token, type: Type, attributes: Any, _place: Any) -> Parameter:
        return Parameter(name, type, attributes or {})

    def module(self, keyword: Token, _name: Any, attributes: Any, ops: list[OpSyntax]) -> OpSyntax:
        return OpSyntax("builtin.module", position_of(keyword, ""), [], attributes or {}, [], [RegionSyntax([], ops)])

    def function(
        self, keyword: Token, visibility: Any, name: Token, parameters: Any, returns: Any, _attributes: Any, ops: Any
    ) -> OpSyntax:
        op = _op(keyword, None, {"sym_name": _symbol(name), "sym_visibility": visibility and str(visibility)})
        op.attributes["function_type"] = ([parameter.type for parameter in parameters], [type for type, _ in returns])
        op.attributes["res_attrs"] = [attributes for _, attributes in returns]
        op.regions = [RegionSyntax(parameters, ops)]
        return op

    def returns(self, *parts: Any) -> list[tuple[Type, dict[str, Any]]]:
        pairs = zip(parts, [*parts[1:], None])
        return [(part, after if isinstance(after, dict) else {}) for part, after in pairs if not isinstance(part, dict)]

    def applied_reduce(
        self, name: Token, operands: list[Token], applied: Token, dims: Any, dictionary: Any, signature: Any
    ) -> OpSyntax:
        op = _op(name, signature, (dictionary or {}) | {"dimensions": dims, "applies": str(applied)})
        op.operands = operands[::2] + operands[1::2]
        return op

    def reduce(
        self, name: Token, operands: list[Token], dims: Any, dictionary: Any, signature: Any, *rest: Any
    ) -> OpSyntax:
        *pairs, ops = rest
        op = _op(name, signature, (dictionary or {}) | {"dimensions": dims})
        op.operands = operands[::2] + operands[1::2]
        op.regions = [
            RegionSyntax([x for pair in pairs for x in pair[:1]] + [x for pair in pairs for x in pair[1:]], ops)
        ]
        return op

    def while_(
        self, name: Token, carried: list[Token], signature: Any, attributes: Any, *regions: RegionSyntax
    ) -> OpSyntax:
        op = _op(name, signature, attributes)
        op.operands, op.result_types = carried[1::2], op.types
        parameters = [Parameter(alias, type, {}) for alias, type in zip(carried[::2], op.types)]
        op.regions = [RegionSyntax(parameters, region.ops) for region in regions]
        return op

    def scan(self, name: Token, inputs: list[Token], inits: list[Token], *rest: Any) -> OpSyntax:
        *keyed, attributes, region, signature = rest
        op = _op(name, signature, dict(keyed) | (attributes or {}) | {"operandSegmentSizes": [len(inputs), len(inits)]})
        op.operands, op.regions = inputs + inits, [region]
        return op

    def mesh(self, name: Token, symbol: Token, axes: Token, _attributes: Any) -> OpSyntax:
        return _op(name, None, {"sym_name": _symbol(symbol), "mesh": str(axes)})

    def manual(self, name: Token, operands: list[Token], *rest: Any) -> OpSyntax:
        *keyed, parameters, ops, attributes, signature = rest
        op = _op(name, signature, dict(keyed) | (attributes or {}))
        op.operands, op.regions = operands, [RegionSyntax(parameters, ops)]
        return op

    def tensor(self, token: Token) -> Shape:
        try:
            return _tensor_shape(str(token))
        except Error as error:
            raise Error(error.message, position_of(token, ""), error.notes) from None

    def plain_signature(self, token: Token) -> tuple[list[Type], list[Type] | None]:
        try:
            *shapes, last = _shapes_in(token.value)
        except Error as error:
            line, column = position_of(token, "")[1:]
            raise Error(error.message, Position("", line, column + _first_unsupported(token)), error.notes) from None
        return (shapes, [last]) if shapes else ([last], None)

    def future_type(self, opening: Token, *members: Type) -> Type:
        """The start of an asynchronous op already gives its values."""
        return members[0] if len(members) == 1 else _shallow(opening, [*members], "futures")

    def other_type(self, token: Token) -> Type:
        if token in ("!stablehlo.token", "!mhlo.token"):
            return []
        raise Error(f"the type '{token}' is not supported", position_of(token, ""))

    def entry(self, key: Token, value: Any) -> tuple[str, Any]:
        return _unquote(key) if key.type == "STRING" else str(key), True if value is None else value

    def dense(self, text: Token, type: Token) -> Any:
        try:
            return parse_literal(_dense_text(text).text, self.tensor(type))
        except Error as error:
            raise Error(error.message, position_of(text, ""), error.notes) from None

    def file_place(self, file: Token, line: Token, column: Token | None, *_end: Any) -> Place:
        return Place("file", (_unquote(file), int(_number(line)), int(_number(column or "0"))))

    def _list(self, *items: Any) -> list[Any]:
        return [*items]

    def _tuple(self, *items: Any) -> tuple[Any, ...]:
        return items

    operands = regions = operations = parameters = reduced = carried = _list
    types = one_type = type_list = ranges = _list
    signature = function_type = crossed = _tuple

    word = bare = lambda _, token: _atom(token)
    number = lambda _, token: _number(token)
    typed_number = lambda _, token, _type: _number(token)
    string = lambda _, token: _unquote(token)
    symbol = lambda _, token: _symbol(token)
    array = lambda _, token: _words(token.partition(":")[2])
    structure = angled = lambda _, token: _structure(token)
    dictionary = lambda _, opening, *entries: _shallow(opening, dict(entries), "attributes")
    location = lambda _, place: place
    unknown_place = lambda _: Place("unknown", ())
    aliased_place = lambda _, token: Place("alias", (str(token),))
    named_place = lambda _, name, place: Place("name", (_unquote(name), place))
    call_place = lambda _, *places: Place("call", places)
    fused_place = lambda _, *parts: Place("fused", tuple(part for part in parts if isinstance(part, Place)))
    values = lambda _, opening, *items: _shallow(opening, [*items], "attributes")
    tuple_type = lambda _, opening, *members: _shallow(opening, [*members], "tuples")


class _Group(tuple[Any, ...]):
    """Arguments in parentheses."""


def _dense_text(token: Token) -> Dense:
    if token.startswith("dense_resource") or "__elided__" in token[:20]:
        notes = ["print the program with its large constants in place, or pass them as arguments"]
        raise Error("the constant's elements are not in the text", position_of(token, ""), notes)
    return Dense(token[len("dense<") : -1])


def _op(name: Token, signature: Any, attributes: dict[str, Any] | None) -> OpSyntax:
    types, result_types = signature or ([], None)
    return OpSyntax(name.strip('"'), position_of(name, ""), [], attributes or {}, [], [], types, result_types)


@cache
def _parser() -> Lark:
    return load_parser(Path(__file__).with_name("stablehlo.lark"), transformer=_Records())


def parse_mlir(text: str, file: str) -> Document:
    return parse_located(_parser(), text, file)


def parse_attribute(text: str) -> Any:
    """An error has no position, since the text is a part of some other file."""
    try:
        return parse_mlir(f"#it = {text}", "").aliases["#it"]
    except Error as error:
        raise Error(f"malformed MLIR attribute: {error.message}") from None
