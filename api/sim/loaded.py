"""A program that JAX has had compiled for some of the simulated devices, and its calls."""

import time
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from itertools import repeat
from typing import Any

import numpy as np

from ...passes.memory.hbm_need import OutOfMemory
from ...runtime.image import SpaceNeeded
from ...support.errors import Error
from ...support.shapes import Array, Shape
from ..executable import Executable
from .boundaries import Port, Values, evened, ports, with_usable_donations
from .callbacks import Channels, calling_back
from .compiling import compiled_image
from .devices import SimulatedDevice
from .estimating import Estimator, SmallPart
from .ledger import Account
from .memory import DeviceArray, MemoryFull, listing_of_buffers, stored_bytes
from .mosaic_limits import require_mosaic_takes
from .optimized import optimized_hlo
from .running import PartsExecutable
from .source import JaxModule

Spread = Sequence[DeviceArray]
"""One array on each of the program's devices."""


class LoadedProgram:
    def __init__(self, code: bytes, devices: list[SimulatedDevice]) -> None:
        self.devices, self._chips, start = devices, devices[0].chips, time.monotonic()
        module, self._options = JaxModule(code), self._chips.options_for(len(devices))
        self.name, self._small_parts = module.name, dict[tuple[int, ...], SmallPart]()
        for kernel in module.kernels() if self._options.emulate == "xla" else ():
            require_mosaic_takes(kernel)
        self._compile(module)
        if any(port.is_uneven for port in (*self.arguments, *self.results)):
            for key, side in (("arg_attrs", self.arguments), ("res_attrs", self.results)):
                module.set_shardings(key, len(side), evened(side))
            self._compile(module)
        ends, seconds = (self.arguments, self.results), time.monotonic() - start
        self._account = Account(self.name, self._text, self._options, module.origin(), *ends, seconds)
        self._chips.ledger.open(self._account)

    def _compile(self, module: JaxModule) -> None:
        self._text = module.text()
        try:
            self._image = image = self._chips.context.copy().run(compiled_image, self._text, self._options)
        except OutOfMemory:
            self._chips.ledger.too_large.append((self.name, self._text, self._options))
            raise
        arguments = ports(module.arguments(), module.meshes(), image, "argument", len(self.devices))
        self.results = ports(module.results(), module.meshes(), image, "result", len(self.devices))
        self.arguments = with_usable_donations(arguments, self.results)

    @property
    def fingerprint(self) -> str:
        return self._image.metadata["hash"]

    @property
    def code_bytes(self) -> int:
        return len(self._image.code)

    def needed_in(self, space: str) -> SpaceNeeded:
        return self._image.needed_in(space)

    def cost_analysis(self) -> dict[str, float]:
        stats = self._estimator.statistics({}, None)
        seconds = {"optimal_seconds": stats["roofline_microseconds"], "simulated_seconds": stats["microseconds"]}
        sizes = {"flops": float(stats["flops"]), "bytes accessed": float(stats["hbm_bytes"])}
        return sizes | {name: microseconds / 1e6 for name, microseconds in seconds.items()}

    def optimized_text(self) -> str:
        return optimized_hlo(self._text, self._options)

    def call(self, arguments: Sequence[Spread], kept: Collection[int], channels: Channels) -> list[list[DeviceArray]]:
        """Runs the program, and deletes the arguments that it takes over, unless their places are among `kept`."""
        donated = [place for place, port in enumerate(self.arguments) if port.is_donated and place not in kept]
        self._check(arguments, donated)
        copies = sum(arguments[place][0].bytes for place in kept if self.arguments[place].is_donated)
        peak = self._reserve(self._extra_bytes + copies)
        held = [(port, [x.values for x in spread]) for port, spread in zip(self.arguments, arguments) if port.placement]
        is_computed = self._runs and not any(x is None for _, parts in held for x in parts)
        given = [port.for_chips(parts, is_computed) for port, parts in held]
        traces = self._chips.ledger.traces_wanted(self._account)
        if is_computed:
            with calling_back(channels):
                values, stats = self._runner.run_on_parts(given, self._chips.max_cycles, traces)  # pyright: ignore[reportArgumentType]
        else:
            values, stats = self._estimate(given, traces)
        self._chips.ledger.add_call(self._account, [device.number for device in self.devices], stats, peak, traces)
        for array in (array for place in donated for array in arguments[place]):
            array.delete()
        results = self._as_arrays(values, is_computed)
        for place in (place for place in donated if self.arguments[place].alias is not None):
            for old, new in zip(arguments[place], results[self.arguments[place].alias or 0]):
                new.address = old.address
        return results

    def deleted_results(self) -> list[list[DeviceArray]]:
        results = self._as_arrays([[None] * len(self.devices)] * len(self.results), False)
        for array in (array for spread in results for array in spread):
            array.delete()
        return results

    def _check(self, arguments: Sequence[Spread], donated: list[int]) -> None:
        if len(arguments) != len(self.arguments):
            raise Error(f"{self.name} takes {len(self.arguments)} arguments, but got {len(arguments)}")
        for port, spread in zip(self.arguments, arguments):
            for array in spread:
                array.require_alive()
                if array.shape != port.shape:
                    raise Error(f"{self.name} takes tensor<{port.shape}> as {port.name}, not tensor<{array.shape}>")
        firsts = [spread[0] for spread in arguments]
        for place in (place for place in donated if firsts.count(firsts[place]) > 1):
            raise Error(f"the argument {self.arguments[place].name} is donated, and also given as another argument")

    def _reserve(self, size: int) -> int:
        try:
            return max(device.hbm.reserve(size, f"the call of {self._account.title}") for device in self.devices)
        except MemoryFull as error:
            planned = (row for row in self._image.metadata["buffers"] if row["space"] == "hbm")
            error.notes += tuple(listing_of_buffers([row for row in planned if row["role"] != "argument"]))
            raise

    def _as_arrays(self, values: Sequence[Values], is_computed: bool) -> list[list[DeviceArray]]:
        rest, origin = iter(values), self._account.title

        def spread(port: Port) -> list[DeviceArray]:
            parts = port.for_devices(next(rest), is_computed) if port.placement else repeat(np.empty(*port.shape))
            memories = (device.memories[port.memory_kind] for device in self.devices)
            return [DeviceArray(port.shape, x, memory, origin, port.layout) for x, memory in zip(parts, memories)]

        return [*map(spread, self.results)]

    def _estimate(self, given: list[Values], traces: list[bytes] | None) -> tuple[list[Values], dict[str, Any]]:
        arguments, results = ([p.placement for p in side if p.placement] for side in (self.arguments, self.results))
        known: dict[int, Callable[[], Array]] = {
            place: partial(placement.joined, {chip: parts[chip] for chip in placement.holders})  # pyright: ignore[reportArgumentType]
            for place, (placement, parts) in enumerate(zip(arguments, given))
            if not any(part is None for part in parts)
        }
        stats, small, devices = self._estimator.statistics(known, traces), {}, range(len(self.devices))
        if any(port.placement and self._is_small(port.shape.with_dims(port.placement.dims)) for port in self.results):
            if (key := tuple(known)) not in self._small_parts:
                self._small_parts[key] = SmallPart(self._text, key, self._is_small, self._chips.options)
            small = self._small_parts[key].run(known)
        values: list[Values] = [
            [placement.part(small[place], device) if place in small else None for device in devices]
            for place, placement in enumerate(results)
        ]
        return values, stats

    def _is_small(self, shape: Shape) -> bool:
        return self._chips.computes(shape.bytes)

    @cached_property
    def _runs(self) -> bool:
        return self._chips.runs(self._image, len(self.devices))

    @cached_property
    def _extra_bytes(self) -> int:
        """The HBM that a call takes beyond its arguments. Results count at least as they will lie afterwards."""
        needed = self.needed_in("hbm")
        made, reused = (
            sum(stored_bytes(port.shape) for port in side if port.memory_kind == "device")
            for side in (self.results, [port for port in self.arguments if port.is_donated])
        )
        return max(needed.total - needed.arguments, made - reused)

    @cached_property
    def _runner(self) -> PartsExecutable:
        return PartsExecutable(self._image, (), self._options.timeout, self._options.progress)

    @cached_property
    def _estimator(self) -> Estimator:
        if self.fingerprint not in (known := self._chips.estimators):
            executable = Executable(self._image, (), self._options.timeout, self._options.progress)
            known[self.fingerprint] = Estimator(executable, self._chips.max_cycles)
        return known[self.fingerprint]
