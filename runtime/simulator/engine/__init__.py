"""The timing engine: issue, the scalar unit, DMA, and the traps on memory. Here is its state; `cores.py` runs it.

It computes no vector or matrix value. For a run with values it writes each such instruction, with its scalar
operands, to a trace that `values.py` replays, and pauses where a scalar must come back from there. An estimate
does that only in the launches whose values it follows, and elsewhere goes on with a guess. Either way that scalar is
marked, and so is all that is computed from it.

A remote instruction returns to Python too, where `network.py` carries it out.

The functions in this folder run as machine code, so they keep to the part of Python that `../native` translates.
No index is checked there, and integers wrap at 64 bits. So a check of a program's address must not add to it.
"""

from typing import NamedTuple

from ....support.shapes import Array

_NAMES = (  # noqa: SIM905
    "smov sadd ssub smul smin smax sminu smaxu sand sor sxor sshl sshr ssar seq sne slt sle sltu sleu ssel "
    "sdiv srem sdivu sremu lea pnot chipid coreid sld ald sst ast jump leave call ret halt "
    "vld vst vtos dma dmawait signal semwait dmasignal dmatake semadd semread semcheck barrier hostcall "
    "rdma rsignal rsemadd fault forget"
).split()
# fmt: off
(
    SMOV, SADD, SSUB, SMUL, SMIN, SMAX, SMINU, SMAXU, SAND, SOR, SXOR, SSHL, SSHR, SSAR, SEQ, SNE, SLT, SLE, SLTU, SLEU,
    SSEL, SDIV, SREM, SDIVU, SREMU, LEA, PNOT, CHIPID, COREID, SLD, ALD, SST, AST, JUMP, LEAVE, CALL, RET, HALT,
    VLD, VST, VTOS, DMA, DMAWAIT, SIGNAL, SEMWAIT, DMASIGNAL, DMATAKE, SEMADD, SEMREAD, SEMCHECK, BARRIER, HOSTCALL,
    RDMA, RSIGNAL, RSEMADD, FAULT, FORGET, VALUE_ONLY,
) = range(len(_NAMES) + 1)
CODES = {name: code for code, name in enumerate(_NAMES)}
CODES |= {"peq": SEQ, "pne": SNE, "plt": SLT, "ple": SLE, "pand": SAND, "por": SOR, "ptos": SMOV}

# Columns of an instruction's row.
(
    CODE, RESULT, GUARD, LATENCY, HOLD, UNIT, UNIT_END, TILE, SOURCE, DESTINATION,
    OPERANDS, OPERANDS_END, READS, READS_END, BUNDLE_END, COMMUNICATES, SITE, SLOT, UNIT_KIND,
    LOOP_END, KERNEL_END, ASIDE, LINE, FIFO_ROLE, FIFO, AMOUNT_QUEUED, COLUMNS,
) = range(27)
NO_FIFO, LATCHES, STREAMS, TAKES = range(4)
NO_TILE, FILLS_TILE, SETS_TILE, ADDS_TO_TILE = range(4)
VMEM, SMEM, CMEM, HBM, HOST = range(5)
# Each space has a channel, whose bandwidth its copies share. PCIe has a second one, for the way out.
TO_HOST, CHANNELS = 5, 6

# Columns of a core's state.
(
    PC, NOW, ISSUED, STATUS, DEPTH, WAITS_ON, WAITS_FOR, CALLED_AT, COMMUNICATING, AT_SITE, ACCOUNTED, PAUSE_AT,
    PAUSED_SITE, DRAWS, AT_LINE, LINE_SINCE, WAITED_AT, IN_FIFOS, CORE_COLUMNS,
) = range(19)
RUNNING, AWAITING_DMA, AT_BARRIER, AT_SEMAPHORE, HALTED = range(5)  # a core in the first two can go on by itself

