"""The shapes in which each generation's chips can be had. docs/machine.md names the sources."""

import math
import re
from collections.abc import Iterator
from itertools import combinations_with_replacement

from ..support.errors import Error
from .chip import Chip, chip_names, load_chip

Dims = tuple[int, ...]
_FROM_4X4: tuple[Dims, ...] = ((4, 4), (4, 8), (8, 8), (8, 16), (16, 16))
_BELOW_A_CUBE: tuple[Dims, ...] = ((2, 2, 1), (2, 2, 2), (2, 2, 4), (2, 4, 4))
_LISTED: dict[str, tuple[Dims, ...]] = {
    "v2": ((2, 2), *_FROM_4X4),
    "v3": ((2, 2), *_FROM_4X4, (16, 32), (32, 32)),
    **dict.fromkeys(("v5e", "v6e"), ((1, 1), (2, 2), (2, 4), *_FROM_4X4)),
    **dict.fromkeys(("v4i", "8i"), ((1, 1), (2, 2))),
    **dict.fromkeys(("v4", "v5p", "7x"), _BELOW_A_CUBE),
}
_CUBE_SIDE, _LONGEST_AXIS = 4, 256
"""Larger slices with three axes are put together from whole cubes."""


def dims_text(dims: Dims) -> str:
    return "x".join(map(str, dims))


def parse_dims(text: str, what: str = "topology") -> Dims:
    if not re.fullmatch(r"[0-9]{1,6}(x[0-9]{1,6})*", text):
        raise Error(f"a {what} is written like 4x4 or 2x2x4, not {text!r}")
    return tuple(int(n) for n in text.split("x"))


def generations_wired_like(chip: Chip) -> list[str]:
    """Names the built-in chips whose pods are wired like this chip's, which may come from a user's file."""

    def wiring(chip: Chip) -> tuple[int, ...]:
        return chip.ici_axes, chip.ici_wrap, chip.pod_chips, chip.devices

    return [name for name in chip_names() if wiring(load_chip(name)) == wiring(chip)]


def require_slice(chip: Chip, dims: Dims) -> None:
    """Raises unless the chip comes in this slice, with the axes in any order. A user's own chip may have any shape."""

    def lengths(dims: Dims) -> list[int]:
        return sorted(n for n in dims if n != 1)

    if _is_real(chip) and lengths(dims) not in map(lengths, _real_slices(chip)):
        known = ", ".join(map(dims_text, _LISTED[chip.name]))
        if chip.ici_axes == 3:
            known += (
                f", and any three multiples of {_CUBE_SIDE} up to {_LONGEST_AXIS}, with at most {chip.pod_chips} chips"
            )
        notes = [f"its slices are {known}", f'for another shape, give a chip file with base = "{chip.name}"']
        raise Error(f"{chip.name} has no slice {dims_text(dims)}", notes=notes)


def smallest_slice(chip: Chip, chips: int) -> Dims:
    """Returns the smallest slice with at least this many chips, in the shape whose longest axis is shortest."""
    if chips > chip.pod_chips:
        raise Error(f"a pod of {chip.name} has {chip.pod_chips} chips, not {chips}")
    if not _is_real(chip):
        return compact(chips, chip.ici_axes)
    large_enough = (dims for dims in _real_slices(chip) if math.prod(dims) >= chips)
    return min(large_enough, key=lambda dims: (math.prod(dims), sorted(dims, reverse=True)))


def compact(chips: int, axes: int) -> Dims:
    """The shape of exactly that many chips whose longest axis is shortest."""
    dims = min(_factorings(chips, axes), key=lambda dims: sorted(dims, reverse=True))
    return tuple(sorted(dims, key=lambda n: (n == 1, n)))


def _is_real(chip: Chip) -> bool:
    return chip.name in generations_wired_like(chip)


def _real_slices(chip: Chip) -> Iterator[Dims]:
    yield from _LISTED[chip.name]
    if chip.ici_axes == 3:
        lengths = range(_CUBE_SIDE, _LONGEST_AXIS + 1, _CUBE_SIDE)
        for x, y in combinations_with_replacement(lengths, 2):
            yield from ((x, y, z) for z in range(y, min(chip.pod_chips // (x * y), _LONGEST_AXIS) + 1, _CUBE_SIDE))


def _factorings(n: int, count: int) -> Iterator[Dims]:
    if count == 1:
        yield (n,)
        return
    for factor in range(1, math.isqrt(n) + 1):
        if n % factor == 0:
            yield from ((factor, *rest) for rest in _factorings(n // factor, count - 1))
