"""One layer for each fusion pattern, at any size. The benchmark times them, and the tests check their values."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tpu_opt.api import Graph, Tensor
from tpu_opt.dialects import xla
from xdsl.dialects.builtin import ModuleOp

from .transformer_block import gelu, softmax


class Sizes(NamedTuple):
    batch: int = 4
    tokens: int = 1024
    width: int = 1024
    hidden: int = 4096
    heads: int = 8
    state: int = 16
    experts: int = 8
    pixels: int = 56
    channels: int = 128
    patch: int = 16


def relu(x: Tensor) -> Tensor:
    return x.maximum(0)


def silu(x: Tensor) -> Tensor:
    return x * x.logistic()


def rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    wide = x.astype("f32")
    return (wide * ((wide * wide).sum(-1, keepdims=True) / x.dims[-1] + 1e-5).rsqrt()).astype(x.dtype) * gain


def layer_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    wide = x.astype("f32")
    return rms_norm(wide - wide.sum(-1, keepdims=True) / x.dims[-1], gain.astype("f32")).astype(x.dtype) + bias


def weights_of(q: Tensor, k: Tensor) -> Tensor:
    """Causal attention's, for `[batch, head, token, feature]`."""
    scores = q.dot(k, ([3], [3]), ([0, 1], [0, 1])).astype("f32") * q.dims[-1] ** -0.5
    rows, columns = (q.builder.iota(scores.dims[2:], d) for d in (0, 1))
    return softmax((rows >= columns).select(scores, -math.inf)).astype(q.dtype)


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """For `[batch, token, head, feature]`."""
    half = x.dims[3] // 2
    turned = x.builder.concatenate([-x.slice_in(3, half, 2 * half), x.slice_in(3, 0, half)], 3)
    return x * cos.broadcast(x.dims, [1, 3]) + turned * sin.broadcast(x.dims, [1, 3])


def convolution(x: Tensor, kernel: Tensor, stride: int = 1, pad: Sequence[int] = (0, 0), groups: int = 1) -> Tensor:
    count = x.rank - 2
    window = {"strides": stride, "low": pad[0], "high": pad[1], "lhs_dilation": 1, "rhs_dilation": 1}
    fields = {key: [number] * count for key, number in window.items()}
    return x.builder.op(xla.ConvolutionOp, [x, kernel], None, feature_groups=groups, **fields)


def ssm_step(state: Tensor, a: Tensor, u: Tensor, dt: Tensor, b: Tensor, c: Tensor) -> list[Tensor]:
    """The state is `[batch, feature, n]`. Gives the next one and the output."""
    a, wide, dt, b, c = (x.astype("f32") for x in (a, u, dt, b, c))
    dims = state.dims
    state = (dt.broadcast(dims, [0, 1]) * a).exp() * state + (dt * wide).broadcast(dims, [0, 1]) * b.broadcast(
        dims, [0, 2]
    )
    return [state, state.dot(c, ([2], [1]), ([0], [0])).astype(u.dtype)]


