"""Matmuls on units with accumulators, as `cost/accumulating.py` plans them.

A matmul runs on beside later instructions, so the time until its unit is free again goes to the next step's pushes, and
to a slice of the drain of an earlier group. Conditions on the group's number stand in for a prologue and an epilogue.
In a straight loop they choose no code, and only keep results from being stored. A peeled one runs only over the
groups that have all parts, and the others get code of their own.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from itertools import chain, product
from typing import NamedTuple

from ...cost.accumulating import MOST_STEPS_UNROLLED
from ...cost.matmul_plan import AccumulatingPlan
from ...cost.ops import flops
from ...dialects.locations import with_flops
from ...support.affine import Affine
from ...support.shapes import ceil_div
from ...targets.chip import SUBLANES
from ...targets.instruction import Register
from .flat_loops import assumed_below, cases, digits_of, only_if_equal, switch
from .matmul import Matmul, TileGroup, TilePiece, chunks
from .matmul_slices import Pop, SharedSlices, Slice


class _Draining(NamedTuple):
    """The earlier group that is drained beside some steps."""

    exists: Affine
    group: TileGroup
    lag: int
    """How many groups earlier it is."""
    slices: dict[int, Slice]
    """The slice for each trip of the loop over the steps that has one."""


class AccumulatingMatmul(Matmul):
    plan: AccumulatingPlan

    def _is_needed(self, step: Affine) -> Affine:
        e = self.e
        if self.roles.packed or self.roles.depth not in self.limits:
            return e.less(step, self.cut.steps)
        chunk = e.divmod(step, self.cut.steps // self.product.taps)[1]
        return e.minimum(e.less(step, self.cut.steps), e.less(chunk * e.chip.mxu_side, self.limits[self.roles.depth]))

    def emit(self) -> None:
        e, plan, first = self.e, self.plan, self._group(Affine())
        self.operands.store_rotated()
        self.groups = self._groups_needed()

        def tiles(count: int) -> list[list[Register]]:
            return [[e.fresh("mclear", mxu=unit) for unit in range(first.tiles)] for _ in range(count)]

        sets = min(plan.accumulators, self.cut.groups)
        fresh = [[e.register("m", unit) for unit in range(first.tiles)] for _ in range(sets * plan.peeled)]
        self.sums = fresh or tiles(sets)
        self.lefts, self.rights = (tiles(min(plan.operand_sets, self.cut.groups * self.cut.steps)) for _ in range(2))
        self.streamed = [SUBLANES * sum(map(len, tile)) for tile in first.row_tiles]
        self.pieces = first.pieces
        if self.product.shares_rows:  # what the epilogue loads for a row then serves all batches at once
            self.pieces.sort(key=lambda piece: (piece.row_tile, piece.run))
        if not plan.slices:
            with e.loop(self.groups) as number:
                self._phase(number, Affine(), 0)
                self._drain(group := self._group(number), self._slice(group, self.pieces), 0)
            return
        lag = 1 + plan.slices[-1] // self.cut.steps
        if plan.peeled:
            self._peeled(lag)
            return
        if plan.straight:
            sets = plan.accumulators
            with e.loop(ceil_div(self.cut.groups + lag + plan.behind, sets)) as iteration:
                for phase in range(sets):
                    self._straight_phase(iteration * sets + phase, phase)
            return
        count = self.cut.groups + lag
        phases = count if self.cut.groups <= plan.accumulators else plan.accumulators
        if plan.rolled:  # after an odd number of steps, the next group starts with the other set of operands
            phases = 1 + self.cut.steps % 2
        with e.loop(e.ceil_div(self.groups + lag, phases)) as iteration:
            for phase in range(phases):
                number, sets = iteration * phases + phase, len(self.sums)
                self._phase(number, digits_of(e, number, [ceil_div(count + phases, sets), sets])[1], phase)

    def _peeled(self, lag: int) -> None:
        groups, sets = self.cut.groups, self.plan.accumulators
        trips = (groups - lag) // sets
        looped = range(lag, lag + trips * sets * (trips > 1))
        for number in range(groups + lag):
            if number not in looped:
                with self.e.scope(sealed=True):
                    self._straight_phase(Affine(number), number % sets)
            elif number == lag:
                with self.e.loop(trips) as iteration:
                    for later in range(lag, lag + sets):
                        self._straight_phase(iteration * sets + later, later % sets)

    @property
    def _keeps_weights(self) -> bool:
        """Whether each step has a set of tiles for its weights, which the first group fills for all."""
        return self.plan.peeled and self.cut.differ_only_in_rows and self.cut.steps <= len(self.rights)

    def _straight_phase(self, number: Affine, phase: int) -> None:
        """Emits the steps of group `number` without a branch, each mixed with a slice of each earlier pass."""
        plan, group = self.plan, self._nearest_group(number)
        exists = group.is_real != Affine()
        for step in range(self.cut.steps):
            operand_set = (phase * self.cut.steps + step) % len(self.lefts)
            parts: list[Callable[[], None]] = []
            right_set = step if self._keeps_weights else operand_set
            if exists:
                is_kept = self._keeps_weights and number != Affine()
                parts.append(partial(self._push, group, Affine(step), operand_set, None if is_kept else right_set))
            for part, offset in enumerate(plan.slices):
                lag = 1 + offset // self.cut.steps
                if offset % self.cut.steps == step:
                    parts.append(partial(self._drain_straight, number - lag, part, (phase - lag) % plan.accumulators))
                    parts.append(partial(self._follow, number - lag - plan.behind, part, self._part(part)))
            self.e.interleave(*parts)
            if exists:
                self._multiply(group, operand_set, right_set, Affine(phase), adds=step > 0 or not plan.peeled)

    def _drain_straight(self, number: Affine, part: int, sums: int) -> None:
        if (group := self._nearest_group(number)).is_real == Affine():
            return
        if self.follower:
            self.follower.seek(number, part)
        self._drain(group, self._slice(group, self._part(part)), sums)

    def _part(self, part: int) -> Sequence[TilePiece]:
        return chunks(self.pieces, self.plan.pieces_per_slice)[part]

    def _slice(self, group: TileGroup, pieces: Sequence[TilePiece]) -> Slice:
        is_cleared = self.cut.groups > 1 and not self.plan.peeled
        return super()._slice(group, pieces)._replace(is_last=pieces[-1] == self.pieces[-1] and is_cleared)

    def _phase(self, number: Affine, turn: Affine, phase: int) -> None:
        """Emits the steps of group `number`, on set `turn` of the accumulators, and the slices beside them."""
        e, plan = self.e, self.plan
        unrolled = 2 if plan.rolled or self.cut.steps > MOST_STEPS_UNROLLED else self.cut.steps
        is_multiplied = e.less(number, self.groups)
        merged = plan.merged and not (self.operands.of_rows or self.operands.of_columns)
        # Merged with the last slices, the last group is pushed again for nothing.
        group = self._group(
            e.minimum(number, self.cut.groups - 1) if merged else assumed_below(e, number, self.cut.groups)
        )
        draining = [self._draining(number, place, unrolled) for place in range(unrolled)]
        trips, needed = ceil_div(self.cut.steps, unrolled), 1 + max(max(x.slices) if x else 0 for x in draining)
        with e.scope(), e.loop(is_multiplied * (trips - needed) + needed) as trip:
            for place, due in enumerate(draining):
                step = trip * unrolled + place
                exists = e.minimum(is_multiplied, self._is_needed(step))
                operand_set = (phase * self.cut.steps + place) % len(self.lefts)
                push = partial(self._push, group, step, operand_set, operand_set)
                self._prepare(push, exists, due, trip, turn, merged)
                self._if(exists, partial(self._multiply, group, operand_set, operand_set, turn))

    def _prepare(
        self, push: Callable[[], None], exists: Affine, due: _Draining | None, trip: Affine, turn: Affine, merged: bool
    ) -> None:
        """Emits what comes before a step's matmuls: its pushes if it exists, and a slice if one is due."""
        e, is_due = self.e, self._is_due(due, trip) if due else Affine()
        if not due or not merged or Affine() in (exists, is_due):
            self._if(exists, push)
            if due:
                self._if(is_due, partial(self._drain_due, due, trip, turn))
        elif is_due == Affine(1):
            self._drain_due(due, trip, turn, push)
        else:
            pushed = e.label("pushed")
            for _ in only_if_equal(e, is_due, Affine(1)):
                self._drain_due(due, trip, turn, push)
                e.do("jump", pushed)
            with e.scope(sealed=True):  # the jump passes over this test, so nothing later may reuse it
                self._if(exists, push)
            e.place(pushed)

    def _if(self, condition: Affine, emit: Callable[[], None]) -> None:
        for _ in only_if_equal(self.e, condition, Affine(1)):
            emit()

    def _draining(self, number: Affine, place: int, unrolled: int) -> _Draining | None:
        """Finds what is drained beside the steps that have this place in the unrolled loop."""
        e, plan = self.e, self.plan
        parts = zip(plan.slices, chunks(self.pieces, plan.pieces_per_slice))
        if not (due := {offset: pieces for offset, pieces in parts if offset % self.cut.steps % unrolled == place}):
            return None
        (lag,) = {1 + offset // self.cut.steps for offset in due}
        exists = e.minimum(e.less(lag - 1, number), e.less(number - lag, self.groups))
        group = self._group(assumed_below(e, number - lag, self.cut.groups))
        slices = {offset % self.cut.steps // unrolled: self._slice(group, pieces) for offset, pieces in due.items()}
        return _Draining(exists, group, lag, slices)

    def _is_due(self, due: _Draining, trip: Affine) -> Affine:
        e = self.e
        return e.minimum(e.less(min(due.slices) - 1, trip), e.less(trip, due.exists * (max(due.slices) + 1)))

    def _push(self, group: TileGroup, number: Affine, left_set: int, right_set: int | None) -> None:
        operands, lefts = self.operands, self.lefts[left_set]
        counts = [*operands.taps.values(), self.cut.steps // self.product.taps]
        *taps, chunk = digits_of(self.e, assumed_below(self.e, number, self.cut.steps), counts)
        step = dict(zip(operands.taps, taps))
        for (b, batch), (i, runs) in product(enumerate(group.batches), enumerate(group.row_tiles)):
            tiles = [lefts[group.unit(b, i, j)] for j in range(len(group.column_tiles))]
            operands.push_rows(tiles, [batch | step | point for run in runs for point in run], chunk)
        if right_set is not None:
            self._push_weights(group, self.rights[right_set], step, chunk)

    def _multiply(self, group: TileGroup, left_set: int, right_set: int, turn: Affine, adds: bool = True) -> None:
        share = flops(self.op) / (self.cut.groups * self.cut.steps * len(self.lefts[left_set]))
        for sums in switch(self.e, turn, len(self.sums)):
            for unit, tiles in enumerate(zip(self.lefts[left_set], self.rights[right_set])):
                rows = self.streamed[unit // len(group.column_tiles) % len(group.row_tiles)]
                with self.e.located(with_flops(self.op.location, share)):
                    self.e.do(
                        self.operands.matmul + ".acc" * adds,
                        *tiles,
                        rows,
                        int(self.roles.transposed),
                        into=self.sums[sums][unit],
                    )

    def _drain_due(self, due: _Draining, trip: Affine, turn: Affine, beside: Callable[[], None] = lambda: None) -> None:
        """Drains the slice of this trip. Each slice and set has its own pops, and slices of a form share the rest."""
        e, sets = self.e, len(self.sums)
        if not turn.terms and len(due.slices) == 1:
            (part,) = due.slices.values()
            e.interleave(partial(self._drain, due.group, part, (turn.constant - due.lag) % sets), beside)
            return
        forms: dict[Hashable, list[Slice]] = defaultdict(list)
        for part in due.slices.values():
            forms[part.form].append(part)
        shared = [SharedSlices(e, parts) for parts in forms.values()]
        shared_by = {id(part): code for code in shared for part in code.slices}
        for chosen in cases(e, turn, range(sets) if turn.terms else [turn.constant]):
            for part in map(due.slices.__getitem__, cases(e, trip, sorted(due.slices))):
                code, sums = shared_by[id(part)], (chosen - due.lag) % sets
                self._pop(chain(*part.pops), chain(*code.words), sums)
                self._clear_after(part, sums)
                code.enter(part)
        end = e.label("drained")
        for code in shared:
            e.place(code.label)
            e.interleave(partial(self._take_shared, due.group, code), beside)
            if code is not shared[-1]:
                e.do("jump", end)
        e.place(end)

    def _take_shared(self, group: TileGroup, code: SharedSlices) -> None:
        for points, words in zip(code.points(), code.words):
            self._take(group, points, words)
        self.sink.flush(group.is_real)

    def _drain(self, group: TileGroup, part: Slice, sums: int) -> None:
        """Pops a slice into the sink, row by row."""
        e = self.e
        with e.scope(sealed=True):
            for points, pops in zip(part.points, part.pops):
                self._pop(pops, words := [e.register("v") for _ in pops], sums)
                if pops is part.pops[-1]:
                    self._clear_after(part, sums)
                self._take(group, points, words)
            self.sink.flush(group.is_real)

    def _pop(self, pops: Iterable[Pop], words: Iterable[Register], sums: int) -> None:
        for (unit, row, column), word in zip(pops, words):
            self.e.do("mpop", self.sums[sums][unit], row, column, into=word)

    def _clear_after(self, part: Slice, sums: int) -> None:
        for tile in self.sums[sums] if part.is_last else ():
            self.e.do("mclear", into=tile)
