"""Translates a Python function, and those that it calls, to LLVM. `values.py` has the types that they may use.

The statements are assignments, `if`, `while`, `for` over a `range`, `break`, `continue` and `return`. A variable keeps
the type of its first value, and a function the types of its first call. A function returns what its annotation says:
nothing, an integer or a tuple of them. Globals are constants. Anything else is refused, with its line.

Numba accepts the same code, but takes over ten times as long to compile it, which every new user would wait for.
"""

import ast
import builtins
import inspect
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, get_args

from llvmlite import ir

from .values import COMPARISONS, FLOAT, INT, Value, ValueBuilder


class Untranslatable(Exception):
    pass


def translated(module: ir.Module, function: Any, types: list[ir.Type]) -> ir.Function:
    name = f"{function.__module__}.{function.__name__}"
    if name not in module.globals:
        returned = function.__annotations__["return"]
        result = ir.ArrayType(INT, len(get_args(returned))) if get_args(returned) else INT
        native = ir.Function(module, ir.FunctionType(result, types), name)
        native.linkage = "internal"
        _Translator(function, native).translate()
    return module.globals[name]


class _Translator:
    def __init__(self, function: Any, native: Value) -> None:
        self.function, self.native = function, native
        self.prologue, self.b = (ValueBuilder(native.append_basic_block()) for _ in range(2))
        self.variables: dict[str, Value] = {}
        self.loops: list[tuple[ir.Block, ir.Block]] = []
        """Where `continue` and `break` go, in each open loop."""

    def translate(self) -> None:
        definition: Any = ast.parse(inspect.getsource(self.function)).body[0]
        first = self.b.block
        for parameter, value in zip(definition.args.args, self.native.args, strict=True):
            self.assign(ast.Name(parameter.arg), value)
        self.statements(definition.body)
        self.b.ret(self.native.ftype.return_type(None))
        self.prologue.branch(first)

    def statements(self, nodes: list[ast.stmt]) -> None:
        for node in nodes:
            try:
                self.statement(node)
            except (TypeError, LookupError, ValueError, AttributeError) as error:
                code = self.function.__code__
                raise Untranslatable(f"{code.co_filename}:{code.co_firstlineno + node.lineno - 1}: {error}") from error

    def statement(self, node: ast.stmt) -> None:
        b = self.b
        match node:
            case ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self.value(value)
            case ast.Assign(targets, value):
                result = self.values(value) if isinstance(targets[0], ast.Tuple) else self.value(value)
                for target in targets:
                    self.assign(target, result)
            case ast.AugAssign(target, operator, value):
                address = self.place(target)
                b.write(address, b.arithmetic(type(operator), b.read(address), self.value(value)))
            case ast.If(test, body, otherwise):
                with b.if_else(b.is_true(self.value(test))) as arms:
                    for arm, statements in zip(arms, (body, otherwise)):
                        with arm:
                            self.statements(statements)
            case ast.While(test, body, []):
                self.loop(lambda: b.is_true(self.value(test)), partial(self.statements, body))
            case ast.For(target, ast.Call(ast.Name("range"), bounds), body, []):
                self.count(target, [self.value(bound) for bound in bounds], body)
            case ast.Break() | ast.Continue():
                b.branch(self.loops[-1][isinstance(node, ast.Break)])
                b.position_at_end(b.append_basic_block())
            case ast.Return(value):
                b.ret(self.value(value) if value else INT(0))
                b.position_at_end(b.append_basic_block())
            case _:
                raise TypeError(f"this kind of {type(node).__name__} is not supported")

    def loop(self, goes_on: Callable[[], Value], body: Callable[[], None]) -> None:
        b = self.b
        head, inside, end = (b.append_basic_block() for _ in range(3))
        b.branch(head)
        b.position_at_end(head)
        b.cbranch(goes_on(), inside, end)
        b.position_at_end(inside)
        self.loops.append((head, end))
        body()
        self.loops.pop()
        b.branch(head)
        b.position_at_end(end)

    def count(self, target: ast.expr, bounds: list[Value], body: list[ast.stmt]) -> None:
        b, counter = self.b, self.prologue.alloca(INT)
        start, stop, step = (*bounds, INT(1))[:3] if bounds[1:] else (INT(0), bounds[0], INT(1))

        def trip() -> None:
            self.assign(target, b.load(counter))
            b.store(b.add(b.load(counter), step), counter)
            self.statements(body)

        b.store(start, counter)
        self.loop(lambda: b.holds(b.load(counter), "<" if step.constant > 0 else ">", stop), trip)

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Tuple):
            for name, part in zip(target.elts, value, strict=True):
                self.assign(name, part)
            return
        if isinstance(target, ast.Name) and target.id not in self.variables:
            self.variables[target.id] = self.prologue.alloca(value.type)
        self.b.write(self.place(target), value)

    def place(self, node: ast.expr) -> Value:
        match node:
            case ast.Name(name):
                return self.variables[name]
            case ast.Subscript(array, index):
                indices = index.elts if isinstance(index, ast.Tuple) else [index]
                return self.b.indexed(self.value(array), [self.value(each) for each in indices])
        raise TypeError(f"'{ast.unparse(node)}' cannot be assigned")

    def values(self, node: ast.expr) -> list[Value]:
        return [*map(self.value, node.elts)] if isinstance(node, ast.Tuple) else self.b.parts(self.value(node))

    def value(self, node: ast.expr) -> Value:
        b = self.b
        match node:
            case ast.Name(name) if name in self.variables:
                return b.load(self.variables[name])
            case ast.Constant() | ast.Name() | ast.UnaryOp(ast.USub(), ast.Constant()):
                number = self.constant(node)
                return FLOAT(number) if type(number) is float else INT(number.__index__())
            case ast.Tuple(parts):
                return b.packed(ir.ArrayType(INT, len(parts)), self.values(node))
            case ast.Attribute(fields, name):
                return b.field(self.value(fields), name)
            case ast.Subscript(ast.Attribute(array, "shape"), axis):
                return b.extract_value(self.value(array), 1 + self.constant(axis))
            case ast.Subscript(array, ast.Slice(ast.expr() as lower, None, None)):
                whole, skipped = self.value(array), self.value(lower)
                _, length = b.parts(whole)
                return b.packed(whole.type, [b.indexed(whole, [skipped]), b.sub(length, skipped)])
            case ast.Subscript():
                found = self.place(node)
                return b.read(found) if found.type.is_pointer else found
            case ast.BinOp(left, operator, right):
                return b.arithmetic(type(operator), self.value(left), self.value(right))
            case ast.UnaryOp(ast.USub(), operand):
                return b.arithmetic(ast.Sub, INT(0), self.value(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return b.zext(b.holds(self.value(operand), "==", INT(0)), INT)
            case ast.BoolOp(operator, [first, *others]):
                left, rest = self.value(first), ast.BoolOp(operator, others) if others[1:] else others[0]
                arms = [lambda: left, partial(self.value, rest)]
                return self.either(left, *arms if isinstance(operator, ast.Or) else reversed(arms))
            case ast.Compare(left, operators, others):
                return self.compared(self.value(left), operators, others)
            case ast.IfExp(test, body, otherwise):
                return self.either(self.value(test), partial(self.value, body), partial(self.value, otherwise))
            case ast.Call(function, arguments, []):
                return self.called(self.constant(function), [*map(self.value, arguments)])
        raise TypeError(f"'{ast.unparse(node)}' is not supported")

    def constant(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return self.function.__globals__.get(name, getattr(builtins, name, None))
            case ast.Attribute(module, name):
                return getattr(self.constant(module), name)
        return ast.literal_eval(node)

    def either(self, test: Value, *choices: Callable[[], Value]) -> Value:
        """Computes only the first choice if the test is true, and else only the second."""
        b, results = self.b, []
        with b.if_else(b.is_true(test)) as arms:
            for arm, choice in zip(arms, choices):
                with arm:
                    results.append((choice(), b.block))
        if results[0][0].type != results[1][0].type:
            raise TypeError("the two choices have different types")
        chosen = b.phi(results[0][0].type)
        chosen.incomings += results
        return chosen

    def compared(self, left: Value, operators: list[ast.cmpop], others: list[ast.expr]) -> Value:
        right = self.value(others[0])
        holds = self.b.zext(self.b.holds(left, COMPARISONS[type(operators[0])], right), INT)
        rest = partial(self.compared, right, operators[1:], others[1:])
        return self.either(holds, rest, lambda: holds) if others[1:] else holds

    def called(self, function: Any, arguments: list[Value]) -> Value:
        b = self.b
        match function, arguments:
            case builtins.len, [array]:
                return b.extract_value(array, 1)
            case builtins.int, [number]:
                return b.integer(number)
            case builtins.abs, [number]:
                return b.extreme(">", number, b.arithmetic(ast.Sub, INT(0), number))
            case builtins.min | builtins.max, [_, _, *_]:
                return reduce(partial(b.extreme, "<" if function is min else ">"), arguments)
            case math.ceil, [number]:
                return b.ceiling(number)
        return b.call(translated(b.module, function, [argument.type for argument in arguments]), arguments)
