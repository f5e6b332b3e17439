"""The `lowered` and `scheduled` stages: one op for each row of the instruction table.

An instruction's registers are an attribute, not SSA values: loop counters, accumulating tiles and guarded
instructions all write a register more than once, and one form then serves before and after allocation.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, cast

from xdsl.ir import Block, Data, Operation, OpTraits, Region
from xdsl.irdl import irdl_attr_definition, region_def, traits_def
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, MemoryWriteEffect, NoTerminator
from xdsl.utils.exceptions import VerifyException

from ...support.errors import Error
from ...support.shapes import Shape
from ...targets.instruction import Instruction, Label, are_well_formed, check_form
from ...targets.isa import OPCODES
from ...targets.syntax import parse_instruction
from ..operation import QuickOperation
from ..xla.base import Field, Op, choice, flag, integer, integers, require, text
from ..xla.control import SCHEDULES
from ..xla.host import HostOp
from ..xla.literal import LiteralAttr
from ..xla.syntax import FieldAttr, print_arguments, take_text
from .storage import Storage, type_storage

_REST_OF_INSTRUCTION = re.compile(r"(?:(?!//|\bloc\()[^\n}])*")
_LABEL = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)


@irdl_attr_definition
class InstructionAttr(Data[Any]):
    """Holds an `Instruction`, which has no hash of its own."""

    name = "tpu.instruction"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Instruction:
        with parser.in_angle_brackets():
            return _parse_instruction(parser, parser.pos, parser.parse_str_literal())

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f'<"{self.data}">')

    def __hash__(self) -> int:
        return hash((self.data.opcode, self.data.operands, self.data.result))


def _parse_instruction(parser: AttrParser, start: int, source: str) -> Instruction:
    try:
        return parse_instruction(source.strip())
    except Error as error:
        parser.raise_error(error.message, start + (error.position.column - 1 if error.position else 0))


class InstructionOp(QuickOperation):
    """Written as in assembly, with `%v3` for a virtual register: `tpu.vadd %v1, %v2 -> %v3`."""

    traits: ClassVar[OpTraits] = traits_def()

    @staticmethod
    def of(instruction: Instruction) -> "InstructionOp":
        return INSTRUCTION_OPS[instruction.opcode.name].create(properties={"is": InstructionAttr(instruction)})

    @property
    def instruction(self) -> Instruction:
        return cast(InstructionAttr, self.properties["is"]).data

    def verify_(self) -> None:
        require(isinstance(self.properties.get("is"), InstructionAttr), "needs an instruction")
        require(isinstance(self.parent_op(), CodeOp | BundleOp), "must be inside tpu.code")
        try:
            check_form(self.instruction)
        except Error as error:
            raise VerifyException(f"is malformed: {error.message}") from None

    def print(self, printer: Printer) -> None:
        printer.print_string(str(self.instruction).removeprefix(self.instruction.opcode.name))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        content, mnemonic = parser.lexer.input.content, cls.name.removeprefix("tpu.")
        start = content.rindex(mnemonic, 0, parser.pos)
        on_this_line = "\n" not in content[start : parser.pos]
        rest = take_text(parser, _REST_OF_INSTRUCTION, "operands")[0] if on_this_line else ""
        instruction = _parse_instruction(parser, start, f"{mnemonic} {rest}")
        return cls.create(properties={"is": InstructionAttr(instruction)})


INSTRUCTION_OPS: dict[str, type[InstructionOp]] = {
    name: type(
        f"{name.title().replace('.', '')}Op", (InstructionOp,), {"name": f"tpu.{name}", "__doc__": opcode.meaning}
    )
    for name, opcode in OPCODES.items()
}


class _NamedOp(Op, has_results=False):
    """Written `@symbol key = value, ... {region}`."""

    symbol = text()
    traits = traits_def(IsolatedFromAbove(), NoTerminator())

    def infer(self) -> list[Shape]:
        require(_LABEL.fullmatch(self.symbol), "needs a name of letters, digits, underscores and dots")
        return []

    def print(self, printer: Printer) -> None:
        printer.print_string(f" @{self.symbol}")
        print_arguments(printer, (), {key: value for key, value in self.fields.items() if key != "symbol"})
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region, print_empty_block=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties = {"symbol": FieldAttr(parser.parse_symbol_name().data)}
        if not cls.REGIONS:
            return cls.create(properties=properties)
        return cls.create(properties=properties | cls.parse_fields(parser), regions=[parser.parse_region([])])


class LabelOp(_NamedOp, name="tpu.label"):
    """Starts a basic block."""


class BundleOp(Op, name="tpu.bundle", has_results=False):
    """Instructions that issue together. `cycle` is when the scheduler expects that, from the block's start."""

    region = region_def()
    cycle = integer(-1)
    traits = traits_def(NoTerminator())

    @classmethod
    def of(cls, instructions: list[Instruction], cycle: int) -> Self:
        body = Region(Block([InstructionOp.of(instruction) for instruction in instructions]))
        return cls.create(properties={"cycle": FieldAttr(cycle)}, regions=[body])

    @property
    def instructions(self) -> list[Instruction]:
        return [op.instruction for op in self.body.ops if isinstance(op, InstructionOp)]

    def infer(self) -> list[Shape]:
        require(isinstance(self.parent_op(), CodeOp), "must stand directly in tpu.code")
        require(self.body.ops and all(isinstance(op, InstructionOp) for op in self.body.ops), "must hold instructions")
        require(all(not i.opcode.is_branch for i in self.instructions[:-1]), "must have its branch last")
        return []


