"""The compiler's model of in-order issue: when a sequence of instructions runs, and in which bundles."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache

from ...analysis.basic_blocks import BasicBlock
from ...targets.chip import Chip
from ...targets.instruction import Instruction, Register
from ...targets.isa import OPCODES, SLOTS, Opcode, unit_count
from .accesses import may_overlap

Unit = tuple[str, int]
"""A unit's kind and number. The number is 0 for `xlu` and `eup`."""


@cache
def _opcode_timings(chip: Chip) -> dict[Opcode, tuple[int, int]]:
    """Only a matmul's timing depends on its operands."""
    fixed = [Instruction(opcode) for opcode in OPCODES.values() if opcode.unit != "mxu" or opcode.is_fifo]
    return {instruction.opcode: _timing(instruction, chip) for instruction in fixed}


def _timing(instruction: Instruction, chip: Chip) -> tuple[int, int]:
    return instruction.latency(chip), instruction.unit_cycles(chip)


def timings(instructions: Iterable[Instruction], chip: Chip) -> list[tuple[int, int]]:
    """Returns each instruction's latency, and how long it holds its unit."""
    known = _opcode_timings(chip)
    return [known.get(instruction.opcode) or _timing(instruction, chip) for instruction in instructions]


def unit_of(instruction: Instruction, chip: Chip) -> Unit:
    kind = instruction.opcode.unit or ""
    return kind, instruction.mxu(chip) if kind == "mxu" else 0


def unit_copies(unit: Unit, chip: Chip) -> int:
    return chip.xlus if unit[0] == "xlu" else 1


def resource_bounds(instructions: list[Instruction], chip: Chip) -> dict[str | Unit, float]:
    """Returns the cycles that the instructions need on each kind of slot and on each unit."""
    used = Counter([instruction.opcode.slot for instruction in instructions])
    bounds: dict[str | Unit, float] = {slot: count / chip.slots(slot) for slot, count in used.items()}
    on_units = [instruction for instruction in instructions if instruction.opcode.unit]
    for instruction, (_, hold) in zip(on_units, timings(on_units, chip)):
        unit = unit_of(instruction, chip)
        bounds[unit] = bounds.get(unit, 0) + hold / unit_copies(unit, chip)
    return bounds


def busy_cycles(block: BasicBlock, chip: Chip) -> float:
    """Returns the cycles that the block needs on its busiest kind of slot or unit, if all copies share the work."""
    known, needs = _opcode_timings(chip), defaultdict[str, float](float)
    for opcode, count in block.opcodes.items():
        needs[opcode.slot] += count / chip.slots(opcode.slot)
        if opcode not in known:
            return max(resource_bounds(block.instructions, chip).values())
        if opcode.unit:
            needs[opcode.unit] += count * known[opcode][1] / unit_count(opcode.unit, chip)
    return max(needs.values(), default=0)


