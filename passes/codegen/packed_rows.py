"""Elementwise ops on 16 rows of bf16 at once, while they are still packed.

A spot has 8 rows, so the op's result is unpacked for it. The spot of the other 8 then finds the same instruction, and
a store or a push of both needs no unpacking at all.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...dialects import xla
from ...support.shapes import BF16
from ...targets.chip import SUBLANES
from ...targets.instruction import Register
from .arrays import Spot
from .emitter import Emitter, Word
from .lanes import unpacking
from .pushes import as_bf16

if TYPE_CHECKING:
    from .body import Body

_ARITHMETIC = {
    xla.AddOp: "vadd.bf16",
    xla.SubtractOp: "vsub.bf16",
    xla.MultiplyOp: "vmul.bf16",
    xla.MaximumOp: "vmax.bf16",
    xla.MinimumOp: "vmin.bf16",
}


def on_packed_rows(body: "Body", op: xla.Op, spot: Spot, operands: Sequence[Word]) -> Register | None:
    """Computes the op on packed registers, or returns None if it is to be done in f32."""
    e = body.e
    is_arithmetic = type(op) in _ARITHMETIC and e.chip.vector_bf16 and body.kernel.authored
    if not (isinstance(op, xla.SelectOp) or is_arithmetic) or op.shape.dtype != BF16:
        return None
    part = next((unpack.operands[1] for word in operands[-2:] if (unpack := unpacking(e, word))), 0)
    if isinstance(op, xla.SelectOp):
        words = _selected(body, op, spot, operands, part)
    else:
        # Each result is rounded, as Mosaic's is. Our own kernels keep f32's precision instead.
        words = e.pure(_ARITHMETIC[type(op)], *(_holding(e, word, part) or as_bf16(e, [word]) for word in operands))
    return words and e.pure("vunpack.bf16", words, part)


def _holding(e: Emitter, word: Word, part: int) -> Register | None:
    """The packed register of which the word is this part, if there is one."""
    unpack = unpacking(e, word)
    is_held = unpack and (unpack.opcode.name, unpack.operands[1]) == ("vunpack.bf16", part)
    return unpack.operands[0] if unpack and is_held else None


def _selected(body: "Body", op: xla.SelectOp, spot: Spot, operands: Sequence[Word], part: int) -> Register | None:
    """Selects whole words, or clears halves of them, by a mask that many registers share. Any chip can do that."""
    e, (mask, *choices), spread = body.e, operands, op.operands[0].owner
    x, y = (as_bf16(e, [word]) if isinstance(word, int) else _holding(e, word, part) for word in choices)
    if not (x and y and isinstance(spread, xla.BroadcastOp)) or all(isinstance(word, int) for word in choices):
        return None
    varying = [d for d, size in zip(spread.dims, spread.shapes[0].dims) if size > 1]
    if spot.sublane is None or spot.sublane not in varying:
        return e.pure("vsel", mask, x, y)
    first, rows = spot.moved(spot.sublane, -part * SUBLANES), 2 * SUBLANES
    is_paired = spot.step == 1 and first.start[spot.sublane].is_multiple_of(rows)
    if spot.lane in varying or 0 not in choices or not is_paired or op.shape.dims[spot.sublane] % rows:
        return None
    masks = (body.evaluate(spread.result, first.moved(spot.sublane, n)) for n in (0, SUBLANES))
    bits = (e.pure("vsubi", 0, mask) if choices[1] == 0 else e.pure("vsubi", mask, 1) for mask in masks)
    return e.pure("vand", x if choices[1] == 0 else y, e.pure("vpack.b16", *bits))
