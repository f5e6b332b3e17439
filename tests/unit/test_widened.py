"""f32 that is widened to f64 stays on the device wherever that gives the same values."""

import operator

import numpy as np
import pytest
from test_properties import assert_same
from tpu_opt import api
from tpu_opt.dialects import xla
from tpu_opt.dialects.modules import entry_function
from tpu_opt.passes.legalize.types.widened import keep_narrow

THRESHOLDS = [0.1, -0.1, 0.5, 1e300, -1e300, 1e-300, -1e-300, -np.inf, np.nan]
TENTH, LARGEST = np.float32(0.1), np.finfo(np.float32).max
SIZES = [0, 1e-45, np.nextafter(TENTH, 0), TENTH, np.nextafter(TENTH, 1), 0.5, 1 / 3, LARGEST, np.inf, np.nan]
VALUES = np.array([SIZES, np.negative(SIZES)], np.float32)


def host_ops(function):
    graph = api.Graph()
    module = graph.finish(*function(graph.argument(VALUES.shape).astype("f64")))
    run = api.compile(module, jobs=1, opt_level=1).run(VALUES)
    assert_same(run.outputs, api.interpret(module, VALUES))
    return run.stats["host_ops"]


def test_comparisons_with_any_number():
    comparisons = [operator.lt, operator.le, operator.gt, operator.ge, api.Tensor.eq, api.Tensor.ne]

    def bits(pairs):
        flags = (compare(*pair) for pair in pairs for compare in comparisons)
        return sum(flag.astype("i32") << place for place, flag in enumerate(flags))

    assert host_ops(lambda x: [bits([(x, x.like(c)), (x.like(c), x)]) for c in THRESHOLDS]) == 0


def test_a_tiny_threshold_needs_no_subnormal():
    graph = api.Graph()
    x = graph.argument([4]).astype("f64")
    module = graph.finish(x > 1e-300, x < -1e-300)
    keep_narrow(entry_function(module))
    constants = [op.literal.elements for op in module.walk() if isinstance(op, xla.ConstantOp)]
    assert constants and not np.any(np.concatenate(constants))


def test_values_that_are_picked_or_rounded_once():
    def narrowed(x):
        other = x.reverse([1])
        picked = (x > other).select(abs(x), 0.1).maximum(-other).pad(1e300, [1, 0], [0, 0]).max(0)
        return [y.astype("f32") for y in (picked, x * other, x - other)] + [x.floor().astype("i32"), x.astype("bf16")]

    assert host_ops(narrowed) == 0


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * x + x).astype("f32"),
        lambda x: (x * 0.1).astype("f32"),
        lambda x: x * x > x,
        lambda x: x.maximum(0.1) > x,
        lambda x: x.maximum(0.1).astype("f16"),
    ],
)
def test_work_that_needs_the_extra_bits_stays_on_the_host(function):
    assert host_ops(lambda x: [function(x)]) > 0
