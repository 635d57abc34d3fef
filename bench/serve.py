#!/usr/bin/env python3
"""Time streams from `llamero serve` at the client and `llamero bench` in turn, and check a second turn's reuse.

    bench/run serve [--bin PATH] [--rounds N] [--threads N] [--tokens N] [--depth N] [--chat-model MODEL] [MODEL]

Both sides do the same passes: each sequence already holds --depth tokens, and gets --tokens more, one at a time. The
clients' time runs from before they connect to the end of the last stream, so it has HTTP and the default sampling in
it. The second turn needs a model with a chat template.
"""

import argparse
import http.client
import json
import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from make_models import model

# The least share of `llamero bench`'s rate, for each number of clients.
TARGETS = {1: 0.95, 8: 0.85}
CONVERSATION_TOKENS = 2000


@contextmanager
def server(args: argparse.Namespace, path: Path, context: int) -> Iterator[int]:
    """Yields its port."""
    command = [args.bin, "serve", "-m", path, "--port", 0, "-t", args.threads, "-ngl", 0]
    command += ["-c", context, "-np", max(TARGETS)]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as child:
        try:
            log = ""
            while child.stderr and " is ready" not in log:
                log += child.stderr.readline() or sys.exit(f"llamero serve failed: {log.strip()[-300:]}")
            yield int(re.findall(r"listening on http://.*:(\d+)", log)[0])
        finally:
            child.terminate()


def post(port: int, route: str, body: dict[str, Any]) -> bytes:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", route, json.dumps(body).encode())
        response = connection.getresponse()
        data = response.read()
    if response.status != 200:
        sys.exit(f"{route} answered {response.status}: {data.decode()}")
    return data


def served_rate(args: argparse.Namespace, port: int, clients: int) -> float:
    prompts = [[random.randrange(1000) for _ in range(args.depth + 1)] for _ in range(clients)]
    for slot, prompt in enumerate(prompts):
        post(port, "/v1/completions", {"prompt": prompt[:-1], "max_tokens": 0, "id_slot": slot})
    body = {"max_tokens": args.tokens, "ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
    with ThreadPoolExecutor(clients) as pool:
        start = time.perf_counter()
        streams = list(pool.map(lambda prompt: post(port, "/v1/completions", body | {"prompt": prompt}), prompts))
        seconds = time.perf_counter() - start
    # The events are read as they come, but parsed only now: the clients share the server's cores.
    for stream in streams:
        *chunks, last = map(json.loads, re.findall(rb"^data: (\{.*)", stream, re.MULTILINE))
        counts = last["usage"]["prompt_tokens_details"]["cached_tokens"], last["usage"]["completion_tokens"]
        if counts != (args.depth, args.tokens) or len(chunks) < args.tokens:
            sys.exit(f"a stream did other work than the benchmark: {len(chunks)} events, {last['usage']}")
    return clients * args.tokens / seconds


def bare_rate(args: argparse.Namespace, path: Path, sequences: int) -> float:
    command = [args.bin, "bench", "-m", path, "-p", 0, "-n", args.tokens, "-d", args.depth, "-t", args.threads]
    command += ["-ngl", 0, "-r", 1, "-o", "json", "-np", sequences]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"llamero bench failed: {done.stderr.strip()[-300:]}")
    (row,) = json.loads(done.stdout)
    return row["avg_ts"]


def compare(args: argparse.Namespace, path: Path, port: int, clients: int) -> bool:
    # `llamero bench` warms up too.
    served_rate(args, port, clients)
    rounds = [(bare_rate(args, path, clients), served_rate(args, port, clients)) for _ in range(args.rounds)]
    bare, served = map(statistics.median, zip(*rounds, strict=True))
    ratios = [served / bare for bare, served in rounds]
    ratio = statistics.median(ratios)
    print(
        f"{path.stem} tg{args.tokens}x{clients}@{args.depth}: bench {bare:.1f} t/s, clients {served:.1f} t/s, "
        f"ratio {ratio:.3f} ({min(ratios):.3f} to {max(ratios):.3f}), target {TARGETS[clients]}",
        flush=True,
    )
    return ratio >= TARGETS[clients]


def second_turn(path: Path, port: int) -> bool:
    def turn(question: str) -> dict[str, Any]:
        messages.append({"role": "user", "content": question})
        body = {"messages": messages, "temperature": 0, "max_tokens": 32}
        reply = json.loads(post(port, "/v1/chat/completions", body))
        messages.append(reply["choices"][0]["message"])
        return reply["usage"] | reply["timings"]

    messages: list[dict[str, str]] = []
    lines: list[str] = []
    while len(json.loads(post(port, "/tokenize", {"content": " ".join(lines)}))["tokens"]) < CONVERSATION_TOKENS:
        lines.append(f"Shelf {len(lines)} holds {len(lines) * 7 % 31} books.")
    first, second = turn(" ".join(lines) + " What is on the shelves?"), turn("Which shelf is first?")
    # The last token of the first reply had not gone through the model.
    new = second["prompt_tokens"] - first["total_tokens"] + 1
    print(
        f"{path.stem} first turn: {first['prompt_n']} tokens computed in {first['prompt_ms']:.0f} ms; second turn: "
        f"{second['prompt_tokens']} tokens, {new} new, {second['prompt_n']} computed in {second['prompt_ms']:.0f} ms"
    )
    return second["prompt_n"] <= new


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", default="target/release/llamero")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--depth", type=int, default=32)
    parser.add_argument("--chat-model", default="smol135m-q8_0")
    parser.add_argument("model", nargs="?", default="shape1b-q4_k_m")
    args = parser.parse_args()
    if min(args.rounds, args.tokens, args.depth) < 1:
        parser.error("--rounds, --tokens and --depth are at least 1")
    path, chat_path = model(args.model), model(args.chat_model)

    with server(args, path, 2 * max(TARGETS) * (args.depth + args.tokens + 32)) as port:
        met = [compare(args, path, port, clients) for clients in TARGETS]
    with server(args, chat_path, 2 * CONVERSATION_TOKENS) as port:
        met.append(second_turn(chat_path, port))
    sys.exit(int(not all(met)))


if __name__ == "__main__":
    main()
