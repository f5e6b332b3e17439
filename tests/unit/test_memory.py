"""Memory planning: values stay right wherever they are put, and limits are met or explained."""

import re
from itertools import pairwise

import numpy as np
import pytest
from memory_programs import MemoryProgram, donate, training_step
from test_properties import assert_same, seeds
from tpu_opt import api
from tpu_opt.analysis.aliasing import Liveness
from tpu_opt.analysis.windows import access_of
from tpu_opt.api.compiler import retarget
from tpu_opt.cost.launches import KernelPlans
from tpu_opt.dialects import tpu, xla
from tpu_opt.dialects.modules import entry_function
from tpu_opt.dialects.nesting import ops_in
from tpu_opt.passes.checkers.buffers import check_buffers
from tpu_opt.passes.manager.manager import PassManager
from tpu_opt.passes.memory.narrow import KernelParts
from tpu_opt.passes.remarks import collect_remarks

QUICK = {"schedule": "list", "jobs": 1}


def planned(module, **options):
    retarget(module := module.clone(), checked := api.Options.of(**options))
    return PassManager().advance(module, "planned", checked)


def random_options(rng):
    return {
        "target": rng.choice(["v5e", "v5e", "v5e", "v2", "v4"]),
        "vmem_bytes": rng.choice([1 << 18, 1 << 22]),
        "memory_policy": rng.choice(["speed", "balanced", "memory"]),
        "fusion": rng.random() < 0.5,
        "buffering_depth": rng.choice([None, None, 3, 8]),
        "prefetch_depth": rng.choice([1, 2, 5]),
    }


@pytest.mark.parametrize("seed", seeds(2))
def test_random_programs_give_the_same_values(seed):
    program = MemoryProgram(seed)
    run = api.compile(program.module, **random_options(program.rng), **QUICK).run(*program.inputs)
    assert_same(run.outputs, api.interpret(program.module, *program.inputs))


@pytest.mark.parametrize("seed", seeds(6))
def test_the_checker_accepts_a_plan_and_rejects_a_buffer_moved_onto_a_live_one(seed):
    program = MemoryProgram(1000 + seed)
    check_buffers(module := planned(program.module, **random_options(program.rng)))
    liveness = Liveness(entry_function(module))
    straight = [buffer for buffer in liveness.buffers if buffer.maker.parent is entry_function(module).body.block]
    # A kernel may write over what it reads last, so the two must overlap for longer than that.
    pairs = [
        (new, old)
        for new in straight
        for old in straight
        if old.space == new.space and old.start < new.start < old.end - 1 and not new.maker.regions
    ]
    for new, old in program.rng.sample(pairs, min(3, len(pairs))):
        offset = new.offset
        new.place(new.space, old.offset)
        with pytest.raises(api.Error, match=r"overwrit|overlap|writes up to"):
            check_buffers(module)
        new.place(new.space, offset)


@pytest.mark.parametrize(
    ("dtype", "view", "access"),
    [
        ("bf16", lambda x: x.slice([1, 2, 128], [3, 20, 300]), "direct"),
        ("f32", lambda x: x.slice([0, 1, 0], [3, 21, 300], [2, 3, 1]), "direct"),
        ("bf16", lambda x: x.pad(0, [1, 1, 0], [0, 2, 0]), "copy"),
        ("i8", lambda x: x.slice([0, 3, 0], [3, 21, 300]), "direct"),
        ("bf16", lambda x: x.slice([0, 0, 5], [3, 21, 300]), "direct"),
        ("i8", lambda x: x.pad(0, [0, 3, 0], [0, 0, 0]), "copy"),
        ("bf16", lambda x: x.reverse([0]), "dma"),
    ],
)
def test_each_way_to_reach_an_array_in_vmem(dtype, view, access):
    graph = api.Graph()
    x = graph.argument([3, 21, 300], dtype)
    module = graph.finish(view(x + x))
    options = {"fusion": False, "memory_policy": "memory", "opt_level": 1}
    windows = [op for op in planned(module, **options).walk() if isinstance(op, tpu.WindowOp) and op.mode == "read"]
    assert [access_of(op) for op in windows if tpu.layout_of(op.array).space == "vmem"] == [access]
    array = np.random.default_rng(0).integers(-50, 50, x.dims).astype(x.dtype)
    assert_same(api.compile(module, **options, **QUICK).run(array).outputs, api.interpret(module, array))


