"""Follows which value each range of each memory holds while the entry function runs."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ...analysis.program import device_ops, is_view, runs_on_scalar_unit
from ...analysis.vmem import block_bytes
from ...analysis.windows import access_of, is_steered
from ...dialects import tpu, xla
from ...dialects.locations import error_at, positions
from ...dialects.modules import DONATED, entry_function
from ...support.shapes import ceil_div


@dataclass(frozen=True)
class CheckBuffers(ModulePass):
    """Gives an error if the offsets of `planned` IR let anything overwrite a value that is still needed.

    Constants and arguments that are not donated are needed for ever. A copy may read its source and write its
    destination at any time until it is awaited, and a kernel all VMEM up to the end of its arena. Changes nothing.
    """

    name = "tpu-check-buffers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_buffers(op)


def check_buffers(module: ModuleOp) -> None:
    kernels = tpu.kernels_of(module)
    _Walk(kernels, tpu.target_of(module)).function(entry_function(module))
    for kernel in kernels.values():
        _check_vmem(kernel)


def _check_vmem(kernel: tpu.KernelOp) -> None:
    _check_blocks(kernel, kernel.body, kernel.lends)


def _check_blocks(kernel: tpu.KernelOp, body: Block, top: int) -> None:
    blocks = (op for op in body.ops if isinstance(op, tpu.BlockOp) and op.space == "vmem")
    for block in sorted(blocks, key=lambda op: op.at):
        if isinstance(block, tpu.WindowOp) and access_of(block) == "direct":
            continue
        if block.at < 0:
            raise error_at(block, "the block has no place in VMEM", "run tpu-assign-buffers first")
        if block.at < top:
            raise error_at(block, f"the block at {block.at} overlaps another, which ends at {top}")
        if isinstance(block, tpu.WindowOp):
            is_pipelined = access_of(block) == "dma" and any(kernel.grid[axis] > 1 for axis in block.axes)
            ahead = (block.buffers or 2) - 1 if is_steered(kernel) else ceil_div(kernel.depth - 1, block.period)
            slots = 1 + is_pipelined * ahead
            top = block.at + slots * block_bytes(block.shape, tpu.layout_of(block.array).linear)
        else:
            top = block.at + block_bytes(block.shape, linear=not kernel.authored)
    for nest in (op for op in body.ops if isinstance(op, tpu.NestOp)):
        _check_blocks(kernel, nest.body, top)
    if kernel.arena and kernel.arena[0] < top:
        raise error_at(kernel, f"the arena at {kernel.arena[0]} overlaps a block, which ends at {top}")


@dataclass(eq=False)
class _Content:
    """What one write left in a memory. A value shares it with its views."""

    space: str
    start: int
    end: int
    writer: Operation
    time: int
    protected_as: str | None
    overwritten_by: Operation | None = None

    @property
    def place(self) -> str:
        return f"{self.space} {self.start}"


class _Memories:
    """The contents of each memory, disjoint and sorted. A content that loses one byte is gone as a whole."""

    def __init__(self) -> None:
        self.spaces: dict[str, list[_Content]] = defaultdict(list)
        self.history: list[tuple[_Content, list[_Content]]] = []
        """Each write, with what it overwrote."""

    def write(self, new: _Content) -> None:
        if new.start == new.end:
            return
        contents = self.spaces[new.space]
        first = bisect_right(contents, new.start, key=lambda content: content.end)
        end = bisect_left(contents, new.end, key=lambda content: content.start)
        self.history.append((new, contents[first:end]))
        for old in contents[first:end]:
            if old.protected_as:
                raise error_at(new.writer, f"'{new.writer.name}' overwrites {old.protected_as}, at {old.place}")
            old.overwritten_by = new.writer
        contents[first:end] = [new]

    def undo(self, length: int) -> list[_Content]:
        """Cuts the history to this length, and gives the writes that were undone, in their order."""
        undone: list[_Content] = []
        while len(self.history) > length:
            new, olds = self.history.pop()
            contents = self.spaces[new.space]
            place = bisect_left(contents, new.start, key=lambda content: content.start)
            contents[place : place + 1] = olds
            for old in olds:
                old.overwritten_by = None
            undone.append(new)
        return undone[::-1]


def _place(op: Operation, value: SSAValue) -> tuple[str, int]:
    storage = tpu.storage_of(value)
    if isinstance(op, tpu.StartCopyOp | tpu.AwaitCopyOp):
        spaces = ("hbm", "vmem", "cmem")
    elif isinstance(op, tpu.LaunchOp | xla.CopyOp | xla.WhileOp | xla.CaseOp | xla.YieldOp) or is_view(op):
        spaces = ("hbm",) if tpu.is_scalar(xla.shape_of(value)) else ("hbm", "vmem", "cmem")
    else:
        spaces = ("hbm",)
    is_reached = isinstance(op, tpu.LaunchOp) and value in op.host_arrays
    if is_reached or (tpu.is_on_host(value) and not isinstance(op, tpu.LaunchOp | tpu.CollectiveOp | xla.ConstantOp)):
        spaces = ("host",)
    if storage.space is None or storage.space not in spaces or storage.offset < 0:
        raise error_at(op, f"'{op.name}' needs a buffer in {' or '.join(map(str.upper, spaces))} for its {value.type}")
    return storage.space, storage.offset


def _reads_before_writing(source: SSAValue, output: SSAValue) -> bool:
    """Whether each element of a kernel's input is read only on the way to the same element of an output."""
    read, write = source.get_user_of_unique_use(), output.get_user_of_unique_use()
    if not (isinstance(read, tpu.WindowOp) and isinstance(write, tpu.WindowOp)) or write.mode == "read_write":
        return False
    if (read.box, [*read.indices], tpu.layout_of(source)) != (write.box, [*write.indices], tpu.layout_of(output)):
        return False
    if access_of(read) == access_of(write) == "dma":
        return True
    # The body works on the array itself.
    stores, derived = [use.operation for use in write.result.uses], {read.result}
    for op in write.kernel.walk():
        if derived.intersection(op.operands) and op not in stores:
            if not isinstance(op, tpu.ReadOp | xla.ElementwiseOp):
                return False
            derived.update(op.results)
    return len(stores) == 1 and write.period == 1 and stores[0].parent is write.parent