def scan(a: Tensor, u: Tensor, dt: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Time is the first dimension."""
    a, dt = -abs(a), abs(dt)

    def step(time: Tensor, state: Tensor, ys: Tensor) -> list[Tensor]:
        state, y = ssm_step(state, a, *(x.at(time) for x in (u, dt, b, c)))
        return [state, ys.dynamic_update_slice(y.reshape([1, *y.dims]), [time, 0, 0])]

    start = u.builder.full(0, u.shape.with_dims([u.dims[1], *a.dims])).astype("f32")
    return u.builder.for_loop(u.dims[0], [start, u.like(0)], step)[1]


def route(x: Tensor, router: Tensor, k: int = 2) -> list[Tensor]:
    gates, choice = x.builder.ops(xla.TopKOp, [softmax(x.dot(router, ([1], [0]), dtype="f32"))], k=k)
    return [gates / gates.sum(-1, keepdims=True), choice]


Layer = tuple[Callable[..., Tensor | Sequence[Tensor]], list[tuple[int, ...]]]


def layers(n: Sizes) -> dict[str, Layer]:
    """For each pattern, a function and the sizes of its arguments."""
    rows, head = n.batch * n.tokens, n.width // n.heads
    x, up, down, bias, gain = (rows, n.width), (n.width, n.hidden), (n.hidden, n.width), (n.hidden,), (n.width,)
    square, heads, table = (n.width, n.width), (n.batch, n.heads, n.tokens, head), (n.tokens, head)
    sequence, split = (n.batch, n.tokens, n.width), (n.batch, n.tokens, n.heads, head)
    step = [(n.batch, n.width)] * 2 + [(n.batch, n.state)] * 2
    stack = (n.experts, n.width, n.hidden)
    image, kernel, channel = (
        (8 * n.batch, n.pixels, n.pixels, n.channels),
        (3, 3, n.channels, n.channels),
        (n.channels,),
    )
    return {
        "gemm_relu": (lambda x, w: relu(x @ w), [x, up]),
        "gemm_gelu": (lambda x, w: gelu(x @ w), [x, up]),
        "gemm_silu": (lambda x, w: silu(x @ w), [x, up]),
        "gemm_bias_relu": (lambda x, w, b: relu(x @ w + b), [x, up, bias]),
        "gemm_bias_gelu": (lambda x, w, b: gelu(x @ w + b), [x, up, bias]),
        "add_relu": (lambda x, y: relu(x + y), [x, x]),
        "add_gelu": (lambda x, y: gelu(x + y), [x, x]),
        "fma_relu": (lambda x, y, z: relu(x * y + z), [x, x, x]),
        "geglu": (lambda x, gate, up: gelu(x @ gate) * (x @ up), [x, up, up]),
        "attention_qkv_projection": (lambda x, q, k, v: [x @ q, x @ k, x @ v], [x, square, square, square]),
        "attention_scores_softmax": (weights_of, [heads, heads]),
        "ffn_gelu": (lambda x, w, b, v, c: gelu(x @ w + b) @ v + c, [x, up, bias, down, gain]),
        "residual_layernorm": (lambda x, y, g, b: [layer_norm(total := x + y, g, b), total], [x, x, gain, gain]),
        "flash_attention": (lambda q, k, v: weights_of(q, k) @ v, [heads] * 3),
        "llama_rmsnorm": (rms_norm, [x, gain]),
        "llama_residual_rmsnorm": (lambda x, y, g: [rms_norm(total := x + y, g), total], [x, x, gain]),
        "llama_swiglu": (lambda x, gate, up: silu(x @ gate) * (x @ up), [x, up, up]),
        "llama_rope": (rope, [split, table, table]),
        "llama_attention_rope": (
            lambda x, w, cos, sin: rope((x @ w).reshape(split), cos, sin),
            [sequence, square, table, table],
        ),
        "mamba_selective_scan": (scan, [(n.width, n.state), *((n.tokens, *dims) for dims in step)]),
        "mamba_conv_silu": (
            lambda x, w, b: silu(convolution(x, w, pad=(3, 0), groups=n.width) + b),
            [sequence, (4, 1, n.width), gain],
        ),
        "mamba_ssm_update": (
            lambda state, *rest: ssm_step(state.astype("f32"), *rest),
            [(n.batch, n.width, n.state), (n.width, n.state), *step],
        ),
        "moe_topk_gating": (route, [x, (n.width, n.experts)]),
        "moe_expert_gemm": (
            lambda x, gate, up: silu(x @ gate) * (x @ up),
            [(n.experts, 2 * rows // n.experts, n.width), stack, stack],
        ),
        "moe_combine_experts": (
            lambda h, w, gates, x: x + ((y := h @ w) * gates.broadcast(y.dims, [0, 1])).sum(0),
            [(n.experts, *x), (n.experts, *square), (n.experts, rows), x],
        ),
        "conv_bn_relu": (
            lambda x, w, mean, variance, g, b: relu(
                (convolution(x, w, pad=(1, 1)) - mean) * (g * (abs(variance) + 1e-5).rsqrt()) + b
            ),
            [image, kernel, *[channel] * 4],
        ),
        "conv_relu": (lambda x, w, b: relu(convolution(x, w, pad=(1, 1)) + b), [image, kernel, channel]),
        "vit_patch_embedding": (
            lambda x, w, b: convolution(x, w, n.patch) + b,
            [(8 * n.batch, 4 * n.pixels, 4 * n.pixels, 3), (n.patch, n.patch, 3, n.width), gain],
        ),
    }


def build(layer: Layer, dtype: str = "bf16") -> ModuleOp:
    graph, (function, sizes) = Graph(), layer
    results = function(*(graph.argument(dims, dtype) for dims in sizes))
    return graph.finish(*([results] if isinstance(results, Tensor) else results))
