"""Write a random-weight drafter, which llama.cpp loads beside a preset of write_gguf.py.

Needs numpy and gguf.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import gguf

from tools.synth import layers
from tools.synth.gguf_file import add_keys, append_tensors, write_header
from tools.synth.layers import Tensor, bias, matrix, norm
from tools.synth.metadata import Metadata, hyperparameters
from tools.synth.presets import PRESETS, SLIDING, Model
from tools.synth.recipes import QUANTS
from tools.synth.vocabulary import synthetic_tokenizer

MASK_TOKEN = 1000
# Not those of the model's tensors of the same names.
SEED = 1


@dataclass(frozen=True)
class Drafter:
    """Zero means that the feature is absent."""

    target: str
    layers: str
    target_layers: tuple[int, ...] = ()  # DFlash reads their inputs; the assistant has none
    block_size: int = 8
    head_dim: int = 128
    markov_rank: int = 0  # DSpark
    like_nemotrons: bool = False  # causal, with sinks, and with no draft from the first row
    selector_rank: int = 0  # DFlash2
    selector_top_k: int = 15
    conv_taps: int = 3
    conv_group: int = 16

    @property
    def model(self) -> Model:
        target = PRESETS[self.target]
        if not self.target_layers:
            return replace(target, layers=self.layers, dim=64, heads=2, ff=128, layer_embed=0)
        return Model(
            "qwen3", self.layers, dim=target.dim, vocab=target.vocab, head_dim=self.head_dim,
            ff=256, rope_base=1e4, window=16 * (SLIDING in self.layers),
        )


DRAFTERS = {
    "tiny-dflash": Drafter("tiny-qwen35", "SSA", (1, 3, 4), block_size=16),
    "tiny-assistant": Drafter("tiny-gemma4", "SSA"),
    "tiny-dspark": Drafter("tiny-lfm2", "AA", (1, 3), block_size=7, head_dim=64, markov_rank=32),
    "tiny-dspark-causal": Drafter(
        "tiny-nemotron_h", "SS", (2, 6), markov_rank=32, like_nemotrons=True
    ),
    "tiny-dflash2": Drafter("tiny-llama", "SS", (0, 2), selector_rank=32),
}


def in_layer(index: int, tensors: Iterator[Tensor]) -> Iterator[Tensor]:
    return (replace(it, name=f"blk.{index}.{it.name}") for it in tensors)


def dflash_layer(d: Drafter, kind: str, index: int) -> Iterator[Tensor]:
    m = d.model
    yield from layers.block(m, kind, index)
    if d.like_nemotrons:
        yield Tensor("attn_sinks.weight", (m.heads,), 2.0, 1.0)
    for part in ("attn", "ffn") if d.selector_rank else ():
        yield Tensor(f"{part}_conv_base", (m.dim, d.conv_taps, 2), mean=0.3, std=0.4)
        yield matrix(f"{part}_conv_proj", m.dim, 2 * d.conv_taps * m.dim // d.conv_group, gain=0.4)


def dflash_tensors(d: Drafter) -> Iterator[Tensor]:
    m = d.model
    yield matrix("fc", len(d.target_layers) * m.dim, m.dim)
    yield norm("enc.output_norm", m.dim)
    # The head is the model's, and needs a final norm like the model's.
    final_norm = next(it for it in layers.tensors(PRESETS[d.target], range(0)) if "norm" in it.name)
    yield replace(final_norm, name="output_norm.weight")
    if rank := d.markov_rank:
        yield matrix("markov_w1", rank, m.vocab, gain=rank**0.5)
        yield matrix("markov_w2", rank, m.vocab, gain=2.0)
        yield from (matrix("conf_proj", m.dim + rank, 1), bias("conf_proj", 1))
    if rank := d.selector_rank:
        yield matrix("selector_predecessor", rank, m.vocab, gain=rank**0.5)
        yield matrix("selector_successor", rank, m.vocab)
        yield matrix("selector_hidden", m.dim, rank)
    for index, kind in enumerate(m.layers):
        yield from in_layer(index, dflash_layer(d, kind, index))


def dflash_keys(d: Drafter) -> Metadata:
    keys = hyperparameters(d.model)
    keys |= {"block_size": d.block_size, "target_layers": list(d.target_layers)}
    if SLIDING in d.layers:
        keys["attention.sliding_window_pattern"] = [kind == SLIDING for kind in d.layers]
    if PRESETS[d.target].is_qwen35:
        keys["rope.dimension_sections"] = [d.head_dim // 2, 0, 0, 0]
    if d.like_nemotrons:
        keys |= {"attention.causal": True, "sample_from_anchor": False, "embedding_scale": 1.5}
    if d.selector_rank:
        keys |= {"selector_rank": d.selector_rank, "selector_top_k": d.selector_top_k}
        keys |= {"conv_kernel_size": d.conv_taps, "conv_group_size": d.conv_group}
        keys |= {"logit_scale": 0.8, "final_logit_softcapping": 20.0}
    return keys


def assistant_tensors(d: Drafter) -> Iterator[Tensor]:
    m, width = d.model, PRESETS[d.target].dim
    yield matrix("nextn.pre_projection", 2 * width, m.dim)
    yield matrix("nextn.post_projection", m.dim, width)
    own = layers.tensors(m, range(0))
    yield from (it for it in own if ".attn_k" not in it.name and ".attn_v" not in it.name)


def assistant_keys(d: Drafter) -> Metadata:
    keys, count = hyperparameters(d.model), len(d.layers)
    del keys["final_logit_softcapping"]
    keys |= {"embedding_length_out": PRESETS[d.target].dim, "nextn_predict_layers": count}
    return keys | {"attention.shared_kv_layers": count}


def write(path: Path, name: str, quant: str) -> None:
    d = DRAFTERS[name]
    if d.target_layers:
        architecture, keys, specs = "dflash", dflash_keys(d), list(dflash_tensors(d))
    else:
        architecture = "gemma4-assistant"
        keys, specs = assistant_keys(d), list(assistant_tensors(d))
    base = gguf.GGMLQuantizationType[quant.upper()]
    kinds = [base if it.quantised else gguf.GGMLQuantizationType.F32 for it in specs]
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_name(f"{name} (random weights)")
    writer.add_file_type(QUANTS[quant][1])
    add_keys(writer, {f"{architecture}.{key}": value for key, value in keys.items()})
    add_keys(writer, synthetic_tokenizer(d.model.vocab).keys)
    writer.add_mask_token_id(MASK_TOKEN)
    write_header(writer, specs, kinds)
    append_tensors(path, specs, kinds, SEED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=DRAFTERS)
    parser.add_argument("out", type=Path, metavar="OUT.gguf")
    parser.add_argument("--quant", choices=["f32", "q8_0"], default="q8_0")
    args = parser.parse_args()
    write(args.out, args.preset, args.quant)


if __name__ == "__main__":
    main()
