"""Where an op stands in the model: the named scopes and the Python calls around it, which its location records.

A reader gives an op the location `fused[place in the input, "jit(f)/scope/primitive"(call stack)]`, as JAX writes it.
"""

import re
from collections.abc import Iterator
from itertools import groupby, takewhile
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from xdsl.dialects.builtin import (
    ArrayAttr,
    CallSiteLoc,
    FileLineColLoc,
    FusedLoc,
    LocationAttr,
    NameLoc,
    NoneAttr,
    StringAttr,
)
from xdsl.ir import Attribute, BlockArgument

from ..support.errors import Position
from .locations import file_location, positions, with_origin

_DEEPEST_STACK, _LONGEST_PATH = 64, 2000
_LIBRARY = re.compile(r"(^|[/\\])((site|dist)-packages|torchax)[/\\]|[/\\]api[/\\]frameworks[/\\]")
_TRANSFORMED = re.compile(r"(jvp|transpose|vmap|pmap|xmap|p?jit|remat|shard_map|custom_jvp|custom_vjp)\((.*)\)", re.S)
_LINE_SCOPE = re.compile(r"\bline\(([\w%.~-]+):(\d{1,9})\)")
_NOT_THE_USERS = re.compile(
    r"|.*->.*|(aten|prims)\..*|while|cond|scan|branch_\d+_fun|closed_call|checkpoint|rematted_computation|shard_map"
    rf"|{_LINE_SCOPE.pattern}"
)
"""The scopes that frameworks open themselves, for an einsum, an op of PyTorch's, or control flow."""


def is_in_library(file: str) -> bool:
    return bool(_LIBRARY.search(file))


class Frame(NamedTuple):
    function: str
    position: Position

    @property
    def is_library(self) -> bool:
        return is_in_library(self.position.file)


class Provenance(NamedTuple):
    scopes: tuple[str, ...] = ()
    """The named scopes, the outermost first. Flax and our PyTorch import open one for each module."""
    is_backward: bool = False
    """Whether differentiation made the op for the backward pass."""
    frames: tuple[Frame, ...] = ()
    """The call stack, the innermost frame first."""

    @staticmethod
    def at(location: Attribute | None) -> "Provenance":
        path, stack = _path_and_stack(location)
        return Provenance(*_scopes_in(path), tuple(frame for frame, _ in groupby(map(_frame, _frames(stack)))))

    @property
    def line(self) -> Position | None:
        """The user's line, which is the innermost frame outside libraries if there is one."""
        frames = [frame for frame in self.frames if not frame.is_library] or self.frames
        return frames[0].position if frames else None


def called_from(location: LocationAttr, call: LocationAttr) -> LocationAttr:
    """Gives an inlined op the scopes and the callers of its call. A function is traced once, whoever calls it."""
    (path, stack), (outer_path, joined) = _path_and_stack(location), _path_and_stack(call)
    if not ((callers := [*map(_frame, _frames(joined))]) or outer_path):
        return location
    # JAX ends the function's own frames with some of those of its first caller.
    outside = {(frame.function, frame.position.file) for frame in callers if frame.function}
    own = takewhile(lambda each: (_frame(each).function, _frame(each).position.file) not in outside, _frames(stack))
    for frame in [*own][::-1][: max(_DEEPEST_STACK - len(callers), 0)]:
        joined = frame if isinstance(joined, NoneAttr) else CallSiteLoc(frame, joined)
    is_whole = "/" in path and path.partition("/")[0] == outer_path.partition("/")[0] and path.startswith("jit(")
    whole_path = path if is_whole else re.sub(r"(^|/)[^/()]*$", "", outer_path)[:_LONGEST_PATH] + "/" + path
    here = next(positions(location), None)
    return with_origin(file_location(here) if here else location, NameLoc(StringAttr(whole_path), joined))


def path_at(location: Attribute | None) -> str:
    """The framework's whole name for an op, such as `jit(f)/scope/primitive`."""
    return _path_and_stack(location)[0]


def line_scope(position: Position) -> str:
    """A named scope that stands for a line of source, for a framework whose ops reach JAX without their callers."""
    return f"line({quote(position.file, safe='', errors='surrogateescape')}:{position.line})"


def named_origin(path: str, stack: LocationAttr | None) -> LocationAttr:
    """Makes a framework's location. A `line_scope` in the path takes the place of the call stack."""
    if found := _LINE_SCOPE.search(path):
        stack = file_location(Position(unquote(found[1], errors="surrogateescape"), int(found[2]), 1))
    return NameLoc(StringAttr(path), stack or NoneAttr())


def name_argument(argument: BlockArgument, name: str) -> None:
    argument.location = NameLoc(StringAttr(name), NoneAttr())


def argument_name(argument: BlockArgument) -> str:
    """The name that the framework gave an argument, as in `p['mlp'][1]['w']`, or else its number."""
    name = argument.location.desc.data if isinstance(argument.location, NameLoc) else ""
    return name or f"argument {argument.index}"


def _path_and_stack(location: Attribute | None) -> tuple[str, Any]:
    match location:
        case FusedLoc(locations=ArrayAttr(data=[inner])):
            return _path_and_stack(inner)
        case FusedLoc(locations=ArrayAttr(data=[_, origin])):
            path = ""
            while isinstance(origin, NameLoc) and (not path or path.endswith(":")):  # `add:` only names the primitive
                path, origin = origin.desc.data, origin.location
            return path, origin
    return "", NoneAttr()


def _frames(location: Attribute) -> Iterator[LocationAttr]:
    match location:
        case CallSiteLoc():
            yield from _frames(location.callee)
            yield from _frames(location.caller)
        case FileLineColLoc() | NameLoc(location=FileLineColLoc()):
            yield location
        case NameLoc():
            yield from _frames(location.location)


def _frame(location: LocationAttr) -> Frame:
    return Frame(location.desc.data if isinstance(location, NameLoc) else "", next(positions(location)))


def _scopes_in(path: str) -> tuple[tuple[str, ...], bool]:
    """Reads a path such as `jit(f)/transpose(jvp(Net))/Block_0/while/body/dot_general`, which ends in a primitive."""
    scopes, is_backward, previous = list[str](), False, ""
    parts = _split(path)
    for part in parts if parts[-1].endswith(")") else parts[:-1]:
        transforms = []
        while found := _TRANSFORMED.fullmatch(part):
            transforms.append(found[1])
            part = "" if found[1].endswith("jit") else found[2]
        names = [] if (previous, part) == ("while", "body") else _split(part)
        names = [name for name in names if not _NOT_THE_USERS.fullmatch(name)]
        if is_backward and "jvp" in transforms and names and names[0] in scopes:  # a checkpoint repeats its path
            del scopes[scopes.index(names[0]) :]
        scopes += names
        is_backward, previous = is_backward or "transpose" in transforms, part
    return tuple(scopes), is_backward


def _split(path: str) -> list[str]:
    """Splits at the slashes that are outside parentheses."""
    parts, depth = list[str](), 0
    for piece in path.split("/"):
        parts.append(f"{parts.pop()}/{piece}" if depth > 0 else piece)
        depth += piece.count("(") - piece.count(")")
    return parts
