"""The stored form of an oracle's logits, which `hone_testkit::oracle` reads.

It is little-endian: the oracle's own mean KL divergence from the logits when it runs quantised
weights as they are (f32), the tokens (u16), and the first logits at each position (f16).
"""

from __future__ import annotations

import random

import numpy as np

from tools import PROJECT
from tools.accuracy.metrics import Logits

FIXTURES = PROJECT / "crates/hone-testkit/oracles"
VOCABULARY = 1024
TOKENS = random.Random(0).choices(range(VOCABULARY), k=100)
# Logits are linear in the hidden state, so these show any fault, in an eighth of the space.
KEPT_LOGITS = 128


def store(name: str, logits: Logits, divergence: float = 0.0) -> None:
    kept = logits[:, :KEPT_LOGITS].astype("<f2")
    parts = (np.array(divergence, "<f4"), np.array(TOKENS, "<u2"), kept)
    (FIXTURES / f"{name}.bin").write_bytes(b"".join(part.tobytes() for part in parts))
