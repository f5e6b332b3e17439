"""Our quick paths build what xDSL's own would."""

from dataclasses import fields

from tpu_opt.dialects import xla
from tpu_opt.dialects.operation import QuickOperation
from tpu_opt.support.shapes import F32, Shape
from xdsl.ir import Block, Operation, Region
from xdsl.traits import IsTerminator, Pure


def test_an_op_is_created_as_xdsl_creates_it():
    def described(create):
        (value,) = Block(arg_types=[xla.tensor_type(Shape((2,), F32))]).args
        region = Region(Block([inner := xla.YieldOp.create()]))
        op = create(xla.FusionOp, operands=[value, value], result_types=[value.type], regions=[region])
        assert {(use.operation, use.index) for use in value.uses} == {(op, 0), (op, 1)}
        assert op.result.owner is op and region.parent is op and [*op.walk()] == [op, inner]
        return {field.name: type(getattr(op, field.name)) for field in fields(Operation)}

    assert described(QuickOperation.create.__func__) == described(Operation.create.__func__)


def test_traits_and_classes_are_told_apart():
    op = xla.YieldOp.create()
    assert op.has_trait(IsTerminator) and not op.has_trait(Pure) and xla.AddOp.has_trait(Pure())
    assert isinstance(op, xla.Op) and not isinstance(op, xla.AddOp | xla.FusionOp)
