"""Machine code as basic blocks: the form in which passes on instructions read and write a `tpu.code`."""

import operator
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, count, islice, pairwise
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..dialects import tpu
from ..targets.instruction import Address, Instruction, Label, Register
from ..targets.isa import OPCODES, Opcode

_SAME_BUNDLE = -(1 << 62)


@dataclass(eq=False)
class BasicBlock:
    """A block is treated as immutable, so what is known about it lasts from pass to pass."""

    label: str | None = None
    instructions: list[Instruction] = field(default_factory=list)
    """Only the last instruction can be a branch or a call."""
    cycles: list[int] | None = None
    """The cycle of each instruction, once the block is scheduled. Instructions of one cycle form a bundle."""

    @cached_property
    def branch(self) -> Instruction | None:
        last = self.instructions[-1] if self.instructions else None
        return last if last and last.opcode.is_branch else None

    @property
    def is_loop(self) -> bool:
        return self.label is not None and self.branch is not None and self.branch.target == self.label

    @cached_property
    def opcodes(self) -> Counter[Opcode]:
        return Counter([instruction.opcode for instruction in self.instructions])

    @cached_property
    def writes(self) -> Counter[Any]:
        """How often each register is written."""
        return Counter([i.result for i in self.instructions if i.result])

    @cached_property
    def inputs(self) -> set[Register]:
        """The registers that the block reads before it writes them."""
        live = set[Any]()
        for instruction in reversed(self.instructions):
            live.discard(instruction.result)
            live.update(instruction.reads)
        return live

    @property
    def synchronises(self) -> bool:
        return any(opcode.is_sync for opcode in self.opcodes)

    @property
    def streams(self) -> bool:
        """Whether the block uses a matrix unit's FIFO."""
        return any(opcode.is_fifo for opcode in self.opcodes)

    def scheduled(self, instructions: list[Instruction], cycles: list[int] | None) -> "BasicBlock":
        """Returns a block with the same instructions in another valid order, which keeps what is known about them."""
        block = BasicBlock()
        vars(block).update(vars(self), instructions=instructions, cycles=cycles)
        return block

    def changed(self, instructions: list[Instruction]) -> "BasicBlock":
        """Returns a block with these instructions, or this same block if they are unchanged."""
        same = len(instructions) == len(self.instructions) and all(map(operator.is_, instructions, self.instructions))
        return self if same else BasicBlock(self.label, instructions)


def written_once(blocks: list[BasicBlock]) -> set[Register]:
    seen, again = set[Register](), set[Register]()
    for block in blocks:
        again.update(seen.intersection(block.writes), [r for r, writes in block.writes.items() if writes > 1])
        seen.update(block.writes)
    return seen - again


def codes_of(module: ModuleOp) -> list[tpu.CodeOp]:
    return [op for op in module.ops if isinstance(op, tpu.CodeOp)]


def split_blocks(code: Iterable[Instruction | Label]) -> list[BasicBlock]:
    blocks = [block := BasicBlock()]
    for item in code:
        if isinstance(item, Label):
            blocks.append(block := BasicBlock(item.name))
        else:
            block.instructions.append(item)
            if item.opcode.is_branch:
                blocks.append(block := BasicBlock())
    return [block for block in blocks if block.label or block.instructions]


def join_blocks(blocks: Iterable[BasicBlock]) -> list[BasicBlock]:
    """Merges the neighbours that neither a label nor a branch parts."""
    joined: list[BasicBlock] = []
    for block in blocks:
        if block.label or (block.instructions and (not joined or joined[-1].branch)):
            joined.append(block)
        elif block.instructions:
            joined[-1] = BasicBlock(joined[-1].label, joined[-1].instructions + block.instructions)
    return joined


def tidied(blocks: list[BasicBlock], before: list[BasicBlock]) -> list[BasicBlock]:
    """Drops the labels that have lost their last branch since `before`, and joins what then runs straight on."""
    was, now = ({block.branch.target for block in code if block.branch} for code in (before, blocks))
    lost = was - now - {None}
    return join_blocks(BasicBlock(None, block.instructions) if block.label in lost else block for block in blocks)


class _Written(list[tpu.Item]):
    """Items, with the blocks that reading them would give."""

    blocks: list[BasicBlock] | None = None


