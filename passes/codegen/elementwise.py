"""Elementwise ops on registers.

A register holds a float as f32, an integer sign- or zero-extended, and a predicate as 0 or 1. Integer work on
operands that are all scalars stays on the scalar unit. `xla-expand-math` rewrites all other ops into these.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Block, SSAValue

from ...dialects import xla
from ...dialects.locations import error_at
from ...support.shapes import BF16, BOOL, U32, DType, bit_width, kind
from ...targets.instruction import Register, float_bits, wrap32
from ...targets.isa import INTEGER_OPS
from .arrays import extend
from .emitter import Emitter, Word

SIGN_BIT, MAGNITUDE_BITS = -(1 << 31), (1 << 31) - 1
_VECTOR_NAMES = {scalar: vector for scalar, vector, _ in INTEGER_OPS} | {"ssel": "vsel"}

# op: the instruction for (floats, signed integers, unsigned integers, predicates)
_DIRECT: dict[type[xla.Op], tuple[str | None, ...]] = {
    xla.AddOp: ("vadd", "sadd", "sadd", "sor"),
    xla.SubtractOp: ("vsub", "ssub", "ssub", None),
    xla.MultiplyOp: ("vmul", "smul", "smul", "sand"),
    xla.MaximumOp: ("vmax", "smax", "smaxu", "sor"),
    xla.MinimumOp: ("vmin", "smin", "sminu", "sand"),
    xla.AndOp: (None, "sand", "sand", "sand"),
    xla.OrOp: (None, "sor", "sor", "sor"),
    xla.XorOp: (None, "sxor", "sxor", "sxor"),
    xla.ShiftLeftOp: (None, "sshl", "sshl", None),
    xla.ShiftRightLogicalOp: (None, "sshr", "sshr", None),
    xla.ShiftRightArithmeticOp: (None, "ssar", "ssar", None),
    xla.DivideOp: (None, "sdiv", "sdivu", None),
    xla.RemainderOp: (None, "srem", "sremu", None),
    xla.PopcntOp: (None, "vpopcnt", "vpopcnt", None),
    xla.CountLeadingZerosOp: (None, "vclz", "vclz", None),
    xla.SelectOp: ("ssel",) * 4,
    xla.FloorOp: ("vfloor",),
    xla.CeilOp: ("vceil",),
    xla.RoundNearestEvenOp: ("vrint",),
    xla.ExponentialOp: ("vexp",),
    xla.Exp2Op: ("vexp2",),
    xla.LogOp: ("vlog",),
    xla.Log2Op: ("vlog2",),
    xla.TanhOp: ("vtanh",),
    xla.RsqrtOp: ("vrsqrt",),
    xla.ReciprocalOp: ("vrcp",),
}
_WRAPS = (xla.AddOp, xla.SubtractOp, xla.MultiplyOp, xla.ShiftLeftOp, xla.DivideOp)
"""These ops can overflow a narrow integer's range."""
_SEES_ROUNDING = (xla.CompareOp, xla.BitcastOp, xla.FloorOp, xla.CeilOp, xla.RoundNearestEvenOp)
"""These ops need bf16 operands rounded, as extra bits could flip their result. Others keep f32's precision."""


def immediate(element: Any) -> int:
    return float_bits(float(element)) if kind(element.dtype) == "f" else wrap32(int(element))


def splat_word(op: xla.ConstantOp) -> int:
    return immediate(op.literal.elements[0])


def integer(e: Emitter, name: str, *operands: Word) -> Register:
    """The scalar instruction, or its vector twin if an operand is a vector."""
    for operand in operands if name in _VECTOR_NAMES else ():
        if type(operand) is Register and operand.file == "v":
            return e.pure(_VECTOR_NAMES[name], *operands)
    return e.pure(name, *operands)


def round_to_bf16(e: Emitter, x: Word) -> Word:
    source = e.definitions.get(x) if isinstance(x, Register) else None
    if source and source.opcode.name == "vunpack.bf16":
        return x
    return e.pure("vunpack.bf16", e.pure("vpack.bf16", x, x), 0)


def _narrowed(e: Emitter, x: Word, dtype: DType) -> Word:
    return x if bit_width(dtype) == 32 else extend(e, x, dtype)


def _compare(e: Emitter, op: xla.CompareOp, x: Word, y: Word) -> Word:
    direction, dtype = op.direction.lower(), op.shapes[0].dtype
    if direction in ("gt", "ge"):
        direction, x, y = direction.replace("g", "l"), y, x
    if op.total_order:  # as integers, once the negative floats count downwards
        x, y = (integer(e, "sxor", z, integer(e, "sshr", integer(e, "ssar", z, 31), 1)) for z in (x, y))
    elif kind(dtype) == "f":
        return e.pure(f"v{direction}", x, y)
    return integer(e, f"s{direction}{'u' * (dtype == U32 and direction[0] == 'l')}", x, y)


