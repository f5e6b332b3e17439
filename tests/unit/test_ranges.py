"""A range holds every element of its block, and is tight enough to tell the usual masks."""

import random

import numpy as np
import pytest
from tpu_opt import api
from tpu_opt.analysis import ranges
from tpu_opt.analysis.known_values import KnownValues
from tpu_opt.analysis.ranges import Ranges, blocks
from tpu_opt.dialects import xla

ROWS, COLUMNS, BLOCK = 24, 20, 4


@pytest.fixture(autouse=True)
def nothing_is_evaluated(monkeypatch):
    monkeypatch.setattr(ranges, "_MOST_EVALUATED", 0)


def random_value(rng, graph, given, depth):
    if not depth:
        table = np.random.default_rng(rng.randrange(99)).integers(-9, 9, [ROWS, COLUMNS])
        leaves = [lambda: graph.constant(table, np.int32), lambda: given, lambda: given.like(rng.randint(-9, 9))]
        return rng.choice(leaves + [lambda: graph.iota([ROWS, COLUMNS], rng.randrange(2))] * 5)()
    x, y = (random_value(rng, graph, given, rng.randrange(depth)) for _ in range(2))
    dtype, n = rng.choice(["f32", "bf16"]), rng.randint(1, 9)
    a, b = x.astype(dtype), y.astype(dtype)
    choices = [
        *(lambda: x + y, lambda: x - y, lambda: x * y, lambda: x / y, lambda: x % n, lambda: x * 2**29, lambda: -x),
        *(lambda: x & y, lambda: x | y, lambda: x ^ y, lambda: x >> n % 3, lambda: abs(x), lambda: x.maximum(y)),
        *(lambda: (x < y).select(x, n), lambda: (x.eq(y) | ~(x >= n)).astype("i32"), lambda: x.ne(n).select(y, x)),
        *(lambda: x.reverse([0]), lambda: x.reshape([COLUMNS, ROWS]).transpose([1, 0])),
        *(
            lambda: (a / b).astype("i32"),
            lambda: (a * b * 1.7).floor().astype("i32"),
            lambda: (a.exp() > b).select(x, y),
        ),
        lambda: (a.tanh() * 9 - b).astype("i32"),
        lambda: (a.max(1, keepdims=True) >= b).select(x, y),
    ]
    return rng.choice(choices)()


def of_blocks(x):
    return Ranges(KnownValues()).of(x.value, blocks(x.dims, [BLOCK] * x.rank))


@pytest.mark.parametrize("seed", range(40))
def test_a_range_holds_all_elements(seed):
    graph = api.Graph()
    x = random_value(random.Random(seed), graph, graph.argument([ROWS, COLUMNS], "i32"), 4)
    found, given = of_blocks(x), np.random.default_rng(seed).integers(-50, 50, [ROWS, COLUMNS], np.int32)
    elements = api.interpret(graph.finish(x), given)[0].reshape(ROWS // BLOCK, BLOCK, -1, BLOCK)
    assert (found.low <= elements.min((1, 3))).all() and (found.high >= elements.max((1, 3))).all()


@pytest.mark.parametrize(
    "mask",
    [
        lambda i, j: j <= i,
        lambda i, j: abs(i - j) < 5,
        lambda i, j: (i / 8).eq(j / 8),
        lambda i, j: (j <= i) & ((i - j < 6) | (j < 2)),
        lambda i, j: (i.astype("f32") - j.astype("f32")) >= 0,
    ],
)
def test_the_usual_masks_are_told_exactly(mask):
    graph = api.Graph()
    x = mask(*(graph.iota([ROWS, COLUMNS], d) for d in (0, 1)))
    found = of_blocks(x)
    elements = api.interpret(graph.finish(x))[0].reshape(ROWS // BLOCK, BLOCK, -1, BLOCK)
    assert np.array_equal(found.high, elements.max((1, 3)))


@pytest.mark.parametrize(("step", "is_known"), [(1, True), (0.1, False)])
def test_positions_may_be_a_running_count(step, is_known):
    graph = api.Graph()
    steps, zero = graph.constant(step, np.float32).broadcast([2, 5]), graph.constant(0, np.float32)
    add = graph.region([zero.shape] * 2, lambda x, y: x + y)
    found = KnownValues().array(graph.op(xla.ScanOp, [steps, zero], regions=[add], dim=1).value)
    assert found.tolist() == [[1, 2, 3, 4, 5]] if is_known else found is None
