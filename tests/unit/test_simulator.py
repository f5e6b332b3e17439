"""Small assembly programs, whose cycles and values can be worked out by hand from the chip files."""

import dataclasses
import math

import ml_dtypes
import numpy as np
import pytest
from tpu_opt import api
from tpu_opt.runtime.assembler import assemble

ONE_REGISTER_IN_AND_OUT = """
    .memory vmem=65536
    .argument 8x128x{0} hbm at 0
    .result 8x128x{0} hbm at 4096
"""
FETCH = "dma hbm[0], vmem[0], #0, #4096; dmawait #0; vld [0] -> v0"
DELIVER = "vst v1, [0]; dma vmem[0], hbm[4096], #0, #4096; dmawait #0"
SMALL = ".memory vmem=65536 hbm=65536"
TWO_CORES = ".target v4\n.cores 2\n"
HALT = 4
"""A branch takes 4 cycles."""


def program(body, header=SMALL, kernels=""):
    return api.compile(f"{header}\nkernel main {{\n{body}\nhalt\n}}\n{kernels}")


def applied(body, x):
    """What `body` leaves in v1, given `x` in v0."""
    header = ONE_REGISTER_IN_AND_OUT.format("f32" if x.dtype == np.float32 else "i32")
    return program(f"{FETCH}\n{body}\n{DELIVER}", header).run(x).outputs[0]


def transfer_cycles(size):
    """On v5e: 0.4 microseconds, and 85% of 819 GB/s, at 1.5 GHz."""
    return 600 + math.ceil(size / (819 * 0.85 / 1.5))


@pytest.mark.parametrize(
    ("body", "last_issue"),
    [
        ("smov #0 -> s0; sadd s0, #1 -> s0", 1),
        ("vmov #0 -> v0; vmov #0 -> v1", 1),
        ("{ vmov #0 -> v0; vmov #0 -> v1 }", 0),
        ("vmov #0 -> v0; vadd v0, v0 -> v1", 2),
        ("vld [0] -> v0; vadd v0, v0 -> v1", 4),
        ("sdiv #7, #2 -> s0; smov s0 -> s1", 8),
        ("vexp v0 -> v1; vexp v0 -> v2; vexp v0 -> v3", 4),
        ("vexp v0 -> v1; { vmov #0 -> v2; vmov v1 -> v3 }", 8),
        ("vexp v0 -> v1; vmov #0 -> v1", 7),
        ("vredsum v0 -> v1; vredsum v0 -> v2; vredsum v0 -> v3", 9),
        ("vredsum v0 -> v1; vmov v1 -> v2", 32),
        ("smov #0 -> s0; top: sadd s0, #1 -> s0; plt s0, #10 -> p0; jump @top if p0", 9 * 6 + 3),
        ("dma hbm[0], vmem[0], #0, #65536; dmawait #0", transfer_cycles(65536)),
        ("dma hbm[0], vmem[0], #0, #4, #64, #1024, #512; dmawait #0", transfer_cycles(64 * 512)),
        ("dma hbm[0], hbm[32768], #0, #32768; dmawait #0", transfer_cycles(65536)),
        (
            "dma hbm[0], vmem[0], #0, #32768; dma hbm[0], vmem[32768], #1, #32768; dmawait #0; dmawait #1",
            transfer_cycles(65536),
        ),
    ],
)
def test_cycles(body, last_issue):
    executable = program(body)
    assert executable.estimate()["cycles"] == last_issue + 1 + HALT
    assert executable.run().stats == executable.estimate()


def test_a_call_pays_for_the_launch():
    stats = program("call @idle; call @idle", kernels="kernel idle { ret }").estimate()
    assert stats["cycles"] == 2 * (4 + 1050 + 4) + HALT
    assert (stats["kernels"], stats["microseconds"]) == (2, pytest.approx(stats["cycles"] / 1500))


def test_a_dma_pays_for_every_granule_that_it_touches():
    assert program("dma hbm[510], vmem[0], #0, #4; dmawait #0").estimate()["hbm_bytes"] == 1024


