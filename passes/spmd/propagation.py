"""Gives every value a split, by spreading those of the annotations along the factors of each op.

A split only ever gains digits, so this ends. Where two would conflict the first wins, so the steps that most surely
save communication go first; see `_Level`."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from enum import IntEnum
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from ...analysis.program import graph_blocks
from ...dialects import xla
from ...dialects.nesting import ops_in
from ...support.sharding import Digits, Split, flat, primes
from .factors import Factors, Labels, factors_of


class _Level(IntEnum):
    FREE = 0
    """Splits first cross elementwise ops and data movement, and go from an array to a smaller one."""
    FORWARD = 1
    """Next they reach the results of matmuls, gathers, scatters, and broadcasts that keep the first dimension."""
    BACKWARD = 2
    SPREADING = 3
    """Other broadcasts come late, as a split bias must not decide how the activations are split."""


class _PropagationStep(NamedTuple):
    level: _Level
    factors: Factors
    tensors: list[tuple[SSAValue, Labels]]
    """The tensors with their factors. The first prevails in a conflict."""
    targets: Sequence[SSAValue]


class Propagation:
    def __init__(self, function: FuncOp) -> None:
        self.splits: dict[SSAValue, Split] = {}
        self.closed: dict[SSAValue, set[int]] = {}
        self.factors: dict[Operation, Factors | None] = {}
        steps = [step for block in graph_blocks(function) for op in block.ops for step in self._steps(op)]
        steps += _alike_by_group(function)
        watching: dict[SSAValue, list[int]] = defaultdict(list)
        for number, step in enumerate(steps):
            for value, _ in step.tensors:
                watching[value].append(number)
        queued = {number for value in self.splits for number in watching[value]}
        heapify(queue := [(steps[number].level, number) for number in queued])
        while queue:
            queued.remove(number := heappop(queue)[1])
            for other in {other for value in self._apply(steps[number]) for other in watching[value]} - queued:
                queued.add(other)
                heappush(queue, (steps[other].level, other))

    def split_of(self, value: SSAValue) -> Split:
        """Returns the value's split, in prime digits."""
        return self.splits.get(value) or ((),) * xla.shape_of(value).rank

    def _steps(self, op: Operation) -> Iterator[_PropagationStep]:
        if isinstance(op, xla.WhileOp):
            yield from map(_alike, op.results, op.operands, op.condition.args, op.body.args, xla.yielded(op.body))
        elif isinstance(op, xla.CaseOp):
            yield from map(_alike, op.results, *(xla.yielded(region.block) for region in op.regions))
        elif isinstance(op, xla.OptimizationBarrierOp):
            yield from map(_alike, op.results, op.operands)
        self.factors[op] = factors = factors_of(op)
        if factors is None:
            return
        if isinstance(op, xla.ShardOp):
            places_argument = isinstance(op.operand, BlockArgument) and op.operand.has_one_use()
            for value in (op.result, op.operand)[: 1 + places_argument]:
                self.splits[value] = tuple(map(primes, op.split))
                self.closed[value] = set(range(len(op.split))) - set(op.open)
        elif isinstance(op, xla.ToGlobalOp):
            self.splits[op.result] = tuple(map(primes, op.split))
        tensors = [*zip(op.results, factors.results), *zip(op.operands, factors.operands)]
        leader = None if factors.leader is None else op.operands[factors.leader]
        tensors.sort(key=lambda tensor: (tensor[0] is not leader, -xla.shape_of(tensor[0]).size))
        if isinstance(op, xla.BroadcastOp) and op.shape.size > op.shapes[0].size:
            along_rows = op.dims[:1] == (0,) and op.shapes[0].dims[0] == op.shape.dims[0]
            levels = _Level.FORWARD if along_rows else _Level.SPREADING, _Level.FREE
        elif isinstance(op, xla.ReduceOp):
            levels = _Level.FREE, _Level.BACKWARD
        elif isinstance(op, xla.ProductOp | xla.GatherOp | xla.ScatterOp):
            levels = _Level.FORWARD, _Level.BACKWARD
        else:
            yield _PropagationStep(_Level.FREE, factors, tensors, (*op.results, *op.operands))
            return
        yield from (
            _PropagationStep(level, factors, tensors, side) for level, side in zip(levels, (op.results, op.operands))
        )

    def _apply(self, step: _PropagationStep) -> Iterator[SSAValue]:
        """Spreads the splits among a step's tensors, and yields the values that changed."""
        offers: dict[Hashable, Digits] = {}
        for value, labels in step.tensors:
            for label, digits in zip(labels, self.splits.get(value, ())):
                if label is not None and digits and digits[: len(offers.get(label, ()))] == offers.get(label, ()):
                    offers[label] = digits
        for value, labels in step.tensors if offers else ():
            if value not in step.targets:
                continue
            split = list(before := self.split_of(value))
            for label, offer in offers.items():
                if label not in labels or (d := labels.index(label)) in self.closed.get(value, ()):
                    continue
                for digit in offer[len(split[d]) :] if offer[: len(split[d])] == split[d] else ():
                    if not step.factors.allows(label, split[d], digit, flat(split)):
                        break
                    split[d] += (digit,)
            if tuple(split) != before:
                self.splits[value] = tuple(split)
                yield value


def _alike_by_group(function: FuncOp) -> list[_PropagationStep]:
    groups = defaultdict(list)
    for op in (op for op in ops_in(function, xla.ShardOp) if op.group >= 0):
        groups[op.group, op.shape.dims].append(op.operand)
    return [_alike(*values) for values in groups.values()]


def _alike(*values: SSAValue) -> _PropagationStep:
    labels = tuple(range(xla.shape_of(values[0]).rank))
    return _PropagationStep(_Level.FREE, Factors([], []), [(value, labels) for value in values], values)
