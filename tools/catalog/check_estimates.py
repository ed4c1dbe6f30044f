"""Hold `hone recommend`'s estimates to what `hone bench` measures, and print the table of errors.

Needs no network. On a GPU machine without Rust, run it from a folder that kit.sh has filled.
The profiles and the measurements stay in --results and are used again, so a changed estimate can be
judged without timing anything. Exits with 1 if a limit is missed or a model is left out.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tools.gpu.card import card_bytes
from tools.gpu.kit import KIT, expected_cache, generated, serving, use_wheels
from tools.processes import counter

CONTEXT, FIRST_PROMPT, DECODE = 65536, 13000, 24
PREFILL = {"cpu": 512, "cuda": 4096}
MEDIAN_ERROR, WORST_ERROR, MEMORY_SLACK = 0.15, 0.30, 0.15


@dataclass(frozen=True)
class Subject:
    preset: str
    layers: dict[str, int]  # by device; fewer than the model's save time
    calibrates: tuple[str, ...] = ()  # the devices whose constants were fitted on it


SUBJECTS = [
    Subject("llama-3.1-8b", {"cpu": 4, "cuda": 32}, ("cpu", "cuda")),
    Subject("qwen3.6-35b-a3b", {"cpu": 4, "cuda": 40}, ("cpu", "cuda")),
    Subject("qwen3.5-4b", {"cpu": 8, "cuda": 32}, ("cpu",)),
    Subject("gemma-4-e4b", {"cpu": 6, "cuda": 42}, ("cpu", "cuda")),
    Subject("lfm2.5-1.2b", {"cpu": 16, "cuda": 16}, ("cpu",)),
    Subject("qwen3.6-27b", {"cpu": 4, "cuda": 64}),
    Subject("qwen3-30b-a3b", {"cpu": 4, "cuda": 16}),
    Subject("gemma-4-26b-a4b", {"cpu": 6, "cuda": 12}),
    Subject("lfm2-8b-a1b", {"cpu": 10, "cuda": 24}),
    Subject("nemotron-3-nano-30b-a3b", {"cpu": 7, "cuda": 14}),
]


def hone_json(hone: Path, *arguments: str | Path) -> Any:
    """In a new home, where no measured speed can replace an estimate."""
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {"HONE_HOME": home}
        return json.loads(subprocess.check_output([hone, *arguments, "--json"], env=environment))


@cache
def steady_profile(hone: Path) -> Any:
    return hone_json(hone, "hardware")


def model_file(args: argparse.Namespace, subject: Subject) -> Path:
    layers = subject.layers[args.device]
    return generated(args.models, subject.preset, f"--layers={layers}", f"--context={2 * CONTEXT}")


def server_bytes(args: argparse.Namespace, model: Path, environment: dict[str, str]) -> int:
    """The peak of a server's own process once it has read a prompt. `hone bench` has none."""
    flags = ["--device=cpu", "--no-tune", expected_cache(model, args.hone)]
    with serving(model, *flags, hone=args.hone, env=environment) as server:
        server.choice("/v1/completions", prompt="Hello", max_tokens=1)
        return counter(server.pid, "status", "VmHWM") << 10


def measure(args: argparse.Namespace, model: Path) -> dict[str, Any]:
    """A processor's profile is taken anew, since a shared machine's bandwidth drifts."""
    prefill, on_card = PREFILL[args.device], args.device == "cuda"
    depths = f"--depth=0,{CONTEXT - prefill - DECODE - 2}"
    sizes = [depths, f"--prefill={prefill}", f"--decode={DECODE}", "--fill"]
    sizes.append(expected_cache(model, args.hone))
    command = [args.hone, "bench", model, *sizes, "--device", args.device, "--no-tune", "--json"]
    environment = os.environ | {"HONE_HOME": str(args.results / "home")}
    beside = 0 if on_card else server_bytes(args, model, environment)
    hardware = steady_profile(args.hone) if on_card else hone_json(args.hone, "hardware")
    idle = peak = card_bytes() if on_card else 0
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdout=output, env=environment)
        while not (ended := os.wait4(process.pid, os.WNOHANG if on_card else 0))[0]:
            peak = max(peak, card_bytes())
        if ended[1]:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(ended[1]), command)
        output.seek(0)
        short, deep = map(json.loads, output)
    peak = peak - idle if on_card else (ended[2].ru_maxrss << 10) + beside
    return {"hardware": hardware, "short": short, "deep": deep, "peak": peak}


