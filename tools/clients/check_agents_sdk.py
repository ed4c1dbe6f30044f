"""Has OpenAI's Agents SDK do two tasks in one conversation, sending only what is new each time.

It does so with whole replies, with streams, and over a WebSocket. The model must call `weather`
once for each task.
"""

import argparse
import asyncio
import json
from typing import Any

import agents
import openai


async def converse(url: str, model: str, tasks: list[str], transport: str) -> None:
    posted: list[Any] = []
    cities: list[str] = []

    async def record(request: Any) -> None:
        posted.append(json.loads(request.content))

    def weather(city: str) -> str:
        """Gives a city's weather."""
        cities.append(city)
        return "sunny"

    client = openai.AsyncOpenAI(
        base_url=f"{url}/v1",
        api_key="unused",
        http_client=openai.DefaultAsyncHttpxClient(event_hooks={"request": [record]}),
        _strict_response_validation=True,
    )
    provider = agents.OpenAIProvider(
        openai_client=client, use_responses_websocket=transport == "websocket"
    )
    agent = agents.Agent(name="Forecaster", model=model, tools=[agents.function_tool(weather)])
    config = agents.RunConfig(model_provider=provider, tracing_disabled=True)
    previous = None
    for task in tasks:
        run = dict(run_config=config, previous_response_id=previous, auto_previous_response_id=True)
        if transport == "whole":
            result = await agents.Runner.run(agent, task, **run)
        else:
            result = agents.Runner.run_streamed(agent, task, **run)
            assert [event async for event in result.stream_events()]
        previous = result.last_response_id
        print(f"{transport}: {result.final_output}")
    await provider.aclose()
    assert len(cities) == len(tasks), cities
    assert len(posted) == (0 if transport == "websocket" else 2 * len(tasks)), posted
    assert all(body["previous_response_id"] and len(body["input"]) == 1 for body in posted[1:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("model")
    parser.add_argument("tasks", nargs=2)
    args = parser.parse_args()
    for transport in ["whole", "streamed", "websocket"]:
        asyncio.run(converse(args.url, args.model, args.tasks, transport))
