"""The option `lift_scalars`: one compiled program for all values of its scalars. See docs/reference/options.md.

Each use of a scalar gets an argument of its own, and the arguments are ordered by first use. So it no longer matters
which scalars are constants, nor which are equal. Binding turns the compiled program back into one with the caller's
signature, by changing only its table of buffers.

Finite floats that are the same throughout are lifted, and so are integers that are converted to floats. A tensor that
torch_xla makes with `zeros_like` counts as an argument. Padding values and a reduction's initial value stay constants.
"""

from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, StringAttr
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ..analysis.program import graph_blocks
from ..dialects import pods, xla
from ..dialects.builder import Builder
from ..dialects.fingerprint import digest
from ..dialects.locations import error_at
from ..dialects.modules import entry_function, new_context
from ..passes.pipeline.options import Options
from ..passes.pipeline.stages import stage_of
from ..passes.registry import PASSES
from ..runtime.directives import REPEATED
from ..runtime.image import Image
from ..support.graphs import post_order

Source = int | bytes
"""An argument's value comes from the caller's argument at that place, or is one repeated element."""
_SPREADING = (xla.BroadcastOp, xla.ReshapeOp)
_TAKING_ANY_VALUE = (xla.ElementwiseOp, *_SPREADING, xla.ConcatenateOp, xla.WhileOp, xla.YieldOp, ReturnOp)
"""Scalars are lifted only for these ops. Others, such as reductions, compile much better with a constant."""


def bound(image: Image, sources: list[Source]) -> Image:
    """Gives a program that was compiled with lifted scalars the caller's signature."""
    own, repeated, constants = {}, [], []
    for buffer, source in zip(image.with_role("argument"), sources, strict=True):
        if isinstance(source, bytes):
            constants.append(replace(buffer, role="constant", content=source))
        elif source in own:
            repeated.append((source, buffer))
        else:
            own[source] = buffer
    others = [buffer for buffer in image.buffers if buffer.role != "argument"]
    buffers = (*(own[place] for place in sorted(own)), *(buffer for _, buffer in repeated), *others, *constants)
    added = {"hash": digest(image.metadata["hash"], sources), REPEATED: [place for place, _ in repeated]}
    return replace(image, buffers=buffers, metadata=image.metadata | added)


def lift_scalars(module: ModuleOp, options: Options) -> list[Source]:
    if pods.chips_of(module) > 1 or options.batch_arguments or (options.num_chips or 1) > 1:
        raise error_at(module, "lift_scalars works only on programs for one chip", "give --no-lift-scalars")
    if (stage := stage_of(module)) != "imported":
        raise error_at(module, f"the IR is already {stage}, so lift_scalars cannot apply")
    context = new_context()
    for name in ("xla-inline", "xla-seed-draws", "xla-dce"):
        PASSES[name]().apply(context, module)
    function = entry_function(module)
    function.sym_name = StringAttr("main")  # torch_xla numbers it by its count of ops
    _sort_from_results(function.body.block)
    lifter = _Lifter(function.body.block)
    for block in graph_blocks(function):
        for op in list(block.ops):
            lifter.visit(op)
    lifter.finish()
    if function.arg_attrs:
        marks = dict(enumerate(function.arg_attrs.data))
        function.arg_attrs = ArrayAttr([marks.pop(source, DictionaryAttr({})) for source in lifter.sources])  # pyright: ignore[reportArgumentType, reportCallIssue]
    function.update_function_type()
    PASSES["xla-dce"]().apply(context, module)
    return lifter.sources


def _sort_from_results(block: Block) -> None:
    """Puts each op just before its first user, as a dump's order depends on its parameters. No op may be dead."""

    def makers(op: Operation) -> list[Operation]:
        owners = (x.owner for inner in op.walk() for x in inner.operands)
        return [owner for owner in owners if isinstance(owner, Operation) and owner.parent is block]

    for op in [*post_order([op for op in block.ops if not (op.results and xla.is_pure(op))], makers)]:
        block.add_op(block.detach_op(op))


class _Lifter:
    def __init__(self, entry: Block) -> None:
        self.entry = entry
        self.places: dict[SSAValue, int] = {argument: place for place, argument in enumerate(entry.args)}
        self.sources: list[Source] = []
        self.replacements: dict[SSAValue, SSAValue] = {}
        self.zeros: dict[SSAValue, bool] = {}
        """Constants that are zero throughout, and whether they were reshaped on the way."""

    def visit(self, op: Operation) -> None:
        if isinstance(op, xla.ConstantOp):
            if op.shape.kind == "f" and op.literal.is_splat and not any(op.literal.content):
                self.zeros[op.result] = False
        elif isinstance(op, _SPREADING) and op.operands[0] in self.zeros and self._is_fill(op):
            self.zeros[op.result] = True
        else:
            for place, operand in enumerate(op.operands):
                if (new := self._argument_for(operand, op)) is not None:
                    op.operands[place] = new

    def finish(self) -> None:
        """Replaces the original arguments where they are still used: in scalar regions, or nowhere."""
        for old, place in self.places.items():
            old.replace_all_uses_with(self.replacements.get(old) or self._add(old, place))
        for old in list(self.entry.args[: len(self.places)])[::-1]:
            self.entry.erase_arg(old)

    def _is_fill(self, op: Operation) -> bool:
        """Whether the op spreads a reshaped zero, which is how torch_xla writes `zeros_like`."""
        return isinstance(op, xla.ReshapeOp) or self.zeros[op.operands[0]]

    def _argument_for(self, value: SSAValue, user: Operation) -> SSAValue | None:
        shape, owner = xla.shape_of(value), value.owner
        source = self.places.get(value)
        if source is None and not isinstance(user, _TAKING_ANY_VALUE):
            return None
        if self.zeros.get(value) and shape.size:
            source = bytes(shape.dtype.itemsize)
        if source is not None:
            if value in self.replacements and not (shape.rank == 0 and shape.kind == "f"):
                return self.replacements[value]
            return self._add(value, source)
        if not (isinstance(owner, xla.ConstantOp) and _may_change(owner, user)):
            return None
        scalar = self._new(xla.tensor_type(shape.with_dims(())), owner.literal.content)
        if not shape.rank:
            return scalar
        builder = Builder.at(user)
        return builder.op(xla.BroadcastOp, builder.wrap([scalar]), shape, dims=()).value

    def _add(self, value: SSAValue, source: Source) -> SSAValue:
        new = self._new(value.type, source)
        self.replacements.setdefault(value, new)
        return new

    def _new(self, type: Attribute, source: Source) -> SSAValue:
        self.sources.append(source)
        return self.entry.insert_arg(type, len(self.entry.args))


def _may_change(constant: xla.ConstantOp, user: Operation) -> bool:
    """Whether to lift a constant. Infinities mark masks, and integers index or count unless they become floats."""
    if not (constant.literal.is_splat and constant.shape.size):
        return False
    if constant.shape.kind == "f":
        return bool(np.isfinite(constant.literal.elements[0]))
    return constant.shape.kind in "iu" and isinstance(user, xla.ConvertOp) and user.shape.kind == "f"
