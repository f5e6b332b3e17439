"""The matrix units' pipeline and what rides along with it: values against the interpreter, and simulated cycles."""

import numpy as np
import pytest
from test_kernel_bodies import Kernel
from tpu_opt import api
from tpu_opt.dialects import xla
from tpu_opt.examples.transformer_block import gelu
from tpu_opt.support.shapes import I32
from tpu_opt.targets.chip import load_chip


def product(m, k, n, epilogue=None, contract=((1,), (0,)), dtype="bf16"):
    kernel = Kernel((m, k) if contract[0] == (1,) else (k, m), (k, n) if contract[1] == (0,) else (n, k), dtype=dtype)
    x, w = kernel.inputs
    y = x.dot(w, contract, dtype="i32" if dtype == "i8" else "f32")
    kernel.output(epilogue(y) if epilogue else y)
    return kernel


def long_epilogue(y):
    return ((y * 3 + 1) * 2 - y).maximum(y).minimum(2 * y) * 5 + y * 7 - 3


def attention(queries, keys, size, heads=(), causal=False):
    kernel, last = Kernel(*((*heads, n, size) for n in (queries, keys, keys)), dtype="bf16"), len(heads) + 1
    (q, k, v), b, batch = kernel.inputs, kernel.b, (range(len(heads)),) * 2
    scores = q.dot(k, ((last,), (last,)), batch, dtype="f32") * (1 / 256)
    if causal:
        rows, columns = (b.op(xla.IotaOp, [], scores.shape.with_dtype(I32), dim=d) for d in (last - 1, last))
        scores = b.op(xla.SelectOp, [rows >= columns, scores, b.constant(np.float32(-1e30)).broadcast(scores.dims, [])])
    weights = (scores - scores.max([last]).broadcast(scores.dims, range(last))).exp()
    mixed = weights.astype("bf16").dot(v, ((last,), (last - 1,)), batch, dtype="f32")
    kernel.output(mixed * b.op(xla.ReciprocalOp, [weights.sum([last])]).broadcast(mixed.dims, range(last)))
    return kernel


def convolution(batch, side, channels, features):
    kernel = Kernel((batch, side + 2, side + 2, channels), (3, 3, channels, features), dtype="bf16")
    window = {"strides": [1, 1], "low": [0, 0], "high": [0, 0], "lhs_dilation": [1, 1], "rhs_dilation": [1, 1]}
    kernel.output(kernel.b.op(xla.ConvolutionOp, kernel.inputs, **window))
    return kernel


def accumulation(m, k, n):
    """In place, so no row may be done twice."""
    kernel = Kernel((m, k), (k, n), (m, n))
    x, w, start = kernel.inputs
    total = kernel.output(start)
    kernel.write(kernel.read(total) * 2 + x @ w, total)
    return kernel


def gated(m, k, n):
    kernel = Kernel((m, k), (k, n), (k, n), dtype="bf16")
    x, gate, up = kernel.inputs
    kernel.output(x.dot(gate, ((1,), (0,)), dtype="f32").maximum(0) * x.dot(up, ((1,), (0,)), dtype="f32"))
    return kernel


def two_layers(m, k, n):
    kernel = Kernel((m, k), (k, n), (n, k), dtype="bf16")
    x, first, second = kernel.inputs
    hidden = x.dot(first, ((1,), (0,)), dtype="f32").maximum(0).minimum(7).astype("bf16")
    kernel.output(hidden.dot(second, ((1,), (0,)), dtype="f32"))
    return kernel


def two_writes_and_a_sum(m, k, n):
    kernel = Kernel((m, k), (k, n))
    y = kernel.inputs[0] @ kernel.inputs[1]
    kernel.output((y + 1).sum([1]))
    kernel.output(y.astype("bf16"))
    kernel.output(y.maximum(0))
    return kernel


def write_and_then_a_maximum(m, k, n):
    kernel = product(m, k, n)
    (y,) = kernel.b.wrap([op.result for op in kernel.block.ops if isinstance(op, xla.DotOp)])
    kernel.output((y * 2).max([1]))
    return kernel


def write_and_column_sums(batch, m, k, n):
    """The last rows are computed twice, and count once."""
    kernel = Kernel((batch, m, k), (k, n))
    y = kernel.inputs[0].dot(kernel.inputs[1], ((2,), (0,)))
    kernel.output(y)
    kernel.output((y + 1).sum([0, 1]))
    kernel.output(y.max([1]))
    kernel.output(y.max([0, 1]).sum([0]).broadcast([1]))
    return kernel


