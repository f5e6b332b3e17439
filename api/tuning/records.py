"""Tuning records, in the cache or in a file of the user's. docs/reference/formats.md gives the format."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ...dialects.fingerprint import digest, structure_digest
from ...support.errors import Error
from ...support.files import read_bytes
from ..cache.cache import Cache
from .choices import Choice

FORMAT, VERSION = "tpu-opt tuning record", 1


def key_of(kernel: ModuleOp, settings: dict[str, Any]) -> str:
    """The key for a module of one fusion. Users keep records in files, so it must stay the same between versions."""
    return digest(structure_digest(kernel), settings)


class Record(NamedTuple):
    key: str
    chip: str
    label: str
    trials: int
    choice: Choice
    cycles: int
    untuned_cycles: int

    def to_line(self) -> bytes:
        values = {"format": FORMAT, "version": VERSION} | self._asdict() | {"choice": self.choice._asdict()}
        return json.dumps(values | {"checksum": _checksum(values)}).encode() + b"\n"

    @staticmethod
    def from_line(line: bytes) -> "Record | None":
        """Gives None if the line is damaged, or of another version."""
        line = line[max(line.find(b'{"format"'), 0) :]  # the cache files of 0.1.0 have a checksum in front
        with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
            values = json.loads(line)
            if values.pop("checksum") == _checksum(values) and values["version"] == VERSION:
                choice = Choice(**values["choice"] | {"tile": tuple(values["choice"]["tile"])})
                record = Record._make(values[name] for name in Record._fields)._replace(choice=choice)
                numbers = (record.trials, record.cycles, record.untuned_cycles, choice.depth, *choice.tile)
                if all(type(n) is int for n in numbers) and type(record.key) is type(choice.schedule) is str:
                    return record


def _checksum(values: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


class Records:
    """Finds and keeps records. A file's winners always apply; the cache only spares repeating the very same search."""

    def __init__(self, cache: Cache | None, file: str | None) -> None:
        self._cache, self._path = cache, None if file is None else Path(file)
        content = read_bytes(self._path) if self._path and os.path.exists(self._path) else b""
        if content.strip() and FORMAT.encode() not in content:
            raise Error(f"'{file}' is not a file of tuning records", notes=["name another file, or remove this one"])
        self._in_file = {record.key: record for record in map(Record.from_line, content.splitlines()) if record}
        self._is_torn = bool(content) and not content.endswith(b"\n")

    def find(self, key: str, trials: int) -> Record | None:
        """Gives a record only if its search was allowed at least so many trials."""
        if (record := self._in_file.get(key)) and record.trials >= trials:
            return record
        entry = self._cache.tuning(key, trials) if self._cache and trials else None
        if record := Record.from_line(entry) if entry else None:
            self._append(record)
        return record

    def keep(self, record: Record) -> None:
        if self._cache:
            self._cache.keep_tuning(record.key, record.trials, record.to_line())
        self._append(record)

    def _append(self, record: Record) -> None:
        """Appends a record in one write, so that several processes can share the file."""
        if self._path:
            try:
                with self._path.open("ab", buffering=0) as stream:
                    stream.write(b"\n" * self._is_torn + record.to_line())
            except OSError as error:
                raise Error(f"cannot write '{self._path}': {error.strerror}") from None
            self._is_torn = False
