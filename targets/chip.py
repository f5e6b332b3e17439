"""Chip files: the parameters of the machine model."""

import os
import tomllib
from dataclasses import MISSING, dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any, get_type_hints

from ..support.errors import Error, Position, nearest
from ..support.files import read_bytes

SUBLANES, LANES = 8, 128
ROW_BYTES = LANES * 4
"""The size of one sublane of a vector register, which is also the DMA granule."""
VREG_BYTES = SUBLANES * ROW_BYTES

DEFAULT_CHIP = "v5e"
_FOLDER = Path(__file__).parent / "chips"
_BASES = ("published", "derived", "fitted", "assumed")
# The fewest with which the most demanding instruction still finds room for its reloaded operands.
_LEAST = {
    "vector_registers": 8,
    "scalar_registers": 12,
    "address_registers": 4,
    "predicate_registers": 3,
    "semaphores": 16,
    "smem_bytes": 4096,
    "cmem_bytes": 0,
    "mxu_accumulators": 0,
    "mxu_queue_cycles": 0,
    "mxu_fifo_registers": 16,
    "mxu_int8_rate": 0,
    "mxu_int4_rate": 0,
    "mxu_fp8_rate": 0,
    "cmem_gb_per_s": 0,
    "launch_us": 0,
    "dma_latency_us": 0,
    "host_call_us": 0,
    "ici_axes": 2,
    "ici_wrap": 3,
}
REGISTER_FILES = {"m": "matrix", "v": "vector", "s": "scalar", "a": "address", "p": "predicate"}
_REGISTER_FIELDS = {file: f"{name}_registers" for file, name in REGISTER_FILES.items()}
_MOST = {
    "cores": 16,
    "mxu_fifo_registers": 1024,
    "mxu_int8_rate": 2,
    "mxu_int4_rate": 4,
    "mxu_fp8_rate": 8,
    "dma_strides": 3,
    "hbm_efficiency": 1,
    "semaphores": 1024,
    "dma_in_flight": 1024,
    "xlus": 16,
    "ici_axes": 3,
    "ici_efficiency": 1,
    "pod_chips": 1 << 16,
    "smem_bytes": 1 << 26,
    "vmem_bytes": (1 << 31) - 1,
    **dict.fromkeys(_REGISTER_FIELDS.values(), 256),
}


@dataclass(frozen=True)
class Chip:
    """A chip's parameters. Sizes and counts are per core, except for HBM, CMEM and PCIe. Latencies are in cycles."""

    name: str
    cores: int
    cores_share_bandwidth: bool
    clock_ghz: float

    mxus: int
    mxu_side: int
    mxu_rows_per_cycle: int
    mxu_latch_cycles: int
    mxu_latency: int
    xlus: int
    xlu_cycles: int
    xlu_latency: int
    eup_cycles: int
    eup_latency: int
    vector_latency: int
    scalar_latency: int
    divide_latency: int
    vmem_latency: int
    smem_latency: int
    branch_cycles: int

    matrix_registers: int
    vector_registers: int
    scalar_registers: int
    address_registers: int
    predicate_registers: int

    scalar_slots: int
    vector_slots: int
    load_slots: int
    store_slots: int
    push_slots: int
    pop_slots: int
    misc_slots: int

    vmem_bytes: int
    smem_bytes: int
    cmem_bytes: int
    hbm_bytes: int
    hbm_gb_per_s: float
    hbm_efficiency: float
    cmem_gb_per_s: float
    pcie_gb_per_s: float
    dma_latency_us: float
    dma_in_flight: int
    dma_strides: int
    semaphores: int
    launch_us: float
    host_call_us: float

    # The links between chips. A chip file that does not give them gets those of v5e.
    ici_axes: int = 2
    ici_gb_per_s: float = 50
    """The bandwidth of one link in one direction."""
    ici_efficiency: float = 0.9
    ici_latency_us: float = 1
    ici_in_flight: int = 64
    ici_wrap: int = 16
    """In a 2D slice, an axis of this length wraps around. In 3D, all axes wrap if all are multiples of it."""
    pod_chips: int = 256

    mxu_accumulators: int = 128
    """How many sums of 8 rows each matrix unit holds. With none, its results go to a FIFO."""
    mxu_fifo_registers: int = 32
    """How many registers of results that FIFO holds, with those that are still on their way."""
    mxu_queue_cycles: int = 32
    """By how many cycles the core may be ahead of a unit to which it streams rows."""
    mxu_int8_rate: int = 0
    """How many times as fast as bf16 the matrix unit multiplies bytes, signed or not; 0 if it cannot."""
    mxu_int4_rate: int = 0
    """How many times as fast as bf16 it multiplies integers of 4 bits; 0 if it cannot."""
    mxu_fp8_rate: int = 0
    """How many times as fast as bf16 it multiplies two fp8 operands. Beside a wider operand, fp8 gains nothing."""
    mxu_e4m3_bias: int = 7
    """Which fp8 type the unit takes besides f8E5M2: 7 for f8E4M3FN, or 11 for f8E4M3B11FNUZ."""
    scoped_vmem_bytes: int = 16 << 20
    """The VMEM that a user's kernel may take, unless it asks for another limit."""
    core_link_ratio: float = 1
    """The speed of the link between a chip's own devices, relative to a link between chips."""
    vector_bf16: bool = False
    """Whether the vector unit does arithmetic on packed bf16."""

    def __hash__(self) -> int:
        return hash(self.name)  # many caches have a chip in their keys, and hashing all its fields is slow

    @property
    def cores_per_device(self) -> int:
        """JAX joins cores that share HBM's bandwidth into one device. Otherwise each core is a device."""
        return self.cores if self.cores_share_bandwidth else 1

    @property
    def devices(self) -> int:
        return self.devices_of(self.cores_per_device)

    def devices_of(self, cores: int) -> int:
        """Returns how many devices the chip holds if each uses that many cores."""
        return 1 if self.cores_share_bandwidth else self.cores // cores

    def cycles(self, microseconds: float) -> int:
        return round(microseconds * self.clock_ghz * 1000)

    def slots(self, slot: str) -> int:
        return getattr(self, f"{slot}_slots")

    def registers(self, file: str) -> int:
        return getattr(self, _REGISTER_FIELDS[file])

    @property
    def tiles_per_mxu(self) -> int:
        return self.matrix_registers // self.mxus

    @property
    def accumulator_tiles(self) -> int:
        return self.mxu_accumulators * SUBLANES // self.mxu_side

    @property
    def peak_flops(self) -> float:
        """bf16 FLOP/s of one core."""
        return 2 * self.mxu_side**2 * self.mxus * self.mxu_rows_per_cycle * self.clock_ghz * 1e9

    @property
    def quick_rate(self) -> int:
        """2 if the matrix unit takes any type faster than bf16, and otherwise 1."""
        return min(max(self.mxu_int8_rate, self.mxu_int4_rate, self.mxu_fp8_rate, 1), 2)

    @property
    def hbm_bytes_per_cycle(self) -> float:
        """The sustained HBM bandwidth of one device."""
        return self.hbm_gb_per_s * self.hbm_efficiency / self.clock_ghz / self.devices

    @property
    def device_pcie_gb_per_s(self) -> float:
        return self.pcie_gb_per_s / self.devices

    @property
    def link_bytes_per_cycle(self) -> float:
        """The sustained bandwidth of a link in one direction."""
        return self.ici_gb_per_s * self.ici_efficiency / self.clock_ghz


