"""What a whole convolution costs on each unit, depending on what its arrays have on their lanes."""

from collections.abc import Sequence
from functools import cache

from ..analysis.vmem import registers
from ..dialects import xla
from ..support.shapes import F32, Shape
from ..targets.chip import Chip
from . import rates
from .feeds import OperandBlock, OperandLoops, plan_reading
from .matmul import transposing_cycles
from .product import Contraction, RoleChoice
from .stencil import stencil_axes

_IMPOSSIBLE = 1e15
"""The price of what a unit cannot do. It is finite, so that differences between prices stay numbers."""
_WIDENING = 1.5
"""The cycles for storing a register of a stencil's operand as f32, or for reading back one of its results."""
Lanes = tuple[int | None, ...]
"""The dimension that each operand has on its lanes."""


class WindowPrices:
    def __init__(
        self, op: xla.ConvolutionOp | xla.WindowProductOp, sizes: Sequence[int], shapes: Sequence[Shape], chip: Chip
    ) -> None:
        """Prices the op as if its loops had these sizes, and its operands these shapes."""
        self.nest, self.sizes, self.shapes = op.indexing()._replace(sizes=tuple(sizes)), sizes, shapes
        self.chip, self.passes = chip, op.passes
        self.contraction = Contraction(op, chip) if isinstance(op, xla.ContractionOp) else None
        self.by_unit, self._choice, self._on_vector_unit = (
            cache(self._by_unit),
            cache(self._roles),
            cache(self._stencil),
        )

    def _by_unit(self, lhs_lane: int, rhs_lane: int, row: int | None, lane: int) -> tuple[float, float]:
        """Gives the cycles on the matrix unit and on the vector unit. `row` and `lane` are the result's dimensions."""
        lanes = tuple(d if x.dims[d] > 1 else None for x, d in zip(self.shapes, (lhs_lane, rhs_lane)))
        return self._on_matrix_unit(lanes, row, lane), self._on_vector_unit(lanes, lane)

    def _roles(self, contraction: Contraction, lanes: Lanes) -> RoleChoice:
        operands = [OperandBlock(x.dims, d, 0, 1) for x, d in zip(self.shapes, lanes)]
        return RoleChoice(contraction, self.nest.sizes, operands, self.chip)

    def _on_matrix_unit(self, lanes: Lanes, row: int | None, lane: int) -> float:
        if self.contraction is None:
            return _IMPOSSIBLE
        choice, wanted = self._choice(self.contraction, lanes), lane if self.sizes[lane] > 1 else None
        return self.passes * choice.cycles(choice.best(row, wanted), wanted)

    def _stencil(self, lanes: Lanes, lane: int) -> float:
        nest, chip = self.nest, self.chip
        cycles = rates.vector(chip, stencil_axes(nest, nest.sizes, lane=lane).instructions)
        for number, (x, natural) in enumerate(zip(self.shapes, lanes)):
            loops = OperandLoops(nest, number, nest.sizes)
            feed = plan_reading(loops, OperandBlock(x.dims, natural, 0, 1), F32, lane, chip)
            cycles += _WIDENING * registers(x.dims, feed.lane) + transposing_cycles(x, natural, feed.lane, chip)
            cycles += feed.cycles
        return cycles + _WIDENING * registers(nest.sizes[: nest.kept], lane)
