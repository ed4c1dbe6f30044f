"""Models with more experts than the card may hold: their speed, and the memory that they take."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.checks import expect, run
from tools.gpu.card import GIB, MIB, card_bytes, peak_card_bytes
from tools.gpu.kit import KIT, MOE, generated
from tools.gpu.peer import SMALL_CACHE, Peer, time_deep

SMALL_CAP, LARGE_CAP = 7 * GIB, 24 * GIB
# On 50,000 tokens, the busiest quarter of OLMoE-1B-7B's experts got 52% of the choices:
# https://github.com/JustVugg/colibri/issues/864
SKEWED = "--skew=0.52"
# Each engine reads and writes this much twice. The first turn fills its cache, and is not timed.
PREFILL, DECODE = 512, 256
# llama.cpp reserves its context, so it gets no more than it needs.
PEER_FLAGS = f"-np 1 -c 2048 -ub 512 {SMALL_CACHE}"
PEER_CPU_SHARES = (0, 0.5, 0.8)
MOE_LAYERS, MOE_LAYER_BYTES = 40, 450 * MIB


def decode_rate(model: Path, cap: int, untuned: bool) -> float:
    """Also prints hone's plan, and where the time of its steps goes."""
    flags = ["--device=cuda,cpu", f"--gpu-memory={cap}", "--context=65536", "--kv=k8v4", "--json"]
    flags += ["--depth=0,0", f"--prefill={PREFILL}", f"--decode={DECODE}", *["--no-tune"] * untuned]
    log = f"HONE_CUDA_EXPERT_LOG={DECODE // 3 - 1}"
    command = ["env", log, KIT / "hone", "bench", model, *flags]
    start, idle = time.monotonic(), card_bytes()
    report, peak = peak_card_bytes(run, *command)
    print(report, end="")
    taken = f"{(peak - idle) / GIB:.2f} GiB at most, in {time.monotonic() - start:.0f} s"
    expect(peak - idle <= cap, f"{model.stem}: {taken}")
    results = [json.loads(line) for line in report.splitlines() if line.startswith("{")]
    return float(results[-1]["decode_tok_s"])


def peer_rate(peer: Peer, model: Path, flags: str) -> float:
    """Zero if it fails."""
    start, idle = time.monotonic(), card_bytes()
    try:
        with peer.serving(model, f"{PEER_FLAGS} {flags}") as server:
            timings, peak = peak_card_bytes(time_deep, server, PREFILL, PREFILL, DECODE)
    except OSError as error:
        print(f"llama.cpp {flags}: {error}; see {peer.log}", flush=True)
        return 0
    rates = f"{timings['prompt_per_second']:.0f} / {timings['predicted_per_second']:.1f} tok/s"
    taken = f"{(peak - idle) / GIB:.2f} GiB, in {time.monotonic() - start:.0f} s"
    print(f"llama.cpp on {model.stem}, {flags}: {rates} ({taken})", flush=True)
    return float(timings["predicted_per_second"])


def best_peer_rates(peer: Peer, skewed: Path, even: Path) -> list[float]:
    idle = card_bytes()
    with peer.serving(skewed, f"{PEER_FLAGS} --cpu-moe -lm mmap"):
        spare = SMALL_CAP - (card_bytes() - idle)
    # With whole layers, it makes no difference which experts are chosen.
    layers = peer_rate(peer, skewed, f"--n-cpu-moe {MOE_LAYERS - spare // MOE_LAYER_BYTES}")
    cache = f"--cpu-moe --moe-cache-mib {spare // MIB} --moe-cache-cpu-share"
    rates = {share: peer_rate(peer, skewed, f"{cache} {share}") for share in PEER_CPU_SHARES}
    best = max(rates, key=lambda share: rates[share])
    expect(all([layers, *rates.values()]), "llama.cpp ran with every setting")
    return [max(layers, rates[best]), max(layers, peer_rate(peer, even, f"{cache} {best}"))]


def compare_cached_experts(folder: Path, untuned: bool, peer: Peer | None) -> None:
    """Under a cap of 7 GiB and skewed routing, the 35B decodes at twice llama.cpp's best."""
    with ThreadPoolExecutor() as pool:
        skewed, even = pool.map(lambda options: generated(folder, MOE, *options), [[SKEWED], []])
    own = [decode_rate(model, SMALL_CAP, untuned) for model in (skewed, even)]
    if not peer:
        return print("llama.cpp: skipped, since --llama names none")
    pairs = list(zip(own, best_peer_rates(peer, skewed, even), strict=True))
    claims = [f"{ours:.1f} tok/s, {ours / best:.2f} times llama.cpp's best" for ours, best in pairs]
    print(f"even: {claims[1]}")
    expect(pairs[0][0] >= 2 * pairs[0][1], f"skewed: {claims[0]}")


def run_larger_than_the_card(folder: Path, untuned: bool) -> None:
    """With as many layers as the folder can store, Flash-Next runs under a cap of 24 GiB."""
    # The folder may lie in RAM. hone copies the experts that it pins, but not the n-gram table.
    kibibytes = int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0])
    room = min(shutil.disk_usage(folder).free - GIB, ((kibibytes << 10) + 20 * GIB) // 2)
    start = time.monotonic()
    model = generated(folder, "qwen3.8-flash-next", SKEWED, f"--most-gib={room // GIB}")
    try:
        size = model.stat().st_size / GIB
        print(f"Wrote {size:.1f} GiB in {time.monotonic() - start:.0f} s", flush=True)
        decode_rate(model, LARGE_CAP, untuned)
    finally:
        model.unlink()
