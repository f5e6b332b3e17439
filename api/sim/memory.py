"""A device's memories, and the arrays that JAX keeps in them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import count
from typing import Any

from ...passes.layout.orders import smallest_order
from ...support.errors import Error
from ...support.shapes import Array, Shape, bytes_text
from ...support.wording import count_text
from ...targets.layout import Layout

_MOST_LISTED = 10
_addresses = count(1)


class MemoryFull(Error):
    """The arrays that are alive leave too little HBM."""


@lru_cache(4096)
def stored_bytes(shape: Shape) -> int:
    """An array's size with its padding, in the layout that it has between programs."""
    return Layout.of(shape, order=smallest_order(shape)).bytes


@lru_cache(4096)
def default_layout(shape: Shape) -> str:
    """The order that an array has between programs, as XLA writes it."""
    return layout_text(reversed(smallest_order(shape)))


def layout_text(minor_to_major: Iterable[int]) -> str:
    return f"{{{','.join(map(str, minor_to_major))}}}"


class DeviceMemory:
    def __init__(self, owner: Any, device: int, kind: str, limit: int | None) -> None:
        self.owner, self.device, self.kind, self.limit = owner, device, kind, limit
        self.arrays: set[DeviceArray] = set()
        self.in_use = self.peak = self.allocations = self.largest = 0

    def reserve(self, size: int, purpose: str) -> int:
        """Raises unless that many more bytes fit for a while, and returns the total that is then in use."""
        if self.limit is not None and self.in_use + size > self.limit:
            free = f"only {bytes_text(self.limit - self.in_use)} of {bytes_text(self.limit)}"
            message = f"{purpose} needs {bytes_text(size)} of HBM, and device {self.device} has {free} free"
            raise MemoryFull(message, notes=self._listing())
        self.peak = max(self.peak, self.in_use + size)
        return self.in_use + size

    def _listing(self) -> list[str]:
        groups = Counter((array.bytes, str(array.shape), array.origin) for array in [*self.arrays])
        largest = sorted(groups.items(), key=lambda group: (-group[0][0] * group[1], group[0]))
        rows = [
            f"  {bytes_text(size * n):>10}  {count_text(n, 'array')} of tensor<{shape}> from {origin}"
            for (size, shape, origin), n in largest[:_MOST_LISTED]
        ]
        return [f"{bytes_text(self.in_use)} is held by {count_text(len(self.arrays), 'live array')}", *rows]


def listing_of_buffers(planned: list[dict[str, Any]]) -> Iterator[str]:
    """Lists the largest of an executable's buffers, from its metadata."""
    yield "the call's largest buffers, beside its arguments, are"
    for row in sorted(planned, key=lambda row: -row["bytes"])[:_MOST_LISTED]:
        where = f" from {row['positions'][-1]}" if row["positions"] else ""
        yield f"  {bytes_text(row['bytes']):>10}  a {row['role']} tensor<{row['shape']}>{where}"


class DeviceArray:
    """One device's part of a JAX array. Its values are never changed, and are None if an estimate left them out."""

    __slots__ = ("address", "bytes", "is_deleted", "layout", "memory", "origin", "shape", "values")

    def __init__(self, shape: Shape, values: Array | None, memory: DeviceMemory, origin: str, layout: str) -> None:
        self.shape, self.values, self.memory, self.origin, self.layout = shape, values, memory, origin, layout
        self.bytes, self.is_deleted = stored_bytes(shape), False
        self.address = next(_addresses)
        """A number that only a result which took over this array's place shares."""
        memory.arrays.add(self)
        memory.in_use += self.bytes
        memory.allocations += 1
        memory.largest = max(memory.largest, self.bytes)

    def delete(self) -> None:
        if not self.is_deleted:
            self.is_deleted, self.values = True, None
            self.memory.in_use -= self.bytes
        self.memory.arrays.discard(self)

    def require_alive(self) -> None:
        if self.is_deleted:
            raise Error("Buffer has been deleted or donated.")  # XLA's words, which programs look for

    def copied_to(self, memory: DeviceMemory) -> "DeviceArray":
        self.require_alive()
        memory.reserve(self.bytes, f"a copy of a tensor<{self.shape}>")
        return DeviceArray(self.shape, self.values, memory, self.origin, self.layout)
