"""Everything that the page shows, as plain data. docs/reference/statistics.md lists the keys."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...cost.work.roofline import useful_work
from ...dialects import tpu
from ...passes.memory.assign_buffers import hbm_limit
from ...passes.memory.hbm_need import OutOfMemory, unit_for
from ...passes.pipeline.options import Options
from ...runtime.program import ENTRY
from ...runtime.simulator.activity import Activity
from ...support.errors import Error
from ...targets.accuracy import measured_error
from ..assumptions import qualification, sentences
from ..figures import modelled_microseconds
from ..modes import mode_text
from .advice import advice_from
from .advice.evidence import Evidence, Trial
from .collectives import collective_rows
from .credit import Usage, credits_of, line_rows, usage_of
from .graph import GraphStep, asked_names, link_places, step_row, steps_of
from .listings import Listings, listings_of
from .memory import Buffers, memory_over_time
from .origins import origins_of
from .places import Places
from .reasons import explain
from .recording import Recording
from .structure import structure_of
from .times import Row, against_the_roof, bytes_per_microsecond, kernel_times, time_steps

_LONGEST_QUOTE = 160


class Subject(NamedTuple):
    file: str
    text: str
    options: Options
    target: tpu.Target
    recording: Recording
    stats: dict[str, Any]
    """The statistics of an estimate, with the figures for each kernel. They are empty if there is a `problem`."""
    activity: Activity | None
    problem: Error | None
    trial: Trial | None


def figures_of(subject: Subject) -> tuple[dict[str, Any], Listings]:
    recording, target, activity = subject.recording, subject.target, subject.activity
    imported, optimized, planned = map(recording.modules.get, ("imported", "optimized", "planned"))
    overflow = subject.problem if isinstance(subject.problem, OutOfMemory) else None
    places, steps = Places(imported), steps_of(planned, optimized) if planned else []
    link_places(steps, imported if steps else None, places)
    explain(steps, recording.remarks, recording.planned_ops, places)
    stats = {key: value for key, value in subject.stats.items() if key != "per_kernel"}
    usage = usage_of(recording.code["scheduled"], activity, places, target.chip) if activity else {}
    kernels = _kernel_rows(subject, steps, usage, places)
    if activity:
        time_steps(steps, kernels, activity.launches(), target)
    credits, by_name = credits_of(steps, kernels, usage, places), {row["name"]: row for row in kernels}
    buffers, memory, collectives = None, {"spaces": {}}, []
    if planned:
        buffers, collectives = (
            Buffers(planned, imported, steps, places),
            collective_rows(planned, steps, kernels, places),
        )
        memory = memory_over_time(buffers, steps, recording.working_vmem, overflow and overflow.need, places)
    listings = listings_of(recording, steps, subject.file, subject.text, places, activity)
    bounds, text = Counter[str](), subject.text.split("\n")
    for row in kernels:
        bounds[row["bound"]] += row["microseconds"]
    lines = line_rows(credits, kernels, steps, places)
    measured = stats, by_name, steps, credits, collectives, buffers, memory, overflow
    advice = advice_from(Evidence(target, subject.options, *measured, places, subject.trial)) if planned else []
    remarks = [
        {"kind": each.kind, "message": each.message, "pass": each.source, "place": places.of(each.op.location)}
        for each in dict.fromkeys(recording.remarks)
    ]
    figures = {
        "program": subject.file,
        "simulated": True,
        "mode": _mode(subject),
        "machine": _machine(subject),
        "options": {name: str(value) for name, value in subject.options.affecting_code().items()},
        "problem": subject.problem and _problem(subject.problem),
        "fits": overflow is None,
        "hbm_needed_bytes": overflow.need.bytes if overflow else _hbm_used(stats, memory),
        "memory_unit": overflow and unit_for(overflow.need.bytes),
        "statistics": stats or None,
        "qualification": qualification(stats) if stats else "",
        "assumptions": [f"{heading}: {text}" for heading, text in sentences(stats)] if stats else [],
        "modelled": _modelled(subject),
        "bounds": dict(bounds.most_common()),
        "advice": advice,
        "kernels": kernels,
        "bf16_flops": sum(row["bf16_flops"] for row in kernels),
        "structure": structure_of(credits, kernels, steps, memory, places) if planned else {},
        "collectives": collectives,
        "lines": [row | {"text": _quoted(row["source"], subject.file, text)} for row in lines],
        "memory": memory,
        "graph": [step_row(step, _time_of(step, by_name), places) for step in steps],
        "remarks": remarks,
        "origins": origins_of(steps, credits, places),
        "places": places.rows,
    }
    return figures, listings


def _kernel_rows(subject: Subject, steps: Sequence[GraphStep], usage: dict[str, Usage], places: Places) -> list[Row]:
    first, rows = {step.kernel: step for step in reversed(steps)}, []
    for row in subject.stats.get("per_kernel", ()):
        step, copies = first.get(row["name"]), sum(each["dma"] for each in usage.get(row["name"], {}).values())
        row = row | kernel_times(row, copies, subject.target) | against_the_roof(row, subject.target)
        if row["name"] == ENTRY or (step and step.kind == "collective"):  # their copies go on while kernels run
            row["roofline_share"] = None
        ops = asked_names(step.work or [step.op] * (step.kind == "collective"), places) if step else ""
        rows.append(row | {"ops": ops, "place": places.of(step and step.op.location)})
    return rows


def _time_of(step: GraphStep, kernels: dict[str, Row]) -> float | None:
    return kernels[step.kernel]["microseconds"] * step.share if step.kernel in kernels else step.waited or None


def _problem(error: Error) -> dict[str, Any]:
    """The page's own tables list the buffers of a program that does not fit, and its advice tries the hints."""
    notes = [error.need.remedy(error.limit), error.need.account] if isinstance(error, OutOfMemory) else error.notes
    return {"message": error.message, "notes": list(notes)}


