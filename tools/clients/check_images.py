"""Shows pictures to a model on each of a server's APIs, with the official clients.

Every reply is validated strictly against the clients' own types, and a second turn must find at
least 95% of the first one's prompt cached. With FILE=WORD, each description of
the file must hold that word.
"""

import argparse
import base64
import mimetypes
from pathlib import Path
from typing import Any

import anthropic
import openai

QUESTION, FOLLOW_UP = "Describe this picture in one sentence.", "Thanks."
LIMIT = 48

# The reply's text, the prompt's tokens, and how many of those were cached.
Outcome = tuple[str, int, int]


def chat(client: Any, model: str, kind: str, data: str, later: list[Any]) -> Outcome:
    image = {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{data}"}}
    turns = [{"role": "user", "content": [image, {"type": "text", "text": QUESTION}]}, *later]
    reply = client.chat.completions.create(
        model=model, messages=turns, max_tokens=LIMIT, temperature=0
    )
    cached = reply.usage.prompt_tokens_details.cached_tokens
    return reply.choices[0].message.content, reply.usage.prompt_tokens, cached


def responses(client: Any, model: str, kind: str, data: str, later: list[Any]) -> Outcome:
    image = {"type": "input_image", "image_url": f"data:{kind};base64,{data}", "detail": "auto"}
    turns = [{"role": "user", "content": [image, {"type": "input_text", "text": QUESTION}]}, *later]
    reply = client.responses.create(
        model=model, input=turns, max_output_tokens=LIMIT, temperature=0
    )
    usage = reply.usage
    return reply.output_text, usage.input_tokens, usage.input_tokens_details.cached_tokens


def messages(client: Any, model: str, kind: str, data: str, later: list[Any]) -> Outcome:
    image = {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}
    turns = [{"role": "user", "content": [image, {"type": "text", "text": QUESTION}]}, *later]
    reply = client.messages.create(
        model=model, messages=turns, max_tokens=LIMIT, extra_body={"temperature": 0}
    )
    cached = reply.usage.cache_read_input_tokens
    tokens = reply.usage.input_tokens + cached
    assert client.messages.count_tokens(model=model, messages=turns).input_tokens == tokens
    return reply.content[0].text, tokens, cached


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("model")
    parser.add_argument("pictures", nargs="+", metavar="FILE[=WORD]")
    args = parser.parse_args()
    strict: Any = {"api_key": "unused", "max_retries": 0, "_strict_response_validation": True}
    gpt = openai.OpenAI(base_url=f"{args.url}/v1", **strict)
    claude = anthropic.Anthropic(base_url=args.url, **strict)
    for name, _, word in (picture.partition("=") for picture in args.pictures):
        file = (
            mimetypes.guess_type(name)[0] or "",
            base64.b64encode(Path(name).read_bytes()).decode(),
        )
        for ask, client in [(chat, gpt), (responses, gpt), (messages, claude)]:
            text, first, _ = ask(client, args.model, *file, [])
            later = [{"role": "assistant", "content": text}, {"role": "user", "content": FOLLOW_UP}]
            _, tokens, cached = ask(client, args.model, *file, later)
            print(f"{ask.__name__}: {text!r}; {first} tokens, then {cached} of {tokens} cached")
            assert word.lower() in text.lower() and cached >= 0.95 * first, text


if __name__ == "__main__":
    main()
