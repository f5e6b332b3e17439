"""Worker processes that are safe to start from any program.

`multiprocessing` either forks, which can deadlock once JAX has started its threads, or imports the user's script
again. A `Worker` is a fresh interpreter that imports only what its calls need.
"""

import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO, TypeVar

from .errors import Error

T = TypeVar("T")
_to_parent: BinaryIO | None = None


class WorkerLost(Error):
    """The process could not start, or ended before it answered."""


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Worker:
    """Runs one call at a time. Any thread may `stop` it."""

    def __init__(self) -> None:
        self.note: Any = None
        """What the running call last gave to `tell_parent`."""
        command = [sys.executable or "", "-P", "-c", f"from {__name__} import serve; serve()"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        environment["OPENBLAS_NUM_THREADS"] = "1"
        try:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        except OSError as error:
            raise WorkerLost(f"cannot start a worker process: {error.strerror}") from None

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        request = pickle.dumps((function, arguments))
        try:
            requests.write(request)
            requests.flush()
            while (answer := pickle.load(answers))[0] == "note":
                self.note = answer[1]
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.stop()
            raise WorkerLost(f"the worker process ended with status {self._process.returncode}") from None
        finally:
            self.note = None
        if answer[0] == "raised":
            raise answer[1]
        return answer[1]

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()


def tell_parent(note: Any) -> None:
    _send("note", note)


def _send(kind: str, value: Any) -> None:
    if _to_parent:
        _to_parent.write(pickle.dumps((kind, value)))
        _to_parent.flush()


def serve() -> None:
    """Answers calls until the parent goes away."""
    global _to_parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    _to_parent = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with suppress(EOFError, BrokenPipeError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                _send("returned", function(*arguments))
            except Exception:
                _send("raised", RuntimeError(f"in a worker process:\n{traceback.format_exc()}"))
    os._exit(0)  # freeing the IR object by object would only take time
