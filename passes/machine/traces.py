"""Trace scheduling: the likely path through several blocks is scheduled as one, and the other paths are repaired.

An instruction that sinks below a branch is repeated where that branch leaves the trace. One that rises above a label is
repeated where others enter there. One rises above a branch only if it has no effect, and its result is not needed where
the branch goes. Unlikely blocks and compensation code lie after the end of the kernel."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import accumulate, pairwise

from ...analysis.basic_blocks import BasicBlock, Names, make
from ...targets.chip import Chip
from ...targets.instruction import Instruction, Label, Register
from .branches import chance_taken, opposite
from .dependences import DependenceGraph
from .list_scheduling import issue_cycles, list_schedule
from .liveness import liveness
from .loops import find_loops

_LONGEST_TRACE = 300
_LIKELY = 0.65
"""A branch that is taken more often than this is turned around, so that the likely path falls through."""


class Tracer:
    def __init__(
        self, blocks: list[BasicBlock], where: Collection[int], measured: Mapping[str, float], chip: Chip
    ) -> None:
        """`where` lists the blocks that may be part of a trace."""
        self.blocks, self.chip, self.names = blocks, chip, Names(blocks)
        self.heads = {blocks[loop.head].label for loop in find_loops(blocks)}
        self.chances = {blocks[n]: chance_taken(blocks[n], measured) for n in where if _may_join_a_trace(blocks[n])}
        self.aside: list[BasicBlock] = []
        self.entries: dict[str, tuple[list[Instruction], Label]] = {}
        """Maps each label inside a trace to the instructions that must run before entering, and the new label."""
        self.traces = self.turned = self.compensation = 0

    def run(self) -> list[BasicBlock]:
        if not self.blocks or not (last := self.blocks[-1].branch) or last.falls_through:
            return self.blocks
        self._lay_out()
        everything = self.blocks + self.aside
        live = liveness(everything)
        self.entering = {block.label: registers for block, registers in zip(everything, live.entering)}
        self.leaving = dict(zip(everything, live.leaving))
        scheduled = [block for trace in self._traces() for block in (self._as_one(trace) if trace[1:] else trace)]
        return self._with_entries(scheduled + self.aside)

    def _lay_out(self) -> None:
        blocks, likely, number = self.blocks, [], 0
        numbers = {block.label: n for n, block in enumerate(blocks)}
        reads = Counter(r for block in blocks for i in block.instructions for r in i.reads if r.file == "p")
        while number < len(blocks):
            block, number = blocks[number], number + 1
            jump = block.branch
            can_turn = jump and jump.opcode.name == "jump" and self.chances.get(block, 0) > _LIKELY
            if can_turn and jump and jump.guard and jump.guard.virtual:
                skipped = blocks[number : numbers[jump.target]]
                if skipped and all(other in self.chances and other.label not in self.heads for other in skipped):
                    chance, number, self.turned = self.chances[block], number + len(skipped), self.turned + 1
                    block = self._turned(block, self._set_aside(skipped, jump.operands[0]), reads[jump.guard] == 1)
                    self.chances[block] = 1 - chance
            likely.append(block)
        self.blocks = likely

    def _set_aside(self, blocks: list[BasicBlock], then: Label) -> Label:
        label = Label(blocks[0].label) if blocks[0].label else self.names.label(f"{then.name}.unlikely")
        self.aside += [BasicBlock(label.name, blocks[0].instructions), *blocks[1:]]
        if not (last := self.aside[-1]).branch:
            self.aside[-1] = last.changed([*last.instructions, make("jump", then)])
        elif last.branch.falls_through:
            self.aside.append(BasicBlock(None, [make("jump", then)]))
        return label

    def _turned(self, block: BasicBlock, target: Label, owns_test: bool) -> BasicBlock:
        *code, jump = block.instructions
        otherwise = self.names.register("p")
        test = next((n for n in reversed(range(len(code))) if code[n].result == jump.guard), None)
        if owns_test and test is not None and not code[test].guard and (flipped := opposite(code[test], otherwise)):
            code[test] = flipped
        else:
            code.append(make("pnot", jump.guard, into=otherwise))
        return block.changed([*code, make("jump", target, guard=otherwise)])

    def _traces(self) -> Iterator[list[BasicBlock]]:
        trace, size = self.blocks[:1], len(self.blocks[0].instructions)
        for block, following in pairwise(self.blocks):
            size += len(following.instructions)
            jump = block.branch
            goes_on = self.chances.get(block, 1) < 0.5 and not (jump and (jump.target in self.heads or not jump.target))
            if (
                not (goes_on and following in self.chances and following.label not in self.heads)
                or size > _LONGEST_TRACE
            ):
                yield trace
                trace, size = [], len(following.instructions)
            trace.append(following)
        yield trace

    def _graph(self, code: list[Instruction], joins: list[int]) -> DependenceGraph:
        graph, exits = DependenceGraph(code, self.chip), list[int]()
        for number, instruction in enumerate(code):
            edges = graph.edges[number]
            edges += [(source, 1, "control") for source, _, _ in edges if source in exits]
            if instruction.opcode.is_branch:
                joined = max((join for join in joins if join <= number), default=0)
                edges += [(source, 1, "control") for source in (*range(joined), *exits[-1:])]
                exits.append(number)
                continue
            is_pure = instruction.opcode.is_pure
            barring = [n for n in exits if not is_pure or instruction.result in self.entering[code[n].target]]
            edges += [(source, 1, "control") for source in barring[-1:]]
        return graph

    def _as_one(self, trace: list[BasicBlock]) -> list[BasicBlock]:
        """Schedules a trace as one block, or block by block if that is expected to be quicker."""
        code = [instruction for block in trace for instruction in block.instructions]
        starts = list(accumulate((len(block.instructions) for block in trace), initial=0))
        joins = {start: block.label for start, block in zip(starts[1:], trace[1:]) if block.label}
        alone = [list_schedule(block, self.chip, True, self.leaving[block]) for block in trace]
        if len(joins) < sum(block.label is not None for block in trace[1:]) or not code:
            return alone
        exits = {start - 1: n for n, (start, block) in enumerate(zip(starts[1:], trace)) if block.branch}
        graph = self._graph(code, list(joins))
        leaving = set[Register]().union(*(self.leaving[trace[n]] for n in (*exits.values(), -1)))
        cycle_of = issue_cycles(graph, graph.heights(), leaving, [0] * len(code))
        issued = sorted(zip(cycle_of, range(len(code))), key=lambda pair: (pair[0], pair[1] in exits))
        # A label stands after the last bundle with anything from before it.
        label_cycles = {start: 1 + max((cycle_of[n] for n in range(start)), default=-1) for start in joins}
        risen = {
            start: [code[n] for n in range(start, len(code)) if cycle_of[n] < label_cycles[start]] for start in joins
        }
        sunk = {branch: [code[n] for n in range(branch) if cycle_of[n] > cycle_of[branch]] for branch in exits}

        ends = list(accumulate(block.cycles[-1] + 1 if block.cycles else 0 for block in alone))
        gain, staying = 0.0, 1.0
        for branch, number in exits.items():
            if number < len(trace) - 1:
                detours = [sunk[branch], *(moved for start, moved in risen.items() if start > branch)]
                delay = sum(self.chip.branch_cycles + len(moved) / 2 for moved in detours if moved)
                gain += staying * self.chances[trace[number]] * (ends[number] - cycle_of[branch] - 1 - delay)
                staying *= 1 - self.chances[trace[number]]
        if gain + staying * (ends[-1] - issued[-1][0] - 1) <= 0:
            return alone

        self.traces += 1
        labels = sorted((cycle, self._entry(joins[start], risen[start])) for start, cycle in label_cycles.items())
        for branch, moved in sunk.items():
            code[branch] = self._exit(code[branch], moved) if moved else code[branch]
        return _cut(trace[0].label, [(cycle, code[number]) for cycle, number in issued], labels)

    def _entry(self, label: str, risen: list[Instruction]) -> str:
        if not risen:
            return label
        self.entries[label] = risen, (inside := self.names.label(f"{label}.inside"))
        return inside.name

    def _exit(self, branch: Instruction, sunk: list[Instruction]) -> Instruction:
        label = self.names.label(f"{branch.target}.exit")
        self.aside.append(BasicBlock(label.name, [*sunk, make("jump", *branch.operands)]))
        self.compensation += len(sunk)
        return Instruction(branch.opcode, (label,), None, branch.guard)

    def _with_entries(self, blocks: list[BasicBlock]) -> list[BasicBlock]:
        """Adds the code for entering traces, to a block that always jumps there or else as a new block."""
        for number, block in enumerate(blocks):
            if (jump := block.branch) and jump.target in self.entries and not jump.guard and block.cycles is None:
                risen, inside = self.entries[jump.target or ""]
                blocks[number] = block.changed([*block.instructions[:-1], *risen, make("jump", inside)])
                self.compensation += len(risen)
        targets = {block.branch.target for block in blocks if block.branch}
        for label, (risen, inside) in self.entries.items():
            if label in targets:
                blocks.append(BasicBlock(label, [*risen, make("jump", inside)]))
                self.compensation += len(risen)
        return blocks


def _may_join_a_trace(block: BasicBlock) -> bool:
    """Whether a block may join a trace. Work on tiles may not, as lowering has timed it against the matrix units."""
    if block.cycles is not None or block.is_loop or len(block.instructions) > _LONGEST_TRACE or block.streams:
        return False
    return not any(register.file == "m" for instruction in block.instructions for register in instruction.registers)


def _cut(first: str | None, issued: list[tuple[int, Instruction]], labels: list[tuple[int, str]]) -> list[BasicBlock]:
    """Cuts a schedule into blocks, given the cycle at which each label stands."""
    parts: list[tuple[str | None, list[tuple[int, Instruction]]]] = [(first, [])]
    for cycle, instruction in issued:
        while labels and labels[0][0] <= cycle:
            parts.append((labels.pop(0)[1], []))
        if parts[-1][1] and parts[-1][1][-1][1].opcode.is_branch:
            parts.append((None, []))
        parts[-1][1].append((cycle, instruction))
    parts += [(label, []) for _, label in labels]
    return [
        BasicBlock(label, [instruction for _, instruction in part], [cycle - part[0][0] for cycle, _ in part])
        for label, part in parts
        if label or part
    ]
