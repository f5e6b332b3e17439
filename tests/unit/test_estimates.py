"""An estimate follows the values that it is given, and says what it had to assume about the others."""

import csv
import io
import json
import os
import re
import threading
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np
import pytest
from tool_support import call
from tpu_opt import api
from tpu_opt.dialects import pods, xla
from tpu_opt.support import status

X = np.ones((8, 128), np.float32)
W = np.eye(128, dtype=np.float32)
LENGTHS = np.array([2, 6, 3, 1], np.int32)
TRIP_FLOPS = 2 * 8 * 128 * 128
LOOP = """\
func.func @main(%x: tensor<8x128xf32>, %n: tensor<i32>) -> tensor<8x128xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<8x128xf32>
  cond {
    %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %z = stablehlo.tanh %y : tensor<8x128xf32>
    stablehlo.return %next, %z : tensor<i32>, tensor<8x128xf32>
  }
  return %r#1 : tensor<8x128xf32>
}"""


def built(function, *arrays):
    graph = api.Graph()
    return graph.finish(function(graph, *(graph.argument(array.shape, array.dtype) for array in arrays)))


def compiled(function, *arrays, **options):
    return api.compile(built(function, *arrays), jobs=1, **{"opt_level": 1} | options)


def repeat(graph, x, w, goes_on, dtype=np.int32, step=1):
    return graph.while_loop([graph.constant(0, dtype), x], goes_on, lambda i, y: [i + step, y @ w])[1]


def up_to(bound):
    def program(graph, x, w, given):
        limit = bound(given)
        return repeat(graph, x, w, lambda i, _: i < limit)

    return program


def is_small(y):
    return y.max([0, 1]) < 100


def test_an_unknown_bound_is_named_with_the_time_of_a_trip():
    executable = compiled(up_to(lambda n: n), X, W, np.int32(0))
    once, five, six = (executable.estimate(given) for given in ({}, {"arg2": 5}, {2: np.int64(6)}))
    (loop,) = once["assumptions"]
    assert once["provisional"] and (loop["name"], loop["basis"], loop["arguments"]) == ("loop0", "once", ["arg2"])
    assert loop["microseconds_per_trip"] == pytest.approx(six["microseconds"] - five["microseconds"], rel=0.02)
    assert five == executable.run(X, W, np.int32(5)).stats and not five["provisional"]
    assert (once["flops"], five["flops"]) == (TRIP_FLOPS, 5 * TRIP_FLOPS)
    assert executable.estimate({"arg2": 0})["flops"] == 0
    told = executable.estimate({"loop0": 5})
    assert told["cycles"] == five["cycles"] and not told["provisional"]
    assert api.compile(executable.assembly()).estimate({"arg2": 5})["cycles"] == five["cycles"]


@pytest.mark.parametrize(
    ("bound", "trips", "options"),
    [
        (lambda x: x.max(0), 6, {"opt_level": 2, "target": "v4"}),
        (lambda x: x.cumulative(xla.AddOp, 0).at(2), 11, {"opt_level": 0}),
        (lambda x: (x.astype("f64") / 2).sum(0).astype("i32"), 6, {}),  # by way of the host
        (lambda x: (x.astype("f32") * 0.5).max(0).astype("i32"), 3, {"lift_scalars": True}),
    ],
)
def test_a_bound_is_followed_through_vector_ops(bound, trips, options):
    executable = compiled(up_to(bound), X, W, LENGTHS, **options)
    assert executable.estimate()["assumptions"][0]["arguments"] == ["arg2"]
    stats = executable.estimate({"arg2": LENGTHS})
    assert stats == executable.run(X, W, LENGTHS).stats and stats["flops"] == trips * TRIP_FLOPS


def test_a_bound_is_followed_across_chips():
    def sharded(graph, x, w, lengths):
        return up_to(lambda n: n.max(0))(graph, x, w, graph.op(xla.ShardOp, [lengths], split=[[[2, 1]]]))

    lengths = np.arange(256, dtype=np.int32) // 50
    pods.put(module := built(sharded, X, W, lengths), pods.CHIPS, 2)
    executable = api.compile(module, jobs=1, opt_level=1)
    stats = executable.estimate({"arg2": lengths}, every_chip=False)
    assert stats["collectives"] and stats == executable.run(X, W, lengths).stats


def test_a_constant_float_counter_needs_nothing():
    executable = compiled(lambda g, x, w: repeat(g, x, w, lambda t, _: t < 1, np.float32, 0.15), X, W)
    stats = executable.estimate()
    assert stats == executable.run(X, W).stats
    assert stats["flops"] == 7 * TRIP_FLOPS and not stats["data_dependent"]


