"""What some patterns do to their ops before they are fused."""

import math

from xdsl.ir import Operation, SSAValue

from ...dialects import xla
from ...frontend.builder import Builder
from ..graph.dead_code import is_pure
from ..remarks import remark
from . import dataflow
from .matcher import Match

MOST_EXPERTS_CHOSEN = 8


def _trips(loop: xla.WhileOp) -> int | None:
    """Of a loop whose first value counts from 0 to a constant."""
    test, step = xla.yielded(loop.condition)[0].owner, xla.yielded(loop.body)[0].owner
    if not (isinstance(test, xla.CompareOp) and test.direction == "LT" and test.lhs is loop.condition.args[0]):
        return None
    counts = isinstance(step, xla.AddOp) and step.lhs is loop.body.args[0] and dataflow.splat(step.rhs) == 1
    limit = dataflow.splat(test.rhs)
    whole = loop.shapes[0].kind in "iu" and dataflow.splat(loop.operands[0]) == 0
    return int(limit) if counts and whole and limit is not None else None


def unroll_top_k(match: Match) -> list[xla.Op] | None:
    """No fusion holds a loop, but k is small. What follows on the same rows, such as renormalising, joins in."""
    loop: xla.WhileOp = match.op("top_k")
    trips = _trips(loop) if is_pure(loop) else None
    if trips is None or not 0 < trips <= MOST_EXPERTS_CHOSEN:
        remark(loop, "missed", f"moe_topk_gating: it does not choose between 1 and {MOST_EXPERTS_CHOSEN} experts")
        return None
    builder, previous = Builder.at(loop), loop.prev_op
    carried = builder.wrap(loop.operands)
    for trip in range(trips):
        carried = builder.inline(loop.body, [builder.full(trip, loop.shapes[0]), *carried[1:]])
    made: list[xla.Op] = []
    op = loop.prev_op
    while isinstance(op, xla.Op) and op is not previous:
        made += [op] * (bool(op.operands) and op.shape.rank > 0)
        op = op.prev_op
    for old, new in zip(loop.results, carried):
        old.replace_all_uses_with(new.value)
    members = [*(op for op in match.ops if op is not loop), *made]
    return members + _on_same_rows(carried[-2].value)


def _on_same_rows(chosen: SSAValue) -> list[xla.Op]:
    """The ops that compute from the chosen scores alone, with one number for each of them or for each row."""
    dims = xla.shape_of(chosen).dims
    found: dict[Operation, None] = {}
    known, pending = {chosen}, [chosen]
    while pending:
        for use in pending.pop().uses:
            op = use.operation
            if not isinstance(op, xla.ElementwiseOp | xla.ReduceOp | xla.BroadcastOp) or op in found:
                continue
            ready = all(operand in known or dataflow.is_uniform(operand) for operand in op.operands)
            if ready and len(op.results) == 1 and op.shape.dims in (dims, dims[:-1], (*dims[:-1], 1)):
                found[op] = None
                known.add(op.result)
                pending.append(op.result)
    return [op for op in found if isinstance(op, xla.Op)]


def patches_as_rows(match: Match) -> list[xla.Op] | None:
    """The matrix unit then sums over a whole patch at once, and not over the few channels of each pixel."""
    convolution: xla.ConvolutionOp = match.op("patches")
    builder = Builder.at(convolution)
    image, kernel = builder.wrap(convolution.operands)
    (batch, *places, features), (*window, channels, _) = convolution.shape.dims, kernel.dims
    covered = image.slice([0] * image.rank, [batch, *(n * w for n, w in zip(places, window)), channels])
    split = [size for pair in zip(places, window) for size in pair]
    cut = covered.reshape([batch, *split[:-1], window[-1] * channels])
    rows = cut.transpose([0, *range(1, cut.rank, 2), *range(2, cut.rank, 2)])
    patch = math.prod(window) * channels
    rows = rows.reshape([batch * math.prod(places), patch])
    product = rows.dot(
        kernel.reshape([patch, features]), ([1], [0]), precision=convolution.precision, dtype=convolution.shape.dtype
    )
    convolution.result.replace_all_uses_with(product.reshape(convolution.shape.dims).value)
    assert isinstance(product.value.owner, xla.Op)
    return [product.value.owner]
