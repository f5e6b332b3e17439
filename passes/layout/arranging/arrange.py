from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from ....dialects import tpu
from ....dialects.modules import entry_function
from ....dialects.rules import remove_dead_code
from ...remarks import remark
from .arrangements import Arrangement, sizes_of
from .graph import LayoutGraph
from .nodes import Elementwise, LayoutNode
from .rewrite import Rewrite
from .search import ArrangementSearch


@dataclass(frozen=True)
class Arrange(ModulePass):
    """Orders, cuts and joins the dimensions of all values, so that padding and conversions cost the least in all.

    Dots, convolutions, reductions and shifts each have a price for what lies on their lanes and rows. Arguments and
    results may take any order, and loops, branches and collectives pass an arrangement on. Transposes and reshapes
    stay only where two arrangements meet.
    """

    name = "xla-arrange"
    only_orders: bool = False
    """Whether dimensions are never cut or joined, and arguments and results stay as they lie."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        graph = LayoutGraph(function := entry_function(op), tpu.target_of(op))
        rearrange(function, graph, ArrangementSearch(graph, self.only_orders).run())


def rearrange(function: FuncOp, graph: LayoutGraph, choice: Mapping[LayoutNode, Arrangement]) -> None:
    if not (rewrite := Rewrite(graph, choice)).changed:
        return
    for node in graph.nodes:
        if isinstance(node, Elementwise) and node in rewrite.changed:
            old, new = ("x".join(map(str, sizes_of(axes))) for axes in (node.start, choice[node]))
            how = "in another order" if new == old else f"as {new}"
            plain = f"{old} is computed {how}, which fills the registers better"
            remark(node.ops[0], "applied", f"values of {old} are computed {how}", plain=plain)
    rewrite.block(function.body.block)
    rewrite.finish()
    remove_dead_code(function)
    for node in reversed(graph.nodes):
        node.finish()
    remove_dead_code(function)
