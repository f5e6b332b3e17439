"""Copies between memories that go on while kernels run. Memory planning makes them."""

from xdsl.ir import OpTraits

from ...support.shapes import Shape
from ..xla import shape_of
from ..xla.base import Op, Operand, integer, require
from .storage import is_scalar, layout_of


class StartCopyOp(Op, name="tpu.start_copy"):
    """Starts to copy an array to the memory of the result, which only a `tpu.await_copy` may use."""

    source = Operand(0)
    group = integer(0)
    """Copies of one group share a semaphore, so the wait for one is a wait for all that have started."""
    traits = OpTraits(lambda: ())

    def infer(self) -> Shape:
        shape = shape_of(self.source)
        require(not is_scalar(shape), "cannot copy a value that lives in a scalar register")
        if self.results:
            require(layout_of(self.result)[:2] == layout_of(self.source)[:2], "needs a result of its operand's layout")
            user = self.result.get_user_of_unique_use()
            require(isinstance(user, AwaitCopyOp) and user.parent is self.parent, "needs one wait, in its own block")
        return shape


class AwaitCopyOp(Op, name="tpu.await_copy"):
    """Waits for a copy, and gives it. The source is an operand because it must last until here."""

    copy = Operand(0)
    source = Operand(1)
    traits = OpTraits(lambda: ())

    def infer(self) -> Shape:
        start = self.copy.owner
        require(isinstance(start, StartCopyOp) and start.source is self.source, "needs a started copy and its source")
        return shape_of(self.source)
