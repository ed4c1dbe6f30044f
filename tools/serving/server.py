"""Starting hone's or llama.cpp's server on loopback, and sending it requests."""

import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

JSON = {"content-type": "application/json"}
# Whatever proxy the environment names.
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Server:
    url: str
    # Without a name, the server takes its only model.
    model: str | None = None
    # Of one that was started here.
    pid: int = 0
    timeout: float | None = 300

    @property
    def address(self) -> str:
        return self.url.removeprefix("http://")

    def is_healthy(self) -> bool:
        try:
            DIRECT.open(self.url + "/health").close()
        except OSError:
            return False
        return True

    def encode(self, body: dict[str, Any]) -> bytes:
        return json.dumps({"model": self.model} | body if self.model else body).encode()

    def send(self, route: str, **body: Any) -> http.client.HTTPConnection:
        """For a caller that expects refusals, or hangs up before the reply."""
        connection = http.client.HTTPConnection(self.address, timeout=self.timeout)
        connection.request("POST", route, self.encode(body), JSON)
        return connection

    def open(self, route: str, **body: Any) -> Any:
        request = urllib.request.Request(self.url + route, self.encode(body), JSON)
        return DIRECT.open(request, timeout=self.timeout)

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
            while process.poll() is None and not server.is_healthy():
                time.sleep(0.1)
            yield server
        finally:
            process.terminate()


@contextmanager
def serving_from(home: str, hone: str, model: str, *flags: str) -> Iterator[Server]:
    """hone's server with this home. `model` is any name that it takes."""
    command: list[str | Path] = [hone, "serve", "--model", model, *flags]
    with (
        tempfile.NamedTemporaryFile("r") as log,
        listening(command, Path(model), os.environ | {"HONE_HOME": home}, Path(log.name)) as server,
    ):
        if not server.is_healthy():
            raise SystemExit(log.read())
        # On a CPU, a long prompt may take an hour.
        yield replace(server, model=None, timeout=None)
