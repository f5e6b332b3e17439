"""Shares attention's work among kernels, each of which computes the scores for itself.

The forward kernel has the sums over the keys that need nothing but the scores. The rest, such as a backward pass, goes
to later kernels, which read each row's maximum and sum. A deep dot, as before a cross entropy, is not repeated: the
forward kernel stores its result, and the rest is left to fusion.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

from xdsl.ir import Operation, SSAValue

from ....dialects import tpu, xla
from ....dialects.nesting import values_read
from ....dialects.rules import erase_unused
from ....support.recursion import deep_recursion
from ....support.shapes import BOOL, F32
from ...remarks import remark
from ..matcher import Match
from .algebra import Algebra
from .axes import Axis, Labels, Refined, Unfit, labels_after, sizes
from .emission import Emission, queries_suit_the_lanes
from .joined_keys import separate_joined_keys
from .lifting import Lifting
from .maximum_gradient import MaximumGradient
from .picks import sum_instead_of_picking
from .region import Region, is_cheap_to_repeat, is_too_large_to_keep
from .terms import Term

_FORWARD = 0
_OUTSIDE = "outside"
"""Sums over masks alone are left to fusion, since they would keep attention from skipping blocks."""
_SHORT_ROW = 512
"""A backward kernel takes up to this many keys at once, and so can sum along them by itself."""
_STORED_SHARE = 2
"""Scores that take long to compute are stored for the backward pass, if they fit in one part in this many of HBM."""
_HELD_SHARE = 3
"""The sums that a backward kernel holds while it walks the scores may take one part in this many of VMEM."""
_HELD_BYTES = 8
"""An element of such a sum has an accumulator in f32, and two slots of its window."""


def rewrite_attention(match: Match) -> list[list[xla.Op]]:
    """Rewrites all that follows from the dot named `scores`, if that is attention, and returns each kernel's ops."""
    separate_joined_keys(first := match.op("scores"))
    sum_instead_of_picking(first)
    if (region := Region.of(first)) is None or not region.sums:
        return []
    ordered, axes = region.in_order(), [Axis(size) for size in region.first.shape.dims]
    while True:
        try:
            with deep_recursion():
                return _Attention(region, ordered, axes).replace()
        except Refined:
            continue
        except Unfit as reason:
            if region.has_softmax and any(isinstance(op, xla.DotOp) for op in region.sums):
                remark(region.first, "missed", f"flash_attention: {reason}")
            return []


