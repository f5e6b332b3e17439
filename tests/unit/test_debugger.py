"""Stepping through a program, and where a trap points."""

from pathlib import Path

import numpy as np
import pytest
from tool_support import call
from tpu_opt import api

DOUBLING = """.target v5e
.argument 8x128xf32 hbm at 0
.result 8x128xf32 hbm at 4096

kernel main {
  dma hbm[0], vmem[0], #0, #4096
  dmawait #0
  { vld [0] -> v0; smov #3 -> s0 }
again:
  { vadd v0, v0 -> v0; ssub s0, #1 -> s0 }
  plt #0, s0 -> p0
  jump @again if p0
  vst v0, [0]
  dma vmem[0], hbm[4096], #0, #4096
  dmawait #0
  halt
}
"""
X = np.ones((8, 128), np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.s").write_text(DOUBLING)
    Path("bad.s").write_text(DOUBLING.replace("vst v0, [0]", "vst v0, [4]"))
    np.savez("in.npz", arg0=X)


def softmax(**options):
    graph = api.Graph()
    weights = graph.argument([64, 256]).exp()
    return api.compile(graph.finish(weights / weights.sum(-1, keepdims=True)), **options)


def test_breakpoints_steps_registers_and_memory():
    debugger = api.Debugger(api.compile(Path("a.s")), X)
    assert debugger.stop[:2] == ("main", 0) and debugger.step(2).text.startswith("{ vld")
    debugger.add_breakpoint("main", "again")
    seen = [(debugger.resume().bundle, debugger.register("s0"), debugger.register("v0")[7, 127]) for _ in range(3)]
    assert seen == [(3, 3, 1), (3, 2, 2), (3, 1, 4)] and str(debugger.stop.positions[0]) == "a.s:10:5"
    assert debugger.step(4).bundle == 7 and debugger.memory("vmem", 512, 2).tolist() == [8, 8]
    assert debugger.resume() is None and (debugger.outputs[0] == 8).all()
    with pytest.raises(api.Error, match="has finished"):
        debugger.step()


@pytest.mark.parametrize(
    "options", [{}, {"target": "v5p"}, {"num_chips": 2, "batch_arguments": [0]}], ids=["one", "cores", "chips"]
)
def test_stepping_changes_neither_values_nor_cycles(options):
    executable, x = softmax(**options), np.random.default_rng(0).random((64, 256), np.float32)
    run, debugger, seen = executable.run(x), api.Debugger(executable, x), []
    for kernel, bundles in debugger.kernels.items():
        for number in range(len(bundles)):
            debugger.add_breakpoint(kernel, number)
    while debugger.stop:
        seen.append(debugger.stop)
        debugger.resume()
    assert debugger.cycles == run.stats["cycles"] and np.array_equal(debugger.outputs[0], run.outputs[0])
    starts = [(stop.chip, stop.core) for stop in seen if stop[:2] == ("main", 0)]
    assert len(starts) == len(set(starts)) == (2 if options else 1)


def test_a_script_on_standard_input():
    script = "break main:again\nc\nc # a\np s0\np v0\nregisters\nlist\nwhere\nmemory hbm 0x10 2 i32\nd main:3\nc\n"
    status, out, err = call("tpu-run a.s --debug --inputs in.npz", script)
    assert (status, err) == (0, "")
    for text in (
        "main:3, cycle",
        "s0 = 2\nv0 = [[2. 2.",
        "s0=2\np0=1",
        "=>    3  { vadd",
        "from a.s:10",
        "[1065353216",
    ):
        assert text in out
    assert "finished after" in out and "out0: tensor<8x128xf32> = [[8." in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("brake", "did you mean 'break'"),
        ("break mian", "did you mean 'main'"),
        ("break main:99", "has bundles 0 to 9"),
        ("print v999", "there is no v999"),
        ("print", "write it as 'print REGISTER [TYPE]'"),
        ("memory vmem -4", "not within"),
        ("memory rom 0", "there is no memory"),
        ("step 0", "positive integer"),
    ],
)
def test_a_bad_command_is_reported_and_the_script_goes_on(line, message):
    status, out, err = call("tpu-run a.s --debug --inputs in.npz", f"{line}\ncontinue\n")
    assert status == 1 and message in err and "finished" in out


def test_a_trap_names_its_instruction_and_line_and_leaves_the_state_to_read():
    err = call("tpu-run bad.s --inputs in.npz").err
    assert err.startswith("bad.s:13:3: error: misaligned access") and "\n  vst v0, [4]\n" in err and "bundle 6" in err
    status, out, err = call("tpu-run bad.s --debug --inputs in.npz", "continue\nwhere\nprint v0\nstep\n")
    assert status == 1 and "bad.s:13:3" in err and "has trapped" in err and "main:6" in out and "[[8. 8." in out


def test_a_trap_in_compiled_code_points_at_the_source_or_at_the_ir():
    Path("p.mlir").write_text(
        "func.func @main(%x: tensor<512x512xf32>) -> tensor<512x512xf32> {\n"
        "  %y = xla.exponential %x : tensor<512x512xf32>\n  func.return %y : tensor<512x512xf32>\n}\n"
    )
    executable = api.compile(Path("p.mlir"))
    with pytest.raises(api.Trap) as raised:
        executable.estimate(max_cycles=executable.estimate()["cycles"] // 2)
    assert raised.value.position[:2] == ("p.mlir", 2)
    lines = call("tpu-opt p.mlir --stage=scheduled").out.replace("tpu.dmawait #", "tpu.dmawait #9999").splitlines()
    with pytest.raises(api.Trap, match="no such semaphore") as raised:
        api.compile("\n".join(lines)).estimate()
    assert "dmawait" in lines[raised.value.position.line - 1]
