"""Matrix products and convolutions."""

from ...support.shapes import F32, Shape
from .base import Ints, Op, Operand, choice, integer, integers, require, require_dims, require_lengths
from .reduction import window_count

PRECISIONS = ("default", "high", "highest")


class ContractionOp(Op):
    lhs = Operand(0)
    rhs = Operand(1)
    precision = choice(*PRECISIONS, default="default")

    @property
    def passes(self) -> int:
        """Of bf16 parts through the matrix unit."""
        return {"default": 1, "high": 3, "highest": 6}[self.precision] if self.shapes[0].dtype == F32 else 1

    def result_of(self, dims: list[int]) -> Shape:
        return (self.shape if self.results else self.shapes[0]).with_dims(dims)


class DotOp(ContractionOp, name="xla.dot"):
    """The result has the batch dimensions, then the free ones of `lhs`, then those of `rhs`."""

    lhs_batch = integers(())
    rhs_batch = integers(())
    lhs_contract = integers(())
    rhs_contract = integers(())

    @property
    def lhs_free(self) -> Ints:
        return tuple(d for d in range(self.shapes[0].rank) if d not in self.lhs_batch + self.lhs_contract)

    @property
    def rhs_free(self) -> Ints:
        return tuple(d for d in range(self.shapes[1].rank) if d not in self.rhs_batch + self.rhs_contract)

    def infer(self) -> Shape:
        lhs, rhs = self.shapes
        require_dims(self.lhs_batch + self.lhs_contract, lhs.rank, "the batch and contracting dims of lhs")
        require_dims(self.rhs_batch + self.rhs_contract, rhs.rank, "the batch and contracting dims of rhs")
        for what, ours, theirs in (
            ("batch", self.lhs_batch, self.rhs_batch),
            ("contracting", self.lhs_contract, self.rhs_contract),
        ):
            left, right = [lhs.dims[d] for d in ours], [rhs.dims[d] for d in theirs]
            require(left == right, f"has {what} dimensions of different sizes: {left} and {right}")
        dims = [lhs.dims[d] for d in self.lhs_batch + self.lhs_free] + [rhs.dims[d] for d in self.rhs_free]
        return self.result_of(dims)


class ConvolutionOp(ContractionOp, name="xla.convolution"):
    """Channels last: `[batch, spatial..., in] x [spatial..., in, out] -> [batch, spatial..., out]`.

    Readers express other dimension orders with transposes, and window reversal with a reverse.
    """

    strides = integers()
    low = integers()
    high = integers()
    lhs_dilation = integers()
    rhs_dilation = integers()
    feature_groups = integer(1)
    batch_groups = integer(1)

    def infer(self) -> Shape:
        lhs, rhs = self.shapes
        require(lhs.rank == rhs.rank >= 2, "needs operands of one rank, at least 2")
        (batch, *spatial, features), (*kernel, inputs, outputs) = lhs.dims, rhs.dims
        window = {key: getattr(self, key) for key in ("strides", "low", "high", "lhs_dilation", "rhs_dilation")}
        require_lengths(len(spatial), **window)
        groups = (self.feature_groups, self.batch_groups)
        require(min(groups) == 1, "needs positive group counts, one of them 1")
        require(batch % self.batch_groups == outputs % max(groups) == 0, "has groups that do not divide evenly")
        expected = inputs * self.feature_groups
        require(features == expected, f"has {features} input features, but a kernel for {expected}")
        counts = map(window_count, spatial, kernel, *window.values())
        return self.result_of([batch // self.batch_groups, *counts, outputs])
