import ml_dtypes
import numpy as np
import pytest
from indexing_support import assert_equal, check, graph, integers, random
from tpu_opt import api
from tpu_opt.dialects import xla


def prefixes(g, inputs, inits, combine):
    n, region = inputs[0].dims[0], g.region([init.shape for init in inits] * 2, combine)
    plain = {"strides": [1], "base_dilation": [1], "window_dilation": [1]}
    return g.ops(xla.ReduceWindowOp, inputs + inits, regions=[region], window=[n], low=[n - 1], high=[0], **plain)


@pytest.mark.parametrize("length", [0, 1, 2, 4, 5, 17, 150])
def test_forward_and_reverse_along_each_dimension(length):
    x = integers(-9, 9, 3, length)
    expected = [x.cumsum(1), np.maximum.accumulate(x[:, ::-1], 1)[:, ::-1], x.cumprod(0)]

    def program(_, x):
        return [x.cumulative(xla.AddOp, 1), x.cumulative(xla.MaximumOp, 1, True), x.cumulative(xla.MultiplyOp, 0)]

    check(program, [x], expected, simulate=length == 150)


def test_narrow_floats_round_once():
    x = np.ones(600, ml_dtypes.bfloat16)
    expected = np.arange(1, 601).astype(x.dtype).astype(np.float32)
    check(lambda _, x: [x.cumulative(xla.AddOp, 0)], [x], [expected])


def test_a_function_of_two_inputs_that_does_not_commute():
    gains, steps = random(23), random(23, seed=1)
    states = [0]
    for gain, step in zip(gains, steps):
        states.append(states[-1] * gain + step)

    def program(g, *inputs):
        inits = [g.constant(np.float32(value)) for value in (1, 0)]
        return prefixes(g, [*inputs], inits, lambda a, b, c, d: [a * c, b * c + d])

    check(program, [gains, steps], [gains.cumprod(), states[1:]], 1e-5)


def test_an_initial_value_that_is_no_identity_counts_once_for_each_pad():
    x = integers(0, 9, 6)
    expected = x.cumsum() + 100 * np.arange(6, 0, -1)
    check(lambda g, x: prefixes(g, [x], [g.constant(np.int32(100))], api.Tensor.__add__), [x], [expected])


def test_the_maximum_of_a_type_without_infinity():
    x = np.array([-3, -2], ml_dtypes.float8_e4m3fn)
    check(lambda _, x: [x.max(0), x.cumulative(xla.MaximumOp, 0)], [x], [-2.0, [-3.0, -2.0]], simulate=False)


@pytest.mark.parametrize(("dims", "dim"), [((203, 130), 0), ((9, 20, 140), 1), ((3, 20_011), 1), ((5_003, 3), 0)])
def test_kernels_scan_along_any_dimension_in_little_vmem(dims, dim):
    x = integers(-9, 9, *dims).astype(np.float32)
    x.flat[[777, 5000]] = np.inf, np.nan
    module = graph(lambda _, x: [x.cumulative(xla.AddOp, dim, True), x.cumulative(xla.MaximumOp, dim)], [x])
    with api.collect_remarks() as remarks:
        run = api.compile(module, vmem_bytes=1 << 20, opt_level=1).run(x)
    assert_equal(run.outputs, [np.flip(np.flip(x, dim).cumsum(dim), dim), np.maximum.accumulate(x, dim)])
    assert sum("uses a scan" in each.message or "uses scans" in each.message for each in remarks) == 2


@pytest.mark.parametrize("reverse", [False, True])
def test_blocks_keep_the_order_of_a_function_that_does_not_commute(reverse):
    x = integers(1, 99, 3000) * (random(3000) > 2)
    places = np.maximum.accumulate(np.arange(3000) * (x != 0))
    expected = x[places]

    def program(g, x):
        zero = g.constant(np.int32(0))
        latest = g.region([zero.shape] * 2, lambda *pair: pair[not reverse].eq(0).select(*pair[:: 1 - 2 * reverse]))
        return g.ops(
            xla.ReduceWindowOp, [x, zero], regions=[latest], **x.cumulative(xla.AddOp, 0, reverse).value.op.fields
        )

    way = -1 if reverse else 1
    run = api.compile(graph(program, [x]), vmem_bytes=1 << 19, opt_level=1).run(x[::way])
    assert_equal(run.outputs, [expected[::way]])


def test_flags_are_counted_on_the_matrix_unit():
    flags = random(300, 16) > 0
    module = graph(lambda _, x: [x.astype("i32").cumulative(xla.AddOp, 1, True)], [flags.T])
    with api.collect_remarks() as remarks:
        run = api.compile(module, opt_level=1).run(flags.T)
    assert_equal(run.outputs, [flags[::-1].cumsum(0)[::-1].T])
    assert any("uses a triangular matmul" in each.message for each in remarks)


@pytest.mark.parametrize("dim", [0, 1])
def test_a_long_sum_takes_about_as_long_as_its_traffic(dim):
    module = graph(lambda _, x: [x.cumulative(xla.AddOp, dim)], [np.broadcast_to(np.float32(0), (2048, 2048))])
    stats = api.compile(module, jobs=1).estimate()
    assert stats["microseconds"] < 1.6 * stats["roofline_microseconds"]