# Columns of what a core has spent on one launch; see activity.py. The stalls for units are in the order of UNIT_KIND.
(
    RUNS, MOVED, ISSUING, FOR_OPERAND, FOR_MATRIX_RESULT, FOR_CROSS_LANE_RESULT, FOR_TILE, FOR_EUP, FOR_XLU, FOR_MXU,
    FOR_BRANCH, FOR_LAUNCH, FOR_DMA, FOR_DMA_QUEUE, FOR_HOST, FOR_OTHERS, ON_UNITS,
) = range(17)
IN_SLOTS = ON_UNITS + 3
EUP_KIND, XLU_KIND, MXU_KIND = range(3)

# The whole machine's counters. Until the cycle HORIZON, nothing can arrive from another chip. `forget` fills memory
# with the word FILL, and FILL_LOADED_AT is one more than the first instruction that has loaded that word from SMEM.
# WORK counts the bundles that were simulated, and the rows of recordings that were replayed.
(
    DMAS, HBM_BYTES, DATA_DEPENDENT, TRACED, STOPPED_CORE, STOPPED_AT, DETAIL, BUNDLES, LOGGED, RECORDED, RECORDINGS,
    HORIZON, PCIE_BYTES, BYTES_TO_HOST, FILL, FILL_LOADED_AT, WORK, PROBING, WATCHED, COUNTERS,
) = range(20)

# Columns of an instruction's outcomes. Only an instruction with a LINE, which is in a user's kernel, counts its stalls.
RAN, SKIPPED, STALLED, OUTCOME_COLUMNS = range(4)

# Columns of a credit; see semaphores.py.
DUE, AMOUNT, STAMP, CREDIT_COLUMNS = range(4)

# The marks of a scalar. They combine by `|`, and a guess stands for data too.
FROM_DATA, GUESSED = 1, 3

# Columns of what a core has done in the loop of a `leave`: the trips since it entered, when it last stayed, the cycles
# of all trips, and how often it had to guess whether to stay.
TRIPS, STAYED_AT, LOOP_CYCLES, GUESSES, LOOP_COLUMNS = range(5)

# Columns of a backward jump's lap; see laps.py. The engine stops there once the loop has done PATIENCE more WORK than
# it had SINCE, and the COUNTDOWN of trips has run out.
SINCE, PATIENCE, COUNTDOWN, LAP_COLUMNS = range(4)
NOT_ENTERED = -1

# Why a scalar moves in a probe: it did so before the probe, or is computed from one that moves. For a new guess, the
# reason is the least number that it stays below, negated.
STILL, ASSUMED, COMPUTED = range(3)
UNUSED, READ_FIRST, WRITTEN_FIRST = range(3)

# Columns of a watched instruction. LOADED is the word that it loads. Each operand has three columns: its value, and
# why its register and its index move.
BY_CORE, AT_PC, GUARD_MOVES, OPERANDS_MOVE, LOADED, LOW_MOVES, HIGH_MOVES, WATCHED_OPERANDS = range(8)

# A choice for a `jump` is 0 or 1, which holds where its guard is a guess. With ALWAYS added, it holds in any case.
NO_CHOICE, ALWAYS = -1, 2

# The tracks of the log; see timeline.py. A copy's track is COPIES plus its channel.
KERNELS, LINES, WAITS, COPIES = range(4)

# Why `advance` returned. From OUT_OF_BOUNDS on, these are traps.
(
    CONTINUE, FINISHED, PAUSED, NEEDS_VALUES, REMOTE, AT_HORIZON, AT_LOOP, OUT_OF_BOUNDS, MISALIGNED, READ_IN_FLIGHT,
    WRITE_IN_FLIGHT, BAD_SEMAPHORE, BAD_CALL, BAD_SEGMENT, DMA_AT_HALT, DEADLOCK, OUT_OF_CYCLES, LEFT_ON_SEMAPHORE,
    FAULTED, FIFO_FULL, FIFO_EMPTY, LEFT_IN_FIFO, OVERSIZED,
) = range(23)
# fmt: on

