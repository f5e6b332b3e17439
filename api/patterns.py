"""What a fusion pattern is written with; docs/reference/plugins.md describes it."""

from ..passes.patterns import registry
from ..passes.patterns.blocks import (
    any_activation,
    any_mask,
    batch_norm,
    bias_add,
    causal_mask,
    expert_layer,
    gated,
    gelu,
    layer_norm,
    projection,
    relu,
    residual,
    rms_norm,
    rope,
    scaled,
    silu,
    softmax,
    state_update,
)
from ..passes.patterns.matcher import (
    Matcher,
    anything,
    chain,
    constant,
    dot,
    op,
    optional,
    outside,
    reduction,
    repeated,
    spread,
    uniform,
    value,
    wildcard,
)
from ..passes.patterns.registry import Pattern
from ..passes.plugins import extensions
from ..passes.plugins import loading as plugins
from ..support.errors import Error, nearest

__all__ = [
    "Matcher", "any_activation", "any_mask", "anything", "batch_norm", "bias_add", "causal_mask", "chain", "constant",
    "dot", "expert_layer", "gated", "gelu", "layer_norm", "op", "optional", "outside", "projection", "reduction",
    "relu", "repeated", "residual", "rms_norm", "rope", "scaled", "silu", "softmax", "spread", "state_update",
    "uniform", "value", "wildcard",
]  # fmt: skip


def list_patterns() -> list[Pattern]:
    """Lists the patterns, each with a `name`, a `family` and a `description`."""
    plugins.load_installed()
    return list(registry.PATTERNS.values())


def register_pattern(name: str, family: str, description: str, matcher: Matcher) -> None:
    """Registers a pattern: the ops that `matcher` finds become one kernel. The family may be a new one."""
    extensions.register(registry.add(Pattern(name, family, description, matcher)))


def unregister_pattern(name: str) -> None:
    """Undoes `register_pattern`."""
    own = [pattern.name for pattern in extensions.registered if isinstance(pattern, Pattern)]
    if name not in own:
        hint = ["the option disable_patterns switches a built-in one off"] * (name in [*registry.PATTERNS])
        raise Error(f"no pattern named '{name}' was registered{nearest(str(name), own)}", notes=hint)
    extensions.unregister(registry.PATTERNS.pop(name))
