"""A block as a graph of future kernels, which stays free of cycles while they merge."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property

from xdsl.ir import Block, Operation, SSAValue

from ..dialects import xla
from ..dialects.nesting import values_read
from ..support.graphs import reachable
from .legality import (
    HEAVY,
    INDEXED,
    MATMULS,
    comes_from_outside,
    is_free,
    is_mask,
    is_splat,
    may_stay_a_view,
    needs_kernel,
    reads_updated,
    turns_lanes,
)
from .program import is_view
from .visit_cuts import dot_cuts, misfit

Rank = tuple[int, ...]
"""A node's place in the order of execution. A longer tuple fits between two others."""
_MOST_COPIED = 50
"""An op's first group takes along at most this many free ops."""
_MOST_POSTPONED = 48
"""One merge may move at most this many nodes. That also keeps distant kernels from prolonging buffers' lives."""
_IN_STEP = (xla.ElementwiseOp, xla.GeneratorOp, xla.ConstantOp)


class Node:
    """A node of the graph. A plain `Node` is an op that no kernel computes."""

    def __init__(self, ops: Sequence[Operation], inputs: Iterable[SSAValue], outputs: Iterable[SSAValue]) -> None:
        self.ops, self.inputs, self.outputs = ops, dict.fromkeys(inputs), list(outputs)
        self.rank: Rank = ()

    @cached_property
    def is_pure(self) -> bool:
        return all(map(xla.is_pure, self.ops))


Readers = Mapping[SSAValue, Collection[Node]]


def _reshapes_in_place(op: Operation) -> bool:
    return isinstance(op, xla.ReshapeOp) and op.kept_dims is None and is_view(op)


def _may_join(op: xla.Op, root: xla.Op) -> bool:
    """Whether a free op joins the root without a trial. A tile that merges dimensions may not suit a split."""
    regroups = all(isinstance(x, xla.ReshapeOp) and x.kept_dims is None and not is_view(x) for x in (op, root))
    return not (regroups or reads_updated(op, root))


def _may_start_within_a_byte(op: xla.Op) -> bool:
    """Whether the op unpacks rows for a dynamic slice, whose start may then fall in the middle of a byte."""

    def users(maker: Operation) -> list[Operation]:
        return [use.operation for use in maker.results[0].uses] if is_free(maker) else []

    return isinstance(op, xla.UnpackOp) and any(isinstance(x, xla.DynamicSliceOp) for x in reachable([op], users))


def _misfit(dot: xla.GroupedDotOp, ops: Iterable[xla.Op]) -> xla.Op | None:
    return misfit({dot.result: dot_cuts(dot)}, {op for op in ops if not _reshapes_in_place(op)})


class Group(Node):
    """What one kernel would compute. Groups may share free and cheap ops, but each value in memory has one maker."""

    def __init__(self, among: Collection[xla.Op], outputs: Iterable[SSAValue], places: Mapping[object, int]) -> None:
        """Makes a group of the ops in `among` that the outputs need."""
        outputs = sorted(outputs, key=lambda value: places[value.owner])
        needed: set[object] = {value.owner for value in outputs}
        ops, inputs = [], []
        for op in sorted(among, key=lambda op: places.get(op, -1), reverse=True):
            if op in needed:
                ops.append(op)
                is_indexed, place = isinstance(op, INDEXED), len(operands := op.operands)
                while (place := place - 1) >= 0:
                    if (maker := operands[place].owner) in among and not (is_indexed and comes_from_outside(op, place)):
                        needed.add(maker)
                    else:
                        inputs.append(operands[place])
        super().__init__(ops[::-1], reversed(inputs), outputs)
        self.ops: list[xla.Op]
        self.pattern = ""

    @cached_property
    def views(self) -> list[xla.Op]:
        """Reshapes of inputs, which cost nothing outside the kernel."""
        return [op for op in self.ops if _reshapes_in_place(op) and op.operands[0] in self.inputs]

    @cached_property
    def kernel_ops(self) -> list[xla.Op]:
        return [op for op in self.ops if op not in self.views]

    @cached_property
    def matmuls(self) -> int:
        return len([op for op in self.ops if isinstance(op, MATMULS)])

    @cached_property
    def core(self) -> tuple[object, ...]:
        """What stays the same while light ops join the group: its heavy ops, or else its results."""
        return tuple([op for op in self.ops if isinstance(op, HEAVY)] or self.outputs)

    @cached_property
    def is_plain(self) -> bool:
        """Whether it computes all its results element by element, in one sweep."""
        in_step = all(isinstance(op, _IN_STEP) for op in self.ops)
        return in_step and len({xla.shape_of(value).dims for value in self.outputs}) == 1


