"""What the comparisons of `hone bench` with llama.cpp share: flags, the build, and the ratio."""

import argparse
import json
import os
import statistics
import subprocess
import sys


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("model", metavar="FILE.gguf")
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    add("--threads", type=positive, default=cores, help="for both engines")
    add("--rounds", type=positive, default=3)
    add("--device", default="cpu", help="hone's; the peer uses what it was built for")
    add("--hone", help="the program to measure; by default, a release build of this project")
    return parser


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be positive")
    return int(text)


def build_hone() -> str:
    build = ["cargo", "build", "--release", "--package", "hone", "--message-format", "json"]
    messages = map(json.loads, subprocess.check_output(build).splitlines())
    return next(str(it["executable"]) for it in messages if it.get("executable"))


def median_and_range(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
