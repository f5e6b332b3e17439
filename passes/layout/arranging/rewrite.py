"""Rebuilds the ops whose nodes have a new arrangement, with the conversions between them."""

from collections.abc import Mapping

from xdsl.ir import Block, Operation, SSAValue, Use
from xdsl.rewriter import Rewriter

from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.rules import splat_value
from ....dialects.tensor import Tensor
from ....support.shapes import inverse
from .arrangements import Arrangement, flat_plain, sizes_of
from .boundaries import End, SharedBuffer
from .conversions import conversion, converted
from .graph import LayoutGraph
from .nodes import LayoutNode, Shaping
from .spreading import Spread


class Rewrite:
    """Each rearranged value is converted back for its users. Those that are rearranged too go to the source instead."""

    def __init__(self, graph: LayoutGraph, choice: Mapping[LayoutNode, Arrangement]) -> None:
        self.graph, self.target, self.choice = graph, graph.target, choice
        self.changed = {node for node in graph.nodes if choice[node] != node.start}
        self.sources: dict[SSAValue, tuple[SSAValue, Arrangement]] = {}
        self.made: dict[tuple[SSAValue, Arrangement], SSAValue] = {}

    def block(self, block: Block) -> None:
        ops = list(block.ops)
        for arg in list(block.args):
            self._passed_on(arg)
        for op in ops:
            for place in range(len(op.operands)):
                if (node := self.graph.of_slot.get((op, place))) in self.changed and node:
                    self._fill(node, Use(op, place))
            for region in op.regions if isinstance(op, xla.ControlFlowOp) else ():
                self.block(region.block)
            node = self.graph.of_op.get(op)
            if node and (node in self.changed or (isinstance(node, Shaping) and op.operands[0] in self.sources)):
                self._rebuild(node, op)
                continue
            for place, operand in enumerate(op.operands):
                if isinstance(operand.owner, xla.BroadcastOp):
                    op.operands[place] = self._as(operand, flat_plain(operand.owner.shape.dims))
            for result in list(op.results):
                self._passed_on(result)

    def _fill(self, node: LayoutNode, use: Use) -> None:
        """Gives a buffer its operand. A result ends in a transpose, which becomes a view."""
        op, arrangement = use.operation, self.choice[node]
        x = Tensor(Builder.at(op), self._as(op.operands[use.index], node.wants(arrangement, use)[0]))
        if isinstance(node, End):
            order = node.order(arrangement)
            x = x.reshape(node.dims[d] for d in order).transpose(inverse(order))
        op.operands[use.index] = x.value

    def _passed_on(self, value: SSAValue) -> None:
        """Rearranges a value that comes in a buffer. An argument starts with a transpose, which becomes a view."""
        if (node := self.graph.maker.get(value)) not in self.changed or not isinstance(node, SharedBuffer):
            return
        uses, arrangement = list(value.uses), self.choice[node]
        if isinstance(node, End):
            new = _after(value).transpose(node.order(arrangement)).reshape(sizes_of(arrangement)).value
        else:
            shape = node.shape.with_dims(sizes_of(arrangement))
            new = Rewriter.replace_value_with_new_type(value, xla.tensor_type(shape))
        self._replace(uses, node.dims, new, node.gives(arrangement, value))

    def _rebuild(self, node: LayoutNode, op: Operation) -> None:
        assert isinstance(op, xla.Op)
        arrangement, builder, operands, choices = self.choice[node], Builder.at(op), list[SSAValue](), list[int]()
        for use in (node.use_at(op, place) for place in range(len(op.operands))):
            value = use.operation.operands[use.index]
            wanted = node.wants(arrangement, use) if xla.shape_of(value).rank or isinstance(node, Shaping) else [()]
            given, dtype = self._source(value)[1], xla.shape_of(value).dtype
            prices = [conversion(given, flat, dtype, self.target).cycles for flat in wanted]
            choices.append(prices.index(min(prices)))
            operands.append(self._as(value, wanted[choices[-1]]))
        last = op.prev_op
        results = node.rebuilt(op, arrangement, builder.wrap(operands), choices)
        new = op.prev_op
        while new is not last and new is not None:  # the new ops belong to the old one's match
            new.attributes.update(op.attributes if not isinstance(new, xla.ShapingOp | xla.ConstantOp) else {})
            new = new.prev_op
        for old, result in zip(op.results, results):
            self._replace(list(old.uses), xla.shape_of(old).dims, result.value, node.gives(arrangement, old))

    def _replace(self, uses: list[Use], dims: tuple[int, ...], new: SSAValue, flat: Arrangement) -> None:
        # The reshape is a value of its own even where it changes nothing, as `new` may stand for other values too.
        back = converted(_after(new), flat, flat_plain(dims), self.target)
        stand_in = back.builder.op(xla.ReshapeOp, [back], back.shape).value
        self.sources[stand_in], self.made[stand_in, flat_plain(dims)] = (new, flat), back.value
        for use in uses:
            use.operation.operands[use.index] = stand_in

    def finish(self) -> None:
        for stand_in in self.sources:
            op = stand_in.owner
            assert isinstance(op, xla.ReshapeOp)
            Rewriter.replace_op(op, [], [op.operand])

    def _source(self, value: SSAValue) -> tuple[SSAValue, Arrangement]:
        return self.sources.get(value) or (value, flat_plain(xla.shape_of(value).dims))

    def _as(self, value: SSAValue, flat: Arrangement) -> SSAValue:
        source, given = self._source(value)
        is_spread = isinstance(op := value.owner, xla.BroadcastOp) and op.operand in self.sources
        if flat == given and not is_spread:
            return source
        if (value, flat) not in self.made:
            self.made[value, flat] = self._made_anew(_after(source), given, flat, value in self.sources).value
        return self.made[value, flat]

    def _made_anew(self, x: Tensor, given: Arrangement, flat: Arrangement, is_rearranged: bool) -> Tensor:
        op = x.value.owner
        if (number := splat_value(x)) is not None:
            return x.builder.full(number, x.shape.with_dims(sizes_of(flat)))
        if isinstance(op, xla.BroadcastOp | xla.IotaOp) and not is_rearranged:
            spread = Spread(op, flat)
            source = Tensor(x.builder, self._as(op.operand, spread.wants)) if isinstance(op, xla.BroadcastOp) else None
            x, given = spread.built(x.builder, source, self.target), spread.gives
        return converted(x, given, flat, self.target)


def _after(value: SSAValue) -> Tensor:
    """Returns the value with a builder that inserts right behind its definition."""
    maker = value.owner
    block = maker if isinstance(maker, Block) else maker.parent
    anchor = maker.first_op if isinstance(maker, Block) else maker.next_op
    assert block is not None and anchor is not None
    return Tensor(Builder(block, anchor, (anchor if isinstance(maker, Block) else maker).location), value)
