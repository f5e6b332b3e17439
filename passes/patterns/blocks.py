"""The building blocks of patterns, in the forms that JAX, torchax and torch_xla emit. Each takes its input."""

from collections.abc import Callable, Iterator

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import xla
from . import dataflow
from .functions import UNKNOWN, UNKNOWN_GELU
from .matcher import (
    Match,
    Matcher,
    anything,
    as_matcher,
    chain,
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

_RAMPS = frozenset((xla.MultiplyOp, xla.DivideOp, xla.AddOp, xla.MaximumOp, xla.SelectOp))
"""The ops in which ReLU, GELU and SiLU can end."""
_CURVES = _RAMPS | {xla.MinimumOp, xla.TanhOp, xla.LogisticOp}
_MOST_STAGES = 4
"""How many functions an activation may apply in a row. `1 / (1 + exp(-x))` has four, and `x * f(x)` has one."""
_MASKED = -1e4
"""A score this far below the others has no weight."""

tensor = ~repeated
"""An input with elements of its own, unlike a bias."""


def bias_add(x: Matcher) -> Matcher:
    return x + repeated


def residual(x: Matcher = tensor) -> Matcher:
    return x + tensor


def scaled(x: Matcher) -> Matcher:
    return x * uniform | x / uniform


def _activation(x: Matcher, *names: str) -> Matcher:
    x = as_matcher(x)

    def search(result: SSAValue, match: Match) -> Iterator[Match]:
        functions, result = match.functions, dataflow.origin(result)
        for argument in filter(x.may_match, functions.arguments.get(result, [])[:_MOST_STAGES]):
            for found in x.search(argument, match):
                if (name := functions.name(result, argument)) not in names:
                    break
                found = found.including(*functions.ops(result, argument))
                yield found.guessed() if name in (UNKNOWN, UNKNOWN_GELU) else found

    return Matcher(search, _CURVES if UNKNOWN in names else _RAMPS)


def relu(x: Matcher) -> Matcher:
    return _activation(x, "relu")


def gelu(x: Matcher) -> Matcher:
    """GELU with tanh or with erf. If its factors are arguments of the program, it counts as a wildcard."""
    return _activation(x, "gelu", UNKNOWN_GELU)


def silu(x: Matcher) -> Matcher:
    return _activation(x, "silu")


def any_activation(x: Matcher) -> Matcher:
    """Any elementwise function that is not linear. One other than ReLU, GELU and SiLU counts as a wildcard."""
    return _activation(x, "relu", "gelu", "silu", UNKNOWN_GELU, UNKNOWN)


def softmax(x: Matcher) -> Matcher:
    """Matches a softmax, and names its steps `logits`, `largest`, `exponentials`, `total` and `softmax`."""
    largest = optional(lambda m: op("maximum", m, -np.inf), reduction("maximum", value("logits")).named("largest"))
    exponentials = op("exponential", (value("logits") & x) - spread(largest)).named("exponentials")
    total = spread(reduction("add", value("exponentials")).named("total"))
    return (exponentials / total | exponentials * spread(1 / total | op("reciprocal", total))).named("softmax")


def zeros_if_all_masked(weights: Matcher) -> Matcher:
    """PyTorch follows a softmax with this step, which gives zeros for a row whose logits are all -inf."""
    equal, unequal = (op("compare", value("logits"), -np.inf, direction=way) for way in ("EQ", "NE"))
    all_masked = op("reduce", equal | op("not", unequal), True, combiner=xla.AndOp)
    any_visible = op("reduce", unequal | op("not", equal), False, combiner=xla.OrOp)
    return op("select", spread(all_masked | op("not", spread(any_visible))), 0, weights)


def _is_triangle(constant: xla.ConstantOp) -> bool:
    """Whether one number fills the lower triangle of its first matrix, and appears nowhere else."""
    dims = [n for n in constant.shape.dims if n > 1]
    if constant.literal.is_splat or constant.literal.elided or len(dims) < 2 or constant.shape.kind == "c":
        return False
    matrix = constant.literal.array.reshape(-1, *dims[-2:])[0]
    return np.array_equal(matrix == matrix[-1, 0], np.tri(dims[-2], dims[-1], dims[-1] - dims[-2], dtype=bool))


_position = chain(lambda p: spread(p + p | p - p), spread(op("iota") | op("constant") | uniform), 2)
_is_before = op("compare", _position, _position).where_op(lambda compare: compare.direction not in ("EQ", "NE"))
_triangle = spread(_is_before | op("constant").where_op(_is_triangle))
_not_causal = ~chain(
    lambda m: spread(op("select", m, uniform, uniform) | op("not", m) | op("convert", m)), _triangle, 3
)


def _masked_by(x: Matcher, mask: Matcher) -> Matcher:
    fill = uniform.where(lambda fill: (number := dataflow.splat(fill)) is None or number <= _MASKED)
    return op("select", mask, x, fill) | op("select", mask, fill, x) | x + mask


def causal_mask(x: Matcher) -> Matcher:
    """A causal mask, applied by a select or by an addition."""
    return _masked_by(x, ~_not_causal)


def any_mask(x: Matcher) -> Matcher:
    """Any mask or bias. One that is neither causal nor a single number counts as a wildcard."""
    unknown = ~uniform & _not_causal
    return _masked_by(x, ~unknown | wildcard(unknown))


def _mean(x: Matcher) -> Matcher:
    return chain(scaled, reduction("add", x), 2)


def _row_mean(x: Matcher) -> Matcher:
    return chain(scaled, reduction("add", x).where_op(_reduces_last_dims), 2)


def _reduces_last_dims(reduce: xla.ReduceOp) -> bool:
    is_reduced = [d in reduce.dims for d, n in enumerate(reduce.shapes[0].dims) if n > 1]
    return is_reduced == sorted(is_reduced)


def _square(x: Matcher) -> Matcher:
    return x * x | op("power", x, 2)


def _normalised(x: Matcher, variance: Matcher) -> Matcher:
    """`x` over the root of the variance, with a gain and a bias if there are any. Flax scales the root first."""
    floored = optional(lambda v: v + uniform, variance)
    root = op("sqrt", floored)
    inverse = spread(op("rsqrt", floored) | op("power", floored, -0.5) | 1 / root)
    core = x * (inverse | inverse * repeated) | x / spread(optional(lambda r: r + uniform, root))
    return chain(lambda y: y * repeated | y + repeated, core, 3)


def rms_norm(x: Matcher) -> Matcher:
    """Matches an RMSNorm, and names its input `normed`. A LayerNorm, whose input is centred, does not count."""
    centred = value("uncentred") - spread(_mean(value("uncentred")))
    return _normalised(value("normed") & ~centred & x, _row_mean(_square(value("normed"))))


def layer_norm(x: Matcher) -> Matcher:
    """Matches a LayerNorm with either form of the variance (centred, or from two means). Its input is `normed`."""
    normed = value("normed")
    mean = _row_mean(normed)
    difference = optional(lambda v: op("maximum", v, 0), _mean(_square(normed)) - _square(mean))
    return _normalised((normed & x) - spread(mean), _mean(_square(normed - spread(mean))) | difference)


def batch_norm(x: Matcher) -> Matcher:
    """BatchNorm with given statistics: a factor for each channel, between shifts and further factors."""
    shifted, factor = chain(lambda y: y + repeated | y - repeated, x, 2), repeated & ~uniform
    return chain(lambda y: y + repeated | y - repeated | y * repeated, shifted * factor | shifted / factor, 2)


def rope(x: Matcher) -> Matcher:
    """Names its input `rotated`. Matches `x cos + rotate_half(x) sin`, or two rotated halves."""
    whole, part, table = value("rotated") & x, op("slice", value("rotated")), ~uniform
    turned = op("concatenate", op("negate", part) | part * -1, part)
    halves = op("concatenate", op("slice", whole) * table - part * table, part * table + part * table)
    return turned * table + whole * table | halves


def is_batched(product: xla.DotOp) -> bool:
    """Whether each batch has matrices of its own on both sides. PyTorch broadcasts a layer's weights over the batch."""
    for operand, batch in zip(product.operands, (product.lhs_batch, product.rhs_batch)):
        if isinstance(source := operand.owner, xla.BroadcastOp) and not set(batch) & set(source.dims):
            return False
    return bool(product.lhs_batch)


batched = outside(dot().where_op(is_batched))


def projection(x: Matcher = anything) -> Matcher:
    """A dense layer: `x` times one matrix, perhaps with a bias."""
    return optional(bias_add, dot(x) & ~batched)


def expert_layer(x: Matcher = anything) -> Matcher:
    """A batched dot with a stack of weights, which may have been gathered for each token."""
    argument = anything.where_op(lambda owner: not isinstance(owner, xla.Op))
    return optional(bias_add, dot(x, argument | outside(op("constant") | op("take"))) & batched)


def gated(activation: Callable[[Matcher], Matcher], layer: Callable[[Matcher], Matcher]) -> Matcher:
    """`activation(gate) * up`, which are two layers on one input, or the halves of one layer's result."""
    both, packed = layer(value("input")), layer(anything).named("packed")
    return activation(both) * both | activation(op("slice", packed)) * op("slice", value("packed"))


def _at_one_step(x: Matcher) -> Matcher:
    """`x`, or one time step of it if it was computed for all steps at once."""
    return x | op("slice", outside(x)) | op("dynamic_slice", outside(x))


def state_update(state: Matcher = anything) -> Matcher:
    """One step of a state-space model: `exp(dt * A) * state + dt * B * u`."""
    product = anything * anything
    return spread(_at_one_step(op("exponential", product))) * state + _at_one_step(product)
