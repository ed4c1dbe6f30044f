"""Writing a GGUF file's keys and tensors."""

from __future__ import annotations

import itertools
import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from tools.synth.layers import Tensor
from tools.synth.metadata import WIDE_LISTS, Metadata
from tools.synth.noise import contents

# More only wait for the file's lock.
MOST_WRITERS = 6


def size_of(tensor: Tensor, kind: Type) -> int:
    return math.prod(gguf.quant_shape_to_byte_shape(tensor.shape[::-1], kind))


def write_header(writer: gguf.GGUFWriter, specs: list[Tensor], kinds: list[Type]) -> None:
    """Writes all but the tensors' data, and closes the file."""
    for tensor, kind in zip(specs, kinds, strict=True):
        shape, size = tensor.shape[::-1], size_of(tensor, kind)
        writer.add_tensor_info(tensor.name, shape, np.dtype(np.float32), size, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()


def add_keys(writer: gguf.GGUFWriter, keys: Metadata) -> None:
    for key, value in keys.items():
        value_type = gguf.GGUFValueType.get_type(value)
        if value_type == gguf.GGUFValueType.INT32:
            value_type = gguf.GGUFValueType.UINT32
        element_type = gguf.GGUFValueType.UINT64 if key.endswith(WIDE_LISTS) else None
        writer.add_key_value(key, value, value_type, element_type)


def append_tensors(path: Path, specs: list[Tensor], kinds: list[Type], seed: int) -> None:
    def write_at(offset: int, t: Tensor, kind: Type) -> None:
        with path.open("r+b") as out:
            out.seek(offset)
            out.writelines(chunk.data for chunk in contents(t, kind, seed))

    sizes = [path.stat().st_size, *map(size_of, specs, kinds)]
    offsets = list(itertools.accumulate(it + -it % gguf.GGUF_DEFAULT_ALIGNMENT for it in sizes))
    os.truncate(path, offsets[-1])
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_WRITERS)) as pool:
        list(pool.map(write_at, offsets, specs, kinds))


def write_whole(writer: gguf.GGUFWriter) -> None:
    """For a writer that holds its tensors' data. It closes the file."""
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
