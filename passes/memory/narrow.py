"""Cuts a kernel down to some of its results, so that one value of a fused kernel can be computed without the others."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ...cost import ops as estimates
from ...cost.launches import KernelPlans, plan_of_kernel, spaces_of
from ...cost.plan import KernelPlan
from ...dialects import tpu, xla
from ...dialects.modules import entry_function
from ...dialects.nesting import ops_in, values_read
from ...support.graphs import reachable
from .kernels import end_of_blocks


class KernelPart(NamedTuple):
    """A kernel, and the places of the operands and results that it keeps from a launch of the whole."""

    kernel: tpu.KernelOp
    plan: KernelPlan
    inputs: Sequence[int]
    outputs: Sequence[int]
    share_of_flops: float = 1

    def cycles(self, whole: tpu.LaunchOp) -> float:
        spaces, places = spaces_of(whole), [*self.inputs, *(len(whole.operands) + place for place in self.outputs)]
        return self.plan.time([spaces[place] for place in places]).cycles


class KernelParts:
    """Makes the parts of a module's kernels. A part enters the module with its first launch."""

    def __init__(self, module: ModuleOp, costs: KernelPlans) -> None:
        self.module, self.costs = module, costs
        self._known: dict[Hashable, KernelPart] = {}
        self._involved: set[str] = set()

    def of(self, launch: tpu.LaunchOp, results: Collection[SSAValue]) -> KernelPart:
        """Returns the least part of the launch's kernel that gives these results."""
        wanted = frozenset(place for place, result in enumerate(launch.results) if result in results)
        if (key := (launch.kernel, launch.aliases, wanted)) not in self._known:
            kernel, every = self.costs.kernels[launch.kernel], range(len(launch.results))
            is_fixed = kernel.authored or kernel.bounds or kernel.typical or max(launch.aliases, default=-1) >= 0
            part = None if is_fixed or len(wanted) == len(every) else _cut(kernel, wanted, self.costs.target)
            self._known[key] = part or KernelPart(kernel, self.costs.of(launch), range(len(launch.operands)), every)
        return self._known[key]

    def launch(self, part: KernelPart, whole: tpu.LaunchOp, operands: Sequence[SSAValue]) -> tpu.LaunchOp:
        """Builds a launch of the part, with an operand for each of its inputs."""
        properties, kernels = dict(whole.properties), self.costs.kernels
        if part.kernel.parent is None:
            name = next(name for n in count(1) if (name := f"{whole.kernel}.{n}") not in kernels)
            part.kernel.properties["symbol"], kernels[name] = xla.FieldAttr(name), part.kernel
            self.module.body.block.insert_op_after(part.kernel, kernels[whole.kernel])
            self._involved |= {name, whole.kernel}
        if part.kernel.symbol != whole.kernel:
            flops = round(whole.flops * part.share_of_flops)
            fields = {"kernel": part.kernel.symbol, "origin": whole.origin or whole.kernel, "flops": flops}
            properties = {key: value for key, value in properties.items() if key not in ("aliases", "flops")}
            properties |= {key: xla.FieldAttr(value) for key, value in fields.items() if value}
        types = [whole.result_types[place] for place in part.outputs]
        return tpu.LaunchOp.create(
            operands=operands, result_types=types, properties=properties, location=whole.location
        )

    def erase_unlaunched(self) -> None:
        """Erases the parts whose launches were undone, and the kernels that only their parts stand for now."""
        launched = {launch.kernel for launch in ops_in(entry_function(self.module), tpu.LaunchOp)}
        for name in self._involved - launched:
            self.module.body.block.erase_op(self.costs.kernels.pop(name))


def _cut(whole: tpu.KernelOp, wanted: Collection[int], target: tpu.Target) -> KernelPart | None:
    """Returns None if the wanted results need all the others, as when they are read back from those."""
    kernel = whole.clone()
    inputs, outputs = list(kernel.input_args), list(kernel.output_args)
    needed = _needed(kernel, [outputs[place] for place in wanted])
    if all(output in needed for output in outputs):
        return None
    for op in reversed(list(_statements(kernel))):
        if op not in needed:
            op.detach()
            op.erase()
    for argument in [argument for argument in kernel.body.args if argument not in needed]:
        kernel.body.erase_arg(argument)
    kept = [[place for place, argument in enumerate(side) if argument in needed] for side in (inputs, outputs)]
    kernel.properties["outputs"] = xla.FieldAttr(len(kept[1]))
    if whole.arena_bytes >= 0:  # a value that lay in a window may need a temporary now
        freed = end_of_blocks(whole) - end_of_blocks(kernel)
        kernel.properties["arena_bytes"] = xla.FieldAttr(whole.arena_bytes + freed)
    return KernelPart(kernel, plan_of_kernel(kernel, target), kept[0], kept[1], _flops(kernel) / (_flops(whole) or 1))


def _statements(around: tpu.KernelOp | tpu.NestOp) -> Iterator[Operation]:
    """Yields the ops of a body and of its nests. The region of any other op, such as a reduction, stays whole."""
    for op in around.body.ops:
        yield op
        if isinstance(op, tpu.NestOp):
            yield from _statements(op)


def _needed(kernel: tpu.KernelOp, outputs: list[SSAValue]) -> set[Operation | SSAValue]:
    """Returns the ops and values that the outputs depend on, be it through blocks of memory."""
    writers: dict[SSAValue, list[Operation | SSAValue]] = defaultdict(list)
    roots: list[Operation | SSAValue] = [*outputs]
    for op in _statements(kernel):
        if isinstance(op, tpu.WriteOp) and isinstance(op.ref.owner, tpu.BlockOp):
            writers[op.ref].append(op)
        elif isinstance(op, tpu.PutOp):
            writers[op.array].append(op)
        elif isinstance(op, tpu.WindowOp) and op.mode != "read":
            writers[op.array].append(op.result)
        elif not (isinstance(op, tpu.BlockOp | tpu.ReadOp | tpu.NestOp) or xla.is_pure(op)):
            roots.append(op)

    def sources(item: Operation | SSAValue) -> Iterator[Operation | SSAValue]:
        if isinstance(item, Operation):
            yield from item.operands if isinstance(item, tpu.NestOp) else values_read(item)
            if isinstance(around := item.parent_op(), tpu.NestOp):
                yield around
        else:
            yield from writers[item]
            if isinstance(item.owner, Operation):
                yield item.owner

    return set(reachable(roots, sources))


def _flops(kernel: tpu.KernelOp) -> float:
    return sum(map(estimates.flops, ops_in(kernel, xla.ProductOp)))
