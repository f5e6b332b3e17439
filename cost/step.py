"""What one step of a grid computes, priced stage by stage as the code generator will emit it.

The wanted layout travels backwards from the stores, as it does there. Wherever it meets a block that lies in VMEM
with another dimension on the lanes, the block is transposed.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ..analysis.index_maps import followed_dims, loop_nest
from ..analysis.legality import HEAVY
from ..analysis.reshapes import is_turned_afterwards, regroups_rows
from ..analysis.takes import taken_bytes
from ..analysis.vmem import registers, words_bytes
from ..dialects import tpu, xla
from ..support.shapes import BF16, F32, Shape
from ..targets.chip import LANES, ROW_BYTES, VREG_BYTES, Chip
from . import rates
from .feeds import OperandBlock, OperandLoops, Sizes, plan_reading
from .lookups import combining_cycles, plan_lookup
from .matmul import TRANSCENDENTAL, plan_product, transposing_cycles
from .matmul_plan import Product
from .operand_types import is_pushed_as_bits, is_pushed_packed
from .product import Contraction
from .scans import plan_scan
from .second_pass import cycles_saved, second_pass_after
from .sorts import plan_sort
from .stages import Stages, as_popped, crosses_as_bf16, reduced_lane, rows_together
from .stencil import stencil_axes

_SLOTS = {
    **dict.fromkeys((xla.ConvertOp, xla.CopyOp, xla.BitcastOp), 0.25),
    **dict.fromkeys(TRANSCENDENTAL, 6),
    **dict.fromkeys((xla.DivideOp, xla.LogisticOp), 8),
    **dict.fromkeys((xla.ErfOp, xla.LogPlusOneOp, xla.ExponentialMinusOneOp), 14),
    xla.DecodeOp: 10,
    xla.ErfcOp: 18,
    xla.SqrtOp: 22,
    **dict.fromkeys((xla.SineOp, xla.CosineOp, xla.TanOp, xla.PowerOp, xla.RemainderOp, xla.ErfInvOp, xla.FmaOp), 60),
}
_SLOTS_FILLED = 0.8
"""The share of a sweep's busiest slots that a schedule fills."""
STAGE_CYCLES, _TRIP_CYCLES = 50, 8
"""What it takes to fill and drain the loops of a stage, and to get from one trip of a `tpu.loop` to the next."""
_UNROLLED, _LONGEST_UNROLLED = 4, 160
"""How many registers one iteration of a sweep typically covers, and up to how many instructions it is unrolled."""
_LIGHT_PROLOGUE = 0.5
"""An operand that is pushed several times is stored first if it takes more cycles than this for each register."""
_EPILOGUE = 2
Place = tuple[xla.Op, int]
"""Where an op rides along with a matmul: on operand 0 or 1, or in the epilogue."""


class Work(NamedTuple):
    """The cycles of one step, by the unit that bounds them. Stages run one after the other, so these add up."""

    matrix: float = 0
    """The cycles of matmuls, with the vector work that rides along."""
    vector: float = 0
    cross_lane: float = 0
    gathering: float = 0
    """The cycles spent waiting for the copies that the body starts itself."""


class Block(NamedTuple):
    """An op with the sizes that it has within a step."""

    op: xla.Op
    dims: Sizes
    operands: Sequence[Sizes]
    reduced: Sizes
    runs: float
    """How often it is computed in an average step."""


class BlockStore(NamedTuple):
    value: SSAValue
    dims: Sizes
    runs: float
    stage: Hashable


def vector_slots(op: Operation) -> float:
    """Roughly how many vector instructions compute one register of the result."""
    if isinstance(op, xla.DivideOp) and isinstance(op.operands[1].owner, xla.ConstantOp | xla.BroadcastOp):
        return 1.5
    if isinstance(op, xla.PadOp | xla.ConcatenateOp | xla.UnpackOp):
        return 2
    return _SLOTS.get(type(op), 1) if isinstance(op, xla.ElementwiseOp) else 0


