"""A function as nodes, and the edges between them on which conversions stand."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Reversible, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue, Use

from ....analysis.aliasing import is_donated
from ....analysis.legality import stays_in_hbm
from ....analysis.marks import matches_in
from ....analysis.program import DEVICE_TYPES, uses_whole_buffer
from ....analysis.trip_counts import counted
from ....cost.windows import WindowPrices
from ....dialects import tpu, xla
from ....dialects.dumps import is_in_a_dump
from ....dialects.rules import are_plain
from ....support.graphs import reachable
from .boundaries import End, Exchange, SharedBuffer
from .moves import MOVES, Moving
from .nodes import Elementwise, LayoutNode, Shaping
from .picking import LookingUp, Sliding
from .products import Dot
from .shifts import Shifting, padding_of_shift
from .spreading import Reducing
from .strips import Padding
from .taking import Putting, Taking
from .windowed import Windowed

_UNKNOWN_TRIPS = 8
Slot = tuple[Operation, int]
"""An op and the place of one of its operands."""


@dataclass(frozen=True, eq=False)
class LayoutEdge:
    producer: LayoutNode
    value: SSAValue
    consumer: LayoutNode
    use: Use
    spread: xla.BroadcastOp | None
    """The broadcast through which the consumer sees the value."""
    copies: bool
    """Whether no kernel is there to do a conversion on the side, so that it takes a pass through memory."""

    def other_end(self, node: LayoutNode) -> LayoutNode:
        return self.consumer if node is self.producer else self.producer


class LayoutGraph:
    def __init__(self, function: FuncOp, target: tpu.Target) -> None:
        self.target, self.fixed = target, LayoutNode([], (), target)
        self.nodes: list[LayoutNode] = []
        self.maker: dict[SSAValue, LayoutNode] = {}
        self.of_op: dict[Operation, LayoutNode] = {}
        self.of_slot: dict[Slot, LayoutNode] = {}
        self.runs: dict[Block | None, float] = {}
        self._taken_in: set[Operation] = set()
        """The ops that only pad what windows read. They are rebuilt with those, and need no node."""
        self._window_prices: dict[Hashable, WindowPrices] = {}
        self._add_ends(function)
        self._add_block(function.body.block, 1)
        self.edges: dict[LayoutNode, list[LayoutEdge]] = defaultdict(list)
        for edge in self._edges():
            for node in {edge.producer, edge.consumer} - {self.fixed}:
                self.edges[node].append(edge)

    def taker(self, op: Operation, place: int) -> LayoutNode:
        return self.of_slot.get((op, place)) or self.of_op.get(op, self.fixed)

    def _add(self, node: LayoutNode, runs: float) -> None:
        node.runs = runs
        self.nodes.append(node)
        if isinstance(node, SharedBuffer):
            self.maker.update(dict.fromkeys(node.values, node))
            self.of_slot.update({(use.operation, use.index): node for use in node.uses})
        else:
            self.of_op.update(dict.fromkeys(node.ops, node))
            self.maker.update({value: node for op in node.ops for value in op.results})

    def _add_ends(self, function: FuncOp) -> None:
        """Donated arguments share a node with the results of their shape, as their buffers must suit those."""
        end = xla.terminator(function.body.block)
        shared = {xla.shape_of(arg) for arg in function.args if is_donated(function, arg.index)}
        ends: dict[object, list[SSAValue]] = defaultdict(list)
        values: dict[object, list[SSAValue]] = defaultdict(list)
        uses: dict[object, list[Use]] = defaultdict(list)
        for arg in function.args:
            key = xla.shape_of(arg) if is_donated(function, arg.index) else arg
            view = arg.get_user_of_unique_use()
            values[key].append(view.result if _only_retypes(view) else arg)
            ends[key].append(arg)
        for place, result in enumerate(end.operands):
            key = xla.shape_of(result) if xla.shape_of(result) in shared else place
            maker = result.owner
            uses[key].append(Use(maker, 0) if _only_retypes(maker) and result.has_one_use() else Use(end, place))
            ends[key].append(result)
        for key in (key for key in ends if _are_free(ends[key])):
            seen = [*values[key], *(use.operation.operands[use.index] for use in uses[key])]
            if all(xla.shape_of(x).dtype in DEVICE_TYPES for x in seen):  # no kernel can convert the others
                owner = uses[key][0].operation if uses[key] else function
                self._add(End(owner, values[key], uses[key], self.target), 1)

    def _add_block(self, block: Block, runs: float) -> None:
        self.runs[block] = runs
        attention = [op for _, ops in matches_in(block) if _is_attention(ops) for op in ops]
        pinned = {*reachable(attention, _shaping_before), *reachable(attention, _shaping_after)}
        free = {op: None for op in block.ops if op not in pinned and _is_free(op)}
        self._taken_in |= _only_for_windows(free)
        free = {op: None for op in free if op not in self._taken_in}

        def alongside(op: Operation) -> list[Operation]:
            near = [*(x.owner for x in op.operands), *(use.operation for use in op.results[0].uses)]
            return [other for other in near if isinstance(other, xla.ElementwiseOp) and other in free]

        for op in block.ops:
            if isinstance(op, xla.OptimizationBarrierOp) and is_in_a_dump(op):  # its arrays lie as the dump says
                continue
            if isinstance(op, xla.ControlFlowOp | xla.OptimizationBarrierOp):
                self._add_passed(op, runs)
            elif op not in free or op in self.of_op:
                continue
            elif isinstance(op, xla.ElementwiseOp):
                self._add(Elementwise([*reachable([op], alongside)], op.shape.dims, self.target), runs)
            elif node := self._node_for(op):
                self._add(node, runs)

    def _node_for(self, op: Operation) -> LayoutNode | None:
        match op:
            case xla.TransposeOp() | xla.ReshapeOp():
                return Shaping([op], op.shape.dims, self.target)
            case xla.ReduceOp():
                return Reducing(op, self.target)
            case xla.LookupOp() if op.shape.rank and LookingUp.may_rearrange(op, self.target):
                return LookingUp(op, self.target)
            case xla.TakeOp() if op.shapes[1].rank and op.shapes[0].size > 1:
                return Taking(op, self.target)
            case xla.PutOp():
                return Putting(op, self.target)
            case xla.SlideOp():
                return Sliding(op, self.target)
            case xla.DotOp():
                return Dot(op, self.target)
            case _ if _is_windowed(op):
                return Windowed(op, self.target, self._window_prices)
            case xla.AllToAllOp() if op.split_dim != op.concat_dim:
                return None
            case xla.ReducingOp() | xla.AllGatherOp() | xla.AllToAllOp() | xla.CollectivePermuteOp() if op.members:
                return Exchange(op, self.target)
        if isinstance(op, xla.Op) and (padding := padding_of_shift(op)):
            return Shifting(op, padding, self.target)
        return Moving(op, self.target) if isinstance(op, MOVES) else None

    def _add_passed(self, op: xla.Op, runs: float) -> None:
        """Adds a node for each value that a loop, a branch or a barrier passes on."""
        blocks = [region.block for region in op.regions]
        givers = [xla.terminator(block) for block in blocks if not xla.is_condition(block)]
        givers += [] if isinstance(op, xla.CaseOp) else [op]
        for place, result in enumerate(op.results):
            values = [result, *(block.args[place] for block in blocks if block.args)]
            if _are_free([*values, *(giver.operands[place] for giver in givers)]):
                self._add(SharedBuffer(op, values, [Use(giver, place) for giver in givers], self.target), runs)
        if isinstance(op, xla.WhileOp):
            runs *= found.trips if (found := counted(op)) else _UNKNOWN_TRIPS
        for block in blocks:
            self._add_block(block, runs)

    def _edges(self) -> Iterator[LayoutEdge]:
        seen: set[tuple[object, ...]] = set()
        for op in (op for block in self.runs if block for op in block.ops if not isinstance(op, xla.BroadcastOp)):
            for place in range(0 if op in self._taken_in else len(op.operands)):
                use = (consumer := self.taker(op, place)).use_at(op, place)
                operand = use.operation.operands[use.index]
                spread = operand.owner if isinstance(operand.owner, xla.BroadcastOp) else None
                producer = self.maker.get(value := spread.operand if spread else operand, self.fixed)
                key = (operand, consumer, *(() if isinstance(consumer, Elementwise) else (op, place)))
                is_made_anew = xla.is_splat(value.owner) or isinstance(value.owner, xla.IotaOp)
                if producer is not consumer and xla.shape_of(value).size > 1 and not is_made_anew and key not in seen:
                    seen.add(key)
                    yield LayoutEdge(producer, value, consumer, use, spread, not spread and _takes_a_copy(value, use))


def _only_retypes(op: object) -> TypeGuard[xla.ReinterpretOp]:
    return isinstance(op, xla.ReinterpretOp) and op.keeps_dims


def _is_windowed(op: Operation) -> TypeGuard[xla.ConvolutionOp | xla.WindowProductOp]:
    return isinstance(op, xla.ConvolutionOp | xla.WindowProductOp) and op.indexing().is_affine


def _only_for_windows(ops: Reversible[Operation]) -> set[Operation]:
    """Finds the ops that all their users look through, on the way from some windows to the array that it reads."""
    found, passed = set[Operation](), set[Slot]()
    paddings = {op: Padding.before(op) if _is_windowed(op) else padding_of_shift(op) for op in ops}
    ways = {op: padding.uses[:-1] for op, padding in paddings.items() if padding}
    inner = {(use.operation, use.index) for uses in ways.values() for use in uses}
    for op in reversed(ops):
        uses = {(use.operation, use.index) for use in op.results[0].uses}
        if uses and uses <= passed:
            found.add(op)
        if (op in found or op in ways) and (op, 0) in inner:
            passed.add((op, 0))
    return found


def _are_free(values: Sequence[SSAValue]) -> bool:
    return all(xla.shape_of(value).size > 1 for value in values) and are_plain(values)


def _is_free(op: Operation) -> bool:
    """Whether it works on arrays whose storage is still open."""
    values = [*op.operands, *op.results]
    if not (isinstance(op, xla.Op) and op.results and are_plain(values)):
        return False
    sizes = [xla.shape_of(value).size for value in values]
    return min(sizes) > 0 and max(sizes) > 1


def _is_attention(ops: Sequence[Operation]) -> bool:
    """Whether a match passes scores from one product to another. Its kernel splits the heads on its blocks."""
    products = [op for op in ops if isinstance(op, xla.DotOp)]
    has_scores = any(op.lhs_batch for op in products) or any(isinstance(op, xla.ReduceOp) for op in ops)
    return len(products) > 1 and has_scores


def _shaping_before(op: Operation) -> list[Operation]:
    return [x.owner for x in op.operands if isinstance(x.owner, xla.ReshapeOp | xla.TransposeOp)]


def _shaping_after(op: Operation) -> list[Operation]:
    users = (use.operation for value in op.results for use in value.uses)
    return [user for user in users if isinstance(user, xla.ReshapeOp | xla.TransposeOp)]


def _takes_a_copy(value: SSAValue, use: Use) -> bool:
    maker = value.owner
    is_computed = isinstance(maker, xla.Op) and not maker.has_trait(xla.PassesBuffers)
    needs_a_buffer = uses_whole_buffer(use) or stays_in_hbm(use.operation, use.index)
    return needs_a_buffer and (not is_computed or isinstance(maker, xla.InPlaceOp))
