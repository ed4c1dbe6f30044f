"""Check and time hone on an NVIDIA card, through CUDA or Vulkan, from kit.sh's folder.

Needs Python with numpy and PyYAML, 50 GB in --models, and for one step compute-sanitizer.
Compiled kernels and tuning results stay in the kit's `home`: bring it along to save time.
"""

import argparse
import json
import os
import random
import re
import statistics
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.checks import expect, run
from tools.gpu.card import GIB, OtherProgram, card_bytes, peak_card_bytes
from tools.gpu.crowded import Crowded
from tools.gpu.experts import compare_cached_experts, run_larger_than_the_card
from tools.gpu.kit import (
    DENSE,
    KIT,
    LARGE_DENSE,
    MOE,
    SPLIT_CAP,
    UNTUNED_K8V4,
    expected_cache,
    generated,
    serving,
    use_kit,
)
from tools.gpu.peer import Peer
from tools.serving.server import Server

# Named, since what the self-check picks for random weights says nothing of a trained model.
CACHE = "--kv=k8v4"
# Model, sequences and depth.
ROWS = [(MOE, 1, 0), (MOE, 1, 65536), (MOE, 8, 16384), (DENSE, 1, 0), (DENSE, 1, 65536)]
# llama.cpp's decode on an H100 in tokens a second, and the bytes a second that the card reads.
SMALL, H100_LIMIT = "qwen3.5-4b", 3090e9
PEER_RATES = {MOE: 224, DENSE: 261, SMALL: 274}
# A preset of each family, with the nearest one that llama.cpp was measured on. Those come first,
# and the large files lie apart, since the next two are written while one is measured.
FAMILIES = {
    SMALL: SMALL,
    DENSE: DENSE,
    MOE: MOE,
    "gemma-3-4b": SMALL,
    "gemma-4-e4b": SMALL,
    "nemotron-3-nano-30b-a3b": MOE,
    "nemotron-3-nano-4b": SMALL,
    "lfm2.5-1.2b": SMALL,
    "gemma-4-26b-a4b": MOE,
    "lfm2-8b-a1b": MOE,
    "qwen2.5-7b": DENSE,
    "qwen3-30b-a3b": MOE,
    "qwen3-4b": SMALL,
}
# Each device's programs for testing and for profiling.
PROGRAMS = {"cuda": ("cuda", "profile"), "vulkan": ("wgpu", "wgpu_profile")}
KERNEL_TESTS = ("candidates::", "conformance::")
TEXT = (
    "The river rose all night, and by morning the lower fields were under water. The farmer "
    "counted his sheep twice, moved them to the hill behind the barn, and went in to breakfast.\n"
    "def mean(values):\n    return sum(values) / len(values)\n"
) * 2


def expect_all(check: Callable[[str], object], names: list[str]) -> None:
    """Runs the checks side by side, and prints each failure as it comes."""

    def passes(name: str) -> bool:
        start = time.monotonic()
        try:
            check(name)
            print(f"ok in {time.monotonic() - start:.0f} s: {name}", flush=True)
        except AssertionError as error:
            print(error, flush=True)
            return False
        return True

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failed = [name for name, ok in zip(names, pool.map(passes, names), strict=True) if not ok]
    claim = f"{len(names) - len(failed)} of {len(names)} passed"
    expect(bool(names) and not failed, ", not ".join([claim, *failed]))


