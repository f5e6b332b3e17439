"""`api.from_torch` against real PyTorch. `make test-torch` runs this."""

import contextlib
import copy
import os
import re
import types
from pathlib import Path

os.environ.update(JAX_PLATFORMS="cpu", HF_HUB_OFFLINE="1")

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from torch import nn
from torch.nn import functional as F
from tpu_opt import api

EXACT = {"matmul_precision": "highest", "opt_level": 1}
QUIET = EXACT | {"explain_recompiles": False}
GAIN = 2.0


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(16, 8), torch.nn.LayerNorm(8)
        self.register_buffer("offset", torch.arange(8.0), persistent=False)

    def forward(self, x, extra=None, scale=1.0):
        y = self.norm(self.linear(x)) * scale + self.offset
        return {"y": y if extra is None else y + extra["bias"], "best": y.argmax(-1), "note": None}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_inputs_and_results_keep_their_structure():
    net, x, extra = Net().eval(), torch.randn(4, 16), {"bias": torch.randn(8)}
    compiled = api.from_torch(net, (x, extra), **EXACT)
    result, expected = compiled(x, extra=extra), net(x, extra)
    torch.testing.assert_close(result["y"], expected["y"])
    assert result["best"].tolist() == expected["best"].tolist() and result["note"] is None
    assert compiled.compilations == 1 and compiled.stats["cycles"] == compiled.executable.estimate()["cycles"]
    with pytest.warns(api.Recompiled, match=r"scale=2\.0"):
        torch.testing.assert_close(compiled(x, extra, 2.0)["y"], net(x, extra, 2.0)["y"])


def test_it_matters_which_parts_are_training():
    class Mode(torch.nn.Module):
        def forward(self, x):
            return x * 2 if self.training else x + 1

    net, x = torch.nn.Sequential(Mode(), Mode()).eval(), torch.ones(4)
    compiled = api.from_torch(net, x, explain_recompiles=False, **EXACT)
    for part in net:
        net.eval()
        part.train()
        torch.testing.assert_close(compiled(x), net(x))


def test_bf16_weights_load_without_compiling(tmp_path):
    first, second, x = Net().bfloat16().eval(), Net().bfloat16().eval(), torch.randn(4, 16).bfloat16()
    compiled = api.from_torch(first, x, dynamic_dims={"x": 0}, buckets=[8], **EXACT)
    safetensors.torch.save_file(second.state_dict(), path := tmp_path / "w.safetensors")
    compiled.load_weights(path)
    torch.testing.assert_close(compiled(x[:3])["y"], second(x[:3])["y"], atol=0.1, rtol=0)
    assert compiled.compilations == 1
    safetensors.torch.save_file({"linear.weight": torch.zeros(8, 16), "linear.bias": torch.zeros(9)}, path)
    with pytest.raises(api.Error, match=r"(?s)'linear.bias' has shape \[9\].*'norm.weight' is missing"):
        compiled.load_weights(path)
    assert compiled.weights["linear.weight"].any()


