"""The op of docs/guides/add-an-op.md needs no edit to a pass."""

import re
from pathlib import Path

import numpy as np
import pytest
from indexing_support import random
from tpu_opt import api
from tpu_opt.api.passes import integer, lowering, meaning, number, xla
from tpu_opt.support.shapes import BF16
from xdsl.builder import ImplicitBuilder
from xdsl.dialects.builtin import FloatAttr
from xdsl.ir import Block
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, prop_def
from xdsl.utils.exceptions import VerifyException

PAGE = (Path(__file__).parents[2] / "docs" / "guides" / "add-an-op.md").read_text()
PLUGIN, PROGRAM = re.findall(r"<!-- test: file \S+ -->\n```\w+\n(.*?)```", PAGE, re.DOTALL)
X = random(64, 256)
EXPECTED = np.exp(2 * (np.tanh(X) - np.tanh(X).mean(1, keepdims=True)))


@pytest.fixture
def loaded(tmp_path):
    (tmp_path / "center.py").write_text(PLUGIN)
    api.load_plugin(tmp_path / "center.py")
    yield
    api.unload_plugin(tmp_path / "center.py")


@pytest.mark.parametrize("options", [{}, {"vmem_bytes": 1 << 17}, {"num_chips": 4, "batch_arguments": [0]}])
def test_it_fuses_tiles_and_shards(loaded, options):
    outputs, stats = api.compile(PROGRAM, **options).run(X)
    np.testing.assert_allclose(outputs[0], EXPECTED, 1e-5)
    assert (stats["kernels"], stats["host_ops"], stats.get("collectives", 0)) == (1, 0, 0)


def test_it_is_interpreted_and_exported(loaded):
    for source in (PROGRAM, exported := api.export(PROGRAM, "stablehlo")):
        np.testing.assert_allclose(api.interpret(source, X)[0], EXPECTED, 1e-5)
    assert "center" not in exported


def test_a_lowering_that_uses_positions_sees_the_whole_shape_on_several_chips(monkeypatch):
    monkeypatch.setattr(xla.Op, "ALL", {})

    class RampOp(xla.Op, name="my.ramp"):
        operand = operand_def(xla.TENSOR)

        def infer(self):
            return self.shapes[0]

        def indexing(self):
            return xla.Indexing.in_step(self.shape, self.shapes)

        @lowering
        def by_an_iota(self, builder, x):
            return x + builder.op(xla.IotaOp, [], self.shape, dim=0)

    graph = api.Graph()
    module = graph.finish(graph.op(RampOp, [graph.argument(X.shape)]))
    outputs, stats = api.compile(module, num_chips=4, batch_arguments=[0]).run(X)
    np.testing.assert_array_equal(outputs[0], X + np.arange(64, dtype=np.float32)[:, None])
    assert stats["collectives"] == 0


@pytest.mark.parametrize(
    "attributes, message", [('backend_config = "3"', "needs a dictionary"), ("has_side_effect = true", "side effects")]
)
def test_no_part_of_a_call_is_dropped(loaded, attributes, message):
    with pytest.raises(api.Error, match=message):
        api.interpret(PROGRAM.replace("mhlo.backend_config = {scale = 2 : i64}", attributes), X)


def test_without_the_plug_in_it_is_an_unknown_call():
    with pytest.raises(api.Error, match="'center' is not registered"):
        api.interpret(PROGRAM, X)


def test_ops_have_ordinary_constructors_and_irdl_definitions():
    x = api.Graph().argument([2, 3]).value
    total = xla.AddOp(x, xla.NegateOp(x))
    assert isinstance(total, IRDLOperation) and total.lhs is x
    assert [name for name, _ in total.get_irdl_definition().operands] == ["lhs", "rhs"]
    assert xla.TransposeOp(total, dims=[1, 0]).shape.dims == (3, 2)
    assert xla.ConvertOp(x, result=xla.tensor_type(total.shape.with_dtype(BF16))).shape.dtype == BF16
    with pytest.raises(VerifyException, match="takes 2 operands, not 1"):
        xla.AddOp(x)
    with pytest.raises(VerifyException, match="fields by keyword"):
        xla.TransposeOp(x, [1, 0])


def test_xdsls_implicit_builder_inserts_ops():
    with ImplicitBuilder(block := Block(arg_types=[xla.tensor_type(api.Graph().argument([2]).shape)])) as (x,):
        made = [xla.AddOp(x, x), xla.TanhOp.create(operands=[x], result_types=[x.type])]
    assert list(block.ops) == made


def test_an_op_with_a_float_field_and_a_tuple_of_results(monkeypatch):
    monkeypatch.setattr(xla.Op, "ALL", {})

    class AroundOp(xla.Op, name="my.around"):
        operand = operand_def(xla.TENSOR)
        by = number()

        def infer(self):
            return self.shapes[0], self.shapes[0]

        @lowering
        def by_adding(self, builder, x):
            return x - self.by, x + self.by

    meaning(AroundOp)(lambda op, x: (x - op.by, x + op.by))
    graph = api.Graph()
    module = graph.finish(*graph.ops(AroundOp, [graph.argument(X.shape)], by=0.5))
    for outputs in (api.interpret(module, X), api.compile(module, opt_level=0).run(X).outputs):
        np.testing.assert_array_equal(outputs, [X - 0.5, X + 0.5])


@pytest.mark.parametrize("base", [xla.Op, xla.UnaryOp])
def test_the_error_for_an_op_without_a_lowering_says_so(monkeypatch, base):
    monkeypatch.setattr(xla.Op, "ALL", {})

    class BareOp(base, name="my.bare"):
        operand = operand_def(xla.TENSOR)

        def infer(self):
            return self.shapes[0]

    graph = api.Graph()
    with pytest.raises(api.Error, match="needs a lowering"):
        api.compile(graph.finish(graph.op(BareOp, [graph.argument([8])])))


def test_a_property_that_printing_would_lose_is_refused():
    with pytest.raises(TypeError, match="must declare 'by' as a field"):

        class ShiftOp(xla.UnaryOp, name="my.shift"):
            by = prop_def(FloatAttr)


def test_xdsls_decorator_declares_an_op_too(monkeypatch):
    monkeypatch.setattr(xla.Op, "ALL", {})

    @irdl_op_definition
    class ScaleOp(xla.Op):
        name = "my.scale"
        operand = operand_def(xla.TENSOR)
        by = integer(1)

        def infer(self):
            return self.shapes[0]

    op = ScaleOp(x := api.Graph().argument([2]).value, by=3)
    op.verify()
    assert (op.operand, op.by, list(op.get_irdl_definition().properties)) == (x, 3, ["by"])