def _spread(dims: Sizes, lane: int | None) -> int | None:
    """Returns the lane dimension, or None if it has size 1 and so is not spread over the lanes."""
    return lane if lane is not None and lane >= 0 and dims[lane] > 1 else None


def _as_turned(result: SSAValue, dims: Sizes) -> Shape:
    """The shape in which a block of a stage's result crosses the lanes."""
    return Shape(tuple(dims), BF16 if crosses_as_bf16(result) else F32)


def _on_the_drain(ops: Sequence[xla.Op]) -> dict[object, Place]:
    """Finds the elementwise ops on a matmul's results as they are popped, up to and with the first reduction."""
    found: dict[object, Place] = {}
    too_late: set[object] = set()
    for op in ops:
        makers = [operand.owner for operand in op.operands]
        if isinstance(op, xla.ContractionOp):
            found[op] = found[as_popped(op)] = op, _EPILOGUE
            continue
        carriers = [found[maker] for maker in makers if maker in found]
        if carriers and isinstance(op, xla.ElementwiseOp | xla.ReduceOp) and too_late.isdisjoint(makers):
            found[op] = carriers[-1]
        if isinstance(op, xla.ReduceOp) or not too_late.isdisjoint(makers):
            too_late.add(op)
    return found


def _pushes_once(op: xla.Op) -> bool:
    """Whether it is a dot, or a convolution without taps that would read an element again."""
    if isinstance(op, xla.ContractionOp) and not isinstance(op, xla.DotOp):
        nest = loop_nest(op)
        return sum(nest.sizes[loop] > 1 for loop in nest.reduced) < 2
    return isinstance(op, xla.DotOp)


def _on_the_pushes(ops: Sequence[xla.Op], taken: Container[object]) -> dict[object, Place]:
    """Finds the ops that compute a dot's operand as it is pushed. One that several dots need is stored instead."""
    found: dict[object, Place | None] = {}
    for op in reversed(ops):
        if (is_carrier := _pushes_once(op)) or op in found:
            for place, maker in enumerate(operand.owner for operand in op.operands):
                carrier = (op, place) if is_carrier else found[op]
                rides = isinstance(maker, xla.ElementwiseOp | xla.TransposeOp) or regroups_rows(maker)
                if rides and maker not in taken:
                    found[maker] = carrier if found.get(maker, carrier) == carrier else None
    return {op: carrier for op in ops if (carrier := found.get(op))}


def _keeps_heads_in_place(op: xla.Op, users: Iterable[Operation]) -> bool:
    """Whether a reshape makes heads that share a register, and only dots that mask them along the depth use it."""
    last = op.shape.rank - 1
    along_depth = (isinstance(x, xla.DotOp) and x.lhs_contract == x.rhs_contract == (last,) for x in users)
    return isinstance(op, xla.ReshapeOp) and last > 0 and LANES % op.shape.dims[-1] == 0 and all(along_depth)


