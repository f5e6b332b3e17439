"""Orders one basic block and packs it into bundles, cycle by cycle where its own order is not good enough."""

from bisect import insort
from collections import Counter, defaultdict
from heapq import heappop, heappush

from ...analysis.basic_blocks import BasicBlock
from ...targets.chip import Chip
from ...targets.instruction import Instruction, Pool, Register
from ...targets.isa import SLOTS, unit_count
from .dependences import DependenceGraph
from .liveness import peaks_ahead, pool_size
from .placing import place_in_order
from .timing import IssueTimeline, busy_cycles, long_latency

_MOST_CANDIDATES = 24
"""Only this many instructions are tried for a slot in a cycle, so that a long block takes linear time."""
_LONG_BLOCK = 1000
_AHEAD_PER_REGISTER = 64
"""An instruction that issues early leaves one register free for every this many instructions that it passes."""


class _Pressure:
    """Lets an instruction issue early only if its result fits in registers that the block's own order leaves free."""

    def __init__(self, instructions: list[Instruction], leaving: set[Register], chip: Chip) -> None:
        self.instructions, self.leaving = instructions, leaving
        self.peaks = peaks_ahead(instructions, leaving)
        self.pools = [i.result.pool if i.result and i.result not in i.reads else None for i in instructions]
        """The pool from which each instruction takes a new register, if any."""
        self.sizes = {pool: pool_size(pool, chip) for pool in set(self.pools) if pool}
        self.unread = dict(Counter([register for instruction in instructions for register in instruction.reads]))
        self.done = [False] * len(instructions)
        self.oldest = 0
        self.early: dict[Pool, set[Register]] = defaultdict(set)

    def allows(self, number: int) -> bool:
        if number == self.oldest or not (pool := self.pools[number]):
            return True
        early, spare = self.early[pool], self.sizes[pool] - self.peaks[self.oldest].get(pool, 0)
        if (left := spare - len(early)) > spare // 2 or left > (number - self.oldest) // _AHEAD_PER_REGISTER:
            return True
        for register in (reads := self.instructions[number].reads):
            is_last_use = self.unread[register] == reads.count(register)
            if is_last_use and register.pool == pool and register not in self.leaving:
                return True
        return False

    def issue(self, number: int) -> None:
        instruction, pool = self.instructions[number], self.pools[number]
        for register in instruction.reads:
            self.unread[register] -= 1
            if not self.unread[register] and register not in self.leaving:
                if register in (early := self.early[its_pool := register.pool]):
                    early.remove(register)
                elif its_pool == pool:  # the result takes over a register that the block's own order has room for
                    pool = None
        if instruction.result and pool:
            self.early[pool].add(instruction.result)
        self.done[number] = True
        while self.oldest < len(self.done) and self.done[self.oldest]:
            if result := self.instructions[self.oldest].result:
                self.early[result.pool].discard(result)
            self.oldest += 1


def list_schedule(
    block: BasicBlock,
    chip: Chip,
    by_height: bool,
    leaving: set[Register] | None,
    before: IssueTimeline | None = None,
    tolerance: float | None = None,
) -> BasicBlock:
    """Schedules ready instructions in their order or, `by_height`, by the longest path to the block's end.

    `leaving` is what is live after the block, if its registers are virtual. `before` has what is still running.
    The order is far cheaper to follow, so it is kept if heights could save at most `tolerance` cycles."""
    if not (code := block.instructions):
        return BasicBlock(block.label, code, [])
    graph = DependenceGraph(code, chip)
    earliest = before.waits(code, graph.latencies) if before else [0] * len(code)
    by_height, tries = by_height and not is_paced_by_matmuls(block, chip), []
    if not by_height or tolerance is not None:
        tries.append(place_in_order(block, graph, leaving, earliest))
    needed = max(tries[0]) + 1 - (tolerance or 0) if tries else 0
    if by_height and (not tries or (needed > busy_cycles(block, chip) and needed > max(graph.earliest()) + 1)):
        heights, is_long = graph.heights(), leaving is not None and len(code) > chip.vector_registers
        tries.insert(0, issue_cycles(graph, _paced(code, heights, chip) if is_long else heights, leaving, earliest))
    cycles = min(tries, key=max)
    order = sorted(range(len(code)), key=cycles.__getitem__)
    return block.scheduled([code[number] for number in order], sorted(cycles))


