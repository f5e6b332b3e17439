"""Loads lark's parsers, and turns their complaints into located errors."""

import sys
from collections.abc import Sequence
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedInput, UnexpectedToken

from .errors import Error, Position

_MOST_EXPECTED_SHOWN = 5
_SHORTCUT = "_SHORTCUT"
"""This suffix marks a terminal that only reads in one step what others could. Errors name those others instead."""


def load_parser(path: Path, transformer: Transformer[Token, Any], starts: Sequence[str] = ("start",)) -> Lark:
    """Loads a parser. Its tables take a fifth of a short command to make, so they are kept beside the bytecode."""
    tables = not sys.dont_write_bytecode and f"{cache_from_source(path)}.tables"
    return Lark(path.read_text(), parser="lalr", start=[*starts], transformer=transformer, cache=tables)


def position_of(token: Token, file: str) -> Position:
    return Position(file, token.line or 1, token.column or 1)


def parse_located(parser: Lark, text: str, file: str, start: str | None = None) -> Any:
    """Parses the text, and adds the file name to the errors of the parser and of its transformer."""
    try:
        return parser.parse(text, start)
    except UnexpectedInput as error:
        raise syntax_error(error, parser, file, text) from None
    except Error as error:
        error.position = error.position and error.position._replace(file=file)
        raise


def syntax_error(error: UnexpectedInput, parser: Lark, file: str, text: str) -> Error:
    position = Position(file, max(error.line, 1), max(error.column, 1))
    if isinstance(error, UnexpectedCharacters):
        return Error(f"unexpected character {error.char!r}", position)
    if not isinstance(error, UnexpectedToken) or error.token.type == "$END":
        position = Position.at(len(text.rstrip()), text, file)
        return Error("unexpected end of input", position, ["the text may have been cut short"])
    expected = sorted(_describe(parser, name) for name in error.expected if not name.endswith(_SHORTCUT))
    hint = f"; expected {' or '.join(expected)}" if len(expected) <= _MOST_EXPECTED_SHOWN else ""
    return Error(f"unexpected {str(error.token)[:40]!r}{hint}", position)


def _describe(parser: Lark, terminal: str) -> str:
    if terminal == "$END":
        return "the end of the input"
    pattern = parser.get_terminal(terminal).pattern
    return f"'{pattern.value}'" if pattern.type == "str" else terminal.strip("_").lower().replace("_", " ")
