"""Makes the choice of experts straight-line code, with the tokens on the lanes."""

from xdsl.ir import SSAValue

from ...analysis.trip_counts import counted
from ...dialects import xla
from ...dialects.builder import Builder
from ...dialects.rules import splat_value
from ...dialects.tensor import Tensor
from ..graph.simplifications.transposes import transposed_early
from ..remarks import remark
from . import dataflow
from .matcher import Match

MOST_EXPERTS_CHOSEN = 8
_ROW_OPS = (xla.ElementwiseOp, xla.ReduceOp, xla.BroadcastOp)


def unroll_top_k(match: Match) -> list[list[xla.Op]]:
    """Unrolls the top-k loop so that it can fuse. What follows on the same rows, such as renormalising, joins in."""
    loop: xla.WhileOp = match.op("top_k")
    found = counted(loop) if xla.is_pure(loop) else None
    if found is None or not 0 < found.trips <= MOST_EXPERTS_CHOSEN:
        remark(loop, "missed", f"moe_topk_gating: it does not choose between 1 and {MOST_EXPERTS_CHOSEN} experts")
        return []
    builder = Builder.at(loop)
    before, carried = set(builder.block.ops), builder.wrap(loop.operands)
    for trip in range(found.trips):
        for place, counter in found.counters.items():
            carried[place] = builder.full(counter.at(trip), loop.shapes[place])
        carried = builder.inline(loop.body, carried)
    for old, new in zip(loop.results, carried):
        old.replace_all_uses_with(new.value)
    members = dataflow.with_views(op for op in match.ops if op is not loop)
    members.update(*(_on_same_rows(scores.value) for scores in carried[-2:-1]))
    ops = [op for op in builder.block.ops if isinstance(op, xla.Op) and (op in members or op not in before)]
    ops = [op for op in ops if op.results and op.shape.rank and not isinstance(op, xla.ConstantOp)]
    keys = xla.shape_of(match.values["keys"]).dims
    return [[_experts_first(op, keys[:-1]) for op in ops] if len(keys) > 1 and keys[-1] < keys[-2] else ops]


def _on_same_rows(chosen: SSAValue) -> list[xla.Op]:
    """The ops that compute from the chosen scores alone, with one number for each of them or for each row."""
    if isinstance(turned := chosen.get_user_of_unique_use(), xla.TransposeOp):
        return [turned, *_on_same_rows(turned.result)]
    dims, known = xla.shape_of(chosen).dims, [chosen]
    for op in (use.operation for value in known for use in value.uses):
        if not isinstance(op, _ROW_OPS) or len(op.results) > 1 or op.result in known:
            continue
        if op.shape.dims in (dims, dims[:-1]) and all(x in known or dataflow.is_uniform(x) for x in op.operands):
            known.append(op.result)
    return [value.owner for value in known[1:] if isinstance(value.owner, xla.Op)]


def _experts_first(op: xla.Op, tokens: tuple[int, ...]) -> xla.Op:
    """Replaces the op with one in which each tensor with a row for each token has its last two dimensions swapped.

    A few experts would leave most lanes empty, and each reduction would have to cross them.
    """
    builder, last = Builder.at(op), len(tokens)
    swap = [*range(last - 1), last, last - 1]

    def has_rows(value: SSAValue) -> bool:
        return xla.shape_of(value).dims[:-1] == tokens

    def turned(x: Tensor) -> Tensor:
        if (number := splat_value(x)) is None:
            return transposed_early(x, swap)
        return builder.full(number, x.shape.with_dims(x.dims[d] for d in swap))

    match op:
        case xla.ReduceOp() if has_rows(op.operands[0]) and op.dims == (last,) and len(op.results) == 1:
            fields = {"dims": [last - 1]}
        case xla.BroadcastOp() if has_rows(op.result) and not has_rows(op.operand):
            fields = {"dims": [swap[d] for d in op.dims]}
        case xla.IotaOp() if has_rows(op.result):
            fields = {"dim": swap[op.dim]}
        case xla.ElementwiseOp() if has_rows(op.result):
            fields = op.fields
        case _:
            return op
    shape = op.shape.with_dims(op.shape.dims[d] for d in swap) if has_rows(op.result) else op.shape
    operands = [turned(x) if has_rows(x.value) else x for x in builder.wrap(op.operands)]
    new = builder.op(type(op), operands, shape, regions=[region.clone() for region in op.regions], **fields)
    op.result.replace_all_uses_with((new.transpose(swap) if has_rows(op.result) else new).value)
    assert isinstance(new.value.owner, xla.Op)
    return new.value.owner
