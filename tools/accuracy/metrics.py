"""Measures of how far two sets of logits are apart."""

import numpy as np
from numpy.typing import NDArray

# One row for each position.
Logits = NDArray[np.float32]


def log_softmax(row: NDArray[np.float32]) -> NDArray[np.float64]:
    shifted = row.astype(np.float64) - row.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))


def mean_kl_divergence(actual: Logits, expected: Logits) -> float:
    pairs = zip(map(log_softmax, actual), map(log_softmax, expected), strict=True)
    return float(np.mean([np.exp(truth) @ (truth - guess) for guess, truth in pairs]))


def same_top_token(actual: Logits, expected: Logits) -> float:
    return float(np.mean(actual.argmax(axis=1) == expected.argmax(axis=1)))


def perplexity(logits: Logits, tokens: list[int]) -> float:
    pairs = zip(logits[:-1], tokens[1:], strict=True)
    return float(np.exp(-np.mean([log_softmax(row)[token] for row, token in pairs])))