class Dataflow:
    def __init__(self, block: Block, joins: Callable[[Operation], bool]) -> None:
        """Starts with a group for each op that needs a kernel. Free ops join their users if `joins` accepts both."""
        self.places: dict[object, int] = {op: place for place, op in enumerate(block.ops)}
        self.nodes: dict[Node, None] = {}
        self.maker: dict[SSAValue, Node] = {}
        self.readers: dict[SSAValue, dict[Node, None]] = defaultdict(dict)
        self._joins, self._moves = joins, 0
        self._copied: dict[object, bool] = {}
        for op in reversed(block.ops):
            read = [result for result in op.results if self.readers[result]]
            if not isinstance(op, xla.Op) or not (needs_kernel(op) or is_splat(op)):
                node = _fixed(op) if read or not isinstance(op, xla.ConstantOp) else None
            elif not read:
                node = None
            elif may_stay_a_view(op) or (is_splat(op) and op.shape.size == 1):
                node = _fixed(op)
            else:  # also for a splat: filling a buffer beats storing it in the executable
                node = Group(self._with_free_producers(op), read, self.places)
            if node:
                node.rank = (self.places[op],)
                self._add(node)

    def _with_free_producers(self, root: xla.Op) -> set[xla.Op]:
        found, pending = {root}, [root]
        while pending:
            op = pending.pop()
            for place, operand in enumerate(() if _reshapes_in_place(op) else op.operands):
                maker = operand.owner
                if not isinstance(maker, xla.Op) or maker in found or comes_from_outside(op, place):
                    continue
                has_room = len(found) < _MOST_COPIED and self._joins(root)
                if is_splat(maker) or (has_room and self._is_copied(maker) and _may_join(maker, root)):
                    found.add(maker)
                    pending.append(maker)
        while isinstance(root, xla.GroupedDotOp) and (op := _misfit(root, found)):
            found.remove(op)
        return found

    def _is_copied(self, op: xla.Op) -> bool:
        if op not in self._copied:
            here = self._joins(op) and op in self.places and not _may_start_within_a_byte(op)
            self._copied[op] = here and needs_kernel(op) and (is_free(op) or is_mask(op)) and not turns_lanes(op)
        return self._copied[op]

    def _add(self, node: Node) -> None:
        self.nodes[node] = None
        self.maker.update(dict.fromkeys(node.outputs, node))
        for value in node.inputs:
            self.readers[value][node] = None

    def _remove(self, node: Node) -> None:
        del self.nodes[node]
        for value in node.outputs:
            del self.maker[value]
        for value in node.inputs:
            del self.readers[value][node]

    def producers(self, node: Node) -> list[Node]:
        return list({self.maker[value]: None for value in node.inputs if value in self.maker})

    def consumers(self, node: Node) -> list[Node]:
        return list({reader: None for value in node.outputs for reader in self.readers[value]})

    def groups(self) -> list[Group]:
        return [node for node in self.in_order() if isinstance(node, Group)]

    def in_order(self) -> list[Node]:
        return sorted(self.nodes, key=lambda node: node.rank)

    def read_beyond(self, parts: Sequence[Group]) -> tuple[SSAValue, ...]:
        """The results that these groups would still have as one."""
        return tuple([v for part in parts for v in part.outputs if any(node not in parts for node in self.readers[v])])

    def ranks_for(self, group: Group, parts: Sequence[Group]) -> dict[Node, Rank] | str:
        """The ranks that change if `group` replaces `parts`, or why no order would do."""
        producers = self.producers(group)
        if any(part in producers for part in parts):
            return "the kernel needs that value in memory before it starts"
        ready = max((node.rank for node in producers), default=())
        consumers = [node for node in self.consumers(group) if node not in parts]
        due = min(node.rank for node in consumers)
        if fitting := [part.rank for part in parts if ready < part.rank < due]:
            return {group: max(fitting)}
        early = {node: None for node in consumers if node.rank <= ready}
        pending = list(early)
        while pending:
            node = pending.pop()
            if node in producers or node in parts:
                return "another kernel has to run between the two"
            if len(early) > _MOST_POSTPONED or not node.is_pure:
                return "the two are too far apart"
            later = [after for after in self.consumers(node) if after.rank <= ready and after not in early]
            early.update(dict.fromkeys(later))
            pending += later
        self._moves += 1
        moved = [group, *sorted(early, key=lambda node: node.rank)]
        return {node: (*ready, -self._moves, place) for place, node in enumerate(moved)}

    def replace(self, old: Sequence[Group], new: Sequence[Group], ranks: Mapping[Node, Rank]) -> list[Group]:
        """Replaces groups, and returns the new ones along with any that dropped a result which nothing reads now."""
        for node in old:
            self._remove(node)
        for node in new:
            self._add(node)
        for node, rank in ranks.items():
            node.rank = rank
        made = list(new)
        for value in [value for node in old for value in node.inputs]:
            if not self.readers[value] and isinstance(maker := self.maker.get(value), Group):
                rest = [self.narrowed(maker, read)] if (read := [v for v in maker.outputs if self.readers[v]]) else []
                made += self.replace([maker], rest, dict.fromkeys(rest, maker.rank))
        return [group for group in made if group in self.nodes]

    def narrowed(self, group: Group, outputs: Iterable[SSAValue], more: Iterable[xla.Op] = ()) -> Group:
        """The group with other outputs, and perhaps more ops to compute them with."""
        new = Group({*group.ops, *more}, outputs, self.places)
        new.pattern = group.pattern
        return new


def _fixed(op: Operation) -> Node:
    return Node([op], values_read(op), op.results)
