"""Compares each scheduled block with the order that it had before."""

from bisect import bisect
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable
from itertools import pairwise

from ...analysis.basic_blocks import BasicBlock, block_name
from ...support.errors import Error
from ...targets.chip import ROW_BYTES, SUBLANES, Chip
from ...targets.instruction import Address, Instruction, Register
from ...targets.isa import Effect

_Writers = dict[Register, int | None]
"""Maps registers to the number of the instruction that wrote each, or to None if that was before the block."""


def check_schedule(before: list[BasicBlock], after: list[BasicBlock], chip: Chip) -> None:
    if [block.label for block in before] != [block.label for block in after]:
        raise Error("the blocks have changed")
    for number, (old, new) in enumerate(zip(before, after)):
        try:
            _check_order(old.instructions, _order(old.instructions, new.instructions), chip)
            _check_bundles(new, chip)
        except Error as error:
            raise Error(f"in {block_name(old, number)}, {error.message}") from None


def _key(instruction: Instruction) -> Hashable:
    return instruction.opcode, instruction.operands, instruction.result, instruction.guard


def _order(before: list[Instruction], after: list[Instruction]) -> list[int]:
    """Returns each instruction's old number. Equal instructions write the same place, so they keep their order."""
    if Counter(map(_key, before)) != Counter(map(_key, after)):
        raise Error("the instructions have changed")
    numbers: dict[Hashable, deque[int]] = defaultdict(deque)
    for number, instruction in enumerate(before):
        numbers[_key(instruction)].append(number)
    return [numbers[_key(instruction)].popleft() for instruction in after]


def _definitions(instructions: list[Instruction], order: Iterable[int]) -> tuple[dict[int, _Writers], _Writers]:
    """Returns the definitions that each instruction reads, and the definitions that leave the block."""
    read: dict[int, _Writers] = {}
    last: _Writers = {}
    for number in order:
        read[number] = {register: last.get(register) for register in instructions[number].reads}
        if result := instructions[number].result:
            last[result] = number
    return read, last


def _check_order(instructions: list[Instruction], order: list[int], chip: Chip) -> None:
    if any(instructions[number].opcode.effect is Effect.BRANCH for number in order[:-1]):
        raise Error("the branch is not last")
    read, left = _definitions(instructions, range(len(order)))
    now_read, now_left = _definitions(instructions, order)
    for number in order:
        if read[number] != now_read[number]:
            raise Error(f"'{instructions[number]}' reads another definition")
    for register, writer in left.items():
        if now_left[register] != writer:
            raise Error(f"{register} ends with another definition")
    issued: list[int] = []
    last_on_fifo: dict[int, int] = {}
    for number in order:
        if (first := instructions[number]).opcode.effect is Effect.FIFO:
            if (other := last_on_fifo.get(first.mxu(chip), -1)) > number:
                raise Error(f"'{instructions[other]}' has overtaken '{first}'")
            last_on_fifo[first.mxu(chip)] = number
        elif first.opcode.effect is not Effect.NONE:
            place = bisect(issued, number)
            for other in issued[place:]:
                if _may_conflict(first, read[number], instructions[other], read[other]):
                    raise Error(f"'{instructions[other]}' has overtaken '{first}'")
            issued.insert(place, number)


def _address(access: Instruction) -> Address:
    return next(operand for operand in access.operands if isinstance(operand, Address))


def _variable_part(address: Address, writers: _Writers) -> Hashable:
    base, index = address.base, address.index_register
    return base and (base, writers[base]), index and (index, writers[index], address.scale)


def _spans(access: Instruction) -> list[tuple[int, int]]:
    """Returns the byte ranges that an access may touch, without the variable part of its address."""
    start = _address(access).offset
    if access.opcode.space == "smem":
        return [(start, start + (8 if access.opcode.name in ("ald", "ast") else 4))]
    stride, count = access.operands[-2:]
    rows = range(min(count, SUBLANES) if isinstance(count, int) else SUBLANES)
    return [(start + row * stride * ROW_BYTES, start + (row * stride + 1) * ROW_BYTES) for row in rows]


def _overlap(one: tuple[int, int], other: tuple[int, int]) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def _may_conflict(one: Instruction, its_writers: _Writers, other: Instruction, other_writers: _Writers) -> bool:
    effects = (one.opcode.effect, other.opcode.effect)
    if Effect.SYNC in effects:
        return True
    if Effect.STORE not in effects or one.opcode.space != other.opcode.space:
        return False
    here, there = _address(one), _address(other)
    if here.within and there.within and not _overlap(here.within, there.within):
        return False
    if _variable_part(here, its_writers) != _variable_part(there, other_writers):
        return True
    theirs = _spans(other)
    return any(_overlap(span, their) for span in _spans(one) for their in theirs)


def _check_bundles(block: BasicBlock, chip: Chip) -> None:
    cycles = block.cycles or []
    if len(cycles) != len(block.instructions) or any(later < earlier for earlier, later in pairwise(cycles)):
        raise Error("the instructions are not in the order of their cycles")
    for (cycle, slot), count in Counter(zip(cycles, (i.opcode.slot for i in block.instructions))).items():
        if count > chip.slots(slot):
            raise Error(f"cycle {cycle} needs {count} {slot} slots, and {chip.name} has {chip.slots(slot)}")
