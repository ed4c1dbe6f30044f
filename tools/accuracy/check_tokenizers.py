"""Holds hone's tokenizers and templates to llama.cpp's vectors and to transformers.

    cargo build --release -p hone-chat --example text
    python3 -m tools.accuracy.check_tokenizers target/release/examples/text LLAMA_CPP/models FOLDER

LLAMA_CPP/models is that folder of llama.cpp's source, and FOLDER holds the tokenizer.json of a
byte-level model such as SmolLM2. With --smollm3, whole prompts for a tool loop are compared too.
Qwen3.8's templates are checked if they are copied there from the trl package. Needs transformers.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

from tools import PROJECT

VOCABULARIES = ["gpt-2", "llama-bpe", "llama-spm", "qwen2", "qwen35", "gemma-4"]
TEMPLATES = [
    "Qwen-Qwen2.5*",
    "Qwen-Qwen3*",
    "Qwen3-Coder*",
    "Qwen3.5*",
    "qwen3_8*",
    "google-gemma-4*",
    "LFM2-*",
    "LFM2.5-[8I]*",
    "LFM3*",
    "NVIDIA-Nemotron*",
    "meta-llama-Llama-3*",
    "HuggingFaceTB-SmolLM3*",
    "openbmb-MiniCPM5*",
    "muse-glimmer*",
    "openai-gpt-oss*",
    "mistralai-Ministral-3*",
    "unsloth-mistral-Devstral*",
    "thinkingmachines-Inkling-2*",
]
# In a family's own vocabulary no token reaches past these. In one that stands in for it, some do.
BLOCK_END = r"(</tool_call>|</TOOLCALL>|</atem:function_calls>|<\|end_message\|>)"
TURN_END = r"<\|(call|content_model_end_sampling)\|>$"

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|"
ENDING = CONTRACTIONS.removesuffix("|") + "?"
LEADER = r"[^\r\n\p{L}\p{N}]?"
BLANKS = r"*|\s*[\r\n]+|\s+(?!\S)|\s+"
SIGNS = r"| ?[^\s\p{L}\p{N}]+[\r\n]" + BLANKS
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SPLITTERS = {
    "llama-bpe": [CONTRACTIONS + LEADER + r"\p{L}+|\p{N}{1,3}" + SIGNS],
    "minicpm5": [r"\p{N}{1,3}", CONTRACTIONS + LEADER + r"\p{L}+|\p{N}+" + SIGNS],
    "qwen2": [CONTRACTIONS + LEADER + r"\p{L}+|\p{N}" + SIGNS],
    "qwen35": [
        CONTRACTIONS + LEADER + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]" + BLANKS
    ],
    "pixtral": [
        f"{LEADER}{UPPER}*{LOWER}+|{LEADER}{UPPER}+{LOWER}*"
        + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]"
        + BLANKS
    ],
    "llama4": [
        f"{LEADER}{UPPER}*{LOWER}+{ENDING}|{LEADER}{UPPER}+{LOWER}*{ENDING}"
        + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]"
        + BLANKS
    ],
}
FRAGMENTS = [
    *" \n\t\r'./(){}_-=<>\"\u00a0\u2003\u0301\u0902\u00b2\u0663\u01c5\u02b0\x04",
    *["  ", "\n\n", "the", "The", "HTTP", "getName", "'s", "'RE", "'ll", "12", "34567"],
    *["é", "É", "日本語", "привет", "नमस्ते", "🦀", "<|im_end|>"],
]

# A group, a question for the example, and the right answer. None asks only for the time.
Case = tuple[str, dict[str, Any], Any]


def vector_cases(models: Path) -> Iterator[Case]:
    for name in VOCABULARIES:
        model = models / f"ggml-vocab-{name}.gguf"
        texts = Path(f"{model}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
        for text, line in zip(texts, Path(f"{model}.out").read_text().splitlines(), strict=False):
            question = {"model": str(model), "text": text}
            yield f"vectors {name}", question, [int(token) for token in line.split()]


def splitter_cases(folder: Path, scratch: Path) -> Iterator[Case]:
    """One real vocabulary under every family's splitting rule, on random text."""
    original = json.loads((folder / "tokenizer.json").read_text())
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    variants = {"as published": original}
    for name, patterns in SPLITTERS.items():
        steps = [
            {"type": "Split", "pattern": {"Regex": it}, "behavior": "Isolated", "invert": False}
            for it in patterns
        ]
        variants[name] = original | {
            "normalizer": {"type": "NFC"} if name.startswith("qwen") else None,
            "model": original["model"] | {"ignore_merges": not name.startswith("qwen")},
            "pre_tokenizer": {
                "type": "Sequence",
                "pretokenizers": [*steps, byte_level | {"use_regex": False}],
            },
        }
    draw = random.Random(1)
    for name, description in variants.items():
        (scratch / name).mkdir()
        (scratch / name / "tokenizer.json").write_text(json.dumps(description))
        oracle = Tokenizer.from_str(json.dumps(description))
        for _ in range(2000):
            text = "".join(draw.choices(FRAGMENTS, k=draw.randrange(30)))
            expected = oracle.encode(text, add_special_tokens=False).ids
            yield f"tokenizer.json {name}", {"model": str(scratch / name), "text": text}, expected


