"""`jit`: a JAX function that runs on the simulator. See docs/reference/api.md."""

import functools
import inspect
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from ...dialects.modules import entry_function
from ...dialects.xla import shape_of
from ...frontend.stablehlo.binary import OFFLINE
from ...passes.pipeline.options import Options
from ...passes.pipeline.shape_options import bucket_for
from ...support.errors import Error, nearest
from ...support.extras import import_extra
from ...support.shapes import Shape
from ...support.sharding import frozen
from ..cache.changes import SHAPE_ADVICE, diff, report, shortened
from ..compilation import Compilation
from ..executable import Executable
from ..jax_inputs import as_array
from ..sources import Text, opened, text_of
from ..specializing import padded
from .jax_chips import on_chip
from .jax_values import as_result, in_memory, memory_kinds, mesh_of, result_sharding, sharding_of

if TYPE_CHECKING:
    from ..reporting import Report

_FOR_JAX = ("static_argnums", "static_argnames", "donate_argnums", "donate_argnames", "in_shardings", "out_shardings")
_MOST_EXECUTABLES = 64
_CALLBACK = re.compile(r"\b(pure_callback|io_callback|debug_callback|debug_print)\[")


def import_jax() -> Any:
    """Imports JAX on the CPU unless the user chose a platform, as libtpu would query a cloud metadata server."""
    has_libtpu = find_spec("libtpu") is not None
    if has_libtpu and "jax" not in sys.modules and not os.environ.get("JAX_PLATFORMS"):
        os.environ.update({name: os.environ.get(name) or value for name, value in OFFLINE.items()})
    jax = import_extra("jax")
    if has_libtpu and not jax.config.jax_platforms:
        jax.config.update("jax_platforms", "cpu")
    _hide_our_frames()
    return jax


@functools.cache
def _hide_our_frames() -> None:
    """Keeps JAX from taking a line of this folder for the source of an op that it is handed directly."""
    import_module("jax.extend.source_info_util").register_exclusion(os.path.dirname(__file__))


def jit(function: Any = None, /, **settings: Any) -> Any:
    """Works like `jax.jit` on a function or a `jax.export.Exported`, and also takes `dynamic_dims` and options."""
    return functools.partial(jit, **settings) if function is None else Jitted(function, **settings)


class _Traced(NamedTuple):
    """What one compilation was for."""

    arrays: dict[str, str]
    statics: dict[str, str]
    text: Text


class _Call(NamedTuple):
    """A call that is ready to run."""

    executable: Executable
    leaves: list[tuple[str, Any]]
    """The executable's arguments, with their names."""
    results: Any
    """The tree of the results' shapes."""
    memory_kinds: list[str]


_latest: WeakKeyDictionary[Any, dict[Any, _Traced]] = WeakKeyDictionary()
"""The latest traces, by code object, so that a closure which is made afresh for each step is still recognized."""


