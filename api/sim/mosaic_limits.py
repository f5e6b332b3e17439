"""Refuses kernels that our compiler could run and a real chip's would not, so that a test here predicts one there.

Each rule is one that JAX's own tests hold Mosaic to. Programs look for Mosaic's first words, so the messages keep them.
"""

import json
import re
from collections.abc import Iterator
from itertools import dropwhile

from ...dialects.locations import positions
from ...frontend.mosaic.locations import CallStacks
from ...frontend.mosaic.module import MosaicKernel
from ...frontend.mosaic.syntax import MosaicOp
from ...frontend.mosaic.table import integers_in
from ...support.errors import Error
from ...targets.chip import LANES, SUBLANES

_INTEGER_ARITHMETIC = re.compile(r"arith\.(add|sub|mul|and|or|xor|shl|(div|rem|shr|max|min)[su])i")


def require_mosaic_takes(kernel: MosaicKernel) -> None:
    for op, computed in _computing_ops(kernel.function):
        if reason := _refusal(op, computed):
            notes = ["a real chip refuses this kernel; --emulate=none compiles it", *_for_jax(op, kernel)]
            raise Error(f"Mosaic failed to compile TPU kernel: {reason}", notes=notes)


def _computing_ops(function: MosaicOp) -> Iterator[tuple[MosaicOp, list[bool]]]:
    """Leaves out the ops that Mosaic would fold or drop first, and tells which operands of the others vary."""
    used, constants = {name for op in function.walk() for name in op.operands}, set[str]()
    for op in function.walk():
        computed = [name not in constants for name in op.operands]
        if op.name.startswith(("arith.", "vector.broadcast")) and not any(computed):
            constants.update(op.results)
        elif not op.results or used.intersection(op.results):
            constants.difference_update(op.results)  # regions side by side use the same names
            yield op, computed


def _refusal(op: MosaicOp, computed: list[bool]) -> str | None:
    if _INTEGER_ARITHMETIC.fullmatch(op.name) and (type := op.result_types[0]).element in ("i2", "i4", "i8", "i16"):
        if type.form == "scalar":
            return f"Not implemented: Only i32 {op.name} is supported on scalars, not {type.element}"
        if op.name == "arith.addi" and type.element != "i16":
            return f"Not implemented: Only vector<i16> and vector<i32> can be added, not vector<{type.element}>"
    if op.name in ("tpu.strided_load", "tpu.strided_store") and integers_in(op.attributes["strides"])[-1] != 1:
        return "Not Implemented: Stride on last dim is not 1"
    if op.name == "tpu.dynamic_rotate" and computed[1]:
        dims, dim = op.result_types[0].dims, integers_in(op.attributes["dimension"])[0]
        if dims[dim] % (unit := {1: LANES, 2: SUBLANES}.get(len(dims) - dim, 1)):
            return f"Not implemented: unsupported unaligned shape; a computed shift needs a multiple of {unit}"
    return None


def _for_jax(op: MosaicOp, kernel: MosaicKernel) -> list[str]:
    """Gives the op's line in the form from which JAX makes a `MosaicError`, with a traceback that ends there.

    JAX 0.10 gives no line to the ops of a jitted function, so the next op's stands in."""
    stacks, later = CallStacks(kernel.text.aliases), dropwhile(lambda other: other is not op, kernel.function.walk())
    stack = next(filter(None, (stacks.of(each.location) for each in later)), None)
    at = stack and next(positions(stack), None)
    return [f'at loc("{op.name}"("{kernel.name}"({json.dumps(at.file)}:{at.line}:{at.column})))'] if at else []
