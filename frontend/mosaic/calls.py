"""Replaces each `tpu_custom_call` with the launch of the kernel that it holds."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import pods, tpu, xla
from ...dialects.builder import Builder
from ...dialects.locations import error_at, positions
from ...dialects.modules import functions_of
from ...dialects.nesting import ops_in
from ...support.errors import Error
from .kernel import CallSignature, kernel_name, translate_kernel
from .memory import HOST
from .payload import Payload, payload_of

Kernels = dict[tuple[Payload, CallSignature], tpu.KernelOp]


def adopt_kernels(module: ModuleOp) -> None:
    kernels: Kernels = {}
    for call in ops_in(module, xla.CustomCallOp):
        try:
            if call.holds_a_kernel:
                _adopt(call, module, kernels)
        except Error as error:
            raise error if error.position else error_at(call, error.message, *error.notes) from None


def _adopt(call: xla.CustomCallOp, module: ModuleOp, kernels: Kernels) -> None:
    if call.omitted:
        raise Error(f"a kernel's call is not supported with {call.omitted}")
    payload, builder = payload_of(call.config), Builder.at(call)
    source, operands = payload.kernel, builder.wrap(call.operands)
    # Scalars are passed in registers, where only the grid's bounds belong.
    bounds, others = operands[: source.computed_bounds], operands[source.computed_bounds :]
    inputs = [x.reshape([]) if x.shape.size == 1 else x for x in bounds] + [x.reshape(x.dims or [1]) for x in others]
    shapes = [xla.shape_of(result) for result in call.results]
    outputs = tuple(shape.with_dims(shape.dims or [1]) for shape in shapes)
    taken = {alias[0]: alias[1] for alias in call.aliases}
    aliases = tuple(taken.get(place, -1) for place in range(len(outputs)) if taken)
    signature = CallSignature(tuple(x.shape for x in inputs), outputs, aliases, payload.options, pods.chips_of(module))
    if (key := (payload, signature)) not in kernels:
        functions = functions_of(module)
        name = kernel_name(source.name, {*functions, *tpu.kernels_of(module)})
        kernels[key] = translate_kernel(source, name, signature, [*positions(call.location)])
        kernels[key].location = call.location
        Rewriter.insert_op(kernels[key], InsertPoint.before(next(iter(functions.values()))))
    has_effects = call.has_side_effect or payload.communicates
    specs = enumerate(source.operands, source.computed_bounds)
    on_host = [place for place, spec in specs if spec.parameter.type.space == HOST]
    fields = {"kernel": kernels[key].symbol, "aliases": aliases, "has_effects": has_effects, "on_host": on_host}
    results = builder.ops(tpu.LaunchOp, inputs, outputs, **fields)
    Rewriter.replace_op(call, [], [result.reshape(shape.dims).value for result, shape in zip(results, shapes)])
