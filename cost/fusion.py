"""What a fusion saves. A roofline ranks the candidates; trial tiling settles those that it cannot judge."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import cache

from xdsl.ir import Attribute, SSAValue

from ..analysis.groups import Group, Readers
from ..analysis.known_values import KnownValues
from ..analysis.legality import is_splat
from ..analysis.loops.scan import Scan
from ..analysis.structure import structure_key
from ..analysis.tiles.dead_blocks import skips_of
from ..analysis.tiles.demand import Untileable
from ..analysis.tiles.space import Space
from ..analysis.tiles.visits import VisitSpace
from ..analysis.visit_cuts import grouped_dots
from ..dialects import tpu, xla
from ..targets.chip import LANES, SUBLANES
from . import rates
from .ops import matrix_cycles
from .step import vector_slots
from .tile_sizes import TileSearch
from .visits import model_of

_VISIBLE_SHARE = 0.5
"""The share of vector work that the roofline assumes does not hide behind DMA."""
_READ_A_PART = (xla.SliceOp, xla.DynamicSliceOp, xla.TakeOp)


class FusionCosts:
    """Prices groups of ops in cycles. It remembers trials by structure, so that repeated layers share them."""

    def __init__(
        self,
        target: tpu.Target,
        vmem_bytes: Callable[[Group], int] = lambda _: 0,
        sparsity: bool = False,
        fast_math: bool = False,
    ) -> None:
        """`vmem_bytes` gives the VMEM that a group's tiles may take, or 0 for all.

        With `sparsity`, a trial of attention leaves out the blocks that `xla-find-sparsity` will have it skip."""
        self.target, self.chip, self.vmem_bytes = target, target.chip, vmem_bytes
        self._sparsity, self._fast_math, self._known = sparsity, fast_math, KnownValues()
        self.bytes = cache(lambda value: tpu.layout_of(value).bytes)
        self._reads = cache(lambda group: self._bytes_read(group.ops, group.inputs))
        self._key, self._kind, self._vector_cycles = (
            cache(self._structure),
            cache(self._number),
            cache(self._vector_work),
        )
        self._matrix_cycles = cache(lambda op: matrix_cycles(op, target))
        self._numbers: dict[Hashable, int] = {}
        self._skips: dict[Hashable, dict[xla.Op, dict[str, Attribute]]] = {}
        self._trials: dict[Hashable, float | str] = {}

    def attainable_vmem_bytes(self, group: Group) -> int:
        """The group's limit, or 0 for a lone op that has no such tile, as it cannot be split to keep within it."""
        limit, is_lone = self.vmem_bytes(group), sum(not is_splat(op) for op in group.kernel_ops) == 1
        return 0 if limit and is_lone and isinstance(self.trial(group), str) else limit

    def saved_by_merging(self, first: Group, second: Group, readers: Readers) -> float:
        """Returns the cycles that merging saves. It leaves out the matrix unit, whose work no grouping changes."""
        ours, theirs = self._reads(first), self._reads(second)
        traffic = sum(min(size, theirs[value]) for value, size in ours.items() if value in theirs)
        for maker, reads in ((first, theirs), (second, ours)):
            passed = (value for value in maker.outputs if value in reads)
            traffic += sum(reads[value] + self.bytes(value) * (len(readers[value]) == 1) for value in passed)
        return rates.kernel(self.chip) + rates.hbm(self.chip, traffic)

    def saved_by_recomputing(self, maker: Group, cone: Group, consumers: Sequence[Group]) -> float:
        """The saving if each consumer computes `cone`, a part of the maker, instead of reading its results."""
        needs = self._reads(cone)
        new_results = [value for value in needs if value not in maker.inputs and value not in maker.outputs]
        traffic = sum(map(self.bytes, cone.outputs)) - sum(map(self.bytes, new_results))
        for reads in map(self._reads, consumers):
            traffic += sum(reads.get(value, 0) for value in cone.outputs)
            traffic -= sum(size for value, size in needs.items() if value not in reads)
        saved = rates.hbm(self.chip, traffic) - len(consumers) * sum(map(self._vector_cycles, cone.ops))
        if len(cone.ops) == len(maker.ops) and len(cone.outputs) == len(maker.outputs):
            saved += self.roofline(maker.ops, maker.inputs, ())
        return saved

    def roofline(self, ops: Sequence[xla.Op], inputs: Collection[SSAValue], outputs: Iterable[SSAValue]) -> float:
        traffic = sum(self._bytes_read(ops, inputs).values()) + sum(map(self.bytes, outputs))
        return rates.kernel(self.chip) + rates.hbm(self.chip, traffic) + sum(map(self._vector_cycles, ops))

    def _bytes_read(self, ops: Sequence[xla.Op], inputs: Collection[SSAValue]) -> dict[SSAValue, float]:
        shares: dict[SSAValue, float] = {}
        for op in ops:
            if isinstance(op, _READ_A_PART) and (value := op.operands[0]) in inputs:
                shares[value] = shares.get(value, 0) + op.shape.size / max(op.shapes[0].size, 1)
        return {value: self.bytes(value) * min(shares.get(value, 1), 1) for value in inputs}

    def _vector_work(self, op: xla.Op) -> float:
        slots = math.ceil(op.shape.size / (SUBLANES * LANES)) * vector_slots(op)
        return _VISIBLE_SHARE * rates.vector(self.chip, slots) / self.target.cores

    def floor(self, group: Group) -> float:
        """The cycles that the group's traffic or its flops take, whatever its tiles."""
        written = (x.owner.update if isinstance(x.owner, xla.InPlaceOp) else x for x in group.outputs)
        updated = [x.owner.operand for x in group.outputs if isinstance(x.owner, xla.InPlaceOp)]
        traffic = sum(size for x, size in self._reads(group).items() if x not in updated) + sum(
            map(self.bytes, written)
        )
        matrix = sum(self._matrix_cycles(op) for op in group.ops if isinstance(op, xla.ContractionOp))
        return rates.launch(self.chip) + max(rates.dma_latency(self.chip) + rates.hbm(self.chip, traffic), matrix)

    def at_least(self, group: Group) -> float:
        """The result of the group's trial if it has had one, and otherwise its floor."""
        known = self._trials.get(self._key(group))
        return self.floor(group) if known is None else math.inf if isinstance(known, str) else known

    def trial(self, group: Group) -> float | str:
        """The group's cycles with good tiles, or else the reason why it has none."""
        if (key := self._key(group)) not in self._trials:
            self._trials[key] = self._tiled(group)
        return self._trials[key]

    def _structure(self, group: Group) -> Hashable:
        ops = group.kernel_ops
        numbers: dict[SSAValue, int] = {}
        return (
            *[
                (self._kind(op), *[numbers.setdefault(v, len(numbers)) for v in (*op.operands, *op.results)])
                for op in ops
            ],
            *[numbers[value] for value in group.outputs],
        )

    def _number(self, op: xla.Op) -> int:
        key = structure_key(op, ("match", "value"), dict.fromkeys(op.operands, -1)), tuple(op.shapes)
        return self._numbers.setdefault(key, len(self._numbers))

    def _foreseen_skips(self, space: Space) -> dict[xla.Op, dict[str, Attribute]]:
        """Masks are followed beyond the group, so what its sums may skip stays the same while light ops join it."""
        key = tuple(space.nests), tuple(space.final_sums), tuple(space.crosswise), space.online is None
        if key not in self._skips:
            self._skips[key] = {op: x.attributes for op, x in skips_of(space, self._known, self._fast_math).items()}
        return self._skips[key]

    def _tiled(self, group: Group) -> float | str:
        kind = VisitSpace if grouped_dots(group.ops) else Space
        try:
            space = kind(group.kernel_ops, group.outputs, [*group.inputs, *(op.result for op in group.views)])
        except Untileable as error:
            return error.message
        if self._sparsity and group.matmuls > 1 and kind is Space:
            space.notes |= self._foreseen_skips(space)
        search = TileSearch(model_of(space, self.target), limit := self.vmem_bytes(group), is_a_trial=True)
        if (tile := search.run()) is None:
            return f"no tile of the fused kernel fits in {limit or self.target.vmem_bytes} bytes of VMEM"
        return search.cost(tile).cycles


def cycles(ops: Sequence[xla.Op], target: tpu.Target) -> float:
    inside = set(ops)
    inputs = {value: None for op in ops for value in op.operands if value.owner not in inside}
    outputs = [v for op in ops for v in op.results if any(use.operation not in inside for use in v.uses)]
    matrix = sum(matrix_cycles(op, target) for op in ops)
    return max(FusionCosts(target).roofline(ops, inputs, outputs), matrix)


def saving(ops: Sequence[xla.Op], target: tpu.Target) -> float:
    """The cycles saved by running `ops` as one kernel rather than one each."""
    return sum(cycles([op], target) for op in ops) - cycles(ops, target)


def cycles_as_a_loop(scan: Scan, target: tpu.Target) -> float:
    """Prices a loop that is not one kernel. Each trip launches one for each reduction, dot and carried array."""
    heavy = sum(isinstance(op, xla.DotOp | xla.ReduceOp) for op in scan.ops)
    arrays = sum(not tpu.is_scalar(scan.carried(place)) for place in (*scan.states, *scan.stacks))
    if not (launches := max(heavy, arrays)):
        return 0
    return scan.trips * ((launches - 1) * rates.kernel(target.chip) + cycles(scan.ops, target))
