"""Sends a server every field, item and value in the official clients' request types.

Each must change the model's job or the reply, or be refused by name, or be listed in
docs/ignored-fields.md. What is listed must change nothing. The server is hone's scripted one, whose
/metrics gives its last job. The test suite runs this.
"""

import argparse
import functools
import http.client
import json
import os
import re
import sys
import types
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import ollama._types as ollama_types
import typing_extensions
from anthropic.types import message_count_tokens_params, message_create_params
from anthropic.types.beta import message_count_tokens_params as beta_count_params
from anthropic.types.beta import message_create_params as beta_create_params
from openai.types import completion_create_params
from openai.types.chat import completion_create_params as chat_create_params
from openai.types.responses import response_create_params

from tools import PROJECT

IGNORED = PROJECT / "docs/ignored-fields.md"
ABSENT = object()
REQUIRED: Any = typing_extensions.Required
HELLO = {"role": "user", "content": "Hello"}
# The names of these tools are the two strings that fields are tried with.
TOOLS = [{"name": "a"}, {"name": "b"}]
FUNCTIONS = [{"type": "function", **tool} for tool in TOOLS]
# Two values for each plain type, and for the fields that take less than their type says.
SAMPLES: dict[Any, list[Any]] = {
    str: ["a", "b"],
    int: [1, 2],
    float: [0.25, 0.5],
    object: [{"type": "object", "title": title} for title in "ab"],
    "logit_bias": [{"1": 1}, {"2": 1}],
    "model": ["scripted", "absent"],
    "stream": [False, True],
}
# These ask for what happens anyway, so only some other value of their field must have an effect.
DEFAULTS = (
    "=false",
    ".parallel_tool_calls=true",
    ".tool_choice=auto",
    ".tool_choice[auto]",
    ".function_call=auto",
    ".modalities=text",
    "format[text]",
    ".mode=standard",
    ".allowed_callers=direct",
    ".thinking[disabled]",
    ".status=completed",
    ".clear_at=never",
    ".thread[create]",
    ".resumption[disabled]",
    ".think=true",
    ".store=true",
)
# The samples name no model and no response.
UNKNOWN_NAMES = ("there is no model", "previous_response_id was not found")
# These differ between two replies to one request, or only speak of what was ignored.
INCIDENTAL = {"id", "item_id", "call_id", "created", "timings", "notices"}
INCIDENTAL |= {"created_at", "total_duration", "load_duration"}
INCIDENTAL |= {"prompt_eval_duration", "eval_duration"}


@dataclass
class Api:
    """`title` is its heading in the list, and `base` a request in which any field can matter."""

    title: str
    route: str
    requests: list[Any]
    base: dict[str, Any]


def ollama_fields(model: Any) -> Any:
    """A class of Ollama's client in the form that the other clients' types have."""
    hints = {key: it.annotation for key, it in model.model_fields.items()}
    # check_ollama.py tries these.
    for key in ("messages", "tools", "images", "keep_alive", "stream"):
        hints.pop(key, None)
    if "options" in hints:
        hints["options"] = ollama_fields(ollama_types.Options)
        hints["format"] = typing.Literal["json"] | dict[str, Any]
        hints["think"] = bool | typing.Literal["low", "high"]
    typed_dict: Any = typing_extensions.TypedDict
    return typed_dict(model.__name__, hints, total=False)


APIS = [
    Api(
        "Chat Completions",
        "/v1/chat/completions",
        [chat_create_params.CompletionCreateParamsStreaming],
        {"messages": [HELLO], "tools": FUNCTIONS, "max_tokens": 8},
    ),
    Api(
        "Text completions",
        "/v1/completions",
        [completion_create_params.CompletionCreateParamsStreaming],
        {"prompt": "Hello"},
    ),
    Api(
        "Responses",
        "/v1/responses",
        [response_create_params.ResponseCreateParamsStreaming],
        {"input": [HELLO], "tools": FUNCTIONS, "max_output_tokens": 8},
    ),
    Api(
        "Messages",
        "/v1/messages",
        [
            message_create_params.MessageCreateParamsStreaming,
            message_count_tokens_params.MessageCountTokensParams,
            beta_create_params.MessageCreateParamsStreaming,
            beta_count_params.MessageCountTokensParams,
        ],
        {"messages": [HELLO], "tools": TOOLS, "max_tokens": 8, "thinking": {"type": "adaptive"}},
    ),
    Api("Ollama", "/api/chat", [ollama_fields(ollama_types.ChatRequest)], {"messages": [HELLO]}),
    Api("Ollama", "/api/generate", [ollama_fields(ollama_types.GenerateRequest)], {"prompt": "?"}),
]


