"""The timing engine: issue, the scalar unit, DMA, and the traps on memory. Compiled by numba.

It computes no vector or matrix value. For a run with values it writes each such instruction, with its scalar
operands, to a trace that `values.py` replays, and pauses where a scalar must come back from there. For an
estimate it goes on with 0 instead. Either way that scalar is marked, and so is all that is computed from it.

A remote instruction returns to Python too, where `network.py` carries it out.

Numba's cache notices changes to this file only, so everything that it compiles is here.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from ...support.shapes import Array

_NAMES = (  # noqa: SIM905
    "smov sadd ssub smul smin smax sminu smaxu sand sor sxor sshl sshr ssar seq sne slt sle sltu sleu ssel "
    "sdiv srem sdivu sremu lea pnot chipid coreid sld ald sst ast jump leave call ret halt "
    "vld vst vtos dma dmawait signal semwait barrier hostcall rdma rsignal"
).split()
# fmt: off
(
    SMOV, SADD, SSUB, SMUL, SMIN, SMAX, SMINU, SMAXU, SAND, SOR, SXOR, SSHL, SSHR, SSAR, SEQ, SNE, SLT, SLE, SLTU, SLEU,
    SSEL, SDIV, SREM, SDIVU, SREMU, LEA, PNOT, CHIPID, COREID, SLD, ALD, SST, AST, JUMP, LEAVE, CALL, RET, HALT,
    VLD, VST, VTOS, DMA, DMAWAIT, SIGNAL, SEMWAIT, BARRIER, HOSTCALL, RDMA, RSIGNAL, VALUE_ONLY,
) = range(len(_NAMES) + 1)
CODES = {name: code for code, name in enumerate(_NAMES)}
CODES |= {"peq": SEQ, "pne": SNE, "plt": SLT, "ple": SLE, "pand": SAND, "por": SOR, "ptos": SMOV}

# Columns of an instruction's row.
(
    CODE, RESULT, GUARD, LATENCY, HOLD, UNIT, UNIT_END, TILE, SOURCE, DESTINATION,
    OPERANDS, OPERANDS_END, READS, READS_END, BUNDLE_END, COMMUNICATES, SITE, SLOT, UNIT_KIND, COLUMNS,
) = range(20)
NO_TILE, FILLS_TILE, SETS_TILE, ADDS_TO_TILE = range(4)
VMEM, SMEM, CMEM, HBM, HOST = range(5)

# Columns of a core's state.
(
    PC, NOW, ISSUED, STATUS, DEPTH, WAITS_ON, WAITS_FOR, CALLED_AT, COMMUNICATING, AT_SITE, ACCOUNTED, PAUSE_AT,
    CORE_COLUMNS,
) = range(13)
RUNNING, AWAITING_DMA, AT_BARRIER, AT_SEMAPHORE, HALTED = range(5)  # a core in the first two can go on by itself

# Columns of what a core has spent on one launch; see activity.py. The stalls for units are in the order of UNIT_KIND.
(
    RUNS, MOVED, ISSUING, FOR_OPERAND, FOR_MATRIX_RESULT, FOR_CROSS_LANE_RESULT, FOR_TILE, FOR_EUP, FOR_XLU, FOR_MXU,
    FOR_BRANCH, FOR_LAUNCH, FOR_DMA, FOR_DMA_QUEUE, FOR_HOST, FOR_OTHERS, ON_UNITS,
) = range(17)
IN_SLOTS = ON_UNITS + 3
EUP_KIND, XLU_KIND, MXU_KIND = range(3)

# The whole machine's counters.
DMAS, HBM_BYTES, DATA_DEPENDENT, TRACED, STOPPED_CORE, STOPPED_AT, DETAIL, BUNDLES, LOGGED, COUNTERS = range(10)

# The tracks of the log; see timeline.py. A copy's track is COPIES plus the space whose bandwidth it takes.
KERNELS, WAITS, COPIES = range(3)

# Why `advance` returned. From OUT_OF_BOUNDS on, these are traps.
(
    CONTINUE, FINISHED, PAUSED, NEEDS_VALUES, REMOTE, OUT_OF_BOUNDS, MISALIGNED, READ_IN_FLIGHT, WRITE_IN_FLIGHT,
    BAD_SEMAPHORE, BAD_CALL, BAD_SEGMENT, DMA_AT_HALT, DEADLOCK, OUT_OF_CYCLES,
) = range(15)
# fmt: on

REGISTERS = 1 + 5 * 256
GRANULE = 512
DEEPEST_CALLS = 16
MOST_CORES = 16
LOG_ROWS = 1 << 14
_LOW_32 = 0xFFFFFFFF
_BUNDLES_BETWEEN_PAUSES = 1 << 22
"""Python sees Ctrl-C only when the engine returns."""
_NEVER = 1 << 62

# Nothing here allocates. Leaving out reference counts, and wrappers for Python, makes compiling much quicker.
_FLAGS: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}
_INNER_FLAGS: dict[str, Any] = _FLAGS | {"no_cpython_wrapper": True}
_compiled = njit(**_INNER_FLAGS)
_compiled_entry = njit(cache=True, **_FLAGS)


class Machine(NamedTuple):
    """Per-core arrays have the core as their first index."""

    cores: Array
    registers: Array
    marked: Array
    """Whether a register's value came from the program's data."""
    ready: Array
    """The cycle from which a register can be read."""
    filled: Array
    """The cycle at which the pushes into a tile have landed."""
    held: Array
    """The cycle until which a matmul reads a tile."""
    units: Array
    """The cycle at which the EUP, each XLU and each MXU is free."""
    stack: Array
    smem: Array
    smem_marked: Array
    assumed: Array
    """For each `leave`, whether an estimate has already stayed in its loop."""
    semaphores: Array
    signalled_at: Array
    dma_done: Array
    """For each semaphore, when its DMAs end."""
    dma_last: Array
    """For each semaphore, the stamp of its last DMA."""
    dma_waited: Array
    """For each semaphore, the stamp up to which its DMAs have been waited for."""
    queue: Array
    """When each of the DMAs in flight ends."""
    channels: Array
    """For each memory space, when its bandwidth is free."""
    link_load: Array
    """The bytes per cycle that remote copies take of HBM's bandwidth, and the cycle until which they do."""
    written_by: Array
    """For each granule, the stamp of the last DMA to it. A stamp says which semaphore, and how recent."""
    read_by: Array
    first_granule: Array
    """For each core and space, its place in `written_by`, or -1 if it is not watched."""
    sizes: Array
    bytes_per_cycle: Array
    segments: Array
    """For each host segment, the cycles that it computes for, and the granules of host memory that it uses."""
    counters: Array
    spent: Array
    """For each core and launch, where its cycles went."""
    awaited_as: Array
    """The cause of a stall for a register, by what last wrote it."""
    outcomes: Array
    """For each instruction, how often it ran and how often its guard was false."""
    log: Array
    """Spans of time: core, track, start, end, what it was, and bytes. It has no rows unless a timeline is wanted."""
    trace: Array
    arguments: Array
    """The operand values of the current instruction."""


