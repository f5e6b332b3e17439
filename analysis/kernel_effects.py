"""The order of a kernel's reads and writes: which writes share a sweep, and which reads must be copied."""

from bisect import bisect
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ..dialects import tpu, xla
from ..dialects.nesting import ops_of, values_read
from ..dialects.tpu.kernel_body import ref_shape
from ..support.graphs import reachable
from .legality import HEAVY
from .refs import accesses_to, may_overlap

OBSERVERS = (tpu.ReadOp, tpu.LoadOp, tpu.ReadSemaphoreOp, tpu.RandomBitsOp)
"""The ops whose results depend on when they run."""
_SYNCHRONISING = (tpu.StartDmaOp, tpu.WaitDmaOp, tpu.SignalOp, tpu.WaitOp)
_MOST_WRITES_TOGETHER = 8


def body_ops(block: Block) -> list[Operation]:
    """Lists a body's ops in order, including those inside `tpu.when` and `tpu.loop`."""
    return [
        inner for op in ops_of(block) for inner in ((op, *body_ops(op.body)) if isinstance(op, tpu.NestOp) else (op,))
    ]


def loops_around(op: Operation) -> list[tpu.LoopOp]:
    """Lists the loops around an op, outermost first."""
    if isinstance(around := op.parent_op(), tpu.KernelOp) or around is None:
        return []
    return [*loops_around(around), around] if isinstance(around, tpu.LoopOp) else loops_around(around)


def elementwise_sources(value: SSAValue) -> set[Operation]:
    """The ops that are evaluated at the same spot as the value."""
    values = reachable([value], lambda x: x.owner.operands if isinstance(x.owner, xla.ElementwiseOp) else ())
    return {x.owner for x in values if isinstance(x.owner, Operation)}


def _share_work(cone: set[Operation], others: set[Operation]) -> bool:
    """Whether two writes gain from one sweep. If only one needs a matmul, it is better as that matmul's epilogue."""
    shared = any(isinstance(op, xla.ElementwiseOp | xla.ContractionOp | tpu.ReadOp) for op in cone & others)
    return shared and not any(isinstance(op, xla.ContractionOp) for op in cone ^ others)


def write_groups(block: Block) -> dict[Operation, list[tpu.WriteOp]]:
    """Maps each write to the writes that share its sweep, which stands where the last of them does."""
    groups: dict[Operation, list[tpu.WriteOp]] = {}
    group: list[tpu.WriteOp] = []
    computed: set[Operation] = set()
    for op in block.ops:
        seen = isinstance(op, tpu.ReadOp | tpu.WriteOp) and any(may_overlap(op.ref, write.ref) for write in group)
        if seen or isinstance(op, (tpu.NestOp, tpu.BreakOp, *_SYNCHRONISING)):
            group = []
        if isinstance(op, tpu.NestOp):
            groups |= write_groups(op.body)
        elif isinstance(op, tpu.WriteOp):
            cone = elementwise_sources(op.value)
            alike = group and not (op.offsets or group[0].offsets) and _dims(op) == _dims(group[0])
            if not (alike and len(group) < _MOST_WRITES_TOGETHER and _share_work(cone, computed)):
                group, computed = [], set()
            group.append(op)
            computed |= cone
            groups[op] = group
    return groups


def _dims(write: tpu.WriteOp) -> tuple[int, ...]:
    return ref_shape(write.ref).dims


class Crossing(NamedTuple):
    """The values that are defined before a wait or a nest, and depend on a stage such as a matmul."""

    inside: list[SSAValue]
    after: list[SSAValue]


def crossings(block: Block) -> dict[Operation, Crossing]:
    """Finds the work that must not be put off: past a wait, which it would hide, or into a nest, if it is needed after.

    Such work is what both lists of a crossing need."""
    ops = list(block.ops)
    last_uses = {value: op for op in ops for value in values_read(op)}
    live, found = dict[SSAValue, None](), dict[Operation, Crossing]()
    for op in ops:
        used = [value for value in values_read(op) if value in live]
        before = list(live) if live and not op.results else []
        for value in (value for value in used if last_uses[value] is op):
            del live[value]
        if before and any(isinstance(inner, tpu.WaitDmaOp | tpu.WaitOp) for inner in op.walk()):
            found[op] = Crossing(before, before)
        elif used and isinstance(op, tpu.NestOp):
            found[op] = Crossing(used, list(live))
        if used or isinstance(op, HEAVY):
            live.update((result, None) for result in op.results if result in last_uses)
        if isinstance(op, tpu.NestOp):
            found |= crossings(op.body)
    return found


