"""The figures that only a program for several chips has."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..cost import rates
from ..runtime.image import Image
from ..runtime.pod import pod_of
from ..runtime.program import Kernel

if TYPE_CHECKING:
    from ..runtime.simulator.network import Traffic


def link_statistics(image: Image, kernels: Sequence[Kernel], traffic: "Traffic") -> dict[str, Any]:
    if (pod := pod_of(image)) is None:
        return {}
    routines = {kernel.name for kernel in kernels if kernel.communicates}
    calls = [i.operands[0].name for k in kernels for bundle in k.bundles for i in bundle if i.opcode.name == "call"]
    carried, busy = Counter[Any](), defaultdict[int, float](float)
    for uses, period, times in [(traffic.uses, 0, 1), *traffic.repeated]:
        by_chip = defaultdict(list)
        for use in uses:
            carried[use.link] += use.bytes * times
            by_chip[use.link.chip] += _folded(use.start, use.end, period) if period else [(use.start, use.end)]
        for chip, spans in by_chip.items():
            busy[chip] += _busy_cycles(spans) * times
    busiest = max(busy.values(), default=0)
    return {
        "kernels": sum(name not in routines for name in calls),
        "distinct_kernels": len(kernels) - 1 - len(routines),
        "chips": pod.topology.physical_chips,
        "devices": pod.topology.chips,
        "topology": str(pod.topology),
        "chips_simulated": traffic.chips_simulated,
        "chip_memory_bytes": image.memory.get("hbm", 0),
        "collectives": image.metadata.get("collectives", 0),
        "link_bytes": traffic.sent_bytes,
        "busiest_link_bytes": max(carried.values(), default=0),
        "communication_microseconds": rates.microseconds(image.chip, busiest),
        "exposed_communication_microseconds": rates.microseconds(image.chip, traffic.exposed_cycles),
    }


def _folded(start: float, end: float, period: int) -> list[tuple[float, float]]:
    """The parts of one period that a span covers, if it happens in every period."""
    start, end = start % period, start % period + min(end - start, period)
    return [(start, min(end, period)), (0, max(end - period, 0))]


def _busy_cycles(spans: list[tuple[float, float]]) -> float:
    """Counts the cycles during which at least one of the copies is on a link."""
    total = reached = 0.0
    for start, end in sorted(spans):
        total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return total
