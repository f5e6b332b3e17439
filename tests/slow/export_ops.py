"""Rare ops and awkward kernels through both exports. Run it by name, with pytest; `make test` leaves it out."""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest
from tpu_opt import api

os.environ["JAX_PLATFORMS"] = "cpu"
jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax
checks = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "exports.py"))


def normal(*dims):
    return np.random.default_rng(dims).standard_normal(dims, np.float32)


def rare_ops(x):
    whole, small = (x * 100).astype(jnp.int32), jnp.tanh(x)
    return [
        *(f(small) for f in (lax.erf, lax.erfc, lax.erf_inv, lax.asin, lax.sinh, lax.exp2, lax.cbrt, lax.round)),
        lax.nextafter(x, small),
        lax.reduce_precision(x, 5, 7),
        lax.bitcast_convert_type(x, jnp.uint8),
        lax.population_count(whole) + lax.clz(whole) + whole**3 + whole // 7,
        jnp.cumsum(x, 1),
        jnp.argmax(x, 0),
        *lax.top_k(x, 3),
        lax.pad(x, 1.0, [(1, -1, 1), (0, 2, 0)]),
        x.at[whole[0] % 4].max(1.0),
        jnp.where(np.arange(8) % 3 == 0, x, np.arange(8, dtype=np.float32) ** 0.5),
        lax.switch(whole[0, 0] % 3, [jnp.sin, jnp.cos, jnp.abs], x),
        lax.rng_bit_generator(jnp.ones(4, jnp.uint32), (6,))[1],
    ]


def heads_on_lanes(x):
    q = x.reshape(2, 256, 4, 64)
    weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, q) / 16)
    return [jnp.einsum("bhqk,bkhd->bqhd", weights, q).reshape(x.shape)]


def reversed_cell(w, x):
    return lax.scan(lambda h, row: (h := jnp.tanh(h @ w / 16 + row), h), jnp.zeros((8, 128)), x, reverse=True)


def ragged(x, y):
    return [(x @ y).max(1), jnp.any(x > 3, 0), x.T * 2]


def one_layer(stack, x):
    return [jnp.tanh(lax.dynamic_index_in_dim(stack, (x[0, 0] > 0) + 1, keepdims=False)) * x.sum()]


def shifted(x):
    padded = jnp.pad(x, ((3, 0), (0, 0)))
    return [jnp.tanh(padded[:-3]), jnp.concatenate([-x[:, 64:], x[:, :64]], 1)]


CASES = {
    rare_ops: [(4, 8)],
    heads_on_lanes: [(2, 256, 256)],
    reversed_cell: [(128, 128), (64, 8, 128)],
    ragged: [(300, 700), (700, 130)],
    one_layer: [(3, 16, 128), (16, 128)],
    shifted: [(1000, 128)],
}


@pytest.mark.parametrize("form", ["stablehlo", "pallas"])
@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_an_export_gives_the_reference_values(function, form):
    arrays = [normal(*dims) for dims in CASES[function]]
    lowered = jax.jit(function).trace(*arrays).lower(lowering_platforms=("tpu",))
    text = api.export(lowered, form, **({"to_pallas": "*", "vmem_bytes": 1 << 20} if form == "pallas" else {}))
    assert form == "stablehlo" or "pallas_call" in text
    assert checks["error"](checks[f"run_{form}"](text, arrays), api.interpret(lowered, *arrays)) < 1e-4
