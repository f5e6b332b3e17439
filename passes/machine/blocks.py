"""Machine code as basic blocks: the form in which passes on instructions read and write a `tpu.code`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count, groupby, islice
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from ...dialects import tpu
from ...targets.instruction import Instruction, Label, Register
from ...targets.isa import OPCODES, Effect

_SAME_BUNDLE = -(1 << 62)


@dataclass(eq=False)
class BasicBlock:
    label: str | None = None
    instructions: list[Instruction] = field(default_factory=list)
    """Only the last can be a branch or a call."""
    cycles: list[int] | None = None
    """If scheduled, the cycle of each instruction; those of one cycle form a bundle."""

    @property
    def branch(self) -> Instruction | None:
        last = self.instructions[-1] if self.instructions else None
        return last if last and last.opcode.effect is Effect.BRANCH else None

    @property
    def is_loop(self) -> bool:
        """Whether it branches to itself."""
        return self.label is not None and bool(self.instructions) and self.instructions[-1].target == self.label

    def append(self, instructions: Iterable[Instruction]) -> None:
        """Ahead of the branch, if there is one."""
        end = len(self.instructions) - (self.branch is not None)
        self.instructions[end:end] = instructions


def codes_of(module: ModuleOp) -> list[tpu.CodeOp]:
    return [op for op in module.ops if isinstance(op, tpu.CodeOp)]


def split_blocks(code: Iterable[Instruction | Label]) -> list[BasicBlock]:
    blocks = [BasicBlock()]
    for item in code:
        if isinstance(item, Label):
            blocks.append(BasicBlock(item.name))
        else:
            blocks[-1].instructions.append(item)
            if item.opcode.effect is Effect.BRANCH:
                blocks.append(BasicBlock())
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


def read_blocks(code: tpu.CodeOp, cycles: bool = False) -> list[BasicBlock]:
    """Bundles are taken apart, which keeps their meaning: a bundle runs as if from left to right.

    With `cycles`, a block that is all bundles keeps its schedule.
    """
    items: list[Instruction | Label] = []
    planned: list[int] = []
    for op in code.body.ops:
        if isinstance(op, tpu.InstructionOp):
            items.append(op.instruction)
            planned.append(-1)
        elif isinstance(op, tpu.BundleOp):
            items += (members := op.instructions)
            planned += [op.cycle] + [_SAME_BUNDLE] * (len(members) - 1)
        elif isinstance(op, tpu.LabelOp):
            items.append(Label(op.symbol))
    blocks, remaining = split_blocks(items), iter(planned)
    for block in blocks if cycles else ():
        block.cycles = _cycles(list(islice(remaining, len(block.instructions))))
    return blocks


def _cycles(planned: list[int]) -> list[int] | None:
    """None unless each bundle says a later cycle than the one before."""
    cycles, last = [], -1
    for cycle in planned:
        if cycle != _SAME_BUNDLE and cycle <= last:
            return None
        cycles.append(last := max(last, cycle))
    return cycles


def write_blocks(code: tpu.CodeOp, blocks: list[BasicBlock]) -> None:
    ops: list[Operation] = []
    for block in blocks:
        if block.label:
            ops.append(tpu.LabelOp.build([], symbol=block.label))
        if block.cycles is None:
            ops += map(tpu.InstructionOp.of, block.instructions)
        else:
            for cycle, members in groupby(zip(block.cycles, block.instructions), key=lambda pair: pair[0]):
                ops.append(tpu.BundleOp.of([instruction for _, instruction in members], cycle))
    code.regions[0].detach_block(code.body)
    code.regions[0].add_block(Block(ops))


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


class Names:
    """Virtual registers and labels that some code does not use yet."""

    def __init__(self, blocks: list[BasicBlock]) -> None:
        used = (register.number for block in blocks for i in block.instructions for register in i.registers)
        self._numbers, self._labels = count(1 + max(used, default=0)), {block.label for block in blocks}

    def register(self, file: str, mxu: int = 0) -> Register:
        return Register(file, next(self._numbers), True, mxu)

    def like(self, register: Register) -> Register:
        return Register(register.file, next(self._numbers), True, register.mxu)

    def label(self, stem: str) -> Label:
        self._labels.add(name := next(name for n in count() if (name := f"{stem}{n or ''}") not in self._labels))
        return Label(name)
