"""Builds the zoo's models in PyTorch, and traces them to StableHLO through torchax."""

import os
import warnings
from collections.abc import Callable
from typing import Any

os.environ.update(JAX_PLATFORMS="cpu", HF_HUB_OFFLINE="1")

import jax
import jax.numpy as jnp
import numpy as np
import torch
import transformers
from torch.utils._pytree import tree_leaves
from tpu_opt import api
from tpu_opt.api.frameworks.torchax_import import import_torchax
from zoo_models import INTEGERS_BELOW, SMALL, TWO_LAYERS, Model

Arrays = dict[str, Any]
LEARNING_RATE = 0.125

warnings.filterwarnings("ignore", "Explicitly requested dtype int64")  # PyTorch's indices become 32 bits wide.


def export(model: Model) -> str:
    """Traces the model at its published width, in bf16. No weight is ever made."""
    with torch.device("meta"):
        module = _build(model, model.config, TWO_LAYERS)

    def abstract(dims: Any, is_float: bool) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(tuple(dims), jnp.bfloat16 if is_float else jnp.int32)

    weights, buffers = (
        {name: abstract(x.shape, x.is_floating_point()) for name, x in named}
        for named in (module.named_parameters(), module.named_buffers())
    )
    inputs = {name: abstract(each.dims, not each.is_integer) for name, each in model.inputs.items()}
    program = jax.jit(_program(model, module), donate_argnums=[0] if model.trains else [])
    return program.trace(weights, buffers, inputs).lower(lowering_platforms=("tpu",)).as_text()


def difference_from_pytorch(model: Model, **options: Any) -> float:
    """Runs the small version in f32 on the simulator. Gives its largest error, as a share of the largest value."""
    torch.manual_seed(0)
    module = _build(model, model.config | model.small, TWO_LAYERS | SMALL)
    with torch.no_grad():  # The usual initial values are zeros, ones and tiny scales, which would hide whole layers.
        for weight in module.parameters():
            noise = torch.randn_like(weight)
            weight.copy_(noise / weight[0].numel() ** 0.5 if weight.ndim > 1 else weight + noise / 8)
    inputs = {
        name: torch.randint(2, INTEGERS_BELOW, each.small_dims) if each.is_integer else torch.randn(each.small_dims)
        for name, each in model.inputs.items()
    }
    groups = (module.named_parameters(), module.named_buffers(), inputs.items())
    arguments = [{name: x.detach().numpy() for name, x in group} for group in groups]
    ours = api.jit(_program(model, module), matmul_precision="highest", explain_recompiles=False, **options)(*arguments)
    output = _first_tensor(module(**inputs))
    if not model.trains:
        return _difference([ours], [output])
    (loss := _loss(output)).backward()
    trained = {name: x.grad for name, x in module.named_parameters() if x.grad is not None}
    gradients = [(arguments[0][name] - ours[0][name]) / LEARNING_RATE for name in trained]
    return max(_difference([ours[1]], [loss]), _difference(gradients, list(trained.values())))


def _difference(ours: list[Any], theirs: list[torch.Tensor]) -> float:
    got, wanted = np.concatenate([np.ravel(x) for x in ours]), torch.cat([x.detach().ravel() for x in theirs]).numpy()
    return float(np.nan_to_num(np.abs(got - wanted).max() / np.abs(wanted).max(), nan=np.inf))


def _build(model: Model, settings: dict[str, Any], numbers: dict[str, int]) -> torch.nn.Module:
    if model.factory == "diffusers":
        import diffusers

        return getattr(diffusers, model.kind)(**settings).eval()
    defaults = transformers.AutoConfig.for_model(model.kind).to_dict()
    changed = {name: number for name, number in numbers.items() if type(defaults.get(name)) is int}
    own = {name: value for name, value in settings.items() if name not in changed or name in model.small}
    config = transformers.AutoConfig.for_model(model.kind, **changed | own, use_cache=False)
    return getattr(transformers, model.factory).from_config(config).eval()


def _first_tensor(outputs: Any) -> torch.Tensor:
    return next(leaf for leaf in tree_leaves(outputs) if isinstance(leaf, torch.Tensor))


def _loss(output: Any) -> Any:
    """Takes a PyTorch or a JAX array."""
    return (output * output).mean()


def _program(model: Model, module: torch.nn.Module) -> Callable[[Arrays, Arrays, Arrays], Any]:
    """Gives the forward pass as a JAX function, or else a step of gradient descent with its loss."""
    torchax = import_torchax()
    from torchax.interop import jax_view, torch_view

    def infer(weights: Arrays, buffers: Arrays, inputs: Arrays) -> Any:
        with torchax.default_env():
            state, given = torch_view((weights | buffers, inputs))
            return jax_view(_first_tensor(torch.func.functional_call(module, state, kwargs=given)))

    def train(weights: Arrays, *others: Arrays) -> tuple[Arrays, Any]:
        loss, gradients = jax.value_and_grad(lambda w: _loss(infer(w, *others).astype(jnp.float32)))(weights)
        return {name: x - LEARNING_RATE * gradients[name] for name, x in weights.items()}, loss

    return train if model.trains else infer
