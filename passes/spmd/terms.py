"""Keeps a sum that the program calls `unreduced` as one term on each chip, so that nothing adds them before it asks.

The partitioner still builds each value's total. Beside it this builds the terms, wherever they follow from those of
the operands, and a marked value's total is made from its terms. Whatever nothing uses is dead code in the end.
"""

from collections.abc import Callable, Mapping, Sequence

from xdsl.ir import Operation, SSAValue

from ...dialects import xla
from ...support.sharding import Digits, Split, are_independent, count, digits_of, flat, primes
from .reshard import Part, Resharder

_ADDITIVE = (
    xla.AddOp | xla.SubtractOp | xla.NegateOp | xla.ConcatenateOp | xla.SliceOp | xla.ReshapeOp | xla.TransposeOp
    | xla.BroadcastOp | xla.ToGlobalOp
)  # fmt: skip


def unreduced_along(value: SSAValue) -> Digits:
    return primes(op.unreduced) if isinstance(op := value.owner, xla.ShardOp) else ()


class UnreducedTerms:
    def __init__(self, r: Resharder, totals: Mapping[SSAValue, Part], is_wanted: bool) -> None:
        self.r, self.totals, self.is_wanted, self.known = r, totals, is_wanted, dict[SSAValue, Part]()

    def note(self, value: SSAValue, part: Part) -> None:
        if self.is_wanted and part.partial and part.combiner == "add":
            self.known[value] = part

    def of(self, value: SSAValue, total: Part, digits: Digits) -> Part:
        """The value's terms along these digits. Where it has none, the first chip keeps the total."""
        part = self._in_split(value, total.split) or self._among_zeros(self.totals[value], total, digits)
        if not all(a == b or are_independent(a, b) for a in part.partial for b in digits):
            part = total
        x = self.r.reshard(part._replace(partial=tuple(d for d in part.partial if d not in digits)), part.split).tensor
        if missing := tuple(digit for digit in digits if digit not in part.partial):
            x = self.r.index(missing).eq(0).broadcast(x.dims).select(x, 0)
        return part._replace(tensor=x, partial=digits)

    def follow(self, op: xla.Op, totals: list[Part], build: Callable[[list[Part]], list[Part]]) -> list[Part] | None:
        """Notes the terms of the op's result. Gives the result too, if the op itself asks for terms."""
        if isinstance(op, xla.ShardOp) and (digits := primes(op.unreduced)):
            (total,) = totals
            terms = total._replace(partial=digits) if op.terms == "given" else self.of(op.operand, total, digits)
            return [terms._replace(partial=()) if op.terms == "returned" else terms]
        if isinstance(op, xla.ToLocalOp) and (digits := primes(op.unreduced)):
            self.note(op.result, _built(build, [self.of(op.operand, totals[0], digits)], digits))
        elif isinstance(op, xla.SelectOp) and isinstance(entry := op.operands[1].owner, xla.ToLocalOp):
            terms = self._in_split(entry.result, totals[1].split) if entry.unreduced else None
            return terms and [terms._replace(partial=())]
        elif isinstance(op, xla.AllReduceOp):
            self.note(op.result, totals[0]._replace(partial=_leaving_as_terms(op), combiner=op.combiner))
        elif held := [x for x, total in zip(op.operands, totals) if self._in_split(x, total.split)]:
            digits = self.known[held[0]].partial
            if places := _linear_in(op, op.operands.index(held[0])):
                parts = [self.of(op.operands[n], x, digits) if n in places else x for n, x in enumerate(totals)]
                self.note(op.result, _built(build, parts, digits))
        return None

    def _among_zeros(self, own: Part, total: Part, digits: Digits) -> Part:
        """A value that is split along the digits needs no gathering: each chip's part, in its place, is a term."""
        further = [have[len(want) :] for have, want in zip(own.split, total.split)]
        rows = zip(own.dims, own.split, total.split, further)
        nests = all(have == want + more and size % count(have) == 0 for size, have, want, more in rows)
        if not (nests and flat(further) and set(flat(further)) <= set(digits)):
            return total
        starts = [self.r.index(more) * size for more, size in zip(further, own.tensor.dims)]
        placed = total.tensor.like(0).dynamic_update_slice(own.tensor, starts)
        return total._replace(tensor=placed, partial=flat(further))

    def _in_split(self, value: SSAValue, split: Split) -> Part | None:
        return part if (part := self.known.get(value)) and part.split == split else None


def _built(build: Callable[[list[Part]], list[Part]], operands: list[Part], digits: Digits) -> Part:
    (part,) = build([each._replace(partial=()) for each in operands])
    is_apart = all(are_independent(a, b) for a in digits for b in flat(part.split) + part.partial)
    return part._replace(partial=digits + part.partial if is_apart else ())


def _linear_in(op: Operation, place: int) -> Sequence[int]:
    """The operands that are terms if the one at `place` is, so that the results add up to the true result."""
    if isinstance(op, xla.ConvertOp):
        return [0] * (op.shapes[0].kind == op.shape.kind == "f")
    return [place] if isinstance(op, xla.MultiplyOp) else range(len(op.operands) * isinstance(op, _ADDITIVE))


def _leaving_as_terms(op: xla.AllReduceOp) -> Digits:
    """The digits of a sum that only leaves a manual region. Inside, its terms could meet values that differ by chip."""
    leaves = all(isinstance(use.operation, xla.ToGlobalOp) for use in op.result.uses)
    return primes(digits_of(op.groups) or ()) if leaves else ()