NEVER = 1 << 62
TICKS = 1 << 16
"""A copy lasts a whole number of these parts of a cycle. Sums of such times are exact in floats up to cycle 2^37."""
REGISTERS = 1 + 5 * 256
GRANULE = 512
DEEPEST_CALLS = 16
MOST_CORES = 16
MOST_CREDITS = 64
LOG_ROWS = 1 << 14
WATCHED_ROWS = 1 << 11
MOST_OPERANDS = 16
BUNDLES_BETWEEN_PAUSES = 1 << 22
"""Python sees Ctrl-C only when the engine returns."""
ARGUMENT_WORDS = 2
"""Each of a kernel's arguments takes this much of SMEM, from address 0."""
STAMP_BITS = 16
"""The low bits of a copy's stamp name its core and semaphore, and the others count the copies."""


class Machine(NamedTuple):
    """The state of one chip. Arrays that hold something for each core have the core as their first index."""

    cores: Array
    registers: Array
    marked: Array
    """Where each register's value came from: 0, FROM_DATA or GUESSED."""
    times: Array
    """The cycles at which: each register can be read; the pushes into each tile have landed; no matmul reads it any
    more; the EUP, each XLU and each MXU is free; and each MXU can latch again. The first three have a place for every
    register."""
    fifos: Array
    """The result FIFO of each matrix unit; see fifos.py."""
    timed: Array
    """The entries of `times` that this chip uses."""
    stack: Array
    smem: Array
    smem_marked: Array
    valued: Array
    """Whether the value engine runs each launch too. Entry 0 is for `main`."""
    rooms: Array
    """How many places each launch's guesses are spread over: first for each `vtos`, then for each scalar argument. With
    0, the value stays as it is."""
    guessed: Array
    """Whether a guess decided one of each launch's branches or copies."""
    choices: Array
    """What an estimate assumes: for a `leave` the most trips, and for a `jump` whether it is taken."""
    loops: Array
    """The LOOP_COLUMNS of each `leave` on each core."""
    semaphores: Array
    signalled_at: Array
    dma_done: Array
    """The cycle at which each semaphore's DMAs end."""
    dma_last: Array
    """The stamp of each semaphore's last DMA."""
    dma_waited: Array
    """The stamp up to which each semaphore's DMAs have been waited for."""
    credits: Array
    """What copies will add to each semaphore, as a ring."""
    credit_ends: Array
    """How many credits have left each ring, and how many have entered it."""
    queue: Array
    """When each of the DMAs in flight ends."""
    channels: Array
    """The time at which each channel's bandwidth is free."""
    link_load: Array
    """The bytes per cycle that remote copies take of HBM's bandwidth, and the cycle until which they do."""
    written_by: Array
    """The stamp of the last DMA to each granule. A stamp says which semaphore it used, and how recent it is."""
    read_by: Array
    first_granule: Array
    """Where each core's memories begin in `written_by`, or -1 for one that is not watched."""
    sizes: Array
    bytes_per_cycle: Array
    segments: Array
    """The cycles that each host segment computes for, and the granules of host memory that it uses."""
    counters: Array
    spent: Array
    """Where the cycles of each launch went, on each core."""
    awaited_as: Array
    """The cause of a stall for a register, by what last wrote it."""
    outcomes: Array
    """How often each instruction ran, how often its guard was false, and for how long it held up the core."""
    log: Array
    """Spans of time: core, track, start, end, what it was, and bytes. It has no rows unless a timeline is wanted."""
    trace: Array
    arguments: Array
    """The operand values of the current instruction."""
    laps: Array
    """The LAP_COLUMNS of each backward jump on the first core. It has no rows unless steady trips are skipped."""
    moving: Array
    """Why each register, and then each word of SMEM, moves in the current probe."""
    first_use: Array
    """What the current probe has first done with each of those scalars."""
    watched: Array
    recordings: Array
    """The recorded runs of loops. This field and the later ones belong to `replay.py`."""
    latest: Array
    """The last recording of each loop on each core, and how many it has."""
    touched: Array
    """The last recording that used each scalar."""
    spent_before: Array
    outcomes_before: Array


class Timing(NamedTuple):
    with_values: bool
    shared_bandwidth: bool
    dma_latency: int
    launch: int
    host_call: int
    max_cycles: int
    chip: int
    mxu_queue: int
