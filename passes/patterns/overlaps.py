"""Keeps the chosen matches of a block apart, and the graph free of cycles once each is one node."""

from collections.abc import Iterable, Sequence

from xdsl.ir import Block, Operation

from ...dialects import xla
from . import dataflow


def with_views(ops: Iterable[xla.Op]) -> set[xla.Op]:
    """The ops, and the views and broadcasts between them."""
    found = set(ops)
    for op in list(found):
        for operand in op.operands:
            path = []
            while isinstance(step := operand.owner, dataflow.View) and step not in found:
                path.append(step)
                operand = step.operand
            if operand.owner in found:
                found.update(path)
    return found


class Chosen:
    def __init__(self, block: Block) -> None:
        self.places: dict[Operation | Block, int] = {op: place for place, op in enumerate(block.ops)}
        self.names: dict[Operation, str] = {}
        self._groups: dict[Operation, Sequence[xla.Op]] = {}
        self._earliest = list(range(len(self.places)))
        """For each place, where the first of the matches that span it begins."""

    def completed(self, ops: Iterable[xla.Op]) -> list[xla.Op]:
        """In order: those of this block, the views and broadcasts between them, and a rounding of their result."""
        found = with_views(op for op in ops if op in self.places and not isinstance(op, xla.ConstantOp))
        ordered = sorted(found, key=self.places.__getitem__)
        if ordered and len(ordered[-1].results) == 1:
            user = ordered[-1].result.get_user_of_unique_use()
            if isinstance(user, xla.ConvertOp) and dataflow.is_view(user) and user in self.places:
                ordered.append(user)
        return ordered

    def rival(self, ops: Iterable[xla.Op]) -> str | None:
        return next((self.names[op] for op in ops if op in self.names), None)

    def would_cycle(self, ops: Sequence[xla.Op]) -> bool:
        """Whether one of the ops needs another by way of some op outside them."""
        floor = self.places[ops[0]]
        while self._earliest[floor] < floor:  # nothing before such a cut depends on anything after it
            floor = self._earliest[floor]
        inside: set[Operation | Block] = set(ops)
        seen: set[Operation | Block] = set()
        pending = [value.owner for op in ops for value in dataflow.inputs(op) if value.owner not in inside]
        while pending:
            op = pending.pop()
            if op in inside:
                return True
            if op not in seen and self.places.get(op, -1) >= floor and isinstance(op, Operation):
                group = self._groups.get(op, (op,))
                seen.update(group)
                pending += [value.owner for member in group for value in dataflow.inputs(member)]
        return False

    def add(self, name: str, ops: Sequence[xla.Op]) -> None:
        first, last = self.places[ops[0]], self.places[ops[-1]]
        self._earliest[first : last + 1] = [min(place, first) for place in self._earliest[first : last + 1]]
        for op in ops:
            self.names[op], self._groups[op] = name, ops
