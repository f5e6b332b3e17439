"""Issues the cores' bundles, in the order of their time."""

from ....support.shapes import Array
from . import (
    ACCOUNTED, ALD, ALWAYS, AMOUNT_QUEUED, ASIDE, AST, AT_BARRIER, AT_HORIZON, AT_LINE, AT_LOOP, AT_SEMAPHORE, AT_SITE,
    AWAITING_DMA, BAD_CALL, BAD_SEGMENT, BAD_SEMAPHORE, BARRIER, BUNDLES, BUNDLES_BETWEEN_PAUSES, BUNDLE_END, CALL,
    CALLED_AT, CHIPID, CODE, COMMUNICATES, COMMUNICATING, CONTINUE, COREID, DATA_DEPENDENT, DEADLOCK, DEEPEST_CALLS,
    DEPTH, DESTINATION, DETAIL, DMA, DMASIGNAL, DMATAKE, DMAWAIT, DMA_AT_HALT, FAULT, FAULTED, FIFO, FIFO_EMPTY,
    FIFO_FULL, FIFO_ROLE, FILL, FILLS_TILE, FILL_LOADED_AT, FINISHED, FORGET, FOR_BRANCH, FOR_CROSS_LANE_RESULT,
    FOR_DMA, FOR_DMA_QUEUE, FOR_EUP, FOR_HOST, FOR_LAUNCH, FOR_MATRIX_RESULT, FOR_MXU, FOR_OPERAND, FOR_OTHERS,
    FOR_TILE, FROM_DATA, GRANULE, GUARD, GUESSED, HALT, HALTED, HBM_BYTES, HOLD, HORIZON, HOST, HOSTCALL, IN_FIFOS,
    IN_SLOTS, ISSUED, ISSUING, JUMP, KERNELS, LATENCY, LEA, LEAVE, LEFT_IN_FIFO, LINE, LINES, LINE_SINCE, LOGGED,
    LOG_ROWS, LOOP_END, MISALIGNED, MOST_CORES, MOVED, MXU_KIND, NEEDS_VALUES, NEVER, NOT_ENTERED, NOW, NO_TILE,
    ON_UNITS, OPERANDS, OPERANDS_END, OUT_OF_BOUNDS, OUT_OF_CYCLES, PAUSED, PAUSED_SITE, PAUSE_AT, PC, PROBING, RAN,
    RDMA, READS, READS_END, READ_IN_FLIGHT, RECORDED, REGISTERS, REMOTE, RESULT, RET, RSEMADD, RUNNING, RUNS, SAND,
    SEMCHECK, SEMREAD, SEMWAIT, SIGNAL, SINCE, SITE, SKIPPED, SLD, SLOT, SMEM, SOR, SOURCE, SST, STALLED, STATUS,
    STOPPED_AT, STOPPED_CORE, STREAMS, TAKES, TILE, TRACED, UNIT, UNIT_END, UNIT_KIND, VALUE_ONLY, VLD, VMEM, VST, VTOS,
    WAITED_AT, WAITS, WAITS_FOR, WAITS_ON, WATCHED, WATCHED_ROWS, WORK, WRITE_IN_FLIGHT, XLU_KIND, Machine, Timing,
)  # fmt: skip
from .copies import in_flight, record, start_dma
from .fifos import OVERFLOW, use_fifo
from .guesses import leaves, logical_mark, spread, spread_arguments
from .laps import drawn_below, is_due, probed_write, watch
from .replay import enter_loop, leave_loop, note
from .scalars import LOW_32, arithmetic
from .semaphores import count_on_semaphore


def _synchronise(m: Machine, timing: Timing, core: int, code: int) -> int:
    """Runs an instruction that waits or signals."""
    x, state, count = m.arguments, m.cores[core], m.semaphores.shape[1]
    if DMASIGNAL <= code <= SEMCHECK:
        return count_on_semaphore(m, core, code)
    if code == BARRIER:
        state[STATUS] = AT_BARRIER
    elif code == FAULT:
        m.counters[DETAIL] = x[0]
        return CONTINUE if m.guessed[state[AT_SITE]] else FAULTED
    elif code == HOSTCALL:
        if not 0 <= x[0] < len(m.segments):
            return BAD_SEGMENT
        state[ISSUED] += timing.host_call + m.segments[x[0], 0]
        first = m.first_granule[core, HOST]
        for granule in range(first, first + m.segments[x[0], 1] * (first >= 0)):
            if in_flight(m.dma_waited, m.written_by[granule]):
                return READ_IN_FLIGHT
            if in_flight(m.dma_waited, m.read_by[granule]):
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


