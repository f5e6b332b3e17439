"""Trains a small classifier with AdamW on the simulator, and compares its loss with JAX's on the CPU.

    pip install '.[jax]'
    python -m tpu_opt.examples.train_adamw [--steps 50]

The step count is an array in the optimizer's state, and the learning rate is computed from it. So all steps are one
program, which is compiled once.
"""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"  # so that JAX never loads libtpu, which asks a cloud metadata server

import jax
import jax.numpy as jnp
import numpy as np
from tpu_opt import api

BATCH, FEATURES, HIDDEN, CLASSES = 64, 32, 128, 8
PEAK_RATE, WARM_UP, BETA1, BETA2, EPSILON, DECAY = 0.01, 5, 0.9, 0.999, 1e-8, 0.01
TOLERANCE = 1e-3


def loss_of(weights: Any, x: Any, labels: Any) -> Any:
    logits = jax.nn.gelu(x @ weights["w1"] + weights["b1"]) @ weights["w2"]
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, CLASSES)).sum(-1).mean()


def train_step(state: Any, x: Any, labels: Any) -> tuple[Any, Any]:
    loss, gradients = jax.value_and_grad(loss_of)(state["weights"], x, labels)
    step = state["step"] + 1
    rate = PEAK_RATE * jnp.minimum(step / WARM_UP, 1)
    mean = jax.tree.map(lambda m, g: BETA1 * m + (1 - BETA1) * g, state["mean"], gradients)
    square = jax.tree.map(lambda v, g: BETA2 * v + (1 - BETA2) * g * g, state["square"], gradients)

    def updated(w: Any, m: Any, v: Any) -> Any:
        return w - rate * (m / (1 - BETA1**step) / (jnp.sqrt(v / (1 - BETA2**step)) + EPSILON) + DECAY * w)

    weights = jax.tree.map(updated, state["weights"], mean, square)
    return {"weights": weights, "mean": mean, "square": square, "step": step}, loss


def train(step: Callable[..., Any], steps: int) -> list[float]:
    """The loss of each step. The labels come from a random linear teacher."""
    rng = np.random.default_rng(0)

    def matrix(rows: int, columns: int) -> np.ndarray:
        return rng.standard_normal((rows, columns), np.float32) / np.float32(rows**0.5)

    weights = {"w1": matrix(FEATURES, HIDDEN), "b1": np.zeros(HIDDEN, np.float32), "w2": matrix(HIDDEN, CLASSES)}
    state = {name: jax.tree.map(np.zeros_like, weights) for name in ("mean", "square")}
    state |= {"weights": weights, "step": np.int32(0)}
    teacher, losses = matrix(FEATURES, CLASSES), []
    for _ in range(steps):
        x = rng.standard_normal((BATCH, FEATURES), np.float32)
        state, loss = step(state, x, (x @ teacher).argmax(-1).astype(np.int32))
        losses.append(float(loss))
    return losses


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=50)
    steps = max(parser.parse_args(argv).steps, 1)
    on_tpu = api.jit(train_step, donate_argnames="state", matmul_precision="highest", cache=False)
    ours, theirs = train(on_tpu, steps), train(jax.jit(train_step), steps)

    print("step  simulator        JAX")
    for step in sorted({1, *range(10, steps, 10), steps}):
        print(f"{step:4} {ours[step - 1]:10.6f} {theirs[step - 1]:10.6f}")
    difference = np.abs(np.subtract(ours, theirs)).max()
    print(f"{on_tpu.compilations} compilation(s); the losses differ by at most {difference:.1e}")
    print(f"a step takes {on_tpu.stats['microseconds']:.1f} simulated microseconds on {on_tpu.stats['target']}")
    return int(on_tpu.compilations != 1 or not difference < TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
