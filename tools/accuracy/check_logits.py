"""Compare hone's logits on the CPU with a reference, at every position of a text.

  transformers FOLDER   KL divergence from transformers in f32 (needs torch and transformers)
  perplexity FILE.gguf  perplexity against llama.cpp's on the same file (needs llama-cpp-python)
  cache FILE.gguf       KL divergence of a quantised cache from f16 (needs llama-cpp-python)

Prints one JSON line, and exits with 1 if the figure is beyond its limit.
"""

from __future__ import annotations

import argparse
import json
import subprocess
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from tools import PROJECT
from tools.accuracy import metrics
from tools.accuracy.llama_cpp_logits import llama_cpp_logits, llama_cpp_tokens
from tools.accuracy.metrics import Logits

Figures = dict[str, float]


def hone_logits(model: Path, tokens: list[int], cache: str) -> Logits:
    # hone-cpu is optimised in every profile, so this shares the tests' build.
    build = ["cargo", "build", "--quiet", "--workspace", "--example", "logits"]
    subprocess.run(build, cwd=PROJECT, check=True)
    output = subprocess.check_output(
        [f"{PROJECT}/target/debug/examples/logits", str(model.absolute()), cache],
        input=" ".join(map(str, tokens)).encode(),
        cwd=PROJECT,
    )
    return np.frombuffer(output, np.float32).reshape(len(tokens), -1)


def first(count: int, tokens: list[int]) -> list[int]:
    if len(tokens) < count:
        raise SystemExit(f"the text has {len(tokens)} tokens, but {count} are needed")
    return tokens[:count]


def distance(actual: Logits, expected: Logits) -> Figures:
    return {
        "mean_kl": metrics.mean_kl_divergence(actual, expected),
        "same_top_token": metrics.same_top_token(actual, expected),
    }


def against_transformers(args: argparse.Namespace, text: str) -> tuple[Figures, bool]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokens = first(args.tokens or 2000, AutoTokenizer.from_pretrained(args.model).encode(text))
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    with torch.no_grad():
        expected = model(torch.tensor([tokens])).logits[0].numpy()
    figures = distance(hone_logits(args.model, tokens, "f16"), expected)
    return figures, figures["mean_kl"] < 0.002


def perplexity(args: argparse.Namespace, text: str) -> tuple[Figures, bool]:
    tokens = first(args.tokens or 2000, llama_cpp_tokens(args.model, text))
    ours = metrics.perplexity(hone_logits(args.model, tokens, "f16"), tokens)
    theirs = metrics.perplexity(llama_cpp_logits(args.model, tokens), tokens)
    figures = {"hone": ours, "llama_cpp": theirs, "ratio": ours / theirs}
    return figures, abs(figures["ratio"] - 1) < 0.005


def cache(args: argparse.Namespace, text: str) -> tuple[Figures, bool]:
    tokens = first(args.tokens or 4096, llama_cpp_tokens(args.model, text))
    actual, expected = (hone_logits(args.model, tokens, kv) for kv in (args.kv, "f16"))
    figures = distance(actual, expected)
    last = -len(tokens) // 4
    figures["mean_kl_last_quarter"] = metrics.mean_kl_divergence(actual[last:], expected[last:])
    return figures, figures["mean_kl"] < 0.01


def main() -> None:
    checks = {"transformers": against_transformers, "perplexity": perplexity, "cache": cache}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=checks)
    parser.add_argument("model", type=Path)
    parser.add_argument("--text", type=Path, help="default: Python's help page on TYPES")
    parser.add_argument("--tokens", type=int, help="default: 2000, and 4096 for cache")
    parser.add_argument("--kv", choices=["k8v4", "k8v8"], default="k8v4", help="for cache")
    args = parser.parse_args()
    text = args.text.read_text(encoding="utf-8-sig") if args.text else topics["types"]
    figures, holds = checks[args.check](args, text)
    print(json.dumps({name: float(f"{value:.5g}") for name, value in figures.items()}))
    raise SystemExit(0 if holds else 1)


if __name__ == "__main__":
    main()
