"""What the author of a model could change. Each rule looks at the figures, and speaks only if enough is at stake."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ...dialects import tpu, xla
from ...support.shapes import bytes_text, round_up
from ..statistics import busier_way
from .graph import GraphStep, main_op
from .places import NOWHERE, Places
from .times import bytes_per_microsecond, op_times

_LEAST_SHARE = 0.02
_MOST_OF_A_KIND = 3
_SHORT_LAUNCH_MICROSECONDS = 10


class Advice(NamedTuple):
    share: float
    """The share of the time or the memory that is at stake. The advice is sorted by it."""
    finding: str
    remedy: str
    place: int = NOWHERE
    kernel: str | None = None


class Evidence(NamedTuple):
    target: tpu.Target
    stats: dict[str, Any]
    """The statistics, which are empty if the program did not run."""
    kernels: Sequence[dict[str, Any]]
    steps: Sequence[GraphStep]
    memory: dict[str, Any]
    places: Places

    def share(self, microseconds: float) -> float:
        return microseconds / self.stats["microseconds"] if self.stats else 0

    def first_step(self, kernel: str) -> GraphStep | None:
        return next((step for step in self.steps if step.kernel == kernel), None)


def _padding(e: Evidence) -> Iterator[Advice]:
    for space, held in e.memory["spaces"].items():
        alike = defaultdict[tuple[int, int], list[dict[str, Any]]](list)
        for row in held["buffers"]:
            if row["padded"] and row["bytes"]:
                pairs: list[tuple[int, int]] = row["padded"]
                alike[max(pairs, key=lambda pair: pair[1] / max(pair[0], 1))].append(row)
        for (size, padded), rows in alike.items():
            row = max(rows, key=lambda row: row["bytes"])
            wasted = row["bytes"] - row["unpadded_bytes"]
            others = f" {len(rows) - 1} more buffer(s) have this dimension." * (len(rows) > 1)
            if padded >= 1.1 * size:
                yield Advice(
                    wasted / held["peak_bytes"],
                    f"A dimension of {size} is padded to {padded} in {row['shape']} ({row['name']}), which wastes "
                    f"{bytes_text(wasted)} of {space.upper()}.{others}",
                    f"A size of {padded} would take no more room. " * (padded <= 2 * size)
                    + "Reorder or merge dimensions, so that the last two are multiples of 8 and 128.",
                    row["place"],
                )


def _contractions(e: Evidence) -> Iterator[Advice]:
    side, found = e.target.chip.mxu_side, dict[str, Advice]()

    def add(time: float, finding: str, remedy: str, op: xla.Op, step: GraphStep) -> None:
        first = found.get(finding) or Advice(0, finding, remedy, e.places.of(op.location), step.kernel)
        found[finding] = first._replace(share=first.share + e.share(time))

    for step in e.steps:
        for op, times in op_times(step):
            if not isinstance(op, xla.ContractionOp):
                continue
            what = f"The {op.name.removeprefix('xla.')} of {op.shapes[0]} and {op.shapes[1]}"
            for role, size in zip(("contracts a dimension", "has an output width"), _matrix_sizes(op)):
                if size and (filled := size / round_up(size, side)) < 0.8:
                    finding = (
                        f"{what} {role} of {size}, which is padded to {round_up(size, side)} and so fills "
                        f"{filled:.0%} of the matrix unit."
                    )
                    add(times["matrix"] * (1 - filled), finding, f"Use a multiple of {side} there.", op, step)
            if op.precision != "default" and str(op.shapes[0]).endswith("f32"):
                finding = f"{what} has the precision '{op.precision}', which takes several passes of the matrix unit."
                add(
                    times["matrix"] * 2 / 3, finding, "Use the default precision where bf16 products suffice.", op, step
                )
    return iter(found.values())


def _matrix_sizes(op: xla.ContractionOp) -> tuple[int, int]:
    """Returns the contraction's depth and its number of columns."""
    lhs, rhs = op.shapes
    if isinstance(op, xla.WindowDotOp):
        columns = (n for number, n in zip(op.rhs_loops, rhs.dims) if number < op.shape.rank)
        return math.prod(op.summed_sizes), max(columns, default=1)
    if not isinstance(op, xla.DotOp):
        return rhs.dims[-2], rhs.dims[-1]
    return math.prod(lhs.dims[d] for d in op.lhs_contract), math.prod(rhs.dims[d] for d in op.rhs_free)


