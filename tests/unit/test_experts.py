"""Ragged dots multiply each row by its own group only, from sizes that are known at run time."""

import numpy as np
import pytest
from indexing_support import assert_equal, graph, integers
from tpu_opt import api
from tpu_opt.dialects import tpu, xla
from tpu_opt.dialects.modules import print_module
from tpu_opt.passes.manager.manager import PassManager
from tpu_opt.passes.registry import PASSES
from tpu_opt.support.shapes import BF16, DTYPES, F32, I4, I8, I32, Shape

SIZES = np.int32([3, 0, 600, 1, 90])
"""An empty group, one of two visits, and odd first rows. Some rows are left over."""


def by_rows(x, weights, sizes, dtype=F32):
    fields = {"lhs_contract": [1], "rhs_contract": [1], "lhs_ragged": 0, "rhs_group": [0]}
    return x.builder.op(xla.RaggedDotOp, [x, weights, sizes], Shape((), dtype), **fields)


def summed(x, y, sizes, dtype=F32):
    return x.builder.op(
        xla.RaggedDotOp, [x, y, sizes], Shape((), dtype), lhs_contract=[0], rhs_contract=[0], lhs_ragged=0
    )


def small(*dims, dtype=BF16):
    return integers(-3, 4, *dims).astype(dtype)


def agrees(function, arrays, **options):
    module = graph(lambda _, *operands: [function(*operands)], arrays)
    run = api.compile(module, **options).run(*arrays)
    np.testing.assert_array_equal(run.outputs[0].astype(F32), api.interpret(module, *arrays)[0].astype(F32))
    assert run.stats["host_ops"] == 0
    return run


def expanded(function, arrays, target="v5e"):
    module = graph(lambda _, *operands: [function(*operands)], arrays)
    expected = api.interpret(module, *arrays)
    tpu.set_target(module, api.Options(target=target).applied_to(tpu.target_of(module)))
    PassManager().run([PASSES["xla-expand"]()], module)
    assert_equal([x + 0 for x in api.interpret(module, *arrays)], [x + 0 for x in expected])
    return module


@pytest.mark.parametrize("options", [{"target": "v5p"}, {"vmem_bytes": 1 << 19}])
def test_each_row_meets_only_its_own_weights(options):
    x, weights = small(720, 300), small(5, 300, 130)
    weights[1], x[700] = np.nan, np.inf
    (result,) = agrees(by_rows, [x, weights, SIZES], **options).outputs
    assert np.isfinite(result).all() and not result[694:].any()


@pytest.mark.parametrize("options", [{"target": "7x"}, {"vmem_bytes": 1 << 19}])
def test_each_group_sums_only_its_own_rows(options):
    x, y = small(720, 140), small(720, 130)
    x[2], y[603], y[694] = np.nan, np.inf, np.nan
    (result,) = agrees(summed, [x, y, SIZES], **options).outputs
    assert np.isfinite(result[[2, 4]]).all() and not result[1].any()


@pytest.mark.parametrize(("depth", "is_dense"), [(4, True), (128, False)])
@pytest.mark.slow
def test_long_arrays_of_narrow_rows(depth, is_dense):
    arrays = [small(4096, depth), small(4, depth, 2), np.array([1000, 0, 37, 3000], np.int32)]
    moved = agrees(by_rows, arrays, vmem_bytes=2 << 20).stats["hbm_bytes"]
    assert (moved < 4096 * 128) == is_dense


def test_sizes_that_are_negative_or_too_large_are_clamped():
    agrees(by_rows, [small(40, 8), small(4, 8, 8), np.int32([5, -9, 2**31 - 1, 2**31 - 1])])


@pytest.mark.parametrize(
    ("dtype", "target"), [(I8, "v5e"), (I8, "7x"), pytest.param(I32, "v5e", marks=pytest.mark.slow)]
)
def test_integers_are_exact(dtype, target):
    x, weights = np.full((20, 1100), -127, dtype), np.full((2, 1100, 8), 127, dtype)
    agrees(lambda *operands: by_rows(*operands, I32), [x, weights, np.int32([3, 9])], target=target)


@pytest.mark.parametrize(("left", "right", "result"), [("i2", "u1", "i4"), ("u4", "i4", "u4"), ("u2", "i2", "i2")])
def test_wide_integers_are_multiplied_as_bytes(left, right, result):
    x, weights = (integers(-(2**31), 2**31 - 1, *dims) for dims in ((20, 30), (3, 30, 8)))
    arrays = [x.astype(left), weights.astype(right), np.int32([3, 0, 9])]
    module = expanded(lambda *operands: by_rows(*operands, np.dtype(result)), arrays)
    assert not any(isinstance(op, xla.DotOp) for op in module.walk())


@pytest.mark.parametrize("product", [by_rows, summed])
def test_more_groups_than_fit_in_smem_take_several_kernels(product):
    other = small(400, 4, 4) if product is by_rows else small(500, 4)
    module = expanded(product, [small(500, 4), other, integers(0, 3, 400)], "v3")
    assert sum(isinstance(op, xla.GroupedDotOp) for op in module.walk()) == 2


@pytest.mark.slow
@pytest.mark.parametrize("product", [by_rows, summed])
def test_rows_of_nibbles_are_unpacked_by_the_visit(product):
    other = small(5, 256, 128, dtype=I4) if product is by_rows else small(696, 128, dtype=I4)
    run = agrees(lambda *operands: product(*operands, I32), [small(696, 256, dtype=I4), other, SIZES])
    assert run.stats["kernels"] == 2


