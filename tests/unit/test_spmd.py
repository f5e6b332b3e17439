"""Partitioned programs must give what the whole ones do, with the collectives that an expert would write."""

import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from tpu_opt import api
from tpu_opt.dialects import pods, xla
from tpu_opt.dialects.modules import entry_function, new_context, print_module
from tpu_opt.frontend.hlo import write_hlo
from tpu_opt.frontend.reader import read_text
from tpu_opt.passes.manager.manager import PassManager
from tpu_opt.passes.registry import PASSES

MODELS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/sharded_models.py"))
RNG = np.random.default_rng(0)
A, B = (2, 3), (3, 1)
"""The axes of a mesh of six chips."""


def shard(x, *split):
    return x.builder.op(xla.ShardOp, [x], split=[*split, *[[]] * (x.rank - len(split))])


def program(function, *dims, chips=6):
    graph = api.Graph()
    module = graph.finish(*function(graph, *map(graph.argument, dims)))
    pods.put(module, pods.CHIPS, chips)
    return module


def after(module, *steps):
    module = module.clone()
    for name, options in ((step, {}) if isinstance(step, str) else step for step in steps):
        PASSES[name](**options).apply(new_context(), module)
    return module


def arguments(module):
    shapes = [xla.shape_of(arg) for arg in entry_function(module).args]
    return [RNG.integers(-3, 4, shape.dims).astype(shape.dtype) for shape in shapes]


def collectives(module):
    return Counter(op.name[len("xla.") :] for op in module.walk() if isinstance(op, xla.CollectiveOp))


def assert_same_values(before, rewritten):
    given = arguments(before)
    for got, wanted in zip(api.interpret(print_module(rewritten), *given), api.interpret(before, *given), strict=True):
        assert np.array_equal(got, wanted)


def look_up(g, table, ids):
    numbers = {"offset_dims": [1], "collapsed_slice_dims": [0], "start_index_map": [0], "index_vector_dim": 1}
    return [g.op(xla.GatherOp, [shard(table, [B]), ids.astype("i32") * 999], slice_sizes=[1, 4], **numbers)]