@pytest.mark.parametrize("both", [lambda more, small: more & small, lambda more, small: ~(~more | ~small)])
def test_a_loop_that_may_end_early_runs_to_its_bound(both):
    executable = compiled(lambda g, x, w, n: repeat(g, x, w, lambda i, y: both(i < n, is_small(y))), X, W, np.int32(0))
    assert executable.estimate()["assumptions"][0]["arguments"] == ["arg2"]
    bounded = executable.estimate({"arg2": 9})
    assert bounded["cycles"] == executable.run(X, W, np.int32(9)).stats["cycles"] and bounded["provisional"]
    assert [(row["basis"], row["trips"], row["arguments"]) for row in bounded["assumptions"]] == [
        ("bound", 9, ["arg0", "arg1"])
    ]
    assert executable.estimate({"arg2": 9, "loop0": 4})["flops"] == 4 * TRIP_FLOPS
    ending = executable.estimate({"arg0": X, "arg1": 5 * W, "arg2": 9})
    assert ending["flops"] == 3 * TRIP_FLOPS and not ending["assumptions"]


def test_a_bound_that_is_only_a_safeguard_is_not_reached():
    executable = compiled(lambda g, x, w: repeat(g, x, w, lambda i, y: (i < 2**31 - 1) & is_small(y)), X, W)
    assert [(row["basis"], row["trips"]) for row in executable.estimate()["assumptions"]] == [("cut", 4096)]


def test_a_loop_that_an_unknown_branch_ends_is_not_taken_for_endless():
    def until_large(graph, x, w):
        def body(_, y):
            arms = (lambda: [graph.constant(False), y]), (lambda: [graph.constant(True), y @ w])
            return graph.case(is_small(y).astype("i32"), *arms)

        return graph.while_loop([graph.constant(True), x], lambda more, _: more, body)[1]

    stats = compiled(until_large, X, W).estimate()
    assert [row["basis"] for row in stats["assumptions"]] == ["once", "heaviest"]


def test_an_unknown_branch_takes_its_heaviest_arm():
    executable = compiled(
        lambda g, x, w, k: g.case(k, lambda: x + 1, lambda: x @ w @ w, lambda: x @ w)[0], X, W, np.int32(0)
    )
    stats, runs = executable.estimate(), [executable.run(X, W, np.int32(arm)).stats for arm in range(3)]
    (branch,) = stats["assumptions"]
    assert (branch["name"], branch["arm"], branch["runs"], branch["arguments"]) == ("branch0", 1, [0, 1, 0], ["arg2"])
    assert stats["provisional"] and stats["cycles"] == runs[1]["cycles"] and stats["flops"] == 2 * TRIP_FLOPS
    assert 0 < branch["microseconds_per_run"] < stats["microseconds"]
    for arm, run in enumerate(runs):
        assert executable.estimate({"arg2": arm}) == run
        assert executable.estimate({"branch0": arm})["cycles"] == run["cycles"]


def test_unknown_indices_are_spread_evenly():
    def windows(graph, table, starts):
        starts = starts.clamp(0, 32760)
        return graph.op(xla.TakeOp, [table, starts, starts.like(0)], sizes=(8, 128))

    table, starts = np.zeros((32768, 128), np.float32), np.random.default_rng(0).integers(0, 32761, 128, np.int32)
    executable = compiled(windows, table, starts)
    guessed, spread, zero = (executable.estimate(given) for given in ({}, {"arg1": starts}, {"arg1": 0}))
    assert spread == executable.run(table, starts).stats
    assert abs(guessed["cycles"] - spread["cycles"]) < abs(zero["cycles"] - spread["cycles"]) / 4
    assert [(row["basis"], row["arguments"]) for row in guessed["assumptions"]] == [("spread", ["arg1"])]
    assert not guessed["provisional"]