class Bundled(NamedTuple):
    instructions: list[Instruction]
    cycle: int = -1


Item = Instruction | Label | Bundled


def _op_of(item: Item) -> Operation:
    if isinstance(item, Label):
        return LabelOp.create(properties={"symbol": FieldAttr(item.name)})
    return BundleOp.of(*item) if isinstance(item, Bundled) else InstructionOp.of(item)


def _item_of(op: Operation) -> Item:
    if isinstance(op, BundleOp):
        return Bundled(op.instructions, op.cycle)
    require(isinstance(op, InstructionOp | LabelOp), "may hold only instructions, labels and bundles")
    return op.instruction if isinstance(op, InstructionOp) else Label(cast(LabelOp, op).symbol)


def instructions_in(items: Iterable[Item]) -> list[Instruction]:
    found: list[Instruction] = []
    for item in items:
        if type(item) is Instruction:
            found.append(item)
        elif type(item) is Bundled:
            found += item.instructions
    return found


def _verify_labels(items: Sequence[Item]) -> None:
    labels = [item.name for item in items if type(item) is Label]
    require(len(set(labels)) == len(labels), "defines a label twice")
    missing = {i.target for i in instructions_in(items) if i.opcode.is_branch} - {None, *labels}
    require(not missing, f"branches to @{min(map(str, missing), default='')}, which is no label of its own")


def _is_profile(items: Any) -> bool:
    if type(items) is not tuple or len(items) % 2:
        return False
    return all(type(label) is str and type(n) is int and 0 <= n <= 100 for label, n in zip(items[::2], items[1::2]))


