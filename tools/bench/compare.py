"""Run `hone bench` and llama.cpp in turn on one file, and print hone's speed as a ratio.

In each round llama.cpp runs with flash attention on and off, and its better figure counts, for
each phase. A ratio is the median over the rounds, with the lowest and highest in brackets.
Needs the native build of llama-cpp-python that llama_cpp_bench.py describes.
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys

from tools.bench.rounds import build_hone, median_and_range, new_parser

PHASES = ("prefill", "decode")
# Tokens a second, by depth and phase.
Rates = dict[tuple[int, str], float]


def measure(command: list[str]) -> Rates:
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        raise SystemExit(f"error: {' '.join(command)} failed")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    return {(line["depth"], phase): line[f"{phase}_tok_s"] for line in lines for phase in PHASES}


def report(sessions: int, rounds: list[tuple[Rates, Rates]]) -> None:
    print("| Sequences x depth | Phase | hone | llama.cpp | Ratio |\n|---|---|---|---|---|")
    for key in rounds[0][0]:
        ours, theirs = (statistics.median(it[side][key] for it in rounds) for side in (0, 1))
        ratios = [hone[key] / peer[key] for hone, peer in rounds]
        ratio = median_and_range(ratios)
        print(f"| {sessions} x {key[0]} | {key[1]} | {ours:.1f} | {theirs:.1f} | {ratio} |")


def main() -> None:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--depth", default="0", help="context depths, such as 0,4096")
    add("--prefill", type=int, default=512)
    add("--decode", type=int, default=32)
    add("--sessions", type=int, default=1)
    args = parser.parse_args()

    shared = ("depth", "prefill", "decode", "sessions", "threads")
    work = [args.model, *(f"--{name}={getattr(args, name)}" for name in shared)]
    hone = [args.hone or build_hone(), "bench", *work, "--device", args.device, "--json"]
    peer = [sys.executable, "-m", "tools.bench.llama_cpp_bench", *work, "--flash-attention"]
    rounds = []
    for number in range(args.rounds):
        print(f"round {number + 1} of {args.rounds}", file=sys.stderr)
        on, ours, off = measure([*peer, "on"]), measure(hone), measure([*peer, "off"])
        rounds.append((ours, {key: max(on[key], off[key]) for key in on}))
    report(args.sessions, rounds)


if __name__ == "__main__":
    main()
