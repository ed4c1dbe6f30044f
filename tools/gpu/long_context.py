"""Hold hone to transformers deep in a long context, on true-shape layers with peaked attention.

Needs torch and transformers. For K8V4, transformers' attention gets the same rotation and rounding.
Each comparison must also fail against an attention that misses one page in 64.
"""

from __future__ import annotations

import argparse
import json
import random
import re
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from tools.gpu.kit import KIT, serving, use_kit

VOCABULARY, BYTES, PAGE = 1024, 256, 64
# The scores' standard deviation. At 60,000 tokens, a head then takes most of its result from a few.
PEAK = 4.0
DECODED, BLOCK = 128, 2048
# The mean distance of log-probabilities, in the worst block of positions and in the decoded ones.
LIMITS = {"llama": {"f16": 0.01, "k8v4": 0.08}, "qwen3_5_text": {"f16": 0.004, "k8v4": 0.026}}
COMMON = {"vocab_size": VOCABULARY, "max_position_embeddings": 131072, "tie_word_embeddings": False}
# Two attention layers each: those of Llama 3.1 8B, and of Qwen3.6-35B-A3B with its DeltaNet.
SHAPES: dict[str, dict[str, Any]] = {
    "llama": {
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 2,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 500000.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    },
    "qwen3_5_text": {
        "hidden_size": 2048,
        "intermediate_size": 4096,
        "num_hidden_layers": 4,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "layer_types": ["linear_attention", "full_attention"] * 2,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e7,
            "partial_rotary_factor": 0.25,
        },
    },
}
SMALL = {
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}


