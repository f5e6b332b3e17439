"""`tune`: ranks the versions of a JAX function, such as its block sizes, by simulated time."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ...passes.pipeline.options import Options
from ...support.errors import Error, printable
from ...support.shapes import bytes_text
from ..executable import Executable
from ..jax_inputs import as_array
from ..jobs.batch import Batch, Job
from ..sources import Text, text_of
from .jax_chips import on_chip
from .jax_function import import_jax


class Timed(NamedTuple):
    candidate: Any
    microseconds: float
    vmem_bytes: int
    """The most VMEM that one of its Pallas kernels needs, or 0 if it has none."""
    statistics: dict[str, Any]
    executable: Executable


class Skipped(NamedTuple):
    candidate: Any
    error: Error

    @property
    def reason(self) -> str:
        return self.error.message


class Ranking(NamedTuple):
    ranked: list[Timed]
    """The candidates that compile, the quickest first. Of two that are as quick, the one with less VMEM leads."""
    skipped: list[Skipped]

    @property
    def best(self) -> Any:
        if not self.ranked:
            raise Error("no candidate compiles", notes=[_skipped_text(each) for each in self.skipped])
        return self.ranked[0].candidate

    def __str__(self) -> str:
        lines = [f"{'µs':>12}  {'VMEM':>10}  candidate"]
        for candidate, microseconds, vmem_bytes, stats, _ in self.ranked:
            doubt = " (provisional)" * bool(stats.get("provisional"))
            lines.append(f"{microseconds:12,.1f}  {bytes_text(vmem_bytes):>10}  {_name(candidate)}{doubt}")
        return "\n".join([*lines, *(f"{'skipped':>12}  {'':10}  {_skipped_text(each)}" for each in self.skipped)])


def tune(
    make_function: Callable[..., Any],
    arguments: Sequence[Any],
    candidates: Iterable[Any] | Mapping[str, Iterable[Any]],
    *,
    jobs: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Ranking:
    """Estimates `make_function(candidate)(*arguments)` for each candidate. The options are those of `compile`.

    A candidate that is a dict gives keyword arguments, and a tuple positional ones. A dict of lists stands for all
    their combinations. An argument may be a `jax.ShapeDtypeStruct`; the others' values steer the estimates.
    """
    jax, settings, listed = import_jax(), Options.of(**options), _listed(candidates)
    if not callable(make_function) or not isinstance(arguments, list | tuple):
        raise Error("tune needs a function that makes each candidate, and a list or a tuple of arguments")
    given = {
        place: as_array(jax.numpy.asarray(leaf) if isinstance(leaf, int | float) else leaf)
        for place, leaf in enumerate(jax.tree.leaves(arguments))
        if not isinstance(leaf, jax.ShapeDtypeStruct)
    }
    outcomes: list[Job | Error] = []
    with Batch(jobs=jobs) as batch:
        for candidate in listed:
            try:
                with on_chip(jax, settings):
                    text = _lowered(jax, make_function, candidate, arguments)
                outcomes.append(batch.submit(text, name=_name(candidate), estimate=given or True, **options))
            except _Refusal as refusal:
                outcomes.append(refusal)
        batch.wait(progress)
    ranking = Ranking([], [])
    for candidate, outcome in zip(listed, outcomes):
        if isinstance(outcome, Job) and outcome.statistics:
            ranking.ranked.append(_timed(candidate, outcome.statistics, outcome.result()))
        elif error := outcome.error() if isinstance(outcome, Job) else outcome:
            ranking.skipped.append(Skipped(candidate, error))
    ranking.ranked.sort(key=lambda each: (each.microseconds, each.vmem_bytes))
    return ranking


class _Refusal(Error):
    """JAX or the user's own code does not accept a candidate."""


def _lowered(jax: Any, make_function: Callable[..., Any], candidate: Any, arguments: Sequence[Any]) -> Text:
    positional = () if isinstance(candidate, dict) else candidate if type(candidate) is tuple else (candidate,)
    try:
        function = make_function(*positional, **candidate if isinstance(candidate, dict) else {})
        return text_of(jax.jit(function, keep_unused=True).trace(*arguments).lower(lowering_platforms=("tpu",)))
    except (ValueError, AssertionError, NotImplementedError) as error:
        first, *rest = str(error).replace(". Block spec", "\nBlock spec").splitlines() or [type(error).__name__]
        raise _Refusal(first, notes=filter(None, rest)) from error


def _listed(candidates: Any) -> list[Any]:
    choices = list(candidates.values()) if isinstance(candidates, Mapping) else [candidates]
    if not all(isinstance(each, Iterable) and not isinstance(each, str) for each in choices):
        raise Error("the candidates must be a list, or a dict that has a list of values for each parameter")
    is_grid = isinstance(candidates, Mapping)
    listed = [dict(zip(candidates, values)) for values in itertools.product(*choices)] if is_grid else [*candidates]
    if not listed:
        raise Error("there are no candidates to tune")
    return listed


def _timed(candidate: Any, stats: dict[str, Any], executable: Executable) -> Timed:
    needs = (row["vmem"]["bytes"] for row in executable.metadata.get("kernels", {}).values() if "vmem" in row)
    return Timed(candidate, stats["microseconds"], max(needs, default=0), stats, executable)


def _name(candidate: Any) -> str:
    is_dict = isinstance(candidate, dict)
    return printable(", ".join(f"{key}={value}" for key, value in candidate.items()) if is_dict else str(candidate))


def _skipped_text(skipped: Skipped) -> str:
    return f"{_name(skipped.candidate)}: {printable(skipped.reason)}"
