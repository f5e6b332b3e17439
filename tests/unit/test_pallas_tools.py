"""What a kernel's author gets: time by line and scope, VMEM, better block sizes, and exports that keep the kernel."""

import inspect
import json
import os
import re

import numpy as np
import pytest
from tpu_opt import api

os.environ["JAX_PLATFORMS"] = "cpu"
jax = pytest.importorskip("jax")
example = pytest.importorskip("tpu_opt.examples.tune_pallas")
jnp, pl = jax.numpy, example.pl

MATRIX = jax.ShapeDtypeStruct((256, 256), jnp.bfloat16)


def lowered(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("tpu",))


def powers(count_ref, x_ref, out_ref):
    out_ref[...] = x_ref[...]

    @pl.loop(0, count_ref[0])
    def _(_):
        with jax.named_scope("step"), jax.named_scope("<product>"):
            out_ref[...] = jnp.dot(out_ref[...], x_ref[:72].T @ x_ref[:72])


def test_figures_add_up_by_line_and_scope_and_follow_the_data(tmp_path):
    specs = [pl.BlockSpec(memory_space=example.pltpu.SMEM), pl.BlockSpec()]
    x, count = jax.ShapeDtypeStruct((128, 128), jnp.float32), np.array([3], np.int32)
    source = lowered(pl.pallas_call(powers, x, in_specs=specs), count, x)
    report = api.report(source, given={0: count})
    stats = api.compile(source).estimate({0: count}, per_kernel=True, trace=tmp_path / "trace.json")
    row = stats["per_kernel"][0]
    assert stats["flops"] == row["flops"] == 3 * 2 * 128 * 128 * (128 + 72)
    assert 0 < stats["roofline_microseconds"] < stats["microseconds"]
    assert sum(line["cycles"] for line in row["lines"]) == pytest.approx(row["cycles"] - row["stall_cycles"]["launch"])
    assert sum(part["bytes"] for part in row["vmem"]["contents"]) == row["vmem"]["bytes"] >= 2 * 128 * 128 * 4

    (products,) = (line for line in row["lines"] if line["flops"])
    number = inspect.getsourcelines(powers)[1] + 6
    assert (products["line"], products["scope"]) == (f"{__file__}:{number}", "step/<product>")
    scopes = {scope["scope"]: scope for scope in row["scopes"]}
    assert scopes["step"]["cycles"] == scopes["step/<product>"]["cycles"] >= products["cycles"]
    assert any(name.startswith("block ") and scope["wait_cycles"] for name, scope in scopes.items())

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    for name in (f"test_pallas_tools.py:{number}", "step/<product>"):
        cycles = sum(event["args"]["cycles"] for event in events if event["name"] == name)
        assert cycles == pytest.approx(products["cycles"], rel=0.2)
    shown = next(line for line in report.figures["lines"] if line["source"] == products["line"])
    assert shown["times"]["time"] == pytest.approx(products["microseconds"])
    assert "<product>" not in report.html()


def test_tune_ranks_what_fits_and_says_why_the_rest_does_not():
    blocks = [(128, 128, 128), (96, 128, 128), (128, 64, 128), (256, 256, 256), (128, 256, 256)]
    ranking = api.tune(example.make_matmul, [MATRIX, MATRIX], blocks, jobs=1, vmem_bytes=600 << 10)
    assert [each.candidate for each in ranking.ranked] == [ranking.best, (128, 128, 128)]
    assert ranking.ranked[0].microseconds < ranking.ranked[1].microseconds
    assert ranking.ranked[1].vmem_bytes == 128 * 128 * (3 * 2 * 2 + 4)
    reasons = {each.candidate: each.reason for each in ranking.skipped}
    assert "do not divide" in reasons[96, 128, 128]
    assert "divisible by 8 and 128" in reasons[128, 64, 128]
    assert re.search("needs .* of VMEM", reasons[256, 256, 256])
    assert len(str(ranking).splitlines()) == 1 + len(blocks)


def test_tune_takes_combinations_and_refuses_nonsense():
    ranking = api.tune(example.make_matmul, [MATRIX, MATRIX], {"bm": [3, 5], "bk": [7], "bn": range(9, 11)})
    assert [*ranking.skipped[1].candidate.values()] == [3, 7, 10] and len(ranking.skipped) == 4
    with pytest.raises(api.Error, match=r"(?s)no candidate compiles.*bm=5, bk=7, bn=9: the blocks do not divide"):
        _ = ranking.best
    for candidates in ([], {"bm": 128}, 128):
        with pytest.raises(api.Error, match="candidates"):
            api.tune(example.make_matmul, [MATRIX, MATRIX], candidates)
    with pytest.raises(TypeError):  # a mistake in the caller's own code is no reason to skip
        api.tune(example.make_matmul, [MATRIX, MATRIX], [128])


