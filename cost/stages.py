"""Which values of a kernel's body go through VMEM. All others are computed in registers where they are used."""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, TypeGuard

from xdsl.ir import Operation, SSAValue

from ..analysis.kernel_effects import body_ops, loops_around, snapshots, write_groups
from ..analysis.legality import HEAVY
from ..analysis.program import runs_on_scalar_unit
from ..analysis.row_writes import keeps_rows, row_writes
from ..dialects import tpu, xla
from ..support.shapes import BF16
from ..targets.chip import LANES, Chip
from .matmul import TRANSCENDENTAL

Groups = Mapping[Operation, list[tpu.WriteOp]]
_PASS_WORK_ON = (xla.TransposeOp, xla.ReshapeOp, xla.SliceOp, xla.DynamicSliceOp, xla.ConcatenateOp, xla.SlideOp)
_WORTH_STORING = 4
"""The work, in vector instructions, above which a store and a load beat computing a value again."""
_LONGEST_RIDER = 48
"""A chain of this many ops that needs no matmul gets a loop of its own."""
_MOST_PRODUCTS_PEELED = 32
"""Peeling adds code for each product, so a kernel with more of them would take too long to compile."""
_LONGEST_WITH_ROWS, _LEAST_ROWS = 512, 4
"""An iteration over whole rows has at most this many instructions, and at least this many registers of rows."""