def _slow_kernels(e: Evidence) -> Iterator[Advice]:
    ridge = e.target.chip.peak_flops * e.target.cores / 1e6 / bytes_per_microsecond(e.target)
    for kernel in e.kernels:
        if (step := e.first_step(name := kernel["name"])) is None:
            continue
        times, bound = kernel["times"], kernel["bound"]
        takes, place = f"{name} takes {e.share(times['time']):.0%} of the time", e.places.of(main_op(step).location)
        if bound == "DMA" and kernel["flops"] and (intensity := kernel["arithmetic_intensity"] or ridge) < ridge:
            finding = (
                f"{takes}, and waits for HBM: it does {intensity:,.1f} FLOPs a byte, and the chip needs {ridge:.0f}."
            )
            remedy = "Use a larger batch, or store its operands in a narrower type, such as bf16 or int8."
        elif bound == "DMA":
            finding = f"{takes}, and waits for copies: it moves {bytes_text(kernel['hbm_bytes'])} through HBM."
            refusals = [text for kind, text in step.reasons if kind == "missed"]
            remedy = (
                f"The compiler says: {refusals[0]}." if refusals else "Only smaller arrays or types make it quicker."
            )
        elif bound == "vector" and step.work:
            op, _ = max(op_times(step), key=lambda pair: pair[1]["vector"])
            place = e.places.of(op.location)
            finding = f"{takes}, and the vector unit bounds it; its costliest op is {op.name.removeprefix('xla.')}."
            remedy = "Simplify the elementwise work there, or apply it to a smaller array."
        elif bound == "latency" and (each := times["time"] / max(kernel["launches"], 1)) < _SHORT_LAUNCH_MICROSECONDS:
            finding = f"{takes}, in {kernel['launches']:,} launch(es) of {each:,.2f} us that leave the units idle."
            remedy = "Give each launch more work: batch small arrays, or vectorise the loop around it."
        elif bound == "latency":
            matrix, vector, stall = (f"{times[unit] / times['time']:.0%}" for unit in ("matrix", "vector", "stall"))
            finding = f"{takes}, and fills no unit: matrix {matrix}, vector {vector}, stalled {stall}."
            remedy = "Its ops wait for each other, so any work that you remove from it saves time."
        else:
            continue
        yield Advice(e.share(times["time"] - times["matrix"]), finding, remedy, place, name)


def _host(e: Evidence) -> Iterator[Advice]:
    for step in e.steps:
        if isinstance(step.op, xla.HostOp):
            share = e.share(step.op.nanoseconds / 1e3 + e.target.chip.host_call_us)
            op, reason = step.op.placed[0]
            finding = f"{op.name} runs on the host, and the chip waits for it: {reason}."
            remedy = "Move it out of the program, or write it with ops and types that the device has."
            yield Advice(max(share, _LEAST_SHARE), finding, remedy, e.places.of(op.location))


def _copies(e: Evidence) -> Iterator[Advice]:
    moved, places = Counter[str](), dict[str, int]()
    for step in (step for step in e.steps if step.kind == "copy" and step.reasons):
        moved[reason := step.reasons[0][1]] += 2 * tpu.layout_of(step.op.results[0]).bytes
        places.setdefault(reason, e.places.of(step.op.location))
    for reason, size in moved.items():
        remedy = (
            "Donate an argument that is updated (donate_argnums in JAX), and do not read an array after its update."
        )
        yield Advice(e.share(size / bytes_per_microsecond(e.target)), f"{reason}.", remedy, places[reason])


def _pcie(e: Evidence) -> Iterator[Advice]:
    if moves := [step.op for step in e.steps if isinstance(step.op, tpu.StartCopyOp) and e.stats]:
        one_way = busier_way(e.stats["pcie_bytes"], e.stats["pcie_bytes_to_host"])
        share = e.share(one_way / e.target.chip.device_pcie_gb_per_s / 1e3)
        finding = f"PCIe is busy for {share:.0%} of the time, with {bytes_text(e.stats['pcie_bytes'])} of copies."
        largest = max(moves, key=lambda op: tpu.layout_of(op.part).bytes)
        remedy = "Keep more arrays on the device, recompute rather than offload, or offload in a narrower type."
        yield Advice(share, finding, remedy, e.places.of(largest.location))


def _communication(e: Evidence) -> Iterator[Advice]:
    if share := e.share(e.stats.get("exposed_communication_microseconds", 0)):
        finding = f"Collectives that no kernel hides take {share:.0%} of the time."
        yield Advice(
            share, finding, "Give each chip more work, shard so that less is sent, or try gradient_compression."
        )


_RULES: tuple[Callable[[Evidence], Iterator[Advice]], ...] = (
    _padding, _contractions, _slow_kernels, _host, _copies, _pcie, _communication,
)  # fmt: skip


def advice_from(evidence: Evidence) -> list[dict[str, Any]]:
    def weightiest(found: Iterator[Advice] | list[Advice]) -> list[Advice]:
        return sorted((each for each in found if each.share >= _LEAST_SHARE), key=lambda each: -each.share)

    chosen = [each for rule in _RULES for each in weightiest(rule(evidence))[:_MOST_OF_A_KIND]]
    return [each._asdict() for each in weightiest(chosen)]
