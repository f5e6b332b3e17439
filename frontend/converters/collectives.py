"""Collectives, chip numbers, and the manual regions of `shard_map` in their three spellings."""

import re
from typing import Any

from ...dialects import xla
from ...dialects.xla.base import describe
from ...support.errors import Error
from ...support.sharding import Digits, Groups, are_independent, count, merged, primes
from ..imported import ImportedOp, Value, leaves, nested_like
from ..shardings import Sharding, replica_groups
from ..tensor import Tensor
from .dispatch import promoted
from .table import converts


@converts("replica_id", "partition_id")
def _chip_number(op: ImportedOp) -> Tensor:
    op.tensors(0)
    devices, chip = op.devices, op.builder.op(xla.ChipIdOp, [])
    ours, others = (devices.replicas, devices.partitions)[:: 1 if op.name.endswith("replica_id") else -1]
    if others == 1:
        return chip
    if ours == 1:
        return chip.like(0)
    return chip / devices.partitions if op.name.endswith("replica_id") else chip % devices.partitions


def _groups(op: ImportedOp, name: str = "replica_groups") -> Groups:
    """As chip numbers. The channel says whether the lists are of replicas, of partitions, or of both."""
    given, devices = op.get((str, xla.Literal), name, default="{}"), op.devices
    if isinstance(given, str):
        lists = replica_groups(given, devices.meshes)
    elif given.shape.rank == 2 and given.shape.kind in "iu" and given.shape.size <= 1 << 17:
        lists = tuple(tuple(chip for chip in row if chip != -1) for row in given.array.tolist() if row)
    else:
        raise Error(f"'{op.name}' has a malformed attribute '{name}'")
    replicas, partitions = devices.replicas, devices.partitions
    has_channel = op.get(int, "handle", "channel_id", default=0) > 0
    is_flat = bool(op.get(int, "use_global_device_ids", default=False))
    of_partitions = has_channel and op.name.endswith(("to_all", "permute", "broadcast"))
    if not lists and name == "replica_groups":
        lists = (tuple(range(devices.chips if is_flat else partitions if of_partitions else replicas)),)
    if is_flat or not devices.declared:
        return lists
    limit, what = (partitions, "partition") if of_partitions else (replicas, "replica")
    if (highest := max((member for row in lists for member in row), default=0)) >= limit:
        raise Error(f"'{op.name}' names {what} {highest}, but the program has {limit} {what}(s)")
    if of_partitions:
        return tuple(tuple(r * partitions + p for p in row) for r in range(replicas) for row in lists)
    if has_channel:
        return tuple(tuple(r * partitions + p for p in range(partitions) for r in row) for row in lists)
    return tuple(tuple(r * partitions + p for r in row) for row in lists for p in range(partitions))


def _each(op: ImportedOp, kind: type[xla.CollectiveOp], **fields: Any) -> list[Tensor]:
    return [op.builder.op(kind, [x], **fields) for x in op.tensors(at_least=1)]


@converts("all_gather")
def _all_gather(op: ImportedOp) -> list[Tensor]:
    return _each(op, xla.AllGatherOp, groups=_groups(op), dim=op.get(int, "all_gather_dim"))


@converts("all_to_all")
def _all_to_all(op: ImportedOp) -> list[Tensor]:
    groups, (split, concat) = _groups(op), (op.get(int, f"{side}_dimension") for side in ("split", "concat"))
    results = _each(op, xla.AllToAllOp, groups=groups, split_dim=split, concat_dim=concat)
    if (parts := op.get(int, "split_count", default=len(groups[0]))) != len(groups[0]):
        raise Error(f"'{op.name}' has a split_count of {parts}, but groups of {len(groups[0])}")
    return results


@converts("collective_permute")
def _collective_permute(op: ImportedOp) -> list[Tensor]:
    return _each(op, xla.CollectivePermuteOp, pairs=_groups(op, "source_target_pairs"))


@converts("collective_broadcast")
def _collective_broadcast(op: ImportedOp) -> list[Tensor]:
    return _each(op, xla.CollectiveBroadcastOp, groups=_groups(op))


@converts("all_reduce", "reduce_scatter")
def _reducing(op: ImportedOp) -> list[Tensor]:
    if len(op.regions) != 1:
        raise Error(f"'{op.name}' needs one region")
    body, groups, results = op.regions[0].block, _groups(op), []
    fields = {"dim": op.get(int, "scatter_dimension")} if op.name.endswith("scatter") else {}
    for operand in op.tensors(at_least=1):
        (x,) = promoted([operand], op.regions)
        scalar = x.shape.with_dims(())
        if [*map(xla.shape_of, (*body.args, *xla.yielded(body)))] != [scalar] * 3:
            raise Error(f"'{op.name}' needs its region to combine two of {describe([scalar])} into one")
        if (combiner := xla.combiner_of(body)) and combiner in xla.COMBINERS.values():
            kind = xla.ReduceScatterOp if fields else xla.AllReduceOp
            results.append(op.builder.op(kind, [x], groups=groups, combiner=combiner.name[len("xla.") :], **fields))
        else:
            results.append(_with_any_region(op, x, groups, fields.get("dim")))
    op.regions[0].drop_all_references()
    return results