def test_both_exports_hand_a_kernel_on_unchanged():
    source = lowered(lambda x, y: jax.nn.softmax(example.make_matmul(128, 128, 128)(x, y)), MATRIX, MATRIX)
    exec(api.export(source, "pallas"), module := {})
    configs = (
        re.findall(r'backend_config = ("[^"]*").*?kernel_name = "(\w+)"', text)
        for text in (
            source.as_text(),
            api.export(source, "stablehlo"),
            lowered(module["main"], MATRIX, MATRIX).as_text(),
        )
    )
    original, *exported = configs
    assert len(original) == 1 and exported == [original, original]


TILE = np.linspace(-0.1, 0.1, 8 * 128, dtype=np.float32).reshape(8, 128)


def trap_of(kernel, x=TILE, **settings):
    with pytest.raises(api.Trap) as raised:
        api.jit(pl.pallas_call(kernel, x, **settings))(x)
    return raised.value


@pytest.mark.parametrize("combine, x", [(jnp.add, TILE), (jnp.maximum, TILE), (jnp.maximum, TILE.astype(np.int32))])
def test_accumulating_into_an_unwritten_output_traps(combine, x):
    def kernel(x_ref, out_ref):
        out_ref[...] = combine(out_ref[...], x_ref[...])

    trap = trap_of(kernel, x)
    assert (trap.message, trap.position.line) == ("uninitialised memory is read", kernel.__code__.co_firstlineno + 1)


@pytest.mark.parametrize("is_scalar", [False, True])
def test_a_result_that_is_only_a_copy_of_unwritten_scratch_traps(is_scalar):
    def kernel(x_ref, out_ref, scratch_ref):
        out_ref[...] = jnp.broadcast_to(scratch_ref[0 if is_scalar else ...], TILE.shape)

    scratch = example.pltpu.SMEM((1,), TILE.dtype) if is_scalar else example.pltpu.VMEM(TILE.shape, TILE.dtype)
    trap = trap_of(kernel, scratch_shapes=[scratch])
    assert (trap.message, trap.position.line) == ("uninitialised memory is read", kernel.__code__.co_firstlineno + 1)


@pytest.mark.filterwarnings("error")  # another kernel is no recompilation of those above
def test_an_output_may_stay_partly_unwritten():
    def kernel(x_ref, out_ref):
        out_ref[:3, :5] = x_ref[:3, :5]

    np.testing.assert_array_equal(api.jit(pl.pallas_call(kernel, TILE))(TILE)[:3, :5], TILE[:3, :5])


def test_an_output_that_nothing_writes_is_not_blamed_on_an_edge_block():
    def kernel(x_ref, out_ref, unused_ref, unused_scalar_ref):
        out_ref[...] = x_ref[...] * 2

    x, block = np.tile(TILE, (3, 1)), pl.BlockSpec((16, 128), lambda i: (i, 0))
    outputs = [block, block, pl.BlockSpec(memory_space=example.pltpu.SMEM)]
    call = pl.pallas_call(kernel, [x, x, TILE[0, :2]], grid=(2,), in_specs=[block], out_specs=outputs)
    np.testing.assert_array_equal(api.jit(call)(x)[0], x * 2)


@pytest.mark.parametrize("has_alias", [False, True])
def test_updating_an_output_in_hbm_traps_without_its_alias(has_alias):
    def kernel(x_ref, out_ref, scratch_ref):
        example.pltpu.sync_copy(out_ref, scratch_ref)
        scratch_ref[...] += 1
        example.pltpu.sync_copy(scratch_ref, out_ref)

    in_hbm, scratch = pl.BlockSpec(memory_space=pl.ANY), example.pltpu.VMEM(TILE.shape, TILE.dtype)
    settings = {"in_specs": [in_hbm], "out_specs": in_hbm, "scratch_shapes": [scratch]}
    if has_alias:
        update = api.jit(pl.pallas_call(kernel, TILE, input_output_aliases={0: 0}, **settings))
        np.testing.assert_array_equal(update(TILE), TILE + 1)
    else:
        trap = trap_of(kernel, **settings)
        assert "uninitialised" in trap.message and trap.position.line == kernel.__code__.co_firstlineno + 2


def test_a_trap_names_its_semaphore_and_only_the_users_files():
    def kernel(x_ref, out_ref, first_ref, scratch1_ref):
        pl.semaphore_signal(scratch1_ref)

    trap = trap_of(kernel, scratch_shapes=[example.pltpu.SemaphoreType.REGULAR] * 2)
    assert "in the scope 'semaphore scratch1_ref'" in trap.notes
    assert trap.position.file == __file__ and "jax_function" not in str(trap)


