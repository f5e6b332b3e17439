import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_DEEP = 50_000
_lock = threading.Lock()
_limits: list[int] = []
"""As each walk in progress found it. The limit is the whole process's, so only the last to leave restores it."""


@contextmanager
def deep_recursion() -> Iterator[None]:
    """For walks along a chain of ops. Since Python 3.11, calls between Python functions use no C stack."""
    with _lock:
        _limits.append(sys.getrecursionlimit())
        sys.setrecursionlimit(max(_limits[-1], _DEEP))
    try:
        yield
    finally:
        with _lock:
            sys.setrecursionlimit(_limits.pop())
