"""Made-up tokenizers for text encoders, as GGUF's keys and as a tokenizer.json."""

from __future__ import annotations

import itertools
import string
from typing import Any

import gguf

from tools.synth.text_encoders import QWEN, RANK, Encoder
from tools.synth.vocabulary import TEMPLATE, TOKEN_TYPES, TOKENS, synthetic_tokenizer

Json = dict[str, Any]
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
# Enough to tell what became of case, accents, Hangul and ideographs.
FOREIGN = "éÉñßæøσςΣйи\u0301\u0307한\u1112\u1161\u11ab中文日本かがｆ—…«»¿€🦀"
QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
END_OF_TEXT = "<|endoftext|>"


def tokenizer(m: Encoder) -> tuple[Json, Json]:
    return byte_pairs(m) if m.arch == QWEN else word_pieces(m)


def word_pieces(m: Encoder) -> tuple[Json, Json]:
    letters = string.ascii_letters if m.cased else string.ascii_lowercase
    lengths = itertools.count(2)
    longer = (itertools.product(string.ascii_lowercase, repeat=length) for length in lengths)
    words = itertools.chain(
        letters + string.digits + string.punctuation + FOREIGN,
        ["the", "ing", "token", "search"],
        map("".join, itertools.chain.from_iterable(longer)),
    )
    spellings = dict.fromkeys(SPECIAL)
    while len(spellings) < m.vocab:
        word = next(words)
        spellings |= dict.fromkeys([word, f"##{word}"])
    pieces = list(spellings)[: m.vocab]
    ordinary = pieces[len(SPECIAL) :]
    keys = {
        "tokenizer.ggml.model": "bert",
        TOKENS: SPECIAL + [it[2:] if it.startswith("##") else f"▁{it}" for it in ordinary],
        TOKEN_TYPES: [int(gguf.TokenType.CONTROL)] * len(SPECIAL) + [1] * len(ordinary),
        "tokenizer.ggml.token_type_count": 2,
    }
    names = ["padding", "unknown", "bos", "seperator", "mask"]
    keys |= {f"tokenizer.ggml.{name}_token_id": token for token, name in enumerate(names)}
    single = [special("[CLS]"), text("A"), special("[SEP]")]
    file = {
        "added_tokens": [added(token, piece, True) for token, piece in enumerate(SPECIAL)],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": None,
            "lowercase": not m.cased,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": template(single, [*single, text("B", 1), special("[SEP]", 1)], pieces),
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {piece: token for token, piece in enumerate(pieces)},
        },
    }
    return keys, file


def byte_pairs(m: Encoder) -> tuple[Json, Json]:
    keys = synthetic_tokenizer(m.vocab).keys
    tokens, merges = keys[TOKENS], keys["tokenizer.ggml.merges"]
    if "yes" not in tokens:
        tokens[-1], merges[-1] = "yes", "ye s"
    del keys[TEMPLATE]
    keys["tokenizer.ggml.eos_token_id"] = tokens.index(END_OF_TEXT)
    keys["tokenizer.ggml.add_eos_token"] = m.pooling != RANK
    keys["tokenizer.ggml.normalizer.nfc"] = True
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    split = {"type": "Split", "pattern": {"Regex": QWEN_SPLIT}, "behavior": "Isolated"}
    end = special(END_OF_TEXT)
    ending = template([text("A"), end], [text("A"), text("B"), end], tokens)
    file = {
        "added_tokens": [
            added(token, tokens[token], kind == gguf.TokenType.CONTROL)
            for token, kind in enumerate(keys[TOKEN_TYPES])
            if kind != gguf.TokenType.NORMAL
        ],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [split | {"invert": False}, byte_level | {"use_regex": False}],
        },
        "post_processor": {
            "type": "Sequence",
            "processors": [byte_level] + [ending] * (m.pooling != RANK),
        },
        "model": {
            "type": "BPE",
            "vocab": {piece: token for token, piece in enumerate(tokens)},
            "merges": merges,
        },
    }
    return keys, file


def added(token: int, content: str, is_special: bool) -> Json:
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": token, "content": content, "special": is_special} | flags


def special(spelling: str, token_type: int = 0) -> Json:
    return {"SpecialToken": {"id": spelling, "type_id": token_type}}


def text(name: str, token_type: int = 0) -> Json:
    return {"Sequence": {"id": name, "type_id": token_type}}


def template(single: list[Json], pair: list[Json], pieces: list[str]) -> Json:
    used = [part["SpecialToken"]["id"] for part in single if "SpecialToken" in part]
    return {
        "type": "TemplateProcessing",
        "single": single,
        "pair": pair,
        "special_tokens": {it: dict(id=it, ids=[pieces.index(it)], tokens=[it]) for it in used},
    }
