"""The compiler's model of in-order issue: when a sequence of instructions runs, and in which bundles."""

from collections import Counter
from collections.abc import Iterable

from ...targets.chip import Chip
from ...targets.instruction import Instruction, Register
from ...targets.isa import SLOTS, Effect, Opcode
from .accesses import may_overlap

Unit = tuple[str, int]
"""A unit's kind and number. The number is 0 for `xlu` and `eup`."""


def timings(instructions: Iterable[Instruction], chip: Chip) -> list[tuple[int, int]]:
    """Returns each instruction's latency, and how long it holds its unit."""
    known: dict[Opcode, tuple[int, int]] = {}
    found = []
    for instruction in instructions:
        if (timing := known.get(instruction.opcode)) is None:
            timing = instruction.latency(chip), instruction.unit_cycles(chip)
            if instruction.opcode.unit != "mxu":
                known[instruction.opcode] = timing
        found.append(timing)
    return found


def unit_of(instruction: Instruction, chip: Chip) -> Unit:
    kind = instruction.opcode.unit or ""
    return kind, instruction.mxu(chip) if kind == "mxu" else 0


def unit_copies(unit: Unit, chip: Chip) -> int:
    return chip.xlus if unit[0] == "xlu" else 1


def resource_bounds(instructions: list[Instruction], chip: Chip) -> dict[str | Unit, float]:
    """Returns the cycles that the instructions need on each kind of slot and on each unit."""
    used = Counter(instruction.opcode.slot for instruction in instructions)
    bounds: dict[str | Unit, float] = {slot: count / chip.slots(slot) for slot, count in used.items()}
    on_units = [instruction for instruction in instructions if instruction.opcode.unit]
    for instruction, (_, hold) in zip(on_units, timings(on_units, chip)):
        unit = unit_of(instruction, chip)
        bounds[unit] = bounds.get(unit, 0) + hold / unit_copies(unit, chip)
    return bounds


class IssueTimeline:
    """Issues instructions in the order given, each as early as the machine lets it."""

    def __init__(self, chip: Chip) -> None:
        self.chip, self.now = chip, 0
        self._ready: dict[Register, int] = {}
        self._filled: dict[Register, int] = {}
        self._held: dict[Register, int] = {}
        self._units: dict[Unit, list[int]] = {}
        self._slots = {slot: chip.slots(slot) for slot in SLOTS}
        self._bundle: list[Instruction] = []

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

    def _fits(self, instruction: Instruction) -> bool:
        opcode, free = instruction.opcode, self._slots[instruction.opcode.slot]
        for other in self._bundle:
            free -= other.opcode.slot == opcode.slot
            if other.result and (other.result == instruction.result or other.result in instruction.reads):
                if not (opcode.name.startswith("mpush") and other.opcode.name.startswith("mpush")):
                    return False
            elif opcode.is_branch or Effect.NONE in (opcode.effect, other.opcode.effect):
                continue
            if Effect.SYNC in (opcode.effect, other.opcode.effect):
                return False
            if other.opcode.is_store and opcode.space and may_overlap(other, instruction):
                return False
        return free > 0

    def run(self, instructions: list[Instruction], jumps: bool = False) -> list[int]:
        """Issues a block and returns each instruction's cycle in it. With `jumps`, it ends in a taken branch."""
        start, cycles = self.now, []
        for instruction, (latency, hold) in zip(instructions, timings(instructions, self.chip)):
            time = self.earliest(instruction, latency)
            if time > self.now or not self._fits(instruction):
                self.now, self._bundle = max(time, self.now + 1), []
            self._bundle.append(instruction)
            self.record(instruction, self.now, latency, hold)
            cycles.append(self.now - start)
        self.now, self._bundle = self.now + (self.chip.branch_cycles if jumps else bool(instructions)), []
        return cycles

    def replay(self, instructions: list[Instruction], cycles: list[int]) -> None:
        """Records what an already scheduled block leaves running on the units."""
        for instruction, cycle in zip(instructions, cycles):
            if instruction.opcode.unit:
                latency, hold = instruction.latency(self.chip), instruction.unit_cycles(self.chip)
                self.record(instruction, self.now + cycle, latency, hold)
        self.now += cycles[-1] + 1 if cycles else 0

    @property
    def is_busy(self) -> bool:
        return any(time > self.now for time in self._ready.values())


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
