"""`api.pack_buffers`, against a check that shares nothing with it."""

import itertools
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tpu_opt import api
from tpu_opt.passes.memory.occupancy import Occupancy
from tpu_opt.passes.memory.packing import height, lower_bound, pack


def checked_height(buffers, offsets):
    assert len(offsets) == len(buffers) and min(offsets, default=0) >= 0
    placed = [(set(range(start, end)), set(range(at, at + size))) for (start, end, size), at in zip(buffers, offsets)]
    for (times, cells), (other_times, other_cells) in itertools.combinations(placed, 2):
        assert not (times & other_times and cells & other_cells)
    return max((at + size for (_, _, size), at in zip(buffers, offsets)), default=0)


@pytest.mark.parametrize(
    ("buffers", "best"),
    [
        ([], 0),
        ([(0, 1, 8), (1, 2, 8)], 8),
        ([(0, 2, 8), (1, 2, 8)], 16),
        ([(0, 1, 8), (1, 2, 3), (1, 2, 5)], 8),
        ([(0, 2, 4), (1, 3, 4), (2, 4, 4), (3, 5, 4)], 8),
        ([(0, 2, 0), (0, 2, 4)], 4),
    ],
)
def test_small_cases_are_packed_perfectly(buffers, best):
    assert checked_height(buffers, api.pack_buffers(buffers)) == best


@pytest.mark.parametrize("limits", [{"time_limit": 0.02}, {"time_limit": 0}, {"capacity": 1, "time_limit": 0.02}])
def test_random_buffers_never_overlap_and_waste_little(limits):
    rng = random.Random(0)
    for _ in range(10):
        buffers = [(start := rng.randrange(30), start + rng.randrange(12), rng.randrange(40)) for _ in range(40)]
        peak = max(sum(size for start, end, size in buffers if start <= time < end) for time in range(42))
        assert checked_height(buffers, api.pack_buffers(buffers, **limits)) <= 1.4 * peak


@pytest.mark.parametrize(
    ("buffer", "message"),
    [
        ((0, 1), "three integers"),
        ((0, 1, 1.5), "three integers"),
        ((2, 1, 1), "buffer 0"),
        ((0, 1, -1), "buffer 0"),
        ((0, 1, 2**63), "too large"),
    ],
)
def test_a_malformed_buffer_is_refused(buffer, message):
    with pytest.raises(api.Error, match=message):
        api.pack_buffers([buffer])


def tiling(seed, count, side=64):
    """A square cut into `count` buffers, so that its side is the best height."""
    rng, pieces = random.Random(seed), [(0, side, side)]
    while len(pieces) < count:
        start, end, size = pieces.pop(
            max(range(len(pieces)), key=lambda i: (pieces[i][1] - pieces[i][0]) * pieces[i][2])
        )
        if size == 1 or (end - start > 1 and rng.random() < 0.5):
            pieces += [(start, cut := rng.randrange(start + 1, end), size), (cut, end, size)]
        else:
            pieces += [(start, end, cut := rng.randrange(1, size)), (start, end, size - cut)]
    return pieces


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(-5, 25), st.integers(0, 12), st.integers(0, 20)), max_size=70))
@pytest.mark.slow
def test_any_buffers_are_packed_validly_and_reproducibly(rows):
    buffers = [(start, start + length, size) for start, length, size in rows]
    offsets = pack(buffers)
    checked_height(buffers, offsets)
    assert height(buffers, offsets) >= lower_bound(buffers) and pack(buffers) == offsets


def test_the_search_finds_tilings_that_the_first_heuristic_misses():
    cases = [tiling(seed, 40) for seed in range(6)]
    assert sum(height(buffers, pack(buffers, None, lambda: False)) > 64 for buffers in cases) >= 3
    assert [checked_height(buffers, pack(buffers, None, lambda: True)) for buffers in cases] == [64] * 6


def test_a_capacity_that_is_met_ends_the_work():
    assert pack(tiling(0, 40), 10**30, lambda: pytest.fail("nothing is left to do"))


def test_the_search_gives_up_on_a_bound_that_cannot_be_met():
    buffers = [(0, 1, 2), (0, 2, 2), (1, 3, 1), (1, 4, 1), (2, 4, 1), (2, 3, 1), (3, 5, 2), (4, 5, 2)]
    assert checked_height(buffers, api.pack_buffers(buffers, time_limit=float("inf"))) == 5 > lower_bound(buffers)


def test_many_buffers_and_distant_times():
    rng = random.Random(0)
    buffers = [(10**30 + i, 10**30 + i + rng.choice([1, 3, 9, 2000]), rng.randrange(1, 99)) for i in range(4000)]
    offsets = api.pack_buffers(buffers, time_limit=0)
    for time in range(10**30, 10**30 + 6000, 97):
        live = sorted((at, at + size) for (start, end, size), at in zip(buffers, offsets) if start <= time < end)
        assert all(below[1] <= above[0] for below, above in itertools.pairwise(live))
    assert height(buffers, offsets) <= 1.2 * lower_bound(buffers)


def test_occupancy_finds_the_lowest_gap_among_short_and_long_entries():
    random, occupancy, entries = np.random.default_rng(0), Occupancy(), []
    for _ in range(300):
        start, size = int(random.integers(6000)), int(random.integers(1, 9))
        end = start + int(random.choice([1, 50, 1024, 1025, 3000]))
        taken = {at for s, e, low, n in entries if s < end and e > start for at in range(low, low + n)}
        lowest = next(at for at in range(5000) if taken.isdisjoint(range(at, at + size)))
        assert occupancy.lowest(start, end, size, 1 << 20) == lowest
        assert occupancy.lowest(start, end, size, lowest + size - 1) is None
        number = occupancy.add(start, end, lowest, size)
        assert occupancy.is_free(start, end, lowest, size, number) and not occupancy.is_free(start, end, lowest, 1, -1)
        entries.append((start, end, lowest, size))
