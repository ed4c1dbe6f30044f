"""Uses a server with Ollama's official Python client, whole and streamed.

Every reply's JSON is validated strictly against the client's own types.
"""

import argparse
import json
import math
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import ollama

SKY = {
    "type": "object",
    "properties": {"sky": {"type": "string", "enum": ["sunny", "grey"]}},
    "required": ["sky"],
    "additionalProperties": False,
}
GREEDY = {"temperature": 0, "num_predict": 12}


def strict_client(url: str) -> Any:
    """The client would turn a value of the wrong type into the right one."""
    client = ollama.Client(url)
    request = client._request

    def strictly(kind: Any, *arguments: Any, **more: Any) -> Any:
        def validate(**reply: Any) -> Any:
            return kind.model_validate_json(json.dumps(reply), strict=True)

        return request(validate, *arguments, **more)

    client._request = strictly
    return client


def refusal(call: Callable[[], Any]) -> tuple[int, str]:
    try:
        call()
    except ollama.ResponseError as error:
        return error.status_code, error.error
    raise AssertionError("it was not refused")


def chat(client: Any, stream: bool, **request: Any) -> tuple[Any, Any]:
    """The whole message, and the last chunk."""
    reply = client.chat(**request, stream=stream)
    *others, last = chunks = list(reply) if stream else [reply]
    assert last.done and last.eval_count > 0 and not any(chunk.done for chunk in others), chunks
    parts = [chunk.message for chunk in chunks]
    message = ollama.Message(
        role="assistant",
        content="".join(part.content for part in parts),
        thinking="".join(part.thinking or "" for part in parts),
        tool_calls=[call for part in parts for call in part.tool_calls or []],
    )
    return message, last


def weather(city: str) -> str:
    """Gives a city's weather."""
    return "sunny" if city == "Oslo" else "grey"


def check_tools(client: Any, model: str) -> None:
    for stream in [False, True]:
        messages: list[Any] = [{"role": "user", "content": "What is the weather in Oslo?"}]
        request = dict(model=model, messages=messages, tools=[weather], think=True)
        asked, _ = chat(client, stream, **request)
        (call,) = asked.tool_calls
        assert asked.thinking and call.function.arguments == {"city": "Oslo"}, asked
        result = weather(**call.function.arguments)
        messages += [asked, {"role": "tool", "tool_name": call.function.name, "content": result}]
        answer, _ = chat(client, stream, **request, format=SKY)
        assert json.loads(answer.content) == {"sky": "sunny"}, answer


def check_chat(client: Any, model: str, image: str | None) -> None:
    def ask(stream: bool, images: list[str], **more: Any) -> tuple[Any, Any]:
        messages = [{"role": "user", "content": "How is the sky?", "images": images}]
        request = dict(model=f"{model}:latest", messages=messages, think=False, options=GREEDY)
        return chat(client, stream, **{**request, **more})

    (whole, last), (streamed, _) = ask(False, []), ask(True, [])
    assert whole == streamed and whole.content and last.total_duration >= last.eval_duration > 0
    shaped, _ = ask(True, [], format=SKY, options={"num_predict": 300})
    assert json.loads(shaped.content)["sky"] in ["sunny", "grey"], shaped
    if image:
        assert "vision" in client.show(model).capabilities
        seen, with_image = ask(True, [image])
        assert seen != whole and with_image.prompt_eval_count > last.prompt_eval_count, seen

    request: Any = dict(model=model, prompt="How is the sky?", think=False, options=GREEDY)
    first = client.generate(**request, logprobs=True, top_logprobs=2)
    assert first.response == whole.content and len(first.logprobs[0].top_logprobs) == 2, first
    *_, second = client.generate(**request, context=first.context, stream=True)
    assert second.prompt_eval_count > first.prompt_eval_count, second
    assert refusal(lambda: client.generate("absent", "a"))[0] == 404
    assert "hone pull" in refusal(lambda: client.pull(model))[1]


def check_embeddings(client: Any, model: str) -> None:
    texts = ["fn main() {}", "Where is the server started?"]
    vectors = client.embed(model, texts).embeddings
    assert all(math.isclose(math.hypot(*it), 1, abs_tol=1e-4) for it in vectors)
    older = client.embeddings(model, texts[1]).embedding
    same, other = (math.dist([x / math.hypot(*older) for x in older], it) for it in vectors[::-1])
    assert same < 2e-3 < other, (same, other)
    assert len(client.embed(model, texts[0], dimensions=8).embeddings[0]) == 8
    shown = client.show(model)
    window = shown.modelinfo[f"{shown.details.family}.context_length"]
    long = "word " * (2 * window)
    assert shown.capabilities == ["embedding"]
    assert client.embed(model, long).prompt_eval_count == window
    assert "maximum context length" in refusal(lambda: client.embed(model, long, truncate=False))[1]


def check_lists(client: Any, model: str) -> None:
    def entries(listing: Any) -> list[Any]:
        return [entry for entry in listing.models if entry.model == f"{model}:latest"]

    (stored,) = entries(client.list())
    assert stored.size > 0 and stored.details.quantization_level, stored
    assert stored.details == client.show(stored.model).details
    assert client.generate(model, keep_alive="2h").done_reason == "load"
    (loaded,) = entries(client.ps())
    assert 7000 < (loaded.expires_at - datetime.now(UTC)).total_seconds() <= 7200, loaded
    assert loaded.size > 0 and loaded.context_length > 0 and loaded.digest == stored.digest
    assert client.chat(model, keep_alive=0).done_reason == "unload"
    assert not entries(client.ps())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--tools", metavar="MODEL", help="one that reasons, and knows when to call")
    parser.add_argument("--chat", metavar="MODEL", help="any chat model")
    parser.add_argument("--image", metavar="FILE", help="a picture, if that one sees")
    parser.add_argument("--embed", metavar="MODEL")
    args = parser.parse_args()
    if not (args.tools or args.chat or args.embed):
        parser.error("name a model")
    client = strict_client(args.url)
    if args.tools:
        check_tools(client, args.tools)
    if args.chat:
        check_chat(client, args.chat, args.image)
        check_lists(client, args.chat)
    if args.embed:
        check_embeddings(client, args.embed)
        check_lists(client, args.embed)


if __name__ == "__main__":
    main()
