"""The dependence graph of a basic block. Every edge points forwards in the block's order."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from itertools import product
from typing import NamedTuple

from ...targets.chip import Chip
from ...targets.instruction import Instruction, Register
from ...targets.isa import Effect
from .accesses import CELL_BYTES, Region, address_of, cells_of, region_of, regions_meet
from .timing import timings

_PACE = 0.75
"""Streams to one unit are spaced by this share of the time that they hold it. The core then gets ahead of the unit,
whose queue bridges the gap between two blocks."""


class Edge(NamedTuple):
    source: int
    latency: int
    """The least number of cycles between the two issues. With 0 they may share a bundle, in their order."""
    kind: str
    """The kind is true, anti, output, memory, control or resource."""


class CarriedEdge(NamedTuple):
    """A dependence from an instruction of a loop to one that runs `distance` iterations later."""

    source: int
    target: int
    latency: int
    distance: int


class _AccessGroup:
    """Accesses with the same registers, holding the same values: they differ only by their constant offsets."""

    def __init__(self) -> None:
        self.loads: list[int] = []
        self.stores: list[int] = []
        self.stored_by: dict[int, int] = {}
        self.loaded_by: dict[int, list[int]] = {}

    def before(self, is_store: bool, cells: range) -> set[int]:
        """The accesses that a new one must follow."""
        found = {self.stored_by[cell] for cell in cells if cell in self.stored_by}
        return found.union(*(self.loaded_by.get(cell, ()) for cell in cells)) if is_store else found

    def add(self, number: int, is_store: bool, cells: range) -> None:
        for cell in cells:
            if is_store:
                self.loaded_by.pop(cell, None)
                self.stored_by[cell] = number
            else:
                self.loaded_by.setdefault(cell, []).append(number)
        (self.stores if is_store else self.loads).append(number)


class DependenceGraph:
    def __init__(self, instructions: list[Instruction], chip: Chip, orders_matmuls: bool = True) -> None:
        """With `orders_matmuls`, a matrix unit takes its work in the order of the program."""
        self.instructions, self.chip, self._orders_matmuls = instructions, chip, orders_matmuls
        both = timings(instructions, chip)
        self.latencies, self.holds = [latency for latency, _ in both], [hold for _, hold in both]
        self.edges: list[list[Edge]] = []
        """The edges that end at each instruction."""
        self._writer: dict[Register, int] = {}
        self._readers: dict[Register, list[int]] = defaultdict(list)
        self._stored = {region_of(i) for i in instructions if i.opcode.is_store}
        self._meets_a_store: dict[Region, bool] = {}
        self._groups: dict[Region, dict[Hashable, _AccessGroup]] = {}
        self._since_sync: list[int] = []
        self._last_sync: int | None = None
        self._last_on_mxu: dict[int, int] = {}
        self._last_on_fifo: dict[int, int] = {}
        for number, instruction in enumerate(instructions):
            if (effect := instruction.opcode.effect) is Effect.FIFO:
                edges = self._through_fifo(number, instruction)
            else:
                edges = self._through_memory(number, instruction) if effect is not Effect.NONE else []
            self.edges.append(edges + self._through_registers(number, instruction))
        if instructions and instructions[-1].opcode.is_branch:
            followed = {edge.source for edges in self.edges for edge in edges}
            self.edges[-1] += [
                Edge(number, 0, "control") for number in range(len(instructions) - 1) if number not in followed
            ]

    def _true_latency(self, source: int, instruction: Instruction, register: Register) -> int:
        opcode, before = instruction.opcode, self.instructions[source].opcode
        if opcode.updates and register == instruction.result and opcode.unit == before.unit:
            # Sums follow each other down the matrix unit, and pushes fill different rows.
            return 0 if before.updates and not opcode.unit else 1
        return self.latencies[source]

    def _overwriting(self, number: int, result: Register) -> Iterator[Edge]:
        for reader in self._readers.pop(result, ()):
            holds = result.file == "m" and self.instructions[reader].opcode.unit == "mxu"
            yield Edge(reader, self.holds[reader] if holds else 0, "anti")
        if (source := self._writer.get(result)) is not None and result not in self.instructions[number].reads:
            yield Edge(source, max(1, self.latencies[source] - self.latencies[number] + 1), "output")

    def _through_registers(self, number: int, instruction: Instruction) -> list[Edge]:
        edges, result = [], instruction.result
        for register in instruction.reads:
            if (source := self._writer.get(register)) is not None:
                edges.append(Edge(source, self._true_latency(source, instruction, register), "true"))
            if register != result:
                self._readers[register].append(number)
        if result:
            if result in self._readers or result in self._writer:
                edges += self._overwriting(number, result)
            self._writer[result] = number
            if instruction.opcode.unit == "mxu" and self._orders_matmuls:
                if (source := self._last_on_mxu.get(result.unit(self.chip))) is not None:
                    edges.append(Edge(source, self.holds[source], "resource"))
                self._last_on_mxu[result.unit(self.chip)] = number
        return edges

    def _through_fifo(self, number: int, instruction: Instruction) -> list[Edge]:
        edges, unit = list[Edge](), instruction.mxu(self.chip)
        if (source := self._last_on_fifo.get(unit)) is not None:
            edges.append(Edge(source, 0, "resource"))
        self._last_on_fifo[unit] = number
        if instruction.opcode.unit:
            if (source := self._last_on_mxu.get(unit)) is not None:
                edges.append(Edge(source, int(_PACE * self.holds[source]), "resource"))
            self._last_on_mxu[unit] = number
        return edges

    def _through_memory(self, number: int, instruction: Instruction) -> list[Edge]:
        opcode = instruction.opcode
        if opcode.is_branch:
            return []
        edges = [] if self._last_sync is None else [Edge(self._last_sync, 1, "memory")]
        if opcode.is_sync:
            edges += [Edge(access, 1, "memory") for access in self._since_sync]
            self._groups, self._since_sync, self._last_sync = {}, [], number
            return edges
        self._since_sync.append(number)
        region, is_store = region_of(instruction), opcode.is_store
        if region not in self._meets_a_store:
            self._meets_a_store[region] = any(regions_meet(region, other) for other in self._stored)
        if not self._meets_a_store[region]:
            return edges
        _, base, index, scale, *_ = address_of(instruction)
        key = base and (base, self._writer.get(base)), index and (index, self._writer.get(index), scale)
        before, cells = list[int](), cells_of(instruction)
        for other, groups in self._groups.items():
            for other_key, group in groups.items() if regions_meet(region, other) else ():
                if other_key == key:
                    before += group.before(is_store, cells)
                else:
                    before += group.loads + group.stores if is_store else group.stores
        if key not in self._groups.setdefault(region, {}):
            self._groups[region][key] = _AccessGroup()
        self._groups[region][key].add(number, is_store, cells)
        return edges + [Edge(source, self._is_store(source), "memory") for source in before]

    def _is_store(self, number: int) -> int:
        return int(self.instructions[number].opcode.is_store)

    def carried(self, pinned: Collection[Register], steps: Mapping[Register, int], furthest: int) -> list[CarriedEdge]:
        """The dependences between iterations, if the block is a loop's body with no synchronising instruction.

        Only the `pinned` registers are shared between iterations. `steps` says by how much some others grow in each.
        """
        return [*self._carried_by_registers(pinned), *self._carried_by_memory(steps, furthest)]

    def _carried_by_registers(self, pinned: Collection[Register]) -> Iterator[CarriedEdge]:
        unwritten = set(pinned)
        for number, instruction in enumerate(self.instructions):
            for register in sorted(unwritten.intersection(instruction.reads)):
                source = self._writer[register]
                yield CarriedEdge(source, number, self._true_latency(source, instruction, register), 1)
            if (result := instruction.result) and result in unwritten:
                unwritten.remove(result)
                yield from (CarriedEdge(e.source, number, e.latency, 1) for e in self._overwriting(number, result))

    def _carried_by_memory(self, steps: Mapping[Register, int], furthest: int) -> Iterator[CarriedEdge]:
        groups = [(region, group) for region, by_key in self._groups.items() for group in by_key.values()]
        for (region, group), (other_region, other) in product(groups, groups):
            if not regions_meet(region, other_region):
                continue
            members = group.loads + group.stores
            _, base, index, scale, *_ = address_of(self.instructions[members[0]])
            step = (steps.get(base, 0) if base else 0) + (steps.get(index, 0) * scale if index else 0)
            cells, misaligned = divmod(step, CELL_BYTES[region[0] or ""])
            if group is other and not (misaligned or base in self._writer or index in self._writer):
                yield from self._carried_within(members, cells, furthest if cells else 1)
            else:
                pairs = (*product(group.loads, other.stores), *product(group.stores, other.loads + other.stores))
                yield from (CarriedEdge(source, target, self._is_store(source), 1) for source, target in pairs)

    def _carried_within(self, members: list[int], step: int, furthest: int) -> Iterator[CarriedEdge]:
        """Yields the carried dependences among accesses that all advance by `step` cells in each iteration."""
        touching: dict[int, list[int]] = defaultdict(list)
        for number in members:
            for cell in cells_of(self.instructions[number]):
                touching[cell].append(number)
        for distance in range(1, furthest + 1):
            shift = distance * step
            pairs = {
                pair
                for cell in touching
                if cell + shift in touching
                for pair in product(touching[cell + shift], touching[cell])
            }
            for source, target in sorted(pairs):
                if self._is_store(source) or self._is_store(target):
                    yield CarriedEdge(source, target, self._is_store(source), distance)

    def earliest(self) -> list[int]:
        """The first cycle at which each instruction could issue, with unlimited slots."""
        cycles: list[int] = []
        for edges in self.edges:
            cycles.append(max((cycles[edge.source] + edge.latency for edge in edges), default=0))
        return cycles

    def heights(self) -> list[int]:
        """The cycles from each instruction's issue until the block's last result, along the longest path."""
        heights = list(self.latencies)
        for number in reversed(range(len(heights))):
            for source, latency, _ in self.edges[number]:
                if heights[number] + latency > heights[source]:
                    heights[source] = heights[number] + latency
        return heights