def read_blocks(code: tpu.CodeOp, cycles: bool = False) -> list[BasicBlock]:
    """Reads the code as blocks. Bundles are taken apart, which is safe as a bundle runs as if from left to right.

    With `cycles`, a block that is all bundles keeps its schedule."""
    if isinstance(code.pending, _Written) and (written := code.pending.blocks) is not None:
        return [_with_cycles(b, ((b.cycles if b.instructions else []) if cycles else None)) for b in written]
    items: list[Instruction | Label] = []
    planned: list[int] = []
    for item in code.items:
        if isinstance(item, tpu.Bundled):
            items += item.instructions
            planned += [item.cycle] + [_SAME_BUNDLE] * (len(item.instructions) - 1)
        else:
            items.append(item)
            if cycles and isinstance(item, Instruction):
                planned.append(-1)
    blocks, remaining = split_blocks(items), iter(planned)
    for block in blocks if cycles else ():
        block.cycles = _cycles(list(islice(remaining, len(block.instructions))))
    return blocks


def _with_cycles(block: BasicBlock, cycles: list[int] | None) -> BasicBlock:
    return block if cycles == block.cycles else block.scheduled(block.instructions, cycles)


def _cycles(planned: list[int]) -> list[int] | None:
    """Returns each instruction's cycle, or None unless every bundle names a later cycle than the one before."""
    cycles, last = [], -1
    for cycle in planned:
        if cycle != _SAME_BUNDLE and cycle <= last:
            return None
        cycles.append(last := max(last, cycle))
    return cycles


def write_blocks(code: tpu.CodeOp, blocks: list[BasicBlock]) -> None:
    items = _Written()
    for block in blocks:
        if block.label:
            items.append(Label(block.label))
        if not (cycles := block.cycles):
            items += block.instructions
            continue
        starts = [0, *compress(count(1), map(operator.ne, cycles, cycles[1:])), len(cycles)]
        items += [tuple.__new__(tpu.Bundled, (block.instructions[a:b], cycles[a])) for a, b in pairwise(starts)]
    items.blocks = blocks if join_blocks(blocks) == blocks else None
    code.items = items


def successors(blocks: list[BasicBlock]) -> list[list[int]]:
    numbers = {block.label: number for number, block in enumerate(blocks)}
    found = []
    for number, block in enumerate(blocks):
        last = block.instructions[-1] if block.instructions else None
        following = [number + 1] if number + 1 < len(blocks) and (last is None or last.falls_through) else []
        found.append([*following, numbers[last.target]] if last and last.target else following)
    return found


def block_name(block: BasicBlock, number: int) -> str:
    return f"block {number}" + (f" @{block.label}" if block.label else "")


def make(name: str, *operands: Any, into: Register | None = None, guard: Register | None = None) -> Instruction:
    return Instruction(OPCODES[name], operands, into, guard)


def make_copy(value: Register | int, into: Register) -> Instruction:
    """Sets a register to another or to a number. The only number that an address register can take is 0."""
    if into.file == "a":
        return make("lea", Address(0, value if isinstance(value, Register) else None), into=into)
    return make(f"{into.file}mov", value, into=into)


class Names:
    """Hands out virtual registers and labels that the code does not use yet."""

    def __init__(self, blocks: list[BasicBlock]) -> None:
        self._blocks, self._labels = blocks, {block.label for block in blocks}

    @cached_property
    def _numbers(self) -> Iterator[int]:
        used = [register.number for block in self._blocks for register in (*block.inputs, *block.writes)]
        return count(1 + max(used, default=0))

    def register(self, file: str, mxu: int = 0) -> Register:
        return Register(file, next(self._numbers), True, mxu)

    def like(self, register: Register) -> Register:
        return Register(register.file, next(self._numbers), True, register.mxu)

    def like_each(self, registers: Iterable[Register]) -> dict[Register, Register]:
        return {old: Register(old.file, number, True, old.mxu) for old, number in zip(registers, self._numbers)}

    def label(self, stem: str) -> Label:
        self._labels.add(name := next(name for n in count() if (name := f"{stem}{n or ''}") not in self._labels))
        return Label(name)
