"""The public functions for listing targets, interpreting programs and packing buffers."""

import operator
import time
from collections.abc import Iterable
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..analysis.basic_blocks import codes_of
from ..dialects import pods, tpu, xla
from ..dialects.locations import error_at
from ..dialects.modules import entry_function, new_context
from ..passes.manager.manager import PassManager
from ..passes.pipeline.options import Options
from ..passes.pipeline.stages import has_reached, stage_of
from ..passes.pipeline.table import passes_for
from ..passes.registry import PASSES
from ..runtime.seeds import seed_argument
from ..runtime.transfer import checked_arguments
from ..support.errors import Error
from ..support.shapes import Array, Shape
from ..support.wording import count_text
from .sources import opened


def retarget(module: ModuleOp, options: Options) -> None:
    current = tpu.target_of(module)
    target = options.applied_to(current)
    if target != current and tpu.TargetAttr.name in module.attributes and has_reached(module, "planned"):
        raise error_at(
            module,
            f"the IR is already planned for its target, {current.chip.name}",
            "drop the options that change the target",
        )
    tpu.set_target(module, target)
    if (options.num_chips or options.topology or options.batch_arguments) and stage_of(module) != "imported":
        topology = pods.topology_of(module)
        is_split = topology.chips > 1 or not options.batch_arguments
        has_chips = topology.physical_chips <= (options.num_chips or topology.chips) <= topology.chips
        if not (is_split and has_chips and options.topology in (None, str(topology))):
            chips = count_text(topology.physical_chips, "chip")
            message = f"the IR is already {stage_of(module)} for {chips}, wired as {topology}"
            raise error_at(module, message, "drop the options that change them, or start from the imported program")


def apply_late_precision(module: ModuleOp, options: Options, manager: PassManager) -> None:
    """Applies `matmul_precision` to IR that has already passed the place where the pipeline does so."""
    if options.matmul_precision != "default" and has_reached(module, "optimized"):
        if has_reached(module, "lowered"):
            raise error_at(module, f"the IR is already {stage_of(module)}, so matmul_precision cannot apply")
        manager.run([step for step in passes_for("optimized", options) if step.name == "xla-set-precision"], module)


def argument_shapes(module: ModuleOp) -> list[Shape]:
    """The shapes of the arguments that the caller gives."""
    if codes_of(module):
        shapes = [op.shape for op in module.ops if isinstance(op, tpu.BufferOp) and op.role == "argument"]
    else:
        shapes = [xla.shape_of(arg) for arg in entry_function(module).args]
    return pods.whole_arguments(module, shapes)[: len(shapes) - (xla.SEEDED in module.attributes)]


def interpret(source: Any, *arrays: Any, seed: int | None = None, max_iterations: int | None = None) -> list[Array]:
    """Returns the reference interpreter's results for a program at any stage up to `planned`.

    With the `seed` of a run, `rng` gives the numbers of that run."""
    from ..reference import interpreter
    from ..reference.pods import interpret as interpret_module

    max_iterations = interpreter.DEFAULT_MAX_ITERATIONS if max_iterations is None else max_iterations
    if type(max_iterations) is not int or max_iterations < 1:
        raise Error("max_iterations must be a positive integer")
    with opened(source) as module:
        if codes_of(module):
            raise error_at(module, "the reference interpreter cannot run machine code", "compile it and run that")
        if any(isinstance(op, xla.RngOp) for op in module.walk()):
            for name in ("xla-inline", "xla-seed-draws"):
                PASSES[name]().apply(new_context(), module)
        arguments = checked_arguments(arrays, argument_shapes(module))
        arguments += [seed_argument(seed)] * (xla.SEEDED in module.attributes)
        try:
            return interpret_module(module, arguments, max_iterations)
        except MemoryError:
            raise error_at(module, "this machine has too little memory to interpret the program") from None


def pack_buffers(
    buffers: Iterable[tuple[int, int, int]], capacity: int | None = None, time_limit: float = 1.0
) -> list[int]:
    """Returns an offset for each `(start, end, size)`, so that live buffers never overlap. `end` is exclusive."""
    from ..passes.memory import packing

    try:
        checked = [(operator.index(start), operator.index(end), operator.index(size)) for start, end, size in buffers]
    except (TypeError, ValueError):
        raise Error("each buffer must be three integers: start, end and size") from None
    for place, (start, end, size) in enumerate(checked):
        if end < start or size < 0:
            raise Error(f"buffer {place} ends before it starts, or has a negative size")
    deadline = time.monotonic() + time_limit
    return packing.pack(checked, capacity, lambda: time.monotonic() < deadline)
