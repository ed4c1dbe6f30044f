"""Write the catalogue's models in their true shapes, with holes for weights.

They take no time and, on Linux and macOS, no disk. Tests plan these files, to learn which kernels
users would get.

The types inside a published file are guessed from its label. Where its size is known, tensors are
given more bits until that size is reached.
"""

from __future__ import annotations

import argparse
import itertools
import math
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
from gguf import GGMLQuantizationType as Type

from tools import PROJECT
from tools.synth import layers, metadata, noise, presets, recipes
from tools.synth.gguf_file import add_keys, size_of, write_header

MODELS = PROJECT / "crates/hone-catalog/data/models.toml"
# What a Q4_K_M file's types become under another label. The last two are those of short rows.
MIXES = {
    "Q4_K": (Type.Q4_K, Type.Q6_K, Type.Q5_0, Type.Q8_0),
    "Q3_K": (Type.IQ3_XXS, Type.IQ4_XS, Type.IQ4_NL, Type.IQ4_NL),
    "Q5_K": (Type.Q5_K, Type.Q6_K, Type.Q5_1, Type.Q8_0),
    "Q6_K": (Type.Q6_K, Type.Q6_K, Type.Q8_0, Type.Q8_0),
    "Q8_0": (Type.Q8_0,) * 4,
    "Q4_0": (Type.Q4_0,) * 4,
}
BY_BITS = (Type.IQ3_XXS, Type.IQ4_XS, Type.Q4_K, Type.Q5_K, Type.Q6_K, Type.Q8_0)
MORE_BITS = dict(itertools.pairwise(BY_BITS))
# A UD-Q6_K_XL file of unknown size is taken to be as much larger than Q6_K as the known ones are.
UD_GROWTH = 1.16
WRITTEN_ELEMENTS = 1 << 12


def model_of(entry: dict[str, Any]) -> presets.Model:
    fields = dict(entry["shape"])
    return replace(presets.PRESETS[fields.pop("preset")], **fields)


def types_of(
    model: presets.Model, tensors: list[layers.Tensor], quant: dict[str, Any]
) -> list[Type]:
    label = quant.get("mix", quant["label"])
    if label == "MXFP4":
        return recipes.choose_types(model, tensors, Type.MXFP4)
    if label == "IQ4_NL":
        # Inkling keeps eight bits for its last four layers' experts, and all other matrices.
        kinds = recipes.choose_types(model, tensors, Type.Q8_0)
        narrow = tuple(f"blk.{index}." for index in range(len(model.layers) - 4))
        return [Type.IQ4_NL if "_exps" in t.name and t.name.startswith(narrow) else kind
                for t, kind in zip(tensors, kinds, strict=True)]
    change = dict(zip(MIXES["Q4_K"], MIXES[label.removeprefix("UD-")[:4]], strict=True))
    kinds = [change.get(kind, kind) for kind in recipes.choose_types(model, tensors, Type.Q4_K)]
    if not label.startswith("UD-"):
        return kinds
    if model.ngram_rows:
        # No type with blocks of 256 fits these rows.
        short = {"per_layer_token_embd": Type.IQ4_NL, "ffn_down_exps": Type.Q5_1}
        kinds = [short.get(t.name.split(".")[-2], kind) if t.quantised else kind
                 for t, kind in zip(tensors, kinds, strict=True)]
    size = sum(map(size_of, tensors, kinds))
    missing = quant.get("bytes", UD_GROWTH * size) - size
    # These files spend their bits on what every token reads before they do on routed experts.
    for routed in (False, False, False, True, True):
        for index, tensor in enumerate(tensors):
            if missing > 0 and kinds[index] in MORE_BITS and ("_exps" in tensor.name) == routed:
                old, kinds[index] = kinds[index], MORE_BITS[kinds[index]]
                missing -= size_of(tensor, kinds[index]) - size_of(tensor, old)
    return kinds


def write_sparse(path: Path, model: presets.Model, quant: dict[str, Any]) -> None:
    """A file whose large tensors are holes. It has no tokenizer."""
    tensors = list(layers.tensors(model, range(0)))
    kinds = types_of(model, tensors, quant)
    writer = gguf.GGUFWriter(path, model.arch)
    keys = metadata.hyperparameters(model)
    add_keys(writer, {f"{model.arch}.{key}": value for key, value in keys.items()})
    write_header(writer, tensors, kinds)
    with path.open("r+b") as out:
        end = out.seek(0, 2)
        for tensor, kind in zip(tensors, kinds, strict=True):
            start = out.seek(end + -end % writer.data_alignment)
            end = start + size_of(tensor, kind)
            # A graph is built from the values of a few small tensors.
            is_small = math.prod(tensor.shape) <= WRITTEN_ELEMENTS
            if is_small and not tensor.name.endswith("norm.weight"):
                out.writelines(chunk.data for chunk in noise.contents(tensor, kind, seed=0))
        out.truncate(end)


def entries() -> list[dict[str, Any]]:
    models: list[dict[str, Any]] = tomllib.loads(MODELS.read_text())["models"]
    return models


def main() -> None:
    known = {entry["id"]: entry for entry in entries()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("ids", nargs="*", metavar="ID", help="default: all")
    args = parser.parse_args()
    for name in args.ids or known:
        write_sparse(args.folder / f"{name}.gguf", model_of(known[name]), known[name]["quants"][0])


if __name__ == "__main__":
    main()
