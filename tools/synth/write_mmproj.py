"""Write the mmproj file that llama.cpp's converter made of a layout's image encoder.

Its weights are those of the folder that write_safetensors.py writes. Needs numpy and gguf.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import gguf
import numpy as np

from tools.synth.gguf_file import add_keys, write_whole
from tools.synth.write_safetensors import ORACLES, REORDERINGS, values


def write(layout: str, path: Path) -> None:
    recorded = json.loads((ORACLES / f"images/{layout}.json").read_text())
    writer = gguf.GGUFWriter(path, "clip")
    add_keys(writer, recorded["mmproj"]["keys"])
    for name, (source, reordering, shape) in recorded["mmproj"]["tensors"].items():
        reordered = REORDERINGS[reordering](values(source, recorded["tensors"][source]))
        writer.add_tensor(name, np.ascontiguousarray(reordered).reshape(shape[::-1]))
    write_whole(writer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layout", choices=sorted(it.stem for it in ORACLES.glob("images/*.json")))
    parser.add_argument("out", type=Path, metavar="OUT.gguf")
    args = parser.parse_args()
    write(args.layout, args.out)


if __name__ == "__main__":
    main()
