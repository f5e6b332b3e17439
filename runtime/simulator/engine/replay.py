"""Lets an estimate skip a loop that it has already run from the same state.

A loop that neither copies nor waits depends only on the scalars that it reads, and on the results that are still on
their way when it starts. A recording lists these, and what the loop did to the core. So skipping it changes no figure,
but its loads and stores are checked against the copies in flight only while it is recorded.
"""

from ....support.shapes import Array
from . import (
    ACCOUNTED, ALD, AST, AT_SITE, BUNDLES, BUNDLES_BETWEEN_PAUSES, CODE, GUARD, IN_FIFOS, ISSUED, KERNEL_END, NOW,
    OPERANDS, OPERANDS_END, OUTCOME_COLUMNS, PAUSE_AT, PC, RECORDED, RECORDINGS, REGISTERS, RESULT, SLD, SST, STILL,
    VALUE_ONLY, VTOS, WORK, Machine, Timing,
)  # fmt: skip
from .laps import probed_read, probed_write

# A recording is rows of three. The first two are its head.
_PREVIOUS, _STARTED_WITH_END, _END = range(3)
_CYCLES, _ISSUED, _EXIT = range(3)
# The others have a kind, a place and a value. The places of scalars are the registers, and then SMEM's words.
# A scalar's mark is added to the kinds _READ and _WRITTEN.
# The places of pending results are those of `times`, and then the FIFOs, each with its results in order.
_PENDING, _READ, _WRITTEN, _LEFT_PENDING, _SPENT, _OUTCOME = 0, 1, 5, 9, 10, 11

_FEWEST_CYCLES, _MOST_FOR_A_LOOP = 256, 512
_CAUSES = 16
"""A pending result's value is its cycles times this, plus what a wait for it counts as."""
_LONGEST_RUN = 1 << 30
"""Instructions that ran equally often share a row. Its place is their start and column times this, plus their count."""


def _add(m: Machine, kind: int, place: int, value: int) -> None:
    row = m.recordings[min(m.counters[RECORDED], len(m.recordings) - 1)]
    row[0], row[1], row[2] = kind, place, value
    m.counters[RECORDED] += 1


def _scalar(m: Machine, core: int, place: int) -> tuple[int, int]:
    """Returns the value and the mark of a scalar register or an SMEM word."""
    if place < REGISTERS:
        return m.registers[core, place], m.marked[core, place]
    return m.smem[core, place - REGISTERS], m.smem_marked[core, place - REGISTERS]


def _set_scalar(m: Machine, core: int, place: int, value: int, mark: int) -> None:
    if place < REGISTERS:
        m.registers[core, place], m.marked[core, place] = value, mark
    else:
        m.smem[core, place - REGISTERS], m.smem_marked[core, place - REGISTERS] = value, mark
    probed_write(m, core, place, STILL)


def _add_pending(m: Machine, core: int, kind: int) -> None:
    for number in range(len(m.timed)):
        place = m.timed[number]
        left = m.times[core, place] - m.cores[core, NOW]
        if left > 0:
            _add(m, kind, place, left * _CAUSES + (m.awaited_as[core, place] if place < REGISTERS else 0))
    for unit in range(m.fifos.shape[1]):
        fifo = m.fifos[core, unit]
        for place in range(fifo[0], fifo[0] + fifo[1]):
            left = fifo[2 + place % (len(fifo) - 2)] - m.cores[core, NOW]
            _add(m, kind, m.times.shape[1] + unit, max(left, 0) * _CAUSES)


def _matches(m: Machine, core: int, old: int, new: int) -> bool:
    """Whether the loop starts in the state of the `old` recording. The `new` one lists only pending results so far."""
    rows, pending = m.recordings, m.counters[RECORDED] - new
    if rows[old, _STARTED_WITH_END] - old < pending:
        return False
    for row in range(rows[old, _STARTED_WITH_END] - 1, old + 1, -1):  # scalars differ more often, and come last
        kind, place, value = rows[row, 0], rows[row, 1], rows[row, 2]
        if row - old < pending:
            if kind != _PENDING or place != rows[new + row - old, 1] or value != rows[new + row - old, 2]:
                return False
        elif kind == _PENDING:
            return False
        elif kind < _WRITTEN:
            held, mark = _scalar(m, core, place)
            if held != value or mark != kind - _READ or probed_read(m, core, place):
                return False
    return True