@pytest.mark.parametrize(("rows", "dtype"), [([2096], "f32"), ([37, 72], "bf16")])
@pytest.mark.slow
def test_a_matmul_that_adds_to_an_array_in_place_adds_to_each_row_once(rows, dtype):
    """The rows make no equal groups, so the last group overlaps the one before."""
    graph = api.Graph()
    x, a, w = (graph.argument([*dims, 128], dtype) for dims in (rows, rows, [128]))

    def step(i, carry):
        return [carry + (a * i.astype(dtype).broadcast(a.dims, [])).dot(w, ([len(rows)], [0]), ([], []))]

    (total,) = graph.for_loop(2, [x + x], step)
    module = graph.finish(total + total)
    inputs = [np.random.default_rng(0).integers(-1, 2, t.dims).astype(t.dtype) for t in (x, a, w)]
    run = api.compile(module, memory_policy="memory", opt_level=1, jobs=1).run(*inputs)
    assert_same(run.outputs, api.interpret(module, *inputs))
    assert run.stats["memory"]["vmem"]["buffers"] == 1


def layers(count):
    graph = api.Graph()
    x = graph.argument([64, 256], "bf16")
    for _ in range(count):
        x = (x @ graph.argument([256, 256], "bf16")).tanh()
    return graph.finish(x)


def test_layers_stay_on_the_chip_share_kernels_and_gain_from_prefetching():
    settings = ({}, {"prefetch_depth": 0}, {"prefetch_depth": 0, "memory_optimization": False})
    ahead, resident, plain = (api.compile(layers(6), fusion=False, **more, **QUICK).estimate() for more in settings)
    assert ahead["cycles"] < resident["cycles"] < plain["cycles"]
    assert ahead["temp_bytes"] == 0 < plain["temp_bytes"]
    assert ahead["hbm_bytes"] == ahead["argument_bytes"] + ahead["result_bytes"]
    assert len(tpu.kernels_of(planned(layers(12), fusion=False))) == ahead["distinct_kernels"] <= 5
    assert set(ahead["memory"]) == {"hbm", "vmem"}


def test_a_donated_cache_is_updated_and_read_without_a_copy():
    graph = api.Graph()
    cache, row, at = graph.argument([1024, 128]), graph.argument([1, 128]), graph.argument([], "i32")
    updated = cache.dynamic_update_slice(row, [at, 0])
    module = graph.finish(updated, updated.sum(0))
    for donated, copies in (([], ["tensor<1024x128xf32> is copied", "argument 0 is not donated"]), ([0], [])):
        with collect_remarks() as remarks:
            planned(donate(module, donated))
        said = " ".join(remark.message for remark in remarks if remark.source == "tpu-insert-copies")
        assert all(words in said for words in copies) and bool(said) == bool(copies)


@pytest.mark.slow
def test_a_training_step_keeps_its_values_when_it_is_squeezed():
    module, inputs = training_step()
    options = {"vmem_bytes": 1 << 18, "opt_level": 1, **QUICK}
    usual = api.compile(module, **options).run(*inputs)
    with pytest.raises(api.Error) as refusal:
        planned(module, hbm_limit=usual.stats["argument_bytes"] + 4096, **options)
    least = int(re.search(r"hbm_limit must be at least (\d+)", str(refusal.value))[1])
    with collect_remarks() as remarks:
        squeezed = api.compile(module, hbm_limit=least, **options).run(*inputs)
    said = " ".join(remark.message for remark in remarks)
    assert "is computed again" in said and "is offloaded to the host" in said
    assert_same(squeezed.outputs, usual.outputs)
    assert squeezed.stats["memory"]["hbm"]["peak_bytes"] <= least < usual.stats["memory"]["hbm"]["peak_bytes"]
    assert squeezed.stats["memory"]["host"]["peak_bytes"] > 0 == squeezed.stats["host_ops"]


