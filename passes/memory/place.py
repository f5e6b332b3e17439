from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...analysis.aliasing import Buffer, Liveness, described, overwritable
from ...analysis.program import is_view
from ...cost import rates
from ...cost.launches import KernelPlans
from ...dialects import tpu, xla
from ...dialects.modules import entry_function
from ..remarks import remark, wanted
from .chains import Chain, Chains
from .hbm import HbmPlan
from .kernels import specialise_kernels
from .occupancy import Occupancy
from .on_chip import Uses, VmemPlan, bytes_in_vmem, can_be_on_chip, launch_uses
from .policy import policy_named
from .xla_sharing import xla_overwrites


@dataclass(frozen=True)
class PlaceOnChip(ModulePass):
    """Keeps temporaries in VMEM or CMEM between kernels, where they fit and it pays. Needs `tpu-insert-copies`.

    Each core has a VMEM of its own, so a program that uses several cores keeps them in CMEM only.
    """

    name = "tpu-place-on-chip"
    policy: str = "balanced"
    """How much time to trade for space in HBM: speed, balanced or memory."""
    as_xla: bool = False
    """Whether arrays stay out of the VMEM that XLA sets aside for kernels."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        placement = OnChipPlacement(op, Liveness(entry_function(op)), KernelPlans(op), self.policy, self.as_xla)
        if wanted():
            placement.explain()
        placement.vmem.commit()
        for buffer, offset in placement.in_cmem.items():
            buffer.place("cmem", offset)
        specialise_kernels(op)


class OnChipPlacement:
    """Chooses the places, and changes no IR."""

    def __init__(self, module: ModuleOp, liveness: Liveness, costs: KernelPlans, policy: str, as_xla: bool) -> None:
        self.liveness, self.costs, self.uses = liveness, costs, launch_uses(liveness)
        self.price = rates.hbm(costs.target.chip, policy_named(policy).transfers_per_byte)
        self.as_xla, self.vmem = as_xla, VmemPlan(liveness, costs, as_xla)
        self.in_vmem: dict[Buffer, tuple[int, int]] = {}
        """Each buffer's depth below the top of VMEM, and its entry in the plan's occupancy."""
        self.in_cmem: dict[Buffer, int] = {}
        self.candidates = sorted(
            filter(self._can_move, liveness.buffers), key=lambda b: self._density([b]), reverse=True
        )
        self.sizes = {buffer: bytes_in_vmem(buffer.values[0]) for buffer in self.candidates}
        if costs.target.cores == 1:
            self._fill_vmem(module)
        if costs.target.chip.cmem_bytes:
            self._fill_cmem()

    @property
    def on_chip(self) -> set[Buffer]:
        return {*self.in_vmem, *self.in_cmem}

    def _can_move(self, buffer: Buffer) -> bool:
        if buffer.role != "temporary" or buffer.space or not all(map(can_be_on_chip, buffer.values)):
            return False
        owners = [value.owner for value in buffer.values if isinstance(value.owner, Operation)]
        users = [use.operation for value in buffer.values for use in value.uses]
        known = all(isinstance(op, _REACH_THE_CHIP) or is_view(op) for op in (*owners, *users))
        return known and len({xla.shape_of(value).bits for value in buffer.values}) == 1

    def _uses(self, buffers: Iterable[Buffer]) -> Uses:
        return [use for buffer in buffers for use in self.uses[buffer]]

    def _traffic(self, buffers: Iterable[Buffer]) -> int:
        return sum(self.costs.repetitions(op) * self.costs.of(op).traffic(place) for op, place in self._uses(buffers))

    def _density(self, chain: Chain) -> tuple[bool, float]:
        """Ranks a chain by the traffic saved for the space and time taken. Chains that still need DMA come last."""
        in_place = not any(self.costs.of(op).needs_dma(place) for op, place in self._uses(chain))
        return in_place, self._traffic(chain) / chain[0].bytes / (chain[-1].end - chain[0].start)

    def _pays(self, chain: Chain, space: str) -> bool:
        return self.vmem.gain(self._uses(chain), space) + self.price * chain[0].bytes * len(chain) >= 0

    def _fill_vmem(self, module: ModuleOp) -> None:
        """Fills VMEM. If something is left out, it tries again with outputs that overwrite their inputs."""
        candidates, pairs = set(self.candidates), overwritable(self.liveness, self.costs.kernels, in_vmem=True)
        pairs = [pair for pair in pairs if candidates.issuperset(pair)]
        pairs = [pair for pair in pairs if not self.as_xla or xla_overwrites(*pair, self.costs.kernels)]
        self._fill([[buffer] for buffer in self.candidates], pairs)
        if pairs and len(self.in_vmem) < len(self.candidates):
            first = self._traffic(self.in_vmem), self.vmem, self.in_vmem
            self.vmem, self.in_vmem = VmemPlan(self.liveness, self.costs, self.as_xla), {}
            chains = Chains(self.candidates)
            for old, new in pairs:
                chains.join(old, new)
            self._fill(sorted(chains.distinct(), key=self._density, reverse=True), pairs)
            if self._traffic(self.in_vmem) <= first[0]:
                _, self.vmem, self.in_vmem = first

    def _fill(self, chains: list[Chain], pairs: list[tuple[Buffer, Buffer]]) -> None:
        """Chooses by density but places by size, which leaves fewer gaps. The others then try for the gaps."""
        plan = self.vmem
        load, chosen = np.zeros_like(plan.ceilings), list[Chain]()
        for chain in chains:
            during, size, uses = slice(chain[0].start, chain[-1].end), self.sizes[chain[0]], self._uses(chain)
            if size <= plan.capacity and self._pays(chain, "vmem"):
                plan.move(uses, "vmem")
                if (load[during] + size <= plan.ceilings[during]).all():
                    load[during] += size
                    chosen.append(chain)
                else:
                    plan.move(uses, "hbm")
        for chain in chosen:
            plan.move(self._uses(chain), "hbm")
        for chain in sorted(chosen, key=lambda chain: -self.sizes[chain[0]]):
            self._try_vmem(chain, [])
        partners = defaultdict(list)
        for old, new in pairs:
            partners[old].append(new)
            partners[new].append(old)
        for buffer in self.candidates:
            if buffer not in self.in_vmem and self.sizes[buffer] <= plan.capacity and self._pays([buffer], "vmem"):
                self._try_vmem([buffer], partners[buffer])

    def _try_vmem(self, chain: Chain, partners: list[Buffer]) -> None:
        """Places a chain in VMEM if it can. `partners` are the buffers that it may overwrite or be overwritten by."""
        plan, start, end, size = self.vmem, chain[0].start, chain[-1].end, self.sizes[chain[0]]
        plan.move(self._uses(chain), "vmem")
        shared = (
            depth
            for depth, entry in (self.in_vmem[partner] for partner in partners if partner in self.in_vmem)
            if depth + size <= plan.ceiling(start, end) and plan.occupancy.is_free(start, end, depth, size, entry)
        )
        if (depth := next(shared, None)) is None and (depth := plan.find(start, end, size)) is None:
            plan.move(self._uses(chain), "hbm")
            return
        for buffer in chain:
            self.in_vmem[buffer] = depth, plan.add(buffer.values, buffer.start, buffer.end, depth)

    def _fill_cmem(self) -> None:
        capacity, occupancy = self.costs.target.chip.cmem_bytes, Occupancy()
        for buffer in self.liveness.buffers:
            if buffer.space == "cmem":
                occupancy.add(buffer.start, buffer.end, buffer.offset, buffer.bytes)
        for buffer in self.candidates:
            if buffer in self.in_vmem or not self._pays([buffer], "cmem"):
                continue
            if (offset := occupancy.lowest(buffer.start, buffer.end, buffer.bytes, capacity)) is not None:
                occupancy.add(buffer.start, buffer.end, offset, buffer.bytes)
                self.vmem.move(self.uses[buffer], "cmem")
                self.in_cmem[buffer] = offset

    def explain(self) -> None:
        target = self.costs.target
        spaces = ["vmem"] * (target.cores == 1) + ["cmem"] * bool(target.chip.cmem_bytes)
        for buffer in self.candidates if spaces else ():
            alike = [result for result in buffer.maker.results if described(result) == str(buffer)]
            first = buffer.values[0]
            what = f"{buffer} (result {buffer.maker.results.index(first)})" if alike[1:] and first in alike else buffer
            if buffer in self.in_vmem or buffer in self.in_cmem:
                where = "VMEM" if buffer in self.in_vmem else "CMEM"
                plain = f"its result {what} stays on the chip, in {where}"
                remark(buffer.maker, "applied", f"{what} stays in {where}", plain=plain)
            else:
                pays = any(self._pays([buffer], space) for space in spaces)
                reason = "there is no room on the chip" if pays else "its kernels would be slower with it on the chip"
                message = f"{what} goes through HBM: {reason}"
                remark(buffer.maker, "missed", message, plain=f"its result {message}")


class Planner(NamedTuple):
    """Foresees what `tpu-place-on-chip` and `tpu-assign-buffers{reuse}` will make of the module as it stands."""

    module: ModuleOp
    costs: KernelPlans
    policy: str
    as_xla: bool

    def plan(self) -> tuple[HbmPlan, int]:
        """Gives the plan, and the bytes of HBM that it needs."""
        liveness = Liveness(entry_function(self.module))
        on_chip = OnChipPlacement(self.module, liveness, self.costs, self.policy, self.as_xla).on_chip
        plan = HbmPlan(liveness, self.costs.kernels, True, on_chip, as_xla=self.as_xla)
        return plan, plan.pack()


_REACH_THE_CHIP = (tpu.LaunchOp, xla.CopyOp, xla.ControlFlowOp, xla.YieldOp)
