"""The functions for errors, events, the client, its devices and their memories."""

from functools import cache
from importlib import import_module
from typing import Any

from ....support.errors import Error
from ...compilation import compiler_version
from ..devices import MEMORY_KINDS, SimulatedDevice, SimulatedSlice
from . import queries
from .calls import ENTRIES, NOTHING_TO_DO, entry, ffi, handle_of, named_values, new_handle, objects

offered: list[SimulatedSlice] = []
"""The last of these becomes JAX's next client."""

_WITHOUT_WORK = """Plugin_Initialize Event_Destroy Event_Error Event_Await Error_ForEachPayload Layout_Destroy
    TopologyDescription_Destroy"""
ENTRIES.update(dict.fromkeys(_WITHOUT_WORK.split(), NOTHING_TO_DO))
queries.number("Error_GetCode", "int", lambda error: error[0])
queries.number("Event_IsReady", "bool", lambda _: True)

queries.text("Client_PlatformName TopologyDescription_PlatformName", lambda _: "tpu")
queries.text(
    "Client_PlatformVersion TopologyDescription_PlatformVersion",
    lambda _: f"PJRT C API\nsimulated by tpu-opt {compiler_version()}",
)
queries.number("Client_ProcessIndex DeviceDescription_ProcessIndex", "int", lambda _: 0)
queries.things(
    "Client_Devices Client_AddressableDevices TopologyDescription_GetDeviceDescriptions", lambda chips: chips.devices
)
queries.things("Client_AddressableMemories", lambda chips: [m for d in chips.devices for m in d.memories.values()])
queries.number("Client_TopologyDescription", "Handle", new_handle)

queries.thing("Device_GetDescription", lambda device: device)
queries.number("DeviceDescription_Id Device_LocalHardwareId", "int", lambda device: device.number)
queries.text("DeviceDescription_Kind", lambda device: device.kind)
queries.text("DeviceDescription_DebugString", lambda device: device.short_name)
queries.text("DeviceDescription_ToString", str)
queries.number("Device_IsAddressable", "bool", lambda _: True)
queries.things("Device_AddressableMemories", lambda device: device.memories.values())
queries.thing("Device_DefaultMemory", lambda device: device.hbm)

queries.number("Memory_Id", "int", lambda memory: memory.device * len(MEMORY_KINDS) + MEMORY_KINDS.index(memory.kind))
queries.number("Memory_Kind_Id", "int", lambda memory: MEMORY_KINDS.index(memory.kind))
queries.text("Memory_Kind", lambda memory: memory.kind)
queries.text("Memory_DebugString Memory_ToString", lambda memory: f"TpuMemory(device={memory.device}, {memory.kind})")
queries.things("Memory_AddressableByDevices", lambda memory: [memory.owner])


@entry("Error_Message", "Handle error; char *text; size_t length")
def _error_message(call: Any) -> None:
    call.text = message = objects[call.error][1]
    call.length = len(message)


@entry("Event_OnReady", "Handle event; void (*notify)(Handle, void *); void *context")
def _on_ready(call: Any) -> None:
    notify, call.notify = call.notify, ffi.NULL  # a repeat after Ctrl-C must not notify again
    if notify:
        notify(0, call.context)


@cache
def _versions() -> Any:
    """Says that we read this jaxlib's own StableHLO, so that it rewrites no op for an older reader."""
    version = import_module("jaxlib.mlir.dialects.stablehlo").get_current_version()
    return named_values({"stablehlo_current_version": tuple(map(int, version.split(".")))})


@entry("Plugin_Attributes", "NamedValue *attributes; size_t count")
def _plugin_attributes(call: Any) -> None:
    call.attributes, call.count = _versions(), len(_versions()) - 1


@entry("Client_Create", "void *options_and_key_value_store[6]; Handle client")
def _create_client(call: Any) -> None:
    call.client = new_handle(offered[-1])


@entry("Client_LookupDevice Client_LookupAddressableDevice", "Handle client; int number; Handle device")
def _look_up_device(call: Any) -> None:
    devices = objects[call.client].devices
    if not 0 <= call.number < len(devices):
        raise Error(f"there is no device {call.number}")
    call.device = handle_of(devices[call.number])


@entry("Client_DefaultDeviceAssignment", "Handle client; int replicas; int partitions; size_t count; int *numbers")
def _default_assignment(call: Any) -> None:
    call.numbers[0 : call.count] = range(call.count)


@cache
def _attributes(device: SimulatedDevice) -> Any:
    return named_values({"coords": device.coords, "core_on_chip": device.core_on_chip, "num_cores": device.cores})


@entry("DeviceDescription_Attributes", "Handle device; size_t count; NamedValue *attributes")
def _description_attributes(call: Any) -> None:
    call.attributes = attributes = _attributes(objects[call.device])
    call.count = len(attributes) - 1


@entry("Device_GetAttributes", "Handle device; NamedValue *attributes; size_t count; Handle owner; void *release")
def _device_attributes(call: Any) -> None:
    call.attributes = attributes = _attributes(objects[call.device])
    call.count, call.release = len(attributes) - 1, NOTHING_TO_DO


@entry("TopologyDescription_Attributes", "Handle topology; NamedValue *attributes; size_t count")
def _topology_attributes(call: Any) -> None:
    call.attributes, call.count = ffi.NULL, 0


@entry("Device_MemoryStats", "Handle device; int64_t in_use; struct { int64_t value; bool is_set; } figures[11]")
def _memory_stats(call: Any) -> None:
    hbm = objects[call.device].hbm
    reserved, free = (0, 0, hbm.limit), hbm.limit - hbm.in_use  # now, at most, and what could be
    call.in_use, known = hbm.in_use, (hbm.peak, hbm.allocations, hbm.largest, hbm.limit, *reserved, free)
    for place in range(min((call.size_of_struct - ffi.offsetof(ffi.typeof(call).item, "figures") + 15) // 16, 11)):
        call.figures[place].value = known[place] if place < len(known) else 0
        call.figures[place].is_set = place < len(known)
