"""Turns a Mosaic module into a `tpu.kernel`: its grid, and a window or a scratch block for each parameter."""

import re
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from itertools import count
from typing import NamedTuple

from xdsl.ir import Block, Region, SSAValue

from ...dialects import tpu, xla
from ...dialects.tensor import Tensor
from ...support.errors import Error, Position
from ...support.shapes import I32, Shape
from .body import BodyTranslator
from .builder import Ref
from .matrix_units import require_empty
from .memory import allocated, space_of
from .module import BlockSpec, MosaicKernel
from .operands import declared
from .syntax import MosaicParameter
from .table import word_in

_GUESSED_STEPS = 16
"""The cost model takes this for the steps along an axis whose bound is computed."""


class CallOptions(NamedTuple):
    """The compiler parameters of a kernel that matter here."""

    vmem_limit: int = 0
    checks_bounds: bool = True
    collective_id: int | None = None


class CallSignature(NamedTuple):
    """What the call of a kernel says about it."""

    inputs: tuple[Shape, ...]
    outputs: tuple[Shape, ...]
    aliases: tuple[int, ...]
    """For each output, the input whose buffer it takes over, or -1. It is empty if none does."""
    options: CallOptions
    chips: int = 1


def kernel_name(wanted: str, taken: Collection[str] = ()) -> str:
    stem = re.sub(r"\W+", "_", wanted, flags=re.ASCII).lstrip("_0123456789").rstrip("_") or "kernel"
    return next(name for n in count(1) if (name := stem if n == 1 else f"{stem}_{n}") not in (*taken, "main"))


def translate_kernel(source: MosaicKernel, name: str, call: CallSignature, place: Sequence[Position]) -> tpu.KernelOp:
    block, grid = Block(arg_types=[xla.tensor_type(shape) for shape in call.inputs + call.outputs]), source.grid
    body, places = BodyTranslator(source.text, block, place, call.chips), iter(range(len(grid)))
    bounds, body.checks_bounds = [next(places) if steps < 0 else -1 for steps in grid], call.options.checks_bounds
    with body.at(source.function):
        if (given := len(block.args) - source.computed_bounds) != len(source.operands):
            raise Error(f"the kernel has {len(source.operands)} operands and results, and its call {given}")
        body.bounds = [steps if at < 0 else Tensor(body.builder, block.args[at]) for steps, at in zip(grid, bounds)]
        _fill(body, source, call)
        kernel = tpu.KernelOp(
            regions=[Region(block)],
            symbol=name,
            grid=[_GUESSED_STEPS if steps < 0 else steps or 1 for steps in grid],
            bounds=bounds if source.computed_bounds else (),
            sequential=len(grid),
            outputs=len(call.outputs),
            authored=True,
            split=source.shared_axis,
            vmem_limit=call.options.vmem_limit,
            checks_bounds=call.options.checks_bounds,
        )
        kernel.location = body.location(source.function)
    _remove_unused_values(kernel)
    return kernel


def _fill(body: BodyTranslator, source: MosaicKernel, call: CallSignature) -> None:
    builder, barrier = body.builder, call.options.collective_id
    indices = [builder.op(tpu.GridIndexOp, [], axis=axis) for axis in range(len(source.grid))]
    refs = _operand_refs(body, source, call, indices)
    for place, parameter in enumerate(source.scratch):
        refs.append(_scratch_ref(body, parameter, _name_of(body, parameter, f"scratch{place}")))
    if barrier is not None and any(op.name == "tpu.sem_barrier" for op in source.function.walk()):
        body.barrier = builder.scratch(Shape((), I32), "semaphore", barrier)
    if 0 not in source.grid:
        body.run(source.function.regions[0], [*indices, *refs])
    require_empty(body.matrix_units)


def _scratch_ref(body: BodyTranslator, parameter: MosaicParameter, name: str) -> Ref:
    """All of a kernel's semaphores come from one line, so each gets a scope by which a trap can name it."""
    with body.in_scope(f"semaphore {name}") if space_of(parameter.type) == "semaphore" else nullcontext():
        return body.builder.named(allocated(body.builder, parameter.type), name)


def _operand_refs(body: BodyTranslator, source: MosaicKernel, call: CallSignature, indices: list[Tensor]) -> list[Ref]:
    """An input and the output that takes it over are one ref where the kernel sees all of both in one memory."""
    arguments, refs = body.builder.block.args, dict[SSAValue, Ref]()
    specs: dict[SSAValue, BlockSpec] = dict(zip(arguments[source.computed_bounds :], source.operands))
    inputs, outputs = arguments[source.computed_bounds : len(call.inputs)], arguments[len(call.inputs) :]
    heirs: dict[SSAValue, SSAValue] = {}
    for output, place in zip(outputs, call.aliases):
        if place >= source.computed_bounds + source.prefetched:
            seen = specs[output].parameter.type
            if specs[arguments[place]].parameter.type == seen and seen.dims == xla.shape_of(output).dims:
                heirs[arguments[place]] = output
    for role, arrays in (("in", inputs), ("out", outputs)):
        for place, array in ((place, array) for place, array in enumerate(arrays) if array not in heirs):
            spec, scalars = specs[array], [*indices, *[*refs.values()][: source.prefetched]]
            keeps_content = array in heirs.values() or word_in(spec.attributes.get("revisit_mode", "")) == "any"
            mode = "read" if role == "in" else "read_write" if keeps_content else "reduce"
            refs[array] = declared(body, array, spec, _name_of(body, spec.parameter, f"{role}{place}"), mode, scalars)
    return [refs[heirs.get(array, array)] for array in specs]


def _name_of(body: BodyTranslator, parameter: MosaicParameter, role: str) -> str:
    """Returns the parameter's name in Python, or else in the Mosaic text, or else one that says which it is."""
    is_numbered = re.fullmatch(r"%(arg)?\d+", parameter.name)
    return body.stacks.name_in(parameter.location) or (f"{role}_ref" if is_numbered else parameter.name[1:])


def _remove_unused_values(kernel: tpu.KernelOp) -> None:
    """Every store in Pallas also loads the old value. Blocks stay even if unused, as they take VMEM and are copied."""
    for op in reversed([*kernel.walk()]):
        is_value = op.results and not isinstance(op, tpu.BlockOp | tpu.RandomBitsOp)
        if is_value and not any(result.first_use for result in op.results):
            op.detach()
            op.erase()
