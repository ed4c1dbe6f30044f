"""Logits from llama.cpp."""

from __future__ import annotations

import ctypes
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


def llama_cpp_drafts(path: Path, tokens: list[int]) -> Logits:
    """The MTP block's logits for each token, read with the model's hidden state before it."""
    import llama_cpp as peer

    loading = peer.llama_model_default_params()
    loading.load_mtp = True
    model = peer.llama_model_load_from_file(bytes(path), loading)
    width = peer.llama_model_n_embd(model)
    vocabulary = peer.llama_vocab_n_tokens(peer.llama_model_get_vocab(model))

    def run(states: Logits | None) -> tuple[Logits, Logits]:
        settings = peer.llama_context_default_params()
        settings.type_k = settings.type_v = peer.GGML_TYPE_F32
        settings.flash_attn_type = peer.LLAMA_FLASH_ATTN_TYPE_DISABLED
        if states is not None:
            settings.ctx_type = peer.LLAMA_CONTEXT_TYPE_MTP
        context = peer.llama_init_from_model(model, settings)
        peer.llama_set_embeddings_nextn(context, True, False)
        batch = peer.llama_batch_ext_init(context)
        for row, token in enumerate(tokens):
            peer.llama_batch_ext_add_token(batch, 0, token)
            peer.llama_batch_ext_set_pos(batch, row, (peer.llama_pos * 4)(*[row] * 4))
            peer.llama_batch_ext_set_output_logits(batch, row, True)
            if states is not None:
                state = states[row].ctypes.data_as(ctypes.POINTER(ctypes.c_float))
                peer.llama_batch_ext_set_embd_state(batch, row, peer.llama_embd(state, 1, width))
        if peer.llama_process(context, peer.LLAMA_PROCESS_TYPE_DECODE, batch):
            raise RuntimeError(f"llama.cpp could not run {path}")
        logits = np.ctypeslib.as_array(peer.llama_get_logits(context), (len(tokens), vocabulary))
        hidden = peer.llama_get_embeddings_nextn(context)
        return logits.copy(), np.ctypeslib.as_array(hidden, (len(tokens), width)).copy()

    _, hidden = run(None)
    return run(np.concatenate([np.zeros_like(hidden[:1]), hidden[:-1]]))[0]
