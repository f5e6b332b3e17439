"""An estimate skips the steady trips of a loop, and gives the figures of simulating them all."""

import random

import numpy as np
import pytest
from tpu_opt import api
from tpu_opt.reports.links import link_statistics
from tpu_opt.runtime.plan import EstimatePlan
from tpu_opt.runtime.program import DEFAULT_MAX_CYCLES
from tpu_opt.runtime.simulator import engine
from tpu_opt.runtime.simulator.engine.scalars import arithmetic
from tpu_opt.runtime.simulator.partial import PartialRun
from tpu_opt.runtime.simulator.steady import skipper
from tpu_opt.runtime.simulator.steady.drift import Drift, result_drift

MEMORY = f".memory vmem={1 << 20} hbm={1 << 34}"
FETCH = "dma hbm[0+s0*4096], vmem[0], #0, #4096; dmawait #0"
SEND = "chipid -> s1; sadd s1, #{} -> s1; srem s1, #4 -> s1; rdma s1, #1, hbm[0+s0*512], hbm[512], #0, #6144"
RING = ".topology 4"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    for name in ("PATIENCE_IN_MAIN", "PATIENCE_IN_KERNELS", "PATIENCE_WITHOUT_COPIES"):
        monkeypatch.setattr(skipper, name, 2000)


def looped(body, trips, header="", before="", after="", kernels=""):
    """The register s0 counts the trips."""
    loop = f"top:\nple #{trips}, s0 -> p0; leave @end if p0\n{body}\nsadd s0, #1 -> s0; jump @top\nend:"
    return api.compile(
        f"{header}\n{MEMORY}\nkernel main {{\nsmov #0 -> s0\n{before}\n{loop}\n{after}\nhalt\n}}\n{kernels}"
    )


def estimated(executable, given=None, **options):
    plan = EstimatePlan(executable._image, given or {})
    return executable._simulator.estimate(options.pop("max_cycles", DEFAULT_MAX_CYCLES), plan, **options)


def share_simulated(executable, given=None, **options):
    """Checks that skipping changes no figure, and returns the share of the work that it leaves."""
    results = [estimated(executable, given, every_trip=every_trip, **options) for every_trip in (False, True)]
    figures = [
        (*r[1:4], *r.activity[1:], r.traffic.copies, link_statistics(executable._image, executable._kernels, r.traffic))
        for r in results
    ]
    np.testing.assert_equal(*figures)
    return results[0].work / results[1].work


LOOPS = {
    "a copy": {"body": FETCH},
    "a word at a time": {"body": "dma hbm[0+s0*4], smem[0], #0, #4; dmawait #0; sld [0] -> s1"},
    "rows that straddle granules": {"body": "dma hbm[0+s0*384], vmem[0], #0, #384; dmawait #0"},
    "a prefetch into two slots": {
        "body": """sand s0, #1 -> s1; sxor s1, #1 -> s2; dma hbm[0+s0*512], vmem[0+s2*512], s2, #512; dmawait s1
            vld [0+s1*512], #1, #1 -> v0; call @nothing""",
        "after": "dmawait #0; dmawait #1",
        "kernels": "kernel nothing {\nret\n}",
    },
    "slots that swap": {
        "before": "smov #0 -> s1",
        "body": "ssub #1, s1 -> s1; dma hbm[0], vmem[0], s1, #512; dmawait s1",
    },
    "half a word of a row that has no formula": {
        "body": """smul s0, s0 -> s1; sand s1, #1 -> s2; sand s1, #1022 -> s3; lea [0+s2*2] -> a0
            dma vmem[0], hbm[a0+s3*512], #0, #2, #128, #4, #4; dmawait #0"""
    },
    "a rare branch": {"body": f"{FETCH}; peq s0, #12345 -> p1; dma hbm[0], vmem[0], #0, #65536 if p1; dmawait #0"},
    "every third trip": {"body": f"srem s0, #3 -> s1; peq s1, #0 -> p1; jump @rest if p1; {FETCH}\nrest:"},
    "a size that grows to a limit": {"body": "smin s0, #700 -> s1; dma hbm[0], vmem[0], #0, s1; dmawait #0"},
    "an address that is carried in SMEM": {
        "before": "lea [2140000256] -> a0; ast a0, [8]",
        "body": "ald [8] -> a0; dma hbm[a0], vmem[0], #0, #512; dmawait #0; lea [a0+512] -> a0; ast a0, [8]",
    },
    "a scalar that wraps around": {"before": "smov #7 -> s2", "body": f"{FETCH}; sadd s2, #300000 -> s2"},
    "credits in flight": {
        "before": "dma hbm[0], vmem[0], #3, #512; dmasignal #3, #1",
        "body": "dma hbm[0], vmem[512], #3, #512; dmasignal #3, #1; dmatake #3, #1; call @nothing",
        "after": "dmatake #3, #1",
        "kernels": "kernel nothing {\nret\n}",
    },
    "two cores": {"header": ".target v4\n.cores 2", "body": f"{FETCH}; barrier"},
    "a ring": {"header": RING, "body": f"{SEND.format(1)}; semwait #1, #12; dmawait #0"},
    "copies over two hops, a trip ahead": {
        "header": RING,
        "before": SEND.format(2),
        "body": f"{SEND.format(2)}; semwait #1, #12; dmawait #0",
        "after": "semwait #1, #12",
    },
    "chips that work alone": {"header": RING, "body": FETCH, "after": f"{SEND.format(1)}; semwait #1, #12; dmawait #0"},
}