NEAR_2_TO_THE_63 = "smov #-512 -> s0; sst s0, [0]; smov #2147483647 -> s0; sst s0, [4]; ald [0] -> a0"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("vld [61952] -> v0", "out of bounds, at address 65536"),
        ("vst v0, [-512]", "out of bounds"),
        ("sld [1048576] -> s0", "out of bounds"),
        ("dma hbm[65535], vmem[0], #0, #2", "out of bounds"),
        ("dma hbm[0], vmem[512], #0, #4, #3, #0, #-512", "out of bounds"),
        (f"{NEAR_2_TO_THE_63}; sld [a0+508] -> s1", "out of bounds"),
        (f"{NEAR_2_TO_THE_63}; ast a0, [a0+504]", "out of bounds"),
        (f"{NEAR_2_TO_THE_63}; vld [a0] -> v0", "out of bounds"),
        (f"{NEAR_2_TO_THE_63}; dma hbm[a0], vmem[0], #0, #512", "out of bounds, at address 9223372036854775807"),
        (f"{NEAR_2_TO_THE_63}; forget smem[a0], #512", "out of bounds"),
        ("dma hbm[0], vmem[0], #0, #4" + ", #2147483647, #2147483647, #0" * 3, "out of bounds"),
        ("dma hbm[0], vmem[0], #0, #512" + ", #2147483647, #0, #0" * 2, "more bytes than any"),
        ("vld [a0] -> v0", "misaligned|out of bounds"),
        ("vld [4] -> v0", "misaligned"),
        ("ald [4] -> a0", "misaligned"),
        ("dma hbm[0], vmem[3584], #0, #4; vld [0] -> v0", "read while a DMA to it is in flight"),
        ("dma hbm[0], vmem[0], #0, #4; dmawait #1; vld [0] -> v0", "read while a DMA"),
        ("dma hbm[0], smem[0], #0, #4; sld [0] -> s0", "read while a DMA"),
        ("dma hbm[0], vmem[0], #0, #4; dma vmem[0], hbm[512], #1, #4", "read while a DMA"),
        ("dma hbm[0], vmem[0], #0, #4; vst v0, [0]", "written while a DMA"),
        ("dma vmem[0], hbm[0], #0, #4; vst v0, [0]", "written while a DMA"),
        ("dma hbm[0], vmem[0], #0, #4", "halts without having waited"),
        ("dmawait #256", "no such semaphore"),
        ("signal #1, #0", "no such semaphore or core"),
        ("semwait #0, #1", "deadlock"),
        ("ret", "a return without a call"),
        ("call @main", "nested more than 16 deep"),
        ("top: jump @top", "still running after 100000 cycles"),
    ],
)
@pytest.mark.parametrize("mode", ["run", "estimate"])
def test_traps(body, message, mode):
    with pytest.raises(api.Trap, match=message) as raised:
        getattr(program(body), mode)(max_cycles=100_000)
    assert "of kernel 'main'" in str(raised.value)


def test_memory_beside_a_dma_may_be_used():
    body = "dma hbm[0], vmem[4096], #0, #4; vld [0] -> v0; vst v0, [61440]; dmawait #0"
    assert program(body).run().stats["cycles"] == transfer_cycles(512) + 1 + HALT


def test_running_off_the_end_traps():
    with pytest.raises(api.Trap, match="runs past its end"):
        api.compile("kernel main { halt if p0 }").estimate()


def test_the_simulator_checks_bundles_itself():
    """The assembler would refuse this, so the code is moved to a narrower chip afterwards."""
    wide = assemble("kernel main { { vld [0] -> v0; vld [0] -> v1 }; halt }")
    with pytest.raises(api.Trap, match="overfull bundle: 2 load"):
        api.Executable(dataclasses.replace(wide, chip=dataclasses.replace(wide.chip, load_slots=1))).estimate()


@pytest.mark.parametrize("body", ["vmov v9 -> v1", "vld [4096] -> v1", "mpop m0, #0 -> v1", "vmov s5 -> v1"])
def test_what_was_never_written_is_poison(body):
    assert np.isnan(applied(body, np.zeros((8, 128), np.float32))).all()


def test_a_result_that_was_never_written_is_poison():
    assert np.isnan(program("", ".result 4xbf16 hbm at 0").run().outputs[0].astype(np.float32)).all()


X = np.arange(1024, dtype=np.float32).reshape(8, 128)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("vrot.row v0, #3 -> v1", np.roll(X, 3, 0)),
        ("vrot.lane v0, #5 -> v1", np.roll(X, 5, 1)),
        ("vlaneid -> v2; vsubi #127, v2 -> v2; vperm v0, v2 -> v1", X[:, ::-1]),
        ("vredsum v0 -> v1", X.sum(1, keepdims=True) + 0 * X),
        ("vld [1024], #0 -> v1", X[[2] * 8]),
        ("vld [0], #2, #4 -> v1", np.vstack([X[::2], np.full((4, 128), np.nan)])),
        ("vpack.bf16 #0, v0 -> v2; vunpack.bf16 v2, #1 -> v1", X.astype(ml_dtypes.bfloat16).astype(np.float32)),
        ("mclear -> m0; mpush v0, #0 -> m0; vtranspose m0, #8 -> v1", np.pad(X[:, 8:16].T, ((0, 0), (0, 120)))),
        ("pne #0, #0 -> p0; vmov v0 -> v1; vmov #0 -> v1 if p0", X),
        ("vmov #0 -> v1; { vmov v0 -> v2; vmov v1 -> v0 }; vmov v2 -> v1", X),
    ],
)
def test_vector_values(body, expected):
    np.testing.assert_array_equal(applied(body, X), expected)


