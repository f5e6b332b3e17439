"""What a `.tpux` file holds, and its format; docs/reference/formats.md describes both."""

import hashlib
import io
import json
import struct
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

from ..support.errors import Error
from ..support.shapes import DTYPES, Shape, dtype_name
from ..support.wording import count_text
from ..targets.chip import Chip, chip_from_values
from ..targets.isa import SPACES
from ..targets.layout import Layout

MAGIC = b"TPUX"
FORMAT_VERSION = 1
_PREFIX = struct.Struct("<4sI32sQ")
ROLES = ("argument", "result", "constant", "temporary")


@dataclass(frozen=True)
class ImageBuffer:
    role: str
    """The role is one of `ROLES`. Arguments and results are in the program's order."""
    shape: Shape
    offset: int
    space: str = "hbm"
    order: tuple[int, ...] | None = None
    """The dimensions from major to minor, if that is not their own order."""
    linear: bool = False
    content: bytes = b""
    """A constant's elements in row-major order, or one element if all are equal. It is empty if they were elided."""

    def __post_init__(self) -> None:
        if self.role not in ROLES or self.space not in ("hbm", "cmem", "host") or self.offset < 0:
            raise Error("a buffer needs a role, and an offset in hbm, cmem or host")
        if self.order and sorted(self.order) != list(range(self.shape.rank)):
            raise Error("a buffer's order must list each of its dimensions once")
        elements = (0, 1, self.shape.size) if self.role == "constant" else (0,)
        if len(self.content) / self.shape.dtype.itemsize not in elements:
            raise Error("a constant, and no other buffer, has a content: all its elements, or one for all")

    @property
    def is_elided(self) -> bool:
        return self.role == "constant" and self.shape.size > 0 and not self.content

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.shape, self.linear, order=self.order)

    @property
    def end(self) -> int:
        return self.offset + self.layout.bytes


class SpaceNeeded(NamedTuple):
    """The bytes that a program needs in one memory of a device."""

    arguments: int
    results: int
    shared: int
    """The results that take over donated arguments."""
    temporaries: int

    @property
    def total(self) -> int:
        return self.arguments + self.results - self.shared + self.temporaries


@dataclass(frozen=True)
class Image:
    chip: Chip
    cores: int
    code: bytes
    buffers: tuple[ImageBuffer, ...]
    memory: dict[str, int]
    """The bytes of each memory space that the program may touch."""
    metadata: dict[str, Any] = field(default_factory=dict)
    segments: tuple[str, ...] = ()
    """What each `hostcall` runs: the text of a `tpu.segment`."""
    assembled_from: dict[str, list[str]] = field(default_factory=dict, compare=False)
    """The source position of each instruction, by kernel. It is not saved, so a disassembly gives the same bytes."""

    def __post_init__(self) -> None:
        chip = self.chip
        if not 1 <= self.cores <= chip.cores:
            raise Error(f"{chip.name} has {count_text(chip.cores, 'core')}, not {self.cores}")
        for space, size in self.memory.items():
            if space not in SPACES:
                raise Error(f"there is no memory '{space}'")
            if not 0 <= size <= getattr(chip, f"{space}_bytes", size):
                raise Error(f"the program needs {size} bytes of {space.upper()}, which {chip.name} does not have")
        if any(buffer.end > self.memory.get(buffer.space, 0) for buffer in self.buffers):
            raise Error("a buffer lies outside its memory")

    def with_role(self, role: str) -> list[ImageBuffer]:
        return [buffer for buffer in self.buffers if buffer.role == role]

    def needed_in(self, space: str) -> SpaceNeeded:
        arguments, results = (
            [(buffer.offset, buffer.layout.bytes) for buffer in self.with_role(role) if buffer.space == space]
            for role in ("argument", "result")
        )
        taken, given, both = (sum(size for _, size in x) for x in (arguments, results, {*arguments, *results}))
        return SpaceNeeded(taken, given, taken + given - both, self.memory.get(space, 0) - both)

    def to_bytes(self) -> bytes:
        table = [
            {each.name: getattr(buffer, each.name) for each in fields(buffer) if each.name != "shape"}
            | {"dims": buffer.shape.dims, "dtype": dtype_name(buffer.shape.dtype), "content": len(buffer.content)}
            for buffer in self.buffers
        ]
        header = vars(self) | {"chip": vars(self.chip), "code": len(self.code), "buffers": table}
        del header["assembled_from"]
        text = json.dumps(header, sort_keys=True).encode()
        body = b"".join([text, self.code, *(buffer.content for buffer in self.buffers)])
        return _PREFIX.pack(MAGIC, FORMAT_VERSION, hashlib.sha256(body).digest(), len(text)) + body

    @staticmethod
    def from_bytes(content: bytes, file: str) -> "Image":
        if not content.startswith(MAGIC):
            raise Error(f"'{file}' is not a tpu-opt executable")
        _, version, checksum, length = _PREFIX.unpack(content[: _PREFIX.size].ljust(_PREFIX.size, b"\0"))
        if version > FORMAT_VERSION:
            notes = ["upgrade tpu-opt, or compile the program again"]
            raise Error(
                f"'{file}' has format version {version}; this tpu-opt reads up to {FORMAT_VERSION}", notes=notes
            )
        body = content[_PREFIX.size :]
        try:
            if version < 1:
                raise ValueError("it has no format version")
            if hashlib.sha256(body).digest() != checksum:
                raise ValueError("its checksum does not match")
            return _parse(io.BytesIO(body), length)
        except (ValueError, LookupError, TypeError, OverflowError, Error) as error:
            reason = error.message if isinstance(error, Error) else error
            raise Error(f"'{file}' is damaged: {reason}", notes=["compile the program again"]) from None


def _parse(body: io.BytesIO, header_length: int) -> Image:
    header = json.loads(body.read(header_length))
    code = body.read(header["code"])
    buffers = tuple(
        ImageBuffer(
            row["role"],
            Shape(tuple(row["dims"]), DTYPES[row["dtype"]]),
            row["offset"],
            row["space"],
            row["order"] and tuple(row["order"]),
            row["linear"],
            body.read(row["content"]),
        )
        for row in header["buffers"]
    )
    chip, segments = chip_from_values(header["chip"]), tuple(map(str, header["segments"]))
    return Image(chip, header["cores"], code, buffers, header["memory"], header["metadata"], segments)
