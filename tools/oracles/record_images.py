"""Record the logits that transformers gives for prompts with images.

Each layout is a tiny checkpoint, which the tests rebuild with write_safetensors.py. llama.cpp's
converter makes an mmproj file of it, and how it names and reorders each tensor is recorded too,
for write_mmproj.py. The converted language models go to --out, for `converted_image_folders`.
With --smolvlm, the trained SmolVLM-256M-Instruct is recorded instead. Needs torch, torchvision
and transformers.
"""

from __future__ import annotations

import argparse
import importlib
import json
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from tools.oracles.fixture import FIXTURES, VOCABULARY
from tools.oracles.record_transformers import (
    BASE,
    GEMMA4,
    GEMMA4_WIDE,
    QWEN35,
    TWO_LAYERS,
    Fields,
    convert,
    saved_layout,
)
from tools.synth.write_safetensors import REORDERINGS, values, write

IMAGE_TOKEN = VOCABULARY - 1
KEPT_LOGITS = 48
# Of the text before, between and after the images. The last is longer than Gemma's window.
TEXT_LENGTHS = (5, 7, 30)
HALVES: Fields = dict(image_mean=[0.5] * 3, image_std=[0.5] * 3)
SMOL_TEXT: Fields = dict(model_type="llama", architectures=["VLlama3ForCausalLM"])
TOWER: Fields = dict(num_hidden_layers=2, patch_size=8)
GEMMA_TOWER: Fields = dict(TOWER, intermediate_size=112, position_embedding_size=210)
SMALL_GEMMA: Fields = dict(hidden_size_per_layer_input=32, num_kv_shared_layers=2)
GEMMA_IMAGES: Fields = dict(patch_size=8, max_soft_tokens=70)
# These give 60 and 64 rows, which the tests can still ask all the logits of in one step.
GEMMA_SIZES = [(340, 200), (90, 91)]


@dataclass(frozen=True)
class Layout:
    family: str  # the start of its classes' names
    config: Fields
    processor: Fields
    sizes: list[tuple[int, int]]  # the width and height of each image
    processor_family: str = ""


LAYOUTS = {
    "idefics3": Layout(
        "Idefics3",
        dict(
            text_config=BASE | TWO_LAYERS | SMOL_TEXT,
            vision_config=dict(
                TOWER, hidden_size=64, intermediate_size=96, num_attention_heads=2, image_size=48
            ),
            scale_factor=2,
            pad_token_id=0,
        ),
        dict(HALVES, size=dict(longest_edge=144), max_image_size=dict(longest_edge=48)),
        [(301, 170), (25, 70)],
    ),
    "qwen35": Layout(
        "Qwen3_5",
        dict(
            text_config=BASE | QWEN35,
            vision_config=dict(
                depth=2,
                hidden_size=288,
                num_heads=4,
                intermediate_size=304,
                out_hidden_size=BASE["hidden_size"],
                patch_size=8,
                num_position_embeddings=49,
            ),
        ),
        dict(HALVES, patch_size=8, size=dict(shortest_edge=16 * 256, longest_edge=40 * 256)),
        [(210, 120), (20, 50)],
        processor_family="Qwen2VL",
    ),
    "gemma4": Layout(
        "Gemma4",
        dict(
            text_config=BASE | GEMMA4 | SMALL_GEMMA,
            vision_config=dict(
                GEMMA_TOWER,
                hidden_size=64,
                num_attention_heads=2,
                num_key_value_heads=2,
                head_dim=32,
                use_clipped_linears=True,
            ),
        ),
        GEMMA_IMAGES,
        GEMMA_SIZES,
    ),
    "gemma4-wide": Layout(
        "Gemma4",
        dict(
            text_config=BASE | GEMMA4_WIDE | dict(use_bidirectional_attention="vision"),
            vision_config=dict(
                GEMMA_TOWER,
                hidden_size=96,
                num_attention_heads=4,
                num_key_value_heads=4,
                head_dim=24,
                standardize=True,
            ),
        ),
        GEMMA_IMAGES,
        GEMMA_SIZES,
    ),
    "gemma4-unified": Layout(
        "Gemma4Unified",
        dict(
            text_config=BASE | GEMMA4_WIDE | dict(use_bidirectional_attention="vision"),
            vision_config=dict(
                patch_size=8, mm_embed_dim=128, output_proj_dims=128, mm_posemb_size=70
            ),
            audio_config=dict(audio_embed_dim=32),
        ),
        GEMMA_IMAGES,
        GEMMA_SIZES,
    ),
}


