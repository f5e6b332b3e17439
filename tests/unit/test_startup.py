"""A command imports only what it runs, which is what keeps it quick as passes multiply."""

import subprocess
import sys

from cache_support import PROGRAM
from tpu_opt import api
from tpu_opt.passes.registry import PASSES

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
