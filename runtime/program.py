"""Machine code as the assembler and the simulator see it: named kernels of labels and bundles."""

from dataclasses import dataclass
from typing import Any

from ..support.errors import Error
from ..support.wording import count_text
from ..targets.chip import Chip
from ..targets.instruction import Bundle, Instruction, Label, Register, check_for_chip, has_limits
from ..targets.isa import OPCODES, Opcode

ENTRY = "main"
DEFAULT_MAX_CYCLES = 10**11
"""This is about a minute of the device's time."""


class Trap(Error):
    """The program did what the machine forbids."""

    chip = 0
    """The chip that trapped, in a pod."""


@dataclass
class Kernel:
    name: str
    items: list[Label | list]
    """Labels, and bundles as lists of instructions."""

    @property
    def bundles(self) -> list[Bundle]:
        return [item for item in self.items if not isinstance(item, Label)]

    @property
    def communicates(self) -> bool:
        """Whether it is the code of a collective."""
        return self.name != ENTRY and any(i.opcode.name == "rdma" for bundle in self.bundles for i in bundle)


class BundleChecker:
    """Checks that a chip can issue bundles. It remembers the registers, immediates and mixes of opcodes that passed."""

    def __init__(self, chip: Chip) -> None:
        self._chip, self._limited = chip, set(filter(has_limits, OPCODES.values()))
        self._registers: set[Register | None] = {None}
        self._files: dict[Any, str] = {}
        """The file of each register that passed and is no tile. Only a tile's number matters to an opcode's limits."""
        self._forms: set[tuple[Any, ...]] = set()
        self._mixes: set[tuple[Opcode, ...]] = set()

    def check(self, bundle: Bundle) -> None:
        """Raises unless the chip can issue the instructions together.

        A bundle reads all its operands before it writes any result. To keep that the same as running it from left
        to right, no instruction may use a register that an earlier one in the bundle writes.
        """
        known, written, mix = self._registers, set(), ()
        for instruction in bundle:
            opcode, reads, result = instruction.opcode, instruction.reads, instruction.result
            if result not in known or not known.issuperset(reads):
                self._check_registers(instruction)
            elif opcode in self._limited:
                file_of, operands = self._files.get, instruction.operands
                if (form := (opcode, file_of(result, result), *map(file_of, operands, operands))) not in self._forms:
                    check_for_chip(instruction, self._chip)
                    self._forms.add(form)
            if written and (result in written or not written.isdisjoint(reads)):
                _check_sharing(bundle[: len(mix)], instruction)
            if result:
                written.add(result)
            mix += (opcode,)
        if mix not in self._mixes:
            _check_mix(mix, self._chip)
            self._mixes.add(mix)

    def _check_registers(self, instruction: Instruction) -> None:
        check_for_chip(instruction, self._chip)
        for register in instruction.registers:
            if register.virtual:
                raise Trap(f"{register} is a virtual register")
            self._registers.add(register)
            if register.file != "m":
                self._files[register] = register.file


def _check_sharing(earlier: Bundle, instruction: Instruction) -> None:
    """Only pushes may share a register that one of them writes, as they fill different rows of a tile."""
    for register in instruction.registers:
        for other in earlier:
            if other.result is register and not other.opcode.name[:5] == instruction.opcode.name[:5] == "mpush":
                raise Trap(f"'{instruction}' uses {register}, which the same bundle has written")


def _check_mix(opcodes: tuple[Opcode, ...], chip: Chip) -> None:
    if any(opcode.is_branch for opcode in opcodes[:-1]):
        raise Trap("a branch must be the last instruction of its bundle")
    slots = [opcode.slot for opcode in opcodes]
    for slot in dict.fromkeys(slots):
        if (used := slots.count(slot)) > chip.slots(slot):
            room = count_text(chip.slots(slot), "slot")
            raise Trap(f"overfull bundle: {used} {slot} instructions, and {chip.name} has {room}")
