"""Compiles many programs at once; docs/reference/api.md describes it."""

import contextvars
import heapq
import multiprocessing
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from concurrent import futures
from concurrent.futures import Executor, Future
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from loky import cpu_count
from xdsl.dialects.builtin import ModuleOp

from ...dialects.modules import print_module
from ...passes import remarks
from ...passes.pipeline.options import Options
from ...passes.plugins import extensions
from ...passes.plugins import loading as plugins
from ...passes.registry import PASSES
from ...reports.progress import Row, progress_bar
from ...runtime.image import Image
from ...support.errors import Error
from ...support.pool import Pool, at_exit
from ...targets.chip import chip_names
from ..executable import Executable, Given
from ..sources import Text, opened, text_of
from .job_runner import (
    BUILT,
    UNKNOWN_COMPILER,
    Cancelled,
    Order,
    Outcome,
    ask_to_stop,
    compiler_identity,
    read_progress,
    run_order,
)

_POLL_SECONDS = 0.1
_SECONDS_TO_STOP = 5
"""Closing waits only this long, as a job on a machine that cannot see the batch's folder runs on."""


class JobStatus(NamedTuple):
    state: str
    """The state is `queued`, `running`, `done`, `failed` or `cancelled`."""
    phase: str | None
    """The stage that a running job is making, or `estimating`."""
    share_done: float
    seconds_left: float | None
    """The estimated time until the job ends, waiting included, or None while there is nothing to judge by."""


class Job:
    """One program in a `Batch`."""

    def __init__(self, batch: "Batch", name: str, priority: float) -> None:
        self.name, self.priority = name, priority
        self._batch = batch
        self._options = Options()
        self._context = contextvars.copy_context()
        self._order: Order | None = None
        self._started: float | None = None
        self._outcome = Outcome()
        self._ended = threading.Event()

    def status(self) -> JobStatus:
        return self._batch.status()[self]

    def cancel(self) -> bool:
        """Cancels the job, even if it is running, and returns whether that came in time."""
        with self._batch._lock:
            if not self._ended.is_set():
                if self._order and self._started is not None:
                    ask_to_stop(self._order.mailbox)
                self._end(Outcome(error=Cancelled(f"'{self.name}' was cancelled")))
        return isinstance(self._outcome.error, Cancelled)

    def result(self) -> Executable:
        """Waits for the job, and raises its error if it has one."""
        if error := self.error():
            raise error
        image = Image.from_bytes(self._outcome.executable, self.name)
        return Executable(image, self._outcome.profile, self._options.timeout, self._options.progress)

    def error(self) -> Error | None:
        """Waits for the job, and returns its error if it has one."""
        self._ended.wait()
        return self._outcome.error

    @property
    def statistics(self) -> dict[str, Any] | None:
        """The result of `Executable.estimate`, once a job that was submitted with `estimate` is done."""
        return self._outcome.statistics

    @property
    def seconds(self) -> float:
        """The CPU time that compiling took."""
        return self._outcome.seconds

    def _end(self, outcome: Outcome) -> None:
        with self._batch._lock:
            if not self._ended.is_set():
                self._outcome, self._order = outcome, None
                self._ended.set()


