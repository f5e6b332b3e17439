"""Users' matmuls: their peeled steps, how neighbours overlap, and unrolled loops that are rolled up."""

import numpy as np
import pytest
from random_kernels import Authored, shape
from tpu_opt import api
from tpu_opt.dialects import tpu
from tpu_opt.dialects.modules import new_context
from tpu_opt.dialects.nesting import ops_in
from tpu_opt.passes.tiling.authored.prepare import PrepareKernels
from tpu_opt.support.shapes import F32

pytestmark = pytest.mark.usefixtures("with_checkers")


def exact_run(k, target, **fields):
    """Runs the kernel on small integers beside the interpreter, and gives the executable."""
    rng, text = np.random.default_rng(0), k.text(**fields)
    arguments = [rng.integers(-2, 3, each.dims).astype(each.dtype) for each in k.inputs]
    executable = api.compile(text, target=target)
    for ours, theirs in zip(executable.run(*arguments).outputs, api.interpret(text, *arguments), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    return executable


def accumulated(rows, depth, columns):
    k = Authored([shape([rows, depth], "bf16"), shape([depth, columns], "bf16")], [shape([rows, columns])])
    k.write(k.full(1, shape([rows, columns])), total := k.whole(2))
    k.write(k.read(total) + k.read(k.whole(0)).dot(k.read(k.whole(1)), ([1], [0]), dtype=F32), total)
    return k


@pytest.mark.slow
def test_partial_sums_take_no_vmem_if_the_kernel_only_adds_them_up():
    blocks = 2 * (64 * 1024 + 1024 * 512 + 2 * 64 * 512)
    code = exact_run(accumulated(64, 1024, 512), "v5e", vmem_limit=blocks).assembly()
    assert code.count("mlatch") <= 5 * 4


@pytest.mark.slow
def test_partial_sums_stay_apart_if_another_store_needs_the_old_content():
    k = Authored([shape([256, 768], "bf16"), shape([768, 512], "bf16")], [shape([256, 512])] * 2)
    k.write(k.full(1, shape([256, 512])), total := k.whole(2))
    old = k.read(total)
    k.effect(tpu.SeedOp, k.index(0))  # reads on either side of an effect are not merged
    k.write(new := k.read(total) + k.read(k.whole(0)).dot(k.read(k.whole(1)), ([1], [0]), dtype=F32), total)
    k.write(new - old, k.whole(3))
    exact_run(k, "v6e")


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(("dtype", "sums"), [("bf16", "f32"), ("i8", "i32")])
def test_a_packed_column_is_spread_over_the_lanes_of_an_operand(side, dtype, sums):
    k = Authored([shape([128, 1 if n == side else 128], dtype) for n in range(2)], [shape([128, 128], sums)])
    x, y = (k.read(k.whole(n)).broadcast([128, 128], [0, 1]) for n in range(2))
    k.write(x.dot(y, ([1], [0]), dtype=k.outputs[0].dtype), k.whole(2))
    exact_run(k, "v5e")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["v4", "v5e", "v6e", "7x"])
@pytest.mark.parametrize("sizes", [(1288, 128, 200), (520, 300, 640), (24, 768, 1024)])
def test_peeled_products(target, sizes):
    exact_run(accumulated(*sizes), target)


def chained(rows, starts):
    """Each trip passes the rows through a block of the weights and back, and adds the result to the output."""
    k = Authored([shape([rows, 128], "bf16"), shape([1024, 128], "bf16")], [shape([rows, 128])])
    x, weights, total = k.read(k.whole(0)), k.whole(1), k.whole(2)
    k.write(x.astype("f32"), total)
    for start in starts:
        block = k.read(k.part(weights, [start, 0], [256, 128]))
        hidden = x.dot(block, ([1], [1]), dtype=F32).maximum(0).minimum(4).astype("bf16")
        k.write(k.read(total) * 2 + hidden.dot(block, ([1], [0]), dtype=F32), total)
    return k


def prepared(k, kind):
    """Prepares a kernel whose text has been taken, and lists its ops of one kind."""
    PrepareKernels().apply(new_context(), module := k.block.get_toplevel_object())
    return ops_in(module, kind)


@pytest.mark.parametrize(("starts", "rolls"), [((768, 512, 256), True), ((0, 256, 768), False), ((0, 256), False)])
@pytest.mark.slow
def test_trips_are_rolled_up_if_their_indices_grow_evenly(starts, rolls):
    exact_run(k := chained(16, starts), "v5e")
    assert bool(prepared(k, tpu.LoopOp)) == rolls


@pytest.mark.parametrize(("ahead", "rolls"), [(0, True), (1, False)])
@pytest.mark.slow
def test_reads_stay_between_the_same_stores(ahead, rolls):
    k = Authored([shape([144, 128])], [shape([144, 128])])
    k.write(k.read(k.whole(0)), ref := k.whole(1))
    read = [k.read(k.part(ref, [0, 0], [8, 128]))] * ahead
    for trip in range(16):
        read.append(k.read(k.part(ref, [8 * (trip + ahead), 0], [8, 128])))
        k.write(read[trip] + 1, k.part(ref, [8 * trip + 8, 0], [8, 128]))
    exact_run(k, "v5e")
    assert bool(prepared(k, tpu.LoopOp)) == rolls


@pytest.mark.parametrize("is_needed_later", [False, True])
@pytest.mark.slow
def test_trips_stay_unrolled_if_a_scalar_of_one_is_needed_later(is_needed_later):
    k, maxima = Authored([shape([8, 128])], [shape([8, 128])] * 2), []
    k.write(first := k.read(k.whole(0)), ref := k.whole(1))
    for _ in range(16):
        maxima.append((x := k.read(ref)).max([0, 1]))
        k.write(x + maxima[-1].broadcast([8, 128], []), ref)
    k.write((maxima[3] * 2).broadcast([8, 128], []) if is_needed_later else first, k.whole(2))
    exact_run(k, "v5e")
    assert bool(prepared(k, tpu.LoopOp)) != is_needed_later


@pytest.mark.slow
@pytest.mark.parametrize(("target", "most_cycles"), [("v5p", 8400), ("v6e", 7400), ("7x", 9000)])
def test_each_product_starts_while_the_one_before_drains(target, most_cycles):
    executable = exact_run(chained(1024, (0, 256, 512, 768)), target)
    assert executable.estimate()["cycles"] < most_cycles and ".entry" in executable.assembly()


@pytest.mark.parametrize("is_read_twice", [False, True])
def test_a_store_that_only_prepares_an_update_is_dropped(is_read_twice):
    k = Authored([shape([16, 128]), shape([128, 128])], [shape([16, 128])] * 2)
    x, total = k.read(k.whole(0)), k.whole(2)
    k.write(x * 3, total)
    k.write((scaled := k.read(total)) + x.dot(k.read(k.whole(1)), ([1], [0])), total)
    k.write(scaled if is_read_twice else x, k.whole(3))
    exact_run(k, "v5e")
    assert len(prepared(k, tpu.WriteOp)) == 2 + is_read_twice