def test_bytes_that_the_program_widens_still_go_to_the_matrix_unit():
    arrays = [small(256, 256, dtype=I8), small(4, 256, 256, dtype=I8), np.int32([3, 0, 200, 9])]
    run = agrees(lambda x, weights, sizes: by_rows(x.astype(I32), weights.astype(I32), sizes, I32), arrays)
    assert run.stats["microseconds"] < 15


def test_long_sums_of_bytes_are_exact_on_a_chip_without_integer_matmuls():
    x, y = np.full((2500, 8), -127, I8), np.full((2500, 8), 127, I8)
    run = agrees(lambda *operands: summed(*operands, I32), [x, y, np.int32([3, 0, 2301])], target="7x")
    assert run.outputs[0][:, 0, 0].tolist() == [-3 * 127**2, 0, -2301 * 127**2] and run.stats["microseconds"] < 25


@pytest.mark.parametrize("dtype", [DTYPES["f8E4M3FN"], DTYPES["f8E8M0FNU"]])
def test_small_floats_sum_only_their_own_rows(dtype):
    x = np.exp2(small(40, 8, dtype=F32)).astype(dtype)
    x[2] = np.nan
    (result,) = agrees(summed, [x, x[::-1].copy(), np.int32([3, 0, 30])], target="7x").outputs
    assert np.isfinite(result[2]).all()


@pytest.mark.parametrize(("product", "slack"), [(by_rows, 2), (summed, 4.2)])
def test_fp8_is_quicker_than_bf16_on_7x(product, slack):
    """The peak rate of bf16 has a slack of 2. A sum also transposes an operand, and in bf16 then has 5."""
    builder, fp8 = api.Graph(), DTYPES["f8E4M3FN"]
    other = (2, 2048, 2048) if product is by_rows else (8192, 2048)
    operands = builder.argument((8192, 2048), fp8), builder.argument(other, fp8), builder.argument([2], I32)
    stats = api.compile(builder.finish(product(*operands, BF16)), target="7x").estimate()
    assert stats["microseconds"] < slack * stats["roofline_microseconds"]


def test_scaled_weights_and_a_gate_share_one_kernel():
    def gated(x, codes, scales, up, sizes):
        gate = by_rows(x, codes.astype(BF16) * scales.broadcast(codes.dims, [0, 2]), sizes)
        return gate.maximum(0) * by_rows(x, up, sizes) + 1

    arrays = [small(50, 16), small(3, 16, 128, dtype=I8), small(3, 128), small(3, 16, 128), np.int32([7, 0, 30])]
    assert agrees(gated, arrays).stats["kernels"] == 2  # the other lists the visits


def test_a_hook_can_keep_the_epilogue_out():
    def alone(fusion):
        return "it stays alone" if any(isinstance(op, xla.GroupedDotOp) for op in fusion.ops[:-1]) else None

    arrays = [small(50, 16), small(3, 16, 128), np.int32([7, 0, 30])]
    api.register_fusion_hook(alone)
    try:
        assert agrees(lambda *operands: by_rows(*operands).maximum(0), arrays).stats["kernels"] == 3
    finally:
        api.unregister_fusion_hook(alone)


def test_work_on_the_rows_before_a_dot_keeps_its_values():
    def layer(x, y, scales, weights, sizes):
        rows = (x + 1) * scales.broadcast(x.dims, [0])
        return summed(rows, y * y, sizes).sum(2).sum(0) + by_rows(rows * rows, weights, sizes).sum(0)

    arrays = [small(50, 128), small(50, 8), small(50), small(3, 128, 128), np.int32([7, 0, 30])]
    agrees(layer, [x.astype(F32).clip(-1, 1).astype(BF16) for x in arrays[:-1]] + arrays[-1:])


@pytest.mark.parametrize("product", [by_rows, summed])
def test_tiled_text_and_an_export_of_optimized_text_keep_the_values(product):
    arrays = [small(50, 16), small(3, 16, 8) if product is by_rows else small(50, 8), np.int32([7, 0, 30])]
    module = graph(lambda _, *operands: [product(*operands)], arrays)
    expected = api.interpret(module, *arrays)
    optimized = print_module(PassManager().advance(module, "optimized", api.Options()))
    tiled = print_module(PassManager().advance(module, "tiled", api.Options()))
    for text in (tiled, api.export(optimized, "stablehlo")):
        assert_equal([x + 0 for x in api.interpret(text, *arrays)], [x + 0 for x in expected])


@pytest.mark.parametrize("product", [by_rows, summed])
def test_the_time_follows_the_rows_that_have_a_group(product):
    other = (16, 1024, 1024) if product is by_rows else (16384, 1024)
    builder = api.Graph()
    operands = builder.argument((16384, 1024), BF16), builder.argument(other, BF16), builder.argument([16], I32)
    executable = api.compile(builder.finish(product(*operands, BF16)))
    assumed, few = executable.estimate(), executable.estimate({2: [0, 2048] + [0] * 14})
    assert assumed["flops"] == 2 * 16384 * 1024**2 and assumed["microseconds"] < 1.6 * assumed["roofline_microseconds"]
    assert [row["basis"] for row in assumed["assumptions"]] == ["even"] and not few["provisional"]
    assert few["flops"] == pytest.approx(assumed["flops"] / 8, rel=0.05)
    assert few["roofline_microseconds"] < few["microseconds"] < assumed["microseconds"] / 2.5