def _convert(e: Emitter, op: xla.ConvertOp, x: Word) -> Word:
    source, target = op.shapes[0].dtype, op.shape.dtype
    if kind(target) == "f":
        x = x if kind(source) == "f" else e.pure("vutof" if source == U32 else "vitof", x)
        is_exact = op.may_stay_wide or op.shapes[0].bits <= 8
        return round_to_bf16(e, x) if target == BF16 and not is_exact else x
    if kind(source) != "f":
        return integer(e, "sne", x, 0) if target == BOOL else x if source == BOOL else _narrowed(e, x, target)
    x = round_to_bf16(e, x) if source == BF16 else x
    if target == BOOL:
        return e.pure("vne", x, 0)
    x = e.pure("vftou" if target == U32 else "vftoi", x)
    limits = np.iinfo(target)
    return x if bit_width(target) == 32 else e.pure("vmini", e.pure("vmaxi", x, int(limits.min)), int(limits.max))


def _bitcast(e: Emitter, op: xla.Op, x: Word) -> Word:
    return _narrowed(e, integer(e, "sshr", x, 16) if op.shapes[0].dtype == BF16 else x, op.shape.dtype)


def _negate(e: Emitter, op: xla.Op, x: Word) -> Word:
    if op.shape.kind == "f":
        return integer(e, "sxor", x, SIGN_BIT)
    return _narrowed(e, integer(e, "ssub", 0, x), op.shape.dtype)


def _abs(e: Emitter, op: xla.Op, x: Word) -> Word:
    return integer(e, "sand", x, MAGNITUDE_BITS) if op.shape.kind == "f" else integer(e, "smax", x, _negate(e, op, x))


def _not(e: Emitter, op: xla.Op, x: Word) -> Word:
    return integer(e, "sxor", x, immediate(~np.zeros((), op.shape.dtype)))


_COMPOSED: dict[type[xla.Op], Callable[..., Word]] = {
    xla.CompareOp: _compare,
    xla.ConvertOp: _convert,
    xla.BitcastOp: _bitcast,
    xla.NegateOp: _negate,
    xla.AbsOp: _abs,
    xla.NotOp: _not,
    xla.CopyOp: lambda _e, _op, x: x,
}


def is_native(op: xla.Op) -> bool:
    """Whether `lower_elementwise` can handle the op."""
    if type(op) in _COMPOSED:
        return True
    names, shape = _DIRECT.get(type(op), ()), op.shape
    if isinstance(op, xla.DivideOp | xla.RemainderOp) and (shape.dims or isinstance(op.parent_op(), xla.ReductionOp)):
        return False  # only the scalar unit divides
    needs_all_bits = isinstance(
        op, xla.ShiftRightLogicalOp | xla.ShiftRightArithmeticOp | xla.PopcntOp | xla.CountLeadingZerosOp
    )
    return any(names["fiub".index(shape.kind) :][:1]) and not (needs_all_bits and shape.bits < 32)


def lower_elementwise(e: Emitter, op: xla.Op, operands: Sequence[Word]) -> Word:
    return e.fact(_lowering, op)(e, *operands)


def _lowering(op: xla.Op) -> Callable[..., Word]:
    """Gives the function that emits the op, from the emitter and the operands."""
    if not is_native(op):
        note = "xla-expand-math rewrites those it can" if op.dialect_name() == "xla" else "the op needs a lowering"
        raise error_at(op, f"the device has no '{op.name}' on {op.shapes[0]}", note)
    shape, composed = op.shape, _COMPOSED.get(type(op))
    name = "" if composed else _DIRECT[type(op)]["fiub".index(shape.kind)] or ""
    must_round = isinstance(op, _SEES_ROUNDING) and op.shapes[0].dtype == BF16
    may_wrap, divides = shape.kind in "iu" and isinstance(op, _WRAPS), isinstance(op, xla.DivideOp | xla.RemainderOp)

    def emit(e: Emitter, *operands: Word) -> Word:
        # Rounding changes neither a sign nor a NaN.
        if must_round and not (isinstance(op, xla.CompareOp) and (operands[0] == operands[1] or 0 in operands)):
            operands = tuple(round_to_bf16(e, x) if isinstance(x, Register) else x for x in operands)
        if composed:
            return composed(e, op, *operands)
        result = integer(e, name, *(map(e.scalar, operands) if divides else operands))
        return _narrowed(e, result, shape.dtype) if may_wrap else result

    return emit


def lower_region(e: Emitter, block: Block, arguments: Sequence[Word]) -> list[Word]:
    """Applies a scalar function to whole registers."""
    words = [*arguments]
    steps, results = e.fact(_numbered, block)
    for op, operands in steps:
        if isinstance(op, xla.ConstantOp):
            words.append(e.fact(splat_word, op))
        elif isinstance(op, xla.ShapingOp):
            words.append(words[operands[0]])
        else:
            words.append(lower_elementwise(e, op, [words[n] for n in operands]))
    return [words[n] for n in results]


def _numbered(block: Block) -> tuple[list[tuple[xla.Op, list[int]]], list[int]]:
    """Numbers a scalar function's values in order, and gives each op's operands and the results by their numbers."""
    numbers: dict[SSAValue, int] = {arg: number for number, arg in enumerate(block.args)}
    steps = []
    for op in list(block.ops)[:-1]:
        if not (isinstance(op, xla.Op) and op.shape.size == 1 and all(operand in numbers for operand in op.operands)):
            raise error_at(op, "a scalar function may use only scalars of its own")
        steps.append((op, [numbers[operand] for operand in op.operands]))
        numbers[op.result] = len(numbers)
    return steps, [numbers[value] for value in xla.yielded(block)]
