"""The compilation cache. Whatever happens to it, the result is the one that compiling gives."""

import copy
import errno
import functools
import importlib
import os
import random
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from cache_support import PROGRAM, Idle, assert_right
from tpu_opt import api
from tpu_opt.api.cache import cache
from tpu_opt.api.cache.relocation import relocated
from tpu_opt.passes.plugins import extensions
from tpu_opt.runtime.image import Image
from tpu_opt.support.errors import Position
from tpu_opt.support.store import Store
from tpu_opt.tools import compile

ON_HOST = """func.func @main(%x: tensor<4xf64>) -> tensor<4xf64> {
  %first = stablehlo.custom_call @cached_call(%x) : (tensor<4xf64>) -> tensor<4xf64> loc("first.py":3:4)
  return %first : tensor<4xf64>
}
"""


@pytest.fixture(scope="module")
def expected():
    return api.compile(PROGRAM, cache=False).to_bytes()


def counts(*names):
    return tuple(getattr(api.cache_info(), name) for name in names or ("hits", "misses"))


def forget_memory():
    cache._store_in.cache_clear()


def change(folder, statement):
    with closing(sqlite3.connect(folder / "cache.sqlite")) as database, database:
        database.execute(statement)


def restrict(patch, pragma):
    """Permissions would not stop root, and a test cannot fill a disk."""

    def connect(*arguments, connect=sqlite3.connect):
        (database := connect(*arguments)).execute(f"PRAGMA {pragma}")
        return database

    patch.setattr(sqlite3, "connect", connect)


def test_a_program_is_found_in_memory_and_on_disk(cache_folder, expected):
    assert api.compile(PROGRAM).to_bytes() == expected
    forget_memory()
    assert api.compile(PROGRAM).to_bytes() == expected
    change(cache_folder, "DELETE FROM entries")
    assert api.compile(PROGRAM).to_bytes() == expected
    assert counts("hits", "misses", "kernel_misses") == (2, 1, 2)


def test_names_spacing_and_options_that_leave_the_code_alone_do_not_count():
    api.compile(PROGRAM)
    renamed = "// a comment\n" + PROGRAM.replace("%two", "%factor").replace("%x", "%input")
    assert (
        api.compile(renamed, target="v5e", jobs=3, timeout=100).to_bytes()
        == api.compile(renamed, cache=False).to_bytes()
    )
    assert counts() == (1, 1)


@pytest.mark.parametrize(
    "options", [{"target": "v4"}, {"opt_level": 1}, {"vmem_bytes": 1 << 20}, {"extra_passes": "xla-cse after tiled"}]
)
def test_options_that_shape_the_code_count(options):
    api.compile(PROGRAM)
    assert api.compile(PROGRAM, **options).to_bytes() == api.compile(PROGRAM, cache=False, **options).to_bytes()
    assert counts() == (0, 2)


def test_an_edited_chip_file_counts(tmp_path):
    for cores in (1, 2):
        (tmp_path / "chip.toml").write_text(f'base = "v4"\ncores = {cores}')
        assert api.compile(PROGRAM, target=tmp_path / "chip.toml").metadata["cores"] == cores


def test_another_constant_compiles_only_its_own_kernel():
    api.compile(PROGRAM)
    forget_memory()
    executable = api.compile(changed := PROGRAM.replace("2.0", "3.0"))
    assert counts("hits", "misses", "kernel_hits", "kernel_misses") == (0, 2, 1, 3)
    assert executable.to_bytes() == api.compile(changed, cache=False).to_bytes()
    assert_right(executable, 3)


def test_a_hit_shows_its_own_file(tmp_path):
    api.register_custom_call("cached_call", lambda x: 1 / 0)
    (tmp_path / "first.mlir").write_text(ON_HOST)
    (second := tmp_path / 'sec"ond.mlir').write_text("\n\n" + ON_HOST.replace("first", "second").replace(":3:", ":9:"))
    api.compile(tmp_path / "first.mlir")
    for _ in range(2):  # by its structure, then by its text
        executable = api.compile(second)
        assert executable.to_bytes() == api.compile(second, cache=False).to_bytes()
    assert counts() == (2, 1) and b"first" not in executable.to_bytes()
    assert executable.estimate()["host_placements"][0]["location"].startswith(f"{second}:4:")


def test_positions_in_metadata_move_or_else_prevent_the_hit(expected):
    image, old, new = Image.from_bytes(expected, ""), [Position("a.py", 1, 2)], [Position("b.py", 3, 4)]
    assert relocated(replace(image, metadata={"at": [["a.py:1:2"]]}), old, new).metadata == {"at": [["b.py:3:4"]]}
    assert relocated(replace(image, metadata={"at": "near a.py:1:2"}), old, new) is None


def test_a_hit_still_needs_its_custom_calls(monkeypatch):
    api.register_custom_call("cached_call", abs)
    api.compile(ON_HOST)
    monkeypatch.delitem(sys.modules["tpu_opt.reference.custom_calls"]._FUNCTIONS, "cached_call")
    with pytest.raises(api.Error, match=r"(?s)<text>:2:.*'cached_call' is not registered"):
        api.compile(ON_HOST).run(np.ones(4, np.float32))


