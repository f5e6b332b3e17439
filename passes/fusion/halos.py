"""Boxes of one array that nearly coincide, as a stencil's taps do, are fetched as one."""

from collections.abc import Iterable

from ...dialects.tpu import Box, Span
from ...support.shapes import round_up
from ...targets.chip import SUBLANES

_WHOLE_WORDS = 2 * SUBLANES
"""Rows. A window that starts between them takes a strided copy."""


def contains(outer: Span, inner: Span) -> bool:
    offset = inner.start - outer.start
    inside = not offset.terms and 0 <= offset.constant <= outer.size - inner.size
    return outer == inner or (inside and outer.step == inner.step == 1)


def covering(boxes: Iterable[Box]) -> list[Box]:
    covers: list[Box] = []
    for box in boxes:
        place, joined = next(((n, both) for n, cover in enumerate(covers) if (both := _joined(cover, box))), (0, None))
        if joined:
            covers[place] = joined
        else:
            covers.append(box)
    return covers


def _joined(first: Box, second: Box) -> Box | None:
    """Never along the lanes, where taking the parts out again would cost more than fetching twice."""
    if first[-1:] != second[-1:]:
        return None
    spans = []
    for d, (ours, theirs) in enumerate(zip(first, second)):
        offset = theirs.start - ours.start
        if ours != theirs:
            low, high = min(offset.constant, 0), max(offset.constant + theirs.size, ours.size)
            if offset.terms or (ours.step, theirs.step) != (1, 1) or high - low > 1.5 * max(ours.size, theirs.size):
                return None
            if d == len(first) - 2 and ours.size > _WHOLE_WORDS:
                low -= (ours.start.constant + low) % _WHOLE_WORDS
                high = low + round_up(high - low, _WHOLE_WORDS)
            ours = Span(ours.start + low, high - low)
        spans.append(ours)
    return tuple(spans)
