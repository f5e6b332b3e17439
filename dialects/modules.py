"""Whole modules: their text, and their entry function."""

import io
import re
from bisect import bisect_right
from itertools import accumulate
from threading import Lock

from cachetools import LRUCache, cached
from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, ModuleOp, UnknownLoc
from xdsl.dialects.func import Func, FuncOp
from xdsl.ir import Dialect, Operation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import DiagnosticException, ParseError

from ..support.errors import Error, Position
from .locations import error_at, file_location
from .tpu import TPU
from .xla import XLA

_STRING_OR_COMMENT = re.compile(r'//[^\n]*|"(?:[^"\\\n\v\f]++|\\["nt\\]|\\[0-9a-fA-F]{2})*+("?)')
DIALECTS: dict[str, Dialect] = {dialect.name: dialect for dialect in (Builtin, Func, XLA, TPU)}
"""The dialects that the parser knows. Plug-ins add theirs."""
DONATED = "tpu.donated"
"""The attribute of an argument whose buffer the program may overwrite."""


def new_context() -> Context:
    return _context_with(*DIALECTS.values()).clone()


@cached(LRUCache(1), key=lambda *dialects: (*map(id, dialects),), lock=Lock())
def _context_with(*dialects: Dialect) -> Context:
    context = Context()
    for dialect in dialects:
        context.load_dialect(dialect)
    return context


class _LocatingParser(Parser):
    """Gives each op its place in the file, unless it names a location of its own."""

    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self.line_starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        super().__init__(new_context(), text, file)

    def position(self, offset: int) -> Position:
        line = bisect_right(self.line_starts, offset)
        return Position(self.file, line, offset - self.line_starts[line - 1] + 1)

    def parse_optional_str_literal(self) -> str | None:
        """Reads a string through its bytes, as xDSL's lexer takes a string with non-ASCII escapes for bytes."""
        content = self.parse_optional_bytes_literal()
        return super().parse_optional_str_literal() if content is None else content.decode(errors="surrogateescape")

    def parse_operation(self) -> Operation:
        position = self.position(self.pos)
        op = super().parse_operation()
        if isinstance(op.location, UnknownLoc):
            op.location = file_location(position)
        return op


def parse_module(text: str, file: str) -> ModuleOp:
    """Reads our own IR. The caller verifies it."""
    for match in _STRING_OR_COMMENT.finditer(text):
        if match[1] == "":  # xDSL's lexer would take exponential time to find that out
            position = Position.at(match.start(), text, file)
            raise Error("the string has a bad escape, or does not end on its line", position)
    parser = None
    try:
        parser = _LocatingParser(text, file)
        return parser.parse_module()
    except ParseError as error:
        _, line, column = error.span.get_location()
        raise Error(error.msg, Position(file, line, column)) from None
    except (DiagnosticException, ValueError, OverflowError, AssertionError, IndexError, RecursionError) as error:
        # xDSL's parser reports some malformed text in these ways.
        reason = "nesting is too deep" if isinstance(error, RecursionError) else str(error).split("\n")[0]
        raise Error(f"malformed IR: {reason}", parser and parser.position(min(parser.pos, len(text)))) from None


class _Printer(Printer):
    def print_string_literal(self, string: str) -> None:
        """Prints a string through its bytes, as a file's name need not be valid UTF-8."""
        self.print_bytes_literal(string.encode(errors="surrogateescape"))


def print_module(module: ModuleOp, locations: bool = False) -> str:
    stream = io.StringIO()
    _Printer(stream, print_debuginfo=locations).print_op(module)
    return stream.getvalue() + "\n"


def functions_of(module: ModuleOp) -> dict[str, FuncOp]:
    return {op.sym_name.data: op for op in module.ops if isinstance(op, FuncOp)}


def is_private(function: FuncOp) -> bool:
    return function.sym_visibility is not None and function.sym_visibility.data == "private"


def entry_function(module: ModuleOp) -> FuncOp:
    """Returns `main`, or else the only public function."""
    functions = functions_of(module)
    candidates = [functions["main"]] if "main" in functions else [f for f in functions.values() if not is_private(f)]
    candidates = candidates or list(functions.values())
    if len(candidates) != 1:
        found = ", ".join(f"@{function.sym_name.data}" for function in candidates) or "no function"
        raise error_at(module, f"cannot tell where the program starts: it has {found}", "name the entry function @main")
    if candidates[0].is_declaration:
        raise error_at(candidates[0], "the entry function has no body")
    return candidates[0]
