"""Attention in many forms keeps its values, and stores no scores, in the forward and the backward pass."""

import math
import random
from dataclasses import dataclass, replace

import numpy as np
import pytest
from ml_dtypes import bfloat16
from tpu_opt import api
from tpu_opt.analysis.tiles.demand import Demand
from tpu_opt.analysis.tiles.live_steps import live_steps, zeroed_ops
from tpu_opt.analysis.tiles.space import Space
from tpu_opt.dialects import tpu, xla
from tpu_opt.dialects.modules import new_context, print_module
from tpu_opt.examples.layers import build, softmax
from tpu_opt.passes.fitting import Tile
from tpu_opt.passes.manager.manager import PassManager
from tpu_opt.passes.patterns import MatchPatterns
from tpu_opt.passes.patterns.attention import lifting, rewrite
from tpu_opt.targets.chip import load_chip

MASKS = {
    "none": None,
    "causal": lambda row, key: key <= row,
    "window": lambda row, key: abs(row - key) < 20,
    "empty rows": lambda row, key: key < row - 3,
}
CHANGES = {
    "scaled": lambda s: (s / 3, lambda d: d / 3),
    "capped": lambda s: ((t := s.tanh()) * 5, lambda d: d * 5 * (1 - t * t)),
    "clipped": lambda s: (s.clamp(-2, 2), lambda d: (abs(s) < 2).select(d, 0)),
}
"""Each gives the changed scores, and a function for their gradient."""


@dataclass
class Layer:
    """Queries have the sizes [batch, rows, heads, group, width], and a group shares its keys and values."""

    change: str = "scaled"
    mask: str = "none"
    fill: float = -math.inf
    bias: bool = False
    sink: str | None = None
    dropout: bool = False
    trains: bool = True
    draws: bool = False
    """Whether dropout's mask comes from a hash of the positions and an argument, as a random generator's does."""
    table: bool = False
    """Whether a bias for each distance is picked from a table."""

    def sizes(self, batch, rows, keys, heads, group, width):
        queries, values = (batch, rows, heads, group, width), (batch, keys, heads, width)
        return [queries, values, values, queries, (heads, group, rows, keys), (heads, group, 1, 1)]

    def __call__(self, q, k, v, d_out, bias, sink):
        graph = q.builder
        raw = q.dot(k, ([4], [3]), ([0, 2], [0, 2]), dtype="f32").transpose([0, 1, 3, 2, 4])
        scores, back = CHANGES[self.change](raw - bias.astype("f32") if self.bias else raw)
        row, key = (graph.iota(scores.dims[3:], d) for d in (0, 1))
        if self.table:
            entries, distance = (
                k.slice([0] * 4, [1, 7, k.dims[2], 1]).reshape([7, k.dims[2]]),
                (key - row).clamp(-3, 3) + 3,
            )
            picked = graph.op(xla.LookupOp, [entries.astype("f32"), distance], dim=0, dims=[0], index_dims=[1, 2])
            scores += picked.broadcast(scores.dims, [1, 3, 4])
        if seen := MASKS[self.mask]:
            scores = seen(row, key).select(scores, self.fill)
        weights, total = self.softmax(scores, sink.astype("f32").broadcast([*scores.dims[:4], 1]))

        bits = row * 7 + key * 3
        if self.draws:
            bits = bits.broadcast(scores.dims) + (sink * 99).astype("i32").broadcast(scores.dims)
            for shift in range(16):
                bits = (bits * 75 & 0xFFFF) ^ bits >> shift + 1
        stays = (bits % 5).ne(0)

        def dropped(x):
            return stays.select(x * 1.25, 0) if self.dropout else x

        kept = dropped(weights).astype(q.dtype)
        out = kept.dot(v, ([4], [1]), ([0, 1], [0, 2]))
        if not self.trains:
            return out, total
        d_weights = dropped(d_out.dot(v, ([4], [3]), ([0, 2], [0, 2]), dtype="f32").transpose([0, 1, 3, 2, 4]))
        d_scores = (d_weights - (d_weights * weights).sum(-1, keepdims=True)) * weights
        d_raw = back(seen(row, key).select(d_scores, 0) if seen else d_scores)
        d_q = d_raw.astype(q.dtype).dot(k, ([4], [1]), ([0, 1], [0, 2]))
        d_k, d_v = (
            x.dot(y, ([2, 3], [3, 1]), ([0, 1], [0, 2])) for x, y in ((d_raw.astype(q.dtype), q), (kept, d_out))
        )
        return out, d_q, d_k, d_v, *([-d_raw.sum(0)] if self.bias else [])

    def softmax(self, scores, sink):
        joined = scores.builder.concatenate([scores, sink], 4) if self.sink == "joined" else scores
        largest = joined.max(-1, keepdims=True)
        largest = largest.maximum(sink) if self.sink == "added" else largest
        e = (joined - largest).exp()
        total = e.sum(-1, keepdims=True)
        total = total + (sink - largest).exp() if self.sink == "added" else total
        return (e / total).slice_in(4, 0, scores.dims[4]), largest + total.log()