def picture(width: int, height: int) -> NDArray[np.uint8]:
    """Ramps and sharp-edged squares. `hone_testkit::picture` draws the same."""
    y, x, channel = np.indices((height, width, 3))
    ramp = (x * (channel + 1) * 160 // width + y * (3 - channel) * 160 // height) % 160
    squares = (x // (11 + 6 * channel) + y // (23 - 5 * channel)) % 2
    return np.asarray(ramp + 95 * squares, np.uint8)


def store(name: str, sizes: list[tuple[int, int]], model: Any, inputs: Fields) -> None:
    """As little-endian u16: the number of images, each one's width and height, the number of
    tokens and those, with 0xFFFF for an image's rows. Then each position's first logits, as f16."""
    with torch.no_grad():
        logits = model(**inputs).logits[0, :, :KEPT_LOGITS].numpy()
    tokens = inputs["input_ids"][0].numpy()
    marked = np.where(tokens == model.config.image_token_id, 0xFFFF, tokens)
    head = np.array([len(sizes), *np.ravel(sizes), len(tokens), *marked], "<u2")
    (FIXTURES / f"images/{name}.bin").write_bytes(head.tobytes() + logits.astype("<f2").tobytes())
    print(f"{name}: recorded {len(tokens)} positions")


def prompt(layout: Layout, processor: Any) -> Fields:
    """Random text around the images, and a random marker after each run of rows."""
    images = [picture(*size) for size in layout.sizes]
    options = dict(return_row_col_info=True) if layout.family == "Idefics3" else {}
    inputs = dict(processor(images, return_tensors="pt", **options))
    if layout.family == "Idefics3":
        tiles = zip(inputs.pop("rows")[0], inputs.pop("cols")[0], strict=True)
        runs = [[9] * (int(rows * columns) + 1) for rows, columns in tiles]
    elif layout.family == "Qwen3_5":
        runs = [[int(grid.prod()) // 4] for grid in inputs["image_grid_thw"]]
    else:
        runs = [[int(count)] for count in inputs.pop("num_soft_tokens_per_image")]
    rng, tokens = random.Random(0), []
    for length, of_image in zip(TEXT_LENGTHS, [*runs, []], strict=True):
        tokens += rng.choices(range(3, IMAGE_TOKEN), k=length)
        for rows in of_image:
            tokens += [IMAGE_TOKEN] * rows + [rng.randrange(3, IMAGE_TOKEN)]
    inputs["input_ids"] = torch.tensor([tokens])
    if layout.family != "Idefics3":
        inputs["mm_token_type_ids"] = (inputs["input_ids"] == IMAGE_TOKEN).int()
    return inputs


def documented_masks(model: Any, is_image: Any) -> Any:
    """Left to itself, the forward pass of Gemma 4 12B unmasks an image in every layer. The masks
    that its class documents and builds for generation do so only in sliding layers, as llama.cpp
    and the other sizes do."""
    rows = torch.empty(*is_image.shape, 0)
    positions = torch.arange(is_image.shape[1])[None]
    return model.create_masks_for_generate(model.config, rows, None, None, positions, is_image)


def converted_encoder(folder: Path, shapes: dict[str, list[int]]) -> Fields:
    """The keys of the converter's mmproj file, and where each of its tensors comes from."""
    conversion, gguf = map(importlib.import_module, ("conversion", "gguf"))
    settings = conversion.ModelBase.load_hparams(folder, False)
    architecture = conversion.get_model_architecture(settings, conversion.ModelType.MMPROJ)
    target = folder / "mmproj.gguf"
    converter = conversion.get_model_class(architecture, mmproj=True)
    converter(folder, gguf.LlamaFileType.ALL_F32, target).write()
    reader, sources = gguf.GGUFReader(target), {}
    for name, shape in shapes.items():
        for reordering, reorder in reversed(REORDERINGS.items()):
            try:
                sources[reorder(values(name, shape)).tobytes()] = [name, reordering]
            except (ValueError, IndexError):
                continue  # it does not apply to this shape
    tensors = {t.name: [*sources[t.data.tobytes()], t.shape.tolist()] for t in reader.tensors}
    keys = {key: it.contents() for key, it in reader.fields.items() if key.startswith("clip.")}
    return {"keys": keys, "tensors": tensors}


def pixel_limits(processor: Fields) -> Fields:
    """The converter leaves these keys out, since released models keep to the defaults."""
    if tokens := processor.get("max_soft_tokens"):
        return {"clip.vision.image_max_pixels": tokens * (3 * processor["patch_size"]) ** 2}
    if least := processor["size"].get("shortest_edge"):
        most = processor["size"]["longest_edge"]
        return {"clip.vision.image_min_pixels": least, "clip.vision.image_max_pixels": most}
    return {}


def record(name: str, llama_cpp: Path, out: Path) -> None:
    layout = LAYOUTS[name]
    model_class = getattr(transformers, f"{layout.family}ForConditionalGeneration")
    processor_name = f"{layout.processor_family or layout.family}ImageProcessor"
    processor = getattr(transformers, processor_name)(**layout.processor)
    config, shapes = saved_layout(model_class, layout.config | dict(image_token_id=IMAGE_TOKEN))
    settings = json.loads(processor.to_json_string())
    recorded: Fields = dict(config=config, processor=settings, tensors=shapes)
    if layout.family.startswith("Gemma4"):
        # Gemma does not scale its scores, and with plain random norms they magnify any rounding.
        norms = [it for it in shapes if "language_model" in it and it.endswith("q_norm.weight")]
        recorded["gains"] = dict.fromkeys(norms, 0.4)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write(recorded, folder)
        model = model_class.from_pretrained(folder, dtype=torch.float32).eval()
        inputs = prompt(layout, processor)
        if layout.family == "Gemma4Unified":
            inputs["attention_mask"] = documented_masks(model, inputs["mm_token_type_ids"])
        store(name, layout.sizes, model, inputs)
        convert(llama_cpp, folder, out / f"images-{name}.gguf")
        recorded["mmproj"] = converted_encoder(folder, shapes)
    recorded["mmproj"]["keys"] |= pixel_limits(layout.processor)
    parts = ",\n".join(f'"{key}": {json.dumps(value)}' for key, value in recorded.items())
    (FIXTURES / f"images/{name}.json").write_text(f"{{{parts}}}\n")


def record_smolvlm(folder: Path) -> None:
    sizes = [(900, 410)]
    processor = transformers.AutoProcessor.from_pretrained(folder)
    # The default, torchvision, rounds its filter's weights, and so moves one pixel in a hundred.
    processor.image_processor = transformers.AutoImageProcessor.from_pretrained(
        folder, backend="pil"
    )
    text = (
        "<|im_start|>User:<image>What does this picture show?<end_of_utterance>\n"
        "Assistant: It shows a pattern of small squares in many colours, "
        "which fade into each other."
    )
    inputs = processor(text=text, images=[picture(*sizes[0])], return_tensors="pt")
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    store("smolvlm-256m", sizes, model.eval(), dict(inputs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", default=list(LAYOUTS), metavar="LAYOUT")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--llama-cpp", type=Path, metavar="SOURCE")
    source.add_argument("--smolvlm", type=Path, metavar="FOLDER")
    parser.add_argument("--out", type=Path, default=Path("target/converted"), metavar="FOLDER")
    args = parser.parse_args()
    if args.smolvlm:
        record_smolvlm(args.smolvlm)
        return
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.layouts:
        record(name, args.llama_cpp, args.out)


if __name__ == "__main__":
    main()
