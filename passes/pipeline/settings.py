"""The options that are plain values, and their checks. The pipeline's table reads them, and `Options` adds the rest."""

import os
import re
from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields, replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from ...dialects.tpu import Target
from ...dialects.xla.control import SCHEDULES
from ...support.errors import Error
from ...targets.chip import load_chip
from ..host.speeds import HOST_GB_PER_S, HOST_GFLOPS, check_speed
from ..memory.policy import POLICIES
from .shape_options import buckets_text, shapes_text

if TYPE_CHECKING:
    from ..patterns.registry import Selection

TARGET_OPTIONS = ("target", "pcie_gb_per_s", "num_cores", "vmem_bytes")
"""These options travel in the module, so they also reach a pass that runs alone."""
_BYTES_IN = {"": 1, "b": 1} | {
    f"{prefix}{unit}": base**power
    for power, prefix in enumerate("kmgt", 1)
    for unit, base in (("b", 1000), ("ib", 1024))
}


def option(
    default: Any,
    kind: type,
    help: str,
    choices: tuple[Any, ...] = (),
    least: float | None = None,
    affects_code: bool = True,
    item: Callable[[Any], Any] = str,
    is_size: bool = False,
) -> Any:
    """Declares an option. A `tuple` is a list, whose values `item` reads. A `float` without a `least` is a speed."""
    details = {"kind": kind, "help": help, "choices": choices, "least": least, "affects_code": affects_code}
    return field(default=default, metadata=details | {"item": item, "read": size if is_size else kind})


def size(text: str) -> int:
    """Reads a number of bytes, which may have a unit, as in `700MB` or `1.5 GiB`."""
    match = re.fullmatch(r"(-?[0-9][0-9_]{0,30}(?:\.[0-9]{1,30})?) ?([a-z]*)", text.strip().lower())
    if not match or match[2] not in _BYTES_IN or ("." in match[1] and _BYTES_IN[match[2]] == 1):
        raise ValueError(text)
    return int(Fraction(match[1]) * _BYTES_IN[match[2]])


def _argument(given: Any) -> int:
    if not re.fullmatch(r"(arg)?[0-9]{1,9}", str(given)):
        raise Error(f"an argument is named by its place, as 2 or 'arg2', not {given!r}")
    return int(str(given).removeprefix("arg"))


