"""Matmuls on units with a result FIFO, as `cost/streaming.py` plans them.

Each trip of the loop latches the weights that the trip before has pushed, streams a step's rows past them, pushes the
next weights, and pops the results of the step that is `lag` earlier. A run of rows is streamed only after one has been
popped, so no FIFO overflows.

The last trips have nothing left to stream, and do that work under a guard. A peeled plan gives them code of their own.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial, reduce
from itertools import chain, count, groupby, zip_longest
from typing import NamedTuple

from xdsl.dialects.builtin import LocationAttr

from ...cost.matmul_plan import StreamingPlan
from ...cost.ops import flops
from ...dialects.locations import with_flops
from ...support.affine import Affine
from ...support.shapes import F32, Shape, ceil_div
from ...targets.chip import LANES, SUBLANES
from ...targets.instruction import Register
from ...targets.operand_types import STREAMED_TYPES, STREAMS, registers_per_push
from .arrays import Spot
from .flat_loops import assumed_below, digits_of, only_if_equal
from .matmul import Matmul, TileGroup, TilePiece
from .matmul_slices import Pop
from .sweep import Point

_Part = Callable[[], Iterator[None]]
"""Emits one run of rows at a time."""


class _StepOfGroup(NamedTuple):
    """A step, by the number of its group and its own. The latter may count on into later groups."""

    group: Affine
    number: Affine

    def later(self, steps: int) -> "_StepOfGroup":
        return _StepOfGroup(self.group, self.number + steps)


@cache
def _place(number: int) -> Spot:
    return Spot((Affine(number * SUBLANES), Affine()), 0, 1)


class StreamingMatmul(Matmul):
    plan: StreamingPlan

    def emit(self) -> None:
        e, cut, first = self.e, self.cut, self._group(Affine())
        self.operands.store_rotated()
        self.groups, self.steps, self.deep = self._groups_needed(), self._steps_needed(), cut.sharing.deep
        self.staged = [e.fresh("mclear", mxu=unit) for unit in range(first.tiles * self.deep)]
        # The units take turns, run by run.
        self.pieces = sorted(first.pieces, key=lambda piece: (piece.run, piece.row_tile))
        self.runs = [list(pieces) for _, pieces in groupby(self.pieces, lambda piece: piece[:3])]
        streamed = sum(len(first.row_tiles[piece.row_tile][piece.run]) for piece in self.pieces)
        self.flops_per_register = flops(self.op) / (cut.groups * cut.steps * self.deep * streamed)
        kept = Shape((cut.results * SUBLANES, LANES), F32)
        self.adds_in_place = self.plan.stores_sums and self.sink.only_adds
        self.stored = self.body.temporary(kept, 1, 0) if self.plan.stores_sums and not self.adds_in_place else None
        self.held: list[Register] = []
        """The partial sums, unless the plan stores them."""

        e.interleave(partial(self._stage, _StepOfGroup(Affine(), Affine())))
        if self.plan.peeled:
            self._peeled()
        else:
            self._rolled()

    def _peeled(self) -> None:
        e, groups, lag = self.e, self.cut.groups, self.plan.lag
        for number in range(lag):
            self._trip(_StepOfGroup(Affine(), Affine(number)))
        whole = groups - ceil_div(lag, self.cut.steps)
        """The groups whose last trip still streams."""
        if self.cut.steps > 1:
            with e.loop(whole + 1) as group:
                self._first_trips(group)
                for _ in only_if_equal(e, e.less(group, whole), Affine(1)):
                    self._last_trip(assumed_below(e, group, whole))
        elif whole:
            with e.loop(whole) as group:
                self._last_trip(group)
        self._last_trip(Affine(whole))
        for group in map(Affine, range(whole + 1, groups)):
            self._first_trips(group)
            self._last_trip(group)

    def _rolled(self) -> None:
        e, cut = self.e, self.cut
        with e.loop(self.plan.lag) as number:
            self._trip(_StepOfGroup(Affine(), number))
        with e.loop(self.groups) as group:
            self._first_trips(group)
            follow = partial(self._follow, group - self.plan.behind, 0, self.pieces)
            self._last_trip(group, *[follow] * (0 < self.plan.behind < cut.groups))
        if self.plan.behind:
            with e.loop(self.plan.behind) as number:
                e.interleave(partial(self._follow, number + cut.groups - self.plan.behind, 0, self.pieces))

    def _first_trips(self, group: Affine) -> None:
        """Emits the trips that pop all of a group's steps but the last."""
        if self.steps != Affine(1):
            self.held = [] if self.plan.stores_sums else [self.e.variable("v", 0) for _ in range(self.cut.results)]
            with self.e.loop(self.steps - 1) as number:
                self._trip(_StepOfGroup(group, number + self.plan.lag), partial(self._add_up, group, number))

    def _last_trip(self, group: Affine, *others: Callable[[], None]) -> None:
        self._trip(_StepOfGroup(group, self.steps - 1 + self.plan.lag), partial(self._drain, group), *others)

    @property
    def _has_limited_depth(self) -> bool:
        return not self.roles.packed and self.roles.depth in self.limits

    def _steps_needed(self) -> Affine:
        e, cut = self.e, self.cut
        if not self._has_limited_depth:
            return Affine(cut.steps)
        tiles = e.ceil_div(self.limits[self.roles.depth], e.chip.mxu_side) * self.product.taps
        return e.minimum(e.maximum(e.ceil_div(tiles, cut.sharing.deep), 1), cut.steps)

    def _settled(self, step: _StepOfGroup) -> tuple[Affine, Affine, Affine]:
        """Returns the step's group, its number in that, and whether it exists. If not, the last group stands in."""
        e, cut = self.e, self.cut
        if self.steps.terms:
            operands = e.word(step.number), e.word(self.steps)
            ahead = e.between(e.pure("sdiv", *operands), 0, math.inf)
            number = e.between(e.pure("srem", *operands), 0, cut.steps - 1)
        else:
            ahead, number = digits_of(e, step.number, [int(e.bounds(step.number)[1]) // cut.steps + 1, cut.steps])
        return e.minimum(step.group + ahead, cut.groups - 1), number, e.less(step.group + ahead, self.groups)

    def _depths(self, number: Affine) -> list[tuple[Point, Affine]]:
        """Gives each unit along the depth its taps and its tile. A limited depth goes outermost."""
        e, taps, deep, found = self.e, self.operands.taps, self.deep, list[tuple[Point, Affine]]()
        tiles = self.cut.steps * deep // self.product.taps
        for place in range(deep):
            if self._has_limited_depth and self.product.taps > 1:
                chunk, *digits = digits_of(e, number * deep + place, [tiles, *taps.values()])
            elif tiles % deep:
                *digits, chunk = digits_of(e, number * deep + place, [*taps.values(), tiles])
            else:
                *digits, chunk = digits_of(e, number, [*taps.values(), tiles // deep])
                chunk = chunk * deep + place
            found.append((dict(zip(taps, digits)), chunk))
        return found

    def _trip(self, streamed: _StepOfGroup, popping: _Part | None = None, *others: Callable[[], None]) -> None:
        def in_turns() -> None:
            for _ in zip_longest(popping() if popping else (), self._stream(streamed, guard)):
                pass

        e = self.e
        with e.scope(sealed=True):
            exists = self._settled(streamed)[2]
            guard = e.pure("pne", e.word(exists), 0) if exists.terms else None
            latches = streamed == (Affine(), Affine()) if self.plan.latches_once else exists != Affine()
            for tile in self.staged if latches else ():
                e.do(self.operands.matmul.replace("matmul", "mlatch"), tile, int(self.roles.transposed), guard=guard)
            staging = [] if self.plan.latches_once else [partial(self._stage, streamed.later(1))]
            e.interleave(in_turns, *staging, *others)

    def _stage(self, step: _StepOfGroup) -> None:
        """Pushes a step's weights."""
        group, number, exists = self._settled(step)
        if exists != Affine():
            for place, (taps, chunk) in enumerate(self._depths(number)):
                self._push_weights(self._group(group), self.staged[place :: self.deep], taps, chunk, exists)

    def _stream(self, step: _StepOfGroup, guard: Register | None) -> Iterator[None]:
        number, within, exists = self._settled(step)
        if exists == Affine():
            return
        e, group, depths = self.e, self._group(number), self._depths(within)
        for pieces in self.runs:
            batch, down, run, _ = pieces[0]
            for place, (taps, chunk) in enumerate(depths):
                points = [group.batches[batch] | taps | point for point in group.row_tiles[down][run]]
                panels: dict[tuple[str, int], list[Register]] = defaultdict(list)
                for push in self.operands.rows(points, chunk, exists):
                    panels[STREAMS[push.name], push.row // SUBLANES].append(push.register)
                for (name, first), registers in panels.items():
                    rows = min(registers_per_push(STREAMED_TYPES[name]), len(points) - first)
                    with e.located(e.fact(self._location, rows)):
                        for piece in pieces:
                            unit = group.unit(batch, down, piece.column_tile) * self.deep + place
                            e.do(name, unit, *registers, guard=guard)
            yield

    def _location(self, registers: int) -> LocationAttr:
        return with_flops(self.op.location, registers * self.flops_per_register)

    def _pop(self, group: TileGroup, pieces: Sequence[TilePiece], pops: Sequence[Pop]) -> list[Register]:
        """Pops all that a run of rows has left in the FIFOs, and returns the sums along the depth that are wanted."""
        e, (batch, down, run, _), found = self.e, pieces[0], dict[Pop, Register]()
        top = SUBLANES * sum(map(len, group.row_tiles[down][:run]))
        for row in range(self.operands.streamed(len(group.row_tiles[down][run]))):
            for tile in (group.unit(batch, down, piece.column_tile) for piece in pieces):
                for column in range(0, e.chip.mxu_side, LANES):
                    words = [e.fresh("mnext", tile * self.deep + place) for place in range(self.deep)]
                    if (pop := Pop(tile, top + row * SUBLANES, column)) in pops:
                        found[pop] = reduce(partial(e.fresh, self._adding), words)
        return [found[pop] for pop in pops]

    @cached_property
    def _adding(self) -> str:
        return "vadd" if self.op.shape.kind == "f" else "vaddi"

    def _summed(self, group: TileGroup, before: Affine) -> Iterator[tuple[list[list[Point]], dict[int, Register]]]:
        """Yields each run's results, by their numbers. They include what the `before` earlier steps have stored."""
        e, numbers, has_sums = self.e, count(), self.e.less(0, before)
        guard = e.pure("pne", e.word(has_sums), 0) if has_sums.terms else None
        for pieces in self.runs:
            part = self._slice(group, pieces)
            words = {next(numbers): word for word in self._pop(group, pieces, part.pops[0])}
            if self.stored and has_sums != Affine():
                for number, word in words.items():
                    e.do(self._adding, word, self.stored.reload(e, _place(number)), into=word, guard=guard)
            yield part.points[0], words

    def _add_up(self, group: Affine, step: Affine) -> Iterator[None]:
        for points, words in self._summed(self._group(group if self.adds_in_place else Affine()), step):
            if self.adds_in_place:
                self.sink.add_part(zip(chain(*self._spots(points)), words.values()), self._adding)
            for number, word in () if self.adds_in_place else words.items():
                if self.stored:
                    self.stored.store_words(self.e, _place(number), word)
                else:
                    self.e.do(self._adding, self.held[number], word, into=self.held[number])
            yield

    def _drain(self, number: Affine) -> Iterator[None]:
        group = self._group(number)
        if self.follower:
            self.follower.seek(number, 0)
        for points, words in self._summed(group, self.steps - 1):
            sums = [self.e.fresh(self._adding, self.held[n], word) if self.held else word for n, word in words.items()]
            self._take(group, points, sums)
            yield
        self.sink.flush(group.is_real)
