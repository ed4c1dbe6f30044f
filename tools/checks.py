"""What checks are made of: claims that must hold, and commands that must succeed."""

import subprocess
from pathlib import Path

# After this long, a command is taken to hang.
COMMAND_SECONDS = 400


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
