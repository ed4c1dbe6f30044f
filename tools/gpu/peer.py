"""Run llama.cpp's server on an NVIDIA card, beside hone's, from kit.sh's folder.

`sessions` plays `hone session-bench` against both. `offload` times llama.cpp's ways to run a model
that is larger than the card, under the cap of check.py's `split`.
"""

import argparse
import json
import math
import os
import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.checks import run
from tools.gpu.card import card_bytes, peak_card_bytes
from tools.gpu.kit import DENSE, KIT, LARGE_DENSE, MOE, SPLIT_CAP, generated, serving, use_kit
from tools.processes import tree_counter
from tools.serving.server import Server, listening

WINDOW, DEPTH, PREFILL, DECODE = 65536, 16384, 4096, 64
# llama.cpp reserves its context, so each workload gets just the slots and tokens that it needs.
SLOTS = {
    "prose": f"-np 1 -c {WINDOW}",
    "coding": f"-np 2 -c {WINDOW} --kv-unified",
    "sub-agents": f"-np 8 -c {8 * 24576}",
}
MICRO_BATCH = {MOE: 4096, DENSE: 2048}
SMALL_CACHE = "-ctk q8_0 -ctv q8_0"
# Flags that end in a number, a first guess at it, and the MiB that one more takes of the card.
OFFLOADS = {
    MOE: [
        ("-ub 4096 --n-cpu-moe", 20, -450),
        (f"-ub 512 {SMALL_CACHE} --n-cpu-moe", 16, -450),
        (f"-ub 512 {SMALL_CACHE} --cpu-moe --moe-cache-mib", 11000, 1),
    ],
    LARGE_DENSE: [
        (f"-ub 2048 {SMALL_CACHE} --n-cpu-ffn", 32, -150),
        (f"-ub 512 {SMALL_CACHE} --n-cpu-ffn", 28, -150),
    ],
}


@dataclass
class Peer:
    program: Path
    log: Path

    def serving(self, model: Path, flags: str) -> AbstractContextManager[Server]:
        usual = f"-ngl 999 -fit off -fa on -b 4096 -bs -lm none -lv 4 {flags}".split()
        return listening([self.program, "-m", model, *usual], model, log=self.log)


def resident_bytes(pid: int) -> int:
    return tree_counter(pid, "status", "VmRSS") << 10


def play(server: Server, name: str, workload: str, idle: int) -> None:
    """Memory is the host's and the card's together: once loaded, and after the workload."""
    server.choice("/v1/completions", prompt=[1000] * PREFILL, max_tokens=2)
    on_card = card_bytes()
    before = resident_bytes(server.pid) + on_card - idle
    flags = [f"--workload={workload}", f"--pid={server.pid}", "--json"]
    report = run(KIT / "hone", "session-bench", server.url, *flags)
    after = resident_bytes(server.pid) + card_bytes() - idle
    result = json.loads(report[report.index("{") :])["results"][0]
    figures = {key: value for key, value in result.items() if isinstance(value, int | float)}
    memory = {"loaded_mib": before >> 20, "after_mib": after >> 20}
    memory["card_growth_mib"] = (card_bytes() - on_card) >> 20
    print(name, server.model, workload, json.dumps(figures | memory), flush=True)


@contextmanager
def configured_template(template: Path) -> Iterator[None]:
    """hone has no flag for it. The home is kept, so later checks must not find the setting."""
    path = Path(os.environ["HONE_HOME"], "config.toml")
    if path.exists():
        raise SystemExit(f"error: {path} would be overwritten; move it, or unset HONE_HOME")
    path.write_text(f"template = {json.dumps(str(template.absolute()), ensure_ascii=False)}")
    try:
        yield
    finally:
        path.unlink()


def sessions(args: argparse.Namespace) -> None:
    template = f"--chat-template-file {args.template}"
    own = ["--device=cuda", "--no-speculation", "--disk-cache=0"]
    with configured_template(args.template):
        for preset in args.preset or (MOE, DENSE):
            model, idle = generated(args.models, preset), card_bytes()
            for workload in args.workload or SLOTS:
                sizes = f"{SLOTS[workload]} -ub {MICRO_BATCH[preset]} --cache-ram 0"
                with args.peer.serving(model, f"{sizes} {template}") as server:
                    play(server, "llama.cpp", workload, idle)
                with serving(model, *own) as server:
                    play(server, "hone", workload, idle)


def time_deep(server: Server, depth: int, prefill: int, decode: int) -> Any:
    """Samples as `hone bench` does. The first reply also fills a cache of experts."""
    tokens = random.Random(1).choices(range(1000, 200000), k=depth + prefill)
    settings = {"temperature": 2.0, "top_k": 40, "top_p": 1, "min_p": 0, "ignore_eos": True}

    def reply(prompt: list[int]) -> Any:
        body = {"prompt": prompt, "n_predict": decode, "return_tokens": True}
        return server.post("/completion", **body, **settings)

    first = reply(tokens[:depth])
    return reply(tokens[:depth] + first["tokens"] + tokens[depth + 1 :])["timings"]


def offload(args: argparse.Namespace) -> None:
    for preset in args.preset or OFFLOADS:
        model, idle = generated(args.models, preset), card_bytes()
        for flags, guess, mebibytes in OFFLOADS[preset]:
            flags = f"-np 1 -c {WINDOW} {flags}"
            with args.peer.serving(model, f"{flags} {guess} -lm mmap"):
                spare = (SPLIT_CAP - card_bytes() + idle) / 2**20
            steps = math.floor(spare / abs(mebibytes))
            flags += f" {guess + (steps if mebibytes > 0 else -steps)}"
            try:
                with args.peer.serving(model, flags) as server:
                    timings, peak = peak_card_bytes(time_deep, server, DEPTH, PREFILL, DECODE)
            except OSError as error:
                print(f"{preset} {flags}: {error}; see llama.cpp's log", flush=True)
                continue
            rates = f"{timings['prompt_per_second']:.0f} / {timings['predicted_per_second']:.1f}"
            sizes = f"{timings['prompt_n']} tokens, {(peak - idle) / 2**30:.2f} GiB"
            print(f"{preset} {flags}: {rates} tok/s ({sizes})", flush=True)


def main() -> None:
    steps = {"sessions": sessions, "offload": offload}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=steps)
    parser.add_argument("llama_server", type=Path, help="a CUDA build of llama-server")
    parser.add_argument("--template", type=Path, help="for sessions: a chat template with tools")
    parser.add_argument("--models", type=Path, default=Path("/dev/shm"), help="for generated files")
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for llama.cpp's log")
    parser.add_argument("--preset", action="append")
    parser.add_argument("--workload", action="append", choices=SLOTS)
    args = parser.parse_args()
    if args.step == "sessions" and not args.template:
        parser.error("sessions needs --template")
    use_kit(args.models)
    args.peer = Peer(args.llama_server, args.out / "llama.log")
    steps[args.step](args)


if __name__ == "__main__":
    main()
