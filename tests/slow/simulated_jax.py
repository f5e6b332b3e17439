"""JAX programs on simulated TPUs. Each test replaces JAX's back ends, so this file runs in a process of its own."""

import json
import re
from contextlib import ExitStack
from pathlib import Path
from runpy import run_path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.errors import JaxRuntimeError
from jax.experimental import pallas as pl
from jax.experimental import serialize_executable
from jax.experimental.compilation_cache import compilation_cache
from jax.experimental.layout import Layout, with_layout_constraint
from jax.experimental.pallas import tpu as pltpu
from tpu_opt import api

X = np.arange(32, dtype=np.float32).reshape(8, 4)
AUTO = jax.sharding.AxisType.Auto


@pytest.fixture
def simulate():
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(api.simulate(jobs=1, **options))


def on(*spec):
    return jax.NamedSharding(jax.make_mesh((2, 2), ("a", "b"), axis_types=(AUTO, AUTO)), jax.P(*spec))


def in_use():
    return jax.devices()[0].memory_stats()["bytes_in_use"]


def test_jax_gets_the_devices_and_then_its_own_again():
    with api.simulate("v6e", 8, summary=False):
        assert [jax.default_backend(), jax.device_count(), jax.devices()[3].coords] == ["tpu", 8, [1, 1, 0]]
        assert pltpu.get_tpu_info().generation == 6
        kept = jax.device_put(X)
    assert jax.default_backend() == "cpu"
    np.testing.assert_array_equal(kept, X)


@pytest.mark.parametrize("dtype", [bool, jnp.int4, jnp.uint16, jnp.bfloat16, jnp.float8_e4m3fn, jnp.complex64])
def test_arrays_go_there_and_back(simulate, dtype):
    simulate()
    for array in (X % 5, (X % 5).T[::-1, ::2], X[:0], X[0, 1]):
        np.testing.assert_array_equal(jax.device_put(np.asarray(array).astype(dtype)), array.astype(dtype))
    np.testing.assert_array_equal(jax.device_put(X.T[::-1, ::2]), X.T[::-1, ::2])


def test_training_on_four_chips_gives_the_losses_of_the_cpu(simulate, capsys):
    def losses():
        run_path(str(Path(__file__).parents[2] / "examples/train_sharded.py"))
        return [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]

    expected, simulation = losses(), simulate(chips=4)
    np.testing.assert_allclose(losses(), expected, atol=0.003)
    (step,) = simulation.stats["executables"]
    assert (step["name"], step["calls"], step["devices"], step["host_ops"]) == ("jit_step", 5, 4, 0)
    assert step["collectives"] > 0


def test_a_call_leaves_nothing_behind_for_the_next(simulate):
    simulation, times = simulate(chips=4), []
    f = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, x: x + x[::-1].max(0), x))
    for n in (1, 3, 1, 0, 3):
        before = simulation.stats["microseconds"]
        np.testing.assert_array_equal(f(jax.device_put(X, on("a", "b")), n), X + (2**n - 1) * X[-1])
        times.append(simulation.stats["microseconds"] - before)
    assert times[0] == pytest.approx(times[2])
    assert times[1] == pytest.approx(times[4]) != times[0]


def test_each_device_keeps_its_own_part(simulate):
    simulate(chips=4)
    specs = {"mesh": on().mesh, "in_specs": jax.P("a", "b"), "out_specs": jax.P(), "check_vma": False}
    parts = jax.jit(jax.shard_map(lambda x: x + 1, **specs))(X)
    assert sorted(float(shard.data[0, 0]) for shard in parts.addressable_shards) == [1, 3, 17, 19]


def test_a_result_that_the_devices_do_not_divide_is_whole(simulate):
    simulate(chips=4)
    np.testing.assert_array_equal(jax.jit(lambda x: x[:5] + 1)(jax.device_put(X, on("a", "b"))), X[:5] + 1)


def test_an_array_moves_to_a_mesh_in_another_order(simulate):
    simulate(chips=4)
    other = jax.NamedSharding(jax.sharding.Mesh([jax.devices()[n] for n in (2, 0, 1, 3)], "x"), jax.P("x"))
    moved = jax.device_put(jax.device_put(X, on("a", "b")), other)
    assert moved.sharding == other
    np.testing.assert_array_equal(moved, X)


