"""Frees a buffer by running its last reader before the peak, which costs no time."""

from xdsl.ir import Operation, SSAValue

from ...analysis.aliasing import Liveness
from ...analysis.program import is_view
from ...dialects import tpu
from ...dialects.builder import move_before
from ...support.shapes import bytes_text
from ..remarks import remark
from .rematerialize import Idle


def hoist_readers(liveness: Liveness, idle: list[Idle]) -> bool:
    """Moves up each launch that alone keeps more bytes live than it makes, and returns whether there was one."""
    kept: dict[tpu.LaunchOp, list[Idle]] = {}
    for one in idle:
        if isinstance(one.next, tpu.LaunchOp) and all(use.operation is one.next for use in one.later_uses):
            kept.setdefault(one.next, []).append(one)
    moved = False
    for launch, freed in kept.items():
        saving = sum(one.buffer.bytes for one in freed) - sum(tpu.layout_of(x).bytes for x in launch.results)
        if saving > 0 and _can_move(launch, liveness) and (place := _place_for(launch, freed, liveness)):
            for op in [*(view for x in launch.operands for view in _views(x)), launch]:
                if op.parent is place.parent and place.is_before_in_block(op):
                    move_before(op, place)
            name, moved = launch.origin or launch.kernel, True
            remark(launch, "applied", f"{name} runs earlier, which frees {bytes_text(saving)}")
    return moved


def _can_move(launch: tpu.LaunchOp, liveness: Liveness) -> bool:
    """Whether it only fills new buffers. That of a loop's carry, for one, holds the earlier value until then."""
    starts = {liveness.of[result].start for result in launch.results if result in liveness.of}
    return starts == {liveness.times[launch]} and not (launch.has_effects or launch.lends)


def _place_for(launch: tpu.LaunchOp, freed: list[Idle], liveness: Liveness) -> Operation | None:
    """Returns the op before which the launch can run, if that is no later than the peak.

    It stays behind the other readers of what it frees, and of a donated operand, whose place a result may take."""
    sources = (views[0].operands[0] if (views := _views(x)) else x for x in launch.operands)
    stops = {*(source.owner for source in sources), *(one.last for one in freed)}
    donated = {buffer for x in launch.operands if (buffer := liveness.of.get(x)) and buffer.is_donated}
    place = before = launch
    while (before := before.prev_op) and before not in stops:
        if not is_view(before):
            if any(liveness.of.get(operand) in donated for op in before.walk() for operand in op.operands):
                break
            place = before
    return place if liveness.times[place] <= freed[0].peak else None


def _views(value: SSAValue) -> list[Operation]:
    """Returns the views that lead to the value, in their order."""
    op = value.owner
    return [*_views(op.operands[0]), op] if isinstance(op, Operation) and is_view(op) else []
