"""Slices, reverses, pads and concatenations cost about what streaming their arrays does, along any axis."""

import ml_dtypes
import numpy as np
import pytest
from indexing_support import check, graph, integers
from tpu_opt import api


def times_a_copy(function, *dims):
    """Divides the function's cycles by those of negating all its arguments."""
    arrays = [np.broadcast_to(ml_dtypes.bfloat16(0), each) for each in dims]
    modules = (graph(each, arrays) for each in (function, lambda _, *xs: [-x for x in xs]))
    ours, plain = (api.compile(module, jobs=1).estimate()["cycles"] for module in modules)
    return ours / plain


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int8])
def test_strides_and_shifts_along_the_lanes(dtype):
    x = integers(-99, 99, 33, 700).astype(dtype)
    expected = [x[:, 131::3], x[:, 5::20], x[:, ::-1][:, 1::2], np.pad(x[:, 1:], [(0, 0), (130, 2)])]

    def program(_, x):
        shifted = x.pad(0, [0, -1], [0, 0]).pad(0, [0, 130], [0, 2])
        return [x.slice_in(1, 131, 700, 3), x.slice_in(1, 5, 700, 20), x.reverse([1]).slice_in(1, 1, 700, 2), shifted]

    check(program, [x], expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda _, x: [x.slice_in(1, 1, 2048, 2)],
        lambda _, x: [x.slice_in(1, 0, 2048, 16)],
        lambda _, x: [x.reverse([1])],
        lambda _, x: [x.slice_in(1, 1, 2048) - x.slice_in(1, 0, 2047)],
    ],
)
def test_moving_lanes_is_nearly_free(function):
    assert times_a_copy(function, (1024, 2048)) < 1.4


@pytest.mark.parametrize(("parts", "dim"), [(7, 1), (20, 0)])
def test_many_parts_share_a_kernel(parts, dim):
    arrays = [integers(-99, 99, 3, 50, seed=seed) for seed in range(parts)]
    run = api.compile(graph(lambda g, *xs: [g.concatenate(xs, dim)], arrays), jobs=1, opt_level=1).run(*arrays)
    np.testing.assert_array_equal(run.outputs[0], np.concatenate(arrays, dim))
    assert run.stats["kernels"] <= 3
