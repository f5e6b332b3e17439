"""What the author asked for survives the readers and the exports."""

import os
import re

import numpy as np
import pytest
from tpu_opt import api
from tpu_opt.frontend.hlo import write_hlo
from tpu_opt.frontend.reader import read_text

os.environ["JAX_PLATFORMS"] = "cpu"
jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

X = np.random.default_rng(0).standard_normal((4, 1024), np.float32)
SIZES = np.array([1, 0, 2], np.int32)


def tagged(x):
    from jax.experimental.xla_metadata import set_xla_metadata

    with set_xla_metadata(group='a "b"'):
        return -x.T


def foreign(x):
    layouts = {"input_layouts": [(1, 0), None], "output_layouts": [(1, 0), None], "input_output_aliases": {0: 0}}
    return jax.ffi.ffi_call("foreign", [x, SIZES], **layouts)(x, SIZES, scale=np.float32(1.5), table=np.arange(3))


CASES = {
    "barrier": (lambda x: lax.optimization_barrier((x, -x)), "opt-barrier"),
    "highest": (lambda x: lax.exp(x.T, accuracy=lax.AccuracyMode.HIGHEST).T, "result_accuracy={mode=highest}"),
    "tolerance": (lambda x: lax.sin(x, accuracy=lax.Tolerance(1e-5, 0, 2)), "atol=1e-05,rtol=0,ulps=2"),
    "algorithm": (lambda x: jnp.dot(x, x.T, precision="TF32_TF32_F32_X3"), "algorithm=dot_tf32_tf32_f32_x3"),
    "gather": (lambda x: x.at[SIZES].get(indices_are_sorted=True), "indices_are_sorted=true"),
    "scatter": (lambda x: x.at[SIZES].add(1, unique_indices=True), "unique_indices=true"),
    "stable": (lambda x: jnp.sort(x, stable=True), "is_stable=true"),
    "unstable": (lambda x: jnp.sort(x, stable=False), "dimensions={1}, to_apply"),
    "frontend": (lambda x: tagged(x).T, r'negate(...), frontend_attributes={group="a \"b\""}'),
    "approximate": (lambda x: lax.approx_max_k(x, 20, recall_target=0.9), '"log2_reduction": 2, "reduction_dim": 1'),
    "partial": (
        lambda x: lax.approx_min_k(x, 20, reduction_input_size_override=2048, aggregate_to_topk=False),
        '"log2_reduction": 2, "reduction_dim": 1',
    ),
    "ragged": (lambda x: lax.ragged_dot(x, jnp.ones((3, 1024, 2)), SIZES), "lhs_ragged_dims={0}, rhs_group_dims={0}"),
    "foreign scalar": (lambda x: jax.ffi.ffi_call("foreign", X[0, 0])(x.sum()), "operand_layout_constraints={f32[]}"),
    "foreign": (
        foreign,
        "operand_layout_constraints={f32[4,1024]{0,1}, s32[3]{0}}, output_to_operand_aliasing={{0}: (0, {})}, "
        "api_version=API_VERSION_TYPED_FFI, backend_config={scale = 1.500000e+00 : f32, table = dense<[0, 1, 2]>",
    ),
}


def seen_by_xla(text):
    """The program as XLA prints it, without the names of operands."""
    from jax._src.lib import _jax, xla_client

    if text.startswith("HloModule"):
        printed = xla_client.hlo.hlo_module_from_text(text).to_string()
    else:
        printed = _jax.mlir.mlir_module_to_xla_computation(text, use_tuple_args=False).as_hlo_text()
    return re.sub(r"negate\([^)]*\)", "negate(...)", re.sub(r", metadata={[^}]*}", "", printed))


@pytest.mark.parametrize("name", CASES)
def test_xla_gets_what_it_would_have_got(name):
    function, expected = CASES[name]
    lowered = jax.jit(function).trace(X).lower(lowering_platforms=("tpu",))
    hlo = lowered.compiler_ir("hlo").as_hlo_module().to_string()
    assert expected in seen_by_xla(hlo)
    for source in (lowered.as_text(), hlo):
        assert expected in seen_by_xla(api.export(source, "stablehlo"))
        assert expected in seen_by_xla(write_hlo(read_text(source, "in")))


@pytest.mark.parametrize("name", [name for name in CASES if "foreign" not in name])
def test_the_jax_module_keeps_it_too(name):
    function, expected = CASES[name]
    lower = lambda f: jax.jit(f).trace(X).lower(lowering_platforms=("tpu",)).as_text()
    exec(api.export(lower(function), "pallas", to_pallas="*" if name == "highest" else ()), module := {})
    assert expected in seen_by_xla(lower(module["main"]))


def custom_call(attributes, type="tensor<4xf32>"):
    call = f"stablehlo.custom_call @f(%x) {{{attributes}}} : ({type}) -> tensor<4xf32>"
    return f"func.func @main(%x: {type}) -> tensor<4xf32> {{\n%y = {call}\nreturn %y : tensor<4xf32>\n}}"


@pytest.mark.parametrize("config", [r"\FF\80a", r"{\22json\22: 1}"])
def test_a_configuration_keeps_its_bytes(config):
    text = custom_call(f'api_version = 2 : i32, backend_config = "{config}"')
    for source in (text, write_hlo(read_text(text, "in")), str(read_text(text, "in"))):
        assert f'api_version = 2 : i32, backend_config = "{config}"' in api.export(source, "stablehlo")


def test_a_call_that_would_change_is_refused():
    with pytest.raises(api.Error, match="does not keep its tokens and tuples"):
        api.export(custom_call("", "tuple<tensor<4xf32>, !stablehlo.token>"), "stablehlo")


@pytest.mark.parametrize(("ulps", "host_ops"), [(1, 1), (4, 0)])
def test_the_host_meets_a_tolerance_that_the_device_cannot(ulps, host_ops):
    lowered = jax.jit(lambda x: lax.exp(x, accuracy=lax.Tolerance(0, 0, ulps))).trace(X).lower()
    run, exact = api.compile(lowered).run(X), np.exp(X.astype(np.float64))
    assert run.stats["host_ops"] == host_ops
    assert (abs(run.outputs[0] - exact) <= ulps * np.spacing(exact.astype(np.float32))).all()


@pytest.mark.parametrize("dims", [(3000,), (2, 100), (2, 50257)])
@pytest.mark.parametrize(("k", "recall"), [(1, 0.95), (7, 0.5), (40, 0.99), (40, 1.0)])
def test_a_partial_reduction_has_the_length_that_jax_gives_it(dims, k, recall):
    function = jax.jit(lambda x: lax.approx_max_k(x, k, recall_target=recall, aggregate_to_topk=False))
    module = read_text(function.trace(jax.ShapeDtypeStruct(dims, np.float32)).lower().as_text(), "in")
    (op,) = [op for op in module.walk() if op.name == "xla.approx_top_k"]
    assert op.partial_reduction[1] == op.shape.dims[-1]