def transposed_result(batch, m, k, n):
    """The epilogues and the sums see the products through transposes. The scale is one number for each row."""
    kernel = Kernel((m, k), (batch, k, n), (m, 1), (k, m), dtype="bf16")
    x, w, scale, second = kernel.inputs
    y = x.dot(w, ((1,), (1,)), dtype="f32").transpose([1, 0, 2])
    y = (y * scale.astype("f32").broadcast(y.dims)).maximum(0).minimum(7)
    kernel.output(y.sum([2]))
    z = second.dot(y.astype("bf16"), ((1,), (1,)), dtype="f32").transpose([1, 0, 2]) + 1
    kernel.output(z)
    kernel.output(z.max([0, 1]))
    return kernel


def keys_along_the_rows(keys, queries, size):
    """The maximum rides on the first dot's drain, and the sum on the pushes of the second one's weights."""
    kernel = Kernel((2, keys, size), (2, queries, size), (2, keys, size), dtype="bf16")
    k, q, v = kernel.inputs
    scores = k.dot(q, ((2,), (2,)), ((0,), (0,)), dtype="f32")
    weights = ((scores - scores.max([1], keepdims=True)) * 2 + 700).maximum(0).minimum(7)
    kernel.output(
        v.dot(weights.astype("bf16"), ((1,), (1,)), ((0,), (0,)), dtype="f32") + weights.sum([1], keepdims=True)
    )
    return kernel


def heads_side_by_side(rows, heads, size):
    """The first dot masks its operands, and the second rotates one."""
    kernel = Kernel(*[(rows, heads * size)] * 3, dtype="bf16")
    q, k, v = (x.reshape((rows, heads, size)) for x in kernel.inputs)
    scores = q.dot(k, ((2,), (2,)), ((1,), (1,)), dtype="f32").maximum(0).minimum(7).astype("bf16")
    kernel.output(scores.dot(v, ((2,), (0,)), ((0,), (1,)), dtype="f32"))
    return kernel


def check(kernel, target, tolerance=0.0):
    text, random = kernel.text(), np.random.default_rng(0)
    arguments = [*(random.integers(-9, 9, shape.dims).astype(shape.dtype) for shape in kernel.shapes), np.int32(0)]
    outputs = api.compile(text, target=target, opt_level=1).run(*arguments).outputs
    for ours, theirs in zip(outputs, api.interpret(text, *arguments), strict=True):
        np.testing.assert_allclose(ours.astype(np.float64), theirs.astype(np.float64), rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("build", "arguments", "target"),
    [
        (product, (197, 600, 600), "v5e"),
        (product, (530, 70, 130), "v3"),
        (write_and_column_sums, (2, 530, 70, 130), "v5e"),
        (keys_along_the_rows, (300, 130, 40), "v5e"),
        (keys_along_the_rows, (197, 300, 40), "v6e"),
        (product, (300, 300, 130, None, ((1,), (1,))), "v2"),
        (product, (520, 1100, 130, None, ((0,), (0,))), "v6e"),
        (product, (3, 700, 1024), "v5e"),
        (product, (150, 300, 140, None, ((1,), (0,)), "i8"), "v5e"),
        (product, (33, 600, 20, None, ((0,), (1,)), "i8"), "v6e"),
        (product, (300, 270, 600, None, ((0,), (0,))), "v4"),
        (product, (500, 400, 5, None, ((0,), (0,))), "v5e"),
        (product, (300, 400, 1000, long_epilogue), "v4"),
        (product, (520, 640, 600, long_epilogue), "v5e"),
        (product, (700, 1300, 300, long_epilogue), "v6e"),
        (product, (700, 1300, 300, long_epilogue), "7x"),
        (write_and_column_sums, (2, 530, 600, 130), "7x"),
        (keys_along_the_rows, (300, 300, 40), "7x"),
        (write_and_column_sums, (2, 330, 900, 130), "v3"),
        (transposed_result, (3, 150, 40, 260), "v5e"),
        (convolution, (5, 7, 130, 20), "v2"),
        (accumulation, (300, 400, 130), "v2"),
        (heads_side_by_side, (20, 5, 32), "v3"),
        (heads_side_by_side, (140, 3, 64), "v2"),
        (write_and_then_a_maximum, (270, 20, 300), "v3"),
        (gated, (140, 140, 140), "v2"),
        (two_layers, (140, 130, 260), "v3"),
        (two_writes_and_a_sum, (270, 20, 300), "v2"),
    ],
)
@pytest.mark.slow
def test_awkward_shapes(build, arguments, target):
    check(build(*arguments), target)