def is_paced_by_matmuls(block: BasicBlock, chip: Chip) -> bool:
    """Whether the block uses a result FIFO, or is long or a loop and takes turns on several accumulators of a unit.

    Lowering has spread the other work evenly between its matmuls. By height, all that feeds them would go first."""
    is_long = block.is_loop or len(block.instructions) > _LONG_BLOCK
    if block.streams or not (is_long and any(opcode.unit == "mxu" for opcode in block.opcodes)):
        return block.streams
    sums = {i.result for i in block.instructions if i.result and i.opcode.unit == "mxu"}
    return len(sums) > len({tile.unit(chip) for tile in sums})


def _paced(code: list[Instruction], heights: list[int], chip: Chip) -> list[int]:
    """Lowers each height by the cycle at which the busiest slot would reach the instruction in the block's order.

    By height alone, a long block starts all its chains first, and has no register left to go on with them. The last
    chains do go by height alone, so that they end together and leave no tail in which one waits for its latencies.
    """
    cycles = max(count / chip.slots(slot) for slot, count in Counter(i.opcode.slot for i in code).items())
    latest = max(cycles - min(max(heights), long_latency(chip)), 0) * len(code)
    return [round(height * len(code) - min(number * cycles, latest)) for number, height in enumerate(heights)]


def issue_cycles(
    graph: DependenceGraph, priorities: list[int], leaving: set[Register] | None, earliest: list[int]
) -> list[int]:
    """Returns each instruction's cycle. Among the ready ones, the highest priority issues first."""
    instructions, chip = graph.instructions, graph.chip
    pressure = None if leaving is None else _Pressure(instructions, leaving, chip)
    followers: list[list[tuple[int, int]]] = [[] for _ in instructions]
    for number, edges in enumerate(graph.edges):
        for source, latency, _ in edges:
            followers[source].append((number, latency))
    unmet, earliest = [len(edges) for edges in graph.edges], list(earliest)
    waiting = sorted((earliest[number], number) for number, count in enumerate(unmet) if not count)
    ready: dict[str, list[tuple[int, int]]] = {slot: [] for slot in SLOTS}
    queue_of: list[object] = [None] * len(instructions)
    slots = {slot: chip.slots(slot) for slot in SLOTS}
    free_at = {unit: [0] * unit_count(unit, chip) for unit in ("xlu", "eup")}  # the graph already spaces matmuls
    cycles, issued = [0] * len(instructions), 0
    units_of = [free_at.get(instruction.opcode.unit or "") for instruction in instructions]

    def can_issue(number: int) -> bool:
        units = units_of[number]
        return (not units or min(units) <= cycle) and (not pressure or pressure.allows(number))

    def pick(queue: list[tuple[int, int]]) -> tuple[int, int] | None:
        for entry in queue[:_MOST_CANDIDATES]:
            if can_issue(entry[1]):
                return entry
        if pressure and len(queue) > _MOST_CANDIDATES:  # the oldest ones free the registers that the others lack
            for number in range(pressure.oldest, min(pressure.oldest + _MOST_CANDIDATES, len(instructions))):
                if queue_of[number] is queue and not pressure.done[number] and can_issue(number):
                    return -priorities[number], number
        return None

    cycle, free = 0, dict(slots)
    while issued < len(instructions):
        while waiting and waiting[0][0] <= cycle:
            number = heappop(waiting)[1]
            queue_of[number] = queue = ready[instructions[number].opcode.slot]
            insort(queue, (-priorities[number], number))
        count = issued
        for slot, queue in ready.items():
            while queue and free[slot] and (entry := pick(queue)):
                queue.remove(entry)
                free[slot], number = free[slot] - 1, entry[1]
                cycles[number], issued = cycle, issued + 1
                if units := units_of[number]:
                    units[units.index(min(units))] = cycle + graph.holds[number]
                if pressure:
                    pressure.issue(number)
                for follower, latency in followers[number]:
                    if cycle + latency > earliest[follower]:
                        earliest[follower] = cycle + latency
                    unmet[follower] -= 1
                    if not unmet[follower]:
                        heappush(waiting, (earliest[follower], follower))
        if issued == count:  # nothing more fits in this bundle
            events = [time for units in free_at.values() for time in units if time > cycle] + [
                time for time, _ in waiting[:1]
            ]
            cycle, free = min(events) if free == slots else cycle + 1, dict(slots)
    return cycles
