"""Writes a module of whole-tensor ops as HLO text: computations, names and control flow.

How each other op is spelt is in `spellings.py`.

Special functions that HLO lacks become custom calls such as `chlo.erfc`, which we read back and XLA cannot run. A NaN
keeps its sign, but not its payload.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...dialects import pods, xla
from ...dialects.builder import Builder
from ...dialects.locations import error_at, positions
from ...dialects.memory_kinds import argument_kinds, result_kinds
from ...dialects.modules import DONATED, entry_function, functions_of
from ...dialects.provenance import path_at
from ...support.recursion import deep_recursion
from ...support.shapes import Shape
from .. import standard_ops
from ..converters.memory import PLACEMENT
from ..imported import Type, leaves
from .attributes import quote
from .sharded_spellings import spell_annotation, spell_collective
from .spellings import result_type, spell
from .types import HOST_SPACE, LaidOut, type_text


def write_hlo(module: ModuleOp, locations: bool = False) -> str:
    """Writes a module up to the `optimized` stage. With `locations`, each instruction's `metadata` names its source."""
    for op in module.walk():
        if op.name.startswith("tpu."):
            raise error_at(op, "kernels and machine code cannot be written as HLO", "stop at --stage=optimized")
    for op in list((module := module.clone()).walk(region_first=True)):  # a rule may copy its op's region
        if isinstance(op, xla.Op):
            _standardize(op)
    entry, writer = entry_function(module), _HloWriter(functions_of(module), locations, pods.chips_of(module))
    with deep_recursion():
        writer.function(entry)
    donors = [f"({place}, {{}})" for place, marks in enumerate(entry.arg_attrs or ()) if DONATED in marks.data]
    header = f"HloModule %{_identifier(entry.sym_name.data)}"
    header += f", buffer_donor={{ {', '.join(donors)} }}" * bool(donors)
    header += f", num_partitions={writer.chips}" * (writer.chips > 1)
    header += _entry_layout(entry)
    *others, last = writer.computations
    return "\n".join([f"{header}\n", *others, f"ENTRY {last}"])


def _entry_layout(entry: FuncOp) -> str:
    """The header's attribute that says which arguments and results lie in host memory, if any do."""
    kinds = argument_kinds(entry), result_kinds(entry)
    if {*kinds[0], *kinds[1]} <= {xla.DEVICE}:
        return ""

    def laid_out(value: SSAValue, kind: str) -> str:
        shape = xla.shape_of(value)
        order = ",".join(map(str, reversed(range(shape.rank))))
        return f"{type_text(shape)}{{{order}{'' if kind == xla.DEVICE else f':{HOST_SPACE}'}}}"

    ends = entry.args, xla.yielded(entry.body.block)
    arguments, results = (", ".join(map(laid_out, *side)) for side in zip(ends, kinds))
    return f", entry_computation_layout={{({arguments})->{results if len(ends[1]) == 1 else f'({results})'}}}"


def _standardize(op: xla.Op) -> None:
    """The rules are tried one by one, since a table leaves alone what the host runs and what has a layout."""
    for rule in (rule for kinds, rule in standard_ops.RULES.rules if isinstance(op, kinds)):
        if (results := rule(op, builder := Builder.at(op), *builder.wrap(op.operands))) is not None:
            return Rewriter.replace_op(op, [], [x.value for x in leaves([results])])


