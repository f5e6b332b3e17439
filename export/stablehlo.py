"""Writes whole-tensor ops as StableHLO, in MLIR's generic form. Special functions are CHLO ops, as in JAX's output."""

import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ..dialects import tpu, xla
from ..dialects.locations import error_at
from ..dialects.xla.literal import Literal
from ..frontend.stablehlo import DONATED
from ..support.recursion import deep_recursion
from .portable import make_portable, used_from_outside

_CHLO = {
    *("acos", "asin", "atan", "cosh", "sinh", "acosh", "asinh", "atanh", "erf", "erfc", "erf_inv", "lgamma"),
    *("digamma", "bessel_i1e", "next_after", "polygamma", "zeta", "mulhi", "top_k"),
}
_RENAMED = {
    "bitcast": "bitcast_convert",
    "reinterpret": "bitcast_convert",
    "broadcast": "broadcast_in_dim",
    "dot": "dot_general",
    "yield": "return",
}
_FIELD_NAMES: dict[type[xla.Op], dict[str, str]] = {
    xla.IotaOp: {"dim": "iota_dimension"},
    xla.BroadcastOp: {"dims": "broadcast_dimensions"},
    xla.TransposeOp: {"dims": "permutation"},
    xla.SliceOp: {"starts": "start_indices", "limits": "limit_indices", "strides": "strides"},
    xla.ReverseOp: {"dims": "dimensions"},
    xla.ConcatenateOp: {"dim": "dimension"},
    xla.PadOp: {"low": "edge_padding_low", "high": "edge_padding_high", "interior": "interior_padding"},
    xla.DynamicSliceOp: {"sizes": "slice_sizes"},
    xla.GatherOp: {"slice_sizes": "slice_sizes"},
    xla.ReduceOp: {"dims": "dimensions"},
    xla.ReduceWindowOp: {
        "window": "window_dimensions",
        "strides": "window_strides",
        "base_dilation": "base_dilations",
        "window_dilation": "window_dilations",
    },
    xla.SelectAndScatterOp: {"window": "window_dimensions", "strides": "window_strides"},
    xla.ConvolutionOp: {
        "strides": "window_strides",
        "lhs_dilation": "lhs_dilation",
        "rhs_dilation": "rhs_dilation",
        "feature_groups": "feature_group_count",
        "batch_groups": "batch_group_count",
    },
    xla.SortOp: {"dim": "dimension"},
    xla.TopKOp: {"k": "k"},
    xla.FftOp: {"length": "fft_length"},
    xla.CholeskyOp: {"lower": "lower"},
    xla.TriangularSolveOp: {"left_side": "left_side", "lower": "lower", "unit_diagonal": "unit_diagonal"},
    xla.CustomCallOp: {"target": "call_target_name"},
}
"""The fields that are plain attributes."""


def write_stablehlo(module: ModuleOp) -> str:
    """For a module up to the `optimized` stage, which is changed. Fusions dissolve, as XLA makes its own."""
    for kernel in tpu.kernels_of(module).values():
        raise error_at(kernel, "kernels cannot be written as StableHLO", "stop at --stage=optimized")
    function = make_portable(module)
    block = function.body.block
    donated = [arg for arg, marks in zip(block.args, function.arg_attrs or ()) if DONATED in marks.data]
    return _Writer().module(block.args, list(block.ops)[:-1], xla.yielded(block), donated)


def op_as_stablehlo(op: Operation) -> tuple[str, list[SSAValue]]:
    """A module that runs just this op, and the values that it takes."""
    constants = [v.owner for v in used_from_outside(op) if isinstance(v.owner, xla.ConstantOp) and v not in op.operands]
    inputs = [value for value in used_from_outside(op) if value.owner not in constants]
    return _Writer().module(inputs, [*constants, op], op.results, ()), inputs


def _type(value: SSAValue) -> str:
    return f"tensor<{xla.shape_of(value)}>"


def _types(values: Iterable[SSAValue]) -> str:
    return ", ".join(map(_type, values))


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[SSAValue, str] = {}
        self.numbers = itertools.count()

    def module(
        self,
        args: Sequence[SSAValue],
        ops: Sequence[Operation],
        results: Sequence[SSAValue],
        donated: Sequence[SSAValue],
    ) -> str:
        marks = {arg: " {jax.buffer_donor = true}" for arg in donated}
        parameters = ", ".join(f"{self.define([arg])}: {_type(arg)}{marks.get(arg, '')}" for arg in args)
        self.lines += ["module {", f"  func.func public @main({parameters}) -> ({_types(results)}) {{"]
        with deep_recursion():
            for op in ops:
                self.operation(op, "    ")
        returned = f" {self.use(results)} : {_types(results)}" if results else ""
        return "\n".join([*self.lines, f"    return{returned}", "  }", "}", ""])

    def define(self, values: Sequence[SSAValue]) -> str:
        name = f"%{next(self.numbers)}"
        if len(values) == 1:
            self.names[values[0]] = name
            return name
        self.names.update((value, f"{name}#{place}") for place, value in enumerate(values))
        return f"{name}:{len(values)}"

    def use(self, values: Iterable[SSAValue]) -> str:
        return ", ".join(self.names[value] for value in values)

    def operation(self, op: Operation, indent: str) -> None:
        if not (isinstance(op, xla.Op) and op.name.startswith("xla.")):
            raise error_at(op, f"'{op.name}' cannot be written as StableHLO")
        stem = op.name.removeprefix("xla.")
        name = f"chlo.{stem}" if stem in _CHLO else f"stablehlo.{_RENAMED.get(stem, stem)}"
        line = indent + (f"{self.define(op.results)} = " if op.results else "") + f'"{name}"({self.use(op.operands)})'
        for place, region in enumerate(op.regions):
            self.lines.append(line + (", {" if place else " ({"))
            self.block(region.block, indent, captures=isinstance(op, xla.WhileOp | xla.CaseOp))
            line = indent + "}"
        attributes = ", ".join(f"{key} = {value}" for key, value in _attributes(op).items())
        line += ")" * bool(op.regions) + f" {{{attributes}}}" * bool(attributes)
        self.lines.append(f"{line} : ({_types(op.operands)}) -> ({_types(op.results)})")

    def block(self, block: Block, indent: str, captures: bool) -> None:
        """A scalar function gets copies of the constants that it uses, as XLA lets it capture nothing."""
        if block.args:
            self.lines.append(f"{indent}^bb0({', '.join(f'{self.define([a])}: {_type(a)}' for a in block.args)}):")
        used = () if captures else (value for op in block.ops for value in op.operands)
        outer = {v: self.names[v] for v in used if isinstance(v.owner, xla.ConstantOp) and v.owner.parent is not block}
        for op in (*(value.owner for value in outer), *block.ops):
            assert isinstance(op, Operation)
            self.operation(op, indent + "  ")
        self.names.update(outer)


