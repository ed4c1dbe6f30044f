"""Write a random-weight embedding or reranking model.

OUT is a GGUF file if its name ends in .gguf, and else a sentence-transformers folder. In f32,
the two have the same weights. `tiny-*` presets are for tests, and the others have the shapes of
a released model, to measure speed with. Needs numpy and gguf.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from tools.synth import gguf_file, write_safetensors
from tools.synth.encoder_tokenizers import END_OF_TEXT, Json, tokenizer
from tools.synth.layers import Tensor
from tools.synth.noise import contents
from tools.synth.text_encoders import BERT, NOMIC, PRESETS, QWEN, RANK, Encoder, tensors
from tools.synth.vocabulary import TOKENS

TYPES = {"f32": Type.F32, "f16": Type.F16, "q8_0": Type.Q8_0}
POOLING_TYPES = {"mean": 1, "cls": 2, "lasttoken": 3, RANK: 4}
POOLING_FLAGS = {"mean": "mean_tokens", "cls": "cls_token", "lasttoken": "lasttoken"}


def values(tensor: Tensor) -> NDArray[np.float32]:
    return np.concatenate(list(contents(tensor, Type.F32, 0))).reshape(tensor.shape[::-1])


def write_file(path: Path, m: Encoder, kind: Type) -> None:
    keys, _ = tokenizer(m)
    specs = [tensor for tensor, _ in tensors(m)]
    own: Json = {
        "block_count": m.layers,
        "context_length": m.context,
        "embedding_length": m.dim,
        "feed_forward_length": m.ff,
        "attention.head_count": m.heads,
        "pooling_type": POOLING_TYPES[m.pooling],
    }
    if m.arch == QWEN:
        own["attention.head_count_kv"] = m.kv_heads
        own["attention.key_length"] = own["attention.value_length"] = m.head_dim
        own["attention.layer_norm_rms_epsilon"] = m.eps
    else:
        own |= {"attention.layer_norm_epsilon": m.eps, "attention.causal": False}
    if m.arch != BERT:
        own["rope.freq_base"] = m.rope_base
    if (m.arch, m.pooling) == (QWEN, RANK):
        own["classifier.output_labels"] = ["yes", "no"]
        rows = values(specs[0])[[keys[TOKENS].index(word) for word in ("yes", "no")]]
        specs.append(Tensor("cls.output.weight", (m.dim, 2), values=tuple(map(float, rows.flat))))
    keys |= {f"{m.arch}.{key}": value for key, value in own.items()}
    kinds = [kind if tensor.quantised else Type.F32 for tensor in specs]
    writer = gguf.GGUFWriter(path, m.arch)
    gguf_file.add_keys(writer, keys)
    gguf_file.write_header(writer, specs, kinds)
    gguf_file.append_tensors(path, specs, kinds, 0)


def config(m: Encoder) -> Json:
    common = {
        "vocab_size": m.vocab,
        "hidden_size": m.dim,
        "intermediate_size": m.ff,
        "num_hidden_layers": m.layers,
        "num_attention_heads": m.heads,
        "max_position_embeddings": m.context,
    }
    if m.arch == QWEN:
        return common | dict(
            model_type="qwen3", architectures=["Qwen3ForCausalLM"], head_dim=m.head_dim,
            num_key_value_heads=m.kv_heads, rms_norm_eps=m.eps, rope_theta=m.rope_base,
            tie_word_embeddings=True,
        )
    common |= {"type_vocab_size": 2}
    if m.arch == NOMIC:
        return common | dict(
            model_type="nomic_bert", architectures=["NomicBertModel"], n_embd=m.dim, n_inner=m.ff,
            n_layer=m.layers, n_head=m.heads, n_positions=8192, max_trained_positions=m.context,
            activation_function="swiglu", layer_norm_epsilon=m.eps, causal=False, prenorm=False,
            qkv_proj_bias=False, mlp_fc1_bias=False, mlp_fc2_bias=False, rotary_emb_fraction=1.0,
            rotary_emb_base=m.rope_base, rotary_emb_interleaved=False, rotary_emb_scale_base=None,
        )
    head = {"architectures": ["BertForSequenceClassification"], "id2label": {"0": "LABEL_0"}}
    plain = dict(model_type="bert", architectures=["BertModel"], layer_norm_eps=m.eps)
    return common | plain | (head if m.pooling == RANK else {})


def write_folder(folder: Path, m: Encoder) -> None:
    settings: Json = {"tokenizer_class": "BertTokenizer", "do_lower_case": not m.cased}
    settings |= {f"{name}_token": f"[{name.upper()}]" for name in ("unk", "cls", "sep", "pad")}
    if m.arch == QWEN:
        settings = {"tokenizer_class": "Qwen2Tokenizer", "pad_token": END_OF_TEXT}
    files: dict[str, object] = {
        "config.json": config(m),
        "tokenizer.json": tokenizer(m)[1],
        "tokenizer_config.json": settings,
    }
    if m.pooling != RANK:
        modules = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
        files["modules.json"] = [
            dict(idx=at, name=str(at), path=path, type=f"sentence_transformers.models.{kind}")
            for at, (kind, path) in enumerate(modules.items())
            if m.normalizes or kind != "Normalize"
        ]
        flags = {f"pooling_mode_{flag}": it == m.pooling for it, flag in POOLING_FLAGS.items()}
        files["1_Pooling/config.json"] = {"word_embedding_dimension": m.dim, **flags}
    if m.usual_length:
        files["sentence_bert_config.json"] = {"max_seq_length": m.usual_length}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    write_safetensors.write_weights(folder, {name: values(it) for it, name in tensors(m)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=PRESETS)
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--quant", choices=TYPES, default="f32", help="of a GGUF file's matrices")
    args = parser.parse_args()
    if args.out.suffix == ".gguf":
        write_file(args.out, PRESETS[args.preset], TYPES[args.quant])
    else:
        write_folder(args.out, PRESETS[args.preset])


if __name__ == "__main__":
    main()
