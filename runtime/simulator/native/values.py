"""Python's values and operators in LLVM.

A value's LLVM type says what it is. Integers and booleans have 64 bits and wrap around. An array is its address and its
dimensions, and is contiguous. A tuple holds integers. A named tuple is the address of its fields.
"""

import ast
from typing import Any

from llvmlite import ir

Value = Any
"""An llvmlite value, which has no usable annotations."""
INT, FLOAT = ir.IntType(64), ir.DoubleType()
ELEMENTS = {"bool": ir.IntType(8), "int8": ir.IntType(8), "int32": ir.IntType(32), "int64": INT, "float64": FLOAT}

_ON_INTEGERS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor",
    ast.LShift: "shl", ast.RShift: "ashr",
}  # fmt: skip
_ON_FLOATS = {ast.Add: "fadd", ast.Sub: "fsub", ast.Mult: "fmul", ast.Div: "fdiv"}
COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}


def array_type(dtype: str, rank: int) -> ir.Type:
    return ir.LiteralStructType([ELEMENTS[dtype].as_pointer(), *[INT] * rank])


class FieldsType(ir.LiteralStructType):
    def __init__(self, fields: dict[str, ir.Type]) -> None:
        super().__init__(fields.values())
        self.names = list(fields)


class ValueBuilder(ir.IRBuilder):
    def integer(self, x: Value) -> Value:
        return self.fptosi(x, INT) if x.type == FLOAT else x

    def real(self, x: Value) -> Value:
        return x if x.type == FLOAT else self.sitofp(x, FLOAT)

    def alike(self, x: Value, y: Value) -> tuple[Value, Value]:
        return (self.real(x), self.real(y)) if FLOAT in (x.type, y.type) else (x, y)

    def holds(self, x: Value, comparison: str, y: Value) -> Value:
        """Compares two numbers, and returns a single bit."""
        x, y = self.alike(x, y)
        return (self.fcmp_ordered if x.type == FLOAT else self.icmp_signed)(comparison, x, y)

    def is_true(self, x: Value) -> Value:
        return self.holds(x, "!=", INT(0))

    def extreme(self, comparison: str, x: Value, y: Value) -> Value:
        x, y = self.alike(x, y)
        return self.select(self.holds(y, comparison, x), y, x)

    def ceiling(self, x: Value) -> Value:
        whole = self.integer(x)
        return self.add(whole, self.zext(self.holds(whole, "<", x), INT))

    def arithmetic(self, operator: type[ast.operator], x: Value, y: Value) -> Value:
        if operator is ast.Div or FLOAT in (x.type, y.type):
            return getattr(self, _ON_FLOATS[operator])(self.real(x), self.real(y))
        if operator in (ast.FloorDiv, ast.Mod):
            return self._divided(x, y)[operator is ast.Mod]
        return getattr(self, _ON_INTEGERS[operator])(x, y)

    def _divided(self, x: Value, y: Value) -> tuple[Value, Value]:
        """Python rounds a quotient down, and LLVM towards zero."""
        if isinstance(y, ir.Constant) and y.constant > 0 and y.constant.bit_count() == 1:
            return self.ashr(x, INT(y.constant.bit_length() - 1)), self.and_(x, INT(y.constant - 1))
        quotient, rest = self.sdiv(x, y), self.srem(x, y)
        is_above = self.and_(self.is_true(rest), self.holds(self.xor(rest, y), "<", INT(0)))
        return self.sub(quotient, self.zext(is_above, INT)), self.select(is_above, self.add(rest, y), rest)

    def packed(self, kind: ir.Type, parts: list[Value]) -> Value:
        whole: Value = kind(ir.Undefined)
        for place, part in enumerate(parts):
            whole = self.insert_value(whole, part, place)
        return whole

    def parts(self, whole: Value) -> list[Value]:
        return [self.extract_value(whole, place) for place in range(len(whole.type.elements))]

    def field(self, fields: Value, name: str) -> Value:
        """No field changes during a call, and saying so lets LLVM keep them in registers."""
        index = ir.IntType(32)
        address: Value = self.gep(fields, [index(0), index(fields.type.pointee.names.index(name))], inbounds=True)
        if isinstance(address.type.pointee, FieldsType):
            return address
        value = self.load(address)
        value.set_metadata("invariant.load", self.module.add_metadata([]))
        return value

    def indexed(self, array: Value, indices: list[Value]) -> Value:
        """Returns the address of an element, or with fewer indices a view. No index is checked, or may be negative."""
        start, *dims = self.parts(array)
        offset = indices[0]
        for axis in range(1, max(len(dims), len(indices))):
            offset = self.mul(offset, dims[axis])
            offset = self.add(offset, indices[axis]) if axis < len(indices) else offset
        view = [self.gep(start, [offset], inbounds=True), *dims[len(indices) :]]
        return self.packed(ir.LiteralStructType([part.type for part in view]), view) if view[1:] else view[0]

    def read(self, address: Value) -> Value:
        value = self.load(address)
        return self.sext(value, INT) if isinstance(value.type, ir.IntType) else value

    def write(self, address: Value, value: Value) -> None:
        """An integer becomes a float or loses its high bits as the place requires. Any other mismatch is an error."""
        kind = address.type.pointee
        if value.type == INT and kind != INT:
            value = self.real(value) if kind == FLOAT else self.trunc(value, kind)
        self.store(value, address)
