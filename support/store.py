"""Bytes by key, in memory and in a folder that processes share. No fault of the disk is ever an error.

An entry is one file, written whole and checksummed, so a reader needs no lock. Its time of modification is its
last use. Only the counters are locked.
"""

import hashlib
import json
import os
import re
import sys
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from .errors import Error
from .files import write_whole

if sys.platform != "win32":
    import fcntl

MOST_BYTES_IN_MEMORY = 128 << 20
_FILL_AFTER_EVICTION = 0.9
"""Evicting means listing the folder, so it makes room for more than one entry."""
_ABANDONED_AFTER_SECONDS = 3600
_ENTRY = re.compile(r"[a-z]+-[0-9a-f]{64}")
_PARTIAL = re.compile(r"\.[0-9a-f]{16}\.partial")
_CHECKSUM_BYTES = 32


class Entry(NamedTuple):
    used_ns: int
    key: str
    size: int


def _checksum(key: str, content: bytes) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(content)
    return digest.digest()


class Store:
    """A key is a kind, a hyphen and a SHA-256 in hexadecimal. Other files in the folder are never touched."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder, self.limit = folder, limit
        self._entries = folder / "entries"
        self._lock = threading.RLock()
        self._memory: OrderedDict[str, bytes] = OrderedDict()
        self._memory_bytes = 0
        self._unsaved: Counter[str] = Counter()

    def get(self, key: str) -> bytes | None:
        content = self._memory.get(key)
        if content is None and (content := self._read(key)) is None:
            return None
        self._remember(key, content)
        self._touch(key)
        return content

    def put(self, key: str, content: bytes) -> None:
        size = _CHECKSUM_BYTES + len(content)
        if size > self.limit:
            return
        self._remember(key, content)
        try:
            self._entries.mkdir(parents=True, exist_ok=True)
            with self._counters() as counters:  # first, so that a killed writer can only overstate the size
                counters["bytes"] += size
            write_whole(self._entries / key, _checksum(key, content) + content)
            self._touch(key)
            if counters["bytes"] > self.limit:
                self._evict()
        except (OSError, Error):
            self.count("failed_writes")

    def count(self, event: str) -> None:
        with self._lock:
            self._unsaved[event] += 1

    def counts(self) -> Counter[str]:
        """Saves this process's events, if it can, and gives those of all processes."""
        try:
            with self._counters() as counters:
                return counters
        except OSError:
            pass
        with suppress(OSError):
            return _parse_counters((self.folder / "counters.json").read_bytes()) + self._unsaved
        return self._unsaved.copy()

    def entries(self) -> list[Entry]:
        """Those on disk, least recently used first."""
        return sorted(Entry(stat.st_mtime_ns, name, stat.st_size) for name, stat in self._files(_ENTRY))

    def clear(self) -> None:
        with self._lock:
            self._memory.clear()
            self._memory_bytes, self._unsaved = 0, Counter()
        try:
            for name, _ in [*self._files(_ENTRY), *self._files(_PARTIAL)]:
                (self._entries / name).unlink(missing_ok=True)
            if self._entries.is_dir():
                (self.folder / "counters.json").unlink(missing_ok=True)
        except OSError as error:
            raise Error(f"cannot clear the cache in '{self.folder}': {error.strerror}") from None

    def _read(self, key: str) -> bytes | None:
        try:
            with open(self._entries / key, "rb") as file:
                checksum, content = file.read(_CHECKSUM_BYTES), file.read()
            if checksum == _checksum(key, content):
                return content
            self.count("damaged")
            (self._entries / key).unlink()
        except OSError:
            pass
        return None

    def _touch(self, key: str) -> None:
        with suppress(OSError):
            os.utime(self._entries / key, ns=(now := time.time_ns(), now))  # the file system's own clock is coarse

    def _remember(self, key: str, content: bytes) -> None:
        limit = min(self.limit, MOST_BYTES_IN_MEMORY)
        if len(content) > limit:
            return
        with self._lock:
            self._memory_bytes += len(content) - len(self._memory.pop(key, b""))
            self._memory[key] = content
            while self._memory_bytes > limit:
                self._memory_bytes -= len(self._memory.popitem(last=False)[1])

    def _files(self, names: re.Pattern[str]) -> Iterator[tuple[str, os.stat_result]]:
        with suppress(OSError), os.scandir(self._entries) as files:
            for file in files:
                with suppress(OSError):  # another process may just have removed it
                    if names.fullmatch(file.name):
                        yield file.name, file.stat()

    def _evict(self) -> None:
        for name, stat in list(self._files(_PARTIAL)):
            if stat.st_mtime < time.time() - _ABANDONED_AFTER_SECONDS:
                (self._entries / name).unlink(missing_ok=True)
        with self._counters() as counters:
            entries = self.entries()
            counters["bytes"] = sum(entry.size for entry in entries)
            for entry in entries[:-1] if counters["bytes"] > self.limit else ():
                if counters["bytes"] <= self.limit * _FILL_AFTER_EVICTION:
                    break
                (self._entries / entry.key).unlink(missing_ok=True)
                counters["bytes"] -= entry.size
                counters["evictions"] += 1

    @contextmanager
    def _counters(self) -> Iterator[Counter[str]]:
        descriptor = os.open(self.folder / "counters.json", os.O_RDWR | os.O_CREAT, 0o666)
        with open(descriptor, "r+b", buffering=0) as file, self._lock:
            _lock_file(descriptor)
            counters = _parse_counters(file.read())
            if "bytes" not in counters:
                counters["bytes"] = sum(entry.size for entry in self.entries())
            counters.update(self._unsaved)
            yield counters
            file.seek(0)
            file.write(json.dumps(counters).encode())
            file.truncate()
            self._unsaved = Counter()


def _lock_file(descriptor: int) -> None:
    """Gives up after a while, since a suspended process may hold the lock. Closing the file releases it."""
    if sys.platform != "win32":
        for _ in range(1000):
            with suppress(BlockingIOError):
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.002)
        raise TimeoutError


def _parse_counters(text: bytes) -> Counter[str]:
    try:
        return Counter({name: count for name, count in json.loads(text).items() if type(count) is int and count >= 0})
    except (ValueError, AttributeError):
        return Counter()
