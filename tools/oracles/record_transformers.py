"""Record how transformers saves a tiny checkpoint of each family, and the logits that it gives.

The tests rebuild each folder with write_safetensors.py and hold hone to those logits. With
--llama-cpp, each folder also goes through that source tree's converter into --out, where the
test `converted_folders` finds it. Needs torch and transformers.
"""

from __future__ import annotations

import argparse
import importlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open

from tools.oracles.fixture import FIXTURES, TOKENS, VOCABULARY, store
from tools.synth import write_safetensors

Fields = dict[str, Any]
FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
BASE: Fields = dict(
    vocab_size=VOCABULARY,
    hidden_size=128,
    intermediate_size=96,
    num_attention_heads=4,
    num_key_value_heads=2,
    max_position_embeddings=4096,
    pad_token_id=0,
    bos_token_id=1,
    eos_token_id=2,
)
TWO_LAYERS: Fields = dict(num_hidden_layers=2, head_dim=64)
EXPERTS: Fields = dict(num_experts=3, num_experts_per_tok=2, moe_intermediate_size=32)
LLAMA3_ROPE: Fields = dict(
    rope_type="llama3",
    rope_theta=1e3,
    factor=8.0,
    low_freq_factor=1.0,
    high_freq_factor=4.0,
    original_max_position_embeddings=256,
)
QWEN35: Fields = dict(
    num_hidden_layers=4,
    head_dim=256,
    linear_num_key_heads=2,
    linear_num_value_heads=6,
    linear_key_head_dim=64,
    linear_value_head_dim=64,
    rope_parameters=dict(rope_type="default", rope_theta=1e3, mrope_section=[11, 11, 10]),
)
QWEN_VISION: Fields = dict(depth=0, hidden_size=8, num_heads=1, out_hidden_size=8, patch_size=2)
VISION: Fields = dict(
    num_hidden_layers=0, hidden_size=8, intermediate_size=8, num_attention_heads=1, patch_size=2
)
GEMMA3_ROPE: Fields = {
    FULL: dict(rope_type="linear", rope_theta=1e3, factor=8.0),
    SLIDING: dict(rope_type="default", rope_theta=1e4),
}
GEMMA4: Fields = dict(
    num_hidden_layers=4,
    layer_types=[SLIDING, FULL] * 2,
    head_dim=64,
    global_head_dim=128,
    sliding_window=16,
    final_logit_softcapping=2.0,
    vocab_size_per_layer_input=VOCABULARY,
)
GEMMA4_WIDE: Fields = dict(
    GEMMA4, hidden_size_per_layer_input=0, attention_k_eq_v=True, num_global_key_value_heads=1
)
LFM2: Fields = dict(
    hidden_size=256, num_hidden_layers=3, layer_types=["conv", FULL, "conv"], block_multiple_of=32
)
NEMOTRON: Fields = dict(
    head_dim=64,
    mamba_num_heads=4,
    mamba_head_dim=80,
    n_groups=2,
    ssm_state_size=32,
    time_step_min=1e-9,
)
YARN: Fields = dict(
    rope_type="yarn", rope_theta=1e3, factor=128.0, original_max_position_embeddings=32
)
GPT_OSS: Fields = dict(
    TWO_LAYERS,
    intermediate_size=64,
    num_local_experts=3,
    num_experts_per_tok=2,
    sliding_window=16,
    rope_parameters=dict(YARN, factor=16.0, original_max_position_embeddings=256, truncate=False),
)
# For each layout: the model's class, its text settings, and its image encoder's if it has one.
LAYOUTS: dict[str, tuple[str, Fields, Fields | None]] = {
    "llama": ("LlamaForCausalLM", dict(TWO_LAYERS, rope_parameters=LLAMA3_ROPE), None),
    "smollm3": (
        "SmolLM3ForCausalLM",
        dict(
            num_hidden_layers=5,
            hidden_size=256,
            rope_parameters=dict(rope_type="default", rope_theta=1e3),
        ),
        None,
    ),
    "qwen2": ("Qwen2ForCausalLM", dict(num_hidden_layers=2, hidden_size=256), None),
    "qwen3": ("Qwen3ForCausalLM", dict(TWO_LAYERS, tie_word_embeddings=True), None),
    "qwen3moe": ("Qwen3MoeForCausalLM", dict(TWO_LAYERS, norm_topk_prob=True, **EXPERTS), None),
    "qwen35": ("Qwen3_5ForConditionalGeneration", QWEN35, QWEN_VISION),
    "qwen35moe": (
        "Qwen3_5MoeForConditionalGeneration",
        dict(QWEN35, shared_expert_intermediate_size=64, **EXPERTS),
        QWEN_VISION,
    ),
    "gemma3": (
        "Gemma3ForConditionalGeneration",
        dict(
            num_hidden_layers=6,
            head_dim=64,
            query_pre_attn_scalar=64,
            sliding_window=16,
            rope_parameters=GEMMA3_ROPE,
        ),
        dict(VISION, image_size=32),
    ),
    "gemma4": (
        "Gemma4ForConditionalGeneration",
        dict(
            GEMMA4, hidden_size_per_layer_input=32, num_kv_shared_layers=2, use_double_wide_mlp=True
        ),
        VISION,
    ),
    "gemma4-moe": (
        "Gemma4ForCausalLM",
        dict(
            GEMMA4_WIDE,
            enable_moe_block=True,
            num_experts=3,
            top_k_experts=2,
            moe_intermediate_size=32,
        ),
        None,
    ),
    "gemma4-unified": ("Gemma4UnifiedForConditionalGeneration", GEMMA4_WIDE, {}),
    "lfm2": ("Lfm2ForCausalLM", LFM2, None),
    "lfm2moe": ("Lfm2MoeForCausalLM", dict(LFM2, num_dense_layers=1, **EXPERTS), None),
    "lfm3": (
        "Lfm3ForCausalLM",
        dict(
            LFM2,
            layer_types=["conv", SLIDING, FULL],
            head_dim=128,
            sliding_window=16,
            rope_parameters={
                FULL: dict(rope_type="proportional", rope_theta=1e3, partial_rotary_factor=0.25),
                SLIDING: dict(rope_type="default", rope_theta=1e2),
            },
        ),
        None,
    ),
    "nemotron_h": (
        "NemotronHForCausalLM",
        dict(NEMOTRON, layers_block_type=[LINEAR, "mlp", FULL, LINEAR]),
        None,
    ),
    "nemotron_h_moe": (
        "NemotronHForCausalLM",
        dict(
            NEMOTRON,
            layers_block_type=[LINEAR, "moe", FULL, "moe"],
            n_routed_experts=3,
            moe_intermediate_size=32,
            moe_shared_expert_intermediate_size=64,
            routed_scaling_factor=2.5,
        ),
        None,
    ),
    # With YaRN on a quarter of each head, as for a window beyond the trained one.
    "qwen3next": (
        "Qwen3NextForCausalLM",
        dict(QWEN35, shared_expert_intermediate_size=64, **EXPERTS)
        | dict(rope_parameters=dict(YARN, partial_rotary_factor=0.25)),
        None,
    ),
    "qwen4exp": (
        "Qwen4ExpForConditionalGeneration",
        dict(
            QWEN35,
            **EXPERTS,
            shared_expert_intermediate_size=64,
            rope_parameters=QWEN35["rope_parameters"] | dict(partial_rotary_factor=0.25),
            output_gate_type="sigmoid",
            hc_lowrank=32,
            indexer_n_heads=8,
            indexer_kv_heads=1,
            indexer_head_dim=64,
            indexer_budget=64,
            indexer_compress_ratio=4,
            ple_layer_ids=[2],
            ngram_vocab_size_base=200,
            split_ngram_parts=3,
            eos_token_id=TOKENS[4],
        ),
        QWEN_VISION,
    ),
    # Its limits are low enough to be reached.
    "inkling": (
        "Inkling2LoopForConditionalGeneration",
        dict(
            vocab_size=VOCABULARY + 32,
            unpadded_vocab_size=VOCABULARY,
            intermediate_size=64,
            num_hidden_layers=7,
            layer_types=["hybrid_sliding", "hybrid"] * 3 + ["hybrid_sliding"],
            head_dim=128,
            swa_head_dim=64,
            swa_num_attention_heads=3,
            swa_num_key_value_heads=1,
            sliding_window_size=16,
            rel_extent=48,
            log_scaling_n_floor=32,
            qk_l2_clip_threshold=5.0,
            rel_l2_clip_threshold=2.0,
            n_routed_experts=3,
            num_experts_per_tok=2,
            route_scale=2.5,
            final_logit_softcapping=2.0,
            n_layers_per_attn_res_block=2,
            loop_config=dict(
                core_start=2, core_end=6, num_passes=3, gate_rank=32, is_varloop=False
            ),
        ),
        dict(VISION, text_hidden_size=128, posemb_grid_size=2),
    ),
    "gpt-oss": ("GptOssForCausalLM", GPT_OSS, None),
    "mistral3": (
        "Mistral3ForConditionalGeneration",
        dict(
            TWO_LAYERS,
            model_type="ministral3",
            rope_parameters=dict(YARN, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.1),
        ),
        dict(VISION, image_size=32),
    ),
    "muse-glimmer": (
        "MuseGlimmerForConditionalGeneration",
        dict(num_hidden_layers=4, head_dim=64, sliding_window=16, final_logit_softcapping=0.5),
        VISION,
    ),
}


