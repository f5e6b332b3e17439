"""Timelines agree with the statistics, change no timing, and stay small."""

import json
from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest
from tpu_opt import api
from tpu_opt.reports import trace
from tpu_opt.runtime.simulator import timeline
from tpu_opt.tools import run


@pytest.fixture(scope="module")
def pod():
    """Two chips of two cores, which must add up their shares of a product."""
    graph = api.Graph()
    x, w = graph.argument([64, 128]), graph.argument([128, 128])
    return api.compile(graph.finish((x @ w).tanh().sum(0)), target="v4", num_chips=2, batch_arguments=[0], opt_level=1)


def tracks_in(path):
    """Spans and counter samples, by chip and the track's name."""
    events = json.loads(path.read_text())["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    tracks = defaultdict(list)
    for event in (event for event in events if event["ph"] != "M"):
        tracks[event["pid"] - 1, names[event["tid"]] if event["ph"] == "X" else event["name"]].append(event)
    for events in tracks.values():  # Perfetto drops spans that overlap on one track
        assert all(as_read(a["ts"]) + as_read(a.get("dur", 0)) <= as_read(b["ts"]) for a, b in pairwise(events))
    return tracks


def as_read(microseconds):
    """In nanoseconds, as Perfetto's JSON importer converts them."""
    return int(microseconds * 1000.0)


def test_perfetto_reads_every_time_to_the_nanosecond():
    times = [*range(5000), *range(10**12, 10**12 + 5000), *range(2**20 * 1000, 2**20 * 1000 + 5000)]
    assert [as_read(json.loads(json.dumps(trace._microseconds(time)))) for time in times] == times


@pytest.mark.parametrize(
    "flags",
    ["--trace=./m.mlir", "--stats=m.mlir", "--trace=t --stats=t", "--trace=t -o t", "--trace=-", "--trace=a.npz"],
)
def test_a_timeline_or_the_statistics_replace_no_other_file(flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        run.main(["m.mlir", "--inputs=a.npz", *flags.split()])
    assert "needs a file of its own" in capsys.readouterr().err


def total(tracks, chip, name, key):
    return sum(e["args"][key] for (on, track), events in tracks.items() if on == chip and name in track for e in events)


def test_a_timeline_has_every_chip_core_and_link_and_agrees_with_the_statistics(pod, tmp_path):
    stats = pod.estimate(per_kernel=True, trace=tmp_path / "t.json")
    assert stats == pod.estimate(per_kernel=True)
    tracks, rows = tracks_in(tmp_path / "t.json"), stats["per_kernel"]
    assert {(chip, f"core {core} kernels") for chip in (0, 1) for core in (0, 1)} <= set(tracks)
    assert total(tracks, 0, "link", "bytes") == stats["link_bytes"] > 0
    assert total(tracks, 0, "kernels", "cycles") == pytest.approx(
        2 * sum(row["cycles"] for row in rows if row["name"] != "main"), abs=4 * len(rows)
    )
    waits = sum(row["stall_cycles"][cause] for row in rows for cause in ("dma_wait", "dma_queue", "synchronisation"))
    assert total(tracks, 0, "waits", "cycles") == 2 * waits
    samples = [pair for core in (0, 1) for pair in pairwise(tracks[0, f"core {core} MXU"])]
    busy = sum((b["ts"] - a["ts"]) * a["args"]["% busy"] / 100 for a, b in samples)
    assert busy == pytest.approx(2 * sum(row["utilisation"]["mxu"] * row["microseconds"] for row in rows), rel=0.1)


def test_a_run_with_values_has_the_same_spans(pod, tmp_path):
    pod.estimate(trace=tmp_path / "estimate.json")
    pod.run(*(np.ones(shape.dims, shape.dtype) for shape in pod.arguments), trace=tmp_path / "run.json")
    estimated, ran = (tracks_in(tmp_path / f"{name}.json") for name in ("estimate", "run"))
    assert all(ran[track] == events for track, events in estimated.items() if events[0]["ph"] == "X")


def test_a_long_run_is_merged_and_loses_no_launch(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "MOST_SPANS", 100)
    monkeypatch.setattr(timeline, "MOST_SAMPLES", 100)
    graph = api.Graph()
    start = [graph.constant(np.int32(0)), graph.argument([8, 128])]
    _, x = graph.while_loop(start, lambda n, _: n < 20000, lambda n, x: [n + 1, x.tanh()])
    api.compile(graph.finish(x), opt_level=0).save(tmp_path / "m.tpux")
    assert run.main([str(tmp_path / "m.tpux"), "--estimate", f"--trace={tmp_path / 't.json'}"]) == 0
    tracks = tracks_in(tmp_path / "t.json")
    assert max(map(len, tracks.values())) <= 100 and len(tracks[0, "core 0 kernels"]) > 25
    assert sum(event["args"].get("merged", 1) for event in tracks[0, "core 0 kernels"]) == 20000


def test_a_trace_needs_a_path_that_can_be_written(pod, tmp_path):
    with pytest.raises(api.Error, match="must be the path"):
        pod.estimate(trace=True)
    with pytest.raises(api.Error, match="cannot write"):
        pod.estimate(trace=tmp_path / "missing" / "t.json")
