"""The compilation cache; docs/reference/options.md describes it.

There are four kinds of entry. A `program` is an executable, by the program's structure. A `text` leads to one
without reading the program. A `kernel` is the code of one kernel, by its structure after planning. A `tuning`
is the record of one search by the autotuner.
"""

import hashlib
import json
import os
import sys
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ...dialects.fingerprint import digest
from ...passes.pipeline.options import Options
from ...passes.plugins import extensions
from ...runtime.image import Image
from ...support.errors import Error, Position
from ...support.files import cache_folder
from ...support.store import Store
from ...targets.chip import load_chip
from ..sources import Text
from .relocation import relocated

DEFAULT_BYTES = 10**9
_RECENT = f"recent-{digest(1)}"
"""The one entry that `explain_recompiles` compares with. The number is the version of its form."""


class CacheInfo(NamedTuple):
    """The cache's size and counts, which cover all processes that used the folder since it was last cleared."""

    folder: Path
    limit_bytes: int
    bytes: int
    programs: int
    kernels: int
    hits: int
    misses: int
    kernel_hits: int
    kernel_misses: int
    evictions: int
    damaged: int
    failed_writes: int


def cache_info(cache_dir: str | os.PathLike[str] | None = None, cache_bytes: int | None = None) -> CacheInfo:
    store = _store(Options.of(cache_dir=cache_dir, cache_bytes=cache_bytes))
    sizes = store.sizes()
    kinds, counts = Counter(key.partition("-")[0] for key in sizes), store.counts()
    events = (counts[name] for name in CacheInfo._fields[CacheInfo._fields.index("hits") :])
    return CacheInfo(store.folder, store.limit, sum(sizes.values()), kinds["program"], kinds["kernel"], *events)


def clear_cache(cache_dir: str | os.PathLike[str] | None = None) -> None:
    """Removes the entries and the counts, from the folder and from this process's memory."""
    _store(Options.of(cache_dir=cache_dir)).clear()


def _store(options: Options) -> Store:
    limit = str(options.cache_bytes or os.environ.get("TPU_OPT_CACHE_BYTES") or DEFAULT_BYTES)
    if not limit.isdecimal() or not int(limit):
        raise Error(f"TPU_OPT_CACHE_BYTES must be a positive number of bytes, not '{limit}'")
    store = _store_in(cache_folder(options.cache_dir))
    store.limit = int(limit)
    return store


@lru_cache(2)
def _store_in(folder: str) -> Store:
    return Store(Path(folder), DEFAULT_BYTES)


def compiler_key() -> str | None:
    """Two processes have the same key only if they compile alike. It is None if that cannot be known."""
    try:
        return digest(extensions.compiler_fingerprint())
    except extensions.NoFingerprint:
        return None


class Cache:
    """The cache as one compilation sees it."""

    def __init__(self, options: Options, compiler: str) -> None:
        self._store, self._options, self._compiler = _store(options), options, compiler
        extras = [[extra.passes, extra.side, extra.anchor] for extra in options.extra_passes]
        self._modules, self._is_current = len(sys.modules), True
        self._settings = digest(compiler, options.affecting_code(), extensions.fingerprint(extras))

    @staticmethod
    def for_options(options: Options) -> "Cache | None":
        try:
            return Cache(options, compiler) if options.cache and (compiler := compiler_key()) else None
        except extensions.NoFingerprint:
            return None

    def text_key(self, text: Text) -> str:
        content = hashlib.sha256(text.content.encode(errors="surrogatepass")).hexdigest()
        chip = self._options.target and load_chip(self._options.target)
        return f"text-{digest(self._settings, chip, text.file, content)}"

    def program_key(self, structure: str, locations: str) -> str:
        return f"program-{digest(self._settings, structure, locations)}"

    def by_text(self, key: str) -> Image | None:
        if (entry := self._store.get(key)) is None:
            return None
        program, places = json.loads(entry)
        if image := self._load(program, [Position(*place) for place in places]):
            self._store.count("hits")
        return image

    def program(self, key: str, places: list[Position]) -> Image | None:
        image = self._load(key, places)
        self._store.count("hits" if image else "misses")
        return image

    def keep_program(self, key: str, places: list[Position], image: Image) -> None:
        if sum(len(buffer.content) for buffer in image.buffers) < self._store.limit:
            self._put(key, json.dumps(places).encode() + b"\n" + image.to_bytes())

    def keep_text(self, key: str, program: str, places: list[Position]) -> None:
        self._put(key, json.dumps([program, places]).encode())

    def kernel(self, structure: str) -> bytes | None:
        entry = self._store.get(self._kernel_key(structure))
        self._store.count("kernel_hits" if entry else "kernel_misses")
        return entry

    def keep_kernel(self, structure: str, entry: bytes) -> None:
        self._put(self._kernel_key(structure), entry)

    def tuning(self, structure: str, trials: int) -> bytes | None:
        return self._store.get(f"tuning-{digest(self._compiler, structure, trials)}")

    def keep_tuning(self, structure: str, trials: int, record: bytes) -> None:
        self._put(f"tuning-{digest(self._compiler, structure, trials)}", record)

    def recent(self) -> list[Any]:
        return json.loads(self._store.get(_RECENT) or b"[]")

    def keep_recent(self, outlines: list[Any]) -> None:
        self._put(_RECENT, json.dumps(outlines).encode())

    def close(self) -> None:
        self._store.save()

    def _put(self, key: str, entry: bytes) -> None:
        if self._modules != len(sys.modules):  # a pass that was imported just now may have been edited
            self._modules, self._is_current = len(sys.modules), compiler_key() == self._compiler
        if self._is_current:
            self._store.put(key, entry)

    def _kernel_key(self, structure: str) -> str:
        return f"kernel-{digest(self._compiler, structure)}"

    def _load(self, key: str, places: list[Position]) -> Image | None:
        if (entry := self._store.get(key)) is None:
            return None
        line, _, content = entry.partition(b"\n")
        return relocated(Image.from_bytes(content, key), [Position(*place) for place in json.loads(line)], places)