def saved_layout(model_class: Any, fields: Fields) -> tuple[Fields, dict[str, list[int]]]:
    """The config.json and the tensors' shapes with which transformers saves such a model."""
    with tempfile.TemporaryDirectory() as folder:
        model_class(model_class.config_class(**fields)).save_pretrained(folder)
        config = json.loads((Path(folder) / "config.json").read_text())
        with safe_open(Path(folder) / "model.safetensors", "pt") as file:
            return config, {key: file.get_slice(key).get_shape() for key in list(file.keys())}


def saved_integers(model_class: Any, fields: Fields) -> dict[str, list[int]]:
    """The tensors that follow from the configuration, and so cannot be random."""
    state = model_class(model_class.config_class(**fields)).state_dict()
    return {name: it.tolist() for name, it in state.items() if it.dtype == torch.int64}


def record_layout(name: str) -> tuple[Any, Fields]:
    """Returns the model's class, and what was recorded."""
    class_name, text, vision = LAYOUTS[name]
    model_class = getattr(transformers, class_name)
    fields = (
        dict(text_config=BASE | text, vision_config=vision or None)
        if vision is not None
        else BASE | text
    )
    config, shapes = saved_layout(model_class, fields)
    lines = ",\n".join(f"{json.dumps(key)}: {shape}" for key, shape in shapes.items())
    integers = saved_integers(model_class, fields)
    fixed = f'"integers": {json.dumps(integers)},\n' if integers else ""
    if name == "inkling":
        # The biases then decide. Its convolutions would spread a near tie over several positions.
        gains = {key: 100 for key in shapes if key.endswith("mlp.gate.bias")}
        fixed += f'"gains": {json.dumps(gains)},\n'
    layout = f'{{"config": {json.dumps(config)},\n{fixed}"tensors": {{\n{lines}\n}}}}\n'
    (FIXTURES / f"folders/{name}.json").write_text(layout)
    return model_class, json.loads(layout)


