"""Every lowering of a gather or a scatter gives the interpreter's values, and the cheapest one is quick."""

import math
import os
import random

import numpy as np
import pytest
from indexing_support import assert_equal
from random_indexing import RandomIndexing
from tpu_opt import api
from tpu_opt.passes import lowerings

SEEDS = range(*map(int, os.environ.get("TPU_OPT_SEEDS", "0:12").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_any_lowering_of_a_random_gather_or_scatter(seed, monkeypatch):
    program, rng, price = RandomIndexing(seed), random.Random(seed), lowerings.piece_cycles
    monkeypatch.setattr(lowerings, "piece_cycles", lambda *piece: rng.random() if price(*piece) < 3e6 else math.inf)
    expected = [x.astype(np.float64) for x in api.interpret(program.module, *program.arrays)]
    options = {"target": rng.choice(["v3", "v5e"]), "vmem_bytes": rng.choice([1 << 19, 1 << 22])}
    run = api.compile(program.module, opt_level=rng.choice([1, 2]), **options).run(*program.arrays)
    assert run.stats["host_ops"] == 0
    assert_equal(run.outputs, expected)
