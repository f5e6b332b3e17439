"""Keys that are equal exactly when two ops compute the same thing."""

from collections.abc import Hashable
from typing import Any

from xdsl.ir import Attribute, Block, Data, Operation, SSAValue

from ..dialects import tpu
from ..dialects.nesting import ops_of
from ..dialects.xla import FieldAttr, shape_of


def _type_key(value: SSAValue) -> Hashable:
    type: Any = value.type
    try:
        return type._key
    except AttributeError:  # kept on the type, as its shape is
        key = type.data if isinstance(type, tpu.RefType) else (tpu.layout_of(value), tpu.storage_of(value).order)
        return vars(value.type).setdefault("_key", key)


def structure_key(op: Operation, ignored: tuple[str, ...] = (), inner: dict[SSAValue, int] | None = None) -> Hashable:
    """Returns the op's key. Outside values count by identity, inner ones by order, names and locations not at all."""
    numbers = {} if inner is None else inner
    blocks = tuple([(*map(_type_key, r.block.args), _ops_key(r.block, (), numbers)) for r in op.regions])
    return _own_key(op, ignored, numbers), blocks


def _own_key(op: Operation, ignored: tuple[str, ...], numbers: dict[SSAValue, int]) -> Hashable:
    operands = tuple(map(numbers.get, op.operands, op.operands))
    for result in op.results:
        numbers[result] = len(numbers)
    named = (op.properties | op.attributes).items()
    fields = frozenset([(key, _content(v)) for key, v in named if key not in ignored] if named else ())
    return op.name, operands, fields, *map(_type_key, op.results)


def _content(attribute: Attribute) -> Hashable:
    return attribute.data if type(attribute) is FieldAttr or isinstance(attribute, Data) else attribute


def _ops_key(block: Block, ignored: tuple[str, ...], numbers: dict[SSAValue, int]) -> Hashable:
    for arg in block.args:
        numbers[arg] = len(numbers)
    return tuple([
        structure_key(op, ignored, numbers) if op.regions else _own_key(op, ignored, numbers) for op in ops_of(block)
    ])  # fmt: skip


def fusion_key(fusion: Operation) -> Hashable:
    """Returns a key that is equal for fusions that compute alike, whatever their labels and operands."""
    return structure_key(fusion, ("label",), dict.fromkeys(fusion.operands, -1))


def kernel_key(kernel: tpu.KernelOp) -> Hashable:
    """Returns a key that is equal for kernels that do the same, whatever their names and what planning has decided."""
    arguments = tuple([(shape_of(x), tpu.storage_of(x)._replace(space=None, offset=0)) for x in kernel.body.args])
    own = _own_key(kernel, ("symbol", "arena", "arena_bytes", "depth"), {})
    return own, arguments, _ops_key(kernel.body, ("at",), {})