@pytest.mark.parametrize("name", LOOPS)
def test_skipping_changes_no_figure(name):
    trips = 200 if "rdma" in LOOPS[name]["body"] else 20_000
    assert share_simulated(looped(trips=trips, **LOOPS[name]), every_chip=True) < 0.3


@pytest.mark.parametrize("name", ["a copy", "a prefetch into two slots", "two cores", "a ring"])
def test_the_work_does_not_grow_with_the_trips(name):
    few, many = (estimated(looped(trips=trips, **LOOPS[name])) for trips in (2000, 200_000))
    assert many.work <= few.work + 100 and many.cycles > 99 * few.cycles


@pytest.mark.parametrize(
    "body",
    [
        "smul s0, #8 -> s1; dma hbm[0], vmem[0], #0, s1; dmawait #0",
        "smul s0, s0 -> s1; sand s1, #64 -> s1; peq s1, #0 -> p1; vexp v0 -> v0 if p1; smul s2, #5 -> s2",
        "smul s0, s0 -> s1; sand s1, #4 -> s1; dma vmem[0], hbm[0+s1*1], #0, #2, #128, #4, #4; dmawait #0",
        "vtos v0 -> s1; smul s0, s0 -> s1; sadd s2, s1 -> s2",
    ],
)
def test_trips_that_differ_or_carry_a_scalar_without_a_formula_are_simulated(body):
    assert share_simulated(looped(body, 5000)) == 1


@pytest.mark.slow
def test_a_loop_in_a_kernel_is_skipped_in_each_trip_of_another():
    step = f"{FETCH}; sadd s1, #1 -> s1; plt s1, #3000 -> p1; jump @step if p1"
    kernel = f"kernel grid {{\nsmov #0 -> s1\nstep:\n{step}\nret\n}}"
    assert share_simulated(looped("call @grid", 100, kernels=kernel)) < 0.2


@pytest.mark.slow
def test_a_channel_that_is_never_idle_is_off_by_less_than_a_cycle_a_window(monkeypatch):
    body = "sand s0, #1 -> s1; sxor s1, #1 -> s2; dma hbm[0], vmem[0+s2*524288], s2, #500000; dmawait s1"
    executable = looped(body, 50_000, after="dmawait #0; dmawait #1")
    share_simulated(executable)
    monkeypatch.setattr(skipper, "WORTH_A_MISMATCH", 10_000)
    quick, full = estimated(executable), estimated(executable, every_trip=True)
    assert quick.work < 0.05 * full.work and quick.hbm_bytes == full.hbm_bytes
    assert abs(quick.cycles - full.cycles) <= full.cycles / skipper.CYCLES_FOR_A_MISMATCH
    assert quick.cycles == sum(launch.cycles for launch in quick.activity.launches())


@pytest.mark.parametrize(
    ("body", "limit", "message"),
    [
        ("dma hbm[0+s0*1048576], vmem[0], #0, #512; dmawait #0", DEFAULT_MAX_CYCLES, "out of bounds"),
        ("vld [0+s0*512] -> v0", DEFAULT_MAX_CYCLES, "out of bounds"),
        ("peq s0, #19000 -> p1; fault #0 if p1", DEFAULT_MAX_CYCLES, "text 0"),
        (FETCH, 10**7, "still running after 10000000 cycles"),
    ],
)
def test_a_late_trip_still_traps(body, limit, message):
    with pytest.raises(api.Trap, match=message):
        estimated(looped(body, 20_000), max_cycles=limit)


def compiled_loop(step, trips, *dims, **options):
    """Repeats `step` on an array of 8x128, with the trip's number and an argument of these dimensions."""
    graph = api.Graph()
    x, other, bound = graph.argument((8, 128), "f32"), graph.argument(dims, "f32"), graph.argument((), "i32")
    start, end = graph.constant(0, np.int32), bound if trips is None else trips
    result = graph.while_loop([start, x], lambda i, _: i < end, lambda i, y: [i + 1, step(i, y, other)])[1]
    return api.compile(graph.finish(result), jobs=1, **options)


def layer(i, x, weights):
    return x @ weights.dynamic_slice_in(0, i, 1).reshape((128, 128))


def look_up(_, x, table):
    row = x.slice([0, 0], [1, 1]).reshape(()).astype("i32")
    return table.dynamic_slice_in(0, row, 1).reshape((8, 128)) + x


