"""Tries a Windows build of hone under Wine. `wine.sh` runs this, in namespaces of its own."""

import argparse
import json
import os
import pty
import random
import re
import signal
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Only a check that has already failed waits this long.
PATIENCE_SECONDS = 240
PROMPT_TOKENS = 600
URL = "http://127.0.0.1:10100"
# A batch file, as npm installs one. It waits for a line of input, as an agent waits for its user.
AGENT = r"""@echo off
type "%PI_CODING_AGENT_DIR%\auth.json"
echo refreshed> "%PI_CODING_AGENT_DIR%\auth.json"
echo made> "%PI_CODING_AGENT_DIR%\new.txt"
echo ready %1
set /p line=
exit 7
"""

Process = subprocess.Popen[bytes]


class Machine:
    """A Wine prefix with one user, whose folder's name has a space and an accent."""

    def __init__(self, root: Path, program: Path, model: Path) -> None:
        self.program, self.model, self.log = program, model, root / "log"
        self.user = root / "prefix/drive_c/users/a é"
        self.environment = {
            "PATH": "/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "HOME": str(root),
            "USER": self.user.name,
            "WINEPREFIX": str(root / "prefix"),
            "WINEPATH": r"C:\bin",
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
        }
        # With no screen, only this driver lets a program have a window. It takes a restart.
        driver = [r"HKCU\Software\Wine\Drivers", "/v", "Graphics", "/d", "null"]
        self.start("reg", "add", *driver).wait()
        for flag in ["--wait", "--persistent"]:
            subprocess.run(["wineserver", flag], env=self.environment, check=True)
        self.start("wineboot").wait()
        write(root / "prefix/drive_c/bin/pi.cmd", AGENT.replace("\n", "\r\n"))
        # Only quitting may save context.
        write(self.user / ".hone/config.toml", "tune = false\r\nidle-save = 3600\r\n")
        self.hone("pull", f"Z:{model}")

    def start(self, *command: object) -> Process:
        with self.log.open("wb") as log:
            words = ["wine", *map(str, command)]
            return subprocess.Popen(
                words, env=self.environment, stdin=subprocess.PIPE, stdout=log, stderr=log
            )

    def said(self) -> str:
        return self.log.read_text(errors="replace")

    def run(self, *command: object) -> str:
        words = ["wine", *map(str, command)]
        done = subprocess.run(
            words, env=self.environment, input=b"", capture_output=True, timeout=PATIENCE_SECONDS
        )
        assert done.returncode == 0, f"{command}: {done.stderr.decode(errors='replace')}"
        return done.stdout.decode()

    def hone(self, *arguments: str) -> str:
        return self.run(self.program, *arguments)

    def serve(self, command: str = "serve") -> Process:
        server = self.start(self.program, command)
        wait_until("it serves", lambda: "Serving" in self.said() or server.poll() is not None)
        assert server.poll() is None, self.said()
        return server

    def launch(self) -> tuple[Process, str]:
        """The command, and the address that its agent was given."""
        launch = self.start(self.program, "launch", "pi", "--", "word")
        wait_until("it runs", lambda: "ready word" in self.said() or launch.poll() is not None)
        assert launch.poll() is None, self.said()
        models = json.loads((self.user / ".hone/launch/pi/models.json").read_text())
        return launch, models["providers"]["hone"]["baseUrl"].removesuffix("/v1")

    def assert_is_saved(self, seed: int, answer: str) -> None:
        """Nothing is left running, and the next start has this prompt's context."""
        wait_until("no process is left", lambda: not processes())
        server = self.serve("serve-for-desktop")
        reply = json.load(complete(URL, seed))
        assert reply["timings"]["cache_n"] == PROMPT_TOKENS - 1, reply["timings"]
        assert reply["choices"][0]["text"] == answer
        server.communicate(timeout=PATIENCE_SECONDS)


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        assert time.monotonic() < deadline, f"waited in vain until {what}: {processes()}"
        time.sleep(0.2)


def processes() -> dict[int, str]:
    """The command lines of hone and of the agent."""
    listing = subprocess.check_output(["ps", "-ewwo", "pid=,args="]).decode(errors="replace")
    found = re.findall(r"^ *(\d+) (?:[A-Z]:.*|\S*)(?:hone|cmd)\.exe (.*)", listing, re.MULTILINE)
    return {int(number): line for number, line in found}


def complete(url: str, seed: int, **more: object) -> Any:
    prompt = random.Random(seed).choices(range(32, 127), k=PROMPT_TOKENS)
    body = {"model": "tiny", "prompt": prompt, "max_tokens": 8, "temperature": 0}
    data = json.dumps(body | {"ignore_eos": True} | more).encode()
    request = urllib.request.Request(
        f"{url}/v1/completions", data, {"Content-Type": "application/json"}
    )
    return urllib.request.urlopen(request, timeout=PATIENCE_SECONDS)


def first_answer(url: str, seed: int) -> str:
    reply = json.load(complete(url, seed))
    assert reply["timings"]["cache_n"] == 0 and reply["usage"]["completion_tokens"] == 8, reply
    assert any("model-process" in line for line in processes().values())
    return str(reply["choices"][0]["text"])