def random_layer(rng):
    mask = rng.choice(list(MASKS))
    fill = -1e9 if mask == "empty rows" else rng.choice([-math.inf, -1e9])
    flags = {name: rng.random() < share for name, share in (("bias", 0.4), ("dropout", 0.3), ("trains", 0.8))}
    layer = Layer(rng.choice(list(CHANGES)), mask, fill, sink=rng.choice([None, None, "joined", "added"]), **flags)
    return replace(layer, draws=rng.random() < 0.7, table=rng.random() < 0.3)


def inputs(dims, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [(rng.standard_normal(each) / 2).astype(bfloat16).astype(dtype) for each in dims]


def kernels_matched(module):
    with api.collect_remarks() as remarks:
        MatchPatterns().apply(new_context(), module)
    return sum("matched flash_attention" in remark.message for remark in remarks)


def assert_same(got, wanted, tolerance):
    for x, y in zip(got, wanted, strict=True):
        y = y.astype(np.float32)
        np.testing.assert_allclose(x.astype(np.float32), y, atol=tolerance * np.nanmax(np.abs(y[np.isfinite(y)])))


@pytest.fixture
def rows_are_long(monkeypatch):
    monkeypatch.setattr(rewrite, "_SHORT_ROW", 1)


@pytest.fixture
def attention_fuses():
    """At these sizes separate kernels would be as quick."""

    def is_only_moved(value, ops):
        op = value.owner
        return op not in ops or (isinstance(op, xla.ShapingOp) and is_only_moved(op.operand, ops))

    def free(fusion):
        sums_a_mask = any(isinstance(op, xla.ReduceOp) and op.shape.kind == "b" for op in fusion.ops)
        stores_a_mask = any(sum(n > 128 for n in xla.shape_of(x).dims) > 1 for x in fusion.outputs)
        is_attention = sum(isinstance(op, xla.DotOp) for op in fusion.ops) > 1
        # A transposed copy of the keys or the values, made on the side, would hold all the queries in one tile.
        if is_attention and any(is_only_moved(x, fusion.ops) for x in fusion.outputs):
            return math.inf
        return 0 if is_attention and not (sums_a_mask or stores_a_mask) else None

    api.register_fusion_hook(free)
    yield
    api.unregister_fusion_hook(free)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.slow
def test_random_forms_keep_their_values(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(rewrite, "_SHORT_ROW", rng.choice([1, 1000]))
    monkeypatch.setattr(lifting, "_MOST_STORED", 1)
    layer = random_layer(rng)
    dims = layer.sizes(2, rng.choice([5, 70]), rng.choice([7, 70]), 2, rng.choice([1, 3]), 4)
    module, arrays = build((layer, dims), "f32"), inputs(dims)
    wanted = api.interpret(module, *arrays)
    assert kernels_matched(module) == 1 + layer.trains
    assert_same(api.interpret(module, *arrays), wanted, 1e-4)


def in_small_tiles(module, tile=128, **options):
    manager = PassManager()
    module = manager.advance(module.clone(), "optimized", api.Options(**options))
    for fusion in (op for op in module.walk() if isinstance(op, xla.FusionOp) and "flash" in op.label):
        fusion.properties["tile"] = xla.FieldAttr(tuple(tile if n > tile else 1 for n in Space.of(fusion).sizes))
    manager.run([Tile()], module)
    return print_module(module)


@pytest.mark.parametrize(
    ("layer", "skips"),
    [
        (Layer("capped", "window", -1e9, bias=True), 2),
        (Layer("clipped", "causal", sink="joined", dropout=True), 2),
        (Layer("scaled", "empty rows", -1e9), 1),
        (Layer(mask="causal", dropout=True, draws=True, table=True), 2),
    ],
    ids=str,
)
@pytest.mark.slow
def test_both_passes_walk_the_scores_in_blocks(layer, skips, rows_are_long, attention_fuses):
    """Under a finite fill that a row may not rise above, the backward kernel has short steps in place of none."""
    dims = layer.sizes(2, 270, 300, 1, 2, 8)
    module, arrays = build((layer, dims), "f32"), inputs(dims)
    text = in_small_tiles(module)
    assert text.count("tpu.skip") == skips and text.count("xla.dot") <= 8
    assert_same(api.interpret(text, *arrays), api.interpret(module, *arrays), 1e-4)


@pytest.mark.parametrize(("mask", "fill"), [("window", -math.inf), ("empty rows", -1e9)])
@pytest.mark.slow
def test_the_gradient_of_a_full_bias_is_zero_in_the_skipped_blocks(mask, fill, rows_are_long, attention_fuses):
    layer = Layer(mask=mask, fill=fill, bias=True)
    dims = layer.sizes(1, 270, 300, 2, 1, 8)
    module, arrays = build((layer, dims), "f32"), inputs(dims)
    fusions = PassManager().advance(module.clone(), "optimized", api.Options()).walk()
    spaces = [Space.of(op) for op in fusions if isinstance(op, xla.FusionOp) and "flash" in op.label]
    assert any(map(zeroed_ops, spaces))
    assert all(live_steps(Demand(space, [min(n, 128) for n in space.sizes])).mean() < 0.8 for space in spaces)
    outputs = api.compile(in_small_tiles(module), jobs=1).run(*arrays).outputs
    assert_same(outputs, api.interpret(module, *arrays), 0.02)


def test_a_costly_mask_is_drawn_in_each_pass_if_most_blocks_are_masked():
    def xors(mask):
        layer = Layer(mask=mask, dropout=True, draws=True)
        kernels_matched(module := build((layer, layer.sizes(1, 1024, 1024, 1, 1, 128)), "bf16"))
        return sum(isinstance(op, xla.XorOp) for op in module.walk())

    assert (xors("causal"), xors("window")) == (16, 32)


@pytest.mark.parametrize("second_mask", [False, True])
@pytest.mark.slow
def test_an_empty_row_is_nan_unless_a_select_replaces_all_its_weights(second_mask, attention_fuses):
    def attention(q, k, v):
        row, key = (q.builder.iota((200, 300), d) for d in (0, 1))
        weights = softmax((key < row - 3).select(q.dot(k, ([1], [1])), -math.inf))
        return (key < row - 3 if second_mask else ((row + key) % 5).ne(0)).select(weights, 0) @ v

    dims = [(200, 8), (300, 8), (300, 8)]
    module, arrays = build((attention, dims), "f32"), inputs(dims)
    wanted, text = api.interpret(module, *arrays), in_small_tiles(module)
    assert np.isnan(wanted[0][:4]).all() != second_mask and "tpu.skip" in text
    assert_same(api.interpret(text, *arrays), wanted, 1e-4)


@pytest.mark.parametrize("normalises", [True, False])
@pytest.mark.parametrize("gate", ["products", "scores", "products and positions", "positions"])
@pytest.mark.slow
def test_an_empty_row_is_nan_just_if_a_select_keeps_one_of_its_weights(gate, normalises, attention_fuses):
    def attention(q, k, v):
        row, key = (q.builder.iota((200, 300), d) for d in (0, 1))
        scores = (key < row - 3).select(products := q.dot(k, ([1], [1])), -math.inf)
        weights = softmax(scores) if normalises else (scores - scores.max(-1, keepdims=True)).exp()
        late = (key > 280) & (row % 2).eq(0)
        kept = {"products": products > 0, "scores": scores > 0, "positions": late}.get(gate, late & (products > 0))
        return kept.select(weights, 0) @ v

    dims = [(200, 8), (300, 8), (300, 8)]
    module, arrays = build((attention, dims), "f32"), inputs(dims)
    wanted, text = api.interpret(module, *arrays), in_small_tiles(module)
    assert np.isnan(wanted[0][0]).all() == (gate != "scores") and "sequential = 1" in text
    assert_same(api.interpret(text, *arrays), wanted, 1e-4)


@pytest.mark.parametrize(("keeps", "fill"), [(0.5, -math.inf), (0, -1e9)])
def test_random_gates_keep_an_empty_row_and_a_rate_of_one(keeps, fill):
    def attention(q, k, v, rate):
        row, key = (q.builder.iota((70, 80), d) for d in (0, 1))
        bits = row * 80 + key
        for shift in range(16):
            bits = (bits * 75 & 0xFFFF) ^ bits >> shift + 1
        weights = softmax((key < row - 3).select(q.dot(k, ([1], [1])), fill))
        return (bits.astype("f32") < rate * 0x10000).select(weights / rate, 0) @ v

    dims = [(70, 2), (80, 2), (80, 2), ()]
    module, arrays = build((attention, dims), "f32"), [*inputs(dims[:3]), np.float32(keeps)]
    wanted = api.interpret(module, *arrays)
    assert kernels_matched(module) == 1 and np.isnan(wanted[0][:4]).all() == bool(keeps)
    assert_same(api.interpret(module, *arrays), wanted, 1e-4)


@pytest.mark.parametrize("kept", ["cancel", "are tiny"])
def test_random_gates_keep_a_row_whatever_its_weights_sum_to(kept):
    def attention(q, k, v):
        row, key = (q.builder.iota((70, 80), d) for d in (0, 1))
        bits = row * 80 + (key >> 1)
        for shift in range(16):
            bits = (bits * 75 & 0xFFFF) ^ bits >> shift + 1
        scores, stays = q.dot(k, ([1], [1])), bits < 0x8000
        if kept == "cancel":
            return stays.select(softmax(scores) * (key % 2 * 2 - 1).astype("f32"), 0) @ v
        scores += key.eq(0).astype("f32") * 65
        e = stays.select((scores - scores.max(-1, keepdims=True)).exp(), 0)
        return (e / e.sum(-1, keepdims=True)) @ v

    dims = [(70, 2), (80, 2), (80, 2)]
    module, (q, k, v) = build((attention, dims), "f32"), inputs(dims)
    wanted = api.interpret(module, q * 0, k, v)
    assert kernels_matched(module) == 1
    assert_same(api.interpret(module, q * 0, k, v), wanted, 1e-4)


@pytest.mark.slow
def test_the_simulator_agrees_on_a_backward_pass_in_blocks(rows_are_long, attention_fuses):
    layer = Layer(mask="window")
    dims = layer.sizes(3, 270, 300, 1, 1, 16)
    text = in_small_tiles(build((layer, dims), "bf16"), target="v5p")
    outputs = api.compile(text, jobs=1).run(*inputs(dims, bfloat16)).outputs
    assert_same(outputs, api.interpret(build((layer, dims), "f32"), *inputs(dims)), 0.02)


@pytest.mark.slow
def test_the_simulator_agrees_on_a_mask_that_is_drawn_in_each_kernel(attention_fuses):
    layer = Layer(mask="causal", dropout=True, draws=True, table=True)
    dims = layer.sizes(1, 128, 128, 2, 1, 2)
    outputs = api.compile(build((layer, dims), "bf16"), jobs=1).run(*inputs(dims, bfloat16)).outputs
    assert_same(outputs, api.interpret(build((layer, dims), "f32"), *inputs(dims)), 0.02)


def test_a_wide_mlp_is_not_taken_for_attention():
    dims = [(512, 8), (8, 512), (512, 8)]
    assert kernels_matched(build((lambda x, up, down: (x @ up).tanh() @ down, dims), "f32")) == 0


def cross_entropy(picks, trains):
    def function(x, w, labels):
        logits, graph = x @ w, x.builder
        labels = (abs(labels) * 200).astype("i32")
        shifted = logits - logits.max(-1, keepdims=True)
        total = shifted.exp().sum(-1, keepdims=True)
        one_hot = graph.iota(logits.dims, 1).eq(labels.broadcast(logits.dims, [0])).astype("f32")
        if picks:
            picked = graph.op(xla.TakeOp, [shifted, graph.iota(labels.dims, 0), labels], sizes=(1, 1))
            loss = total.log() - picked.reshape(total.dims)
        else:
            loss = -(one_hot * (shifted - total.log())).sum(-1)
        d_logits = shifted.exp() / total - one_hot
        return (loss, d_logits.dot(w, ([1], [1])), x.dot(d_logits, ([0], [0]))) if trains else loss

    return function


@pytest.mark.parametrize(("picks", "trains", "depth"), [(True, False, 8), (False, False, 8), (True, True, 1300)])
@pytest.mark.slow
def test_a_cross_entropy_takes_one_walk_through_its_logits(picks, trains, depth):
    dims = [(200, depth), (depth, 3000), (200,)]
    module, arrays = build((cross_entropy(picks, trains), dims), "f32"), inputs(dims)
    wanted = api.interpret(module, *arrays)
    tpu.set_target(module, tpu.Target.of(load_chip("v5e"), 1, 4 << 20))
    assert kernels_matched(module) == 1
    if not trains:  # a backward pass reads the logits, as the dot is too deep to repeat
        module = PassManager().advance(module, "tiled", api.Options())
        assert not any(
            "x3000" in str(x.type) for op in module.walk() if isinstance(op, tpu.LaunchOp) for x in op.results
        )
    assert_same(api.interpret(module, *arrays), wanted, 1e-4)


def test_a_row_without_a_label_has_no_loss_even_if_its_logits_are_nan():
    def loss(x, w, labels):
        logits = x @ w
        shifted = logits - logits.max(-1, keepdims=True)
        is_label = x.builder.iota(logits.dims, 1).eq((labels * 50).astype("i32").broadcast(logits.dims, [0]))
        return is_label.select(shifted - shifted.exp().sum(-1, keepdims=True).log(), 0).sum(-1)

    dims = [(16, 8), (8, 600), (16,)]
    module, (x, w, labels) = build((loss, dims), "f32"), inputs(dims)
    x[:2], labels[:2] = np.nan, (-2, 2)
    (wanted,) = api.interpret(module, x, w, labels)
    assert wanted[0] == 0 and np.isnan(wanted[1]) and kernels_matched(module) == 1
    np.testing.assert_allclose(api.interpret(module, x, w, labels)[0], wanted, rtol=1e-4)


def retention(q, k, v):
    scores = q @ k
    distance = (q.builder.iota(scores.dims, 0) - q.builder.iota(scores.dims, 1)).astype("f32")
    scores *= (distance >= 0).select(1 / (1 + abs(distance)), 0)
    return (scores / abs(scores).sum(-1, keepdims=True).maximum(1)) @ v


def from_the_log_of_the_sum(q, k, v):
    scores = q @ k
    largest = scores.max(-1, keepdims=True)
    largest = largest.is_finite().select(largest, 0)
    return (scores - ((scores - largest).exp().sum(-1, keepdims=True).log() + largest)).exp() @ v


def zeroed_after_the_softmax(q, k, v):
    scores = q @ k
    seen = q.builder.iota(scores.dims, 1) < q.builder.iota(scores.dims, 0)
    return seen.select(softmax(seen.select(scores, -math.inf)), 0) @ v


@pytest.mark.parametrize("function", [retention, from_the_log_of_the_sum, zeroed_after_the_softmax])
@pytest.mark.slow
def test_other_weights_take_one_walk_through_the_keys(function, attention_fuses):
    dims = [(270, 8), (8, 300), (300, 8)]
    module, arrays = build((function, dims), "f32"), inputs(dims)
    text = in_small_tiles(module)
    assert "3, 3], sequential = 1" in text and text.count("xla.dot") == 2
    assert_same(api.interpret(text, *arrays), api.interpret(module, *arrays), 1e-4)


@pytest.mark.slow
def test_short_windows_take_few_cycles_for_each_head():
    layer = Layer(trains=False)
    module = build((layer, layer.sizes(64, 49, 49, 4, 1, 32)), "bf16")
    assert api.compile(module, jobs=1).estimate()["cycles"] < 150 * 64 * 4


@pytest.mark.parametrize(("tokens", "more"), [(1 << 15, False), (1 << 13, True)])
@pytest.mark.slow
def test_a_long_window_needs_linear_memory_and_skips_in_both_passes(tokens, more):
    layer, blocks = Layer(mask="window", dropout=more, draws=more, table=more), tokens // 128
    module = build((layer, layer.sizes(1, tokens, tokens, 1, 1, 128)), "bf16")
    module = PassManager().advance(module, "optimized", api.Options())
    fusions = [op for op in module.walk() if isinstance(op, xla.FusionOp)]
    assert max(xla.shape_of(x).size for fusion in fusions for x in fusion.results) == tokens * 128
    for space in (Space.of(fusion) for fusion in fusions if "flash" in fusion.label):
        assert live_steps(Demand(space, [min(n, 128) for n in space.sizes])).mean() == (3 * blocks - 2) / blocks**2