def _quoted(source: str, file: str, text: list[str]) -> str:
    """Quotes a line of the input. Other files that its locations name are never opened."""
    name, _, line = source.rpartition(":")
    return text[int(line) - 1].strip()[:_LONGEST_QUOTE] if name == file and 0 < int(line) <= len(text) else ""


def _hbm_used(stats: dict[str, Any], memory: dict[str, Any]) -> int:
    if "hbm" in stats.get("memory", ()):
        return stats["memory"]["hbm"]["peak_bytes"]
    return memory["spaces"].get("hbm", {}).get("peak_bytes", 0)


def _modelled(subject: Subject) -> dict[str, Any] | None:
    """Returns the cost model's time and the flops for a program that could not be simulated."""
    optimized = subject.recording.modules.get("optimized")
    if subject.stats or optimized is None:
        return None
    return {"microseconds": modelled_microseconds(optimized), "flops": useful_work(optimized).flops}


def _mode(subject: Subject) -> str:
    emulate = subject.options.emulate
    if subject.stats:
        return mode_text(emulate, subject.stats["measured_error"])
    kernels = (kernel for module in subject.recording.modules.values() for kernel in tpu.kernels_of(module).values())
    return mode_text(emulate, measured_error(subject.target.chip, emulate, any(x.authored for x in kernels)))


def _machine(subject: Subject) -> dict[str, Any]:
    target, chip = subject.target, subject.target.chip
    hbm = hbm_limit(target, subject.options.hbm_limit or 0)
    return {
        "name": chip.name,
        "cores": target.cores,
        "peak_flops": chip.peak_flops * target.cores,
        "hbm_bytes_per_second": bytes_per_microsecond(target) * 1e6,
        "capacities": {"hbm": hbm, "vmem": target.vmem_bytes, "cmem": chip.cmem_bytes},
    }