class Stages:
    """A stage is one loop nest: a write, a reduction, a matmul, a gather, or a value that is stored for reuse."""

    def __init__(
        self,
        ops: Sequence[xla.Op],
        results: Iterable[SSAValue] = (),
        groups: Groups = MappingProxyType({}),
        row_writes: Groups = MappingProxyType({}),
    ) -> None:
        """A fusion has no writes yet. Its `results` of one shape share a stage, which that shape stands for."""
        self.ops, self.groups, self.row_writes = ops, groups, row_writes
        self._sweeps = {**groups, **{op: groups[first] for first, writes in row_writes.items() for op in writes}}
        self.places = {op: place for place, op in enumerate(ops)}
        self.consumers = {
            op: [use.operation for result in op.results for use in result.uses if use.operation in self.places]
            for op in ops
        }
        self._results, self._constants = list(results), set[object]()
        self.stored: set[Operation] = set()
        self.users: dict[object, set[Hashable]] = {}
        """The stages that each op is computed in, or read by."""
        self.apart = _too_long_to_ride(ops, self.consumers)
        """The stored ops that no matmul computes on its way."""
        self._read_often = set(self.apart)
        for op in ops:  # these are computed once, outside the loops
            from_constants = isinstance(op, xla.ElementwiseOp) and all(x.owner in self._constants for x in op.operands)
            if from_constants or isinstance(op, xla.ConstantOp):
                self._constants.add(op)
        work = self._work(lambda *_: False)
        self._store({op for op in ops if work[op] >= _WORTH_STORING or _burdens_a_stencil(op, self.consumers[op])})
        # What follows from a stored value in a step or two is cheaper to compute again from there.
        left = self._work(self._stays_stored) if self.stored else work
        if (kept := {op for op in self.stored if self._stays_stored(op, left[op])}) != self.stored:
            self._store(kept)

    def _store(self, costly: Container[Operation]) -> None:
        """Stores the costly ops that are used again, and finds the stages of all ops."""
        self.stored, self.users, repeated = set(), defaultdict(set), set[Operation]()
        for value in self._results:
            self.users[value.owner].add(xla.shape_of(value).dims)
        for op in reversed(self.ops):
            consumers, users = self.consumers[op], self.users[op]
            for user in consumers:
                users |= self._stages_of(user)
                if user in repeated or _reads_many_times(user) or _loops_inside(user, op):
                    repeated.add(op)
                    self._read_often.add(op)
            used_again = len(users) > 1 or op in repeated or op in self.apart
            if isinstance(op, xla.ElementwiseOp) and used_again and op in costly and op.shape.size > 1:
                self.stored.add(op)
            # A matmul may read the bits instead of what they decode to.
            if (self.is_stage(op) and not isinstance(op, xla.DecodeOp)) or is_assembled(op):
                repeated.discard(op)

    def _stays_stored(self, op: Operation, work: int) -> bool:
        return op in self.stored and (op in self._read_often or work * (len(self.users[op]) - 1) >= _WORTH_STORING)

    def is_stage(self, op: Operation) -> bool:
        return op in self.stored or isinstance(op, HEAVY) or not op.results

    def _stages_of(self, op: Operation) -> set[Hashable]:
        return {self._sweeps.get(op, [op])[-1]} if self.is_stage(op) else self.users[op]

    def _work(self, is_stored: Callable[[Operation, int], bool]) -> dict[object, int]:
        """Counts the instructions that compute each op from reads and stored values, as far as that matters."""
        work: dict[object, int] = {}
        passed_on: dict[object, int] = {}
        for op in self.ops:
            own, work[op] = 0 if op in self._constants else _own_work(op), 0
            if own or isinstance(op, _PASS_WORK_ON):
                work[op] = min(own + sum([passed_on.get(x.owner, 0) for x in op.operands]), _WORTH_STORING)
            if not is_stored(op, work[op]):
                passed_on[op] = work[op]
        return work

    def inline_ops(self, value: SSAValue) -> list[Operation]:
        """The ops that are computed in registers when `value` is, and the stages and reads that they start from."""
        found, pending = {value.owner: None}, [value.owner]
        while pending:
            op = pending.pop()
            if isinstance(op, Operation) and (op is value.owner or not self.is_stage(op)) and not isinstance(op, HEAVY):
                new = [x.owner for x in op.operands if x.owner not in found and not self._is_at_hand(x)]
                found.update(dict.fromkeys(new))
                pending += new
        return [op for op in found if isinstance(op, Operation)]

    def _is_at_hand(self, value: SSAValue) -> bool:
        """Whether the value costs a stage nothing, as it was worked out before."""
        return False

    @cached_property
    def followed(self) -> dict[Any, xla.ReduceOp]:
        """Maps, in order, each stored op that needs only the results of one reduction over rows to that reduction."""
        found: dict[object, xla.ReduceOp] = {}
        for op in self.ops:
            if isinstance(op, xla.ReduceOp) and op.shapes[0].rank - 1 in op.dims and op.shape.size > 1:
                found[op] = op
            elif isinstance(op, xla.ElementwiseOp):
                first, *others = {found.get(x.owner) for x in op.operands if x.owner not in self._constants} or {None}
                if first and not others and first.parent is op.parent:
                    found[op] = first
        return {op: reduction for op in self.ops if op in self.stored and (reduction := found.get(op))}

    def work(self, *values: SSAValue) -> int:
        ops = {op for value in values for op in self.inline_ops(value)}
        return len(values) + sum(_own_work(op) or isinstance(op, tpu.ReadOp) for op in ops)


