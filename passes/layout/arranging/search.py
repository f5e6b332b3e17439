"""Improves the arrangements of a graph's nodes, one proposal at a time.

A proposal starts at a costly conversion, or at a node that wastes time on padding or shifts. It spreads along the
edges for as far as it would leave a conversion behind. A minimum cut then picks the nodes that take it, which puts the
remaining conversions where they are cheapest.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from functools import cache
from itertools import product

from xdsl.ir import Block

from ....cost import rates
from ....cost.layouts import copying
from ....dialects import xla
from ....support.graphs import best_subset
from .arrangements import Arrangement, Axis, sizes_of, squeezed
from .boundaries import End
from .conversions import conversion
from .graph import LayoutEdge, LayoutGraph
from .nodes import LayoutNode
from .spreading import Spread

Choice = dict[LayoutNode, Arrangement]
_WINDOWED = (xla.ConvolutionOp, xla.WindowProductOp)
_ROUNDS = 2
_MOST_VISITS, _NEARBY = 8, 16
"""A node that has seen this many proposals joins only those that start nearby. So the work stays linear."""
_MOST_FAILURES = 2
"""Layers repeat, so a proposal that has failed this often for ops of one kind and shape is not tried again."""
_MOST_VARIANTS = 5
_DOUBT = 0.03
"""A node is charged this share more in another arrangement than its author's, as the prices are rough."""


