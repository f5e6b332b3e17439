"""`optimize`: a JAX function that uses our kernels, through Pallas. See docs/guides/export-for-a-tpu.md."""

import functools
import os
import sys
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from ...export.pipeline import check_options
from ...passes.pipeline.options import Options
from ...support.errors import Error
from ..exporting import Names, choice_of, export
from ..jax_inputs import is_key
from .jax_function import import_jax
from .jax_values import with_type_of

_FOR_JAX = ("static_argnums", "static_argnames", "donate_argnums", "donate_argnames")


def import_jax_for_tpu() -> Any:
    """Imports JAX, and warns if it stays on the CPU. Only the user may load libtpu, which queries a metadata server."""
    is_chosen = sys.modules["jax"].config.jax_platforms if "jax" in sys.modules else os.environ.get("JAX_PLATFORMS")
    if find_spec("libtpu") and not is_chosen:
        warnings.warn("JAX is kept on the CPU, unless it has started; set JAX_PLATFORMS=tpu to use a TPU", stacklevel=3)
    return import_jax()


def optimize(
    function: Any = None, /, *, to_pallas: Names = (), to_xla: Names = (), interpret: bool | None = None, **options: Any
) -> Any:
    """A jitted function with the same meaning, in which the chosen fusions are Pallas kernels.

    Derivatives are those of the original. The kernels are interpreted unless JAX's default backend is a TPU, or
    `interpret` says otherwise. Takes compiler options, and the static and donated arguments of `jax.jit`.
    """
    if function is None:
        return functools.partial(optimize, to_pallas=to_pallas, to_xla=to_xla, interpret=interpret, **options)
    if not callable(function):
        raise Error(f"optimize needs a function, not a {type(function).__name__}")
    for_jax = {name: options.pop(name) for name in _FOR_JAX if name in options}
    settings, choice = Options.of(**options), choice_of(to_pallas, to_xla)
    check_options("pallas", settings)
    jax = import_jax_for_tpu()
    name = getattr(function, "__name__", "the function")

    def kernels_for(original: Callable[..., Any], arrays: list[Any]) -> Callable[..., Any]:
        shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in map(jax.typeof, arrays)]
        lowered = jax.jit(original, keep_unused=True).trace(*shapes).lower(lowering_platforms=("tpu",))
        module: dict[str, Any] = {"__name__": "exported"}
        text = export(lowered, "pallas", to_pallas=choice.to_pallas, to_xla=choice.to_xla, options=settings)
        exec(compile(text, f"<{name}, optimized>", "exec"), module)
        is_interpreted = jax.default_backend() != "tpu" if interpret is None else interpret
        return functools.partial(module["main"], interpret=bool(is_interpreted))

    @functools.wraps(function)
    def optimized(*args: Any, **kwargs: Any) -> Any:
        # The arguments are captured, so that they and whatever else it captures become constants of the jaxpr.
        closed, results = jax.make_jaxpr(lambda: function(*args, **kwargs), return_shape=True)()

        def original(*arrays: Any) -> list[Any]:
            return jax.core.eval_jaxpr(closed.jaxpr, arrays)

        arrays, run = list(closed.consts), original
        if not all(isinstance(n, int) for x in (*map(jax.typeof, arrays), *closed.out_avals) for n in x.shape):
            warnings.warn(f"'{name}' stays in XLA, as it has dynamic shapes", stacklevel=2)
        elif closed.effects:
            warnings.warn(f"'{name}' stays in XLA, as it has side effects", stacklevel=2)
        else:
            try:
                run = _with_derivatives_of(original, kernels_for(original, arrays), closed.out_avals, jax)
            except Error as error:
                if "custom call" not in error.message:
                    raise
                warnings.warn(f"'{name}' stays in XLA, as it has a custom call", stacklevel=2)
        return jax.tree.structure(results).unflatten(run(*arrays))

    return jax.jit(optimized, **for_jax)


def _with_derivatives_of(
    original: Callable[..., Any], main: Callable[..., Any], results: list[Any], jax: Any
) -> Callable[..., Any]:
    @jax.custom_jvp
    def run(*arrays: Any) -> list[Any]:
        outputs = main(*(jax.random.key_data(x) if is_key(x) else x for x in arrays))
        return list(map(with_type_of, results, outputs))

    run.defjvp(lambda primals, tangents: jax.jvp(original, primals, tangents))
    return run
