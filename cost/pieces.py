"""Prices a piece of a graph that is not fused yet, by the kernels that fusion would make of it."""

import math
from collections.abc import Collection, Hashable, Iterator, Sequence

from xdsl.ir import Operation, SSAValue

from ..analysis.groups import Group
from ..analysis.legality import HEAVY, INDEXED, comes_from_outside, is_splat, needs_kernel
from ..analysis.program import is_view
from ..analysis.structure import structure_key
from ..analysis.trip_counts import counted
from ..analysis.vmem import words_bytes
from ..dialects import tpu, xla
from ..support.errors import Error
from . import rates
from .fusion import FusionCosts, cycles
from .ops import busy_cycles

_ASSUMED_TRIPS = 16
_MOST_REMEMBERED = 4096
_prices: dict[Hashable, float] = {}
"""Prices by structure, as every layer of a model asks for the same ones."""


def piece_cycles(ops: Sequence[xla.Op], results: Sequence[SSAValue], target: tpu.Target) -> float:
    """The cycles that it takes to compute the results from whatever the ops, which are in order, read."""
    inside = set(ops)
    inputs = dict.fromkeys(x for op in ops for x in op.operands if x.owner not in inside)
    numbers = {value: number for number, value in enumerate(inputs)}
    structure = tuple([structure_key(op, ("match", "value"), numbers) for op in ops])
    key = target, tuple(map(xla.shape_of, inputs)), structure, tuple(map(numbers.get, results))
    if key not in _prices:
        if len(_prices) >= _MOST_REMEMBERED:
            _prices.clear()
        costs = FusionCosts(target)
        heavy = [value for op in ops if isinstance(op, HEAVY) for value in op.results if value not in results]
        groupings = [results, [*results, *heavy]] if heavy else [results]  # fusion may refuse an epilogue
        _prices[key] = min(sum(_kernel_cycles(kernel, costs) for kernel in _kernels(ops, kept)) for kept in groupings)
    return _prices[key]


def is_light(op: Operation) -> bool:
    """Whether the op can join the kernel of its producer or of its consumer."""
    return (needs_kernel(op) or is_splat(op)) and not isinstance(op, (*HEAVY, xla.InPlaceOp))


def _kernels(ops: Sequence[xla.Op], results: Sequence[SSAValue]) -> Iterator[Group | xla.Op]:
    """Groups the ops from the results backwards. An op that no kernel computes comes alone."""
    places: dict[object, int] = {op: place for place, op in enumerate(ops)}
    stored: set[object] = {value.owner for value in results}
    for op in reversed(ops):
        if op not in stored:
            continue
        if needs_kernel(op):
            group = Group(_fused_with(op, places, stored), op.results, places)
            stored.update(value.owner for value in group.inputs)
            yield group
        else:
            stored.update(value.owner for value in op.operands)
            yield op


def _fused_with(root: xla.Op, among: Collection[object], stored: Collection[object]) -> set[xla.Op]:
    """The producers that share the root's kernel: light ones, and heavy ones that only light ones follow."""
    found, has_matmul = {root}, isinstance(root, xla.ContractionOp)
    pending = [(root, isinstance(root, HEAVY))]
    while pending:
        op, feeds_heavy = pending.pop()
        for place, maker in enumerate(value.owner for value in op.operands):
            if maker in found or maker not in among or not isinstance(maker, xla.Op):
                continue
            if isinstance(op, INDEXED) and comes_from_outside(op, place):
                continue
            is_matmul, is_heavy = isinstance(maker, xla.ContractionOp), isinstance(maker, HEAVY)
            if is_light(maker) or (is_heavy and not (feeds_heavy or maker in stored or (is_matmul and has_matmul))):
                found.add(maker)
                has_matmul |= is_matmul
                pending.append((maker, feeds_heavy or is_heavy))
    return found


def _kernel_cycles(kernel: Group | xla.Op, costs: FusionCosts) -> float:
    target = costs.target
    if isinstance(kernel, Group):
        try:
            planned = costs.trial(kernel) if kernel.kernel_ops else 0
        except Error:  # an op has yet to be expanded
            return cycles(kernel.ops, target)
        if isinstance(planned, str):
            return math.inf if len(kernel.ops) == 1 else _one_by_one(kernel, costs)
        return planned
    if isinstance(kernel, xla.WhileOp):
        *body, end = (op for op in kernel.regions[1].block.ops if isinstance(op, xla.Op))
        loop = counted(kernel)
        return (loop.trips if loop else _ASSUMED_TRIPS) * piece_cycles(body, end.operands, target)
    if is_splat(kernel) and kernel.shape.size > 1:
        return rates.kernel(target.chip) + rates.hbm(target.chip, costs.bytes(kernel.result))
    if isinstance(kernel, xla.ReshapeOp) and not is_view(kernel):
        return rates.hbm(target.chip, sum(map(_linear_excess, (kernel.operand, kernel.result))))
    is_free = isinstance(kernel, xla.ConstantOp | xla.ShapingOp) or all(map(tpu.is_scalar, kernel.shapes))
    return 0 if is_free else rates.kernel(target.chip) + busy_cycles(kernel, target)


def _linear_excess(value: SSAValue) -> int:
    """The further bytes that DMA pays for when the array is linear, where narrow elements share no word."""
    return max(words_bytes(xla.shape_of(value).dims) - tpu.layout_of(value).bytes, 0)


def _one_by_one(group: Group, costs: FusionCosts) -> float:
    """Prices a group that cannot be one kernel."""
    apart = (
        Group([op], op.results, {op: 0}) for op in group.ops if not isinstance(op, xla.ConstantOp | xla.GeneratorOp)
    )
    return sum(_kernel_cycles(kernel, costs) for kernel in apart)