def _attributes(op: xla.Op) -> dict[str, str]:
    found = {theirs: _attribute(getattr(op, ours)) for ours, theirs in _FIELD_NAMES.get(type(op), {}).items()}
    if isinstance(op, xla.ReduceWindowOp | xla.SelectAndScatterOp | xla.ConvolutionOp) and op.low:
        found["padding"] = f"dense<{[*map(list, zip(op.low, op.high))]}> : tensor<{len(op.low)}x2xi64>"
    if isinstance(op, xla.ContractionOp) and op.precision != "default":
        found["precision_config"] = f"[{', '.join([_enum('precision', op.precision.upper())] * 2)}]"
    return found | _other_attributes(op)


def _other_attributes(op: xla.Op) -> dict[str, str]:
    match op:
        case xla.ConstantOp():
            return {"value": f"{_dense(op.literal)} : {_type(op.result)}"}
        case xla.CompareOp():
            order = {"compare_type": _enum("comparison_type", "TOTALORDER")} if op.total_order else {}
            return {"comparison_direction": _enum("comparison_direction", op.direction), **order}
        case xla.DotOp():
            dims = {"lhs_batching": op.lhs_batch, "rhs_batching": op.rhs_batch}
            dims |= {"lhs_contracting": op.lhs_contract, "rhs_contracting": op.rhs_contract}
            return {"dot_dimension_numbers": _record("dot", {f"{key}_dimensions": d for key, d in dims.items()})}
        case xla.ConvolutionOp():
            spatial = "".join(f"{d}, " for d in range(len(op.strides)))
            return {"dimension_numbers": f"#stablehlo.conv<[b, {spatial}f]x[{spatial}i, o]->[b, {spatial}f]>"}
        case xla.GatherOp():
            fields = {key: getattr(op, key) for key in op.FIELDS if key != "slice_sizes"}
            return {"dimension_numbers": _record("gather", fields)}
        case xla.ScatterOp():
            return {"scatter_dimension_numbers": _record("scatter", {key: getattr(op, key) for key in op.FIELDS})}
        case xla.SortOp():
            return {"is_stable": "true"}
        case xla.ReducePrecisionOp():
            return {key: f"{getattr(op, key)} : i32" for key in op.FIELDS}
        case xla.FftOp():
            return {"fft_type": _enum("fft_type", op.direction)}
        case xla.TriangularSolveOp():
            return {"transpose_a": _enum("transpose", op.transpose_a)}
        case xla.RngBitGeneratorOp():
            return {"rng_algorithm": _enum("rng_algorithm", op.algorithm)}
        case xla.CustomCallOp():
            if _is_dictionary(op.config):
                message = "a custom call with a dictionary as its configuration cannot be exported"
                raise error_at(op, message, "the types of its entries are not kept")
            return {"backend_config": _attribute(op.config), "has_side_effect": "true"}
    return {}


def _is_dictionary(config: str) -> bool:
    try:
        return isinstance(json.loads(config), dict)
    except (ValueError, RecursionError):
        return False


def _dense(literal: Literal) -> str:
    if not literal.shape.size:
        return "dense<>"
    if literal.shape.kind == "b" and not literal.is_splat:  # MLIR's versions disagree on how hex packs them
        return f"dense<{json.dumps(literal.array.tolist())}>"
    if literal.shape.kind in "biu" and literal.is_splat:
        return f"dense<{json.dumps(literal.elements[0].item())}>"
    return f'dense<"0x{literal.content.hex().upper()}">'


def _attribute(value: Any) -> str:
    if isinstance(value, str):
        plain = lambda byte: 32 <= byte < 127 and chr(byte) not in '"\\'
        return '"' + "".join(chr(b) if plain(b) else f"\\{b:02X}" for b in value.encode(errors="replace")) + '"'
    if isinstance(value, tuple):
        return f"array<i64: {', '.join(map(str, value))}>" if value else "array<i64>"
    return str(value).lower() if isinstance(value, bool) else f"{value} : i64"


def _enum(kind: str, value: str) -> str:
    return f"#stablehlo<{kind} {value}>"


def _record(kind: str, fields: dict[str, Any]) -> str:
    given = (f"{key} = {list(v) if isinstance(v, tuple) else v}" for key, v in fields.items() if v != ())
    return f"#stablehlo.{kind}<{', '.join(given)}>"