def chip_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def load_chip(target: str | Path) -> Chip:
    """Loads a built-in chip by name, or a chip file by path."""
    if target in chip_names():
        return _built_in(str(target))
    path = Path(target)
    if not (path.suffix or len(path.parts) > 1 or os.path.isfile(path)):
        hint = nearest(str(target), chip_names())
        raise Error(
            f"unknown target '{target}'{hint}", notes=[f"give a chip file, or one of {', '.join(chip_names())}"]
        )
    return _read(path)


def differences(chip: Chip) -> tuple[str, dict[str, Any]]:
    """A built-in chip's name, and the parameters in which `chip` differs from it."""
    base = _built_in(chip.name if chip.name in chip_names() else DEFAULT_CHIP)
    return base.name, {key: value for key, value in vars(chip).items() if value != getattr(base, key)}


@cache
def _built_in(name: str) -> Chip:
    return _read(_FOLDER / f"{name}.toml")


def _read(path: Path) -> Chip:
    try:
        table = tomllib.loads(read_bytes(path).decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise Error(f"'{path}' is not a chip file: {error}") from None
    values: dict[str, Any] = {"name": path.stem}
    for key, value in table.items():
        values |= value if key in _BASES and isinstance(value, dict) else {key: value}
    try:
        return chip_from_values(values)
    except Error as error:
        lines = path.read_text("utf-8-sig").split("\n")
        blamed = (n for n, line in enumerate(lines, 1) if f"'{line.split('=')[0].strip()}'" in error.message)
        error.position = Position(str(path), next(blamed, 1), 1)
        error.quote(str(path), "\n".join(lines))
        raise


def chip_from_values(values: dict[str, Any]) -> Chip:
    """Checks a chip's parameters. `base` names a built-in chip that supplies those not given."""
    values = dict(values)
    if "base" in values:
        base = values.pop("base")
        if base not in chip_names():
            raise Error(f"'base' must be one of {', '.join(chip_names())}")
        values = vars(_built_in(base)) | values
    types = get_type_hints(Chip)
    for key, value in values.items():
        if key not in types:
            raise Error(f"unknown chip parameter '{key}'{nearest(key, types)}")
        if type(value) is not types[key] and not (types[key] is float and type(value) is int):
            raise Error(f"'{key}' must be of type {types[key].__name__}")
        least, most = _LEAST.get(key, 1 if types[key] is int else 1e-3), _MOST.get(key, 1 << 48)
        if types[key] in (int, float) and not least <= value <= most:
            raise Error(f"'{key}' must be between {least} and {most}")
    if missing := [field.name for field in fields(Chip) if field.name not in values and field.default is MISSING]:
        raise Error(f"the chip lacks {', '.join(missing)}", notes=['base = "v5e" takes the rest from that chip'])
    chip = Chip(**values)
    if chip.mxu_side not in (128, 256):
        raise Error("'mxu_side' must be 128 or 256")
    if chip.mxu_e4m3_bias not in (7, 11):
        raise Error("'mxu_e4m3_bias' must be 7 or 11")
    if chip.mxu_accumulators and not chip.accumulator_tiles:
        raise Error(f"'mxu_accumulators' must be 0, or at least {chip.mxu_side // SUBLANES} for a whole tile")
    if chip.tiles_per_mxu < 3:
        raise Error("'matrix_registers' must give each of the 'mxus' at least 3")
    return chip