class Steps:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.device: str = args.device
        self.tester, self.profiler = (KIT / name for name in PROGRAMS[self.device])

    def model(self, preset: str, *options: str) -> Path:
        return generated(self.args.models, preset, *options)

    def tests(self, kinds: tuple[str, ...], *wrapper: str) -> None:
        """A process for each test, so that a faulting kernel fails only its own."""
        listing = run(self.tester, "--list", "--ignored").splitlines()
        names = [line.removesuffix(": test") for line in listing if line.endswith(": test")]
        names = [name for name in names if name.startswith(kinds)]
        expect_all(lambda name: run(*wrapper, self.tester, "--ignored", "--exact", name), names)

    def suite(self) -> None:
        others = ("centring::", "faults::", "oracles::", "split::", "expert_cache::")
        self.tests((*KERNEL_TESTS, *others))
        alone = run(self.tester, "--ignored", "--test-threads=1", "memory::")
        print(alone.strip().splitlines()[-1])

    def shapes(self) -> None:
        """Six true-shape layers of each family, which hold every kind, against the reference."""

        def check(preset: str) -> None:
            path = self.model(preset, "--layers", "6")
            try:
                print(f"{preset}: {run(KIT / 'agreement', path)}", end="", flush=True)
            finally:
                path.unlink()

        expect_all(check, self.args.preset or list(FAMILIES))

    def first_load(self) -> None:
        """Sound models pass the self-check with their tuned settings."""

        def check(preset: str) -> None:
            path, flags = self.model(preset), [f"--device={self.device}"]
            start = time.monotonic()
            said = run(KIT / "hone", "bench", path, *flags, "--prefill=2", "--decode=1")
            notes = re.findall(r"^(?:Compared|Tuned|Checked|warning).*", said, re.MULTILINE)
            print(f"{preset} in {time.monotonic() - start:.0f} s:", *notes, sep="\n  ", flush=True)
            shown = json.loads(run(KIT / "hone", "show", path, *flags, "--json").splitlines()[-1])
            expect(shown["self_check"].startswith("passed"), f"{preset}: {shown['self_check']}")

        expect_all(check, self.args.preset or [MOE, DENSE])

    def sanitizer(self) -> None:
        tool = ["compute-sanitizer", "--tool", self.args.tool, "--error-exitcode", "9"]
        self.tests(KERNEL_TESTS, *tool)

    def agreement(self) -> None:
        """True-shape layers and real weights against the CPU."""
        layers = self.model(MOE, "--layers", "4")
        compare(self.device, layers, random.Random(1).choices(range(1000, 200000), k=200))
        if not self.args.real:
            return print("real weights: skipped, since --real names none")
        compare(self.device, self.args.real, TEXT)
        with serving(self.args.real, "--device", self.device) as server:
            question = [{"role": "user", "content": "What is the capital of France?"}]
            reply = server.choice(
                "/v1/chat/completions", messages=question, temperature=0, max_tokens=30
            )
            expect("Paris" in reply["message"]["content"], repr(reply["message"]["content"]))

    def measure(self, preset: str, *flags: str) -> dict[str, float]:
        options = ["--device", self.device, CACHE, "--prefill", "4096", "--json", *flags]
        *notes, result = run(KIT / "hone", "bench", self.model(preset), *options).splitlines()
        print(*[note for note in notes if note.startswith("Tuned")], preset, result, flush=True)
        return dict(json.loads(result))

    def bench(self) -> None:
        for preset, sessions, depth in ROWS:
            fill = ["--fill"] if self.args.fill else []
            self.measure(
                preset, "--decode", "64", "--sessions", str(sessions), "--depth", str(depth), *fill
            )

    def traffic(self, path: Path) -> tuple[float, float]:
        """Prints a model's untuned speed. Returns its decode's tokens and bytes a second."""
        options = ["--device", self.device, "--no-tune", "--prefill", "4096", "--decode", "64"]
        row = run(KIT / "hone", "bench", path, expected_cache(path), *options).splitlines()[-1]
        prefill, decode, gigabytes = map(float, row.split()[2:5])
        share = gigabytes * 1e9 / H100_LIMIT
        rates = f"{prefill:.0f} / {decode:.0f} tok/s"
        print(f"{path.stem}: {rates}, {share:.1%} of an H100's limit", flush=True)
        return decode, gigabytes * 1e9

    def families(self) -> None:
        """Each family's decode reads as fast as llama.cpp does on an H100 for the nearest model."""
        presets, peers, short = list(FAMILIES), {}, []
        with ThreadPoolExecutor(2) as pool:
            files = [pool.submit(self.model, preset) for preset in presets[:2]]
            for index, preset in enumerate(presets):
                files += [pool.submit(self.model, it) for it in presets[index + 2 : index + 3]]
                path = files[index].result()
                try:
                    rate, traffic = self.traffic(path)
                    if preset in PEER_RATES:
                        peers[preset] = PEER_RATES[preset] * traffic / rate
                    peer = peers[FAMILIES[preset]]
                    claim = f"  llama.cpp on {FAMILIES[preset]}: {peer / H100_LIMIT:.1%}"
                    expect(traffic >= peer, claim)
                except (AssertionError, KeyError) as error:
                    short.append(f"\n{preset}: {error}")
                path.unlink()
        expect(not short, f"{len(short)} of {len(presets)} failed or fell short{''.join(short)}")

    def types(self) -> None:
        for quant in ("q4_k_m", "iq4_xs", "mixed"):
            self.traffic(self.model(DENSE, "--layers", "8", "--quant", quant))

    def serve(self) -> None:
        """Sampled, streamed decode as a client sees it, against `hone bench` at the same depth."""
        bench = self.measure(MOE, "--decode", "512")["decode_tok_s"]
        prompt = random.Random(1).choices(range(1000, 200000), k=4096)
        with serving(self.model(MOE), "--device", self.device, CACHE, "--no-speculation") as server:
            rates = []
            for _ in range(3):
                sampling = {"temperature": 1.0, "top_p": 0.95, "top_k": 20, "presence_penalty": 1.5}
                reply = server.open(
                    "/v1/completions",
                    prompt=prompt,
                    max_tokens=513,
                    stream=True,
                    ignore_eos=True,
                    **sampling,
                )
                times = [time.perf_counter() for line in reply if line.startswith(b"data: {")]
                rates.append(512 / (times[-1] - times[0]))
        rate = statistics.median(rates)
        expect(rate >= 0.95 * bench, f"served: {rate:.1f} tok/s, {rate / bench:.1%} of the bench")

    def pause(self) -> None:
        """The longest wait of a stream while a long prompt is read."""
        script = [sys.executable, "-m", "tools.serving.check_workloads", "pause"]
        flags = [f"--hone={KIT / 'hone'}", f"--device={self.device}", *UNTUNED_K8V4]
        print(run(*script, self.model(MOE), *flags), end="")

    def refusal(self) -> None:
        """With the card nearly full: first the model does not fit, and later its context."""

        def answer(server: Server, tokens: int) -> str:
            try:
                server.choice("/v1/completions", prompt=[1000] * tokens, max_tokens=4)
            except urllib.error.HTTPError as error:
                return f"{error.code} {json.load(error)['error']['message']}"
            return "answered"

        with serving(self.model(DENSE), "--device", self.device, *UNTUNED_K8V4) as server:
            for tokens in (10, 100_000):
                with OtherProgram() as other:
                    other.leave(2 * GIB)
                    refusal = answer(server, tokens)
                    expect(len(re.findall(r"\d [MG]i?B", refusal)) >= 2, refusal)
                expect(answer(server, 10) == "answered", "and the next request is answered")

    def split(self) -> None:
        """Models that a 16 GB card cannot hold, with a 64k window, at a depth of 16k."""
        flags = [f"--device={self.device},cpu", f"--gpu-memory={SPLIT_CAP}", "--context=65536"]
        sizes = ["--depth=16384,61000", "--prefill=4096", "--decode=64", "--fill", CACHE]
        for preset in self.args.preset or (MOE, LARGE_DENSE):
            path, idle = self.model(preset), card_bytes()
            report, peak = peak_card_bytes(run, KIT / "hone", "bench", path, *flags, *sizes)
            print(report, end="")
            expect(peak - idle <= SPLIT_CAP, f"{preset}: {(peak - idle) / 2**30:.2f} GiB at most")

    def experts(self) -> None:
        peer = self.args.llama and Peer(self.args.llama / "llama-server", KIT / "llama.log")
        compare_cached_experts(self.args.models, self.args.untuned, peer)

    def large_experts(self) -> None:
        run_larger_than_the_card(self.args.models, self.args.untuned)

    def crowded(self) -> None:
        """With no flag, beside a program that holds most of the card and then takes more."""
        only_free = self.args.free and [int(gibibytes * GIB) for gibibytes in self.args.free]
        for preset in self.args.preset or [MOE]:
            model = self.model(preset)
            Crowded(self.args.hone, model, self.device, self.args.untuned).check(only_free)

    def profile(self) -> None:
        for preset in self.args.preset or (MOE, DENSE):
            workloads = ["1x1@65536", "8x1@16384", "1x4096@0", "1x4096@65536"]
            print(run(self.profiler, self.model(preset), *workloads), end="")


