"""Starting hone's or llama.cpp's server on loopback, and sending it requests."""

import json
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Server:
    url: str
    model: str
    # Of one that was started here.
    pid: int = 0

    def open(self, route: str, **body: Any) -> Any:
        data = json.dumps({"model": self.model} | body).encode()
        request = urllib.request.Request(
            self.url + route, data, {"content-type": "application/json"}
        )
        return urllib.request.urlopen(request, timeout=300)

    def post(self, route: str, **body: Any) -> Any:
        with self.open(route, **body) as reply:
            return json.load(reply)

    def choice(self, route: str, **body: Any) -> Any:
        return self.post(route, **body)["choices"][0]

    def log_probabilities(self, prompt: str | list[int]) -> list[float]:
        reply = self.choice("/v1/completions", prompt=prompt, max_tokens=1, echo=True, logprobs=1)
        return list(reply["logprobs"]["token_logprobs"][1:-1])


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def listening(
    command: list[str | Path],
    model: Path,
    env: dict[str, str] | None = None,
    log: Path | None = None,
) -> Iterator[Server]:
    """Starts a server on a free port, and waits until it is healthy."""
    port = free_port()
    with (
        log.open("a") if log else nullcontext() as errors,
        subprocess.Popen([*command, "--port", str(port)], env=env, stderr=errors) as process,
    ):
        try:
            server = Server(f"http://127.0.0.1:{port}", model.stem, process.pid)
            while process.poll() is None:
                try:
                    urllib.request.urlopen(server.url + "/health").close()
                    break
                except OSError:
                    time.sleep(0.1)
            yield server
        finally:
            process.terminate()