def _in_memory(values: Sequence[SSAValue]) -> list[SSAValue]:
    """Leaves out scalars, which are loaded as soon as they exist and then passed in registers."""
    return [value for value in values if not tpu.is_scalar(xla.shape_of(value))]


def _require_same_place(op: Operation, what: str, values: Sequence[SSAValue], homes: Sequence[SSAValue]) -> None:
    for value, home in zip(values, homes, strict=True):
        if (found := _place(op, value)) != (wanted := _place(op, home)):
            message = f"has {what} at {found[0]} {found[1]}, but it belongs at {wanted[0]} {wanted[1]}"
            raise error_at(op, f"'{op.name}' {message}")


def _require_intact(op: Operation, content: _Content, complaint: str) -> None:
    if culprit := content.overwritten_by:
        position = next(positions(culprit.location), None)
        note = f"'{culprit.name}' writes there" + (f", at {position}" if position else "")
        raise error_at(op, f"'{op.name}' {complaint}, at {content.place}", note)


class _Walk:
    def __init__(self, kernels: Mapping[str, tpu.KernelOp], target: tpu.Target) -> None:
        self.kernels, self.target = kernels, target
        self.memories = _Memories()
        self.content_of: dict[SSAValue, _Content] = {}
        self.time = 0
        self.readers: dict[_Content, Operation] = {}
        """The op that read each content within the innermost loop."""

    def function(self, function: FuncOp) -> None:
        for place, arg in enumerate(function.args):
            is_donated = function.arg_attrs and DONATED in function.arg_attrs.data[place].data
            self._write(function, [arg], None if is_donated else f"argument {place}, which is not donated")
        for op in device_ops(function):
            if isinstance(op, xla.ConstantOp):
                self._write(op, _in_memory(op.results), "a constant")
        self._block(function.body.block)

    def _write(self, op: Operation, values: Sequence[SSAValue], protected_as: str | None = None) -> None:
        for value in values:
            (space, start), self.time = _place(op, value), self.time + 1
            end = start + tpu.layout_of(value).bytes
            self._require_on_chip(op, space, end)
            self.content_of[value] = _Content(space, start, end, op, self.time, protected_as)
            self.memories.write(self.content_of[value])
        self._read(op, values, "has two results that overlap")

    def _require_on_chip(self, op: Operation, space: str, end: int) -> None:
        size = {"vmem": self.target.vmem_bytes, "cmem": self.target.chip.cmem_bytes}.get(space, end)
        if end > size:
            raise error_at(op, f"'{op.name}' writes up to {space} {end}, but only {size} bytes may be used")
        if space == "vmem" and self.target.cores > 1 and not isinstance(op, tpu.StartCopyOp):
            raise error_at(op, f"'{op.name}' writes to VMEM, where the other cores cannot see it")

    def _read(
        self, op: Operation, values: Sequence[SSAValue], complaint: str = "reads a value that has been overwritten"
    ) -> None:
        for value in values:
            if value not in self.content_of:
                raise error_at(op, f"'{op.name}' reads a {value.type} that nothing has written to HBM")
            _require_intact(op, self.content_of[value], complaint)
            self.readers.setdefault(self.content_of[value], op)

    def _share(self, op: Operation, what: str, values: Sequence[SSAValue], homes: Sequence[SSAValue]) -> None:
        _require_same_place(op, what, values, homes)
        self.content_of.update((value, self.content_of[home]) for value, home in zip(values, homes))

    def _block(self, block: Block) -> None:
        for op in block.ops:
            self._read(op, op.operands if isinstance(op, ReturnOp) else _in_memory(op.operands))
            match op:
                case tpu.LaunchOp():
                    self._launch(op, op.aliases, self._overwritten_inputs(op))
                case tpu.StartUpdateOp():
                    self._launch(op, [1])
                case tpu.StartCopyOp() | xla.CopyOp() | xla.ReserveOp():
                    self._launch(op, ())
                case tpu.AwaitCopyOp():  # it has read both ends, so neither was written while the copy was in flight
                    self._share(op, "its result", op.results, op.operands[:1])
                case tpu.CollectiveOp():  # each round reads all three buffers, so none was written since the last
                    self._launch(op, range(1, len(op.operands)))
                    self.memories.write(_Content("vmem", 0, op.vmem or 1 << 40, op, self.time, None))
                case xla.HostOp():
                    used = sum(tpu.layout_of(x).bytes for x in (*op.operands, *op.results) if not tpu.is_on_host(x))
                    self.memories.write(_Content("host", 0, used, op, self.time, None))
                    self._write(op, op.results)
                case xla.WhileOp():
                    self._while(op)
                case xla.CaseOp():
                    self._case(op)
                case _ if isinstance(op, xla.ConstantOp | xla.YieldOp | ReturnOp) or runs_on_scalar_unit(op):
                    pass
                case _ if is_view(op):
                    self._read(op, op.operands)
                    self._share(op, "its view", op.results, op.operands)
                case _:
                    raise error_at(op, f"'{op.name}' is in no kernel", "run xla-layouts, xla-fuse and tpu-tile first")

    def _overwritten_inputs(self, op: tpu.LaunchOp) -> list[int]:
        """Returns the inputs that the kernel may overwrite with an output, and marks the kernel's VMEM as written."""
        if (kernel := self.kernels.get(op.kernel)) is None:
            return []
        own = _Content("vmem", 0, kernel.arena[1] if kernel.arena else 0, op, self.time, None)
        self.memories.write(own)
        self._read(op, _in_memory(op.operands), "has an input within its own windows or arena")
        for space, offset in (_place(op, result) for result in op.results):
            if space == "vmem" and offset < own.end:
                raise error_at(op, f"'{op.name}' has an output within its own windows or arena, at vmem {offset}")
        outputs = {_place(op, result): arg for result, arg in zip(op.results, kernel.output_args)}
        return [
            place
            for place, (operand, arg) in enumerate(zip(op.operands, kernel.input_args))
            if _in_memory([operand])
            and (output := outputs.get(_place(op, operand)))
            and _reads_before_writing(arg, output)
        ]

    def _launch(self, op: Operation, aliases: Sequence[int], overwritten: Sequence[int] = ()) -> None:
        """Checks a launch, whose reads and writes may come in any order."""
        for place, result in zip(aliases, op.results):
            if place >= 0:
                self._read(op, [op.operands[place]])
                _require_same_place(op, "an aliased result", [result], [op.operands[place]])
        self._write(op, op.results)
        inputs = [operand for place, operand in enumerate(op.operands) if place not in (*aliases, *overwritten)]
        self._read(op, _in_memory(inputs), "has an output that overlaps an input which it does not alias")

    def _region(self, block: Block, results: Sequence[SSAValue]) -> None:
        self._block(block)
        _require_same_place(xla.terminator(block), "a result", _in_memory(xla.yielded(block)), results)

    def _while(self, op: xla.WhileOp) -> None:
        carries, entered = _in_memory(op.results), self.time
        _require_same_place(op, "an initial value", _in_memory(op.operands), carries)
        outer, self.readers = self.readers, {}
        self._write(op, carries)
        for block in (op.condition, op.body):
            self._share(op, "a block argument", _in_memory(block.args), carries)
        self._block(op.condition)
        self._read(op, carries, "has a condition that overwrites a carried value")
        self._region(op.body, carries)
        # This stands for a second walk of the body, which would take exponential time in nested loops.
        for content, reader in self.readers.items():
            if content.time <= entered:
                _require_intact(reader, content, "reads a value that an earlier iteration has overwritten")
                outer.setdefault(content, reader)
        self.readers = outer
        self._write(op, carries)

    def _case(self, op: xla.CaseOp) -> None:
        results, entered = _in_memory(op.results), len(self.memories.history)
        writes: list[_Content] = []
        for region in op.regions:
            self._region(region.block, results)
            writes += self.memories.undo(entered)
        for content in writes:  # any branch may have run
            self.memories.write(content)
        self._write(op, results)
