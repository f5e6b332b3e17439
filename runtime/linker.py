"""Links a scheduled module into an executable image."""

from itertools import islice
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..dialects import pods, tpu, xla
from ..dialects.locations import authors_lines, error_at, positions
from ..support.errors import Error
from ..targets.instruction import Label
from .encoding import encode
from .image import Image, ImageBuffer
from .lines import AUTHORED_LINES, as_metadata
from .pod import Pod
from .positions import INSTRUCTION_POSITIONS, TEXTS
from .program import ENTRY, BundleChecker, Kernel
from .seeds import SEEDED
from .segments import Segment, segment_text


def link(module: ModuleOp, metadata: dict[str, Any]) -> Image:
    target = tpu.target_of(module)
    chip, codes = target.chip, [op for op in module.ops if isinstance(op, tpu.CodeOp)]
    names = [code.symbol for code in codes]
    if names.count(ENTRY) != 1 or len(set(names)) != len(names):
        raise error_at(module, f"the module needs a tpu.code @{ENTRY}, and no two of one name")
    checker, callable_names = BundleChecker(chip), set(names)
    kernels = [_kernel(code, checker, callable_names) for code in codes]
    table = [op for op in module.ops if isinstance(op, tpu.BufferOp)]
    in_vmem = [op for op in table if op.storage.space == "vmem" and op.role == "temporary"]
    # Temporaries that share a place are one entry; the plan in the metadata tells them apart.
    temporaries = {
        op.storage: op for op in sorted(table, key=_end) if op.role == "temporary" and op.storage.space != "vmem"
    }
    buffers = tuple(map(_buffer, [*(op for op in table if op.role != "temporary"), *temporaries.values()]))
    metadata = metadata | {"buffers": [_planned(op) for op in table if op.live]}
    memory = {"vmem": max([*(code.vmem[0] for code in codes), *map(_end, in_vmem)]), "smem": chip.smem_bytes}
    segments = [op for op in module.ops if isinstance(op, tpu.SegmentOp)]
    for buffer in (*buffers, *(buffer for op in segments for buffer in Segment.of(op).buffers)):
        memory[buffer.space] = max(memory.get(buffer.space, 0), buffer.end)
    spills, texts = sum(code.spills for code in codes), tuple(map(segment_text, segments))
    metadata |= _pod_metadata(module, table) | ({SEEDED: True} if xla.SEEDED in module.attributes else {})
    if lines := {code.symbol: found for code in codes if (found := _instruction_positions(code))}:
        metadata[INSTRUCTION_POSITIONS] = lines
    metadata |= {AUTHORED_LINES: x} if (x := {code.symbol: _lines(code) for code in codes if code.authored}) else {}
    metadata |= {TEXTS: x} if (x := {code.symbol: _listed(code.texts) for code in codes if code.texts}) else {}
    try:
        return Image(chip, target.cores, encode(kernels), buffers, memory, metadata | {"spills": spills}, texts)
    except Error as error:
        raise error_at(module, error.message) from None


def _instruction_positions(code: tpu.CodeOp) -> list[str]:
    """Returns the source position of each instruction, or nothing unless all were read from text."""
    found = []
    for op in code.instruction_ops() if code.pending is None else ():
        if (position := next(positions(op.location), None)) is None:
            return []
        found.append(str(position))
    return found


def _lines(code: tpu.CodeOp) -> dict[str, Any]:
    return as_metadata(authors_lines(instruction.location for instruction in tpu.instructions_in(code.items)))


def _listed(value: Any) -> Any:
    return [*map(_listed, value)] if isinstance(value, tuple) else value


def _pod_metadata(module: ModuleOp, table: list[tpu.BufferOp]) -> dict[str, Any]:
    if pods.chips_of(module) == 1:
        return {}
    arguments, results = (
        pods.placements(module, key, [op.shape for op in table if op.role == role])
        for key, role in ((pods.ARGUMENTS, "argument"), (pods.RESULTS, "result"))
    )
    pod = Pod(pods.topology_of(module), arguments, results, bool(pods.get(module, pods.SYMMETRIC)))
    return {"pod": pod.as_metadata(), "collectives": pods.get(module, pods.COLLECTIVES, 0)}


def _kernel(code: tpu.CodeOp, checker: BundleChecker, names: set[str]) -> Kernel:
    items: list[Any] = []
    for place, item in enumerate(code.items):
        if isinstance(item, tpu.Bundled):
            items.append(bundle := item.instructions)
            try:
                checker.check(bundle)
                if bundle[-1].opcode.name == "call" and bundle[-1].operands[0].name not in names:
                    raise Error(f"there is no kernel {bundle[-1].operands[0]}")
            except Error as error:
                raise error_at(list(code.body.ops)[place], error.message) from None
        elif isinstance(item, Label):
            items.append(item)
    return Kernel(code.symbol, items)


def _end(op: tpu.BufferOp) -> int:
    return op.storage.offset + tpu.layout_of(op.result).bytes


def _planned(op: tpu.BufferOp) -> dict[str, Any]:
    return {
        "role": op.role,
        "shape": str(op.shape),
        "space": op.storage.space,
        "offset": op.storage.offset,
        "bytes": tpu.layout_of(op.result).bytes,
        "unpadded_bytes": op.shape.bytes,
        "live": list(op.live),
        "launches": list(op.launches),
        "positions": [str(position) for position in islice(positions(op.location), 2)],
    }


def _buffer(op: tpu.BufferOp) -> ImageBuffer:
    linear, order, space, offset = op.storage
    try:
        return ImageBuffer(
            op.role, op.shape, offset, space or "", order, linear, op.content.data.content if op.content else b""
        )
    except Error as error:
        raise error_at(op, error.message) from None
