"""Values that are made of constants and iotas alone, as arrays in which repeated dimensions have size 1."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, TypeGuard

import numpy as np
from xdsl.ir import BlockArgument, OpResult, SSAValue

from ..dialects import xla
from ..reference.registry import evaluate
from ..support.shapes import F32, I32, Array
from .index_maps import source_dims

MASKED = -9e3
"""A score at or below this is a mask. The mildest in use is -1e4, which bf16 rounds to -9984."""
_MOST_BYTES = 1 << 28
_DEEPEST = 24
_SAMPLED_ELEMENTS = 1 << 23


def source_of(value: SSAValue) -> SSAValue:
    """The same value where it is computed, seen through the operands and results of fusions."""
    if isinstance(value, BlockArgument) and isinstance(fusion := value.block.parent_op(), xla.FusionOp):
        return source_of(fusion.operands[value.index])
    if isinstance(value, OpResult) and isinstance(value.op, xla.FusionOp):
        return source_of(xla.yielded(value.op.body)[value.index])
    return value


def placed(array: Array, places: Sequence[int | None], rank: int) -> Array:
    """Makes dimension `d` dimension `places[d]` of `rank`. A dimension without a place must have size 1."""
    sizes, order = dict(zip(places, array.shape)), sorted(range(array.ndim), key=lambda d: places[d] or 0)
    return array.transpose(order).reshape([sizes.get(d, 1) for d in range(rank)])


def rearranged(op: xla.Op, array: Array) -> Array | None:
    """Applies an op that only moves elements to such an array, or returns None if it cannot."""
    if isinstance(op, xla.SliceOp):
        parts = zip(array.shape, op.starts, op.limits, op.strides)
        return array[tuple(slice(*part) if n > 1 else slice(None) for n, *part in parts)]
    return placed(array, places, op.shape.rank) if op.shape.size and (places := source_dims(op)) is not None else None


def _is_running_sum(op: object) -> TypeGuard[xla.ScanOp]:
    return isinstance(op, xla.ScanOp) and op.combiner is xla.AddOp and not op.reverse and op.shape.dtype in (F32, I32)


def _running_count(op: xla.ScanOp, array: Array) -> Array | None:
    """Sums whole numbers, as models do to number their tokens. Other sums would depend on their order."""
    array = np.broadcast_to(array, [op.shape.dims[d] if d == op.dim else n for d, n in enumerate(array.shape)])
    is_exact = (array % 1 == 0).all() and abs(array.astype(np.float64)).sum(op.dim).max(initial=0) < 1 << 24
    return array.cumsum(op.dim, array.dtype) if is_exact else None


class KnownValues:
    def __init__(self) -> None:
        self._recipes: dict[SSAValue, int | None] = {}
        self._numbers: dict[Hashable, int] = {}
        self._arrays: dict[int, Array | None] = {}
        """The arrays are cached by recipe, so that a mask which every layer repeats is computed once."""

    def array(self, value: SSAValue) -> Array | None:
        recipe = self.recipe(value := source_of(value))
        if recipe is None or not isinstance(op := value.owner, xla.Op):
            return None
        if recipe not in self._arrays:
            self._arrays[recipe] = self._computed(op)
        return self._arrays[recipe]

    def sample(self, value: SSAValue) -> Array | None:
        """Evenly spaced rows of a value that is known, but may be too large for `array`."""
        shape = xla.shape_of(value)
        if self.recipe(value) is None or shape.rank < 2 or not 0 < shape.dims[-1] <= _SAMPLED_ELEMENTS:
            return None
        # An odd count keeps the rows out of step with a mask's blocks.
        total, count = math.prod(shape.dims[:-1]), _SAMPLED_ELEMENTS // shape.dims[-1] | 1
        rows = ((np.arange(count)[:, None] + 0.5) * (total / count)).astype(np.int64)
        return self._elements(value, [*np.unravel_index(rows, shape.dims[:-1]), np.arange(shape.dims[-1])], {})

    def _elements(self, value: SSAValue, index: list[Array], done: dict[SSAValue, Array | None]) -> Array | None:
        """The elements at an index. `done` has the values that were already computed at that same index."""
        if (array := self.array(value := source_of(value))) is not None:
            return np.asarray(array[tuple(places if n > 1 else 0 for places, n in zip(index, array.shape))])
        op = value.owner
        if isinstance(op, xla.ElementwiseOp):
            if value not in done:
                operands = [x for each in op.operands if (x := self._elements(each, index, done)) is not None]
                are_known = len(operands) == len(op.operands)
                done[value] = evaluate(op, list(np.broadcast_arrays(*operands)))[0] if are_known else None
            return done[value]
        assert isinstance(op, xla.Op)
        if not ((nest := op.indexing()) and nest.is_affine):
            return None
        loops: dict[int, Any] = dict(enumerate(index))
        return self._elements(op.operands[0], [np.asarray(each.evaluate(loops)) for each in nest.maps[0]], {})

    def recipe(self, value: SSAValue, depth: int = _DEEPEST) -> int | None:
        """Returns a number that is equal for values that are computed alike, or None if the value is not known."""
        if (value := source_of(value)) not in self._recipes:
            op, recipe = value.owner, None
            kinds = (xla.ConstantOp, xla.IotaOp, xla.ElementwiseOp, xla.ShapingOp, xla.SliceOp)
            is_elided = isinstance(op, xla.ConstantOp) and op.literal.elided
            if depth and not is_elided and (isinstance(op, kinds) or _is_running_sum(op)):
                operands = tuple(self.recipe(operand, depth - 1) for operand in op.operands)
                if None not in operands:
                    key = op.name, frozenset(op.properties.items()), op.shape, operands
                    recipe = self._numbers.setdefault(key, len(self._numbers))
            self._recipes[value] = recipe
        return self._recipes[value]

    def _computed(self, op: xla.Op) -> Array | None:
        rank = op.shape.rank
        if isinstance(op, xla.ConstantOp):
            return op.literal.elements.reshape([1] * rank if op.literal.is_splat else op.shape.dims)
        if isinstance(op, xla.IotaOp):
            positions = np.arange(op.shape.dims[op.dim]).astype(op.shape.dtype)
            return positions.reshape([-1 if d == op.dim else 1 for d in range(rank)])
        operands = [array for operand in op.operands if (array := self.array(operand)) is not None]
        if len(operands) < len(op.operands):
            return None
        if _is_running_sum(op):
            return _running_count(op, operands[0])
        if not isinstance(op, xla.ElementwiseOp):
            return rearranged(op, operands[0])
        if math.prod(np.broadcast_shapes(*(x.shape for x in operands))) * op.shape.dtype.itemsize > _MOST_BYTES:
            return None
        return evaluate(op, list(np.broadcast_arrays(*operands)))[0]
