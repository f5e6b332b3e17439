"""Lowers a kernel's body on demand: `evaluate` gives one register's worth of any value."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

from xdsl.ir import Block, Operation, SSAValue, Use

from ...analysis.index_maps import followed_dims, loop_nest, source_dims
from ...analysis.kernel_effects import OBSERVERS, Crossing, crossings, loops_around
from ...analysis.legality import HEAVY
from ...analysis.program import runs_on_scalar_unit
from ...cost.feeds import OperandLoops
from ...cost.stages import KernelStages, crosses_as_bf16
from ...dialects import tpu, xla
from ...dialects.locations import blaming, error_at
from ...support.affine import Affine
from ...support.graphs import reachable
from ...support.shapes import BF16, I8, I32, U8, U32, Shape, register_type
from ...targets.chip import LANES, SUBLANES
from ...targets.instruction import Label, Register
from ...targets.layout import rows_per_word
from .arena import Arena
from .arrays import ALL_LANES, SCALAR, Spot, VmemArray, widest_but
from .elementwise import integer, lower_elementwise, splat_word
from .emitter import Emitter, Word, as_affine
from .lanes import clamped, from_panels, is_one_panel
from .local_memory import Semaphores, block_array, forget
from .movement import MOVEMENTS
from .packed_rows import on_packed_rows
from .refs import RefView
from .relabelling import relabelled
from .relayouts import transposed, unpacked
from .statements import STATEMENTS, loaded, view_made_by
from .stores import fill_together, store_part

Key = SSAValue | tuple[SSAValue, str]
"""A key names a value, or a value in another form."""
Write = Callable[["Body", Sequence[tpu.WriteOp]], None]
"""A function that performs writes of whole blocks of one shape."""
_TAKE_PACKED_BYTES = (xla.DotOp, xla.DecodeOp, xla.UnpackOp)
_INDEX_ARITHMETIC = (xla.AddOp, xla.SubtractOp, xla.MultiplyOp, xla.MinimumOp, xla.MaximumOp)
_OWN_NUMBERS: dict[type[Operation], str] = {tpu.CoreIndexOp: "coreid", xla.ChipIdOp: "chipid"}
_UNTIL_A_BREAK = (1 << 31) - 1
_HERE = nullcontext()

PRIMITIVES: dict[type[Operation], Callable[["Body", Any, int | None], list[VmemArray]]] = {}
"""The function for each op that is a stage of its own. It computes into VMEM, given the wanted lane dimension."""


def _pushes_whole_words(use: Use, row: int | None) -> bool:
    """Whether a matmul uses the value, and no window moves along its rows."""
    if not isinstance(op := use.operation, xla.ContractionOp) or row is None:
        return False
    nest = loop_nest(op)
    return not any(map(OperandLoops(nest, use.index, nest.sizes).slides, nest.maps[use.index][row].variables))


def packing_of(op: xla.Op, lane: int | None, row: int | None) -> int:
    """How many rows of a stored result share a word. It is packed for dots, unless that rounds what another op sees."""
    dots = [_pushes_whole_words(use, row) for use in op.result.uses]
    is_rounded = isinstance(op, xla.ConvertOp) and not op.may_stay_wide
    for_dots = op.shape.dtype == BF16 and (any if is_rounded else all)(dots)
    # A convolution's sums cross the lanes twice as fast once they are packed.
    are_moved = lane != op.shape.rank - 1 or all(isinstance(x.operation, xla.ShapingOp) for x in op.result.uses)
    for_lanes = op.shape.dtype == BF16 and isinstance(op, xla.ConvolutionOp | xla.WindowDotOp) and are_moved
    as_bytes = op.shape.dtype in (I8, U8) and all(isinstance(x.operation, _TAKE_PACKED_BYTES) for x in op.result.uses)
    is_packed = (for_dots or for_lanes or as_bytes) and row is not None and lane is not None
    return rows_per_word(op.shape) if is_packed else 1


class Body:
    def __init__(
        self,
        e: Emitter,
        kernel: tpu.KernelOp,
        stages: KernelStages,
        arena: Arena,
        step: Affine | None,
        semaphores: Semaphores | None = None,
    ) -> None:
        """`step` is the number of the grid's step, if it tells when the windows move."""
        self.e, self.kernel, self.stages, self.arena, self.step = e, kernel, stages, arena, step
        self.semaphores = semaphores or Semaphores(e)
        self.scalars: dict[SSAValue, Word] = {}
        """Grid indices, scalar arguments, and the scalars that were computed where they stand."""
        self.refs: dict[SSAValue, VmemArray] = {}
        self.views: dict[SSAValue, RefView] = {}
        self.registers: dict[SSAValue, Register] = {}
        self.arrays: dict[Key, list[VmemArray]] = {}
        """The copies of each value that is in VMEM, in different layouts."""
        self.depth = len(e.scopes) - 1
        """The depth of the scope that holds the stages."""
        self.inlined: Sequence[xla.Op] = ()
        """The stored ops that are for now computed in registers instead."""
        self.beside_matmuls = False
        """Whether the code runs between two matmuls, where it has no time to wait for the cross-lane unit."""
        self.written: set[Operation] = set()
        """The writes that were done beside an earlier one."""
        self._made: list[tuple[int, Key]] = []
        """The scope in which each array was filled."""
        self._loops: list[tuple[Operation, int]] = []
        """The open loops, each with the scope that it stands in."""
        self._stored_before: set[Operation] = set()
        self._exits: dict[object, Label] = {}

    @contextmanager
    def stage(self, value: SSAValue | None = None, lasting: bool = False) -> Iterator[None]:
        """Opens a stage. Stages nest when they need each other, and are emitted in the order in which they finish.

        One that makes `value` runs before the loops that the value is defined outside of. A `lasting` one makes nothing
        else, so steps of the grid in which the value has not changed leave it out."""
        depth, was_lasting, was_beside = self.depth, self.arena.lasting, self.beside_matmuls
        period = self.period(value) if lasting and value is not None else 1
        self.arena.lasting, self.beside_matmuls = period > 1, False
        if self._loops and value is not None and isinstance(value.owner, Operation):
            inside = loops_around(value.owner)
            self.depth = min([depth, *(outer for loop, outer in self._loops if loop not in inside)])
        with self.e.earlier(self.depth), self._once_in(period) if period > 1 else nullcontext():
            yield
        self.depth, self.arena.lasting, self.beside_matmuls = depth, was_lasting, was_beside

    def period(self, value: SSAValue) -> int:
        """Returns how many grid steps a copy of the value that is made here would stay valid for."""
        return 1 if self.arena.in_branch or self.step is None else self.stages.period(value)

    @contextmanager
    def _once_in(self, period: int) -> Iterator[None]:
        """Runs the body once per period. A register tracks that, as the first step may be skipped or another core's."""
        e = self.e
        assert self.step is not None
        with e.earlier(0):
            done = e.variable("s", -1)
        number = e.word(e.divmod(self.step, period)[0])
        with e.when(e.fresh("sne", done, number)), e.scope(sealed=True):
            e.assign(done, number)
            yield

    def keep(self, key: Key, array: VmemArray) -> None:
        self.arrays.setdefault(key, []).append(array)
        self._made.append((self.depth, key))

    def holds(self, key: Key) -> bool:
        return key in self.arrays

    def lower(self, ops: Iterable[Operation], write: Write) -> None:
        outer_depth, self.depth = self.depth, len(self.e.scopes) - 1
        floor = self.e.floor
        if self.kernel.authored:  # scalars stay where their author put them
            self.e.floor = self.depth
        for op in ops:
            if op in self._crossings:
                self._catch_up(self._crossings[op])
            if isinstance(op, tpu.ReadOp):
                array = self.refs[op.ref]
                with self.stage():
                    self.keep(op.result, unpacked(self, array, array.sublane) if op in self.stages.snapshots else array)
            elif isinstance(op, tpu.WriteOp) and op is self.stages.groups[op][-1] and op not in self.written:
                self._write(self.stages.groups[op], write)
            elif isinstance(op, tpu.PutOp):
                with self.stage():
                    PRIMITIVES[tpu.PutOp](self, op, None)
            elif isinstance(op, tpu.NestOp):
                self._nest(op, write)
            elif type(op) in STATEMENTS or isinstance(op, tpu.RefOp):
                with self.e.located(op.location), blaming(op):
                    STATEMENTS.get(type(op), Body._make_view)(self, op)
            elif isinstance(op, tpu.BreakOp):
                self.e.do("jump", self._exits[op.parent_op()], guard=self.e.pure("pne", self.scalar(op.condition), 0))
            elif self.kernel.authored and self._is_ready_scalar(op):
                self.scalars[op.results[0]] = self.e.scalar(self.compute(op, SCALAR))  # pyright: ignore[reportArgumentType]
        self.depth, self.e.floor = outer_depth, floor

    @cached_property
    def _crossings(self) -> dict[Operation, Crossing]:
        return crossings(self.kernel.body) if self.kernel.authored else {}

    def _catch_up(self, crossing: Crossing) -> None:
        """Computes the stages that are due. The last comes first, so that the others can ride along with it."""
        while due := self._pending(crossing.inside, HEAVY) & self._pending(crossing.after, HEAVY):
            op = max(due, key=self.stages.places.__getitem__)
            self._compute_stage(op.results[0], Spot((), None, op.shape.rank - 1 if op.shape.rank else None))

    def _pending(self, values: Sequence[SSAValue], kinds: Any) -> set[Any]:
        """Finds the ops of these kinds that the values need, and that have yet to run."""

        def is_pending(value: SSAValue) -> bool:
            return not (self.holds(value) or value in self.scalars) and isinstance(value.owner, xla.Op)

        needed = reachable(values, lambda x: x.owner.operands if is_pending(x) else ())  # pyright: ignore[reportAttributeAccessIssue]
        return {x.owner for x in needed if isinstance(x.owner, kinds) and is_pending(x)}

    def _is_ready_scalar(self, op: Operation) -> bool:
        """Whether the scalar unit can compute the op now. Otherwise a long chain would be computed for each use."""
        is_scalar = isinstance(op, (tpu.MultipleOp, *_OWN_NUMBERS)) or runs_on_scalar_unit(op)
        return is_scalar and all(operand in self.scalars for operand in op.operands)

    def view(self, ref: SSAValue) -> RefView:
        if ref in self.views:
            return self.views[ref]
        if isinstance(op := ref.owner, tpu.RefOp):
            return view_made_by(self, op)
        return RefView.of_array(self.refs[ref], tpu.space_of(ref))

    def _make_view(self, op: tpu.RefOp) -> None:
        self.views[op.result] = view = view_made_by(self, op)
        if any(isinstance(use.operation, tpu.ReadOp | tpu.WriteOp) for use in op.result.uses):
            self.refs[op.result] = view.as_array()

    @contextmanager
    def declared(self, block: Block) -> Iterator[None]:
        """Gives the block's scratch its memory. Its semaphores must be back at 0 when the context ends."""
        scratch = [op for op in block.ops if isinstance(op, tpu.ScratchOp)]
        for op in scratch:
            if op.space == "register":
                self.registers[op.result] = self.e.variable("s", 0)
            elif op.space == "semaphore":
                self.refs[op.result] = self.semaphores.declare(op)
            else:
                self.refs[op.result] = array = block_array(op, Affine())
                if self.kernel.authored:
                    forget(self.e, op, array)
        yield
        for op in (op for op in reversed(scratch) if op.space == "semaphore"):
            self.semaphores.release(op)

    def _nest(self, op: tpu.NestOp, write: Write) -> None:
        e = self.e
        if isinstance(op, tpu.LoopOp):
            count = as_affine(self.scalar(op.operands[0])) if op.operands else op.trips or _UNTIL_A_BREAK
            self._loops.append((op, self.depth))
            if op.breaks:
                self._exits[op] = e.label("broken")
            with e.scope(), e.loop(count) as index, self.declared(op.body):
                self.scalars[op.index] = e.word(index)
                self.lower(op.body.ops, write)
            if op.breaks:
                e.place(self._exits[op])
            self._loops.pop()
        else:
            condition = self.scalar(op.operands[0]) if op.operands else 1
            # Inside a loop, a stage may move out of the branch, and its array is then still needed.
            freed = nullcontext() if self._loops else self.arena.branch()
            with e.scope(), e.when(condition), freed, self.declared(op.body):
                self.lower(op.body.ops, write)
        for depth, key in reversed(self._made):
            if depth > self.depth:
                self.arrays[key].pop()
                if not self.arrays[key]:
                    del self.arrays[key]
        self._made = [made for made in self._made if made[0] <= self.depth]

    def _write(self, group: Sequence[tpu.WriteOp], write: Write) -> None:
        first, array = group[0], self.refs[group[0].ref]
        work, sizes = self.stages.work(first.value), xla.shape_of(first.value).dims
        source = first if self.kernel.authored else first.value.owner
        with self.stage(), self.e.located(getattr(source, "location", None)):
            if first.offsets:
                starts = self.starts(first.offsets, sizes, array.shape.dims)
                store_part(self.e, array, starts, sizes, partial(self.evaluate, first.value), work)
            else:
                write(self, group)

    def scalar(self, value: SSAValue) -> Word:
        with self.stage():
            word = self.e.scalar(self.evaluate(value, SCALAR))
        if not isinstance(word, int):
            self.e.depths[word] = min(self.e.depths[word], self.depth)
        return word

    def index(self, value: SSAValue) -> Affine:
        """Expresses a scalar integer in terms of the loop counters, so that its range and its divisors are known."""
        e, op = self.e, value.owner
        if (known := e.recall((value, "index"))) is not None:
            return known
        found = None
        if isinstance(op, _INDEX_ARITHMETIC) and op.shape.dtype == I32:
            x, y = map(self.index, op.operands)
            if isinstance(op, xla.MultiplyOp):
                found = x * y.constant if not y.terms else y * x.constant if not x.terms else None
            elif isinstance(op, xla.AddOp | xla.SubtractOp):
                found = x + y if isinstance(op, xla.AddOp) else x - y
            else:
                found = e.minimum(x, y) if isinstance(op, xla.MinimumOp) else e.maximum(x, y)
        if found is None or max(map(abs, e.bounds(found))) >= 1 << 30:  # it might wrap
            word = e.scalar(self.evaluate(value, SCALAR))
            found = as_affine(e.pure("sminu", word, (1 << 31) - 1) if xla.shape_of(value).dtype == U32 else word)
        e.remember((value, "index"), found)
        return found

    def starts(self, values: Sequence[SSAValue], sizes: Sequence[int], dims: Sequence[int]) -> list[Affine]:
        """Returns start indices, clamped so that a part of these sizes fits."""
        return [
            clamped(self.e, self.index(x), n - size) if size < n else Affine()
            for x, size, n in zip(values, sizes, dims)
        ]

    def evaluate(self, value: SSAValue, spot: Spot) -> Word:
        if (word := self.scalars.get(value)) is not None:
            return word
        op = value.owner
        if not isinstance(op, xla.Op):
            raise error_at(self.kernel, "a kernel's body can use an array only through a window or xla.take")
        if spot.lanes != ALL_LANES and spot.is_aligned and type(op) not in MOVEMENTS:
            spot = spot._replace(lanes=ALL_LANES)
        if (word := self.e.recall(key := (value, spot))) is None:
            if value in self.arrays or (self.e.fact(self.stages.is_stage, op) and op not in self.inlined):
                word = self.load(value, spot)
            elif isinstance(op, xla.ElementwiseOp) and not spot.is_aligned and not self._moves_anyway(op):
                word = from_panels(self.e, spot, op.shape.dims, partial(self.evaluate, value))
            else:
                word = self.compute(op, spot)
            self.e.remember(key, word)
        return word

    def packed_rows(self, value: SSAValue, spot: Spot) -> Register | None:
        """Loads the 16 or 32 rows from the spot on at once, if they lie packed in VMEM and start a word there."""
        while not self.holds(value):
            if not isinstance(op := value.owner, xla.ShapingOp) or (inner := relabelled(self.e, op, spot)) is None:
                return None
            value, spot = op.operand, inner
        for array in self.arrays[value]:
            is_packed = array.packed > 1 and array.row == spot.sublane and array.can_load(spot)
            # A column has its element only in the first lane.
            if is_packed and array.lane is not None and is_one_panel(self.e, spot, array.shape.dims):
                with self._reading(value):
                    return array.load_words(self.e, spot)
        return None

    def _moves_anyway(self, op: xla.Op) -> bool:
        """Whether the op's inputs are slices and the like, whose own rotations can absorb a rotation of its result."""
        found, pending, moved = {op}, [op], False
        while pending:
            for source in (operand.owner for operand in pending.pop().operands):
                if not isinstance(source, xla.Op) or source in found:
                    continue
                found.add(source)
                if self.stages.is_stage(source) or source.result in self.arrays:
                    return False
                pending += [source] * isinstance(source, xla.ElementwiseOp)
                moved |= type(source) in MOVEMENTS and source_dims(source) is None
        return moved

    def compute(self, op: xla.Op, spot: Spot) -> Word:
        if isinstance(op, xla.ElementwiseOp):
            with self.e.located(op.location):
                words = [self.evaluate(operand, spot) for operand in op.operands]
                return on_packed_rows(self, op, spot, words) or lower_elementwise(self.e, op, words)
        if move := MOVEMENTS.get(type(op)):
            with self.e.located(op.location):
                return move(self, op, spot)
        if xla.is_splat(op):
            return self.e.fact(splat_word, op)
        if isinstance(op, xla.IotaOp) and op.shape.dtype == register_type(op.shape.dtype) and op.shape.kind == "i":
            return self.positions(spot, op.dim)
        if isinstance(op, tpu.MultipleOp):
            return self.evaluate(op.operand, spot)
        if isinstance(op, tpu.LoadOp):  # the pipeline looks up a step ahead
            return loaded(self, op)
        if type(op) in _OWN_NUMBERS:
            return self.e.pure(_OWN_NUMBERS[type(op)])
        raise error_at(op, f"this '{op.name}' cannot be lowered inside a kernel", "tiling turns it into windows")

    def positions(self, spot: Spot, dim: int) -> Word:
        e, first = self.e, self.e.word(spot.start[dim])
        if dim not in (spot.sublane, spot.lane):
            return first
        ids = e.pure("vlaneid" if dim == spot.lane else "vrowid")
        ids = e.pure("vmuli", ids, spot.step) if dim == spot.sublane and spot.step != 1 else ids
        return integer(e, "sadd", ids, first) if first else ids

    def inside(self, first: Affine, size: int, on_lanes: bool) -> Word | None:
        """Returns a mask of the lanes or sublanes from `first` that are below `size`, or None if all are."""
        e = self.e
        if e.bounds(first)[1] + (LANES if on_lanes else SUBLANES) <= size:
            return None
        return e.pure("vlti", e.pure("vlaneid" if on_lanes else "vrowid"), e.word(first * -1 + size))

    def natural_axes(self, value: SSAValue) -> tuple[int | None, int | None]:
        """The sublane and lane dimensions in which `value` comes without a transpose."""
        seen: set[SSAValue] = set()

        def axes(value: SSAValue) -> tuple[int | None, int | None]:
            op = value.owner
            if value in seen or not isinstance(op, xla.Op):
                return None, None
            seen.add(value)
            if value in self.arrays:
                return self.arrays[value][0].sublane, self.arrays[value][0].lane
            if isinstance(op, xla.ElementwiseOp):
                return max(
                    map(axes, op.operands), key=lambda found: 2 * (found[1] is not None) + (found[0] is not None)
                )
            if isinstance(op, xla.TransposeOp) and self._loops and not loops_around(op):
                return None, None  # one transpose serves all the trips
            if not (sources := followed_dims(op)):
                return None, None
            sublane, lane = axes(op.operands[0])
            sublane, lane = (None if d is None else sources[d] for d in (sublane, lane))
            # The operand of a broadcast is small, so it is cheaper to turn than to let it decide.
            is_spread = isinstance(op, xla.BroadcastOp) and op.shape.size > op.shapes[0].size
            return (None, lane if lane == op.shape.rank - 1 else None) if is_spread else (sublane, lane)

        dims, (sublane, lane) = xla.shape_of(value).dims, axes(value)
        if lane is None and dims[-1:] > (1,) and sublane != len(dims) - 1:
            lane = len(dims) - 1
        if sublane is None or dims[sublane] < SUBLANES:
            sublane = widest_but(lane, dims)
        return sublane, lane

    def load(self, key: Key, spot: Spot) -> Word:
        """Loads a register from VMEM, after computing the value or copying it to a fitting layout if need be."""
        value, copies = key[0] if isinstance(key, tuple) else key, self.arrays.get(key, ())
        array = copies[0] if len(copies) == 1 and copies[0].can_load(spot) else self._copy_for(key, value, spot)
        if self.beside_matmuls and array.lane is None and not array.replicated:
            with self.stage(value, lasting=True):
                self.keep(key, array := unpacked(self, array, spot.sublane))
        with self._reading(value):
            return from_panels(self.e, spot, array.shape.dims, partial(array.load, self.e))

    def _reading(self, value: SSAValue) -> AbstractContextManager[None]:
        """The loads of an authored kernel count towards the line that reads."""
        op = value.owner
        return self.e.located(op.location) if isinstance(op, tpu.ReadOp) and self.kernel.authored else _HERE

    def _copy_for(self, key: Key, value: SSAValue, spot: Spot) -> VmemArray:
        if key not in self.arrays and (reduction := self.stages.followed.get(value.owner)):
            self._compute_stage(reduction.results[0], spot)
        if key not in self.arrays:
            self._compute_stage(value, spot)
        copies = self.arrays[key]
        if not any(array.lane == spot.lane for array in copies):
            with self.stage(value, lasting=True):
                self.keep(key, transposed(self, copies[0], spot.lane, crosses_as_bf16(value)))
        if not any(array.can_load(spot) for array in copies):
            with self.stage(value, lasting=True):
                self.keep(key, unpacked(self, next(array for array in copies if array.lane == spot.lane), spot.sublane))
        return max((array for array in copies if array.can_load(spot)), key=lambda array: array.replicated)

    def _compute_stage(self, value: SSAValue, wanted: Spot) -> None:
        op = value.owner
        assert isinstance(op, xla.Op)
        if value not in self.arrays:
            with self.stage(value, lasting=type(op) not in PRIMITIVES), self.e.located(op.location):
                made = (
                    PRIMITIVES[type(op)](self, op, wanted.lane) if type(op) in PRIMITIVES else [self._store(op, wanted)]
                )
                for result, array in zip(op.results, made):
                    self.keep(result, array)

    def temporary(self, shape: Shape, lane: int | None, row: int | None, replicated: bool = True) -> VmemArray:
        row = row if row is not None else widest_but(lane, shape.dims)
        return self.arena.allocate(shape.with_dtype(register_type(shape.dtype)), lane, row, replicated)

    def home_for(self, op: xla.Op, lane: int | None, row: int | None, replicated: bool = True) -> VmemArray:
        """Allocates a temporary for the op's result."""
        if (packed := packing_of(op, lane, row)) > 1:
            return self.arena.allocate(op.shape, lane, row, packed=packed)
        return self.temporary(op.shape, lane, row, replicated)

    def axes_for(self, value: SSAValue, wanted: Spot) -> tuple[int | None, int | None]:
        """Chooses the axes to store a value in: the wanted ones, unless they use no lanes and cost 128 times more."""
        sources = self.stages.inline_ops(value)
        is_generated = self.kernel.authored and not any(isinstance(op, (*HEAVY, *OBSERVERS)) for op in sources)
        from_rows = is_generated or any(isinstance(source, xla.ReductionOp) for source in sources)
        return (wanted.sublane, wanted.lane) if wanted.lane is not None or from_rows else self.natural_axes(value)

    def take_stored_beside(self, op: xla.Op) -> list[xla.Op]:
        """Lists the ops to store in the same sweep. If this one was stored before, they may be past their last use."""
        beside = [] if op in self._stored_before else self.stages.stored_beside(op)
        self._stored_before.add(op)
        return [*takewhile(lambda x: not (self.holds(x.result) or self._pending([x.result], OBSERVERS)), beside)]

    def _store(self, op: xla.Op, wanted: Spot) -> VmemArray:
        sublane, lane = self.axes_for(op.result, wanted)
        beside = self.take_stored_beside(op)
        arrays = {x: self.home_for(x, lane, sublane) for x in (op, *beside)}

        def element(stored: xla.Op, spot: Spot) -> Word:
            self.e.remember((stored.result, spot), word := self.compute(stored, spot))
            return word

        work = self.stages.work(*(x.result for x in arrays))
        fill_together(self.e, [(array, partial(element, x)) for x, array in arrays.items()], work)
        for x in beside:
            self.keep(x.result, arrays[x])
        return arrays[op]

    def fill(self, array: VmemArray, element: Callable[[Spot], Word], work: int) -> None:
        fill_together(self.e, [(array, element)], work)
