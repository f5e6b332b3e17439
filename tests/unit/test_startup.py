"""A command imports only what it runs, which is what keeps it quick as passes multiply."""

import subprocess
import sys

from cache_support import PROGRAM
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
    assert not after_hit & {*homes, "tpu_opt.frontend.stablehlo"}
    assert after_pass & homes == {PASSES["xla-dce"].__module__}
    assert not after_pass & {"numba", "scipy", "rich", "tpu_opt.frontend.hlo.reader"}


def test_each_name_leads_to_its_own_pass_or_object():
    assert [kind.name for kind in PASSES.values()] == list(PASSES)
    assert all(hasattr(api, name) for name in dir(api)) and "compile" in dir(api) and not hasattr(api, "missing")


def test_a_parser_s_tables_are_kept_and_follow_its_grammar(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", None)
    (grammar := tmp_path / "word.lark").write_text("start: /a+/")
    assert load_parser(grammar).parse("aa").children == ["aa"]
    (folder := tmp_path / "__pycache__").mkdir()
    load_parser(grammar)
    (tables,) = folder.iterdir()
    assert not hasattr(load_parser(grammar), "grammar")  # it was not read again
    tables.write_bytes(tables.read_bytes()[:-20])
    assert load_parser(grammar).parse("aa").children == ["aa"]
    grammar.write_text("start: /b+/")
    assert load_parser(grammar).parse("b").children == ["b"]