def convert(llama_cpp: Path, folder: Path, target: Path) -> None:
    """Runs llama.cpp's converter, except for the tokenizer, which these folders lack."""
    sys.path[:0] = [str(llama_cpp), str(llama_cpp / "gguf-py")]
    conversion, gguf = map(importlib.import_module, ("conversion", "gguf"))
    settings = conversion.ModelBase.load_hparams(folder, False)
    architecture = conversion.get_model_architecture(settings, conversion.ModelType.TEXT)
    converter = conversion.get_model_class(architecture)
    # Some hand their work to another.
    for each in (conversion.get_model_class("LlamaForCausalLM"), converter):
        each.set_vocab, each.no_mtp = lambda _: None, True
    tokenizer = {"model": {"vocab": [""] * VOCABULARY}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    model = converter(folder, gguf.LlamaFileType.ALL_F32, target)
    # transformers renames these layers, and the converter would then make them dense.
    if "indexed_attention" in (kinds := model.hparams.get("layer_types") or []):
        model.hparams["layer_types"] = [it.replace("indexed", "full") for it in kinds]
    model.write()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", default=list(LAYOUTS), metavar="LAYOUT")
    parser.add_argument("--llama-cpp", type=Path, metavar="SOURCE")
    parser.add_argument("--out", type=Path, default=Path("target/converted"), metavar="FOLDER")
    args = parser.parse_args()
    for name in args.layouts:
        model_class, layout = record_layout(name)
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            write_safetensors.write(layout, Path(folder))
            model = model_class.from_pretrained(folder, dtype=torch.float32).eval()
            logits = model(input_ids=torch.tensor([TOKENS])).logits[0].numpy()
            store(f"folders/{name}", logits)
            if args.llama_cpp:
                args.out.mkdir(parents=True, exist_ok=True)
                convert(args.llama_cpp, Path(folder), args.out / f"{name}.gguf")
        print(f"{name}: recorded")


if __name__ == "__main__":
    main()
