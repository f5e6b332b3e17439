"""Chooses the buffers that a branch's results take over, so that an arm which changes little copies nothing."""

from collections.abc import Callable, Iterator

from xdsl.ir import OpResult, SSAValue

from ...analysis.aliasing import in_register, only_renames, taken_over, viewed
from ...dialects import tpu, xla


def hand_over_buffers(case: xla.CaseOp, is_spare: Callable[[SSAValue], bool]) -> None:
    """Gives each result the first buffer that suits it, among those that `is_spare` allows the op to overwrite."""
    chosen: dict[SSAValue, tuple[int, SSAValue]] = {}
    for result in (result for result in case.results if not in_register(result)):
        for value in (*_passed_through(case, result), *_carry_replaced(case, result)):
            if value.type == result.type and (source := viewed(value)) not in chosen and is_spare(source):
                chosen[source] = result.index, value
                break
    if chosen or case.aliases:
        case.operands = [case.index, *(value for _, value in chosen.values())]
        case.properties["aliases"] = xla.FieldAttr(tuple(place for place, _ in chosen.values()))


def _passed_through(case: xla.CaseOp, result: OpResult) -> Iterator[SSAValue]:
    """Finds the outer values that some arm gives as this result, unchanged or updated in place."""
    found: list[SSAValue] = [result]
    for value in found:
        if not case.is_ancestor(value.owner):
            yield value
        elif isinstance(value, OpResult):
            found += [earlier for earlier in _earlier_forms(value) if earlier not in found]


def _earlier_forms(value: OpResult) -> list[SSAValue]:
    op = value.op
    if isinstance(op, xla.CaseOp):
        return [xla.yielded(region.block)[value.index] for region in op.regions]
    if only_renames(op):
        return [op.operands[value.index]]
    return [op.operands[place] for place, result in taken_over(op).items() if result is value]


def _carry_replaced(case: xla.CaseOp, result: OpResult) -> Iterator[SSAValue]:
    """Finds the carry of the loop around that the result replaces, unless another op may want to update it."""
    block = case.parent
    assert block is not None
    if isinstance(block.parent_op(), xla.WhileOp) and not xla.is_condition(block):
        for carry, following in zip(block.args, xla.yielded(block)):
            others = (use.operation for use in carry.uses if not case.is_ancestor(use.operation))
            if following is result and all(isinstance(op, tpu.LaunchOp) and not op.taken_over() for op in others):
                yield carry
