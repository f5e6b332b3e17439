"""Verifies a module, with located errors, and with the dominance check that xDSL lacks."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsolatedFromAbove, IsTerminator, NoTerminator
from xdsl.utils.exceptions import VerifyException

from . import tpu
from .locations import error_at
from .nesting import ops_of

DEEPEST_NESTING = 48
"""How deep regions may nest. xDSL's printer overflows Python's stack at about 200."""
_ISOLATED = IsolatedFromAbove()
"""An instance matches no subclass, and so lets an imported scalar function use outer values."""


def verify(module: ModuleOp) -> None:
    _verify_op(module, set(), 0)
    _verify_launches(module)


def _verify_launches(module: ModuleOp) -> None:
    """Checks all launches against their kernels at once, as looking up one symbol costs as much as listing all."""
    kernels = tpu.kernels_of(module)
    for function in module.ops:
        for op in function.walk() if isinstance(function, FuncOp) else ():
            if isinstance(op, tpu.LaunchOp):
                try:
                    op.verify_against(kernels.get(op.kernel))
                except VerifyException as error:
                    raise error_at(op, f"'{op.name}' {error}") from None


def _verify_op(op: Operation, visible: set[SSAValue], depth: int) -> None:
    if not visible.issuperset(op.operands):
        place = next(place for place, operand in enumerate(op.operands) if operand not in visible)
        raise error_at(op, f"operand {place} of '{op.name}' is not defined before this use")
    if isinstance(op, tpu.CodeOp) and op.has_sound_pending_items():
        return
    for region in op.regions:
        if depth > DEEPEST_NESTING:
            raise error_at(op, f"regions are nested more than {DEEPEST_NESTING} deep")
        if region.first_block is not region.last_block:
            raise error_at(op, f"a region of '{op.name}' has more than one block")
        for block in region.blocks:
            _verify_block(op, block, set() if op.has_trait(_ISOLATED) else visible, depth + 1)
    try:
        op.verify_()
    except VerifyException as error:
        raise error_at(op, f"'{op.name}' {error}") from None


def _verify_block(owner: Operation, block: Block, visible: set[SSAValue], depth: int) -> None:
    last = block.last_op
    if not owner.has_trait(NoTerminator) and not (last and last.has_trait(IsTerminator)):
        raise error_at(last or owner, f"a region of '{owner.name}' does not end with a return")
    defined: list[SSAValue] = list(block.args)
    visible.update(defined)
    for op in ops_of(block):
        if not op.results and op is not last and op.has_trait(IsTerminator):
            raise error_at(op, f"'{op.name}' must be the last op of its region")
        _verify_op(op, visible, depth)
        visible.update(op.results)
        defined += op.results
    visible.difference_update(defined)