class _Attention:
    def __init__(self, region: Region, ordered: Sequence[Operation], axes: Sequence[Axis]) -> None:
        """Works out the new form without touching the program, or raises `Unfit`."""
        self.region, self.target = region, tpu.target_of(region.first)
        lifting = Lifting(region, ordered, axes)
        exits, self.key, self.query = lifting.exits(ordered), lifting.key, lifting.query
        exits = dict(zip(exits, map(MaximumGradient(lifting).dropped, exits.values())))
        self.scores = lifting.term(region.first.result, lifting.labels[region.first.result])
        first_sum = lifting.term(lifting.sums[0].result, lifting.labels[lifting.sums[0].result])
        self._forward_dots = {part for part in first_sum.operands[0].parts if part.kind is xla.DotOp}
        parts = frozenset[Term]().union(*(term.parts for term in exits.values()))
        self.products = [part for part in parts if part.kind is xla.DotOp and part.operands[0].has_dot]
        self._check(list(exits.values()), parts)

        # A dot that is tiled another way rounds another way, so then no score need equal a stored maximum.
        comparisons = (part for part in parts if part.kind is xla.CompareOp and self.key in part.axes)
        compares = any(all(x.has_dot for x in part.operands) for part in comparisons)
        self._walks_keys = self.key.size > _SHORT_ROW and not compares
        self.views = {op: _last_view(op.result, lifting.labels[op.result]) for op in exits}
        algebra = Algebra(lifting.terms, self.key, self._walks_keys)
        self.exits = {op: algebra.exit(term, lifting.terms.given(*self.views[op])) for op, term in exits.items()}
        self._after: dict[SSAValue, int] = defaultdict(int)
        """How many rounds of kernels must have run before a value is there."""
        self.kernels: dict[xla.Op, Hashable] = dict(self._rounds(ordered))
        self._shares = not compares and (self._walks_keys or _FORWARD in self.kernels.values())
        has_several = len({*self.kernels.values(), *[_FORWARD] * self._shares}) > 1
        has_room = _STORED_SHARE * F32.itemsize * region.first.shape.size <= self.target.hbm_bytes
        self._stores_scores = has_several and has_room and not is_cheap_to_repeat(region.first)
        if self._stores_scores and not (self._shares and is_too_large_to_keep(region.first)):
            raise Unfit("storing the scores is quicker than computing them again")
        for number in set(self.kernels.values()) - {_FORWARD}:
            self._divide([op for op, kernel in self.kernels.items() if kernel == number], number)

    def _check(self, exits: list[Term], parts: frozenset[Term]) -> None:
        size, keys = set(self.scores.axes), self.scores.operands[1]
        if any(size <= set(term.axes) and self._needs_only_scores(term) for term in exits):
            raise Unfit("other ops need the scores or the weights")
        inner = (operand for part in parts if self.key in part.axes for operand in part.operands)
        if any(part.kind is xla.ReduceOp and part.summed != (self.key,) for x in inner for part in x.parts):
            raise Unfit("the softmax does not run along the keys alone")
        if not self.products:
            if not self.region.has_softmax or self.key.size <= _SHORT_ROW:
                raise Unfit("no dot sums the weights")
        elif not any(
            x.summed == (self.key,) and size & set(x.operands[1].axes) <= set(keys.axes) for x in self.products
        ):
            raise Unfit("no dot sums the weights along the keys, with the same values for all queries")
        if not self.region.has_softmax and any(part.kind is None and size <= set(part.axes) for part in parts):
            raise Unfit("an array as large as the scores is stored anyway")

    def _needs_only_scores(self, term: Term) -> bool:
        return all(
            dot in self._forward_dots
            for x in term.operands
            for dot in x.parts
            if dot.kind is xla.DotOp and self.key in dot.axes
        )

    def _is_forward(self, term: Term) -> bool:
        """Whether the first walk through the keys can give the term."""
        sums = [part for part in term.parts if part.summed and part not in self._forward_dots]
        is_early = not any(self._after[value] for value in term.given)
        inner = (x for part in sums for x in part.operands[0].parts if x.kind is xla.ReduceOp)
        waits = self._walks_keys and any(x.detail is not xla.MaximumOp for x in inner)
        return is_early and not waits and all(part.summed == (self.key,) for part in sums)

    def _rounds(self, ordered: Sequence[Operation]) -> dict[xla.Op, int]:
        """Puts each exit in the earliest round of kernels that follows all those whose results it needs."""
        rounds, after = dict[xla.Op, int](), self._after
        for op in ordered:
            if isinstance(op, xla.Op) and (term := self.exits.get(op)):
                rounds[op] = _FORWARD if self._is_forward(term) else max(1, *map(after.__getitem__, term.given))
                after[op.result] = after[self.views[op][0]] = rounds[op] + 1
            elif op not in self.region.derived and (latest := max(map(after.__getitem__, values_read(op)), default=0)):
                after.update(dict.fromkeys(op.results, latest))
        return rounds

    def _divide(self, ops: list[xla.Op], number: Hashable) -> None:
        """Gives sums along some axes a kernel of their own, until the others fit in VMEM beside the largest."""
        axes = set(self.scores.axes)
        groups: dict[frozenset[Axis], list[xla.Op]] = defaultdict(list)
        for op in ops:
            groups[frozenset(axes - set(self.exits[op].axes))].append(op)
        groups.pop(frozenset(), None)
        while len(groups) > 1:
            summed = frozenset[Axis]().union(*groups)
            inner = {op: [x for x in self.exits[op].axes if x in summed or x not in axes] for op in ops}
            held = {each: sum(math.prod(sizes(inner[op])) for op in group) for each, group in groups.items()}
            largest = max(held, key=held.__getitem__)
            if _HELD_BYTES * (sum(held.values()) - held[largest]) * _HELD_SHARE <= self.target.vmem_bytes:
                return
            self.kernels |= dict.fromkeys(groups.pop(largest), (number, largest))

    def _home(self, term: Term, kernel: Hashable) -> Hashable:
        if term.kind is xla.ReduceOp and term.dtype == BOOL and not term.has_dot:
            return _OUTSIDE
        is_shared = self._shares and term.summed == (self.key,) and self._is_forward(term)
        return _FORWARD if is_shared or (self._stores_scores and term is self.scores) else kernel

    def replace(self) -> list[list[xla.Op]]:
        queries = self.query.size if self.query else 1
        turns = (
            queries_suit_the_lanes(queries, self.key.size)
            and bool(self.products)
            and is_cheap_to_repeat(self.region.first)
        )
        emission = Emission(self.scores, self.key, self.query, turns, self._home)
        new = {
            old: emission.value(self.exits[op], self.kernels[op], op, xla.shape_of(old), labels)
            for op, (old, labels) in self.views.items()
        }
        for old, value in new.items():
            old.replace_all_uses_with(value)
        erase_unused(list(new))  # or another of the old dots would be taken for attention too
        kernels = ((kernel, ops) for kernel, ops in emission.kernels.items() if kernel != _OUTSIDE)
        return [ops for kernel, ops in kernels if kernel == _FORWARD or not self._stores_scores]


def _last_view(value: SSAValue, labels: Labels) -> tuple[SSAValue, Labels]:
    """Follows the result's reshapes and transposes, so that one of each can replace them all."""
    while isinstance(user := value.get_user_of_unique_use(), xla.TransposeOp | xla.ReshapeOp):
        if (after := labels_after(user, labels)) is None:
            break
        value, labels = user.result, after
    return value, labels