class ArrangementSearch:
    def __init__(self, graph: LayoutGraph, only_orders: bool = False) -> None:
        self.graph, self.target, self.only_orders = graph, graph.target, only_orders
        self.choice: Choice = {node: node.start for node in (graph.fixed, *graph.nodes)}
        self.choice |= {node: node.in_whole_tiles(node.start) for node in graph.nodes if only_orders}
        self.worthwhile = rates.launch(graph.target.chip) / 2
        self.tried: dict[LayoutNode, set[Arrangement]] = defaultdict(set)
        self.spreads, self._wanted = cache(Spread), cache(self._wanted_by)
        self.visits, self.failures = Counter[LayoutNode](), Counter[Hashable]()
        self.node_cycles, self.edge_cycles = cache(self._node_cycles), cache(self._edge_cycles)

    def run(self) -> Choice:
        for _ in range(_ROUNDS):
            self.tried.clear()
            self.visits.clear()
            seeds = sorted(self._seeds(), key=lambda seed: -seed[0])
            if not any([self._try(node, arrangement) for _, node, arrangement in seeds]):
                break
        return self.choice

    def _allows(self, node: LayoutNode, arrangement: Arrangement) -> bool:
        if not self.only_orders:
            return True
        is_an_order = set(squeezed(arrangement)) <= set(node.start)
        return is_an_order and not isinstance(node, End) and node.in_whole_tiles(arrangement) == arrangement

    def _node_cycles(self, node: LayoutNode, arrangement: Arrangement) -> float:
        cycles = node.runs * node.cycles(arrangement)
        return cycles if arrangement == node.start else cycles * (1 + _DOUBT) + len(node.ops)

    def _wanted_by(self, edge: LayoutEdge, consuming: Arrangement) -> list[tuple[Arrangement, float]]:
        """Lists the arrangements in which the edge's value would serve, each with what it then costs to spread."""
        wanted = edge.consumer.wants(consuming, edge.use)
        if edge.spread is None:
            return [(flat, 0) for flat in wanted]
        return [(x.wants, x.cycles(self.target)) for x in (self.spreads(edge.spread, flat) for flat in wanted)]

    def _edge_cycles(self, edge: LayoutEdge, producing: Arrangement, consuming: Arrangement) -> float:
        shape, chip = xla.shape_of(edge.value), self.target.chip
        given, prices = edge.producer.gives(producing, edge.value), list[float]()
        at_a_matmul = isinstance(edge.use.operation, xla.ProductOp) or isinstance(edge.value.owner, _WINDOWED)
        is_a_copy = edge.copies or (self.only_orders and not (at_a_matmul or edge.spread))
        for wanted, spreading in self._wanted(edge, consuming):
            cycles = conversion(given, wanted, shape.dtype, self.target).cycles
            if is_a_copy and (cycles or sizes_of(given) != sizes_of(wanted)):
                cycles += copying(shape.with_dims(sizes_of(given)), shape.with_dims(sizes_of(wanted)), chip)
            prices.append(cycles + spreading)
        return min(prices) * self.graph.runs[_block_of(edge)]

    def _price(self, edge: LayoutEdge, proposal: Mapping[LayoutNode, Arrangement]) -> float:
        first, second, choice = edge.producer, edge.consumer, self.choice
        return self.edge_cycles(edge, proposal.get(first) or choice[first], proposal.get(second) or choice[second])

    def _across(self, edge: LayoutEdge, source: LayoutNode, arrangement: Arrangement) -> Arrangement | None:
        """Returns the arrangement with which the node at the other end of the edge would spare the conversion."""
        if source is edge.consumer:
            wanted = self._wanted(edge, arrangement)[0][0]
            return edge.producer.to_give(self.choice[edge.producer], edge.value, wanted)
        given = source.gives(arrangement, edge.value)
        return None if edge.spread else edge.consumer.to_take(self.choice[edge.consumer], edge.use, given)

    def _seeds(self) -> Iterator[tuple[float, LayoutNode, Arrangement]]:
        """Yields the starts of proposals, each with the cycles that it would save on the spot."""
        for node in self.graph.nodes:
            now = self.choice[node]
            for edge in self.graph.edges[node]:
                if (cycles := self._price(edge, {})) > self.worthwhile:
                    other = edge.other_end(node)
                    if (found := self._across(edge, other, self.choice[other])) and self._allows(node, found):
                        yield cycles, node, found
            if node.is_wasteful(now) and self.node_cycles(node, now) > self.worthwhile:
                yield from ((self._own_saving(node, found), node, found) for found in self._variants(node))

    def _variants(self, node: LayoutNode) -> list[Arrangement]:
        """Lists the best arrangement for each choice of lanes. Keeping the lanes converts least, and so comes first."""
        now, best = self.choice[node], dict[Axis, Arrangement]()
        for found in sorted(dict.fromkeys(node.variants(now)), key=lambda found: self.node_cycles(node, found)):
            if self._allows(node, found) and self._own_saving(node, found) > self.worthwhile:
                best.setdefault(found[-1], found)
        return sorted(best.values(), key=lambda found: found[-1] != now[-1])[:_MOST_VARIANTS]

    def spread(self, seed: LayoutNode, arrangement: Arrangement) -> Choice:
        proposal, queue = {seed: arrangement}, [seed]
        for node in queue:
            self.tried[node].add(proposal[node])
            self.visits[node] += 1
            for edge in self.graph.edges[node]:
                other = edge.other_end(node)
                if other in proposal or (self.visits[other] >= _MOST_VISITS and len(queue) > _NEARBY):
                    continue
                if (found := self._across(edge, node, proposal[node])) and self._helps(edge, proposal, other, found):
                    proposal[other] = found
                    queue.append(other)
        return proposal

    def _helps(self, edge: LayoutEdge, proposal: Choice, node: LayoutNode, arrangement: Arrangement) -> bool:
        """Whether a node that follows the proposal spares a conversion, or gains by itself."""
        if not self._allows(node, arrangement):
            return False
        both = {x: proposal.get(x, arrangement) for x in (edge.producer, edge.consumer)}
        saved = self._price(edge, proposal) - self._price(edge, both)
        gains = self.node_cycles(node, arrangement) < self.node_cycles(node, self.choice[node])
        return saved > 0 or (saved == 0 and gains)

    def _try(self, seed: LayoutNode, arrangement: Arrangement) -> bool:
        now, kind = self.choice[seed], (seed.ops[0].name, len(seed.ops), self.choice[seed], arrangement)
        if arrangement == now or arrangement in self.tried[seed] or self.failures[kind] >= _MOST_FAILURES:
            return False
        proposal = self.spread(seed, arrangement)
        takers = self._takers(proposal)
        taken = {node: found for node, found in proposal.items() if node in takers}
        if is_better := self._saving(taken) > self.worthwhile:
            self.choice.update(taken)
        self.failures[kind] += not is_better
        return is_better

    def _edges_at(self, proposal: Choice) -> dict[LayoutEdge, None]:
        return {edge: None for node in proposal for edge in self.graph.edges[node]}

    def _own_saving(self, node: LayoutNode, arrangement: Arrangement) -> float:
        return self.node_cycles(node, self.choice[node]) - self.node_cycles(node, arrangement)

    def _saving(self, proposal: Choice) -> float:
        on_edges = sum(self._price(edge, {}) - self._price(edge, proposal) for edge in self._edges_at(proposal))
        return on_edges + sum(map(self._own_saving, proposal, proposal.values()))

    def _takers(self, proposal: Choice) -> set[LayoutNode]:
        gains = {node: self._own_saving(node, found) for node, found in proposal.items()}
        links: dict[tuple[LayoutNode, LayoutNode], int] = defaultdict(int)
        for edge in self._edges_at(proposal):
            first, second = ends = edge.producer, edge.consumer
            ways = product(*((self.choice[node], proposal.get(node) or self.choice[node]) for node in ends))
            neither, only_second, only_first, both = (self.edge_cycles(edge, *way) for way in ways)
            if first in gains:
                gains[first] += neither - only_first
            if second in gains:
                gains[second] += only_first - both
            if first in gains and second in gains:
                links[second, first] += max(round(only_second + only_first - neither - both), 0)
        return best_subset({node: round(gain) for node, gain in gains.items()}, links)


def _block_of(edge: LayoutEdge) -> Block | None:
    """Returns the block in which the edge's conversion stands, which is where the value is made."""
    maker = edge.value.owner
    return maker if isinstance(maker, Block) else maker.parent