class StepModel:
    """Finds once what does not depend on the sizes of the blocks, as a search prices many of those."""

    def __init__(self, stages: Stages, chip: Chip) -> None:
        self.stages, self.chip, ops = stages, chip, stages.ops
        taken = {op for op in ops if is_pushed_as_bits(op, chip) or is_pushed_packed(op, chip)}
        self.slots = {op: 0 if op in taken else vector_slots(op) for op in ops}
        self.lengths: dict[Hashable, float] = defaultdict(lambda: 1)
        """For each stage, the instructions that it takes for one register."""
        for op in ops:
            for stage in stages.users[op]:
                self.lengths[stage] += self.slots[op]
        self.carriers = _on_the_drain(ops)
        self.second_passes = {
            dot: found
            for op, (dot, _) in self.carriers.items()
            if isinstance(op, xla.ReduceOp) and (found := second_pass_after(op, ops))
        }
        self.carriers |= _on_the_pushes(ops, {*self.carriers, *stages.apart})
        self.contractions = {op: Contraction(op, chip) for op in ops if isinstance(op, xla.ContractionOp)}
        self.stencils = {op: op.indexing() for op in ops if isinstance(op, xla.StencilOp)}
        self.inline = {op for op in ops if not isinstance(op, (*HEAVY, tpu.ReadOp))}
        self.follows = {op: sources for op in ops if op.results and (sources := followed_dims(op)) is not None}
        self.unrotated = {op for op in self.follows if _keeps_heads_in_place(op, stages.consumers[op])}
        self._lanes: dict[object, int | None] = {}
        self.varying: dict[object, set[int]] = {}
        """The dimensions along which an op's values vary, if it repeats them along the others."""
        for op in (op for op in ops if op.results):
            self._lanes[op] = self._natural_lane(op)
            if len(dims := self._varying_dims(op)) < op.shape.rank:
                self.varying[op] = dims

    def _varying_dims(self, op: xla.Op) -> set[int]:
        given = (self.varying.get(x.owner, range(xla.shape_of(x).rank)) for x in op.operands)
        if isinstance(op, xla.ElementwiseOp | xla.ConstantOp):
            return set[int]().union(*given)
        if isinstance(op, xla.BroadcastOp):
            return {new for d in next(given) if (new := self.follows[op][d]) is not None}
        return {op.dim} if isinstance(op, xla.IotaOp) else set(range(op.shape.rank))

    def lane_of(self, value: SSAValue) -> int | None:
        """The dimension that the value has on the lanes without a transpose."""
        return self._lanes[value.owner] if value.owner in self._lanes else xla.shape_of(value).rank - 1

    def _natural_lane(self, op: xla.Op) -> int | None:
        last, lanes = op.shape.rank - 1, (self.lane_of(x) for x in op.operands)
        if isinstance(op, xla.ElementwiseOp):
            return next((lane for lane in lanes if lane is not None), None)
        if isinstance(op, xla.ReduceOp):
            lane = op.shapes[0].rank - 1 if (lane := next(lanes)) is None else lane
            lane = reduced_lane(op, op.shapes[0].dims, lane) or 0
            return None if lane in op.dims else lane - sum(d < lane for d in op.dims)
        if op in self.follows:
            lane = None if (old := next(lanes)) is None or old < 0 else self.follows[op][old]
            return None if isinstance(op, xla.BroadcastOp) and lane != last else lane
        return None if isinstance(op, xla.ConstantOp | xla.IotaOp) else last

    def price(
        self, blocks: Sequence[Block], stores: Iterable[BlockStore], period: Callable[[SSAValue], int], is_split: bool
    ) -> tuple[Work, int]:
        """Gives a step's work, and an estimate of its temporaries' bytes. The blocks come in reverse order.

        `period` tells for how many steps a value stays the same, and `is_split` whether sums run over several steps.
        """
        step = _StepTally(self, blocks, period, is_split)
        for store in stores:
            step.store(store)
        for block in blocks:
            step.compute(block)
        return step.work(), int(step.vmem)