def _identifier(name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", name)
    return name if re.match("[A-Za-z_]", name) else f"_{name}"


def _value_text(value: Any) -> str:
    if isinstance(value, list | tuple | range):
        return f"{{{','.join(map(str, value))}}}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _shapes(values: Iterable[SSAValue]) -> list[Any]:
    return [xla.shape_of(value) for value in values]


def _captured(*blocks: Block) -> list[SSAValue]:
    """What the blocks use from around them. Constants are left out: each computation makes its own."""
    ops = [op for block in blocks for op in block.walk()]
    inside = {*blocks, *ops, *(block for op in ops for region in op.regions for block in region.blocks)}
    used = (value for op in ops for value in op.operands)
    return list(dict.fromkeys(v for v in used if v.owner not in inside and not isinstance(v.owner, xla.ConstantOp)))


class _HloWriter:
    def __init__(self, functions: dict[str, FuncOp], locations: bool, chips: int) -> None:
        self.functions, self.locations, self.chips = functions, locations, chips
        self.computations: list[str] = []
        self.written: dict[FuncOp, str | None] = {}
        self.numbers = itertools.count(1)

    def fresh(self, stem: str) -> str:
        return f"%{_identifier(stem)}.{next(self.numbers)}"

    def function(self, function: FuncOp) -> str:
        if function not in self.written and not function.is_declaration:
            self.written[function] = None
            self.written[function] = self.plain(function.sym_name.data, function.body.block)
        if not (name := self.written.get(function)):
            raise error_at(function, f"@{function.sym_name.data} is recursive or has no body, which HLO does not allow")
        return name

    def plain(self, stem: str, block: Block) -> str:
        """Writes a computation with one parameter for each of the block's arguments."""
        out = _Computation(self)
        out.names = {arg: out.emit(xla.shape_of(arg), "parameter", [str(arg.index)]) for arg in block.args}
        return out.finish(stem, out.packed(out.block(block)))

    def on_tuple(self, stem: str, block: Block, captured: list[SSAValue], loops: bool = False) -> str:
        """Writes a computation whose one parameter is a tuple of the block's arguments and the captured values."""
        out, members = _Computation(self), [*block.args, *captured]
        out.unpack(out.emit(_shapes(members), "parameter", ["0"]), members)
        results = out.block(block)
        return out.finish(stem, out.tuple([*results, *captured]) if loops else out.packed(results))


class _Computation:
    def __init__(self, writer: _HloWriter) -> None:
        self.writer = writer
        self.lines: dict[str, str] = {}
        self.names: dict[SSAValue, str] = {}
        self.of_every_instruction: dict[str, str | None] = {}

    def emit(self, type: Type | LaidOut, opcode: str, operands: Iterable[str], /, **attributes: Any) -> str:
        name = self.writer.fresh(opcode)
        attributes = self.of_every_instruction | attributes
        tail = "".join(f", {key}={_value_text(value)}" for key, value in attributes.items() if value is not None)
        self.lines[name] = f"{name} = {type_text(type)} {opcode}({', '.join(operands)}){tail}"
        return name

    def finish(self, stem: str, root: str) -> str:
        name = self.writer.fresh(stem)
        body = "".join(f"  {'ROOT ' * (key == root)}{line}\n" for key, line in self.lines.items())
        self.writer.computations.append(f"{name} {{\n{body}}}\n")
        return name

    def name(self, value: SSAValue) -> str:
        if value not in self.names:
            assert isinstance(value.owner, xla.ConstantOp)
            self.names[value] = spell(value.owner, self, [])
        return self.names[value]

    def tuple(self, values: Sequence[SSAValue]) -> str:
        return self.emit(_shapes(values), "tuple", [self.name(value) for value in values])

    def packed(self, values: Sequence[SSAValue]) -> str:
        return self.name(values[0]) if len(values) == 1 else self.tuple(values)

    def unpack(self, tuple: str, values: Sequence[SSAValue]) -> None:
        for index, value in enumerate(values):
            self.names[value] = self.emit(xla.shape_of(value), "get-tuple-element", [tuple], index=index)

    def scalar_function(self, block: Block) -> str:
        if _captured(block):
            owner = block.parent_op()
            assert owner is not None
            raise error_at(owner, f"the region of '{owner.name}' uses a value from outside, which HLO does not allow")
        return self.writer.plain("region", block)

    def block(self, block: Block) -> Sequence[SSAValue]:
        """Writes the block's ops, and returns the values that it yields."""
        for op in list(block.ops)[:-1]:
            self.of_every_instruction = {
                "frontend_attributes": _frontend_attributes(op),
                "metadata": _metadata(op) if self.writer.locations else None,
            }
            result = self.operation(op)
            if len(op.results) == 1 and not isinstance(op, xla.WhileOp):
                self.names[op.results[0]] = result
            else:
                self.unpack(result, op.results)
        return xla.yielded(block)

    def operation(self, op: Operation) -> str:
        writer, operands, type = self.writer, [self.name(value) for value in op.operands], result_type(op)
        match op:
            case CallOp():
                callee = writer.function(writer.functions[op.callee.string_value()])
                return self.emit(type, "call", operands, to_apply=callee)
            case xla.HostOp():
                return self.emit(type, "call", operands, to_apply=writer.plain("host", op.body))
            case xla.FusionOp():
                return self.emit(type, "fusion", operands, kind=_fusion_kind(op), calls=writer.plain(op.label, op.body))
            case xla.WhileOp():
                captured = _captured(op.condition, op.body)
                condition = writer.on_tuple("condition", op.condition, captured)
                body = writer.on_tuple("body", op.body, captured, loops=True)
                state = [*op.operands, *captured]
                return self.emit(_shapes(state), "while", [self.tuple(state)], condition=condition, body=body)
            case xla.CaseOp():
                captures = {region.block: _captured(region.block) for region in op.regions}
                branches = [writer.on_tuple("branch", block, captured) for block, captured in captures.items()]
                operands += map(self.tuple, captures.values())
                return self.emit(type, "conditional", operands, branch_computations=branches)
            case xla.OptimizationBarrierOp():
                return self.emit(type, "opt-barrier", [self.packed(op.operands)])
            case xla.MemoryOp():
                return self.move(op, operands)
            case xla.CollectiveOp():
                return spell_collective(op, self, operands, next(writer.numbers))
            case xla.AnnotationOp():
                return spell_annotation(op, self, operands[0], writer.chips)
            case xla.Op():
                return spell(op, self, operands)
        raise error_at(op, f"'{op.name}' cannot be written as HLO")

    def move(self, op: xla.MemoryOp, operands: list[str]) -> str:
        """Writes a move between memories as JAX does, with the slice or update as an instruction of its own."""

        def placed(name: str, shape: Shape) -> str:
            kind, target = [f"{PLACEMENT}={quote(op.memory)}"], quote("annotate_device_placement")
            return self.emit(
                shape,
                "custom-call",
                [name],
                custom_call_target=target,
                custom_call_has_side_effect=True,
                frontend_attributes=kind,
            )

        match op:
            case xla.MoveSliceOp():
                operands = [self.emit(op.shape, "dynamic-slice", operands, dynamic_slice_sizes=op.sizes)]
            case xla.MoveUpdateOp():
                operands[1] = placed(operands[1], op.shapes[1])
                return self.emit(op.shape, "dynamic-update-slice", operands)
            case xla.ReserveOp():
                operands = [spell(xla.ConstantOp.of(xla.Literal.splat(0, op.shape)), self, [])]
        return placed(operands[0], op.shape)


def _fusion_kind(fusion: xla.FusionOp) -> str:
    if any(isinstance(op, xla.ContractionOp) for op in fusion.body.ops):
        return "kOutput"
    return "kInput" if any(isinstance(op, xla.ReduceOp) for op in fusion.body.ops) else "kLoop"


def _frontend_attributes(op: Operation) -> str | None:
    attributes = xla.frontend_attributes(op)
    if unwritable := [key for key in attributes if key != _identifier(key)]:
        raise error_at(op, f"HLO text cannot name the frontend attribute {unwritable[0]!r}", "export it as StableHLO")
    pairs = [f"{key}={quote(value)}" for key, value in attributes.items()]
    return _value_text(pairs) if pairs else None


def _metadata(op: Operation) -> str | None:
    """Returns `metadata` with the framework's name and source line, or else the op's line in the input."""
    places = list(itertools.islice(positions(op.location), 2))
    name = f"op_name={quote(path)} " if (path := path_at(op.location)) else ""
    return f"{{{name}source_file={quote(places[-1].file)} source_line={places[-1].line}}}" if places else None
