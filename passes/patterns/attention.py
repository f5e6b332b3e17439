"""Moves attention's division by the sum behind the second matmul, so that softmax can run online."""

from collections.abc import Iterator

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import xla
from ...frontend.builder import Builder
from ...reference.registry import apply_region
from ...support.shapes import BOOL, F32
from ..remarks import remark
from . import dataflow
from .axes import Axis, Labels, Laid, Rebuilder, Refined, Unfit, finest, flat, regrouped
from .matcher import Match, Matcher, op


def _quantifier(reduce: xla.ReduceOp) -> bool | None:
    """True for "all", False for "any". torch_xla spells them with selects, so this goes by the truth table."""
    start = dataflow.splat(reduce.operands[1])
    simple = all(isinstance(inner, xla.ElementwiseOp | xla.ConstantOp | xla.YieldOp) for inner in reduce.body.ops)
    closed = all(
        x.owner is reduce.body or x.owner.parent is reduce.body or isinstance(x.owner, xla.ConstantOp)
        for inner in reduce.body.ops
        for x in inner.operands
    )
    if len(reduce.results) != 1 or reduce.shape.dtype != BOOL or start is None or not (simple and closed):
        return None
    a, b = np.array([[False, False, True, True], [False, True, False, True]])
    return bool(start) if np.array_equal(apply_region(reduce.body, [a, b])[0], a & b if start else a | b) else None


def _all_masked(condition: SSAValue, match: Match) -> Iterator[Match]:
    """Whether a row's logits are all -inf, however the negations are placed."""
    negated, reduced = False, False
    while isinstance(found := dataflow.unspread(condition).owner, xla.NotOp | xla.CompareOp | xla.ReduceOp):
        match, condition = match.including(found), found.operands[0]
        if isinstance(found, xla.NotOp):
            negated = not negated
        elif isinstance(found, xla.ReduceOp):
            if reduced or _quantifier(found) is not (not negated):
                return
            reduced = True
        elif found.direction not in ("EQ", "NE"):
            return
        elif found.shapes[0].dtype == BOOL and dataflow.splat(found.rhs) == 0:
            negated ^= found.direction == "EQ"
        else:
            of_logits = dataflow.origin(found.lhs) is match.values["logits"] and dataflow.splat(found.rhs) == -np.inf
            if reduced and of_logits and negated == (found.direction == "NE"):
                yield match
            return


def safe_softmax(softmax: Matcher) -> Matcher:
    """PyTorch's, which gives zeros for a fully masked row."""
    select = op("select", Matcher(lambda _, match: (match,)), 0, softmax)

    def search(result: SSAValue, match: Match) -> Iterator[Match]:
        for found in select.search(result, match):
            yield from _all_masked(dataflow.origin(result).owner.operands[0], found)  # pyright: ignore[reportAttributeAccessIssue]

    return Matcher(search, select.kinds)


def normalise_last(match: Match) -> list[xla.Op] | None:
    """`dot(exp(s - max) / sum, v)` becomes `dot(exp(s - max), v) / sum`, with the keys last in the scores."""
    second: xla.DotOp = match.op("attended")
    ops = set(match.ops)
    if any(_escapes(member.result, ops) for member in match.ops if member is not second):
        remark(second, "missed", "flash_attention: other ops need the scores or the weights")
        return None
    is_safe = match.values["weights"] is not match.values["softmax"]
    if is_safe and dataflow.splat(match.op("largest").operands[1]) != -np.inf:
        remark(second, "missed", "flash_attention: the maximum has a floor, so it does not show a fully masked row")
        return None
    place = int(dataflow.origin(second.lhs) is not match.values["weights"])
    contracted = (second.lhs_contract, second.rhs_contract)[place]
    dims = second.shapes[place].dims
    if len(contracted) != 1 or dims[contracted[0]] < 2 or not all(shape.size for shape in second.shapes):
        return None
    axes = [Axis(size, divisible=d not in contracted) for d, size in enumerate(dims)]
    while True:
        builder = Builder(Block(), location=second.location)
        try:
            old, new = _rebuild(match, Rebuilder(builder, ops - {second}, axes[contracted[0]]), place, axes)
            break
        except (Refined, Unfit) as reason:
            for unused in reversed(list(builder.block.ops)):
                builder.block.erase_op(unused)
            if isinstance(reason, Unfit):
                remark(second, "missed", "flash_attention: the softmax does not run along the keys alone")
                return None
    assert second.parent is not None
    made = [builder.block.detach_op(made) for made in list(builder.block.ops)]
    second.parent.insert_ops_before(made, second)
    old.replace_all_uses_with(new)
    return _from_first_dot(made)


