"""The simulated slice and its devices, as JAX lists them."""

import math
import sys
from contextvars import copy_context
from dataclasses import replace

import numpy as np
from cachetools import LRUCache

from ...dialects import tpu, xla
from ...passes.pipeline.options import Options
from ...runtime.image import Image
from ...support.errors import Error
from ...support.shapes import Array, Shape
from ...targets.chip import DEFAULT_CHIP, load_chip
from ...targets.placement import listed_places
from ...targets.slices import dims_text, parse_dims, require_slice, smallest_slice
from ...targets.topology import Topology
from ..frameworks.jax_chips import device_kind
from .estimating import Estimator
from .ledger import Ledger
from .memory import DeviceArray, DeviceMemory, default_layout, stored_bytes

MEMORY_KINDS = (xla.DEVICE, "pinned_host", "unpinned_host")
_MOST_COMPUTED_BYTES = 16 << 20
"""An estimate leaves out an array or a program that would take more than this if every device had a copy."""
_MOST_SIMULATED_BYTES, _MOST_ESTIMATORS = 256 << 20, 16
_READ_OF_ESTIMATE = (
    "tpu-sim: the program has read an array that the estimate left out; it gets zeros, which are not real"
)


class SimulatedDevice:
    def __init__(self, chips: "SimulatedSlice", number: int, place: tuple[int, ...]) -> None:
        self.chips, self.number, self.coords, self.core_on_chip = chips, number, place[:3], place[3]
        self.kind, self.cores = device_kind(chips.target.chip), chips.target.cores
        limit = min(chips.options.hbm_limit or chips.target.hbm_bytes, chips.target.hbm_bytes)
        self.memories = {k: DeviceMemory(self, number, k, limit if k == xla.DEVICE else None) for k in MEMORY_KINDS}
        self.hbm = self.memories[xla.DEVICE]

    @property
    def short_name(self) -> str:
        return f"TPU_{self.number}(process=0,({','.join(map(str, (*self.coords, self.core_on_chip)))}))"

    def __str__(self) -> str:
        coords = ",".join(map(str, self.coords))
        return f"TpuDevice(id={self.number}, process_index=0, coords=({coords}), core_on_chip={self.core_on_chip})"


class SimulatedSlice:
    """All the devices, which one process drives. Fewer chips than a slice has are the first of the next larger one."""

    def __init__(self, options: Options, only_estimates: bool, max_cycles: int, ledger: Ledger) -> None:
        self.only_estimates, self.max_cycles, self.ledger = only_estimates, max_cycles, ledger
        self.estimators: LRUCache[str, Estimator] = LRUCache(_MOST_ESTIMATORS)
        """By the executable's hash, since JAX often has the same program compiled twice and an estimate is slow."""
        self.context = copy_context()
        """The caller's context, in which remarks may be collected, for JAX's compiling thread."""
        self.options = replace(options, num_chips=None, topology=None)
        self.target = target = options.applied_to(tpu.Target.of(load_chip(DEFAULT_CHIP)))
        if options.topology:
            require_slice(target.chip, dims := parse_dims(options.topology))
            if options.num_chips not in (None, math.prod(dims)):
                raise Error(f"the topology {options.topology} has {math.prod(dims)} chips, not {options.num_chips}")
        else:
            dims = smallest_slice(target.chip, options.num_chips or 1)
        self.dims, self.chips = dims, math.prod(dims) if options.topology else options.num_chips or 1
        per_chip = target.chip.devices_of(target.cores)
        shape = replace(Topology.of(target.chip, dims), devices_per_chip=per_chip).shape
        places = (np.unravel_index(place, shape) for place in listed_places(shape, self.chips * per_chip))
        self.devices = [SimulatedDevice(self, n, tuple(map(int, place))) for n, place in enumerate(places)]

    def options_for(self, devices: int) -> Options:
        """A program for some of the devices is placed on the smallest slice that holds it."""
        takes_all = devices == len(self.devices) > 1 and self.chips == math.prod(self.dims)
        return replace(self.options, topology=dims_text(self.dims)) if takes_all else self.options

    def computes(self, size: int) -> bool:
        """Whether values of this many bytes on one device are computed and kept."""
        return not self.only_estimates or size * len(self.devices) <= _MOST_COMPUTED_BYTES

    def runs(self, image: Image, devices: int) -> bool:
        """Whether a program runs with values. Even a small one needs the memories on each simulated chip."""
        is_light = devices == 1 or devices * sum(image.memory.values()) <= _MOST_SIMULATED_BYTES
        arrays = image.memory.get("hbm", 0) + image.memory.get("host", 0)
        return not self.only_estimates or (is_light and self.computes(arrays))

    def put(self, values: Array, memory: DeviceMemory) -> DeviceArray:
        shape = Shape(values.shape, values.dtype)
        memory.reserve(stored_bytes(shape), f"a tensor<{shape}> from the host")
        kept = np.array(values, order="C") if self.computes(values.nbytes) else None
        return DeviceArray(shape, kept, memory, "the host", default_layout(shape))

    def get(self, array: DeviceArray) -> Array:
        array.require_alive()
        if array.values is not None:
            return array.values
        if not self.ledger.unreal_reads:
            print(_READ_OF_ESTIMATE, file=sys.stderr)
        self.ledger.unreal_reads += 1
        return np.broadcast_to(np.zeros((), array.shape.dtype), array.shape.dims)
