"""Time hone's and llama.cpp's servers on one embedding model's GGUF file, in alternating rounds.

Both get the same requests, of pieces of the project's source, from two clients at once. Each
--peer-flags is one set of llama-server's settings to try, and its best counts.
"""

from __future__ import annotations

import argparse
import random
import shlex
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tools import PROJECT
from tools.serving.server import Server, listening

CLIENTS = 2
TEXTS_IN_REQUEST = 32
# In characters. That is from about 30 to 250 tokens of WordPiece.
LENGTHS = (100, 700)
PEER_FLAGS = "--parallel 8 --ctx-size 4096 --batch-size 2048 --ubatch-size 2048"


def requests(count: int) -> list[list[str]]:
    files = sorted(PROJECT.glob("tools/*/*.py"))
    source, rng = "".join(file.read_text("utf-8") for file in files), random.Random(0)

    def piece() -> str:
        start = rng.randrange(len(source) - LENGTHS[1])
        return source[start : start + rng.randint(*LENGTHS)]

    return [[piece() for _ in range(TEXTS_IN_REQUEST)] for _ in range(count)]


def tokens_per_second(server: Server, batches: list[list[str]]) -> float:
    def embed(batch: list[str]) -> int:
        reply = server.post("/v1/embeddings", input=batch, encoding_format="base64")
        assert len(reply["data"]) == len(batch)
        return int(reply["usage"]["prompt_tokens"])

    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        return sum(pool.map(embed, batches)) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, metavar="FILE.gguf")
    parser.add_argument("--peer", type=Path, required=True, metavar="LLAMA_SERVER")
    parser.add_argument("--peer-flags", action="append", metavar="FLAGS", help=PEER_FLAGS)
    parser.add_argument("--hone", type=Path, default=PROJECT / "target/release/hone")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--requests", type=int, default=4, help="in a round")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    commands = {"hone": [args.hone, "serve", "--model", args.model, f"--device={args.device}"]}
    for flags in args.peer_flags or [PEER_FLAGS]:
        peer = [args.peer, "--model", args.model, "--embeddings", "--log-disable"]
        commands[f"llama.cpp {flags}"] = peer + shlex.split(flags)

    batches = requests(args.requests * args.rounds + 1)
    rates: dict[str, list[float]] = {name: [] for name in commands}
    with ExitStack() as stack:
        servers = {it: stack.enter_context(listening(commands[it], args.model)) for it in commands}
        for server in servers.values():
            tokens_per_second(server, [batches[-1][:8]])
        for first in range(0, len(batches) - 1, args.requests):
            for name, server in servers.items():
                rates[name].append(tokens_per_second(server, batches[first:][: args.requests]))
    medians = {name: statistics.median(all_rates) for name, all_rates in rates.items()}
    for name, median in medians.items():
        print(f"{median:10,.0f} tok/s ({min(rates[name]):,.0f} to {max(rates[name]):,.0f})  {name}")
    own = medians.pop("hone")
    print(f"hone is {own / max(medians.values()):.2f} times as fast as llama.cpp's best")


if __name__ == "__main__":
    main()
