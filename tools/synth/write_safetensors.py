"""Write a random-weight safetensors folder, laid out as transformers saves its family.

A layout holds the config.json and the tensors' shapes of a tiny checkpoint;
record_transformers.py and record_images.py record them. Equal layouts give equal weights.
Needs only numpy.
"""

from __future__ import annotations

import argparse
import json
import math
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tools import PROJECT

Floats = NDArray[np.float32]
ORACLES = PROJECT / "crates/hone-testkit/oracles"
# What llama.cpp's converter does to an encoder's tensors.
REORDERINGS: dict[str, Callable[[Floats], Floats]] = {
    "same": lambda it: it,
    "first frame": lambda it: it[:, :, 0],
    "second frame": lambda it: it[:, :, 1],
    "planar": lambda it: it.reshape(*it.shape[:-1], -1, 3).swapaxes(-1, -2),
    "transposed": lambda it: it.swapaxes(0, 1),
}


def values(name: str, shape: list[int]) -> Floats:
    """Matrices keep the size of their inputs, and no vector is near a value that hides it."""
    rng = np.random.Generator(np.random.SFC64(zlib.crc32(name.encode())))
    noise = rng.standard_normal(shape, np.float32)
    if re.search("vis.*pos(ition)?_emb", name):
        return noise * np.float32(0.5)
    if name.endswith(("_min", "_max")):
        return noise * np.float32(0.1) + np.float32(-1 if name.endswith("_min") else 1)
    if len(shape) > 1:
        is_patch_kernel = len(shape) > 3
        return noise / np.float32(math.sqrt(math.prod(shape[1:]) if is_patch_kernel else shape[-1]))
    if name.endswith("dt_bias"):
        return noise - np.float32(3)
    mean = 0.0 if name.endswith(("bias", "A_log")) else 0.5
    return noise * np.float32(0.1) + np.float32(mean)


def write(recorded: dict[str, Any], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(recorded["config"]))
    if "processor" in recorded:
        (folder / "preprocessor_config.json").write_text(json.dumps(recorded["processor"]))
    gains, shapes = recorded.get("gains", {}), recorded["tensors"].items()
    floats = {name: gains.get(name, 1.0) * values(name, it) for name, it in shapes}
    integers = {name: np.array(it, "<i8") for name, it in recorded.get("integers", {}).items()}
    write_weights(folder, floats | integers)


def write_weights(folder: Path, tensors: dict[str, NDArray[Any]]) -> None:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    data = bytearray()
    for name, tensor in tensors.items():
        start, shape = len(data), tensor.shape
        dtype, layout = ("I64", "<i8") if tensor.dtype == "<i8" else ("F32", "<f4")
        data += tensor.astype(layout).tobytes()
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    layouts = [f"{path.parent.name}/{path.stem}" for path in ORACLES.glob("*/*.json")]
    parser.add_argument("layout", choices=sorted(layouts))
    parser.add_argument("out", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    write(json.loads((ORACLES / f"{args.layout}.json").read_text()), args.out)


if __name__ == "__main__":
    main()