class Jitted:
    def __init__(
        self, function: Any, /, dynamic_dims: Mapping[str, int | Iterable[int]] | None = None, **settings: Any
    ) -> None:
        self._jax = import_jax()
        self._exported = function if hasattr(function, "mlir_module_serialized") else None
        function = function.call if self._exported else function
        if not callable(function):
            raise Error(f"jit needs a function or a jax.export.Exported, not a {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        for_jax = {name: settings.pop(name) for name in _FOR_JAX if name in settings}
        self._warns = Options(explain_recompiles=settings.pop("explain_recompiles", True)).explain_recompiles
        self.options = Options.of(**settings, explain_recompiles=False)
        self._name = self._exported.fun_name if self._exported else getattr(function, "__name__", "the function")
        self._jitted = self._jax.jit(function, keep_unused=True, **for_jax)
        self._parameters = _positional_parameters(function)
        self._static = self._static_parameters(for_jax.get("static_argnums"), for_jax.get("static_argnames"))
        if not isinstance(dynamic_dims, Mapping | None):
            raise Error("dynamic_dims must give the dimensions by parameter", notes=["as in dynamic_dims={'x': 0}"])
        self._dynamic = {name: _items(dims) for name, dims in (dynamic_dims or {}).items()}
        if self.options.shapes:
            raise Error("jit takes the shapes from the arguments, so the option 'shapes' cannot apply")
        if bool(self._dynamic) != bool(self.options.buckets) and (self._dynamic or not self._exported):
            raise Error("dynamic_dims and buckets go together", notes=["as in dynamic_dims={'x': 0}, buckets='pow2'"])
        # Whatever jax.grad and the like give has one code object. They tell what they did in its docstring.
        inner = inspect.unwrap(function)
        # All the functions that pallas_call gives have one too, and nothing tells them apart.
        has_own_code = inspect.isfunction(inner) and not str(inner.__module__).startswith("jax._src.pallas")
        self._history = _latest.setdefault(inner.__code__, {}) if has_own_code else {}
        self._variant = (function.__doc__, repr(self.options))
        self._executables: LRUCache[Any, Executable] = LRUCache(_MOST_EXECUTABLES)
        self.executable: Executable | None = None
        """The executable that was used last."""
        self.stats: dict[str, Any] | None = None
        """The statistics of the last call."""
        self.compilations = 0
        """How often the compiler ran. A hit in the cache does not count."""
        self.changes: list[str] = []
        """Why the last recompilation was needed."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        jax = self._jax
        executable, leaves, results, kinds = self._prepare(args, kwargs)
        for name in (name for name, leaf in leaves if isinstance(leaf, jax.ShapeDtypeStruct)):
            raise Error(f"the argument {name} is a shape without values", notes=["compile() and estimate() take those"])
        values = [leaf for _, leaf in leaves]
        wanted, tree = jax.tree.flatten(results)
        with jax.core.eval_context():  # an enclosing jax.jit must not trace these conversions
            arrays = zip(map(as_array, values), executable.arguments, strict=True)
            outputs, self.stats = executable.run(*(padded(x.astype(s.dtype, copy=False), s.dims) for x, s in arrays))
            # The new contents of the refs come after the function's own results.
            refs = [value for value in values if isinstance(value, jax.Ref)]
            for ref, output in zip(refs, outputs[len(wanted) :], strict=True):
                ref[...] = as_result(output, jax.typeof(ref), ref.sharding)
            shardings = _result_shardings(executable, wanted, mesh_of([*values, *wanted]))
            return tree.unflatten(map(as_result, outputs, wanted, map(in_memory, shardings, kinds)))

    def compile(self, /, *args: Any, **kwargs: Any) -> Executable:
        """Compiles for such arguments without running. A `jax.ShapeDtypeStruct` may stand for an array."""
        return self._prepare(args, kwargs).executable

    def estimate(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Estimates such a call, using the values of the arguments that are not a `jax.ShapeDtypeStruct`."""
        executable, leaves, *_ = self._prepare(args, kwargs)
        return executable.estimate(self._given(leaves, executable.arguments))

    def report(self, /, *args: Any, **kwargs: Any) -> "Report":
        """Reports on such a call, as `api.report` does. The arguments are taken as `estimate` takes them."""
        from .. import reporting

        traced, leaves, *_ = self._traced(args, kwargs)
        text = Text(text_of(self._lowered(traced)).content, f"<{self._name}>")
        with opened(text) as module:
            shapes = [shape_of(argument) for argument in entry_function(module).args]
        return reporting.report(text, given=self._given(leaves, shapes), options=replace(self.options, buckets=()))

    def _given(self, leaves: list[tuple[str, Any]], shapes: Iterable[Shape]) -> dict[Any, Any]:
        with self._jax.core.eval_context():
            return {
                place: padded(as_array(leaf).astype(shape.dtype, copy=False), shape.dims)
                for place, ((_, leaf), shape) in enumerate(zip(leaves, shapes, strict=True))
                if not isinstance(leaf, self._jax.ShapeDtypeStruct)
            }

    def _trace(self, /, *args: Any, **kwargs: Any) -> Any:
        with on_chip(self._jax, self.options):
            return self._jitted.trace(*args, **kwargs)

    def _traced(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Returns a call's trace, its leaves, its results' shapes, its leaves in their buckets, and its statics."""
        positional = self._names_of_positional(len(args), kwargs)
        given = dict(zip(positional, args)) | dict(sorted(kwargs.items()))
        places, names = self._static
        static = {positional[n] for n in places if -len(args) <= n < len(args)} | (names & kwargs.keys())
        for name in self._dynamic.keys() - (given.keys() - static):
            raise Error(f"dynamic_dims names '{name}', which is no array argument of the call{nearest(name, given)}")
        leaves = shaped = [leaf for name in given if name not in static for leaf in self._leaves(name, given[name])]
        traced = self._trace(*args, **kwargs)
        self._check_is_callable(traced, [leaf for _, leaf in leaves])
        results = traced.out_info
        if self.options.buckets:
            given |= self._in_buckets({name: value for name, value in given.items() if name not in static})
            traced = self._trace(*(given[name] for name in positional), **{name: given[name] for name in kwargs})
            shaped = [leaf for name in given if name not in static for leaf in self._leaves(name, given[name])]
        leaves = leaves + self._closed_over_refs(traced, leaves)
        return traced, leaves, results, shaped, {name: given[name] for name in sorted(static)}

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
        traced, leaves, results, shaped, statics = self._traced(args, kwargs)
        # JAX keeps its traces, so the same object means the same function, arguments and configuration.
        key = (traced.jaxpr, *(sharding_of(leaf) for _, leaf in leaves))
        executable = self._executables.get(key)
        if executable is None:
            types = {name: self._type_of(leaf) for name, leaf in shaped}
            executable = self._compile(traced, types, {name: repr(value) for name, value in statics.items()})
        self.executable = self._executables[key] = executable
        return _Call(executable, leaves, results, memory_kinds(traced))

    def _check_is_callable(self, traced: Any, values: list[Any]) -> None:
        inputs, outputs = traced.jaxpr.in_avals, traced.jaxpr.out_avals
        closes_over_tracers = len(inputs) > len(values)  # JAX makes a further input of each
        if closes_over_tracers or any(isinstance(value, self._jax.core.Tracer) for value in values):
            notes = ["put grad, vmap and jax.jit inside: api.jit(jax.grad(f))"]
            raise Error(f"'{self._name}' runs on the simulator, so JAX cannot trace through it", notes=notes)
        for type in (type for type in (*inputs, *outputs) if not hasattr(type, "dtype")):
            raise Error(f"'{self._name}' takes or gives a {type}, and only arrays can enter or leave the simulator")

    def _closed_over_refs(self, traced: Any, leaves: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
        """Lists the refs that the function closes over, which JAX makes the program's last arguments."""
        refs = [constant for constant in traced.jaxpr.consts if isinstance(constant, self._jax.Ref)]
        for name in (name for name, leaf in leaves if any(leaf is ref for ref in refs)):
            message = f"the argument {name} is a ref that '{self._name}' also closes over"
            raise Error(message, notes=["a function may reach a ref in only one way"])
        return [("a closed-over ref", ref) for ref in refs]

    def _compile(self, traced: Any, arrays: dict[str, str], statics: dict[str, str]) -> Executable:
        now, options = _Traced(arrays, statics, text_of(self._lowered(traced))), replace(self.options, buckets=())
        compilation = Compilation(now.text, options)
        executable = compilation.run()
        before, self._history[self._variant] = self._history.get(self._variant), now
        self.compilations += compilation.ran_passes
        if before and compilation.ran_passes and (found := _changes(before, now, options)):
            self.changes = found
            if self._warns:
                warnings.warn(report(f"'{self._name}'", found), stacklevel=4)
        return executable

    def _lowered(self, traced: Any) -> Any:
        platforms = self._exported.platforms if self._exported else ("tpu",)
        platform = "tpu" if "tpu" in platforms else platforms[0]
        try:
            with on_chip(self._jax, self.options):
                return traced.lower(lowering_platforms=(platform,))
        except (ValueError, NotImplementedError) as error:
            if callback := _CALLBACK.search(str(traced.jaxpr)):
                message = f"'{self._name}' calls back into Python ({callback[1]}), which an executable cannot do"
                notes = ["return the values to print, or use jax.ffi.ffi_call with api.register_custom_call"]
                raise Error(message, notes=notes) from None
            raise Error(f"JAX cannot lower '{self._name}' for the platform {platform}: {error}") from error

    def _names_of_positional(self, count: int, keywords: Iterable[str]) -> list[str]:
        """Gives each positional argument a name that no other argument of the call has."""
        names, taken = [], set(keywords)
        for place in range(count):
            name = self._parameters[place].name if place < len(self._parameters) else f"arg{place}"
            while name in taken:
                name += " (positional)"
            names.append(name)
            taken.add(name)
        return names

    def _static_parameters(self, numbers: Any, words: Any) -> tuple[set[int], set[str]]:
        """Returns the static parameters' places and names. As in JAX, a list that is given alone implies the other."""
        places, names = set(_items(numbers)), set(_items(words))
        either = {place: p.name for place, p in enumerate(self._parameters) if p.kind == p.POSITIONAL_OR_KEYWORD}
        if numbers is None:
            return {place for place, name in either.items() if name in names}, names
        return places, {name for place, name in either.items() if place in places} if words is None else names

    def _leaves(self, name: str, tree: Any) -> list[tuple[str, Any]]:
        util = self._jax.tree_util
        return [(name + util.keystr(path), leaf) for path, leaf in util.tree_leaves_with_path(tree)]

    def _in_buckets(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Replaces each array that has a dynamic dimension with the shape of its bucket."""
        jax, declared = self._jax, iter(self._exported.in_avals if self._exported else ())

        def enlarged(name: str, leaf: Any) -> Any:
            shape, dims = list(np.shape(leaf)), self._dynamic.get(name, ())
            if self._exported:
                symbolic = [d for d, size in enumerate(next(declared).shape) if not isinstance(size, int)]
                dims = dims if self._dynamic else symbolic
            for dim in dims:
                if not (isinstance(dim, int) and -len(shape) <= dim < len(shape)):
                    raise Error(f"dynamic_dims names dimension {dim!r} of '{name}', which has shape {shape}")
                shape[dim] = bucket_for(shape[dim], self.options.buckets)
            if not dims:
                return leaf
            if isinstance(leaf, jax.Ref):
                raise Error(f"dynamic_dims names '{name}', which holds a ref, and a ref cannot be padded")
            type = jax.typeof(leaf)
            return jax.ShapeDtypeStruct(shape, type.dtype, sharding=sharding_of(leaf), weak_type=type.weak_type)

        return {name: jax.tree.map(functools.partial(enlarged, name), tree) for name, tree in arguments.items()}

    def _type_of(self, leaf: Any) -> str:
        type = self._jax.typeof(leaf)
        return f"{type.dtype}{list(type.shape)}" + " (weakly typed, as a Python number is)" * type.weak_type


def _result_shardings(executable: Executable, results: list[Any], mesh: Any) -> list[Any]:
    """Keeps results on the mesh, as `jax.jit` does, or else a call that is given them would run on one chip."""
    if mesh is None:
        return [None] * len(results)
    pod = executable.metadata.get("pod")
    splits = [frozen(split) for _, split in pod["results"]] if pod else [()] * len(results)
    return [result_sharding(result, split, mesh) for result, split in zip(results, splits)]


def _items(given: Any) -> tuple[Any, ...]:
    if given is None:
        return ()
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def _positional_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _changes(before: _Traced, now: _Traced, options: Options) -> list[str]:
    def between(old: dict[str, str], new: dict[str, str], what: str) -> list[str]:
        pairs = ((name, old.get(name, "absent"), new.get(name, "absent")) for name in old | new)
        return [f"{what} {name} changed from {a} to {b}" for name, a, b in pairs if a != b]

    statics = between(before.statics, now.statics, "the static argument")
    if arrays := between(before.arrays, now.arrays, "the argument"):
        dims = [
            {name: text.partition("[")[2].partition("]")[0] for name, text in x.arrays.items()} for x in (before, now)
        ]
        resized = any(dims[1].get(name, old) != old for name, old in dims[0].items())
        return shortened(statics + arrays) + [SHAPE_ADVICE] * (resized and not options.buckets)
    return statics + diff(before.text, now.text, options=options)
