"""Put three replicas on loopback behind `router/run`, and then drain one and kill one.

Needs HAProxy. Prints one JSON line, and exits with 1 if a figure is beyond its limit.
"""

import argparse
import http.client
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from tools import PROJECT
from tools.serving.server import Server, free_port, serving_from

Json = dict[str, Any]

SYSTEM = "Follow the rules of the house. " * 30
CONVERSATIONS, TURNS = 9, 16
# Each API with the event that ends a whole stream.
ENDS = {
    "/v1/chat/completions": "data: [DONE]",
    "/v1/responses": "event: response.incomplete",
    "/v1/messages": "event: message_stop",
}


@dataclass
class Turn:
    start: float
    end: float
    replica: str | None
    # None if the request failed.
    cached: int | None


def take_turn(server: Server, conversation: int, turn: int, tokens: int = 8) -> Turn:
    """Streams without a session id, as most clients do."""
    route = [*ENDS][conversation % len(ENDS)]
    messages = [{"role": "user", "content": f"This is conversation {conversation}."}]
    for earlier in range(turn):
        messages += [
            {"role": "assistant", "content": "Go on."},
            {"role": "user", "content": f"Step {earlier} of conversation {conversation}. " * 4},
        ]
    bodies: list[Json] = [
        {"messages": [{"role": "system", "content": SYSTEM}, *messages]},
        {"instructions": SYSTEM, "input": messages},
        {"system": SYSTEM, "messages": messages},
    ]
    body = bodies[conversation % len(ENDS)] | {"max_tokens": tokens, "ignore_eos": True}
    start, replica, text = time.monotonic(), None, ""
    try:
        with closing(server.send(route, **body, stream=True)) as connection:
            reply = connection.getresponse()
            replica = reply.getheader("x-hone-replica")
            text = reply.read().decode()
    except (OSError, http.client.HTTPException):
        pass
    counts = re.findall(r'"(?:cached_tokens|cache_read_input_tokens)":(\d+)', text)
    return Turn(start, time.monotonic(), replica, int(counts[-1]) if ENDS[route] in text else None)


def converse(server: Server) -> list[list[Turn]]:
    def talk(conversation: int) -> list[Turn]:
        return [take_turn(server, conversation, turn) for turn in range(TURNS)]

    with ThreadPoolExecutor(CONVERSATIONS) as pool:
        return [*pool.map(talk, range(CONVERSATIONS))]


def disturb(router: Server, victim: Server, how: signal.Signals) -> Json:
    """Signals a replica while every conversation keeps sending."""
    done = threading.Event()

    def talk(conversation: int) -> list[Turn]:
        rounds = itertools.takewhile(lambda _: not done.is_set(), itertools.count())
        return [take_turn(router, conversation, 2, 300) for _ in rounds]

    with ThreadPoolExecutor(CONVERSATIONS) as pool:
        talks = [pool.submit(talk, conversation) for conversation in range(CONVERSATIONS)]
        time.sleep(3)
        os.kill(victim.pid, how)
        signalled = time.monotonic()
        os.waitid(os.P_PID, victim.pid, os.WEXITED | os.WNOWAIT)
        gone = time.monotonic()
        time.sleep(3)
        done.set()
        turns = [turn for it in talks for turn in it.result()]
    own = [it for it in turns if it.replica in (None, victim.address)]
    in_flight = [it for it in own if it.start < gone and it.end > signalled]
    failed = [it for it in turns if it.cached is None]
    return {
        "requests": len(turns),
        "in_flight": len(in_flight),
        "failed": len(failed),
        "failed_others": sum(it not in in_flight for it in failed),
    }


@contextmanager
def replica(args: argparse.Namespace) -> Iterator[Server]:
    with (
        tempfile.TemporaryDirectory() as home,
        serving_from(home, args.hone, args.model, *args.flags, "--threads=1") as server,
    ):
        yield server


@contextmanager
def route(replicas: list[Server]) -> Iterator[Server]:
    port = free_port()
    script = PROJECT / "router/run"
    command = [str(script), *(it.address for it in replicas)]
    with subprocess.Popen(command, env=os.environ | {"HONE_ROUTER": f"127.0.0.1:{port}"}) as it:
        try:
            while it.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield Server(f"http://127.0.0.1:{port}")
        finally:
            it.terminate()


def hits(turns: list[Turn]) -> int:
    return sum(turn.cached or 0 for turn in turns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--hone", default="target/release/hone")
    args, flags = parser.parse_known_args()
    args.flags = flags
    with replica(args) as server:
        alone = converse(server)
    with ExitStack() as stack:
        replicas = [stack.enter_context(replica(args)) for _ in range(3)]
        router = stack.enter_context(route(replicas))
        routed = converse(router)
        drained = disturb(router, replicas[0], signal.SIGTERM)
        killed = disturb(router, replicas[1], signal.SIGKILL)
    failed = sum(turn.cached is None for turns in alone + routed for turn in turns)
    spread = sorted(Counter(turns[-1].replica for turns in routed).values())
    kept = min(hits(three) / hits(one) for one, three in zip(alone, routed, strict=True))
    figures = {"failed": failed, "spread": spread, "least_hits_kept": round(kept, 3)}
    print(json.dumps(figures | {"drained": drained, "killed": killed}))
    holds = failed == 0 and len(spread) == 3 and kept >= 0.9
    holds &= drained["in_flight"] > 0 and drained["failed"] == 0
    holds &= killed["in_flight"] > 0 and killed["failed_others"] == 0
    raise SystemExit(0 if holds else 1)


if __name__ == "__main__":
    main()
