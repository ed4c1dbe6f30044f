"""Store llama.cpp's drafts for the tiny drafters, which `hone_testkit::drafter_oracle` reads.

Run it again after a change to what tools.synth writes. Needs llama-cpp-python 0.3.38.

A file is little-endian words of 16 bits: the text's tokens, and then some drafts. Each has the
position of its last known token, its length and a count. For each of its tokens follow that token,
so many ids, and their logits in f16.
"""

from __future__ import annotations

import argparse
import ctypes
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import llama_cpp as peer
import numpy as np

from tools.accuracy.metrics import Logits
from tools.oracles.fixture import FIXTURES, TOKENS
from tools.synth.write_drafter import DRAFTERS, MASK_TOKEN, Drafter, write

# In the first window, with a block across a page's border, and with a window that starts on one.
POSITIONS = (5, 30, 60, 79, 98)
KEPT_LOGITS = 48
# Of a selector's candidates. Rounding could change the last ones.
KEPT_CANDIDATES = 8
ASSISTANT_DRAFTS = 5

# A draft's token, some ids, and their logits.
Guess = tuple[int, Sequence[int], Logits]


class Context:
    def __init__(self, path: Path, target: Context | None = None, is_mtp: bool = False) -> None:
        loading = peer.llama_model_default_params()
        loading.load_mtp = is_mtp
        model = peer.llama_model_load_from_file(bytes(path), loading)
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

    def run(self, position: int, tokens: Sequence[int], state: Logits | None = None) -> Logits:
        batch = peer.llama_batch_ext_init(self.handle)
        for row, token in enumerate(tokens):
            peer.llama_batch_ext_add_token(batch, 0, token)
            peer.llama_batch_ext_set_pos(batch, row, positions(position + row))
            peer.llama_batch_ext_set_output_logits(batch, row, True)
            if state is not None:
                peer.llama_batch_ext_set_embd_state(batch, row, embedding(state))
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


def greedy(logits: Logits) -> Guess:
    return int(logits.argmax()), range(KEPT_LOGITS), logits[:KEPT_LOGITS]


def assistant_drafts(target: Context, path: Path) -> Iterator[list[Guess]]:
    drafter = Context(path, target, is_mtp=True)
    for start, end in zip((0, *POSITIONS), POSITIONS, strict=False):
        target.run(start, TOKENS[start:end])
        token, state, guesses = TOKENS[end], target.next_states(end - start)[-1], []
        for _ in range(ASSISTANT_DRAFTS):
            guesses.append(greedy(drafter.run(end, [token], state)[0]))
            token, state = guesses[-1][0], drafter.next_states(1)[0]
        yield guesses


def block_drafts(target: Context, path: Path, d: Drafter) -> Iterator[list[Guess]]:
    for layer in d.target_layers:
        peer.llama_set_embeddings_layer_inp(target.handle, layer, True)
    drafter = Context(path, target)
    peer.llama_set_causal_attn(drafter.handle, d.like_nemotrons)
    for start, end in zip((0, *POSITIONS), POSITIONS, strict=False):
        target.run(start, TOKENS[start:end])
        inputs = (peer.llama_get_embeddings_layer_inp(target.handle, it) for it in d.target_layers)
        drafter.inject(start, np.hstack([copied(it, end - start, target.width) for it in inputs]))
        logits = drafter.run(end, [TOKENS[end], *[MASK_TOKEN] * (d.block_size - 1)])
        if d.selector_rank:
            yield list(selected(logits, drafter.next_states(d.block_size), d.selector_top_k))
        else:
            first_row = 0 if d.markov_rank and not d.like_nemotrons else 1
            yield [greedy(row) for row in logits[first_row:]]
        peer.llama_memory_seq_rm(peer.llama_get_memory(drafter.handle), 0, end, -1)


def selected(logits: Logits, lattice: Logits, count: int) -> Iterator[Guess]:
    """A row of the lattice has its candidates, and their scores after each of the row before."""
    previous = 0
    for own, row in zip(logits[1:], lattice[1:], strict=True):
        ids, scores = row[:count].astype(int), row[count * (1 + previous) :][:count]
        kept = np.argsort(-own[ids])[:KEPT_CANDIDATES]
        previous = kept[scores[kept].argmax()]
        yield ids[previous], list(ids[kept]), scores[kept]


def store(name: str, folder: Path) -> None:
    d, model, path = DRAFTERS[name], folder / "model.gguf", folder / "drafter.gguf"
    generate = [sys.executable, "-m", "tools.synth.write_gguf", d.target, str(model)]
    subprocess.run([*generate, "--quant", "f32"], check=True, capture_output=True)
    write(path, name, "f32")
    target, words = Context(model), list(TOKENS)
    drafts = block_drafts(target, path, d) if d.target_layers else assistant_drafts(target, path)
    for position, guesses in zip(POSITIONS, drafts, strict=True):
        words += [position, len(guesses), len(guesses[0][1])]
        for token, ids, logits in guesses:
            words += [token, *ids, *logits.astype(np.float16).view(np.uint16)]
    (FIXTURES / f"drafters/{name}.bin").write_bytes(np.array(words, "<u2").tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=list(DRAFTERS), metavar="PRESET")
    for name in parser.parse_args().presets:
        with tempfile.TemporaryDirectory() as folder:
            store(name, Path(folder))


if __name__ == "__main__":
    main()
