"""Both cores of a chip take part in a reduction that has too few results to share."""

import numpy as np
import pytest
from tpu_opt import api
from tpu_opt.examples.layers import build

CASES = {
    "columns": (lambda y: y.sum(0), (16384, 128), "f32"),
    "everything, with an epilogue": (lambda y: y.max([0, 1]).tanh(), (4096, 512), "f32"),
    "a vector": (lambda y: y.sum(0), (1 << 21,), "f32"),
    "narrow columns": (lambda y: y.sum([0, 1]), (33, 1024, 128), "bf16"),
    "columns beside rows": (lambda y: [y.sum([0, 1]), y.sum(2)], (256, 128, 128), "f32"),
    "columns beside a whole result": (lambda y: [y.sum(0), y], (16384, 128), "f32"),
    "a kept dimension in front": (lambda y: y.sum(1), (1, 16384, 128), "f32"),
}


def laborious(x):
    for _ in range(6):
        x = x.tanh().exp()
    return x


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_two_cores_are_much_quicker_than_one(name):
    function, dims, element = CASES[name]
    text = str(build((lambda x: function(laborious(x)), [dims]), element))
    x = np.random.default_rng(0).uniform(-2, 2, dims).astype(np.float32)
    run = api.compile(text, target="v5p").run(x)
    for got, expected in zip(run.outputs, api.interpret(text, x), strict=True):
        np.testing.assert_allclose(np.float32(got), np.float32(expected), rtol=1e-2 if element == "bf16" else 1e-4)
    assert run.stats["cycles"] < 0.75 * api.compile(text, target="v5p", num_cores=1).estimate()["cycles"]
