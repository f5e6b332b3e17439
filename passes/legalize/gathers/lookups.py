"""Picks by `xla.lookup`, in the forms that keep its tables short and its registers full."""

import math

import numpy as np

from ....support.shapes import I32, ceil_div, round_up
from ....targets.chip import LANES, ROW_BYTES, SUBLANES
from .picks import Indices, Labelled, Method, Pick, compressed, looked_up

_OUTER, _INNER = 1 << 17, -1 << 17
"""Labels for the two parts of a dimension that is split for a while."""
_LONGEST_BLOCK = 1024
_SHARE_OF_VMEM = 0.6
"""A table may take this much of VMEM."""


def _fits(table: Labelled, pick: Pick, vmem_bytes: int) -> bool:
    """Whether the table's least block fits twice, for the next window or for a copy in another layout."""
    entries = table.size(pick.label)
    is_one_window = table.tensor.rank == 2 and table.labels[0] == pick.label and table.tensor.dims[1] <= LANES
    entry_bytes = ROW_BYTES if table.tensor.rank > 1 or not pick.indices.sizes else 4 * SUBLANES
    return entries * entry_bytes * (1 if is_one_window else 2) <= _SHARE_OF_VMEM * vmem_bytes


def _padded(x: Labelled, label: int, size: int) -> Labelled:
    more = [(size - n) * (d == label) for d, n in zip(x.labels, x.tensor.dims)]
    return x._replace(tensor=x.tensor.pad(0, [0] * len(more), more))


def _in_panels(x: Labelled, label: int, outer: int, inner: int) -> Labelled:
    size = x.size(label)
    return _padded(x, label, round_up(size, LANES)).regrouped((label,), {outer: ceil_div(size, LANES), inner: LANES})


def _trimmed(table: Labelled, pick: Pick) -> tuple[Labelled, Pick]:
    """Drops the panels of the table that known indices never reach."""
    if (known := pick.indices.known) is None:
        return table, pick
    first, end = int(known.min()) // LANES * LANES, min(round_up(int(known.max()) + 1, LANES), table.size(pick.label))
    part = table.tensor.slice_in(table.labels.index(pick.label), first, end)
    indices = (
        Indices(pick.indices.sizes, lambda: pick.indices.build() - first, known - first) if first else pick.indices
    )
    return table._replace(tensor=part), pick._replace(indices=indices)


def _with_full_registers(method: Method, table: Labelled, pick: Pick) -> Labelled | None:
    """Folds a long vector of indices into rows, as it would use only one sublane in eight."""
    sizes = pick.indices.sizes
    if table.tensor.rank > 1 or len(sizes) != 1 or math.prod(sizes.values()) < SUBLANES * LANES:
        return method(table, pick)
    ((label, size),) = sizes.items()
    folded = _in_panels(pick.indices.labelled(), label, _OUTER, label)
    found = method(
        table, Pick(pick.label, Indices(dict(zip(folded.labels, folded.tensor.dims)), lambda: folded.tensor))
    )
    return found and Labelled(found.tensor.reshape([found.tensor.shape.size]).slice_in(0, 0, size), (label,))


def by_lookup(table: Labelled, pick: Pick, vmem_bytes: int) -> Labelled | None:
    table, pick = _trimmed(table, pick)
    return _with_full_registers(looked_up, table, pick) if _fits(table, pick, vmem_bytes) else None


def by_panel_and_lane(table: Labelled, pick: Pick, vmem_bytes: int) -> Labelled | None:
    """Loads the panel of a long table that each index lies in, and then picks the lane."""
    has_wide_rows = table.labels[-1] != pick.label and table.tensor.dims[-1] >= LANES
    if table.size(pick.label) <= SUBLANES * LANES or has_wide_rows or not pick.indices.sizes:
        return None

    def in_two_steps(table: Labelled, pick: Pick) -> Labelled | None:
        table = table.ordered(sorted(table.labels, key=lambda label: label == pick.label))
        panels, sizes, index = (
            _in_panels(table, pick.label, pick.label, _INNER),
            pick.indices.sizes,
            pick.indices.build(),
        )
        to_panel = Pick(pick.label, Indices(sizes, lambda: index >> LANES.bit_length() - 1))
        if not _fits(panels, to_panel, vmem_bytes):
            return None
        return looked_up(looked_up(panels, to_panel), Pick(_INNER, Indices(sizes, lambda: index & LANES - 1)))

    return _with_full_registers(in_two_steps, table, pick)


def by_lookup_in_blocks(table: Labelled, pick: Pick) -> Labelled | None:
    """Serves known indices that stay near their own place, as in upsampling: each block needs only its part."""
    known, entries = pick.indices.known, table.size(pick.label)
    if known is None or known.ndim != 1 or pick.indices.sizes.keys() & table.labels:
        return None
    for block in range(LANES, _LONGEST_BLOCK + 1, LANES):
        blocks = len(known) // block
        if blocks < 2 or len(known) % block or entries % (blocks * LANES):
            continue
        part = entries // blocks
        local = compressed(known.reshape(blocks, block) - part * np.arange(blocks)[:, None])
        if local.min() >= 0 and local.max() < part <= _LONGEST_BLOCK and local.shape[1] > 1:
            (label,), builder = pick.indices.sizes, table.tensor.builder
            sizes = ({_OUTER: blocks} if len(local) > 1 else {}) | {label: block}
            indices = Indices(sizes, lambda: builder.constant(local.reshape(tuple(sizes.values())), I32))  # noqa: B023
            split = table.regrouped((pick.label,), {_OUTER: blocks, pick.label: part})
            return looked_up(split, Pick(pick.label, indices)).regrouped((_OUTER, label), {label: len(known)})
    return None
