"""Write random blocks of each named type beside what the gguf package decodes them to."""

from __future__ import annotations

import argparse

import gguf
import numpy as np

from tools.synth.gguf_file import write_whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="+", metavar="TYPE")
    parser.add_argument("out", metavar="OUT.gguf")
    args = parser.parse_args()
    writer, rng = gguf.GGUFWriter(args.out, "blocks"), np.random.default_rng(0)
    for name in args.types:
        kind = gguf.GGMLQuantizationType[name]
        # Enough to meet every point of the largest grid.
        shape = gguf.quant_shape_to_byte_shape((512, 512), kind)
        blocks = rng.integers(0, 256, shape, np.uint8)
        writer.add_tensor(name, blocks, raw_dtype=kind)
        writer.add_tensor(f"{name}.decoded", gguf.dequantize(blocks, kind))
    write_whole(writer)


if __name__ == "__main__":
    main()