@dataclass
class Form:
    """One form that a value can have. `tag` is how a path names it, as in `[text]` or `=auto`."""

    tag: str
    samples: list[Any]
    fields: dict[str, tuple[Any, bool]] = field(default_factory=dict)
    item: Any = None


@functools.cache
def forms(hint: Any) -> list[Form]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (REQUIRED, typing_extensions.NotRequired, typing.Annotated):
        return forms(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return [form for member in arguments for form in forms(member)]
    if origin is typing.Literal or hint is bool:
        words = arguments or (False, True)
        return [Form("=" + json.dumps(word).strip('"'), [word]) for word in words]
    if typing_extensions.is_typeddict(hint):
        return list(object_forms(hint))
    if origin is dict:
        return [Form("", SAMPLES[object])]
    if hint in SAMPLES:
        return [Form("", SAMPLES[hint])]
    # The client turns these into one of the other forms.
    is_reply = hasattr(hint, "model_validate")
    if is_reply or hint in (types.NoneType, os.PathLike) or origin in (typing.IO, os.PathLike):
        return []
    (item,) = arguments
    return (
        [Form("", [[sample] for sample in forms(item)[0].samples], item=item)]
        if forms(item)
        else []
    )


def object_forms(hint: Any) -> Iterator[Form]:
    """The least object of each `type` or `role` that this one can have."""
    hints = typing_extensions.get_type_hints(hint, include_extras=True)
    fields = {
        key: (it, key == "schema" or typing.get_origin(it) is REQUIRED) for key, it in hints.items()
    }
    # Some fields mean something only beside another.
    if "clear_at" in fields:
        fields["content"] = (hints["content"], True)
    if "mode" in fields and "tools" in fields:
        fields["tools"] = ("allowed tools", True)
    least = {key: field_forms(key, it)[0].samples[0] for key, (it, must) in fields.items() if must}
    key = next((key for key in ("type", "role") if key in hints and forms(hints[key])[0].tag), None)
    if key is None:
        yield Form("", [least], fields)
        return
    del fields[key]
    for word in (form.samples[0] for form in forms(hints[key])):
        yield Form(f"[{word}]", [{**least, key: word}], fields)


def field_forms(key: str, hint: Any) -> list[Form]:
    if hint == "allowed tools":
        return [Form("", [[function] for function in FUNCTIONS])]
    return [Form("", SAMPLES[key])] if key in SAMPLES else forms(hint)


def without_incidental(value: Any) -> Any:
    if isinstance(value, list):
        return [without_incidental(item) for item in value]
    if not isinstance(value, dict):
        return value
    # A response repeats its request's settings, whether they had an effect or not.
    is_response = value.get("object") == "response"
    keys = ["output", "status", "store"] if is_response else value.keys() - INCIDENTAL
    return {key: without_incidental(value[key]) for key in keys}


def listed_patterns(title: str) -> dict[str, re.Pattern[str]]:
    """The paths in the first column under this heading. Each may be the end of a longer one."""
    section = IGNORED.read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]
    cells = re.findall(r"^\|([^|]*)\|", section, re.MULTILINE)
    paths = re.findall(r"`([^`]+)`", " ".join(cells))
    wildcard = r"[^.\[\]=]*"
    ends = {path: re.escape(path).replace(r"\*", wildcard) + "$" for path in paths}
    return {path: re.compile(rf"(^|\.|(?=\[)){end}") for path, end in ends.items()}


# Makes the request that has a value at some place.
Put = Callable[[Any], dict[str, Any]]


