"""Serve a model beside another program that holds most of the card, and then takes more."""

import json
import os
import random
import statistics
import string
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.checks import expect, run
from tools.gpu.card import GIB, MIB, OtherProgram
from tools.gpu.kit import UNTUNED_K8V4, serving
from tools.serving.server import Server

# The API names no token ids. These tokens' ids are their characters' codes, so a reply that is
# held to them can be read again as a prompt.
LETTERS = [ord(letter) for letter in string.ascii_lowercase]
SAMPLING = {"temperature": 1.0, "ignore_eos": True, "logit_bias": dict.fromkeys(LETTERS, 100)}
# What a device's rounding explains in a few layers, as in the step `agreement`.
LOGPROB_LIMIT = 0.15
LEAST_SPEED = 0.9


@dataclass(frozen=True)
class Sizes:
    # What the other program leaves for each load.
    free: tuple[int, ...]
    # The load whose speed is compared with that under `cap`, and which then loses memory.
    disturbed: int
    cap: int
    # What the other program takes in one reply, and in the next, which must force a new plan.
    taken: tuple[int, int]
    prompt_tokens: int
    decode_tokens: int
    reply_tokens: int


CARD = Sizes(
    free=(24 * GIB, 16 * GIB, 12 * GIB, 8 * GIB),
    disturbed=16 * GIB,
    cap=15 * GIB,
    taken=(2 * GIB, 4 * GIB),
    prompt_tokens=4096,
    decode_tokens=128,
    reply_tokens=1000,
)
EMULATED = Sizes(
    free=(2 * GIB, GIB),
    disturbed=GIB,
    cap=GIB,
    taken=(256 * MIB, 704 * MIB),
    prompt_tokens=8,
    decode_tokens=3,
    reply_tokens=300,
)


def letters(count: int) -> list[int]:
    """Never the same twice, so that no saved context is found."""
    return random.choices(LETTERS, k=count)


