"""Logits from llama.cpp."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from tools.accuracy.metrics import Logits


def llama_cpp_tokens(model: Path, text: str) -> list[int]:
    from llama_cpp import Llama

    return list(Llama(str(model), vocab_only=True, verbose=False).tokenize(text.encode()))


def llama_cpp_logits(model: Path, tokens: list[int], f32_cache: bool = False) -> Logits:
    from llama_cpp import GGML_TYPE_F16, GGML_TYPE_F32, Llama

    cache = GGML_TYPE_F32 if f32_cache else GGML_TYPE_F16
    peer = Llama(
        str(model),
        n_ctx=len(tokens),
        n_threads_batch=os.cpu_count(),
        logits_all=True,
        type_k=cache,
        type_v=cache,
        verbose=False,
    )
    peer.eval(tokens)
    return np.array(peer.scores[: len(tokens)], np.float32)
