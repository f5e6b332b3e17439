"""Attention under a constant mask is right for any scores, and skips what it safely can."""

import os

import numpy as np
import pytest
from tpu_opt import api
from tpu_opt.dialects import xla
from tpu_opt.dialects.modules import entry_function, new_context, print_module
from tpu_opt.passes.fitting import Tile
from tpu_opt.passes.fusion.outline import make_fusion
from tpu_opt.passes.fusion.sparsity import FindSparsity

LOWEST = float(np.finfo(np.float32).min)
QUERIES, KEYS, DEPTH = 260, 300, 8
STEPS, RANGES = (128, 128, 128), (128, 128, KEYS)
"""Tiles with which the kernel skips grid steps, and with which it has a form for each range of keys."""


def attention(mask, factor=None):
    """Also gives each row's log of the sum, as a backward pass would keep it."""
    graph = api.Graph()
    q, k, v = (graph.argument([n, DEPTH]) for n in (QUERIES, KEYS, KEYS))
    scores = q.dot(k, ([1], [1]), precision="highest")
    row, key = (graph.iota(scores.dims, d) for d in (0, 1))
    scores = mask(scores, row, key)
    largest = scores.max(-1, keepdims=True)
    weights = (scores - largest).exp()
    total = weights.sum(-1, keepdims=True)
    weights = weights * factor(row, key) if factor else weights
    return graph.finish(weights.dot(v, ([1], [0]), precision="highest") / total, largest + total.log())


def tiled(module, tile, fast_math=False):
    """As one kernel, which is more than the cost model would make of so small a program."""
    module = module.clone()
    block = entry_function(module).body.block
    *ops, end = block.ops
    fusion = make_fusion(ops, xla.yielded(block), "attention")
    block.insert_op_before(fusion, end)
    end.operands = fusion.results
    for op in reversed(ops):
        block.erase_op(op)
    for step in (FindSparsity(fast_math), Tile(tile)):
        step.apply(new_context(), module)
    return print_module(module)


def inputs(*levels):
    """Each row's scores lie at one of the levels, but those of the last keys have the other sign."""
    random = np.random.default_rng(0)
    q, k = (random.integers(-1, 2, [n, DEPTH]).astype(np.float32) for n in (QUERIES, KEYS))
    q[:, 0], k[:, 0] = np.resize(levels, QUERIES), np.where(np.arange(KEYS) < 280, 1, -1)
    q[abs(q[:, 0]) > 1e6, 1:] = 0
    return q, k, (random.normal(size=[KEYS, DEPTH]) + np.arange(KEYS)[:, None] / 100).astype(np.float32)


def selected(fill):
    return lambda s, row, key: (key <= row).select(s, fill)


def added(fill, scale=1):
    return lambda s, row, key: s * scale + (key > row).select(s.like(fill), 0)


MASKS = {
    "selected -1e4": (selected(-1e4), "fill"),
    "selected -1e9": (selected(-1e9), "fill"),
    "selected -1e30": (selected(-1e30), "fill"),
    "selected lowest": (selected(LOWEST), "fill"),
    "selected -inf": (selected(-np.inf), "zero"),
    "scaled afterwards": (lambda s, row, key: (key <= row).select(s, -2e9) * 0.5, "fill"),
    "divided inexactly afterwards": (lambda s, row, key: (key <= row).select(s, -3e9) / 3, None),
    "window with empty rows": (lambda s, row, key: ((key < row - 5) & (key > row - 20)).select(s, -1e9), "fill"),
    "two selects": (lambda s, row, key: (key >= 30).select((key <= row).select(s, -1e9), -1e30), "fill"),
    "added -1e4": (added(-1e4), None),
    "added -1e9": (added(-1e9), None),
    "added lowest to scaled scores": (added(LOWEST, 0.25), "zero"),
    "added -inf": (added(-np.inf), "zero"),
    "added to capped scores": (lambda s, row, key: added(-1e4, 30)(s.tanh(), row, key), "zero"),
    "added twice": (lambda s, row, key: added(-1e9)(s, row, key) + (key < 30).select(s.like(-1.2e9), 0), None),
}
LEVELS = (0, -1e4, -1e4 + 3, -2e4, -1e9, -3e9, 3e9, -1e30, -1e32, LOWEST)


