"""Forces tool calls from a served model, validates them, and times what grammars and tools cost.

    python3 -m tools.serving.check_forced_calls http://127.0.0.1:10100 MODEL

Start the server with --no-speculation, or drafts from earlier calls hide what a grammar costs.
Needs jsonschema. Exits with 1 if a call that is reported as finished is not valid.
"""

import argparse
import json
import statistics
import sys
import time
from collections import Counter
from typing import Any

from jsonschema import Draft202012Validator

from tools.serving.server import Server

Json = dict[str, Any]
TEXT: Json = {"type": "string"}
SAFE_INTEGER = 2**53 - 1


def fields(optional: Json | None = None, **required: Json) -> Json:
    return {"type": "object", "properties": required | (optional or {}), "required": [*required]}


# Between them, these use every keyword that the agents' own tools do.
TASKS: dict[str, tuple[str, Json]] = {
    "read_file": (
        "Read lines 10 to 30 of src/main.rs.",
        fields(
            {"limit": {"type": "integer", "exclusiveMinimum": 0, "maximum": SAFE_INTEGER}},
            path={"type": "string", "minLength": 1},
            offset={"type": "integer", "minimum": 0, "default": 0},
        )
        | {"$schema": "https://json-schema.org/draft/2020-12/schema"},
    ),
    "write_file": (
        "Write the word hello to notes.txt.",
        fields(path=TEXT, content={"type": "string", "maxLength": 524288})
        | {"additionalProperties": False},
    ),
    "run": (
        "Run cargo test with a timeout of 60 seconds.",
        fields(command=TEXT, timeout={"type": ["number", "null"], "maximum": 600}),
    ),
    "plan": (
        "Plan two steps: write the code, then test it.",
        fields(
            steps={
                "type": "array",
                "items": fields(text=TEXT, status={"enum": ["pending", "done"]}),
                "minItems": 1,
                "maxItems": 4,
            }
        ),
    ),
    "checkout": (
        "Check out the branch fix-42.",
        fields(branch={"type": "string", "pattern": "^[a-z]+-\\d{1,4}$"}, kind={"const": "git"}),
    ),
    "remind": (
        "Remind me on 2027-01-05 at noon, with a link to https://example.com/agenda.",
        fields(
            {"link": {"type": "string", "format": "uri"}},
            at={"type": "string", "format": "date-time"},
        ),
    ),
    "search": (
        "Search for TODO in the folders src and tests.",
        fields(query=TEXT, within={"anyOf": [TEXT, {"type": "array", "items": TEXT}]}),
    ),
    "set_environment": (
        "Set DEBUG to 1.",
        fields(
            variables={"type": "object", "additionalProperties": TEXT},
            flags={
                "type": "object",
                "patternProperties": {"^[a-z]+$": {"type": "boolean"}},
                "additionalProperties": False,
            },
        ),
    ),
    "comment": (
        "Comment on line 7 that it looks good.",
        {"allOf": [fields(line={"type": "integer"}), fields(text=TEXT | {"maxLength": 40})]},
    ),
    "store": ("Store the value 3 under the key retries.", fields(key=TEXT, value={})),
}


def tool(name: str, parameters: Json, description: str = "") -> Json:
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def chat(server: Server, text: str, **more: Any) -> Any:
    return server.post("/v1/chat/completions", messages=[{"role": "user", "content": text}], **more)


def run_task(server: Server, index: int, **more: Any) -> tuple[Json, Json]:
    name, (text, schema) = [*TASKS.items()][index % len(TASKS)]
    request = {"tool_choice": "required", "max_tokens": 400, "seed": index} | more
    return chat(server, text, tools=[tool(name, schema)], **request), schema


def validate(server: Server, count: int) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    for index in range(count):
        reply, schema = run_task(server, index)
        choice = reply["choices"][0]
        calls = [call["function"] for call in choice["message"].get("tool_calls", [])]
        checker = Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)
        if choice["finish_reason"] == "length":
            outcome = "cut off"
        elif calls and all(checker.is_valid(json.loads(call["arguments"])) for call in calls):
            outcome = "valid"
        else:
            outcome = "invalid"
        if outcome != "valid":
            print(f"{outcome}: {json.dumps(calls)[:200]}")
        outcomes[outcome] += 1
    return outcomes


def decode_ratio(server: Server, pairs: int) -> float:
    """Time for a forced call over time for as many free tokens after the same prompt."""
    ratios = []
    for index in range(pairs):
        forced = run_task(server, index, max_tokens=60)[0]["timings"]
        tokens = forced["predicted_n"]
        free = run_task(server, index, tool_choice="none", ignore_eos=True, max_tokens=tokens)[0]
        ratios.append(forced["predicted_ms"] / free["timings"]["predicted_ms"])
    return float(statistics.median(ratios))


def overhead_ms(server: Server, tools: list[Json]) -> float:
    """The time of a warm request, less the model's own."""
    times = []
    for _ in range(6):
        started = time.perf_counter()
        choice = {"tool_choice": "required"} if tools else {}
        timings = chat(server, "Go.", tools=tools, max_tokens=2, **choice)["timings"]
        elapsed = (time.perf_counter() - started) * 1e3
        times.append(elapsed - timings["prompt_ms"] - timings["predicted_ms"])
    return float(statistics.median(times[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("model")
    parser.add_argument("--calls", type=int, default=200)
    parser.add_argument("--timings", type=int, default=20, metavar="PAIRS", help="0 for none")
    args = parser.parse_args()
    server = Server(args.url, args.model)
    outcomes = validate(server, args.calls)
    print(dict(outcomes))
    if args.timings:
        print(f"decode under a grammar takes {decode_ratio(server, args.timings):.3f}x as long")
        tools = [tool(f"tool_{n}", fields(**{f"key_{n}": TEXT})) for n in range(100)]
        print(f"100 tools add {overhead_ms(server, tools) - overhead_ms(server, []):.1f} ms")
    sys.exit(outcomes["invalid"] > 0)


if __name__ == "__main__":
    main()
