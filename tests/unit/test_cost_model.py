"""A kernel's plan: it agrees with the simulator, it is the same before and after tiling, and it decides on fusion."""

import dataclasses
import runpy
from itertools import product
from pathlib import Path

import pytest
from tpu_opt import api
from tpu_opt.analysis.tiles.demand import Demand
from tpu_opt.analysis.tiles.space import Space
from tpu_opt.cost import matmul
from tpu_opt.cost.accumulating import plan_accumulating
from tpu_opt.cost.kernel import FusionModel
from tpu_opt.cost.launches import plan_of_kernel
from tpu_opt.cost.matmul_plan import GroupCut, Product
from tpu_opt.cost.streaming import plan_streaming
from tpu_opt.cost.tile_sizes import TileSearch, choose_tile, cost_of, runners_up
from tpu_opt.dialects import tpu, xla
from tpu_opt.examples.layers import build, softmax
from tpu_opt.passes.manager.manager import PassManager
from tpu_opt.targets.chip import load_chip

compare = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "cost_model.py"))["compare"]
BOUND_BY = {
    "matrix": (lambda x, w: (x @ w).tanh(), [(1024, 512), (512, 512)]),
    "vector": (lambda x: softmax(x.exp().tanh()), [(1024, 1024)]),
    "cross_lane": (lambda x, y: x.transpose([1, 0]) + y + x, [(1024, 1024), (1024, 1024)]),
}


@pytest.mark.parametrize("unit", BOUND_BY)
def test_the_plan_is_within_a_quarter_of_the_simulator(unit):
    ((modelled, simulated),) = compare(build(BOUND_BY[unit], "bf16")).values()
    assert modelled == pytest.approx(simulated, rel=0.25)


@pytest.mark.parametrize("unit", BOUND_BY)
def test_a_fusion_and_its_kernel_have_the_same_plan(unit):
    module = PassManager().advance(build(BOUND_BY[unit], "bf16"), "optimized", api.Options())
    (fusion,), target = [op for op in module.walk() if isinstance(op, xla.FusionOp)], tpu.target_of(module)
    model = FusionModel(Space.of(fusion), target)
    before = model.plan(Demand(model.space, choose_tile(model)))
    (kernel,) = tpu.kernels_of(PassManager().advance(module, "tiled", api.Options())).values()
    after = plan_of_kernel(kernel, target)
    assert getattr(after.step, unit) == max(after.step)
    assert (after.steps, after.block_bytes()) == (before.steps, before.block_bytes())
    assert after.step == pytest.approx(before.step, rel=0.02) and after.cycles == pytest.approx(before.cycles, rel=0.02)


SKETCHED = {
    "matmul": (lambda x, w: (x @ w).tanh(), [(8192, 4096), (4096, 8192)]),
    "softmax": (softmax, [(16, 2048, 2048)]),
    "attention": (lambda q, k, v: softmax(q @ k) @ v, [(32, 2048, 64), (32, 64, 2048), (32, 2048, 64)]),
}


@pytest.mark.parametrize("name", SKETCHED)
@pytest.mark.slow
def test_a_trial_plans_few_tiles_and_finds_one_that_is_nearly_the_best(name):
    module = PassManager().advance(build(SKETCHED[name], "bf16"), "optimized", api.Options())
    (fusion,), target = [op for op in module.walk() if isinstance(op, xla.FusionOp)], tpu.target_of(module)
    search = TileSearch(model := FusionModel(Space.of(fusion), target), is_a_trial=True)
    found = search.cost(search.run())
    assert search.cost.cache_info().misses <= 3
    rivals = [choose_tile(model), *runners_up(model.space, target)]
    assert found.cycles < 1.1 * min(cost_of(model, tile).cycles for tile in rivals)


@pytest.mark.parametrize(("name", "planned"), [("v5e", plan_streaming), ("7x", plan_accumulating)])
def test_no_plan_of_a_matmul_is_below_the_floor_by_which_its_sharing_is_skipped(name, planned):
    chip = load_chip(name)
    for rows, depth, columns, batches in product([(3,), (200,), (7, 1024)], [24, 768], [8, 384, 2048], [(), (3,)]):
        shapes = Product(rows, depth, columns, batches, transposed=depth == 24)
        for floor, _, sharing in matmul._with_floors(shapes, chip):
            assert planned(shapes, chip, GroupCut.of(shapes, chip, sharing)).cycles >= floor


def attention_kernels(vmem_bytes, hbm_bytes=1 << 30):
    sizes = [(2, 75, 16), (2, 16, 1100), (2, 1100, 16), (2, 75, 1100)]
    module = build((lambda q, k, v, bias: softmax(q @ k + bias) @ v, sizes), "f32")
    tpu.set_target(module, tpu.Target.of(dataclasses.replace(load_chip("v5e"), hbm_bytes=hbm_bytes), 1, vmem_bytes))
    return sum(isinstance(op, xla.FusionOp) for op in PassManager().advance(module, "optimized", api.Options()).walk())


def test_attention_fuses_only_where_that_is_quicker_or_its_scores_would_crowd_hbm():
    assert attention_kernels(vmem_bytes=1 << 24) == 1
    assert attention_kernels(vmem_bytes=700_000) > 1
    assert attention_kernels(vmem_bytes=700_000, hbm_bytes=1 << 20) == 1


def test_the_plan_of_a_resident_loop_counts_its_transposes():
    """The loop is a Viterbi recursion, which turns its state in every trip."""
    g = api.Graph()
    emitted, moves = g.argument((64, 16, 64)), g.argument((64, 64))

    def trip(t, scores):
        paths = scores.broadcast((16, 64, 64), [0, 1]) + moves.broadcast((16, 64, 64), [1, 2])
        return [paths.max([1]) + emitted.at(t)]

    kernels = compare(g.finish(*g.for_loop(64, [emitted.at(0)], trip)))
    modelled, simulated = kernels["scan_0"]
    assert modelled == pytest.approx(simulated, rel=0.25)


@pytest.mark.slow
def test_a_fusion_is_split_if_only_a_far_slower_tile_fits():
    def rolled(x):
        x = x.transpose([0, 2, 1]).reshape([14, 14, 32, 96])
        for dim in (1, 0):
            x = x.builder.op(xla.ConcatenateOp, [x.slice_in(dim, 3, 14), x.slice_in(dim, 0, 3)], dim=dim)
        return x

    def cycles(vmem_bytes):
        module = build((rolled, [(14, 96, 448)]), "bf16")
        return api.compile(module, vmem_bytes=vmem_bytes, layout_optimization=False).estimate()["cycles"]

    assert cycles(8 << 20) < 3 * cycles(64 << 20)