@pytest.mark.parametrize("estimate", [False, True])
def test_an_unreduced_array_keeps_its_terms(simulate, estimate):
    simulate(chips=2, estimate=estimate)
    with jax.set_mesh(jax.make_mesh((2,), ("x",), axis_types=(jax.sharding.AxisType.Explicit,))):
        a, b = jax.device_put(X, jax.P(None, "x")), jax.device_put(X.T, jax.P("x"))
        terms = jnp.dot(a, b, out_sharding=jax.P(unreduced={"x"}))
        np.testing.assert_array_equal(terms.addressable_shards[1].data, X[:, 2:] @ X.T[2:])
        np.testing.assert_array_equal(jax.reshard(terms, jax.P()), X @ X.T)
        apart = jax.jit(jax.shard_map(lambda x: x, out_specs=jax.P("x"), check_vma=False))(terms + terms)
        np.testing.assert_array_equal(np.asarray(apart)[8:], 2 * X[:, 2:] @ X.T[2:])
        large = jax.jit(lambda x: (jax.reshard(x, jax.P()), jnp.ones((4096, 2048 * estimate))))(terms)
        np.testing.assert_array_equal(large[0], X @ X.T)


def test_an_unused_argument_keeps_its_sharding(simulate):
    simulate(chips=4)
    x = jax.device_put(X, on("a", "b"))
    assert jax.jit(lambda x, y: y + 1, keep_unused=True)(x, 1) == 2


def test_unreduced_gradients_are_added_across_chips_once(simulate):
    simulate(chips=2)
    unreduced = jax.P(unreduced={"x"})

    @jax.jit
    def total(batches):
        def step(sums, x):
            return sums + jnp.dot(x.T, x, out_sharding=unreduced), None

        return jax.reshard(jax.lax.scan(step, jax.reshard(jnp.ones((4, 4)), unreduced), batches)[0], jax.P("x"))

    with jax.set_mesh(jax.make_mesh((2,), ("x",), axis_types=(jax.sharding.AxisType.Explicit,))):
        batches = jax.device_put(X.reshape(4, 2, 4), jax.P(None, "x"))
        np.testing.assert_array_equal(total(batches), X.T @ X + 1)
        text = total.lower(batches).compile().as_text()
    assert "all-reduce" not in text
    assert text.index("reduce-scatter(") > text.index(" while(")


def test_arrays_report_the_order_that_they_have_or_were_asked_to_have(simulate):
    simulate()
    tall = jax.device_put(np.arange(1024.0).reshape(128, 8))
    assert (tall.format.layout.major_to_minor, tall.T.format.layout.major_to_minor) == ((1, 0), (0, 1))
    asked = jax.jit(lambda x: with_layout_constraint(x * 2, Layout((0, 1))))(tall)
    assert asked.format.layout.major_to_minor == (0, 1)
    np.testing.assert_array_equal([tall, asked / 2], [np.arange(1024).reshape(128, 8)] * 2)


def test_a_kernel_copies_only_its_rows_from_and_to_host_memory(simulate):
    simulation, table = simulate(), np.arange(4 * 8 * 128, dtype=np.float32).reshape(4, 8, 128)

    def kernel(table, out, block):
        pltpu.sync_copy(table.at[2], block)
        block[...] += 1
        pltpu.sync_copy(block, out)

    spec, row = pl.BlockSpec(memory_space=pl.HOST), ((8, 128), np.float32)
    call = pl.pallas_call(kernel, table[0], in_specs=[spec], out_specs=spec, scratch_shapes=[pltpu.VMEM(*row)])
    on_host = jax.device_put(X).sharding.with_memory_kind("pinned_host")
    np.testing.assert_array_equal(jax.jit(call, out_shardings=on_host)(jax.device_put(table, on_host)), table[2] + 1)
    (stats,) = simulation.stats["executables"]
    assert (stats["pcie_bytes"], stats["argument_bytes"]) == (2 * table[2].nbytes, 0)


