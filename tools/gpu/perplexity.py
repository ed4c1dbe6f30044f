"""Hold a GPU's perplexity on trained weights to that of transformers in f32, on the same file.

Needs gguf, torch and transformers. Runs from kit.sh's folder, untuned and with an f16 cache.
"""

import argparse
import math
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import gguf
import torch
import transformers

from tools.checks import expect
from tools.gpu.kit import serving, use_kit

# Python's help pages. On one alone, chance would move an int8 prefill by nearly half the limit.
TEXTS = ("types", "compound", "specialnames")
TOKENS, LIMIT = 2000, 0.005
# A prompt is scored 64 rows at a time, too few for a large card to take a long prompt's kernels.
SMALL_CARD = {"HONE_CUDA_SMS": "1"}
SETTINGS: dict[str, dict[str, dict[str, str]]] = {
    "cuda": {
        "": {},
        " as for long prompts": SMALL_CARD,
        " as an RTX 30": SMALL_CARD | {"HONE_CUDA_NO_WGMMA": "1"},
    },
    "vulkan": {"": {}},
    "cpu": {"": {}},
}


def reference(model: Path, texts: list[list[int]]) -> list[float]:
    """For the Llama and SmolLM3 families. transformers itself reads only the first from GGUF."""
    file = gguf.GGUFReader(model)
    family = file.fields["general.architecture"].contents()

    def number(name: str) -> Any:
        return file.fields[f"{family}.{name}"].contents()

    tensors = {it.name: it for it in file.tensors}
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=int(tensors["token_embd.weight"].shape[1]),
        hidden_size=number("embedding_length"),
        intermediate_size=number("feed_forward_length"),
        num_hidden_layers=number("block_count"),
        num_attention_heads=number("attention.head_count"),
        num_key_value_heads=number("attention.head_count_kv"),
        rms_norm_eps=number("attention.layer_norm_rms_epsilon"),
        rope_theta=number("rope.freq_base"),
    )
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    head_size = config.hidden_size // config.num_attention_heads

    def decoded(key: str) -> torch.Tensor:
        name = names.get_name(key, try_suffixes=[".weight"]) or key
        tensor = tensors.get(name, tensors["token_embd.weight"])
        weights = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
        if "q_proj" in key or "k_proj" in key:
            # The file has the two halves of a rotation side by side.
            weights = weights.view(-1, head_size // 2, 2, config.hidden_size).transpose(1, 2)
        return weights.reshape(*reversed(tensor.shape.tolist()))

    with torch.device("meta"):
        layout = transformers.AutoModelForCausalLM.from_config(config)
    with ThreadPoolExecutor(8) as pool:
        state = dict(zip(layout.state_dict(), pool.map(decoded, layout.state_dict()), strict=True))
    network = type(layout).from_pretrained(
        None, config=config, state_dict=state, dtype=torch.float32
    )
    network.to(torch.accelerator.current_accelerator(check_available=True))

    def score(tokens: list[int]) -> float:
        logits = network(torch.tensor([tokens], device=network.device)).logits[0, :-1]
        return perplexity(logits.log_softmax(-1)[range(len(tokens) - 1), tokens[1:]].tolist())

    with torch.no_grad():
        return [score(tokens) for tokens in texts]


def perplexity(log_probabilities: list[float]) -> float:
    return math.exp(-statistics.mean(log_probabilities))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("devices", nargs="+", choices=SETTINGS)
    args = parser.parse_args()
    use_kit(args.model.parent)
    found = {}
    for device in args.devices:
        flags = [f"--device={device}", "--no-tune", "--kv=f16"]
        for way, env in SETTINGS[device].items():
            with serving(args.model, *flags, env=os.environ | env) as server:
                texts = [
                    server.post("/tokenize", content=topics[it])["tokens"][:TOKENS] for it in TEXTS
                ]
                found[device + way] = [perplexity(server.log_probabilities(it)) for it in texts]
    expected, worst = reference(args.model, texts), 0.0
    for way, perplexities in found.items():
        ratios = [it / exact for it, exact in zip(perplexities, expected, strict=True)]
        change = statistics.geometric_mean(ratios) - 1
        print(f"{way}: {change:+.2%}, by text", *(f"{it - 1:+.2%}" for it in ratios))
        worst = max(worst, abs(change)) if math.isfinite(change) else math.inf
    claim = f"perplexity in f32 {statistics.geometric_mean(expected):.4f}; at worst {worst:.2%} off"
    expect(worst < LIMIT, claim)


if __name__ == "__main__":
    main()