class Crowded:
    def __init__(self, hone: Path, model: Path, device: str, untuned: bool) -> None:
        self.hone, self.model, self.device = hone, model, device
        self.flags = UNTUNED_K8V4 if untuned else ()
        self.sizes = EMULATED if "HONE_EMULATOR" in os.environ else CARD
        # So hone takes Vulkan by itself, as it does on other makers' cards.
        self.env = os.environ | ({"CUDA_VISIBLE_DEVICES": ""} if device == "vulkan" else {})
        self.failures: list[str] = []

    def check(self, only_free: list[int] | None) -> None:
        """One failure leaves the other loads their turn."""
        speeds = None
        with OtherProgram() as other:
            for free in only_free or self.sizes.free:
                other.leave(free)
                with self.loaded(f"with {free / GIB:g} GiB free") as server:
                    if server and free == self.sizes.disturbed:
                        speeds = self.speeds(server) if self.device == "cuda" else None
                        self.disturb(server, other)
        if speeds:
            cap = f"--gpu-memory={self.sizes.cap // MIB}MiB"
            with self.loaded(f"alone with {cap}", cap) as server:
                if server:
                    self.compare(speeds, self.speeds(server))
        expect(not self.failures, "\n  ".join([f"{len(self.failures)} failed", *self.failures]))

    @contextmanager
    def noting_failure(self, title: str) -> Iterator[None]:
        try:
            yield
        except (AssertionError, OSError) as error:
            body = error.read().decode() if hasattr(error, "read") else ""
            self.failures.append(f"{title}: {error} {body}")

    @contextmanager
    def loaded(self, title: str, *flags: str) -> Iterator[Server | None]:
        """`None` unless it answers on the device."""
        start, answering = time.monotonic(), None
        with serving(self.model, *self.flags, *flags, hone=self.hone, env=self.env) as server:
            with self.noting_failure(title):
                server.choice("/v1/completions", prompt=letters(8), max_tokens=4, **SAMPLING)
                status = self.status(server)
                claim = f"{title}, in {time.monotonic() - start:.0f} s: {status['device']}"
                expect(status["device"].startswith(self.device), claim)
                answering = server
            with self.noting_failure(title):
                yield answering

    def status(self, server: Server) -> Any:
        port = server.url.rpartition(":")[2]
        return json.loads(run(self.hone, "ps", "--json", "--port", port))[0]

    def speeds(self, server: Server) -> dict[str, float]:
        """Medians of three, after one to warm up."""
        rounds = []
        for _ in range(4):
            prompt, count = letters(self.sizes.prompt_tokens), self.sizes.decode_tokens
            body = {"prompt": prompt, "max_tokens": count, "temperature": 1.0, "ignore_eos": True}
            rounds.append(server.post("/v1/completions", **body)["timings"])
        return {
            phase: statistics.median(1000 * it[f"{key}_n"] / it[f"{key}_ms"] for it in rounds[1:])
            for phase, key in [("prefill", "prompt"), ("decode", "predicted")]
        }

    def compare(self, crowded: dict[str, float], capped: dict[str, float]) -> None:
        for phase, rate in crowded.items():
            share = rate / capped[phase]
            claim = f"{phase}: {rate:.1f} tok/s, {share:.1%} of {capped[phase]:.1f} under the cap"
            if self.sizes is EMULATED:
                print(f"{claim}; not judged under the emulator")
                continue
            with self.noting_failure("speed"):
                expect(share >= LEAST_SPEED, claim)

    def disturb(self, server: Server, other: OtherProgram) -> None:
        before = self.status(server)
        # Rounding adds up over a whole model, so an undisturbed reply shows how much is usual.
        usual, _ = self.reply_while_losing(0, self.sizes.reply_tokens // 4, server, other)
        limit = max(LOGPROB_LIMIT, 2 * usual)
        # It must outlast the taking, and a split on Vulkan writes more slowly.
        count = self.sizes.reply_tokens // (1 if self.device == "cuda" else 2)
        for taken in self.sizes.taken:
            with self.noting_failure(f"losing {taken / GIB:g} GiB"):
                distance, one_off = self.reply_while_losing(taken, count, server, other)
                claim = f"  its log-probabilities are {distance:.3f} from those read afresh"
                claim += f" (undisturbed {usual:.3f}, one position off {one_off:.2f})"
                expect(distance < limit < one_off, claim)
        after = self.status(server)
        expect(after["device"] != before["device"], f"at last: {after['device']}")
        kept = [(it["pid"], it["context_length"]) for it in (before, after)]
        expect(kept[0] == kept[1], f"its process and window, before and after: {kept}")

    def reply_while_losing(
        self, taken: int, count: int, server: Server, other: OtherProgram
    ) -> tuple[float, float]:
        """Checks that the reply is whole. Gives the mean distance of its log-probabilities from
        those of the same tokens read afresh, and the same with the tokens one position off."""
        prompt = letters(16)
        tokens: list[str] = []
        logprobs: list[float] = []
        has_begun = threading.Event()

        def read() -> None:
            body = {"prompt": prompt, "max_tokens": count, "stream": True, "logprobs": 0}
            try:
                for line in server.open("/v1/completions", **body, **SAMPLING):
                    chunk = json.loads(line[6:]) if line.startswith(b"data: {") else {}
                    if "error" in chunk:
                        raise AssertionError(chunk["error"])
                    for choice in chunk.get("choices", []):
                        tokens.extend(choice["logprobs"]["tokens"])
                        logprobs.extend(choice["logprobs"]["token_logprobs"])
                    if len(tokens) >= 8:
                        has_begun.set()
            finally:
                has_begun.set()

        with ThreadPoolExecutor(1) as pool:
            reading = pool.submit(read)
            has_begun.wait()
            first, start = len(tokens), time.monotonic()
            got = other.take(taken, gives_up=reading.done)
            last, seconds = len(tokens), time.monotonic() - start
            reading.result()
        claim = f"took {got / GIB:g} GiB in {seconds:.1f} s, from token {first} to {last}"
        expect(got == taken and last < len(tokens) == count, f"{claim} of {len(tokens)}")

        afresh = server.log_probabilities(prompt + list(map(ord, tokens)))[len(prompt) - 1 :]

        def distance(shift: int) -> float:
            pairs = zip(logprobs[first + shift :], afresh[first:], strict=False)
            return statistics.mean(abs(a - b) for a, b in pairs)

        return distance(0), distance(1)
