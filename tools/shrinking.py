"""Makes a program smaller while a test still holds for it. The smaller ones are valid, but compute something else.

It inlines calls, cuts out runs of ops, drops results, and opens loops and branches. It keeps shapes as they are.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, TensorType
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter
from xdsl.traits import IsTerminator
from xdsl.utils.exceptions import VerifyException

from ..api import Error
from ..dialects import tpu, xla
from ..dialects.builder import Builder
from ..dialects.modules import entry_function, new_context, print_module
from ..dialects.nesting import ops_in
from ..dialects.verifier import verify
from ..passes.pipeline.stages import restate
from ..passes.registry import PASSES

P = TypeVar("P")
T = TypeVar("T")
Test = Callable[[str], bool]


def op_count(module: ModuleOp) -> int:
    """Counts the ops, except functions, kernels and terminators."""
    return len(_inner_ops(module))


def shrink_module(module: ModuleOp, holds: Test) -> ModuleOp:
    """Shrinks until no step helps. That ends, as each step removes an op or a result and adds no removable one."""
    for name in ("xla-inline", "xla-unfuse"):
        module = _tried(module, lambda copy, name=name: PASSES[name]().apply(new_context(), copy), holds) or module
    while True:
        before = module
        for parts, remove in _STEPS:
            module = _shrink_by(module, parts, remove, holds)
        if module is before:
            return module


def shrink_lines(text: str, holds: Test) -> str:
    def without(lines: list[str], span: slice) -> list[str] | None:
        rest = lines[: span.start] + lines[span.stop :]
        return rest if holds("".join(rest)) else None

    lines = text.splitlines(keepends=True)
    while (fewer := _remove_spans(lines, len, without)) is not lines:
        lines = fewer
    return "".join(lines)


def _remove_spans(program: P, count: Callable[[P], int], without: Callable[[P, slice], P | None]) -> P:
    """Tries halves, then quarters, down to single parts, each time from the end."""
    size = count(program)
    while size:
        size, end = (size + 1) // 2, count(program)
        while end > 0:
            start = max(end - size, 0)
            if (smaller := without(program, slice(start, end))) is not None:
                program = smaller
            end = min(start, count(program))
        size *= size > 1
    return program


def _shrink_by(
    module: ModuleOp, parts: Callable[[ModuleOp], list[T]], remove: Callable[[ModuleOp, list[T]], None], holds: Test
) -> ModuleOp:
    def without(module: ModuleOp, span: slice) -> ModuleOp | None:
        return _tried(module, lambda copy: remove(copy, parts(copy)[span]), holds)

    try:
        parts(module)
    except Error:  # it has no entry function
        return module
    return _remove_spans(module, lambda module: len(parts(module)), without)


def _tried(module: ModuleOp, edit: Callable[[ModuleOp], None], holds: Test) -> ModuleOp | None:
    copy = module.clone()
    try:
        edit(copy)
        verify(copy)
        restate(copy)
    except Exception:  # the pass at fault may be among the edits
        return None
    return copy if (text := print_module(copy)) != print_module(module) and holds(text) else None


def _is_used(op: Operation) -> bool:
    return any(result.first_use for result in op.results)


def _entry_ops(module: ModuleOp) -> list[Operation]:
    return list(entry_function(module).body.block.ops)[:-1]


def _cut(module: ModuleOp, ops: list[Operation]) -> None:
    """Removes the ops. Their results become arguments, and values that only they used become results."""
    block, gone = entry_function(module).body.block, set(ops)
    kept = {place: x for place, x in enumerate(xla.yielded(block)) if x.owner not in gone}
    inputs = dict.fromkeys(x for op in ops for inner in op.walk() for x in inner.operands)
    computed = [x for x in inputs if isinstance(op := x.owner, Operation) and op.parent is block and op.operands]
    computed = [x for x in computed if x.owner not in gone]
    for op in reversed(ops):
        for result in op.results:
            result.replace_all_uses_with(block.insert_arg(result.type, len(block.args)))
        Rewriter.erase_op(op)
    _give(module, kept, [x for x in computed if not x.first_use])


def _entry_results(module: ModuleOp) -> list[int]:
    return list(range(len(xla.yielded(entry_function(module).body.block))))


def _drop_results(module: ModuleOp, places: list[int]) -> None:
    results = xla.yielded(entry_function(module).body.block)
    _give(module, {place: x for place, x in enumerate(results) if place not in places}, [])


def _give(module: ModuleOp, kept: dict[int, SSAValue], more: Sequence[SSAValue]) -> None:
    """Makes `kept` (old results, by place) and `more` the entry function's results, and drops what is then unused."""
    function = entry_function(module)
    block = function.body.block
    *ops, end = block.ops
    block.erase_op(end)
    block.add_op(ReturnOp(*kept.values(), *more))
    for op in reversed(ops):
        if not _is_used(op) and xla.is_pure(op):
            Rewriter.erase_op(op)
    used = [arg.index for arg in block.args if arg.first_use]
    for arg in [arg for arg in block.args if not arg.first_use]:
        block.erase_arg(arg)
    function.update_function_type()
    for key, places in (("arg_attrs", used), ("res_attrs", [*kept, *[None] * len(more)])):
        if isinstance(attributes := function.properties.get(key), ArrayAttr):
            by_place = dict[int | None, object](enumerate(attributes.data))
            function.properties[key] = ArrayAttr([by_place.get(place, DictionaryAttr({})) for place in places])  # pyright: ignore[reportArgumentType]