def _escapes(value: SSAValue, ops: set[xla.Op]) -> bool:
    for use in value.uses:
        user = use.operation
        if user not in ops and not (isinstance(user, dataflow.View) and not _escapes(user.result, ops)):
            return True
    return False


def _rebuild(match: Match, rebuilder: Rebuilder, place: int, axes: list[Axis]) -> tuple[SSAValue, SSAValue]:
    """Gives a value and what replaces it."""
    second: xla.DotOp = match.op("attended")
    sides = [
        (second.lhs_batch, second.lhs_contract, second.lhs_free),
        (second.rhs_batch, second.rhs_contract, second.rhs_free),
    ]
    (batch, contract, rows), (value_batch, value_contract, columns) = sides[place], sides[1 - place]
    labels = tuple(finest([axis]) for axis in axes)
    weights, values = second.operands[place], second.operands[1 - place]
    value_labels = {d: finest([Axis(xla.shape_of(values).dims[d], divisible=False)]) for d in columns}
    value_labels |= {theirs: labels[ours] for ours, theirs in zip(batch + contract, value_batch + value_contract)}

    rebuilder.lay(weights, labels)
    v = rebuilder.operand(values, tuple(value_labels[d] for d in sorted(value_labels)))
    exponentials, total, largest = (rebuilder[match.values[name]] for name in ("exponentials", "total", "largest"))
    rounded = exponentials.tensor
    for dtype in _conversions(weights, match.values["softmax"]):
        rounded = rounded.astype(dtype)
    rebuilder.builder.location = second.location
    product = Laid(rounded.astype(xla.shape_of(weights).dtype), exponentials.axes).dot(
        v, (rebuilder.key,), second.precision, F32
    )
    result = product.tensor / Laid(total.tensor.astype(F32), total.axes).along(product.axes)
    if match.values["weights"] is not match.values["softmax"]:
        result = Laid(largest.tensor.eq(-np.inf), largest.axes).along(product.axes).select(0, result)

    free = [[labels[d] for d in rows], [value_labels[d] for d in columns]]
    old, wanted = _last_view(second.result, (*(labels[d] for d in batch), *free[place], *free[1 - place]))
    result = Laid(result.astype(second.shape.dtype), product.axes).along(flat(wanted))
    return old, result.reshape(xla.shape_of(old).dims).value


def _conversions(weights: SSAValue, softmax: SSAValue) -> list[object]:
    """The types that the weights pass through on their way to the dot."""
    found = []
    while weights is not softmax:
        step = weights.owner
        assert isinstance(step, xla.Op)
        found += [step.shape.dtype] * isinstance(step, xla.ConvertOp)
        weights = step.operands[-1]
    return found[::-1]


def _last_view(value: SSAValue, labels: Labels) -> tuple[SSAValue, Labels]:
    """Follows the result's reshapes and transposes, so that one of each can replace them all."""
    while isinstance(user := value.get_user_of_unique_use(), xla.TransposeOp | xla.ReshapeOp):
        if isinstance(user, xla.TransposeOp):
            labels = tuple(labels[d] for d in user.dims)
        elif (after := regrouped(labels, user.shape.dims, may_split=False)) is not None:
            labels = after
        else:
            break
        value = user.result
    return value, labels


def _from_first_dot(ops: list[Operation]) -> list[xla.Op]:
    """The ops that depend on the first dot, less the transpose and the reshape at the end."""
    found: dict[Operation | Block, None] = {}
    for candidate in ops:
        if isinstance(candidate, xla.DotOp) or any(operand.owner in found for operand in candidate.operands):
            found[candidate] = None
    members = [member for member in found if isinstance(member, xla.Op)]
    while isinstance(members[-1], xla.TransposeOp | xla.ReshapeOp | xla.BroadcastOp):
        members.pop()
    return members
