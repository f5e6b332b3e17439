"""The ops of a kernel's body.

`tpu.window` and `tpu.scratch` declare blocks of VMEM, which `tpu.read` and `tpu.write` turn into tensors and back.
Between them stand ordinary `xla` ops.
"""

import math
from collections.abc import Sequence, Set
from typing import Any, Self

from xdsl.ir import Block, Data, Region, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition, operand_def, prop_def, region_def, traits_def, var_operand_def
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, MemoryEffect, MemoryReadEffect, MemoryWriteEffect, NoTerminator
from xdsl.utils.exceptions import VerifyException

from ...support.graphs import reachable
from ...support.shapes import BOOL, I32, Shape
from ..nesting import ops_around
from ..xla import AllocatesResults, shape_of, tensor_type
from ..xla.base import Op, choice, describe, flag, integer, require, require_lengths
from ..xla.movement import require_fits
from ..xla.syntax import FieldAttr
from ..xla.types import type_shape
from .box import Box, BoxAttr, box_variables, parse_box, print_box
from .kernel import KernelOp
from .storage import is_scalar


@irdl_attr_definition
class RefType(Data[Shape], TypeAttribute):
    """A block of memory, or a view of one: `!tpu.ref<tensor<8x128xf32>>`."""

    name = "tpu.ref"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Shape:
        with parser.in_angle_brackets():
            try:
                return type_shape(parser.parse_type())
            except VerifyException as error:
                parser.raise_error(f"a ref {error}")

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{tensor_type(self.data)}>")


def ref_shape(ref: SSAValue) -> Shape:
    if not isinstance(ref.type, RefType):
        raise VerifyException("needs a window or a scratch block")
    return ref.type.data


class KernelBodyOp(Op):
    """An op that makes sense only inside a kernel."""

    @property
    def kernel(self) -> KernelOp:
        around = self.parent_op()
        while isinstance(around, NestOp):
            around = around.parent_op()
        if not isinstance(around, KernelOp):
            raise VerifyException("must be inside a kernel")
        return around

    def verify_(self) -> None:
        _ = self.kernel
        super().verify_()


class GridIndexOp(KernelBodyOp, name="tpu.grid_index"):
    """The current step along one axis of the grid."""

    axis = integer()

    def infer(self) -> Shape:
        require(not self.parent or 0 <= self.axis < len(self.kernel.grid), "names no axis of the grid")
        return Shape((), I32)


class CoreIndexOp(KernelBodyOp, name="tpu.core_index"):
    """The number of the core that runs this step."""

    def infer(self) -> Shape:
        return Shape((), I32)


class _StaysIfAuthored(MemoryEffect):
    """An author's block takes its memory and its copies even if nothing uses it."""

    @classmethod
    def get_effects(cls, op: Any) -> Set[EffectInstance]:
        is_authored = any(isinstance(around, KernelOp) and around.authored for around in ops_around(op))
        return MemoryWriteEffect.get_effects(op) if is_authored and op.space != "register" else set()


class BlockOp(KernelBodyOp):
    """Declares a block of the core's memory."""

    space = choice("vmem", "smem", "register", "semaphore", default="vmem")
    at = integer(-1)
    """The block's address, which planning sets."""
    traits = traits_def(AllocatesResults(), _StaysIfAuthored())

    @property
    def shape(self) -> Shape:
        return ref_shape(self.result)

    def verify_(self) -> None:
        self._verify_declaration()
        _ = self.kernel
        require(len(self.results) == 1 and self.shape.size, "needs one result, which is not empty")
        require(self.space != "register" or not self.shape.dims, "can keep only a scalar in a register")


class ScratchOp(BlockOp, name="tpu.scratch"):
    """A block that keeps its content from one grid step to the next along the sequential axes.

    Inside a loop, a branch or a scope, it lasts only to the end of that body. Semaphores start and must end at 0."""

    barrier = integer(-1)
    """Names a semaphore that other devices may signal before this one has entered the kernel, unless it is -1."""

    @classmethod
    def of(cls, shape: Shape, space: str = "vmem", barrier: int = -1) -> Self:
        fields = {"space": space, "barrier": barrier}
        properties = {key: FieldAttr(value) for key, value in fields.items() if value != cls.FIELDS[key].default}
        return cls.create(result_types=[RefType(shape)], properties=properties)


