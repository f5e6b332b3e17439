from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.modules import entry_function
from ....dialects.tensor import Tensor
from ....support.shapes import F32, F64, U32, Shape
from .values import from_buffer
from .widened import keep_narrow

_LEAST_NORMAL, _GREATEST = 1023 - 126, 1023 + 127
"""The exponents of f32, as f64 writes them."""
_INFINITY, _NAN = 0x7F800000, 0x7FC00000


@dataclass(frozen=True)
class NarrowDoubles(ModulePass):
    """Keeps f64 work on the device where f32 or integers give the same values.

    Values that were widened to f64 are compared, moved and narrowed again in f32. An f64 scalar argument that is only
    converted to f32, as torch_xla passes Python's floats, is rounded with integers.
    """

    name = "xla-narrow-doubles"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        keep_narrow(entry_function(op))
        entry = entry_function(op).body.block
        for argument in (arg for arg in entry.args if xla.shape_of(arg) == Shape((), F64)):
            users = [use.operation for use in argument.uses]
            if users and entry.first_op and all(isinstance(x, xla.ConvertOp) and x.shape.dtype == F32 for x in users):
                builder = Builder(entry, entry.first_op, users[-1].location)
                narrow = _rounded(*from_buffer(Tensor(builder, argument)).parts)
                for user in users:
                    Rewriter.replace_op(user, [], [narrow.value])


def _rounded(low: Tensor, high: Tensor) -> Tensor:
    """The nearest f32 to the f64 of these words. Ties go to even."""
    exponent = high >> 20 & 0x7FF
    # The leading one, 30 bits of the fraction, and in the last of them whether any later one is set.
    digits = (high & 0xFFFFF) << 10 | low >> 22 | 1 << 30 | ((low & 0x3FFFFF) > 0).astype(U32)
    normal = exponent.maximum(_LEAST_NORMAL)
    dropped = (normal - exponent + 7).minimum(32)
    half = digits.builder.full(1, digits.shape) << dropped - 1
    finite = (digits + half - 1 + (digits >> dropped & 1) >> dropped) + (normal - _LEAST_NORMAL << 23)
    is_nan = exponent.eq(0x7FF) & (digits > 1 << 30)
    return (is_nan.select(_NAN, (exponent > _GREATEST).select(_INFINITY, finite)) | high & 1 << 31).bitcast(F32)
