"""Holds hone's prompts for completion in the middle to llama.cpp's, token by token.

    cargo build --workspace --example text
    python3 -m tools.accuracy.check_infill target/debug/examples/text LLAMA_SERVER LLAMA_CPP/models

Each vocabulary in that folder of llama.cpp's source gets a tiny random model. llama-server shows no
prompt's tokens, so it reads its own prompt and then hone's, which must come whole from its cache.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf

from tools import PROJECT
from tools.serving.server import Server, listening
from tools.synth.presets import PRESETS
from tools.synth.vocabulary import TOKEN_TYPES, TOKENS, borrowed_tokenizer
from tools.synth.write_gguf import write

Json = dict[str, Any]

# Qwen2.5 and later have these at the ids that Qwen2's vocabulary leaves unused.
QWEN_TOKENS = ["fim_prefix", "fim_middle", "fim_suffix", "fim_pad", "repo_name", "file_sep"]
FIRST_QWEN_TOKEN = 151_659
SPELLED_TOKENS = "<|fim_middle|><fim_suffix><|endoftext|> é🦀\r\n"
CASES = 40
PEER_FLAGS = "--host 127.0.0.1 -c 4096 -np 1 -t 1 --cache-ram 0"


def write_model(path: Path, vocabulary: Path, adds_bos: bool) -> None:
    model = PRESETS["tiny-llama"]
    tokenizer = borrowed_tokenizer(vocabulary, model.vocab)
    keys: Json = tokenizer.keys
    keys["tokenizer.ggml.add_bos_token"] = adds_bos
    if "qwen" in vocabulary.name:
        for token, name in enumerate(QWEN_TOKENS, FIRST_QWEN_TOKEN):
            keys[TOKENS][token], keys[TOKEN_TYPES][token] = f"<|{name}|>", gguf.TokenType.CONTROL
    write(path, path.stem, replace(model, vocab=len(keys[TOKENS])), tokenizer, "q8_0", seed=0)


def requests() -> Iterator[Json]:
    """Pieces of hone's own source, short enough that llama.cpp cuts none."""
    chance = random.Random(1)
    sources = sorted((PROJECT / "crates/hone-chat/src").glob("*.rs"))

    def code(most: int) -> str:
        text = chance.choice(sources).read_text()
        start = chance.randrange(len(text))
        return text[start : start + chance.choice([0, most, chance.randrange(most)])]

    for _ in range(CASES):
        files = [
            {"filename": f"src/{n}.rs", "text": code(300) + SPELLED_TOKENS}
            for n in range(chance.randrange(3))
        ]
        prefix, suffix = code(600) + chance.choice(["", SPELLED_TOKENS]), code(400)
        yield {
            "input_prefix": prefix,
            "prompt": code(20),
            "input_suffix": suffix,
            "input_extra": files,
        }


def own_prompts(example: Path, model: Path) -> list[list[int]]:
    def question(request: Json) -> str:
        files = [{"name": it["filename"], "text": it["text"]} for it in request["input_extra"]]
        texts = [request[key] for key in ("input_prefix", "prompt", "input_suffix")]
        infill = dict(zip(["prefix", "typed", "suffix"], texts, strict=True), other_files=files)
        return json.dumps({"model": str(model), "infill": infill}) + "\n"

    output = subprocess.check_output([example], input="".join(map(question, requests())).encode())
    return [json.loads(line)["answer"] for line in output.splitlines()]


def agrees(server: Server, request: Json, prompt: list[int]) -> bool:
    one_token = {"n_predict": 1, "grammar": 'root ::= "a"'}
    theirs = server.post("/infill", **request, **one_token)
    ours = server.post("/completion", prompt=prompt, **one_token)
    # The last token is always read again, so only the text shows it.
    same_tokens = ours["timings"]["cache_n"] + 1 == theirs["tokens_evaluated"] == len(prompt)
    return bool(same_tokens and ours["prompt"] == theirs["prompt"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["example", "server", "models"]:
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    failures = 0
    for name, adds_bos in [
        ("qwen2", False),
        ("qwen35", False),
        ("starcoder", False),
        ("refact", True),
    ]:
        with tempfile.TemporaryDirectory() as scratch:
            model = Path(scratch) / f"{name}.gguf"
            write_model(model, args.models / f"ggml-vocab-{name}.gguf", adds_bos)
            pairs = zip(requests(), own_prompts(args.example, model), strict=True)
            command = [args.server, "-m", model, *PEER_FLAGS.split()]
            with listening(command, model, log=Path(scratch, "log")) as server:
                passes = sum(agrees(server, request, prompt) for request, prompt in pairs)
        print(f"{passes} of {CASES}  {name}")
        failures += CASES - passes
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
