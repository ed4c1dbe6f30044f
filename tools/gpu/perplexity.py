"""Hold a GPU's perplexity on trained weights to that of transformers in f32, on the same file.

Needs torch and transformers. Runs from kit.sh's folder, with the default kernels and an f16 cache.
"""

import argparse
import math
import statistics
from pathlib import Path
from pydoc_data.topics import topics

import torch
import transformers

from tools.checks import expect
from tools.gpu.kit import serving, use_kit

TOKENS, LIMIT = 2000, 0.005


def reference(model: Path, tokens: list[int]) -> list[float]:
    network = transformers.AutoModelForCausalLM.from_pretrained(
        model.parent, gguf_file=model.name, dtype=torch.float32
    )
    with torch.no_grad():
        scores = network(torch.tensor([tokens])).logits[0, :-1].log_softmax(-1)
    return list(scores[range(len(tokens) - 1), tokens[1:]].tolist())


def perplexity(log_probabilities: list[float]) -> float:
    return math.exp(-statistics.mean(log_probabilities))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("devices", nargs="+", choices=["cuda", "vulkan", "cpu"])
    args = parser.parse_args()
    use_kit(args.model.parent)
    found = {}
    for device in args.devices:
        with serving(args.model, f"--device={device}", "--no-tune", "--kv=f16") as server:
            tokens = server.post("/tokenize", content=topics["types"])["tokens"][:TOKENS]
            found[device] = perplexity(server.log_probabilities(tokens))
        print(f"{device}: {found[device]:.4f}", flush=True)
    expected = perplexity(reference(args.model, tokens))
    claims = [f"{device} {it:.4f} ({it / expected - 1:+.2%})" for device, it in found.items()]
    holds = all(abs(it / expected - 1) < LIMIT for it in found.values())
    expect(holds, f"perplexity in f32 {expected:.4f}; {', '.join(claims)}")


if __name__ == "__main__":
    main()
