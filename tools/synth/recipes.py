"""The type that llama.cpp's quantiser would give each tensor."""

from __future__ import annotations

import itertools

import gguf
from gguf import GGMLQuantizationType as Type

from tools.synth.layers import Tensor
from tools.synth.presets import Model

# Each gives its type to every matrix that it fits. llama-quantize would mix others in.
SMALL_TYPES = (
    Type.Q2_K, Type.IQ3_S, Type.IQ3_XXS, Type.IQ2_S, Type.IQ2_XS, Type.IQ2_XXS, Type.IQ1_M,
    Type.IQ1_S,
)
QUANTS = {
    "q4_k_m": (Type.Q4_K, gguf.LlamaFileType.MOSTLY_Q4_K_M),
    "q4_0": (Type.Q4_0, gguf.LlamaFileType.MOSTLY_Q4_0),
    "q8_0": (Type.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
    "iq4_xs": (Type.IQ4_XS, gguf.LlamaFileType.MOSTLY_IQ4_XS),
    "mxfp4": (Type.MXFP4, gguf.LlamaFileType.MOSTLY_MXFP4_MOE),
    "f32": (Type.F32, gguf.LlamaFileType.ALL_F32),
    "mixed": (None, gguf.LlamaFileType.GUESSED),
    **{it.name.lower(): (it, gguf.LlamaFileType[f"MOSTLY_{it.name}"]) for it in SMALL_TYPES},
}
SHORT_ROW_FALLBACK = {
    Type.Q4_K: Type.Q5_0,
    Type.Q6_K: Type.Q8_0,
    **dict.fromkeys((Type.IQ4_XS, *SMALL_TYPES), Type.IQ4_NL),
}
# `mixed` gives these to the matrices in turn.
OTHER_TYPES = (
    Type.IQ4_XS, Type.Q4_1, Type.Q5_1, Type.Q3_K, Type.NVFP4, Type.IQ4_NL, Type.IQ3_S, Type.MXFP4,
    Type.Q5_K, Type.F16, Type.BF16,
)


def promoted(position: int, count: int) -> bool:
    """Whether Q4_K_M spends six bits here: the outer eighths, and every third in between."""
    first, last = count // 8, 7 * count // 8
    return position not in range(first, last) or position in range(first + 2, last, 3)


def choose_types(m: Model, specs: list[Tensor], base: Type | None) -> list[Type]:
    """The type that llama-quantize, given no importance matrix, picks for each tensor."""
    if base is None:
        others = itertools.cycle(OTHER_TYPES)
        return [next(others) if t.quantised else Type.F32 for t in specs]
    names = [t.name for t in specs]
    values = [name for name in names if name.endswith(("attn_v.weight", "attn_qkv.weight"))]
    six_bit: set[str] = set()
    if base in (Type.Q4_K, Type.Q4_0, Type.IQ4_XS):
        embeddings = {name for name in names if name.endswith("token_embd.weight")}
        six_bit |= embeddings if m.tied else {"output.weight"}
    if base == Type.Q4_K:
        six_bit |= {name for at, name in enumerate(values) if promoted(at, len(values))}
        downs = (name for name in names if ".ffn_down" in name)
        six_bit |= {name for name in downs if promoted(int(name.split(".")[1]), len(m.blocks))}

    def choose(t: Tensor) -> Type:
        if not t.quantised or base == Type.F32:
            return Type.F32
        if t.name == "per_layer_model_proj.weight":
            return Type.BF16  # never quantised: it keeps the checkpoint's type
        if base == Type.MXFP4:
            return base if "_exps" in t.name else Type.Q8_0
        wanted = Type.Q6_K if t.name in six_bit else base
        fits = t.shape[0] % gguf.GGML_QUANT_SIZES[wanted][0] == 0
        return wanted if fits else SHORT_ROW_FALLBACK[wanted]

    return [choose(t) for t in specs]
