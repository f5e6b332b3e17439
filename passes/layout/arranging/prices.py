"""What it costs to store and to compute a value with given dimensions, before fusion has said which are stored."""

import math
from functools import lru_cache

from ....analysis.vmem import padded_rows, registers
from ....cost import rates
from ....dialects import tpu
from ....support.affine import Affine
from ....support.shapes import Shape, ceil_div
from ....targets.chip import LANES, SUBLANES, Chip
from ....targets.layout import Layout, rows_per_word

_LEAST_CHANCE_IN_HBM = 0.15
"""Even a small temporary may find no room in VMEM, and its loads and stores take time too."""


@lru_cache(1 << 14)
def registers_of(shape: Shape) -> float:
    """Counts the registers that a sweep over the value takes. Rows that share words must stay on the sublanes."""
    dims = tuple(n for n in shape.dims if n > 1)
    if len(dims) < 2:
        return math.ceil(shape.size / (SUBLANES * LANES))
    if (packed := rows_per_word(shape)) == 1 and dims[-2] < SUBLANES:
        return registers(dims)
    rows = padded_rows(shape.with_dims(dims), packed)
    return math.prod(dims[:-2]) * ceil_div(rows, SUBLANES) * ceil_div(dims[-1], LANES)


def streaming(shape: Shape, chip: Chip) -> float:
    return rates.hbm(chip, Layout.of(shape).bytes)


def storing(shape: Shape, target: tpu.Target) -> float:
    """Prices writing a temporary and reading it back. Cores do not share VMEM, so with several it goes to HBM."""
    chance = 2 * Layout.of(shape).bytes / target.vmem_bytes if target.cores == 1 else 1
    return 2 * streaming(shape, target.chip) * min(max(chance, _LEAST_CHANCE_IN_HBM), 1)


def across_rows(shape: Shape, chip: Chip) -> float:
    """Prices gathering each register from rows that do not lie together. Packed rows are first taken apart."""
    return registers_of(shape) * (rates.vector(chip, 2) if rows_per_word(shape) > 1 else 0.5 / chip.load_slots)


def displaced(shape: Shape, rows: Affine | None, lanes: Affine | None, chip: Chip) -> float:
    """Prices reading a value at these indices along its last two dimensions. None is an index that moves nothing."""
    cycles = 0.0
    if rows is not None and not _stays_aligned(rows, SUBLANES * rows_per_word(shape)):
        cycles += 4 * across_rows(shape, chip)
        if rows_per_word(shape) > 1 and any(factor < 0 for _, factor in rows.terms):  # DMA fetches each word again
            cycles += streaming(shape, chip)
    if lanes is not None and not _stays_aligned(lanes, LANES):
        is_dense = all(abs(factor) == 1 for _, factor in lanes.terms)
        cycles += rates.transposing(chip, registers_of(shape) * (1 if is_dense else 4))
    return cycles


def _stays_aligned(index: Affine, unit: int) -> bool:
    return index.constant % unit == 0 and [(loop >= 0, factor) for loop, factor in index.terms] == [(True, 1)]