@pytest.mark.parametrize(("trips", "options"), [(2000, {"target": "v4", "opt_level": 1}), (40_000, {})])
def test_a_scan_over_layers_in_main_and_as_one_kernel(trips, options):
    assert share_simulated(compiled_loop(layer, trips, trips, 128, 128, **options)) < 0.1


def test_trips_that_are_given_and_offsets_that_are_guessed():
    executable = compiled_loop(look_up, None, 100_000, 8, 128, opt_level=1)
    assert share_simulated(executable, {"arg2": 3000}) < 0.1
    assert share_simulated(executable, {"loop0": 3000}) < 0.1


def test_a_loop_whose_values_decide_its_end_is_computed_in_every_trip():
    graph = api.Graph()
    start = graph.argument((8, 128), "f32")
    grown = graph.while_loop([start], lambda x: x.slice([0, 0], [1, 1]).reshape(()) < 300, lambda x: [x + 1])
    assert share_simulated(api.compile(graph.finish(*grown), jobs=1, opt_level=1), {"arg0": 0}) == 1


OPERATIONS = [*engine.CODES][: engine.LEA]
NUMBERS = (0, 1, 2, 3, 7, 8, 12, 31, 96, 255, 1000, -1, -8, -100, 1 << 20, (1 << 31) - 50, -(1 << 31) + 50)


def test_a_drift_holds_for_as_long_as_it_says():
    def some_drift(value):
        if not (step := rng.choice((0, 0, 0, 1, -1, 3, 8, -24))) or rng.random() < 0.6:
            return Drift(step).in_block(value + (1 << 31), 1 << 32)
        reach = rng.choice((5, 99, 1 << 32))
        return Drift(step, False, bounds=(max(value - reach, -(1 << 31)), min(value + reach, (1 << 31) - 1)))

    def after(windows, value, drift):
        if drift.is_exact:
            return value + windows * drift.step
        (least, most), step = drift.bounds, abs(drift.step)
        return value + step * rng.randint(-((value - least) // step), (most - value) // step)

    rng, lasting = random.Random(0), 0
    for _ in range(4000):
        code, values = engine.CODES[rng.choice([*OPERATIONS, "pnot"])], rng.choices(NUMBERS, k=3)
        drifts = [some_drift(value) for value in values]
        result, first = result_drift(code, values, drifts), arithmetic(code, *values)
        lasting += result.is_exact and result.lasts > 1
        for k in {min(k, result.lasts) for k in (1, 2, 5, 1 << 33)}:
            later = arithmetic(code, *(after(k, value, drift) for value, drift in zip(values, drifts)))
            if result.is_exact:
                assert later == first + k * result.step
            else:
                assert (later - first) % (result.step & -result.step) == 0
                assert (later - first - result.sway[0]) % engine.GRANULE <= result.sway[1] - result.sway[0]
                assert result.bounds[0] <= later <= result.bounds[1]
    assert lasting > 1500


def random_body(rng):
    """Scalar arithmetic that reaches SMEM, guards and copies."""

    def operand():
        return rng.choice([f"s{rng.choice([0, 0, *written])}", f"#{rng.choice(NUMBERS[:-3])}"])

    lines, written = [], [rng.randint(1, 5)]
    for _ in range(rng.randint(2, 7)):
        name, result, x, word = rng.choice(OPERATIONS), rng.randint(1, 5), rng.choice(written), 4 * rng.randrange(3)
        operands = ", ".join(operand() for _ in range({"smov": 1, "ssel": 3}.get(name, 2)))
        lines.append(f"{name} {operands} -> s{result}")
        scale = rng.choice([4, 96, 512])
        lines += rng.choices(
            [
                "",
                f"sst s{x}, [{word}]",
                f"sld [{word}] -> s{x}",
                f"plt s{result}, {operand()} -> p1; vexp v0 -> v0 if p1; sadd s{x}, #1 -> s{x} if p1",
                f"sand s{result}, #65535 -> s6; dma hbm[0+s6*{scale}], vmem[0], #0, #200; dmawait #0",
            ],
            [4, 1, 1, 1, 1],
        )
        written.append(result)
    return "\n".join(lines)


@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, 400), marks=pytest.mark.slow)])
@pytest.mark.slow
def test_random_loops_leave_the_same_scalars_and_figures(seeds):
    def ending(simulator, skips):
        run = PartialRun(simulator.image, simulator.tables, EstimatePlan(simulator.image, {}), DEFAULT_MAX_CYCLES, 0)
        result = simulator._simulate([run], None, skips)
        return result.work, (*result[1:4], *result.activity[1:], run.machine.registers, run.machine.smem[:, :3])

    skipped = 0
    for seed in seeds:
        body = random_body(random.Random(seed))
        simulator = looped(body, 3000, before="; ".join(f"smov #{n} -> s{n}" for n in range(1, 6)))._simulator
        (work, ours), (full_work, theirs) = ending(simulator, True), ending(simulator, False)
        np.testing.assert_equal(ours, theirs, body)
        skipped += work < full_work
    assert skipped > len(seeds) / 2
