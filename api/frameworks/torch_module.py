"""`from_torch`: a PyTorch module that runs on the simulator. See docs/reference/api.md."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...support.errors import Error
from ...support.extras import import_extra
from ...support.shapes import Array
from ..cache.changes import Recompiled
from ..executable import Executable
from ..specializing import cut
from .jax_function import Jitted, import_jax
from .torchax_import import import_torchax
from .weights import arranged, load_weights

if TYPE_CHECKING:
    from ..reporting import Report

_MOST_TRACES = 64


def from_torch(
    module: Any, example_inputs: Any = (), example_kwargs: Mapping[str, Any] | None = None, **settings: Any
) -> "TorchModule":
    """Compiles the module for inputs like these: a tuple, or one tensor. `settings` are as for `jit`.

    With an `optimizer`, each call is a training step on `loss(module, *inputs)`, or else on the module's own loss.
    """
    compiled = TorchModule(module, **settings)
    compiled.compile(
        *(example_inputs if type(example_inputs) is tuple else (example_inputs,)), **(example_kwargs or {})
    )
    return compiled


class TorchModule:
    def __init__(self, module: Any, /, optimizer: Any = None, loss: Any = None, **settings: Any) -> None:
        import_torchax()
        from .pytorch.calls import UPDATED
        from .pytorch.training import Training
        from .pytorch.weights import WeightCopies

        if not isinstance(module, import_extra("torch").nn.Module):
            raise Error(f"from_torch needs a torch.nn.Module, not a {type(module).__name__}")
        for name in (name for name in settings if name.endswith(("_argnums", "_argnames", "_shardings"))):
            raise Error(f"'{name}' is for jit", notes=["from_torch takes all but tensors to be static"])
        self._module, self._copies = module, WeightCopies(module)
        self._training = None if optimizer is None and loss is None else Training(module, optimizer, loss)

        def forward(module_weights: Any, non_tensors: Any, /, **tensors: Any) -> Any:
            return non_tensors.evaluate(module_weights, tensors)

        # All modules share this code, and as a plain function they would count as recompilations of one another.
        function: Any = partial(forward)
        function.__name__ = type(module).__name__
        self._jitted = Jitted(function, static_argnums=1, donate_argnames=UPDATED, **settings)
        self._dynamic_dims = settings.get("dynamic_dims") or {}
        self._first_equal = lru_cache(_MOST_TRACES)(lambda trace: trace)
        """Finds the first equal trace, which already has its graph."""

    executable = property(lambda self: self._jitted.executable)
    stats = property(lambda self: self._jitted.stats)
    compilations = property(lambda self: self._jitted.compilations)
    changes = property(lambda self: self._jitted.changes)

    @property
    def weights(self) -> dict[str, Array]:
        """Copies of the parameters and buffers. They are arguments, so changing them needs no compilation."""
        return self._copies.arrays

    @weights.setter
    def weights(self, arrays: dict[str, Array]) -> None:
        self._copies.arrays = arrays

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        from .pytorch.indices import check_indices

        inputs = self._inputs(args, kwargs)
        with self._state(runs=True) as weights, self._calls(weights, inputs) as (call, compiled):
            call.require_values()
            arrays, trace, tensors = compiled.arguments()
            trace = self._first_equal(trace)
            own = trace if compiled is call else self._first_equal(call.arguments()[1])
            check_indices(own.program, own.graph, list(call.recording.inputs.values()))
            with import_jax().enable_x64():
                outputs = trace.in_order(*self._jitted(arrays, trace, **tensors))
            shapes = [tuple(tensor.shape) for tensor in call.recording.outputs]
            returned = call.finish([cut(np.asarray(output), shape) for output, shape in zip(outputs, shapes)])
        self._copies.refresh()
        return returned

    def compile(self, /, *args: Any, **kwargs: Any) -> Executable:
        """Compiles for such inputs, and leaves the module and the inputs as they are."""
        return self._without_running(self._jitted.compile, args, kwargs)

    def estimate(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Estimates such a call, using the values of the tensors that are not on the meta device."""
        return self._without_running(self._jitted.estimate, args, kwargs)

    def report(self, /, *args: Any, **kwargs: Any) -> "Report":
        """Reports on such a call, by the paths of the module's parts."""
        return self._without_running(self._jitted.report, args, kwargs)

    def load_weights(self, path: str | os.PathLike[str]) -> None:
        """Replaces all that the module's `state_dict` holds, or nothing. A tied weight may have any of its names."""
        self._copies.refresh()
        tensors, aliases = load_weights(path), dict[int, list[str]]()
        for name, tensor in self._module.state_dict(keep_vars=True).items():
            aliases.setdefault(id(tensor), []).append(name)
        wanted = {}
        for names in aliases.values():
            stored = next((name for name in names if name in tensors), names[0])
            wanted |= {name: stored for name in names if name in self.weights}
        found = arranged(tensors, {stored: self.weights[name] for name, stored in wanted.items()}, Path(path))
        self.weights |= {name: found[stored] for name, stored in wanted.items()}

    def _inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from .pytorch.calls import Inputs

        return Inputs(self._training.forward if self._training else self._module, args, kwargs).with_arrays_as_tensors()

    def _without_running(self, action: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        inputs = self._inputs(args, kwargs).separated()
        with self._after_a_first_step(inputs), self._state() as weights, self._calls(weights, inputs) as (_, compiled):
            arrays, trace, tensors = compiled.arguments()
        with import_jax().enable_x64():
            return action(arrays, self._first_equal(trace), **tensors)

    def _after_a_first_step(self, inputs: Any) -> AbstractContextManager[Any]:
        """An optimizer makes its state in the first step. The figures that matter are those of the later ones."""
        if not (self._training and self._training.is_first_step):
            return nullcontext()
        with self._state() as weights, self._calls(weights, inputs):
            return self._training.with_state(self._training.state_without_values())

    @contextmanager
    def _state(self, runs: bool = False) -> Iterator[dict[str, Any]]:
        """Gives the tensors of the module and of the optimizer by name."""
        if self._training is None:
            with self._copies.in_module() as weights:
                yield weights
            return
        with self._training.tensors() as tensors, warnings.catch_warnings():
            if self._training.is_first_step and not self.stats:
                warnings.simplefilter("ignore", Recompiled)  # The step that makes the state is bound to differ.
            yield self._copies.for_training(writes=runs) | tensors

    @contextmanager
    def _calls(self, weights: dict[str, Any], inputs: Any) -> Iterator[tuple[Any, Any]]:
        """Gives the call as it was made, and the call to compile, which differs if the inputs are padded."""
        from .pytorch.calls import Call

        larger = inputs.padded(self._dynamic_dims, self._jitted.options.buckets)
        if larger is inputs:
            with Call(self._module, weights, inputs, self._training) as call:
                yield call, call
            return
        with Call(self._module, weights, larger, self._training) as compiled:
            compiled.refuse_padded_state(inputs)
        with Call(self._module, weights, inputs, self._training) as call:
            if len(call.recording.outputs) != len(compiled.recording.outputs):
                raise Error("padding changes how many tensors the module gives", notes=["run it without buckets"])
            yield call, compiled
