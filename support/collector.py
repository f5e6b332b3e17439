import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000
_lock = threading.Lock()
_thresholds: list[tuple[int, ...]] = []
"""As each block in progress found them. They are the whole process's, so only the last to leave restores them."""


@contextmanager
def rare_garbage_collection() -> Iterator[None]:
    """At its usual pace, the collector would take a fifth of the time, walking IR that is all still in use."""
    with _lock:
        _thresholds.append(gc.get_threshold())
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, 1, 1)
    try:
        yield
    finally:
        with _lock:
            gc.set_threshold(*_thresholds.pop())
