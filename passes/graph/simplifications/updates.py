"""Keeps updates from touching the whole array that they update."""

from ....dialects import xla
from ....dialects.builder import Builder
from ....dialects.rules import operands_of, splat_value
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


@RULES.on(xla.DynamicUpdateSliceOp)
def _pad_the_part(op: xla.DynamicUpdateSliceOp, _: Builder, x: Tensor, part: Tensor, *starts: Tensor) -> Tensor | None:
    """A part at a known place in a splat is a pad, which writes the array once and can fuse."""
    fill, known = splat_value(x), [splat_value(start) for start in starts]
    if fill is None or any(start is None for start in known):
        return None
    room = [n - size for n, size in zip(x.dims, part.dims)]
    low = [min(max(int(start), 0), most) for start, most in zip(known, room)]
    return part.pad(fill, low, [most - before for most, before in zip(room, low)])