class _StepTally:
    def __init__(
        self, model: StepModel, blocks: Sequence[Block], period: Callable[[SSAValue], int], is_split: bool
    ) -> None:
        self.model, self.chip, self.period, self.is_split = model, model.chip, period, is_split
        self.matrix = self.cross_lane = self.gathering = self.vmem = 0.0
        self.sweeps: dict[Hashable, list[float]] = defaultdict(lambda: [0, 0, 0, 0])
        """Each stage's runs, and its vector instructions, loads and stores in all of them."""
        self.hidden: dict[Hashable, float] = {}
        """The cycles of the cross-lane unit that run beside each stage's other work."""
        self.wanted: dict[object, dict[int | None, None]] = defaultdict(dict)
        """The dimensions that each op's users want on the lanes."""
        self.turned: set[Hashable] = set()
        self.runs = {block.op: block.runs for block in blocks if block.op in model.contractions}
        self.products: dict[xla.Op, tuple[Product, int]] = {}
        """The products that are priced so far, each with the number of its streamed operand."""
        self.riding: dict[Place, float] = defaultdict(float)
        for block in blocks:
            if self._rides(op := block.op, block.runs):
                slots = model.slots[op] / (_UNROLLED if op in model.varying else 1)
                self.riding[model.carriers[op]] += rates.vector(self.chip, slots)

    def work(self) -> Work:
        chip, vector = self.chip, 0.0

        def busiest(instructions: float, loads: float, stores: float) -> float:
            return max(rates.vector(chip, instructions), loads / chip.load_slots, stores / chip.store_slots)

        straight: list[list[float]] = []
        for stage, (runs, *slots) in self.sweeps.items():
            is_short = busiest(*slots) <= runs * rates.vector(chip, 2 * _LONGEST_UNROLLED)
            if runs > 1 and is_short and not self.hidden.get(stage):
                straight.append([runs, *slots])
            else:
                vector += runs * STAGE_CYCLES + max(busiest(*slots) / _SLOTS_FILLED, self.hidden.get(stage, 0))
        if straight:  # the short stages of a trip have no loops of their own, so they are scheduled as one
            runs, *slots = zip(*straight)
            vector += max(runs) * _TRIP_CYCLES + busiest(*map(sum, slots))
        return Work(self.matrix, vector, self.cross_lane, self.gathering)

    def _rides(self, op: object, runs: float) -> bool:
        return op in self.model.carriers and self.runs.get(self.model.carriers[op][0]) == runs

    def _lane(self, value: SSAValue, dims: Sizes) -> int | None:
        """The dimension on which a stage that is free to choose takes the value."""
        return _spread(dims, len(dims) - 1 if (lane := self.model.lane_of(value)) is None else lane)

    def _sweep(self, stage: Hashable, runs: float, instructions: float, stores: float) -> None:
        sweep = self.sweeps[stage]
        sweep[0], sweep[1], sweep[3] = runs, sweep[1] + runs * instructions, sweep[3] + runs * stores

    def _read(self, value: SSAValue, dims: Sizes, lane: int | None, runs: float, stages: Iterable[Hashable]) -> None:
        """Notes that the stages want the value with this dimension on the lanes."""
        op, lane = value.owner, _spread(dims, lane)
        self.wanted[op][lane] = None
        if op in self.model.inline or op in self.model.contractions or not dims:
            return
        shape = xla.shape_of(value)
        self._turn(value, Shape(tuple(dims), shape.dtype), _spread(dims, self.model.lane_of(value)), lane, runs)
        for stage in stages:
            count, sweep = runs * registers(dims, lane), self.sweeps[stage]
            sweep[1] += count * (shape.bits < 32)  # each part of a packed word is widened
            sweep[2] += count * shape.bits / 32

    def _turn(self, value: SSAValue, shape: Shape, old: int | None, new: int | None, runs: float) -> None:
        if old != new and (key := (value, shape, new)) not in self.turned:
            self.turned.add(key)
            shape = shape.with_dtype(F32) if None in (old, new) else shape
            self.cross_lane += runs * transposing_cycles(shape, old, new, self.chip) / self.period(value)
            self.vmem += registers(shape.dims, new) * VREG_BYTES / (2 if shape.dtype == BF16 else 1)

    def store(self, store: BlockStore) -> None:
        value, dims, runs, stage = store
        is_epilogue, lane = self._rides(value.owner, runs), _spread(dims, len(dims) - 1)
        if not is_epilogue:
            count, packed = registers(dims, lane), min(xla.shape_of(value).bits / 32, 1)
            self._sweep(stage, runs, count * (1 - packed), count * packed)
        self._read(value, dims, lane, runs, () if is_epilogue else (stage,))

    def compute(self, block: Block) -> None:
        op = block.op
        if isinstance(op, xla.ContractionOp):
            self._multiply(block, self.model.contractions[op])
        elif isinstance(op, xla.StencilOp):
            self._stencil(block, self.model.stencils[op])
        elif isinstance(op, xla.ReduceSegmentsOp):
            self._combine_rows(block, op)
        elif isinstance(op, xla.LookupOp):
            self._look_up(block, op)
        elif isinstance(op, xla.BitonicSortOp):
            self._sort(block, op)
        elif isinstance(op, xla.ScanOp):
            self._scan(block, op)
        elif isinstance(op, xla.ReductionOp):
            self._reduce(block)
        elif isinstance(op, xla.TakeOp):
            self._copy_rows(block, block.dims, len(block.dims) - len(op.sizes), 1)
        elif isinstance(op, xla.PutOp | tpu.PutOp):
            self._copy_rows(block, block.operands[isinstance(op, xla.PutOp)], max(map(len, block.operands[2:])), 2)
        elif op in self.model.inline:
            for lane in self.wanted[op]:
                self._evaluate(block, _spread(block.dims, lane))

    def _evaluate(self, block: Block, lane: int | None) -> None:
        """Prices an op that is computed in registers: once in each stage that needs it, unless it is stored."""
        (op, dims, operands, _, runs), model = block, self.model
        count, is_stored = registers(dims, lane), op in model.stages.stored
        stages = () if self._rides(op, runs) else (op,) if is_stored else model.stages.users[op]
        if is_stored and stages:
            self._sweep(op, runs / self.period(op.result), 0, count)
            self.vmem += count * VREG_BYTES
        varying = model.varying.get(op)  # the registers of one unrolled iteration share a value that repeats
        least = count if varying is None else registers([n if d in varying else 1 for d, n in enumerate(dims)], lane)
        for stage in stages:
            unrolled = min(max(_LONGEST_UNROLLED / model.lengths[stage], 1), _UNROLLED)
            self.sweeps[stage][1] += runs * max(least, count / unrolled) * model.slots[op]
        inner = lane
        if lane is not None and (sources := model.follows.get(op)) is not None:
            inner = sources.index(lane) if lane in sources else None
            if isinstance(op, xla.ReshapeOp) and is_turned_afterwards(op, own := model.lane_of(op.result), lane):
                self._sweep((op, lane), runs, 0, registers(dims, own))
                self._turn(op.result, op.shape.with_dims(dims), _spread(dims, own), lane, runs)
                inner, lane = sources.index(own) if own in sources else None, own
            elif inner is None and isinstance(op, xla.ReshapeOp):  # it is stored as it comes, and then turned
                inner = len(operands[0]) - 1
                self._turn(op.result, op.shape.with_dims(dims), len(dims) - 1, lane, runs)
        for value, sizes in zip(op.operands, operands):
            if sizes:
                self._read(value, sizes, inner, runs, stages)
                if lane is not None and inner is not None and dims[lane] != sizes[inner] and op not in model.unrotated:
                    run = min(dims[lane], sizes[inner])
                    first = (
                        op.starts[lane] if isinstance(op, xla.SliceOp) else 1 if isinstance(op, xla.SlideOp) else run
                    )
                    self._rotate(block, first, registers(dims, lane) if run == dims[lane] else registers(sizes, inner))

    def _rotate(self, block: Block, run: int, count: float) -> None:
        """Prices cutting or joining runs of lanes. A run that does not start a register must be rotated."""
        if run % LANES:
            moved = count * (1 - math.gcd(run, LANES) / LANES) * block.runs / self.period(block.op.results[0])
            self.cross_lane += rates.transposing(self.chip, moved)
            self.vmem += words_bytes(block.dims)

    def _copy_rows(self, block: Block, dims: Sizes, batch: int, first_start: int) -> None:
        """Prices one copy for each row, whose place the body takes from a register of its own."""
        rows = math.prod(dims[:batch])
        size = taken_bytes(block.op, dims) if isinstance(block.op, xla.TakeOp) else words_bytes(dims)
        self.gathering += block.runs * (rates.row_copies(self.chip, rows, size / rows) + rates.dma_latency(self.chip))
        self.vmem += 2 * size + 2 * rows * ROW_BYTES

    def _stencil(self, block: Block, nest: xla.Indexing) -> None:
        op, dims, operands, reduced, runs = block
        axes = stencil_axes(nest, loops := (*dims, *reduced))
        results = registers(dims, axes.lane)
        self._sweep(op, runs, axes.instructions, results)
        for place, (value, sizes) in enumerate(zip(op.operands, operands)):
            x = OperandBlock(sizes, self._lane(value, sizes), 0, self.period(value))
            feed = plan_reading(OperandLoops(nest, place, loops), x, F32, axes.lane, self.chip)
            self._read(value, sizes, feed.lane, runs, ())
            self.cross_lane += runs * feed.cycles / x.period
            self.vmem += feed.bytes
        self.vmem += results * VREG_BYTES

    def _look_up(self, block: Block, op: xla.LookupOp) -> None:
        _, dims, (table, indices), _, runs = block
        wanted = _spread(dims, next(iter(self.wanted[op]), len(dims) - 1))
        plan = plan_lookup(op, dims, [*map(self._lane, op.operands, block.operands)], wanted, self.chip)
        self._sweep(op, runs, plan.cycles * self.chip.vector_slots * _SLOTS_FILLED, 0)
        self._read(op.operand, table, plan.table_lane, runs, (op,))
        self._read_indices(op, op.indices, indices, plan.index_lane, runs)
        for lane in self.wanted[op]:
            self._turn(op.result, _as_turned(op.result, dims), plan.lane, _spread(dims, lane), runs)
        self.vmem += registers(dims, plan.lane) * VREG_BYTES
        self.vmem += (op.operand.owner in self.model.inline) * registers(table, plan.table_lane) * VREG_BYTES

    def _read_indices(self, stage: xla.Op, indices: SSAValue, dims: Sizes, lane: int | None, runs: float) -> None:
        """Indices are computed as they come, and then turned, as the scalar unit can read only the first lane."""
        natural = self._lane(indices, dims)
        self._read(indices, dims, natural, runs, (stage,))
        self._turn(indices, Shape(tuple(dims), F32), natural, _spread(dims, lane), runs)

    def _combine_rows(self, block: Block, op: xla.ReduceSegmentsOp) -> None:
        _, dims, (rows, _, ids), _, runs = block
        stored = registers(dims) * (1 + self.is_split) + registers(rows)  # the totals start anew in each step
        cycles = combining_cycles(math.prod(ids), rows[len(ids) :], self.chip) + stored / self.chip.store_slots
        self._sweep(op, runs, cycles * self.chip.vector_slots * _SLOTS_FILLED, 0)
        self._read(op.operands[0], rows, len(rows) - 1, runs, (op,))
        self._read_indices(op, op.operands[2], ids, None, runs)
        self.vmem += words_bytes(dims) + words_bytes(rows)

    def _scan(self, block: Block, op: xla.ScanOp) -> None:
        dims, runs = block.dims, block.runs
        plan = plan_scan(dims, op.dim, self._lane(op.inputs[0], dims), self.chip)
        self._sweep(op, runs, plan.combinations * sum(map(vector_slots, op.body.ops)), plan.registers * len(op.results))
        self._in_own_layout(block, plan.lane, plan.registers)

    def _sort(self, block: Block, op: xla.BitonicSortOp) -> None:
        plan = plan_sort(op, block.dims, self.chip)
        self._sweep(op, block.runs, plan.cycles * self.chip.vector_slots * _SLOTS_FILLED, 0)
        self._in_own_layout(block, plan.lane, plan.registers)

    def _in_own_layout(self, block: Block, lane: int | None, count: float) -> None:
        """Prices the way in and out of a stage that keeps `count` registers of each operand, with its own lanes."""
        op, dims, _, _, runs = block
        for value, result in zip(op.operands, op.results):
            self._read(value, dims, lane, runs, (op,))
            self.vmem += count * VREG_BYTES
            for wanted in self.wanted[op]:
                self._turn(result, Shape(tuple(dims), F32), lane, _spread(dims, wanted), runs)

    def _reduce(self, block: Block) -> None:
        (op, dims, (sizes, *_), reduced, runs), chip = block, self.chip
        source = op.operands[0]
        lane = reduced_lane(op, sizes, self._lane(source, sizes))
        across_lanes = isinstance(op, xla.ReduceOp) and lane in op.dims
        rides = isinstance(op, xla.ReduceOp) and (self._rides(op, runs) or self._rides(source.owner, runs))
        results = registers(dims, None if across_lanes else _spread(dims, self.model.lane_of(op.results[0])))
        combined = 0 if rides else registers(sizes, lane) * math.prod(reduced) * math.prod(dims) / math.prod(sizes)
        # Each register of results is stored, and first crosses the lanes, or the sublanes in three rotations.
        crossing = 0 if across_lanes or not isinstance(op, xla.ReduceOp) else 6 * results
        self._sweep(op, runs, (combined + crossing) * (len(list(op.body.ops)) - 1), results * len(op.results))
        crossings = runs * across_lanes * rates.transposing(chip, results * len(op.results))
        work = self.model.lengths[op] * registers(sizes, lane) / results
        if not rides and rows_together(math.ceil(work), len(op.results), chip):
            self.hidden[op], crossings = crossings, 0
        self.cross_lane += runs * across_lanes * chip.xlu_latency + crossings
        self.vmem += 3 * len(op.results) * results * VREG_BYTES
        for value in op.operands[: len(op.results)]:
            self._read(value, sizes, lane, runs, () if rides else (op,))

    def _saved_by_a_second_pass(self, op: xla.Op) -> float:
        if (found := self.model.second_passes.get(op)) is None or found.dot not in self.products:
            return 0
        later, lhs = self.products[found.dot]
        return max(cycles_saved(self.products[op][0], later, int(found.operand != lhs), self.chip), 0)

    def _multiply(self, block: Block, contraction: Contraction) -> None:
        (op, dims, operands, reduced, runs), chip = block, self.chip
        sizes = (*dims, *(reduced or (1,)))
        given = [
            OperandBlock(x, self._lane(value, x), self.riding[op, place], self.period(value))
            for place, (value, x) in enumerate(zip(op.operands, operands))
        ]
        wanted = next(iter(self.wanted[op]), None)
        roles = contraction.roles(sizes, given, None, wanted, chip)
        product, prologues, passes = contraction.product(sizes, roles), list[float](), contraction.op.passes
        pushed_again = (product.columns > chip.mxu_side * chip.mxus, math.prod(product.rows) > chip.mxu_side)
        for number, again in zip((roles.lhs, 1 - roles.lhs), pushed_again):
            x = given[number]
            lane = (feed := contraction.feed(sizes, roles, number, x, chip)).lane
            count, is_stored = registers(x.dims, lane), x.cycles > _LIGHT_PROLOGUE and (again or x.period > 1)
            prologues.append(feed.selecting if is_stored or feed.cycles else x.cycles)
            self.cross_lane += runs * feed.cycles / x.period
            self.vmem += feed.bytes
            if is_stored or passes > 1:  # an f32 operand is split into its bf16 parts first
                parts = 4 if passes > 1 else 1
                self._sweep((op, number), runs / x.period, count * x.cycles * chip.vector_slots, count * parts)
                self.vmem += count * parts * VREG_BYTES
            self._read(op.operands[number], x.dims, lane, runs, ())
        for lane in self.wanted[op]:
            self._turn(op.result, _as_turned(op.result, dims), _spread(dims, roles.column), lane, runs)
        product = product._replace(
            taps=passes * product.taps,
            prologues=(prologues[0], prologues[1]),
            epilogue=max(self.riding[op, _EPILOGUE] + rates.vector(chip, 1), 1 if self.is_split else 0.5),
            may_repeat=not self.is_split,
        )
        self.products[op] = product, roles.lhs
        self.matrix += runs * (STAGE_CYCLES + plan_product(product, chip).cycles - self._saved_by_a_second_pass(op))
        self.vmem += words_bytes(dims)
