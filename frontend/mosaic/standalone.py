"""Reads Mosaic text by itself, as a program that calls the kernel once.

The text names neither the arrays nor the outputs. The outputs are taken to start at the first operand that the kernel
writes, and each array to be as large as its index map reaches.

Where that depends on data, the operand's entry in `window_params` needs `array_bounds = array<i64: ...>`.
"""

import math

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue

from ...dialects import tpu, xla
from ...dialects.builder import Graph
from ...dialects.locations import file_location
from ...reference.registry import evaluate
from ...support.errors import Error, Position, errors_at
from ...support.shapes import I32, Array, Shape
from .body import BodyTranslator
from .kernel import CallOptions, CallSignature, kernel_name, translate_kernel
from .module import BlockSpec, MosaicKernel
from .syntax import MosaicOp, parse_mosaic
from .table import integers_in, shape_of

_MOST_STEPS = 1 << 24
_STORES = ("memref.store", "vector.store", "tpu.strided_store", "tpu.vector_store")


def read_mosaic(text: str, file: str) -> ModuleOp:
    parsed = parse_mosaic(text, file)
    with errors_at(start := next((Position(file, op.line, op.column) for op in parsed.ops), Position(file, 1, 1))):
        source = MosaicKernel(parsed)
    with errors_at(place := Position(file, source.function.line, source.function.column)):
        shapes = [_array_shape(source, spec) for spec in source.operands]
        first = _first_output(source)
        inputs, outputs = (*[Shape((), I32)] * source.computed_bounds, *shapes[:first]), tuple(shapes[first:])
        call = CallSignature(inputs, outputs, (), CallOptions(collective_id=0))
        kernel = translate_kernel(source, kernel_name(source.name), call, ())
    graph = Graph()
    graph.location = file_location(place)
    arguments = [graph.argument(*shape) for shape in inputs]
    module = graph.finish(*graph.ops(tpu.LaunchOp, arguments, outputs, kernel=kernel.symbol, has_effects=not outputs))
    main = module.body.block.first_op
    assert isinstance(main, FuncOp)
    main.location, module.location = graph.location, file_location(start)
    module.body.block.insert_op_before(kernel, main)
    return module


def _first_output(source: MosaicKernel) -> int:
    places = {spec.parameter.name: place for place, spec in enumerate(source.operands)}
    written = [len(places)]
    for op in source.function.walk():
        if op.name.startswith("tpu.memref_") and op.operands[:1] and op.operands[0] in places:
            places.update(dict.fromkeys(op.results, places[op.operands[0]]))
        written += [places[name] for name in _written_refs(op) if name in places]
    return min(written)


def _written_refs(op: MosaicOp) -> list[str]:
    if op.name == "tpu.enqueue_dma":
        place = sum(integers_in(op.attributes.get("operandSegmentSizes", ""))[:2])
        return op.operands[place : place + 1]
    return op.operands[1:2] if op.name in _STORES else []


def _array_shape(source: MosaicKernel, spec: BlockSpec) -> Shape:
    (parameter, window, function), block = spec, shape_of(spec.parameter.type)
    if "array_bounds" in window:
        return block.with_dims(integers_in(window["array_bounds"]))
    if function is None:
        return block
    reads_scalars = any(op.name == "memref.load" for op in function.walk())
    if reads_scalars or source.computed_bounds or not 0 < math.prod(source.grid) <= _MOST_STEPS:
        notes = ["add its sizes to its entry in window_params, as in array_bounds = array<i64: 1024, 512>"]
        raise Error(f"the size of the array of {parameter.name} does not follow from its index map", notes=notes)
    units = block.dims if spec.padding is None else [1] * block.rank
    return block.with_dims(last * unit + size for last, unit, size in zip(_reach(source, function), units, block.dims))


def _reach(source: MosaicKernel, function: MosaicOp) -> list[int]:
    """Computes an index map for the whole grid at once, and returns the highest index along each dimension."""
    block = Block(arg_types=[xla.tensor_type(Shape((), I32))] * len(source.grid))
    translator = BodyTranslator(source.text, block, (), 1)
    translator.bounds = [*source.grid]
    indices = translator.builder.wrap(block.args)
    unused_tables = indices[:1] * source.prefetched
    places = translator.run_index_map(function, indices + unused_tables)
    values: dict[SSAValue, Array] = dict(zip(block.args, np.indices(source.grid, I32, sparse=True)))
    for op in block.ops:
        values.update(zip(op.results, evaluate(op, [values[operand] for operand in op.operands])))
    return [max(int(values[place.value].max()), 0) for place in places]
