"""Asks a server for embeddings with the official OpenAI client, in each form that it has."""

import argparse
import math

import openai

TEXTS = ["fn main() {}", "Where is the server started?"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("model")
    args = parser.parse_args()
    client = openai.OpenAI(base_url=f"{args.url}/v1", api_key="none", max_retries=0)

    floats = client.embeddings.create(model=args.model, input=TEXTS, encoding_format="float")
    type(floats).model_validate(floats.model_dump(), strict=True)
    # Unless it is told otherwise, the client asks for base64 and decodes that.
    decoded = client.embeddings.create(model=args.model, input=TEXTS)
    assert decoded.usage == floats.usage and len(decoded.data) == len(TEXTS)
    for one, other in zip(floats.data, decoded.data, strict=True):
        assert math.dist(one.embedding, other.embedding) < 1e-6

    (short,) = client.embeddings.create(model=args.model, input=[5, 6, 7], dimensions=16).data
    assert len(short.embedding) == 16
    try:
        client.embeddings.create(model=args.model, input="word " * 100_000)
    except openai.BadRequestError as error:
        assert "maximum context length" in error.message
    else:
        raise AssertionError("a text beyond the window was accepted")


if __name__ == "__main__":
    main()
