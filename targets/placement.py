"""Where on a slice each device of a mesh lies, as JAX's `mesh_utils.create_device_mesh` decides it.

A program numbers its devices through its mesh in row-major order, and says nothing of the hardware. A *place* counts
through the slice's x, y and z and then the devices of a chip, also in row-major order.

A program cannot show that its mesh was built from devices in some other order, so such a mesh is placed in the same
way.
"""

import math
from collections.abc import Container, Sequence
from itertools import combinations, product
from typing import NamedTuple

from ..support.sharding import Digits, group_of, merged
from .slices import Dims

_ROUND_FOUR_CHIPS_OF_TWO_DEVICES = (0, 1, 2, 3, 6, 7, 4, 5)
_ROUND_2X2 = (0, 1, 3, 2)
_ROUND_EIGHT_CHIPS = (0, 1, 2, 3, 7, 6, 5, 4)
_ROUND_4X4 = (0, 1, 2, 3, 7, 6, 5, 9, 10, 11, 15, 14, 13, 12, 8, 4)
_ROUND_2X2X2 = (0, 1, 3, 2, 6, 7, 5, 4)


class DeviceOrder(NamedTuple):
    grid: Digits
    """Counting in these digits lists the places. A device's position in that list is its *grid number*."""
    ring: tuple[int, ...] = (0,)
    """The order in which each block of consecutive devices takes its grid numbers."""

    def grid_number(self, device: int) -> int:
        within = device % len(self.ring)
        return device - within + self.ring[within]

    def places(self, devices: int) -> list[int]:
        listed = group_of(self.grid, 0)
        return [listed[self.grid_number(device)] for device in range(devices)]


def place_mesh(mesh: Dims, shape: Dims, generations: Container[str]) -> DeviceOrder:
    """Places a mesh on a slice whose `shape` is x, y, z and devices per chip. A small mesh takes the first devices."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    devices, listing = math.prod(mesh), _as_jax_lists(shape, strides)
    taken = DeviceOrder(listing).places(devices)
    box = tuple(1 + max(place // stride % n for place in taken) for n, stride in zip(shape, strides))
    if math.prod(box) > devices:  # JAX arranges only whole boxes, so such a mesh can only be a plain list
        return DeviceOrder(listing)
    x_first = merged([(box[axis], strides[axis]) for axis in (2, 1, 0, 3)])
    if "v2" in generations or "v3" in generations:
        return DeviceOrder(listing, _ROUND_FOUR_CHIPS_OF_TWO_DEVICES if 8 in (devices, mesh[-1]) else (0,))
    if "7x" in generations and devices in (8, 16, 24, 32) and max(box[:2]) <= 2:
        return DeviceOrder(listing, _ROUND_FOUR_CHIPS_OF_TWO_DEVICES)
    if "v5p" in generations and box == (2, 2, 2, 1):
        return DeviceOrder(x_first, _ROUND_2X2X2)
    if "v5e" in generations:
        if box == (2, 2, 1, 1) or devices == 8:
            return DeviceOrder(x_first, _ROUND_2X2 if devices == 4 else _ROUND_EIGHT_CHIPS)
        if box == (4, 4, 1, 1) and devices in mesh:
            return DeviceOrder(x_first, _ROUND_4X4)
    shares = _whole_axes(mesh, box) or _parts_of_axes(mesh, box)
    digits = [
        (size, stride * math.prod(later[axis] for later in shares[number + 1 :]))
        for number, share in enumerate(shares)
        for axis, (size, stride) in enumerate(zip(share, strides))
    ]
    return DeviceOrder(merged(digits))


def listed_places(shape: Dims, devices: int) -> list[int]:
    """Returns the places of the first devices of `jax.devices()`."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return DeviceOrder(_as_jax_lists(shape, strides)).places(devices)


def _as_jax_lists(shape: Dims, strides: Sequence[int]) -> Digits:
    """Returns the order of `jax.devices()`: by host of 2x2 chips, with x fastest among hosts and within each."""
    host = [math.gcd(n, 2) for n in shape[:2]]
    hosts = [(shape[axis] // host[axis], strides[axis] * host[axis]) for axis in (1, 0)]
    return merged([(shape[2], strides[2]), *hosts, (host[1], strides[1]), (host[0], strides[0]), (shape[3], 1)])


def _whole_axes(mesh: Dims, box: Dims) -> list[Dims] | None:
    """Gives whole axes of the box to each mesh axis, or returns None. The last mesh axis chooses first."""
    free, shares = list(range(len(box))), []
    for size in reversed(mesh):
        subsets = (subset for count in range(len(free), 0, -1) for subset in combinations(free, count))
        chosen = next((subset for subset in subsets if math.prod(box[axis] for axis in subset) == size), ())
        if not chosen and size > 1:
            return None
        free = [axis for axis in free if axis not in chosen]
        shares.insert(0, tuple(n if axis in chosen else 1 for axis, n in enumerate(box)))
    return shares


def _parts_of_axes(mesh: Dims, box: Dims) -> list[Dims]:
    """Shares the box among the mesh axes when an axis of the box must be divided among several of them."""
    left, shares = box, []

    def merit(share: Dims) -> tuple[object, ...]:
        whole = [n for n, length in zip(share, box) if n == length > 1]
        of_divided_axes = math.prod(n for n, rest, length in zip(share, left, box) if rest < length)
        return math.prod(whole), len(whole), of_divided_axes, share

    for size in reversed(mesh):
        divisors = ([n for n in range(1, rest + 1) if rest % n == 0] for rest in left)
        shares.insert(0, max((share for share in product(*divisors) if math.prod(share) == size), key=merit))
        left = tuple(rest // n for rest, n in zip(left, shares[0]))
    return shares
