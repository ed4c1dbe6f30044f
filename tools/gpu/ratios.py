"""Time hone and llama.cpp in turn on generated models, on an NVIDIA card or on its host's CPU.

Runs from kit.sh's folder. hone is untuned, and llama.cpp's best setting for each phase counts.
"""

import argparse
import json
import os
from pathlib import Path

from tools.checks import run
from tools.gpu.kit import KIT, expected_cache, generated, use_kit

PREFILL, DECODE = {"cuda": 4096, "cpu": 512}, {"cuda": 64, "cpu": 32}
PEER_FLAGS = {"cuda": "-fa 1 -b 4096 -ub 1024,4096", "cpu": f"-fa 0,1 -t {os.cpu_count()}"}


def own_rates(model: Path, device: str) -> tuple[float, float]:
    sizes = [f"--prefill={PREFILL[device]}", f"--decode={DECODE[device]}"]
    flags = [f"--device={device}", "--no-tune", expected_cache(model), "--json"]
    result = json.loads(run(KIT / "hone", "bench", model, *sizes, *flags).splitlines()[-1])
    return result["prefill_tok_s"], result["decode_tok_s"]


def peer_rates(program: Path, model: Path, device: str) -> tuple[float, float]:
    flags = f"{PEER_FLAGS[device]} -p {PREFILL[device]} -n {DECODE[device]} -r 2 -o jsonl".split()
    # Else it would lend the card its prefill.
    hidden = ["env", "CUDA_VISIBLE_DEVICES="] * (device == "cpu")
    lines = run(*hidden, program, "-m", model, *flags).splitlines()
    results = [json.loads(line) for line in lines if line.startswith("{")]

    def best(count: str) -> float:
        return float(max(rate for it in results if it[count] for rate in it["samples_ts"]))

    return best("n_prompt"), best("n_gen")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", type=Path, help="a native CUDA build of llama-bench")
    parser.add_argument("device", choices=PREFILL)
    parser.add_argument("cases", nargs="+", help="a preset and its options, as one argument")
    parser.add_argument("--models", type=Path, default=Path("/dev/shm"), help="for generated files")
    args = parser.parse_args()
    use_kit(args.models)
    for case in args.cases:
        try:
            model = generated(args.models, *case.split())
            own = own_rates(model, args.device)
            peer = peer_rates(args.llama_bench, model, args.device)
        except AssertionError as error:
            print(f"| {case} | {error} |", flush=True)
            continue
        rates = [f"{prefill:,.0f} / {decode:,.1f}" for prefill, decode in (own, peer)]
        ratios = " / ".join(f"{a / b:.2f}" for a, b in zip(own, peer, strict=True))
        print(f"| {case} | {rates[0]} | {rates[1]} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
