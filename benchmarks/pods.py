"""Simulated figures for programs on several chips.

python benchmarks/pods.py [collectives] [measured] [tensor-parallel] [hiding] [symmetry] [llama]
"""

import math
import sys
import time
from typing import Any

from sharded_models import collective, llama_training_step, mlp_training_step, tensor_parallel_mlp
from tpu_opt import api
from tpu_opt.targets.chip import load_chip
from tpu_opt.targets.topology import Topology

EXPOSED = "exposed_communication_microseconds"
LLAMA_8B = {"d": 4096, "f": 14336, "v": 128256, "k": 8, "g": 4, "h": 128}


def estimate(text: str, **options: Any) -> dict[str, Any]:
    return api.compile(text, **options).estimate()


def formula(kind: str, target: str, shape: str, axes: int, size: int) -> float:
    """In microseconds, by "How to Scale Your Model", for a collective over the last `axes` axes."""
    chip = load_chip(target)
    topology, rate = Topology.parse(chip, shape), chip.ici_gb_per_s * chip.ici_efficiency * 1e3
    dims, hop = topology.dims[-axes:], chip.ici_latency_us
    if all(topology.wraps[-axes:]):
        gather = max(hop * sum(dims) / 2, size / (2 * rate * axes))
    else:
        (length,) = dims
        gather = (length - 1) * max(hop, size / (length * rate))
    return gather * (2 if kind == "all_reduce" else 1)


def simulated(kind: str, target: str, shape: str, axes: int, rows: int, columns: int, dtype: str = "bf16") -> float:
    dims = [int(n) for n in shape.split("x")]
    text = collective(kind, math.prod(dims), math.prod(dims[-axes:]), rows, columns, dtype)
    return estimate(text, target=target, topology=shape)["microseconds"]


def collectives() -> None:
    kinds, rows, columns = ("all_gather", "reduce_scatter", "all_reduce"), 8192, 8192
    print(f"| bf16[{rows}, {columns}] over | {' | '.join(kinds)} |")
    for target, shape, axes in [
        ("v5e", "2x2", 1),
        ("v5e", "8x4", 1),
        ("v5e", "8x16", 1),
        ("v5e", "16x16", 2),
        ("v4", "4x4x4", 3),
        ("v5p", "4x4x4", 3),
        ("v6e", "16x16", 2),
    ]:
        cells = []
        for kind in kinds:
            us = simulated(kind, target, shape, axes, rows, columns)
            cells.append(f"{us:.0f} us ({us / formula(kind, target, shape, axes, 2 * rows * columns) - 1:+.0%})")
        print(f"| {axes} {'axis' if axes == 1 else 'axes'} of {target} {shape} | {' | '.join(cells)} |", flush=True)