@dataclass(frozen=True)
class Settings:
    """Plain options. If not given, `target`, `pcie_gb_per_s`, `num_cores` and `vmem_bytes` stay as the IR has them."""

    target: str | None = option(None, str, "a chip's name (v5e by default), or the path of a chip file")
    opt_level: int = option(
        2, int, "0: only what is needed to run; 1: cheap passes; 2: all; 3: autotuning too", (0, 1, 2, 3)
    )
    emulate: str | None = option(
        None, str, "xla: decide as XLA does, to predict the time and memory of jax.jit on a real chip", ("none", "xla")
    )
    matmul_precision: str = option(
        "default",
        str,
        "for dots and convolutions that ask for none: 1, 3 or 6 bf16 passes",
        ("default", "high", "highest"),
    )
    partition: str = option(
        "auto",
        str,
        "what the device runs beside host-only ops: what pays, by search (auto) or greedily, or all that it can",
        ("auto", "greedy", "device"),
    )
    pcie_gb_per_s: float | None = option(None, float, "bandwidth between host and device (the chip's by default)")
    host_gflops: float = option(HOST_GFLOPS, float, "the host's arithmetic speed")
    host_gb_per_s: float = option(HOST_GB_PER_S, float, "the host's memory bandwidth")
    num_cores: int | None = option(
        None, int, "how many of the chip's cores a device uses (by default, as many as in JAX)"
    )
    vmem_bytes: int | None = option(None, int, "cap on the VMEM that the compiler may use, as 16MiB", is_size=True)
    schedule: str = option("auto", str, "how instructions are ordered", SCHEDULES)
    jobs: int | None = option(
        None, int, "the most processes to compile in (the CPU count by default)", least=1, affects_code=False
    )
    fusion: bool = option(True, bool, "group ops into one kernel")
    layout_optimization: bool = option(True, bool, "choose the dimension orders of arguments, results and temporaries")
    memory_optimization: bool = option(True, bool, "reorder, recompute and keep values on chip to save memory traffic")
    pipelining: bool = option(True, bool, "overlap loop iterations, and fetch ahead across kernels")
    mxu_optimization: bool = option(True, bool, "move dots that would not fill the matrix units to the vector unit")
    dump_dir: str | None = option(None, str, "a folder for the IR after each pass", affects_code=False)
    profile: bool = option(False, bool, "measure the time, memory and op counts of each pass", affects_code=False)
    timeout: float = option(
        0.0,
        float,
        "seconds until a compilation, a run or an estimate is stopped; 0: never",
        least=0,
        affects_code=False,
    )
    progress: bool = option(True, bool, "on a terminal, show how far long work has come", affects_code=False)
    cache: bool = option(True, bool, "reuse programs and kernels that were compiled before", affects_code=False)
    cache_dir: str | None = option(
        None, str, "the cache's folder (TPU_OPT_CACHE_DIR, or else ~/.cache/tpu-opt)", affects_code=False
    )
    cache_bytes: int | None = option(
        None,
        int,
        "the cache's size limit (TPU_OPT_CACHE_BYTES, or else 1GB)",
        least=1,
        affects_code=False,
        is_size=True,
    )
    family: tuple[str, ...] = option((), tuple, "the model's families, whose patterns apply (detected by default)")
    enable_patterns: tuple[str, ...] = option((), tuple, "fusion patterns or families to switch on, or 'all'")
    disable_patterns: tuple[str, ...] = option((), tuple, "fusion patterns or families to switch off, or 'all'")
    hbm_limit: int | None = option(
        None, int, "the HBM that the program must fit in, as 12GiB (the device's by default)", least=1, is_size=True
    )
    memory_policy: str = option("balanced", str, "how much time a smaller peak in HBM is worth", tuple(POLICIES))
    prefetch_depth: int = option(2, int, "how many kernels ahead operands may be copied to VMEM; 0: none", least=0)
    buffering_depth: int | None = option(
        None, int, "grid steps that each kernel has under way at once (chosen by cost by default)", (2, 3, 4, 6, 8)
    )
    sparsity: bool = option(True, bool, "skip the blocks that a constant or iota-built mask rules out")
    fast_math: bool = option(False, bool, "allow rewrites that may lose a NaN, an infinity or the sign of a zero")
    mixed_precision: bool = option(False, bool, "keep what f32 dots and convolutions read and pass on in bf16")
    num_chips: int | None = option(None, int, "chips for a sharded program (its own count by default)", least=1)
    topology: str | None = option(None, str, "the slice, such as 4x4 (by default the smallest that will do)")
    batch_arguments: tuple[Any, ...] = option(
        (), tuple, "for data parallelism: an argument whose first dimension is split among the chips", item=_argument
    )
    batch_per_core: int | None = option(None, int, "for data parallelism: decides the number of devices", least=1)
    latency_hiding: bool = option(True, bool, "overlap collectives with kernels")
    collective_matmul: bool = option(True, bool, "cut a dot and its collective into steps that overlap")
    gradient_compression: str = option(
        "none", str, "send gradients between chips in fewer bits, which changes results", ("none", "bf16", "int8")
    )
    profile_branches: bool = option(False, bool, "schedule traces by the branch frequencies of a simulated run")
    autotune: bool | None = option(None, bool, "time candidates for the slowest kernels (by default at opt_level 3)")
    tuning_budget: int = option(48, int, "the most trials that autotuning may run for a program", least=0)
    tuning_file: str | None = option(None, str, "a file in which autotuning finds and keeps its winners")
    shapes: tuple[Any, ...] = option(
        (),
        tuple,
        "for dynamic dimensions: an argument's shape, as 8x128 or arg2=8x128",
        affects_code=False,
        item=shapes_text,
    )
    buckets: tuple[Any, ...] = option(
        (), tuple, "sizes that dynamic dimensions are padded up to, or 'pow2'", affects_code=False, item=buckets_text
    )
    lift_scalars: bool = option(False, bool, "compile once for all values of the scalar constants")
    explain_recompiles: bool = option(
        False, bool, "on a miss in the cache, warn of what changed since a similar program", affects_code=False
    )

    def __post_init__(self) -> None:
        for each in fields(self):
            object.__setattr__(self, each.name, _checked(each, getattr(self, each.name)))
        if self.family or self.enable_patterns or self.disable_patterns:
            self.pattern_selection()

    @property
    def tunes(self) -> bool:
        return self.opt_level == 3 if self.autotune is None else self.autotune

    def pattern_selection(self) -> "Selection":
        from ..patterns.registry import Selection, split  # a command that names no pattern loads none

        return Selection(*map(split, (self.family, self.enable_patterns, self.disable_patterns)))

    def applied_to(self, current: Target) -> Target:
        if self.target is not None and (chip := load_chip(self.target)) != current.chip:
            current = Target.of(chip)
        if self.pcie_gb_per_s is not None:
            current = replace(current, chip=replace(current.chip, pcie_gb_per_s=self.pcie_gb_per_s))
        cores = current.cores if self.num_cores is None else self.num_cores
        return Target.of(current.chip, cores, current.vmem_bytes if self.vmem_bytes is None else self.vmem_bytes)


def _checked(option: Field[Any], value: Any) -> Any:
    name, (kind, choices, least) = option.name, (option.metadata[key] for key in ("kind", "choices", "least"))
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if value is None and option.default is None:
        return None
    if kind is tuple and isinstance(value, str | list | tuple):
        return tuple(map(option.metadata["item"], [value] if isinstance(value, str) else value))
    if option.metadata["read"] is size and isinstance(value, str):
        try:
            value = size(value)
        except ValueError:
            raise Error(f"the option '{name}' must be a size, as 4096, '700MB' or '1.5GiB', not {value!r}") from None
    if kind is float and isinstance(value, int | float) and type(value) is not bool:
        value = check_speed(name, value) if least is None else float(min(value, 1e300)) if value >= least else -1.0
    if type(value) is not kind or (choices and value not in choices):
        wanted = f"one of {', '.join(map(str, choices))}" if choices else f"of type {kind.__name__}"
        raise Error(f"the option '{name}' must be {wanted.replace('of type tuple', 'a list')}, not {value!r}")
    if least is not None and value < least:
        raise Error(f"the option '{name}' must be at least {least}")
    if isinstance(value, str) and "\0" in value:
        raise Error(f"the option '{name}' must not hold a null character")
    return value
