from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeGuard

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ....analysis.loops.overwriting import is_overwritten
from ....analysis.program import is_view
from ....dialects import tpu, xla
from ....dialects.builder import Builder
from ....dialects.memory_kinds import result_kinds
from ....dialects.modules import entry_function
from ....dialects.rules import remove_dead_code
from ....dialects.tensor import Tensor
from ....support.shapes import I32
from ...graph.hoist import without_passengers
from ...remarks import remark
from .moves import Moves
from .residence import KERNELS_KIND, graph_ops, host_values, is_box, rearranges


@dataclass(frozen=True)
class PlaceOnHost(ModulePass):
    """Marks the arrays that lie in host memory in their types, and leaves only moves and the host to touch them.

    A slice or an update of such an array moves just that part. Reshapes and transposes beside a move happen on the
    device. Any other op that reads host memory gets a copy on the device first. Needs `xla-inline` and `xla-expand`.
    """

    name = "xla-place-on-host"
    compact: bool = False
    """Whether arrays with much padding lie linear in host memory, so that the padding does not cross PCIe."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if awaits_placing(function := entry_function(op)):
            # A loop owns what it carries, so it would copy an array that it only reads.
            kinds = host_values(function)
            loops = [inner for inner in graph_ops(function) if isinstance(inner, xla.WhileOp)]
            for loop in [loop for loop in reversed(loops) if any(result in kinds for result in loop.results)]:
                without_passengers(loop)
            _Placer(function, host_values(function), Moves(self.compact)).run()


def awaits_placing(function: FuncOp) -> bool:
    """Whether the function uses host memory that its types do not show yet."""
    values = (*function.args, *(result for op in graph_ops(function) for result in op.results))
    if any(map(tpu.is_on_host, values)):
        return False
    has_moves = any(isinstance(op, xla.MoveOp) or _reaches_the_host(op) for op in graph_ops(function))
    return has_moves or bool(host_values(function) or set(result_kinds(function)) - {xla.DEVICE})


def _reaches_the_host(op: Operation) -> TypeGuard[tpu.LaunchOp]:
    return isinstance(op, tpu.LaunchOp) and bool(op.on_host)


class _Placer:
    """Builds what each user of a host value needs. The ops that the program had on such values then die."""

    def __init__(self, function: FuncOp, kinds: dict[SSAValue, str], moves: Moves) -> None:
        self.function, self.kinds, self.moves = function, kinds, moves
        self.buffers: dict[SSAValue, SSAValue] = {}
        """Maps a value in host memory to the value that is really stored there."""
        self.fetched: dict[tuple[Block | None, SSAValue], SSAValue] = {}

    def run(self) -> None:
        for value in self.kinds:
            if isinstance(value.owner, Block | xla.ControlFlowOp):
                self._keep(value)
        self._visit(self.function.body.block)
        remove_dead_code(self.function)
        self.function.update_function_type()

    def _keep(self, value: SSAValue) -> None:
        self.moves.mark(value)
        self.buffers[value] = value

    def _visit(self, block: Block) -> None:
        for op in list(block.ops):
            if isinstance(op, xla.WhileOp):
                self._start_carries(op)
            elif isinstance(op, xla.HostOp):
                self._share_with_segment(op)
            elif _reaches_the_host(op):
                self._share_with_kernel(op)
            elif isinstance(op, xla.OptimizationBarrierOp):
                self._pass_barrier(op)
            elif op is block.last_op:
                self._deliver(op)
            elif isinstance(op, xla.MoveOp) and op.memory == xla.DEVICE:
                Rewriter.replace_op(op, [], [self._on_device(op.operand, Builder.at(op)).value])
            elif not any(result in self.kinds for result in op.results):
                op.operands = [self._fetched_for(op, operand) for operand in op.operands]
            elif isinstance(op, xla.DynamicUpdateSliceOp | xla.ConcatenateOp):
                self._stored(op.result, Builder.at(op))  # now, so that a long chain needs no recursion
            for region in op.regions if isinstance(op, xla.ControlFlowOp) else ():
                self._visit(region.block)

    def _start_carries(self, loop: xla.WhileOp) -> None:
        builder = Builder.at(loop)
        for place, (first, result) in enumerate(zip(list(loop.operands), loop.results)):
            kind = self.kinds.get(result, xla.DEVICE)
            if kind != xla.DEVICE and is_overwritten(loop, place):
                loop.operands[place] = self.moves.reserve(builder, xla.shape_of(first), kind).value
            else:
                loop.operands[place] = self._in_memory(first, kind, builder).value

    def _deliver(self, end: Operation) -> None:
        around = end.parent_op()
        assert around is not None
        if isinstance(end, ReturnOp):
            kinds = result_kinds(self.function)
        elif xla.is_condition(end.parent):
            kinds = [xla.DEVICE]
        else:
            kinds = [self.kinds.get(result, xla.DEVICE) for result in around.results]
        end.operands = [self._in_memory(x, kind, Builder.at(end)).value for x, kind in zip(end.operands, kinds)]

    def _share_with_segment(self, op: xla.HostOp) -> None:
        """Lets a segment read host memory in place, and keep a result that would only be sent back to the host."""
        op.operands = [self._stored(x, Builder.at(op)).value if x in self.kinds else x for x in op.operands]
        for result in op.results:
            moves = [use.operation for use in result.uses]
            if moves and all(isinstance(move, xla.MoveOp) and move.memory != xla.DEVICE for move in moves):
                self.kinds[result] = self.kinds[moves[0].results[0]]
                self._keep(result)

    def _share_with_kernel(self, op: tpu.LaunchOp) -> None:
        builder = Builder.at(op)
        op.operands = [
            self._in_memory(x, KERNELS_KIND, builder).value if place in op.on_host else self._fetched_for(op, x)
            for place, x in enumerate(op.operands)
        ]
        for result in (result for result in op.results if result in self.kinds):
            self._keep(result)

    def _pass_barrier(self, op: xla.OptimizationBarrierOp) -> None:
        """Routes slices of host memory around a barrier, so that only the move after it reads them."""
        builder, kept = Builder.at(op), list[tuple[SSAValue, OpResult]]()
        for operand, result in zip(op.operands, op.results):
            if result in self.kinds and (is_box(operand.owner) or rearranges(operand.owner)):
                result.replace_all_uses_with(operand)
            else:
                kept.append((self._in_memory(operand, self.kinds.get(result, xla.DEVICE), builder).value, result))
        passed = builder.ops(type(op), builder.wrap(operand for operand, _ in kept)) if kept else []
        for (_, old), new in zip(kept, passed):
            old.replace_all_uses_with(new.value)
            if old in self.kinds:
                self.kinds[new.value] = self.kinds[old]
                self._keep(new.value)

    def _fetched_for(self, user: Operation, value: SSAValue) -> SSAValue:
        if value not in self.kinds:
            return value
        if (key := (user.parent, value)) not in self.fetched:
            remark(user, "note", f"'{user.name}' reads tensor<{xla.shape_of(value)}> in host memory, so it is fetched")
            self.fetched[key] = self._on_device(value, Builder.at(user)).value
        return self.fetched[key]

    def _in_memory(self, value: SSAValue, kind: str, builder: Builder) -> Tensor:
        if kind == xla.DEVICE:
            return self._on_device(value, builder)
        return self._stored(value, builder) if value in self.kinds else self.moves.send(Tensor(builder, value), kind)

    def _on_device(self, value: SSAValue, builder: Builder) -> Tensor:
        """Fetches the value, or no more of its source than the value holds."""
        op = value.owner
        if value not in self.kinds:
            return Tensor(builder, value)
        if isinstance(op, xla.Op) and is_box(op):
            array, starts, axes = self._box_of(value, builder)
            sizes = [op.shape.dims[axes.index(axis)] if axis in axes else 1 for axis in range(array.rank)]
            return self.moves.read(array, xla.DEVICE, _sums(array, starts), sizes).reshape(op.shape.dims)
        if isinstance(op, xla.Op) and rearranges(op):
            return _again(op, self._on_device(op.operands[0], builder))
        return self.moves.read(self._stored(value, builder), xla.DEVICE)

    def _unsent(self, value: SSAValue, builder: Builder, joins: bool = False) -> Tensor | None:
        """Rebuilds the value on the device if it was only rearranged since it left (or concatenated, with `joins`)."""
        op = value.owner
        if value not in self.kinds:
            return Tensor(builder, value)
        if isinstance(op, xla.MoveOp):
            return self._unsent(op.operand, builder, joins)
        if not (isinstance(op, xla.Op) and (rearranges(op) or (joins and isinstance(op, xla.ConcatenateOp)))):
            return None
        sources = [x for operand in op.operands if (x := self._unsent(operand, builder, joins)) is not None]
        return _again(op, *sources) if len(sources) == len(op.operands) else None

    def _stored(self, value: SSAValue, builder: Builder) -> Tensor:
        """The value in a buffer of the host, which is filled where the program makes the value."""
        if value not in self.buffers:
            op = value.owner
            assert isinstance(op, xla.Op)
            self.buffers[value] = self._store(op, self.kinds[value], Builder.at(op)).value
        return Tensor(builder, self.buffers[value])

    def _store(self, op: xla.Op, kind: str, builder: Builder) -> Tensor:
        if (unsent := self._unsent(op.result, builder)) is not None:
            return self.moves.send(unsent, kind)
        if isinstance(op, xla.MoveOp):
            return self._stored(op.operand, builder)
        if isinstance(op, xla.DynamicUpdateSliceOp):
            array, update = self._in_memory(op.operand, kind, builder), self._to_send(op.update, builder)
            return self.moves.update(
                array, update, [self._on_device(start, builder) for start in op.operands[2:]], kind
            )
        if isinstance(op, xla.ConcatenateOp):
            array, starts = self.moves.reserve(builder, op.shape, kind), [0] * op.shape.rank
            for part in op.operands:
                array = self.moves.update(array, self._to_send(part, builder), _constants(builder, starts), kind)
                starts[op.dim] += xla.shape_of(part).dims[op.dim]
            return array
        if is_box(op):
            return self.moves.read(
                self._stored(op.operands[0], builder), kind, self._starts(op, builder), op.shape.dims
            )
        if isinstance(op, xla.CopyOp):
            return self._stored(op.operand, builder)
        if isinstance(op, xla.ReshapeOp | xla.ReinterpretOp) and not any(map(tpu.is_scalar, (op.shape, *op.shapes))):
            view = self.moves.marked(_again(op, self._stored(op.operand, builder)))
            if isinstance(view.value.owner, Operation) and is_view(view.value.owner):
                return view
        remark(op, "missed", f"'{op.name}' cannot work in host memory, so tensor<{op.shape}> passes through HBM")
        return self.moves.send(self._on_device(op.result, builder), kind)

    def _to_send(self, value: SSAValue, builder: Builder) -> Tensor:
        unsent = self._unsent(value, builder, joins=True)
        return self._stored(value, builder) if unsent is None else unsent

    def _starts(self, op: xla.Op, builder: Builder) -> list[Tensor]:
        if isinstance(op, xla.SliceOp):
            return _constants(builder, op.starts)
        return [self._on_device(start, builder) for start in op.operands[1:]]

    def _box_of(self, value: SSAValue, builder: Builder) -> "_Box":
        """Follows slices of slices, as nested and unrolled scans take them, back to the array that is stored."""
        op = value.owner
        if isinstance(op, xla.Op) and is_box(op):
            box = self._box_of(op.operands[0], builder)
            for axis, start, n, size in zip(box.axes, self._starts(op, builder), op.shapes[0].dims, op.shape.dims):
                if axis is not None and size < n:
                    box.starts[axis].append((start, n - size))
            return box
        if isinstance(op, xla.ReshapeOp) and op.shapes[0].rank and (kept := op.kept_dims) is not None:
            box = self._box_of(op.operand, builder)
            axes = {new: box.axes[old] for old, new in kept.items()}
            return box._replace(axes=[axes.get(d) for d in range(op.shape.rank)])
        array = self._stored(value, builder)
        return _Box(array, [[] for _ in array.dims], [*range(array.rank)])


class _Box(NamedTuple):
    array: Tensor
    starts: list[list[tuple[Tensor, int]]]
    """The starts of the slices along each dimension of the array, each with the highest value that it may take."""
    axes: list[int | None]
    """The array's dimension for each dimension of the box. One of size 1 may have none."""


def _sums(array: Tensor, starts: list[list[tuple[Tensor, int]]]) -> list[Tensor]:
    """Adds up the starts of nested slices. A single start is not clamped, since the move clamps it in the same way."""
    zero = array.builder.constant(0, I32)
    return [
        terms[0][0] if len(terms) == 1 else sum((start.clamp(0, high).astype(I32) for start, high in terms), zero)
        for terms in starts
    ]


def _again(op: xla.Op, *operands: Tensor) -> Tensor:
    return operands[0].builder.op(type(op), operands, op.shape, **op.fields)


def _constants(builder: Builder, numbers: Sequence[int]) -> list[Tensor]:
    return [builder.constant(number, I32) for number in numbers]
