"""Semaphores that copies add to. What a copy will add is a credit, which waits in a queue until the copy has ended."""

from . import (
    AMOUNT, AT_SEMAPHORE, AT_SITE, BAD_SEMAPHORE, CONTINUE, DETAIL, DMASIGNAL, DMATAKE, DUE, ISSUED, LEFT_ON_SEMAPHORE,
    MOST_CREDITS, NEVER, SEMADD, SEMREAD, STAMP, STATUS, WAITS_FOR, WAITS_ON, Machine,
)  # fmt: skip


def _collect(m: Machine, core: int, number: int, wanted: int, until: int) -> int:
    """Adds credits that are due by `until`, until the semaphore holds what is wanted. Returns the last one's time."""
    semaphore, due = core * m.semaphores.shape[1] + number, 0
    ends = m.credit_ends[semaphore]
    while ends[0] < ends[1] and m.semaphores[core, number] < wanted:
        credit = m.credits[semaphore, ends[0] % MOST_CREDITS]
        if credit[DUE] > until:
            break
        m.semaphores[core, number] += credit[AMOUNT]
        m.dma_waited[semaphore], due = max(m.dma_waited[semaphore], credit[STAMP]), credit[DUE]
        ends[0] += 1
    return due


def count_on_semaphore(m: Machine, core: int, code: int) -> int:
    """Runs an instruction from `dmasignal` to `semcheck`. The first argument becomes the result of `semread`."""
    x, state, semaphores = m.arguments, m.cores[core], m.semaphores.shape[1]
    if code == SEMADD:
        if not (0 <= x[0] < len(m.cores) and 0 <= x[1] < semaphores):
            return BAD_SEMAPHORE
        m.semaphores[x[0], x[1]] += x[2]
        m.signalled_at[x[0], x[1]] = max(m.signalled_at[x[0], x[1]], state[ISSUED] + 1)
        return CONTINUE
    if not 0 <= x[0] < semaphores:
        return BAD_SEMAPHORE
    semaphore = core * semaphores + x[0]
    if code == DMASIGNAL:
        ends = m.credit_ends[semaphore]
        is_full = ends[1] - ends[0] == MOST_CREDITS  # then the last credit grows, and is due later
        ends[1] += not is_full
        credit = m.credits[semaphore, (ends[1] - 1) % MOST_CREDITS]
        credit[AMOUNT] = credit[AMOUNT] * is_full + x[1]
        credit[DUE], credit[STAMP] = m.dma_done[semaphore], m.dma_last[semaphore]
    elif code == DMATAKE:
        state[ISSUED] = max(state[ISSUED], _collect(m, core, x[0], x[1], NEVER))
        state[STATUS], state[WAITS_ON], state[WAITS_FOR] = AT_SEMAPHORE, x[0], x[1]
    elif code == SEMREAD:
        _collect(m, core, x[0], NEVER, state[ISSUED])
        x[0] = m.semaphores[core, x[0]]
    else:
        for number in range(x[0], min(x[0] + x[1], semaphores)):
            _collect(m, core, number, NEVER, NEVER)
            m.counters[DETAIL], m.semaphores[core, number] = m.semaphores[core, number], 0
            if m.counters[DETAIL] and not m.guessed[state[AT_SITE]]:
                return LEFT_ON_SEMAPHORE
    return CONTINUE
