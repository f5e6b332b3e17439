"""Turns a region's ops into terms. Scores that are computed twice must come out alike, so all arithmetic is in f32."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice

from xdsl.ir import Operation, SSAValue

from ....cost.matmul import TRANSCENDENTAL
from ....dialects import xla
from ....dialects.tensor import identity
from ....support.graphs import reachable
from ....support.shapes import BF16, F32
from .. import dataflow
from .axes import Axes, Axis, Labels, Unfit, finest, flat, labels_after, labels_before, loop_labels, operand_labels
from .region import Region, is_cheap_to_repeat
from .terms import Term, Terms

_WITH_STEPS = (xla.FloorOp, xla.CeilOp, xla.RoundNearestEvenOp, xla.RoundNearestAfzOp, xla.RemainderOp)
_MOST_MASK_OPS = 24
_MOST_STORED = 16
"""A costly mask may have this many times as many elements as the queries, which keeps memory linear."""
_MOST_OPS_AFTER_A_SUM = 10
_ARITHMETIC = (xla.AddOp, xla.SubtractOp, xla.NegateOp, xla.MultiplyOp, xla.DivideOp, xla.ConvertOp)


class Lifting:
    def __init__(self, region: Region, ordered: Sequence[Operation], axes: Sequence[Axis]) -> None:
        """`axes` has one for each dimension of the first dot. If one of them must be split, `Refined` is raised."""
        self.region, self.terms = region, Terms()
        self.labels: dict[SSAValue, Labels] = {region.first.result: tuple(finest([axis]) for axis in axes)}
        """The labels of the results of the region's ops."""
        self._features: dict[tuple[int, int], Axis] = {}
        self._lifted: dict[tuple[SSAValue, Labels], Term] = {}
        self._follows_a_sum = cache(self._follows)
        for op in ordered[1:]:
            if isinstance(op, xla.Op) and op in region.scores:
                self._label(op)
        self.sums = [op for op in ordered if isinstance(op, xla.Op) and op in region.sums]
        self.key = self._key()
        self.query = self._query()
        for axis in filter(None, (self.key, self.query)):
            axis.divisible = False

    def _label(self, op: xla.Op) -> None:
        known = {self.labels[x] for x in op.operands if x.owner in self.region.scores}
        labels = known.pop()
        if known or (isinstance(op, xla.ShapingOp) and (labels := labels_after(op, labels, may_split=True)) is None):
            raise Unfit("the scores' axes are mixed")
        self.labels[op.result] = labels

    def _loops(self, op: xla.Op) -> tuple[int, Labels]:
        """Gives the place of the scores among a sum's operands, and the labels of its loops."""
        place, *others = (place for place, x in enumerate(op.operands) if x.owner in self.region.scores)
        if others:
            raise Unfit("the scores are multiplied by themselves")
        return place, self._completed(op, loop_labels(op, place, self.labels[op.operands[place]]))

    def _completed(self, op: xla.Op, loops: Labels) -> Labels:
        """Gives axes to a dot's loops over the features. Those of one size are one axis, so equal operands stay so."""
        nest = op.indexing()
        assert nest is not None
        completed = list[Axes]()
        for size, label in zip(nest.sizes, (*loops, *[()] * len(nest.sizes))):
            if size > 1 and not label:
                key = (
                    size,
                    sum(axis.size == size and axis in flat(tuple(completed)) for axis in self._features.values()),
                )
                label = (self._features.setdefault(key, Axis(size, divisible=False)),)
            completed.append(label)
        return tuple(completed)

    def _key(self) -> Axis:
        """Finds the axis that the first sum runs along."""
        first = self.sums[0]
        if len(summed := flat(self._loops(first)[1][first.shape.rank :])) != 1:
            raise Unfit("the softmax does not run along the keys alone")
        return summed[0]

    def _query(self) -> Axis | None:
        """Finds the longest axis that only the first dot's operand without the keys has."""
        first = self.region.first
        loops = self._completed(first, self.labels[first.result])
        queries, keys = sorted((flat(operand_labels(first, place, loops)) for place in (0, 1)), key=self._has_key)
        if self._has_key(queries):
            raise Unfit("the softmax runs along a batch dimension")
        return max((axis for axis in queries if axis not in keys), key=lambda axis: axis.size, default=None)

    def _has_key(self, axes: Axes) -> bool:
        return self.key in axes

    def exits(self, ordered: Sequence[Operation]) -> dict[xla.Op, Term]:
        """Gives a term for each result that the rest of the program needs, in order."""
        for op in self.sums:
            self.labels[op.result] = self._loops(op)[1][: op.shape.rank]
        exits = [op for op in ordered if isinstance(op, xla.Op) and self.region.is_exit(op)]
        for op in (*self.sums, *(op for op in exits if op in self.region.scores)):
            self.term(op.result, self.labels[op.result])
        return {op: self.term(op.result, self.labels[op.result]) for op in exits if op.result in self.labels}

    def term(self, value: SSAValue, labels: Labels) -> Term:
        if value.owner in self.region.derived and self.labels.setdefault(value, labels) != labels:
            raise Unfit("the softmax does not run along the keys alone")
        if (value, labels) not in self._lifted:
            self._lifted[value, labels] = self._lift(value, labels)
        return self._lifted[value, labels]

    def definition(self, given: Term) -> Term | None:
        """Says how the program computes a given value, if it is a convert, one of the sums or arithmetic on them."""
        value, labels = given.detail
        if (op := value.owner) in self.region.sums:
            return self.term(value, labels) if self.labels[value] == labels else None
        is_of_interest = isinstance(op, xla.ConvertOp) or self._follows_a_sum(op, _MOST_OPS_AFTER_A_SUM)
        if op in self.region.ops or not is_of_interest:
            return None
        with suppress(Unfit):
            if isinstance(op, _ARITHMETIC):
                return self._elementwise(op, labels)
            if isinstance(op, xla.ReduceOp):
                loops = self._completed(op, labels)
                return self._reduced(op, self._operand(op.operands[0], operand_labels(op, 0, loops)), loops)
        return None

    def _follows(self, op: object, depth: int) -> bool:
        if op in self.region.sums:
            return True
        is_plain = isinstance(op, (*_ARITHMETIC, xla.ShapingOp, xla.ReduceOp))
        return is_plain and depth > 0 and any(self._follows_a_sum(x.owner, depth - 1) for x in op.operands)

    def _operand(self, value: SSAValue, labels: Labels) -> Term:
        """Lifts an elementwise op's operand. A dot that sums the scores away is an exit, and so counts as given."""
        is_product = isinstance(value.owner, xla.DotOp) and value.owner in self.region.sums
        return self.terms.given(value, labels) if is_product else self.term(value, labels)

    def _lift(self, value: SSAValue, labels: Labels) -> Term:
        op, terms = value.owner, self.terms
        is_inside = op in self.region.ops
        may_split = is_inside or (_repeats(value) and self._is_large(value))
        if (before := labels_before(op, labels, may_split)) is not None:
            assert isinstance(op, xla.Op)
            return self._operand(op.operands[0], before)
        if xla.is_splat(op):
            return terms.constant(op.literal.elements[0], op.shape.dtype)
        if isinstance(op, xla.IotaOp) and len(labels[op.dim]) == 1:
            return terms.make(xla.IotaOp, (), labels[op.dim], op.shape.dtype)
        if not is_inside:
            return self._mask(value, labels) or terms.given(value, labels)
        if isinstance(op, xla.ElementwiseOp):
            return self._elementwise(op, labels)
        if isinstance(op, xla.ReduceOp):
            return self._reduced(op, self.term(x := op.operands[0], self.labels.get(x, ())), self._loops(op)[1])
        if isinstance(op, xla.DotOp):
            return self._product(op) if op in self.region.sums else self._scores(op, labels)
        raise Unfit("the scores' axes are mixed")

    def _is_large(self, value: SSAValue, times: int = 1) -> bool:
        """Whether the value has more elements than the queries or the keys, by this factor."""
        return xla.shape_of(value).size > times * max(shape.size for shape in self.region.first.shapes)

    def _mask(self, value: SSAValue, labels: Labels) -> Term | None:
        """Takes in a large mask or bias that is made from smaller values, so that it is never stored.

        One that takes long to make, as dropout's does, is left alone while it is not much larger than the queries,
        unless both passes together need fewer blocks than it has."""
        op, axes = value.owner, flat(labels)
        if not (isinstance(op, xla.ElementwiseOp | xla.LookupOp) and self._is_large(value) and self.key in axes):
            return None
        is_cheap = not isinstance(op, (*TRANSCENDENTAL, xla.LookupOp)) and _has_few_ops(value)
        if not (is_cheap or self._is_large(value, _MOST_STORED) or self.region.masked_share > 1 / 2):
            return None
        term = self._lookup(op, labels) if isinstance(op, xla.LookupOp) else self._elementwise(op, labels)
        return term if term and all(len(part.axes) < len(axes) for part in term.parts if part.kind is None) else None

    def _lookup(self, op: xla.LookupOp, labels: Labels) -> Term | None:
        """Lifts a bias that is picked from a table, such as one of relative positions."""
        if op.shapes[0].dims[op.dim] == 1:
            return None
        kept, entries = [labels[d] for d in op.dims], Axis(op.shapes[0].dims[op.dim], divisible=False)
        table = self.terms.given(op.operand, (*kept[: op.dim], (entries,), *kept[op.dim :]))
        indices = self.term(op.indices, tuple(labels[d] for d in op.index_dims))
        self.terms.location = op.location
        return self.terms.lookup(table, indices, entries)

    def _elementwise(self, op: xla.ElementwiseOp, labels: Labels) -> Term:
        terms, kind, dtype = self.terms, type(op), op.shape.dtype
        operands = [self._operand(operand, labels) for operand in op.operands]
        terms.location = op.location
        if op.shapes[0].dtype == BF16 and (isinstance(op, _WITH_STEPS) or op.shape.kind != "f"):
            operands = [terms.converted(x, BF16) for x in operands]
            return self._wide(terms.apply(kind, *operands, dtype=dtype, **op.fields))
        operands = list(map(self._wide, operands))
        if kind is xla.ConvertOp:
            return terms.converted(operands[0], F32 if dtype == BF16 and _stays_narrow(op.result) else dtype)
        if kind is xla.BitcastOp:
            return terms.apply(kind, *operands, dtype=dtype)
        if kind is xla.DivideOp and dtype in (F32, BF16) and _is_scaled(*operands):
            return terms.apply(xla.MultiplyOp, operands[0], terms.reciprocal(operands[1]))
        # A sum in any order has no certain sign of zero, so adding zero to it changes nothing.
        neutral = {xla.AddOp: 0, xla.MaximumOp: -math.inf}.get(kind, math.nan)
        if len(rest := [x for x in operands if x.constant != neutral]) == 1 < len(operands) and rest[0].has_dot:
            return rest[0]
        return terms.apply(kind, *operands, dtype=F32 if dtype == BF16 else dtype, **op.fields)

    def _wide(self, x: Term) -> Term:
        return self.terms.converted(x, F32) if x.dtype == BF16 else x

    def _reduced(self, op: xla.ReduceOp, x: Term, loops: Labels) -> Term:
        terms, combiner, summed = self.terms, op.combiner, flat(loops[op.shape.rank :])
        x, init = self._wide(x), self._wide(self.term(op.inits[0], ()))
        terms.location = op.location
        if combiner is None or (neutral := identity(combiner, x.dtype)) is None:
            raise Unfit("a reduction of the scores has no neutral value")
        total = terms.reduce(combiner, x, summed) if summed else x
        is_neutral = init.constant is not None and init.constant == x.dtype.type(neutral)
        return total if is_neutral else terms.apply(combiner, total, init)

    def _scores(self, op: xla.DotOp, labels: Labels) -> Term:
        """Lifts a dot that gives scores. The operand with the keys comes last."""
        loops = self._completed(op, labels)
        summed = flat(loops[op.shape.rank :])
        sides = [self._side(x, operand_labels(op, place, loops), summed) for place, x in enumerate(op.operands)]
        queries, keys = sorted(sides, key=lambda side: self._has_key(side.axes))
        self.terms.location = op.location
        return self.terms.dot(queries, keys, summed, op.precision, F32 if is_cheap_to_repeat(op) else op.shape.dtype)

    def _product(self, op: xla.DotOp) -> Term:
        """Lifts a dot that sums the scores away. They come first."""
        place, loops = self._loops(op)
        summed, scores = flat(loops[op.shape.rank :]), op.operands[place]
        weights = self.term(scores, self.labels[scores])
        other = self._side(op.operands[1 - place], operand_labels(op, 1 - place, loops), summed)
        self.terms.location = op.location
        if op.shape.kind != "f" or not summed:
            raise Unfit("a dot of the scores is no sum of floats")
        return self.terms.dot(self.terms.converted(weights, op.shapes[place].dtype), other, summed, op.precision, F32)

    def _side(self, value: SSAValue, labels: Labels, summed: Axes) -> Term:
        """Takes a dot's operand from before its views, and before its copies for grouped queries."""
        op = value.owner
        if isinstance(op, xla.MultiplyOp | xla.DivideOp) and _repeats(value):
            return self.terms.apply(type(op), *(self._scaled_side(x, labels, summed) for x in op.operands))
        before = labels_before(op, labels, may_split=_repeats(value))
        if before is not None and all(axis in flat(before) for axis in flat(labels) if axis in (*summed, self.key)):
            assert isinstance(op, xla.Op)
            return self._side(op.operands[0], before, summed)
        return self.terms.given(value, labels)

    def _scaled_side(self, value: SSAValue, labels: Labels, summed: Axes) -> Term:
        return self.term(value, labels) if dataflow.is_uniform(value) else self._side(value, labels, summed)


