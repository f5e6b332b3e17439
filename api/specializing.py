"""Static shapes for a polymorphic program, and the padding that buckets need. See docs/reference/options.md."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..frontend.stablehlo.polymorphic import Dims, declared_dims, first_dynamic, is_polymorphic, refined
from ..passes.pipeline.options import Options
from ..passes.pipeline.shape_options import bucket_for, given_shapes
from ..support.errors import Error
from ..support.shapes import Array
from ..support.wording import count_text
from .sources import Text

Declared = tuple[int | None, ...]


def specialized(text: Text, options: Options) -> Text:
    """The program with the options' `shapes`, rounded up to their `buckets`."""
    if not is_polymorphic(text.content):
        refuse_shapes(options, f"'{text.file}'")
        return text
    try:
        dims = _in_buckets(declared_dims(*text), options)
    except Error as error:
        error.position = error.position or first_dynamic(*text)
        error.quote(text.file, text.content)
        raise
    return Text(refined(*text, dims).text, f"{text.file} (specialized)")


def for_arguments(
    text: Text, options: Options, arrays: list[Array] | None
) -> tuple[Text, list[Array] | None, list[Dims] | None]:
    """Specializes a polymorphic program for the arrays, unless `shapes` gives others.

    Also gives the padded arrays, and what to cut the results to, if anything.
    """
    declared = declared_dims(*text)
    if arrays is None or (options.shapes and _argument_dims(declared, options) != [x.shape for x in arrays]):
        return specialized(text, options), arrays, None
    if len(arrays) != len(declared):
        raise Error(f"the program takes {len(declared)} arguments, but got {len(arrays)}")
    options = replace(options, shapes=tuple(array.shape for array in arrays))
    true, larger = tuple(_argument_dims(declared, options)), _in_buckets(declared, options)
    return specialized(text, options), list(map(padded, arrays, larger)), refined(*text, true).results


def refuse_shapes(options: Options, program: str) -> None:
    if options.shapes or options.buckets:
        name = "shapes" if options.shapes else "buckets"
        raise Error(f"{program} has no dynamic dimension, so the option '{name}' cannot apply")


def _in_buckets(declared: Sequence[Declared], options: Options) -> tuple[Dims, ...]:
    return tuple(
        tuple(bucket_for(size, options.buckets) if fixed is None else size for size, fixed in zip(dims, wanted))
        for dims, wanted in zip(_argument_dims(declared, options), declared)
    )


def _argument_dims(declared: Sequence[Declared], options: Options) -> list[Dims]:
    shapes = given_shapes(options.shapes)
    named = {place: dims for place, dims in shapes if place is not None}
    unnamed = [dims for place, dims in shapes if place is None]
    waiting = [place for place, dims in enumerate(declared) if None in dims and place not in named]
    if len(unnamed) == len(declared) and not named:
        waiting = list(range(len(declared)))
    if len(unnamed) < len(waiting):
        place = waiting[len(unnamed)]
        example = _text([8 if size is None else size for size in declared[place]])
        message = f"argument {place} has a dynamic dimension, {_text(declared[place])}, and no shape was given for it"
        raise Error(message, notes=[f"give one with the option 'shapes', as in --shapes=arg{place}={example}"])
    if len(unnamed) > len(waiting) or max(named, default=-1) >= len(declared):
        dynamic = sum(None in dims for dims in declared)
        raise Error(
            f"too many shapes: the program has {count_text(len(declared), 'argument')}, {dynamic} of them dynamic"
        )
    given = named | dict(zip(waiting, unnamed))
    for place, dims in given.items():
        wanted = declared[place]
        if len(dims) != len(wanted) or any(fixed not in (None, size) for size, fixed in zip(dims, wanted)):
            raise Error(f"argument {place} has shape {_text(dims)}, but the program takes {_text(wanted)}")
    return [given.get(place, tuple(size or 0 for size in dims)) for place, dims in enumerate(declared)]


def _text(dims: Sequence[int | None]) -> str:
    return "x".join("?" if size is None else str(size) for size in dims) or "()"


def padded(array: Array, dims: Dims) -> Array:
    """Pads an array with zeros at the end of each dimension."""
    if array.shape == dims:
        return array
    whole = np.zeros(dims, array.dtype)
    whole[tuple(map(slice, array.shape))] = array
    return whole


def cut(array: Array, dims: Dims) -> Array:
    """Cuts an array down to these sizes, keeping the start of each dimension."""
    if array.shape == dims:
        return array
    if len(dims) != array.ndim or any(size > held for size, held in zip(dims, array.shape)):
        message = f"padding turns a result of shape {_text(dims)} into {_text(array.shape)}, which does not hold it"
        raise Error(message, notes=["run this program without buckets"])
    return array[tuple(map(slice, dims))]
