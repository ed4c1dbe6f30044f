"""Each layer's tensors, with their shapes and the spread of their values."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tools.synth.presets import (
    DELTA_NET,
    FFN_ONLY,
    FULL,
    INDEX_SIZE,
    INKLING_TAPS,
    MAMBA,
    NGRAM_HEADS,
    NGRAM_LAYER,
    NGRAM_TAPS,
    PROFILES,
    SHORT_CONV,
    SHORT_CONV_TAPS,
    SLIDING,
    SSM_TAPS,
    Model,
)
from tools.synth.skew import router_gains

LOGIT_STD = 2.5
RARE_TOKEN_GAIN = 0.25
INKLING_ROUTE_SCALE = 8.0


@dataclass(frozen=True)
class Tensor:
    """A tensor to generate. `shape` is in GGUF order: the row length comes first."""

    name: str
    shape: tuple[int, ...]
    mean: float = 0.0
    std: float = 0.0
    quantised: bool = False
    random_signs: bool = False
    values: tuple[float, ...] = ()  # fixed contents, in place of random ones
    damped_rows: range = range(0)
    row_gains: tuple[float, ...] = ()  # only where the values are not quantised


def matrix(name: str, *shape: int, gain: float = 1.0) -> Tensor:
    """A projection that turns unit-variance inputs into outputs of size `gain`."""
    return Tensor(f"{name}.weight", shape, std=gain / math.sqrt(shape[0]), quantised=True)


def f32_matrix(name: str, *shape: int) -> Tensor:
    return replace(matrix(name, *shape), quantised=False)


def around(name: str, *shape: int, mean: float = 1.0) -> Tensor:
    return Tensor(name, shape, mean=mean, std=0.1 * abs(mean))


def norm(name: str, *shape: int, gain: float = 1.0) -> Tensor:
    return around(f"{name}.weight", *shape, mean=gain)


def bias(name: str, size: int, std: float = 0.1) -> Tensor:
    return Tensor(f"{name}.bias", (size,), std=std)


def attention(m: Model, kind: str, index: int) -> Iterator[Tensor]:
    head_dim = m.head_dim_of(kind)
    q_width, kv_width = m.heads * head_dim, m.kv_heads_of(kind) * head_dim
    owns_kv = not m.first_shared_kv or index < m.first_shared_kv
    # Qwen3.5 stores an output gate beside each query head.
    yield matrix("attn_q", m.dim, q_width * (2 if m.is_qwen35 else 1))
    if owns_kv:
        yield matrix("attn_k", m.dim, kv_width)
    if owns_kv and not (kind == FULL and m.full_kv_heads):
        yield matrix("attn_v", m.dim, kv_width)
    yield matrix("attn_output", q_width, m.dim, gain=m.branch_gain)
    if m.arch == "gpt-oss":
        yield from (bias("attn_output", m.dim), Tensor("attn_sinks.weight", (m.heads,), 2.0, 1.0))
    if m.arch in ("qwen2", "gpt-oss"):
        yield from (bias("attn_q", q_width), bias("attn_k", kv_width), bias("attn_v", kv_width))
    elif m.arch not in ("llama", "mistral3") and not m.is_nemotron:
        # Gemma 4 does not scale attention scores, so its norm weights have to.
        gain = head_dim**-0.25 if m.arch == "gemma4" else 1.0
        yield norm("attn_q_norm", head_dim, gain=gain)
        if owns_kv:
            yield norm("attn_k_norm", head_dim, gain=gain)
    if m.index_heads:
        yield matrix("indexer.q_proj", m.dim, m.index_heads * INDEX_SIZE)
        yield matrix("indexer.k_proj", m.dim, INDEX_SIZE)
        yield from (norm(f"indexer.{part}_norm", INDEX_SIZE) for part in "qk")


def step_bias(m: Model) -> Tensor:
    """Spreads the heads' memory between a few tokens and a few hundred."""
    return Tensor("ssm_dt.bias", (m.ssm_heads,), mean=-3.5, std=1.0)


