from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...cost import rates
from ...cost.collectives.rings import ring_cycles, whole_dot_cycles
from ...dialects import pods, tpu, xla
from ...dialects.builder import Builder
from ...dialects.modules import entry_function
from ...dialects.nesting import ops_in
from ...dialects.tensor import Tensor
from ...support.shapes import F32, Shape
from ...support.sharding import Digits, Groups, digits_of
from ...support.wording import time_text
from ...targets.layout import Layout
from ...targets.topology import Topology
from ..remarks import remark
from .reshard import digits_of_chip, own_part
from .rewriting import (
    collectives_of,
    feeding_matmuls,
    following_matmuls,
    kind_of,
    replace,
    sending_cycles,
)

_LARGEST_RING = 8
"""A ring's steps are unrolled, so its size is limited."""


@dataclass(frozen=True)
class CollectiveMatmul(ModulePass):
    """Cuts a dot, and the collective that feeds or reduces it, into a ring of permutes and smaller dots that overlap.

    It does so where the estimated time falls, and where the scheduler has no other matmul to hide the collective
    behind: not for the gather of a weight, nor for the sum of a gradient.
    """

    name = "spmd-collective-matmul"
    always: bool = False
    """Whether to build rings even where the estimate shows no gain."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        function = entry_function(op)
        if not (collectives := collectives_of(function)):
            return
        dots = ops_in(function, xla.ContractionOp)
        feeding, following = feeding_matmuls(function), following_matmuls(function)
        target, topology = tpu.target_of(op), pods.topology_of(op)
        for collective in collectives:
            dot = _dot_of(collective)
            if dot is None or not isinstance(collective, xla.GroupedOp):
                continue
            gathers = isinstance(collective, xla.AllGatherOp)
            on_the_path = collective.operand in following if gathers else collective.result in feeding
            digits = digits_of(collective.groups)
            if (
                digits
                and len(collective.groups[0]) <= _LARGEST_RING
                and (on_the_path or dot is dots[0 if gathers else -1])
            ):
                _Ring(collective, dot, digits, target, topology).rewrite(self.always)


def _dot_of(op: xla.CollectiveOp) -> xla.DotOp | None:
    dot = None
    if isinstance(op, xla.AllGatherOp):
        dot = op.result.get_user_of_unique_use()
    elif isinstance(op, xla.ReducingOp) and op.combiner == "add" and op.operand.has_one_use():
        dot = op.operand.owner
    return dot if isinstance(dot, xla.DotOp) and dot.parent is op.parent and dot.shape.kind == "f" else None


class _Cut(NamedTuple):
    side: int
    dim: int
    """The dimension that is cut, in the dot's operand `side`."""
    result_dim: int | None
    """The matching dimension of the result, or None if it is contracted."""


