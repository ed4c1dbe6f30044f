"""The kit that kit.sh fills: its programs, and the models that its checks generate."""

import json
import os
import sys
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

from tools import PROJECT
from tools.checks import run
from tools.gpu.card import GIB
from tools.serving.server import Server, listening

KIT = PROJECT
MOE, DENSE, LARGE_DENSE = "qwen3.6-35b-a3b", "llama-3.1-8b", "qwen3.6-27b"
SPLIT_CAP = 15 * GIB
# Without tuning, a cache that is not named would be f16.
UNTUNED_K8V4 = ("--no-tune", "--kv=k8v4")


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


def serving(
    model: Path, *flags: str, hone: Path = KIT / "hone", env: dict[str, str] | None = None
) -> AbstractContextManager[Server]:
    return listening([hone, "serve", "--model", model, *flags], model, env=env)
