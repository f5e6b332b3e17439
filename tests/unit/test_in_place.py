"""A large array that is updated in small parts is not copied, however the program guards the updates."""

import numpy as np
import pytest
from memory_programs import donate
from test_properties import assert_same
from tpu_opt import api

ROWS, TRIPS = 2048, 6


def update(cache, row, i):
    return cache.dynamic_update_slice(row + i, [i, 0])


def one_arm(graph, cache, row, i):
    return graph.case(i & 1, lambda: cache, lambda: update(cache, row, i))[0]


def both_arms(graph, cache, row, i):
    return graph.case(i & 1, lambda: update(cache, -row, i), lambda: update(cache, cache.slice_in(0, 1, 2), i))[0]


def nested(graph, cache, row, i):
    return graph.case(i & 2, lambda: one_arm(graph, cache, row, i), lambda: cache)[0]


def loop_in_an_arm(graph, cache, row, i):
    return graph.case(i & 1, lambda: cache, lambda: graph.for_loop(2, [cache], lambda j, x: [update(x, row, i + j)]))[0]


def selected(graph, cache, row, i):
    return (i & 1).eq(0).select(update(cache, row, i), cache)


def selected_by_column(graph, cache, row, i):
    return (row > 9).select(cache, update(cache, row, i))


@pytest.mark.parametrize("step", [one_arm, both_arms, nested, loop_in_an_arm, selected, selected_by_column])
def test_a_guarded_update_moves_only_its_part(step):
    graph = api.Graph()
    cache, row = graph.argument([ROWS, 128], "i32"), graph.argument([1, 128], "i32")
    module = donate(graph.finish(*graph.for_loop(TRIPS, [cache], lambda i, x: [step(graph, x, row, i)])), [0])
    inputs = [np.arange(ROWS * 128, dtype=np.int32).reshape(ROWS, 128), np.arange(128, dtype=np.int32)[None]]
    run = api.compile(module, jobs=1, opt_level=1).run(*inputs)
    assert_same(run.outputs, api.interpret(module, *inputs))
    assert run.stats["hbm_bytes"] < inputs[0].nbytes / 4 and run.stats["temp_bytes"] < inputs[0].nbytes / 4


def test_an_estimate_takes_values_for_a_branch_that_does_no_work():
    graph = api.Graph()
    x, arm = graph.argument([8]), graph.argument([], "i32")
    y = x + x
    executable = api.compile(graph.finish(*graph.case(arm, lambda: y, lambda: y)), jobs=1, opt_level=1)
    assert executable.estimate({"arg1": 1})["kernels"] == 1
