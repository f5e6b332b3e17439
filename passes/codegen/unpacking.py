"""Reads integers of less than a byte from packed words.

Eight such rows lie in one row of words. A load repeats that row in all sublanes, and each sublane shifts its own
field into place.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from xdsl.ir import SSAValue

from ...dialects import xla
from ...support.affine import Affine
from ...support.packing import per_byte
from ...support.shapes import U32, bit_width, ceil_div
from ...targets.chip import SUBLANES
from .arrays import Spot, VmemArray
from .elementwise import integer
from .emitter import Word
from .lanes import clamped, from_panels
from .relabelling import by_way_of, relabelled

if TYPE_CHECKING:
    from .body import Body

_BYTES_PER_WORD = 4


def unpack(body: "Body", op: xla.UnpackOp, spot: Spot) -> Word:
    e, row, bits = body.e, op.row, bit_width(op.source_type)
    first, rows = spot.start[row], op.shapes[0].dims[row]
    if spot.lane == row or (spot.sublane == row and not (spot.step == 1 and first.is_multiple_of(SUBLANES))):
        return by_way_of(body, op, spot, row, row + 1)
    if not spot.is_aligned:
        return from_panels(e, spot, op.shape.dims, partial(body.evaluate, op.result))
    if spot.sublane == row:
        word, place = e.divmod(first, 32 // bits)
        words = _word_row(body, op.operand, spot, clamped(e, word, ceil_div(rows, _BYTES_PER_WORD) - 1))
        above = e.pure("vsubi", e.word(place * -bits + 32 - bits), e.pure("vmuli", e.pure("vrowid"), bits))
    else:
        byte, place = e.divmod(first, per_byte(op.source_type))
        words = body.evaluate(op.operand, spot.at(row, byte).within(op.shapes[0].dims))
        above = e.word(place * -bits + 32 - bits)
    return integer(e, "ssar" if op.shape.kind == "i" else "sshr", integer(e, "sshl", words, above), 32 - bits)


def _word_row(body: "Body", value: SSAValue, spot: Spot, word: Affine) -> Word:
    """Loads one row of the words that hold `value`. The spot has the rows on its sublanes."""
    array, spot = _in_words(body, value, spot) or _in_words_of_a_copy(body, value, spot)
    assert array.row is not None
    words = replace(array, shape=array.shape.with_dtype(U32), packed=1)
    return words.load(body.e, spot.at(array.row, word)._replace(sublane=None))


def _in_words(body: "Body", value: SSAValue, spot: Spot) -> tuple[VmemArray, Spot] | None:
    """Finds the packed array that the value is, perhaps under other names for its dimensions."""
    while not body.holds(value):
        if not isinstance(op := value.owner, xla.ShapingOp) or (inner := relabelled(body.e, op, spot)) is None:
            return None
        value, spot = op.operand, inner
    fitting = (x for x in body.arrays[value] if (x.packed, x.row, x.lane) == (_BYTES_PER_WORD, spot.sublane, spot.lane))
    return next(((array, spot) for array in fitting), None)


def _in_words_of_a_copy(body: "Body", value: SSAValue, spot: Spot) -> tuple[VmemArray, Spot]:
    key = value, f"packed along {spot.sublane} and {spot.lane}"
    if not body.holds(key):
        with body.stage(value, lasting=True):
            array = body.arena.allocate(xla.shape_of(value), spot.lane, spot.sublane, packed=_BYTES_PER_WORD)
            body.fill(array, partial(body.evaluate, value), body.stages.work(value))
            body.keep(key, array)
    return body.arrays[key][0], spot
