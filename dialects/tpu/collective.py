"""Collectives as the device runs them: in rounds, between which kernels may run."""

from ...support.shapes import Shape
from ..xla import COMBINERS, chip_lists, require_groups, require_pairs, resized, shape_of
from ..xla.base import Op, Operand, choice, integer, integers, require

COLLECTIVE_KINDS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "collective_permute")


class CollectiveOp(Op, name="tpu.collective", variadic=True):
    """Some rounds of a collective. A round takes in what the last one sent, and starts the next copies.

    The results are the collective's result and, if it needs any, its scratch. An op that does not begin at round 0
    takes them over from the op before, as its further operands. Until the last round, copies are in flight to the
    results and from all three, and the result's content is unspecified.
    """

    operand = Operand(0)
    kind = choice(*COLLECTIVE_KINDS)
    groups = chip_lists()
    """For a permute, its pairs. A chip that is no target keeps what its result held."""
    dim = integer(0)
    combiner = choice(*COMBINERS, default="add")
    direct = integers(())
    """The phases in which each chip sends straight to all the others along an axis, rather than round a ring."""
    rounds = integers()
    """The first round, the end, and how many the collective has."""
    semaphores = integer()
    """The first of those that count its copies."""
    ready = integers()
    """For each set of chips that it sends to, the semaphore on which they say that their buffers are free."""

    @property
    def is_start(self) -> bool:
        return self.rounds[0] == 0

    @property
    def is_done(self) -> bool:
        return self.rounds[1] == self.rounds[2]

    def infer(self) -> list[Shape]:
        (shape, *earlier), results = self.shapes, [shape_of(result) for result in self.results]
        rounds = self.rounds
        require(
            len(rounds) == 3 and 0 <= rounds[0] < rounds[1] <= rounds[2], "needs a range of rounds, and their number"
        )
        require(
            earlier == ([] if self.is_start else results), "needs the earlier rounds' results, unless it is the first"
        )
        (require_pairs if self.kind == "collective_permute" else require_groups)(self.groups)
        if self.kind == "all_gather":
            shape = resized(shape, self.dim, times=len(self.groups[0]))
        elif self.kind in ("reduce_scatter", "all_to_all"):
            part = resized(shape, self.dim, parts=len(self.groups[0]))
            shape = part if self.kind == "reduce_scatter" else shape
        return [shape, *results[1:2]]
