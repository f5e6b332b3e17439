"""The built-in patterns."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from xdsl.ir import SSAValue

from ...dialects import xla
from . import blocks as b
from . import dataflow
from .attention import normalise_last
from .gating import unroll_top_k
from .matcher import Match, Matcher, anything, chain, dot, op, optional, outside, reduction, spread
from .patches import is_patchwise, patches_as_matmul
from .registry import Pattern, add
from .safe_softmax import safe_softmax

_MOST_USERS = 32
"""Of one value, that a pattern looks at. Looking at all for each of them would take quadratic time."""


def _scores(x: Matcher) -> Matcher:
    """Scaled, masked and soft-capped in any order."""
    return chain(lambda s: b.scaled(s) | b.any_mask(s) | op("tanh", s), x, 6)


def _feed_forward() -> Matcher:
    """The gradient of the second layer's weights also takes the activations, but sums over the tokens."""

    def sums_features(product: SSAValue) -> bool:
        found = product.owner
        assert isinstance(found, xla.DotOp)
        return found.lhs_contract == (found.shapes[0].rank - 1,) and not b.is_batched(product)

    return optional(b.bias_add, op("dot", b.gelu(b.projection())).where(sums_features))


def _three_projections(result: SSAValue, match: Match) -> Iterator[Match]:
    """From the last of them, or from one whose result is cut in three."""
    last = result.owner
    assert isinstance(last, xla.DotOp)
    if b.is_batched(result):
        return
    layers = [_with_bias(last)]
    parts = [user for user in dataflow.users(layers[0][-1].result) if isinstance(user, xla.SliceOp)]
    if len(parts) == 3 and sum(part.shape.size for part in parts) == last.shape.size:
        into_heads = all(isinstance(use.operation, xla.ReshapeOp) for part in parts for use in part.result.uses)
        if into_heads or len({part.shape for part in parts}) == 1:
            yield match.including(*layers[0])
    x = (last.lhs, last.lhs_contract)
    same = [use.operation for use in islice(last.lhs.uses, _MOST_USERS) if use.index == 0]
    dots = [other for other in same if isinstance(other, xla.DotOp) and (other.lhs, other.lhs_contract) == x]
    if len(dots) == 3:
        yield match.including(*(member for each in dots for member in _with_bias(each)))


def _with_bias(product: xla.DotOp) -> list[xla.Op]:
    found = list(dataflow.users(product.result))
    if len(found) == 1 and isinstance(found[0], xla.AddOp) and any(map(dataflow.is_spread, found[0].operands)):
        return [product, found[0]]
    return [product]


def _declare(family: str, name: str, description: str, matcher: Matcher, **more: Any) -> None:
    add(Pattern(name, family, description, matcher, **more))


_gemm, _convolution, _sum = dot(), op("convolution"), b.tensor + anything.where(lambda x: not dataflow.is_uniform(x))

_declare("generic", "gemm_relu", "a matmul and ReLU", b.relu(_gemm))
_declare("generic", "gemm_gelu", "a matmul and GELU", b.gelu(_gemm))
_declare("generic", "gemm_silu", "a matmul, perhaps a bias, and SiLU", b.silu(optional(b.bias_add, _gemm)))
_declare("generic", "gemm_bias_relu", "a matmul, a bias and ReLU", b.relu(b.bias_add(_gemm)))
_declare("generic", "gemm_bias_gelu", "a matmul, a bias and GELU", b.gelu(b.bias_add(_gemm)))
_declare("generic", "add_relu", "a sum and ReLU", b.relu(_sum))
_declare("generic", "add_gelu", "a sum and GELU", b.gelu(_sum))
_declare("generic", "fma_relu", "a product, a sum and ReLU", b.relu(anything * anything + anything))
_declare("generic", "geglu", "the gate and up projections, GELU and their product", b.geglu())

_declare(
    "transformer",
    "attention_qkv_projection",
    "three projections in one pass over their input",
    Matcher(_three_projections, frozenset([xla.DotOp])),
)
_declare(
    "transformer",
    "attention_scores_softmax",
    "the scores, their scale and mask, and softmax",
    optional(
        safe_softmax,
        b.softmax(_scores(_gemm.where(b.is_batched)) | b.any_mask(b.scaled(_gemm | anything)) | b.causal_mask(_gemm)),
    ),
)
_declare("transformer", "ffn_gelu", "two dense layers with GELU between them", _feed_forward())
_declare("transformer", "residual_layernorm", "a residual sum and LayerNorm", b.layer_norm(b.residual()))
_declare(
    "transformer",
    "flash_attention",
    "scores, online softmax and the second matmul, also with grouped queries",
    dot(optional(safe_softmax, b.softmax(_scores(_gemm.named("scores")))).named("weights")).named("attended"),
    rewrite=normalise_last,
)

_declare("llama", "llama_rmsnorm", "RMSNorm", b.rms_norm(anything))
_declare("llama", "llama_residual_rmsnorm", "a residual sum and RMSNorm", b.rms_norm(b.residual()))
_declare("llama", "llama_swiglu", "the gate and up projections, SiLU and their product", b.swiglu())
_declare("llama", "llama_rope", "the rotary position embedding", b.rope(anything))
_declare("llama", "llama_attention_rope", "a projection and its rotation", b.rope(b.projection()))

_update = b.state_update()
_declare("mamba", "mamba_selective_scan", "the whole scan, with its state resident in VMEM", b.selective_scan())
_declare(
    "mamba",
    "mamba_conv_silu",
    "a depthwise convolution, its bias and SiLU",
    b.silu(chain(lambda x: b.bias_add(x) | op("slice", x), b.depthwise_convolution(), 2)),
)
_declare(
    "mamba",
    "mamba_ssm_update",
    "one step of the state, and what is read from it",
    dot(_update) | reduction("add", _update * anything) | _update,
)

_experts = outside(b.expert_layer())
_declare(
    "moe",
    "moe_topk_gating",
    "the router, its softmax, the choice of experts and their weights",
    b.expert_routing(),
    rewrite=unroll_top_k,
)
_declare(
    "moe",
    "moe_expert_gemm",
    "each expert's first matmuls and activation",
    b.gated(b.any_activation, b.expert_layer) | b.any_activation(b.expert_layer()),
    telltale=False,
)
_declare(
    "moe",
    "moe_combine_experts",
    "the weighted sum of the experts' results",
    optional(
        b.residual,
        dot(_experts, outside(reduction("add", anything * spread(anything))))
        | reduction("add", _experts * anything.where(dataflow.is_spread)),
    ),
    telltale=False,
)

_declare(
    "cnn",
    "conv_bn_relu",
    "a convolution, BatchNorm, perhaps a shortcut, and ReLU",
    b.relu(optional(b.residual, b.batch_norm(_convolution))),
)
_declare(
    "cnn",
    "conv_relu",
    "a convolution, perhaps a bias and a shortcut, and ReLU",
    b.relu(optional(b.residual, optional(b.bias_add, _convolution))),
)

_declare(
    "vit",
    "vit_patch_embedding",
    "a convolution whose stride is its window, as a matmul",
    _convolution.where(is_patchwise).named("patches"),
    rewrite=patches_as_matmul,
)