def conversations() -> Iterator[dict[str, Any]]:
    properties = {
        "path": {"type": "string", "description": "a<b é & 'c'", "enum": ["x", "y"]},
        "count": {"type": ["integer", "null"], "maximum": 1e21, "default": None},
        "lines": {"type": "array", "items": {"type": "object", "properties": {"n": {}}}},
        "anything": {},
    }
    parameters = {"type": "object", "properties": properties, "required": ["path"]}
    function = {"name": "edit", "description": "Edits.", "parameters": parameters}
    arguments = {"path": 'it\'s\n\t"é"', "z": 1e-7, "on": True, "no": None, "l": ["a'", {"b": 2}]}
    call = {"id": "a1", "type": "function", "function": {"name": "edit", "arguments": arguments}}
    thought = {"reasoning_content": "Let me look.", "thinking": "Let me look."}
    turn = [
        {"role": "user", "content": " Fix it.\n"},
        {"role": "assistant", "content": "Editing.", "tool_calls": [call], **thought},
        {"role": "tool", "content": 'ok "1"\n', "tool_call_id": "a1", "name": "edit"},
    ]
    system = {"role": "system", "content": "Be brief."}
    answer = {"role": "assistant", "content": "Done.", **thought}
    tools = {"tools": [{"type": "function", "function": function}]}
    for thinking in [{}, {"enable_thinking": True}, {"enable_thinking": False}]:
        yield {"messages": turn[:1], **thinking}
        yield {"messages": [system, *turn], **tools, **thinking}
        yield {"messages": [*turn, answer, *turn], "preserve_thinking": True, **tools, **thinking}


def templates(models: Path) -> list[Path]:
    return [path for it in TEMPLATES for path in sorted((models / "templates").glob(it))]


def template_cases(models: Path) -> Iterator[Case]:
    for path in templates(models):
        for conversation in conversations():
            tokens = {"bos_token": "<s>", "eos_token": "</s>"}
            variables: dict[str, Any] = conversation | tokens | {"add_generation_prompt": True}
            if path.stem.startswith("openai"):
                # It has one place for the reasoning and the text before a call.
                variables["messages"] = [
                    it | {"content": ""} if "tool_calls" in it else it
                    for it in variables["messages"]
                ]
            others = {key: value for key, value in variables.items() if key != "messages"}
            source = path.read_text()
            (expected,), _ = render_jinja_template(
                [variables["messages"]], chat_template=source, **others
            )
            yield path.stem, {"template": source, "variables": variables}, expected


def served_with(template: Path, models: Path) -> dict[str, Any]:
    """The template, on its family's vocabulary if that is at hand."""
    own = {"gemma": "gemma-4", "llama": "llama-bpe"}
    name = next((own[family] for family in own if family in template.name), "qwen35")
    model = models / f"ggml-vocab-{name}.gguf"
    return {"model": str(model), "settings": {"template": str(template)}}


def call_cases(models: Path) -> Iterator[Case]:
    """A call as each template writes it must pass the grammar token by token, and be read back."""
    code = "".join(f'def f{n}(a):\n\treturn {{"k": a < {n}}}  # é 🦀\n\n' for n in range(20))
    arguments = {"all": True, "edits": [{"at": -12, "to": "a b"}], "mode": "add", "text": code}
    edit = {"properties": {"to": {"type": "string"}, "at": {"type": "integer", "maximum": 99}}}
    properties = {
        "text": {"type": "string"},
        "mode": {"enum": ["add", "replace"]},
        "edits": {"type": "array", "items": edit},
        "all": {"type": "boolean"},
    }
    parameters = {"type": "object", "properties": properties, "required": ["text"]}
    tools = [
        {"name": name, "description": "", "parameters": parameters, "defined_later": False}
        for name in ["edit", "edit_file"]
    ]
    call = {"id": "a1", "type": "function", "function": {"name": "edit", "arguments": arguments}}
    user = {"role": "user", "content": "Go."}
    for path in templates(models):
        if "tool_calls" not in path.read_text():
            continue
        prompt, whole = (
            render_jinja_template(
                [messages],
                chat_template=path.read_text(),
                tools=[{"type": "function", "function": tools[0]}],
                add_generation_prompt=len(messages) == 1,
                enable_thinking=False,
                eos_token="",
            )[0][0]
            for messages in (
                [user],
                [user, {"role": "assistant", "content": "", "tool_calls": [call]}],
            )
        )
        shared = os.path.commonprefix([prompt, whole]).rstrip("<|")
        reply = re.split(BLOCK_END, re.sub(TURN_END, "", whole[len(shared) :]))
        conversation = {"messages": [{"User": [{"Text": "Go."}]}], "tools": tools, "effort": "none"}
        question = {"conversation": conversation, "reply": reply}
        for _ in range(2):
            yield f"call, {path.stem}", served_with(path, models) | question, [arguments]