def _forget(m: Machine, timing: Timing, core: int, space: int) -> int:
    """Runs a `forget`, as far as SMEM goes. The value engine fills the other memories."""
    start, end = m.arguments[0], m.arguments[0] + m.arguments[1]
    m.counters[DETAIL] = start
    if start < 0 or start > m.sizes[space] - m.arguments[1]:
        return OUT_OF_BOUNDS
    for word in range(start // 4, end // 4 if space == SMEM and timing.with_values else 0):
        m.smem[core, word] = m.counters[FILL]
    return CONTINUE


def _note_line(m: Machine, rows: Array, core: int, pc: int, last_ready: int, now: int) -> None:
    """Charges a bundle's stall to the instruction that caused it, and logs where the line changes."""
    state = m.cores[core]
    if rows[pc, LINE]:
        m.outcomes[last_ready, STALLED] += now - state[NOW]
        if state[NOW] != state[ACCOUNTED]:  # the core has waited for a semaphore
            m.outcomes[state[WAITED_AT], STALLED] += state[NOW] - state[ACCOUNTED]
    if rows[pc, LINE] != state[AT_LINE]:
        if state[AT_LINE]:
            record(m, core, LINES, state[LINE_SINCE], state[NOW], state[AT_LINE], 0)
        state[AT_LINE], state[LINE_SINCE] = rows[pc, LINE], state[NOW]


def _run_core(m: Machine, timing: Timing, rows: Array, operands: Array, reads: Array, core: int, until: int) -> int:
    """Runs one core until it blocks, or until it is later than another core and about to use what they share."""
    state, registers, marked, x = m.cores[core], m.registers[core], m.marked[core], m.arguments
    times = m.times[core]
    ready, filled, held, units = times, times[REGISTERS:], times[2 * REGISTERS :], times[3 * REGISTERS :]
    smem, smem_marked, counters, trace = m.smem[core], m.smem_marked[core], m.counters, m.trace
    written_by, read_by, waited, valued = m.written_by, m.read_by, m.dma_waited, m.valued
    vmem_granule, vmem_size = m.first_granule[core, VMEM], m.sizes[VMEM]
    spent, awaited_as, outcomes = m.spent[core], m.awaited_as[core], m.outcomes
    fifos, is_probing, counts_laps = m.fifos[core], counters[PROBING], core == 0 and len(m.laps)
    counters[STOPPED_CORE] = core
    head = loop_end = recording = 0
    while True:
        with_values = valued[state[AT_SITE]]
        if not (head <= state[PC] < loop_end or (loop_end and rows[state[PC], ASIDE]) or with_values):
            if recording:
                leave_loop(m, rows, core, head, recording)
            head, loop_end = state[PC], rows[state[PC], LOOP_END]
            recording = enter_loop(m, timing, rows, core, head) if loop_end else 0
            if state[PC] != head:
                continue
        pc, site = state[PC], state[AT_SITE]
        counters[STOPPED_AT] = pc
        if pc == 0 or rows[pc - 1, BUNDLE_END] == state[PC]:  # a bundle issues when all its instructions can
            if counters[TRACED] > len(trace) - 4096 or counters[BUNDLES] > BUNDLES_BETWEEN_PAUSES:
                counters[BUNDLES] = 0
                return PAUSED
            if (
                state[NOW] >= state[PAUSE_AT]
                or counters[LOGGED] > LOG_ROWS - 1024
                or counters[WATCHED] > WATCHED_ROWS - 256
            ):
                return PAUSED
            now, cause, end = state[NOW], FOR_OPERAND, rows[pc, BUNDLE_END]
            last_ready = pc
            if now * MOST_CORES + core > until:
                for i in range(pc, end):
                    if DMA <= rows[i, CODE] < VALUE_ONLY:
                        return CONTINUE
            for i in range(pc, end):
                others_ready = now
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
                last_ready = i if now > others_ready else last_ready
            if now > timing.max_cycles:
                return OUT_OF_CYCLES
            if state[NOW] != state[ACCOUNTED]:
                spent[site, FOR_OTHERS] += state[NOW] - state[ACCOUNTED]
                record(m, core, WAITS, state[ACCOUNTED], state[NOW], FOR_OTHERS, 0)
            if rows[pc, LINE] or state[AT_LINE]:
                _note_line(m, rows, core, pc, last_ready, now)
            spent[site, cause] += now - state[NOW]
            spent[site, ISSUING] += 1
            state[ISSUED], state[NOW], state[ACCOUNTED] = now, now + 1, now + 1
            counters[BUNDLES] += 1
            counters[WORK] += 1

        if recording:
            note(m, rows, operands, core, state[PC])
        if is_probing and (rows[pc, CODE] != VALUE_ONLY or rows[pc, GUARD]):
            watch(m, rows, operands, core, pc)
        state[PC] += 1
        code, result, guard, now = rows[pc, CODE], rows[pc, RESULT], rows[pc, GUARD], state[ISSUED]
        if guard:
            taken = registers[guard] != 0
            if marked[guard]:
                counters[DATA_DEPENDENT] = 1
                if marked[guard] == GUESSED:
                    m.guessed[site] = True
            if code == LEAVE:
                taken = leaves(m, core, pc, taken, marked[guard])
            elif site == 0 and m.choices[pc] >= (0 if marked[guard] == GUESSED else ALWAYS):
                taken = m.choices[pc] % 2 == 1
            if not taken:
                outcomes[pc, SKIPPED] += 1
                if counts_laps and code == JUMP:
                    m.laps[pc, SINCE] = NOT_ENTERED
                continue
        outcomes[pc, RAN] += 1
        if rows[pc, FIFO_ROLE]:
            role = rows[pc, FIFO_ROLE]
            goes_on = use_fifo(rows[pc], fifos[rows[pc, FIFO]], units, len(fifos), now, timing.mxu_queue)
            if goes_on < 0:
                return FIFO_FULL if goes_on == OVERFLOW else FIFO_EMPTY
            state[IN_FIFOS] += rows[pc, AMOUNT_QUEUED] if role == STREAMS else -1 if role == TAKES else 0
            if goes_on > now:
                spent[site, FOR_MATRIX_RESULT if role == TAKES else FOR_MXU] += goes_on - now
                outcomes[pc, STALLED] += (goes_on - now) * (rows[pc, LINE] > 0)
                state[ISSUED], state[NOW], state[ACCOUNTED], now = goes_on, goes_on + 1, goes_on + 1, goes_on
        kind = rows[pc, UNIT_KIND]
        spent[site, IN_SLOTS + rows[pc, SLOT]] += 1
        if result:
            ready[result] = max(ready[result], now + rows[pc, LATENCY])
            awaited_as[result] = (
                FOR_MATRIX_RESULT if kind == MXU_KIND else FOR_CROSS_LANE_RESULT if kind == XLU_KIND else FOR_OPERAND
            )
        if rows[pc, HOLD]:
            spent[site, ON_UNITS + kind] += rows[pc, HOLD]
        if rows[pc, UNIT_END] == rows[pc, UNIT] + 1:
            units[rows[pc, UNIT]] = max(units[rows[pc, UNIT]], now + rows[pc, HOLD])
        if rows[pc, TILE] == FILLS_TILE:
            filled[result] = now + rows[pc, LATENCY]
        elif rows[pc, TILE] != NO_TILE:
            held[result] = ready[result]
            for read in range(rows[pc, READS], rows[pc, READS_END]):
                held[reads[read]] = max(held[reads[read]], now + rows[pc, HOLD])
        if code == VALUE_ONLY and not with_values:
            continue
        mark, first_operand = 0, rows[pc, OPERANDS]
        for at in range(first_operand, rows[pc, OPERANDS_END]):
            base, index = operands[at, 0], operands[at, 2]
            x[at - first_operand] = registers[base] + operands[at, 1] + registers[index] * operands[at, 3]
            mark |= marked[base] | marked[index]

        if code <= COREID:
            if code >= CHIPID:
                registers[result] = core if code == COREID else timing.chip
            else:
                registers[result] = x[0] if code == LEA else arithmetic(code, x[0], x[1], x[2])
            if mark == GUESSED and (code == SAND or code == SOR):
                left, right = marked[operands[first_operand, 0]], marked[operands[first_operand + 1, 0]]
                mark = logical_mark(code, x, left, right)
            marked[result] = mark
            continue
        if code <= AST:
            address, size = x[0] if code <= ALD else x[1], 4 if code == SLD or code == SST else 8
            counters[DETAIL] = address
            if address < 0 or address > 4 * len(smem) - size:
                return OUT_OF_BOUNDS
            if address % size:
                return MISALIGNED
            word, granule = address // 4, m.first_granule[core, SMEM] + address // GRANULE
            if code <= ALD:
                if in_flight(waited, written_by[granule]):
                    return READ_IN_FLIGHT
                registers[result] = smem[word] if code == SLD else smem[word] & LOW_32 | smem[word + 1] << 32
                marked[result] = mark | smem_marked[word]
                if smem[word] == counters[FILL] and not counters[FILL_LOADED_AT]:
                    counters[FILL_LOADED_AT] = pc + 1
            elif in_flight(waited, written_by[granule]) or in_flight(waited, read_by[granule]):
                return WRITE_IN_FLIGHT
            else:
                smem[word], smem_marked[word] = x[0], mark
                if code == AST:
                    smem[word + 1] = x[0] >> 32
            continue
        if code <= HALT:
            if code >= RET and state[IN_FIFOS]:
                return LEFT_IN_FIFO
            state[NOW] = max(state[NOW], now + rows[pc, LATENCY] + (timing.launch if code == CALL else 0))
            if code == CALL and (state[DEPTH] == 0 or (state[DEPTH] == 1 and rows[x[0], COMMUNICATES])):
                if state[DEPTH]:  # the kernel pauses, and the time is the collective's
                    record(m, core, KERNELS, state[CALLED_AT], now, state[AT_SITE], 0)
                state[PAUSED_SITE], state[AT_SITE], state[CALLED_AT] = state[AT_SITE], rows[pc, SITE], now
                site = rows[pc, SITE]
                spent[site, RUNS] += 1
                if state[DEPTH] == 0 and not timing.with_values:
                    spread_arguments(m, core, site)
                    if with_values:  # partial.py must learn that the launch overwrites its results
                        trace[counters[TRACED]] = core * len(rows) + pc
                        counters[TRACED] += 1
            spent[site, FOR_LAUNCH if code == CALL else FOR_BRANCH] += state[NOW] - state[ACCOUNTED]
            outcomes[pc, STALLED] += (state[NOW] - state[ACCOUNTED]) * (rows[pc, LINE] > 0)
            state[ACCOUNTED] = state[NOW]
            if code == RET and state[DEPTH] == 1 + (state[PAUSED_SITE] > 0):
                record(m, core, KERNELS, state[CALLED_AT], state[NOW], state[AT_SITE], 0)
                state[COMMUNICATING] += (state[NOW] - state[CALLED_AT]) * rows[pc, COMMUNICATES]
                state[AT_SITE], state[PAUSED_SITE], state[CALLED_AT] = state[PAUSED_SITE], 0, state[NOW]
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
                m.stack[core, state[DEPTH]] = state[PC]
            state[DEPTH] += int(code == CALL) - int(code == RET)
            state[PC] = m.stack[core, state[DEPTH]] if code == RET else x[0]
            if counts_laps and code <= LEAVE:
                if x[0] > pc:  # a branch that leaves a loop goes to just after its jump
                    m.laps[x[0] - 1, SINCE] = NOT_ENTERED
                elif is_due(m, pc):
                    counters[RECORDED] = recording or counters[RECORDED]
                    return AT_LOOP
            continue

        if code == VLD or code == VST:
            first = int(code == VST)
            counters[DETAIL] = x[first]
            if x[first] % GRANULE:
                return MISALIGNED
            address, stride, landed = x[first], x[first + 1] * GRANULE, 0
            for _ in range(min(x[first + 2], 8)):
                if address < 0 or address > vmem_size - GRANULE:
                    counters[DETAIL] = address
                    return OUT_OF_BOUNDS
                granule = vmem_granule + address // GRANULE
                if written_by[granule] != landed:  # mostly one copy has written all the rows
                    landed = written_by[granule]
                    if in_flight(waited, landed):
                        return READ_IN_FLIGHT if code == VLD else WRITE_IN_FLIGHT
                if code == VST and in_flight(waited, read_by[granule]):
                    return WRITE_IN_FLIGHT
                address += stride
        elif code == VTOS:
            marked[result] = FROM_DATA
            if m.rooms[site, 0]:
                registers[result], marked[result] = spread(m, core, m.rooms[site, 0]), GUESSED
                probed_write(m, core, result, drawn_below(m.rooms[site, 0]))
                continue
        elif code != VALUE_ONLY:
            counters[DATA_DEPENDENT] |= mark & FROM_DATA
            if mark == GUESSED:
                m.guessed[site] = True
            if RDMA <= code <= RSEMADD:
                return REMOTE
            if code == DMA and not 0 <= x[2] < m.semaphores.shape[1]:
                return BAD_SEMAPHORE
            if code == DMA and min(x[3], x[4], x[7], x[10]) <= 0:
                continue
            if code == DMA:
                moved = counters[HBM_BYTES]
                trap = start_dma(m, timing, core, rows[pc, SOURCE], rows[pc, DESTINATION], rows[pc, LINE] > 0)
                spent[site, MOVED] += counters[HBM_BYTES] - moved
                # An estimate follows the tables that a kernel fetches, even if it leaves out the kernel's other values.
                with_values = with_values or (valued[0] and rows[pc, DESTINATION] == SMEM)
            elif code == FORGET:
                trap = _forget(m, timing, core, rows[pc, SOURCE])
            else:
                trap = _synchronise(m, timing, core, code)
            if code == SEMREAD:
                registers[result], marked[result] = x[0], 0
            state[NOW] = state[ISSUED] + 1
            waited_for = FOR_HOST if code == HOSTCALL else FOR_OTHERS
            waited_for = FOR_DMA if code == DMAWAIT or code == DMATAKE else waited_for
            waited_for = FOR_DMA_QUEUE if code == DMA else waited_for
            spent[site, waited_for] += state[NOW] - state[ACCOUNTED]
            outcomes[pc, STALLED] += (state[NOW] - state[ACCOUNTED]) * (rows[pc, LINE] > 0)
            record(m, core, WAITS, state[ACCOUNTED], state[NOW], waited_for, 0)
            state[ACCOUNTED] = state[NOW]
            if trap or DMAWAIT <= code <= BARRIER:
                state[WAITED_AT] = pc
                return trap

        if with_values:
            trace[counters[TRACED]] = core * len(rows) + pc
            counters[TRACED] += 1
            for place in range(rows[pc, OPERANDS_END] - rows[pc, OPERANDS]):
                if operands[rows[pc, OPERANDS] + place, 4]:
                    trace[counters[TRACED]] = x[place]
                    counters[TRACED] += 1
            uses_smem = code == DMA and (rows[pc, SOURCE] == SMEM or rows[pc, DESTINATION] == SMEM)
            if code == VTOS or code == HOSTCALL or uses_smem:
                return NEEDS_VALUES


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
        earliest, until = -1, NEVER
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
            if cores[core, STATUS] == AT_SEMAPHORE:  # another chip may wake it, and it would then use what they share
                if cores[earliest, NOW] > m.counters[HORIZON]:
                    return AT_HORIZON
                until = min(until, (m.counters[HORIZON] + 1) * MOST_CORES - 1)
            elif core != earliest and cores[core, STATUS] <= AWAITING_DMA:
                until = min(until, cores[core, NOW] * MOST_CORES + core)  # so that ties have one order
        if cores[earliest, STATUS] == AWAITING_DMA:  # only now has its time come for the other cores too
            semaphore = cores[earliest, WAITS_ON]
            m.dma_waited[semaphore], cores[earliest, STATUS] = m.dma_last[semaphore], RUNNING
        reason = _run_core(m, timing, rows, operands, reads, earliest, until)
        if reason:
            return reason