def test_all_that_is_in_vmem_has_a_line():
    def kernel(x_ref, out_ref):
        out_ref[...] = jax.lax.fori_loop(0, 3, lambda _, y: jnp.dot(y, x_ref[...]) / 8, x_ref[:16])

    x = jax.ShapeDtypeStruct((128, 128), jnp.float32)
    stats = api.jit(pl.pallas_call(kernel, x.update(shape=(16, 128)))).compile(x).estimate(per_kernel=True)
    contents = stats["per_kernel"][0]["vmem"]["contents"]
    assert any(part["what"].startswith("a value") for part in contents)
    assert all(part["position"].startswith(__file__) for part in contents)


def test_spills_have_the_lines_of_their_values(tmp_path):
    def kernel(x_ref, out_ref):
        powers = [x_ref[...] ** n for n in range(2, 14)]
        out_ref[...] = sum(power * sum(powers) for power in powers)

    (chip := tmp_path / "chip.toml").write_text('base = "v5e"\nvector_registers = 8')
    executable = api.jit(pl.pallas_call(kernel, TILE), target=chip).compile(TILE)
    vmem = executable.estimate(per_kernel=True)["per_kernel"][0]["vmem"]
    lines = {part["position"].split(":")[-2] for part in vmem["contents"] if part["what"] == "spilled registers"}
    assert str(kernel.__code__.co_firstlineno + 1) in lines
    assert sum(part["bytes"] for part in vmem["contents"]) == vmem["bytes"]


@pytest.mark.parametrize("is_masked", [False, True])
def test_what_a_block_holds_beyond_its_array_is_uninitialised(is_masked):
    def kernel(x_ref, out_ref):
        rows = 16 * pl.program_id(0) + jax.lax.broadcasted_iota(jnp.int32, x_ref.shape, 0)
        x = jnp.where(rows < 40, x_ref[...], 0) if is_masked else x_ref[...]
        out_ref[...] = x.sum(0, keepdims=True) + 0 * rows

    x, block = np.ones((40, 128), np.float32), pl.BlockSpec((16, 128), lambda i: (i, 0))
    settings = {"grid": (3,), "in_specs": [block], "out_specs": block}
    if is_masked:
        assert api.jit(pl.pallas_call(kernel, x, **settings))(x)[::16, 0].tolist() == [16, 16, 8]
    else:
        assert trap_of(kernel, x, **settings).message == "uninitialised memory is read"


@pytest.mark.parametrize("second", [np.s_[:, 64:], np.s_[:]])
@pytest.mark.parametrize("far_end", ["in_specs", "out_specs"])
def test_two_copies_to_the_same_place_race(second, far_end):
    pltpu, in_hbm = example.pltpu, pl.BlockSpec(memory_space=pl.ANY)

    def kernel(x_ref, out_ref, flags):
        parts = (np.s_[:, :64], second)
        copies = [pltpu.async_copy(x_ref.at[part], out_ref.at[part], flags.at[n]) for n, part in enumerate(parts)]
        for copy in copies:
            copy.wait()

    settings = {"in_specs": [in_hbm]} if far_end == "in_specs" else {"out_specs": in_hbm}
    settings["scratch_shapes"] = [pltpu.SemaphoreType.DMA((2,))]
    if second == np.s_[:]:
        trap = trap_of(kernel, **settings)
        assert "while a DMA" in trap.message and trap.position.line == kernel.__code__.co_firstlineno + 2
    else:
        np.testing.assert_array_equal(api.jit(pl.pallas_call(kernel, TILE, **settings))(TILE), TILE)


@pytest.mark.parametrize("grid", [(), (3,)])
def test_a_kernel_may_overwrite_its_copy_of_an_input(grid):
    def kernel(x_ref, out_ref):
        old = x_ref[...]
        x_ref[...] = old * 2
        out_ref[...] = x_ref[...] - old

    block = pl.BlockSpec(TILE.shape, lambda *_: (0, 0))
    call = pl.pallas_call(kernel, TILE, grid=grid, in_specs=[block], out_specs=block)
    result, x = api.jit(lambda x: (call(x), -x), explain_recompiles=False)(TILE)
    np.testing.assert_array_equal([result, x], [TILE * (4 if grid else 1), -TILE])


def test_a_report_on_a_kernel_that_does_not_fit_quotes_the_error_of_kernels():
    def double(x_ref, out_ref):
        out_ref[...] = 2 * x_ref[...]

    source = lowered(pl.pallas_call(double, MATRIX), MATRIX)
    figures = api.report(source, trials=False, target="v6e", emulate="xla", hbm_limit=1 << 17).figures
    assert not figures["fits"] and "Pallas programs" in figures["mode"]
