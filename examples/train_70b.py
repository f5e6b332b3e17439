"""Trains a model with the sizes of Llama 3 70B, fully sharded: 80 scanned layers, bf16 compute and AdamW in f32.

tpu-sim --chips=256 --estimate examples/train_70b.py
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

LAYERS, WIDTH, HIDDEN, KV_WIDTH, HEAD, VOCABULARY, TOKENS = 80, 8192, 28672, 1024, 128, 128256, 1024
IN_A_LAYER = {"q": (WIDTH, WIDTH), "k": (WIDTH, KV_WIDTH), "v": (WIDTH, KV_WIDTH), "o": (WIDTH, WIDTH)}
IN_A_LAYER |= {"gate": (WIDTH, HIDDEN), "up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}
SHAPES = {name: (LAYERS, *dims) for name, dims in IN_A_LAYER.items()}
SHAPES |= {"embedding": (VOCABULARY, WIDTH), "head": (WIDTH, VOCABULARY)}
Weights = dict[str, jax.Array]

mesh = jax.make_mesh((jax.device_count(),), ("devices",), axis_types=(jax.sharding.AxisType.Auto,))
first, second = (jax.NamedSharding(mesh, spec) for spec in (jax.P("devices"), jax.P(None, "devices")))
shardings = {name: first if name == "head" else second for name in SHAPES}


@functools.partial(jax.jit, out_shardings=(shardings,) * 3)
def start() -> tuple[Weights, Weights, Weights]:
    keys = dict(zip(SHAPES, jax.random.split(jax.random.key(0), len(SHAPES))))
    zeros = {name: jnp.zeros(dims) for name, dims in SHAPES.items()}
    return {name: 0.02 * jax.random.normal(keys[name], dims) for name, dims in SHAPES.items()}, zeros, zeros


def norm(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.mean(x.astype(jnp.float32) ** 2, -1, keepdims=True) + 1e-6).astype(x.dtype)


@jax.checkpoint
def layer(x: jax.Array, weights: Weights) -> tuple[jax.Array, None]:
    w, h = {name: array.astype(jnp.bfloat16) for name, array in weights.items()}, norm(x)
    q, k, v = ((h @ w[name]).reshape(*x.shape[:2], -1, HEAD) for name in "qkv")
    x = x + jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ w["o"]
    h = norm(x)
    return jax.lax.with_sharding_constraint(x + (jax.nn.silu(h @ w["gate"]) * (h @ w["up"])) @ w["down"], first), None


def loss(weights: Weights, tokens: jax.Array) -> jax.Array:
    x = jax.lax.with_sharding_constraint(weights["embedding"].astype(jnp.bfloat16)[tokens[:, :-1]], first)
    x, _ = jax.lax.scan(layer, x, {name: weights[name] for name in IN_A_LAYER})
    logits = (norm(x) @ weights["head"].astype(jnp.bfloat16)).astype(jnp.float32)
    return jnp.mean(jax.nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, tokens[:, 1:, None], -1)[..., 0])


@functools.partial(jax.jit, donate_argnums=(0, 1, 2), out_shardings=(shardings,) * 3)
def step(weights: Weights, means: Weights, squares: Weights, tokens: jax.Array) -> tuple[Weights, Weights, Weights]:
    gradients = jax.grad(loss)(weights, tokens)
    means = jax.tree.map(lambda mean, g: 0.9 * mean + 0.1 * g, means, gradients)
    squares = jax.tree.map(lambda square, g: 0.95 * square + 0.05 * g * g, squares, gradients)
    weights = jax.tree.map(lambda w, m, s: w - 1e-4 * (m / (jnp.sqrt(s) + 1e-8) + 0.1 * w), weights, means, squares)
    return weights, means, squares


state, random = start(), np.random.default_rng(0)
print(f"{sum(array.size for array in state[0].values()) / 1e9:.1f} billion weights on {jax.device_count()} devices")
for _ in range(3):
    state = step(*state, jax.device_put(random.integers(0, VOCABULARY, (mesh.size, TOKENS + 1), np.int32), first))