class _View(NamedTuple):
    offsets: tuple[SSAValue, ...]
    order: tuple[int, ...]


def snapshots(ops: Sequence[Operation], groups: dict[Operation, list[tpu.WriteOp]]) -> set[Operation]:
    """Finds the reads whose memory changes while their value is still needed. `ops` are all those of a kernel."""
    places = {op: place for place, op in enumerate(ops)}
    ends: dict[Operation | None, int] = {}
    """The last place within each nest."""
    for op in reversed(ops):
        ends.setdefault(op.parent_op(), ends.get(op, places[op]))
    needed: dict[Operation, int] = {}
    """The last place at which each op may be computed, which is at the writes that use it."""
    for op in reversed(ops):
        is_lazy = op.results and not isinstance(op, tpu.LoadOp | tpu.RefOp)
        needed[op] = needed.get(op, 0) if is_lazy else places[groups.get(op, [op])[-1]]
        loops = loops_around(op)
        for source in (x.owner for x in op.operands if x.owner in places):
            entered = loops[len(loops_around(source)) :] if loops else ()  # pyright: ignore[reportArgumentType]
            needed[source] = max(needed.get(source, 0), needed[op], *(ends[loop] for loop in entered[:1]))  # pyright: ignore
    changes = cache(lambda root: sorted(places[op] for op in _may_change(root, ops)))
    found = set[Operation]()
    for read in (op for op in ops if isinstance(op, tpu.ReadOp)):
        first, last, all_places = places[read], needed[read], changes(tpu.root_of(read.ref).result)
        meanwhile = (ops[place] for place in all_places[bisect(all_places, first) : bisect(all_places, last)])
        if writes := {op for op in meanwhile if (ref := _changed_by(op)) is None or may_overlap(ref, read.ref)}:
            found |= {read} if _is_overwritten(read, ops[first + 1 : last + 1], writes, groups) else set()
    return found


def _may_change(root: SSAValue, ops: Sequence[Operation]) -> set[Operation]:
    """The ops from which on a block may hold something else. After a signal, another chip may send to it."""
    users = set(accesses_to(root))
    is_sent_to = any(isinstance(op, tpu.StartRemoteDmaOp) for op in users)
    signals = (op for op in ops if isinstance(op, tpu.SignalOp | tpu.StartRemoteDmaOp)) if is_sent_to else ()
    return {*(op for op in users if isinstance(op, tpu.WriteOp | tpu.StartDmaOp)), *signals}


def _changed_by(op: Operation) -> SSAValue | None:
    return op.ref if isinstance(op, tpu.WriteOp) else op.target if type(op) is tpu.StartDmaOp else None


def _is_overwritten(
    read: tpu.ReadOp, ops: Sequence[Operation], writes: set[Operation], groups: dict[Operation, list[tpu.WriteOp]]
) -> bool:
    """Whether one of the writes comes before a use of the read among the ops.

    A write may use the very elements that it replaces, and reductions, which are complete before it starts.
    """
    own_loops = loops_around(read)
    rewriting = {loop for write in writes for loop in loops_around(write) if loop not in own_loops}
    # How each value that depends on the read sees the block. None means that it may see any element.
    sees: dict[SSAValue, set[_View | None]] = {read.result: {_View((), tuple(range(read.shape.rank)))}}
    overwritten = False
    for op in ops:
        if isinstance(op, tpu.WriteOp) and op is not groups[op][-1]:
            continue
        together = groups.get(op, [op])
        found = [sees[operand] for member in together for operand in member.operands if operand in sees]
        views = set[_View | None]().union(*found)
        if found and op.results and not isinstance(op, tpu.LoadOp | tpu.RefOp):
            if isinstance(op, xla.DynamicSliceOp) and op.operand is read.result and len(found) == 1:
                views = {view and view._replace(offsets=tuple(op.operands[1:])) for view in views}
            elif isinstance(op, xla.TransposeOp):
                views = {view and view._replace(order=tuple(view.order[d] for d in op.dims)) for view in views}
            elif not isinstance(op, xla.ElementwiseOp):
                views = set() if isinstance(op, xla.ReductionOp) or not views else {None}
            sees.update((result, {*views}) for result in op.results)
        elif found and overwritten:
            return True
        for write in (member for member in together if member in writes):
            in_place = isinstance(write, tpu.WriteOp) and write.ref is read.ref
            if views - ({_View(tuple(write.operands[2:]), tuple(range(read.shape.rank)))} if in_place else set()):
                return True
            overwritten = True
        overwritten |= op in rewriting
    return False