def test_remarks_come_whether_or_not_the_program_is_cached():
    def remarks():
        with api.collect_remarks() as found:
            api.compile(Path(__file__).parents[2] / "examples/mlp.mlir")
        return found

    first = remarks()
    api.compile(Path(__file__).parents[2] / "examples/mlp.mlir")
    assert remarks() == first != []


def test_the_key_covers_the_compilers_source(tmp_path, monkeypatch):
    def key_in_a_new_process():
        monkeypatch.setattr(extensions, "_first_seen", {})
        monkeypatch.setattr(extensions, "_our_digests", functools.cache(extensions._our_digests.__wrapped__))
        return cache.compiler_key()

    assert {"passes", "targets", "api"} < {Path(package).name for package in extensions._OUR_PACKAGES}
    (source := tmp_path / "pass.py").write_text("x = 1")
    monkeypatch.setattr(extensions, "_OUR_PACKAGES", [str(tmp_path)])
    before = key_in_a_new_process()
    source.write_text("x = 22")
    assert cache.compiler_key() == before  # this process still runs the old code
    monkeypatch.setattr(extensions, "__spec__", copy.copy(extensions.__spec__))  # as a reload does
    assert cache.compiler_key() is None
    assert key_in_a_new_process() not in (before, None)


def test_the_key_covers_extensions(tmp_path, monkeypatch):
    (tmp_path / "my_plugin.py").write_text("def rule(factor):\n    return lambda x: x * factor\n")
    monkeypatch.syspath_prepend(tmp_path)
    rule, keys = importlib.import_module("my_plugin").rule, set()
    for registered in ([], [rule(1)], [rule(1)], [rule(2)]):
        monkeypatch.setattr(extensions, "registered", registered)
        keys.add(cache.compiler_key())
    assert len(keys) == 3 and None not in keys
    monkeypatch.setattr(extensions, "registered", [eval("lambda x: x", {"__name__": "__main__"})])
    api.compile(PROGRAM)
    assert counts("misses", "bytes") == (0, 0)


def test_the_key_covers_the_fields_of_a_users_pass():
    for setting in (1, 2, 1):
        api.compile(PROGRAM, extra_passes=[(Idle(setting), "after tiled")])
    assert counts() == (1, 2)


def test_the_least_recently_used_entries_go_first(tmp_path):
    store, keys = Store(tmp_path, 3900), [f"kernel-{n:064}" for n in range(5)]
    for key in keys[:3]:
        store.put(key, bytes(1000))
    store.get(keys[0])
    store.put(keys[3], bytes(1000))
    store.put(keys[4], bytes(5000))
    store.save()
    assert [*store.sizes()] == [keys[2], keys[0], keys[3]]
    assert store.counts()["evictions"] == 1 and store.get(keys[4]) is None


def test_the_limit_holds(monkeypatch):
    api.compile(PROGRAM)
    monkeypatch.setenv("TPU_OPT_CACHE_BYTES", str(limit := api.cache_info().bytes))
    assert_right(api.compile(PROGRAM.replace("2.0", "3.0")), 3)
    assert 0 < api.cache_info().bytes <= limit and api.cache_info().evictions
    monkeypatch.setenv("TPU_OPT_CACHE_BYTES", "lots")
    with pytest.raises(api.Error, match="must be a positive number of bytes"):
        api.compile(PROGRAM)


@pytest.mark.parametrize("damaged", ["x'00'", "substr(content, 1, 20)", "'text'", "NULL"])
def test_damaged_entries_are_replaced(cache_folder, expected, damaged):
    api.compile(PROGRAM)
    change(cache_folder, f"UPDATE entries SET content = {damaged}")
    for _ in range(2):
        forget_memory()
        assert api.compile(PROGRAM).to_bytes() == expected
    assert counts("damaged", "hits", "misses") == (4, 1, 2)