class Walk:
    def __init__(self, address: str, api: Api) -> None:
        self.connection, self.api = http.client.HTTPConnection(address), api
        self.listed = listed_patterns(api.title)
        self.unused = set(self.listed)
        self.outcomes: dict[str, Any] = {}
        self.problems: list[str] = []

    def send(self, route: str, body: str | None = None) -> tuple[int, str]:
        self.connection.request("POST" if body else "GET", route, body and body.encode())
        reply = self.connection.getresponse()
        return reply.status, reply.read().decode()

    def outcome(self, request: dict[str, Any]) -> Any:
        """A refusal's message, or the job and the reply."""
        body = json.dumps(request)
        if body not in self.outcomes:
            status, text = self.send(self.api.route, body)
            if status == 200:
                parts = re.findall(r"^(?:data: )?(\{.*)", text, re.MULTILINE)
                reply, job = [json.loads(it) for it in parts], json.loads(self.send("/metrics")[1])
                assert not any(it.get("error") or "failed" in it.get("type", "") for it in reply), (
                    text
                )
                self.outcomes[body] = [job, without_incidental(reply)]
            else:
                error = json.loads(text)["error"]
                self.outcomes[body] = error if isinstance(error, str) else error["message"]
            if self.api.route == "/v1/messages" and "max_tokens" in request:
                counted = self.send(f"{self.api.route}/count_tokens", body)
                if status == 200:
                    text = json.dumps({"input_tokens": len(job["prompt"])}, separators=(",", ":"))
                assert counted == (status, text), f"counting gives {counted} for {body}"
        return self.outcomes[body]

    def is_listed(self, *paths: str) -> bool:
        found = {name for name, it in self.listed.items() for path in paths if it.search(path)}
        self.unused -= found
        return bool(found)

    def object(self, path: str, form: Form, put: Put) -> bool:
        """Like the two below, says whether anything in it is honoured or refused."""
        matters, (sample,) = False, form.samples
        for key, (hint, is_required) in form.fields.items():
            is_history = path == "request" and key in ("messages", "input")

            def put_field(value: Any, key: str = key, is_history: bool = is_history) -> Any:
                # A message stands between two others, so that it is only history.
                if is_history and isinstance(value, list):
                    value = [HELLO, *value, HELLO]
                return put({k: v for k, v in {**sample, key: value}.items() if v is not ABSENT})

            usual = put_field(sample[key] if is_required or is_history else ABSENT)
            matters |= self.choice(f"{path}.{key}", field_forms(key, hint), put_field, usual)
        return matters

    def choice(self, path: str, among: list[Form], put: Put, usual: dict[str, Any]) -> bool:
        """Tries each form of one value, against the request `usual`."""
        matters, defaults = False, []
        for form in among:
            name = path + form.tag
            if form.item is not None:
                # A list that is required must be tried against an empty one.
                empty = usual if usual == put(ABSENT) else put([])
                matters |= self.choice(path, forms(form.item), lambda it: put([it]), empty)
            elif self.form(path, form, put, usual):
                matters = True
            elif name.endswith(DEFAULTS):
                defaults.append(name)
            elif not self.is_listed(path, name) and put(form.samples[-1]) != usual:
                self.problems.append(f"{name} is ignored in silence")
        if not matters and not self.is_listed(path):
            self.problems += [f"{name} is ignored in silence" for name in defaults]
        return matters

    def form(self, path: str, form: Form, put: Put, usual: dict[str, Any]) -> bool:
        name, outcome = path + form.tag, self.outcome(put(form.samples[-1]))
        matters = bool(outcome != self.outcome(usual))
        if self.is_listed(path, name):
            self.problems += [f"{name} is listed as ignored, but is not"] if matters else []
            return False
        if isinstance(outcome, str):
            refused = re.search(
                r'(\w+)(?:\[\d+\])?(?: is "(\w+)", which)? is not supported', outcome
            )
            is_named = refused and set(refused.groups()) & set(re.findall(r"\w+", name))
            if not is_named and not outcome.startswith(UNKNOWN_NAMES):
                self.problems.append(f"{name} is refused, but not by name: {outcome}")
            return True
        return (self.object(name, form, put) if form.fields else False) or matters

    def run(self) -> list[str]:
        base = {"model": "scripted", "stream": True, **self.api.base}
        for request in self.api.requests:
            (form,) = forms(request)
            self.object("request", Form("", [base], form.fields), lambda request: request)
        self.problems += [f"{path} is listed, but is no ignored field" for path in self.unused]
        print(f"{self.api.title}: {len(self.outcomes)} requests", file=sys.stderr)
        return [f"{self.api.title}: {problem}" for problem in dict.fromkeys(self.problems)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    address = parser.parse_args().url.removeprefix("http://")
    sys.exit("\n".join(problem for api in APIS for problem in Walk(address, api).run()) or None)