def measured() -> None:
    """Published by "How to Scale Your Model" (v5e and v2), and by Google's tpu-recipes (7x)."""
    print("| All-gather | Measured | Formula | Simulated |")
    for rows, columns, real in ((2048, 8192, 680), (256, 256, 8)):
        us, ideal = (
            simulated("all_gather", "v5e", "8x4", 1, rows, columns),
            formula("", "v5e", "8x4", 1, 2 * rows * columns),
        )
        print(f"| bf16[{rows}, {columns}], 4-axis of v5e 8x4 | {real} us | {ideal:.0f} us | {us:.1f} us |")
    size, ideal = 1 << 24, formula("", "v5e", "8x16", 1, 1 << 24)
    us = simulated("all_gather", "v5e", "8x16", 1, size // 8192, 4096)
    print(f"| 16 MiB, 16-ring of v5e 8x16 | {ideal / 0.95:.0f} us | {ideal:.0f} us | {us:.1f} us |")
    for mib, real in ((0.25, 21.9), (4, 155.4), (64, 2252)):
        text = collective("all_gather", 8, 4, int(mib * 1024), 1024, "f32", apart=2)  # one device of each chip
        us = estimate(text, target="7x")["microseconds"]
        print(f"| {mib} MiB from each device of 7x 2x2x1 | {real} us | | {us:.1f} us |")
    us = estimate(collective("reduce_scatter", 2, 2, 8192, 8192), target="v2")["microseconds"]
    print(f"| reduce-scatter of 128 MiB between the cores of a v2 | 1130 us | | {us:.1f} us |")


def tensor_parallel() -> None:
    print("| MLP 4096 x 4096 x 16384 | FLOPs on a chip | Time | Exposed |")
    for label, chips, options in (
        ("1 chip", 1, {}),
        ("4 chips", 4, {"collective_matmul": False}),
        ("4 chips, collective matmul", 4, {}),
    ):
        stats = estimate(tensor_parallel_mlp(chips, 4096, 4096, 16384), **options)
        exposed = stats.get(EXPOSED, 0)
        print(f"| {label} | {stats['flops']:.4g} | {stats['microseconds']:.0f} us | {exposed:.0f} us |", flush=True)


def hiding() -> None:
    """What overlapping saves of all that the other chips add to a step. Sharing the updates is counted apart."""
    sharing = ["spmd-share-updates after xla-simplify-loops"]
    print("| Data parallel | Step | In collectives |")
    times = []
    for label, chips, options in (
        ("1 chip", 1, {}),
        ("8 chips, blocking", 8, {"latency_hiding": False}),
        ("8 chips, blocking, shared updates", 8, {"latency_hiding": False, "extra_passes": sharing}),
        ("8 chips, overlapped, shared updates", 8, {}),
    ):
        stats = estimate(mlp_training_step(chips, 24, 8192 * chips, 2048), **options)
        times.append(stats["microseconds"])
        print(f"| {label} | {stats['microseconds']:.0f} us | {stats.get(EXPOSED, 0):.0f} us |", flush=True)
    alone, blocking, shared, overlapped = times
    print(f"hidden by overlapping, with shared updates on both sides: {(shared - overlapped) / (shared - alone):.1%}")
    print(f"saved by overlapping and sharing together: {(blocking - overlapped) / (blocking - alone):.1%}")


def symmetry() -> None:
    """The CPU time of an estimate, with the same work on each chip. The first call, which decodes, is timed apart."""
    estimate(mlp_training_step(1, 1, 8, 128))  # loads the engine
    print("| Chips | First estimate | Next estimate |")
    for chips in (1, 16, 256):
        executable, times = api.compile(mlp_training_step(chips, 4, 8192 * chips, 2048)), []
        for _ in range(2):
            start = time.process_time()
            executable.estimate(every_chip=False)
            times.append(f"{time.process_time() - start:.2f} s")
        print(f"| {chips} | {' | '.join(times)} |", flush=True)


def llama() -> None:
    text = llama_training_step(256, 32, 256, s=1024, **LLAMA_8B)
    start, wall = time.process_time(), time.perf_counter()
    executable = api.compile(text, cache=False, jobs=1)
    compiled = time.process_time()
    stats = executable.estimate()
    seconds = f"{compiled - start:.0f} s to compile and {time.process_time() - compiled:.0f} s to estimate"
    print(f"Llama 8B on v5e {stats['topology']}: CPU {seconds}; {time.perf_counter() - wall:.0f} s of wall time")
    keys = "microseconds communication_microseconds exposed_communication_microseconds chip_memory_bytes link_bytes"
    print(*(f"{key}={stats[key]:.4g}" for key in (*keys.split(), "flops", "kernels", "collectives")))


if __name__ == "__main__":
    functions = collectives, measured, tensor_parallel, hiding, symmetry, llama
    parts = {f.__name__.replace("_", "-"): f for f in functions}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"there is no part {min(unknown)}; there are {', '.join(parts)}")
    for part in sys.argv[1:] or parts:
        parts[part]()
        print()