def _definitions(module: ModuleOp) -> list[Operation]:
    """The functions, kernels and the like that nothing calls."""
    called = {op.callee.string_value() for op in ops_in(module, CallOp)}
    called |= {op.kernel for op in ops_in(module, tpu.LaunchOp)} | {"main"}
    names = {op: op.sym_name.data if isinstance(op, FuncOp) else getattr(op, "symbol", None) for op in module.ops}
    return [op for op, name in names.items() if name not in called and len(names) > 1]


def _erase_all(module: ModuleOp, ops: list[Operation]) -> None:
    for op in ops:
        Rewriter.erase_op(op)


def _control_flow(module: ModuleOp) -> list[tuple[Operation, int]]:
    found = ops_in(module, xla.ControlFlowOp)
    return [(op, place) for op in found for place in range(isinstance(op, xla.WhileOp), len(op.regions))]


def _flatten(module: ModuleOp, choices: list[tuple[Operation, int]]) -> None:
    """Replaces each loop with one iteration, and each branch with one of its cases."""
    for op, place in reversed(dict(choices).items()):
        builder = Builder.at(op)
        arguments = builder.wrap(op.operands) if isinstance(op, xla.WhileOp) else []
        for result, new in zip(op.results, builder.inline(op.regions[place].block, arguments)):
            result.replace_all_uses_with(new.value)
        Rewriter.erase_op(op)


def _inner_ops(module: ModuleOp) -> list[Operation]:
    """Lists the ops inside functions and kernels, innermost first and without terminators."""
    found = (op for op in module.walk(region_first=True) if op.parent_op() not in (None, module))
    return [op for op in found if not op.has_trait(IsTerminator)]


def _bypass(module: ModuleOp, ops: list[Operation]) -> None:
    """Removes the ops, and replaces each result with an operand of the same type or else a constant."""
    for op in reversed(ops):
        if not module.is_ancestor(op) or (_is_used(op) and not op.operands):
            continue
        for result in (result for result in op.results if result.first_use):
            other = next((x for x in op.operands if x.type == result.type), None)
            if other is None and isinstance(result.type, TensorType):
                with suppress(VerifyException):
                    other = Builder.at(op).full(1, xla.shape_of(result)).value
            if other is not None:
                result.replace_all_uses_with(other)
        if not _is_used(op):
            Rewriter.erase_op(op)


_STEPS: Sequence[tuple[Callable[..., Any], Callable[..., None]]] = (
    (_definitions, _erase_all),
    (_entry_ops, _cut),
    (_entry_results, _drop_results),
    (_control_flow, _flatten),
    (_inner_ops, _bypass),
)
