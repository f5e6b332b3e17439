"""The built-in patterns. Three of them rewrite their ops, and the others only say what belongs in one kernel."""

from collections.abc import Callable

from xdsl.ir import SSAValue

from ...dialects import xla
from . import blocks as b
from . import dataflow
from .attention import rewrite_attention
from .gating import unroll_top_k
from .matcher import (
    Matcher,
    anything,
    chain,
    dot,
    loop,
    only_user,
    op,
    optional,
    outside,
    reduction,
    repeated,
    siblings,
    spread,
    uniform,
    value,
    wildcard,
)
from .patches import is_patchwise, patches_as_matmul
from .registry import Pattern, add


def _family(family: str) -> Callable[..., Pattern]:
    """Gives a function that declares a pattern of the family from its name, its description and its matcher."""
    return lambda name, *rest, **more: add(Pattern(name, family, *rest, **more))


def _is_cut_in_three(result: SSAValue) -> bool:
    """Whether three slices cover the result, and are of one size or are all reshaped into heads."""
    parts = [user for user in dataflow.users(result) if isinstance(user, xla.SliceOp)]
    into_heads = all(isinstance(use.operation, xla.ReshapeOp) for part in parts for use in part.result.uses)
    covers = len(parts) == 3 and sum(part.shape.size for part in parts) == xla.shape_of(result).size
    return covers and (into_heads or len({part.shape for part in parts}) == 1)


def _logits(scores: Matcher) -> Matcher:
    """The scores may be scaled, masked and soft-capped in any order."""
    return chain(lambda s: b.scaled(s) | b.any_mask(s) | op("tanh", s), scores, 6)


generic = _family("generic")
generic("gemm_relu", "a matmul and ReLU", b.relu(dot()))
generic("gemm_gelu", "a matmul and GELU", b.gelu(dot()))
generic("gemm_silu", "a matmul, perhaps a bias, and SiLU", b.silu(optional(b.bias_add, dot())))
generic("gemm_bias_relu", "a matmul, a bias and ReLU", b.relu(b.bias_add(dot())))
generic("gemm_bias_gelu", "a matmul, a bias and GELU", b.gelu(b.bias_add(dot())))
generic("add_relu", "a sum and ReLU", b.relu(b.tensor + ~uniform))
generic("add_gelu", "a sum and GELU", b.gelu(b.tensor + ~uniform))
generic("fma_relu", "a product, a sum and ReLU", b.relu(anything * anything + anything))
generic("geglu", "the gate and up projections, GELU and their product", b.gated(b.gelu, b.projection))

transformer = _family("transformer")
dense, bias, cut = dot() & ~b.batched, b.bias_add(anything), anything.where(_is_cut_in_three)
qkv = dense & (only_user(bias & cut) | cut) | siblings(dense & (only_user(bias) | anything), 3)
transformer("attention_qkv_projection", "three projections in one pass over their input", qkv)

logits = _logits(dot() & b.batched) | b.any_mask(b.scaled(dot() | anything)) | b.causal_mask(dot())
probabilities = optional(b.zeros_if_all_masked, b.softmax(logits))
transformer("attention_scores_softmax", "the scores, their scale and mask, and softmax", probabilities)

# The gradient of the second layer's weights also takes the activations, but sums over the tokens.
sums_features = outside(dense.where_op(lambda second: second.lhs_contract == (second.shapes[0].rank - 1,)))
feed_forward = optional(b.bias_add, op("dot", b.gelu(b.projection())) & sums_features)
transformer("ffn_gelu", "two dense layers with GELU between them", feed_forward)
transformer("residual_layernorm", "a residual sum and LayerNorm", b.layer_norm(b.residual()))

description = "a matmul's scores, all that is done with them, and the matmuls that sum them away"
transformer("flash_attention", description, dot().named("scores"), rewrite=rewrite_attention)

llama = _family("llama")
llama("llama_rmsnorm", "RMSNorm", b.rms_norm(anything))
llama("llama_residual_rmsnorm", "a residual sum and RMSNorm", b.rms_norm(b.residual()))
llama("llama_swiglu", "the gate and up projections, SiLU and their product", b.gated(b.silu, b.projection))
llama("llama_rope", "the rotary position embedding", b.rope(anything))
llama("llama_attention_rope", "a projection and its rotation", b.rope(b.projection()))

mamba = _family("mamba")
state, given_decay = value("carry"), spread(op("dynamic_slice"))
scan = loop(outside(b.state_update(state) | wildcard(given_decay * state + anything)))
mamba("mamba_selective_scan", "the whole scan, with its state resident in VMEM", scan)

# A depthwise convolution is a stencil, or is spelled as a sum of shifted slices with a factor for each channel.
tap, shifted_tap = b.tensor * repeated, outside(op("slice") | op("pad")) * repeated
two_taps = (shifted_tap + 0 | shifted_tap) + tap | (tap + 0 | tap) + shifted_tap
summed_taps = op("stencil") | chain(lambda total: total + tap, two_taps, 8)
depthwise = chain(lambda x: b.bias_add(x) | op("slice", x), summed_taps, 2)
mamba("mamba_conv_silu", "a depthwise convolution, its bias and SiLU", b.silu(depthwise))

update = b.state_update()
read = dot(update) | reduction("add", update * anything)
mamba("mamba_ssm_update", "one step of the state, and what is read from it", read | update)

moe = _family("moe")
# `xla-expand` turns a top-k into a loop that takes the smallest remaining key. A key is made of a score's bits.
router = b.projection()
bits = op("bitcast", b.softmax(router) | op("logistic", router) | router).named("bits")
keys = op("not", op("select", op("compare", value("bits"), 0), op("xor", value("bits"), uniform), bits)).named("keys")
top_k = loop(reduction("minimum", op("select", anything, keys, uniform))).named("top_k")
moe("moe_topk_gating", "the router, its softmax, the choice of experts and their weights", top_k, rewrite=unroll_top_k)

hidden = b.gated(b.any_activation, b.expert_layer) | b.any_activation(b.expert_layer())
moe("moe_expert_gemm", "each expert's first matmuls and activation", hidden, telltale=False)

experts, shares = outside(b.expert_layer()), outside(reduction("add", anything * spread(anything)))
combined = optional(b.residual, dot(experts, shares) | reduction("add", experts * repeated))
moe("moe_combine_experts", "the weighted sum of the experts' results", combined, telltale=False)

cnn = _family("cnn")
normed, biased = b.batch_norm(op("convolution")), optional(b.bias_add, op("convolution"))
cnn("conv_bn_relu", "a convolution, BatchNorm, perhaps a shortcut, and ReLU", b.relu(optional(b.residual, normed)))
cnn("conv_relu", "a convolution, perhaps a bias and a shortcut, and ReLU", b.relu(optional(b.residual, biased)))

vit = _family("vit")
patches = op("convolution").where_op(is_patchwise).named("patches")
vit("vit_patch_embedding", "a convolution whose stride is its window, as a matmul", patches, rewrite=patches_as_matmul)
