"""Batcher's bitonic sort of a block, in place in VMEM.

An element's place has the bits of its lane, then of its sublane, then of its register. A round orders the elements
whose places differ in one bit. Low bits take most rounds, and those only compare whole registers.
"""

from collections.abc import Callable, Sequence
from functools import partial

from ...cost.sorts import plan_sort
from ...dialects import xla
from ...support.affine import Affine
from ...targets.chip import SUBLANES
from .arrays import Spot, VmemArray
from .body import Body
from .elementwise import integer
from .emitter import Emitter, Word
from .sweep import Point, plan_axes, sweep

Words = Sequence[Word]


def lower_sort(body: Body, op: xla.BitonicSortOp, _lane: int | None) -> list[VmemArray]:
    e, dims = body.e, op.shape.dims
    lane, sublane, at_once, *_ = plan_sort(op, dims, e.chip)
    arrays = [body.temporary(shape, lane, op.dims[-1] if sublane is None else sublane) for shape in op.shapes]
    for array, operand in zip(arrays, op.operands):
        body.fill(array, partial(body.evaluate, operand), body.stages.work(operand))
    others = [d for d in range(len(dims)) if d not in op.dims]
    with sweep(e, plan_axes(others, dims, sublane, lane, 1)) as (point,):
        _Network(e, op, arrays, point, sublane, at_once).sort()
    return arrays


def _bits(size: int) -> int:
    return size.bit_length() - 1


class _Network:
    def __init__(
        self,
        e: Emitter,
        op: xla.BitonicSortOp,
        arrays: list[VmemArray],
        point: Point,
        sublane: int | None,
        at_once: int,
    ) -> None:
        self.e, self.arrays, self.at_once, self.dims = e, arrays, at_once, op.shape.dims
        *spread, self.walked = op.dims
        self.lanes, self.rows = (*(self.dims[d] for d in spread), 1, 1)[:2]
        self.length = self.dims[self.walked]
        self.first = Spot.of(self.dims, point | dict.fromkeys(op.dims, Affine()), sublane, arrays[0].lane)
        self.places: Word = 0
        """The place of each element of the first register."""
        for name, size, step in (("vlaneid", self.lanes, self.rows), ("vrowid", self.rows, 1)):
            if size > 1:
                self.places = e.pure("vaddi", e.pure("vmuli", e.pure(name), step * self.length), self.places)

    def sort(self) -> None:
        """Each level merges runs that are sorted in opposite directions into runs of twice the length."""
        e, walked_bits, unspread_bits = self.e, _bits(self.length), _bits(self.rows * self.length)
        with e.loop(_bits(self.lanes) + unspread_bits) as level:
            run = e.pure("sshl", 2, e.word(level))
            if self.lanes > 1:
                with e.loop(level + 1 - unspread_bits) as turn:
                    distance = e.pure("sshl", 1, e.word(level - turn - unspread_bits))
                    self._within_registers(run, e.pure("vlaneid"), distance, partial(self._other_lane, distance))
            for bit in reversed(range(_bits(self.rows))):
                with e.when(e.less(walked_bits + bit - 1, level)):
                    self._within_registers(run, e.pure("vrowid"), 1 << bit, partial(self._other_sublane, 1 << bit))
            highest = e.minimum(level, walked_bits - 1)
            with e.loop(highest + 1) as turn:
                self._between_registers(run, e.pure("sshl", 1, e.word(highest - turn)))

    def _load(self, index: Affine) -> Words:
        return [array.reload(self.e, self.first.at(self.walked, index)) for array in self.arrays]

    def _store(self, index: Affine, swaps: Word, ours: Words, theirs: Words) -> None:
        for array, own, other in zip(self.arrays, ours, theirs):
            array.store(self.e, self.first.at(self.walked, index), [self.e.pure("vsel", swaps, other, own)])

    def _is_set(self, word: Word, bit: Word) -> Word:
        return integer(self.e, "sne", integer(self.e, "sand", word, bit), 0)

    def _swaps(self, run: Word, index: Affine, lower: Words, upper: Words) -> Word:
        """Whether the two elements are out of order. Every other run of this length is sorted downwards."""
        e = self.e
        overtakes = e.pure("vlti", upper[0], lower[0])
        overtakes = e.pure("vsel", e.pure("veqi", upper[0], lower[0]), e.pure("vlti", upper[1], lower[1]), overtakes)
        falls = integer(e, "sor", self._is_set(self.places, run), self._is_set(e.word(index), run))
        return e.pure("vxor", overtakes, falls)

    def _between_registers(self, run: Word, distance: Word) -> None:
        e, pairs = self.e, self.at_once // 2
        with e.loop(self.length // self.at_once) as trip:
            numbers = [e.word(trip * pairs + n) for n in range(pairs)]
            # Adding its high bits to a pair's number moves them up by one, which leaves a zero at `distance`.
            lows = [e.pure("sadd", n, e.pure("sand", n, e.pure("ssub", 0, distance))) for n in numbers]
            ends = [[e.between(x, 0, self.length - 1) for x in (low, e.pure("sadd", low, distance))] for low in lows]
            for (low, high), (lower, upper) in zip(ends, [[*map(self._load, pair)] for pair in ends]):
                swaps = self._swaps(run, low, lower, upper)
                self._store(low, swaps, lower, upper)
                self._store(high, swaps, upper, lower)

    def _within_registers(self, run: Word, ids: Word, distance: Word, other: Callable[[Word], Word]) -> None:
        e, is_upper = self.e, self._is_set(ids, distance)
        with e.loop(self.length // self.at_once) as trip:
            indices = [trip * self.at_once + n for n in range(self.at_once)]
            for index, ours in zip(indices, [*map(self._load, indices)]):
                theirs = [*map(other, ours)]
                self._store(index, e.pure("vxor", self._swaps(run, index, ours, theirs), is_upper), ours, theirs)

    def _other_lane(self, distance: Word, word: Word) -> Word:
        return self.e.pure("vperm", word, self.e.pure("vxor", self.e.pure("vlaneid"), distance))

    def _other_sublane(self, distance: int, word: Word) -> Word:
        e = self.e
        below, above = (e.pure("vrot.row", word, amount) for amount in (distance, SUBLANES - distance))
        return e.pure("vsel", e.pure("vand", e.pure("vrowid"), distance), below, above)
