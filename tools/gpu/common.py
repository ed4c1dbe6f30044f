"""What the checks on a GPU machine share: the kit's programs, models, servers and the card."""

import ctypes
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self, TypeVar

from tools import PROJECT

T = TypeVar("T")
KIT = PROJECT
MOE, DENSE, LARGE_DENSE = "qwen3.6-35b-a3b", "llama-3.1-8b", "qwen3.6-27b"
# After this long, a command is taken to have a kernel that hangs.
COMMAND_SECONDS = 400
MIB, GIB = 1 << 20, 1 << 30
SPLIT_CAP = 15 * GIB
# Without tuning, a cache that is not named would be f16.
UNTUNED_K8V4 = ("--no-tune", "--kv=k8v4")


def expect(holds: bool, claim: str) -> None:
    print(claim, flush=True)
    if not holds:
        raise AssertionError(claim)


def run(*command: str | Path) -> str:
    limited = ["timeout", "--verbose", "--signal=KILL", str(COMMAND_SECONDS), *command]
    done = subprocess.run(limited, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise AssertionError(f"{' '.join(map(str, command))} failed:\n{done.stdout[-3000:]}")
    return done.stdout


def card_bytes() -> int:
    """What all programs hold on the cards, since a container hides which process it is."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, run(*query).split())) << 20


def peak_card_bytes(work: Callable[..., T], *arguments: Any) -> tuple[T, int]:
    with ThreadPoolExecutor(1) as pool:
        result, peak = pool.submit(work, *arguments), card_bytes()
        while not result.done():
            time.sleep(0.1)
            peak = max(peak, card_bytes())
    return result.result(), peak


def generated(folder: Path, preset: str, *options: str) -> Path:
    path = folder / f"{''.join([preset, *options])}.gguf"
    if not path.exists():
        run(sys.executable, "-m", "tools.synth.write_gguf", preset, f"{path}.partial", *options)
        Path(f"{path}.partial").rename(path)
    return path


def expected_cache(model: Path, hone: Path = KIT / "hone") -> str:
    """The flag for this family's smallest cache, which a trained model should get."""
    # In a new home, since a self-check of random weights may have chosen a larger one.
    with tempfile.TemporaryDirectory() as home:
        said = run("env", f"HONE_HOME={home}", hone, "show", model, "--device=cpu", "--json")
    shown = json.loads(said.splitlines()[-1])
    return f"--kv={shown.get('expected_kv', shown['kv'])}"


def use_wheels() -> None:
    """Lets the generator import the packages that the kit brings."""
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, KIT.glob("*.whl")))


def use_kit(models: Path) -> None:
    """Points hone, its tests and the generator to the kit's own files."""
    os.environ.setdefault("HONE_HOME", str(KIT / "home"))
    os.environ["HONE_TEST_PROJECT"], os.environ["HONE_TEST_PYTHON"] = str(KIT), sys.executable
    os.environ.setdefault("HONE_TEST_MODELS", str(models / "test-models"))
    use_wheels()
    Path(os.environ["HONE_HOME"]).mkdir(exist_ok=True)


class Server:
    def __init__(self, port: int, model: str, pid: int) -> None:
        self.url, self.model, self.pid = f"http://127.0.0.1:{port}", model, pid

    def open(self, route: str, **body: Any) -> Any:
        data = json.dumps({"model": self.model} | body).encode()
        request = urllib.request.Request(
            self.url + route, data, {"content-type": "application/json"}
        )
        return urllib.request.urlopen(request, timeout=300)

    def choice(self, route: str, **body: Any) -> Any:
        return json.load(self.open(route, **body))["choices"][0]

    def log_probabilities(self, prompt: str | list[int]) -> list[float]:
        reply = self.choice("/v1/completions", prompt=prompt, max_tokens=1, echo=True, logprobs=1)
        return list(reply["logprobs"]["token_logprobs"][1:-1])


def serving(
    model: Path, *flags: str, hone: Path = KIT / "hone", env: dict[str, str] | None = None
) -> AbstractContextManager[Server]:
    return listening([hone, "serve", "--model", model, *flags], model, env=env)


@contextmanager
def listening(
    command: list[str | Path],
    model: Path,
    env: dict[str, str] | None = None,
    log: Path | None = None,
) -> Iterator[Server]:
    """Starts a server on a free port, and waits until it is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with (
        log.open("a") if log else nullcontext() as errors,
        subprocess.Popen([*command, "--port", str(port)], env=env, stderr=errors) as process,
    ):
        try:
            server = Server(port, model.stem, process.pid)
            while process.poll() is None:
                try:
                    urllib.request.urlopen(server.url + "/health").close()
                    break
                except OSError:
                    time.sleep(0.1)
            yield server
        finally:
            process.terminate()


class OtherProgram:
    """Holds memory of the first card, as a game or a desktop would."""

    PIECE = 64 * MIB

    def __enter__(self) -> Self:
        self.driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t()
        self.driver.cuInit(0)
        if self.driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0):
            raise OSError("cannot open the card")
        self.driver.cuCtxSetCurrent(context)
        self.buffers: list[ctypes.c_size_t] = []
        self.free_at_first = self.free_bytes()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
        self.driver.cuDevicePrimaryCtxRelease_v2(0)

    def free_bytes(self) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        return free.value

    def allocate(self, size: int) -> bool:
        address = ctypes.c_size_t()
        if self.driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)):
            return False
        self.buffers.append(address)
        return True

    def release(self) -> None:
        while self.buffers:
            self.driver.cuMemFree_v2(self.buffers.pop())

    def leave(self, spare: int) -> None:
        """Takes all but `spare` bytes, once an ended process has given back its own."""
        self.release()
        deadline = time.monotonic() + 5
        while self.free_bytes() < self.free_at_first - self.PIECE and time.monotonic() < deadline:
            time.sleep(0.05)
        if self.free_bytes() <= spare or not self.allocate(self.free_bytes() - spare):
            raise OSError("cannot fill the card")

    def take(self, more: int, gives_up: Callable[[], bool]) -> int:
        """Piece by piece, and tries again while the card is full. Returns how much it got."""
        taken = 0
        while taken < more and not gives_up():
            if self.allocate(self.PIECE):
                taken += self.PIECE
            else:
                time.sleep(0.02)
        return taken
