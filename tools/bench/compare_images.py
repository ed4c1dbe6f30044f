"""Time hone's image encoder and llama.cpp's in turn on one mmproj file, and print the ratio.

Both times run from an image's pixels to its embeddings. In each round llama.cpp runs with flash
attention on and off, and its better figure counts. The ratio is the median over the rounds, with
the lowest and highest in brackets. Needs the build of llama-cpp-python that llama_cpp_bench.py
describes, but with mtmd (leave out -DLLAVA_BUILD=OFF).
"""

from __future__ import annotations

import argparse
import ctypes
import json
import os
import statistics
import subprocess
import time
from typing import Any

import llama_cpp as ll
from llama_cpp import mtmd_cpp as mtmd
from llama_cpp._logger import set_verbose

from tools.bench.rounds import build_hone, median_and_range, new_parser

# As in `hone bench`: an image is encoded again until this much time has passed, or this often.
REPEAT_SECONDS, MOST_REPEATS = 3.0, 9


def encode_once(context: Any, width: int, height: int) -> tuple[float, int]:
    """The seconds for a random image, and its tokens."""
    noise = os.urandom(3 * width * height)
    pixels = (ctypes.c_uint8 * len(noise)).from_buffer_copy(noise)
    bitmap, marker = mtmd.mtmd_bitmap_init(width, height, pixels), mtmd.mtmd_default_marker()
    text, chunks = mtmd.mtmd_input_text(marker, len(marker)), mtmd.mtmd_input_chunks_init()
    start, tokens = time.perf_counter(), 0
    bitmaps = (mtmd.mtmd_bitmap_p_ctypes * 1)(bitmap)
    if mtmd.mtmd_tokenize(context, chunks, ctypes.byref(text), bitmaps, 1):
        raise SystemExit("error: llama.cpp refused the image")
    for index in range(mtmd.mtmd_input_chunks_size(chunks)):
        chunk = mtmd.mtmd_input_chunks_get(chunks, index)
        if mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_IMAGE:
            if mtmd.mtmd_encode_chunk(context, chunk):
                raise SystemExit("error: llama.cpp could not encode the image")
            tokens += mtmd.mtmd_input_chunk_get_n_tokens(chunk)
    return time.perf_counter() - start, tokens


def time_peer(args: argparse.Namespace, model: Any, flash_attention: bool, tokens: int) -> float:
    settings = mtmd.mtmd_context_params_default()
    settings.n_threads, settings.flash_attn_type = args.threads, int(flash_attention)
    settings.warmup = False
    if args.exact_tokens:
        settings.image_min_tokens = settings.image_max_tokens = args.exact_tokens
    context = mtmd.mtmd_init_from_file(args.mmproj.encode(), model, settings)
    if not context:
        raise SystemExit(f"error: llama.cpp could not load {args.mmproj}")
    width, height = map(int, args.image.split("x"))
    times: list[float] = []
    while sum(times) < REPEAT_SECONDS and len(times) < MOST_REPEATS:
        seconds, given = encode_once(context, width, height)
        if given != tokens:
            raise SystemExit(f"error: llama.cpp gives the image {given} tokens, and hone {tokens}")
        times.append(seconds)
    mtmd.mtmd_free(context)
    return statistics.median_low(times)


def main() -> None:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("mmproj", metavar="MMPROJ.gguf", help="the file that hone finds beside the model")
    add("--image", default="1280x720", metavar="WIDTHxHEIGHT")
    add("--exact-tokens", type=int, default=0, help="llama.cpp's budget: 280 for Gemma 4")
    args = parser.parse_args()

    set_verbose(False)
    ll.llama_backend_init()
    model = ll.llama_model_load_from_file(args.model.encode(), ll.llama_model_default_params())
    if not model:
        raise SystemExit(f"error: llama.cpp could not load {args.model}")
    flags = [f"--{name}={getattr(args, name)}" for name in ("image", "threads", "device")]
    hone = [args.hone or build_hone(), "bench", args.model, *flags, "--json"]
    ratios = []
    for _ in range(args.rounds):
        ours = json.loads(subprocess.check_output(hone))
        on, off = (1e3 * time_peer(args, model, flash, ours["tokens"]) for flash in (True, False))
        ratios.append(min(on, off) / (ours["prepare_ms"] + ours["encode_ms"]))
        print(json.dumps(ours | {"llama_cpp_ms": {"on": round(on, 1), "off": round(off, 1)}}))
    print(f"ratio {median_and_range(ratios)}")


if __name__ == "__main__":
    main()
