"""The `tiled` stage: kernels that walk a grid, and see their operands one window at a time.

A kernel's arguments are its inputs, then its outputs: whole arrays, or scalars. Its body runs once for each
grid step.
"""

from collections.abc import Sequence, Set
from typing import Any, Self

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import region_def, traits_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, IsolatedFromAbove, MemoryEffect, MemoryWriteEffect, NoTerminator
from xdsl.utils.exceptions import VerifyException

from ...support.shapes import I32, Shape
from ...targets.chip import ROW_BYTES
from ..xla import AllocatesResults, shape_of
from ..xla.base import Op, choice, flag, integer, integers, require, require_dims, require_lengths, text
from ..xla.control import SCHEDULES
from ..xla.syntax import FieldAttr, print_arguments
from .storage import is_on_host, layout_of


class KernelOp(Op, name="tpu.kernel", has_results=False):
    region = region_def()
    symbol = text()
    grid = integers(())
    """Steps along each axis; the last axis moves fastest."""
    bounds = integers(())
    """For each axis, the scalar input that holds its steps, or -1. For such an axis, `grid` is only a guess."""
    typical = integers(())
    """What an estimate takes for its table in SMEM if it lacks the values. It then takes the guesses in `grid` too."""
    sequential = integer(0)
    """How many of the last axes must run in order on one core. The others are shared among the cores."""
    outputs = integer(1)
    """How many of the last arguments are written."""
    arena = integers(())
    """The VMEM that planning leaves for temporaries and spills, as start and end."""
    arena_bytes = integer(-1)
    """How much of an arena its code needs, once `tpu-measure-kernels` has found that out."""
    depth = integer(2)
    """How many steps are under way at once: DMA fetches `depth - 1` steps ahead of the body."""
    schedule = choice(*SCHEDULES, default="auto")
    lends = integer(0)
    """The bytes at the bottom of VMEM that it leaves to collectives. If any, it can pause for them between steps."""
    authored = flag()
    """Whether a user wrote it. Then its grid, blocks, buffering and copies stay as they are, and its arrays in HBM."""
    split = integer(-1)
    """The axis that the cores share in an authored kernel. Without one, it runs on one core."""
    vmem_limit = integer(0)
    """The VMEM that an authored kernel may use, or 0 for the chip's default."""
    checks_bounds = flag(True)
    """Whether a copy that reaches outside its ref traps, in an authored kernel."""
    unwritten = integers(())
    """The outputs that an authored kernel copies from, and that nothing else has written."""
    traits = traits_def(IsolatedFromAbove(), NoTerminator())

    @property
    def input_args(self) -> Sequence[SSAValue]:
        return self.body.args[: len(self.body.args) - self.outputs]

    @property
    def output_args(self) -> Sequence[SSAValue]:
        return self.body.args[len(self.body.args) - self.outputs :]

    def infer(self) -> list[Shape]:
        require(min(self.grid, default=1) > 0, "needs a positive number of steps along each axis")
        require(0 <= self.sequential <= len(self.grid), "has more sequential axes than axes")
        has_outputs = self.outputs > 0 or (self.authored and self.outputs == 0)
        require(
            has_outputs and self.outputs <= len(self.body.args),
            "needs between one output and as many as it has arguments",
        )
        if self.bounds:
            require_lengths(len(self.grid), bounds=self.bounds)
            counts = [place for place, arg in enumerate(self.input_args) if shape_of(arg) == Shape((), I32)]
            require(set(self.bounds) <= {-1, *counts}, "needs each bound to be -1 or the place of a scalar i32 input")
        require(-1 <= self.split < len(self.grid), "splits no axis of the grid")
        require(set(self.unwritten) <= set(range(self.outputs)), "lists an output as unwritten that it lacks")
        require(len(self.arena) in (0, 2), "needs an arena with a start and an end")
        require(self.lends >= 0 and self.lends % ROW_BYTES == 0, f"needs to lend a multiple of {ROW_BYTES} bytes")
        require(2 <= self.depth <= 64, "needs a depth between 2 and 64")
        for arg in self.body.args:
            is_near = layout_of(arg).space in ("hbm", "vmem", "cmem")
            require(is_near or (self.authored and is_on_host(arg)), "needs its arrays in HBM, VMEM or CMEM")
        return []

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.symbol)
        with printer.in_parens():
            printer.print_list(
                self.body.args, lambda arg: (printer.print_ssa_value(arg), printer.print_string(f": {arg.type}"))
            )
        print_arguments(printer, (), {key: value for key, value in self.fields.items() if key != "symbol"})
        printer.print_string(" ")
        printer.print_region(self.regions[0], print_entry_block_args=False, print_empty_block=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties = {"symbol": FieldAttr(parser.parse_symbol_name().data)}
        args = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
        properties |= cls.parse_fields(parser)
        return cls.create(properties=properties, regions=[parser.parse_region(args)])


def kernels_of(module: ModuleOp) -> dict[str, KernelOp]:
    return {op.symbol: op for op in module.ops if isinstance(op, KernelOp)}


class _MayHaveEffects(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Any) -> Set[EffectInstance]:
        return MemoryWriteEffect.get_effects(op) if op.has_effects else set()


class LaunchOp(Op, name="tpu.launch"):
    """Runs a kernel over its whole grid. The operands are its inputs, and the results its outputs."""

    inputs = var_operand_def()
    kernel = text()
    aliases = integers(())
    """The operand whose buffer and content each result takes over, or -1."""
    origin = text("")
    """The label of the fusion that this came from, where that is not the kernel's name."""
    flops = integer(0)
    """The flops of that fusion's dots and convolutions, for the statistics."""
    lends = integer(0)
    """A copy of the kernel's `lends`, since `main` is lowered without the kernels."""
    authored = flag()
    """Whether a user wrote the kernel, so that its arrays must stay in HBM. `tpu-prepare-kernels` notes that here."""
    has_effects = flag()
    """Whether the kernel does more than give its results, as one does that talks to other chips."""
    on_host = integers(())
    """The places, among operands and then results, of the arrays that the kernel's copies reach in host memory."""
    traits = traits_def(AllocatesResults(), _MayHaveEffects())

    def taken_over(self) -> dict[int, SSAValue]:
        return {place: result for place, result in zip(self.aliases, self.results) if place >= 0}

    @property
    def host_arrays(self) -> list[SSAValue]:
        return [(*self.operands, *self.results)[place] for place in self.on_host]

    def infer(self) -> list[Shape]:
        results = [shape_of(result) for result in self.results]
        if self.aliases:
            require_lengths(len(results), aliases=self.aliases)
            taken = [place for place in self.aliases if place != -1]
            require(len(set(taken)) == len(taken), "gives one operand's buffer to two results")
        for result, place in zip(results, self.aliases):
            same = place == -1 or (0 <= place < len(self.operands) and self.shapes[place] == result)
            require(same, "needs each alias to name an operand of the result's type")
        require_dims(self.on_host, len(self.operands) + len(results), "on_host")
        return results

    def verify_against(self, kernel: KernelOp | None) -> None:
        if kernel is None:
            raise VerifyException(f"calls '{self.kernel}', which is no kernel")
        require(self.lends == kernel.lends, "needs to lend as much VMEM as its kernel")
        for what, ours, theirs in (
            ("takes", self.operands, kernel.input_args),
            ("gives", self.results, kernel.output_args),
        ):
            seen = shape_of if self.on_host and not self.authored else layout_of  # until the kernel is prepared
            if [*map(seen, ours)] != [*map(seen, theirs)]:
                raise VerifyException(
                    f"does not match its kernel, which {what} {', '.join(str(v.type) for v in theirs)}"
                )
        if not kernel.authored and any(place >= 0 and kernel.input_args[place].first_use for place in self.aliases):
            raise VerifyException("aliases an input that its kernel reads; use a read_write window on the output")


def origins_of(function: Operation) -> dict[str, tuple[str, ...]]:
    """The labels of the fusions that each kernel serves, unless it only serves the one that it is named after."""
    labels: dict[str, dict[str, None]] = {}
    for op in function.walk():
        if isinstance(op, LaunchOp):
            labels.setdefault(op.kernel, {})[op.origin or op.kernel] = None
    return {name: tuple(found) for name, found in labels.items() if [*found] != [name]}
