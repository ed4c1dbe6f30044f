"""Write a random-weight safetensors folder, laid out as transformers saves its family.

A layout holds the config.json and the tensors' shapes of a tiny checkpoint;
record_transformers.py records them. Equal layouts give equal weights. Needs only numpy.
"""

from __future__ import annotations

import argparse
import json
import math
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tools import PROJECT

LAYOUTS = PROJECT / "crates/hone-testkit/oracles/folders"


def values(name: str, shape: list[int]) -> NDArray[np.float32]:
    """Matrices keep the size of their inputs, and no vector is near a value that hides it."""
    rng = np.random.Generator(np.random.SFC64(zlib.crc32(name.encode())))
    noise = rng.standard_normal(shape, np.float32)
    if len(shape) > 1:
        return noise / np.float32(math.sqrt(shape[-1]))
    if name.endswith("dt_bias"):
        return noise - np.float32(3)
    mean = 0.0 if name.endswith(("bias", "A_log")) else 0.5
    return noise * np.float32(0.1) + np.float32(mean)


def write(layout: str, folder: Path) -> None:
    recorded = json.loads((LAYOUTS / f"{layout}.json").read_text())
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(recorded["config"]))
    write_weights(folder, {name: values(name, it) for name, it in recorded["tensors"].items()})


def write_weights(folder: Path, tensors: dict[str, NDArray[np.float32]]) -> None:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    data = bytearray()
    for name, tensor in tensors.items():
        start, shape = len(data), tensor.shape
        data += tensor.astype("<f4").tobytes()
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layout", choices=sorted(path.stem for path in LAYOUTS.glob("*.json")))
    parser.add_argument("out", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    write(args.layout, args.out)


if __name__ == "__main__":
    main()
