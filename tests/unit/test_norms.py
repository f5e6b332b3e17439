"""Norms and their statistics: values against the interpreter, and simulated cycles."""

import numpy as np
import pytest
from test_kernel_bodies import Kernel
from tpu_opt import api
from tpu_opt.targets.chip import load_chip


def layer_norm(*dims, turned=False):
    kernel = Kernel(dims, dtype="bf16")
    x = kernel.inputs[0].astype("f32")
    x, along = (x.transpose([0, 2, 1]), 1) if turned else (x, x.rank - 1)
    others = [d for d in range(x.rank) if d != along]
    centred = x - (x.sum([along]) / x.dims[along]).broadcast(x.dims, others)
    scale = ((centred * centred).sum([along]) / x.dims[along] + 1e-5).rsqrt()
    kernel.output((centred * scale.broadcast(x.dims, others)).astype("bf16"))
    return kernel, scale


@pytest.mark.parametrize(
    ("dims", "turned", "target"),
    [
        ((3, 136, 96), False, "v6e"),
        ((5, 3, 50, 300), False, "v4"),
        ((40, 3500), False, "v5e"),
        ((2, 200, 96), True, "v5e"),
    ],
)
def test_values(dims, turned, target):
    kernel, scale = layer_norm(*dims, turned=turned)
    kernel.output(scale)
    text = kernel.text()
    arguments = np.random.default_rng(0).normal(3, 2, dims).astype(kernel.shapes[0].dtype), np.int32(0)
    outputs = api.compile(text, target=target).run(*arguments).outputs
    for ours, theirs, tolerance in zip(outputs, api.interpret(text, *arguments), (2**-7, 1e-5), strict=True):
        np.testing.assert_allclose(ours.astype(np.float64), theirs.astype(np.float64), rtol=tolerance, atol=1e-5)


@pytest.mark.parametrize(("width", "target", "most"), [(128, "v5e", 14), (128, "v6e", 10), (768, "v5e", 25)])
def test_the_cross_lane_unit_runs_beside_the_vector_slots(width, target, most):
    """`most` is the cycles for 8 rows, without the copies before and after."""
    chip, stats = load_chip(target), api.compile(layer_norm(4, 1024, width)[0].text(), target=target).estimate()
    copying = stats["hbm_bytes"] / chip.hbm_bytes_per_cycle + chip.cycles(chip.launch_us + 2 * chip.dma_latency_us)
    assert (stats["cycles"] - copying) / 512 < most
    assert stats["spills"] == 0


def test_a_group_norm_reads_its_argument_once():
    graph = api.Graph()
    x = graph.argument([2, 32, 32, 320])
    groups = x.reshape([2, 32, 32, 32, 10])
    centred = groups - groups.sum([1, 2, 4], keepdims=True) / 10240
    module = graph.finish((centred / (centred * centred).sum([1, 2, 4], keepdims=True).sqrt()).reshape(x.dims))
    array = np.random.default_rng(0).standard_normal(x.dims, np.float32)
    outputs, stats = api.compile(module).run(array)
    assert stats["hbm_bytes"] < 1.1 * (stats["argument_bytes"] + stats["result_bytes"])
    np.testing.assert_allclose(outputs[0], api.interpret(module, array)[0], atol=1e-5)