@pytest.mark.parametrize("damage", [lambda old: old[::-1], lambda old: old[: len(old) // 2]])
def test_a_damaged_database_is_replaced(cache_folder, expected, damage):
    api.compile(PROGRAM)
    (file := cache_folder / "cache.sqlite").write_bytes(damage(file.read_bytes()))
    for _ in range(2):
        forget_memory()
        assert api.compile(PROGRAM).to_bytes() == expected
    assert counts("damaged", "hits", "misses") == (1, 1, 1)


def test_no_changed_byte_gives_an_error_or_a_wrong_entry(tmp_path):
    store, contents = Store(tmp_path, 9000), {f"kernel-{n}": bytes([n]) * 40 for n in range(1, 9)}
    for key, content in contents.items():
        store.put(key, content)
    store.save()
    whole, choose = (file := tmp_path / "cache.sqlite").read_bytes(), random.Random(0)
    for place in choose.sample([place for place, byte in enumerate(whole) if byte], 100):
        file.write_bytes(whole[:place] + choose.randbytes(1) + whole[place + 1 :])
        store = Store(tmp_path, 200)
        assert all(store.get(key) in (None, content) for key, content in contents.items())
        store.put("kernel-0", b"new")
        store.save()
        assert store.get("kernel-0") == b"new" and {*map(type, (store.sizes() | store.counts()).values())} <= {int}


def test_on_a_full_disk_entries_stay_in_memory(tmp_path, monkeypatch):
    Store(tmp_path, 10**6).put("old", b"kept")
    restrict(monkeypatch, "max_page_count = 1")
    (store := Store(tmp_path, 10**6)).put("new", content := bytes(10**5))
    assert (store.get("old"), store.get("new")) == (b"kept", content)
    assert store.counts() == {"failed_writes": 1} and [*store.sizes()] == ["old"]


def test_a_read_only_cache_still_gives_its_entries(expected, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    api.compile(PROGRAM)
    forget_memory()
    with monkeypatch.context() as patch:
        restrict(patch, "query_only = ON")
        patch.setattr(os, "unlink", refuse)
        assert api.compile(PROGRAM).to_bytes() == expected
        executable = api.compile(PROGRAM.replace("2.0", "3.0"))
        assert counts("hits", "kernel_hits", "failed_writes") == (1, 1, 3)
        with pytest.raises(api.Error, match=r"cannot clear the cache.*Read-only"):
            api.clear_cache()
    assert_right(executable, 3)


def test_a_folder_that_cannot_be_made_is_no_error(tmp_path, expected):
    (tmp_path / "file").touch()
    assert api.compile(PROGRAM, cache_dir=tmp_path / "file/cache").to_bytes() == expected


def python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment)


COMPILE = "import sys; from tpu_opt import api; sys.stdout.buffer.write(api.compile(sys.argv[1]).to_bytes())"
DIE_WHILE_WRITING = """
import os, pathlib, sqlite3, sys
from tpu_opt.support.store import Store
class Dying(sqlite3.Connection):
    def __exit__(self, *_):
        os.kill(os.getpid(), 9)
sqlite3.connect = lambda *arguments: Dying(*arguments)
Store(pathlib.Path(sys.argv[1]), 10**9).put("program-0", bytes(10**7))
"""


def test_a_kill_in_mid_write_loses_only_that_entry(cache_folder, expected):
    api.compile(PROGRAM)
    with python(DIE_WHILE_WRITING, cache_folder) as process:
        assert process.wait() == -signal.SIGKILL
    assert (file := cache_folder / "cache.sqlite").stat().st_size > 10**6
    forget_memory()
    assert api.compile(PROGRAM).to_bytes() == expected
    assert counts("hits", "programs", "damaged") == (1, 1, 0)
    assert [*cache_folder.iterdir()] == [file] and file.stat().st_size < 10**6


@pytest.mark.slow
def test_concurrent_processes_with_other_hash_seeds_agree(expected):
    processes = [python(COMPILE, PROGRAM, PYTHONHASHSEED=seed) for seed in "12"]
    assert [process.communicate()[0] for process in processes] == [expected] * 2
    assert api.compile(PROGRAM).to_bytes() == expected
    assert sum(counts()) == 3 and counts("programs", "kernels") == (1, 2) and counts("hits") >= (1,)


CHURN = """
import sys, pathlib
from tpu_opt.support.store import Store
for step in range(150):
    store, number = Store(pathlib.Path(sys.argv[1]), 8000), step * int(sys.argv[2]) % 20
    key, content = f"kernel-{number:064}", bytes([number]) * 1000
    assert store.get(key) in (None, content)
    store.count("hits")
    store.put(key, content)
    store.save()
"""


def test_processes_that_evict_each_others_entries_lose_no_count(tmp_path):
    for process in [python(CHURN, tmp_path, stride) for stride in (1, 3, 7)]:
        assert process.communicate() and process.returncode == 0
    found = Store(tmp_path, 8000).counts()
    assert (found["hits"], found["damaged"]) == (450, 0) and found["evictions"]


def test_the_commands_inspect_and_clear_it_and_spare_other_files(cache_folder, capsys):
    assert compile.main(["--cache-info"]) == 0 and not cache_folder.exists()
    api.compile(PROGRAM)
    (cache_folder / "notes.txt").write_text("mine")
    capsys.readouterr()
    assert compile.main(["--cache-info"]) == compile.main(["--clear-cache"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"programs 1", "kernels 2", "misses 1", "limit bytes 1000000000"} < set(lines)
    assert lines[-1].startswith("removed 1 program and 2 kernels")
    assert [entry.name for entry in cache_folder.iterdir()] == ["notes.txt"]
    api.compile(PROGRAM)
    assert counts() == (0, 1)


def test_kernels_alone_and_from_the_cache_give_the_code_of_the_whole_module(cache_folder):
    source = Path(__file__).parents[1] / "releases/0.1.0/program.mlir"
    whole = api.compile(source, profile=True).to_bytes()
    assert api.compile(source).to_bytes() == whole
    change(cache_folder, "DELETE FROM entries WHERE key LIKE 'program-%'")
    forget_memory()
    assert api.compile(source).to_bytes() == whole
    assert counts("kernel_hits") == counts("kernel_misses") > (0,)
