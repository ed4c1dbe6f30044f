"""Run a model with experts on the CPU under a cap of half its file, and without one. Linux only.

Checks that the results are equal, that hone and the file's cached pages stay under the cap, and
that decode takes at most 1.5 times an uncapped step plus its reads at the disk's best rate.
"""

import argparse
import mmap
import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools import PROJECT
from tools.checks import expect, run
from tools.processes import tree_counter
from tools.serving.server import Server, listening

MIB = 1 << 20
READ_BYTES, READS, READERS = 2 * MIB, 512, 8


@dataclass
class Outcome:
    log_probabilities: list[Any]
    # For each token of the last reply.
    seconds: float
    read_bytes: float
    most_bytes: int


def disk_rate(path: Path) -> float:
    """Of reads about as large as an expert, several at once and past the system's cache."""
    file, pieces = os.open(path, os.O_RDONLY | os.O_DIRECT), path.stat().st_size // READ_BYTES

    def read(_: int) -> int:
        with mmap.mmap(-1, READ_BYTES) as buffer:
            offsets = (random.randrange(pieces) * READ_BYTES for _ in range(READS // READERS))
            return sum(os.preadv(file, [buffer], offset) for offset in offsets)

    start = time.perf_counter()
    with ThreadPoolExecutor(READERS) as pool:
        total = sum(pool.map(read, range(READERS)))
    os.close(file)
    return total / (time.perf_counter() - start)


def drop_cached_pages(path: Path) -> None:
    """All but those that a process has mapped."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def held_bytes(server: Server, path: Path) -> int:
    """Its peak, or what it holds now with all that the system has cached of the file."""
    cached = int(run("fincore", "--bytes", "--noheadings", "--output=RES", path))
    peak, own = (tree_counter(server.pid, "status", name) << 10 for name in ("VmHWM", "RssAnon"))
    return max(peak, own + cached)


def limited(group: Path, cap: int) -> list[str | Path]:
    """What starts a command in this control group, of either version."""
    limit = "memory.max" if (group / "memory.max").exists() else "memory.limit_in_bytes"
    (group / limit).write_text(str(cap))
    return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs"]


def measure(args: argparse.Namespace, cap: int | None) -> Outcome:
    """A prompt, a reply that fills the cache, and one that is timed."""
    command = [args.hone, "serve", "--model", args.model, "--device=cpu", "--context=4096"]
    command += ["--no-tune", "--no-speculation", "--disk-cache=0"]
    if cap:
        command = (
            limited(args.group, cap) + command if args.group else [*command, f"--memory={cap}"]
        )
    prompt = random.Random(1).choices(range(256, 1000), k=args.prefill)
    requests = [(prompt, 1), (prompt[-1:], args.decode), (prompt[:1], args.decode)]
    outcome = Outcome([], 0, 0, 0)
    with (
        tempfile.TemporaryDirectory() as home,
        listening(command, args.model, os.environ | {"HONE_HOME": home}) as server,
    ):
        for seed, (tokens, count) in enumerate(requests):
            body = {"prompt": tokens, "max_tokens": count, "seed": seed, "temperature": 2.0}
            before, start = tree_counter(server.pid, "io", "read_bytes"), time.perf_counter()
            reply = server.choice("/v1/completions", **body, logprobs=5, ignore_eos=True)
            outcome.seconds = (time.perf_counter() - start) / count
            outcome.read_bytes = (tree_counter(server.pid, "io", "read_bytes") - before) / count
            outcome.log_probabilities.append(reply["logprobs"])
            if cap and not args.group and seed == 0:
                # What the load has copied is no longer mapped, so a real limit would drop it first.
                drop_cached_pages(args.model)
            outcome.most_bytes = max(outcome.most_bytes, held_bytes(server, args.model))
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file on the disk to be measured")
    parser.add_argument("--hone", type=Path, default=PROJECT / "target/release/hone")
    parser.add_argument("--group", type=Path, help="an empty cgroup, to cap in place of --memory")
    parser.add_argument("--prefill", type=int, default=256)
    parser.add_argument("--decode", type=int, default=96)
    args = parser.parse_args()
    cap = args.model.stat().st_size // 2

    whole = measure(args, None)
    drop_cached_pages(args.model)
    capped, rate = measure(args, cap), disk_rate(args.model)
    reading = capped.read_bytes / rate
    print(f"The disk reads {rate / 1e6:.0f} MB/s, and a token {capped.read_bytes / 1e6:.1f} MB")
    print(f"That takes {1e3 * reading:.1f} ms, and an uncapped step {1e3 * whole.seconds:.1f} ms")
    ratio = capped.seconds / (whole.seconds + reading)
    print(f"A capped step takes {1e3 * capped.seconds:.1f} ms, {ratio:.2f} times their sum")
    expect(capped.log_probabilities == whole.log_probabilities, "The log-probabilities are equal")
    expect(capped.most_bytes <= cap, f"It held {capped.most_bytes // MIB} of {cap // MIB} MiB")
    expect(ratio <= 1.5, "Decode is within 1.5 times what its reads allow")


if __name__ == "__main__":
    main()
