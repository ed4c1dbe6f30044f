"""Pack the tiny folders as MLX and AWQ do, beside what mlx-lm reads in them.

Each folder under --out gets a twin, NAME.decoded, with MLX's own decoding of every matrix in f32,
and its logits for the oracles' tokens. The test `packed_folders` holds hone to both. MLX's folders
come from mlx-lm's quantiser. AWQ's are random integers, which only mlx-lm's reader gives a meaning.
Needs the PyPI packages mlx (on Linux, `mlx[cpu]`) and mlx-lm.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm import utils

from tools import PROJECT
from tools.oracles.fixture import TOKENS
from tools.synth import write_safetensors

# The bits, the group's size and the scales' type, which the layouts take in turn.
SETTINGS = [
    (4, 64, "bfloat16"), (6, 32, "bfloat16"), (8, 32, "bfloat16"), (4, 32, "float16"),
    (5, 32, "bfloat16"), (3, 32, "bfloat16"), (8, 128, "float16"), (6, 64, "float16"),
]
AWQ_GROUP = 32
LAYOUTS = write_safetensors.ORACLES / "folders"


def older_keys(config: dict[str, Any]) -> dict[str, Any]:
    """Keys that published folders have and mlx-lm reads, but that transformers no longer writes."""
    text = config.get("text_config", config)
    rope = text.get("rope_parameters") or {}
    wide: dict[str, Any] = next(iter(text.get("per_layer_config", {}).values()), {})
    keys = {
        "block_dim": text["hidden_size"],
        "num_experts": text.get("num_local_experts"),
        "global_head_dim": wide.get("head_dim"),
        "num_global_key_value_heads": wide.get("num_key_value_heads"),
        "rope_theta": rope.get("rope_theta"),
        "rope_scaling": rope if rope.get("rope_type") == "llama3" else None,
    }
    if text["model_type"] == "gemma3_text":
        full = rope["full_attention"]
        keys |= {"rope_theta": full["rope_theta"], "rope_scaling": full}
    return {key: value for key, value in keys.items() if value is not None}


def write_source(layout: str, folder: Path) -> None:
    write_safetensors.write(json.loads((LAYOUTS / f"{layout}.json").read_text()), folder)
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    text |= older_keys(config)
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": text["vocab_size"]}))
    stored = mx.load(str(folder / "model.safetensors"))
    tensors = {name: values for name, values in stored.items() if "vision" not in name}
    # Published Qwen3.5 folders have each layer's experts in two tensors.
    ends = [name for name in tensors if name.endswith("experts.0.up_proj.weight")]
    for stem in (name.removesuffix("0.up_proj.weight") for name in ends if layout == "qwen35moe"):
        experts = range(text["num_experts"])
        gate, up, down = (
            mx.stack([tensors.pop(f"{stem}{at}.{part}.weight") for at in experts])
            for part in ("gate_proj", "up_proj", "down_proj")
        )
        tensors |= {f"{stem}gate_up_proj": mx.concatenate([gate, up], 1), f"{stem}down_proj": down}
    mx.eval(tensors)
    mx.save_safetensors(str(folder / "model.safetensors"), tensors)


def save(folder: Path, model: Any, config: dict[str, Any]) -> None:
    utils.save_model(folder, model)
    utils.save_config(config, folder / "config.json")


def write_mlx(source: Path, folder: Path, bits: int, group: int, dtype: str) -> None:
    model, config = utils.load_model(source)
    model.set_dtype(getattr(mx, dtype))
    save(folder, *utils.quantize_model(model, config, group, bits))


def write_awq(source: Path, folder: Path) -> None:
    rng, tensors = np.random.default_rng(0), {}
    for name, values in mx.load(str(source / "model.safetensors")).items():
        stem = name.removesuffix(".weight")
        if not stem.endswith("_proj"):
            tensors[name] = values
            continue
        outputs, inputs = values.shape
        for part, rows in (("qweight", inputs), ("qzeros", inputs // AWQ_GROUP)):
            words = rng.integers(-(2**31), 2**31, (rows, outputs // 8), np.int32)
            tensors[f"{stem}.{part}"] = mx.array(words)
        scales = rng.uniform(0.1, 0.2, (inputs // AWQ_GROUP, outputs)) / np.sqrt(inputs)
        tensors[f"{stem}.scales"] = mx.array(scales.astype(np.float16))
    packing = dict(quant_method="awq", bits=4, group_size=AWQ_GROUP, version="gemm")
    config = json.loads((source / "config.json").read_text())
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": packing}))
    mx.save_safetensors(str(folder / "model.safetensors"), tensors)


def write_decoded(packed: Path, folder: Path) -> None:
    """Floats are widened first, or MLX would round each weight to the type of its scale."""
    with tempfile.TemporaryDirectory() as scratch:
        stored = mx.load(str(packed / "model.safetensors"))
        widened = {
            name: values.astype(mx.float32) if mx.issubdtype(values.dtype, mx.floating) else values
            for name, values in stored.items()
        }
        mx.save_safetensors(f"{scratch}/model.safetensors", widened)
        Path(scratch, "config.json").write_text((packed / "config.json").read_text())
        model, config = utils.load_model(Path(scratch))
    logits = np.array(model(mx.array([TOKENS]))[0], "<f4")
    plain = {key: value for key, value in config.items() if not key.startswith("quantization")}
    save(folder, utils.dequantize_model(model), plain)
    (folder / "logits.bin").write_bytes(logits.tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", metavar="LAYOUT")
    parser.add_argument("--out", type=Path, default=PROJECT / "target/packed", metavar="FOLDER")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    every = sorted(path.stem for path in LAYOUTS.glob("*.json"))
    for index, layout in enumerate(args.layouts or every):
        bits, group, dtype = SETTINGS[index % len(SETTINGS)]
        folders = [args.out / f"{layout}-mlx-{bits}-{group}-{dtype}"]
        with tempfile.TemporaryDirectory() as source:
            write_source(layout, Path(source))
            try:
                write_mlx(Path(source), folders[0], bits, group, dtype)
            except (ValueError, TypeError, KeyError) as error:
                print(f"{layout}: mlx-lm cannot read it: {str(error)[:200]}")
                continue
            if layout in ("llama", "qwen2"):
                folders.append(args.out / f"{layout}-awq")
                write_awq(Path(source), folders[-1])
        for folder in folders:
            write_decoded(folder, folder.with_suffix(".decoded"))
            print(f"{folder.name}: written")


if __name__ == "__main__":
    main()
