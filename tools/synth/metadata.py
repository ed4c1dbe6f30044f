"""A model's hyperparameters, under GGUF's keys."""

from __future__ import annotations

import itertools
from typing import Any

import gguf

from tools.synth.layers import INKLING_ROUTE_SCALE
from tools.synth.presets import (
    FFN_ONLY,
    FULL,
    INDEX_BLOCK,
    INDEX_SIZE,
    INKLING_TAPS,
    NGRAM_HEADS,
    NGRAM_LAYER,
    NGRAM_TAPS,
    NGRAM_TOKENS,
    PROFILES,
    SHORT_CONV_TAPS,
    SLIDING,
    SSM_TAPS,
    Model,
)

Scalar = bool | int | float | str
Metadata = dict[str, Scalar | list[Any]]


# Lists that llama.cpp takes only as 64-bit numbers.
WIDE_LISTS = ("ple.layer_multipliers", "ple.head_offsets", "ple.head_vocab_sizes")
# Among the tokens that the stored logits are for, so that some n-grams end there.
NGRAM_END = 523


def flash_next_keys(m: Model) -> Metadata:
    rows = m.ngram_head_rows
    return {
        "hyper_connection.count": m.streams,
        "hyper_connection.low_rank": m.stream_rank,
        "attention.indexer.head_count": m.index_heads,
        "attention.indexer.key_length": INDEX_SIZE,
        "attention.indexer.top_k": m.index_tokens,
        "attention.compress_ratios": [INDEX_BLOCK * (kind == FULL) for kind in m.blocks],
        "embedding_length_per_layer_input": m.dim // NGRAM_HEADS,
        "ple.layers": [NGRAM_LAYER],
        "ple.ngram_size": NGRAM_TOKENS,
        "ple.heads_per_ngram": NGRAM_HEADS // (NGRAM_TOKENS - 1),
        "ple.conv_kernel": NGRAM_TAPS,
        "ple.eos_token_id": NGRAM_END,
        "ple.layer_multipliers": [3**28, 5**19, 7**16],
        "ple.head_offsets": [0, *itertools.accumulate(rows[:-1])],
        "ple.head_vocab_sizes": rows,
    }


def inkling_keys(m: Model) -> Metadata:
    """About half of the heads are clipped, and scores grow from 1/128 of the window on."""
    return {
        "vocab_size": m.vocab + m.padded_vocab,
        "vocab_size_unpadded": m.vocab,
        "rope.dimension_count": 0,
        "attention.sliding_window_pattern": [kind == SLIDING for kind in m.layers],
        "attention.qk_clip": m.head_dim**0.5,
        "attention.relative_length": PROFILES,
        "attention.relative_extent": m.biased_tokens,
        "attention.relative_clip": PROFILES**0.5,
        "attention.log_scale_floor": max(1, m.context // 128),
        "attention.log_scale_alpha": 0.1,
        "attn_res.block_size": m.depth_block,
        "shortconv.l_cache": INKLING_TAPS,
        "activation.situ_beta": 4.0,
        "activation.situ_linear_beta": 25.0,
        "expert_weights_scale": INKLING_ROUTE_SCALE,
        "final_logit_softcapping": 30.0,
        "loop.start": m.loop.start,
        "loop.end": m.loop.stop,
        "loop.count": m.passes,
        "loop.gate_rank": m.message_rank,
    }


def hyperparameters(m: Model) -> Metadata:
    """The `<arch>.*` keys, without their prefix."""
    keys: Metadata = {
        "block_count": len(m.blocks),
        "context_length": m.context,
        "embedding_length": m.dim,
        "attention.head_count": m.heads,
        "attention.head_count_kv": m.kv_heads,
        "attention.key_length": m.head_dim_of(FULL),
        "attention.value_length": m.head_dim_of(FULL),
        "attention.layer_norm_rms_epsilon": m.eps,
        "rope.freq_base": m.rope_base,
    }
    optional = {
        "feed_forward_length": m.ff,
        "expert_count": m.experts,
        "expert_used_count": m.experts_used,
        "expert_feed_forward_length": m.expert_ff,
        "expert_shared_feed_forward_length": m.shared_ff,
        "leading_dense_block_count": m.dense_lead,
        "attention.sliding_window": m.window,
        "nextn_predict_layers": int(m.mtp),
    }
    keys |= {key: value for key, value in optional.items() if value}
    if m.is_lfm or m.is_nemotron or m.full_kv_heads:
        keys["attention.head_count_kv"] = [m.kv_heads_of(kind) for kind in m.blocks]
    if m.ssm_heads:
        keys["ssm.conv_kernel"] = SSM_TAPS
        keys["ssm.state_size"] = m.ssm_state
        keys["ssm.group_count"] = m.ssm_groups
        keys["ssm.time_step_rank"] = m.ssm_heads
        keys["ssm.inner_size"] = m.ssm_inner
    if m.arch == "llama":
        keys["rope.dimension_count"] = m.head_dim
    if m.is_qwen35:
        keys["full_attention_interval"] = 4
        keys["rope.dimension_count"] = 64
    if m.is_qwen35 and m.arch != "qwen3next":
        keys["rope.dimension_sections"] = [11, 11, 10, 0]
    if m.streams:
        keys |= flash_next_keys(m)
    if m.passes:
        keys |= inkling_keys(m)
    if m.is_gemma:
        keys["rope.freq_base_swa"] = 1e4
    if m.rope_stretch:
        keys["rope.scaling.type"] = "linear"
        keys["rope.scaling.factor"] = m.rope_stretch
    if m.yarn_window:
        keys["rope.scaling.type"] = "yarn"
        keys["rope.scaling.factor"] = max(1.0, m.context / m.yarn_window)
        keys["rope.scaling.original_context_length"] = m.yarn_window
        # llama.cpp always does, even for gpt-oss.
        keys["rope.scaling.yarn_truncate"] = True
    if m.arch == "mistral3":
        keys["rope.scaling.yarn_log_multiplier"] = 1.0
        keys["attention.temperature_scale"] = 0.1
    if m.shared_kv_ff:
        keys["feed_forward_length"] = [m.ff_of(index) for index in range(len(m.layers))]
    if m.arch == "gemma4":
        keys["attention.sliding_window_pattern"] = [kind == SLIDING for kind in m.layers]
        keys["attention.shared_kv_layers"] = len(m.layers[m.first_shared_kv or len(m.layers):])
        keys["attention.key_length_swa"] = keys["attention.value_length_swa"] = m.head_dim
        keys["rope.dimension_count"] = m.full_head_dim
        keys["rope.dimension_count_swa"] = m.head_dim
        keys["embedding_length_per_layer_input"] = m.layer_embed
        keys["final_logit_softcapping"] = 30.0
    if m.is_lfm:
        keys["shortconv.l_cache"] = SHORT_CONV_TAPS
    if m.arch == "lfm2moe":
        keys["expert_gating_func"] = int(gguf.ExpertGatingFuncType.SIGMOID)
    if m.is_nemotron:
        keys["attention.layer_norm_epsilon"] = m.eps
        width = m.expert_ff or m.ff
        widths = [width * (kind == FFN_ONLY) for kind in m.layers]
        keys["feed_forward_length"] = widths + [width] * m.mtp
    if m.arch == "nemotron_h_moe":
        keys["expert_shared_count"] = 1
        keys["expert_weights_norm"] = True
        keys["expert_weights_scale"] = 2.5
    return keys