def tool_loop_cases(folder: Path) -> Iterator[Case]:
    """SmolLM3's template loses `tool_calls`, so it gets each call as the model wrote it."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    properties = {"path": {"type": "string", "description": "It's <relative>, é"}}
    parameters = {"type": "object", "properties": properties, "additionalProperties": False}
    function = {"name": "read", "description": "Reads a file.", "parameters": parameters}
    ours: list[Any] = [{"System": "Be brief."}, {"User": [{"Text": "Compare the files."}]}]
    theirs = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Compare the files."},
    ]
    for path in ["a.py", "b/é.py", "c.py"]:
        for effort, thinks in [("none", False), ("medium", True)]:
            tools = [function | {"defined_later": False}]
            conversation = {"messages": ours, "tools": tools, "effort": effort}
            prompt = tokenizer.apply_chat_template(
                theirs,
                tools=[{"type": "function", "function": function}],
                add_generation_prompt=True,
                enable_thinking=thinks,
            )
            question = {"model": str(folder), "conversation": conversation}
            yield "tool loop, SmolLM3", question, prompt["input_ids"]
        call = {"name": "read", "arguments": {"path": path}}
        written = f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>"
        ours = [
            *ours,
            {"Assistant": {"reasoning": "", "text": "", "calls": [call | {"id": path}]}},
            {"Tool": {"call_id": path, "text": [{"Text": "x = 1\n"}]}},
        ]
        theirs.append({"role": "assistant", "content": written})
        theirs.append({"role": "tool", "content": "x = 1\n"})


def long_cases(models: Path) -> Iterator[Case]:
    """This project's source as 100k tokens of history, cold and then with one new message."""
    files = sorted(PROJECT.glob("crates/**/*.rs"))
    source = "".join(file.read_text() for file in files)[:420_000]
    messages: list[Any] = []
    for start in range(0, len(source), 4000):
        call = {"id": str(start), "name": "read", "arguments": {"offset": start}}
        messages.append({"Assistant": {"reasoning": "Next.", "text": "", "calls": [call]}})
        text = [{"Text": source[start : start + 4000]}]
        messages.append({"Tool": {"call_id": str(start), "text": text}})
    for path in templates(models):
        if path.stem in ("Qwen3.5-4B", "google-gemma-4-31B-it"):
            for step, count in [("load", 0), ("cold", -2), ("one more turn", len(messages))]:
                conversation = {"messages": [{"User": [{"Text": "Read."}]}, *messages[:count]]}
                question = served_with(path, models) | {"conversation": conversation}
                yield f"{step}, {path.stem}", question, None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["example", "models", "folder"]:
        parser.add_argument(name, type=Path)
    parser.add_argument("--smollm3", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cases = [
            *vector_cases(args.models),
            *splitter_cases(args.folder, Path(scratch)),
            *template_cases(args.models),
            *long_cases(args.models),
            *call_cases(args.models),
            *(tool_loop_cases(args.smollm3) if args.smollm3 else []),
        ]
        lines = "".join(json.dumps(question) + "\n" for _, question, _ in cases)
        output = subprocess.check_output([args.example], input=lines.encode())
    results: dict[str, list[bool]] = {}
    for (group, question, expected), line in zip(cases, output.splitlines(), strict=True):
        answer = json.loads(line)
        if expected is None:
            print(f"{answer['ms']:6.1f} ms for {len(answer['answer'])} tokens: {group}")
            continue
        passed = answer.get("answer") == expected
        if not passed and all(results.get(group, [])):
            print(f"{group}: {question.get('text')!r}\n  wanted {expected!r}\n  got {answer!r}")
        results.setdefault(group, []).append(passed)
    for group, passes in results.items():
        print(f"{sum(passes):5} of {len(passes):4}  {group}")
    sys.exit(not all(map(all, results.values())))


if __name__ == "__main__":
    main()