def test_the_matrix_unit_multiplies_in_bf16_and_sums_in_f32():
    x = np.random.default_rng(0).standard_normal((8, 128), np.float32)
    body = "mclear -> m0; mpush v0, #0 -> m0; matmul m0, m0, #8, #1 -> m1; matmul.acc m0, m0, #8, #1 -> m1"
    rounded = x.astype(ml_dtypes.bfloat16).astype(np.float64)
    np.testing.assert_allclose(applied(f"{body}; mpop m1, #0 -> v1", x)[:, :8], 2 * rounded @ rounded.T, atol=2e-4)


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("sdiv #-7, #2", -3),
        ("srem #-7, #2", -1),
        ("sdiv #7, #0", -1),
        ("srem #7, #0", 7),
        ("sdiv #-2147483648, #-1", -(2**31)),
        ("sdivu #-2, #2", 2**31 - 1),
        ("sadd #2147483647, #1", -(2**31)),
        ("sshl #1, #32", 0),
        ("sshr #-1, #28", 15),
        ("ssar #-8, #99", -1),
        ("sltu #1, #-1", 1),
    ],
)
def test_scalar_values(instruction, expected):
    assert applied(f"{instruction} -> s0; vmov s0 -> v1", np.zeros((8, 128), np.int32))[0, 0] == expected


def test_timing_that_depends_on_data_says_so():
    loop = "vtos v0 -> s0; top: ple s0, #0 -> p0; leave @end if p0; ssub s0, #1 -> s0; jump @top; end:"
    executable = program(f"{FETCH}; {loop}", ONE_REGISTER_IN_AND_OUT.format("i32"))
    once, thrice = (executable.run(np.full((8, 128), count, np.int32)).stats for count in (1, 3))
    assert once["data_dependent"] and not once["provisional"]
    guessed = executable.estimate()
    assert guessed["cycles"] == once["cycles"] and guessed["provisional"]
    assert [(row["basis"], row["microseconds_per_trip"]) for row in guessed["assumptions"]] == [("once", 7 / 1500)]
    assert thrice["cycles"] - once["cycles"] == 2 * 7


def test_a_barrier_holds_the_quicker_core():
    """Core 0 is slow before the barrier and core 1 after it, so only a barrier makes the delays add up."""
    delay = "coreid -> s0; pne s0, #{0} -> p0; jump @past{0} if p0; vredsum v0 -> v1; vmov v1 -> v1; past{0}:"
    apart, together = (
        program(f"{delay.format(0)}; {middle}; {delay.format(1)}", TWO_CORES).estimate()["cycles"]
        for middle in ("smov #0 -> s1", "barrier")
    )
    assert together - apart == 33 - 3


def test_a_semaphore_hands_data_to_the_other_core():
    body = """
        coreid -> s0; peq s0, #0 -> p0; jump @consumer if p0
        sst #42, [0]; dma smem[0], hbm[512], #0, #4; dmawait #0; signal #0, #7; halt
    consumer:
        semwait #7, #1; dma hbm[512], hbm[0], #0, #4; dmawait #0"""
    header = f"{TWO_CORES}.memory hbm=1024\n.result i32 hbm at 0"
    (value,), stats = program(body, header).run()
    assert value == 42
    assert stats["microseconds"] > 2 * 0.4, "the second DMA's latency starts only after the first's"


def test_each_core_has_its_own_registers_and_smem():
    body = "coreid -> s0; sst s0, [0]; barrier; dma smem[0], hbm[s0*512], #0, #4; dmawait #0"
    assert program(body, f"{TWO_CORES}.result i32 hbm at 0\n.result i32 hbm at 512").run().outputs == [0, 1]


def test_a_barrier_that_one_core_misses_is_a_deadlock():
    with pytest.raises(api.Trap, match=r"(?s)deadlock.*core 0 waits at 'barrier.*core 1 has stopped"):
        program("coreid -> s0; peq s0, #0 -> p0; barrier if p0", TWO_CORES).estimate()


def test_another_core_may_not_read_a_copy_that_is_still_being_waited_for():
    program = """.target v4
        .cores 2
        .memory hbm=1024
        kernel main {
          coreid -> s0; peq s0, #0 -> p0; jump @consumer if p0
          sst #42, [0]; dma smem[0], hbm[512], #0, #4; dmawait #0; MEET halt
        consumer:
          smov #0 -> s1; MEET dma hbm[512], hbm[0], #0, #4; dmawait #0; halt
        }"""
    api.compile(program.replace("MEET", "barrier;")).run()
    with pytest.raises(api.Trap, match="read while a DMA to it is in flight"):
        api.compile(program.replace("MEET", "")).run()


@pytest.mark.parametrize("copy", ["hbm[0], smem[0]", "smem[0], hbm[0]"])
def test_a_scalar_store_under_a_copy_traps(copy):
    with pytest.raises(api.Trap, match="written while a DMA"):
        api.compile(f".memory hbm=512\nkernel main {{ dma {copy}, #0, #4; sst #1, [0]; dmawait #0; halt }}").estimate()
