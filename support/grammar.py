"""Loading lark's parsers, and turning their complaints into located errors."""

import io
import sys
import zlib
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

import lark
from lark import Lark, Token, UnexpectedCharacters, UnexpectedInput, UnexpectedToken

from .errors import Error, Position
from .files import write_whole

_MOST_EXPECTED_SHOWN = 5


def load_parser(path: Path, **options: Any) -> Lark:
    """Making the tables takes a fifth of a short command, so they are kept where Python keeps bytecode."""
    grammar = path.read_text()
    key = zlib.crc32(f"{lark.__version__} {sorted(options)} {options.get('start')} {grammar}".encode())
    tables = Path(cache_from_source(path)).with_suffix(f".{key:08x}.tables")
    with suppress(Exception), tables.open("rb") as file:  # missing or damaged
        return Lark.load(file)
    parser = Lark(grammar, parser="lalr", **options)
    if not sys.dont_write_bytecode:
        parser.save(saved := io.BytesIO())
        with suppress(Error):
            write_whole(tables, saved.getvalue())
    return parser


def position_of(token: Token, file: str) -> Position:
    return Position(file, token.line or 1, token.column or 1)


def parse_located(parser: Lark, text: str, file: str, start: str | None = None) -> Any:
    """A transformer raises its errors without a file name; they get it here."""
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
        end = text.rstrip()
        position = Position(file, end.count("\n") + 1, len(end) - end.rfind("\n"))
        return Error("unexpected end of input", position, ["the text may have been cut short"])
    expected = sorted(_describe(parser, name) for name in error.expected)
    hint = f"; expected {' or '.join(expected)}" if len(expected) <= _MOST_EXPECTED_SHOWN else ""
    return Error(f"unexpected {str(error.token)[:40]!r}{hint}", position)


def _describe(parser: Lark, terminal: str) -> str:
    if terminal == "$END":
        return "the end of the input"
    pattern = parser.get_terminal(terminal).pattern
    return f"'{pattern.value}'" if pattern.type == "str" else terminal.strip("_").lower().replace("_", " ")
