"""Measure how `hone serve` treats agent workloads, on servers of its own. Linux only.

  resume  a long conversation after an idle unload and after a restart
  memory  what context costs as K8V4 and as f16, and what ten idle unloads leave
  pause   a stream's longest pause, and a short request, while a long prompt is read
  copy    decode speed with and without drafts, while real weights copy a file
  prose   the same while they write essays, in alternating runs
  soak    clients that connect, cancel and overflow, within a memory budget

Prints one JSON line, and exits with 1 if a figure is beyond its limit.
"""

import argparse
import itertools
import json
import random
import statistics
import tempfile
import threading
import time
import urllib.request
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any

from tools import PROJECT
from tools.processes import counter
from tools.serving.server import DIRECT, Server, serving_from

Json = dict[str, Any]
Outcome = tuple[Json, bool]
MIB = 1 << 20
TOKENS = range(32, 127)


def serve(args: argparse.Namespace, *flags: str) -> AbstractContextManager[Server]:
    return serving_from(args.home, args.hone, args.model, *args.flags, *flags)


def loaded_models(server: Server, home: str) -> list[Json]:
    token = {"x-hone-token": Path(home, "token").read_text().strip()}
    with DIRECT.open(urllib.request.Request(f"{server.url}/hone/ps", headers=token)) as reply:
        return list(json.load(reply)["models"])


def wait_until_unloaded(server: Server, home: str) -> None:
    while loaded_models(server, home):
        time.sleep(0.1)


def mebibytes(server: Server, home: str) -> float:
    """The resident memory of the server and its models' processes."""
    models: int = sum(model["memory_bytes"] for model in loaded_models(server, home))
    return ((counter(server.pid, "status", "VmRSS") << 10) + models) / MIB


def completion(prompt: list[int], max_tokens: int) -> Json:
    return {"prompt": prompt, "max_tokens": max_tokens, "temperature": 0, "ignore_eos": True}


def complete(server: Server, prompt: list[int], max_tokens: int = 1) -> Any:
    return server.post("/v1/completions", **completion(prompt, max_tokens))["timings"]


def tokens(count: int) -> list[int]:
    return random.choices(TOKENS, k=count)


def resume(args: argparse.Namespace) -> Outcome:
    # Always the same, so that a kept home spares the next run its long prefill.
    history = random.Random(0).choices(TOKENS, k=args.tokens or 60_000)
    flags = (f"--context={len(history) + 1024}", "--idle-unload=1")

    def next_turn(server: Server) -> Json:
        history.extend(tokens(50))
        start = time.monotonic()
        share = complete(server, history)["cache_n"] / len(history)
        return {"cached": round(share, 4), "seconds": round(time.monotonic() - start, 2)}

    with serve(args, *flags) as server:
        figures = {"cold": next_turn(server)}
        idle_from = time.monotonic() + 1
        wait_until_unloaded(server, args.home)
        figures["saving"] = {"seconds": round(time.monotonic() - idle_from, 2)}
        figures["after_unload"] = next_turn(server)
    with serve(args, *flags) as server:
        figures["after_restart"] = next_turn(server)
    warm = [figures["after_unload"], figures["after_restart"]]
    return figures, all(turn["cached"] >= 0.99 and turn["seconds"] < 10 for turn in warm)


def memory(args: argparse.Namespace) -> Outcome:
    count = args.tokens or 4000
    figures = {}
    for cache in ("k8v4", "f16"):
        with serve(args, f"--kv={cache}", f"--context={count + 2048}", "--disk-cache=0") as server:
            # The first prompt also commits the working memory.
            prompt = tokens(1024)
            complete(server, prompt)
            before = mebibytes(server, args.home)
            prompt += tokens(count)
            complete(server, prompt)
            grown = mebibytes(server, args.home)
            for _ in range(4):
                complete(server, prompt + tokens(20))
            figures[f"{cache}_mib"] = round(grown - before, 1)
            further = (mebibytes(server, args.home) - grown) / 4
            figures[f"{cache}_further_agent_mib"] = round(further, 1)
    left = []
    with serve(args, "--idle-unload=1") as server:
        for _ in range(10):
            server.post("/v1/completions", prompt="Hello", max_tokens=4)
            wait_until_unloaded(server, args.home)
            left.append(mebibytes(server, args.home))
    figures["unloaded_mib"] = round(max(left), 1)
    return figures, figures["k8v4_mib"] <= figures["f16_mib"] / 2 and max(left) * MIB < 50e6


def pause(args: argparse.Namespace) -> Outcome:
    count = args.tokens or 30_000
    arrivals: list[float] = []
    done = threading.Event()

    def listen(server: Server) -> None:
        # With log-probabilities, every token has a chunk of its own.
        body = completion(tokens(8), 10**6) | {"stream": True, "logprobs": 0}
        with closing(server.send("/v1/completions", **body)) as connection:
            lines = itertools.takewhile(lambda _: not done.is_set(), connection.getresponse())
            arrivals.extend(time.monotonic() for line in lines if b"token_logprobs" in line)

    flags = (f"--context={count + 1024}", "--no-speculation", "--disk-cache=0")
    with serve(args, *flags) as server, ThreadPoolExecutor() as pool:
        stream = pool.submit(listen, server)
        while len(arrivals) < 20 and not stream.done():
            time.sleep(0.01)
        start = time.monotonic()
        long = pool.submit(complete, server, tokens(count))
        time.sleep(1)
        complete(server, tokens(50), 4)
        short_seconds = time.monotonic() - start - 1
        long.result()
        long_seconds = time.monotonic() - start
        done.set()
    gaps = [later - earlier for earlier, later in itertools.pairwise(arrivals)]
    step, longest = statistics.median(gaps[:19]), max(gaps[19:])
    times = {"step": step, "longest_pause": longest, "short": short_seconds, "long": long_seconds}
    holds = longest <= max(0.5, 3 * step) and short_seconds < long_seconds / 2
    return {f"{name}_seconds": round(value, 3) for name, value in times.items()}, holds


