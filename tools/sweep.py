"""tpu-compile --sweep: every combination of inputs and options, as a table."""

import csv
import io
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import fields
from itertools import product
from pathlib import Path
from typing import Any

from .. import api
from ..api.sources import Text
from ..reports.assumptions import sentences
from ..support.errors import nearest
from ..support.extras import import_extra
from ..targets.chip import chip_names
from .common import Parser

STATISTICS = ("cycles", "microseconds", "roofline_microseconds", "kernels", "temp_bytes", "hbm_bytes", "spills")
Row = dict[str, Any]
_DERIVED: dict[str, Callable[[Row], float]] = {
    "communication_microseconds": lambda stats: stats.get("communication_microseconds", 0),
    "exposed_communication_microseconds": lambda stats: stats.get("exposed_communication_microseconds", 0),
    "peak_hbm_bytes": lambda stats: stats["memory"].get("hbm", {}).get("peak_bytes", 0),
    "runs_per_second": lambda stats: 1e6 / stats["microseconds"],
    "tflops_per_device": lambda stats: stats["flops"] / stats["microseconds"] / 1e6,
}


def read_axes(specs: Sequence[str], parser: Parser) -> dict[str, list[Any]]:
    """Parses each `option=value,value`, where `input` counts as an option."""
    kinds = {option.name: option.metadata["read"] for option in fields(api.Options)} | {"input": str}
    axes: dict[str, list[Any]] = {}
    for spec in specs:
        name, _, words = spec.partition("=")
        if (name := name.replace("-", "_")) not in kinds:
            parser.error(f"cannot sweep '{name}', which is no option{nearest(name, kinds)}")
        if not words or name in axes:
            parser.error(f"give the values of '{name}' once, as --sweep {name}=A,B")
        try:
            axes[name] = [_value(word.strip(), kinds[name]) for word in words.split(",")]
            for value in axes[name] if name != "input" else ():
                api.Options.of(**{name: value})
        except (ValueError, KeyError):
            parser.error(f"each value of '{name}' must be of type {kinds[name].__name__}, and '{words}' has another")
        except api.Error as error:
            parser.error(error.message)
    return axes


def files_of(axes: dict[str, list[Any]]) -> list[str]:
    chip_files = [target for target in axes.get("target", ()) if target not in chip_names()]
    return [*axes.get("input", ()), *axes.get("tuning_file", ()), *chip_files]


def _value(word: str, kind: Callable[[str], Any]) -> Any:
    return {"true": True, "false": False}[word.lower()] if kind is bool else word if kind is tuple else kind(word)


def sweep(
    text: Text | None, axes: dict[str, list[Any]], options: api.Options, dask: str | None, given: Row
) -> list[Row]:
    points = [dict(zip(axes, values)) for values in product(*axes.values())]
    with _executor(dask) as (executor, width), api.Batch(executor, options.jobs or width) as batch:
        for point in points:
            swept = {"jobs": 1} | {name: value for name, value in point.items() if name != "input"}
            name = " ".join(f"{name}={value}" for name, value in point.items())
            batch.submit(text or Path(point["input"]), name=name, estimate=given, options=options, **swept)
        jobs = batch.wait()
    return [{"input": text and text.file} | point | _figures(job) for point, job in zip(points, jobs)]


def _figures(job: "api.Job") -> Row:
    error, statistics = job.error(), job.statistics or {}
    row = {"status": "failed" if error else "done"} | {key: statistics.get(key) for key in STATISTICS}
    row |= {"compile_seconds": round(job.seconds, 3), "error": error and str(error).partition("\n")[0]}
    assumptions = ". ".join(f"{heading}: {text}" for heading, text in sentences(statistics)) if statistics else ""
    row |= {"provisional": statistics.get("provisional"), "assumptions": assumptions or None}
    return row | {key: figure(statistics) if statistics else None for key, figure in _DERIVED.items()}


@contextmanager
def _executor(dask: str | None) -> Iterator[tuple[Executor | None, int | None]]:
    if dask is None:
        yield None, None
        return
    try:
        client = import_extra("distributed").Client(dask, set_as_default=False)
    except (OSError, ValueError) as error:
        raise api.Error(f"cannot reach the Dask scheduler at '{dask}': {error}") from None
    with client:
        yield client.get_executor(pure=False), sum(client.nthreads().values()) or None


def as_json(rows: list[Row]) -> str:
    return json.dumps(rows, indent=2) + "\n"


def as_csv(rows: list[Row]) -> str:
    stream = io.StringIO()
    csv.writer(stream).writerows([rows[0], *(map(_cell, row.values()) for row in rows)])
    return stream.getvalue()


def _cell(value: Any) -> Any:
    """Formats a cell. An apostrophe keeps a spreadsheet from taking text for a formula."""
    is_formula = isinstance(value, str) and (value.lstrip()[:1] in tuple("=+-@") or value[:1] in tuple("\t\r\n"))
    return f"'{value}" if is_formula else str(value).lower() if isinstance(value, bool) else value
