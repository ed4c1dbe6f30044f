"""Work out the catalogue's footprints again, from files with each model's true shape.

hone builds each one's graph and reads memory and costs off it.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from tools import PROJECT
from tools.catalog.write_shapes import entries, model_of, write_sparse

FOOTPRINTS = PROJECT / "crates/hone-placement/data/footprints.json"


def footprints(folder: Path) -> str:
    files = {}
    for entry in entries():
        for index, quant in enumerate(entry["quants"]):
            bits = next(letter for letter in quant["label"] if letter.isdigit())
            name = entry["id"] + (f"-q{bits}" if index else "")
            files[name] = folder / f"{name}.gguf"
            write_sparse(files[name], model_of(entry), quant)
    # Naming the whole workspace resolves features as the tests do, so little is built again.
    build = ["cargo", "build", "--quiet", "--workspace", "--example", "catalog"]
    subprocess.run(build, cwd=PROJECT, check=True)
    command = [f"{PROJECT}/target/debug/examples/catalog", "footprints", *map(str, files.values())]
    printed = subprocess.run(command, cwd=PROJECT, check=True, stdout=subprocess.PIPE, text=True)
    pairs = zip(files, printed.stdout.splitlines(), strict=True)
    lines = [f'"{name}": {line}' for name, line in pairs]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only tell whether they are current")
    check, path = parser.parse_args().check, FOOTPRINTS
    with tempfile.TemporaryDirectory() as folder:
        text = footprints(Path(folder))
    if not check:
        path.write_text(text)
    elif text != path.read_text():
        sys.exit(f"{path} is out of date: run python3 -m tools.catalog.footprints")


if __name__ == "__main__":
    main()
