import itertools

import ml_dtypes
import numpy as np
import pytest
from indexing_support import assert_equal, check, graph, integers, random
from tpu_opt import api
from tpu_opt.dialects import tpu, xla
from tpu_opt.frontend.hlo import write_hlo
from tpu_opt.passes.fitting import Tile
from tpu_opt.passes.legalize.expansions import scatter, scatter_dense, scatter_in_place, select_and_scatter
from tpu_opt.passes.lowerings import Lowering
from tpu_opt.passes.manager.manager import PassManager
from xdsl.context import Context

# The sizes of the operand, the indices and the updates, then the fields in their order.
FORMS = {
    "rows": ((9, 5), (2, 3, 1), (2, 3, 5), ([2], [0], [], [], [0], 2)),
    "columns": ((4, 6), (5,), (4, 5), ([0], [1], [], [], [1], 1)),
    "points": ((3, 4), (2, 7), (7,), ([], [0, 1], [], [], [1, 0], 0)),
    "batched": ((6, 2, 3), (1, 4, 2), (4, 3, 2), ([1], [0], [1], [2], [0], 0)),
    "partial windows": ((7, 4), (2, 1), (2, 2, 2), ([0, 2], [], [], [], [0], 1)),
    "whole operand": ((3,), (6, 1), (6, 3), ([1], [], [], [], [0], 1)),
    "one index": ((5, 4), (2,), (2, 3), ([0, 1], [], [], [], [0, 1], 0)),
    "scalar": ((), (3, 0), (3,), ([], [], [], [], [], 1)),
}


def add(a, b):
    return a + b


def overwrite(_, b):
    return b


def in_order(a, b):
    return a * 3 - b


def scattered(x, indices, updates, fields, combine):
    window_dims, inserted, batching, paired, index_map, vector_dim = fields
    x, spanned = x.copy(), [d for d in range(x.ndim) if d not in inserted + batching]
    vectors = np.moveaxis(indices[..., None] if vector_dim == indices.ndim else indices, vector_dim, -1)
    windows = np.moveaxis(updates, window_dims, range(-len(window_dims), 0))
    for index in np.ndindex(vectors.shape[:-1]):
        starts = dict(zip(index_map, vectors[index])) | {
            d: index[e - (e > vector_dim)] for d, e in zip(batching, paired)
        }
        sizes = dict(zip(spanned, windows[index].shape))
        box = [slice(starts.get(d, 0), starts.get(d, 0) + sizes.get(d, 1)) for d in range(x.ndim)]
        if all(span.start >= 0 and span.stop <= n for span, n in zip(box, x.shape)):
            x[*box] = combine(x[*box], windows[index].reshape(x[*box].shape))
    return x


def scatter_op(g, inputs, indices, updates, fields, combine):
    region = g.region([x.shape.with_dims(()) for x in inputs] * 2, combine)
    named = dict(zip(xla.ScatterOp.FIELDS, fields))
    return g.ops(xla.ScatterOp, [*inputs, indices, *updates], regions=[region], **named)


WAYS = [
    ("write_each", in_order),
    ("select_each", in_order),
    ("reduce_all", add),
    ("reduce_along_lanes", add),
    ("reduce_segments", add),
    ("take_last", overwrite),
    ("take_last_of_segment", overwrite),
    ("put_last", overwrite),
    ("sort_and_put", overwrite),
    ("sort_and_put", add),
    ("put_totals", add),
    ("put_in_rounds", in_order),
]


def force(monkeypatch, way):
    ways = vars(scatter_dense) | vars(scatter_in_place)
    ways["reduce_along_lanes"] = lambda s: scatter_dense.reduce_all(s, True)
    monkeypatch.setattr(scatter, "_lowerings", lambda s: [Lowering(way, lambda: ways[way](s))])


@pytest.mark.parametrize(
    ("form", "way", "combine"),
    [(form, *way) for form in FORMS for way in WAYS if "put" not in way[0] or form not in ("whole operand", "scalar")],
)
@pytest.mark.slow
def test_each_way_drops_what_does_not_fit_and_combines_duplicates_in_order(monkeypatch, form, way, combine):
    force(monkeypatch, way)
    dims, index_dims, update_dims, fields = FORMS[form]
    x, updates = (np.asarray(np.round(random(*sizes) * 2)) for sizes in (dims, update_dims))
    updates = np.asarray(updates + 0.5)
    indices = np.array([2, 1], np.int32) if form == "one index" else integers(-1, max(dims, default=1), *index_dims)
    check(
        lambda g, x, i, u: scatter_op(g, [x], i, [u], fields, combine),
        [x, indices, updates],
        [scattered(x, indices, updates, fields, combine)],
        simulate=form == "batched" or way == "put_last",
    )