def test_callbacks_run_once_or_on_each_device(simulate, capsys):
    simulate(chips=4)

    @jax.jit
    def f(x):
        jax.debug.print("whole {}", x.sum())
        specs = {"mesh": on().mesh, "in_specs": jax.P("a", "b"), "out_specs": jax.P("a", "b")}
        x = jax.shard_map(lambda part: (jax.debug.print("part {}", part[0, 0]), part)[1], **specs)(x)
        return 2 * jax.pure_callback(np.flipud, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    np.testing.assert_array_equal(f(jax.device_put(X, on("a", "b"))), 2 * X[::-1])
    printed = sorted(capsys.readouterr().out.splitlines())
    assert printed == ["part 0.0", "part 16.0", "part 18.0", "part 2.0", "whole 496.0"]


def test_a_callback_computes_outside_the_callers_mesh(simulate):
    simulate(chips=4)
    with jax.set_mesh(jax.make_mesh((4,), "a")):
        halve = jax.shard_map(lambda x: jax.pure_callback(lambda y: jnp.divide(y, 2), x, x), out_specs=jax.P("a"))
        np.testing.assert_array_equal(halve(jax.device_put(X, jax.P("a"))), X / 2)


def test_ordered_callbacks_in_a_loop_and_one_that_fails(simulate, capsys):
    simulate()
    jax.jit(lambda: jax.lax.fori_loop(0, 3, lambda i, _: jax.debug.print("{}", i, ordered=True), None))()
    assert capsys.readouterr().out == "0\n1\n2\n"
    with pytest.raises(JaxRuntimeError, match="ZeroDivisionError"):
        jax.jit(lambda: jax.debug.callback(lambda: 1 / 0))()


def test_a_pallas_kernel_runs_and_its_trap_is_an_error(simulate):
    simulate()
    x = np.ones((8, 128), np.float32)

    def call(kernel):
        return pl.pallas_call(
            kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), scratch_shapes=[pltpu.VMEM(x.shape, x.dtype)]
        )

    np.testing.assert_array_equal(call(lambda a, out, _: out.set(a[...] + 1))(x), x + 1)
    with pytest.raises(JaxRuntimeError, match="uninitialised memory is read"):
        call(lambda a, out, scratch: out.set(a[...] + scratch[...]))(x)


def test_a_kernel_multiplies_by_a_vector_in_f32(simulate):
    simulate()
    matrix, vector = X + 2**-10, X[1] + 2**-9
    product = pl.pallas_call(lambda a, b, out: out.set(a[...] @ b[...]), jax.ShapeDtypeStruct((8,), np.float32))
    np.testing.assert_allclose(product(matrix, vector), matrix @ vector, rtol=1e-6)


def test_a_grids_bound_may_be_an_array_of_one_element(simulate):
    simulate()

    def last_step(out):
        out[...] = jnp.full((8, 128), pl.program_id(0))

    run = jax.jit(lambda n: pl.pallas_call(last_step, jax.ShapeDtypeStruct((8, 128), np.int32), grid=(n,))())
    np.testing.assert_array_equal(run(np.array([5], np.int32)), 4)


def test_a_kernel_beyond_its_vmem_is_resource_exhausted(simulate):
    simulate()
    x = jax.ShapeDtypeStruct((4096, 4096), np.float32)
    with pytest.raises(JaxRuntimeError, match=r"RESOURCE_EXHAUSTED.*of VMEM"):
        pl.pallas_call(lambda a, out: out.set(a[...]), x).lower(x).compile()


@pytest.mark.skipif(jax.__version_info__ >= (0, 11), reason="a newer JAX itself deletes it")
def test_a_donation_that_no_result_can_use_stays_alive(simulate):
    simulate(chips=4)
    x = jax.device_put(X, on("a", "b"))
    jax.jit(jnp.sum, donate_argnums=0)(x)
    assert not x.is_deleted()


