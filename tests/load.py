#!/usr/bin/env python3
"""Put a server with a small cache under mixed load on loopback. Linux only.

    LLAMERO_BIN=target/release/llamero tests/load.py [--seed N] [SECONDS]

Clients use every route, streaming and not. Some leave at a random moment, send malformed requests, or stall. It fails
if an accepted request is lost or answered wrongly, if a page is still used once all slots are erased, if resident
memory grows, or if the load was too light to cause eviction and preemption.
"""

import argparse
import json
import random
import re
import socket
import statistics
import struct
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from served import REPLY_SECONDS, SMOL, TOOL_TEMPLATE, Served, events

CLIENTS, SLOTS, CONTEXT, MOST_REQUESTS, TIMEOUT, BODY_MIB = 10, 4, 384, 9, 2, 1
STORE_MIB, DISK_MIB = 16, 32
# How far the median of resident memory may rise from the second quarter of the run to the last. The first is warm-up.
GROWTH_MIB = 16
LOAD_GAUGES = ("http_requests_in_flight", "requests_queued", "requests_running")

WORDS = "the a river town old stone bridge king small green walked saw found under near and then slowly".split()
TOOL = {"name": "pick", "parameters": {"type": "object", "properties": {"number": {"enum": [1, 2, 3]}}}}
GENERATING = ["/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages", "/completion"]


class Refused(Exception):
    """A 429. The request was never accepted."""


def expect(is_so: bool, problem: object) -> None:
    if not is_so:
        raise AssertionError(str(problem)[:600])


def prose(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words))


# Prompts start with one of these. Together they are more than the cache and the store's memory hold.
STARTS = [prose(random.Random(number), 70) for number in range(12)]


def generation(rng: random.Random) -> tuple[str, dict[str, Any]]:
    """A route, and a request whose reply has exactly `max_tokens` tokens unless it is constrained."""
    path, text = rng.choice(GENERATING), rng.choice([*STARTS, "", "", ""]) + " " + prose(rng, rng.randint(1, 12))
    body: dict[str, Any] = {"max_tokens": rng.choice([1, 4, 16, 32, 72]), "ignore_eos": True}
    body |= {"stream": rng.random() < 0.5, "stream_options": {"include_usage": True}}
    body |= {"prompt": text} if "completion" in path and "chat" not in path else {}
    body |= {"input": text} if "responses" in path else {"messages": [{"role": "user", "content": text}]}
    rare: list[dict[str, Any]] = [{"id_slot": rng.randrange(SLOTS)}, {"cache_prompt": False}, {"regex": "[a-z ]{9}"}]
    if path == "/v1/chat/completions":
        rare += [{"tools": [{"type": "function", "function": TOOL}], "tool_choice": "required"}, {"n": 2}]
        rare += [{"chat_template_kwargs": {"enable_thinking": True}, "thinking_budget_tokens": 3}, {"logprobs": True}]
    if path == "/v1/completions":
        rare += [{"echo": True, "logprobs": 2}, {"json_schema": TOOL["parameters"]}]
    return path, body | (rng.choice(rare) if rng.random() < 0.3 else {})


def generated_tokens(path: str, text: str, is_streamed: bool) -> int:
    """The count in a reply that has reached its proper end."""
    *earlier, last = events(text) if is_streamed else [json.loads(text)]
    if is_streamed and path not in ("/completion", "/v1/responses"):
        expect(last in ("[DONE]", {"type": "message_stop"}), last)
        last = earlier[-1]
    if path == "/completion":
        expect(last["stop"], last)
        return last["tokens_predicted"]
    last = last.get("response", last)
    expect(not last.get("error"), last)
    return last["usage"].get("output_tokens") or last["usage"]["completion_tokens"]


def head(path: str, length: int) -> bytes:
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n".encode()


