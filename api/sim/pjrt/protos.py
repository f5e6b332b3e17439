"""The few fields of XLA's protocol buffers that we read or write."""

from collections.abc import Iterator
from importlib import import_module
from typing import NamedTuple

from ....support.errors import Error

_BUILD_OPTIONS, _REPLICAS, _PARTITIONS, _ASSIGNMENT, _COMPUTATIONS, _DEVICES = 3, 4, 5, 9, 3, 1
"""The numbers of the fields, from the outermost message inwards."""
_MODULE, _CONFIG, _SIGNATURE_IN_MODULE, _SIGNATURE_IN_CONFIG = 1, 2, 4, 1


class Assignment(NamedTuple):
    devices: list[int]
    serialized: bytes


def assignment_in(options: bytes) -> Assignment:
    """The devices that a program is for, in the order of its partitions."""
    build = dict(_fields(dict(_fields(options)).get(_BUILD_OPTIONS, b"")))
    replicas, partitions = (next(_integers(build.get(field, b"\1"))) for field in (_REPLICAS, _PARTITIONS))
    if replicas > 1:
        raise Error("a program with several replicas is not supported", notes=["use shard_map, or a sharded jit"])
    serialized = build.get(_ASSIGNMENT, b"")
    computations = (dict(_fields(content)) for field, content in _fields(serialized) if field == _COMPUTATIONS)
    return Assignment([next(_integers(each[_DEVICES])) for each in computations] or [*range(partitions)], serialized)


def module_with_config(hlo: str, devices: int) -> bytes:
    """Encodes HLO text as XLA encodes a compiled module."""
    module = import_module("jaxlib.xla_client").hlo.hlo_module_from_text(hlo).as_serialized_hlo_module_proto()
    config = _field(_SIGNATURE_IN_CONFIG, dict(_fields(module))[_SIGNATURE_IN_MODULE])
    config += bytes([_REPLICAS << 3, 1, _PARTITIONS << 3]) + _varint(devices)
    return _field(_MODULE, module) + _field(_CONFIG, config)


def _varint(number: int) -> bytes:
    *lower, highest = (number >> shift & 127 for shift in range(0, number.bit_length() + 1, 7))
    return bytes([*(digit | 128 for digit in lower), highest])


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _integer_at(content: bytes, start: int) -> tuple[int, int]:
    """Gives the integer, and where it ends."""
    end = next(place for place in range(start, len(content)) if content[place] < 128) + 1
    return sum((byte & 127) << 7 * n for n, byte in enumerate(content[start:end])), end


def _integers(content: bytes) -> Iterator[int]:
    place = 0
    while place < len(content):
        value, place = _integer_at(content, place)
        yield value


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    start = 0
    while start < len(message):
        key, start = _integer_at(message, start)
        if key & 7 == 2:
            length, start = _integer_at(message, start)
            end = start + length
        else:
            end = _integer_at(message, start)[1] if key & 7 == 0 else start + (8 if key & 7 == 1 else 4)
        yield key >> 3, message[start:end]
        start = end
