"""Store llama.cpp's drafts for the tiny drafters, which `hone_testkit::drafter_oracle` reads.

Run it again after a change to what tools.synth writes. Needs llama-cpp-python 0.3.38.

A file is little-endian words of 16 bits: the text's tokens, and then some drafts. Each has the
position of its last known token, its length and a count. For each of its tokens follow that token,
so many ids, and their logits in f16.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import llama_cpp as peer
import numpy as np

from tools.accuracy.metrics import Logits
from tools.oracles.fixture import FIXTURES, TOKENS
from tools.oracles.llama_cpp_context import Context, copied, load
from tools.synth.write_drafter import DRAFTERS, MASK_TOKEN, Drafter, write

# In the first window, with a block across a page's border, and with a window that starts on one.
POSITIONS = (5, 30, 60, 79, 98)
KEPT_LOGITS = 48
# Of a selector's candidates. Rounding could change the last ones.
KEPT_CANDIDATES = 8
ASSISTANT_DRAFTS = 5

# A draft's token, some ids, and their logits.
Guess = tuple[int, Sequence[int], Logits]


def greedy(logits: Logits) -> Guess:
    return int(logits.argmax()), range(KEPT_LOGITS), logits[:KEPT_LOGITS]


def assistant_drafts(target: Context, path: Path) -> Iterator[list[Guess]]:
    drafter = Context(load(path, with_mtp=True), target, is_mtp=True)
    for start, end in zip((0, *POSITIONS), POSITIONS, strict=False):
        target.run(start, TOKENS[start:end])
        token, state, guesses = TOKENS[end], target.next_states(end - start)[-1:], []
        for _ in range(ASSISTANT_DRAFTS):
            guesses.append(greedy(drafter.run(end, [token], state)[0]))
            token, state = guesses[-1][0], drafter.next_states(1)
        yield guesses


def block_drafts(target: Context, path: Path, d: Drafter) -> Iterator[list[Guess]]:
    for layer in d.target_layers:
        peer.llama_set_embeddings_layer_inp(target.handle, layer, True)
    drafter = Context(load(path), target)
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
    target, words = Context(load(model)), list(TOKENS)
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
