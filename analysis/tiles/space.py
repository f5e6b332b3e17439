"""The loops that a fusion can be tiled along, and where each of its results lies in them."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ...dialects import xla
from ...dialects.locations import error_at
from ...dialects.tpu import Box, Span
from ...support.affine import Affine
from ..index_maps import loop_nest
from ..legality import NESTS
from .demand import Demand, Untileable, axis, shuffles_lanes
from .online_softmax import OnlineSoftmax, find_online_softmax

LoopMap = tuple[int | None, ...]
"""The loop that cuts each dimension of a result into tiles, or None for one that stays whole."""


class _Fit(NamedTuple):
    repeats: int
    """How many matmuls a step would compute for a further box."""
    least_tile: int


class Space:
    """The loops of a fusion: first the dimensions of one result, the `leader`, and then the reduced dimensions.

    Only the last matmuls or reductions before the leader can spread their sums over several grid steps. These are
    the `final_sums`, and the reduced loops are theirs.
    """

    def __init__(self, ops: Sequence[xla.Op], roots: Sequence[SSAValue], inputs: Iterable[SSAValue]) -> None:
        self.ops, self.roots = list(ops), list(roots)
        self.inputs = {value: place for place, value in enumerate(inputs)}
        last = self.roots[0].owner
        self.update = last if isinstance(last, xla.InPlaceOp) and len(self.roots) == 1 else None
        if self.update:
            self.ops.remove(self.update)
            self.roots = [self.update.update]
        self.nests: dict[xla.Op, xla.Indexing] = {op: loop_nest(op) for op in self.ops if isinstance(op, NESTS)}
        self._moves: dict[xla.Op, list[list[Affine]] | None] = {}
        self.backwards = [
            (op, tuple(op.results), tuple(op.operands), isinstance(op, xla.ElementwiseOp | xla.ConstantOp))
            for op in reversed(self.ops)
        ]
        """What each trial of a tile needs to know about the ops."""
        self.shuffles = {op for op in self.ops if shuffles_lanes(op) and op.operands[0] not in self.inputs}
        self.dims: tuple[int, ...] = ()
        self.sizes: tuple[int, ...] = ()
        self.final_sums: list[xla.Op] = []
        self.online: OnlineSoftmax | None = None
        self.maps: dict[SSAValue, LoopMap] = {}
        self.units: list[int] = []
        """The number that each loop's tile must be a multiple of."""
        self.epilogue: set[Operation] = set()
        """The ops that need the result of a final sum."""

        # Another result's transpose is only the order in which it is stored.
        cores = {root: self._untransposed(root) if len(self.roots) > 1 else root for root in self.roots}
        feeding = self.before(operand for core in cores.values() for operand in self._operands(core))
        sinks = [core for core in cores.values() if core.owner not in feeding]
        leaders = list({xla.shape_of(sink).dims: sink for sink in sinks}.values())
        if len(leaders) > 1:
            leaders = [min(leaders, key=lambda leader: self._lead(leader, sinks, cores).least_tile)]
        if (fit := self._lead(leaders[0], sinks, cores)).repeats and len(sinks) > 1:
            fits = {leader: self._lead(leader, sinks, cores, follow=True) for leader in sinks}
            best = min(fits, key=fits.__getitem__)
            is_better = fits[best].repeats < fit.repeats
            self._lead(best if is_better else leaders[0], sinks, cores, follow=is_better)
        parallel = [False] * len(self.dims)
        nests = [self.nests[final] for final in self.final_sums]
        self.exact = parallel + [any(slides) for slides in zip(*(map(n.slides, n.reduced) for n in nests))]
        """Whether the tile must divide each loop, as it must for a window's taps, which cannot be masked."""

    @staticmethod
    def of(fusion: xla.FusionOp) -> "Space":
        roots = xla.yielded(fusion.body)
        if not roots or not all(xla.shape_of(root).size for root in roots):
            raise error_at(fusion, "a fusion needs results, and none of them may be empty")
        return Space([op for op in fusion.body.ops if isinstance(op, xla.Op)][:-1], roots, fusion.body.args)

    def moves(self, op: xla.Op) -> list[list[Affine]] | None:
        """The index maps of an op that reduces nothing, if they are affine. Each trial of a tile asks for them."""
        if op not in self._moves:
            nest = op.indexing()
            self._moves[op] = nest.maps if nest and nest.is_affine and not nest.reduced else None
        return self._moves[op]

    def before(self, values: Iterable[SSAValue]) -> set[object]:
        """The ops that these values need."""
        needed: set[object] = {value.owner for value in values}
        for op, _, operands, _ in self.backwards:
            if op in needed:
                needed.update([operand.owner for operand in operands])
        return needed

    def is_streamed(self, root: SSAValue) -> bool:
        """Whether a result is written at each step of the final sums, rather than after them."""
        return any(loop is not None and loop >= len(self.dims) for loop in self.maps[root])

    def _operands(self, value: SSAValue) -> Sequence[SSAValue]:
        return () if value in self.inputs or not isinstance(value.owner, Operation) else value.owner.operands

    def _untransposed(self, root: SSAValue) -> SSAValue:
        return root.owner.operand if isinstance(root.owner, xla.TransposeOp) and root not in self.inputs else root

    def _lead(
        self, leader: SSAValue, sinks: list[SSAValue], cores: dict[SSAValue, SSAValue], follow: bool = False
    ) -> _Fit:
        """Takes the leader's dimensions as the parallel loops, and those of any sink of its shape.

        With `follow`, each other sink is instead cut as the values that it shares with the leader are.
        """
        self.dims = dims = xla.shape_of(leader).dims
        probe = self._start([leader] if follow else [sink for sink in sinks if xla.shape_of(sink).dims == dims])
        if follow:
            maps = {sink: self._following(sink, probe) for sink in sinks}
            self._start([sink for sink in sinks if sink is leader or self._leads_too(sink, maps[sink])])
            self.maps = maps | self.maps
            probe = self._probe()
        for values in (sinks, cores.values()):
            if new := {value: self._map(value, probe) for value in values if value not in self.maps}:
                self.maps |= new
                probe = self._probe()
        for core, loops in self.maps.items():
            self._hold_whole(self._loops_that_would_repeat(core, loops))
        by_core = self.maps
        self.maps = {}
        for root, core in cores.items():
            order = root.owner.dims if isinstance(root.owner, xla.TransposeOp) and root is not core else None
            self.maps[root] = tuple(by_core[core][d] for d in order) if order else by_core[core]
        if any(map(self.is_streamed, self.maps)):  # they would be scaled by a maximum that is not yet final
            self.online = None
        products = sum(isinstance(op, xla.ContractionOp) for op, _, _ in probe.work)
        return _Fit(products - sum(isinstance(op, xla.ContractionOp) for op in self.nests), math.prod(self.units))

    def _start(self, leaders: list[SSAValue]) -> Demand:
        self.maps = {leader: tuple(range(len(self.dims))) for leader in leaders}
        self._choose_final_sums()
        self.units = [1] * len(self.sizes)
        return self._probe()

    def _leads_too(self, sink: SSAValue, loops: LoopMap) -> bool:
        """Whether a sink can be cut like the leader. A dimension that shares nothing may follow the leader's."""
        alike = xla.shape_of(sink).dims == self.dims
        return alike and all(loop in (None, d) for d, loop in enumerate(loops))

    def _following(self, sink: SSAValue, probe: Demand) -> LoopMap:
        """Sends a box with a variable for each dimension back from the sink, until it meets the probe's boxes."""
        dims, first = xla.shape_of(sink).dims, len(self.sizes)
        boxes: dict[SSAValue, Box] = {sink: tuple(Span(axis(first + d) * n, n) for d, n in enumerate(dims))}
        loops: dict[int, int] = {}
        for op, results, operands, _ in self.backwards:
            for result in (result for result in results if result in boxes):
                if result not in probe.boxes:
                    needed = zip(operands, probe.operand_boxes(op, boxes[result]))
                    boxes |= {operand: box for operand, box in needed if box is not None}
                    continue
                for ours, theirs in zip(boxes[result], next(iter(probe.boxes[result]))):
                    if len(ours.start.terms) == len(theirs.start.terms) == 1:
                        (variable,), (loop,) = ours.start.variables, theirs.start.variables
                        if not (variable.is_dynamic or loop.is_dynamic) and variable.place >= first:
                            loops.setdefault(variable.place - first, loop.place)
        found = [loops.get(d) for d in range(len(dims))]
        return tuple(
            loop if loop is not None and self.sizes[loop] == n and found.count(loop) == 1 else None
            for loop, n in zip(found, dims)
        )

    def _choose_final_sums(self) -> None:
        inner = self.before(operand for op in self.nests for operand in op.operands)
        leading = self.before(self.maps)
        last = [op for op in self.nests if op not in inner and op in leading]
        last.sort(key=lambda op: not isinstance(op, xla.ProductOp))
        reduced = {op: self.nests[op].sizes[self.nests[op].kept :] for op in last}
        self.final_sums = [op for op in last if reduced[op] == reduced[last[0]]]
        self.sizes = self.dims + (reduced[last[0]] if last else ())
        self.online = find_online_softmax(self)
        after: set[object] = set(self.final_sums)
        self.epilogue = set()
        for op in self.ops:
            if any(operand.owner in after for operand in op.operands):
                after.add(op)
                self.epilogue.add(op)

    def _loops_that_would_repeat(self, root: SSAValue, loops: LoopMap) -> list[int]:
        """Returns the loops that a result does not follow. The grid may not move along them, as it is written once."""
        parallel, reduced = range(len(self.dims)), range(len(self.dims), len(self.sizes))
        if not self.is_streamed(root):
            reduced = ()
        elif root.owner in self.epilogue or root.owner in self.final_sums:
            loops = tuple(loop for loop in loops if loop in parallel)
        return [loop for loop in (*parallel, *reduced) if loop not in loops]

    def _hold_whole(self, loops: Iterable[int]) -> None:
        for loop in loops:
            self.units[loop] = self.sizes[loop]

    def _probe(self) -> Demand:
        """The smallest tile, with units raised until merging reshapes and shuffled rows are whole."""
        while True:
            try:
                probe = Demand(self, self.units)
            except Untileable as error:
                loop = self._loop_of(error.span) if error.span else None
                if loop is None or self.units[loop] % error.unit == 0:
                    raise
                self.units[loop] = min(math.lcm(self.units[loop], error.unit), self.sizes[loop])
                continue
            cut = [(self._loop_of(box[-1]), op) for op, box, _ in probe.work if op in self.shuffles]
            if not (short := [loop for loop, op in cut if loop is not None and self.sizes[loop] == op.shape.dims[-1]]):
                return probe
            self._hold_whole(short)

    def _loop_of(self, span: Span) -> int | None:
        """The loop whose tiles the span follows exactly, in the probe."""
        if len(span.start.terms) != 1 or span.start.constant or span.step != 1:
            return None
        ((index, factor),) = span.start.terms
        return index.place if not index.is_dynamic and factor == span.size == self.units[index.place] else None

    def _covering(self, box: Box, dims: tuple[int, ...]) -> LoopMap | None:
        """Returns the loops that take the box over each element of the value, or None if the grid does not."""
        loops = tuple(map(self._loop_of, box))
        for span, loop, n in zip(box, loops, dims):
            if span != Span.whole(n) and (loop is None or self.sizes[loop] != n or loops.count(loop) > 1):
                return None
        return loops

    def _map(self, value: SSAValue, probe: Demand) -> LoopMap:
        """Picks the loops that cut a result. Any will do, but those by which it is computed anyway are best."""
        dims = xla.shape_of(value).dims
        alike = [other for other in probe.boxes if xla.shape_of(other).dims == dims]
        for others in ([value], alike):
            maps = [self._covering(box, dims) for other in others for box in probe.boxes.get(other, ())]
            if found := [loops for loops in maps if loops is not None]:
                return min(found, key=lambda loops: loops.count(None))
        return tuple(d if self.dims[d : d + 1] == (n,) else None for d, n in enumerate(dims))
