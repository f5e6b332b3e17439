"""Fused kernels on the simulator: several results, reshapes on blocks, online softmax and skipped blocks."""

import numpy as np
import pytest
from random_programs import RandomProgram, random_options
from test_properties import assert_same, seeds
from tpu_opt import api
from tpu_opt.cost.tile_sizes import choose_tile
from tpu_opt.cost.visits import fusion_model
from tpu_opt.dialects import tpu, xla
from tpu_opt.dialects.modules import print_module
from tpu_opt.dialects.nesting import ops_in
from tpu_opt.passes.fitting import Tile
from tpu_opt.passes.fusion.fuse import Fuse
from tpu_opt.passes.manager.manager import PassManager

LOWEST = float(np.finfo(np.float32).min)


class TangledProgram(RandomProgram):
    """Few shapes, much sharing and many results, so that groups merge in every way."""

    def __init__(self, seed):
        super().__init__(seed)
        self.graph, self.inputs, rng = api.Graph(), [], self.rng
        dims = [rng.choice([1, 2, 3]), rng.choice([7, 24, 100, 128]), rng.choice([48, 64, 200, 256])]
        self.values = [self.argument(dims, rng.choice(["f32", "bf16"]))]
        makers = [self.op_arithmetic] * 3 + [self.op_reduce, self.op_normalise, self.op_dot, self.op_bias]
        makers += [self.heads, self.heads, self.halves, self.op_transpose, self.op_slice, self.op_pad]
        for _ in range(rng.randint(4, 9)):
            if (result := rng.choice(makers)(rng.choice(self.values[-3:]))) is not None and result.shape.size:
                self.values.append(result)
        self.module = self.graph.finish(*rng.sample(self.values[1:], min(len(self.values) - 1, 4)))

    def heads(self, x):
        if x.rank > 3:
            d = self.rng.randrange(x.rank - 1)
            return x.reshape([*x.dims[:d], x.dims[d] * x.dims[d + 1], *x.dims[d + 2 :]])
        d = self.rng.choice([x.rank - 1, self.rng.randint(0, x.rank)])
        parts = [n for n in (2, 3, 4) if 0 <= d < x.rank and x.dims[d] % n == 0]
        return (
            x.reshape([*x.dims[:d], n := self.rng.choice(parts), x.dims[d] // n, *x.dims[d + 1 :]]) if parts else None
        )

    def halves(self, x):
        if not x.rank or (n := x.dims[-1]) < 2:
            return None
        low, high = x.slice_in(x.rank - 1, 0, n // 2), x.slice_in(x.rank - 1, n // 2, n)
        return self.graph.concatenate([high.maximum(1), low], x.rank - 1)


@pytest.mark.parametrize("seed", seeds(2))
def test_tangled_graphs_keep_their_values(seed, tmp_path):
    program = TangledProgram(seed)
    executable = api.compile(program.module, **random_options(program.rng, tmp_path))
    assert_same(executable.run(*program.inputs).outputs, api.interpret(program.module, *program.inputs))


def many_products(graph):
    first, *others = (graph.argument([256, 256]) * graph.argument([256, 256]) for _ in range(40))
    return sum(others, first)


def small_work_before_a_view(graph):
    q, k = (graph.argument([2, 4, 16, 16]) for _ in range(2))
    scores = (q * 0.25).reshape([8, 16, 16]) @ k.reshape([8, 16, 16])
    return scores.reshape(q.dims) + graph.argument([2, 1, 16, 16])


@pytest.mark.parametrize("program", [many_products, small_work_before_a_view])
@pytest.mark.parametrize("as_xla", [False, True])
def test_merges_without_a_trial_leave_fusions_that_have_a_tile(program, as_xla):
    graph = api.Graph()
    PassManager().run([Fuse(as_xla=as_xla)], module := graph.finish(program(graph)))
    assert {choose_tile(fusion_model(op, tpu.target_of(op))) is None for op in ops_in(module, xla.FusionOp)} == {False}


def tiled(module, tile, **options):
    manager = PassManager()
    module = manager.advance(module.clone(), "optimized", api.Options(**options))
    manager.run([Tile(tile)], module)
    return print_module(module)


def attention(queries, keys, mask=None):
    graph = api.Graph()
    q, k, v = (graph.argument([n, 64], "bf16") for n in (queries, keys, keys))
    scores = q.dot(k, ([1], [1]), dtype="f32")
    if mask:
        scores = mask(scores, graph.iota(scores.dims, 0), graph.iota(scores.dims, 1))
    weights = (scores - scores.max(-1, keepdims=True)).exp()
    weights /= weights.sum(-1, keepdims=True)
    return graph.finish(weights.astype("bf16").dot(v, ([1], [0]), dtype="f32"))


def random_arguments(executable, scale=1.0):
    random = np.random.default_rng(0)
    return [(scale * random.normal(size=shape.dims)).astype(shape.dtype) for shape in executable.arguments]


MASKS = {
    "causal": lambda s, row, key: (key <= row).select(s, LOWEST),
    "window": lambda s, row, key: ((key <= row) & (key > row - 100)).select(s, -np.inf),
    "added": lambda s, row, key: s + (key > row).select(s.like(-np.inf), 0),
    "rows without keys are uniform": lambda s, row, key: (key < row - 5).select(s, LOWEST),
    "rows without keys are NaN": lambda s, row, key: (key < row - 5).select(s, -np.inf),
}


@pytest.mark.parametrize(
    ("mask", "keys", "skips_by"),
    [*((mask, 128, "tpu.skip") for mask in MASKS), ("rows without keys are uniform", 300, "xla.slice")],
)
@pytest.mark.slow
def test_masked_blocks_are_skipped_and_every_row_keeps_its_value(mask, keys, skips_by):
    module = attention(400, 300, MASKS[mask])
    text = tiled(module, (128, 64, keys))
    assert skips_by in text
    executable = api.compile(text)
    arrays = random_arguments(executable, scale=3)
    np.testing.assert_allclose(executable.run(*arrays).outputs[0], api.interpret(module, *arrays)[0], atol=0.1)


@pytest.mark.slow
def test_a_causal_mask_saves_time_unless_sparsity_is_off():
    module = attention(2048, 2048, MASKS["causal"])
    sparse, dense = (api.compile(module, sparsity=on, jobs=1).estimate() for on in (True, False))
    assert sparse["cycles"] < 0.95 * dense["cycles"]
    assert sparse["vmem_bytes"] < dense["vmem_bytes"]  # the forms of the body share their temporaries


@pytest.mark.parametrize("fast_math", [False, True])
def test_zero_blocks_of_weights_are_skipped_only_with_fast_math(fast_math):
    graph = api.Graph()
    x, w = graph.argument([16, 384], "bf16"), graph.argument([384, 384], "bf16")
    on_the_diagonal = (graph.iota(w.dims, 0) >> 7).eq(graph.iota(w.dims, 1) >> 7)
    module = graph.finish(x.dot(on_the_diagonal.select(w, 0), ([1], [0]), dtype="f32"))
    text = tiled(module, (16, 128, 128), fast_math=fast_math)
    assert ("tpu.skip" in text) == fast_math
    executable = api.compile(text)
    arrays = random_arguments(executable)
    np.testing.assert_allclose(executable.run(*arrays).outputs[0], api.interpret(module, *arrays)[0], atol=1e-3)


def test_an_optimizer_update_moves_each_array_once():
    graph = api.Graph()
    p, g, m, v = (graph.argument([512, 1024]) for _ in range(4))
    m, v = m * 0.9 + g * 0.1, v * 0.99 + g * g * 0.01
    stats = api.compile(graph.finish(p - (m / (v.sqrt() + 1e-8) + p * 0.1) * 1e-3, m, v)).estimate()
    assert (stats["kernels"], stats["hbm_bytes"]) == (1, 7 * 512 * 1024 * 4)


def test_a_value_and_its_column_sums_take_one_pass():
    graph = api.Graph()
    y = graph.argument([1000, 256]).tanh()
    module = graph.finish(y, y.sum(0))
    executable = api.compile(module, vmem_bytes=1 << 19)
    arrays = random_arguments(executable)
    run = executable.run(*arrays)
    assert run.stats["kernels"] == 1 and run.stats["hbm_bytes"] < 2.1 * arrays[0].nbytes
    for ours, theirs in zip(run.outputs, api.interpret(module, *arrays), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_the_small_operand_of_a_broadcast_does_not_decide_the_lanes():
    graph = api.Graph()
    slots = graph.argument([2, 256], "i32").transpose([1, 0]).broadcast([256, 2, 512], [0, 1])
    chosen = slots.eq(graph.iota(slots.dims, 2)).astype("f32").sum(1)
    assert api.compile(graph.finish(chosen)).estimate()["cycles"] < 8000


def test_a_ragged_array_on_the_chip_is_used_in_place():
    def cycles(rows):
        graph = api.Graph()
        x, w = graph.argument([32, rows, 256], "bf16"), graph.argument([256, 256], "bf16")
        return api.compile(tiled(graph.finish(x @ w @ w @ w), (32, 16))).estimate()["cycles"]

    assert cycles(197) <= cycles(208) * 1.01


def test_zero_blocks_of_weights_do_not_skip_the_sum_of_a_softmax():
    graph = api.Graph()
    x, w, scores = graph.argument([64, 512]), graph.argument([512, 128]), graph.argument([64, 512])
    total = (scores - scores.max(-1, keepdims=True)).exp().sum(-1, keepdims=True)
    module = graph.finish(x @ (graph.iota(w.dims, 0) < 128).select(w, 0) / total)
    executable = api.compile(module, fast_math=True)
    arrays = random_arguments(executable)
    np.testing.assert_allclose(executable.run(*arrays).outputs[0], api.interpret(module, *arrays)[0], atol=0.02)


@pytest.mark.parametrize("query", [7, 7000, -7000])
def test_equal_bf16_scores_weigh_the_same_in_every_step(query):
    graph = api.Graph()
    q, k, v = (graph.argument(dims, "bf16") for dims in ([8, 16], [16, 512], [512, 16]))
    scores = q @ k * 0.3
    weights = (scores - scores.max(-1, keepdims=True)).exp()
    module = graph.finish(weights / weights.sum(-1, keepdims=True) @ v)
    arrays = [np.full(q.dims, query), np.full(k.dims, 9), np.indices(v.dims)[0] < 128]
    run = api.compile(tiled(module, (8, 16, 128))).run(*(x.astype(q.dtype) for x in arrays))
    np.testing.assert_array_equal(run.outputs[0].astype(np.float32), 0.25)


def test_a_bf16_sum_does_not_stall_over_many_steps():
    graph = api.Graph()
    x = graph.argument([16 * 400, 128], "bf16")
    run = api.compile(tiled(graph.finish(x.sum(0)), (128, 16))).run(np.ones(x.dims, x.dtype))
    np.testing.assert_array_equal(run.outputs[0].astype(np.float32), 6400)


@pytest.mark.parametrize("softmax_in", ["bf16", "f32"])
@pytest.mark.parametrize("stores_scores", [False, True])
@pytest.mark.slow
def test_huge_bf16_scores_stay_finite_when_their_maximum_passes_through_memory(softmax_in, stores_scores):
    graph = api.Graph()
    narrow = graph.argument([3000, 128], "bf16") * 1.37
    scores = narrow.astype(softmax_in)
    weights = (scores - scores.max(0, keepdims=True)).exp()
    module = graph.finish(weights / weights.sum(0, keepdims=True), *[narrow] * stores_scores)
    executable = api.compile(module, vmem_bytes=1 << 19)
    weights = executable.run(*random_arguments(executable, scale=3e4)).outputs[0]
    np.testing.assert_allclose(weights.astype(np.float32).sum(0), 1, atol=0.02)


@pytest.mark.parametrize("target", ["v5e", "v4"])
def test_an_operand_is_turned_once_for_all_the_steps_that_share_it(target):
    graph = api.Graph()
    x, y = graph.argument([256, 3 * 128], "bf16"), graph.argument([256, 5 * 128], "bf16")
    module = graph.finish(x.tanh().dot(y, ([0], [0]), dtype="f32"))
    executable = api.compile(tiled(module, (128, 128, 256)), target=target)
    arrays = random_arguments(executable)
    outputs = executable.run(*arrays).outputs
    np.testing.assert_allclose(outputs[0], api.interpret(module, *arrays)[0], atol=0.2)
    # It is turned in 3 of the 15 steps, or in 4 if the second core begins in the middle of a row.
    activity = executable._simulator.estimate(10**9).activity
    ran = zip(activity.tables.instructions, activity.outcomes[:, 0])
    assert sum(n for instruction, n in ran if instruction.opcode.name == "vtanh") == 32 * (3 + (target == "v4"))


def test_halves_that_change_places_along_the_rows_need_one_product():
    graph = api.Graph()
    w, x = graph.argument([32, 3, 24], "f32"), graph.argument([24, 200], "f32")
    y = w.dot(x, ([2], [0]))
    module = graph.finish(y + graph.concatenate([-y.slice_in(0, 16, 32), y.slice_in(0, 0, 16)], 0))
    executable = api.compile(module, layout_optimization=False)
    arrays = [np.random.default_rng(0).integers(-4, 4, x.dims).astype(x.dtype) for x in executable.arguments]
    outputs, stats = executable.run(*arrays)
    np.testing.assert_array_equal(outputs[0], api.interpret(module, *arrays)[0])
    assert stats["kernels"] == 1