def scatter_add(g, x, ids, updates):
    adds = g.region([x.shape.with_dims(())] * 2, lambda a, b: a + b)
    numbers = {"update_window_dims": [1], "inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0]}
    operands = [shard(x, [B]), shard(ids.astype("i32") * 2, [A]), shard(updates, [A])]
    return g.ops(xla.ScatterOp, operands, regions=[adds], index_vector_dim=1, **numbers)


def argmax(g, x):
    def larger(a, i, b, j):
        first = (a > b) | (a.eq(b) & (i < j))
        return [first.select(a, b), first.select(i, j)]

    starts = [g.constant(np.float32(-np.inf)), g.constant(np.int32(0))]
    return g.reduce([shard(x, [A, B]), g.iota(x.dims, 0)], starts, [0], larger)


def experts(g, tokens, weights):
    routed = shard(shard(tokens, [], [A, B]), [A, B])
    return [shard(routed.dot(shard(weights, [A, B]), ([2], [1]), ([0], [0])), [], [A, B])]


def pooling(g, x):
    adds = g.region([x.shape.with_dims(())] * 2, lambda a, b: a.maximum(b))
    geometry = {"window": [3, 3], "strides": [2, 1], "low": [1, 1], "high": [1, 1]}
    operands = [shard(x, [A], [B]), g.constant(np.float32(-np.inf))]
    return g.ops(xla.ReduceWindowOp, operands, regions=[adds], base_dilation=[1, 1], window_dilation=[1, 1], **geometry)


def convolution(stride, lhs_dilation, rhs_dilation):
    geometry = {"strides": [stride], "lhs_dilation": [lhs_dilation], "rhs_dilation": [rhs_dilation]}
    return lambda g, x, w: [
        g.op(xla.ConvolutionOp, [shard(x, [], [A, B]), w], low=[1], high=[1 + (lhs_dilation > 1) * 2], **geometry)
    ]


def ragged(**numbers):
    def product(g, x, y):
        operands = [shard(x, [A, B]), y, g.constant(np.array([3, 0, 7], np.int32))]
        return g.ops(xla.RaggedDotOp, operands, lhs_ragged=0, **numbers)

    return product


def own_experts(g, x, w, y):
    """The first chips' experts get no rows, and the last rows belong to none."""
    sizes = g.constant(np.array([0, 0, 3, 1, 0, 5], np.int32))
    rows = g.op(
        xla.RaggedDotOp, [x, shard(w, [A, B]), sizes], lhs_ragged=0, lhs_contract=[1], rhs_contract=[1], rhs_group=[0]
    )
    sums = g.op(xla.RaggedDotOp, [x, y, sizes], lhs_ragged=0, lhs_contract=[0], rhs_contract=[0])
    return [rows, shard(sums, [A, B])]


def layer_of_experts(of_rows, of_groups, of_hidden=()):
    """Two products, with ops between them that work row by row, and the gradient of the second's weights."""

    def layer(g, x, up, down, scales):
        def product(lhs, rhs, contract, **numbers):
            contracts = {"lhs_contract": [contract], "rhs_contract": [contract]}
            return g.op(xla.RaggedDotOp, [lhs, rhs, sizes], lhs_ragged=0, **contracts, **numbers)

        sizes = g.constant(np.array([0, 0, 13, 1, 0, 7], np.int32))
        both = product(shard(x, of_rows), shard(up, of_groups, [], of_hidden), 1, rhs_group=[0])
        hidden = both.slice_in(1, 0, both.dims[1], 2) + scales.broadcast((x.dims[0], both.dims[1] // 2), [0])
        y = product(hidden, shard(down, of_groups, of_hidden), 1, rhs_group=[0])
        return [shard(y, of_rows), shard(product(hidden, y + 1, 0), of_groups, of_hidden)]

    return layer


LAYER = [(24, 256), (6, 256, 256), (6, 128, 256), (24,)]
THERE_AND_BACK = {"ragged_all_to_all": 2, "all_gather": 1}
CASES = {
    "travelling rows": (layer_of_experts([A, B], [A, B]), LAYER, THERE_AND_BACK),
    "experts and data": (layer_of_experts([A, B], [B]), LAYER, THERE_AND_BACK | {"all_reduce": 1}),
    "experts and tensors": (layer_of_experts([], [B], [A]), LAYER, {"all_reduce": 1}),
    "experts and uneven rows": (layer_of_experts([A], [B]), [(19, 256), *LAYER[1:3], (19,)], {"all_reduce": 2}),
    "own experts": (own_experts, [(11, 4), (6, 4, 5), (11, 5)], {"all_reduce": 1}),
    "barrier": (lambda g, x, y: g.ops(xla.OptimizationBarrierOp, [shard(x, [A]), shard(y, [], [A])]), [(4, 2)] * 2, {}),
    "ragged rows": (ragged(lhs_contract=[1], rhs_contract=[1], rhs_group=[0]), [(11, 4), (3, 4, 5)], {}),
    "ragged sums": (ragged(lhs_contract=[0], rhs_contract=[0]), [(11, 4), (11, 5)], {"all_reduce": 1}),
    "data": (lambda g, x, w: [(shard(x, [A, B]) @ shard(w)).sum(0)], [(12, 4), (4, 5)], {"all_reduce": 1}),
    "tensor": (
        lambda g, x, u, v: [(shard(x, [A]) @ shard(u, [], [B])).maximum(0) @ shard(v, [B])],
        [(4, 5), (5, 6), (6, 5)],
        {"all_reduce": 1},
    ),
    "experts": (experts, [(6, 6, 4), (6, 4, 3)], {"all_to_all": 2}),
    "uneven": (
        lambda g, x, w: [shard(shard(x, [], [A, B]) @ w, [B])],
        [(5, 7), (7, 4)],
        {"reduce_scatter": 1, "all_reduce": 1},
    ),
    "uneven maximum": (lambda g, x: [(shard(x, [B], [A]) - 9).max([0, 1])], [(4, 3)], {"all_reduce": 1}),
    "argmax": (argmax, [(13, 3)], {"all_gather": 2}),
    "vocabulary": (look_up, [(6000, 4), (5,)], {"all_reduce": 1}),
    "scatter": (scatter_add, [(6, 4), (7,), (7, 4)], {"all_reduce": 1}),
    "heads": (lambda g, x: [shard(x, [], [B]).reshape((2, 3, 4)).sum(2) + g.iota((2, 3), 1, x.dtype)], [(2, 12)], {}),
    "swapped axes": (
        lambda g, x: [shard(shard(x, [A], [B]), [], [A, B])],
        [(6, 6)],
        {"all_to_all": 1, "collective_permute": 1},
    ),
    "stencil": (
        lambda g, x: [shard(x, [A, B]).pad(7, [1], [1]).slice([2], [25]) + shard(x, [A, B])],
        [(23,)],
        {"collective_permute": 3},
    ),
    "roll": (
        lambda g, x: [g.concatenate([shard(x, [A, B]).slice([23], [24]), shard(x, [A, B]).slice([0], [23])], 0)],
        [(24,)],
        {"collective_permute": 2},
    ),
    "pooling": (pooling, [(12, 7)], {"collective_permute": 3}),
    "convolution": (convolution(2, 1, 1), [(2, 24, 3), (3, 3, 4)], {"collective_permute": 1}),
    "input gradient": (convolution(1, 2, 1), [(2, 12, 3), (4, 3, 4)], {"collective_permute": 1}),
    "weight gradient": (convolution(1, 1, 2), [(3, 24, 2), (12, 2, 4)], {"collective_permute": 2, "all_reduce": 1}),
    "nothing to do": (lambda g, x: [shard(x, [A])], [(4, 3)], {}),
    "loop": (
        lambda g, x: g.for_loop(3, [shard(x, [A])], lambda _, y: [y + y.sum(0)]),
        [(4, 3)],
        {"all_reduce": 1},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_program_is_partitioned_with_few_collectives(name):
    function, dims, expected = CASES[name]
    whole = program(function, *dims)
    with api.collect_remarks() as remarks:
        parts = after(whole, "spmd-partition")
    assert (collectives(parts), remarks) == (expected, [])
    assert_same_values(whole, parts)
    assert_same_values(whole, after(parts, "spmd-combine-all-reduces", "spmd-legalize-collectives"))
    assert collectives(after(read_text(write_hlo(whole), "written"), "spmd-partition")) == expected


@pytest.mark.parametrize("name", ["travelling rows", "uneven", "swapped axes", "loop"])
def test_an_export_reads_back_with_the_same_values_and_collectives(name):
    function, dims, expected = CASES[name]
    written = read_text(api.export(whole := program(function, *dims), "stablehlo"), "written")
    assert_same_values(whole, written)
    assert collectives(written) == expected


def test_a_dimension_without_a_rule_is_replicated_with_a_remark():
    whole = program(lambda g, x: [shard(x, [A], [B]).reverse([0])], (4, 6))
    with api.collect_remarks() as remarks:
        assert_same_values(whole, after(whole, "spmd-partition"))
    assert [(r.kind, "dimension 0 of operand 0" in r.message) for r in remarks] == [("missed", True)]


@pytest.mark.parametrize(("split", "expected"), [(([A, B], []), ["missed"]), (([A], [B]), [])])
def test_automatic_axes_that_a_manual_region_loses_get_a_remark(split, expected):
    def region(g, x):
        manual = {"split": [[A], []], "manual": [A]}
        return [g.op(xla.ToGlobalOp, [-g.op(xla.ToLocalOp, [shard(x, *split)], **manual)], **manual)]

    whole = program(region, (6, 6))
    with api.collect_remarks() as remarks:
        assert_same_values(whole, after(whole, "spmd-partition"))
    assert [r.kind for r in remarks] == expected


def test_fully_sharded_training_moves_only_weights_and_their_gradients():
    text = MODELS["llama_training_step"](8, 1, 64, s=512, d=256, f=512, v=1024, k=1, g=2, h=128)
    parts = after(read_text(text, "llama"), "spmd-partition")
    moved = [op for op in parts.walk() if isinstance(op, xla.CollectiveOp)]
    assert max(op.shape.rank for op in moved) == 2
    assert collectives(parts).keys() == {"all_gather", "reduce_scatter", "all_reduce"}
    assert (collectives(parts)["reduce_scatter"], collectives(parts)["all_reduce"]) == (12, 1)


@pytest.mark.parametrize(("x", "w", "y"), [(0, 1, 1), (1, None, None), (1, 0, 0), (1, 0, None)])
def test_a_collective_matmul_gives_the_same_values(x, w, y):
    """The dimensions of the operands and of the result that are split."""

    def split(tensor, dim):
        return shard(tensor, *([] if dim is None else [[]] * dim + [[(4, 1)]]))

    def product(g, a, b):
        a = split(split(a, x), None) if w is None else split(a, x)
        return [split(a @ split(b, w), y)]

    whole = program(product, (8, 16), (16, 64), chips=4)
    rings = after(whole, "spmd-partition", ("spmd-collective-matmul", {"always": True}))
    assert collectives(rings)["collective_permute"] == 6
    assert_same_values(whole, rings)
    if w is None or y is None:  # one that gathers, and one that sums
        given = arguments(whole)
        run = api.compile(rings, opt_level=1).run(*given)
        assert np.array_equal(run.outputs[0], given[0] @ given[1])


@pytest.mark.parametrize("differs", [False, True])
def test_chips_share_the_update_of_a_weight_that_is_the_same_on_all(differs):
    def step(g, x, w, m):
        m = shard(m) * 2 + shard(shard(x, [(2, 1)]).sum(0)).transpose([1, 0])
        ours = g.op(xla.ChipIdOp, []).astype("f32") * 0 if differs else 0
        return [shard(shard(w) - m + ours), shard(m)]

    whole = program(step, (2, 128, 256), (256, 128), (256, 128), chips=2)
    shared = after(whole, "spmd-partition", ("spmd-share-updates", {"always": True}))
    assert collectives(shared) == ({"all_reduce": 1} if differs else {"reduce_scatter": 1, "all_gather": 2})
    assert_same_values(whole, shared)


@pytest.mark.parametrize(("batch", "shared"), [(8192, 2), (512, 0)])
def test_updates_are_shared_only_where_matmuls_leave_the_links_idle(batch, shared):
    whole = read_text(MODELS["mlp_training_step"](2, 2, 2 * batch, 2048), "mlp")
    assert collectives(after(whole, "spmd-partition", "spmd-share-updates"))["reduce_scatter"] == shared


@pytest.mark.slow
def test_gradients_are_summed_beside_the_backward_pass():
    """A weight's update and its backward matmul read the same array, but as one kernel both wait for the sum."""
    stats = api.compile(MODELS["mlp_training_step"](8, 3, 16384, 2048)).estimate()
    assert stats["exposed_communication_microseconds"] < 0.6 * stats["communication_microseconds"]


def in_loops(module):
    return collectives(next(op for op in module.walk() if isinstance(op, xla.WhileOp)))


def test_a_scan_over_fully_sharded_layers_gathers_ahead_and_sums_later():
    def step(g, x, weights):
        def layer(n, y, gradients):
            n = 2 - n
            y = shard(y @ shard(shard(weights, [], [(2, 1)]).at(n)), [(2, 1)])
            gradient = shard(y.dot(y, ([0], [0])), [(2, 1)]).reshape((1, 8, 8))
            return [y.clamp(-2, 2), gradients.dynamic_update_slice(gradient, [n, 0, 0])]

        return g.for_loop(3, [shard(x, [(2, 1)]), shard(g.full(1, weights.shape), [], [(2, 1)])], layer)

    whole = program(step, (64, 8), (3, 8, 8), chips=2)
    moved = after(whole, "spmd-partition", ("spmd-move-across-trips", {"always": True}))
    assert collectives(moved) == {"all_gather": 2, "reduce_scatter": 2} == in_loops(moved) + in_loops(moved)
    given = arguments(whole)
    for got, wanted in zip(
        api.compile(moved, opt_level=1).run(*given).outputs, api.interpret(whole, *given), strict=True
    ):
        assert np.array_equal(got, wanted)


@pytest.mark.parametrize("is_read", [False, True])
def test_gradients_of_microbatches_are_summed_over_the_chips_once(is_read):
    def accumulate(g, x, total):
        def microbatch(n, total):
            gradient = shard(x, [], [A, B]).at(n).sum(0)
            return [total + (gradient + total * 0 if is_read else gradient)]

        return g.for_loop(3, [shard(total)], microbatch)

    whole = program(accumulate, (3, 6, 4), (4,))
    moved = after(whole, "spmd-partition", "spmd-move-across-trips")
    assert (collectives(moved).total(), in_loops(moved).total()) == (1, is_read)
    assert_same_values(whole, moved)


@pytest.mark.parametrize(("format", "sent"), [("bf16", "bfloat16"), ("int8", "int8")])
def test_compression_stays_within_its_stated_error(format, sent):
    x = RNG.standard_normal((6, 50, 64), np.float32)
    parts = after(program(lambda g, x: [shard(x, [A, B]).sum(0)], x.shape), "spmd-partition")
    compressed = after(parts, ("spmd-compress-gradients", {"format": format}))
    assert next(op for op in compressed.walk() if isinstance(op, xla.CollectiveOp)).shape.dtype.name == sent
    error = np.abs(api.interpret(compressed, x)[0] - x.sum(0))
    bound = np.abs(x).sum(0) * 6 / 256 if format == "bf16" else np.abs(x).max(2, keepdims=True).sum(0) * 2 / 254
    assert error.max() > 0 and (error <= bound).all()
    assert (np.abs(api.compile(compressed, opt_level=1).run(x).outputs[0] - x.sum(0)) <= bound).all()


def test_padding_does_not_decide_the_scale_of_a_compressed_row():
    whole = program(lambda g, x: [shard((1 / shard(x, [A], [], [B])).sum(0), [], [B])], (2, 64, 50))
    compressed = after(whole, "spmd-partition", ("spmd-compress-gradients", {"format": "int8"}))
    assert collectives(compressed)["all_to_all"] == 2
    assert np.allclose(api.interpret(compressed, np.ones((2, 64, 50), np.float32))[0], 2)


@pytest.mark.parametrize("trips_feed_each_other", [True, False])
def test_activations_that_a_loop_carries_are_not_compressed(trips_feed_each_other):
    def layers(g, x, w):
        def layer(_, y):
            return [shard(shard(y if trips_feed_each_other else x, [], [B]) @ shard(w, [B]))]

        return g.for_loop(2, [x], layer)

    parts = after(program(layers, (32, 48), (48, 48)), "spmd-partition", "spmd-compress-gradients")
    sent = {op.shape.dtype.name for op in parts.walk() if isinstance(op, xla.ReducingOp)}
    assert sent == {"float32" if trips_feed_each_other else "bfloat16"}


@pytest.mark.parametrize(
    "body",
    [
        """%y = sdy.manual_computation(%x) in_shardings=[<@m, [{?}]>] out_shardings=[<@m, [{?}]>] manual_axes={"b"}
        (%part: tensor<4xf32>) { GATHER sdy.return %all : tensor<4xf32> } : TYPE""",
        """%whole = stablehlo.custom_call @Sharding(%x) {mhlo.sharding = "{replicated}"} : TYPE
        %part = stablehlo.custom_call @SPMDFullToShardShape(%whole) LOCAL : TYPE
        GATHER
        %local = stablehlo.custom_call @Sharding(%all) LOCAL : TYPE
        %y = stablehlo.custom_call @SPMDShardToFullShape(%local) {mhlo.sharding = "{devices=[2]<=[2]}"} : TYPE""",
    ],
    ids=["shardy", "gspmd"],
)
def test_a_manual_region_over_an_axis_of_one_chip(body):
    gather = """%all = "stablehlo.all_gather"(%part) <{all_gather_dim = 0, use_global_device_ids,
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
        replica_groups = dense<[[0], [1]]> : tensor<2x1xi64>}> : TYPE"""
    local = '{mhlo.sharding = "{devices=[1,1,2]<=[2] last_tile_dims={manual, replicated}}"}'
    body = body.replace("GATHER", gather).replace("LOCAL", local).replace("TYPE", "(tensor<4xf32>) -> tensor<4xf32>")
    text = f"""module attributes {{mhlo.num_partitions = 2 : i32}} {{ sdy.mesh @m = <["a"=2, "b"=1]>
        func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{ {body} return %y : tensor<4xf32> }} }}"""
    x = np.arange(4, dtype=np.float32)
    assert np.array_equal(api.interpret(after(read_text(text, "manual"), "spmd-partition"), x)[0], x)


def test_all_to_alls_of_one_shape_keep_their_own_dimensions():
    def exchanges(g, x):
        ours = g.op(xla.ToLocalOp, [x], **(manual := {"split": [[(2, 1)], [], [], []], "manual": [(2, 1)]}))
        swapped = (g.op(xla.AllToAllOp, [ours], groups=[[0, 1]], split_dim=d, concat_dim=d) for d in (0, 1))
        return [g.op(xla.ToGlobalOp, [y], **manual) for y in swapped]

    whole = program(exchanges, (48, 2, 8, 128), chips=2)
    assert_same_values(whole, PassManager().advance(whole.clone(), "planned", api.Options(opt_level=0)))


def plain_step():
    graph = api.Graph()
    w, x = graph.argument((4, 8)), graph.argument((16, 4))
    return graph.finish((x @ w).sum(0))


def test_the_data_parallel_shortcut():
    w, x = arguments(plain_step())
    run = api.compile(plain_step(), batch_arguments=[1], batch_per_core=2, target="v4", opt_level=1).run(w, x)
    assert np.array_equal(run.outputs[0], (x @ w).sum(0))
    assert (run.stats["chips"], run.stats["topology"], run.stats["flops"]) == (4, "2x2x1", 2 * 4 * 4 * 8)


def test_every_stage_can_be_printed_and_resumed():
    whole = program(lambda g, x, w: [shard(x, [], [(2, 1)]) @ w], (8, 8), (8, 128), chips=2)
    given, options, module = arguments(whole), api.Options(opt_level=1), whole.clone()
    for stage in ("optimized", "tiled", "planned", "lowered"):
        module = read_text(print_module(PassManager().advance(module, stage, options)), stage)
        if stage != "lowered":
            assert np.array_equal(api.interpret(module, *given)[0], given[0] @ given[1])
    assert np.array_equal(api.compile(module, num_chips=2, opt_level=1).run(*given).outputs[0], given[0] @ given[1])
    with pytest.raises(api.Error, match="already lowered for 2 chip"):
        api.compile(module, num_chips=4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_chips": 4}, "has 1 device.*but 4 chip"),
        ({"num_chips": 4, "topology": "2x4"}, "the topology 2x4 has 8"),
        ({"batch_arguments": "1"}, "needs batch_arguments, and num_chips"),
        ({"batch_arguments": "x", "num_chips": 2}, "named by its place"),
        ({"batch_arguments": [2], "num_chips": 2}, "argument 2, which is missing"),
        ({"batch_arguments": [0, 1], "num_chips": 2}, "must agree"),
        ({"batch_arguments": [1], "batch_per_core": 5}, "does not go onto whole devices"),
        ({"batch_arguments": [1], "num_chips": 512}, "has 256 chips"),
    ],
)
def test_options_that_do_not_fit_the_program(options, message):
    with pytest.raises(api.Error, match=message):
        api.compile(plain_step(), **options)