class Batch:
    """Runs `jobs` compilations at a time, highest priority first: on `executor`, or else in processes of its own.

    Jobs report their phase, and hear of cancellation, through a temporary folder inside `shared_dir`.
    """

    def __init__(
        self,
        executor: Executor | None = None,
        jobs: int | None = None,
        shared_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        if executor is not None and not hasattr(executor, "submit"):
            raise Error(f"a batch needs a concurrent.futures executor, not a {type(executor).__name__}")
        self.jobs: list[Job] = []
        self._executor = executor
        self._width: int = Options.of(jobs=jobs).jobs or getattr(executor, "_max_workers", None) or cpu_count()
        self._lock = threading.RLock()
        self._queue: list[tuple[float, int, Job]] = []
        self._pool = Pool(self._width)
        self._turns: list[Future[None]] = []
        self._durations: list[float] = []
        self._is_closed = False
        try:
            self._folder = Path(tempfile.mkdtemp(prefix="tpu-opt-", dir=shared_dir)).absolute()
        except OSError as error:
            raise Error(f"cannot make a folder in '{shared_dir or tempfile.gettempdir()}': {error.strerror}") from None
        at_exit(self.close)

    def submit(
        self,
        source: Any,
        *,
        name: str | None = None,
        priority: float = 0,
        estimate: bool | Given = False,
        **options: Any,
    ) -> Job:
        """Takes what `compile` takes. A bad source or option fails this job alone.

        `estimate` is true, or the values to give to `Executable.estimate`.
        """
        if self._is_closed:
            raise Error("the batch is closed")
        if not isinstance(priority, int | float) or priority != priority:
            raise Error(f"a priority must be a number, not {priority!r}")
        order, fault = None, None
        try:
            order = (_portable_text(source), _portable_options(Options.of(**options)))
        except Error as error:
            fault = error
        with self._lock:
            number = len(self.jobs)
            given = os.fspath(source) if isinstance(source, os.PathLike) else getattr(source, "file", None)
            self.jobs.append(job := Job(self, name or given or f"program {number}", priority))
            if order is None:
                job._end(Outcome(error=fault))
                return job
            job._options = order[1]
            given_values = dict(estimate) if isinstance(estimate, Mapping) else {} if estimate else None
            required = compiler_identity() if extensions.registered else None
            job._order = Order(plugins.loaded(), *order, given_values, self._folder / str(number), required)
            heapq.heappush(self._queue, (-priority, number, job))
            self._turns.append(self._pool.submit(self._run_most_urgent))
        return job

    def status(self) -> dict[Job, JobStatus]:
        """Returns the status of every job, in the order of submission."""
        with self._lock:
            jobs, waiting, durations = [*self.jobs], sorted(self._queue), [*self._durations]
            found = {job: _ended_status(job) for job in jobs if job._ended.is_set()}
            running = {job: (job._order, job._started) for job in jobs if job._order and job._started is not None}
        now = time.monotonic()
        for job, (order, started) in running.items():
            phase, share = read_progress(order.mailbox) or (None, 0.0)
            left = (now - started) * (1 - share) / share if share else None
            found[job] = JobStatus("running", phase, share, left)
            durations += [] if left is None else [now - started + left]
        typical = sum(durations) / len(durations) if durations else None
        for job, (_, started) in running.items():
            if found[job].seconds_left is None and typical is not None:
                found[job] = found[job]._replace(seconds_left=max(typical - (now - started), 0))
        free_at = sorted([found[job].seconds_left or 0.0 for job in running] + [0.0] * (self._width - len(running)))
        for job in (job for *_, job in waiting if job not in found):
            heapq.heapreplace(free_at, end := free_at[0] + (typical or 0))
            found[job] = JobStatus("queued", None, 0.0, None if typical is None else end)
        return {job: found[job] for job in jobs}

    def wait(self, progress: bool | None = None) -> list[Job]:
        """Waits for all jobs. The progress bar goes to standard error, by default only if that is a terminal."""
        with progress_bar(bool(sys.stderr and sys.stderr.isatty()) if progress is None else progress) as show:
            for job in self.jobs:
                while not job._ended.wait(_POLL_SECONDS):
                    if show:
                        show(self._rows())
            if show:
                show(self._rows())
        return list(self.jobs)

    def close(self) -> None:
        """Cancels what has not ended, and stops the batch's own processes."""
        with self._lock:
            self._is_closed = True
            for job in self.jobs:
                job.cancel()
        self._pool.stop()
        futures.wait([turn for turn in self._turns if turn.running()], _SECONDS_TO_STOP)
        shutil.rmtree(self._folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self.wait(progress=False)
        finally:
            self.close()

    def _rows(self) -> list[Row]:
        return [(job.name, s.state, s.phase, s.share_done, s.seconds_left) for job, s in self.status().items()]

    def _run_most_urgent(self) -> None:
        """A job is chosen only when a thread of the pool is free, which is what makes priorities hold."""
        with self._lock:
            job = heapq.heappop(self._queue)[-1]
            if (order := job._order) is None:
                return
            job._started = started = time.monotonic()
        try:
            outcome = job._context.run(self._run, job, order)
            if not outcome.error:
                self._durations.append(time.monotonic() - started)
        except Error as error:
            outcome = Outcome(error=error)
        except BaseException as error:  # a bug in a pass, or an executor that broke or dropped the job
            failure = Error(f"compiling '{job.name}' failed with {type(error).__name__}: {error}")
            failure.__cause__ = error
            outcome = Outcome(error=failure)
        job._end(outcome)

    def _run(self, job: Job, order: Order) -> Outcome:
        if self._executor is None:
            return self._pool.in_worker(run_order, order) if self._width > 1 and _may_leave(order) else run_order(order)
        future = self._executor.submit(run_order, order)
        while not futures.wait([future], _POLL_SECONDS).done:
            if future.cancelled() or (job._ended.is_set() and (future.cancel() or not self._folder.exists())):
                raise Cancelled(f"'{job.name}' was cancelled")
        return future.result()


def _ended_status(job: Job) -> JobStatus:
    error = job._outcome.error
    return JobStatus("cancelled" if isinstance(error, Cancelled) else "failed" if error else "done", None, 1.0, 0.0)


def _may_leave(order: Order) -> bool:
    """Another process would lack what no plug-in holds, and could not add to a list of remarks."""
    is_portable = plugins.reach_other_processes() and not _has_own_passes(order.options)
    may_have_children = not multiprocessing.current_process().daemon
    return is_portable and may_have_children and order.compiler != UNKNOWN_COMPILER and not remarks.wanted()


def _has_own_passes(options: Options) -> bool:
    kinds = (type(step) for extra in options.extra_passes for step in extra.passes)
    return not all(PASSES.get(kind.name) is kind for kind in kinds)


def _portable_text(source: Any) -> Text:
    if not isinstance(source, ModuleOp):
        return text_of(source)
    with opened(source) as module:
        return Text(print_module(module, locations=True), BUILT)


def _portable_options(options: Options) -> Options:
    """Makes paths absolute for a worker in another folder. `jobs` defaults to 1, as the batch fills the processors."""
    paths = {name: getattr(options, name) for name in ("target", "dump_dir", "cache_dir", "tuning_file")}
    if options.target in chip_names() or not os.path.exists(options.target or ""):
        del paths["target"]
    absolute = {name: os.path.abspath(os.path.expanduser(path)) for name, path in paths.items() if path}
    return replace(options, jobs=options.jobs or 1, **absolute)
