"""How XLA shares memory, where its open buffer assignment and memory space assignment are stricter than our planner."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...analysis.aliasing import Buffer, Liveness
from ...dialects import tpu, xla
from .chains import Chain

_WITHHELD_VMEM_BYTES = 1 << 16
"""XLA's errors name a capacity of 63.94 MiB on a core that has 64."""


def vmem_for_arrays(target: tpu.Target) -> int:
    """The scoped limit is set aside for each kernel, however little of it the kernel takes."""
    return max(target.vmem_bytes - target.chip.scoped_vmem_bytes - _WITHHELD_VMEM_BYTES, 0)


def xla_overwrites(old: Buffer, new: Buffer, kernels: Mapping[str, tpu.KernelOp]) -> bool:
    """Whether XLA would write `new` over `old`. A matmul overwrites only a temporary that it adds to its product."""
    launch = new.maker
    if old.is_donated or not isinstance(launch, tpu.LaunchOp):
        return True
    kernel = kernels[launch.kernel]
    if not any(isinstance(op, xla.ProductOp) for op in kernel.walk()):
        return True
    sources = (arg for arg, operand in zip(kernel.input_args, launch.operands) if operand in old.values)
    return all(isinstance(op, xla.AddOp) for source in sources for op in _readers(source))


def _readers(value: SSAValue) -> Iterator[Operation]:
    for op in (use.operation for use in value.uses):
        if isinstance(op, tpu.WindowOp | tpu.ReadOp | xla.ConvertOp):
            yield from _readers(op.results[0])
        else:
            yield op


def lodgers(liveness: Liveness, hosts: Sequence[Chain], temporaries: Sequence[Chain]) -> Iterator[tuple[Chain, Chain]]:
    """Pairs temporaries, the largest first, with the smallest result or donated argument whose place can hold them.

    Each of those is an allocation of its own in XLA, so it holds one temporary at a time, and none lies across two."""
    hosts = sorted((chain for chain in hosts if chain[0].is_donated or chain[-1].is_result), key=lambda c: c[0].bytes)
    sizes = np.array([host[0].bytes for host in hosts])
    busy = np.zeros((len(hosts), liveness.time + 2), bool)
    for times, host in zip(busy, hosts):
        for member in host:
            times[slice(*liveness.reserved(member))] = True
    for chain in sorted(temporaries, key=lambda chain: -chain[0].bytes):
        during, first = slice(chain[0].start, chain[-1].end), int(sizes.searchsorted(chain[0].bytes))
        for number in first + np.flatnonzero(~busy[first:, during].any(axis=1))[:1]:
            busy[number, during] = True
            yield chain, hosts[number]