@dataclass
class Attention:
    """What transformers calls in place of its own attention, which would need a whole mask."""

    cache: str = "f16"
    misses_pages: bool = False

    def __call__(
        self, _module: Any, query: Any, key: Any, value: Any, *_: Any, scaling: float, **__: Any
    ) -> tuple[Any, None]:
        query, key, value = query[0], key[0], value[0]
        if self.cache == "k8v4":
            turn = hadamard(key.shape[-1]).to(key.device)
            query, key = to_bytes(query @ turn), to_bytes(key @ turn)
            value = to_nibbles(value @ turn) @ turn
        query = query.unflatten(0, (len(key), -1))
        positions, results = torch.arange(key.shape[1], device=key.device), []
        for rows in positions.split(256):
            seen = positions[: rows[-1] + 1]
            hidden = seen > rows[:, None]
            if self.misses_pages:
                hidden |= (seen // PAGE % 64 == 1) & (seen < rows[:, None])
            queries = (scaling * query[:, :, rows]).flatten(1, 2)
            scores = (queries @ key[:, : len(seen)].mT).unflatten(1, (-1, len(rows)))
            shares = scores.masked_fill_(hidden, -torch.inf).softmax(-1).flatten(1, 2)
            results.append((shares @ value[:, : len(seen)]).reshape(-1, len(rows), key.shape[-1]))
        return torch.cat(results, 1).transpose(0, 1)[None].contiguous(), None


def hadamard(size: int) -> Any:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / size**0.5


def to_bytes(heads: Any) -> Any:
    step = heads.abs().amax(-1, keepdim=True) / 127
    return (heads / step).round() * step


def to_nibbles(heads: Any) -> Any:
    """Sixteen levels around zero, scaled to keep a head's length along its own direction."""
    steps = 8 * heads / heads.abs().amax(-1, keepdim=True)
    levels = (steps + 7.5).clamp(0, 15).round() - 7.5
    return levels * (heads * heads).sum(-1, keepdim=True) / (heads * levels).sum(-1, keepdim=True)


def write_model(kind: str, shape: dict[str, Any], folder: Path, device: str) -> Any:
    """Saves a random model in f16, and returns the same weights in f32."""
    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(kind, **COMMON, **shape)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="rounded")
    for name, weight in model.named_parameters():
        if weight.ndim > 1 and "embed_tokens" not in name:
            weight.normal_(std=weight.shape[-1] ** -0.5)
        elif weight.ndim > 1:
            weight.normal_()
        if kind == "llama" and "q_proj" in name:
            weight *= PEAK
        elif "q_norm" in name:
            weight += PEAK - 1
    # No byte is ever the likeliest token, so a reply's text spells out its tokens.
    model.lm_head.weight[:BYTES] = 0
    model.lm_head.weight *= 2.5
    for weight in model.parameters():
        weight.copy_(weight.half())
    model.save_pretrained(folder, state_dict={k: v.half() for k, v in model.state_dict().items()})
    spellings = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    spellings += [f"<{token}>" for token in range(BYTES, VOCABULARY)]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({it: at for at, it in enumerate(spellings)}, [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    return model.eval()


@dataclass
class Run:
    tokens: list[int]
    # Of each token but the first, read in steps of 64 rows.
    echoed: list[float]
    # Of the last tokens, one by one after a prefill in the largest steps.
    decoded: list[float]

    def distances(self, expected: list[float]) -> list[float]:
        """In the worst block that was echoed, and in decoding."""
        echoed = [abs(a - b) for a, b in zip(self.echoed, expected, strict=True)]
        starts = [*range(0, len(echoed) - BLOCK, BLOCK), max(len(echoed) - BLOCK, 0)]
        decoded = zip(self.decoded, expected[-DECODED:], strict=True)
        worst = max(statistics.fmean(echoed[start : start + BLOCK]) for start in starts)
        return [worst, statistics.fmean(abs(a - b) for a, b in decoded)]


def run_hone(hone: Path, folder: Path, device: str, cache: str, prompt: list[int]) -> Run:
    flags = [f"--device={device}", f"--kv={cache}", f"--context={len(prompt) + 2 * DECODED}"]
    with serving(
        folder, *flags, "--no-tune", "--no-speculation", "--disk-cache=0", hone=hone
    ) as server:
        options = {"logprobs": 1, "ignore_eos": True, "top_k": 50, "temperature": 1, "seed": 1}
        reply = server.choice("/v1/completions", prompt=prompt, max_tokens=DECODED, **options)
        tokens = prompt + [int(it) for it in re.findall(r"<(\d+)>", reply["text"])]
        return Run(tokens, server.log_probabilities(tokens), reply["logprobs"]["token_logprobs"])


def log_probabilities(model: Any, attention: Attention, tokens: list[int]) -> list[float]:
    transformers.AttentionInterface.register("rounded", attention)
    ids = torch.tensor([tokens], device=model.device)
    every = model(ids, use_cache=False).logits[0, :-1].log_softmax(-1)
    return list(every.gather(1, ids[0, 1:, None])[:, 0].tolist())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("devices", nargs="+", metavar="DEVICE", help="such as cuda or vulkan")
    parser.add_argument("--tokens", type=int, default=60000)
    parser.add_argument("--small", action="store_true", help="narrow layers, for a processor")
    parser.add_argument("--models", type=Path, default=Path("/dev/shm"), help="for generated files")
    parser.add_argument("--hone", type=Path, default=KIT / "hone")
    args = parser.parse_args()
    use_kit(args.models)
    torch.set_grad_enabled(False)
    transformers.AttentionInterface.register("rounded", Attention())
    prompt = random.Random(1).choices(range(BYTES, VOCABULARY), k=args.tokens)
    cases = [
        (kind, device, cache)
        for kind in SHAPES
        for cache in LIMITS[kind]
        for device in args.devices
    ]
    home, holds = "cuda" if torch.cuda.is_available() else "cpu", True
    shapes = {kind: shape | (SMALL if args.small else {}) for kind, shape in SHAPES.items()}
    models = {kind: write_model(kind, it, args.models / kind, home) for kind, it in shapes.items()}
    with ThreadPoolExecutor(len(cases)) as pool:
        runs = [
            pool.submit(run_hone, args.hone, args.models / kind, device, cache, prompt)
            for kind, device, cache in cases
        ]
        for (kind, device, cache), future in zip(cases, runs, strict=True):
            run = future.result()
            sound, faulty = (
                run.distances(log_probabilities(models[kind], Attention(cache, misses), run.tokens))
                for misses in (False, True)
            )
            passes = (
                all(it < LIMITS[kind][cache] for it in sound) and min(faulty) > LIMITS[kind][cache]
            )
            holds &= passes
            figures = {"echoed, decoded": sound, "with the fault": faulty}
            rounded = {name: [round(it, 4) for it in pair] for name, pair in figures.items()}
            print(
                "ok" if passes else "FAILED", kind, device, cache, json.dumps(rounded), flush=True
            )
    sys.exit(0 if holds else 1)


if __name__ == "__main__":
    main()
