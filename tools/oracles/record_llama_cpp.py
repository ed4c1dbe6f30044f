"""Store llama.cpp's logits for the tiny presets, which the tests hold every device to.

Run it again after a change to what tools.synth writes. Needs llama-cpp-python. The stored logits
are computed in f32 throughout, from a quantised file's decoded weights.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np

from tools.accuracy.llama_cpp_logits import llama_cpp_logits
from tools.accuracy.metrics import Logits, mean_kl_divergence
from tools.oracles import fixture
from tools.oracles.llama_cpp_context import Context, load
from tools.synth.gguf_file import write_whole
from tools.synth.presets import PRESETS, VARIANTS

TINY = [name for name in PRESETS if name.startswith("tiny-")]
SUBJECTS = [
    *((name, "f32") for name in TINY),
    *((name, "q4_k_m") for name in TINY if name not in VARIANTS),
    *((name, "mixed") for name in ("tiny-llama", "tiny-qwen35moe", "tiny-nemotron_h_moe")),
    ("tiny-gpt-oss", "mxfp4"),
]


def decode_weights(source: Path, target: Path) -> None:
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(target, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.")):
            writer.add_key_value(key, field.contents(), *field.types[:2])
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, gguf.dequantize(tensor.data, tensor.tensor_type))
    write_whole(writer)


def mtp_logits(path: Path, tokens: list[int]) -> Logits:
    """The MTP block's logits for each token, read with the model's hidden state before it."""
    model = load(path, with_mtp=True)
    context = Context(model)
    context.run(0, tokens)
    hidden = context.next_states(len(tokens))
    before = np.concatenate([np.zeros_like(hidden[:1]), hidden[:-1]])
    return Context(model, is_mtp=True).run(0, tokens, before)


def store(preset: str, quant: str, folder: Path) -> None:
    model, decoded = folder / "model.gguf", folder / "decoded.gguf"
    generate = [sys.executable, "-m", "tools.synth.write_gguf", preset, str(model)]
    subprocess.run([*generate, "--quant", quant], check=True, capture_output=True)
    decode_weights(model, decoded)
    exact = llama_cpp_logits(decoded, fixture.TOKENS, f32_cache=True)[:, : fixture.KEPT_LOGITS]
    peer = llama_cpp_logits(model, fixture.TOKENS)[:, : fixture.KEPT_LOGITS]
    divergence = 0.0 if quant == "f32" else mean_kl_divergence(peer, exact)
    fixture.store(f"{preset}-{quant}", exact, divergence)
    if quant == "f32" and PRESETS[preset].mtp:
        fixture.store(f"drafts/{preset}", mtp_logits(model, fixture.TOKENS))
    print(f"{preset} {quant}: llama.cpp's mean KL divergence is {divergence:.3g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=TINY, metavar="PRESET")
    wanted = parser.parse_args().presets
    for preset, quant in (subject for subject in SUBJECTS if subject[0] in wanted):
        with tempfile.TemporaryDirectory() as folder:
            store(preset, quant, Path(folder))


if __name__ == "__main__":
    main()
