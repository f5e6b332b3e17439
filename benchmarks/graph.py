"""Simulated time with and without the optional graph passes, and the error of mixed precision."""

from collections.abc import Callable
from typing import Any

import numpy as np
from tpu_opt import api
from tpu_opt.dialects import xla
from tpu_opt.dialects.modules import new_context
from tpu_opt.passes.graph.mixed_precision import MixPrecision

Program = Callable[[api.Graph], api.Tensor]


def stem(graph: api.Graph) -> api.Tensor:
    operands, ones = [graph.argument([32, 224, 224, 3], "bf16"), graph.argument([7, 7, 3, 64], "bf16")], [1, 1]
    window = {"strides": [2, 2], "low": [2, 2], "high": [3, 3], "lhs_dilation": ones, "rhs_dilation": ones}
    return graph.op(xla.ConvolutionOp, operands, None, **window).maximum(0)


def inner_products(graph: api.Graph) -> api.Tensor:
    return graph.argument([4096, 64], "bf16").dot(graph.argument([4096, 64], "bf16"), ([1], [1]), ([0], [0]))


def residual_mlp(rows: int, layers: int) -> Program:
    def build(graph: api.Graph) -> api.Tensor:
        x = graph.argument([rows, 256])
        for _ in range(layers):
            hidden = (x * (x * x).sum(1, keepdims=True).rsqrt()) @ graph.argument([256, 1024])
            x = x + (hidden * hidden.logistic()) @ graph.argument([1024, 256]) * (1 / 32)
        return x

    return build


def module_of(program: Program) -> Any:
    graph = api.Graph()
    return graph.finish(program(graph))


def main() -> None:
    print("| Program | Option | Off (µs) | On (µs) |\n|---|---|---|---|")
    for name, program, option in (
        ("7x7 stride-2 convolution of 32x224x224x3", stem, "layout_optimization"),
        ("4096 inner products of length 64", inner_products, "mxu_optimization"),
        ("4 residual MLP layers on 65536 rows", residual_mlp(65536, 4), "mixed_precision"),
    ):
        stats = [api.compile(module_of(program), **{option: on}).estimate() for on in (False, True)]
        print(f"| {name} | `{option}` | {stats[0]['microseconds']:.0f} | {stats[1]['microseconds']:.0f} |")
    print("\n| Layers | Default | Mixed precision | Mixed precision, every rounding made |\n|---|---|---|---|")
    for layers in (1, 4, 12):
        program, rng = residual_mlp(64, layers), np.random.default_rng(0)
        executables = [api.compile(module_of(program), mixed_precision=on) for on in (False, True)]
        inputs = [rng.standard_normal(shape.dims, np.float32) for shape in executables[0].arguments]
        (exact,) = api.interpret(module_of(program), *inputs)
        MixPrecision().apply(new_context(), mixed := module_of(program))
        results = [e.run(*inputs).outputs[0] for e in executables] + api.interpret(mixed, *inputs)
        errors = [np.linalg.norm(result - exact) / np.linalg.norm(exact) for result in results]
        print(f"| {layers} |", " | ".join(f"{error:.2%}" for error in errors), "|")


if __name__ == "__main__":
    main()
