"""The engine's part in skipping steady trips, which `../steady` explains.

It stops at the end of a trip of a long loop. During a probe it marks the scalars that move from trip to trip, and all
that is computed from them, and lists the instructions that use one.
"""

from ....support.shapes import Array
from . import (
    ALD, AST, AT_PC, BY_CORE, CODE, COMPUTED, COUNTDOWN, FORGET, GUARD, GUARD_MOVES, HIGH_MOVES, LOADED, LOW_MOVES,
    NOT_ENTERED, OPERANDS, OPERANDS_END, OPERANDS_MOVE, PATIENCE, PROBING, READ_FIRST, REGISTERS, RESULT, SEMREAD,
    SINCE, SLD, SST, STILL, VLD, VTOS, WATCHED, WATCHED_OPERANDS, WORK, WRITTEN_FIRST, Machine,
)  # fmt: skip


def is_due(m: Machine, jump: int) -> bool:
    """Counts a trip that this backward jump ends, and says whether to stop."""
    lap = m.laps[jump]
    if lap[SINCE] == NOT_ENTERED:
        lap[SINCE] = m.counters[WORK]
    lap[COUNTDOWN] -= 1
    return lap[COUNTDOWN] <= 0 and m.counters[WORK] - lap[SINCE] >= lap[PATIENCE]


def drawn_below(room: int) -> int:
    return -min(room, 1 << 31) if room > 1 else STILL


def probed_read(m: Machine, core: int, place: int) -> int:
    """Returns why the scalar moves, which outside a probe none does."""
    if not m.counters[PROBING]:
        return STILL
    m.first_use[core, place] = m.first_use[core, place] or READ_FIRST
    return m.moving[core, place]


def probed_write(m: Machine, core: int, place: int, why: int) -> None:
    if m.counters[PROBING]:
        m.first_use[core, place], m.moving[core, place] = m.first_use[core, place] or WRITTEN_FIRST, why


def watch(m: Machine, rows: Array, operands: Array, core: int, pc: int) -> None:
    """Lists the instruction that is about to run if it uses a moving scalar, and marks its result."""
    code, guard, registers = rows[pc, CODE], rows[pc, GUARD], m.registers[core]
    entry, moves, last = m.watched[m.counters[WATCHED]], STILL, 0
    entry[BY_CORE], entry[AT_PC], entry[GUARD_MOVES] = core, pc, probed_read(m, core, guard)
    runs = (not guard or registers[guard] != 0) and not (VLD <= code <= VTOS or code >= FORGET)
    for n in range(rows[pc, OPERANDS_END] - rows[pc, OPERANDS] if runs else 0):
        operand, column = operands[rows[pc, OPERANDS] + n], WATCHED_OPERANDS + 3 * n
        entry[column] = last = registers[operand[0]] + operand[1] + registers[operand[2]] * operand[3]
        entry[column + 1], entry[column + 2] = probed_read(m, core, operand[0]), probed_read(m, core, operand[2])
        moves |= entry[column + 1] | entry[column + 2]
    word, is_wide = REGISTERS + last // 4, code == ALD or code == AST
    if runs and SLD <= code <= AST and not REGISTERS <= word < m.moving.shape[1] - is_wide:
        return  # the instruction traps
    if runs and SLD <= code <= ALD:
        entry[LOADED], entry[LOW_MOVES] = m.smem[core, last // 4], probed_read(m, core, word)
        entry[HIGH_MOVES] = probed_read(m, core, word + 1) if is_wide else STILL
        moves |= entry[LOW_MOVES] | entry[HIGH_MOVES]
    entry[OPERANDS_MOVE] = moves
    m.counters[WATCHED] += moves != STILL or entry[GUARD_MOVES] != STILL
    if runs and SST <= code <= AST:
        for place in range(word, word + 1 + is_wide):
            probed_write(m, core, place, COMPUTED if moves else STILL)
    elif runs and (code <= ALD or code == SEMREAD):
        probed_write(m, core, rows[pc, RESULT], COMPUTED if moves else STILL)
