"""Every lowering of a gather or a scatter gives the interpreter's values, and the cheapest one is quick."""

import math
import random

import numpy as np
import pytest
from indexing_support import assert_equal
from random_indexing import RandomIndexing
from test_arranging import arranged_at_random
from test_properties import seeds
from tpu_opt import api
from tpu_opt.cost import rates
from tpu_opt.dialects import xla
from tpu_opt.passes import lowerings
from tpu_opt.targets.chip import load_chip


@pytest.mark.parametrize("seed", seeds(12))
def test_any_lowering_of_a_random_gather_or_scatter(seed, monkeypatch):
    program, rng, price = RandomIndexing(seed), random.Random(seed), lowerings.piece_cycles
    monkeypatch.setattr(lowerings, "piece_cycles", lambda *piece: rng.random() if price(*piece) < 3e6 else math.inf)
    expected = [x.astype(np.float64) for x in api.interpret(program.module, *program.arrays)]
    options = {"target": rng.choice(["v3", "v5e"]), "vmem_bytes": rng.choice([1 << 19, 1 << 22])}
    if seed % 3 == 0:
        arranged_at_random(program.module, rng)
    run = api.compile(program.module, opt_level=rng.choice([1, 2]), **options).run(*program.arrays)
    assert run.stats["host_ops"] == 0
    assert_equal(run.outputs, expected)


def taken(x, indices, dim):
    """NumPy's `take`."""
    sizes = [1 if d == dim else n for d, n in enumerate(x.dims)]
    kept = [d for d in range(x.rank + indices.rank - 1) if not dim <= d < dim + indices.rank]
    fields = {"collapsed_slice_dims": [dim], "start_index_map": [dim], "index_vector_dim": indices.rank}
    return x.builder.op(xla.GatherOp, [x, indices], offset_dims=kept, slice_sizes=sizes, **fields)


def added(dims, indices, updates):
    """Adds the updates into zeros, along the first dimension."""
    g, window = updates.builder, range(indices.rank, updates.rank)
    region = g.region([updates.shape.with_dims(())] * 2, api.Tensor.__add__)
    fields = {"inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0], "index_vector_dim": indices.rank}
    operands = [g.full(0, updates.shape.with_dims(dims)), indices, updates]
    return g.op(xla.ScatterOp, operands, regions=[region], update_window_dims=window, **fields)


def windows(g):
    return g.iota([9, 2048], 0) + g.iota([9, 2048], 1)


def shifted(g):
    x = g.argument([8, 256, 512]).reshape([8, 512, 256]).slice_in(1, 1, 512)
    return x.reshape([8, 256, 511]).slice_in(2, 0, 256)


STREAMING = {
    "a small table": lambda g: taken(g.argument([16]), g.argument([512, 1024], "i32"), 0),
    "rows of a table": lambda g: taken(g.argument([500, 256]), g.argument([4096], "i32"), 0),
    "a narrow last dimension": lambda g: taken(g.argument([256, 300, 2]), g.argument([9], "i32"), 2),
    "upsampling": lambda g: taken(g.argument([1024, 512]), g.iota([1024], 0) / 2, 1),
    "overlapping windows": lambda g: taken(g.argument([2056, 128]), windows(g), 0),
    "the gradient of overlapping windows": lambda g: added([2056, 128], windows(g), g.argument([9, 2048, 128])),
    "the gradient of an embedding": lambda g: added([4000, 512], g.argument([2048], "i32"), g.argument([2048, 512])),
    "relative positions": shifted,
}


@pytest.mark.parametrize("name", STREAMING)
def test_it_takes_about_as_long_as_streaming_its_arrays(name):
    g, chip = api.Graph(), load_chip("v5e")
    result = STREAMING[name](g)
    size = sum(4 * xla.shape_of(x).size for x in (*g.block.args, result.value))
    assert api.compile(g.finish(result)).estimate()["cycles"] < 2 * (rates.kernel(chip) + rates.hbm(chip, size))


@pytest.mark.parametrize("scatters", [False, True])
def test_single_elements_of_a_long_array_take_a_few_cycles_each(scatters):
    g = api.Graph()
    indices = g.argument([128, 256], "i32")
    result = (
        added([100_000], indices, g.argument(indices.dims)) if scatters else taken(g.argument([100_000]), indices, 0)
    )
    assert api.compile(g.finish(result)).estimate()["cycles"] < 6 * indices.shape.size
