"""How the chips of a slice are wired: a mesh, some of whose axes may wrap around."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..support.errors import Error
from .chip import Chip


class Link(NamedTuple):
    """One direction of a cable, named by the chip that it leaves."""

    chip: int
    axis: int
    direction: int


class Topology(NamedTuple):
    """Chips are numbered in row-major order."""

    dims: tuple[int, ...]
    wraps: tuple[bool, ...]

    @staticmethod
    def of(chip: Chip, dims: Sequence[int]) -> "Topology":
        name = "x".join(map(str, dims))
        if not 1 <= len(dims) <= chip.ici_axes or min(dims) < 1:
            raise Error(f"a slice of {chip.name} has up to {chip.ici_axes} axes of positive length, unlike {name}")
        if math.prod(dims) > chip.pod_chips:
            raise Error(f"a pod of {chip.name} has {chip.pod_chips} chips, fewer than {name}")
        if chip.ici_axes == 2:
            return Topology(tuple(dims), tuple(n == chip.ici_wrap for n in dims))
        whole_cubes = len(dims) == 3 and all(n % chip.ici_wrap == 0 for n in dims)
        return Topology(tuple(dims), (whole_cubes,) * len(dims))

    @staticmethod
    def parse(chip: Chip, text: str) -> "Topology":
        if not re.fullmatch(r"[0-9]{1,6}(x[0-9]{1,6})*", text):
            raise Error(f"a topology is written like 4x4 or 2x2x4, not {text!r}")
        return Topology.of(chip, [int(n) for n in text.split("x")])

    @staticmethod
    def compact(chip: Chip, chips: int) -> "Topology":
        """The shape of that many chips whose longest axis is shortest."""
        if chips > chip.pod_chips:
            raise Error(f"a pod of {chip.name} has {chip.pod_chips} chips, not {chips}")
        dims = min(_factorings(chips, chip.ici_axes), key=lambda dims: sorted(dims, reverse=True))
        return Topology.of(chip, sorted(dims, key=lambda n: (n == 1, n)))

    @property
    def chips(self) -> int:
        return math.prod(self.dims)

    @property
    def strides(self) -> list[int]:
        return [math.prod(self.dims[axis + 1 :]) for axis in range(len(self.dims))]

    def route(self, source: int, destination: int) -> list[Link]:
        """One axis after the other, each the shorter way round. Ties alternate with the other axes' distances."""
        gaps = [destination // stride % n - source // stride % n for n, stride in zip(self.dims, self.strides)]
        links = []
        for axis, (n, stride, gap) in enumerate(zip(self.dims, self.strides, gaps)):
            if self.wraps[axis]:
                gap %= n
                gap -= n * (2 * gap > n or (2 * gap == n and (sum(gaps) - gaps[axis]) % 2 == 1))
            for _ in range(abs(gap)):
                links.append(Link(source, axis, 1 if gap > 0 else -1))
                place = source // stride % n
                source += ((place + links[-1].direction) % n - place) * stride
        return links

    def __str__(self) -> str:
        return "x".join(map(str, self.dims))


def _factorings(n: int, count: int) -> Iterator[tuple[int, ...]]:
    if count == 1:
        yield (n,)
        return
    for factor in range(1, math.isqrt(n) + 1):
        if n % factor == 0:
            yield from ((factor, *rest) for rest in _factorings(n // factor, count - 1))