def compare(
    args: argparse.Namespace, model: Path, run: dict[str, Any]
) -> list[tuple[float, float]]:
    """Estimated and measured: short decode, deep decode, the first prompt, and memory."""

    profile = args.results / "hardware.json"
    profile.write_text(json.dumps(run["hardware"]))

    def estimate(context: int) -> Any:
        flags = [f"--hardware={profile}", f"--context={context}", f"--device={args.device}"]
        return hone_json(args.hone, "recommend", model, *flags)["models"][0]

    # A token's time grows evenly with its depth, so two prefills give that of the prompt's middle.
    prefill, whole = PREFILL[args.device], estimate(CONTEXT)
    near, far = (1 / run[it]["prefill_tok_s"] for it in ("short", "deep"))
    middle = near + (far - near) * (FIRST_PROMPT - prefill) / 2 / run["deep"]["depth"]
    return [
        (estimate(prefill)["decode_deep_tok_s"]["value"], run["short"]["decode_tok_s"]),
        (whole["decode_deep_tok_s"]["value"], run["deep"]["decode_tok_s"]),
        (whole["first_prompt_seconds"]["value"], FIRST_PROMPT * middle),
        (whole["memory_bytes"] / 2**20, run["peak"] / 2**20),
    ]


def cell(estimate: float, actual: float) -> str:
    digits = (actual < 100) + (actual < 10) + (actual < 1)
    return f"{estimate:,.{digits}f}, {actual:,.{digits}f} ({estimate / actual - 1:+.0%})"


def summarise(rows: list[list[tuple[float, float]]]) -> bool:
    errors = [[estimate / actual - 1 for estimate, actual in row] for row in rows]
    holds = True
    for name, columns in (("Decode", (0, 1)), ("First prompt", (2,))):
        sizes = [abs(row[column]) for row in errors for column in columns]
        print(f"{name}: median error {statistics.median(sizes):.1%}, worst {max(sizes):.1%}")
        holds &= statistics.median(sizes) < MEDIAN_ERROR and max(sizes) < WORST_ERROR
    slack = [1 - row[3][1] / row[3][0] for row in rows]
    print(f"Peak memory: {min(slack):.1%} to {max(slack):.1%} below the estimate")
    return holds and min(slack) >= 0 and max(slack) <= MEMORY_SLACK


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("presets", nargs="*", metavar="PRESET", help="default: all ten")
    add("--device", choices=PREFILL, required=True)
    add("--hone", type=Path, default=KIT / "hone", help="a release build")
    add("--models", type=Path, default=Path("/dev/shm"), help="for 20 GB of files, or 80 on a card")
    add("--results", type=Path, default=Path("estimates"))
    add("--seconds", type=float, help="start no model after this long; default on a card: 210")
    args, start = parser.parse_args(), time.monotonic()
    subjects = [it for it in SUBJECTS if it.preset in args.presets or not args.presets]
    if len(subjects) < len(args.presets):
        parser.error(f"the presets are {', '.join(it.preset for it in SUBJECTS)}")
    seconds = args.seconds or (210 if args.device == "cuda" else float("inf"))
    use_wheels()
    args.results.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        models = list(pool.map(lambda it: model_file(args, it), subjects))
    # Writing the new files back would take bandwidth from the first runs.
    os.sync()

    print("| Model | Layers | Fitted on | Short | Deep | First prompt, s | Memory, MiB |")
    print("|---" * 7 + "|")
    rows = []
    for subject, model in zip(subjects, models, strict=True):
        result = args.results / f"{subject.preset}-{subject.layers[args.device]}.json"
        try:
            if not result.exists() and time.monotonic() - start < seconds:
                result.write_text(json.dumps(measure(args, model)))
            rows.append(compare(args, model, json.loads(result.read_text())))
        except (subprocess.CalledProcessError, FileNotFoundError) as error:
            print(f"left out {subject.preset}: {error}", file=sys.stderr)
            continue
        cells = [cell(*pair) for pair in rows[-1]]
        fitted = "yes" if args.device in subject.calibrates else "no"
        print(
            "",
            subject.preset,
            subject.layers[args.device],
            fitted,
            *cells,
            "",
            sep=" | ",
            flush=True,
        )
    sys.exit(0 if rows and summarise(rows) and len(rows) == len(subjects) else 1)


if __name__ == "__main__":
    main()
