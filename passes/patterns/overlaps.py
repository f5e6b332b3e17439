"""Chooses among the matches of a block, so that none overlap and the graph has no cycle once each is one kernel."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xdsl.ir import Block, Operation

from ...analysis.marks import mark_of
from ...cost import fusion as cost
from ...dialects import tpu, xla
from ...dialects.nesting import values_read
from ..remarks import remark
from . import dataflow


class Found(NamedTuple):
    pattern: str
    ops: Sequence[xla.Op]
    confidence: float


class MatchChoice:
    def __init__(self, block: Block, target: tpu.Target) -> None:
        self.target = target
        self.places: dict[object, int] = {op: place for place, op in enumerate(block.ops)}
        self.owners: dict[object, Found] = {}
        self._earliest = list(range(len(self.places)))
        """The place where the first of the chosen matches that span each place begins."""
        if (loop := block.parent_op()) and (mark := mark_of(loop)):
            self.owners = dict.fromkeys(block.ops, Found(mark.rpartition(".")[0], (), 1))

    def winners(self, found: Iterable[Found]) -> list[Found]:
        """Gives the chosen matches in program order. A remark says why each of the others lost."""
        whole, partial = _split_off_parts(each._replace(ops=self._completed(each.ops)) for each in found)
        chosen = []
        for each, saving in self._ranked(whole):
            if refusal := self._refusal(each, saving):
                remark(each.ops[-1], "missed", f"{each.pattern} {refusal}", plain=None if self._rival(each) else "")
            else:
                chosen.append(self._take(each))
        ranked = self._ranked(each for each in partial if not self._rival(each))
        chosen += [self._take(each) for each, saving in ranked if not self._refusal(each, saving)]
        return sorted(chosen, key=lambda each: self.places[each.ops[-1]])

    def _completed(self, ops: Iterable[xla.Op]) -> list[xla.Op]:
        """The ops in order, with the views between them and a rounding of their result, and without constants."""
        found = dataflow.with_views(op for op in ops if op in self.places and not isinstance(op, xla.ConstantOp))
        ordered = sorted(found, key=self.places.__getitem__)
        user = ordered[-1].result.get_user_of_unique_use() if ordered and len(ordered[-1].results) == 1 else None
        if isinstance(user, xla.ConvertOp) and dataflow.is_view(user) and user in self.places:
            ordered.append(user)
        return ordered

    def _ranked(self, found: Iterable[Found]) -> list[tuple[Found, float]]:
        """Gives each match with the cycles that it saves, the best first."""
        priced = [(each, _saving(each.ops, self.target)) for each in found]
        return sorted(priced, key=lambda pair: (-round(pair[1], 3), -pair[0].confidence, self.places[pair[0].ops[-1]]))

    def _rival(self, found: Found) -> Found | None:
        return next((self.owners[op] for op in found.ops if op in self.owners), None)

    def _refusal(self, found: Found, saving: float) -> str | None:
        if rival := self._rival(found):
            return f"overlaps {rival.pattern}, which is preferred"
        if saving < 0:
            return "would be slower as one kernel"
        return "would make a cycle: an op outside it lies between two of its ops" if self._cycles(found.ops) else None

    def _cycles(self, ops: Sequence[xla.Op]) -> bool:
        """Whether one of the ops needs another by way of some op outside them."""
        floor = self.places[ops[0]]
        while self._earliest[floor] < floor:  # nothing before such a cut depends on anything after it
            floor = self._earliest[floor]
        inside, seen = set(ops), set[Operation]()
        pending = [op for op in _producers(ops) if op not in inside]
        while pending:
            if (op := pending.pop()) in inside:
                return True
            if op not in seen and self.places.get(op, -1) >= floor:
                seen.update(kernel := self.owners[op].ops if op in self.owners else [op])
                pending += _producers(kernel)
        return False

    def _take(self, found: Found) -> Found:
        first, last = self.places[found.ops[0]], self.places[found.ops[-1]]
        self._earliest[first : last + 1] = [min(place, first) for place in self._earliest[first : last + 1]]
        self.owners |= dict.fromkeys(found.ops, found)
        return found


def _producers(ops: Iterable[Operation]) -> list[Operation]:
    return [x.owner for op in ops for x in values_read(op) if isinstance(x.owner, Operation)]


def _saving(ops: Sequence[xla.Op], target: tpu.Target) -> float:
    """Returns the cycles that a match saves. A loop never costs more in one kernel, so only other ops are priced."""
    straight = [op for op in ops if not isinstance(op, xla.ControlFlowOp)]
    return cost.saving(straight, target) if len(straight) > 1 else 0


def _split_off_parts(found: Iterable[Found]) -> tuple[list[Found], list[Found]]:
    """Sets apart the matches that lie within another of the same pattern, as a norm lies within one with a gain."""
    holders: dict[tuple[str, xla.Op], list[set[xla.Op]]] = defaultdict(list)
    whole, partial = [], []
    for each in sorted((each for each in found if each.ops), key=lambda each: -len(each.ops)):
        ops = set(each.ops)
        if any(other >= ops for other in holders[each.pattern, each.ops[0]]):
            partial.append(each)
        else:
            whole.append(each)
            for op in ops:
                holders[each.pattern, op].append(ops)
    return whole, partial
