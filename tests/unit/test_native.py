"""The engine's machine code does what its Python says, and its file survives damage and read-only installations."""

import importlib.util
from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
from tpu_opt.api import Error
from tpu_opt.runtime.simulator.engine import CODES, PNOT, SMOV
from tpu_opt.runtime.simulator.engine.scalars import arithmetic
from tpu_opt.runtime.simulator.native import NativeFunction, building
from tpu_opt.runtime.simulator.native.translating import Untranslatable

SOURCE = """
import math

HALF = 0.5

def pair(x: int, y: int) -> tuple[int, int]:
    return x // y + x // 4, x % y + x % 8

def mixed(state, x: int, y: int) -> int:
    quotient, rest = pair(x, y)
    row, tail = state.cube[1, 2], state.narrow[2:]
    row[0], row[1] = quotient, rest
    row[2] = (x and y) + (x or y) + (not x) + (-3 < x <= y) + abs(x) + min(x, y, 0) + state.cube.shape[2] + len(tail)
    tail[0] = x if x > y else -x
    tail[1] += tail[0] >> 1
    state.reals[0] = max(x / y, x) * HALF
    state.reals[1] = math.ceil(x / y) + int(x / y)
    total = 0
    for n in range(x, -4, -2):
        if n == 1:
            continue
        while total < n:
            total += state.step
            if total > 6:
                break
    return total

def listed(x: int) -> int:
    x += 1
    return [x][0]

def retyped(x: int) -> int:
    x = x / 2
"""


class State(NamedTuple):
    cube: np.ndarray
    narrow: np.ndarray
    reals: np.ndarray
    step: int


def state():
    return State(np.zeros((2, 3, 5), np.int64), np.zeros(4, np.int8), np.zeros(2), 3)


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "own"))
    monkeypatch.setenv("TPU_OPT_CACHE_DIR", str(tmp_path / "shared"))
    monkeypatch.setattr("sys.pycache_prefix", None)
    (path := tmp_path / "example.py").write_text(SOURCE)
    spec = importlib.util.spec_from_file_location("example", path)
    exec(compile(SOURCE, path, "exec"), vars(module := importlib.util.module_from_spec(spec)))
    return module


@pytest.fixture
def builds(monkeypatch):
    calls, build = [], building.object_code
    monkeypatch.setattr(building, "object_code", lambda *arguments: calls.append(1) or build(*arguments))
    return calls


def test_machine_code_computes_what_python_does(module):
    native = NativeFunction(module.mixed)
    for x, y in product(range(-9, 10), (-4, -3, -1, 1, 2, 7)):
        ours, theirs = state(), state()
        assert native.given(ours)(x, y) == module.mixed(theirs, x, y)
        np.testing.assert_equal(tuple(ours), tuple(theirs))


def test_the_scalar_unit_computes_what_its_python_does():
    native, words = NativeFunction(arithmetic).given(), (-(1 << 31), -33, -1, 0, 1, 5, 31, 32, (1 << 31) - 1)
    for code, x, y in product([*range(SMOV, CODES["lea"]), PNOT], words, words):
        assert native(code, x, y, 7) == arithmetic(code, x, y, 7)


@pytest.mark.parametrize(("name", "line"), [("listed", "    return [x][0]"), ("retyped", "    x = x / 2")])
def test_other_python_is_refused_with_its_line(module, name, line):
    with pytest.raises(Untranslatable, match=f"example.py:{SOURCE.splitlines().index(line) + 1}: "):
        NativeFunction(getattr(module, name)).given()


def test_the_code_is_built_again_only_if_its_file_is_damaged_or_its_source_has_changed(module, builds, tmp_path):
    def builds_after_a_call():
        assert NativeFunction(module.mixed).given(state())(5, 2) == 6
        return len(builds)

    assert [builds_after_a_call(), builds_after_a_call()] == [1, 1]
    (kept,) = tmp_path.glob("__pycache__/*")
    kept.write_bytes(kept.read_bytes()[:-100])
    assert [builds_after_a_call(), builds_after_a_call()] == [2, 2]
    (tmp_path / "neighbour.py").write_text("MORE = 1")
    assert builds_after_a_call() == 3


def test_no_code_is_built_from_files_that_changed_after_the_import(module, builds, tmp_path):
    native = NativeFunction(module.mixed)
    (tmp_path / "example.py").write_text(SOURCE.replace("return total", "return -total"))
    with pytest.raises(Error, match="changed since it was imported"):
        native.given(state())
    assert not builds


def test_no_code_is_loaded_from_the_folder_that_people_share(module, builds, tmp_path):
    NativeFunction(module.mixed).given(state())
    (tmp_path / "__pycache__").rename(tmp_path / "shared")
    NativeFunction(module.mixed).given(state())
    assert len(builds) == 2


def test_a_read_only_installation_keeps_the_code_in_the_cache_or_else_nowhere(module, builds, tmp_path, monkeypatch):
    (tmp_path / "__pycache__").touch()  # permissions would not stop root
    for _ in range(2):
        assert NativeFunction(module.mixed).given(state())(5, 2) == 6
    assert len(builds) == len([*tmp_path.glob("own/tpu-opt-engine/*")]) == 1
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "__pycache__" / "cache"))
    assert NativeFunction(module.mixed).given(state())(5, 2) == 6
