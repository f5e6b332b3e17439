"""What a merge costs in overlap: a kernel cannot run beside a collective whose result any part of it needs."""

from functools import cache

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from ...analysis.groups import Group
from ...cost.fusion import FusionCosts
from ...dialects import pods, xla
from ...dialects.nesting import ops_in, values_read
from ..spmd.rewriting import plan_of


class CollectiveWaits:
    """Knows the collectives of a block that each value has to wait for.

    One that follows no matmul, as the gather of a weight, is left out, since it can start as early as it must."""

    def __init__(self, module: ModuleOp, block: Block, costs: FusionCosts) -> None:
        self._module, self._costs, self._cycles = module, costs, cache(self._collective_cycles)
        self._collectives: list[xla.CollectiveOp] = []
        self._awaited: dict[SSAValue, int] = {}
        """A bit for each collective that a value depends on. Only the values that follow a matmul are here."""
        for op in block.ops if any(isinstance(op, xla.CollectiveOp) for op in block.ops) else ():
            if (late := [x for x in values_read(op) if x in self._awaited]) or ops_in(op, xla.ContractionOp):
                bits = self._bits(late)
                if isinstance(op, xla.CollectiveOp):
                    bits |= 1 << len(self._collectives)
                    self._collectives.append(op)
                self._awaited.update(dict.fromkeys(op.results, bits))

    def exposed_by_merging(self, first: Group, second: Group) -> float:
        """Returns the cycles of communication that one of the groups could hide, but not as a kernel with the other."""
        if not self._collectives:
            return 0
        ours, theirs = self._bits([*first.inputs]), self._bits([*second.inputs])
        return max(self._hidden_by(first, theirs & ~ours), self._hidden_by(second, ours & ~theirs))

    def _bits(self, values: list[SSAValue]) -> int:
        bits = 0
        for value in values:
            bits |= self._awaited.get(value, 0)
        return bits

    def _hidden_by(self, group: Group, bits: int) -> float:
        if not (bits and group.matmuls):
            return 0
        sending, working = 0.0, self._costs.floor(group)
        while bits and sending < working:
            sending += self._cycles(latest := bits.bit_length() - 1)
            bits ^= 1 << latest
        return min(sending, working)

    def _collective_cycles(self, number: int) -> float:
        plan = plan_of(self._collectives[number], pods.topology_of(self._module))
        return plan.cycles(self._costs.chip) if plan.is_legal else 0
