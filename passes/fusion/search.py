"""Merges groups, always where that saves the most time, and looks again only around what has changed.

Trials take most of the time, so a move is judged by the cheapest thing that can tell: its kind, then the floors of the
groups that it replaces, and only then their trials."""

import heapq
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ...analysis.groups import Dataflow, Group, Node, Rank
from ...analysis.legality import HEAVY, MOST_OPS, refusal
from ...analysis.visit_cuts import grouped_dots, refusal_by_visits
from ...cost.fusion import FusionCosts
from ...dialects import xla
from ...support.graphs import reachable
from .. import remarks
from .hooks import HOOKS, ProposedFusion, Ruling, consult_hooks
from .waits import CollectiveWaits
from .xla_kinds import only_feeds_matmuls, refusal_by_xla

_MOST_MATMULS = 4
_MOST_NEIGHBOURS = 8
"""A value that more kernels than this read is left in memory."""
_SMALL_BYTES = 1 << 17
"""Kernels that move fewer bytes than this are worth merging just to save a launch."""
_FEW_ARRAYS = 32
"""Only a trial can tell whether a kernel has enough semaphores for more arrays than this."""
_BENEFIT_OF_DOUBT = 1.05
_NEAR_THE_FLOOR = 1.15
"""A match that takes at most this many times its floor as one kernel has nothing to gain from a split."""
_DOUBT_ABOUT_XLA = 1.3
"""XLA fuses whatever saves traffic. Our prices are not its own, so they veto only what is clearly slower."""
_DOUBT_ABOUT_A_DUMP = 3
"""A fusion of a dump stays whole, unless our code for it would be this many times slower than that for its parts."""


class Move(NamedTuple):
    old: Sequence[Group]
    new: Sequence[Group]
    ranks: dict[Node, Rank] | None = None
    """The new ranks, or None for a merge, whose place in the order is yet to be found."""


class Candidate(NamedTuple):
    """A move that is only worked out if its turn comes."""

    saving: float
    old: Sequence[Group]
    make: Callable[[], Move | None]
    recomputed: tuple[SSAValue, ...] = ()


