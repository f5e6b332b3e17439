"""Elementwise functions of one tensor, told apart by what they compute.

Frameworks spell GELU in a dozen ways, one of them a polynomial of sixty ops. All of them give the same numbers.
"""

import math
from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...dialects import xla
from ...reference.registry import evaluate
from ...support.shapes import Array
from .dataflow import is_uniform, origin, splat

_MOST_OPS = 100
_POINTS = np.array([-20, -6, -3, -2.25, -1.5, -1, -0.5, -0.125, 0, 0.125, 0.5, 1, 1.5, 2.25, 3, 6, 20, 96])
_CURVES = {
    "relu": np.maximum(_POINTS, 0),
    "gelu": np.array([x * (1 + math.erf(x / math.sqrt(2))) / 2 for x in _POINTS]),
    "silu": _POINTS / (1 + np.exp(-_POINTS)),
}
_GELU_APPROXIMATION = 1e-3
"""The tanh form is this close to the erf form."""
_FROM_MATH: dict[type[Operation], Callable[[float], float]] = {xla.ErfOp: math.erf, xla.ErfcOp: math.erfc}
"""The interpreter would import SciPy for these, which takes longer than all the matching."""
_LINEAR = {xla.AddOp, xla.SubtractOp, xla.NegateOp, xla.MultiplyOp, xla.DivideOp, xla.ConvertOp}

UNKNOWN, UNKNOWN_GELU = "unknown", "gelu with factors from outside"


class Functions:
    """Remembers what has been worked out about the elementwise ops of one program."""

    def __init__(self, program: Operation) -> None:
        self.program, self.name, self._samples = program, cache(self._name), cache(self._sample)

    @cached_property
    def arguments(self) -> dict[SSAValue, list[SSAValue]]:
        """Maps each elementwise result to the tensors that it is a function of, each by itself, nearest first."""
        found: dict[SSAValue, list[SSAValue]] = {}
        for op in self.program.walk():
            if paths := [[x, *found.get(x, ())] for x in _varying_operands(op)]:
                shared = set(paths[0]).intersection(*paths[1:])
                found[op.results[0]] = [x for x in paths[0][:_MOST_OPS] if x in shared]
        return found

    def ops(self, value: SSAValue, argument: SSAValue) -> list[xla.Op]:
        """The ops that compute `value` from `argument`. The search ends once there are too many."""
        found, pending = dict[xla.Op, None](), [value]
        while pending and len(found) <= _MOST_OPS:
            if (top := pending.pop()) is not argument and isinstance(op := top.owner, xla.Op) and op not in found:
                found[op] = None
                pending += _varying_operands(op)
        return list(found)

    def _name(self, value: SSAValue, argument: SSAValue) -> str | None:
        """A key of `_CURVES`, `UNKNOWN_GELU` or `UNKNOWN`. None if the function is linear or too long."""
        ops = self.ops(value, argument)
        curved = set(map(type, ops)) - _LINEAR
        if not curved or len(ops) > _MOST_OPS or xla.shape_of(argument).kind != "f" or xla.shape_of(value).kind != "f":
            return None
        if (samples := self._samples(value, argument)) is None:
            gates = isinstance(ops[0], xla.MultiplyOp) and len(_varying_operands(ops[0])) == 2
            return UNKNOWN_GELU if gates and curved - {xla.PowerOp} in ({xla.TanhOp}, {xla.ErfOp}) else UNKNOWN
        rounding = 1e-2 if any(op.shape.kind == "f" and op.shape.bits < 32 for op in ops) else 1e-4
        for name, curve in _CURVES.items():
            allowed = rounding * (1 + np.abs(curve)) + _GELU_APPROXIMATION * (name == "gelu")
            if (np.abs(samples.astype(np.float64) - curve) <= allowed).all():
                return name
        return UNKNOWN

    def _sample(self, value: SSAValue, argument: SSAValue) -> Array | None:
        """The function's values at `_POINTS`. None if it has a factor that is known only at run time."""
        dtype, op = xla.shape_of(value).dtype, origin(value).owner
        if origin(value) is argument:
            return _POINTS.astype(dtype)
        if not isinstance(op, xla.Op) or not _varying_operands(op):
            return None if (number := splat(value)) is None else np.full(_POINTS.shape, number).astype(dtype)
        operands = [samples for x in op.operands if (samples := self._samples(x, argument)) is not None]
        if len(operands) < len(op.operands):
            return None
        if function := _FROM_MATH.get(type(op)):
            return np.array([function(float(x)) for x in operands[0]]).astype(dtype)
        return evaluate(op, operands)[0].astype(dtype)


def _varying_operands(op: object) -> list[SSAValue]:
    return [origin(x) for x in op.operands if not is_uniform(x)] if isinstance(op, xla.ElementwiseOp) else []