class WindowOp(BlockOp, name="tpu.window"):
    """Shows a box of an argument, and moves with the scalars that its offsets use.

    Those are computed from grid indices, scalar inputs, and loads from read windows that show a whole input in SMEM.

    Where the box reaches outside the array, reading gives unspecified values and writing does nothing.
    The windows that write an array must not overlap from one position to another.

    - `read`: fetched whenever the box moves.
    - `write`: written back when the box moves on; the body must have filled it by then.
    - `read_write`: both.
    - `reduce`: as `write`, and the body may read what it wrote in earlier steps at the same position.
    """

    array = operand_def()
    indices = var_operand_def()
    mode = choice("read", "write", "read_write", "reduce")
    shown = prop_def(BoxAttr, prop_name="box")
    zeroed = flag()
    """Whether the rows that a computed read window on a matrix leaves out are zeros."""
    buffers = integer(0)
    """How many slots it has in VMEM, or 0 to leave that to the kernel's depth."""

    @classmethod
    def of(cls, mode: str, array: SSAValue, box: Box, indices: Sequence[SSAValue], **fields: str | int) -> Self:
        shape = shape_of(array).with_dims(span.size for span in box)
        properties = {"mode": FieldAttr(mode), "box": BoxAttr(box)}
        properties |= {key: FieldAttr(value) for key, value in fields.items() if value != cls.FIELDS[key].default}
        return cls.create(operands=[array, *indices], properties=properties, result_types=[RefType(shape)])

    @property
    def box(self) -> Box:
        return self.shown.data

    @property
    def axes(self) -> list[int]:
        """The axes of the grid along which the box moves."""
        return sorted({op.axis for op in _sources(self.indices) if isinstance(op, GridIndexOp)})

    @property
    def is_computed(self) -> bool:
        """Whether an offset is more than affine in the grid indices and scalar inputs."""
        return any(type(index.owner) not in (Block, GridIndexOp) for index in self.operands[1:])

    @property
    def period(self) -> int:
        """The number of consecutive grid steps for which the box stays where it is."""
        grid = self.kernel.grid
        return math.prod(grid[max((axis for axis in self.axes if grid[axis] > 1), default=-1) + 1 :])

    def verify_(self) -> None:
        super().verify_()
        kernel, array = self.kernel, shape_of(self.array)
        require(self.parent_op() is kernel, "must stand directly in a kernel")
        require(self.space in ("vmem", "smem") and 0 <= self.buffers <= 64, "needs up to 64 buffers in VMEM or SMEM")
        require(self.array.owner is kernel.body, "must show an argument of the kernel")
        require(self.mode == "read" or self.array in kernel.output_args, "writes to an input")
        require(self.mode != "read" or self.array in kernel.input_args, "needs read_write to read an output")
        require_lengths(array.rank, **{"the box": self.box})
        require(self.shape == array.with_dims(span.size for span in self.box), "needs the type of its box")
        require(all(span.step for span in self.box), "has a step of 0")
        require(all(place < len(self.indices) for place in box_variables(self.box)), "lacks an index operand")
        known_early = all(map(_is_known_early, _sources(self.indices)))
        are_scalars = all(is_scalar(shape_of(index)) for index in self.indices)
        require(known_early and are_scalars, "needs grid indices or scalar inputs as offsets, or scalars made of them")
        can_zero = (self.mode, self.space, array.rank) == ("read", "vmem", 2) and self.is_computed
        require(can_zero or not self.zeroed, "can be zeroed only if it reads a matrix into VMEM, at computed offsets")
        if self.mode != "read" and not (kernel.authored or self.is_computed):
            moving = [axis for axis in range(len(kernel.grid) - kernel.sequential) if kernel.grid[axis] > 1]
            require(set(moving) <= set(self.axes), "must move along every parallel axis, as it is written")
            outer = [axis for axis in range(max(self.axes, default=0)) if kernel.grid[axis] > 1]
            require(set(outer) <= set(self.axes), "would come back to a block that it has already written")

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.mode} ")
        printer.print_ssa_value(self.array)
        print_box(printer, self.box, lambda place: printer.print_ssa_value(self.indices[place]))
        if self.space != "vmem":
            printer.print_string(f" in {self.space}")
        if self.zeroed:
            printer.print_string(" zeroed")
        if self.buffers:
            printer.print_string(f" buffers {self.buffers}")
        if self.at >= 0:
            printer.print_string(f" at {self.at}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        indices: list[SSAValue] = []

        def defined_value() -> SSAValue | None:
            if (name := parser.parse_optional_unresolved_operand()) is None:
                return None
            values = parser.ssa_values.get(name.operand_name, ())
            if name.index >= len(values):
                parser.raise_error(f"%{name.operand_name} is not defined before this use", name.span)
            return values[name.index]

        def index() -> int | None:
            value = defined_value()
            if value is not None and value not in indices:
                indices.append(value)
            return None if value is None else indices.index(value)

        mode = parser.parse_identifier()
        array = parser.expect(defined_value, "expected an array")
        try:
            op = cls.of(mode, array, parse_box(parser, index), indices)
        except VerifyException as error:
            parser.raise_error(f"a window {error}")
        if parser.parse_optional_keyword("in"):
            op.properties["space"] = FieldAttr(parser.parse_identifier())
        if parser.parse_optional_keyword("zeroed"):
            op.properties["zeroed"] = FieldAttr(True)
        for key in ("buffers", "at"):
            if parser.parse_optional_keyword(key):
                op.properties[key] = FieldAttr(parser.parse_integer())
        return op


def _sources(values: Sequence[SSAValue]) -> list[Op]:
    """Lists the ops that compute the values."""
    found = reachable(values, lambda x: x.owner.operands if isinstance(x.owner, Op) else ())
    return [value.owner for value in found if isinstance(value.owner, Op)]


def _is_known_early(op: Op) -> bool:
    """Whether the pipeline can compute the op for a step that the body has not reached."""
    if isinstance(op, BlockOp):
        return isinstance(op, WindowOp) and op.mode == "read" and op.space == "smem" and not op.indices
    return isinstance(op.result.type, RefType) or not (op.shape.dims or isinstance(op, ReadOp))


class ReadOp(KernelBodyOp, name="tpu.read"):
    """Gives what a block holds now."""

    ref = operand_def()
    traits = traits_def(MemoryReadEffect())

    def infer(self) -> Shape:
        return ref_shape(self.ref)


class WriteOp(KernelBodyOp, name="tpu.write", has_results=False):
    """Replaces what a block holds. With one offset for each dimension it replaces a part, clamped so that it fits."""

    value = operand_def()
    ref = operand_def()
    offsets = var_operand_def()

    def infer(self) -> list[Shape]:
        value, block = shape_of(self.value), ref_shape(self.ref)
        if self.offsets:
            require_lengths(block.rank, offsets=self.offsets)
            require(all(shape_of(offset) == Shape((), I32) for offset in self.offsets), "needs scalar i32 offsets")
            require(value.dtype == block.dtype and value.size, "needs a value of the block's element type, not empty")
            require_fits(value.dims, block)
        else:
            require(value == block, f"needs a value of {describe([block])}")
        return []

    def verify_(self) -> None:
        super().verify_()
        if isinstance(window := self.ref.owner, WindowOp) and window.mode == "read":
            require(self.kernel.authored, "writes to a window that is only for reading")


class PutOp(KernelBodyOp, name="tpu.put", has_results=False):
    """Copies rows to computed places of an output, which needs no window. There is a start for each of its dimensions.

    The starts that are tensors have the value's first dimensions, and give each row's place. From a scalar start on,
    a row spans the value's next dimension. What lies outside the array is dropped.
    """

    value = operand_def()
    array = operand_def()
    starts = var_operand_def()

    @property
    def batch(self) -> tuple[int, ...]:
        return max(shape.dims for shape in self.shapes[2:])

    def infer(self) -> list[Shape]:
        value, array, *starts = self.shapes
        require(not self.parent or self.array in self.kernel.output_args, "must write to an output of the kernel")
        require_lengths(array.rank, starts=starts)
        alike = starts and self.batch and set(starts) <= {Shape((), I32), Shape(self.batch, I32)}
        require(alike, "needs i32 starts that are scalars or of one shape, and not all scalars")
        fits = value.dims[: len(self.batch)] == self.batch and value.dtype == array.dtype and value.size
        spanned = sum(not start.dims for start in starts)
        require(fits and value.rank == len(self.batch) + spanned, "needs one row for each set of starts")
        return []


class NestOp(KernelBodyOp, has_results=False):
    """Holds more of the kernel's body, which sees the values around it and leaves its results in blocks."""

    region = region_def()
    traits = traits_def(NoTerminator())


class LoopOp(NestOp, name="tpu.loop"):
    """Runs its body for each index from 0, as many times as `trips` or else its one operand says.

    With neither, it runs until a `tpu.break` ends it."""

    count = var_operand_def()
    trips = integer(0)

    @classmethod
    def of(cls, count: int | SSAValue = 0) -> Self:
        body = Region(Block(arg_types=[tensor_type(Shape((), I32))]))
        if isinstance(count, int):
            return cls(regions=[body], trips=count)
        return cls(count, regions=[body])

    @property
    def index(self) -> SSAValue:
        return self.body.args[0]

    @property
    def breaks(self) -> bool:
        return any(isinstance(op, BreakOp) for op in self.body.ops)

    def infer(self) -> list[Shape]:
        counted = self.shapes == [Shape((), I32)] and not self.trips if self.operands else 0 < self.trips < 1 << 31
        breaks = not (self.operands or self.trips) and (not self.parent or self.breaks)
        require(counted or breaks, "needs either a positive number of trips or a scalar i32 count, or else a break")
        require([shape_of(arg) for arg in self.body.args] == [Shape((), I32)], "needs a body that takes a scalar i32")
        return []


class BreakOp(KernelBodyOp, name="tpu.break", has_results=False):
    """Leaves the loop that it stands in, if the condition holds."""

    condition = operand_def()

    def infer(self) -> list[Shape]:
        require(self.shapes == [Shape((), BOOL)], "needs a scalar i1")
        require(not self.parent or isinstance(self.parent_op(), LoopOp), "must stand directly in a loop")
        return []


class ScopeOp(NestOp, name="tpu.scope"):
    """Runs its body once. The scratch blocks in it last only that long."""

    def infer(self) -> list[Shape]:
        require(not self.body.args, "needs a body without arguments")
        return []


class WhenOp(NestOp, name="tpu.when"):
    """Runs its body only if the condition holds."""

    condition = operand_def()

    @classmethod
    def of(cls, condition: SSAValue, body: Region) -> Self:
        return cls.create(operands=[condition], regions=[body])

    def infer(self) -> list[Shape]:
        require(
            self.shapes == [Shape((), BOOL)] and not self.body.args, "needs a scalar i1 and a body without arguments"
        )
        return []


class LimitOp(WhenOp, name="tpu.limit"):
    """Runs its body unless the count is 0, and lets each dot in it stop after that many indices of one loop.

    The rows that a dot leaves out are unspecified, as is all that follows from them. The terms that it leaves out of a
    sum must be zero."""

    condition = operand_def()
    """The count."""
    region = region_def()
    loop = integer()
    """The number of the loop in a dot's indexing."""
    likely = integer(0)
    """The count that the code is best planned for, or 0."""

    def infer(self) -> list[Shape]:
        require(self.shapes == [Shape((), I32)] and not self.body.args, "needs a scalar i32 and no arguments")
        require(min(self.loop, self.likely) >= 0, "needs a loop and a likely count that are not negative")
        return []


class SkipOp(KernelBodyOp, name="tpu.skip", has_results=False):
    """Where the condition holds, the grid step computes nothing, and copies no window that only it would see.

    The condition is scalar arithmetic on grid indices and scalar inputs, so that it is known a step early.
    """

    condition = operand_def()

    def infer(self) -> list[Shape]:
        require(self.shapes == [Shape((), BOOL)], "needs a scalar i1")
        if self.parent:
            require(self.parent_op() is self.kernel, "must stand directly in a kernel")
            known_early = all(map(_is_known_early, _sources([self.condition])))
            require(known_early, "needs a condition made of grid indices and scalar inputs")
        return []
