"""Hold a served embedding model and a served cross-encoder to sentence-transformers.

Fetches both from the hub, unless they are folders. The texts are paragraphs of the project's docs
and pieces of its source. Needs sentence-transformers.
"""

from __future__ import annotations

import argparse
import os
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from tools import PROJECT
from tools.checks import expect
from tools.serving.server import Server, listening

LEAST_COSINE = 0.9999
MAX_LOGIT_ERROR = 0.02
QUERIES = ["How do I download a model?", "Which GPUs are supported?", "parse a tool call"]
AWKWARD = ["", "Ünïcödé, 中文 and 한국어 🦀", "naïve café\u200b — don't", "long " * 900]


def texts() -> list[str]:
    rng, chosen = random.Random(0), list(AWKWARD)
    for pattern in ("docs/*.md", "crates/hone-chat/src/*.rs"):
        files = sorted(PROJECT.glob(pattern))
        parts = [part for file in files for part in file.read_text("utf-8").split("\n\n")]
        chosen += rng.sample(parts, 30)
    return chosen


def check_embeddings(server: Server, name: str) -> None:
    inputs = texts()
    expected = SentenceTransformer(name, device="cpu").encode(inputs)

    def embed(batch: list[str]) -> list[Any]:
        reply = server.post("/v1/embeddings", input=batch, truncate=True)
        return [entry["embedding"] for entry in reply["data"]]

    for how, vectors in ("in a batch", embed(inputs)), ("alone", [embed([it])[0] for it in inputs]):
        found = np.array(vectors)
        lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
        least = ((found * expected).sum(axis=1) / lengths).min()
        expect(least > LEAST_COSINE, f"{len(inputs)} texts {how}: least cosine {least:.8f}")


def check_ranking(server: Server, name: str) -> None:
    model, documents = CrossEncoder(name, device="cpu"), texts()
    for query in QUERIES:
        pairs = [(query, document) for document in documents]
        expected = model.predict(pairs, activation_fn=torch.nn.Identity())
        reply = server.post("/v1/rerank", query=query, documents=documents, truncate=True)
        results = reply["results"]
        ranked = expected[[result["index"] for result in results]]
        scores = np.array([result["relevance_score"] for result in results])
        error = np.abs(np.log(scores / (1 - scores)) - ranked).max()
        expect(error < MAX_LOGIT_ERROR, f"{query!r}: logits differ by {error:.1e} at most")
        same = int((ranked == np.sort(expected)[::-1]).sum())
        is_top_same = bool((ranked[:10] == np.sort(expected)[::-1][:10]).all())
        expect(is_top_same, f"{query!r}: {same} of {len(ranked)} ranks agree, and the first ten")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hone", type=Path, default=PROJECT / "target/release/hone")
    parser.add_argument("--embedder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--reranker", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        env, flags = os.environ | {"HONE_HOME": home}, [f"--device={args.device}", "--no-tune"]
        for name, check in (args.embedder, check_embeddings), (args.reranker, check_ranking):
            pull = [args.hone, "pull", name if Path(name).is_dir() else f"hf:{name}", *flags]
            stored = subprocess.check_output(pull, env=env, text=True)
            with listening([args.hone, "serve", *flags], Path(name), env=env) as server:
                server.model = stored.strip()
                check(server, name)


if __name__ == "__main__":
    main()
