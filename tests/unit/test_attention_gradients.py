"""Attention's backward pass, in the forms that frameworks give it."""

import math
from functools import partial

import numpy as np
import pytest
from ml_dtypes import bfloat16
from test_attention_forms import assert_same, in_small_tiles
from tpu_opt import api
from tpu_opt.analysis.tiles.space import Space
from tpu_opt.dialects import xla
from tpu_opt.dialects.modules import entry_function, new_context
from tpu_opt.examples.layers import build
from tpu_opt.passes.patterns import MatchPatterns

LOWEST = -3e38
GRADIENTS = {
    "by the weights": lambda g, e, total: (g - (g * (e / total)).sum(-1, keepdims=True)) * (e / total),
    "by the parts": lambda g, e, total: (g / total - (g * e / (total * total)).sum(-1, keepdims=True)) * e,
}


def causal(rows, keys):
    return keys <= rows


def training(gradient=GRADIENTS["by the parts"], keeps=causal, fill=LOWEST, scale=0.3, also=lambda weights: []):
    """Heads lie side by side in the rows, and one head of keys and values may serve several of queries."""

    def function(q, k, v, d_out):
        batch, rows, heads, _ = q.dims
        k, v = (x.broadcast([*x.dims[:2], heads, x.dims[3]]) for x in (k, v))
        scores = q.dot(k, ([3], [3]), ([0, 2], [0, 2])) * scale
        keep = keeps(*(q.builder.iota(scores.dims[2:], d) for d in (0, 1))).broadcast(scores.dims)
        scores = keep.select(scores, fill).astype("f32")
        e = (scores - scores.max(-1, keepdims=True)).exp()
        total = e.sum(-1, keepdims=True)
        weights = e / total
        if fill == -math.inf:
            weights = (~(~scores.eq(-math.inf)).reduce(xla.OrOp, -1, keepdims=True)).select(0, weights)
        weights = weights.astype(q.dtype)
        out = weights.dot(v, ([3], [1]), ([0, 1], [0, 2]))
        d_v = weights.dot(d_out, ([2], [1]), ([0, 1], [0, 2]))
        d_weights = d_out.dot(v, ([3], [3]), ([0, 2], [0, 2])).astype("f32")
        d_scores = keep.select(gradient(d_weights, e, total).astype(q.dtype), 0) * scale
        merged = d_scores.reshape([batch * heads, rows, k.dims[1]])
        d_q = merged @ k.transpose([0, 2, 1, 3]).reshape([batch * heads, k.dims[1], k.dims[3]])
        return out, d_q, d_scores.dot(q, ([2], [1]), ([0, 1], [0, 2])), d_v, *also(weights)

    return function


def sizes(batch, rows, keys, heads, groups, width):
    return [(batch, rows, heads, width), *[(batch, keys, groups, width)] * 2, (batch, rows, heads, width)]


def inputs(dims, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(each).astype(bfloat16).astype(dtype) for each in dims]


def rewritten(module):
    with api.collect_remarks() as remarks:
        MatchPatterns().apply(new_context(), module)
    return sum("matched flash_attention" in remark.message for remark in remarks)