class Load:
    def __init__(self, server: Served) -> None:
        self.server, self.lock = server, threading.Lock()
        self.counts: Counter[str] = Counter()
        self.failures: list[str] = []
        self.alone = {start: self.greedy(start, reuse=False) for start in STARTS[:4]}
        # What is allocated once and kept comes first: the grammars' vocabulary, and the most logits in a batch.
        scored = {"prompt": STARTS[-SLOTS:], "echo": True, "logprobs": 1, "max_tokens": 1, "regex": "a"}
        self.call("/v1/completions", scored)
        self.behaviours: dict[Callable[[random.Random], None], int] = {
            self.generate: 8,
            self.repeat: 2,
            self.embed: 1,
            self.look: 4,
            self.move_slot: 1,
            self.leave: 4,
            self.garble: 4,
            self.stall: 1,
        }

    def client(self, rng: random.Random, deadline: float) -> None:
        while time.monotonic() < deadline:
            (behave,) = rng.choices(list(self.behaviours), list(self.behaviours.values()))
            try:
                behave(rng)
                outcome = behave.__name__
            except Refused:
                outcome = "refused with 429"
                time.sleep(0.3)
            except Exception as error:
                outcome = "failed"
                self.failures.append(f"{behave.__name__}: {error!r}")
            with self.lock:
                self.counts[outcome] += 1

    def call(self, path: str, body: Any = None, status: int = 200) -> str:
        got, text = self.server.call(path, body)
        if got == 429:
            raise Refused
        expect(got == status, f"{path} answered {got}: {text}")
        return text

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.server.port), timeout=REPLY_SECONDS)

    def greedy(self, prompt: str, reuse: bool = True) -> Any:
        body = {"prompt": prompt, "temperature": 0, "max_tokens": 48, "ignore_eos": True, "logprobs": 1}
        return json.loads(self.call("/v1/completions", body | {"cache_prompt": reuse}))["choices"]

    def generate(self, rng: random.Random) -> None:
        path, body = generation(rng)
        tokens, most = generated_tokens(path, self.call(path, body), body["stream"]), body["max_tokens"]
        is_constrained = body.keys() & {"regex", "json_schema", "tools"}
        expect(0 < tokens <= most if is_constrained else tokens == most * body.get("n", 1), (tokens, path, body))

    def repeat(self, rng: random.Random) -> None:
        prompt, alone = rng.choice(list(self.alone.items()))
        expect(self.greedy(prompt) == alone, "a reply differs from the one that it got alone")

    def embed(self, rng: random.Random) -> None:
        path, texts = rng.choice(["/v1/embeddings", "/embedding"]), [prose(rng, 8) for _ in range(rng.randint(1, 4))]
        reply = json.loads(self.call(path, {"input": texts}))
        expect(len(reply["data"] if "v1" in path else reply) == len(texts), "an embedding is missing")

    def look(self, rng: random.Random) -> None:
        text = prose(rng, rng.randint(1, 500))
        tokens = json.loads(self.call("/tokenize", {"content": text}))
        expect(json.loads(self.call("/detokenize", tokens))["content"] == text, "a text changed")
        chat = {"messages": [{"role": "user", "content": text}]}
        self.call(rng.choice(["/apply-template", "/v1/messages/count_tokens"]), chat)
        self.call(rng.choice(["/", "/app.js", "/health", "/props", "/slots", "/v1/models", "/metrics"]))

    def move_slot(self, rng: random.Random) -> None:
        name = {"filename": f"{threading.get_ident()}.state"}
        self.call(f"/slots/{rng.randrange(SLOTS)}?action=save", name)
        self.call(f"/slots/{rng.randrange(SLOTS)}?action=erase", {})
        status, text = self.server.call(f"/slots/{rng.randrange(SLOTS)}?action=restore", name)
        # A 503 says that the running requests leave no room for it.
        expect(status in (200, 429, 503), f"restoring answered {status}: {text}")

    def leave(self, rng: random.Random) -> None:
        """While sending, while queued, in the prompt or in the reply; politely or with a reset."""
        path, body = generation(rng)
        data = json.dumps(body | {"max_tokens": 200}).encode()
        request = head(path, len(data)) + data
        with self.connect() as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", rng.randrange(2), 0))
            connection.sendall(request[: rng.randrange(len(request))] if rng.random() < 0.2 else request)
            time.sleep(rng.choice([0, 0.05, 1, 4]) * rng.random())

    def garble(self, rng: random.Random) -> None:
        path, body = generation(rng)
        data = json.dumps(body).encode()
        wrong: list[Any] = [{"temperature": "hot"}, {"n": 0}, {"id_slot": 99}, {"regex": "("}, {"logit_bias": 3}]
        wrong += [{"json_schema": {"$ref": "#/nowhere"}}, {"grammar": "root ::= ("}, {"stop": [1]}]
        long = prose(rng, 2 * CONTEXT)
        wrong += [{"prompt": long, "input": long, "messages": [{"role": "user", "content": long}]}]
        bodies = [data[: rng.randrange(1, len(data))], rng.randbytes(99), b'{"a":' + b"[" * 9999, b"[]", b"{}"]
        match rng.randrange(10):
            case 0:
                self.call(path, b" " * ((BODY_MIB << 20) + 1), 413)
            case 1:
                self.call(path + "/nowhere", body, 404)
            case 2:
                with self.connect() as connection:
                    connection.sendall(rng.choice([b"\x16\x03\x01\x00\r\n\r\n", head(path, -1), b"GET\r\n\r\n"]))
                    expect(connection.makefile("rb").read().startswith(b"HTTP/1.1 400"), "bad HTTP got no 400")
            case _:
                reply = json.loads(self.call(path, rng.choice(bodies + [body | change for change in wrong]), 400))
                expect(bool(reply["error"]["message"]), reply)

    def stall(self, rng: random.Random) -> None:
        """In the headers, in the body, or without reading. The server must end the connection."""
        path, body = generation(rng)
        data = json.dumps(body).encode()
        start = head(path, len(data))
        sent, statuses = rng.choice([(start[:20], [b""]), (start + b"{", [b"408"]), (start + data, [b"200"])])
        with self.connect() as connection:
            connection.sendall(sent)
            time.sleep(TIMEOUT + 1)
            connection.settimeout(REPLY_SECONDS if b"200" in statuses else 5 * TIMEOUT)
            status = connection.makefile("rb").read()[9:12]
        expect(status in [*statuses, b"429"], f"a stalled client got {status!r}")


