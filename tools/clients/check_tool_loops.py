"""Runs a tool loop on each of a server's APIs with the official clients, whole and streamed.

Every reply is validated strictly against the clients' own types. The call and the answer are both
forced, so any model can finish the loop.
"""

import argparse
import json
from typing import Any

import anthropic
import openai

QUESTION = "What is the weather in Oslo?"
RESULT = "sunny"
LIMIT = 300


def one_choice(key: str, choices: list[str]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {key: {"type": "string", "enum": choices}},
        "required": [key],
        "additionalProperties": False,
    }


CITIES, SKIES = ["Oslo", "Paris"], ["sunny", "grey"]
PARAMETERS, ANSWER = one_choice("city", CITIES), one_choice("sky", SKIES)
FUNCTION = {"name": "weather", "description": "Gives a city's weather.", "parameters": PARAMETERS}

# The call's arguments, the answer's text, and the reasoning before the call.
Outcome = tuple[dict[str, Any], str, str]


def chat(client: Any, model: str, streams: bool) -> Outcome:
    messages: list[Any] = [{"role": "user", "content": QUESTION}]

    def ask(finish: str, **more: Any) -> Any:
        tools = [{"type": "function", "function": FUNCTION}]
        request = dict(model=model, messages=messages, tools=tools, max_tokens=LIMIT, **more)
        if streams:
            usage = {"include_usage": True}
            with client.chat.completions.stream(**request, stream_options=usage) as stream:
                reply = stream.get_final_completion()
        else:
            reply = client.chat.completions.create(**request)
        assert reply.choices[0].finish_reason == finish and reply.usage.prompt_tokens > 0, reply
        return reply.choices[0].message

    asked = ask("tool_calls", tool_choice="required", parallel_tool_calls=False)
    (call,) = asked.tool_calls
    messages += [asked, {"role": "tool", "tool_call_id": call.id, "content": RESULT}]
    schema = {"type": "json_schema", "json_schema": {"name": "sky", "schema": ANSWER}}
    answer = ask("stop", tool_choice="none", response_format=schema)
    reasoning = getattr(asked, "reasoning_content", "")
    return json.loads(call.function.arguments), answer.content, reasoning


def responses(client: Any, model: str, streams: bool) -> Outcome:
    items: list[Any] = [{"role": "user", "content": QUESTION}]

    def ask(**more: Any) -> Any:
        tools = [{"type": "function", **FUNCTION}]
        request = dict(model=model, input=items, tools=tools, max_output_tokens=LIMIT, **more)
        if streams:
            with client.responses.stream(**request) as stream:
                reply = stream.get_final_response()
        else:
            reply = client.responses.create(**request)
        assert reply.status == "completed" and reply.usage.input_tokens > 0, reply
        return reply

    *thoughts, call = ask(tool_choice={"type": "function", "name": "weather"}).output
    result = {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
    items += [*thoughts, call, result]
    schema = {"format": {"type": "json_schema", "name": "sky", "schema": ANSWER, "strict": True}}
    answer = ask(tool_choice="none", text=schema, reasoning={"summary": "auto"})
    reasoning = "".join(part.text for thought in thoughts for part in thought.content)
    return json.loads(call.arguments), answer.output_text, reasoning


def messages(client: Any, model: str, streams: bool, thinks: bool) -> Outcome:
    turns: list[Any] = [{"role": "user", "content": QUESTION}]

    def ask(stop: str, **more: Any) -> Any:
        tools = [{"name": "weather", "input_schema": PARAMETERS}]
        thinking = {"type": "adaptive" if thinks else "disabled"}
        request = dict(model=model, messages=turns, tools=tools, thinking=thinking, **more)
        if streams:
            with client.messages.stream(**request, max_tokens=LIMIT) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.messages.create(**request, max_tokens=LIMIT)
        counted = client.messages.count_tokens(**request).input_tokens
        assert reply.usage.input_tokens + reply.usage.cache_read_input_tokens == counted, reply
        assert reply.stop_reason == stop, reply
        return reply.content

    asked = ask("tool_use", tool_choice={"type": "any", "disable_parallel_tool_use": True})
    *thoughts, call = asked
    result = {"type": "tool_result", "tool_use_id": call.id, "content": RESULT}
    turns += [{"role": "assistant", "content": asked}, {"role": "user", "content": [result]}]
    schema = {"format": {"type": "json_schema", "schema": ANSWER}}
    answer = ask("end_turn", tool_choice={"type": "none"}, output_config=schema)
    return call.input, answer[-1].text, "".join(thought.thinking for thought in thoughts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("model")
    parser.add_argument("--reasoning", help="what the model is known to think before its call")
    args = parser.parse_args()
    strict: Any = {"api_key": "unused", "max_retries": 0, "_strict_response_validation": True}
    gpt = openai.OpenAI(base_url=f"{args.url}/v1", **strict)
    claude = anthropic.Anthropic(base_url=args.url, **strict)
    assert args.model in [model.id for model in gpt.models.list()]
    assert args.model in [model.id for model in claude.models.list()]
    completion = gpt.completions.create(model=args.model, prompt="Oslo", max_tokens=2, logprobs=2)
    assert completion.choices[0].logprobs is not None, completion
    for streams in [False, True]:
        outcomes = {
            "chat": chat(gpt, args.model, streams),
            "responses": responses(gpt, args.model, streams),
            "messages": messages(claude, args.model, streams, args.reasoning is not None),
        }
        for api, (arguments, answer, reasoning) in outcomes.items():
            print(api, "streamed:" if streams else "whole:", arguments, json.loads(answer))
            assert arguments["city"] in CITIES and json.loads(answer)["sky"] in SKIES
            assert args.reasoning in (None, reasoning), reasoning


if __name__ == "__main__":
    main()