class Search:
    def __init__(self, flow: Dataflow, costs: FusionCosts, as_xla: bool, waits: CollectiveWaits | None) -> None:
        self.flow, self.costs, self.as_xla, self.waits = flow, costs, as_xla, waits
        self._queue: list[tuple[float, bool, int, int, Candidate]] = []
        self._cones: dict[tuple[Group, tuple[SSAValue, ...]], Group] = {}
        self._merged: dict[tuple[tuple[Group, ...], tuple[SSAValue, ...]], Group] = {}
        """The merged groups are cached with their costs, as a refused merge comes up again and again."""
        self._refusals: dict[tuple[Group, tuple[int, int]], str | None] = {}
        self._rulings: dict[Group, Ruling | None] = {}
        self._waiting: set[Hashable] = set()
        """The moves that were too slow in this round. Light ops that join their groups seldom change that."""
        self._ticket = count()
        self._within: set[Operation] | None = None
        """The ops of the match that is being fused, if any."""

    def fuse_match(self, pattern: str, ops: Sequence[Operation]) -> None:
        """Fuses generically among the ops of a match, and then makes what remains one kernel if that is no slower."""
        groups = self._spanning(ops)
        if not groups or self._fuse_at_once(pattern, groups):
            return
        self._within = {op for group in groups for op in group.ops}
        parts = self._run(groups)
        self._within = None
        if len(parts) > 1:
            move = self._merge(*parts)
            if isinstance(ranks := self._judge(move, is_match=True), str):
                remarks.remark(ops[-1], "missed", f"{pattern or 'a fusion'} stays {len(parts)} kernels: {ranks}")
                parts = [part for part in parts if part.matmuls == move.new[0].matmuls > 1]
            else:
                parts = self.flow.replace(move.old, move.new, ranks)[:1]
        for part in parts:
            part.pattern = pattern

    def _fuse_at_once(self, pattern: str, groups: list[Group]) -> bool:
        """Makes one kernel of a match if no split is likely to be quicker, which spares the trials of all its parts."""
        if HOOKS or len(groups) < 2:
            return False
        (whole,) = (move := self._merge(*groups)).new
        if isinstance(ranks := self._refusal(move, is_match=True) or self.flow.ranks_for(whole, groups), str):
            return False
        split = _NEAR_THE_FLOOR * self.costs.floor(whole)
        passed = (value for group in groups for value in group.outputs if value not in whole.outputs)
        if whole.matmuls > 1 and (largest := max(passed, key=self.costs.bytes, default=None)):
            split = max(split, self.costs.roofline(whole.ops, whole.inputs, [*whole.outputs, largest, largest]))
        if self._cycles(whole) > split:
            return False
        self.flow.replace(groups, move.new, ranks)
        whole.pattern = pattern
        return True

    def _spanning(self, ops: Sequence[Operation]) -> list[Group]:
        """The groups that compute the ops, and those that lie between them."""
        flow = self.flow
        made = (flow.maker.get(value) for op in ops for value in op.results)
        makers: dict[Node, None] = {node: None for node in made if isinstance(node, Group)}
        last = max((node.rank for node in makers), default=())
        after = reachable(makers, lambda node: (later for later in flow.consumers(node) if later.rank < last))
        found = dict[Node, None](makers)
        for node in sorted(after, key=lambda node: node.rank, reverse=True):
            if any(consumer in found for consumer in flow.consumers(node)):
                found[node] = None
        return sorted((node for node in found if isinstance(node, Group)), key=lambda node: node.rank)

    def fuse_all(self) -> None:
        groups: list[Group] = []
        while groups != (groups := self.flow.groups()):  # a move can clear the way for one that is not next to it
            self._run(groups)
        if not self.as_xla:
            self._merge_small_strangers()

    def _run(self, groups: list[Group]) -> list[Group]:
        """Merges as long as that pays, and returns the groups that these have become."""
        seen = list(groups)
        self._waiting.clear()
        for group in groups:
            self._offer(self._moves_into_consumers(group))
            self._offer(self._moves_with_siblings(group))
        while self._queue:
            _, old, make, recomputed = heapq.heappop(self._queue)[-1]
            if not all(map(self.flow.nodes.__contains__, old)):
                continue
            gist = recomputed or tuple(group.core for group in old)
            if gist in self._waiting or not (move := make()):
                continue
            if isinstance(ranks := self._refusal(move) or self._ranks(move), str):
                continue
            if self._objection(move):
                self._waiting.add(gist)
                continue
            for group in (made := self.flow.replace(move.old, move.new, ranks)):
                self._look_around(group)
            seen += made
        return [group for group in seen if group in self.flow.nodes and self._is_open(group)]

    def _look_around(self, group: Group) -> None:
        if self._is_open(group):
            self._offer(self._moves_into_consumers(group))
            self._offer(self._moves_with_siblings(group))
            for producer in self._open(self.flow.producers(group)):
                self._offer(self._moves_into_consumers(producer, group))

    def _is_open(self, group: Group) -> bool:
        return self._within is None or self._within.issuperset(group.ops)

    def _open(self, nodes: Iterable[Node]) -> list[Group]:
        groups = (node for node in nodes if isinstance(node, Group) and self._is_open(node))
        return sorted(groups, key=lambda node: node.rank)

    def _offer(self, candidates: Iterable[Candidate]) -> None:
        """Queues the candidates. Among equal savings, a matmul's epilogue goes first, and then the smallest groups."""
        for candidate in candidates:
            if (saved := round(candidate.saving)) > 0:
                size = sum(len(group.ops) for group in candidate.old)
                heapq.heappush(self._queue, (-saved, not candidate.old[0].matmuls, size, next(self._ticket), candidate))

    def _moves_into_consumers(self, group: Group, only: Group | None = None) -> Iterator[Candidate]:
        shared = [value for value in group.outputs if len(self.flow.readers[value]) <= _MOST_NEIGHBOURS]
        readers = {reader: None for value in shared for reader in self.flow.readers[value]}
        for consumer in self._open(readers):
            if only in (None, consumer):
                yield from self._merging(group, consumer)
        if len(readers) > 1 or len(group.outputs) > 1:
            cheap = [v for v in shared if not isinstance(v.owner, HEAVY) and self._all_open(self.flow.readers[v])]
            yield from (self._recomputing(group, (value,)) for value in cheap if not only or value in only.inputs)
            if len(cheap) > 1:
                yield self._recomputing(group, tuple(cheap))

    def _all_open(self, nodes: Collection[Node]) -> bool:
        return all(isinstance(node, Group) and self._is_open(node) for node in nodes)

    def _moves_with_siblings(self, group: Group) -> Iterator[Candidate]:
        """Merges with the groups that read much of what this one reads."""
        large = [value for value in group.inputs if self.costs.bytes(value) > _SMALL_BYTES]
        shared = [readers for value in large if len(readers := self.flow.readers[value]) <= _MOST_NEIGHBOURS]
        for sibling in self._open({reader: None for readers in shared for reader in readers if reader is not group}):
            for candidate in self._merging(*sorted((group, sibling), key=lambda node: node.rank)):
                exposed = self.waits.exposed_by_merging(group, sibling) if self.waits else 0
                yield candidate._replace(saving=candidate.saving - exposed) if exposed else candidate

    def _merge_small_strangers(self) -> None:
        """Merges small kernels of one shape to save launches, even if they share nothing else."""
        latest: dict[tuple[int, ...], Group] = {}
        for group in self.flow.groups():
            size = sum(map(self.costs.bytes, (*group.inputs, *group.outputs)))
            if group in self.flow.nodes and group.is_plain and size <= _SMALL_BYTES:
                dims = xla.shape_of(group.outputs[0]).dims
                move = self._merge(latest[dims], group) if latest.get(dims) in self.flow.nodes else None
                if move and not isinstance(ranks := self._judge(move), str):
                    group, *_ = self.flow.replace(move.old, move.new, ranks)
                latest[dims] = group

    def _merging(self, first: Group, second: Group) -> Iterator[Candidate]:
        joins_matmuls = first.matmuls and second.matmuls
        if not joins_matmuls or first.matmuls + second.matmuls <= self._most_matmuls((first, second)):
            saving = self.costs.saved_by_merging(first, second, self.flow.readers)
            if not first.matmuls and grouped_dots(second.ops):  # last, as it may yet become an earlier dot's epilogue
                saving = min(saving, 1)
            if self.as_xla and self._keeps_a_cheap_result(first, second):  # XLA first tries to compute that again
                saving = min(saving, 1)
            yield Candidate(saving, (first, second), partial(self._merge, first, second))

    def _keeps_a_cheap_result(self, first: Group, second: Group) -> bool:
        passed = (value for value in first.outputs if value in second.inputs and len(self.flow.readers[value]) > 1)
        return any(not isinstance(value.owner, HEAVY) for value in passed)

    def _most_matmuls(self, parts: Sequence[Group]) -> int:
        """Returns how many matmuls a kernel may have: one, or more if they share visits or an array too large for VMEM.

        A stencil may have a matmul on each side, since only the later one can hide the work that follows it."""
        if sum(part.matmuls for part in parts) < 2:
            return 1
        if all(grouped_dots(part.ops) for part in parts if part.matmuls):
            return _MOST_MATMULS
        first, *others = parts
        shared = (v for v in (*first.inputs, *first.outputs) if any(v in o.inputs or v in o.outputs for o in others))
        is_large = any(map(self._is_too_large_for_the_chip, shared))
        return max(
            _MOST_MATMULS if is_large else 1 + _ends_in_a_stencil(first, others), *(part.matmuls for part in parts)
        )

    def _merge(self, *parts: Group) -> Move:
        if (key := (parts, self.flow.read_beyond(parts))) not in self._merged:
            self._merged[key] = Group({op for part in parts for op in part.ops}, key[1], self.flow.places)
        self._merged[key].pattern = max(parts, key=lambda part: (bool(part.pattern), part.matmuls)).pattern
        return Move(parts, [self._merged[key]])

    def _recomputing(self, maker: Group, values: tuple[SSAValue, ...]) -> Candidate:
        """Proposes that the readers compute these results themselves, from the maker's inputs and heavier results."""
        if (maker, values) not in self._cones:
            kept = {value.owner for value in maker.outputs if value not in values}
            cheap = {op for op in maker.ops if not isinstance(op, HEAVY) and op not in kept}
            self._cones[maker, values] = Group(cheap, values, self.flow.places)
        cone = self._cones[maker, values]
        readers = self._open({reader: None for value in values for reader in self.flow.readers[value]})
        saving = self.costs.saved_by_recomputing(maker, cone, readers)
        if self.as_xla and only_feeds_matmuls(maker, readers):
            saving = max(saving, 2)  # last, but before a merge that would store the values
        return Candidate(saving, (maker, *readers), partial(self._recompute, maker, cone, readers), values)

    def _recompute(self, maker: Group, cone: Group, readers: list[Group]) -> Move | None:
        flow = self.flow
        new = [flow.narrowed(reader, reader.outputs, cone.ops) for reader in readers]
        needed = {value: None for group in new for value in group.inputs if value.owner in maker.ops}
        if any(value in needed or set(flow.readers[value]) - set(readers) for value in cone.outputs):
            return None
        kept = {value: None for value in maker.outputs if value not in cone.outputs}
        kept |= {value: None for value in needed if isinstance(value.owner, HEAVY)}
        rest = [flow.narrowed(maker, kept)] if kept else []
        ranks: dict[Node, Rank] = {group: was.rank for group, was in zip([*new, *rest], [*readers, maker])}
        return Move([maker, *readers], [*rest, *new], ranks)

    def _refusal(self, move: Move, is_match: bool = False) -> str | None:
        chip = self.costs.target.chip
        most_matmuls = sum(group.matmuls for group in move.old) if is_match else self._most_matmuls(move.old)
        limits = most_matmuls, sum(len(group.ops) for group in move.old) if is_match else MOST_OPS
        for group in move.new:
            if (group, limits) not in self._refusals:
                follows_xla = self.as_xla and not (is_match or self._within)
                by_xla = refusal_by_xla(group.kernel_ops, group.outputs) if follows_xla else None
                reason = by_xla or refusal_by_visits(group.kernel_ops, group.outputs)
                self._refusals[group, limits] = reason or refusal(group.ops, group.outputs, chip, *limits)
            if reason := self._refusals[group, limits]:
                return reason
        return None

    def _judge(self, move: Move, is_match: bool = False) -> dict[Node, Rank] | str:
        """The new ranks if the move is legal and pays, or else the reason against it."""
        ranks = self._refusal(move, is_match) or self._ranks(move)
        return ranks if isinstance(ranks, str) else self._objection(move, is_match) or ranks

    def _ranks(self, move: Move) -> dict[Node, Rank] | str:
        return move.ranks or self.flow.ranks_for(move.new[0], move.old)

    def _objection(self, move: Move, is_match: bool = False) -> str | None:
        """Why a legal move does not pay. It prices no more than it takes to tell."""
        if _surely_pays(move, self.costs.bytes) and not any(map(self._ruling, (*move.old, *move.new))):
            return None
        rulings = [ruling for group in move.new if (ruling := self._ruling(group))]
        if vetoes := [ruling.explanation for ruling in rulings if ruling.cycles is None]:
            return vetoes[0]
        allowance, price = self._allowance(move, is_match), self._cycles if HOOKS else self.costs.at_least
        for group in reversed(move.new):  # readers that compute a value again are the likeliest to lose
            if isinstance(reason := self.costs.trial(group), str):
                return reason
            fused = sum(map(price, move.new))
            if fused > allowance * sum(map(price, move.old)) and fused > allowance * sum(map(self._cycles, move.old)):
                break
        else:
            return None
        apart = sum(map(self._cycles, move.old))
        estimate = f"it would take an estimated {fused:,.0f} cycles, against {apart:,.0f} apart"
        return "; ".join([estimate, *(ruling.explanation for ruling in rulings)])

    def _ruling(self, group: Group) -> Ruling | None:
        if HOOKS and group not in self._rulings:
            ends, cycles = (tuple(group.inputs), tuple(group.outputs)), _as_cycles(self.costs.trial(group))
            self._rulings[group] = consult_hooks(ProposedFusion(tuple(group.ops), *ends, cycles, self.costs.target))
        return self._rulings.get(group)

    def _cycles(self, group: Group) -> float:
        ruling = self._ruling(group)
        return ruling.cycles if ruling and ruling.cycles is not None else _as_cycles(self.costs.trial(group))

    def _allowance(self, move: Move, is_match: bool) -> float:
        """How much slower a move may look to the cost model, for the HBM that it saves.

        The plans price the traffic of an array that is spared, but not its room, which is dearer the more of HBM it is.
        """
        if self.as_xla:
            return _DOUBT_ABOUT_A_DUMP if is_match else _DOUBT_ABOUT_XLA
        kept = {value for group in move.new for value in group.outputs}
        spared = [
            x for group in move.old for x in group.outputs if x not in kept and self._is_too_large_for_the_chip(x)
        ]
        if not is_match and (move.ranks is not None or not spared):
            return 1
        free = 1 - max(map(self.costs.bytes, spared), default=0) / self.costs.target.hbm_bytes
        return _BENEFIT_OF_DOUBT / free if free > 0 else math.inf

    def _is_too_large_for_the_chip(self, value: SSAValue) -> bool:
        return self.costs.bytes(value) > self.costs.target.vmem_bytes // 2

    def explain(self, labels: Mapping[Group, str]) -> None:
        """Says which kernels a hook priced, and why each value between two kernels passes through memory."""
        for group in self.flow.groups():
            if (ruling := self._ruling(group)) and ruling.cycles is not None:
                message = f"{labels[group]} is one kernel, and {ruling.explanation}"
                remarks.remark(group.ops[-1], "note", message, about=labels[group])
            for value in group.outputs:
                readers = self._open(self.flow.readers[value])
                for reader in readers[:_MOST_NEIGHBOURS]:
                    reason = self._judge(self._merge(group, reader))
                    if not isinstance(reason, str):
                        is_shared = len(self.flow.readers[value]) > _MOST_NEIGHBOURS
                        reason = "too many kernels read it" if is_shared else "that would save no traffic"
                    assert isinstance(value.owner, Operation)
                    message = f"{labels[group]} is not fused into {labels[reader]}: {reason}"
                    remarks.remark(
                        value.owner, "missed", message, plain=reason, about=labels[group], reader=labels[reader]
                    )