def resident_mib(server: Served) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024


def run(server: Served, seconds: float, seed: int) -> list[str]:
    """Returns what went wrong."""
    load, memory, samples = Load(server), [], []
    deadline = time.monotonic() + seconds
    rngs = [random.Random(f"{seed} {number}") for number in range(CLIENTS)]
    clients = [threading.Thread(target=load.client, args=(rng, deadline), daemon=True) for rng in rngs]
    for client in clients:
        client.start()
    while time.monotonic() < deadline:
        memory.append(resident_mib(server))
        samples.append(server.metrics())
        time.sleep(0.25)
    for client in clients:
        client.join()
    # The last client to leave is noticed within a batch.
    time.sleep(TIMEOUT)
    idle = server.metrics()
    for slot in range(SLOTS):
        server.json(f"/slots/{slot}?action=erase", {})
    last = server.metrics()

    size = len(memory) // 4
    quarters = [statistics.median(memory[at * size : (at + 1) * size]) for at in range(4)]
    stored, on_disk = (max(each[f"store_{kind}_bytes"] for each in samples) / 2**20 for kind in ("memory", "disk"))
    print("Clients:", ", ".join(f"{name} {count}" for name, count in load.counts.most_common()))
    print("Server:", ", ".join(f"{name} {value:.0f}" for name, value in last.items() if "_total" in name))
    print(f"Store: up to {stored:.1f} MiB in memory and {on_disk:.1f} MiB on disk")
    print("Resident MiB, the median of each quarter:", ", ".join(f"{quarter:.1f}" for quarter in quarters))
    checks = {
        "a request is left over": not any(idle[name] for name in LOAD_GAUGES),
        f"{last['cache_pages_used']:.0f} pages have leaked": last["cache_pages_used"] == 0,
        f"memory grew by more than {GROWTH_MIB} MiB": quarters[3] - quarters[1] <= GROWTH_MIB,
        "the store passed a cap": stored <= STORE_MIB and on_disk <= DISK_MIB,
        "there was an internal error": 'http_responses_total{status="500"}' not in last,
        "nothing was evicted to the store": stored > 0 and on_disk > 0,
        "nothing was preempted": last["preemptions_total"] > 0,
        "a kind of client never ran": all(load.counts[behave.__name__] for behave in load.behaviours),
    }
    return load.failures + [problem for problem, is_fine in checks.items() if not is_fine]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("seconds", type=float, nargs="?", default=600)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-c", CONTEXT, "-np", SLOTS, "--max-requests", MOST_REQUESTS, "--timeout", TIMEOUT]
        flags += ["--max-body", BODY_MIB, "--cache-ram", STORE_MIB, "--cache-disk", DISK_MIB]
        flags += ["--cache-dir", f"{folder}/store", "--slot-save-path", f"{folder}/slots"]
        with Served(*SMOL, *TOOL_TEMPLATE, *flags) as server:
            problems = run(server, args.seconds, args.seed)
            if problems:
                print(server.log()[-2000:], file=sys.stderr)
    for problem in problems:
        print("FAILED:", problem, file=sys.stderr)
    sys.exit(int(bool(problems)))


if __name__ == "__main__":
    main()
