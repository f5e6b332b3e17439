"""A compiled program's arguments and results as JAX sees them: one array on each device, with a sharding."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from ...dialects import xla
from ...frontend.shardings import Mesh, device_ids, gspmd_text, shardy_shardings
from ...runtime.image import Image
from ...runtime.pod import pod_of
from ...support.shapes import Array, Shape
from ...support.sharding import Digits, Placement, count, group_of, index_of
from .memory import default_layout
from .source import LAYOUT, DeclaredPort

Values = Sequence[Array | None]
"""One array for each device, or None where an estimate has left it out."""


class Port(NamedTuple):
    name: str
    shape: Shape
    """The shape on one device."""
    placement: Placement | None
    """A token has none."""
    devices: int
    unreduced: Digits
    """The axes along which JAX's devices hold terms that are still to be combined."""
    combiner: str
    order: Sequence[int]
    """The device that holds each chip's part, if the mesh lists them in an order that no split can express."""
    memory_kind: str
    layout: str
    is_donated: bool
    alias: int | None
    """The result that takes over a donated argument's place, if JAX has chosen one."""

    @property
    def is_uneven(self) -> bool:
        return self.placement is not None and self.placement != _even(self.placement)

    @property
    def sharding(self) -> str:
        text = gspmd_text(self.placement.split if self.placement else (), self.devices, self.unreduced, "unreduced")
        if not (self.order and "<=" in text):
            return text
        listed = ",".join(str(self.order[chip]) for chip in _parsed(text).tile_assignment_devices())
        return re.sub(r"<=\[.*?\](T\(.*?\))?", listed, text)

    def for_chips(self, parts: Values, is_computed: bool) -> Values:
        """Converts what JAX's devices hold to what the program takes. Only a computed call takes a sum as its terms."""
        parts = [parts[device] for device in self.order] or parts
        if not self.unreduced or (is_computed and self.combiner == "add") or any(part is None for part in parts):
            return parts
        groups = (group_of(self.unreduced, chip) for chip in range(self.devices))
        return [reduce(getattr(np, self.combiner), (parts[n] for n in group)) for group in groups]

    def for_devices(self, parts: Values, is_computed: bool) -> Values:
        """The inverse of `for_chips`. Of an estimate's sum the first device gets the total, and the others zeros."""
        if self.unreduced and self.combiner == "add" and not is_computed and not any(part is None for part in parts):
            parts = [np.zeros(*self.shape) if index_of(self.unreduced, chip) else x for chip, x in enumerate(parts)]
        return [parts[chip] for chip in np.argsort(self.order)] if self.order else parts


def ports(
    declared: Sequence[DeclaredPort], meshes: dict[str, str], image: Image, role: str, devices: int
) -> list[Port]:
    placements, buffers = _placements(image, role), iter(image.with_role(role))
    parsed = {name: Mesh.parse(text) for name, text in meshes.items()}
    orders = {id(parsed[name]): device_ids(text) for name, text in meshes.items() if not parsed[name].in_order}
    found = []
    for each in declared:
        placement, marks = None if each.is_token else next(placements), each.marks
        on_host = not each.is_token and next(buffers).space == "host"
        layout, alias = marks.get(LAYOUT, ""), marks.get("tf.aliasing_output")
        sharding = next(iter(shardy_shardings(marks.get("sdy.sharding", ""), parsed)), None)
        shape = each.shape.with_dims(placement.local_dims) if placement else each.shape
        found.append(
            Port(
                each.name,
                shape,
                placement,
                devices,
                (sharding and sharding.unreduced) or (),
                sharding.combiner if sharding else "add",
                orders.get(id(sharding and sharding.mesh), ()),
                marks.get("mhlo.memory_kind", "pinned_host" if on_host else xla.DEVICE),
                layout if layout.startswith("{") else default_layout(shape),
                alias is not None or marks.get("jax.buffer_donor") == "true",
                None if alias is None else int(alias.split()[0]),
            )
        )
    return found


def with_usable_donations(arguments: Sequence[Port], results: Sequence[Port]) -> list[Port]:
    """Keeps an argument alive if JAX has left its use to the compiler, and no free result has its size."""
    taken = {port.alias for port in arguments}
    free = Counter(port.shape.bytes for place, port in enumerate(results) if place not in taken)
    found = []
    for port in arguments:
        if port.is_donated and port.alias is None:
            free[port.shape.bytes] -= 1
            port = port._replace(is_donated=free[port.shape.bytes] >= 0)
        found.append(port)
    return found


def _placements(image: Image, role: str) -> Iterator[Placement]:
    if pod := pod_of(image):
        return iter(getattr(pod, f"{role}s"))
    return (Placement(buffer.shape.dims, ((),) * buffer.shape.rank) for buffer in image.with_role(role))


def _even(placement: Placement) -> Placement:
    split = (() if size % count(digits) else digits for size, digits in zip(*placement))
    return placement._replace(split=tuple(split))


def evened(ports: Sequence[Port]) -> dict[int, str]:
    """Gives shardings that leave whole each dimension which the devices do not divide, as JAX requires.

    The others are fixed too, so that compiling again cannot make one of them uneven."""
    return {
        place: gspmd_text(_even(port.placement).split, port.devices)
        for place, port in enumerate(ports)
        if port.placement and not (port.unreduced or port.order)
    }


def _parsed(sharding: str) -> Any:
    return import_module("jaxlib.xla_client").HloSharding.from_string(sharding)


@lru_cache(1024)
def sharding_proto(sharding: str) -> bytes:
    return _parsed(sharding).to_proto().SerializeToString()
