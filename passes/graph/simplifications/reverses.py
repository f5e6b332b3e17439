"""Cancels reverses, such as those around the cumulative sum in the gradient of another."""

from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.rules import operands_of
from ....dialects.tensor import Tensor, identity
from .table import RULES


@RULES.on(xla.ReverseOp)
def _merge_reverses(op: xla.ReverseOp, _: Builder, x: Tensor) -> Tensor | None:
    inner = x.value.owner
    return operands_of(x)[0].reverse(sorted({*op.dims} ^ {*inner.dims})) if isinstance(inner, xla.ReverseOp) else None


@RULES.on(xla.ReverseOp)
def _mirror_window(op: xla.ReverseOp, builder: Builder, x: Tensor) -> Tensor | None:
    """A window between two reverses is the mirrored window, if its function commutes."""
    window = x.value.owner
    if not (isinstance(window, xla.ReduceWindowOp) and x.value.has_one_use() and set(window.strides) == {1}):
        return None
    source, *inits = operands_of(x)
    if not isinstance(source.value.owner, xla.ReverseOp) or identity(window.combiner, x.dtype) is None:
        return None
    low, high = zip(*(ends[::-1] if d in op.dims else ends for d, ends in enumerate(zip(window.low, window.high))))
    return builder.rebuild(window, [source.reverse(op.dims), *inits], low=low, high=high)[0]