class Timing(NamedTuple):
    with_values: bool
    shared_bandwidth: bool
    dma_latency: int
    launch: int
    host_call: int
    max_cycles: int
    chip: int


@_compiled
def _arithmetic(code: int, x: int, y: int, z: int) -> int:
    ux, uy = x & _LOW_32, y & _LOW_32
    # fmt: off
    if code == SADD: r = x + y
    elif code == SMOV: r = x
    elif code == SLT: r = int(x < y)
    elif code == SSUB: r = x - y
    elif code == SMUL: r = x * y
    elif code == SMIN: r = min(x, y)
    elif code == SMAX: r = max(x, y)
    elif code == SMINU: r = min(ux, uy)
    elif code == SMAXU: r = max(ux, uy)
    elif code == SAND: r = x & y
    elif code == SOR: r = x | y
    elif code == SXOR: r = x ^ y
    elif code == SSHL: r = x << uy if uy < 32 else 0
    elif code == SSHR: r = ux >> uy if uy < 32 else 0
    elif code == SSAR: r = x >> min(uy, 31)
    elif code == SEQ: r = int(x == y)
    elif code == SNE: r = int(x != y)
    elif code == SLE: r = int(x <= y)
    elif code == SLTU: r = int(ux < uy)
    elif code == SLEU: r = int(ux <= uy)
    elif code == SSEL: r = y if x else z
    elif code == PNOT: r = int(x == 0)
    elif code == SDIV: r = abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) if y else -1
    elif code == SREM: r = abs(x) % abs(y) * (-1 if x < 0 else 1) if y else x
    elif code == SDIVU: r = ux // uy if y else -1
    else: r = ux % uy if y else x
    # fmt: on
    return (r + (1 << 31) & _LOW_32) - (1 << 31)