@pytest.mark.parametrize("way", ["reduce_all", "reduce_segments", "sort_and_put", "put_totals"])
def test_a_maximum_leaves_other_rows_alone_in_a_type_without_infinities(monkeypatch, way):
    force(monkeypatch, way)
    x, updates = (random(rows, 3).astype(ml_dtypes.float8_e4m3fn) for rows in (12, 9))
    indices, fields = integers(0, 5, 9), ([1], [0], [], [], [0], 1)
    check(
        lambda g, x, i, u: scatter_op(g, [x], i, [u], fields, api.Tensor.maximum),
        [x, indices, updates],
        [scattered(x, indices, updates, fields, np.maximum)],
        simulate=False,
    )


@pytest.mark.parametrize("combine", [add, np.maximum])
def test_runs_of_one_target_may_cross_many_chunks(monkeypatch, combine):
    force(monkeypatch, "sort_and_put")
    x, updates, fields = integers(-9, 9, 12, 3), integers(-99, 99, 203, 3), ([1], [0], [], [], [0], 1)
    indices = np.where(integers(0, 2, 203, seed=1), 7, integers(-2, 14, 203)).astype(np.int32)
    check(
        lambda g, x, i, u: scatter_op(g, [x], i, [u], fields, add if combine is add else api.Tensor.maximum),
        [x, indices, updates],
        [scattered(x, indices, updates, fields, combine)],
        simulate=False,
    )


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 130])
def test_totals_of_one_row_may_come_from_several_trips(monkeypatch, width):
    force(monkeypatch, "put_totals")
    x, updates, fields = integers(-9, 9, 900, width), integers(-99, 99, 700, width), ([1], [0], [], [], [0], 1)
    indices = np.where(integers(0, 2, 700, seed=1), 7, integers(-20, 920, 700)).astype(np.int32)
    module = graph(lambda g, x, i, u: scatter_op(g, [x], i, [u], fields, add), [x, indices, updates])
    run = api.compile(module, vmem_bytes=1 << 20).run(x, indices, updates)
    assert_equal(run.outputs, [scattered(x, indices, updates, fields, add)])


def put(g, x, update, *starts):
    return [g.op(xla.PutOp, [x, update, *starts], dims=[1])]


@pytest.mark.parametrize(("dtype", "target"), [("bfloat16", "v4"), ("int8", "v5e"), ("float16", "v5e")])
def test_a_put_in_ragged_tiles_writes_only_its_rows(dtype, target):
    x, update = (integers(-99, 99, *dims).astype(dtype) for dims in ((2, 300, 130), (150, 2, 130)))
    starts = np.random.default_rng(0).permutation(300)[:150].astype(np.int32)
    starts[:4] = -1, 300, -(2**31), 2**31 - 1
    expected = x.copy()
    expected[:, starts[4:]] = update[4:].swapaxes(0, 1)
    tiled = PassManager().advance(graph(put, [x, update, starts]), "optimized", api.Options(target=target))
    Tile(tile=(128, 1, 128)).apply(Context(), tiled)
    assert_equal(api.interpret(tiled, x, update, starts), [expected])
    assert_equal(api.compile(tiled, target=target).run(x, update, starts).outputs, [expected])


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_put_of_columns_that_are_longer_than_a_tile(dtype):
    x, update = (integers(-99, 99, *dims).astype(dtype) for dims in ((41, 131), (3, 41)))
    expected = x.copy()
    expected[:, [130, 0, 7]] = update.T
    module, starts = graph(put, [x, update, integers(0, 1, 3)]), np.array([130, 0, 7], np.int32)
    assert_equal(api.compile(module, opt_level=1).run(x, update, starts).outputs, [expected])


def test_a_put_is_written_as_a_scatter():
    arrays = [random(2, 5), random(3, 2), np.array([4, -1, 0], np.int32)]
    expected = api.interpret(graph(put, arrays), *arrays)
    for text in (write_hlo(graph(put, arrays)), api.export(graph(put, arrays), "stablehlo")):
        assert_equal(api.interpret(text, *arrays), expected)


def test_one_update_for_each_row_of_zeros_fuses_into_its_consumer():
    g = api.Graph()
    indices, updates = g.argument([512, 1], "i32"), g.argument([512])
    zeros = g.full(0, updates.shape.with_dims([512, 50000]))
    (gradient,) = scatter_op(g, [zeros], indices, [updates], ([], [1], [0], [0], [1], 1), add)
    assert api.compile(g.finish(gradient.sum(0)), opt_level=1).estimate()["kernels"] == 1


