"""Keeps an update in place when the program chooses between the updated array and the old one."""

from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.rules import operands_of
from ....dialects.tensor import Tensor
from .broadcasts import narrowed, varying_dims
from .table import RULES


@RULES.on(xla.SelectOp)
def _select_the_part(op: xla.SelectOp, _: Builder, condition: Tensor, *choices: Tensor) -> Tensor | None:
    """Selects only within the box that is updated, as the two arrays agree everywhere else."""
    for new, old in (choices, choices[::-1]):
        update = new.value.owner
        if not (
            isinstance(update, xla.DynamicUpdateSliceOp) and update.operand is old.value and new.value.has_one_use()
        ):
            continue
        part, *starts = operands_of(new)[1:]
        along = varying_dims(condition)
        if along is not None and all(part.dims[d] == old.dims[d] for d in along):
            wanted = narrowed(condition, along).broadcast(part.dims, along)
        else:
            wanted = condition.dynamic_slice(starts, part.dims)
        kept = old.dynamic_slice(starts, part.dims)
        chosen = wanted.select(part, kept) if new is choices[0] else wanted.select(kept, part)
        return old.dynamic_update_slice(chosen, starts)
    return None
