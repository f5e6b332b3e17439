"""Windows that hold more than a box needs: whole panels and words, or several boxes that nearly coincide."""

from collections.abc import Collection, Hashable

from xdsl.ir import SSAValue

from ...dialects import tpu, xla
from ...dialects.tpu import Box, Span
from ...support.shapes import round_up
from ...targets.chip import LANES, SUBLANES
from ...targets.layout import rows_per_word

_WHOLE_WORDS = 2 * SUBLANES
"""A window that does not start at a multiple of this many rows takes a strided copy."""


def contains(outer: Span, inner: Span) -> bool:
    offset = inner.start - outer.start
    if outer == inner or offset.terms or min(outer.step, inner.step) < 1:
        return outer == inner
    inside = 0 <= offset.constant <= (outer.size - 1) * outer.step - (inner.size - 1) * inner.step
    return inside and offset.constant % outer.step == inner.step % outer.step == 0


def _whole_words(array: SSAValue, box: Box) -> Box:
    """Widens a box whose rows split the words that they are packed in. DMA would take a copy for each row of a tile."""
    if len(box) < 2 or (span := box[-2]).size <= SUBLANES:
        return box
    packed = rows_per_word(xla.shape_of(array))
    is_split = span.step > 1 or span.start.constant % packed
    if not (is_split and 0 < span.step <= packed and span.start.varies_by_multiples_of(packed)):
        return box
    if tpu.layout_of(array).linear:
        return box
    shift = span.start.constant % (SUBLANES if span.start.varies_by_multiples_of(SUBLANES) else packed)
    return (*box[:-2], Span(span.start - shift, round_up(shift + (span.size - 1) * span.step + 1, packed)), box[-1])


def _whole_panels(array: SSAValue, box: Box) -> Box:
    """Widens a box that is shifted, strided or reversed along the lanes. The kernel then moves the lanes itself.

    DMA would pay for a whole row of lanes with each run that it moves."""
    if len(box) < 2 or (span := box[-1]).size == 1 or abs(span.step) >= LANES:
        return box
    reach = (span.size - 1) * span.step
    first = span.start + min(reach, 0)
    shift = first.constant % LANES if first.varies_by_multiples_of(LANES) else 0
    is_one_run = span.step == 1 and (not shift or shift + span.size <= LANES)
    if is_one_run or tpu.layout_of(array).linear:
        return box
    return (*box[:-1], Span(first - shift, shift + abs(reach) + 1))


def in_panels(array: SSAValue, box: Box) -> Box:
    """Gives the box that is fetched for this one."""
    return _whole_panels(array, _whole_words(array, box))


def covering(boxes: Collection[Box]) -> list[Box]:
    if len(boxes) < 2:
        return list(boxes)
    covers: list[Box] = []
    kin: dict[Hashable, list[int]] = {}
    """The places of the covers that lie a constant apart. Along the lanes they must start together."""
    for box in boxes:
        places = kin.setdefault((*[span.start for span in box[-1:]], *[span.start.terms for span in box]), [])
        for place in places:
            if joined := _joined(covers[place], box):
                covers[place] = joined
                break
        else:
            places.append(len(covers))
            covers.append(box)
    return covers


def _joined(first: Box, second: Box) -> Box | None:
    spans = []
    for d, (ours, theirs) in enumerate(zip(first, second)):
        if ours != theirs:
            offset = theirs.start.constant - ours.start.constant
            if (step := ours.step) != theirs.step or step < 1 or offset % step:
                return None
            low, high = min(offset // step, 0), max(offset // step + theirs.size, ours.size)
            if high - low > 1.5 * max(ours.size, theirs.size):
                return None
            if d == len(first) - 2 and ours.size > _WHOLE_WORDS and step == 1:
                low -= (ours.start.constant + low) % _WHOLE_WORDS
                high = low + round_up(high - low, _WHOLE_WORDS)
            ours = Span(ours.start + low * step, high - low, step)
        spans.append(ours)
    return tuple(spans)
