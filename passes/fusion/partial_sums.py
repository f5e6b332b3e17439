import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...analysis.program import is_view
from ...analysis.tiles.demand import Untileable
from ...analysis.tiles.space import Space
from ...cost import rates
from ...cost.kernel import FusionModel
from ...cost.tile_sizes import choose_tile, cost_of
from ...dialects import tpu, xla
from ...dialects.builder import Builder
from ...dialects.modules import entry_function
from ...dialects.nesting import ops_in
from ...dialects.tensor import Tensor, identity
from ...support.shapes import BF16, F32
from ..remarks import remark
from .outline import make_fusion

_LEAST_LAUNCHES = 4
"""A kernel whose copies take less time than this many launches has nothing to gain from a further one."""
_LEAST_TERMS = 64
"""A partial result must stand for this many elements, or storing it would add much traffic."""


@dataclass(frozen=True)
class ShareReductions(ModulePass):
    """Gives each core a part of a long reduction whose results are too few to share, such as the sums of columns.

    The fusion then gives a partial result for each core, and a small one after it combines them. Needs `xla-fuse`.
    """

    name = "xla-share-reductions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = tpu.target_of(op)
        for fusion in ops_in(entry_function(op), xla.FusionOp) if target.cores > 1 else ():
            if _is_a_long_reduction(fusion, target):
                _share(fusion, target)


def _is_a_long_reduction(fusion: xla.FusionOp, target: tpu.Target) -> bool:
    ops = list(fusion.body.ops)
    if fusion.tile or any(isinstance(op, xla.ProductOp | xla.InPlaceOp | xla.ControlFlowOp) for op in ops):
        return False
    longest = max((op.shapes[0].bytes for op in ops if isinstance(op, xla.ReduceOp)), default=0)
    return rates.hbm(target.chip, longest) > _LEAST_LAUNCHES * rates.launch(target.chip)


def _best(fusion: xla.FusionOp, target: tpu.Target) -> tuple[float, bool]:
    """Returns the cycles with the best tile, and whether that leaves a core idle."""
    try:
        model = FusionModel(space := Space.of(fusion), target)
    except Untileable:
        return math.inf, False
    if (tile := choose_tile(model, fusion.vmem_bytes)) is None:
        return math.inf, False
    shared = math.prod(math.ceil(size / n) for size, n in zip(space.dims, tile))
    return cost_of(model, tile).cycles, shared < target.cores


def _share(fusion: xla.FusionOp, target: tpu.Target) -> None:
    least, idles = _best(fusion, target)
    if not idles:
        return
    trials, best = [_in_parts(fusion, *way) for way in _ways(Space.of(fusion), target.cores)], None
    for ops, results in trials:
        cycles = sum(_best(op, target)[0] for op in ops if isinstance(op, xla.FusionOp))
        if cycles < least and all(isinstance(op, xla.FusionOp) or is_view(op) for op in ops):
            least, best = cycles, (ops, results)
    for op in (op for trial in trials if trial != best for op in reversed(trial[0])):
        op.erase()
    if best:
        remark(fusion, "applied", f"each core reduces a part of {fusion.label}")
        Rewriter.replace_op(fusion, *best)


def _ways(space: Space, cores: int) -> list[tuple[int, int]]:
    """Lists reduced loops, each with a number of parts: one for each core, or one for each index."""
    if any(
        not isinstance(op, xla.ReduceOp) or identity(op.combiner, op.shape.dtype) is None for op in space.final_sums
    ):
        return []
    reduced = dict(list(enumerate(space.sizes))[len(space.dims) :])
    most = math.prod(reduced.values()) // _LEAST_TERMS
    cut = [(loop, cores) for loop, size in reduced.items() if size % cores == 0]
    return cut[:1] + [(loop, size) for loop, size in reduced.items() if cores < size <= most][:1]


def _in_parts(original: xla.FusionOp, loop: int, parts: int) -> tuple[list[Operation], list[SSAValue]]:
    """Gives the ops that could replace the fusion, and their results."""
    fusion = original.clone()
    space, fusion.operands = Space.of(fusion), []
    sums = [op for op in space.final_sums if isinstance(op, xla.ReduceOp)]
    outside: dict[SSAValue, SSAValue] = dict(zip(fusion.body.args, original.operands))
    end, ends = xla.terminator(fusion.body), dict(enumerate(fusion.results))
    cut: dict[int, SSAValue] = {}
    for place, root in enumerate(space.roots):
        if loop in space.maps[root]:
            cut[place] = _cut(Tensor(Builder.at(end), root), space.maps[root].index(loop), parts).value
            tpu.set_storage(cut[place], tpu.Storage(linear=tpu.layout_of(ends[place]).linear))
    partials = [_reduce_in_parts(op, sorted(op.dims)[loop - len(space.dims)], parts) for op in sums]
    rest = {place: root for place, root in enumerate(end.operands) if place not in cut}

    def outlined(values: Sequence[SSAValue]) -> xla.FusionOp:
        needed = {value.owner for value in values}
        for op in reversed(ops := list(fusion.body.ops)):
            if op in needed:
                needed.update(operand.owner for operand in op.operands if operand not in outside)
        new = make_fusion([op for op in ops if op in needed], values, fusion.label)
        new.operands, new.properties = [outside[operand] for operand in new.operands], dict(fusion.properties)
        outside.update(zip(values, new.results))
        return new

    first, last = outlined([*partials, *cut.values()]), outlined(list(rest.values()))
    last.properties["label"] = xla.FieldAttr(f"{fusion.label}_total")
    views = {place: xla.ReshapeOp(outside[value], result=xla.shape_of(ends[place])) for place, value in cut.items()}
    results = dict[int, SSAValue](zip(rest, last.results)) | {place: view.result for place, view in views.items()}
    for place, old in ends.items():
        tpu.set_storage(results[place], tpu.storage_of(old))
    for view in views.values():
        view.location = fusion.location
    return [first, last, *views.values()], [results[place] for place in ends]


def _cut(x: Tensor, dim: int, parts: int) -> Tensor:
    rest = [x.dims[dim] // parts] * (parts < x.dims[dim])
    return x.reshape([*x.dims[:dim], parts, *rest, *x.dims[dim + 1 :]])


def _reduce_in_parts(op: xla.ReduceOp, dim: int, parts: int) -> SSAValue:
    """Replaces a reduction with two, and returns the results of the first. Those of bf16 stay in f32 between them."""
    assert op.combiner
    builder = Builder.at(op)
    x, init = (x.astype(F32) if x.dtype == BF16 else x for x in builder.wrap(op.operands))
    cut = _cut(x, dim, parts)
    each = cut.reduce(op.combiner, sorted({d + (cut.rank - x.rank) * (d >= dim) for d in op.dims} - {dim}))
    place = sum(d not in op.dims for d in range(dim))
    each = each.transpose(sorted(range(each.rank), key=lambda d: d != place))
    stored = each.reshape([parts, *[1] * (2 - op.shape.rank), *op.shape.dims])  # no tile then holds two parts
    total = stored.reduce(op.combiner, range(stored.rank - op.shape.rank))
    total = builder.op(op.combiner, [total, init.broadcast(total.dims)])
    Rewriter.replace_op(op, [], [total.astype(op.shape.dtype).value])
    return stored.value