def test_a_hugging_face_model_with_tied_weights(tmp_path):
    sizes = {"vocab_size": 128, "n_embd": 32, "n_layer": 1, "n_head": 2, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.GPT2Config(**sizes, attn_implementation="eager")
    first, second = (transformers.GPT2LMHeadModel(config).eval() for _ in range(2))
    tokens = torch.randint(0, 128, (2, 8))
    compiled = api.from_torch(first, tokens, {"use_cache": False}, **EXACT)
    second.save_pretrained(tmp_path)
    compiled.load_weights(tmp_path / "model.safetensors")
    torch.testing.assert_close(compiled(tokens, use_cache=False).logits, second(tokens).logits)
    assert not torch.equal(first.lm_head.weight, second.lm_head.weight) and "lm_head.weight" not in compiled.weights


def test_misuse_is_explained():
    class Branching(torch.nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    with pytest.raises(api.Error, match=r"cannot trace Branching\.forward"):
        api.from_torch(Branching(), torch.ones(2))
    with pytest.raises(api.Error, match=r"do not fit Net\.forward"):
        api.from_torch(Net(), ())
    with pytest.raises(api.Error, match=r"needs a torch\.nn\.Module"):
        api.from_torch(torch.relu, torch.ones(2))


class Function(nn.Module):
    """A module whose `forward` is `function(self, *inputs)`."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def same(result, expected):
    torch.testing.assert_close(result, expected, atol=2e-5, rtol=2e-5, equal_nan=True)


def like_eager(module, *inputs, calls=1):
    """Compares the results, the inputs and the state after each call with those of an eager twin."""
    twin, twin_inputs = copy.deepcopy((module, inputs))
    compiled = api.from_torch(module, inputs, **QUIET)
    for _ in range(calls):
        same(compiled(*inputs), twin(*twin_inputs))
        same((inputs, module.state_dict()), (twin_inputs, twin.state_dict()))
    return compiled


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.view(-1).add_(1),
        lambda y: y[:, :1].zero_(),
        lambda y: y.t().__setitem__(0, 7),
        lambda y: y.diagonal().mul_(3),
        lambda y: y.chunk(2)[1][:, ::2].neg_(),
        lambda y: y.__setitem__(y > 0, 0.5),
        lambda y: y.__setitem__([0, 2], torch.tensor([1.0, 2, 3, 4])),
        lambda y: y.data.clamp_(min=0),
        lambda y: y[0].copy_(y.t().as_strided((4,), (3,), 2) * 2),
        lambda y: torch.add(y[0], 1, out=y[3]),
        lambda y: y.view(torch.int32).bitwise_and_(0x7FFFFFFF),
    ],
)
def test_a_write_through_a_view_reaches_a_temporary_and_an_input(write):
    def forward(self, x):
        y = x * 2
        row = y[0]
        write(y)
        write(x)
        return y, row + 1

    like_eager(Function(forward), torch.randn(4, 4))


def test_a_write_through_as_strided_is_refused():
    with pytest.raises(api.Error, match=r"(?s)without writes.*as_strided"):
        api.from_torch(Function(lambda self, x: x.as_strided((2,), (3,), 1).fill_(9)), torch.ones(4, 4))


def test_a_temporary_may_change_its_shape_in_place():
    like_eager(Function(lambda self, x: (y := x + 1, y.t_().unsqueeze_(0), y * y.shape[1])), torch.randn(2, 3))


def test_hooks_run_once_for_each_call_and_keep_real_tensors():
    net, x, seen = nn.Sequential(nn.Linear(4, 4), nn.ReLU()), torch.randn(2, 4), []
    net.register_forward_pre_hook(lambda module, args: (args[0] + 1,))
    net[0].register_forward_hook(lambda module, args, result: seen.append(result))
    compiled = api.from_torch(net, x, **QUIET)
    assert not seen
    for _ in range(2):
        same(compiled(x), net(x))
        same(*seen)
        seen.clear()
        net.register_forward_hook(lambda module, args, result: result * 3)


def test_batch_norm_keeps_its_statistics_and_follows_the_mode():
    net, x = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4)), torch.randn(3, 2, 8)
    compiled = like_eager(net, x, calls=2)
    assert compiled.compilations == 1 and compiled.weights["1.num_batches_tracked"] == 2
    net.eval()
    same(compiled(x), net(x))


def test_a_cache_in_a_buffer_or_an_attribute_carries_over():
    def forward(self, x):
        self.cache.index_copy_(0, self.length, x)
        self.length += 1
        self.total = self.total + x
        return self.cache.sum(0) + self.total

    net = Function(forward, cache=nn.Buffer(torch.zeros(3, 4)), length=nn.Buffer(torch.tensor([0])))
    net.total, x = torch.zeros(1, 4), torch.randn(1, 4)
    compiled = like_eager(net, x, calls=3)
    assert compiled.compilations == 1
    with pytest.raises(api.Error, match="index 3 is out of range"):
        compiled(x)
    same((net.length, net.total), (torch.tensor([3]), 3 * x))


def test_inputs_that_share_memory_see_each_others_writes():
    net = Function(lambda self, a, b: a.add_(1) * b)
    compiled = api.from_torch(net, (torch.ones(4), torch.ones(4)), **QUIET)
    for pair in (lambda x: (x[:4],) * 2, lambda x: (x[:4], x[2:6]), lambda x: (x[::2], x[1::2])):
        ours, theirs = torch.arange(8.0), torch.arange(8.0)
        same((compiled(*pair(ours)), ours), (net(*pair(theirs)), theirs))


def test_a_repeated_example_still_gives_an_executable_of_two_arguments():
    x = torch.ones(4)
    executable = api.from_torch(Function(lambda self, a, b: a - b), (x, x), **EXACT).executable
    assert executable.run(np.float32([5] * 4), x.numpy())[0][0].tolist() == [4] * 4


def test_results_share_memory_as_in_eager():
    x = torch.zeros(2, 3)
    net = Function(lambda self, x: (x, x[1], y := x + 1, y.t(), y[0].expand(2, 3)))
    itself, row, y, turned, spread = api.from_torch(net, x, **EXACT)(x)
    row += 5
    y[0, 1] = 7
    assert itself is x and x[1, 0] == 5 and turned[1, 0] == 7 and spread.tolist() == [[1, 7, 1]] * 2


def test_nothing_that_python_reads_goes_stale(monkeypatch):
    def forward(self, x):
        return self.inner(x) * self.t * self.config.sizes["k"][0] * GAIN + outside

    outside, x = torch.zeros(4), torch.randn(2, 4)
    net = Function(forward, inner=nn.Linear(4, 4), t=1.0, config=types.SimpleNamespace(sizes={"k": [1]}))
    compiled = api.from_torch(net, x, **QUIET)
    for change, compilations in [
        (lambda: outside.add_(1), 1),
        (lambda: net.inner.weight.data.mul_(2), 1),
        (lambda: setattr(net.inner, "bias", nn.Parameter(torch.ones(4))), 1),
        (lambda: setattr(net, "inner", nn.Linear(4, 4)), 1),
        (lambda: setattr(net, "t", 2.0), 2),
        (lambda: net.config.sizes["k"].insert(0, 3), 3),
        (lambda: monkeypatch.setitem(globals(), "GAIN", 5.0), 4),
        (lambda: setattr(net, "inner", nn.Tanh()), 5),
    ]:
        change()
        same(compiled(x), net(x))
        assert compiled.compilations == compilations


def test_a_replaced_weight_lasts_until_the_module_changes_it():
    net, x = Function(lambda self, x: x * self.w, w=nn.Parameter(torch.ones(2))), torch.ones(2)
    compiled = api.from_torch(net, x, **EXACT)
    compiled.weights["w"] = np.float32([2, 3])
    assert compiled(x).tolist() == [2, 3] and net.w.tolist() == [1, 1]
    compiled.weights["w"][0] = 4
    assert compiled(x).tolist() == [4, 3]
    net.load_state_dict({"w": torch.ones(2)})
    assert compiled(x).tolist() == [1, 1] and compiled.compilations == 1
    compiled.weights["v"] = np.ones(2)
    with pytest.raises(api.Error, match="'v', which the module does not have"):
        compiled(x)


def test_python_side_effects_happen_on_calls_only():
    def forward(self, x, log):
        self.count += 1
        log.append(x * self.count)
        return log[-1].sum()

    net, x, log = Function(forward, count=0), torch.ones(2), []
    compiled = api.from_torch(net, (x, log), **QUIET)
    assert (net.count, log) == (0, [])
    assert [float(compiled(x, log)) for _ in range(2)] == [2, 4]
    assert net.count == 2 and [entry.tolist() for entry in log] == [[1, 1], [2, 2]]


def test_dropout_is_fresh_and_repeatable():
    x, state = torch.ones(32, 32), torch.get_rng_state()
    compiled = api.from_torch(Function(lambda self, x: (F.dropout(x, 0.25), F.dropout(x, 0.25))), x, **QUIET)
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(1)
    first, second = compiled(x), compiled(x)
    assert not torch.equal(*first) and not torch.equal(first[0], second[0])
    same(first[0].unique(), torch.tensor([0, 4 / 3]))
    assert 0.2 < (first[0] == 0).float().mean() < 0.3
    torch.manual_seed(1)
    same(compiled(x), first)
    assert compiled.compilations == 1 and compiled(x[:8])[0].shape == (8, 32)


def test_random_ops_follow_their_generator_and_distribution():
    def forward(self, x):
        noise = torch.randn(x.shape, generator=self.generator) * 2 + x
        return (
            noise,
            torch.randint(3, 6, (64,)),
            torch.multinomial(torch.tensor([0.0, 1, 0]), 1),
            x.clone().uniform_(2, 3),
        )

    net, x = Function(forward, generator=torch.Generator().manual_seed(3)), torch.ones(1024)
    compiled = api.from_torch(net, x, **EXACT)
    noise, integers, choice, uniform = compiled(x)
    assert abs(noise.mean() - 1) < 0.2 and abs(noise.std() - 2) < 0.2
    assert integers.unique().tolist() == [3, 4, 5] and choice.tolist() == [1] and uniform.floor().eq(2).all()
    net.generator.manual_seed(3)
    again = compiled(x)
    assert torch.equal(again[0], noise) and not torch.equal(again[3], uniform)


def test_results_have_eager_types_and_all_their_bits():
    def forward(self, n, d, h):
        return n + 1, n // 1000, n * 0.5, n.argmax(), (n > 0).sum(), d + 1e-12, h * 0.1, h.sum().float()

    inputs = torch.tensor([1700000000000, -3]), torch.ones(2, dtype=torch.float64), torch.tensor([3, 7]).bfloat16()
    net = Function(forward)
    torch.testing.assert_close(api.from_torch(net, inputs, **EXACT)(*inputs), net(*inputs), atol=0, rtol=0)


def test_integers_do_not_pass_through_floats():
    def forward(self, n):
        return n.div(7, rounding_mode="trunc"), n.fmod(1000), n % 1000, (n >> 31) ** 2, n.median(), n.cumsum(0)

    n, net = torch.tensor([2**60 + 1, -(2**59) - 3, 2**58 + 5]), Function(forward)
    compiled = api.from_torch(net, n, **EXACT)
    torch.testing.assert_close(compiled(n), net(n), atol=0, rtol=0)
    assert compiled.stats["host_ops"] == 0


def test_pooling_stays_on_the_device():
    assert like_eager(nn.MaxPool2d(2), torch.randn(1, 2, 4, 4)).stats["host_ops"] == 0


def test_autocast_and_inference_mode_are_obeyed():
    net, x = nn.Linear(8, 8), torch.randn(2, 8)
    compiled = api.from_torch(net, x, **QUIET)
    with torch.autocast("cpu"):
        torch.testing.assert_close(compiled(x), net(x), atol=0.02, rtol=0)
    with torch.inference_mode():
        same(compiled(x.clone()), net(x))


def test_backward_fails_and_does_not_skip_the_module():
    x = torch.ones(2, 4, requires_grad=True)
    compiled = api.from_torch(nn.Linear(4, 4), x, **EXACT)
    assert not compiled(x.detach()).requires_grad
    with pytest.raises(api.Error, match="no gradients"):
        (compiled(x) + x).sum().backward()


@pytest.mark.parametrize("kind", ["dynamic", "static"])
def test_a_hugging_face_cache_serves_the_next_call(kind):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.LlamaConfig(vocab_size=32, num_hidden_layers=1, **sizes)
    model, tokens = transformers.LlamaForCausalLM(config).eval(), torch.randint(0, 32, (2, 6))
    compiled, expected = api.TorchModule(model, **QUIET), model(tokens).logits
    cache = transformers.StaticCache(config, max_cache_len=8) if kind == "static" else None
    for part in (slice(4), slice(4, 5), slice(5, 6)):
        result = compiled(tokens[:, part], past_key_values=cache, use_cache=True)
        same(result.logits, expected[:, part])
        cache = result.past_key_values
    assert compiled.compilations == (2 if kind == "static" else 3)
    with pytest.raises(api.Error, match="index 32 is out of range"):
        compiled(torch.tensor([[32]]))


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda self, x: x * x.sum().item(), "reads a tensor's values"),
        (lambda self, x: x * x.tolist()[0], "reads a tensor's values"),
        (lambda self, x: x * x.numpy()[0], "reads a tensor's values"),
        (lambda self, x: torch.tensor([x[0], x[1]]), "reads a tensor's values"),
        (lambda self, x: x[x > 0], "depends on a tensor's values"),
        (lambda self, x: x.unsqueeze_(0), "changes the shape of an input"),
        (lambda self, x: setattr(x, "data", x + 1), "assigns to a tensor's `data`"),
        (lambda self, x: (x + 1).apply_(abs), "reaches a tensor's memory"),
        (lambda self, x: torch.poisson(x), "random op aten.poisson"),
    ],
)
def test_what_cannot_be_compiled_is_refused_at_its_line(forward, reason):
    with pytest.raises(api.Error, match=reason) as caught:
        api.from_torch(Function(forward), torch.ones(2))
    assert caught.value.position[:2] == (__file__, forward.__code__.co_firstlineno)


def test_a_refusal_counts_even_if_the_module_catches_it():
    def forward(self, x):
        with contextlib.suppress(Exception):
            return x * float(x.sum())
        return x

    with pytest.raises(api.Error, match="reads a tensor's values"):
        api.from_torch(Function(forward), torch.ones(2))


def test_python_may_read_what_depends_on_no_input():
    def forward(self, x):
        steps = torch.arange(4) * 2
        steps[1:] += 1
        return x[steps > 2] * steps.max().item() + sum(steps.tolist()) + torch.tensor([steps[1], steps[2], 1])

    like_eager(Function(forward), torch.randn(4))


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x, n: F.one_hot(n, 5),
        lambda self, x, n: n.scatter_reduce(0, n, n + 5, "amin", include_self=False),
        lambda self, x, n: torch.searchsorted(n.sort().values, n, right=True),
        lambda self, x, n: F.cross_entropy(x, n),
    ],
)
def test_ops_on_indices(forward):
    like_eager(Function(forward), torch.randn(4, 4), torch.tensor([0, 2, 2, 1]))


def test_layers_that_keep_their_weights_in_unusual_places():
    x = torch.randn(2, 3, 4)
    like_eager(nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)), x, calls=2)
    first, second = nn.LSTM(4, 4), nn.LSTM(4, 4)
    compiled = like_eager(first, x)
    compiled.weights |= {name: tensor.numpy() for name, tensor in second.state_dict().items()}
    same(compiled(x), second(x))


def test_the_export_recipe_of_the_docs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "reference" / "programs.md").read_text("utf-8")
    (recipe,) = (block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "torchax" in block)
    monkeypatch.chdir(tmp_path)
    names = {
        "api": api,
        "Path": Path,
        "model": nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 4), nn.LayerNorm(4)).eval(),
    }
    names["inputs"] = (torch.tensor([[1, 8]]),)
    exec(recipe, names)
    (result,), _ = api.compile(Path("model.mlir"), **EXACT).run(*names["weights"], names["inputs"][0].numpy())
    same(torch.tensor(result), names["model"](*names["inputs"]))


def test_padding_does_not_enter_running_statistics():
    with pytest.raises(api.Error, match="padding would enter it"):
        api.from_torch(nn.BatchNorm1d(4), torch.ones(3, 4), dynamic_dims={"input": 0}, buckets=[8])


def test_a_report_has_the_paths_lines_and_weights_of_the_module():
    figures = api.from_torch(Net(), (x := torch.randn(4, 16),), opt_level=1).report(x).figures
    nodes = figures["structure"]["scopes"]
    for node in nodes:
        nodes += node["children"]
    linear = next(node for node in nodes if node["name"] == "linear")
    assert linear["times"]["matrix"] > 0 and linear["children"][0]["name"].startswith("torch_modules.py:")
    assert any("linear.weight" in row["name"] for row in figures["memory"]["spaces"]["hbm"]["buffers"])
    assert any("linear" in row["name"] for row in figures["kernels"])