class KernelStages(Stages):
    def __init__(self, kernel: tpu.KernelOp, is_frugal: bool = False) -> None:
        """Frugal stages save VMEM rather than time: they compute values again, and make no copy that only speeds up."""
        groups = write_groups(kernel.body)
        ops = [op for op in body_ops(kernel.body) if isinstance(op, xla.Op)]
        super().__init__(ops, (), groups, row_writes(groups) if kernel.authored else {})
        self._kernel, self.is_frugal = kernel, is_frugal
        self.stores_sums = True
        """Whether the partial sums of products may take VMEM."""
        self.sole_users: dict[Operation, xla.Op] = {}
        """For a reduction along rows, the one op that takes each register of its results once."""
        if is_frugal:
            self.apart = set()
            self._store(())
        elif kernel.authored:  # a matmul that pushes such an operand only once still computes it on the way
            self.sole_users = {op: user for op in self.ops if (user := _sole_user_of_rows(op))}
            self._store({*self.stored, *filter(_is_computed_operand, self.ops), *self.sole_users.values()})
        products = sum(isinstance(op, xla.ContractionOp) for op in self.ops)
        self.has_contractions, self.peels = products > 0, kernel.authored and products <= _MOST_PRODUCTS_PEELED
        self.snapshots = snapshots(self.ops, groups)
        """Reads whose block is overwritten while their value is still needed."""

    def _is_at_hand(self, value: SSAValue) -> bool:
        op = value.owner
        return isinstance(op, tpu.RefOp | tpu.LoadOp) or (self._kernel.authored and runs_on_scalar_unit(op))  # pyright: ignore

    def stored_beside(self, op: xla.Op) -> list[xla.Op]:
        """Lists the stored ops that follow from this one alone, if its sweep mostly waits for the cross-lane unit."""
        found = [op]
        for later in self.ops[self.places[op] + 1 :] if op in self.sole_users.values() else ():
            if later in self.stored and (later.parent, later.shape.dims) == (op.parent, op.shape.dims):
                needed = {
                    x for x in self.inline_ops(later.result)[1:] if self.is_stage(x) or isinstance(x, xla.MovementOp)
                }
                is_pushed = any(isinstance(user, xla.ContractionOp) for user in self.users[later])
                found += [later] * (bool(needed) and needed <= set(found) and not is_pushed)
        return found[1:]

    def period(self, value: SSAValue) -> int:
        """Returns for how many grid steps the value stays the same, or 1 if it is not worth keeping."""
        return self._periods.get(value.owner, 1) if xla.shape_of(value).size >= LANES else 1

    @cached_property
    def _periods(self) -> dict[object, int]:
        """Finds each op's period. Products count as changing in every step, since other work rides on them."""
        grid = self._kernel.grid
        periods: dict[object, int] = {self._kernel.body: math.prod(grid)}
        for op in self.ops:
            if isinstance(op, tpu.GridIndexOp):
                periods[op] = math.prod(grid[op.axis + 1 :])
            elif isinstance(op, tpu.WindowOp) and op.mode == "read":
                periods[op] = op.period
            elif not isinstance(op, tpu.BlockOp | xla.ContractionOp | xla.TakeOp):
                periods[op] = min((periods.get(x.owner, 1) for x in op.operands), default=math.prod(grid))
        return periods


def as_popped(op: xla.Op) -> xla.Op:
    """The op whose result a matmul's registers are. A transpose that keeps the lanes only gives them other names."""
    user = op.result.get_user_of_unique_use()
    is_free = isinstance(user, xla.TransposeOp) and user.dims[-1] == op.shape.rank - 1 and user.parent is op.parent
    return user if isinstance(user, xla.TransposeOp) and is_free else op


def is_assembled(op: object) -> TypeGuard[xla.ConcatenateOp]:
    """Whether the op concatenates whole registers for a product. Its parts are then stored into one temporary."""
    if not isinstance(op, xla.ConcatenateOp) or op.dim >= op.shape.rank - 2 or op.repeats:
        return False
    return all(isinstance(use.operation, xla.ProductOp) for use in op.result.uses)


def crosses_as_bf16(value: SSAValue) -> bool:
    """Whether a stage's result is rounded on its way across the lanes. No second user may then see it unrounded."""
    return xla.shape_of(value).dtype == BF16 and value.has_one_use()


def reduced_lane(op: xla.Op, dims: Sequence[int], natural: int | None) -> int | None:
    """The dimension that a reduction's input has on the lanes, if it comes with the `natural` one.

    Turning a short row costs no more than summing across it, and leaves the results dense."""
    last = len(dims) - 1
    if not isinstance(op, xla.ReduceOp) or natural is None or natural not in op.dims or last in op.dims:
        return natural
    return last if dims[natural] <= LANES <= dims[last] else natural