def _with_any_region(op: ImportedOp, x: Tensor, groups: Groups, dim: int | None) -> Tensor:
    """Each chip collects what it must combine."""
    builder, stacked = op.builder, x.reshape((1, *x.dims))
    if dim is None:
        stacked = builder.op(xla.AllGatherOp, [stacked], groups=groups, dim=0)
    else:
        stacked = builder.op(xla.AllToAllOp, [stacked], groups=groups, split_dim=dim + (dim >= 0), concat_dim=0)
    total = stacked.at(0)
    for place in range(1, stacked.dims[0]):
        (total,) = builder.apply(op.regions[0].block, [total, stacked.at(place)])
    return total


@converts("async_start")
def _async_start(op: ImportedOp) -> list[Value]:
    """It becomes the plain op, which the scheduler overlaps where that pays."""
    operands = op.tensors()
    if len(op.regions) != 1 or [*map(xla.shape_of, op.regions[0].block.args)] != [x.shape for x in operands]:
        raise Error(f"'{op.name}' needs one region, which takes {describe(x.shape for x in operands)}")
    results = op.builder.inline(op.regions[0].block, operands)
    op.regions[0].drop_all_references()
    return nested_like(op.result_types, results) if len(results) == len(op.result_shapes) else [*results]


@converts("async_done")
def _async_done(op: ImportedOp) -> list[Value]:
    return [*leaves(op.values)]


@converts("sdy.sharding_constraint", "sdy.reshard")
def _sharding_constraint(op: ImportedOp) -> list[Tensor]:
    return op.devices.annotated([op.operand], {"sdy.sharding": op.word(0, str, "sharding")})


def _manual_digits(op: ImportedOp, sharding: Sharding) -> Digits:
    """Shardy names the axes; GSPMD has them in the sharding of the local value."""
    axes = op.get((str, dict), "manual_axes", "xla.sdy.manual_axes", default=None)
    if axes is not None and sharding.mesh:
        names = re.findall(r'"([^"]*)"', axes) if isinstance(axes, str) else axes
        return merged(sharding.mesh.digit(name) for name in names)
    return merged([(op.devices.partitions, 1)]) if sharding.manual is None or sharding.mesh else sharding.manual


def _crossed(op: ImportedOp, kind: type[xla.BoundaryOp], x: Tensor, sharding: Sharding, local: Sharding) -> Tensor:
    manual, op.devices.has_manual_region = _manual_digits(op, local), True
    if not sharding.exact:
        raise Error("a manual region is not supported with devices out of order, or with unreduced axes")
    split = [
        merged(digit for digit in primes(digits) if not all(are_independent(digit, other) for other in manual))
        for digits in sharding.split or [()] * x.rank
    ]
    return x.builder.op(kind, [x], split=split, manual=manual) if count(manual) > 1 else x


def _shardy_boundary(op: ImportedOp, side: str, tensors: list[Tensor]) -> list[Tensor]:
    shardings = op.devices.shardy(op.get((str, list), f"{side}_shardings", f"xla.sdy.{side}_shardings"))
    if len(shardings) != len(tensors):
        raise Error(f"'{op.name}' has {len(shardings)} {side}_shardings for {len(tensors)} values")
    if side == "in":
        return [_crossed(op, xla.ToLocalOp, op.devices.sharded(x, s), s, s) for x, s in zip(tensors, shardings)]
    return [op.devices.sharded(_crossed(op, xla.ToGlobalOp, x, s, s), s) for x, s in zip(tensors, shardings)]


@converts("sdy.manual_computation")
def _manual_computation(op: ImportedOp) -> list[Tensor]:
    parts = _shardy_boundary(op, "in", op.tensors())
    if len(op.regions) != 1 or [*map(xla.shape_of, op.regions[0].block.args)] != [x.shape for x in parts]:
        raise Error(f"'{op.name}' needs one region, which takes {describe(x.shape for x in parts)}")
    results = op.builder.inline(op.regions[0].block, parts)
    op.regions[0].drop_all_references()
    return _shardy_boundary(op, "out", results)


@converts("custom_call.xla.sdy.GlobalToLocalShape")
def _global_to_local(op: ImportedOp) -> list[Value]:
    parts = _shardy_boundary(op, "in", op.tensors())
    return nested_like(op.result_types, parts) if len(parts) == len(op.result_shapes) else [*parts]


@converts("custom_call.xla.sdy.LocalToGlobalShape")
def _local_to_global(op: ImportedOp) -> list[Value]:
    wholes = _shardy_boundary(op, "out", op.tensors())
    return nested_like(op.result_types, wholes) if len(wholes) == len(op.result_shapes) else [*wholes]


def _gspmd_sides(op: ImportedOp) -> tuple[Sharding, Sharding]:
    """The shardings of the operand and of the result."""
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