def delta_net(m: Model) -> Iterator[Tensor]:
    if m.fused:
        name = "ssm_in" if m.arch == "qwen3next" else "attn_qkv_gate"
        yield matrix(name, m.dim, m.ssm_conv_channels + m.ssm_inner)
    else:
        yield matrix("attn_qkv", m.dim, m.ssm_conv_channels)
        yield matrix("attn_gate", m.dim, m.ssm_inner)
    if m.fused or m.arch == "qwen3next":
        name = "ssm_ba" if m.arch == "qwen3next" else "ssm_beta_alpha"
        yield matrix(name, m.dim, 2 * m.ssm_heads)
    else:
        yield matrix("ssm_alpha", m.dim, m.ssm_heads)
        yield matrix("ssm_beta", m.dim, m.ssm_heads)
    yield f32_matrix("ssm_conv1d", SSM_TAPS, m.ssm_conv_channels)
    yield step_bias(m)
    yield around("ssm_a", m.ssm_heads, mean=-1.0)
    yield norm("ssm_norm", m.ssm_head_dim)
    yield matrix("ssm_out", m.ssm_inner, m.dim, gain=m.branch_gain)


def mamba(m: Model) -> Iterator[Tensor]:
    yield matrix("ssm_in", m.dim, m.ssm_inner + m.ssm_conv_channels + m.ssm_heads)
    yield f32_matrix("ssm_conv1d", SSM_TAPS, m.ssm_conv_channels)
    yield bias("ssm_conv1d", m.ssm_conv_channels)
    yield step_bias(m)
    yield around("ssm_a", 1, m.ssm_heads, mean=-1.0)
    yield around("ssm_d", 1, m.ssm_heads)
    yield norm("ssm_norm", m.ssm_inner // m.ssm_groups, m.ssm_groups)
    yield matrix("ssm_out", m.ssm_inner, m.dim, gain=m.branch_gain)


def short_conv(m: Model) -> Iterator[Tensor]:
    yield matrix("shortconv.in_proj", m.dim, 3 * m.dim)
    yield f32_matrix("shortconv.conv", SHORT_CONV_TAPS, m.dim)
    yield matrix("shortconv.out_proj", m.dim, m.dim, gain=m.branch_gain)


def mlp(m: Model, width: int, suffix: str = "", *stack: int) -> Iterator[Tensor]:
    if m.arch == "gemma4" and stack:
        yield matrix(f"ffn_gate_up{suffix}", m.dim, 2 * width, *stack)
    else:
        if not m.is_nemotron:
            yield matrix(f"ffn_gate{suffix}", m.dim, width, *stack)
        yield matrix(f"ffn_up{suffix}", m.dim, width, *stack)
    # gpt-oss's biases make its hidden values large.
    gain = m.branch_gain / (8 if m.arch == "gpt-oss" else 1)
    yield matrix(f"ffn_down{suffix}", width, m.dim, *stack, gain=gain)


def feed_forward(m: Model, index: int) -> Iterator[Tensor]:
    routed = m.experts > 0 and index >= m.dense_lead
    if not routed or m.arch == "gemma4":
        yield from mlp(m, m.ff_of(index))
    if not routed:
        return
    gains = router_gains(m.experts, m.experts_used, m.skew, index) if m.skew else ()
    yield replace(f32_matrix("ffn_gate_inp", m.dim, m.experts), row_gains=gains)
    yield from mlp(m, m.expert_ff, "_exps", m.experts)
    if m.arch == "gpt-oss":
        yield bias("ffn_gate_inp", m.experts)
        # Some of the first two reach the activation's limits.
        for part, std in (("gate", 3.0), ("up", 3.0), ("down", 0.1)):
            rows = m.dim if part == "down" else m.expert_ff
            yield Tensor(f"ffn_{part}_exps.bias", (rows, m.experts), std=std)
    if m.shared_ff:
        yield from mlp(m, m.shared_ff, "_shexp")
    if m.is_qwen35:
        yield f32_matrix("ffn_gate_inp_shexp", m.dim)
    if m.is_lfm or m.is_nemotron:
        yield bias("exp_probs_b", m.experts, std=0.5 / m.experts)
    if m.arch == "gemma4":
        yield around("ffn_gate_inp.scale", m.dim, mean=math.sqrt(m.dim))
        yield around("ffn_down_exps.scale", m.experts)
        for name in ("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"):
            yield norm(name, m.dim)


def gemma_extras(m: Model) -> Iterator[Tensor]:
    # These norms set a branch's size outright, even where attention has averaged it to a constant.
    yield norm("post_attention_norm", m.dim, gain=m.branch_gain / 2)
    yield norm("post_ffw_norm", m.dim, gain=m.branch_gain)
    if m.arch == "gemma4":
        yield Tensor("layer_output_scale.weight", (1,), mean=0.98, std=0.02)
    if m.layer_embed:
        yield matrix("inp_gate", m.dim, m.layer_embed)
        yield matrix("proj", m.layer_embed, m.dim)
        yield norm("post_norm", m.dim, gain=m.branch_gain)


def stream_mixer(m: Model, name: str, gain: float = 1.0) -> Iterator[Tensor]:
    """Its gates halve the streams, and its first matrices are divided by their number."""
    wide, shares = m.streams * m.dim, m.streams * (name != "output_hc")
    yield norm(f"{name}_norm", wide, gain=2 * gain)
    yield matrix(f"{name}_up", m.stream_rank, wide)
    heights = {"down": m.stream_rank, "inject": shares}
    if m.fused and shares:
        heights = {"down_inject": m.stream_rank + shares}
    for part, height in heights.items():
        if height:
            yield matrix(f"{name}_{part}", wide, height, gain=m.streams / (2 * gain))


def ngram_reader(m: Model) -> Iterator[Tensor]:
    wide = m.streams * m.dim
    yield from (matrix("ple_key", m.dim, wide), matrix("ple_value", m.dim, m.dim))
    yield from (norm(f"ple_norm_{part}", wide) for part in ("key", "query", "conv"))
    yield f32_matrix("ple_conv1d", NGRAM_TAPS, wide)


def block_on_streams(m: Model, kind: str, index: int) -> Iterator[Tensor]:
    if index == NGRAM_LAYER:
        yield from ngram_reader(m)
    yield from stream_mixer(m, "hc_attn")
    yield from attention(m, kind, index) if kind == FULL else delta_net(m)
    yield from stream_mixer(m, "hc_ffn")
    yield from feed_forward(m, index)


def depth_queries(m: Model, name: str, *count: int) -> Tensor:
    return Tensor(f"{name}.weight", (m.dim, *count), std=0.5)


def inkling_attention(m: Model, kind: str) -> Iterator[Tensor]:
    q_width, kv_width = m.heads * m.head_dim, m.kv_heads * m.head_dim
    norms = [f"attn_{part}_inp_norm" for part in "qkv"] if kind == FULL else ["attn_norm"]
    yield from (norm(name, m.dim) for name in norms)
    heights = {"q": q_width, "gate": q_width, "sink_proj": m.heads, "rel": m.heads * PROFILES}
    yield from (matrix(f"attn_{part}", m.dim, height) for part, height in heights.items())
    for part in "kv":
        yield matrix(f"attn_{part}", m.dim, kv_width)
        yield f32_matrix(f"attn_{part}_conv", INKLING_TAPS, kv_width)
        if kind == FULL:
            yield matrix(f"attn_{part}_conv_proj", m.dim, INKLING_TAPS * m.kv_heads, gain=0.5)
    yield norm("attn_q_clip", m.head_dim, m.heads)
    yield norm("attn_rel_clip", PROFILES, m.heads)
    yield f32_matrix("attn_rel_bias", PROFILES, m.biased_tokens if kind == FULL else m.window)
    yield matrix("attn_output", q_width, m.dim)


def inkling_block(m: Model, kind: str, index: int) -> Iterator[Tensor]:
    if index:
        yield depth_queries(m, "attn_res_query", 3 if kind == FULL else 1)
    yield from inkling_attention(m, kind)
    yield from (f32_matrix(f"{part}_post_conv", INKLING_TAPS, m.dim) for part in ("attn", "ffn"))
    yield from (depth_queries(m, "ffn_res_query"), norm("ffn_norm", m.dim))
    yield f32_matrix("ffn_gate_inp", m.dim, m.experts)
    yield bias("exp_probs_b", m.experts, std=0.5 / m.experts)
    yield matrix("ffn_gate_up_exps", m.dim, 2 * m.expert_ff, m.experts)
    # Small, since the convolutions spread an expert that rounding has flipped over many tokens.
    yield matrix("ffn_down_exps", m.expert_ff, m.dim, m.experts, gain=0.05 / INKLING_ROUTE_SCALE)
    if index in m.loop:
        yield depth_queries(m, "loop_msg_query", 4)
        for name in (f"loop_{part}_ctrl" for part in ("q", "k", "v", "ffn")):
            yield f32_matrix(f"{name}_down", 2 * m.dim, m.message_rank)
            for gate in ("gain", "forget"):
                up = matrix(f"{name}_{gate}", m.message_rank, m.dim, gain=0.3)
                yield replace(up, quantised=False)


def block(m: Model, kind: str, index: int) -> Iterator[Tensor]:
    if m.streams or m.passes:
        yield from (block_on_streams if m.streams else inkling_block)(m, kind, index)
        return
    yield norm("attn_norm", m.dim)
    if kind in (FULL, SLIDING):
        yield from attention(m, kind, index)
    elif kind != FFN_ONLY:
        yield from {DELTA_NET: delta_net, MAMBA: mamba, SHORT_CONV: short_conv}[kind](m)
    is_mtp = index == len(m.layers)
    if not m.is_nemotron or is_mtp:
        is_named_apart = m.is_qwen35 or m.arch == "gpt-oss" or is_mtp
        yield norm("post_attention_norm" if is_named_apart else "ffn_norm", m.dim)
    if not m.is_nemotron or is_mtp or kind == FFN_ONLY:
        yield from feed_forward(m, index)
    if m.is_gemma:
        yield from gemma_extras(m)
    if is_mtp:
        yield matrix("nextn.eh_proj", 2 * m.dim, m.dim)
        for name in ("enorm", "hnorm", "shared_head_norm"):
            yield norm(f"nextn.{name}", m.dim)


def rope_divisors(m: Model) -> tuple[float, ...]:
    """What each rotary frequency is divided by; empty for plain RoPE."""
    if m.arch == "gemma4":
        pairs = m.full_head_dim // 2
        return tuple(1.0 if pair < pairs // 4 else 1e30 for pair in range(pairs))
    if m.arch == "llama":
        # Llama 3.1 slows by 8 the pairs that turn less than once in 8192 positions, leaves those
        # that turn more than four times, and blends in between.
        turns = 8192 / math.tau * m.rope_base ** (-np.arange(0, m.head_dim, 2) / m.head_dim)
        return tuple(1 / np.interp(turns, (1, 4), (1 / 8, 1)))
    return ()


def tensors(m: Model, rare: range) -> Iterator[Tensor]:
    # Gemma multiplies embeddings by sqrt(dim); either way the residual stream starts at size 1.
    embed_gain = 1.0 if m.is_gemma else math.sqrt(m.dim)
    vocab = m.vocab + m.padded_vocab
    embedding = matrix("token_embd", m.dim, vocab, gain=embed_gain)
    if not m.tied:
        yield embedding
    yield replace(embedding if m.tied else matrix("output", m.dim, vocab), damped_rows=rare)
    # With a tied head, an all-positive final norm would make every token predict itself.
    final_gain = LOGIT_STD / (embed_gain if m.tied else 1.0)
    final_norm = norm("token_embd_norm" if m.is_lfm else "output_norm", m.dim, gain=final_gain)
    if m.streams:
        yield from stream_mixer(m, "output_hc", final_gain)
        width, rows = m.dim // NGRAM_HEADS, sum(m.ngram_head_rows)
        table = matrix("per_layer_token_embd", width, rows, gain=math.sqrt(width))
        yield replace(table, quantised=width % 32 == 0)
    else:
        yield replace(final_norm, random_signs=m.tied)
    if m.passes:
        yield from (norm("token_embd_norm", m.dim), depth_queries(m, "output_res_query"))
    if divisors := rope_divisors(m):
        yield Tensor("rope_freqs.weight", (len(divisors),), values=divisors)
    if m.layer_embed:
        width = m.layer_embed * len(m.layers)
        yield matrix("per_layer_token_embd", width, m.vocab, gain=math.sqrt(len(m.layers)))
        yield matrix("per_layer_model_proj", m.dim, width)
        yield norm("per_layer_proj_norm", m.layer_embed)
    for index, kind in enumerate(m.blocks):
        yield from (replace(t, name=f"blk.{index}.{t.name}") for t in block(m, kind, index))
