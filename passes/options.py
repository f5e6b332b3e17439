"""The compiler's options. The tools make their flags from these fields."""

import os
from dataclasses import dataclass, field, fields, replace
from typing import Any

from ..dialects.tpu import Target
from ..support.errors import Error, nearest
from ..targets.chip import load_chip
from .machine.schedule import STRATEGIES
from .partition.estimates import HOST_GB_PER_S, HOST_GFLOPS, check_speed

TARGET_OPTIONS = ("target", "pcie_gb_per_s", "num_cores", "vmem_bytes")
"""These travel in the module, so they reach a pass that runs alone too."""


def _option(default: Any, kind: type, help: str, choices: tuple[Any, ...] = ()) -> Any:
    return field(default=default, metadata={"kind": kind, "help": help, "choices": choices})


@dataclass(frozen=True)
class Options:
    """`target`, `pcie_gb_per_s`, `num_cores` and `vmem_bytes`, if not given, stay as the IR has them."""

    target: str | None = _option(None, str, "a chip's name (v5e by default), or the path of a chip file")
    opt_level: int = _option(2, int, "0: only what is needed to run; 1: cheap passes; 2: all", (0, 1, 2))
    matmul_precision: str = _option(
        "default",
        str,
        "for dots and convolutions that ask for none: 1, 3 or 6 bf16 passes",
        ("default", "high", "highest"),
    )
    partition: str = _option(
        "auto",
        str,
        "what the device runs beside host-only ops: what pays, by search (auto) or greedily, or all that it can",
        ("auto", "greedy", "device"),
    )
    pcie_gb_per_s: float | None = _option(None, float, "bandwidth between host and device (the chip's by default)")
    host_gflops: float = _option(HOST_GFLOPS, float, "the host's arithmetic speed")
    host_gb_per_s: float = _option(HOST_GB_PER_S, float, "the host's memory bandwidth")
    num_cores: int | None = _option(None, int, "how many of the chip's cores to use (all by default)")
    vmem_bytes: int | None = _option(None, int, "cap on the VMEM that the compiler may use")
    schedule: str = _option("auto", str, "how instructions are ordered", ("auto", *STRATEGIES))
    jobs: int | None = _option(None, int, "the most worker processes to use; all work stays in the calling one")
    fusion: bool = _option(True, bool, "group ops into one kernel")
    layout_optimization: bool = _option(True, bool, "choose the dimension orders of arguments, results and temporaries")
    memory_optimization: bool = _option(True, bool, "reorder, recompute and keep values on chip to save memory traffic")
    pipelining: bool = _option(True, bool, "overlap loop iterations, and fetch ahead across kernels")
    mxu_optimization: bool = _option(True, bool, "reshape dots and convolutions to fill the matrix units")

    @staticmethod
    def of(**given: Any) -> "Options":
        known = {option.name: option.metadata for option in fields(Options)}
        for name, value in given.items():
            if name not in known:
                raise Error(f"unknown option '{name}'{nearest(name, known)}")
            kind, choices = known[name]["kind"], known[name]["choices"]
            given[name] = value = os.fspath(value) if isinstance(value, os.PathLike) else value
            if value is None and getattr(Options, name) is None:
                continue
            if kind is float and isinstance(value, int | float) and type(value) is not bool:
                given[name] = value = check_speed(name, value)
            if type(value) is not kind or (choices and value not in choices):
                wanted = f"one of {', '.join(map(str, choices))}" if choices else f"of type {kind.__name__}"
                raise Error(f"the option '{name}' must be {wanted}, not {value!r}")
        if (given.get("jobs") or 0) < 0 or given.get("jobs") == 0:
            raise Error("the option 'jobs' must be at least 1")
        return Options(**given)

    def applied_to(self, current: Target) -> Target:
        if self.target is not None and (chip := load_chip(self.target)) != current.chip:
            current = Target.of(chip)
        if self.pcie_gb_per_s is not None:
            current = replace(current, chip=replace(current.chip, pcie_gb_per_s=self.pcie_gb_per_s))
        cores = current.cores if self.num_cores is None else self.num_cores
        return Target.of(current.chip, cores, current.vmem_bytes if self.vmem_bytes is None else self.vmem_bytes)