def test_padded_rows_reach_a_put_as_they_are():
    g = api.Graph()
    x, update, starts = g.argument([4, 9000, 3]), g.argument([8192, 4, 3]), g.argument([8192], "i32")
    module = PassManager().advance(g.finish(*put(g, x, update + update, starts)), "tiled", api.Options())
    (written,) = (op.value for op in module.walk() if isinstance(op, tpu.PutOp))
    assert isinstance(written.owner, tpu.ReadOp) and sorted(xla.shape_of(written).dims[1:]) == [3, 4]


@pytest.mark.slow
def test_the_copies_follow_the_updates_and_not_the_rows():
    def cycles(rows):
        g = api.Graph()
        indices, updates = g.argument([256], "i32"), g.argument([256, 128])
        x = g.full(0, updates.shape.with_dims([rows, 128]))
        module = g.finish(*scatter_op(g, [x], indices, [updates], ([1], [0], [], [], [0], 1), overwrite))
        return api.compile(module).estimate()["cycles"]

    filling = (1 << 16) * 512 / 450  # at HBM's bytes for each cycle
    assert cycles(1 << 16) < filling + cycles(1 << 10)


@pytest.mark.slow
def test_variadic_scatter_with_indices_beyond_i32():
    def keep_larger(value, tag, new_value, new_tag):
        return [value.maximum(new_value), (new_value > value).select(new_tag, tag)]

    indices = np.array([1, 2**32 + 1, 1, 0, -(2**32)], np.int64)
    arrays = [
        np.zeros(3, np.float32),
        np.full(3, -1, np.int8),
        indices,
        np.array([2, 9, 3, -1, 9], np.float32),
        np.array(range(5), np.int8),
    ]
    check(
        lambda g, a, b, i, u, v: scatter_op(g, [a, b], i, [u, v], ([], [0], [], [], [0], 1), keep_larger),
        arrays,
        [[0.0, 3, 0], [-1, 2, -1]],
    )


def test_a_nan_update_reaches_only_its_own_row():
    x, indices, updates = random(40, 3), integers(0, 40, 30), random(30, 3)
    updates[4], updates[9] = np.nan, np.inf
    fields = ([1], [0], [], [], [0], 1)
    expected = scattered(x, indices, updates, fields, add)
    check(lambda g, x, i, u: scatter_op(g, [x], i, [u], fields, add), [x, indices, updates], [expected], 1e-6)


@pytest.mark.slow
def test_a_few_updates_do_not_each_copy_the_operand():
    def traffic(count):
        g = api.Graph()
        x, indices, updates = g.argument([50000, 128]), g.argument([count], "i32"), g.argument([count, 128])
        module = g.finish(*scatter_op(g, [x], indices, [updates], ([1], [0], [], [], [0], 1), add))
        return api.compile(module).estimate()["hbm_bytes"]

    assert traffic(32) < 1.1 * traffic(1)


def pooled_back(x, source, window, strides, low):
    result = np.ones_like(x)
    for place in np.ndindex(source.shape):
        starts = [i * stride - before for i, stride, before in zip(place, strides, low)]
        inside = [range(max(start, 0), min(start + size, n)) for start, size, n in zip(starts, window, x.shape)]
        if all(inside):
            first_largest = max(itertools.product(*inside), key=x.__getitem__)
            result[first_largest] = in_order(result[first_largest], source[place])
    return result


@pytest.mark.parametrize("most_overlaps", [0, 32])
@pytest.mark.parametrize(
    ("window", "strides", "low", "high"),
    [((3, 3), (2, 2), (1, 0), (1, 1)), ((2, 1), (3, 2), (3, 1), (1, 0)), ((2, 3), (1, 1), (-1, 0), (0, -2))],
)
@pytest.mark.slow
def test_select_and_scatter_takes_the_first_of_equals_and_never_padding(
    monkeypatch, most_overlaps, window, strides, low, high
):
    monkeypatch.setattr(select_and_scatter, "MOST_OVERLAPS", most_overlaps)
    x = integers(-3, 0, 7, 6)
    source = integers(1, 9, *((n + a + b - w) // s + 1 for n, w, s, a, b in zip(x.shape, window, strides, low, high)))

    def program(g, x, source):
        one = g.constant(np.int32(1))
        regions = [g.region([one.shape] * 2, function) for function in (lambda a, b: a >= b, in_order)]
        geometry = {"window": window, "strides": strides, "low": low, "high": high}
        return g.ops(xla.SelectAndScatterOp, [x, source, one], regions=regions, **geometry)

    check(program, [x, source], [pooled_back(x, source, window, strides, low)], simulate=window == (3, 3))