def compare(gpu: str, model: Path, prompt: str | list[int]) -> None:
    found = []
    for device in (gpu, "cpu"):
        with serving(model, "--device", device, *UNTUNED_K8V4) as server:
            found.append(server.log_probabilities(prompt))

    def distance(shift: int) -> float:
        return statistics.mean(abs(a - b) for a, b in zip(found[0][shift:], found[1], strict=False))

    # The CPU rounds activations to 8 bits, which explains about half of the limit.
    claim = f"{model.name}: log-probabilities are {distance(0):.3f} from the CPU's"
    expect(distance(0) < 0.15 < distance(1), f"{claim} ({distance(1):.2f} one position off)")


def main() -> None:
    names = ["suite", "shapes", "first_load", "families", "types", "sanitizer", "agreement"]
    names += ["bench", "serve", "pause", "refusal", "split", "crowded", "profile"]
    names += ["experts", "large_experts"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "steps", nargs="*", metavar="STEP", help=f"of {', '.join(names)}; default: all"
    )
    parser.add_argument("--device", choices=PROGRAMS, default="cuda")
    parser.add_argument("--models", type=Path, default=Path("/dev/shm"), help="for generated files")
    parser.add_argument("--real", type=Path, help="a GGUF file of SmolLM2-135M-Instruct")
    parser.add_argument("--tool", default="memcheck", help="compute-sanitizer's")
    parser.add_argument("--preset", action="append", help="in place of a step's own models")
    parser.add_argument("--fill", action="store_true", help="reach depths without a prefill")
    parser.add_argument("--llama", type=Path, help="for experts: the folder of a CUDA llama-server")
    parser.add_argument("--untuned", action="store_true", help="for crowded and the experts' steps")
    crowded = parser.add_argument_group("crowded")
    crowded.add_argument("--free", type=float, action="append", help="only with so many GiB free")
    crowded.add_argument("--hone", type=Path, default=KIT / "hone", help="in place of the kit's")
    args = parser.parse_args()
    if unknown := set(args.steps) - set(names):
        parser.error(f"no such step: {', '.join(unknown)}")
    use_kit(args.models)

    failed = []
    for name in args.steps or names:
        start = time.monotonic()
        step: Callable[[], None] = getattr(Steps(args), name)
        try:
            step()
        except (AssertionError, OSError) as error:
            failed.append(name)
            print(error.read() if isinstance(error, urllib.error.HTTPError) else error)
        verdict = "FAILED" if name in failed else "passed"
        print(f"== {name} {verdict} in {time.monotonic() - start:.0f} s", flush=True)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