@pytest.mark.slow
@pytest.mark.parametrize("count", [6, 9])
def test_time_rises_gently_as_the_limit_falls(count):
    """Its kernels make up to four activations each, so one must be computed again without the others."""
    rows, width = 131072, 256
    graph = api.Graph()
    weights = [graph.argument([width, width]) for _ in range(count)]
    activations = [graph.argument([rows, width])]
    for weight in weights:
        activations.append((activations[-1] @ weight).tanh())
    gradient, gradients = activations[-1], []
    for weight, before, after in reversed(list(zip(weights, activations, activations[1:]))):
        gradient = gradient * (1 - after * after)
        gradients.append(before.transpose([1, 0]) @ gradient)
        gradient = gradient @ weight.transpose([1, 0])
    retarget(module := graph.finish(*gradients), options := api.Options.of())
    tiled = PassManager().advance(module, "tiled", options)

    def cycles(module):
        assert not any(copy.uses_pcie for copy in ops_in(module, tpu.StartCopyOp))
        assert {launch.kernel for launch in ops_in(module, tpu.LaunchOp)} == set(tpu.kernels_of(module))
        return KernelPlans(module).total_cycles(entry_function(module))

    limits = [None, *(kept * rows * width * 4 + (1 << 24) for kept in range(count, 4, -1))]
    times = [cycles(planned(tiled, hbm_limit=limit)) for limit in limits]
    assert times[0] < times[-1] < 1.6 * times[0]
    assert all(tighter < 1.35 * looser for looser, tighter in pairwise(times))


def test_a_part_of_a_kernel_keeps_only_the_reductions_that_it_needs():
    graph = api.Graph()
    sums = (x := graph.argument([1000, 300])).sum(1, keepdims=True)
    y = (x - sums.broadcast(x.dims, [0, 1])).tanh()
    retarget(module := graph.finish(y, y.sum(1)), options := api.Options.of())
    (launch,) = ops_in(PassManager().advance(module, "tiled", options), tpu.LaunchOp)
    parts = KernelParts(module, KernelPlans(module))
    kernels = [parts.of(launch, [result]).kernel for result in launch.results]
    for kernel in kernels:
        kernel.verify()
    assert [(kernel.outputs, len(ops_in(kernel, xla.ReduceOp))) for kernel in kernels] == [(1, 1), (1, 2)]


@pytest.mark.slow
def test_parts_of_fused_kernels_give_the_same_values():
    module, inputs = training_step(layers=6, rows=2048)
    options = {"vmem_bytes": 3 << 19, **QUICK}
    usual = api.compile(module, **options).run(*inputs)
    limit = usual.stats["memory"]["hbm"]["peak_bytes"] - (2 << 20)
    whole, squeezed = (ops_in(planned(module, hbm_limit=x, **options), tpu.LaunchOp) for x in (None, limit))
    results = {launch.origin or launch.kernel: len(launch.results) for launch in whole}
    assert any(len(launch.results) < results[launch.origin or launch.kernel] for launch in squeezed)
    assert_same(api.compile(module, hbm_limit=limit, **options).run(*inputs).outputs, usual.outputs)


@pytest.mark.slow
def test_what_an_error_says_that_a_program_needs_is_a_limit_that_works():
    """With buffers of uneven sizes, small steps towards a limit end above where large ones do."""
    graph = api.Graph()
    kept = [graph.argument([256, 128])]
    for width in (256, 640, 128, 384, 128, 512):
        kept.append((kept[-1] @ graph.argument([kept[-1].dims[1], width])).tanh())
    total = kept[-1].sum(1, keepdims=True)
    for x in reversed(kept[:-1]):
        total = (x * total.broadcast(x.dims, [0, 1])).tanh().sum(1, keepdims=True)
    module, options = graph.finish(total.sum(0)), {"vmem_bytes": 1 << 18, "opt_level": 1, "fusion": False}
    arguments = sum(tpu.layout_of(argument).bytes for argument in entry_function(module).args)
    with pytest.raises(api.Error) as refusal:
        planned(module, hbm_limit=arguments - 1, **options)
    assert refusal.value.message.startswith(f"the arguments alone take {arguments / 1024:,.1f} KiB of HBM")
    least = int(re.match(r"hbm_limit must be at least (\d+)", refusal.value.notes[0])[1])
    assert sum(parts := refusal.value.need.parts.values()) == least and min(parts) >= 0
    check_buffers(planned(module, hbm_limit=least, **options))
    with pytest.raises(api.Error, match=f"hbm_limit must be at least {least} "):
        planned(module, hbm_limit=least - 1, **options)