@_compiled
def _log(m: Machine, core: int, track: Any, start: Any, end: Any, what: Any, size: Any) -> None:
    if len(m.log) and (end > start or size):
        row = m.log[m.counters[LOGGED]]
        row[0], row[1], row[2], row[3], row[4], row[5] = core, track, start, end, what, size
        m.counters[LOGGED] += 1


@_compiled
def _in_flight(waited: Array, stamp: Any) -> bool:
    return stamp > waited[stamp % waited.size]


@_compiled
def _walk(m: Machine, core: int, space: int, side: Any, stamp: int) -> tuple[int, int]:
    """Visits one side of the current DMA. Gives a trap or CONTINUE, and the granules that it pays for.

    Runs that follow each other inside one granule pay for it once.
    """
    x, waited = m.arguments, m.dma_waited
    start, run, inner, stride = x[side], x[3], x[4], x[5 + side]
    low = high = start
    for dim in range(4, 13, 3):
        reach = (x[dim] - 1) * x[dim + 1 + side]
        low, high = low + min(reach, 0), high + max(reach, 0)
    if low < 0 or high + run > m.sizes[space]:
        m.counters[DETAIL] = low if low < 0 else high + run - 1
        return OUT_OF_BOUNDS, 0
    if abs(stride) < GRANULE and run <= abs(stride):
        start, run, inner = start + min((inner - 1) * stride, 0), run + (inner - 1) * abs(stride), 1
    base, granules = m.first_granule[core, space], 0
    written_by, read_by = m.written_by, m.read_by
    for k in range(x[10]):
        for j in range(x[7]):
            for i in range(inner):
                at = start + k * x[11 + side] + j * x[8 + side] + i * stride
                first, end = at // GRANULE, (at + run - 1) // GRANULE + 1
                granules += end - first
                for granule in range(base + first, base + (end if base >= 0 else first)):
                    if side == 0 and _in_flight(waited, written_by[granule]):
                        return READ_IN_FLIGHT, 0
                    if side == 0:
                        read_by[granule] = stamp
                    elif read_by[granule] != stamp and _in_flight(waited, read_by[granule]):
                        return WRITE_IN_FLIGHT, 0
                    else:
                        written_by[granule] = stamp
    return CONTINUE, granules