class IssueTimeline:
    """Issues instructions in the order given, each as early as the machine lets it."""

    def __init__(self, chip: Chip) -> None:
        self.chip, self.now = chip, 0
        self._ready: dict[Register, int] = {}
        self._filled: dict[Register, int] = {}
        self._held: dict[Register, int] = {}
        self._units: dict[Unit, list[int]] = {}
        self._slots = {slot: chip.slots(slot) for slot in SLOTS}

    def earliest(self, instruction: Instruction, latency: int) -> int:
        """Returns the first cycle at which the instruction's registers and its unit are ready."""
        time, ready, result, reads = self.now, self._ready, instruction.result, instruction.reads
        if result and result.file == "m":
            reads = reads[:-1] if instruction.opcode.updates or instruction.guard else reads
            time = max(time, (self._filled if instruction.opcode.unit else self._held).get(result, 0))
        elif result and result in ready:
            time = max(time, ready[result] - latency + 1)
        for register in reads:
            if ready.get(register, 0) > time:
                time = ready[register]
        if instruction.opcode.unit and (free_at := self._units.get(unit_of(instruction, self.chip))):
            time = max(time, min(free_at) - self.chip.mxu_queue_cycles * (instruction.opcode.is_fifo))
        return time

    def record(self, instruction: Instruction, time: int, latency: int, hold: int) -> None:
        if result := instruction.result:
            self._ready[result] = max(self._ready.get(result, 0), time + latency)
            if result.file == "m" and not hold:
                self._filled[result] = time + latency
            elif result.file == "m":
                for register in instruction.reads:
                    self._held[register] = max(self._held.get(register, 0), time + hold)
                self._held[result] = self._ready[result]
        if hold:
            unit = unit_of(instruction, self.chip)
            free_at = self._units.setdefault(unit, [0] * unit_copies(unit, self.chip))
            free_at[free_at.index(min(free_at))] = max(time, min(free_at) * (instruction.result is None)) + hold

    def run(self, instructions: list[Instruction], jumps: bool = False) -> list[int]:
        """Issues a block and returns each instruction's cycle in it. With `jumps`, it ends in a taken branch."""
        start = now = self.now
        ready, free, cycles = self._ready, dict(self._slots), list[int]()
        first, orders = 0, False  # where the open bundle starts, and whether it holds a store or synchronises
        for instruction, (latency, hold) in zip(instructions, timings(instructions, self.chip)):
            opcode, result, time = instruction.opcode, instruction.result, now
            if is_plain := not (hold or opcode.result == "m" or (result in ready and ready[result] > now)):
                for register in instruction.reads:
                    if register in ready and ready[register] > time:
                        time = ready[register]
            else:
                self.now = now
                time = self.earliest(instruction, latency)
            may_clash = not is_plain or opcode.is_sync or (orders and not opcode.is_pure)
            if time > now or not free[opcode.slot] or (may_clash and _clashes(instructions[first : len(cycles) + 1])):
                now, free, first, orders = max(time, now + 1), self._slots.copy(), len(cycles), False
            free[opcode.slot] -= 1
            orders = orders or opcode.is_store or opcode.is_sync
            if not is_plain:
                self.record(instruction, now, latency, hold)
            elif result:
                ready[result] = now + latency
            cycles.append(now - start)
        self.now = now + (self.chip.branch_cycles if jumps else bool(instructions))
        return cycles

    def replay(self, block: BasicBlock) -> None:
        """Records what an already scheduled block leaves running on the units."""
        instructions, cycles = block.instructions, block.cycles or []
        on_units = [number for number, instruction in enumerate(instructions) if instruction.opcode.unit]
        for number, timing in zip(on_units, timings(map(instructions.__getitem__, on_units), self.chip)):
            self.record(instructions[number], self.now + cycles[number], *timing)
        self.now += cycles[-1] + 1 if cycles else 0

    def waits(self, instructions: list[Instruction], latencies: list[int]) -> list[int]:
        """Returns how long each instruction of the next block must wait for what is still running."""
        if not (awaited := {register for register, time in self._ready.items() if time > self.now}):
            return [0] * len(instructions)
        awaited.update(self._held)
        return [
            self.earliest(i, latency) - self.now
            if i.opcode.unit or i.result in awaited or not awaited.isdisjoint(i.reads)
            else 0
            for i, latency in zip(instructions, latencies)
        ]


def _clashes(bundle: list[Instruction]) -> bool:
    """Whether the last instruction must wait for a register or for memory that one of the others uses."""
    last = bundle.pop()
    opcode = last.opcode
    for other in bundle:
        if other.result and (other.result is last.result or other.result in last.reads):
            if not (opcode.name.startswith("mpush") and other.opcode.name.startswith("mpush")):
                return True
        elif opcode.is_branch or opcode.is_pure or other.opcode.is_pure:
            continue
        if (
            opcode.is_sync
            or other.opcode.is_sync
            or (other.opcode.is_store and opcode.space and may_overlap(other, last))
        ):
            return True
    return False


def steady_cycles(body: list[Instruction], chip: Chip) -> list[int]:
    """Returns the cycles of a loop's instructions, branch included, in an iteration after the first."""
    timeline = IssueTimeline(chip)
    timeline.run(body, jumps=True)
    return timeline.run(body, jumps=True)


def long_latency(chip: Chip) -> int:
    """Returns a latency that only the matrix and cross-lane units exceed."""
    return min(chip.xlu_latency, chip.mxu_latency) // 2 + chip.eup_latency


def period(cycles: list[int], chip: Chip) -> int:
    """Returns the cycles from the start of one iteration to the start of the next."""
    return cycles[-1] + chip.branch_cycles
