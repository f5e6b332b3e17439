"""Scalar code that finds a chip's place in its group, and the chips that it sends to."""

from collections.abc import Sequence

from ....support.affine import Affine
from ...spmd.plan import Axis, Plan
from ..emitter import Emitter, Word, as_affine


def looked_up(e: Emitter, table: Sequence[int], index: Affine) -> Affine:
    """`table[index]`, without memory or branches. A run of consecutive numbers costs two instructions."""
    gaps = [value - place for place, value in enumerate(table)]
    gap: Word = gaps[0]
    for place in range(1, len(table)):
        if gaps[place] != gaps[place - 1]:
            gap = e.fresh("ssel", e.fresh("slt", e.word(index), place), gap, gaps[place])
    return index + as_affine(gap)


class Peers:
    def __init__(self, e: Emitter, plan: Plan) -> None:
        self.e, self.order = e, plan.order
        self.chip = self.number = Affine.of(e.fresh("chipid"))
        if plan.order:
            places = sorted(range(len(plan.order)), key=plan.order.__getitem__)
            self.number = Affine.of(e.fresh("smov", e.word(looked_up(e, places, self.chip))))
        e.ranges[self.number.terms[0][0]] = (0, plan.topology.chips - 1)
        self.digits = {axis: e.divmod(e.divmod(self.number, axis.stride)[0], axis.size)[1] for axis in plan.axes}

    def digit(self, axis: Axis, ahead: Affine | int) -> Affine:
        """Of the chip that far round the axis, at most twice round in either direction."""
        return self.e.divmod(self.digits[axis] + ahead + 2 * axis.size, axis.size)[1]

    def peer(self, moves: dict[Axis, Affine | int]) -> Word:
        number = self.number
        for axis, ahead in moves.items():
            number += (self.digit(axis, ahead) - self.digits[axis]) * axis.stride
        return self.e.word(looked_up(self.e, self.order, number) if self.order else number)