def test_an_unknown_offset_is_not_taken_to_start_a_tile():
    wide = np.zeros((64, 512), np.float32)
    executable = compiled(lambda g, x, at: x.dynamic_slice([0, at], [64, 128]) + 1, wide, np.int32(0))
    aligned, ragged = (executable.estimate({"arg1": at})["cycles"] for at in (0, 3))
    assert ragged == executable.run(wide, np.int32(3)).stats["cycles"]
    assert aligned < executable.estimate()["cycles"] == pytest.approx(ragged, rel=0.02)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"arg2": 1}, "has no 'arg2'\nnote: it has arg0 to arg1, loop0"),
        ({"lop0": 1}, "did you mean 'loop0'"),
        ({"arg1": 1.5}, "argument 1 has a value that is no i32"),
        ({"arg1": 1 << 40}, "argument 1 has a value that is no i32"),
        ({"arg1": [1, 2]}, r"argument 1 has shape \[2\]"),
        ({"arg1": "four"}, "argument 1 has type"),
        ({"arg1": 1, 1: 1}, "given twice"),
        ({"loop0": -1}, "loop0 takes a number of trips"),
        ({"loop0": 2, "arg1": 3}, "the values that are known decide it"),
        ([3], "given by name"),
    ],
)
def test_bad_values_are_refused(given, message):
    with pytest.raises(api.Error, match=message):
        api.compile(LOOP, opt_level=0).estimate(given)


def test_no_tool_prints_a_bare_total(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loop.mlir").write_text(LOOP)
    np.savez("some.npz", arg1=np.int32(7))
    summary = call("tpu-run loop.mlir -O0 --estimate --stats=s.json").out
    reported = call("tpu-compile loop.mlir -O0 --report=r.html").err
    swept = call("tpu-compile loop.mlir --jobs=1 --sweep opt_level=0")
    (row,) = csv.DictReader(io.StringIO(swept.out))
    for text in (summary, reported, swept.err, row["assumptions"], (tmp_path / "r.html").read_text()):
        assert "loop.mlir:4:3: its trips are not known, and it ran once; a trip takes" in text
        assert "give arg1, or loop0=TRIPS" in text
    assert "only if loop0 runs once" in summary.splitlines()[1]
    assert json.loads((tmp_path / "s.json").read_text())["provisional"] and row["provisional"] == "true"
    assert json.loads(call("tpu-compile loop.mlir -O0 --emit=metadata").out)["estimated_microseconds"] is None

    given = call("tpu-run loop.mlir -O0 --estimate --given arg1=7").out
    assert "loop0" not in given and given == call("tpu-run loop.mlir -O0 --estimate --inputs=some.npz").out
    assert call("tpu-compile loop.mlir -O0 --report=r.html --given=arg1=7").err.startswith(given)
    for flags in ("--given arg1=7", "--estimate --given arg1", "--estimate --given arg1=1 --given arg1=2"):
        assert call(f"tpu-run loop.mlir {flags}").status == 2


def test_a_timeout_stops_a_run_and_an_estimate(tmp_path):
    executable = api.compile(LOOP, opt_level=0)
    assert executable.timeout == 0 and api.compile(LOOP, opt_level=0, timeout=500).timeout == 500
    executable.estimate()  # loads the engine
    executable.timeout = 0.01
    with pytest.raises(api.Timeout, match=r"estimating the program was stopped after 0\.01 s, at .* of simulated time"):
        executable.estimate({"arg1": 2**31 - 1}, max_cycles=10**15, trace=tmp_path / "every_trip.json")
    with pytest.raises(api.Timeout, match="running the program was stopped"):
        executable.run(X, np.int32(2**31 - 1), max_cycles=10**15)
    executable.save(path := tmp_path / "loop.tpux")
    flags = f"--estimate --given=loop0=1000000000 --timeout=0.01 --trace={tmp_path / 'every_trip.json'}"
    assert "was stopped" in call(f"tpu-run {path} {flags}").err


@pytest.mark.parametrize("wanted", [True, False])
def test_a_terminal_shows_progress(wanted, monkeypatch):
    """The work waits for the line to appear, so no clock decides the outcome."""
    screen, terminal = os.openpty()
    asked = threading.Event()
    monkeypatch.setattr(status, "QUIET_SECONDS", 0)
    with open(terminal, "w") as stream, redirect_stderr(stream):
        with status.status_line(lambda: asked.set() or "half\x1bway", wanted):
            assert not wanted or asked.wait(60)
        print("end", file=stream, flush=True)
        shown = b""
        while b"end" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert re.fullmatch(rb"(\[\d+ s\] half way *\r)+ +\rend\s*" if wanted else rb"end\s*", shown)


def test_values_are_refused_where_the_executable_cannot_use_them():
    executable = api.load(Path(__file__).parents[1] / "releases/0.1.0/program.tpux")
    assert executable.estimate()["provisional"]
    with pytest.raises(api.Error, match="does not record what steers it"):
        executable.estimate({len(executable.arguments) - 1: 5})
