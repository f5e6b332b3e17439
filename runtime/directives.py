"""The lines of assembly that describe the executable around its code.

.target v5e [parameter=value]...
.cores 1
.memory vmem=4096 hbm=8192
.figures flops=0 spills=0                              for the statistics
.pattern flash_attention 12                            for the statistics
.live hbm 0 4096 4000 0 3                              a buffer's offset, bytes, unpadded bytes, start and end
.work dot_0 1 4096 0                                   a kernel's expected launches, flops and int8 flops
.steering JSON                                         for estimates: what the time depends on, URL-encoded
.argument 8x128xf32 hbm at 0 [linear] [order=1,0]      also .result and .temporary
.constant 2xi32 hbm at 512 content=0x0100000002000000
.copies 0 2                                            the last .argument buffers repeat these arguments
.seeded                                                the .argument before those takes the seed of `rng`
.segment TEXT                                          what a hostcall runs: IR, URL-encoded
.topology 2x2 [symmetric]                              for several chips
.mesh 2x4                                              the program's devices; without it, one for each chip, in order
.split argument 0 32x128 4:1 -                         the whole array, and the size:stride digits of each dimension
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from ..dialects.xla.types import HIGHEST_RANK, MOST_ELEMENTS
from ..support.errors import Error, nearest
from ..support.shapes import U64, Shape, as_dtype
from ..targets.chip import DEFAULT_CHIP, Chip, chip_from_values, differences, load_chip
from ..targets.isa import SPACES
from ..targets.slices import dims_text
from ..targets.syntax import ADDRESS_BITS, Directive
from .image import ROLES, Image, ImageBuffer
from .pod import pod_of
from .seeds import SEEDED
from .segments import read_segment
from .steering import STEERING, steering_of

REPEATED = "repeated_arguments"
"""The metadata key that lists the arguments which the last argument buffers hold copies of."""
_NAMES = {*ROLES, "target", "cores", "memory", "figures", "pattern", "live", "work"}
_NAMES |= {"steering", "copies", "seeded", "segment", "topology", "mesh", "split"}
_FIGURES = ("flops", "int8_flops", "compulsory_bytes", "moved_bytes", "spills", "collectives")
_WORK = ("launches", "flops", "int8_flops")
_SIZES = ("offset", "bytes", "unpadded_bytes")
_BUFFER = re.compile(
    r"((?:\d{1,12}x)*)(\S+) (hbm|cmem|host) at (\d{1,15})( linear)?(?: order=([\d,]+))?(?: content=0x(\w*))?"
)


def directives_of(image: Image) -> Iterator[str]:
    base, changes = differences(image.chip)
    yield " ".join(
        [".target", base, *(f"{key}={quote(json.dumps(value), safe=chr(34))}" for key, value in changes.items())]
    )
    yield f".cores {image.cores}"
    yield " ".join([".memory", *(f"{space}={image.memory[space]}" for space in SPACES if space in image.memory)])
    if figures := [f"{key}={image.metadata[key]}" for key in _FIGURES if key in image.metadata]:
        yield " ".join([".figures", *figures])
    for name, count in image.metadata.get("patterns", {}).items():
        yield f".pattern {quote(name)} {count}"
    for row in image.metadata.get("buffers", ()):
        yield " ".join(map(str, [".live", row["space"], *(row[key] for key in _SIZES), *row["live"]]))
    if steering := image.metadata.get(STEERING):
        for name, row in sorted(image.metadata.get("kernels", {}).items()):
            yield from [" ".join([".work", quote(name), *(str(row.get(key)) for key in _WORK)])] * ("launches" in row)
        yield f".steering {quote(json.dumps(steering, separators=(',', ':'), sort_keys=True), safe='[]{}:,' + chr(34))}"
    for buffer in image.buffers:
        order = f" order={','.join(map(str, buffer.order))}" if buffer.order else ""
        content = f" content=0x{buffer.content.hex()}" if buffer.role == "constant" else ""
        place = f"{buffer.space} at {buffer.offset}{' linear' * buffer.linear}"
        yield f".{buffer.role} {buffer.shape} {place}{order}{content}"
    if copies := image.metadata.get(REPEATED):
        yield " ".join(map(str, [".copies", *copies]))
    if SEEDED in image.metadata:
        yield ".seeded"
    for text in image.segments:
        yield f".segment {quote_plus(text, safe='<>()[]{}=,:#^' + chr(34))}"
    if pod := pod_of(image):
        yield f".topology {pod.topology}{' symmetric' * pod.symmetric}"
        if pod.topology.mesh:
            yield f".mesh {dims_text(pod.topology.mesh)}"
        for role, placements in (("argument", pod.arguments), ("result", pod.results)):
            for place, (dims, split) in enumerate(placements):
                words = [",".join(f"{size}:{stride}" for size, stride in digits) or "-" for digits in split]
                yield from [" ".join([".split", role, str(place), "x".join(map(str, dims)), *words])] * any(split)


def _settings(words: Sequence[str]) -> dict[str, Any]:
    return {key: json.loads(unquote(value)) for key, value in (word.split("=") for word in words)}


class Header:
    """The parsed directives. The default is one core, all its VMEM and SMEM, and the other memory that buffers need."""

    def __init__(self, directives: Sequence[Directive], chip: Chip | None, cores: int | None) -> None:
        self.chip, self.cores = load_chip(DEFAULT_CHIP), 1
        self.buffers: list[ImageBuffer] = []
        self.segments: list[str] = []
        self.memory: dict[str, int] = {}
        self.figures: dict[str, int] = {}
        self.plan: dict[str, Any] = {"patterns": {}, "buffers": [], "kernels": {}, REPEATED: []}
        self.pod: dict[str, Any] = {}
        self.splits: dict[tuple[str, int], Any] = {}
        for (name, *words), position in directives:
            try:
                self._read(name[1:], words)
            except Error as error:
                raise Error(error.message, position, error.notes) from None
            except ValueError:
                raise Error(f"malformed {name}", position, ["docs/reference/formats.md gives its form"]) from None
        self.chip, self.cores = chip or self.chip, self.cores if cores is None else cores
        self.memory = {"vmem": self.chip.vmem_bytes, "smem": self.chip.smem_bytes} | self.memory
        for buffer in self.buffers:
            self.memory[buffer.space] = max(self.memory.get(buffer.space, 0), buffer.end)
        try:
            if self.memory.get("host", 0) > 1 << ADDRESS_BITS:  # the chip limits the other memories
                raise Error(f"an address cannot reach {self.memory['host']} bytes of host memory")
            self._check_hidden_arguments()
            pod_of(image := self.image(b""))
            steering_of(image)
        except Error as error:
            raise Error(error.message, directives[0].position if directives else None) from None

    def _read(self, name: str, words: list[str]) -> None:
        """Raises ValueError if the directive is malformed."""
        match name, *words:
            case "target", base, *changes:
                self.chip = chip_from_values({"base": base} | _settings(changes))
            case "cores", count:
                self.cores = int(count)
            case "memory", *_:
                self.memory |= {space: int(size) for space, size in (word.split("=") for word in words)}
            case "figures", *_:
                self.figures |= {key: int(figure) for key, figure in (word.split("=") for word in words)}
                if not all(key in _FIGURES and 0 <= figure < 1 << 100 for key, figure in self.figures.items()):
                    raise ValueError(name)
            case "pattern", pattern, count:
                self.plan["patterns"][unquote(pattern)] = int(count)
            case "live", space, offset, size, unpadded, start, end:
                numbers = [int(word) for word in (offset, size, unpadded, start, end)]
                if space not in SPACES or not all(abs(number) < 1 << ADDRESS_BITS for number in numbers):
                    raise ValueError(name)
                self.plan["buffers"].append({"space": space, **dict(zip(_SIZES, numbers)), "live": numbers[-2:]})
            case "work", kernel, *figures:
                self.plan["kernels"][unquote(kernel)] = row = dict(zip(_WORK, map(json.loads, figures), strict=True))
                if not all(type(figure) in (int, float) and 0 <= figure < 1 << 100 for figure in row.values()):
                    raise ValueError(name)
            case "steering", text:
                self.plan[STEERING] = json.loads(unquote(text))
            case "copies", *places:
                self.plan[REPEATED] = [*map(int, places)]
            case ("seeded",):
                self.plan[SEEDED] = True
            case "segment", text:
                self._add_segment(unquote_plus(text))
            case ("topology", topology) | ("topology", topology, "symmetric"):
                self.pod = {"topology": topology, "symmetric": len(words) > 1}
            case "mesh", *_:
                if not self.pod:
                    raise Error(".mesh comes after .topology")
                (self.pod["mesh"],) = words
            case "split", role, place, dims, *split:
                if not (self.pod and role in ROLES[:2] and 0 <= int(place) < len(self._shapes(role))):
                    raise Error(".split comes after .topology, and after the argument or result that it names")
                digits = [[[*map(int, d.split(":"))] for d in word.split(",") if word != "-"] for word in split]
                self.splits[role, int(place)] = [*map(int, dims.split("x"))], digits
            case _ if name in ROLES and (found := _BUFFER.fullmatch(" ".join(words))):
                dims, dtype, space, offset, linear, order, content = found.groups()
                if name == "constant" and content is None:
                    raise Error("a constant has a content: all its elements, one for all, or none if they were elided")
                shape = Shape(tuple(map(int, dims.split("x")[:-1])), as_dtype(dtype))
                if shape.rank > HIGHEST_RANK or math.prod(filter(None, shape.dims)) > MOST_ELEMENTS:
                    raise Error(f"the buffer is beyond the limit of rank {HIGHEST_RANK} and 2^48 elements")
                order, content = tuple(map(int, order.split(","))) if order else None, bytes.fromhex(content or "")
                self.buffers.append(ImageBuffer(name, shape, int(offset), space, order, bool(linear), content))
            case _ if name not in _NAMES:
                raise Error(f"unknown directive '.{name}'{nearest(name, _NAMES)}")
            case _:
                raise ValueError(name)

    def _check_hidden_arguments(self) -> None:
        shapes, copies = self._shapes("argument"), self.plan[REPEATED]
        own = len(shapes) - len(copies)
        if not all(0 <= place < own and shapes[place] == shapes[own + n] for n, place in enumerate(copies)):
            raise Error(".copies must name an earlier argument of the same shape for each of the last ones")
        if SEEDED in self.plan and shapes[:own][-1:] != [Shape((), U64)]:
            raise Error(".seeded needs a last argument of type ui64")

    def _add_segment(self, text: str) -> None:
        try:
            read_segment(text)
        except Error as error:
            raise Error(f"malformed .segment: {error.message}") from None
        self.segments.append(text)

    def _shapes(self, role: str) -> list[Shape]:
        return [buffer.shape for buffer in self.buffers if buffer.role == role]

    def _placements(self, role: str) -> list[Any]:
        """Returns how each array is split among the chips. Without a .split, each chip has the whole array."""
        return [self.splits.get((role, n), (s.dims, [()] * s.rank)) for n, s in enumerate(self._shapes(role))]

    def image(self, code: bytes) -> Image:
        pod = self.pod | {f"{role}s": self._placements(role) for role in ROLES[:2]}
        return Image(
            self.chip,
            self.cores,
            code,
            tuple(self.buffers),
            self.memory,
            metadata=self.figures
            | {key: rows for key, rows in self.plan.items() if rows}
            | ({"pod": pod} if self.pod else {}),
            segments=tuple(self.segments),
        )