class CodeOp(_NamedOp, name="tpu.code"):
    """The machine code of a kernel, or of `main`, which launches the kernels.

    Making an op costs more than most passes spend on an instruction. So passes read and write `items`, and the ops
    of the body are made from these only when something looks at the region.
    """

    region = region_def()
    vmem = integers((0, 0))
    """The VMEM that is left for spills, as start and end. All below the start is in use."""
    smem = integers((0, 0))
    """The SMEM that is left for spills, as start and end."""
    spills = integer(0)
    """The number of spill stores that register allocation added."""
    origins = Field[tuple[str, ...]]("a list of names", lambda names: type(names) is tuple, ())
    """The labels of the fusions that this code serves, where that is more than its name."""
    taken = Field[tuple[Any, ...]]("a list of labels, each with a percentage", _is_profile, ())
    """The measured percentage of taken branches, for some target labels."""
    schedule = choice(*SCHEDULES, default="auto")
    """The strategy that `tpu-schedule` takes for this code when its own is `auto`."""
    authored = flag()
    """Whether a user wrote the kernel, so that traps name the lines of its instructions."""
    contents = Field[tuple[Any, ...]]("a list of contents", lambda rows: type(rows) is tuple, ())
    """What an authored kernel keeps in VMEM before any spills: the bytes, a description and a source line of each."""
    texts = Field[tuple[Any, ...]]("a list of texts", lambda texts: type(texts) is tuple, ())
    """What `show` and `fault` say: each a string, followed by the dimensions and the element type of each value."""

    @property
    def items(self) -> Sequence[Item]:
        return [*map(_item_of, self.body.ops)] if self.pending is None else self.pending

    @items.setter
    def items(self, items: Sequence[Item]) -> None:
        self.pending = items

    def _made_regions(self) -> tuple[Region, ...]:
        if self.pending is not None:
            self._set_regions((region := Region(Block(map(_op_of, self.pending))),))
            region.parent = self
        return self._regions

    def _set_regions(self, regions: tuple[Region, ...]) -> None:
        self._regions = regions
        self.pending: Sequence[Item] | None = None
        """The items, while the body has no ops."""
        self._found_sound: Sequence[Item] | None = None

    if not TYPE_CHECKING:
        regions = property(_made_regions, _set_regions)

    def is_ancestor(self, op: Any) -> bool:
        return super().is_ancestor(op) if self.pending is None else op is self

    def instruction_ops(self) -> Iterator[InstructionOp]:
        for op in self.body.ops:
            members = op.body.ops if isinstance(op, BundleOp) else [op]
            yield from (member for member in members if isinstance(member, InstructionOp))

    def has_sound_pending_items(self) -> bool:
        """Whether the pending items are valid. If not, verifying their ops says what is wrong, and where."""
        if self.pending is None:
            return False
        try:
            CodeOp.create(properties=self.properties, regions=[Region(Block())]).verify_()
            if self.pending is self._found_sound:
                return True
            _verify_labels(self.pending)
        except (VerifyException, Error):
            return False
        instructions = instructions_in(self.pending)
        bundles = [item.instructions for item in self.pending if type(item) is Bundled]
        branches_last = not [i for bundle in bundles for i in bundle[:-1] if i.opcode.is_branch]
        names = [item.name for item in self.pending if type(item) is Label]
        if all(bundles) and branches_last and all(map(_LABEL.fullmatch, names)) and are_well_formed(instructions):
            self._found_sound = self.pending
        return self.pending is self._found_sound

    def infer(self) -> list[Shape]:
        require(len(self.vmem) == len(self.smem) == 2, "needs a start and an end in vmem and in smem")
        _verify_labels(self.items)
        return super().infer()


class BufferOp(Op, name="tpu.buffer"):
    """A row of the executable's buffer table. Its type gives its place; nothing uses its value."""

    role = choice("argument", "result", "constant", "temporary")
    live = integers(())
    """The buffer's lifetime as start and end, counted in ops of the entry function."""
    launches = integers(())
    """The same span, counted in launches."""
    traits = traits_def(MemoryWriteEffect())

    @property
    def storage(self) -> Storage:
        return type_storage(self.result.type)

    @property
    def content(self) -> LiteralAttr | None:
        value = self.attributes.get("content")
        return value if isinstance(value, LiteralAttr) else None

    def infer(self) -> Shape:
        shape = self.shape
        require(self.storage.space, "needs a type with a memory space")
        require(len(self.live) == len(self.launches) in (0, 2), "needs a start and an end in live and in launches")
        filled = self.content is not None and self.content.data.shape == shape
        require(
            filled == (self.role == "constant"), "needs a content of its own type if, and only if, it is a constant"
        )
        return shape


class SegmentOp(Op, name="tpu.segment", has_results=False):
    """What a `hostcall` runs; segments are numbered in their order in the module.

    It holds one `xla.host`. The types of that op's operands and results give their places in host memory.
    """

    region = region_def()
    traits = traits_def(IsolatedFromAbove(), NoTerminator())

    @property
    def host(self) -> HostOp:
        op = self.body.first_op
        assert isinstance(op, HostOp)
        return op

    def infer(self) -> list[Shape]:
        require(len(self.body.ops) == 1 and isinstance(self.body.first_op, HostOp), "must hold one xla.host")
        types = (*self.host.operand_types, *self.host.result_types)
        require(all(type_storage(type).space == "host" for type in types), "needs its values in host memory")
        return []
