"""The shapes of embedding and reranking models, with each tensor's name in GGUF and in a folder."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tools.synth.layers import Tensor, matrix

BERT, NOMIC, QWEN = "bert", "nomic-bert", "qwen3"
RANK = "rank"


@dataclass(frozen=True)
class Encoder:
    arch: str
    pooling: str  # as sentence-transformers names it, or RANK
    layers: int = 2
    dim: int = 64
    heads: int = 2
    ff: int = 128
    vocab: int = 1024
    context: int = 512
    usual_length: int = 0  # a folder's max_seq_length
    normalizes: bool = True  # only a folder can say that it does not
    cased: bool = False
    kv_heads: int = 0  # Qwen's, with the size of a head
    head_dim: int = 0

    @property
    def eps(self) -> float:
        return 1e-6 if self.arch == QWEN else 1e-12

    @property
    def rope_base(self) -> float:
        return 1e6 if self.arch == QWEN else 1e3


TINY_QWEN = Encoder(QWEN, "lasttoken", heads=4, kv_heads=2, head_dim=64)
TINY: dict[str, Encoder] = {
    "tiny-bert": Encoder(BERT, "mean", usual_length=256),
    "tiny-bert-cased": Encoder(BERT, "cls", normalizes=False, cased=True),
    "tiny-cross-encoder": Encoder(BERT, RANK),
    "tiny-nomic-bert": Encoder(NOMIC, "mean", dim=128, context=2048),
    "tiny-qwen3-embedding": TINY_QWEN,
    "tiny-qwen3-reranker": replace(TINY_QWEN, pooling=RANK, context=1024),
}
PRESETS = TINY | {
    "all-minilm-l6": Encoder(BERT, "mean", layers=6, dim=384, heads=12, ff=1536, vocab=30522),
    "nomic-embed-text": Encoder(
        NOMIC, "mean", layers=12, dim=768, heads=12, ff=3072, vocab=30528, context=2048
    ),
    "qwen3-embedding-0.6b": Encoder(
        QWEN, "lasttoken", layers=28, dim=1024, heads=16, kv_heads=8, head_dim=128, ff=3072,
        vocab=151669, context=32768,
    ),
}

# A tensor under GGUF's name, and its name in a folder.
Named = tuple[Tensor, str]


def linear(name: str, stored: str, inputs: int, outputs: int, bias: bool) -> Iterator[Named]:
    yield matrix(name, inputs, outputs), f"{stored}.weight"
    if bias:
        yield Tensor(f"{name}.bias", (outputs,), std=0.2), f"{stored}.bias"


def norm(name: str, stored: str, width: int, bias: bool = True) -> Iterator[Named]:
    yield Tensor(f"{name}.weight", (width,), mean=1.0, std=0.2), f"{stored}.weight"
    if bias:
        yield Tensor(f"{name}.bias", (width,), std=0.2), f"{stored}.bias"


def table(name: str, stored: str, width: int, rows: int, quantised: bool = False) -> Named:
    return Tensor(f"{name}.weight", (width, rows), std=1.0, quantised=quantised), f"{stored}.weight"


def bert(m: Encoder) -> Iterator[Named]:
    root = "bert." if m.pooling == RANK else ""
    yield table("token_embd", f"{root}embeddings.word_embeddings", m.dim, m.vocab, quantised=True)
    yield table("token_types", f"{root}embeddings.token_type_embeddings", m.dim, 2)
    yield table("position_embd", f"{root}embeddings.position_embeddings", m.dim, m.context)
    yield from norm("token_embd_norm", f"{root}embeddings.LayerNorm", m.dim)
    for layer in range(m.layers):
        own, stored = f"blk.{layer}.", f"{root}encoder.layer.{layer}."
        for name, place, inputs, outputs in (
            ("attn_q", "attention.self.query", m.dim, m.dim),
            ("attn_k", "attention.self.key", m.dim, m.dim),
            ("attn_v", "attention.self.value", m.dim, m.dim),
            ("attn_output", "attention.output.dense", m.dim, m.dim),
            ("ffn_up", "intermediate.dense", m.dim, m.ff),
            ("ffn_down", "output.dense", m.ff, m.dim),
        ):
            yield from linear(own + name, stored + place, inputs, outputs, bias=True)
        yield from norm(f"{own}attn_output_norm", f"{stored}attention.output.LayerNorm", m.dim)
        yield from norm(f"{own}layer_output_norm", f"{stored}output.LayerNorm", m.dim)
    if m.pooling == RANK:
        yield from linear("cls", "bert.pooler.dense", m.dim, m.dim, bias=True)
        yield from linear("cls.output", "classifier", m.dim, 1, bias=True)


def nomic(m: Encoder) -> Iterator[Named]:
    yield table("token_embd", "embeddings.word_embeddings", m.dim, m.vocab, quantised=True)
    yield table("token_types", "embeddings.token_type_embeddings", m.dim, 2)
    yield from norm("token_embd_norm", "emb_ln", m.dim)
    for layer in range(m.layers):
        own, stored = f"blk.{layer}.", f"encoder.layers.{layer}."
        for name, place, inputs, outputs in (
            ("attn_qkv", "attn.Wqkv", m.dim, 3 * m.dim),
            ("attn_output", "attn.out_proj", m.dim, m.dim),
            ("ffn_up", "mlp.fc11", m.dim, m.ff),
            ("ffn_gate", "mlp.fc12", m.dim, m.ff),
            ("ffn_down", "mlp.fc2", m.ff, m.dim),
        ):
            yield from linear(own + name, stored + place, inputs, outputs, bias=False)
        yield from norm(f"{own}attn_output_norm", f"{stored}norm1", m.dim)
        yield from norm(f"{own}layer_output_norm", f"{stored}norm2", m.dim)


def qwen(m: Encoder) -> Iterator[Named]:
    root = "model." if m.pooling == RANK else ""
    embedding, stored = table("token_embd", f"{root}embed_tokens", m.dim, m.vocab, quantised=True)
    # It is also the head, whose logits would otherwise be too far apart for a score to tell.
    yield replace(embedding, std=m.dim**-0.5), stored
    yield from norm("output_norm", f"{root}norm", m.dim, bias=False)
    for layer in range(m.layers):
        own, stored = f"blk.{layer}.", f"{root}layers.{layer}."
        for name, place, inputs, outputs in (
            ("attn_q", "self_attn.q_proj", m.dim, m.heads * m.head_dim),
            ("attn_k", "self_attn.k_proj", m.dim, m.kv_heads * m.head_dim),
            ("attn_v", "self_attn.v_proj", m.dim, m.kv_heads * m.head_dim),
            ("attn_output", "self_attn.o_proj", m.heads * m.head_dim, m.dim),
            ("ffn_up", "mlp.up_proj", m.dim, m.ff),
            ("ffn_gate", "mlp.gate_proj", m.dim, m.ff),
            ("ffn_down", "mlp.down_proj", m.ff, m.dim),
        ):
            yield from linear(own + name, stored + place, inputs, outputs, bias=False)
        for name, place, width in (
            ("attn_norm", "input_layernorm", m.dim),
            ("ffn_norm", "post_attention_layernorm", m.dim),
            ("attn_q_norm", "self_attn.q_norm", m.head_dim),
            ("attn_k_norm", "self_attn.k_norm", m.head_dim),
        ):
            yield from norm(own + name, stored + place, width, bias=False)


def tensors(m: Encoder) -> list[Named]:
    return list({BERT: bert, NOMIC: nomic, QWEN: qwen}[m.arch](m))
