"""Works on every k-th element of a row where it lies, as for RoPE on neighbouring pairs.

Taking the lanes apart and interleaving them again would move every element twice. Instead whole rows are rotated,
all lanes compute, and a select keeps those that matter."""

from xdsl.ir import SSAValue

from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.rules import operands_of, splat_value
from ....dialects.tensor import Tensor
from ....targets.chip import SUBLANES
from .broadcasts import narrowed, varying_dims
from .table import RULES, recomputed

MOST_WAYS = 4
MOST_OPS = 32


class _Spread:
    """Gives a value in rows of `dims`, with its elements at every `ways`-th place from `place`."""

    def __init__(self, dims: tuple[int, ...], ways: int, place: int) -> None:
        self.dims, self.ways, self.place = dims, ways, place
        self.narrow = (*dims[:-1], dims[-1] // ways)
        self.known: dict[SSAValue, Tensor | None] = {}
        self.found_a_row = False

    def of(self, x: Tensor) -> Tensor | None:
        if x.value not in self.known:
            fits = x.dims in (self.narrow, (*self.narrow, 1)) and len(self.known) < MOST_OPS
            self.known[x.value] = None
            self.known[x.value] = self._made(x) if fits else None
        return self.known[x.value]

    def _made(self, x: Tensor) -> Tensor | None:
        op, last = x.value.owner, len(self.dims) - 1
        if (along := varying_dims(x)) is not None:
            kept = sorted({*along, last})
            if last not in along:
                return narrowed(x, kept[:-1]).broadcast(self.dims, kept[:-1])
            if SUBLANES * (small := narrowed(x, kept)).shape.size > x.shape.size:
                return None
            repeated = small.broadcast((*small.dims, self.ways), range(small.rank))
            return repeated.reshape(self.dims[d] for d in kept).broadcast(self.dims, kept)
        if isinstance(op, xla.ReshapeOp):
            return self.of(operands_of(x)[0])
        if isinstance(op, xla.SliceOp):
            return self._rotated(op, operands_of(x)[0])
        if isinstance(op, xla.ElementwiseOp):
            operands = [spread for operand in operands_of(x) if (spread := self.of(operand)) is not None]
            return recomputed(op, operands) if len(operands) == len(op.operands) else None
        return None

    def _rotated(self, op: xla.SliceOp, source: Tensor) -> Tensor | None:
        phase, last = op.starts[-1] % self.ways, len(self.dims) - 1
        if source.dims == (*self.narrow, self.ways) and isinstance(source.value.owner, xla.ReshapeOp):
            source = operands_of(source)[0]
        elif op.strides[-1] == self.ways and (end := op.starts[-1] - phase + self.dims[-1]) <= source.dims[-1]:
            source = source.slice([*op.starts[:-1], end - self.dims[-1]], [*op.limits[:-1], end], [*op.strides[:-1], 1])
        else:
            return None
        if source.dims != self.dims:
            return None
        self.found_a_row = True
        if not (cut := (phase - self.place) % self.dims[-1]):
            return source
        return source.builder.concatenate(
            [source.slice_in(last, cut, self.dims[-1]), source.slice_in(last, 0, cut)], last
        )


def _interleaved(parts: dict[int, Tensor], ways: int, dims: tuple[int, ...], rest: Tensor | None) -> Tensor | None:
    """Interleaves the `parts` at their places, with `rest` at all the others."""
    spreads = [_Spread(dims, ways, place) for place in parts]
    rows = [row for spread, part in zip(spreads, parts.values()) if (row := spread.of(part)) is not None]
    if len(rows) < len(parts) or not any(spread.found_a_row for spread in spreads):
        return None
    places = rows[0].builder.iota(dims[-1:], 0) & (ways - 1)
    for place, row in zip(parts, rows):
        rest = row if rest is None else places.eq(place).broadcast(dims).select(row, rest)
    return rest


@RULES.on(xla.ReshapeOp)
def _stacked(op: xla.ReshapeOp, _: Builder, x: Tensor) -> Tensor | None:
    stack = x.value.owner
    if not isinstance(stack, xla.ConcatenateOp) or stack.dim != x.rank - 1 or x.rank < 2 or not x.shape.size:
        return None
    *outer, length, ways = x.dims
    if ways not in (2, MOST_WAYS) or len(stack.operands) != ways or op.shape.dims != (*outer, length * ways):
        return None
    return _interleaved(dict(enumerate(operands_of(x))), ways, op.shape.dims, None)


@RULES.on(xla.PadOp)
def _dilated(op: xla.PadOp, builder: Builder, x: Tensor, fill: Tensor) -> Tensor | None:
    """Rewrites interior padding, which is the gradient of a strided slice."""
    if not x.rank or not x.shape.size or (number := splat_value(fill)) is None:
        return None
    ways, place = op.interior[-1] + 1, op.low[-1]
    only_rows = not any(op.low[:-1] + op.high[:-1] + op.interior[:-1])
    if ways not in (2, MOST_WAYS) or not (only_rows and 0 <= place < ways and op.shape.dims[-1] == x.dims[-1] * ways):
        return None
    return _interleaved({place: x}, ways, op.shape.dims, builder.full(number, op.shape))
