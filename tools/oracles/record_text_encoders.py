"""Record the tokens and results that sentence-transformers gives for each tiny text encoder.

Also records how BERT's tokenizer treats every character. Needs torch and sentence-transformers.
With --convert, each folder also goes through llama.cpp's converter, for the test
`converted_text_encoders`: put llama.cpp's source folder and its gguf-py on PYTHONPATH.
"""

from __future__ import annotations

import argparse
import importlib
import itertools
import json
import random
import tempfile
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from tokenizers import normalizers, pre_tokenizers
from transformers import AutoModelForCausalLM, AutoTokenizer

from tools import PROJECT
from tools.oracles.fixture import FIXTURES
from tools.synth.encoder_tokenizers import FOREIGN
from tools.synth.text_encoders import QWEN, RANK, TINY
from tools.synth.write_text_encoder import write_folder

Case = dict[str, Any]
FOLDER = FIXTURES / "text_encoders"
CONVERTED = PROJECT / "target/converted"
TEXTS = [
    "a",
    "Searching the tokens, isn't it?",
    "fn main() { println!(\"Héllo, 中文 🦀\"); } // [SEP] <|endoftext|>",
    " ".join(["the quick brown fox jumps over the lazy dog"] * 4),
]
QUERY = "Where is the token?"
AWKWARD = [
    "",
    " \t\r\n",
    "ÉCOLE e\u0301cole İstanbul STRASSE straße ΟΔΟΣ й",
    "한국어 中文abc日本 かがｆ",
    "a\u200bb a\u00adb a\x00b a\ufffdb a\x0bb a\x85b a\u2028b a\u00a0b a\u3000b\ufeff",
    "don't «stop»—now… $5+3=8^2 €9 ¿qué? a_b `c` ~d|e",
    "[CLS] [UNK] ##ing ▁the",
    "a" * 100 + " " + "a" * 101,
    "ab\U0001f9ffcd \u037e \u2260 \u1fef",
]
# From Qwen3-Reranker's model card.
BEFORE = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n"
)
INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"
AFTER = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
# Text stays text in hone, where transformers would by default find special tokens in it.
AS_TEXT = {"split_special_tokens": True}


def embeddings(folder: Path) -> list[Case]:
    model = SentenceTransformer(str(folder), device="cpu", processor_kwargs=AS_TEXT)
    vectors = model.encode(TEXTS).tolist()
    return [
        dict(text=text, tokens=model.tokenizer(text).input_ids, result=vector)
        for text, vector in zip(TEXTS, vectors, strict=True)
    ]


def cross_encoder_logits(folder: Path) -> list[Case]:
    model = CrossEncoder(str(folder), device="cpu", processor_kwargs=AS_TEXT)
    logits = model.predict([(QUERY, text) for text in TEXTS], activation_fn=torch.nn.Identity())
    pairs = [model.tokenizer(QUERY, text) for text in TEXTS]
    return [
        dict(
            text=text,
            tokens=pair.input_ids,
            second_text=pair.token_type_ids.index(1),
            result=[float(logit)],
        )
        for text, pair, logit in zip(TEXTS, pairs, logits, strict=True)
    ]


def yes_or_no_logits(folder: Path) -> list[Case]:
    model, cases = AutoModelForCausalLM.from_pretrained(folder), []
    plain, as_text = (AutoTokenizer.from_pretrained(folder, **it) for it in ({}, AS_TEXT))
    yes, no = plain.convert_tokens_to_ids(["yes", "no"])
    for text in TEXTS:
        middle = f"<Instruct>: {INSTRUCTION}\n<Query>: {QUERY}\n<Document>: {text}"
        tokens = plain.encode(BEFORE) + as_text.encode(middle) + plain.encode(AFTER)
        logits = model(torch.tensor([tokens])).logits[0, -1]
        cases.append(dict(text=text, tokens=tokens, result=[float(logits[yes] - logits[no])]))
    return cases


