"""Recognises the softmax that gives zeros for a fully masked row."""

from collections.abc import Iterator

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import xla
from ...reference.registry import apply_region
from ...support.shapes import BOOL
from . import dataflow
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
