"""The attribute `tpu.stage`, the fusions that a user brings, and the order of passes."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from cache_support import PROGRAM, assert_right
from tool_support import call
from tpu_opt import api
from tpu_opt.dialects.modules import print_module
from tpu_opt.frontend.reader import read_text
from tpu_opt.passes.pipeline.order import BINDING, STANDARD, check_order
from tpu_opt.passes.pipeline.stages import STAGES
from tpu_opt.passes.pipeline.table import PIPELINE
from tpu_opt.passes.registry import PASSES
from tpu_opt.passes.universe import UNIVERSE

PARTLY_FUSED = """func.func @main(%x: tensor<8x128xf32>) -> tensor<8x128xf32> {
  %a = xla.fusion %x, label = "mine" : tensor<8x128xf32> {
  ^bb0(%in: tensor<8x128xf32>):
    %t = INSIDE : tensor<8x128xf32>
    xla.yield %t : tensor<8x128xf32>
  }
  %b = xla.negate %a : tensor<8x128xf32>
  func.return %b : tensor<8x128xf32>
}"""


@cache
def at(stage):
    return call(f"tpu-opt --stage={stage}", PROGRAM).out


def stated(text):
    return re.search(r'tpu.stage = "(\w+)"', text)[1]


@pytest.mark.parametrize("stage", STAGES)
def test_a_module_states_its_stage_and_shows_it_without_the_attribute(stage):
    assert stated(at(stage)) == stage
    assert stated(call("tpu-opt", re.sub(r'tpu.stage = "\w+"(, )?', "", at(stage))).out) == stage
    assert stated(call(["tpu-opt", str(Path(__file__).parents[1] / f"releases/0.1.0/{stage}.mlir")]).out) == stage


@pytest.mark.parametrize(
    ("stage", "claim", "fault"),
    [
        ("optimized", "tiled", "'xla.fusion' is in no kernel"),
        ("optimized", "planned", "this fusion is not yet a kernel"),
        ("tiled", "planned", "a value of 'tpu.launch' has no buffer"),
        ("planned", "tiled", "its values already have their buffers"),
        ("planned", "lowered", "it has no machine code"),
        ("lowered", "planned", "it already has machine code"),
        ("lowered", "scheduled", "@main has instructions that are in no bundle"),
    ],
)
def test_a_false_stage_is_a_located_error(stage, claim, fault):
    with pytest.raises(api.Error, match=rf"<text>:\d+:\d+: error: the IR should be {claim}, but {fault}"):
        api.compile(at(stage).replace(f'"{stage}"', f'"{claim}"'))


@pytest.mark.parametrize(
    ("before", "passes", "after"),
    [
        ("imported", "xla-simplify", "imported"),
        ("imported", "xla-fuse", "optimized"),
        ("optimized", "xla-unfuse", "imported"),
        ("optimized", "tpu-tile", "tiled"),
        ("tiled", "tpu-insert-copies,tpu-place-on-chip", "tiled"),
        ("tiled", "tpu-insert-copies,tpu-assign-buffers", "planned"),
        ("planned", "xla-expand-math,tpu-lower", "lowered"),
        ("lowered", "tpu-schedule", "lowered"),
        ("lowered", "tpu-allocate-registers,tpu-schedule", "scheduled"),
    ],
)
def test_single_passes_leave_the_stage_true_in_xdsl_opt_too(before, passes, after):
    assert stated(call(f"tpu-opt -p {passes}", at(before)).out) == after
    module = read_text(at(before), before)
    for name in passes.split(","):
        UNIVERSE.all_passes[name]()().apply(None, module)
    assert stated(print_module(module)) == after


def test_each_dump_states_a_true_stage(tmp_path):
    api.compile(PROGRAM, dump_dir=tmp_path / "dumps", opt_level=0)
    outcomes = [call(["tpu-opt", str(file)]) for file in sorted(tmp_path.glob("dumps/*/*"))]
    assert [outcome.err for outcome in outcomes if outcome.status] == []
    assert tuple(dict.fromkeys(stated(outcome.out) for outcome in outcomes)) == STAGES


@pytest.mark.parametrize(
    "inside",
    [
        "xla.tanh %in",
        "xla.reduce_precision %in, exponent_bits = 8, mantissa_bits = 4",
        "xla.iota dim = 1 : tensor<8x128xf32>\n %foldable = xla.negate %t",
    ],
    ids=["core", "expanded", "foldable"],
)
def test_the_pipeline_keeps_a_users_fusion(inside):
    text, x = PARTLY_FUSED.replace("INSIDE", inside), np.linspace(-2, 2, 1024, dtype=np.float32).reshape(8, 128)
    text = text.replace("yield %t", "yield %foldable") if "%foldable" in text else text
    status, tiled, err = call("tpu-opt -p xla-inline --stage=tiled", text)
    assert (status, err) == (0, "") and "tpu.kernel @mine" in tiled and tiled.count("tpu.launch") == 2
    np.testing.assert_allclose(api.compile(tiled).run(x).outputs[0], api.interpret(text, x)[0], atol=1e-6)


def test_a_fusion_that_cannot_be_a_kernel_is_dissolved_with_a_warning():
    x = np.linspace(2, -2, 1024, dtype=np.float32).reshape(8, 128)
    text = PARTLY_FUSED.replace("INSIDE", "xla.optimization_barrier %in")
    with pytest.warns(UserWarning, match="<text>:2:3: the fusion 'mine' is dissolved: no kernel can compute"):
        np.testing.assert_array_equal(api.compile(text).run(x).outputs[0], -x)


def test_a_fusion_that_cannot_be_tiled_is_dissolved_too():
    x = np.linspace(2, -2, 1024, dtype=np.float32).reshape(8, 128)
    regrouped = """xla.reshape %in : tensor<8x128xf32> -> tensor<128x8xf32>
        %turned = xla.transpose %t, dims = [1, 0] : tensor<128x8xf32> -> tensor<8x128xf32>
        %last = xla.tanh %turned"""
    text = PARTLY_FUSED.replace("INSIDE", regrouped).replace("yield %t", "yield %last")
    with pytest.warns(UserWarning, match="the fusion 'mine' is dissolved: .* cannot be tiled"):
        np.testing.assert_allclose(api.compile(text).run(x).outputs[0], -np.tanh(x.reshape(128, 8).T), atol=1e-6)


def test_options_still_apply_after_passes_that_fuse_everything():
    flags = "-p xla-inline,xla-fuse --stage=tiled --num-chips=4 --batch-arguments=0"
    _, out, err = call(f"tpu-opt {flags}", PARTLY_FUSED.replace("INSIDE", "xla.tanh %in"))
    assert "has yet to be partitioned" in err and "tensor<2x128xf32" in out


def test_a_fusion_does_not_stop_a_batch_from_being_split():
    flags = "--stage=optimized --num-chips=4 --batch-arguments=0"
    _, out, err = call(f"tpu-opt {flags}", PARTLY_FUSED.replace("INSIDE", "xla.tanh %in"))
    assert "has yet to be partitioned" in err and "all_gather" not in out


def test_an_extra_pass_that_undoes_a_stage_is_named():
    with pytest.raises(api.Error, match=r"(?s)should be optimized, but .* is in no fusion.*after xla-unfuse"):
        api.compile(PROGRAM, extra_passes="xla-unfuse after optimized")


@pytest.mark.parametrize("rule", [*BINDING, *STANDARD], ids=lambda rule: rule.reason)
def test_each_rule_is_about_the_standard_pipeline_and_refuses_its_reverse(rule):
    names = [step.name for step in PIPELINE]
    assert {*rule.first, *rule.then} <= set(names) <= set(PASSES)
    check_order(names, [rule])
    with pytest.raises(api.Error, match=re.escape(rule.reason)):
        check_order(names[::-1], [rule])


def test_a_users_order_is_checked():
    late = "tpu-order-kernels must run before tpu-assign-buffers"
    assert late in call("tpu-opt -p tpu-insert-copies,tpu-assign-buffers,tpu-order-kernels", at("tiled")).err
    assert f"{late}, and the IR is already planned" in call("tpu-opt --tpu-order-kernels", at("planned")).err
    with pytest.raises(api.Error, match=late):
        api.Options(extra_passes="tpu-order-kernels after planned")
    with pytest.raises(api.Error, match="tpu-lower must run before tpu-unroll"):
        api.Options(extra_passes="tpu-unroll after xla-inline")


def test_an_unusual_order_that_does_no_harm_is_allowed():
    assert call("tpu-opt -p xla-simplify,tpu-schedule", PROGRAM).status == 0
    assert_right(api.compile(PROGRAM, extra_passes=["xla-inline after xla-expand", "tpu-peephole before scheduled"]))
