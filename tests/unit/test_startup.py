"""A command imports only what it runs, which is what keeps it quick as passes multiply."""

import shutil
import subprocess
import sys

import pytest
from cache_support import PROGRAM
from lark import Transformer
from tpu_opt import api
from tpu_opt.passes.registry import PASSES
from tpu_opt.support.grammar import load_parser

SCRIPT = """
import sys
from tpu_opt.tools import compile, opt
assert compile.main([sys.argv[1], "-o", sys.argv[2]]) == 0
print(*sys.modules)
assert opt.main([sys.argv[1], "--xla-dce", "-o", sys.argv[2]]) == 0
print(*sys.modules)
"""


def test_a_cache_hit_loads_no_pass_and_one_pass_no_other(tmp_path):
    (source := tmp_path / "in.mlir").write_text(PROGRAM)
    api.compile(source)
    run = subprocess.run([sys.executable, "-c", SCRIPT, source, tmp_path / "out"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    after_hit, after_pass = (set(line.split()) for line in run.stdout.splitlines())
    homes = {kind.__module__ for kind in PASSES.values()}
    assert not after_hit & {*homes, "tpu_opt.frontend.stablehlo.reader"}
    assert after_pass & homes == {PASSES["xla-dce"].__module__}
    assert not after_pass & {"llvmlite", "scipy", "rich", "tpu_opt.frontend.hlo.reader"}


def test_each_name_leads_to_its_own_pass_or_object():
    assert [kind.name for kind in PASSES.values()] == list(PASSES)
    assert all(hasattr(api, name) for name in dir(api)) and "compile" in dir(api) and not hasattr(api, "missing")


class Joined(Transformer):
    def start(self, words):
        return "".join(words)


@pytest.fixture
def grammar(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", None)
    (tmp_path / "__pycache__").mkdir()
    (path := tmp_path / "word.lark").write_text("start: /a+/")
    load_parser(path, Joined())
    return path


def is_made_anew(grammar, word="aa"):
    parser = load_parser(grammar, Joined())
    assert parser.parse(word) == word
    return hasattr(parser, "grammar")


def test_a_parser_s_tables_follow_its_grammar_and_lark_s_version(grammar, monkeypatch):
    assert not is_made_anew(grammar)
    grammar.write_text("start: /b+/")
    assert is_made_anew(grammar, "b") and not is_made_anew(grammar, "b")
    monkeypatch.setattr("lark.__version__", "0")
    assert is_made_anew(grammar, "b")
    assert len([*grammar.parent.glob("__pycache__/*")]) == 1


@pytest.mark.parametrize("damage", [lambda old: old[:-20], lambda _: b""])
def test_damaged_tables_are_replaced(grammar, damage):
    (tables,) = grammar.parent.glob("__pycache__/*")
    tables.write_bytes(damage(tables.read_bytes()))
    assert is_made_anew(grammar) and not is_made_anew(grammar)


def test_a_parser_works_where_its_tables_cannot_be_written(grammar):
    shutil.rmtree(folder := grammar.with_name("__pycache__"))
    folder.touch()
    assert is_made_anew(grammar) and is_made_anew(grammar)
