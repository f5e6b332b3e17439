"""The functions that compile, describe and call programs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ....support.errors import Error
from ..boundaries import Port, sharding_proto
from ..compiling import delaying_exit
from ..loaded import LoadedProgram
from ..memory import DeviceArray
from . import queries
from .buffers import TYPE_NUMBERS, layout_handle
from .calls import NOTHING_TO_DO, READY, cancel, entry, ffi, lasting, named_values, new_handle, objects
from .protos import assignment_in, module_with_config
from .transfers import JaxChannels

ffi.cdef("typedef struct { size_t size; void *extension; char *code; size_t length; char *form; size_t n; } Code;")
_SERIALIZED = "Handle subject; char *content; size_t length; Handle owner; void *release"
_MAGIC, _HLO_FORM = b"tpu-sim\0", b"hlo_with_config"


@dataclass
class _Compiled:
    program: LoadedProgram
    code: bytes
    options: bytes
    is_deleted: bool = False

    @cached_property
    def assignment(self) -> bytes:
        return assignment_in(self.options).serialized

    @cached_property
    def serialized(self) -> bytes:
        """Holds the source. Loading it compiles again, or finds the executable in our own cache."""
        return _MAGIC + len(self.options).to_bytes(8) + self.options + self.code

    @cached_property
    def costs(self) -> Any:
        return named_values(self.program.cost_analysis())

    @cached_property
    def optimized(self) -> bytes:
        return module_with_config(self.program.optimized_text(), len(self.program.devices))


def _load(client: int, code: bytes, options: bytes) -> int:
    chips = objects[client]
    devices = [chips.devices[number] for number in assignment_in(options).devices]
    with delaying_exit():
        return new_handle(_Compiled(LoadedProgram(code, devices), code, options))


@entry("Client_Compile", "Handle client; Code *code; char *options; size_t length; Handle compiled", interrupted=cancel)
def _compile(call: Any) -> None:
    code = call.code
    if (form := ffi.unpack(code.form, code.n)) != b"mlir":
        raise Error(f"the simulated device takes programs as MLIR, not as {form.decode()}")
    call.compiled = _load(call.client, ffi.unpack(code.code, code.length), ffi.unpack(call.options, call.length))


@entry(
    "Executable_DeserializeAndLoad",
    "Handle client; char *content; size_t length; Handle compiled; char *options; size_t options_length",
    interrupted=cancel,
)
def _deserialize(call: Any) -> None:
    content = ffi.unpack(call.content, call.length)
    if not content.startswith(_MAGIC):
        raise Error("this executable was not made for a simulated device")
    start = len(_MAGIC) + 8
    end = start + int.from_bytes(content[len(_MAGIC) : start])
    options = ffi.unpack(call.options, call.options_length) if call.options_length else content[start:end]
    call.compiled = _load(call.client, content[end:], options)


def _bytes_of(names: str, attribute: str) -> None:
    @entry(names, _SERIALIZED)
    def _(call: Any) -> None:
        content = getattr(objects[call.subject], attribute)
        call.content, call.length, call.release = ffi.from_buffer(content), len(content), NOTHING_TO_DO


_bytes_of("Executable_Serialize", "serialized")
_bytes_of("Executable_GetCompileOptions", "options")
_bytes_of("LoadedExecutable_GetDeviceAssignment", "assignment")
queries.number("LoadedExecutable_GetExecutable", "Handle", new_handle)
queries.number("LoadedExecutable_IsDeleted", "bool", lambda compiled: compiled.is_deleted)
queries.things("LoadedExecutable_AddressableDevices", lambda compiled: compiled.program.devices)
queries.text("Executable_Name", lambda compiled: compiled.program.name)
queries.text("Executable_Fingerprint LoadedExecutable_Fingerprint", lambda compiled: compiled.program.fingerprint)
queries.number("Executable_NumReplicas", "size_t", lambda _: 1)
queries.number("Executable_NumPartitions", "size_t", lambda compiled: len(compiled.program.devices))
queries.number("Executable_NumOutputs", "size_t", lambda compiled: len(compiled.program.results))
queries.number("Executable_SizeOfGeneratedCodeInBytes", "int64_t", lambda compiled: compiled.program.code_bytes)
queries.numbers(
    "Executable_OutputElementTypes",
    "int",
    lambda compiled: [TYPE_NUMBERS[port.shape.dtype] for port in compiled.program.results],
)


def _describe_ports(side: str, shardings: str, kinds: str, layouts: str) -> None:
    def ports(compiled: _Compiled) -> list[Port]:
        return getattr(compiled.program, side)

    queries.texts(shardings, lambda compiled: [sharding_proto(port.sharding) for port in ports(compiled)] or None)
    queries.texts(kinds, lambda compiled: [port.memory_kind.encode() for port in ports(compiled)])

    @entry(layouts, "Handle compiled; size_t count; Handle *layouts")
    def _(call: Any) -> None:
        handles = tuple(layout_handle(port.layout) for port in ports(objects[call.compiled]))
        call.count, call.layouts = len(handles), lasting("Handle", handles)


_describe_ports(
    "arguments", "Executable_ParameterShardings", "Executable_ParameterMemoryKinds", "Executable_GetParameterLayouts"
)
_describe_ports("results", "Executable_OutputShardings", "Executable_OutputMemoryKinds", "Executable_GetOutputLayouts")


@entry("Executable_OutputDimensions", "Handle compiled; size_t count; int64_t *dims; size_t *ranks")
def _output_dimensions(call: Any) -> None:
    dims = [port.shape.dims for port in objects[call.compiled].program.results]
    call.count, call.ranks = len(dims), lasting("size_t", tuple(map(len, dims)))
    call.dims = lasting("int64_t", tuple(size for each in dims for size in each))


@entry("LoadedExecutable_Delete", "Handle compiled")
def _delete(call: Any) -> None:
    objects[call.compiled].is_deleted = True


@entry("Executable_GetCostAnalysis", "Handle compiled; size_t count; NamedValue *costs", interrupted=cancel)
def _cost_analysis(call: Any) -> None:
    call.costs = costs = objects[call.compiled].costs
    call.count = len(costs) - 1


@entry("Executable_GetCompiledMemoryStats", "Handle compiled; int64_t sizes[15]")
def _memory_analysis(call: Any) -> None:
    program = objects[call.compiled].program
    hbm, host = program.needed_in("hbm"), program.needed_in("host")
    sizes = [program.code_bytes, *hbm, 0, *host, hbm.total, hbm.total, hbm.total, 0, 0]
    room = (call.size_of_struct - ffi.offsetof(ffi.typeof(call).item, "sizes")) // 8
    call.sizes[0 : min(room, len(sizes))] = sizes[:room]


@entry("Executable_OptimizedProgram", "Handle compiled; Code *code", interrupted=cancel)
def _optimized_program(call: Any) -> None:
    """JAX calls this twice: for the length, and then with room for the program."""
    content, code = objects[call.compiled].optimized, call.code
    code.form, code.n, code.length = lasting("char", _HLO_FORM), len(_HLO_FORM), len(content)
    if code.code:
        ffi.memmove(code.code, content, len(content))


def _give(call: Any, results: list[list[DeviceArray]]) -> None:
    for place, arrays in enumerate(results):
        for device, array in enumerate(arrays):
            call.results[device][place] = new_handle(array)
    if call.done:
        call.done[0 : call.devices] = [READY] * call.devices


def _give_nothing(call: Any) -> None:
    """Ends an interrupted call without an error, which would pass the user's `except KeyboardInterrupt` first."""
    _give(call, objects[call.compiled].program.deleted_results())


@entry(
    "LoadedExecutable_Execute",
    """Handle compiled; ExecuteOptions *options; Handle **arguments; size_t devices; size_t count; Handle **results;
    Handle *done; Handle only_device""",
    interrupted=_give_nothing,
)
def _execute(call: Any) -> None:
    program, options, devices = objects[call.compiled].program, call.options, range(call.devices)
    arguments = [[objects[call.arguments[device][place]] for device in devices] for place in range(call.count)]
    kept = {options.kept[n] for n in range(options.kept_count)}
    _give(call, program.call(arguments, kept, JaxChannels(options)))
