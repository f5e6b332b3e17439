"""`api.from_torch` against real PyTorch. `make test-torch` runs this."""

import os

os.environ.update(JAX_PLATFORMS="cpu", HF_HUB_OFFLINE="1")

import pytest
import safetensors.torch
import torch
import transformers
from tpu_opt import api

EXACT = {"matmul_precision": "highest", "opt_level": 1}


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
    with pytest.raises(api.Error, match="use_cache=False"):
        compiled(tokens)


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
