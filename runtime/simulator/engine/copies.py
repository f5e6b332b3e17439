"""DMA: when a copy ends, and which memory it has in flight until then."""

import math
from typing import Any

from ....support.shapes import Array
from . import (
    BYTES_TO_HOST, CMEM, CONTINUE, COPIES, DETAIL, DMAS, FROM_DATA, GRANULE, GUESSED, HBM, HBM_BYTES, HOST, ISSUED,
    LOGGED, OUT_OF_BOUNDS, OVERSIZED, PCIE_BYTES, READ_IN_FLIGHT, REGISTERS, SMEM, STAMP_BITS, STILL, TICKS, TO_HOST,
    WRITE_IN_FLIGHT, Machine, Timing,
)  # fmt: skip
from .laps import probed_write

_ALWAYS_ALLOWED_BYTES = 1 << 32
"""Runs that overlap can add up to more than any memory holds. Nothing could interrupt the walk through so many."""


def record(m: Machine, core: int, track: int, start: int, end: int, what: int, size: int) -> None:
    if len(m.log) and (end > start or size):
        row = m.log[m.counters[LOGGED]]
        row[0], row[1], row[2], row[3], row[4], row[5] = core, track, start, end, what, size
        m.counters[LOGGED] += 1


def in_flight(waited: Array, stamp: Any) -> bool:
    return stamp > waited[stamp & (1 << STAMP_BITS) - 1]


def _walk(m: Machine, core: int, space: int, side: int, stamp: int, alone: bool) -> tuple[int, int]:
    """Visits one side of the current DMA. Gives a trap or CONTINUE, and the granules that it pays for.

    Runs that follow each other inside one granule pay for it once. If the copy must be `alone`, no other may be on its
    way to a granule that it covers whole.
    """
    x, waited = m.arguments, m.dma_waited
    start, run, inner, stride = x[side], x[3], x[4], x[5 + side]
    low = high = start
    for dim in range(4, 13, 3):
        if low >= 0 and high <= m.sizes[space]:  # beyond that the sums could overflow
            reach = (x[dim] - 1) * x[dim + 1 + side]
            low, high = low + min(reach, 0), high + max(reach, 0)
    if low < 0 or high > m.sizes[space] - run:
        m.counters[DETAIL] = low if low < 0 else max(high, high + run - 1)
        return OUT_OF_BOUNDS, 0
    if run * inner > max(m.sizes[HBM], m.sizes[HOST], _ALWAYS_ALLOWED_BYTES) // (x[7] * x[10]):
        return OVERSIZED, 0
    if abs(stride) < GRANULE and run <= abs(stride):
        alone = alone and run == abs(stride)
        start, run, inner = start + min((inner - 1) * stride, 0), run + (inner - 1) * abs(stride), 1
    base, granules = m.first_granule[core, space], 0
    if base < 0 and (stride | x[8 + side] | x[11 + side]) % GRANULE == 0:  # then all runs are alike
        return CONTINUE, ((start + run - 1) // GRANULE + 1 - start // GRANULE) * inner * x[7] * x[10]
    written_by, read_by = m.written_by, m.read_by
    for k in range(x[10]):
        for j in range(x[7]):
            for i in range(inner):
                at = start + k * x[11 + side] + j * x[8 + side] + i * stride
                first, end = at // GRANULE, (at + run - 1) // GRANULE + 1
                granules += end - first
                for granule in range(base + first, base + (end if base >= 0 else first)):
                    reader, writer = read_by[granule], written_by[granule]
                    if side == 0 and in_flight(waited, writer):
                        return READ_IN_FLIGHT, 0
                    is_claimed = alone and at <= (granule - base) * GRANULE <= at + run - GRANULE
                    if side == 0:
                        read_by[granule] = stamp
                    elif (reader != stamp and in_flight(waited, reader)) or (
                        is_claimed and writer != stamp and in_flight(waited, writer)
                    ):
                        return WRITE_IN_FLIGHT, 0
                    else:
                        written_by[granule] = stamp
    return CONTINUE, granules


def start_dma(m: Machine, timing: Timing, core: int, source: int, destination: int, is_authored: bool) -> int:
    x = m.arguments
    semaphore = core * m.semaphores.shape[1] + x[2]
    m.counters[DMAS] += 1
    stamp = (m.counters[DMAS] << STAMP_BITS) + semaphore
    alone = is_authored and timing.with_values  # an estimate may only guess the places
    trap, read = _walk(m, core, source, 0, stamp, alone)
    if trap:
        return trap
    trap, written = _walk(m, core, destination, 1, stamp, alone)
    if trap:
        return trap
    m.counters[HBM_BYTES] += GRANULE * (read * (source == HBM) + written * (destination == HBM))
    # Copies between the on-chip memories use HBM's DMA engine. One memory cannot be read and written at once.
    space = HOST if max(source, destination) == HOST else CMEM if max(source, destination) == CMEM else HBM
    granules = read + written if source == destination else max(read, written)
    m.counters[PCIE_BYTES] += GRANULE * granules * (space == HOST)
    m.counters[BYTES_TO_HOST] += GRANULE * granules * (destination == HOST)
    slot = 0
    for other in range(m.queue.shape[1]):
        slot = other if m.queue[core, other] < m.queue[core, slot] else slot
    m.cores[core, ISSUED] = max(m.cores[core, ISSUED], m.queue[core, slot])
    free, channel = m.channels[0 if timing.shared_bandwidth else core], TO_HOST if destination == HOST else space
    free[channel] = max(free[channel], m.cores[core, ISSUED] + timing.dma_latency)
    size, rate, load = granules * GRANULE, m.bytes_per_cycle[space], m.link_load[0] * (space == HBM)
    beside_links = min(max(m.link_load[1] - free[channel], 0), size / (rate - load))
    begun = int(free[channel])
    free[channel] += int((size + load * beside_links) / rate * TICKS) / TICKS
    record(m, core, COPIES + channel, begun, int(free[channel]), source * len(m.sizes) + destination, size)
    m.queue[core, slot] = math.ceil(free[channel])
    m.dma_done[semaphore] = max(m.dma_done[semaphore], m.queue[core, slot])
    m.dma_last[semaphore] = stamp
    if destination == SMEM:
        for k in range(x[10]):
            for j in range(x[7]):
                for i in range(x[4]):
                    at = x[1] + k * x[12] + j * x[9] + i * x[6]
                    for word in range(at // 4, (at + x[3] + 3) // 4):
                        m.smem[core, word] *= timing.with_values
                        m.smem_marked[core, word] = FROM_DATA if timing.with_values else GUESSED
                        probed_write(m, core, REGISTERS + word, STILL)
    return CONTINUE


def visit(m: Machine, core: int, space: int, side: int, semaphore: int, alone: bool) -> int:
    """Checks and marks this chip's side of a remote copy. Returns the copy's stamp, or else a trap, negated."""
    m.counters[DMAS] += 1
    stamp = (m.counters[DMAS] << STAMP_BITS) + core * m.semaphores.shape[1] + semaphore
    trap, granules = _walk(m, core, space, side, stamp, alone)
    m.counters[HBM_BYTES] += GRANULE * granules * (space == HBM)
    return -trap or stamp