@pytest.mark.parametrize("form", GRADIENTS)
@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize("fill", [LOWEST, -math.inf])
def test_the_rewrite_keeps_the_values(form, groups, fill):
    dims = sizes(2, 5, 7, 3, groups, 4)
    module, arrays = build((training(GRADIENTS[form], lambda row, key: key < row, fill), dims), "f32"), inputs(dims)
    expected = api.interpret(module, *arrays)
    assert rewritten(module) == 2
    for got, wanted in zip(api.interpret(module, *arrays), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_weights_that_leave_the_gradient_are_stored():
    assert not rewritten(build((training(also=lambda weights: [weights]), sizes(2, 5, 7, 3, 3, 4)), "f32"))


@pytest.mark.parametrize(
    ("keeps", "scale"), [(lambda row, key: (key < row - 3) & (key > row - 140), 0.125), (causal, 4096)]
)
@pytest.mark.slow
def test_two_kernels_give_the_values_without_storing_a_score(keeps, scale):
    dims = sizes(1, 400, 400, 2, 2, 64)
    executable = api.compile(build((training(keeps=keeps, scale=scale), dims), "bf16"), vmem_bytes=4 << 20, jobs=1)
    outputs, stats = executable.run(*inputs(dims, bfloat16))
    assert stats["patterns"] == {"flash_attention": 2} and stats["temp_bytes"] < 2 * 400 * 400
    exact = api.interpret(build((training(keeps=keeps, scale=scale), dims), "f32"), *inputs(dims))
    for got, wanted in zip(outputs, exact, strict=True):
        assert np.isfinite(got.astype(np.float32)).all()
        if scale < 1 or got is outputs[3]:  # otherwise the weights are 0 and 1, and the rest is rounding
            np.testing.assert_allclose(got.astype(np.float32), wanted, atol=0.02 * np.abs(wanted).max())


def through_the_maximum(q, k, v, d_out, extra=1, masked=lambda scores, fill: scores, sink=None):
    """As JAX differentiates a softmax that has no `stop_gradient`. With `extra`, the maximum matters.

    A sink is a further term that is shifted like the scores, so with that the maximum still does not."""
    scores = masked(q @ k.transpose([1, 0]), -math.inf)
    largest = scores.max(-1, keepdims=True)
    e = (scores - largest).exp()
    term = extra if sink is None else (sink - largest).exp()
    total, d_weights = e.sum(-1, keepdims=True) + term, d_out @ v.transpose([1, 0])
    d_shifted = GRADIENTS["by the parts"](d_weights, e, total)
    through = d_shifted.sum(-1, keepdims=True)
    if sink is not None:
        through -= (d_weights * e / (total * total)).sum(-1, keepdims=True) * term
    is_largest = scores.eq(largest).astype("f32")
    d_scores = d_shifted - is_largest * (through / is_largest.sum(-1, keepdims=True))
    d_scores = masked(d_scores, 0)
    return (e / total) @ v, d_scores @ k, d_scores.transpose([1, 0]) @ q


@pytest.mark.parametrize(("extra", "sink"), [(0, None), (1, None), (0, 0.5)])
def test_the_gradient_of_the_maximum_is_dropped_just_if_it_cancels(extra, sink):
    dims = [(5, 4), (7, 4), (7, 4), (5, 4)]
    module, arrays = build((partial(through_the_maximum, extra=extra, sink=sink), dims), "f32"), inputs(dims)
    arrays[1][1] = arrays[1][0]  # two keys share a maximum
    expected = api.interpret(module, *arrays)
    assert rewritten(module) == 2
    assert any(isinstance(op, xla.CompareOp) for op in module.walk()) == bool(extra)
    for got, wanted in zip(api.interpret(module, *arrays), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize("extra", [0, 1])
@pytest.mark.parametrize("width", [4, 7])
def test_it_also_cancels_if_the_division_follows_the_second_dot(extra, width):
    def function(q, k, v, d_out):
        scores = q @ k.transpose([1, 0])
        largest = scores.max(-1, keepdims=True)
        e = (scores - largest).exp()
        total, attended = e.sum(-1, keepdims=True) + extra, e @ v
        d_total = -(d_out / (total * total) * attended).sum(-1, keepdims=True)
        d_shifted = (d_out / total @ v.transpose([1, 0]) + d_total) * e
        is_largest = scores.eq(largest).astype("f32")
        d_scores = d_shifted - is_largest * (d_shifted.sum(-1, keepdims=True) / is_largest.sum(-1, keepdims=True))
        return attended / total, d_scores @ k, d_scores.transpose([1, 0]) @ q

    dims = [(5, 4), (7, 4), (7, width), (5, width)]
    module, arrays = build((function, dims), "f32"), inputs(dims)
    expected = api.interpret(module, *arrays)
    assert rewritten(module) == 2
    assert any(isinstance(op, xla.CompareOp) for op in module.walk()) == bool(extra)
    for got, wanted in zip(api.interpret(module, *arrays), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.slow
def test_a_softmax_without_stop_gradient_skips_in_both_passes():
    def masked(scores, fill):
        return causal(*(scores.builder.iota(scores.dims, d) for d in (0, 1))).select(scores, fill)

    dims = [(640, 8)] * 4
    module, arrays = build((partial(through_the_maximum, extra=0, masked=masked), dims), "f32"), inputs(dims)
    text = in_small_tiles(module)
    assert text.count("tpu.skip") == 2
    assert_same(api.interpret(text, *arrays), api.interpret(module, *arrays), 1e-4)


@pytest.mark.slow
def test_the_maximum_is_found_among_scores_that_are_computed_again():
    dims = [(128, 32), (256, 32), (256, 32), (128, 32)]
    arrays = [np.random.default_rng(seed).standard_normal(each, np.float32) / 2 for seed, each in enumerate(dims)]
    expected = api.interpret(build((through_the_maximum, dims), "f32"), *arrays)
    executable = api.compile(
        build((through_the_maximum, dims), "f32"), matmul_precision="high", vmem_bytes=700_000, jobs=1
    )
    for got, wanted in zip(executable.run(*arrays).outputs, expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-3)


def test_scores_that_are_compared_with_their_maximum_are_computed_in_one_piece():
    def function(q, k):
        scores = q @ k
        return scores.eq(scores.max(-1, keepdims=True)).astype("f32").sum(-1)

    block = entry_function(build((function, [(300, 8), (8, 400)]), "f32")).body.block
    assert Space(list(block.ops)[:-1], xla.yielded(block), block.args).units == [1, 400]