def _is_scaled(dividend: Term, divisor: Term) -> bool:
    return dividend.has_dot and set(divisor.axes) < set(dividend.axes)


def _has_few_ops(value: SSAValue) -> bool:
    def large_ops(op: object) -> Iterator[object]:
        operands = op.operands if isinstance(op, xla.ElementwiseOp | xla.ShapingOp) else ()
        return (x.owner for x in operands if isinstance(x.owner, xla.ElementwiseOp | xla.ShapingOp))

    computed = (op for op in reachable([value.owner], large_ops) if isinstance(op, xla.ElementwiseOp))
    return next(islice(computed, _MOST_MASK_OPS, None), None) is None


def _stays_narrow(value: SSAValue, depth: int = 6) -> bool:
    """Whether only bf16 ops lie between the value and dots, which round it anyway."""
    return depth > 0 and all(
        isinstance(user := use.operation, xla.DotOp)
        or (
            isinstance(user, xla.SelectOp | xla.MultiplyOp | xla.DivideOp | xla.ReshapeOp | xla.TransposeOp)
            and _stays_narrow(user.result, depth - 1)
        )
        for use in value.uses
    )


def _repeats(value: SSAValue) -> bool:
    """Whether it is a broadcast tensor, perhaps rearranged and scaled."""
    op = value.owner
    if isinstance(op, xla.BroadcastOp) and op.shape.size > op.shapes[0].size:
        return op.shapes[0].size > 1
    if isinstance(op, xla.ShapingOp):
        return _repeats(op.operand)
    if isinstance(op, xla.MultiplyOp) and dataflow.is_uniform(op.lhs):
        return _repeats(op.rhs)
    return isinstance(op, xla.MultiplyOp | xla.DivideOp) and dataflow.is_uniform(op.rhs) and _repeats(op.lhs)
