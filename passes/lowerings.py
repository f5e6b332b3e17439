"""Chooses among the ways to compute an op. The op offers its lowerings, and the cost package prices them."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ..analysis.legality import is_free
from ..cost.pieces import is_light, piece_cycles
from ..dialects import tpu, xla
from ..dialects.builder import Builder
from ..dialects.tensor import Tensor
from ..support.graphs import post_order
from ..targets.chip import LANES
from ..targets.layout import NARROW_LANES
from . import remarks

_NEIGHBOURS = 8
"""A lowering is priced with up to this many light ops before it and after it, since those may share its kernels."""


class Lowering(NamedTuple):
    name: str
    """What a remark calls it."""
    build: Callable[[], Tensor | Sequence[Tensor] | None]
    """Builds the op's results from other ops, or gives None where the lowering does not apply."""
    cycles: float | None = None
    """The price of a lowering that is too long to build on trial. It is then built only if it wins."""


def as_it_is(op: xla.Op, builder: Builder, name: str) -> Lowering:
    """The choice of leaving the op alone."""
    return Lowering(name, lambda: builder.wrap(op.results))


def cheapest(op: xla.Op, builder: Builder, lowerings: Iterable[Lowering]) -> list[Tensor] | None:
    """Gives the results by the cheapest lowering, or None if that is the op itself or if none applies.

    It serves a rule, whose builder has a block of its own. Of equal prices, the first wins.
    """
    earlier = set(builder.block.ops)
    built = [(each, None if each.cycles is not None else _listed(each.build())) for each in lowerings]
    offers = [(each, results) for each, results in built if results or each.cycles is not None]
    if not offers:
        return None
    best, results = offers[0]
    if len(offers) > 1 and all(shape.size for shape in op.shapes):  # no kernel has an empty array, so there is no price
        around = _price(op, builder, None) if any(results is None for _, results in offers) else 0
        prices = [_price(op, builder, results) if results else around + (each.cycles or 0) for each, results in offers]
        best, results = offers[prices.index(min(prices))]
        if remarks.wanted():
            ranked = sorted(zip(prices, (each.name for each, _ in offers)), key=lambda offer: offer[0])
            listed = ", ".join(f"{name} {price:,.0f}" for price, name in ranked)
            what = f"{op.name} uses {best.name}"
            plain = f"{what}, which is expected to be quickest"
            remarks.remark(op, "applied", f"{what}; estimated cycles: {listed}", plain=plain)
    results = results or _listed(best.build())
    if not results or results[0].value.owner is op:
        return None
    _erase_unused(builder, {*earlier, *(x.value.owner for x in results)})
    return results


def _listed(results: Tensor | Sequence[Tensor] | None) -> list[Tensor] | None:
    return [results] if isinstance(results, Tensor) else None if results is None else list(results)


def _erase_unused(builder: Builder, kept: set[object]) -> None:
    """Erases what the other lowerings have built."""
    for op in reversed(list(builder.block.ops)):
        if op not in kept and op.results and not any(result.uses for result in op.results):
            builder.block.erase_op(op)


def _price(op: xla.Op, builder: Builder, results: Sequence[Tensor] | None) -> float:
    """Prices the results together with the op's neighbours, or without results the neighbours alone."""
    values = [x.value for x in results] if results else list[SSAValue](op.results)
    followers = _followers(op, values[0]) if len(values) == 1 else []
    ends = list[SSAValue](followers[-1].results) if followers else values
    among = {*builder.block.ops, *followers, *_producers(op, builder.block)}
    if results:
        among.add(op)
    else:
        ends += op.operands

    def makers(values: Iterable[SSAValue]) -> list[xla.Op]:
        return [value.owner for value in values if isinstance(value.owner, xla.Op) and value.owner in among]

    ops = list(post_order(makers(ends), lambda user: makers(user.operands)))
    cycles = piece_cycles(ops, ends, tpu.target_of(op))
    for follower in reversed(followers):
        follower.erase()
    return cycles


def _only_pads(op: Operation) -> bool:
    """Whether it transposes between full lanes and nearly empty ones. Layout assignment will drop the latter."""
    if not isinstance(op, xla.TransposeOp) or not op.dims:
        return False
    narrow, wide = sorted((op.shape.dims[-1], op.shapes[0].dims[-1]))
    return narrow < NARROW_LANES and wide >= LANES


def _followers(op: xla.Op, value: SSAValue) -> list[Operation]:
    """Copies the chain of light ops that alone use the op's result, so that they use `value` instead."""
    copies: list[Operation] = []
    old: SSAValue = op.result
    while len(copies) < _NEIGHBOURS and (user := old.get_user_of_unique_use()) and user.parent is op.parent:
        if not is_light(user) or _only_pads(user) or xla.shape_of(user.results[0]).size > xla.shape_of(old).size:
            break
        copies.append(user.clone({old: value}))
        old, value = user.results[0], copies[-1].results[0]
    return copies


def _producers(op: xla.Op, trial: Block) -> list[Operation]:
    """The nearest light ops and reshapes before the op that are free, or that serve nothing else."""
    found: list[Operation] = [op]
    for user in found:
        for maker in (value.owner for value in user.operands):
            if isinstance(maker, xla.Op) and maker not in found and (is_light(maker) or is_free(maker)):
                serves_one = all(
                    use.operation is user or use.operation.parent in (trial, None) for use in maker.result.uses
                )
                is_near = len(found) <= _NEIGHBOURS and (is_free(maker) or serves_one) and not _only_pads(maker)
                found += [maker] * (is_near or xla.is_generator(maker))
    return found[1:]
