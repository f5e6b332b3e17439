"""Elementwise functions of one tensor, told apart by what they compute.

Frameworks spell GELU in a dozen ways, one of them a polynomial of sixty ops. All of them give the same numbers.
"""

import math
from collections.abc import Iterator

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import xla
from ...reference.registry import evaluate
from ...support.shapes import Array
from .dataflow import is_uniform, origin, splat

MOST_OPS = 100
_MOST_STAGES = 4
"""Of functions applied one after another. `1 / (1 + exp(-x))` has four, and `x * f(x)` has one."""
_POINTS = np.array([-20, -6, -3, -2.25, -1.5, -1, -0.5, -0.125, 0, 0.125, 0.5, 1, 1.5, 2.25, 3, 6, 20, 96])
_CURVES = {
    "relu": np.maximum(_POINTS, 0),
    "gelu": np.array([x * (1 + math.erf(x / math.sqrt(2))) / 2 for x in _POINTS]),
    "silu": _POINTS / (1 + np.exp(-_POINTS)),
}
_GELU_APPROXIMATION = 1e-3
"""The tanh form is this close to the erf form."""
_LINEAR = (xla.AddOp, xla.SubtractOp, xla.NegateOp, xla.MultiplyOp, xla.DivideOp, xla.ConvertOp)

UNKNOWN, UNKNOWN_GELU = "unknown", "gelu with factors from outside"


class Functions:
    """A forest in which a value's parent is the nearest tensor that alone decides it, element by element."""

    def __init__(self) -> None:
        self._parents: dict[SSAValue, tuple[SSAValue | None, int]] = {}
        """With the depth."""
        self._names: dict[tuple[SSAValue, SSAValue], str | None] = {}
        self._samples: dict[tuple[SSAValue, SSAValue], Array | None] = {}

    def arguments(self, value: SSAValue) -> Iterator[SSAValue]:
        """The tensors that `value` is a function of, nearest first."""
        parent = self._place(origin(value))[0]
        for _ in range(_MOST_STAGES):
            if parent is None:
                return
            yield parent
            parent = self._parents[parent][0]

    def _place(self, value: SSAValue) -> tuple[SSAValue | None, int]:
        pending = [value]
        while value not in self._parents:
            sources = _varying_operands(pending[-1])
            if unplaced := [source for source in sources if source not in self._parents]:
                pending += unplaced
                continue
            parent = sources[0] if sources else None
            for source in sources[1:]:
                parent = self._meet(parent, source)
            self._parents[pending.pop()] = (parent, self._parents[parent][1] + 1 if parent else 0)
        return self._parents[value]

    def _meet(self, a: SSAValue | None, b: SSAValue | None) -> SSAValue | None:
        for _ in range(MOST_OPS):
            if a is None or b is None:
                break
            if a is b:
                return a
            (above_a, depth_a), (above_b, depth_b) = self._parents[a], self._parents[b]
            a, b = (above_a, b) if depth_a >= depth_b else (a, above_b)
        return None

    def ops(self, value: SSAValue, argument: SSAValue) -> list[xla.Op]:
        """Those that compute `value` from `argument`, but no more than `MOST_OPS` and one."""
        found: dict[xla.Op, None] = {}
        pending = [origin(value)]
        while pending and len(found) <= MOST_OPS:
            op = (top := pending.pop()).owner
            if top is not argument and isinstance(op, xla.Op) and op not in found:
                found[op] = None
                pending += _varying_operands(top)
        return list(found)

    def name(self, value: SSAValue, argument: SSAValue) -> str | None:
        """A key of `_CURVES`, `UNKNOWN_GELU` or `UNKNOWN`; None if the function is linear or too long."""
        key = (origin(value), argument)
        if key not in self._names:
            self._names[key] = self._recognise(*key)
        return self._names[key]

    def _recognise(self, value: SSAValue, argument: SSAValue) -> str | None:
        ops = self.ops(value, argument)
        if len(ops) > MOST_OPS or xla.shape_of(argument).kind != "f" or xla.shape_of(value).kind != "f":
            return None
        if all(isinstance(op, _LINEAR) for op in ops):
            return None
        samples = self._sample(value, argument)
        if samples is None:
            curved = {type(op) for op in ops if not isinstance(op, (*_LINEAR, xla.PowerOp))}
            gates = isinstance(ops[0], xla.MultiplyOp) and len(_varying_operands(value)) == 2
            return UNKNOWN_GELU if gates and curved in ({xla.TanhOp}, {xla.ErfOp}) else UNKNOWN
        rounding = 1e-2 if any(op.shape.kind == "f" and op.shape.dtype.itemsize < 4 for op in ops) else 1e-4
        for name, curve in _CURVES.items():
            allowed = rounding * (1 + np.abs(curve)) + _GELU_APPROXIMATION * (name == "gelu")
            if (np.abs(samples.astype(np.float64) - curve) <= allowed).all():
                return name
        return UNKNOWN

    def _sample(self, value: SSAValue, argument: SSAValue) -> Array | None:
        """The function at `_POINTS`; None if it has a factor that is known only at run time."""
        dtype, source = xla.shape_of(value).dtype, origin(value)
        if source is argument:
            return _POINTS.astype(dtype)
        if is_uniform(value) and not _varying_operands(source):
            return None if (number := splat(value)) is None else np.full(_POINTS.shape, number).astype(dtype)
        if (source, argument) not in self._samples:
            op = source.owner
            assert isinstance(op, xla.Op)
            operands = [samples for x in op.operands if (samples := self._sample(x, argument)) is not None]
            self._samples[source, argument] = evaluate(op, operands)[0] if len(operands) == len(op.operands) else None
        samples = self._samples[source, argument]
        return None if samples is None else samples.astype(dtype)


def _varying_operands(value: SSAValue) -> list[SSAValue]:
    op = value.owner
    if not isinstance(op, xla.ElementwiseOp):
        return []
    return [origin(operand) for operand in op.operands if not is_uniform(operand)]
