"""The image encoder of each preset that can see: its keys, tensors and special tokens."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tools.synth.layers import Tensor, bias, matrix, norm
from tools.synth.metadata import Metadata

IDEFICS3, QWEN3_VL, GEMMA4 = "idefics3", "qwen3vl_merger", "gemma4v"
PATCH = 16
PATCH_LEN = 3 * PATCH * PATCH
TILE_NAMES = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
# What a template writes for an image, and all the special tokens that it needs.
MARKERS: dict[str, tuple[str, list[str]]] = {
    IDEFICS3: ("<image>", ["<image>", "<fake_token_around_image>", "<global-img>", *TILE_NAMES]),
    QWEN3_VL: (
        "<|vision_start|><|image_pad|><|vision_end|>",
        ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>"],
    ),
    GEMMA4: ("<|image|>", ["<|image|>", "<|image>", "<image|>"]),
}


@dataclass(frozen=True)
class Encoder:
    """Zero means that the feature is absent."""

    kind: str
    layers: int
    dim: int
    heads: int
    ff: int
    merge: int  # the side of the square of patches that becomes one token
    positions: int  # along one side of the table
    max_tokens: int = 0
    clamped: bool = False  # Gemma 4: each matrix has bounds, and the result is not standardised


LARGE_QWEN = Encoder(QWEN3_VL, 27, 1152, 16, 4304, merge=2, positions=48)
TINY_QWEN = Encoder(QWEN3_VL, 2, 96, 4, 112, merge=2, positions=8, max_tokens=256)
ENCODERS: dict[str, Encoder] = {
    "tiny-llama": Encoder(IDEFICS3, 2, 64, 2, 128, merge=2, positions=8),
    "tiny-qwen35": TINY_QWEN,
    "tiny-qwen35moe": TINY_QWEN,
    "tiny-gemma4": Encoder(GEMMA4, 2, 64, 2, 128, 3, positions=256, max_tokens=70, clamped=True),
    "tiny-gemma4-moe": Encoder(GEMMA4, 2, 96, 4, 112, merge=3, positions=256, max_tokens=70),
    "smolvlm-256m": Encoder(IDEFICS3, 12, 768, 12, 3072, merge=4, positions=32),
    "qwen3.5-4b": Encoder(QWEN3_VL, 24, 1024, 16, 4096, merge=2, positions=48),
    "qwen3.5-9b": LARGE_QWEN,
    "qwen3.6-27b": LARGE_QWEN,
    "qwen3.6-35b-a3b": LARGE_QWEN,
    "gemma-4-e4b": Encoder(GEMMA4, 16, 768, 12, 3072, merge=3, positions=10240, clamped=True),
    "gemma-4-26b-a4b": Encoder(GEMMA4, 27, 1152, 16, 4304, merge=3, positions=10240),
}


def encoder_keys(e: Encoder, output: int) -> Metadata:
    """For a language model whose embeddings are `output` wide."""
    is_gemma = e.kind == GEMMA4
    vision: Metadata = {
        "projection_dim": output,
        "image_size": 224 if is_gemma else e.positions * PATCH,
        "patch_size": PATCH,
        "embedding_length": e.dim,
        "feed_forward_length": e.ff,
        "block_count": e.layers,
        "attention.head_count": e.heads,
        "attention.layer_norm_epsilon": 1e-6,
        "image_mean": [0.0 if is_gemma else 0.5] * 3,
        "image_std": [1.0 if is_gemma else 0.5] * 3,
        "spatial_merge_size" if e.kind == QWEN3_VL else "projector.scale_factor": e.merge,
    }
    if e.kind == IDEFICS3:
        vision["preproc_image_size"] = 4 * e.positions * PATCH
    if e.max_tokens:
        vision["image_max_pixels"] = e.max_tokens * (e.merge * PATCH) ** 2
    whole: Metadata = {"has_vision_encoder": True, "projector_type": e.kind, "use_gelu": True}
    whole |= {f"vision.{key}": value for key, value in vision.items()}
    return {f"clip.{key}": value for key, value in whole.items()}


def biased(name: str, inputs: int, outputs: int) -> list[Tensor]:
    return [matrix(name, inputs, outputs), bias(name, outputs)]


def layer_norm(name: str, dim: int) -> list[Tensor]:
    return [norm(name, dim), bias(name, dim)]


def transformer_layer(e: Encoder, block: str) -> Iterator[Tensor]:
    if e.kind == QWEN3_VL:
        yield from biased(f"{block}.attn_qkv", e.dim, 3 * e.dim)
    else:
        for part in "qkv":
            yield from biased(f"{block}.attn_{part}", e.dim, e.dim)
    yield from biased(f"{block}.attn_out", e.dim, e.dim)
    yield from biased(f"{block}.ffn_up", e.dim, e.ff) + biased(f"{block}.ffn_down", e.ff, e.dim)
    yield from layer_norm(f"{block}.ln1", e.dim) + layer_norm(f"{block}.ln2", e.dim)


def gemma_layer(e: Encoder, block: str) -> Iterator[Tensor]:
    shapes = {f"attn_{part}": (e.dim, e.dim) for part in ("q", "k", "v", "out")}
    shapes |= {"ffn_gate": (e.dim, e.ff), "ffn_up": (e.dim, e.ff), "ffn_down": (e.ff, e.dim)}
    for name, shape in shapes.items():
        yield matrix(f"{block}.{name}", *shape)
        for side in ("input", "output") * e.clamped:
            yield Tensor(f"{block}.{name}.{side}_min", (1,), values=(-3.0,))
            yield Tensor(f"{block}.{name}.{side}_max", (1,), values=(3.0,))
    for name in ("ln1", "ln2", "attn_post_norm", "ffn_post_norm"):
        yield norm(f"{block}.{name}", e.dim)
    # Scores are not scaled, so the norms keep them small.
    head_dim = e.dim // e.heads
    for part in "qk":
        yield norm(f"{block}.attn_{part}_norm", head_dim, gain=head_dim**-0.25)


def encoder_tensors(e: Encoder, output: int) -> Iterator[Tensor]:
    kernel, merged = (PATCH, PATCH, 3, e.dim), e.dim * e.merge**2
    yield Tensor("v.patch_embd.weight", kernel, std=1 / math.sqrt(PATCH_LEN))
    for index in range(e.layers):
        yield from (gemma_layer if e.kind == GEMMA4 else transformer_layer)(e, f"v.blk.{index}")
    if e.kind == GEMMA4:
        yield Tensor("v.position_embd.weight", (e.dim, e.positions, 2), std=0.3)
        yield matrix("mm.input_projection", e.dim, output)
        if not e.clamped:
            yield Tensor("v.std_bias", (e.dim,), std=1.0)
            yield Tensor("v.std_scale", (e.dim,), mean=0.1, std=0.01)
        return
    yield Tensor("v.position_embd.weight", (e.dim, e.positions**2), std=0.3)
    yield from [bias("v.patch_embd", e.dim), *layer_norm("v.post_ln", e.dim)]
    if e.kind == IDEFICS3:
        yield matrix("mm.model.fc", merged, output)
    else:
        yield Tensor("v.patch_embd.weight.1", kernel, std=1 / math.sqrt(PATCH_LEN))
        yield from biased("mm.0", merged, merged) + biased("mm.2", merged, output)