def test_jax_can_keep_executables_in_its_own_cache(simulate, tmp_path):
    simulate()
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation_cache.set_cache_dir(str(tmp_path))
    try:
        for _ in range(2):
            jax.clear_caches()
            compilation_cache.reset_cache()
            np.testing.assert_array_equal(jnp.negative(X), -X)
        assert [path.name.partition("-")[0] for path in tmp_path.glob("*-cache")] == ["jit_negative"]
    finally:
        compilation_cache.set_cache_dir(None)
        compilation_cache.reset_cache()


def test_donation_and_memory(simulate):
    simulate()
    x = jax.device_put(np.ones((256, 256), np.float32))
    compiled = jax.jit(lambda x: x @ x, donate_argnums=0).lower(x).compile()
    sizes = compiled.memory_analysis()
    assert in_use() == sizes.argument_size_in_bytes == sizes.alias_size_in_bytes == x.nbytes
    assert compiled.cost_analysis()["flops"] == 2 * 256**3
    assert re.search(r'dot\(.*op_name="[^"]*dot_general"', compiled.as_text())
    y = compiled(x)
    assert (x.is_deleted(), in_use()) == (True, y.nbytes)
    assert jax.devices()[0].memory_stats()["largest_free_block_bytes"] == (16 << 30) - y.nbytes
    on_host = jax.device_put(y, y.sharding.with_memory_kind("pinned_host"))
    del y
    assert in_use() == 0
    back = jax.jit(lambda x: jax.device_put(x, jax.memory.Space.Device) + 1)(on_host)
    assert (back.sharding.memory_kind, np.asarray(back)[0, 0]) == ("device", 257)


def test_an_array_may_die_while_an_exception_is_raised(simulate):
    simulate()
    with pytest.raises(IndexError):
        [jax.device_put(X)][1]
    assert in_use() == 0


def test_what_exceeds_hbm_is_resource_exhausted(simulate, tmp_path):
    simulation = simulate(hbm_limit=1 << 20, report=tmp_path)
    with pytest.raises(JaxRuntimeError, match=r"(?s)RESOURCE_EXHAUSTED.*the program needs.*1024x1024xf32"):
        jnp.zeros((1024, 1024))
    held = [jax.device_put(np.ones((300, 256), np.float32)) for _ in range(3)]
    with pytest.raises(JaxRuntimeError, match=r"(?s)RESOURCE_EXHAUSTED.*3 arrays of tensor<300x256xf32> from the host"):
        jax.device_put(np.ones((300, 256), np.float32))
    with pytest.raises(JaxRuntimeError, match=r"(?s)RESOURCE_EXHAUSTED.*3 arrays.*a result tensor<300x256xf32>"):
        held[0] + 1
    held.pop()
    assert np.asarray(held[0] + 1)[0, 0] == 2
    simulation.finish()
    assert sorted(path.name for path in tmp_path.iterdir())[:2] == ["1-broadcast_in_dim.html", "2-add.html"]


def test_recompilations_have_causes(simulate, capsys):
    simulation = simulate()
    f = jax.jit(lambda batch, scale: batch * scale, static_argnums=1)
    for rows, scale in ((8, 2), (4, 2), (4, 3)):
        f(X[:rows], scale)
    jax.jit(lambda x: -x)(X)
    causes = sorted(cause[0] for row in simulation.stats["executables"] if (cause := row["recompiled_because"]))
    assert causes[0] == "the argument batch changed from 8x4xf32 to 4x4xf32"
    assert causes[1].endswith("changed from 2.0 to 3.0")
    simulation.print_summary()
    assert "2 recompilations" in capsys.readouterr().err


def test_an_estimate_holds_no_large_array_and_still_counts_steps(simulate, capsys):
    simulation = simulate(chips=4, estimate=True)
    weights, count = jax.jit(lambda: jnp.ones((32768, 32768)), out_shardings=on("a", "b"))(), jnp.int32(0)
    step = jax.jit(lambda w, n: (jax.lax.fori_loop(0, n, lambda _, w: w * 2, w), n + 1, w[0, 0]), donate_argnums=0)
    times = []
    for _ in range(3):
        before = simulation.stats["microseconds"]
        weights, count, loss = step(weights, count)
        times.append(simulation.stats["microseconds"] - before)
    assert int(count) == 3
    assert times[2] - times[1] == pytest.approx(2 * 2**30 / 0.7e6, rel=0.3)
    assert in_use() >= 2**30
    assert "not real" not in capsys.readouterr().err
    assert float(loss) == 0
    assert "not real" in capsys.readouterr().err


