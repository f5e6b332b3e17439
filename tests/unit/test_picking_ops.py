"""`xla.lookup`, `xla.slide` and `xla.reduce_segments`: against NumPy, in each form that a kernel gives them."""

import numpy as np
import pytest
from indexing_support import assert_equal, graph, integers, random
from ml_dtypes import bfloat16
from tpu_opt import api
from tpu_opt.dialects import xla
from tpu_opt.dialects.tensor import Tensor


def check(function, arrays, expected, **options):
    module, expected = graph(lambda *tensors: [function(*tensors)], arrays), expected.astype(np.float32)
    assert_equal(api.interpret(module, *arrays), [expected])
    assert_equal(api.interpret(api.export(module, "stablehlo"), *arrays), [expected])
    assert_equal(api.compile(module, **options).run(*arrays).outputs, [expected])


def table_of(dims, dtype):
    table = (random(*dims) * 50).astype(dtype)
    if dtype != np.int8:
        table.flat[:3] = [np.nan, -np.inf, -0.0]
    return table


@pytest.mark.parametrize(
    ("table", "indices", "dtype"),
    [
        ("5", "ab", bfloat16),  # selects
        ("5b", "ab", np.float32),
        ("c7", "ab", np.int8),  # a permutation
        ("a7", "ab", bfloat16),
        ("9", "ab", np.float32),  # a loop over the panels
        ("7b", "a", bfloat16),  # loads
        ("c7b", "ca", np.int8),
        ("a7", "a", np.float32),
        ("c7", "", np.float32),
    ],
)
def test_lookup(table, indices, dtype):
    sizes = {"a": 21, "b": 300, "c": 3, "5": 5, "7": 200, "9": 1100}
    (entry,) = filter(str.isdigit, table)
    x, at = table_of([sizes[c] for c in table], dtype), integers(0, sizes[entry], *(sizes[c] for c in indices))
    labels = sorted(set(table + indices) - {entry}, key="cab".index)
    grid = dict(zip(labels, np.indices([sizes[c] for c in labels])))
    expected = x[tuple(at[tuple(grid[d] for d in indices)] if c == entry else grid[c] for c in table)]
    dims, index_dims = ([labels.index(c) for c in each if c != entry] for each in (table, indices))
    fields = {"dim": table.index(entry), "dims": dims, "index_dims": index_dims}
    check(lambda g, *xs: g.op(xla.LookupOp, xs, **fields), [x, at], expected, vmem_bytes=1 << 20)


def test_a_lookup_in_several_panels_is_quick_with_few_registers():
    x, at = table_of((4000,), bfloat16), integers(0, 4000, 520, 250)
    module = graph(lambda g, *xs: [g.op(xla.LookupOp, xs, dim=0, dims=[], index_dims=[0, 1])], [x, at])
    run = api.compile(module, target="v4", num_cores=1).run(x, at)
    assert_equal(run.outputs, [x[at].astype(np.float32)])
    assert run.stats["cycles"] < 70_000


@pytest.mark.parametrize(
    ("dims", "dim", "result", "kept", "start", "steps"),
    [
        ((9, 310), 1, (9, 5, 300), [0], 1, (0, 2, 1)),
        ((70, 130), 0, (3, 30, 130), [2], 0, (1, 2, 0)),
        ((5, 40, 200), 2, (5, 40, 150), [0, 1], 45, (0, -1, 1)),
        ((400,), 0, (20, 140), [], 3, (4, 2)),
    ],
)
def test_slide(dims, dim, result, kept, start, steps):
    x, grid = table_of(dims, bfloat16), np.indices(result)
    index = [grid[d] for d in kept]
    index.insert(dim, start + np.tensordot(steps, grid, 1))
    fields = {"dim": dim, "dims": kept, "start": start, "steps": steps}

    def slid(g, x):
        return g.op(xla.SlideOp, [x], x.shape.with_dims(result), **fields)

    check(slid, [x], x[tuple(index)], vmem_bytes=1 << 18)


@pytest.mark.parametrize(
    ("ids", "batch", "row", "segments"), [((1003,), 0, (130,), 5), ((2, 3, 11), 1, (3, 20), 700), ((37,), 0, (1,), 9)]
)
def test_reduce_segments(ids, batch, row, segments):
    rows, at = integers(-9, 9, *ids, *row).astype(np.float32), integers(-2, segments + 2, *ids)
    rows.flat[0], at.flat[0] = np.inf, 1
    expected = np.full((*ids[:batch], segments + 1, *row), -0.0, np.float32)
    np.add.at(expected, (*np.indices(ids)[:batch], np.where((at >= 0) & (at < segments), at, segments)), rows)

    def summed(g, rows, at):
        init = g.constant(np.float32(-0.0))
        region = g.region([init.shape] * 2, Tensor.__add__)
        return g.op(xla.ReduceSegmentsOp, [rows, init, at], regions=[region], batch=batch, segments=segments)

    check(summed, [rows, at], np.delete(expected, segments, batch), vmem_bytes=1 << 19)
