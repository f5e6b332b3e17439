"""`emulate="xla"` makes XLA's kinds of kernel, and gives the same values as any other mode."""

import numpy as np
import pytest
from tpu_opt import api
from tpu_opt.dialects import xla
from tpu_opt.dialects.nesting import ops_in
from tpu_opt.examples.layers import build, softmax
from tpu_opt.frontend.reader import read_text
from tpu_opt.passes.manager.manager import PassManager


def gated(x, w):
    y = x @ w
    return y.slice([0, 0], [256, 128]) * y.slice([0, 128], [256, 256]).tanh()


def swapped(x):
    return x.builder.concatenate([-x.slice_in(1, 64, 128), x.slice_in(1, 0, 64)], 1) * x


KERNELS = {
    "a matmul with its epilogue": (lambda x, w: (x @ w).tanh(), [(256, 128), (128, 256)], 1),
    "elementwise work on a narrow array": (lambda x: x + x, [(300, 3)], 1),
    "a softmax": (softmax, [(256, 512)], 3),
    "a norm": (lambda x: x * ((x * x).sum(1) + 1).rsqrt().broadcast(x.dims, [0]), [(256, 512)], 3),
    "attention": (lambda q, k, v: softmax(q @ k) @ v, [(2, 256, 128), (2, 128, 256), (2, 256, 128)], 3),
    "slices of a matmul": (gated, [(256, 128), (128, 256)], 2),
    "a reshape that moves bytes": (lambda x: x.tanh().reshape([512, 128]).exp(), [(256, 256)], 3),
    "a matmul that has to lay its result out": (lambda x, w: x.dot(w, ([1], [0])), [(256, 128), (128, 2, 128)], 2),
    "a matmul whose further dimension is outermost": (
        lambda x, w: x.dot(w, ([2], [0])),
        [(2, 256, 128), (128, 128)],
        1,
    ),
    "the halves of a row, swapped": (swapped, [(256, 128)], 2),
}


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.slow
def test_kernels_are_those_of_xla(name):
    function, sizes, kernels = KERNELS[name]
    text, rng = str(build((function, sizes), "f32")), np.random.default_rng(0)
    arrays = [rng.uniform(-0.5, 0.5, dims).astype(np.float32) for dims in sizes]
    run = api.compile(text, emulate="xla", matmul_precision="highest").run(*arrays)
    assert (run.stats["kernels"], run.stats["emulate"]) == (kernels, "xla")
    np.testing.assert_allclose(run.outputs[0], api.interpret(text, *arrays)[0], atol=1e-4)


@pytest.mark.parametrize(("name", "dtype"), [("f32", np.float32), ("f16", np.float16)])
def test_a_narrow_argument_has_its_default_layout_whatever_the_program_does(name, dtype):
    text, x = str(build((lambda x: x * x, [(1024, 4)]), name)), (np.arange(4096) % 43).astype(dtype).reshape(1024, 4)
    run = api.compile(text, emulate="xla").run(x)
    assert run.stats["argument_bytes"] == run.stats["result_bytes"] == x.nbytes
    np.testing.assert_array_equal(run.outputs[0], x * x)


@pytest.mark.parametrize("function", [lambda x: [x], lambda x: [x, x * x]])
def test_a_narrow_argument_may_be_returned_as_it_is(function):
    text, x = str(build((function, [(1024, 4)]), "f32")), np.arange(4096, dtype=np.float32).reshape(1024, 4)
    run = api.compile(text, emulate="xla").run(x)
    assert run.stats["result_bytes"] == x.nbytes * len(run.outputs)
    np.testing.assert_array_equal(run.outputs, function(x))


def fusions(text, **options):
    module = PassManager().advance(read_text(text, "in.mlir"), "optimized", api.Options(emulate="xla", **options))
    return ops_in(module, xla.FusionOp)


@pytest.mark.parametrize(("rows", "mebibytes"), [(4096, 16 + 64), (16384, 16)])
def test_a_matmul_has_the_room_of_an_operand_that_fits_beside_the_scoped_limit(rows, mebibytes):
    (fusion,) = fusions(str(build((lambda x, w: x @ w, [(rows, 8192), (8192, 8192)]), "bf16")))
    assert fusion.vmem_bytes == mebibytes << 20


def test_a_ragged_dot_takes_short_tiles_of_rows():
    text = """ENTRY main { x = bf16[4096,128] parameter(0)\n w = bf16[2,128,128] parameter(1)\n n = s32[2] parameter(2)
      ROOT y = bf16[4096,128] ragged-dot(x, w, n), lhs_contracting_dims={1}, rhs_contracting_dims={1},
        lhs_ragged_dims={0}, rhs_group_dims={0} }"""
    assert [op.rows for fusion in fusions(text) for op in ops_in(fusion, xla.GroupedDotOp)] == [256]


def test_one_op_that_cannot_keep_within_the_scoped_limit_takes_more():
    x, module = np.ones(16384, np.float32), build((lambda x: x.cumulative(xla.AddOp, 0, False), [(16384,)]), "f32")
    (totals,) = api.compile(module, emulate="xla").run(x).outputs
    np.testing.assert_array_equal(totals, np.cumsum(x))


def temp_bytes(function, sizes, **options):
    """The cores of v5p keep no temporaries on the chip."""
    return api.compile(str(build((function, sizes), "f32")), target="v5p", **options).estimate()["temp_bytes"]


def stored(x):
    return x.builder.op(xla.OptimizationBarrierOp, [x])


@pytest.mark.parametrize(("combine", "arrays"), [(lambda a, b: a + b, 0), (lambda a, b: a * b, 1)])
def test_a_matmul_overwrites_only_what_it_adds_to(combine, arrays):
    size = temp_bytes(lambda x, w: combine(x @ w, stored(x.tanh())), [(256, 128), (128, 128)], emulate="xla")
    assert size == arrays * 256 * 128 * 4


def test_the_place_of_a_result_holds_one_temporary_at_a_time():
    def function(x):
        total = (stored(x.tanh()) * stored(x.exp())).sum(0)
        return stored(total).broadcast([4, 64, 128], [2])

    assert temp_bytes(function, [(64, 128)]) < 64 * 128 * 4 <= temp_bytes(function, [(64, 128)], emulate="xla")


@pytest.mark.parametrize(
    ("function", "is_kept"), [(lambda x: x - x.max(0, keepdims=True), True), (lambda x: -x, False)]
)
def test_an_argument_that_several_kernels_read_is_fetched_once(function, is_kept):
    text, x = str(build((function, [(2048, 128)]), "f32")), np.arange(1 << 18, dtype=np.float32).reshape(2048, 128)
    run = api.compile(text, emulate="xla").run(x)
    assert ("vmem" in run.stats["memory"]) == is_kept and run.stats["hbm_bytes"] < 2.1 * x.nbytes
    np.testing.assert_array_equal(run.outputs, api.interpret(text, x))
