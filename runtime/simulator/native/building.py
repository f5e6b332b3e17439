"""Compiles a function to an object file."""

from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir

from .translating import translated
from .values import INT, FieldsType, ValueBuilder, array_type


def object_code(function: Any, layout: Any, integers: int, name: str, machine: llvm.TargetMachine) -> bytes:
    """The file's function `name` takes the address of the first arguments, which have this layout, and the others."""
    module, bound = ir.Module(), _type_of(layout)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    entry = ir.Function(module, ir.FunctionType(INT, [bound.as_pointer(), *[INT] * integers]), name)
    b = ValueBuilder(entry.append_basic_block())
    arguments = [*(b.field(entry.args[0], field) for field, _ in layout), *entry.args[1:]]
    b.ret(b.call(translated(module, function, [argument.type for argument in arguments]), arguments))
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.loop_unrolling = tuning.loop_interleaving = False  # the loops are short
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(parsed, passes)
    return machine.emit_object(parsed)


def _type_of(layout: Any) -> ir.Type:
    match layout:
        case None:
            return INT
        case (str(dtype), int(rank)):
            return array_type(dtype, rank)
    return FieldsType({name: _type_of(field) for name, field in layout})