@_compiled
def _start_dma(m: Machine, timing: Timing, core: int, source: int, destination: int) -> int:
    x = m.arguments
    semaphore = core * m.semaphores.shape[1] + x[2]
    m.counters[DMAS] += 1
    stamp = m.counters[DMAS] * m.dma_waited.size + semaphore
    trap, read = _walk(m, core, source, np.int64(0), stamp)  # a literal would get a copy of the function
    if trap:
        return trap
    trap, written = _walk(m, core, destination, np.int64(1), stamp)
    if trap:
        return trap
    m.counters[HBM_BYTES] += GRANULE * (read * (source == HBM) + written * (destination == HBM))
    # Copies between the on-chip memories use HBM's DMA engine. One memory cannot be read and written at once.
    space = HOST if max(source, destination) == HOST else CMEM if max(source, destination) == CMEM else HBM
    granules = read + written if source == destination else max(read, written)
    slot = 0
    for other in range(m.queue.shape[1]):
        slot = other if m.queue[core, other] < m.queue[core, slot] else slot
    m.cores[core, ISSUED] = max(m.cores[core, ISSUED], m.queue[core, slot])
    channel = m.channels[0 if timing.shared_bandwidth else core]
    channel[space] = max(channel[space], m.cores[core, ISSUED] + timing.dma_latency)
    size, rate, load = granules * GRANULE, m.bytes_per_cycle[space], m.link_load[0] * (space == HBM)
    beside_links = min(max(m.link_load[1] - channel[space], 0), size / (rate - load))
    begun = int(channel[space])
    channel[space] += (size + load * beside_links) / rate
    _log(m, core, COPIES + space, begun, int(channel[space]), source * len(m.sizes) + destination, size)
    m.queue[core, slot] = math.ceil(channel[space])
    m.dma_done[semaphore] = max(m.dma_done[semaphore], m.queue[core, slot])
    m.dma_last[semaphore] = stamp
    if destination == SMEM:
        for k in range(x[10]):
            for j in range(x[7]):
                for i in range(x[4]):
                    at = x[1] + k * x[12] + j * x[9] + i * x[6]
                    for word in range(at // 4, (at + x[3] + 3) // 4):
                        m.smem[core, word] *= timing.with_values
                        m.smem_marked[core, word] = True
    return CONTINUE


@_compiled
def _synchronise(m: Machine, timing: Timing, core: int, code: int) -> int:
    """Runs an instruction that waits or signals."""
    x, state, count = m.arguments, m.cores[core], m.semaphores.shape[1]
    if code == BARRIER:
        state[STATUS] = AT_BARRIER
    elif code == HOSTCALL:
        if not 0 <= x[0] < len(m.segments):
            return BAD_SEGMENT
        state[ISSUED] += timing.host_call + m.segments[x[0], 0]
        first = m.first_granule[core, HOST]
        for granule in range(first, first + m.segments[x[0], 1] * (first >= 0)):
            if _in_flight(m.dma_waited, m.written_by[granule]):
                return READ_IN_FLIGHT
            if _in_flight(m.dma_waited, m.read_by[granule]):
                return WRITE_IN_FLIGHT
    elif code == SIGNAL:
        if not (0 <= x[0] < len(m.cores) and 0 <= x[1] < count):
            return BAD_SEMAPHORE
        m.semaphores[x[0], x[1]] += 1
        m.signalled_at[x[0], x[1]] = max(m.signalled_at[x[0], x[1]], state[ISSUED] + 1)
    elif not 0 <= x[0] < count:
        return BAD_SEMAPHORE
    elif code == SEMWAIT:
        state[STATUS], state[WAITS_ON], state[WAITS_FOR] = AT_SEMAPHORE, x[0], x[1]
    else:
        semaphore = core * count + x[0]
        state[ISSUED] = max(state[ISSUED], m.dma_done[semaphore])
        state[STATUS], state[WAITS_ON] = AWAITING_DMA, semaphore
    return CONTINUE


@_compiled
def _run_core(m: Machine, timing: Timing, rows: Array, operands: Array, reads: Array, core: int, until: int) -> int:
    """Runs one core until it blocks, or until it is later than another core and about to use what they share."""
    state, registers, marked, x = m.cores[core], m.registers[core], m.marked[core], m.arguments
    ready, filled, held, units = m.ready[core], m.filled[core], m.held[core], m.units[core]
    smem, smem_marked, counters, trace = m.smem[core], m.smem_marked[core], m.counters, m.trace
    written_by, read_by, waited, assumed = m.written_by, m.read_by, m.dma_waited, m.assumed[core]
    vmem_granule, vmem_size = m.first_granule[core, VMEM], m.sizes[VMEM]
    spent, awaited_as, outcomes = m.spent[core], m.awaited_as[core], m.outcomes
    counters[STOPPED_CORE] = core
    while True:
        pc, site = state[PC], state[AT_SITE]
        counters[STOPPED_AT] = pc
        if pc == 0 or rows[pc - 1, BUNDLE_END] == pc:  # a bundle issues when all its instructions can
            if counters[TRACED] > trace.size - 4096 or counters[BUNDLES] > _BUNDLES_BETWEEN_PAUSES:
                counters[BUNDLES] = 0
                return PAUSED
            if state[NOW] >= state[PAUSE_AT] or counters[LOGGED] > LOG_ROWS - 256:
                return PAUSED
            now, cause = state[NOW], np.int64(FOR_OPERAND)
            if now * MOST_CORES + core > until:
                for i in range(pc, rows[pc, BUNDLE_END]):
                    if DMA <= rows[i, CODE] < VALUE_ONLY:
                        return CONTINUE
            for i in range(pc, rows[pc, BUNDLE_END]):
                for read in range(rows[i, READS], rows[i, READS_END]):
                    if ready[reads[read]] > now:
                        now, cause = ready[reads[read]], awaited_as[reads[read]]
                result, tile = rows[i, RESULT], rows[i, TILE]
                if tile == NO_TILE:
                    free_at = ready[result] - rows[i, LATENCY] + 1  # results land in order
                else:
                    free_at = held[result] if tile == FILLS_TILE else filled[result]
                if free_at > now:
                    now, cause = free_at, awaited_as[result] if tile == NO_TILE else FOR_TILE
                if rows[i, UNIT_END]:
                    unit = rows[i, UNIT]
                    for other in range(unit + 1, rows[i, UNIT_END]):
                        unit = other if units[other] < units[unit] else unit
                    if units[unit] > now:
                        now, cause = units[unit], FOR_EUP + rows[i, UNIT_KIND]
                    units[unit] = now + rows[i, HOLD]
            if now > timing.max_cycles:
                return OUT_OF_CYCLES
            if state[NOW] != state[ACCOUNTED]:
                spent[site, FOR_OTHERS] += state[NOW] - state[ACCOUNTED]
                _log(m, core, np.int64(WAITS), state[ACCOUNTED], state[NOW], np.int64(FOR_OTHERS), np.int64(0))
            spent[site, cause] += now - state[NOW]
            spent[site, ISSUING] += 1
            state[ISSUED], state[NOW], state[ACCOUNTED] = now, now + 1, now + 1
            counters[BUNDLES] += 1

        state[PC] = pc + 1
        code, result, guard, now = rows[pc, CODE], rows[pc, RESULT], rows[pc, GUARD], state[ISSUED]
        if guard:
            taken = registers[guard] != 0
            if marked[guard]:
                counters[DATA_DEPENDENT] = 1
                if code == LEAVE and not timing.with_values:
                    taken, assumed[pc] = assumed[pc], not assumed[pc]
            if not taken:
                outcomes[pc, 1] += 1
                continue
        kind = rows[pc, UNIT_KIND]
        outcomes[pc, 0] += 1
        spent[site, IN_SLOTS + rows[pc, SLOT]] += 1
        spent[site, ON_UNITS + kind] += rows[pc, HOLD]
        mark = False
        for place in range(rows[pc, OPERANDS_END] - rows[pc, OPERANDS]):
            at = rows[pc, OPERANDS] + place
            x[place] = registers[operands[at, 0]] + operands[at, 1] + registers[operands[at, 2]] * operands[at, 3]
            mark |= marked[operands[at, 0]] or marked[operands[at, 2]]
        if result:
            ready[result] = max(ready[result], now + rows[pc, LATENCY])
            awaited_as[result] = (
                FOR_MATRIX_RESULT if kind == MXU_KIND else FOR_CROSS_LANE_RESULT if kind == XLU_KIND else FOR_OPERAND
            )
        if rows[pc, UNIT_END] == rows[pc, UNIT] + 1:
            units[rows[pc, UNIT]] = max(units[rows[pc, UNIT]], now + rows[pc, HOLD])
        if rows[pc, TILE] == FILLS_TILE:
            filled[result] = now + rows[pc, LATENCY]
        elif rows[pc, TILE] != NO_TILE:
            held[result] = ready[result]
            for read in range(rows[pc, READS], rows[pc, READS_END]):
                held[reads[read]] = max(held[reads[read]], now + rows[pc, HOLD])

        if code <= COREID:
            if code >= CHIPID:
                registers[result] = core if code == COREID else timing.chip
            else:
                registers[result] = x[0] if code == LEA else _arithmetic(code, x[0], x[1], x[2])
            marked[result] = mark
            continue
        if code <= AST:
            address, size = x[0] if code <= ALD else x[1], 4 if code == SLD or code == SST else 8
            counters[DETAIL] = address
            if address < 0 or address + size > 4 * smem.size:
                return OUT_OF_BOUNDS
            if address % size:
                return MISALIGNED
            word, granule = address // 4, m.first_granule[core, SMEM] + address // GRANULE
            if code <= ALD:
                if _in_flight(waited, written_by[granule]):
                    return READ_IN_FLIGHT
                registers[result] = smem[word] if code == SLD else smem[word] & _LOW_32 | np.int64(smem[word + 1]) << 32
                marked[result] = mark or smem_marked[word]
            elif _in_flight(waited, written_by[granule]) or _in_flight(waited, read_by[granule]):
                return WRITE_IN_FLIGHT
            else:
                smem[word], smem_marked[word] = x[0], mark
                if code == AST:
                    smem[word + 1] = x[0] >> 32
            continue
        if code <= HALT:
            state[NOW] = max(state[NOW], now + rows[pc, LATENCY] + (timing.launch if code == CALL else 0))
            if code == CALL and state[DEPTH] == 0:
                site = state[AT_SITE] = rows[pc, SITE]
                spent[site, RUNS] += 1
            spent[site, FOR_LAUNCH if code == CALL else FOR_BRANCH] += state[NOW] - state[ACCOUNTED]
            state[ACCOUNTED] = state[NOW]
            if code == RET and state[DEPTH] == 1:
                state[AT_SITE] = 0
                _log(m, core, np.int64(KERNELS), state[CALLED_AT], state[NOW], site, np.int64(0))
            if code == HALT:
                count = m.semaphores.shape[1]
                for semaphore in range(core * count, (core + 1) * count):
                    if m.dma_last[semaphore] != waited[semaphore]:
                        return DMA_AT_HALT
                state[STATUS] = HALTED
                return CONTINUE
            if (code == CALL and state[DEPTH] == DEEPEST_CALLS) or (code == RET and state[DEPTH] == 0):
                return BAD_CALL
            if code == CALL:
                m.stack[core, state[DEPTH]], state[CALLED_AT] = pc + 1, now
            if code == RET and rows[pc, COMMUNICATES]:
                state[COMMUNICATING] += state[NOW] - state[CALLED_AT]
            state[DEPTH] += int(code == CALL) - int(code == RET)
            state[PC] = m.stack[core, state[DEPTH]] if code == RET else x[0]
            continue

        if code == VLD or code == VST:
            first = int(code == VST)
            counters[DETAIL] = x[first]
            if x[first] % GRANULE:
                return MISALIGNED
            for row in range(min(x[first + 2], 8)):
                address = x[first] + row * x[first + 1] * GRANULE
                if address < 0 or address + GRANULE > vmem_size:
                    counters[DETAIL] = address
                    return OUT_OF_BOUNDS
                if _in_flight(waited, written_by[vmem_granule + address // GRANULE]):
                    return READ_IN_FLIGHT if code == VLD else WRITE_IN_FLIGHT
                if code == VST and _in_flight(waited, read_by[vmem_granule + address // GRANULE]):
                    return WRITE_IN_FLIGHT
        elif code == VTOS:
            registers[result], marked[result] = 0, True
        elif code != VALUE_ONLY:
            counters[DATA_DEPENDENT] |= mark
            if code == RDMA or code == RSIGNAL:
                return REMOTE
            if code == DMA and not 0 <= x[2] < m.semaphores.shape[1]:
                return BAD_SEMAPHORE
            if code == DMA and min(x[3], x[4], x[7], x[10]) <= 0:
                continue
            if code == DMA:
                moved = counters[HBM_BYTES]
                trap = _start_dma(m, timing, core, rows[pc, SOURCE], rows[pc, DESTINATION])
                spent[site, MOVED] += counters[HBM_BYTES] - moved
            else:
                trap = _synchronise(m, timing, core, code)
            state[NOW] = state[ISSUED] + 1
            waited_for = FOR_DMA if code == DMAWAIT else FOR_HOST if code == HOSTCALL else FOR_OTHERS
            waited_for = FOR_DMA_QUEUE if code == DMA else waited_for
            spent[site, waited_for] += state[NOW] - state[ACCOUNTED]
            _log(m, core, np.int64(WAITS), state[ACCOUNTED], state[NOW], waited_for, np.int64(0))
            state[ACCOUNTED] = state[NOW]
            if trap or DMAWAIT <= code <= BARRIER:
                return trap

        if timing.with_values:
            trace[counters[TRACED]] = core * len(rows) + pc
            counters[TRACED] += 1
            for place in range(rows[pc, OPERANDS_END] - rows[pc, OPERANDS]):
                if operands[rows[pc, OPERANDS] + place, 4]:
                    trace[counters[TRACED]] = x[place]
                    counters[TRACED] += 1
            uses_smem = code == DMA and (rows[pc, SOURCE] == SMEM or rows[pc, DESTINATION] == SMEM)
            if code == VTOS or code == HOSTCALL or uses_smem:
                return NEEDS_VALUES


@_compiled_entry
def visit(m: Machine, core: int, space: int, side: int, semaphore: int) -> tuple[int, int]:
    """Checks and marks this chip's side of a remote copy. Gives a trap or CONTINUE, and the copy's stamp."""
    m.counters[DMAS] += 1
    stamp = m.counters[DMAS] * m.dma_waited.size + core * m.semaphores.shape[1] + semaphore
    trap, granules = _walk(m, core, space, side, stamp)
    m.counters[HBM_BYTES] += GRANULE * granules * (space == HBM)
    return trap, stamp


@_compiled_entry
def advance(m: Machine, timing: Timing, rows: Array, operands: Array, reads: Array) -> int:
    """Runs the cores, always the one that is earliest, until there is a reason to return to Python."""
    cores = m.cores
    while True:
        at_barrier = halted = latest = 0
        for core in range(len(cores)):
            at_barrier += cores[core, STATUS] == AT_BARRIER
            halted += cores[core, STATUS] == HALTED
            latest = max(latest, cores[core, NOW])
        for core in range(len(cores) if at_barrier == len(cores) else 0):
            cores[core, NOW], cores[core, STATUS] = latest, RUNNING
        earliest, until = -1, _NEVER
        for core in range(len(cores)):
            state = cores[core]
            if state[STATUS] == AT_SEMAPHORE and m.semaphores[core, state[WAITS_ON]] >= state[WAITS_FOR]:
                m.semaphores[core, state[WAITS_ON]] -= state[WAITS_FOR]
                state[STATUS], state[NOW] = RUNNING, max(state[NOW], m.signalled_at[core, state[WAITS_ON]])
            if state[STATUS] <= AWAITING_DMA and (earliest < 0 or state[NOW] < cores[earliest, NOW]):
                earliest = core
        if earliest < 0:
            return FINISHED if halted == len(cores) else DEADLOCK
        for core in range(len(cores)):
            if core != earliest and cores[core, STATUS] <= AWAITING_DMA:
                until = min(until, cores[core, NOW] * MOST_CORES + core)  # so that ties have one order
        if cores[earliest, STATUS] == AWAITING_DMA:  # only now has its time come for the other cores too
            semaphore = cores[earliest, WAITS_ON]
            m.dma_waited[semaphore], cores[earliest, STATUS] = m.dma_last[semaphore], RUNNING
        reason = _run_core(m, timing, rows, operands, reads, earliest, until)
        if reason:
            return reason
