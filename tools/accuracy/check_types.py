"""Hold hone's perplexity to llama.cpp's on real weights, for each tensor type under four bits.

These types need rows of whole 256s, which in SmolLM2-135M only the FFNs' down projections have,
and quantising to them is slow. So every fourth layer's gets the type, and all else stays F16.
Needs llama.cpp's programs on the PATH, and the PyPI packages numpy, gguf and huggingface_hub.

Prints a JSON line for each type, and exits with 1 if any is more than 0.5% off.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import gguf

from tools import PROJECT
from tools.accuracy import metrics
from tools.accuracy.check_logits import hone_logits

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TYPES = ("Q2_K", "IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S")
LAYERS = range(0, 30, 4)
TOKENS = 1024
ONLY_IDS = ("--ids", "--no-escape", "--log-disable")
FOLDER = PROJECT / "target/check-types"


def run(*command: str | int | Path) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=PROJECT)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout + done.stderr


def made(name: str, *command: str | int | Path) -> Path:
    """What `command` writes in place of `OUT`. It is kept for the next run."""
    path, unfinished = FOLDER / name, FOLDER / f"unfinished-{name}"
    if not path.exists():
        run(*(unfinished if part == "OUT" else part for part in command))
        unfinished.rename(path)
    return path


def page(topic: str) -> Path:
    path = FOLDER / f"{topic}.txt"
    path.write_text(topics[topic], encoding="utf-8")
    return path


def quantised(kind: str, source: Path, importance: Path) -> Path:
    chosen = rf"blk\.({'|'.join(map(str, LAYERS))})\.ffn_down={kind}"
    choices = ("--tensor-type", chosen, "--tensor-type", "blk=f16", "--token-embedding-type", "f16")
    command = ("llama-quantize", "--imatrix", importance, *choices)
    return made(f"{kind}.gguf", *command, source, "OUT", "Q8_0")


def perplexities(model: Path, text: Path, tokens: list[int]) -> tuple[float, float]:
    """hone's and llama.cpp's, which scores the second half of the tokens."""
    half = TOKENS // 2
    ours = metrics.perplexity(hone_logits(model, tokens, "f16")[half:], tokens[half:])
    sizes = ("-c", TOKENS, "-b", TOKENS, "--chunks", 1)
    printed = run("llama-perplexity", "-m", model, "-f", text, *sizes)
    kinds = [tensor.tensor_type.name for tensor in gguf.GGUFReader(model).tensors]
    others = [kind for kind in kinds if kind not in ("F16", "F32")]
    if others != ([] if model.stem == "F16" else [model.stem] * len(LAYERS)):
        raise SystemExit(f"{model} has other types than it should: {others}")
    return ours, float(re.findall(r"PPL = ([\d.]+)", printed)[-1])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("types", nargs="*", default=TYPES, metavar="TYPE")
    kinds = parser.parse_args().types
    FOLDER.mkdir(parents=True, exist_ok=True)
    source = made("F16.gguf", sys.executable, "-m", "tools.accuracy.convert_smollm2", MODEL, "OUT")
    sample = ("-f", page("compound"), "-c", 512, "--chunks", 1, "--no-ppl")
    importance = made("importance.gguf", "llama-imatrix", "-m", source, *sample, "-o", "OUT")
    files = {kind: quantised(kind, source, importance) for kind in kinds}
    text = page("types")
    printed = run("llama-tokenize", "-m", source, "-f", text, *ONLY_IDS)
    tokens = json.loads(printed.splitlines()[0])[:TOKENS]
    ratios = []
    for kind, path in {"F16": source, **files}.items():
        ours, theirs = perplexities(path, text, tokens)
        ratios.append(ours / theirs)
        figures = {"hone": round(ours, 4), "llama_cpp": theirs, "ratio": round(ratios[-1], 4)}
        print(json.dumps({"type": kind, **figures}), flush=True)
    raise SystemExit(0 if all(abs(ratio - 1) < 0.005 for ratio in ratios) else 1)


if __name__ == "__main__":
    main()
