"""The programs that `roofline.py` measures. Their arrays are bf16, except for the optimizer's."""

from collections.abc import Callable
from functools import partial

from tpu_opt.api import Graph, Tensor
from tpu_opt.examples import transformer_block
from tpu_opt.examples.layers import Sizes, build, convolution, layers, relu, rms_norm, rope, silu, weights_of
from tpu_opt.examples.transformer_block import softmax
from xdsl.dialects.builtin import ModuleOp


def llama_layer(batch: int = 2, tokens: int = 1024, width: int = 2048, heads: int = 16, hidden: int = 5632) -> ModuleOp:
    graph, head = Graph(), width // heads

    def argument(*dims: int) -> Tensor:
        return graph.argument(dims, "bf16")

    x, cos, sin = argument(batch, tokens, width), argument(tokens, head), argument(tokens, head)
    normed = rms_norm(x, argument(width))
    q, k, v = ((normed @ argument(width, width)).reshape([batch, tokens, heads, head]) for _ in range(3))
    q, k, v = (each.transpose([0, 2, 1, 3]) for each in (rope(q, cos, sin), rope(k, cos, sin), v))
    x = x + (weights_of(q, k) @ v).transpose([0, 2, 1, 3]).reshape(x.dims) @ argument(width, width)
    normed = rms_norm(x, argument(width))
    gated = silu(normed @ argument(width, hidden)) * (normed @ argument(width, hidden))
    return graph.finish(x + gated @ argument(hidden, width))


def bottleneck(x: Tensor, *kernels: Tensor) -> Tensor:
    """A residual block of ResNet, with its batch norms folded into the kernels."""
    narrow = relu(convolution(relu(convolution(x, kernels[0])), kernels[1], pad=(1, 1)))
    return relu(x + convolution(narrow, kernels[2]))


def adamw(weights: Tensor, gradient: Tensor, mean: Tensor, variance: Tensor) -> list[Tensor]:
    mean, variance = 0.9 * mean + 0.1 * gradient, 0.999 * variance + 0.001 * gradient * gradient
    return [weights - 1e-3 * (mean / (variance.sqrt() + 1e-8) + 0.01 * weights), mean, variance]


def _matmul(m: int, k: int, n: int) -> Callable[[], ModuleOp]:
    return partial(build, (lambda x, y: x @ y, [(m, k), (k, n)]))


_LAYERS = layers(Sizes())
PROGRAMS: dict[str, Callable[[], ModuleOp]] = {
    "matmul_square": _matmul(4096, 4096, 4096),
    "matmul_skinny": _matmul(16, 4096, 14336),
    "matmul_ragged": _matmul(1000, 3000, 2500),
    "dense_gelu": partial(build, _LAYERS["gemm_bias_gelu"]),
    "layer_norm": partial(build, _LAYERS["residual_layernorm"]),
    "softmax": partial(build, (lambda x: softmax(x.astype("f32")).astype("bf16"), [(8192, 4096)])),
    "attention": partial(build, _LAYERS["flash_attention"]),
    "gpt2_layer": transformer_block.build,
    "llama_layer": llama_layer,
    "resnet_block": partial(
        build, (bottleneck, [(32, 28, 28, 512), (1, 1, 512, 128), (3, 3, 128, 128), (1, 1, 128, 512)])
    ),
    "selective_scan": partial(build, _LAYERS["mamba_selective_scan"]),
    "adamw": partial(build, (adamw, [(4096, 4096)] * 4), "f32"),
}
