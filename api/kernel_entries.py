"""A compiled kernel as bytes: for the cache, and for the way back from a worker process."""

import json
from typing import Any

from xdsl.ir import Block, Operation, Region

from ..dialects import tpu, xla
from ..runtime.encoding import decode, encode
from ..runtime.program import Kernel
from ..targets.instruction import Label

Compiled = tpu.CodeOp | int
"""A kernel's scheduled code, or the VMEM that it would need, if that is more than it has."""


def to_entry(compiled: Compiled) -> bytes:
    """One line of JSON with the ops' fields, then the encoded instructions."""
    if isinstance(compiled, int):
        return f"{compiled}\n".encode()
    ops: list[Any] = list(compiled.body.ops)
    items = [op.instructions if isinstance(op, tpu.BundleOp) else Label(op.symbol) for op in ops]
    fields = json.dumps([op.fields for op in (compiled, *ops)], separators=(",", ":"))
    return fields.encode() + b"\n" + encode([Kernel("kernel", items)])


def from_entry(entry: bytes) -> Compiled:
    line, _, code = entry.partition(b"\n")
    if isinstance(fields := json.loads(line), int):
        return fields
    ops: list[Operation] = []
    for item, own in zip(decode(code)[0].items, fields[1:], strict=True):
        ops.append(op := tpu.LabelOp.create() if isinstance(item, Label) else tpu.BundleOp.of(item, -1))
        op.properties = _properties(own)
    return tpu.CodeOp.create(properties=_properties(fields[0]), regions=[Region(Block(ops))])


def _properties(fields: dict[str, Any]) -> dict[str, Any]:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if type(value) is list else value

    return {name: xla.FieldAttr(frozen(value)) for name, value in fields.items()}
