"""The shapes of the models that can be generated."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

# One letter per layer. Nemotron layers hold a single block; all others hold a mixer and an FFN.
FULL, SLIDING, DELTA_NET, SHORT_CONV, MAMBA, FFN_ONLY = "ASDCMF"
SSM_TAPS = 4
SHORT_CONV_TAPS = 3
INDEX_SIZE, INDEX_BLOCK = 128, 4
NGRAM_LAYER, NGRAM_TOKENS, NGRAM_HEADS, NGRAM_TAPS = 1, 3, 16, 4
INKLING_TAPS, PROFILES = 4, 16


@dataclass(frozen=True)
class Model:
    """Hyperparameters of one preset. Zero means that the feature is absent."""

    arch: str
    layers: str
    dim: int = 256
    vocab: int = 1024
    context: int = 4096
    tied: bool = False
    eps: float = 1e-6
    heads: int = 4
    kv_heads: int = 2
    head_dim: int = 64
    rope_base: float = 1e6
    window: int = 0
    ff: int = 0
    experts: int = 0
    experts_used: int = 0
    expert_ff: int = 0
    shared_ff: int = 0
    skew: float = 0  # the share of choices that go to the busiest quarter of the experts
    dense_lead: int = 0  # leading layers with a dense FFN in place of experts
    ssm_heads: int = 0  # value heads (delta net) or Mamba heads
    ssm_groups: int = 0  # key heads (delta net) or B/C groups
    ssm_head_dim: int = 0
    ssm_state: int = 0
    mtp: bool = False  # one next-token-prediction block after the last layer
    fused: bool = False  # Qwen3.5: DeltaNet's four input matrices are stored as two
    rope_stretch: float = 0  # Gemma 3: what the full-attention layers divide positions by
    yarn_window: int = 0  # the original window, which YaRN stretches to `context`
    shared_kv_ff: int = 0  # Gemma 4: the FFN width of the layers that reuse a KV cache
    full_head_dim: int = 0  # Gemma 4: head size of the full-attention layers
    full_kv_heads: int = 0  # Gemma 4: their KV heads; when set, K also serves as V
    first_shared_kv: int = 0  # Gemma 4: layers from this one on reuse an earlier KV cache
    layer_embed: int = 0  # Gemma 4: width of the per-layer embeddings
    streams: int = 0  # Flash-Next: residual streams
    stream_rank: int = 0  # Flash-Next: the rank of the gates that mix them
    index_heads: int = 0  # Flash-Next: the indexer's query heads
    index_tokens: int = 0  # Flash-Next: how many tokens it chooses
    ngram_rows: int = 0  # Flash-Next: the least rows of the n-gram table for each head
    depth_block: int = 0  # Inkling: the layers that share a residual. All but the outer blocks loop
    passes: int = 0  # Inkling: how often those run
    message_rank: int = 0  # Inkling: the rank of the gates between passes
    biased_tokens: int = 0  # Inkling: how far back full attention has a bias
    padded_vocab: int = 0  # Inkling: the rows that the embedding and the head have beyond `vocab`

    @property
    def is_gemma(self) -> bool:
        return self.arch.startswith("gemma")

    @property
    def is_qwen35(self) -> bool:
        """Qwen3-Next and Flash-Next have the same layers."""
        return self.arch.startswith("qwen35") or self.arch in ("qwen3next", "qwen4exp")

    @property
    def is_lfm(self) -> bool:
        return self.arch.startswith("lfm2")

    @property
    def is_nemotron(self) -> bool:
        return self.arch.startswith("nemotron_h")

    @property
    def blocks(self) -> str:
        """Layer kinds as stored in the file, the MTP block included."""
        return self.layers + FULL * self.mtp

    @property
    def ssm_inner(self) -> int:
        return self.ssm_heads * self.ssm_head_dim

    @property
    def ssm_conv_channels(self) -> int:
        return self.ssm_inner + 2 * self.ssm_groups * self.ssm_state

    @property
    def branch_gain(self) -> float:
        """Size of a residual branch: small enough that routers still see which token it is."""
        return 1 / math.sqrt(len(self.layers))

    @property
    def ngram_head_rows(self) -> list[int]:
        """The first primes from `ngram_rows` on."""
        numbers = itertools.count(self.ngram_rows)
        primes = (n for n in numbers if all(n % it for it in range(2, math.isqrt(n) + 1)))
        return list(itertools.islice(primes, NGRAM_HEADS))

    @property
    def loop(self) -> range:
        blocks = math.ceil(len(self.layers) / self.depth_block)
        return range(self.depth_block, (blocks - 1) * self.depth_block)

    def ff_of(self, index: int) -> int:
        return self.shared_kv_ff if self.shared_kv_ff and index >= self.first_shared_kv else self.ff

    def head_dim_of(self, kind: str) -> int:
        return self.full_head_dim if kind == FULL and self.full_head_dim else self.head_dim

    def kv_heads_of(self, kind: str) -> int:
        if kind not in (FULL, SLIDING):
            return 0
        return self.full_kv_heads if kind == FULL and self.full_kv_heads else self.kv_heads


Fields = dict[str, Any]
TINY_MOE: Fields = dict(experts=6, experts_used=2, expert_ff=256)
TINY_QWEN35: Fields = dict(
    head_dim=256, rope_base=1e7, ssm_heads=4, ssm_groups=2, ssm_head_dim=128, ssm_state=128,
    mtp=True,
)
TINY_GEMMA: Fields = dict(tied=True, window=16, ff=512)
TINY_NEMOTRON: Fields = dict(eps=1e-5, ssm_heads=8, ssm_groups=2, ssm_head_dim=64, ssm_state=128)
QWEN3: Fields = dict(vocab=151936, context=40960, heads=32, head_dim=128)
QWEN35: Fields = dict(
    vocab=248320, context=262144, head_dim=256, rope_base=1e7, ssm_groups=16, ssm_head_dim=128,
    ssm_state=128,
)
GEMMA4: Fields = dict(vocab=262144, tied=True, head_dim=256, full_head_dim=512)
LFM2: Fields = dict(
    dim=2048, vocab=65536, context=128000, tied=True, eps=1e-5, heads=32, kv_heads=8,
)
QWEN3_NEXT: Fields = QWEN35 | dict(vocab=151936, rope_base=5e6)
GPT_OSS: Fields = dict(
    dim=2880, vocab=201088, context=131072, eps=1e-5, heads=64, kv_heads=8, rope_base=1.5e5,
    window=128, yarn_window=4096, experts_used=4, expert_ff=2880,
)

PRESETS: dict[str, Model] = {
    "tiny-llama": Model("llama", "AAA", ff=512, eps=1e-5, rope_base=5e5),
    "tiny-qwen2": Model("qwen2", "AAA", ff=512),
    "tiny-qwen3": Model("qwen3", "AAA", ff=512, head_dim=128, tied=True),
    "tiny-qwen3moe": Model("qwen3moe", "AAA", head_dim=128, **TINY_MOE),
    "tiny-qwen35": Model("qwen35", "DDDAD", ff=512, tied=True, **TINY_QWEN35),
    "tiny-qwen35moe": Model("qwen35moe", "DDDAD", shared_ff=256, **TINY_MOE, **TINY_QWEN35),
    "tiny-gemma3": Model("gemma3", "SSSSSAS", head_dim=128, **TINY_GEMMA),
    "tiny-gemma4": Model(
        "gemma4", "SSASSA", full_head_dim=128, first_shared_kv=3, layer_embed=256, **TINY_GEMMA,
    ),
    "tiny-gemma4-moe": Model(
        "gemma4", "SASA", full_head_dim=128, full_kv_heads=1, **TINY_MOE, **TINY_GEMMA,
    ),
    "tiny-lfm2": Model("lfm2", "CCAC", ff=512, eps=1e-5, tied=True),
    "tiny-lfm2moe": Model("lfm2moe", "CCAC", ff=512, eps=1e-5, tied=True, dense_lead=1, **TINY_MOE),
    "tiny-nemotron_h": Model("nemotron_h", "MFMAFM", ff=512, **TINY_NEMOTRON),
    "tiny-nemotron_h_moe": Model(
        "nemotron_h_moe", "MFMAFM", shared_ff=512, **TINY_MOE, **TINY_NEMOTRON,
    ),
    "tiny-qwen3next": Model("qwen3next", "DDDA", shared_ff=256, **TINY_MOE, **TINY_QWEN35),
    # It drops blocks from position 67 on. With this many heads, few blocks tie at a score of zero.
    "tiny-qwen4exp": Model(
        "qwen4exp", "DDDA", shared_ff=256, streams=4, stream_rank=32, index_heads=8,
        index_tokens=64, ngram_rows=200, **TINY_MOE, **TINY_QWEN35 | dict(mtp=False),
    ),
    # As in the true shape, no type with blocks of 256 fits its rows.
    "tiny-gpt-oss": Model(
        "gpt-oss", "SASA", dim=160, rope_base=1e3, window=16, yarn_window=256, experts=6,
        experts_used=2, expert_ff=160,
    ),
    "tiny-mistral3": Model("mistral3", "AAA", ff=512, rope_base=1e3, yarn_window=32),
    "tiny-inkling": Model(
        "inkling2_loop", "SASASAS", window=16, experts=4, experts_used=2, expert_ff=256,
        depth_block=2, passes=2, message_rank=32, biased_tokens=48, padded_vocab=32,
    ),
    "llama-3.1-8b": Model(
        "llama", "A" * 32, dim=4096, vocab=128256, context=131072, eps=1e-5, heads=32, kv_heads=8,
        head_dim=128, rope_base=5e5, ff=14336,
    ),
    "smolvlm-256m": Model(
        "llama", "A" * 30, dim=576, vocab=49280, context=8192, eps=1e-5, heads=9, kv_heads=3,
        rope_base=1e5, ff=1536,
    ),
    "qwen3-4b": Model("qwen3", "A" * 36, dim=2560, tied=True, kv_heads=8, ff=9728, **QWEN3),
    "qwen3-30b-a3b": Model(
        "qwen3moe", "A" * 48, dim=2048, kv_heads=4, experts=128, experts_used=8, expert_ff=768,
        **QWEN3,
    ),
    "qwen3.5-4b": Model(
        "qwen35", "DDDA" * 8, dim=2560, tied=True, heads=16, kv_heads=4, ff=9216, ssm_heads=32,
        **QWEN35,
    ),
    "qwen3.5-9b": Model(
        "qwen35", "DDDA" * 8, dim=4096, heads=16, kv_heads=4, ff=12288, ssm_heads=32, **QWEN35,
    ),
    "qwen3.6-27b": Model(
        "qwen35", "DDDA" * 16, dim=5120, heads=24, kv_heads=4, ff=17408, ssm_heads=48, **QWEN35,
    ),
    "qwen3.6-35b-a3b": Model(
        "qwen35moe", "DDDA" * 10, dim=2048, heads=16, kv_heads=2, ssm_heads=32, experts=256,
        experts_used=8, expert_ff=512, shared_ff=512, **QWEN35,
    ),
    "gemma-4-e4b": Model(
        "gemma4", "SSSSSA" * 7, dim=2560, context=131072, heads=8, kv_heads=2, window=512,
        ff=10240, first_shared_kv=24, layer_embed=256, **GEMMA4,
    ),
    "gemma-4-26b-a4b": Model(
        "gemma4", "SSSSSA" * 5, dim=2816, context=262144, heads=16, kv_heads=8, full_kv_heads=2,
        window=1024, ff=2112, experts=128, experts_used=8, expert_ff=704, **GEMMA4,
    ),
    "lfm2.5-1.2b": Model("lfm2", "CCACCACCACACACAC", ff=8192, **LFM2),
    "lfm2-8b-a1b": Model(
        "lfm2moe", "CCACCCACCCACCCACCCACCACC", ff=7168, dense_lead=2, experts=32, experts_used=4,
        expert_ff=1792, **LFM2,
    ),
    "nemotron-3-nano-30b-a3b": Model(
        "nemotron_h_moe", "MFMFMAF" * 5 + "MFMFMFMAF" + "MF" * 4, dim=2688, vocab=131072,
        context=1048576, eps=1e-5, heads=32, kv_heads=2, head_dim=128, experts=128, experts_used=6,
        expert_ff=1856, shared_ff=3712, ssm_heads=64, ssm_groups=8, ssm_head_dim=64, ssm_state=128,
    ),
    "nemotron-3-nano-4b": Model(
        "nemotron_h", "MFMFMAF" * 4 + "MMF" * 4 + "MF", dim=3136, vocab=131072, context=262144,
        eps=1e-5, heads=40, kv_heads=8, head_dim=128, ff=12544, ssm_heads=96, ssm_groups=8,
        ssm_head_dim=80, ssm_state=128,
    ),
    "qwen2.5-7b": Model(
        "qwen2", "A" * 28, dim=3584, vocab=152064, context=32768, heads=28, kv_heads=4,
        head_dim=128, ff=18944,
    ),
    "gemma-3-4b": Model(
        "gemma3", "SSSSSA" * 5 + "SSSS", dim=2560, vocab=262144, context=131072, tied=True, heads=8,
        kv_heads=4, head_dim=256, window=1024, ff=10240, rope_stretch=8.0,
    ),
    "qwen3-coder-next": Model(
        "qwen3next", "DDDA" * 12, dim=2048, heads=16, kv_heads=2, ssm_heads=32, experts=512,
        experts_used=10, expert_ff=512, shared_ff=512, **QWEN3_NEXT,
    ),
    "qwen3.8-flash-next": Model(
        "qwen4exp", "DDDA" * 12, dim=2560, heads=24, kv_heads=2, ssm_heads=48, experts=512,
        experts_used=10, expert_ff=640, shared_ff=640, streams=4, stream_rank=320, index_heads=4,
        index_tokens=2048, ngram_rows=20_000_000, **QWEN35,
    ),
    "inkling-2-mini": Model(
        "inkling2_loop", "SSSSSA" * 4, dim=2304, vocab=200058, context=1048576, heads=24,
        kv_heads=8, head_dim=128, window=1024, experts=128, experts_used=8, expert_ff=1152,
        depth_block=6, passes=3, message_rank=64, biased_tokens=1024, padded_vocab=966,
    ),
    "gpt-oss-20b": Model("gpt-oss", "SA" * 12, experts=32, **GPT_OSS),
    "gpt-oss-120b": Model("gpt-oss", "SA" * 18, experts=128, **GPT_OSS),
    "devstral-small-2": Model(
        "mistral3", "A" * 40, dim=5120, vocab=131072, context=393216, eps=1e-5, heads=32,
        kv_heads=8, head_dim=128, rope_base=1e8, yarn_window=8192, ff=32768,
    ),
}
# What only some sizes or conversions of a family have.
VARIANTS: dict[str, Model] = {
    "tiny-gemma3-scaled": replace(PRESETS["tiny-gemma3"], rope_base=1e3, rope_stretch=8.0),
    "tiny-gemma4-doubled": replace(PRESETS["tiny-gemma4"], shared_kv_ff=1024),
    "tiny-qwen35-fused": replace(PRESETS["tiny-qwen35"], fused=True),
    "tiny-qwen3next-fused": replace(PRESETS["tiny-qwen3next"], fused=True, mtp=False),
    "tiny-qwen4exp-fused": replace(PRESETS["tiny-qwen4exp"], fused=True),
    "tiny-nemotron_h_moe-mtp": replace(PRESETS["tiny-nemotron_h_moe"], mtp=True),
}
PRESETS |= VARIANTS
