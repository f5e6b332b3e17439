"""Runs machine code before and after a change that crosses blocks, and compares what the two runs do.

Vectors and tiles are symbols: numbers that stand for the terms that made them. Scalars are real, so loops run their
true counts and addresses need no analysis. Those that come from outside are made up, differently in each trial.
"""

import random
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from ...analysis.basic_blocks import BasicBlock
from ...analysis.scalars import evaluate
from ...support.errors import Error
from ...targets.chip import LANES, ROW_BYTES, SUBLANES, Chip
from ...targets.instruction import Address, Instruction, Register
from ...targets.isa import Effect
from ...targets.operand_types import STREAMED_TYPES, registers_per_push

_SPREADS = (1, 2, 4, 7, 12, 24)
"""How many values an unknown scalar can take, in each trial."""
_ENOUGH_STEPS, _MOST_STEPS = 5_000, 500_000
"""A trial ends at the first synchronising instruction after `_ENOUGH_STEPS`, and is abandoned at `_MOST_STEPS`."""


class _Event(NamedTuple):
    """An instruction that others can see, with what was done to memory since the last one."""

    name: str
    operands: tuple[Any, ...]
    stored: dict[Hashable, Any]
    loaded: set[Hashable]


def check_behaviour(before: list[BasicBlock], after: list[BasicBlock], chip: Chip) -> None:
    for spread in _SPREADS:
        terms: dict[Hashable, int] = {}
        old = _SymbolicRun(before, spread, terms, _MOST_STEPS, chip)
        new = _SymbolicRun(after, spread, terms, 4 * _MOST_STEPS, chip)
        for wanted, found in zip_longest(old.events(), new.events()):
            if wanted is None:
                break
            if found is None:
                raise Error(f"it never reaches a '{wanted.name}' that it used to reach")
            _compare(wanted, found)
            if old.steps > _ENOUGH_STEPS:
                break


def _compare(wanted: _Event, found: _Event) -> None:
    if wanted[:2] != found[:2]:
        raise Error(f"it runs '{found.name}' where it ran '{wanted.name}', or with other operands")
    for cell in (*wanted.stored, *found.stored):
        if wanted.stored.get(cell) != found.stored.get(cell):
            raise Error(f"before '{wanted.name}', {_describe(cell)} holds another value")
    if extra := found.loaded - wanted.loaded:
        raise Error(f"before '{wanted.name}', it loads {min(map(_describe, extra))}, which it did not")


def _describe(cell: Any) -> str:
    return f"{cell[0]}[{cell[1]}]"


class _SymbolicRun:
    def __init__(
        self, blocks: list[BasicBlock], spread: int, terms: dict[Hashable, int], most_steps: int, chip: Chip
    ) -> None:
        self.blocks, self.spread, self.terms, self.most_steps = blocks, spread, terms, most_steps
        self.registers: dict[Register, int] = {}
        self.stored: dict[Hashable, Any] = {}
        self.loaded: set[Hashable] = set()
        self.chip, self.weights, self.fifos = chip, dict[int, int](), defaultdict[int, deque[int]](deque)
        self.steps = self.epoch = 0

    def events(self) -> Iterator[_Event]:
        numbers, number = {block.label: n for n, block in enumerate(self.blocks)}, 0
        while number < len(self.blocks):
            block, number = self.blocks[number], number + 1
            self.steps += len(block.instructions)
            if self.steps > self.most_steps:
                return
            for instruction in block.instructions:
                if instruction.guard and not self._read(instruction.guard):
                    continue
                if instruction.target:
                    number = numbers[instruction.target]
                elif instruction.opcode.effect in (Effect.SYNC, Effect.BRANCH):
                    yield self._event(instruction.opcode.name, tuple(map(self._value, instruction.operands)))
                    if result := instruction.result:
                        self.registers[result] = self._unknown(result.file, instruction.opcode.name, self.epoch)
                    if instruction.opcode.name in ("ret", "halt"):
                        return
                else:
                    self._execute(instruction)
        yield self._event("end", ())

    def _event(self, name: str, operands: tuple[Any, ...]) -> _Event:
        """Records an event, and forgets the contents of memory, which others may then change."""
        event = _Event(name, operands, self.stored, self.loaded)
        self.stored, self.loaded, self.epoch = {}, set(), self.epoch + 1
        return event

    def _symbol(self, *term: Hashable) -> int:
        return self.terms.setdefault(term, len(self.terms))

    def _unknown(self, file: str, *term: Hashable) -> int:
        if file in "vm":
            return self._symbol(*term)
        number = random.Random(self._symbol(*term) * 100 + self.spread).randrange(2 if file == "p" else self.spread)
        return number * ROW_BYTES if file == "a" else number

    def _read(self, register: Register) -> int:
        if register not in self.registers:
            self.registers[register] = self._unknown(register.file, register)
        return self.registers[register]

    def _value(self, operand: Any) -> Any:
        if isinstance(operand, Address):
            index = self._read(operand.index_register) * operand.scale if operand.index_register else 0
            at = operand.offset + index + (self._read(operand.base) if operand.base else 0)
            return (operand.space, at) if operand.space else at
        return self._read(operand) if isinstance(operand, Register) else operand

    def _execute(self, instruction: Instruction) -> None:
        name, result, values = instruction.opcode.name, instruction.result, [*map(self._value, instruction.operands)]
        if instruction.opcode.space:
            return self._access(instruction, values)
        if not result or result.file in "vm":
            for place, operand in enumerate(instruction.operands):
                if not (isinstance(operand, Register) and operand.file in "vm"):
                    values[place] = self._symbol("splat", values[place])
        if instruction.opcode.effect is Effect.FIFO:
            return self._use_fifo(instruction, values)
        assert result
        if result.file in "vm":
            values += [self._read(result)] if instruction.opcode.updates else []
        value = values[0] if name in ("lea", "vmov") else evaluate(name, tuple(values))
        self.registers[result] = self._unknown(result.file, name, *values) if value is None else value

    def _use_fifo(self, instruction: Instruction, values: list[int]) -> None:
        name, unit = instruction.opcode.name, instruction.mxu(self.chip)
        fifo = self.fifos[unit]
        if instruction.result:
            self.registers[instruction.result] = fifo.popleft() if fifo else self._symbol("nothing", unit)
        elif name in STREAMED_TYPES:
            count = registers_per_push(STREAMED_TYPES[name]) * self.chip.mxu_side // LANES
            fifo.extend(self._symbol(name, part, self.weights.get(unit), *values) for part in range(count))
        else:
            self.weights[unit] = self._symbol(name, *values)

    def _access(self, instruction: Instruction, values: list[int]) -> None:
        space, result = instruction.opcode.space, instruction.result
        at, within = values[result is None], instruction.operands[result is None].within
        if space == "vmem":
            places = [at + row * values[-2] * ROW_BYTES for row in range(min(values[-1], SUBLANES))]
        else:
            places = [at, at + 4] if instruction.opcode.name[0] == "a" else [at]
        # A made-up index can break an address's promise. Such an access is taken to reach a memory of its own.
        cells = [(space, p) if not within or within[0] <= p < within[1] else (space, p, within) for p in places]
        if result is None:
            self.stored.update((cell, (values[0], part)) for part, cell in enumerate(cells))
            return
        self.loaded.update(cells)
        parts = [self.stored.get(cell, (None, cell, self.epoch)) for cell in cells]
        whole = {"v": SUBLANES, "a": 2, "s": 1}[result.file]
        intact = len(parts) == whole and parts == [(parts[0][0], part) for part in range(whole)]
        self.registers[result] = parts[0][0] if intact else self._unknown(result.file, *parts)
