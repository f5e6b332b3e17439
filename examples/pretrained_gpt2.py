"""Runs the pretrained GPT-2 on the simulator, and compares its next tokens with PyTorch's.

    pip install '.[torch]'
    python -m tpu_opt.examples.pretrained_gpt2 [--precision default] [--model NAME_OR_FOLDER] ["Some text"]

The weights, about 550 MB, come from huggingface.co unless --model names a folder.
"""

import argparse
import sys
import time

import torch
import transformers
from tpu_opt import api
from tpu_opt.reports.summary import print_summary

TEXT = (
    "A compiler takes a program that people can read and turns it into one that a machine can run. "
    "The best compilers also explain why the program is slow,"
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", nargs="?", default=TEXT)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--precision", choices=("default", "high", "highest"), default="highest")
    args = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, attn_implementation="eager").eval()
    tokens = tokenizer(args.text, return_tensors="pt").input_ids
    with torch.no_grad():
        expected = model(tokens).logits

    start = time.process_time()
    on_tpu = api.from_torch(model, tokens, {"use_cache": False}, matmul_precision=args.precision)
    compiled = time.process_time()
    logits = on_tpu(tokens, use_cache=False).logits
    print_summary(on_tpu.stats, sys.stdout)
    print(
        f"traced and compiled in {compiled - start:.1f} CPU s, simulated in {time.process_time() - compiled:.1f} CPU s"
    )

    ours, theirs = logits[0].argmax(-1), expected[0].argmax(-1)
    print(f"next token: {tokenizer.decode(ours[-1:])!r}")
    print(f"{(ours == theirs).sum()} of {len(ours)} predictions are PyTorch's;", end=" ")
    print(f"the logits differ by at most {(logits - expected).abs().max():.1e} of {expected.abs().max():.0f}")
    # With fewer passes, a near tie may rightly fall the other way.
    return int(args.precision == "highest" and (ours != theirs).any())


if __name__ == "__main__":
    sys.exit(main())