def test_the_trace_has_every_call_in_order(simulate, tmp_path):
    simulation = simulate(chips=4, trace=tmp_path / "t.json")
    x = jax.device_put(X, jax.devices()[2])
    for _ in range(3):
        x = x + x
    simulation.finish()
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    tracks = {event["args"]["name"]: event["tid"] for event in events if event["name"] == "thread_name"}
    calls, kernels = (
        [e for e in events if e["ph"] == "X" and e["tid"] == tracks[name]] for name in ("executables", "core 0 kernels")
    )
    assert [(call["name"], call["pid"]) for call in calls] == [("add", 3)] * 3
    assert calls[2]["ts"] + calls[2]["dur"] == pytest.approx(simulation.stats["microseconds"], abs=0.002)
    assert calls[1]["ts"] <= kernels[-1]["ts"] < calls[2]["ts"]


def test_an_executable_can_be_serialized(simulate):
    simulate()
    saved = serialize_executable.serialize(jax.jit(jnp.negative).lower(X).compile())
    np.testing.assert_array_equal(serialize_executable.deserialize_and_load(*saved)(X), -X)


@pytest.mark.parametrize(
    ("dtype", "work", "said"),
    [
        (np.int8, lambda x: x[...] + x[...], "Only vector<i16> and vector<i32>"),
        (np.int32, lambda x: x[...] + (x[0, 0].astype(np.int16) // 3).astype(np.int32), "Only i32 arith.divsi"),
        (np.int32, lambda x: jnp.tile(x[:, ::2], 2), "Stride on last dim"),
        (np.int32, lambda x: pltpu.roll(x[:7], x[0, 0], 0)[:1] + x[...], "unaligned shape"),
    ],
)
def test_what_mosaic_refuses_runs_only_without_emulation(simulate, dtype, work, said):
    x = np.ones((32, 256), dtype)

    def call():
        return pl.pallas_call(lambda a, out: out.set(work(a)), jax.ShapeDtypeStruct(x.shape, dtype))(x)

    simulate()
    with pytest.raises(Exception, match=f"Mosaic failed.*{said}") as caught:
        call()
    assert (caught.typename, caught.traceback[-1].path) == ("MosaicError", Path(__file__))
    simulate(emulate="none")
    assert np.asarray(call()).all()


def test_an_error_points_at_the_users_line(simulate):
    simulate()
    x = jax.ShapeDtypeStruct((8, 128), np.float32)
    with pytest.raises(JaxRuntimeError, match=rf"^INVALID_ARGUMENT: {__file__}:\d+:\d+: .*'tpu.delay'") as caught:
        pl.pallas_call(lambda a, out: pl.delay(100), x).lower(x).compile()
    assert "stablehlo" not in str(caught.value)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_the_compiled_text_names_the_collectives_that_the_program_needs(simulate, dtype):
    simulate(chips=4)
    text = jax.jit(lambda x: x.max()).lower(jax.device_put(X.astype(dtype), on("a", "b"))).compile().as_text()
    assert (text.count("all-reduce("), "all-gather" in text, "num_partitions=4" in text) == (1, False, True)


@pytest.mark.skipif(jax.__version_info__ >= (0, 11), reason="a newer JAX itself refuses it")
def test_a_load_may_be_larger_than_its_ref_only_without_bounds_checks(simulate):
    simulate()
    x, larger = np.arange(1024, dtype=np.float32).reshape(8, 128), jax.ShapeDtypeStruct((16, 256), np.float32)

    def call(**params):
        def kernel(a, out):
            out[...] = a[pl.ds(0, 16), pl.ds(0, 256)]

        return np.asarray(pl.pallas_call(kernel, larger, compiler_params=pltpu.CompilerParams(**params))(x))

    np.testing.assert_array_equal(call(disable_bounds_checks=True)[:8, :128], x)
    with pytest.raises(JaxRuntimeError, match="fits in its ref"):
        call()
