"""Frees a buffer while it is not in use, and computes its value again for the users that follow."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue, Use
from xdsl.rewriter import InsertPoint, Rewriter

from ...analysis.aliasing import Buffer, Liveness, in_register, viewed
from ...analysis.program import is_view
from ...dialects import tpu, xla
from ...support.shapes import bytes_text
from ...support.wording import count_text
from ..remarks import remark
from .hbm import HbmPlan
from .narrow import KernelPart, KernelParts

_MOST_LAUNCHES = 6
"""At most this many launches are run again for one value."""


class Idle(NamedTuple):
    """A buffer that is live at the peak, but that nothing touches between two ops of its own block."""

    buffer: Buffer
    value: SSAValue
    """The value that the buffer holds while it is idle."""
    last: Operation
    next: Operation
    later_uses: list[Use]
    peak: int


def idle_buffers(plan: HbmPlan, peak: int) -> list[Idle]:
    live = [b for b in plan.buffers if b.role == "temporary" and b.start < peak < b.end and b.bytes]
    return [idle for buffer in live if (idle := _idle(buffer, plan.liveness, peak))]


def _idle(buffer: Buffer, liveness: Liveness, peak: int) -> Idle | None:
    block, times = buffer.maker.parent, liveness.times
    made = [v for v in buffer.values if isinstance(v.owner, Operation) and v.owner.parent is block and v is viewed(v)]
    earlier = [value for value in made if isinstance(value.owner, Operation) and times[value.owner] <= peak]
    if block is None or not earlier or tpu.is_scalar(xla.shape_of(value := earlier[-1])):
        return None
    last, later = value.owner, list[tuple[Operation, Use]]()
    assert isinstance(last, Operation)
    for use in _real_uses(value):
        user = block.find_ancestor_op_in_block(use.operation) or use.operation
        if times[user] > peak:
            later.append((user, use))
        else:
            last = max(last, user, key=times.__getitem__)
    # A region's results must stay where they are, and so must a copy that is under way.
    pinned = any(isinstance(user, xla.YieldOp | tpu.AwaitCopyOp | tpu.CollectiveOp) for user, _ in later)
    pinned |= any(
        isinstance(use.operation, xla.YieldOp) and use.operation.parent is block
        for v in buffer.values
        for use in v.uses
    )
    if not later or pinned or liveness.last_time(last) >= peak:
        return None
    following = min((user for user, _ in later), key=times.__getitem__)
    return Idle(buffer, value, last, following, [use for _, use in later], peak)


def _real_uses(value: SSAValue) -> Iterator[Use]:
    for use in list(value.uses):
        yield from _real_uses(use.operation.results[0]) if is_view(use.operation) else [use]


def seen_as(value: SSAValue, root: Callable[[SSAValue], SSAValue], before: Operation) -> SSAValue:
    """Builds the same view as `value` on another buffer."""
    if not (isinstance(op := value.owner, Operation) and is_view(op)):
        return root(value)
    view = op.clone({op.operands[0]: seen_as(op.operands[0], root, before)})
    Rewriter.insert_op(view, InsertPoint.before(before))
    return view.results[0]


def redirect(idle: Idle, replacement: SSAValue) -> None:
    for use in idle.later_uses:
        old = use.operation.operands[use.index]
        use.operation.operands[use.index] = seen_as(old, lambda _: replacement, idle.next)


def erase_unused(value: SSAValue) -> None:
    """Erases the value's unused views, which would keep it live."""
    for view in [use.operation for use in value.uses if is_view(use.operation)]:
        erase_unused(view.results[0])
        if view.results[0].first_use is None:
            Rewriter.erase_op(view)


@dataclass
class _Recipe:
    idle: Idle
    launches: dict[tpu.LaunchOp, KernelPart] = field(default_factory=dict)
    """The part of each launch that runs again."""
    sources: dict[SSAValue, SSAValue] = field(default_factory=dict)
    """The copy to read of each operand that is not computed again."""
    revived: dict[Buffer, None] = field(default_factory=dict)
    """The sources that now have to stay live through the peak."""
    cycles: float = 0

    @property
    def saving(self) -> int:
        return self.idle.buffer.bytes - sum(buffer.bytes for buffer in self.revived)


