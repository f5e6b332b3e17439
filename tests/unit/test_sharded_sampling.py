"""Rows that are split among chips, such as logits over a vocabulary, give what one chip would and are not gathered."""

import numpy as np
import pytest
from test_properties import assert_same
from test_spmd import A, B, after, program, shard
from tpu_opt import api
from tpu_opt.dialects import xla

RNG = np.random.default_rng(0)


def top_k(k, largest=True, dtype="f32"):
    return lambda g, x: g.ops(xla.TopKOp, [shard(x, [A], [B]).astype(dtype)], k=k, largest=largest)


def approximate(k, dim=1, largest=True):
    def function(g, x):
        x = shard(x, *[[A], [B]][:: 1 if dim else -1])
        inputs = [x, g.iota(x.dims, dim), x * 2]
        scalars = [y.shape.with_dims(()) for y in inputs]
        order = g.region([y for y in scalars for _ in "ab"], lambda a, b, *_: a > b if largest else a < b)
        return g.ops(xla.ApproxTopKOp, [*inputs, *(g.full(0, y) for y in scalars)], regions=[order], dim=dim, k=k)

    return function


def cumulative(combiner, reverse=False):
    return lambda _, x: [shard(x, [A], [B]).cumulative(combiner, 1, reverse)]


def updated(size):
    def function(g, x):
        start = abs(x.sum([0, 1]).astype("i32")) % x.dims[1]
        return [shard(x, [A], [B]).dynamic_update_slice(g.iota((x.dims[0], size), 1, x.dtype) + 100, [0, start])]

    return function


def gathered_elements(module):
    return sum(op.shape.size for op in module.walk() if isinstance(op, xla.AllGatherOp))


def logits(dims):
    """They have many ties."""
    return RNG.integers(-30, 30, dims).astype(np.float32)


@pytest.mark.parametrize(
    ("function", "dims"),
    [
        (top_k(5), (4, 301)),
        (top_k(7, largest=False, dtype="i8"), (3, 200)),
        (approximate(9), (2, 3001)),
        (approximate(4, dim=0, largest=False), (900, 2)),
        (cumulative(xla.AddOp), (4, 100)),
        (cumulative(xla.MaximumOp, reverse=True), (3, 50)),
        (updated(1), (2, 60)),
        (updated(25), (2, 61)),
    ],
)
def test_only_a_few_elements_cross(function, dims):
    whole = program(function, dims)
    parted = after(whole, "spmd-partition")
    assert gathered_elements(parted) < np.prod(dims) / 4
    for x in map(logits, [dims] * 3):
        assert_same(api.interpret(parted, x), api.interpret(whole, x))


@pytest.mark.parametrize("function", [top_k(10), approximate(10), top_k(3, largest=False)])
def test_padding_loses_even_to_nan_and_pieces_may_be_shorter_than_k(function):
    whole, x = program(function, (2, 10)), np.float32([[-np.nan, -np.inf] * 5, [np.nan, -np.nan] * 5])
    assert_same(api.interpret(after(whole, "spmd-partition"), x), api.interpret(whole, x))


def test_a_sort_moves_the_split_to_the_batch():
    whole = program(lambda g, x: g.sort([shard(x, [], [A, B])], 1, lambda a, b: a < b), (12, 60000))
    assert [op.shape.dims for op in after(whole, "spmd-partition").walk() if isinstance(op, xla.SortOp)] == [(2, 60000)]


@pytest.mark.slow
def test_the_simulator_agrees():
    whole, x = program(approximate(4), (2, 700)), logits((2, 700))
    assert_same(api.compile(whole, opt_level=1).run(x).outputs, api.interpret(whole, x))
