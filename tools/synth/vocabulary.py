"""A made-up tokenizer, or another file's."""

from __future__ import annotations

import itertools
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf

CHATML = (
    "{% for turn in messages %}"
    "{{ '<|im_start|>' ~ turn.role ~ '\\n' ~ (turn.content or '') ~ '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
# The same for messages with parts. IMAGE stands for what the family writes for one.
CHATML_WITH_IMAGES = (
    "{% for turn in messages %}{{ '<|im_start|>' ~ turn.role ~ '\\n' }}"
    "{% if turn.content is string %}{{ turn.content }}{% else %}"
    "{% for part in turn.content or [] %}{{ 'IMAGE' if part.type == 'image' else part.text }}"
    "{% endfor %}{% endif %}{{ '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
CONTROL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
MARKER_TOKENS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
TOKENS, TOKEN_TYPES, SCORES = (f"tokenizer.ggml.{k}" for k in ("tokens", "token_type", "scores"))
TEMPLATE = "tokenizer.chat_template"


@dataclass(frozen=True)
class Tokenizer:
    keys: dict[str, Any]
    rare: range  # tokens that the model should almost never emit


def byte_alphabet() -> list[str]:
    """The printable character that byte-level BPE uses for each byte, in byte order."""
    spare = itertools.count(256)
    return [chr(b if 32 < b < 127 or (b > 160 and b != 173) else next(spare)) for b in range(256)]


def filler_words(space: str) -> Iterator[str]:
    """Lower-case strings, with and without a leading space, shortest first."""
    letters = string.ascii_lowercase
    for tail in itertools.count(1):
        yield from map("".join, itertools.product(space + letters, *[letters] * tail))


def merge_rule(word: str) -> str:
    """The merge that builds a filler word from its two halves."""
    middle = (len(word) + 1) // 2
    return f"{word[:middle]} {word[middle:]}"


def synthetic_tokenizer(size: int, more_control_tokens: Sequence[str] = ()) -> Tokenizer:
    """Byte-level BPE: ids 0-255 are the bytes, then special tokens, then filler words."""
    alphabet = byte_alphabet()
    fixed = [*alphabet, *CONTROL_TOKENS, *MARKER_TOKENS, *more_control_tokens]
    words = list(itertools.islice(filler_words(alphabet[ord(" ")]), size - len(fixed)))
    kinds = dict.fromkeys([*CONTROL_TOKENS, *more_control_tokens], gguf.TokenType.CONTROL)
    kinds |= dict.fromkeys(MARKER_TOKENS, gguf.TokenType.USER_DEFINED)
    keys = {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        TOKENS: fixed + words,
        TOKEN_TYPES: [int(kinds.get(token, gguf.TokenType.NORMAL)) for token in fixed + words],
        "tokenizer.ggml.merges": [merge_rule(word) for word in words],
        "tokenizer.ggml.bos_token_id": fixed.index("<|endoftext|>"),
        "tokenizer.ggml.eos_token_id": fixed.index("<|im_end|>"),
        "tokenizer.ggml.add_bos_token": False,
        TEMPLATE: CHATML,
    }
    # Without high bytes and special tokens, replies are valid UTF-8 and run to the token limit.
    return Tokenizer(keys, rare=range(128, len(fixed)))


def borrowed_tokenizer(path: Path, size: int) -> Tokenizer:
    """The tokenizer of another GGUF file, padded with unused tokens to at least `size`."""
    fields = gguf.GGUFReader(path).fields
    keys = {key: field.contents() for key, field in fields.items() if key.startswith("tokenizer.")}
    if TOKENS not in keys:
        raise ValueError(f"{path} holds no tokenizer")
    padding = range(len(keys[TOKENS]), size)
    keys[TOKENS] += [f"[PAD{index}]" for index in padding]
    for key, fill in ((TOKEN_TYPES, int(gguf.TokenType.UNUSED)), (SCORES, -1e4)):
        if key in keys:
            keys[key] += [fill] * len(padding)
    keys.setdefault(TEMPLATE, CHATML)
    return Tokenizer({key: value for key, value in keys.items() if value != []}, rare=padding)