def tokenizations(folder: Path) -> list[Case]:
    """Awkward texts, and seeded mixtures of their characters."""
    rng, signs = random.Random(0), sorted(set("".join(AWKWARD) + FOREIGN))
    mixtures = ["".join(rng.choices(signs + [" "] * 20, k=rng.randrange(16))) for _ in range(150)]
    tokenizer = AutoTokenizer.from_pretrained(folder, **AS_TEXT)
    return [dict(text=text, tokens=tokenizer(text).input_ids) for text in AWKWARD + mixtures]


def cut_pairs(folder: Path) -> list[Case]:
    tokenizer, cases = AutoTokenizer.from_pretrained(folder), []
    for first, second, limit in itertools.product((2, 7, 20), (3, 7, 21), (14, 17)):
        query, text = "a " * first, "b " * second
        tokens = tokenizer(query, text, truncation=True, max_length=limit).input_ids
        cases.append(dict(query=query, text=text, limit=limit, tokens=tokens))
    return cases


def character_runs() -> list[list[int]]:
    """Where each run of characters starts that make as many words between two letters.

    The second number is that count, or zero if they are dropped.
    """
    normalizer, splitter = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()

    def words(code: int) -> int:
        text = normalizer.normalize_str(f"a{chr(code)}a")
        return 0 if text == "aa" else len(splitter.pre_tokenize_str(text))

    codes = itertools.chain(range(0xD800), range(0xE000, 0x110000))
    return [[next(run), count] for count, run in itertools.groupby(codes, words)]


def convert(folder: Path, target: Path, pre_tokenizer: str) -> None:
    """Runs llama.cpp's converter, which does not know a made-up tokenizer's splitting rule."""
    conversion, gguf = map(importlib.import_module, ("conversion", "gguf"))
    converter = conversion.get_model_class(
        json.loads((folder / "config.json").read_text())["architectures"][0]
    )
    converter.get_vocab_base_pre = lambda *_: pre_tokenizer
    converter(folder, gguf.LlamaFileType.ALL_F32, target).write()


def store(name: str, lists: dict[str, list[Any]], **more: str) -> None:
    """One case a line, with numbers as short as the tests' tolerance allows."""

    def line(case: Any) -> str:
        if "result" in case:
            case = case | {"result": [float(f"{it:.5g}") for it in case["result"]]}
        return json.dumps(case, separators=(",", ":"))

    parts = [f'"{key}": {json.dumps(value)}' for key, value in more.items()]
    parts += [f'"{key}": [\n' + ",\n".join(map(line, it)) + "\n]" for key, it in lists.items()]
    (FOLDER / f"{name}.json").write_text("{" + ",\n".join(parts) + "}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--convert", action="store_true")
    args = parser.parse_args()
    FOLDER.mkdir(exist_ok=True)
    for name, m in TINY.items():
        with tempfile.TemporaryDirectory() as parent, torch.no_grad():
            folder = Path(parent) / name
            write_folder(folder, m)
            if m.pooling != RANK:
                texts = tokenizations(folder) if name.startswith("tiny-bert") else []
                store(name, {"results": embeddings(folder), "texts": texts})
            elif m.arch == QWEN:
                store(name, {"results": yes_or_no_logits(folder)}, query=QUERY)
            else:
                lists = {"results": cross_encoder_logits(folder), "pairs": cut_pairs(folder)}
                store(name, lists, query=QUERY)
            if args.convert:
                CONVERTED.mkdir(parents=True, exist_ok=True)
                rule = "qwen2" if m.arch == QWEN else "bert-bge"
                convert(folder, CONVERTED / f"{name}.gguf", rule)
        print(f"{name}: recorded")
    runs = json.dumps(character_runs(), separators=(",", ":"))
    (FOLDER / "characters.json").write_text(runs + "\n")


if __name__ == "__main__":
    main()