def rows_together(work: int, results: int, chip: Chip) -> int:
    """How many registers of rows one iteration reduces along the lanes, if each takes `work` instructions.

    Short rows are unrolled whole, so that a pipeline hides the cross-lane unit behind other rows. Long ones give 0."""
    count = min(_LONGEST_WITH_ROWS // work, chip.vector_registers // 4 // results or 1)
    return count if _LONGEST_WITH_ROWS // work >= _LEAST_ROWS else 0


def _too_long_to_ride(ops: Sequence[xla.Op], consumers: Mapping[xla.Op, list[Operation]]) -> set[Operation]:
    """Finds the ends of long chains, such as dropout's mask, that a matmul would repeat in its unrolled code."""
    if len(ops) < _LONGEST_RIDER or not any(isinstance(op, xla.ContractionOp) for op in ops):
        return set()
    lengths, waiting = dict[object, int](), set[object]()
    for op in ops:
        makers = [operand.owner for operand in op.operands]
        if isinstance(op, xla.ContractionOp) or not waiting.isdisjoint(makers):
            waiting.add(op)
        elif isinstance(op, xla.ElementwiseOp):
            lengths[op] = 1 + max(lengths.get(maker, 0) for maker in makers)
    return {op for op in ops if lengths.get(op, 0) >= _LONGEST_RIDER and not waiting.isdisjoint(consumers[op])}


def _own_work(op: Operation) -> int:
    if isinstance(op, xla.ConvertOp) and op.shape.kind == op.shapes[0].kind and op.shape.bits == 32:
        return 0
    if isinstance(op, xla.UnpackOp):
        return 2
    return 4 if isinstance(op, (*TRANSCENDENTAL, xla.DecodeOp)) else int(isinstance(op, xla.ElementwiseOp))


def _sole_user_of_rows(op: xla.Op) -> xla.Op | None:
    """Finds the only user of a reduction along rows, if it is elementwise and has at most a panel for each row."""
    if not isinstance(op, xla.ReduceOp) or len(op.results) > 1 or op.dims != (op.shapes[0].rank - 1,):
        return None
    user = op.result.get_user_of_unique_use()
    while isinstance(user, xla.BroadcastOp | xla.ReshapeOp) and keeps_rows(user, 0):
        user = user.result.get_user_of_unique_use()
    if not isinstance(user, xla.ElementwiseOp) or user.parent is not op.parent or not user.shape.rank:
        return None
    return user if user.shape.dims[:-1] == op.shape.dims and user.shape.dims[-1] <= LANES else None


def _is_computed_operand(op: Operation) -> bool:
    """Whether a matmul takes the op's result, and more than a conversion lies behind that."""
    source = op.operand.owner if isinstance(op, xla.ConvertOp) else op
    is_computed = isinstance(op, xla.ElementwiseOp) and isinstance(source, xla.ElementwiseOp)
    return is_computed and any(isinstance(use.operation, xla.DotOp) for use in op.results[0].uses)


def _burdens_a_stencil(op: Operation, consumers: Iterable[Operation]) -> bool:
    """Whether a stencil would compute the op for each tap. Widening a stage's result takes no instruction."""
    if not any(isinstance(user, xla.StencilOp) for user in consumers):
        return False
    source = op.operand.owner if isinstance(op, xla.ConvertOp) and not _own_work(op) else None
    while isinstance(source, xla.TransposeOp):
        source = source.operand.owner
    return not isinstance(source, HEAVY)


def _loops_inside(user: Operation, op: Operation) -> bool:
    return user.parent is not op.parent and len(loops_around(user)) > len(loops_around(op))


def _reads_many_times(op: Operation) -> bool:
    if isinstance(op, xla.BroadcastOp) or (isinstance(op, xla.ConcatenateOp) and op.repeats):
        return op.shape.size > op.shapes[0].size
    return isinstance(op, xla.ProductOp | xla.ReduceWindowOp | xla.LookupOp | xla.SlideOp)