class _Ring:
    def __init__(
        self, op: xla.GroupedOp, dot: xla.DotOp, digits: Digits, target: tpu.Target, topology: Topology
    ) -> None:
        self.op, self.dot, self.digits, self.target, self.topology = op, dot, digits, target, topology
        self.size, self.gathers = len(op.groups[0]), isinstance(op, xla.AllGatherOp)
        self.builder = Builder.at(dot if self.gathers else op)
        # A ring through two rows of chips goes back along the second, from the place `turn` on.
        turns = (self.size, self.size // 2) if self.size % 2 == 0 else (self.size,)
        self.turn = min(turns, key=lambda turn: self._load((1, -1), turn))

    def _pairs(self, direction: int, turn: int = 0) -> Groups:
        turn = turn or self.turn
        rings = (group[:turn] + group[turn:][::-1] for group in self.op.groups)
        return tuple(sorted((chip, ring[(n + direction) % self.size]) for ring in rings for n, chip in enumerate(ring)))

    def _index(self, ahead: int) -> Tensor:
        """Returns the index, within the group, of the chip that far round the ring."""

        def turned(n: Tensor) -> Tensor:
            return n if self.turn == self.size else (n < self.turn).select(n, self.size + self.turn - 1 - n)

        place = turned(digits_of_chip(self.builder.op(xla.ChipIdOp, []), self.digits))
        return turned((place + ahead % self.size) % self.size)

    def _cut(self) -> _Cut | None:
        op, dot = self.op, self.dot
        free = [(0, d) for d in dot.lhs_free] + [(1, d) for d in dot.rhs_free]
        cuts = [_Cut(*each, place) for place, each in enumerate(free, len(dot.lhs_batch))]
        cuts += [_Cut(side, d, None) for side, dims in enumerate((dot.lhs_contract, dot.rhs_contract)) for d in dims]
        for cut in cuts:
            if isinstance(op, xla.AllGatherOp):
                is_ours = dot.operands[cut.side] is op.result and cut.dim == op.dim
            else:
                is_ours = cut.result_dim is not None and cut.result_dim == op.fields.get("dim", cut.result_dim)
            if is_ours and dot.shapes[cut.side].dims[cut.dim] % (2 * self.size) == 0:
                return cut
        return None

    def _load(self, directions: tuple[int, ...], turn: int = 0) -> float:
        """The pieces that the busiest link carries in one step."""
        pairs = (pair for direction in directions for pair in self._pairs(direction, turn))
        return self.topology.load(pairs) / len(directions)

    def _estimates(self, cut: _Cut, directions: tuple[int, ...]) -> tuple[float, float]:
        """The cycles that the collective and its dot take now, and as a ring."""
        dot, target = self.dot, self.target
        lhs, rhs, result = (Layout.of(shape).bytes for shape in (*dot.shapes, dot.shape))
        whole = (lhs, rhs)[cut.side] if self.gathers else result
        repeated = 4 * result if cut.result_dim is None else (rhs, lhs)[cut.side]
        sent = (self.size - 1) * whole / self.size * self._load(directions)
        before = whole_dot_cycles(dot, target) + sending_cycles(self.op, self.topology, target.chip)
        return before, ring_cycles(dot, self.size * len(directions), repeated, sent, target)

    def rewrite(self, always: bool) -> None:
        if (cut := self._cut()) is None:
            return
        # A sum arrives after the dot that it is added to has started, unless a second chain fills the gap.
        directions = (1,) if self.gathers and self._load((1,)) <= self._load((1, -1)) else (1, -1)
        before, after = (rates.microseconds(self.target.chip, cycles) for cycles in self._estimates(cut, directions))
        times = f"about {time_text(after)}, against {time_text(before)}"
        what = f"as a ring, the {kind_of(self.op)} and its dot take {times}"
        is_taken = always or after < before
        outcome = "overlap step by step" if is_taken else "do not overlap step by step, which would be slower"
        plain = f"the dot and its {kind_of(self.op)} {outcome}"
        remark(self.dot, "applied" if is_taken else "missed", what, plain=plain)
        if is_taken:
            first, last = (self.op, self.dot) if self.gathers else (self.dot, self.op)
            replace(last, self._gathering(cut, directions) if self.gathers else self._scattering(cut, directions))
            self.builder.block.erase_op(first)

    def _product(self, operands: dict[int, Tensor], wide: bool = False) -> Tensor:
        """Builds the dot with these in place of its own operands."""
        both = [operands.get(side, x) for side, x in enumerate(self.builder.wrap(self.dot.operands))]
        return self.builder.op(xla.DotOp, both, Shape((), F32 if wide else self.dot.shape.dtype), **self.dot.fields)

    def _passed(self, x: Tensor, direction: int) -> Tensor:
        return self.builder.op(xla.CollectivePermuteOp, [x], pairs=self._pairs(direction), channel=self.op.channel)

    def _gathering(self, cut: _Cut, directions: tuple[int, ...]) -> Tensor:
        dot, (ours,), chains = self.dot, self.builder.wrap(self.op.operands), len(directions)
        size, other = ours.dims[cut.dim] // chains, 1 - cut.side
        pieces = [ours.slice_in(cut.dim, n * size, (n + 1) * size) for n in range(chains)]
        total = None if cut.result_dim is None else self.builder.full(0, dot.shape)
        for step in range(self.size):
            for n, direction in enumerate(directions):
                piece, index = pieces[n], self._index(-direction * step) * chains + n
                pieces[n] = self._passed(piece, direction) if step + 1 < self.size else piece
                if total is not None and cut.result_dim is not None:
                    starts = [index * size if d == cut.result_dim else 0 for d in range(total.rank)]
                    total = total.dynamic_update_slice(self._product({cut.side: piece}), starts)
                    continue
                contracted = dot.lhs_contract, dot.rhs_contract
                dim = contracted[other][contracted[cut.side].index(cut.dim)]
                theirs = own_part(self.builder.wrap(dot.operands)[other], dim, index, self.size * chains)
                term = self._product({cut.side: piece, other: theirs}, wide=dot.shape.bits < 32)
                total = term if total is None else total + term
        assert total is not None
        return total.astype(dot.shape.dtype)

    def _scattering(self, cut: _Cut, directions: tuple[int, ...]) -> Tensor:
        assert cut.result_dim is not None
        operand, sums = self.builder.wrap(self.dot.operands)[cut.side], list[Tensor]()
        for step in range(self.size):
            for n, direction in enumerate(directions):
                index = self._index(-direction * (step + 1)) * 2 + n
                term = self._product({cut.side: own_part(operand, cut.dim, index, 2 * self.size)})
                total = sums[n] + term if step else term
                sums[n : n + 1] = [self._passed(total, direction) if step + 1 < self.size else total]
        ours = self.builder.concatenate(sums, cut.result_dim)
        if isinstance(self.op, xla.AllReduceOp):
            return self.builder.op(xla.AllGatherOp, [ours], groups=self.op.groups, dim=cut.result_dim)
        return ours
