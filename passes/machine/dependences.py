"""The dependence graph of a basic block. Every edge points forwards in the block's order."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from ...targets.chip import Chip
from ...targets.instruction import Instruction, Register
from .accesses import CELL_BYTES, Region, address_of, cells_of, region_of, regions_meet
from .timing import timings

_PACE = 0.75
"""Streams to one unit are spaced by this share of the time that they hold it. The core then gets ahead of the unit,
whose queue bridges the gap between two blocks."""


Edge = tuple[int, int, str]
"""A source, the least number of cycles between the two issues, and a kind: true, anti, output, memory, control or
resource. With a latency of 0 the two may share a bundle, in their order."""
_CELLS_PER_LINE = 8


class CarriedEdge(NamedTuple):
    """A dependence from an instruction of a loop to one that runs `distance` iterations later."""

    source: int
    target: int
    latency: int
    distance: int


class _AccessGroup:
    """Accesses to one region with the same registers, holding the same values: they differ only by their offsets."""

    def __init__(self, region: Region, lines: dict[int, list[tuple[int, int, bool]]]) -> None:
        self.region, self.loads, self.stores = region, list[int](), list[int]()
        self.lines = lines
        """Lists for each line of cells the accesses with these registers: number, mask of cells, and if it stores."""
        self.rivals: list[_AccessGroup] = []
        """The groups with other registers that may reach the same memory."""


@cache
def _footprint(first: int, step: int, count: int) -> list[tuple[int, int]]:
    """Returns the lines that some cells lie in, each with a mask of them."""
    masks: dict[int, int] = defaultdict(int)
    for cell in range(first, first + step * count, step):
        masks[cell // _CELLS_PER_LINE] |= 1 << cell % _CELLS_PER_LINE
    return list(masks.items())


class DependenceGraph:
    def __init__(self, instructions: list[Instruction], chip: Chip, orders_matmuls: bool = True) -> None:
        """With `orders_matmuls`, a matrix unit takes its work in the order of the program."""
        self.instructions, self.chip, self._orders_matmuls = instructions, chip, orders_matmuls
        both = timings(instructions, chip)
        self.latencies, self.holds = [latency for latency, _ in both], [hold for _, hold in both]
        self.edges: list[list[Edge]] = []
        """The edges that end at each instruction."""
        self.readers: dict[Register, list[int]] = {}
        """The instructions that read each register's last value."""
        self.rewrites: list[int] = []
        """The instructions that write a register which the block has used before."""
        self._writer: dict[Any, int] = {}
        self._stored = {region_of(i) for i in instructions if i.opcode.is_store}
        self._groups: dict[Hashable, _AccessGroup | None] = {}
        """Accesses that no store can meet have no group."""
        self._lines: dict[Hashable, Any] = defaultdict(dict)
        self._last_sync: int | None = None
        self._last_on_mxu: dict[int, int] = {}
        self._last_on_fifo: dict[int, int] = {}
        self._connect()
        if instructions and instructions[-1].opcode.is_branch:
            followed = {edge[0] for edges in self.edges for edge in edges}
            self.edges[-1] += [(n, 0, "control") for n in range(len(instructions) - 1) if n not in followed]

    def _connect(self) -> None:
        writer, readers, latencies, all_edges = self._writer, self.readers, self.latencies, self.edges
        for number, instruction in enumerate(self.instructions):
            opcode, result = instruction.opcode, instruction.result
            if opcode.is_pure:
                edges = self._through_mxu(number, instruction) if opcode.unit == "mxu" else []
            elif opcode.is_fifo:
                edges = self._through_fifo(number, instruction)
            else:
                edges = self._through_memory(number, instruction)
            for register in instruction.reads:
                if register is result:
                    if (source := writer.get(register)) is not None:
                        edges.append((source, self._true_latency(source, instruction, result), "true"))
                    continue
                if register in writer:
                    edges.append((source := writer[register], latencies[source], "true"))
                if register in readers:
                    readers[register].append(number)
                else:
                    readers[register] = [number]
            if result:
                if result in writer or result in readers or result in instruction.reads:
                    edges += self._overwriting(number, result)
                    self.rewrites.append(number)
                    readers.pop(result, None)
                writer[result] = number
            all_edges.append(edges)

    def _true_latency(self, source: int, instruction: Instruction, register: Register | None) -> int:
        opcode, before = instruction.opcode, self.instructions[source].opcode
        if opcode.updates and register == instruction.result and opcode.unit == before.unit:
            # Sums follow each other down the matrix unit, and pushes fill different rows.
            return 0 if before.updates and not opcode.unit else 1
        return self.latencies[source]

    def _overwriting(self, number: int, result: Register) -> list[Edge]:
        edges: list[Edge] = []
        for reader in self.readers.get(result, ()):
            holds = result.file == "m" and self.instructions[reader].opcode.unit == "mxu"
            edges.append((reader, self.holds[reader] if holds else 0, "anti"))
        if (source := self._writer.get(result)) is not None and result not in self.instructions[number].reads:
            edges.append((source, max(1, self.latencies[source] - self.latencies[number] + 1), "output"))
        return edges

    def _through_mxu(self, number: int, instruction: Instruction) -> list[Edge]:
        source = self._last_on_mxu.get(unit := instruction.mxu(self.chip))
        self._last_on_mxu[unit] = number
        return [(source, self.holds[source], "resource")] if source is not None and self._orders_matmuls else []

    def _through_fifo(self, number: int, instruction: Instruction) -> list[Edge]:
        source = self._last_on_fifo.get(unit := instruction.mxu(self.chip))
        edges: list[Edge] = [] if source is None else [(source, 0, "resource")]
        self._last_on_fifo[unit] = number
        if instruction.opcode.unit:
            if (source := self._last_on_mxu.get(unit)) is not None:
                edges.append((source, int(_PACE * self.holds[source]), "resource"))
            self._last_on_mxu[unit] = number
        return edges

    def _through_memory(self, number: int, instruction: Instruction) -> list[Edge]:
        opcode, sync = instruction.opcode, self._last_sync
        if opcode.is_branch:
            return []
        edges: list[Edge] = [] if sync is None else [(sync, 1, "memory")]
        if opcode.is_sync:
            since = range(0 if sync is None else sync + 1, number)
            self._groups, self._lines, self._last_sync = {}, defaultdict(dict), number
            return edges + [(access, 1, "memory") for access in since if self.instructions[access].opcode.space]
        is_store = opcode.is_store
        _, base, index, scale, _, within = instruction.operands[is_store]
        key = opcode.space, base, self._writer.get(base), index, self._writer.get(index), index and scale, within
        if not (group := self._groups[key] if key in self._groups else self._new_group(key)):
            return edges
        for rival in group.rivals:
            edges += [(source, 1, "memory") for source in rival.stores]
            edges += [(source, 0, "memory") for source in rival.loads] if is_store else ()
        (group.stores if is_store else group.loads).append(number)
        cells, lines = cells_of(instruction), group.lines
        first_line, first = divmod(cells.start, _CELLS_PER_LINE)
        for line, mask in _footprint(first, cells.step, len(cells)):
            if (line := first_line + line) not in lines:
                lines[line] = [(number, mask, is_store)]
                continue
            for source, theirs, stores in lines[line]:
                if theirs & mask and (stores or is_store):
                    edges.append((source, int(stores), "memory"))
            if is_store:
                lines[line] = [
                    (source, theirs & ~mask, stores) for source, theirs, stores in lines[line] if theirs & ~mask
                ]
            lines[line].append((number, mask, is_store))
        return edges

    def _new_group(self, key: tuple[Any, ...]) -> _AccessGroup | None:
        group, region = None, (key[0], key[-1])
        if region in self._stored or any(regions_meet(region, other) for other in self._stored):
            group = _AccessGroup(region, self._lines[key[:-1]])
            for other in self._groups.values():
                if other and other.lines is not group.lines and regions_meet(region, other.region):
                    group.rivals.append(other)
                    other.rivals.append(group)
        self._groups[key] = group
        return group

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
            if instruction.result not in unwritten and unwritten.isdisjoint(instruction.reads):
                continue
            for register in sorted(unwritten.intersection(instruction.reads)):
                source = self._writer[register]
                yield CarriedEdge(source, number, self._true_latency(source, instruction, register), 1)
            if (result := instruction.result) and result in unwritten:
                unwritten.remove(result)
                yield from (CarriedEdge(edge[0], number, edge[1], 1) for edge in self._overwriting(number, result))

    def _carried_by_memory(self, steps: Mapping[Register, int], furthest: int) -> Iterator[CarriedEdge]:
        groups = [group for group in self._groups.values() if group]
        for group, other in product(groups, groups):
            if not regions_meet(group.region, other.region):
                continue
            members = group.loads + group.stores
            _, base, index, scale, *_ = address_of(self.instructions[members[0]])
            step = (steps.get(base, 0) if base else 0) + (steps.get(index, 0) * scale if index else 0)
            cells, misaligned = divmod(step, CELL_BYTES[group.region[0] or ""])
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
            if abs(shift := distance * step) > max(touching, default=0) - min(touching, default=0):
                break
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
            cycles.append(max([cycles[source] + latency for source, latency, _ in edges], default=0))
        return cycles

    def heights(self) -> list[int]:
        """The cycles from each instruction's issue until the block's last result, along the longest path."""
        heights = list(self.latencies)
        for number in reversed(range(len(heights))):
            for source, latency, _ in self.edges[number]:
                if heights[number] + latency > heights[source]:
                    heights[source] = heights[number] + latency
        return heights
