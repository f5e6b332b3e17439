"""Makes ops from terms, in a layout that suits the matrix unit and the reductions."""

from collections import defaultdict
from collections.abc import Callable, Hashable

from xdsl.ir import Operation, SSAValue

from ....analysis.vmem import registers
from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.tensor import Tensor
from ....support.shapes import Shape
from ....targets.chip import LANES, SUBLANES
from ....targets.layout import NARROW_LANES
from .axes import Axes, Axis, Labels, Laid, flat, sizes
from .terms import Term

_COST_OF_A_CROSSING = 2
"""Taking a register's maxima and sums across the lanes costs as much as all the work on this many of scores."""


class Emission:
    def __init__(
        self, scores: Term, key: Axis, query: Axis | None, turns: bool, home: Callable[[Term, Hashable], Hashable]
    ) -> None:
        """`turns` says whether the queries go on the lanes. `home` names the kernel that makes a term for another."""
        self.key, self.query, self._turns, self._home = key, query, turns, home
        self._order = self._axes_of_scores(scores)
        self._made: dict[tuple[Term, Hashable], tuple[SSAValue, Axes]] = {}
        self._ops: dict[Hashable, dict[Operation, None]] = defaultdict(dict)
        self._builder: Builder

    @property
    def kernels(self) -> dict[Hashable, list[xla.Op]]:
        """Each kernel's ops: the masks, the dots, and all that follows from those in the same kernel."""
        return {name: [op for op in ops if isinstance(op, xla.Op)] for name, ops in self._ops.items() if ops}

    def value(self, term: Term, kernel: Hashable, before: Operation, shape: Shape, labels: Labels) -> SSAValue:
        """Computes the term just before an op, as a value of this shape."""
        self._builder = Builder.at(before)
        result = self._laid(term, kernel)
        converted = result.tensor.astype(shape.dtype)
        self._note(converted, kernel)
        # Heads are joined before the result is turned, while they still lie along its rows.
        order = sorted(range(len(labels)), key=lambda d: labels[d][-1:] == result.axes[-1:])
        joined = Laid(converted, result.axes).along(flat(tuple(labels[d] for d in order)))
        return joined.reshape(shape.dims[d] for d in order).transpose(map(order.index, range(len(order)))).value

    def _laid(self, term: Term, kernel: Hashable) -> Laid:
        if (key := (term, kernel := self._home(term, kernel))) not in self._made:
            operands = [self._laid(operand, kernel) for operand in term.operands]
            self._builder.location = term.location
            tensor, axes = self._compute(term, operands)
            self._made[key] = tensor.value, axes
            self._note(tensor, kernel, starts=bool(operands) and {self.key, self.query or self.key} <= set(axes))
        value, axes = self._made[key]
        return Laid(Tensor(self._builder, value), axes)

    def _note(self, x: Tensor, kernel: Hashable, starts: bool = False) -> None:
        ops, op = self._ops[kernel], x.value.owner
        if isinstance(op, xla.Op) and (starts or any(_before_views(operand).owner in ops for operand in op.operands)):
            ops[op] = None

    def _compute(self, term: Term, operands: list[Laid]) -> Laid:
        builder = self._builder
        if term.kind is None:
            return Laid.of(Tensor(builder, term.detail[0]), term.detail[1])
        if term.kind is xla.ConstantOp:
            return Laid(builder.full(term.constant, Shape((), term.dtype)), ())
        if term.kind is xla.IotaOp:
            return Laid(builder.iota(sizes(term.axes), 0, term.dtype), term.axes)
        if term.kind is xla.ReduceOp:
            x, axes = operands[0]
            kept = tuple(axis for axis in axes if axis in term.axes)
            return Laid(x.reduce(term.detail, sorted(map(axes.index, term.summed))), kept)
        if term.kind is xla.DotOp:
            left, right = self._sides(term, *map(self._unpadded, term.operands, operands))
            return left.dot(right, term.summed, term.detail, term.dtype)
        if term.kind is xla.LookupOp:
            return self._lookup(term, *operands)
        axes = self._elementwise_axes(term, operands)
        aligned, shape = [operand.along(axes) for operand in operands], Shape(tuple(sizes(axes)), term.dtype)
        return Laid(builder.op(term.kind, aligned, shape, **dict(term.detail)), axes)

    def _lookup(self, term: Term, table: Laid, indices: Laid) -> Laid:
        axes = tuple(axis for axis in self._order if axis in term.axes)
        kept, picked = (tuple(axis for axis in axes if axis in x.axes) for x in (table, indices))
        fields = {"dim": len(kept), "dims": [*map(axes.index, kept)], "index_dims": [*map(axes.index, picked)]}
        operands = [table.along((*kept, term.detail)), indices.along(picked)]
        return Laid(self._builder.op(xla.LookupOp, operands, **fields), axes)

    def _elementwise_axes(self, term: Term, operands: list[Laid]) -> Axes:
        if all(axis in self._order for axis in term.axes):
            return tuple(axis for axis in self._order if axis in term.axes)
        widest_first = sorted(operands, key=lambda operand: -len(operand.axes))
        return tuple(dict.fromkeys(axis for operand in widest_first for axis in operand.axes))

    def _axes_of_scores(self, scores: Term) -> Axes:
        queries, keys = scores.operands
        batch = [axis for axis in keys.axes if axis in queries.axes and axis in scores.axes]
        rows, columns = (
            [axis for axis in x.axes if axis in scores.axes and axis not in batch] for x in scores.operands
        )
        rows.sort(key=lambda axis: axis.size)
        return (*batch, *columns, *rows) if self._turns else (*batch, *rows, *columns)

    def _unpadded(self, term: Term, x: Laid) -> Laid:
        """Turns an array that has one narrow head in each row, so that it can be stored without padding."""
        long = [axis for axis in x.axes if axis in (self.key, self.query) and axis.size >= LANES]
        if term.kind or len(long) != 1 or xla.shape_of(term.detail[0]).dims[-1] >= NARROW_LANES:
            return x
        order = (*(axis for axis in x.axes if axis not in long), *long)
        return Laid(x.along(order), order)

    def _sides(self, term: Term, first: Laid, second: Laid) -> tuple[Laid, Laid]:
        """Orders a dot's operands so that the scores need no transpose, and a narrow head fills the matrix unit."""
        if not term.operands[0].has_dot:
            free = [axis for axis in first.axes if axis not in second.axes]
            ascending = iter(sorted(free, key=lambda axis: axis.size))
            order = tuple(next(ascending) if axis in free else axis for axis in first.axes)
            queries = Laid(first.along(order), order)
            return (second, queries) if self._turns else (queries, second)
        lanes, width = first.axes[-1], max((axis.size for axis in second.axes if axis not in self._order), default=1)
        are_streamed = lanes in term.summed and (lanes is self.key or width >= LANES)
        return (first, second) if are_streamed else (second, first)


def queries_suit_the_lanes(queries: int, keys: int) -> bool:
    """Whether to put the queries on the lanes. No maximum or sum then crosses lanes, which is worth some padding."""
    crossings = _COST_OF_A_CROSSING * registers((queries, 1))
    return queries >= SUBLANES and registers((keys, queries)) <= registers((queries, keys)) + crossings


def _before_views(value: SSAValue) -> SSAValue:
    while isinstance(op := value.owner, xla.ShapingOp):
        value = op.operand
    return value
