"""A model or a drafter in llama.cpp, in f32 and with its hidden states."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llama_cpp as peer
import numpy as np

from tools.accuracy.metrics import Logits


def load(path: Path, with_mtp: bool = False) -> Any:
    loading = peer.llama_model_default_params()
    loading.load_mtp = with_mtp
    return peer.llama_model_load_from_file(bytes(path), loading)


class Context:
    def __init__(self, model: Any, target: Context | None = None, is_mtp: bool = False) -> None:
        settings = peer.llama_context_default_params()
        settings.type_k = settings.type_v = peer.GGML_TYPE_F32
        settings.flash_attn_type = peer.LLAMA_FLASH_ATTN_TYPE_DISABLED
        settings.n_threads = settings.n_threads_batch = 1
        settings.ctx_other = target and target.handle
        if is_mtp:
            settings.ctx_type = peer.LLAMA_CONTEXT_TYPE_MTP
        self.handle: Any = peer.llama_init_from_model(model, settings)
        self.width: int = target.width if target else peer.llama_model_n_embd(model)
        self.vocabulary: int = peer.llama_vocab_n_tokens(peer.llama_model_get_vocab(model))
        peer.llama_set_embeddings_nextn(self.handle, True, False)

    def run(self, position: int, tokens: Sequence[int], states: Logits | None = None) -> Logits:
        """An MTP block reads each token with a hidden state."""
        batch = peer.llama_batch_ext_init(self.handle)
        for row, token in enumerate(tokens):
            peer.llama_batch_ext_add_token(batch, 0, token)
            peer.llama_batch_ext_set_pos(batch, row, positions(position + row))
            peer.llama_batch_ext_set_output_logits(batch, row, True)
            if states is not None:
                peer.llama_batch_ext_set_embd_state(batch, row, embedding(states[row]))
        self.process(batch)
        return copied(peer.llama_get_logits(self.handle), len(tokens), self.vocabulary)

    def inject(self, position: int, features: Logits) -> None:
        batch = peer.llama_batch_ext_init(self.handle)
        for row, values in enumerate(features):
            peer.llama_batch_ext_add_embd(batch, 0, embedding(values))
            peer.llama_batch_ext_set_pos(batch, row, positions(position + row))
        self.process(batch)

    def process(self, batch: Any) -> None:
        if peer.llama_process(self.handle, peer.LLAMA_PROCESS_TYPE_DECODE, batch):
            raise RuntimeError("llama.cpp could not run a batch")

    def next_states(self, rows: int) -> Logits:
        return copied(peer.llama_get_embeddings_nextn(self.handle), rows, self.width)


def positions(position: int) -> Any:
    return (peer.llama_pos * 4)(*[position] * 4)


def embedding(values: Logits) -> Any:
    return peer.llama_embd(values.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), 1, len(values))


def copied(pointer: Any, rows: int, width: int) -> Logits:
    return np.ctypeslib.as_array(pointer, (rows, width)).copy()