class Rematerializer:
    def __init__(self, parts: KernelParts) -> None:
        self.parts, self.cycles = parts, 0.0
        self.copies: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        """Maps a value to all the values that are known to equal it."""
        self.again: set[SSAValue] = set()

    def lower_peak(self, plan: HbmPlan, idle: list[Idle], wanted: int, most_cycles: float | None) -> bool:
        """Frees about `wanted` bytes as cheaply as it can, and returns whether it freed any."""
        liveness, load = plan.liveness, plan.liveness.load(plan.intervals)

        def only_changes_places(one: Idle) -> bool:
            """Whether it was just computed again, for a user that needs about as much memory as the peak does."""
            is_fresh = one.value in self.again and one.last is one.value.owner
            return is_fresh and load[liveness.times[one.next]] > load[one.peak] - one.buffer.bytes / 2

        idle = [one for one in idle if not only_changes_places(one)]
        recipes = [x for x in map(_Recipe, idle) if self._compute(x.idle.value, x, liveness) and x.saving > 0]
        for recipe in recipes:
            runs = self.parts.costs.repetitions(recipe.idle.next)
            recipe.cycles = runs * sum(part.cycles(launch) for launch, part in recipe.launches.items())
        recipes.sort(key=lambda recipe: recipe.cycles / min(recipe.saving, max(wanted, 1)))
        freed, read, done, saved = set[Buffer](), set[Buffer](), list[_Recipe](), 0
        for recipe in recipes:
            needs = {liveness.of[source] for source in recipe.sources.values() if source in liveness.of}
            too_dear = most_cycles is not None and self.cycles + recipe.cycles > most_cycles
            # Much dearer ones wait for the next round, by when there may be better choices.
            if done and (saved >= wanted or recipe.cycles / recipe.saving > 4 * done[0].cycles / done[0].saving):
                break
            if not (too_dear or recipe.idle.buffer in read or needs & freed):
                self._apply(recipe, liveness)
                freed.add(recipe.idle.buffer)
                read |= needs
                done.append(recipe)
                saved += recipe.saving
        for recipe in done:
            self._erase_dead(recipe.idle.value)
        return bool(done)

    def _compute(self, value: SSAValue, recipe: _Recipe, liveness: Liveness, depth: int = 1) -> bool:
        launch = value.owner
        if not isinstance(launch, tpu.LaunchOp) or launch.has_effects or max(launch.aliases, default=-1) >= 0:
            return False
        made = [launch.results[place] for place in recipe.launches[launch].outputs] if launch in recipe.launches else []
        if value in made:
            return True
        if len(recipe.launches) + depth - bool(made) > _MOST_LAUNCHES or launch.parent is not recipe.idle.next.parent:
            return False
        part = self.parts.of(launch, [*made, value])
        for operand in (viewed(launch.operands[place]) for place in part.inputs):
            if operand in recipe.sources or tpu.is_scalar(xla.shape_of(operand)) or in_register(operand):
                continue
            source = self._latest(operand, recipe.idle, liveness)
            buffer = source and liveness.of[source]
            is_there = buffer and liveness.reserved(buffer)[1] > recipe.idle.peak
            is_small = buffer and buffer.bytes <= recipe.idle.buffer.bytes // 4
            if not (is_there or is_small):
                kept = (dict(recipe.launches), dict(recipe.sources), dict(recipe.revived))
                if self._compute(operand, recipe, liveness, depth + 1):
                    continue
                recipe.launches, recipe.sources, recipe.revived = kept
            if source is None or buffer is None:
                return False
            recipe.sources[operand] = source
            if not is_there:
                recipe.revived[buffer] = None
        recipe.launches[launch] = part
        return True

    def _latest(self, value: SSAValue, idle: Idle, liveness: Liveness) -> SSAValue | None:
        """Returns the longest-lived copy of the value that is intact where it is wanted."""
        time = liveness.times[idle.next]

        def is_intact(copy: SSAValue) -> bool:
            if copy not in liveness.of or liveness.of[copy] is idle.buffer or liveness.made_at(copy) >= time:
                return False
            writes = (liveness.made_at(other) for other in liveness.of[copy].values if other is viewed(other))
            return not any(liveness.made_at(copy) < write <= time for write in writes)

        intact = list(filter(is_intact, self.copies[value] or [value]))
        return max(intact, key=lambda copy: liveness.of[copy].end, default=None)

    def _apply(self, recipe: _Recipe, liveness: Liveness) -> None:
        idle, values = recipe.idle, dict(recipe.sources)
        for launch in (launches := sorted(recipe.launches, key=liveness.times.__getitem__)):
            part = recipe.launches[launch]
            read = [launch.operands[place] for place in part.inputs]
            seen = {x: seen_as(x, lambda root: values.get(root, root), idle.next) for x in dict.fromkeys(read)}
            values.update(self._insert(part, launch, [seen[x] for x in read], idle.next))
        redirect(idle, values[idle.value])
        self.again.add(values[idle.value])
        self.cycles += recipe.cycles
        cost = f"{count_text(len(recipe.launches), 'launch', 'launches')} and about {recipe.cycles:,.0f} cycles"
        saving = bytes_text(recipe.saving)
        remark(launches[-1], "applied", f"{idle.buffer} is computed again, which frees {saving} for {cost}")

    def _insert(
        self, part: KernelPart, whole: tpu.LaunchOp, operands: list[SSAValue], before: Operation
    ) -> dict[SSAValue, SSAValue]:
        """Launches the part, and returns its result for each of the whole's that it gives."""
        Rewriter.insert_op(launch := self.parts.launch(part, whole, operands), InsertPoint.before(before))
        results = dict[SSAValue, SSAValue](zip((whole.results[place] for place in part.outputs), launch.results))
        for old, new in results.items():
            self.copies[old] = self.copies[new] = self.copies[old] or [old]
            self.copies[old].append(new)
        return results

    def _erase_dead(self, value: SSAValue) -> None:
        """Stops making the original value if no user is left, in which case recomputing has only moved it."""
        erase_unused(value)
        launch = value.owner
        if value.first_use or not isinstance(launch, tpu.LaunchOp) or not launch.parent or launch.has_effects:
            return
        for result in launch.results:
            erase_unused(result)
        if used := [result for result in launch.results if result.first_use]:
            if len((part := self.parts.of(launch, used)).outputs) == len(launch.results):
                return
            for old, new in self._insert(part, launch, [launch.operands[x] for x in part.inputs], launch).items():
                old.replace_all_uses_with(new)
        operands = list(map(viewed, launch.operands))
        Rewriter.erase_op(launch)
        for operand in operands:
            self._erase_dead(operand)