def _replay(m: Machine, core: int, old: int) -> None:
    rows, state = m.recordings, m.cores[core]
    end = state[NOW] + rows[old + 1, _CYCLES]
    for unit in range(m.fifos.shape[1]):
        m.fifos[core, unit, 0] = m.fifos[core, unit, 1] = state[IN_FIFOS] = 0
    for row in range(old + 2, rows[old, _END]):
        kind, place, value = rows[row, 0], rows[row, 1], rows[row, 2]
        if (kind == _PENDING or kind == _LEFT_PENDING) and place >= m.times.shape[1]:
            fifo = m.fifos[core, place - m.times.shape[1]]
            if kind == _LEFT_PENDING:
                fifo[2 + fifo[1]], fifo[1], state[IN_FIFOS] = end + value // _CAUSES, fifo[1] + 1, state[IN_FIFOS] + 1
        elif kind == _PENDING or kind == _LEFT_PENDING:
            m.times[core, place] = (end + value // _CAUSES) * (kind == _LEFT_PENDING)
            if place < REGISTERS:
                m.awaited_as[core, place] = value % _CAUSES
        elif kind == _SPENT:
            m.spent[core, state[AT_SITE], place] += value
        elif kind == _OUTCOME:
            first, column = place // _LONGEST_RUN // OUTCOME_COLUMNS, place // _LONGEST_RUN % OUTCOME_COLUMNS
            for pc in range(first, first + place % _LONGEST_RUN):
                m.outcomes[pc, column] += value
        elif row >= rows[old, _STARTED_WITH_END]:
            _set_scalar(m, core, place, value, kind - _WRITTEN)
    state[NOW], state[ACCOUNTED] = end, end
    state[ISSUED], state[PC] = end + rows[old + 1, _ISSUED], rows[old + 1, _EXIT]
    m.counters[BUNDLES] += rows[old, _END] - old
    m.counters[WORK] += rows[old, _END] - old


def enter_loop(m: Machine, timing: Timing, rows: Array, core: int, head: int) -> int:
    """Skips the loop if a recording matches. Returns the place of a recording that it starts instead, or else 0."""
    state, latest, new = m.cores[core], m.latest[core, head], m.counters[RECORDED]
    if latest[0] < 0 or state[NOW] != state[ACCOUNTED] or m.counters[BUNDLES] >= BUNDLES_BETWEEN_PAUSES:
        return 0
    m.counters[RECORDED] += 2
    _add_pending(m, core, _PENDING)
    old = latest[0] if m.counters[RECORDED] < len(m.recordings) else 0
    while old and not _matches(m, core, old, new):
        old = m.recordings[old, _PREVIOUS]
    if old and state[NOW] + m.recordings[old + 1, _CYCLES] < min(state[PAUSE_AT], timing.max_cycles):
        _replay(m, core, old)
    if old or latest[1] == _MOST_FOR_A_LOOP or 2 * new > len(m.recordings):
        m.counters[RECORDED] = new
        return 0
    m.counters[RECORDINGS] += 1
    m.recordings[new + 1, _CYCLES] = state[NOW]
    for column in range(m.spent.shape[2]):
        m.spent_before[column] = m.spent[core, state[AT_SITE], column]
    for pc in range(head, rows[head, KERNEL_END]):
        for column in range(OUTCOME_COLUMNS):
            m.outcomes_before[pc, column] = m.outcomes[pc, column]
    return new


def _touch(m: Machine, core: int, place: int, is_read: bool) -> None:
    if 0 < place < len(m.touched) and m.touched[place] != m.counters[RECORDINGS]:
        m.touched[place] = m.counters[RECORDINGS]
        value, mark = _scalar(m, core, place)
        _add(m, _READ + mark if is_read else _WRITTEN, place, value)


def note(m: Machine, rows: Array, operands: Array, core: int, pc: int) -> None:
    """Records the scalars that an instruction is about to use. A write under a guard may keep the old value."""
    code, is_guarded, registers, address = rows[pc, CODE], rows[pc, GUARD] > 0, m.registers[core], 0
    _touch(m, core, rows[pc, GUARD], True)
    if code == VALUE_ONLY:
        return
    for at in range(rows[pc, OPERANDS], rows[pc, OPERANDS_END]):
        _touch(m, core, operands[at, 0], True)
        _touch(m, core, operands[at, 2], True)
        address = registers[operands[at, 0]] + operands[at, 1] + registers[operands[at, 2]] * operands[at, 3]
    for word in range(0 if not SLD <= code <= AST or address < 0 else 1 if code == SLD or code == SST else 2):
        _touch(m, core, REGISTERS + address // 4 + word, code <= ALD or is_guarded)
    if code <= ALD or code == VTOS:
        _touch(m, core, rows[pc, RESULT], is_guarded)


def _add_outcomes(m: Machine, head: int, end: int) -> None:
    for column in range(OUTCOME_COLUMNS):
        first, run = head, 0
        for pc in range(head, end + 1):
            more = m.outcomes[pc, column] - m.outcomes_before[pc, column] if pc < end else 0
            if more != run:
                if run:
                    _add(m, _OUTCOME, (OUTCOME_COLUMNS * first + column) * _LONGEST_RUN + pc - first, run)
                first, run = pc, more


def leave_loop(m: Machine, rows: Array, core: int, head: int, new: int) -> None:
    """Ends the recording. A loop that is too short to gain from it is never recorded again."""
    state, latest, recordings, started_with_end = (
        m.cores[core],
        m.latest[core, head],
        m.recordings,
        m.counters[RECORDED],
    )
    for row in range(new + 2, min(started_with_end, len(recordings))):
        if recordings[row, 0] != _PENDING:
            value, mark = _scalar(m, core, recordings[row, 1])
            _add(m, _WRITTEN + mark, recordings[row, 1], value)
    _add_pending(m, core, _LEFT_PENDING)
    for column in range(m.spent.shape[2]):
        more = m.spent[core, state[AT_SITE], column] - m.spent_before[column]
        if more:
            _add(m, _SPENT, column, more)
    _add_outcomes(m, head, rows[head, KERNEL_END])
    cycles = state[NOW] - recordings[new + 1, _CYCLES]
    if cycles < _FEWEST_CYCLES or m.counters[RECORDED] >= len(recordings):
        m.counters[RECORDED], latest[0] = new, latest[0] or -1
        return
    first, second = recordings[new], recordings[new + 1]
    first[_PREVIOUS], first[_STARTED_WITH_END], first[_END] = latest[0], started_with_end, m.counters[RECORDED]
    second[_CYCLES], second[_ISSUED], second[_EXIT] = cycles, state[ISSUED] - state[NOW], state[PC]
    latest[0], latest[1] = new, latest[1] + 1
