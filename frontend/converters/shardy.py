"""Shardy's ops, and the manual regions of `shard_map` in their three spellings.

Outside a manual region a value is the whole array. So the terms of an unreduced value are added where they
leave the region, and marked, so that the partitioner can leave that out.
"""

import re
from functools import reduce

from ...dialects import xla
from ...dialects.tensor import Tensor
from ...support.errors import Error
from ...support.sharding import Digits, are_independent, count, groups_of, merged, primes
from ..imported import ImportedOp, Value, leaves
from ..shardings import Sharding
from .collectives import inlined
from .table import converts

_COLLECTIVES = """all_gather all_reduce all_slice all_to_all collective_permute reduce_scatter replicated_to_unreduced
    sharded_to_unreduced"""


@converts("sdy.sharding_constraint", "sdy.reshard")
def _sharding_constraint(op: ImportedOp) -> list[Tensor]:
    return op.devices.annotated([op.operand], {"sdy.sharding": op.word(0, str, "sharding")})


@converts(*(f"sdy.{name}" for name in _COLLECTIVES.split()))
def _collective(op: ImportedOp) -> list[Tensor]:
    """Changes only the sharding, and leaves the partitioner to find the collectives that this needs."""
    return op.devices.annotated([op.operand], {"sdy.sharding": op.get(str, "out_sharding")})


@converts("sdy.data_flow_edge", "sdy.func_data_flow_edge", "sdy.propagation_barrier")
@converts("custom_call.ShardBarrierFrom", "custom_call.ShardBarrierTo")
def _guide_for_propagation(op: ImportedOp) -> list[Tensor]:
    return op.devices.annotated([op.operand], {"sdy.sharding": op.get(str, "sharding", default="")})


@converts("sdy.sharding_group", "custom_call.xla.sdy.ShardingGroup")
def _sharding_group(op: ImportedOp) -> list[Value]:
    (x,), group = op.tensors(1), op.get((int, str), "group_id", "xla.sdy.sharding_group_id", default=-1)
    if op.devices.partitions > 1 and (number := re.match(r"\d{1,18}", str(group))):
        x.builder.op(xla.ShardOp, [x], split=[()] * x.rank, open=range(x.rank), group=int(number[0]))
    return [] if op.name.startswith("sdy.") else op.as_declared([])


@converts("sdy.named_computation")
def _named_computation(op: ImportedOp) -> list[Value]:
    def annotated(side: str, tensors: list[Tensor]) -> list[Tensor]:
        return op.devices.annotated(tensors, {"sdy.sharding": op.get((str, list), f"{side}_shardings", default="")})

    return op.as_declared(annotated("out", inlined(op, annotated("in", [*leaves(op.values)]))))


def _manual_digits(op: ImportedOp, sharding: Sharding) -> Digits:
    """Finds the manual axes. Shardy names them, and GSPMD has them in the sharding of the local value."""
    axes = op.get((str, dict), "manual_axes", "xla.sdy.manual_axes", default=None)
    if axes is not None and sharding.mesh:
        names = re.findall(r'"([^"]*)"', axes) if isinstance(axes, str) else axes
        return merged(sharding.mesh.digit(name) for name in names)
    return merged([(op.devices.partitions, 1)]) if sharding.manual is None or sharding.mesh else sharding.manual


def _crossed(op: ImportedOp, kind: type[xla.BoundaryOp], x: Tensor, sharding: Sharding, local: Sharding) -> Tensor:
    manual, op.devices.has_manual_region = _manual_digits(op, local), True
    if not sharding.exact:
        raise Error("a manual region needs devices in an order that a transposition of the mesh can give")
    if count(manual) == 1:
        return x

    def manual_part(digits: Digits) -> Digits:
        return merged(digit for digit in primes(digits) if not all(are_independent(digit, other) for other in manual))

    split = [manual_part(digits) for digits in sharding.split or [()] * x.rank]
    unreduced = manual if sharding.unreduced is None else manual_part(sharding.unreduced)
    if unreduced and kind is xla.ToGlobalOp:
        groups = groups_of(unreduced, op.devices.chips)
        x = x.builder.op(xla.AllReduceOp, [x], groups=groups, combiner=sharding.combiner)
    if unreduced and kind is xla.ToLocalOp and sharding.combiner == "add":
        return _as_terms(x.builder.op(kind, [x], split=split, manual=manual, unreduced=unreduced), unreduced)
    return x.builder.op(kind, [x], split=split, manual=manual)


def _as_terms(total: Tensor, digits: Digits) -> Tensor:
    """Splits a total into terms: the first chip along the digits keeps it, and the others get zeros."""
    chip = total.builder.op(xla.ChipIdOp, [])
    is_first = reduce(Tensor.__and__, ((chip / stride % size).eq(0) for size, stride in digits))
    return is_first.broadcast(total.dims).select(total, 0)


def _shardy_boundary(op: ImportedOp, side: str, tensors: list[Tensor]) -> list[Tensor]:
    shardings = op.devices.shardy(op.get((str, list), f"{side}_shardings", f"xla.sdy.{side}_shardings"))
    if len(shardings) != len(tensors):
        raise Error(f"'{op.name}' has {len(shardings)} {side}_shardings for {len(tensors)} values")
    if side == "in":
        return [_crossed(op, xla.ToLocalOp, op.devices.sharded(x, s), s, s) for x, s in zip(tensors, shardings)]
    return [op.devices.sharded(_crossed(op, xla.ToGlobalOp, x, s, s), s) for x, s in zip(tensors, shardings)]


@converts("sdy.manual_computation")
def _manual_computation(op: ImportedOp) -> list[Tensor]:
    return _shardy_boundary(op, "out", inlined(op, _shardy_boundary(op, "in", op.tensors())))


@converts("custom_call.xla.sdy.GlobalToLocalShape")
def _global_to_local(op: ImportedOp) -> list[Value]:
    return op.as_declared(_shardy_boundary(op, "in", op.tensors()))


@converts("custom_call.xla.sdy.LocalToGlobalShape")
def _local_to_global(op: ImportedOp) -> list[Value]:
    return op.as_declared(_shardy_boundary(op, "out", op.tensors()))


def _gspmd_sides(op: ImportedOp) -> tuple[Sharding, Sharding]:
    before, after = op.devices.shardings.get(op.operand.value), op.devices.shardings_in(op.attributes)
    if before is None or len(after) != 1:
        raise Error("the edge of a manual region needs a sharding, and one on its operand")
    return before, after[0]


@converts("custom_call.SPMDFullToShardShape")
def _full_to_shard(op: ImportedOp) -> Tensor:
    whole, local = _gspmd_sides(op)
    return _crossed(op, xla.ToLocalOp, op.operand, whole, local)


@converts("custom_call.SPMDShardToFullShape")
def _shard_to_full(op: ImportedOp) -> Tensor:
    local, whole = _gspmd_sides(op)
    return _crossed(op, xla.ToGlobalOp, op.operand, whole, local)
