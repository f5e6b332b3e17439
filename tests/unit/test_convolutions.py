"""Convolutions and pooling of every kind: random ones against the interpreter, and the cycles of typical ones."""

import math
import operator
import random

import numpy as np
import pytest
from ml_dtypes import bfloat16
from random_programs import random_options
from test_properties import assert_same, seeds
from tpu_opt import api
from tpu_opt.cost import product
from tpu_opt.dialects import xla
from tpu_opt.passes.legalize.expand import Expand
from tpu_opt.passes.legalize.expansions import dilated_convolution, select_and_scatter
from xdsl.context import Context

MOST_ELEMENTS = 60_000


def convolve(x, kernel, padding=0, **given):
    count = x.rank - 2
    fields = {"strides": 1, "low": padding, "high": padding, "lhs_dilation": 1, "rhs_dilation": 1}
    fields = {key: [n] * count if isinstance(n := given.pop(key, usual), int) else n for key, usual in fields.items()}
    return x.builder.op(xla.ConvolutionOp, [x, kernel], x.shape.with_dtype(np.dtype(np.float32)), **fields, **given)


class RandomCase:
    """Arguments lie in random orders. They hold small integers, so that sums are exact, and a few non-finite values."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.graph, self.inputs = api.Graph(), []
        self.dtype = self.rng.choice([bfloat16, bfloat16, np.float32])

    def order(self, rank):
        return self.rng.choice([list(range(rank))] * 2 + [self.rng.sample(range(rank), rank)])

    def argument(self, dims):
        order = self.order(len(dims))
        array = self.numbers.integers(-3, 4, [dims[d] for d in order]).astype(self.dtype)
        for _ in range(self.rng.choice([0, 0, 2])):
            array.flat[self.rng.randrange(array.size)] = self.rng.choice([np.inf, -np.inf, np.nan])
        self.inputs.append(array)
        x = self.graph.argument(array.shape, array.dtype).transpose(np.argsort(order).tolist())
        return self.rng.choice([x, x, x.maximum(-2)])

    def convolution(self):
        choice, spatial = self.rng.choice, range(self.rng.choice([1, 2, 2, 2, 3]))
        groups, inputs, outputs = choice([
            (choice([3, 24, 130]), 1, choice([1, 1, 2])),
            (choice([2, 3, 32, 96]), width := choice([2, 3, 4, 16, 48]), choice([1, 4, 16, width, width])),
            *[(1, choice([1, 3, 8, 20, 32, 64, 100, 130]), choice([1, 2, 16, 64, 140]))] * 2,
        ])  # fmt: skip
        batch, taps = choice([1, 2, 5, 8, 16]), [choice([1, 2, 3, 3, 4, 7]) for _ in spatial]
        places = [choice([1, 2, 5, 8, 14, 33, 140]) for _ in spatial]
        window = {key: [choice([1, 1, 1, 2, 2, 3]) for _ in spatial] for key in ("strides", "rhs_dilation")}
        window["lhs_dilation"] = choice([[1] * len(taps)] * 2 + [[choice([1, 2, 2, 3]) for _ in spatial]])
        window |= {key: [choice([0, 0, 1, 1, 3, -1]) for _ in spatial] for key in ("low", "high")}
        is_gradient = choice([False, False, True])
        if is_gradient:  # the gradient of a kernel has a window for each place, and sums over the batch
            batch, inputs, taps, places = inputs, batch, places, taps
        sizes = []
        for d, (stride, gap, spread, low, high) in enumerate(zip(*window.values())):
            reach = (places[d] - 1) * stride + (taps[d] - 1) * gap + 1 - low - high
            sizes.append(max(-(-(reach - 1) // spread) + 1, 1))
        image = [batch * groups, *sizes, inputs] if is_gradient else [batch, *sizes, inputs * groups]
        kernel = [*taps, inputs, groups * outputs]
        if max(map(math.prod, (image, kernel, [batch, *places, kernel[-1]]))) > MOST_ELEMENTS:
            return self.convolution()
        window["batch_groups" if is_gradient else "feature_groups"] = groups
        x = self.argument(image)
        if choice([False, False, True]):
            x = x.pad(0, [0] * x.rank, [0] * x.rank, [0, *(n - 1 for n in window.pop("lhs_dilation")), 0])
        return convolve(x, self.argument(kernel), **window)

    def pooling(self):
        """Makes the gradient of a pool: of its maximum, or of its sum in either spelling."""
        choice, spatial = self.rng.choice, range(self.rng.choice([1, 2, 2]))
        x = self.argument([choice([1, 3, 16]), *(choice([1, 4, 9, 14]) for _ in spatial), choice([1, 5, 130])])
        choices = {"window": [1, 2, 3, 3, 6], "strides": [1, 2, 2, 3], "low": [0, 0, 1, 2, -1], "high": [0, 1, 2]}
        ends = {key: int(key in ("window", "strides")) for key in choices}
        fields = {key: [ends[key], *(choice(values) for _ in spatial), ends[key]] for key, values in choices.items()}
        zero, ones = self.graph.constant(0, x.dtype), [1] * x.rank
        add, wins = (self.graph.region([zero.shape] * 2, f) for f in (operator.add, choice([operator.ge, operator.lt])))
        if choice([False, True]):
            sizes = [max((n + a + b - w) // s + 1, 0) for n, w, s, a, b in zip(x.dims, *fields.values())]
            if math.prod(fields["window"]) > select_and_scatter.MOST_TAPS:  # which tap beats a NaN depends on the order
                x = x.eq(x).select(x, 0)
            changes = self.argument(sizes) if all(sizes) else x.builder.full(0, x.shape.with_dims(sizes))
            return self.graph.op(xla.SelectAndScatterOp, [x, changes, zero], regions=[wins, add], **fields)
        fields |= {"strides": ones, "window_dilation": ones, "base_dilation": fields["strides"]}
        if choice([False, True]):
            x = x.pad(0, [0] * x.rank, [0] * x.rank, [n - 1 for n in fields["base_dilation"]])
            fields["base_dilation"] = ones
        return self.graph.op(xla.ReduceWindowOp, [x, zero], regions=[add], **fields)

    def check(self, result, folder):
        result = self.rng.choice([result, result.minimum(50).astype(self.dtype)]).transpose(self.order(result.rank))
        module = self.graph.finish(result)
        options = self.rng.choice([{}, {"target": "v6e"}, random_options(self.rng, folder)])
        executable = api.compile(
            module, opt_level=self.rng.choice([0, 2, 2, 2]), **options | {"partition": "device", "jobs": 1}
        )
        assert_same(executable.run(*self.inputs).outputs, api.interpret(module, *self.inputs))


@pytest.mark.parametrize("seed", seeds(12))
@pytest.mark.slow
def test_a_random_convolution_matches_the_interpreter(seed, tmp_path):
    case = RandomCase(seed)
    case.check(case.convolution(), tmp_path)


@pytest.mark.parametrize("seed", seeds(6))
@pytest.mark.slow
def test_a_random_gradient_of_pooling_matches_the_interpreter(seed, tmp_path):
    case = RandomCase(seed)
    case.check(case.pooling(), tmp_path)


@pytest.mark.parametrize("seed", seeds(6))
@pytest.mark.parametrize("lowering", [1, -1])
def test_phases_keep_the_products_with_holes(seed, lowering, monkeypatch):
    monkeypatch.setattr(
        dilated_convolution, "cheapest", lambda op, builder, offers: offers[lowering % len(offers)].build()
    )
    case = RandomCase(seed)
    choice, spatial = case.rng.choice, range(2)
    window = {key: [choice([1, 1, 1, 1, 2, 3]) for _ in spatial] for key in ("strides", "rhs_dilation")}
    window |= {key: [choice([0, 1, 2, 3, 7, -1]) for _ in spatial] for key in ("low", "high")}
    spreads = [choice([2, 2, 3]), choice([1, 2, 4])]
    kernel = case.argument([*(choice([n, 2 * n, 2 * n, 1, 3]) for n in spreads), 3, 4])
    module = case.graph.finish(convolve(case.argument([2, 9, 14, 3]), kernel, lhs_dilation=spreads, **window))
    expected = api.interpret(module, *case.inputs)
    Expand().apply(Context(), module)
    assert_same(api.interpret(module, *case.inputs), expected)


@pytest.mark.parametrize("seed", seeds(10))
def test_any_roles_give_the_same_values(seed, tmp_path, monkeypatch):
    """Small products would seldom take the roles that need copies, so an arbitrary price picks among them."""
    monkeypatch.setattr(product, "_holding", lambda shape, _: 1e12 + hash((seed, shape)) % 10**12)
    monkeypatch.setattr(product, "_MOST_PLANNED", 1)
    monkeypatch.setattr(product, "_WORTH_CHANGING", math.inf)
    case = RandomCase(1000 + seed)
    case.check(case.convolution(), tmp_path)


@pytest.mark.parametrize(
    ("image", "kernel", "fields", "most_microseconds"),
    [
        ([16, 28, 28, 128], [7, 7, 1, 128], {"padding": 3, "feature_groups": 128}, 46),
        ([128, 28, 28, 16], [28, 28, 16, 128], {"padding": 1, "batch_groups": 128}, 17),
        ([16, 28, 28, 128], [3, 3, 4, 128], {"padding": 1, "feature_groups": 32}, 48),
        ([16, 28, 28, 64], [3, 3, 64, 64], {"padding": 1}, 24),
        ([64, 28, 28, 16], [28, 28, 16, 64], {"padding": 1}, 31),
        ([8, 224, 224, 3], [7, 7, 3, 64], {"padding": 3, "strides": 2}, 80),
        ([16, 14, 14, 256], [4, 4, 256, 128], {"padding": 2, "lhs_dilation": 2}, 42),
    ],
    ids=["depthwise", "depthwise gradient", "narrow groups", "64 channels", "gradient", "stem", "transposed"],
)
@pytest.mark.slow
def test_typical_convolutions_keep_their_speed(image, kernel, fields, most_microseconds):
    graph = api.Graph()
    result = convolve(graph.argument(image, "bf16"), graph.argument(kernel, "bf16"), **fields).astype("bf16")
    assert api.compile(graph.finish(result), jobs=1).estimate()["microseconds"] < most_microseconds


def test_optimized_convolutions_are_exported_as_standard_ones():
    case = RandomCase(0)
    x = case.argument([2, 9, 96])
    results = [convolve(x, case.argument([3, 96 // n, 96]), 1, feature_groups=n) for n in (96, 24, 2)]
    module = case.graph.finish(*results)
    expected = api.interpret(module, *case.inputs)
    Expand().apply(Context(), module)
    assert "xla.stencil" in str(module) and "xla.window_dot" in str(module)
    for form in (module, api.export(module, "stablehlo")):
        assert_same(api.interpret(form, *case.inputs), expected)


@pytest.mark.parametrize(("groups", "inputs", "outputs"), [(16, 8, 8), (48, 8, 4)])
@pytest.mark.slow
def test_only_fast_math_puts_zeros_among_the_weights_of_groups(groups, inputs, outputs):
    graph, numbers = api.Graph(), np.random.default_rng(0)
    dims = [4, 16, 16, groups * inputs], [3, 3, inputs, groups * outputs]
    module = graph.finish(convolve(*(graph.argument(each, bfloat16) for each in dims), 1, feature_groups=groups))
    arrays = [numbers.integers(-3, 4, each).astype(bfloat16) for each in dims]
    with api.collect_remarks() as remarks:
        Expand().apply(Context(), module.clone())
        assert not any("block-diagonal" in remark.message for remark in remarks)
        executable = api.compile(module, fast_math=True, jobs=1)
    assert any("uses block-diagonal weights" in remark.message for remark in remarks)
    assert_same(executable.run(*arrays).outputs, api.interpret(module, *arrays))
