from collections import Counter
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ...analysis.groups import Dataflow, Group
from ...analysis.legality import HEAVY, is_splat
from ...analysis.marks import matches_in, unmark
from ...analysis.program import graph_blocks
from ...cost.fusion import FusionCosts
from ...dialects import tpu, xla
from ...dialects.modules import entry_function
from ...dialects.rules import remove_dead_code
from .. import remarks
from .outline import make_fusion
from .search import Search
from .waits import CollectiveWaits
from .xla_kinds import kernels_of_dump, starts_alone, vmem_of_xla


@dataclass(frozen=True)
class Fuse(ModulePass):
    """Puts every op that needs a kernel into a fusion, and merges fusions in the order of the time that it saves.

    The matches of patterns go first. A producer joins its consumer, as a further result if others need it too, or is
    computed again in each consumer. Kernels that read the same array, and small ones of one shape, merge as well.
    `--remarks` gives the reason for each value that still passes through memory.
    """

    name = "xla-fuse"
    producers: bool = True
    """Whether producers join their consumers. If not, each op gets a fusion of its own."""
    as_xla: bool = False
    """Whether to make only the kinds of fusion that XLA makes, each within the chip's scoped limit of VMEM."""
    sparsity: bool = True
    """Whether attention is priced without the blocks that `xla-find-sparsity` will have it skip."""
    fast_math: bool = False
    """Whether that pass will run with `fast_math`."""
    overlap: bool = True
    """Whether collectives will run beside kernels. A matmul then stays apart from a sibling that waits for one."""

    def _joins_others(self, op: Operation) -> bool:
        return self.producers and not (self.as_xla and starts_alone(op))

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        function, target = entry_function(op), tpu.target_of(op)
        if self.as_xla:
            costs = FusionCosts(target, partial(vmem_of_xla, target=target))
        else:
            costs = FusionCosts(target, sparsity=self.sparsity, fast_math=self.fast_math)
        remove_dead_code(function)
        taken = Counter(inner.label for inner in function.walk() if isinstance(inner, xla.FusionOp))
        # Inner blocks first: they copy splats from outside, which may then need no buffer.
        for block in reversed(list(graph_blocks(function))):
            _fill_each_carry(block)
            matches = [*matches_in(block), *kernels_of_dump(block)]
            waits = CollectiveWaits(op, block, costs) if self.overlap and not self.as_xla else None
            search = Search(flow := Dataflow(block, self._joins_others), costs, self.as_xla, waits)
            if self.producers:
                for pattern, ops in matches:
                    search.fuse_match(pattern, ops)
                search.fuse_all()
            labels = {group: _label(group, taken) for group in flow.groups()}
            if self.producers and remarks.wanted():
                search.explain(labels)
            limits = {group: costs.attainable_vmem_bytes(group) for group in labels}
            for group, fusion in _rewrite(block, flow, labels).items():
                if limits[group]:
                    fusion.properties["vmem_bytes"] = xla.FieldAttr(limits[group])
        remove_dead_code(function)


def _fill_each_carry(block: Block) -> None:
    """Gives each carried splat its own buffer, as loops change carries in place and filling beats copying."""
    for loop in (op for op in list(block.ops) if isinstance(op, xla.WhileOp)):
        for place, start in enumerate(loop.operands):
            if is_splat(start.owner) and start.owner.shape.size > 1 and not start.has_one_use():
                block.insert_op_before(own := start.owner.clone(), loop)
                loop.operands[place] = own.result


def _rewrite(block: Block, flow: Dataflow, labels: dict[Group, str]) -> dict[Group, xla.FusionOp]:
    originals = list(block.ops)
    for group in flow.groups():
        for op in group.ops:
            unmark(op)
    ordered: list[Operation] = []
    fusions: dict[Group, xla.FusionOp] = {}
    for node in flow.in_order():
        if isinstance(node, Group):
            views: dict[SSAValue, xla.Op] = {op.result: op.clone() for op in node.views}
            fusions[node] = fusion = make_fusion(node.kernel_ops, node.outputs, labels[node])
            fusion.operands = [views[value].result if value in views else value for value in fusion.operands]
            ordered += [*views.values(), fusion]
        else:
            ordered += node.ops
    # Only now, as a group may copy an op whose result another one makes.
    for group, fusion in fusions.items():
        for old, new in zip(group.outputs, fusion.results):
            old.replace_all_uses_with(new)
    kept, end = set(ordered), originals[-1]
    for op in reversed(originals):
        op.detach()
        if op not in kept:
            op.erase()
    block.add_ops([*(op for op in ordered if op is not end), end])
    return fusions


def _label(group: Group, taken: Counter[str]) -> str:
    """Names a fusion after its pattern, or after the op that does the most work."""
    heavy = sorted((op for op in group.ops if isinstance(op, HEAVY)), key=lambda op: isinstance(op, xla.ContractionOp))
    stem = group.pattern or (heavy or group.ops)[-1].name.removeprefix("xla.")
    while True:
        label = f"{stem}_{taken[stem]}"
        taken[stem] += 1
        if label not in taken:
            return label
