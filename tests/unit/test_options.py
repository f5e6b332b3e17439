"""Options from keywords, flags and files, and what the manager does for them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import pytest
from cache_support import PROGRAM, Idle, Spin, assert_right
from tool_support import call
from tpu_opt import api
from tpu_opt.passes.pipeline.stages import STAGES
from tpu_opt.passes.pipeline.table import passes_for
from tpu_opt.tools import compile, opt

SWITCHES = ("fusion", "layout_optimization", "memory_optimization", "pipelining", "mxu_optimization", "sparsity")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.mlir").write_text(PROGRAM)


def pipeline(**options):
    return [step for stage in STAGES for step in passes_for(stage, api.Options(**options))]


@pytest.mark.parametrize("switch", SWITCHES)
def test_a_switch_changes_the_pipeline_and_keeps_the_values(switch):
    assert pipeline(**{switch: False}) != pipeline()
    assert_right(api.compile(PROGRAM, **{switch: False}))


@pytest.mark.parametrize(
    ("text", "size"), [("4096", 4096), ("700MB", 700 * 10**6), ("1.5 GiB", 3 << 29), ("4.1gb", 41 * 10**8)]
)
def test_a_size_may_have_a_unit(text, size):
    options = api.Options.of(hbm_limit=text, vmem_bytes=text, cache_bytes=text)
    assert (options.hbm_limit, options.vmem_bytes, options.cache_bytes) == (size, size, size)


@pytest.mark.parametrize("text", ["", "1.5", "7G", "GiB", "1__0"])
def test_other_text_is_no_size(text):
    with pytest.raises(api.Error, match="must be a size"):
        api.Options.of(hbm_limit=text)


def test_flags_and_sweeps_take_units():
    status, _, err = call("tpu-compile in.mlir --hbm-limit=1KiB -o out.tpux")
    assert status == 1 and "allows 1.0 KiB" in err
    assert ",1000000,done," in call("tpu-compile in.mlir --sweep hbm_limit=1MB --jobs=1").out
    assert call("tpu-compile in.mlir --hbm-limit=1G").status == 2


def test_without_fusion_each_op_is_a_kernel():
    graph = api.Graph()
    module = graph.finish(abs(-graph.argument([8, 128])) * 3)
    assert [api.compile(module, fusion=fusion).estimate()["kernels"] for fusion in (True, False)] == [1, 3]


def test_keywords_and_flags_override_a_file_whose_paths_are_its_own(capsys):
    Path("settings").mkdir()
    Path("settings/slow.toml").write_text('base = "v3"')
    Path("settings/o.toml").write_text('target = "slow.toml"\nopt-level = 1\nfusion = false\nextra_passes = []')
    expected = api.Options(target="settings/slow.toml", opt_level=0, fusion=False)
    assert api.Options.of("settings/o.toml", opt_level=0) == expected
    assert compile.main(["in.mlir", "--options", "settings/o.toml", "-O0", "-o", "a.tpux"]) == 0
    assert Path("a.tpux").read_bytes() == api.compile(Path("in.mlir"), options=expected, cache=False).to_bytes()
    assert api.load("a.tpux").metadata["options"] == {"opt_level": 0, "fusion": False}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fusion = true\nfuson = 1", "o.toml:2:1: error: unknown option 'fuson'; did you mean 'fusion'"),
        ("\n\ntimeout = 'long'", "o.toml:3:1: error: the option 'timeout' must be of type float"),
        ("fusion = = 1", "o.toml:1:10: error: this is not valid TOML"),
        ("fusion =", "o.toml:1:1: error: this is not valid TOML"),
        ("options = 'o.toml'", "cannot name another"),
    ],
)
def test_a_mistake_in_a_file_is_located(text, message):
    Path("o.toml").write_text(text)
    with pytest.raises(api.Error, match=message):
        api.compile(PROGRAM, options="o.toml")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"fusion": 1}, "must be of type bool"),
        ({"timeout": -1}, "at least 0"),
        ({"timeout": float("nan")}, "at least 0"),
        ({"cache_bytes": 0}, "at least 1"),
        ({"extra_passes": 3}, "must be a list"),
        ({"extra_passes": "xla-cse"}, "needs a pass and a place"),
        ({"extra_passes": [(Idle, "after tiled")]}, "needs a pass and a place"),
        ({"extra_passes": "xla-cs after tiled"}, "unknown pass 'xla-cs'; did you mean 'xla-cse'"),
        ({"extra_passes": "xla-cse after tilde"}, "no pass or stage 'tilde'; did you mean 'tiled'"),
        ({"extra_passes": "xla-cse before imported"}, "no pass can run before"),
    ],
)
def test_the_constructor_validates(given, message):
    with pytest.raises(api.Error, match=message):
        api.Options(**given)


def test_extra_passes_run_where_they_say_at_every_level():
    places = ["after imported", "before xla-fuse", "after tpu-tile", "after lowered/xla-cse", "after scheduled"]
    extras = [(Idle(number), place) for number, place in enumerate(places, 1)]
    executable = api.compile(PROGRAM, opt_level=0, extra_passes=[*extras, "xla-dce,xla-cse before planned"])
    passes = [name.removeprefix("test-idle") for name in executable.metadata["passes"]]
    one, two, three, four, five = (passes.index(f"{{setting={number}}}") for number in range(1, 6))
    assert (one, five) == (0, len(passes) - 1)
    assert passes[two + 1].startswith("xla-fuse") and passes[three - 1].startswith("tpu-tile")
    assert passes[passes.index("xla-cse") - 1] == "xla-dce"
    assert passes.index("xla-expand-math") < four < passes.index("tpu-lower")  # though -O0 has no xla-cse there
    assert_right(executable)


def test_each_compilation_dumps_into_a_folder_of_its_own():
    api.compile(Path("in.mlir"))
    for _ in range(2):
        passes = api.compile(Path("in.mlir"), dump_dir="dumps").metadata["passes"]
    assert sorted(folder.name for folder in Path("dumps").iterdir()) == ["in.1", "in.2"]
    files = sorted(Path("dumps/in.2").iterdir())
    assert [file.stem[4:] for file in files] == ["input", *(name.partition("{")[0] for name in passes)]
    assert_right(api.compile(next(file for file in files if "tpu-tile" in file.name)))
    with pytest.raises(api.Error, match="cannot dump into"):
        api.compile(PROGRAM, dump_dir="in.mlir")


def test_a_profile_has_a_row_for_each_pass_and_does_not_change_the_code(capsys):
    plain, measured = api.compile(PROGRAM), api.compile(PROGRAM, profile=True)
    rows = measured.profile
    assert plain.to_bytes() == measured.to_bytes() and not plain.profile
    assert [row.name for row in rows] == [name.partition("{")[0] for name in plain.metadata["passes"]]
    assert rows[0].ops_before == 6 and all(a.ops_after == b.ops_before for a, b in pairwise(rows))
    assert sum(row.seconds for row in rows) > 0
    assert opt.main(["in.mlir", "--xla-cse", "--profile"]) == 0
    assert capsys.readouterr().err.splitlines()[1].split()[2:] == ["6", "6", "xla-cse"]


@pytest.mark.parametrize("in_thread", [False, True])
def test_a_timeout_stops_the_pass_and_names_it(in_thread):
    def attempt():
        api.compile(PROGRAM, timeout=0.4, extra_passes=[(spin, "after imported")])

    api.compile(PROGRAM, cache=False)  # builds the parser, outside the time limit
    spin, threads = Spin(), set(threading.enumerate())
    with ThreadPoolExecutor(1) as pool, pytest.raises(api.Timeout, match=r"after 0.4 s, in the pass test-spin"):
        pool.submit(attempt).result() if in_thread else attempt()
    assert spin.left.is_set() and set(threading.enumerate()) <= threads
    assert_right(api.compile(PROGRAM, timeout=0))