def ask(server: Server, prompt: str, max_tokens: int) -> tuple[float, str]:
    """The decode speed and the text of a greedy answer."""
    messages = [{"role": "user", "content": prompt}]
    body = {"messages": messages, "max_tokens": max_tokens, "temperature": 0}
    reply = server.post("/v1/chat/completions", **body)
    speed = 1000 * (reply["timings"]["predicted_n"] - 1) / reply["timings"]["predicted_ms"]
    return speed, reply["choices"][0]["message"]["content"]


def copy(args: argparse.Namespace) -> Outcome:
    lines = (PROJECT / "tools/bench/llama_cpp_bench.py").read_text().splitlines()[-100:]
    request = "Write this whole file again, with `warm_up` renamed `preheat`."
    prompt = "\n".join(["```python", *lines, "```", request])
    with serve(args) as drafting, serve(args, "--no-speculation") as plain:
        # Without drafts, a few tokens tell the speed, which only falls with depth.
        (fast, text), (slow, _) = ask(drafting, prompt, 2000), ask(plain, prompt, 64)
    copied = sum(line in text for line in lines)
    figures = {"tok_s": round(fast, 1), "plain_tok_s": round(slow, 1), "lines_copied": copied}
    return figures, fast >= 2 * slow and copied >= 90


def prose(args: argparse.Namespace) -> Outcome:
    subjects = "lighthouses rivers bakeries tides moss glass chess deserts bees clocks bridges"
    ratios = []
    with serve(args) as drafting, serve(args, "--no-speculation") as plain:
        for turn, subject in enumerate(subjects.split()):
            essay = f"Write a long essay about {subject}."
            order = (drafting, plain) if turn % 2 else (plain, drafting)
            speeds = {server.pid: ask(server, essay, args.tokens or 100)[0] for server in order}
            ratios.append(round(speeds[drafting.pid] / speeds[plain.pid], 3))
    median = statistics.median(ratios)
    return {"ratio": median, "ratios": ratios}, median > 0.97


def soak(args: argparse.Namespace) -> Outcome:
    prefixes = [tokens(random.randrange(100, 1500)) for _ in range(40)]
    end = time.monotonic() + args.seconds

    def visit(server: Server) -> str:
        kind = random.choice(["whole", "streamed", "streamed", "cancelled", "too long"])
        prompt = random.choice(prefixes) + tokens(5000 if kind == "too long" else 30)
        body = completion(prompt, random.randrange(1, 200)) | {"stream": kind != "whole"}
        with closing(server.send("/v1/completions", **body)) as connection:
            if kind == "cancelled":
                time.sleep(random.random())
                return kind
            reply = connection.getresponse()
            text = reply.read()
        if reply.status == 503 and reply.getheader("Retry-After"):
            time.sleep(0.5)
            return "refused"
        if kind == "too long":
            return kind if reply.status == 400 else "failed"
        return kind if reply.status == 200 and b'"finish_reason":"length"' in text else "failed"

    def client(server: Server) -> Counter[str]:
        return Counter(visit(server) for _ in iter(lambda: time.monotonic() < end, False))

    flags = (f"--memory={args.memory}M", "--context=4096", "--max-requests=24", "--disk-cache=64M")
    with serve(args, *flags) as server, ThreadPoolExecutor(32) as pool:
        clients, peak = [pool.submit(client, server) for _ in range(32)], 0.0
        while not all(it.done() for it in clients):
            peak = max(peak, mebibytes(server, args.home))
            time.sleep(0.5)
        counts = sum((it.result() for it in clients), Counter[str]())
    figures: Json = {"failed": 0, **counts, "peak_mib": round(peak, 1)}
    return figures, figures["failed"] == 0 and peak <= args.memory


def main() -> None:
    runs: list[Callable[[argparse.Namespace], Outcome]] = [resume, memory, pause, copy, prose, soak]
    checks = {run.__name__: run for run in runs}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("check", choices=checks)
    parser.add_argument("model")
    parser.add_argument("--hone", default="target/release/hone")
    parser.add_argument("--home", help="a HONE_HOME to keep, instead of a temporary one")
    parser.add_argument("--tokens", type=int, help="the length of the long prompt or reply")
    parser.add_argument("--seconds", type=int, default=600, help="of the soak")
    parser.add_argument("--memory", type=int, default=200, help="the soak's budget in MiB")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as home:
        args.home, args.flags = args.home or home, flags
        figures, holds = checks[args.check](args)
    print(json.dumps({"check": args.check} | figures))
    raise SystemExit(0 if holds else 1)


if __name__ == "__main__":
    main()