def test_temporaries_are_not_counted_when_no_limit_could_help():
    graph = api.Graph()
    x = graph.argument([1 << 16, 1 << 17])
    with pytest.raises(api.Error, match=r"arguments alone take 32,768.0 MiB .* v5e has .* at least 65,536.0 MiB"):
        planned(
            graph.finish(x.tanh().transpose([1, 0]) * x.sum([0, 1]).broadcast([1 << 17, 1 << 16], [])), fusion=False
        )


@pytest.mark.slow
def test_the_memory_policy_trades_time_for_a_lower_peak():
    def peak(policy):
        module = planned(training_step(layers=6)[0], vmem_bytes=1 << 18, memory_policy=policy)
        return max(b.offset + b.bytes for b in Liveness(entry_function(module)).buffers if b.space == "hbm")

    assert peak("memory") < peak("balanced") <= peak("speed")


TOO_LARGE = """func.func @main(%x: tensor<1048576x3xf32>, %i: tensor<i32>) -> tensor<1048576x3xf32> {
  %a = xla.reverse %x, dims = [0] : tensor<1048576x3xf32> loc("model.py":7:1)
  %b = xla.add %a, %x : tensor<1048576x3xf32>
  func.return %b : tensor<1048576x3xf32>
}"""


def test_a_program_that_cannot_fit_says_why_and_what_would_help():
    with pytest.raises(api.Error) as refusal:
        api.compile(TOO_LARGE, hbm_limit=5 << 28, opt_level=0)
    text = str(refusal.value)
    assert "the program needs 1,536.0 MiB of HBM, and hbm_limit allows 1,280.0 MiB" in text
    assert re.search(r"512.0 MiB \(12.0 MiB unpadded\): tensor<1048576x3xf32>, temporary, at .*model.py:7:1", text)
    for advice in (f"at least {3 * (1 << 29) + 512}", "--report", "donate arguments", "padding takes"):
        assert advice in text
    assert "choose a target" not in text and "opt_level" not in text  # nothing has tried another level
    assert set(re.findall(r"\d (\w*B)\b", text)) == {"MiB"} and "under 0.1 MiB" in text


def test_the_statistics_count_padding_and_the_lower_bound():
    graph = api.Graph()
    x = graph.argument([8, 100])
    stats = api.compile(graph.finish(x.tanh()), **QUICK).estimate()
    expected = {"peak_bytes": 8192, "lower_bound_bytes": 8192, "fragmentation": 0, "padding_bytes": 2 * 8 * 28 * 4}
    assert stats["memory"] == {"hbm": {"buffers": 2, **expected}}


@pytest.mark.parametrize("target", ["v4", "v5p"])
@pytest.mark.slow
def test_both_cores_share_a_grid(target):
    graph = api.Graph()
    x = graph.argument([1024, 1024], "bf16")
    module = graph.finish(x @ x @ x)
    one, two = (api.compile(module, target=target, num_cores=n, **QUICK).estimate()["cycles"] for n in (1, 2))
    assert two < 0.8 * one


def test_short_steps_get_more_slots():
    graph = api.Graph()
    x = graph.argument([4096, 128])
    module, options = graph.finish(x + x), {"vmem_bytes": 1 << 19, **QUICK}
    cycles = [api.compile(module, buffering_depth=depth, **options).estimate()["cycles"] for depth in (2, None)]
    assert cycles[1] < cycles[0]


def test_a_depth_is_cut_to_the_semaphores_that_the_chip_has():
    graph = api.Graph()
    terms = [graph.argument([2048, 1024]) for _ in range(40)]
    module = planned(graph.finish(sum(terms[1:], terms[0])), buffering_depth=8, opt_level=1)
    assert [kernel.depth for kernel in tpu.kernels_of(module).values()] == [3]


def test_prefetching_may_start_any_number_of_launches_ahead():
    module = planned(layers(3), fusion=False, prefetch_depth=10**30, hbm_limit=10**30)
    assert any(isinstance(op, tpu.StartCopyOp) for op in module.walk())
