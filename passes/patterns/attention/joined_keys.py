"""Takes a softmax over concatenated scores apart, as when a sink or a cache's scores are joined to the keys' own."""

from collections.abc import Iterable
from functools import reduce
from itertools import accumulate, pairwise

from xdsl.ir import Operation, SSAValue

from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.rules import erase_unused
from ....dialects.tensor import Tensor
from .region import followers, has_softmax


def separate_joined_keys(first: xla.DotOp) -> None:
    """Splits the ops after a concatenation of the dot's scores, if only sums along it and its parts are wanted."""
    users = [use.operation for op in followers(first) or () for use in op.result.uses]
    for joined in dict.fromkeys(op for op in users if isinstance(op, xla.ConcatenateOp) and op.parent is first.parent):
        if (ops := followers(joined)) and has_softmax(ops):
            _Parts(joined, ops).replace()


class _Parts:
    def __init__(self, joined: xla.ConcatenateOp, ops: set[xla.Op]) -> None:
        self.joined, self.dim, self.ops = joined, joined.dim, ops
        self.spans = list(pairwise(accumulate((shape.dims[self.dim] for shape in joined.shapes), initial=0)))
        self._made: dict[tuple[SSAValue, int], SSAValue] = {}

    def replace(self) -> None:
        ends = {use.operation for op in self.ops for use in op.result.uses} - self.ops
        if any(isinstance(op, xla.ShapingOp) for op in self.ops) or not all(map(self._takes_parts, ends)):
            return
        op, old = self.joined, list[SSAValue]()
        while ends and (op := op.next_op):
            if op in ends and isinstance(op, xla.Op):
                ends.remove(op)
                op.result.replace_all_uses_with(self._from_parts(op, Builder.at(op)).value)
                old.append(op.result)
        erase_unused(old)

    def _takes_parts(self, op: Operation) -> bool:
        if op.parent is not self.joined.parent:
            return False
        if isinstance(op, xla.SliceOp):
            return (op.starts[self.dim], op.limits[self.dim]) in self.spans and op.strides[self.dim] == 1
        return isinstance(op, xla.ReduceOp) and op.dims == (self.dim,) and op.combiner in (xla.AddOp, xla.MaximumOp)

    def _from_parts(self, op: xla.Op, builder: Builder) -> Tensor:
        dim = self.dim
        if isinstance(op, xla.SliceOp):
            part = self._part(op.operand, self.spans.index((op.starts[dim], op.limits[dim])), builder)
            return part.slice(_with(op.starts, dim, 0), _with(op.limits, dim, part.dims[dim]), op.strides)
        assert isinstance(op, xla.ReduceOp)
        parts, combiner = (
            [self._part(op.inputs[0], n, builder) for n in range(len(self.spans))],
            op.combiner or xla.AddOp,
        )
        longest = max(parts, key=lambda part: part.dims[dim])
        others = (x.reduce(combiner, dim) if x.dims[dim] != 1 else x.at(0, dim) for x in parts if x is not longest)
        (total,) = builder.rebuild(op, [longest, Tensor(builder, op.inits[0])])
        return reduce(lambda x, y: builder.op(combiner, [x, y]), others, total)

    def _part(self, value: SSAValue, number: int, builder: Builder) -> Tensor:
        if (value, number) not in self._made:
            self._made[value, number] = self._new_part(value, number, builder).value
        return Tensor(builder, self._made[value, number])

    def _new_part(self, value: SSAValue, number: int, builder: Builder) -> Tensor:
        op, dim, (start, end) = value.owner, self.dim, self.spans[number]
        shape = xla.shape_of(value)
        shape = shape.with_dims(_with(shape.dims, dim, end - start))
        if op is self.joined:
            return Tensor(builder, self.joined.operands[number])
        if isinstance(op, xla.ElementwiseOp):
            return builder.rebuild(op, [self._part(x, number, builder) for x in op.operands], [shape])[0]
        if xla.is_splat(op):
            return builder.full(op.literal.elements[0], shape)
        if isinstance(op, xla.BroadcastOp) and all(n == 1 for d, n in zip(op.dims, op.shapes[0].dims) if d == dim):
            return Tensor(builder, op.operand).broadcast(shape.dims, op.dims)
        if isinstance(op, xla.PadOp) and (own := self._padded_span(op)) in self.spans:
            operand, fill = builder.wrap(op.operands)
            return operand if own == (start, end) else fill.broadcast(shape.dims)
        return Tensor(builder, value).slice_in(dim, start, end)

    def _padded_span(self, op: xla.PadOp) -> tuple[int, int] | None:
        """Where a pad puts its operand, if it pads only along the keys, as the gradient of a slice does."""
        if any((*_with(op.low, self.dim, 0), *_with(op.high, self.dim, 0), *op.interior)):
            return None
        return op.low[self.dim], op.low[self.dim] + op.shapes[0].dims[self.dim]


def _with(entries: Iterable[int], dim: int, entry: int) -> list[int]:
    return [entry if d == dim else n for d, n in enumerate(entries)]
