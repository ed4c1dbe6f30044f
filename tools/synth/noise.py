"""Random bytes that decode to values of a given spread."""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Iterator
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from tools.synth.layers import RARE_TOKEN_GAIN, Tensor

CHUNK_WEIGHTS = 1 << 21
# Root mean square of a block of random bytes whose f16 scale is 1.
UNIT_RMS = {
    Type.Q4_0: 4.64, Type.Q5_0: 9.25, Type.Q8_0: 73.9, Type.Q3_K: 43.0, Type.Q4_K: 169.0,
    Type.Q5_K: 338.0, Type.Q6_K: 1366.0, Type.IQ3_S: 141.0, Type.IQ4_NL: 67.5, Type.IQ4_XS: 1248.0,
    Type.NVFP4: 2.93, Type.Q2_K: 13.9, Type.IQ3_XXS: 142.0, Type.IQ2_S: 56.4, Type.IQ2_XS: 55.8,
    Type.IQ2_XXS: 53.3, Type.IQ1_M: 7.21, Type.IQ1_S: 7.21, Type.MXFP4: 2.93,
}
SCALE_JITTER = np.linspace(0.75, 1.25, 256)


def random_blocks(rng: np.random.Generator, kind: Type, weights: int, std: float) -> NDArray[Any]:
    """Valid blocks of type `kind` whose weights have mean zero and deviation `std`."""
    block_weights, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    size = weights // block_weights * block_bytes
    raw = np.asarray(rng.bit_generator.random_raw(-(-size // 8)))
    blocks = raw.view(np.uint8)[:size].reshape(-1, block_bytes)
    if kind == Type.NVFP4:
        # Four scales open the block. A byte's eighths are its binary exponent, and 56 means 1.
        middle = round(56 + 8 * math.log2(std / UNIT_RMS[kind]))
        blocks[:, :4] = max(middle - 4, 1) + blocks[:, :4] % 8
        return blocks
    if kind == Type.MXFP4:
        # The scale is a power of two, and 127 means 1. Of the two around the right one, the larger
        # comes as often as gives the right variance.
        exponent = math.log2(std / UNIT_RMS[kind])
        share = (4 ** (exponent % 1) - 1) / 3
        blocks[:, 0] = 127 + math.floor(exponent) + (blocks[:, 0] < 256 * share)
        return blocks
    halves = blocks.view(np.float16)
    scales = SCALE_JITTER * std / UNIT_RMS[kind]
    pick = blocks[:, 0].astype(np.intp)
    if mean_code := {Type.Q4_K: 7.5, Type.Q5_K: 15.5}.get(kind):
        # A weight is d * scale * q - dmin * min. It is centred when dmin is d times the mean q and
        # each min is near its scale; the two low bits stay random so that mixing the two up shows.
        halves[:, 0] = scales.astype(np.float16)[pick]
        halves[:, 1] = (mean_code * scales).astype(np.float16)[pick]
        words = blocks.view(np.uint32)
        words[:, 2] = words[:, 1] ^ (words[:, 2] & 0x03030303)
        words[:, 3] = ((words[:, 3] & 0x0F0F0F0F) * 0x11) ^ (words[:, 3] & 0x30303030)
        return blocks
    if kind == Type.Q2_K:
        # As above: the mean q is 1.5, and scales and mins have the same mean.
        halves[:, -2:] = np.outer(scales, [1, 1.5]).astype(np.float16)[pick]
        return blocks
    if kind == Type.IQ1_M:
        # Its scale lies in the top nibbles of the last four halves.
        bits = scales.astype(np.float16).view(np.uint16)[pick]
        for nibble in range(4):
            blocks[:, 49 + 2 * nibble] &= 15
            blocks[:, 49 + 2 * nibble] |= (bits >> 4 * nibble << 4).astype(np.uint8)
        return blocks
    if kind == Type.Q8_0:
        signed = blocks.view(np.int8)
        signed += signed == -128  # quantisers never emit -128, and kernels may rely on that
    scales[::2] *= -1  # cancels the half-step offset of the integer grid
    halves[:, -1 if kind in (Type.Q3_K, Type.Q6_K) else 0] = scales.astype(np.float16)[pick]
    return blocks


def contents(t: Tensor, kind: Type, seed: int) -> Iterator[NDArray[Any]]:
    """The tensor's data, a few rows at a time."""
    if t.values:
        yield np.array(t.values, np.float32)
        return
    rng = np.random.Generator(np.random.SFC64([seed, zlib.crc32(t.name.encode())]))
    width, rows = t.shape[0], math.prod(t.shape[1:])
    cuts = {*range(0, rows, max(1, CHUNK_WEIGHTS // width)), rows}
    if t.damped_rows:
        cuts |= {t.damped_rows.start, t.damped_rows.stop}
    for start, stop in itertools.pairwise(sorted(cuts)):
        count = (stop - start) * width
        std = t.std * (RARE_TOKEN_GAIN if start in t.damped_rows else 1.0)
        # MXFP4 is quantised from real numbers, unless the tensor is so large that this is slow.
        if kind in UNIT_RMS and (kind != Type.MXFP4 or rows * width > CHUNK_WEIGHTS):
            yield random_blocks(rng, kind, count, std)
            continue
        data = t.mean + std * rng.standard_normal(count, np.float32)
        if t.row_gains:
            data *= np.repeat(t.row_gains[start:stop], width)
        if t.random_signs:
            data[rng.permutation(count)[: count // 2]] *= -1
        yield gguf.quantize(data, kind)