def _ends_in_a_stencil(first: Group, others: Sequence[Group]) -> bool:
    """Whether the first group's last nest is a stencil, and the others read all its results."""
    last = next((op for op in reversed(first.ops) if isinstance(op, HEAVY)), None)
    return isinstance(last, xla.StencilOp) and all(any(x in other.inputs for other in others) for x in first.outputs)


def _as_cycles(trial: float | str) -> float:
    return math.inf if isinstance(trial, str) else trial


def _surely_pays(move: Move, bytes_of: Callable[[SSAValue], int]) -> bool:
    """Whether the move needs no trial, as it only adds elementwise work that leaves the kernel's loops as they are."""
    if any(len(group.inputs) + len(group.outputs) > _FEW_ARRAYS for group in move.new):
        return False
    first, *others = move.old
    is_merge = move.ranks is None and len(others) == 1
    is_small = first.is_plain and sum(map(bytes_of, (*first.inputs, *first.outputs))) <= _SMALL_BYTES
    if is_merge and is_small and move.new[0].outputs == others[0].outputs:
        # Tiles cannot follow every op, and a matmul may compute its operands many times.
        users = (op for op in others[0].ops if any(value in first.outputs for value in op.operands))
        return all(isinstance(op, xla.ElementwiseOp | xla.BroadcastOp) for op in users)
    if not all(group.is_plain for group in others):
        return False
    if any(isinstance(op, xla.BroadcastOp) and op.operand in first.outputs for group in others for op in group.ops):
        return False
    # The work follows results of its own size. If the group has others too, it must end in these, and not turn them.
    read = [value for value in first.outputs if value in others[0].inputs]
    is_inner = (isinstance(x.owner, xla.TransposeOp) or any(x in op.operands for op in first.ops) for x in read)
    if is_merge and read and not any(is_inner):
        return len({xla.shape_of(value).dims for value in (*read, *others[0].outputs)}) == 1
    return len({xla.shape_of(value).dims for group in (*move.old, *move.new) for value in group.outputs}) == 1
