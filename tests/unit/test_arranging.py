"""`xla-arrange`: any choice of arrangements keeps the values, and the chosen ones are quick."""

import math
import random
from itertools import combinations

import numpy as np
import pytest
from layout_graphs import before_arranging
from memory_programs import donate
from random_programs import RandomProgram
from test_collectives import on_each_chip, small_integers
from test_properties import assert_same, seeds
from tpu_opt import api
from tpu_opt.dialects import tpu, xla
from tpu_opt.dialects.modules import entry_function
from tpu_opt.dialects.verifier import verify
from tpu_opt.passes.layout.arranging.arrange import rearrange
from tpu_opt.passes.layout.arranging.arrangements import Digit, joined, plain
from tpu_opt.passes.layout.arranging.moves import Moving
from tpu_opt.passes.layout.arranging.search import ArrangementSearch
from tpu_opt.passes.legalize.gathers.lower import LowerGathers
from tpu_opt.support.graphs import best_subset
from tpu_opt.targets.chip import load_chip


def any_arrangement(rng, dims):
    """Cuts some dimensions in two, shuffles the digits, and joins some neighbours."""
    digits = []
    for ((d, _, n),) in plain(dims):
        low = rng.choice([1, rng.choice([k for k in range(1, n + 1) if n % k == 0])])
        digits += [digit for digit in (Digit(d, low, n // low), Digit(d, 1, low)) if digit.size > 1]
    rng.shuffle(digits)
    axes = []
    for digit in digits:
        axes.append(joined((*axes.pop(), digit)) if axes and rng.random() < 0.3 else (digit,))
    return tuple(axes)


def arranged_at_random(module, rng, share=0.5):
    function, graph = before_arranging(module)
    search = ArrangementSearch(graph)
    for node in rng.sample(graph.nodes, int(len(graph.nodes) * share)):
        if (wish := any_arrangement(rng, node.dims)) and (found := node.fitted(wish)):
            search.choice.update(item for item in search.spread(node, found).items() if rng.random() < 0.8)
    rearrange(function, graph, search.choice)
    verify(module)


@pytest.mark.parametrize("seed", seeds(40))
def test_any_choice_keeps_the_values(seed):
    program = RandomProgram(seed)
    expected = api.interpret(program.module, *program.inputs)
    arranged_at_random(program.module, random.Random(seed))
    assert_same(api.interpret(program.module, *program.inputs), expected)


@pytest.mark.parametrize("seed", seeds(6))
@pytest.mark.slow
def test_any_choice_compiles(seed):
    program, rng = RandomProgram(seed), random.Random(seed)
    expected = api.interpret(program.module, *program.inputs)
    arranged_at_random(program.module, rng)
    executable = api.compile(program.module, jobs=1)
    assert_same(executable.run(*program.inputs).outputs, expected)


@pytest.mark.parametrize("seed", seeds(12))
@pytest.mark.slow
def test_any_choice_keeps_the_values_of_a_put(seed):
    rng, graph = random.Random(seed), api.Graph()
    dims, batch = rng.sample([12, 7, 6, 1], rng.randint(2, 4)), rng.choice([[6], [2, 3], [1]])
    indexed = sorted({dims.index(max(dims)), rng.randrange(len(dims))})
    spanned, dtype = [n for d, n in enumerate(dims) if d not in indexed], rng.choice(["f32", "bf16"])
    table, update = (graph.argument(sizes, dtype) for sizes in (dims, [*batch, *spanned]))
    ids = graph.argument(batch, "i32")
    starts = [(ids + d) % (dims[d] + 1) for d in indexed]
    module = graph.finish(-graph.op(xla.PutOp, [table * 2, -update, *starts], dims=indexed))
    inputs = [(np.arange(x.shape.size) % 127).astype(x.dtype).reshape(x.dims) for x in (table, update, ids)]
    expected = api.interpret(module, *inputs)
    arranged_at_random(module, rng, share=1)
    assert_same(api.interpret(module, *inputs), expected)
    if seed % 4 == 0:
        assert_same(api.compile(module, jobs=1).run(*inputs).outputs, expected)


@pytest.mark.parametrize("dtype", ["f32", "bf16", "i8"])
@pytest.mark.slow
def test_a_narrow_table_is_read_and_updated_without_padding(dtype):
    graph = api.Graph()
    table, ids = graph.argument([100_000, 3], dtype), graph.argument([300], "i32")
    rows = graph.op(xla.TakeOp, [table, ids, ids.like(0)], sizes=[1, 3]).reshape([300, 3])
    module = graph.finish(graph.op(xla.PutOp, [table, rows + 1, ids + 7], dims=[0]))
    inputs = (np.arange(300_000) % 101).reshape(table.dims).astype(table.dtype), np.arange(300, dtype=np.int32) * 334
    inputs[1][-1] = 99_999
    run = api.compile(module, jobs=1).run(*inputs)
    assert_same(run.outputs, api.interpret(module, *inputs))
    assert sum(run.stats[f"{kind}_bytes"] for kind in ("argument", "result", "temp")) < 5 * table.shape.bytes


@pytest.mark.parametrize("seed", seeds(12))
@pytest.mark.slow
def test_any_choice_keeps_the_values_of_a_take(seed, monkeypatch):
    monkeypatch.setattr(LowerGathers, "apply", lambda *_: None)
    rng, graph = random.Random(seed), api.Graph()
    dims, batch = rng.sample([12, 6, 4, 1], rng.randint(1, 4)), rng.choice([[6], [4, 6], [1], [2, 1, 4]])
    sizes = [rng.choice([1, min(2, n), n, n]) for n in dims]
    table, ids = graph.argument(dims), graph.argument(batch, "i32")
    starts = [(ids + d) % (n - size + 1) if size < n else ids.like(0) for d, (n, size) in enumerate(zip(dims, sizes))]
    module = graph.finish(-graph.op(xla.TakeOp, [table * 2, *starts], sizes=sizes))
    inputs = [np.arange(x.shape.size).astype(x.dtype).reshape(x.dims) for x in (table, ids)]
    expected = api.interpret(module, *inputs)
    arranged_at_random(module, rng, share=1)
    assert_same(api.interpret(module, *inputs), expected)
    if seed % 4 == 0:
        assert_same(api.compile(module, jobs=1).run(*inputs).outputs, expected)


@pytest.mark.parametrize("seed", seeds(8))
@pytest.mark.slow
def test_any_choice_keeps_the_values_of_collectives(seed):
    rng = random.Random(seed)
    x, dim = small_integers(2, *rng.sample([32, 128, 256], 2), rng.choice([4, 128]), dtype=np.int32), rng.randrange(2)

    def program(g, x):
        x = g.op(xla.ReduceScatterOp, [x + 1], groups=[[0, 1]], dim=dim)
        x = g.op(xla.AllToAllOp, [x * 2], groups=[[0, 1]], split_dim=1 - dim, concat_dim=1 - dim)
        return [g.op(xla.AllGatherOp, [x], groups=[[0, 1]], dim=dim)]

    expected = api.interpret(module := on_each_chip(program, x), x)
    arranged_at_random(module, rng, share=1)
    assert_same(api.interpret(module, x), expected)
    if seed % 8 == 2:
        assert_same(api.compile(module, jobs=1).run(x).outputs, expected)


def test_the_best_subset_is_the_best_of_all():
    rng = random.Random(0)
    for _ in range(50):
        gains = {n: rng.randint(-9, 9) for n in range(6)}
        links = {tuple(rng.sample(range(6), 2)): rng.randint(0, 9) for _ in range(10)}

        def worth(chosen, gains=gains, links=links):
            return sum(map(gains.get, chosen)) - sum(
                n for (a, b), n in links.items() if a in chosen and b not in chosen
            )

        assert worth(best_subset(gains, links)) == max(worth(x) for n in range(7) for x in combinations(range(6), n))


def built(function, *dims, dtype="f32"):
    graph = api.Graph()
    return graph.finish(function(*(graph.argument(each, dtype) for each in dims)))


def checked(module):
    """Compares the simulator with the interpreter, and gives the statistics."""
    rng, shapes = np.random.default_rng(0), map(xla.shape_of, entry_function(module).args)
    inputs = [rng.integers(-3, 4, shape.dims).astype(shape.dtype) for shape in shapes]
    expected, run = api.interpret(module, *inputs), api.compile(module, jobs=1).run(*inputs)
    np.testing.assert_allclose(run.outputs[0].astype("f4"), expected[0].astype("f4"), rtol=1e-5, atol=1e-2)
    return run.stats


def reversing_loop(x):
    (y,) = x.builder.for_loop(3, [x.reshape([4096, 8, 2])], lambda _, y: [y + y.reverse([0])])
    return y.reshape([65536])


def group_norm_between_matmuls(x, weights):
    channels_first = x.dot(weights, ([3], [0])).transpose([0, 3, 1, 2])
    groups = channels_first.reshape([2 * 32, 4 * 16 * 16])
    centred = groups - groups.sum(1, keepdims=True) / 1024
    return centred.reshape(channels_first.dims).transpose([0, 2, 3, 1]).dot(weights, ([3], [0]), precision="highest")


def windows_of_seven(x, weights):
    windows = x.reshape([16, 2, 7, 2, 7, 128]).transpose([0, 1, 3, 2, 4, 5]).reshape([64, 49, 128])
    return (windows @ weights).reshape([16, 2, 2, 7, 7, 128]).transpose([0, 1, 3, 2, 4, 5]).reshape(x.dims) + x


@pytest.mark.parametrize(
    ("function", "dims", "microseconds"),
    [
        (reversing_loop, [[65536]], 25),
        (lambda x: x - x.sum(1, keepdims=True), [[32768, 3]], 6),
        (lambda x: x * x, [[16, 16, 16, 16, 3]], 8),
        (lambda x, y: x @ y, [[4096, 3, 3], [4096, 3, 3]], 6),
        (group_norm_between_matmuls, [[2, 16, 16, 128], [128, 128]], 20),
        (windows_of_seven, [[16, 14, 14, 128], [128, 128]], 10),
    ],
)
@pytest.mark.slow
def test_awkward_dimensions_cost_little(function, dims, microseconds):
    module = built(function, *dims)
    stats, unpadded = checked(module), 4 * sum(map(math.prod, dims))
    assert stats["microseconds"] < microseconds
    assert stats["hbm_bytes"] < 3 * unpadded


def attention_of_narrow_heads(q, k, v):
    scores = q.dot(k, ([2], [2]), ([0], [0]))
    weights = (scores - scores.max(-1, keepdims=True)).exp()
    return (weights / weights.sum(-1, keepdims=True)).dot(v, ([2], [1]), ([0], [0]), precision="highest")


def gradient_of_a_pool(x, d_out):
    scalars, ones = [x.shape.with_dims(())] * 2, [1, 1]
    regions = [x.builder.region(scalars, function) for function in (lambda a, b: a >= b, lambda a, b: a + b)]
    fields = {"window": [*ones, 3, 3], "strides": [*ones, 2, 2], "low": [0] * 4, "high": [0, 0, *ones]}
    return x.builder.op(xla.SelectAndScatterOp, [x, d_out, x.builder.constant(0, x.dtype)], regions=regions, **fields)


@pytest.mark.parametrize(
    ("function", "dims", "microseconds"),
    [
        (attention_of_narrow_heads, [[8, 256, 4]] * 3, 15),
        (gradient_of_a_pool, [[8, 16, 48, 48], [8, 16, 24, 24]], 40),
    ],
)
@pytest.mark.slow
def test_narrow_dimensions_pass_through_compound_ops(function, dims, microseconds):
    stats = checked(built(function, *dims))
    assert stats["microseconds"] < microseconds
    assert stats["argument_bytes"] < 5 * 4 * sum(map(math.prod, dims))


def test_a_donated_argument_shares_its_order_with_the_result():
    module = built(lambda x, y: x - y, [128, 128, 3, 3], [128, 128, 3, 3])
    donate(module, [0])
    stats = checked(module)
    assert stats["hbm_bytes"] == 3 * 128 * 128 * 9 * 4
    assert stats["temp_bytes"] == 0


def test_a_reshape_that_has_no_tile_in_little_vmem_goes_through_linear_memory():
    graph, x = api.Graph(), np.arange(24 * 288, dtype=np.int32).reshape(24, 288)
    module = graph.finish(graph.argument(x.shape, "i32").reshape([x.size]))
    (flat,) = api.compile(module, vmem_bytes=300 << 10, opt_level=0).run(x).outputs
    np.testing.assert_array_equal(flat, x.ravel())


def test_slicing_one_lane_is_priced_with_its_waits():
    g, target = api.Graph(), tpu.Target.of(load_chip("v5e"))
    node = Moving(g.argument((128, 128)).dynamic_slice([g.argument((), "i32"), 0], [1, 128]).value.owner, target)
    assert node.cycles(node.start[::-1]) > node.cycles(node.start) + target.chip.xlu_latency