def assert_drains_and_saves(
    machine: Machine, server: Process, seed: int, stop: Callable[[], object]
) -> None:
    answer = first_answer(URL, seed)
    stream = complete(URL, 100 + seed, max_tokens=2000, stream=True)
    stream.readline()
    stop()
    assert b'"finish_reason":"length"' in stream.read(), "the running reply was cut off"
    assert server.wait(PATIENCE_SECONDS) == 0, machine.said()
    machine.assert_is_saved(seed, answer)


def answers_a_prompt(machine: Machine) -> None:
    assert machine.hone("run", "tiny", "Hello", "--max-tokens=16", "--temperature=0").strip()
    assert json.loads(machine.hone("hardware", "--json"))["threads"] == len(os.sched_getaffinity(0))
    machine.hone("doctor")


def connects_and_disconnects(machine: Machine) -> None:
    path = machine.user / ".codex/config.toml"
    own = "\ufeff# mine\r\nmodel = 'theirs'\r\n"
    write(path, own)
    machine.hone("connect", "codex")
    assert URL in path.read_text() and "theirs" not in path.read_text()
    machine.hone("disconnect", "codex")
    assert path.read_bytes() == own.encode()


def installs_its_service(machine: Machine) -> None:
    machine.hone("service", "install")
    (script,) = machine.user.glob("AppData/Roaming/**/Start[Uu]p/hone.cmd")
    assert 'hone.exe" serve' in script.read_text()
    machine.hone("service", "uninstall")
    assert not script.exists()


def saves_when_the_desktop_quits(machine: Machine) -> None:
    server = machine.serve("serve-for-desktop")
    assert server.stdin
    assert_drains_and_saves(machine, server, 1, server.stdin.close)


def saves_on_ctrl_c(machine: Machine) -> None:
    """The key is typed at a console, which sends it to every process that is attached."""
    keyboard, terminal = pty.openpty()
    shown = bytearray()

    def read() -> None:
        while True:
            shown.extend(os.read(keyboard, 4096))

    threading.Thread(target=read, daemon=True).start()
    words = ["setsid", "--ctty", "wine", str(machine.program), "serve"]
    server = subprocess.Popen(
        words, env=machine.environment, stdin=terminal, stdout=terminal, stderr=terminal
    )
    wait_until("it serves", lambda: b"Serving" in shown)
    assert_drains_and_saves(machine, server, 2, lambda: os.write(keyboard, b"\x03"))


def saves_on_taskkill(machine: Machine) -> None:
    server = machine.serve()
    assert_drains_and_saves(machine, server, 3, lambda: machine.run("taskkill", "/im", "hone.exe"))


def saves_at_log_off(machine: Machine) -> None:
    server = machine.serve()
    answer = first_answer(URL, 4)
    with complete(URL, 5, max_tokens=7000, stream=True) as stream:
        stream.readline()
        machine.start("wineboot", "--end-session").wait(PATIENCE_SECONDS)
    assert server.wait(PATIENCE_SECONDS) == 0
    machine.assert_is_saved(4, answer)


def a_killed_server_takes_a_hung_model_along(machine: Machine) -> None:
    server = machine.serve()
    first_answer(URL, 6)
    (worker,) = (number for number, line in processes().items() if "model-process" in line)
    # Stopped, it cannot notice that its input has closed.
    os.kill(worker, signal.SIGSTOP)
    server.kill()
    wait_until("no process is left", lambda: not processes())


def launches_without_symbolic_links(machine: Machine) -> None:
    folder = machine.user / ".pi/agent"
    write(folder / "auth.json", "my login\r\n")
    launch, url = machine.launch()
    assert "my login" in machine.said()
    assert not any(path.is_symlink() for path in (machine.user / ".hone/launch/pi").iterdir())
    answer = first_answer(url, 7)
    launch.communicate(b"\r\n", PATIENCE_SECONDS)
    assert launch.returncode == 7 and not processes(), machine.said()
    files = {path.name: path.read_text().strip() for path in folder.iterdir()}
    assert files == {"auth.json": "refreshed", "new.txt": "made"}, files
    machine.assert_is_saved(7, answer)


def a_killed_launch_saves_and_leaves_nothing(machine: Machine) -> None:
    launch, url = machine.launch()
    answer = first_answer(url, 8)
    assert any("pi.cmd" in line for line in processes().values())
    launch.kill()
    machine.assert_is_saved(8, answer)


CHECKS = [
    answers_a_prompt,
    connects_and_disconnects,
    installs_its_service,
    saves_when_the_desktop_quits,
    saves_on_ctrl_c,
    saves_on_taskkill,
    a_killed_server_takes_a_hung_model_along,
    launches_without_symbolic_links,
    a_killed_launch_saves_and_leaves_nothing,
    saves_at_log_off,
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("checks", nargs="*")
    arguments = parser.parse_args()
    by_name = {check.__name__: check for check in CHECKS}
    if unknown := set(arguments.checks) - set(by_name):
        parser.error(f"no check is named {', '.join(unknown)}; there are {', '.join(by_name)}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
        machine = Machine(Path(root), arguments.program, arguments.model)
        for name in arguments.checks or by_name:
            by_name[name](machine)
            print(f"ok: {name}", flush=True)


if __name__ == "__main__":
    main()
