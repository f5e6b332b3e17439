from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...analysis.legality import MOST_OPS
from ...analysis.program import device_ops
from ...analysis.trip_counts import Counted, counted
from ...dialects import tpu, xla
from ...dialects.builder import Builder, inline_in_place
from ...dialects.modules import functions_of
from ...dialects.rules import remove_dead_code
from ..remarks import remark

_MOST_UNROLLED = 8


def _loops(module: ModuleOp) -> list[tuple[str, xla.WhileOp]]:
    """Lists the loops, outer ones first, each with the name of its function."""
    functions = [(name, function) for name, function in functions_of(module).items() if not function.is_declaration]
    return [(name, op) for name, function in functions for op in device_ops(function) if isinstance(op, xla.WhileOp)]


def unplanned_loops(module: ModuleOp) -> list[xla.WhileOp]:
    """Lists the loops whose buffers have no place yet, inner ones first."""
    return [loop for _, loop in reversed(_loops(module)) if not any(tpu.storage_of(x).space for x in loop.results)]


@dataclass(frozen=True)
class SimplifyLoops(ModulePass):
    """Drops loops that never run, inlines those that run once, and unrolls short ones that pass on a constant table.

    In the other counted loops, it settles the comparisons, selects and clamps that the counters' ranges decide. After
    such a loop, its counters are constants.
    """

    name = "xla-simplify-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for loop in unplanned_loops(op):
            if all(map(xla.is_pure, list(loop.condition.ops)[:-1])) and (found := counted(loop)):
                _simplify(found)
        remove_dead_code(op)


def _simplify(found: Counted) -> None:
    loop = found.loop
    if found.trips < 2:
        remark(loop, "applied", "inlined a loop that runs once" if found.trips else "dropped a loop that never runs")
        if found.trips:
            inline_in_place(loop, loop.body)
        else:
            Rewriter.replace_op(loop, [], loop.operands)
        return
    if _rotates_a_table(found):
        remark(loop, "applied", f"unrolled a loop of {found.trips} trips, so that the table that it carries folds away")
        builder = Builder.at(loop)
        carried = builder.wrap(loop.operands)
        for _ in range(found.trips):
            carried = builder.inline(loop.body, carried)
        Rewriter.replace_op(loop, [], [x.value for x in carried])
        return
    for inner in list(device_ops(loop)):
        if (settled := _settled(inner, found)) is not None:
            Rewriter.replace_op(inner, [], [settled])
    fix_final_counters(found)


def _rotates_a_table(found: Counted) -> bool:
    """Whether a few light trips take their constants from a table that they pass on, as Threefry's rounds do."""
    *ops, _ = found.loop.body.ops
    light = (xla.ElementwiseOp, xla.RearrangingOp, xla.ReshapeOp, xla.ConcatenateOp, xla.ConstantOp)
    if not all(isinstance(op, light) for op in ops):
        return False
    on_arrays = sum(isinstance(op, xla.ElementwiseOp) and op.shape.rank > 0 for op in ops)
    carried = zip(found.loop.operands, found.loop.body.args, xla.yielded(found.loop.body))
    tables = [arg for first, arg, then in carried if isinstance(first.owner, xla.ConstantOp) and then is not arg]
    is_read = any(isinstance(use.operation, xla.SliceOp) for table in tables for use in table.uses)
    return is_read and found.trips * max(on_arrays, 1) <= MOST_OPS and found.trips <= _MOST_UNROLLED


def fix_final_counters(found: Counted) -> None:
    for place, counter in found.counters.items():
        if (result := found.loop.results[place]).first_use:
            final = Builder.at(found.loop).full(counter.at(found.trips), xla.shape_of(result))
            result.replace_all_uses_with(final.value)


def _settled(op: Operation, found: Counted) -> SSAValue | None:
    """Returns the value that the op has in every trip, if the counters' ranges decide it."""
    if isinstance(op, xla.SelectOp) and not op.shape.dims and isinstance(known := op.condition.owner, xla.ConstantOp):
        return op.on_true if known.literal.elements[0] else op.on_false
    if not isinstance(op, xla.CompareOp | xla.MinimumOp | xla.MaximumOp):
        return None
    x, y = map(found.counter, op.operands)
    if x is None or y is None:
        return None
    low, high = sorted(x.at(trip) - y.at(trip) for trip in (0, found.trips - 1))
    if isinstance(op, xla.CompareOp):
        signs = {"L"} if high < 0 else {"G"} if low > 0 else {"E", *"L" * (low < 0), *"G" * (high > 0)}
        true_for = {"LT": "L", "LE": "LE", "EQ": "E", "NE": "LG", "GE": "GE", "GT": "G"}[op.direction]
        outcomes = {sign in true_for for sign in signs}
        return Builder.at(op).full(outcomes.pop(), op.shape).value if len(outcomes) == 1 else None
    if low < 0 < high:
        return None
    return op.operands[int((high <= 0) == isinstance(op, xla.MaximumOp))]


@dataclass(frozen=True)
class PrintTripCounts(ModulePass):
    """Prints how often each loop runs, and the start and step of its counters."""

    name = "print-trip-counts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for number, (function, loop) in enumerate(_loops(op)):
            if (found := counted(loop)) is None:
                print(f"// @{function} loop {number}: not counted")
                continue
            counters = "".join(f", #{place} from {c.start} by {c.step}" for place, c in found.counters.items())
            print(f"// @{function} loop {number}: {found.trips} trips{counters}")