def assert_right(module, text):
    executable, arrays = api.compile(text), inputs(*LEVELS)
    run = executable.run(*arrays)
    for got, expected in zip(run.outputs, api.interpret(module, *arrays), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)
    assert run.stats == executable.estimate()
    assert not run.stats["data_dependent"]


@pytest.mark.parametrize("name", MASKS)
@pytest.mark.slow
def test_what_a_mask_lets_the_kernel_skip(name):
    mask, skips = MASKS[name]
    module = attention(mask)
    text = tiled(module, STEPS)
    assert ("tpu.skip" in text, "sequential = 2" in text) == (skips is not None, skips == "fill")
    arrays = inputs(*LEVELS)
    for got, expected in zip(api.interpret(text, *arrays), api.interpret(module, *arrays), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("tile", [STEPS, RANGES])
@pytest.mark.slow
def test_scores_below_a_mask_give_the_skipped_keys_their_weight(tile):
    module = attention(MASKS["window with empty rows"][0])
    assert_right(module, tiled(module, tile))


@pytest.mark.parametrize("tile", [STEPS, RANGES])
@pytest.mark.slow
def test_a_pallas_kernel_makes_up_for_the_skipped_keys_too(tile):
    os.environ["JAX_PLATFORMS"] = "cpu"
    pytest.importorskip("jax")
    module, arrays = attention(MASKS["window with empty rows"][0]), inputs(*LEVELS)
    exec(api.export(tiled(module, tile), "pallas"), exported := {})
    for got, expected in zip(exported["main"](*arrays, interpret=True), api.interpret(module, *arrays), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


def test_dropout_leaves_the_masked_keys_unequal_so_none_is_skipped():
    def dropout(row, key):
        return ((row + key) & 1).astype("f32")

    assert "tpu.skip" not in tiled(attention(selected(-1e9), dropout), STEPS)
    assert "tpu.skip" in tiled(attention(selected(-np.inf), dropout), STEPS)
    assert "tpu.skip" in tiled(attention(selected(-1e9), dropout), STEPS, fast_math=True)


def skips_dots(text):
    """Whether the kernel has a branch for the steps that are not live, though it must run them all."""
    return "tpu.skip" not in text and "xla.not" in text


@pytest.mark.parametrize("simulates", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("sums_the_mask", [False, True])
def test_a_step_that_skips_its_dots_still_stores_the_mask_of_dropout(sums_the_mask, simulates):
    graph = api.Graph()
    q, k, v = (graph.argument([n, DEPTH]) for n in (QUERIES, KEYS, KEYS))
    row, key = (graph.iota([QUERIES, KEYS], d) for d in (0, 1))
    scores, stays = (key <= row).select(q.dot(k, ([1], [1]), precision="highest"), -np.inf), (row * key % 7).ne(1)
    weights = (scores - scores.max(-1, keepdims=True)).exp()
    out = (weights * stays.astype("f32")).dot(v, ([1], [0]), precision="highest") / weights.sum(-1, keepdims=True)
    module = graph.finish(out + stays.astype("f32").sum(-1, keepdims=True) if sums_the_mask else out, stays)
    text, arrays = tiled(module, STEPS), inputs(0, -1e9)
    assert skips_dots(text)
    outputs = api.compile(text).run(*arrays).outputs if simulates else api.interpret(text, *arrays)
    for got, expected in zip(outputs, api.interpret(module, *arrays), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["added -1e4", "added -1e9", "added twice"])
def test_fast_math_takes_scores_to_be_ordinary(name):
    module, arrays = attention(MASKS[name][0]), inputs(0)
    text = tiled(module, STEPS, fast_math=True)
    assert "tpu.skip" in text
    np.testing.assert_allclose(api.interpret(text, *arrays)[0], api.interpret(module, *arrays)[0], atol=1e-4)