@pytest.mark.parametrize(
    ("arguments", "target"),
    [((197, 197, 64, (2,)), "v3"), ((270, 600, 16, (), True), "v2"), ((20, 1100, 16), "v6e")],
)
@pytest.mark.slow
def test_attention(arguments, target):
    check(attention(*arguments), target, tolerance=0.02)


def busy_share(kernel, products, target="v5e"):
    """The share of the time, apart from the copies before and after, in which the matrix units work."""
    chip, stats = load_chip(target), api.compile(kernel.text(), target=target, num_cores=1).estimate()
    copying = stats["hbm_bytes"] / chip.hbm_bytes_per_cycle + chip.cycles(chip.launch_us + 3 * chip.dma_latency_us)
    return products / (chip.mxus * chip.mxu_side**2 * chip.mxu_rows_per_cycle) / (stats["cycles"] - copying)


@pytest.mark.parametrize(("depth", "target", "least"), [(1024, "v5e", 0.92), (896, "v5e", 0.92), (4096, "v6e", 0.9)])
@pytest.mark.slow
def test_the_epilogue_runs_beside_the_matmuls(depth, target, least):
    assert busy_share(product(1024, depth, 1024, lambda y: gelu(y).astype("bf16")), 1024**2 * depth, target) > least


def costly(x):
    """It is long enough to be stored for two users, and gives small integers, whose sums are exact."""
    return long_epilogue(x.astype("f32")).clamp(-99, 99)


@pytest.mark.parametrize("batch", [7, 8])
def test_a_sum_of_the_weights_counts_each_batch_once(batch):
    kernel = Kernel((16, 48), (batch, 48, 128), dtype="bf16")
    w, x = kernel.inputs[0], costly(kernel.inputs[1])
    kernel.output(w.dot(x.astype("bf16"), ((1,), (1,)), dtype="f32").transpose([1, 0, 2]) + x.sum([1], keepdims=True))
    check(kernel, "v5e")


@pytest.mark.parametrize("stride", [1, 2])
def test_a_sum_of_the_pixels_has_those_that_a_stride_skips(stride):
    kernel = Kernel((1, 3, 15, 128), (1, 1, 128, 128), dtype="bf16")
    x, w = costly(kernel.inputs[0]), kernel.inputs[1]
    window = {"strides": [stride] * 2, "low": [0, 0], "high": [0, 0], "lhs_dilation": [1, 1], "rhs_dilation": [1, 1]}
    kernel.output(kernel.b.op(xla.ConvolutionOp, [x.astype("bf16"), w], **window))
    kernel.output(x.sum([3]))
    check(kernel, "v5e")


@pytest.mark.parametrize(("target", "on_bytes"), [("v5e", True), ("v4", False)])
def test_the_extremes_of_bytes_sum_exactly(target, on_bytes):
    graph = api.Graph()
    x, w = graph.argument((2, 1100), "i8"), graph.argument((1100, 2), "i8")
    executable = api.compile(graph.finish(x.dot(w, ((1,), (0,)), dtype="i32")), target=target, opt_level=1)
    rows = np.array([[-128], [127]], np.int8).repeat(1100, 1)
    np.testing.assert_array_equal(executable.run(rows, rows.T).outputs[0], rows.astype(np.int32) @ rows.T)
    assert ("mlatch.i8" in executable.assembly()) == on_bytes


@pytest.mark.parametrize(
    ("dims", "contract", "target"), [((5,), ((), ()), "v5e"), ((40, 40, 40), ((0, 1, 2), (0, 1, 2)), "v4")]
)
def test_bytes_that_no_matrix_unit_takes_are_multiplied_on_the_vector_unit(dims, contract, target):
    graph = api.Graph()
    x, y = graph.argument(dims, "u8"), graph.argument(dims, "i8")
    module = graph.finish(x.dot(y, contract, dtype="i32"))
    arrays = [np.random.default_rng(0).integers(0, 256, dims).astype(each.dtype) for each in (x, y)]
    run = api.compile(module, target=target).run(*arrays)
    np.testing.assert_array_equal(run.outputs[0], np.tensordot(*(a.astype(np.int32) for a in arrays), contract))


def test_bytes_go_at_twice_the_rate():
    assert busy_share(product(1024, 2048, 1024, dtype="i8"), 2 * 1024**3) > 1.8


def test_attention_keeps_the_units_busy():
    """The exponentials alone would take half as long as the two products."""
    assert busy_share(attention(1024, 2048, 128), 2 * 1024 * 2048 * 128) > 0.65


def test_ragged_rows_fill_their_tiles():
    assert busy_share(product(197, 2048, 1024), 197 * 2048 * 1024) > 0.8
