#!/usr/bin/env python3
"""Time `llamero serve` at the usual and at ten times the prompt, vocabulary, tensor count and client count.

    bench/run scaling [--bin PATH] [--rounds N] [--threads N]

The models are random and 64 values wide, so that the weights do not hide the other costs. Each round starts a new
server. It fails if a step's ratio is more than twice what its algorithm should give. It needs no Python package.
"""

import argparse
import http.client
import itertools
import json
import random
import re
import statistics
import string
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FACTOR = 10
WIDTH, CONTEXT, REPLY = 64, 32768, 64
SMALL_VOCABULARY, FEW_BLOCKS, TENSORS_PER_BLOCK = 1024, 2, 9
TEMPLATE = "{% for m in messages %}<|end|>{{ m.role }}\n{{ m.content | trim }}{% endfor %}<|end|>assistant\n"
SCHEMA = {"type": "object", "properties": {"a": {"type": "string", "minLength": 1000}}, "required": ["a"]}
# Makes any two bytes an f16 whose size is between 1/32 and 1/8.
SMALL_F16 = bytes(byte & 0x87 | 0x28 for byte in range(256))


def encoded(value: Any) -> tuple[int, bytes]:
    """GGUF's number for the type of a value, and its bytes."""
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        return 9, struct.pack("<IQ", encoded(value[0])[0], len(value)) + b"".join(encoded(item)[1] for item in value)
    return (6, struct.pack("<f", value)) if isinstance(value, float) else (5, struct.pack("<i", value))


def vocabulary(size: int) -> dict[str, Any]:
    """Byte-level BPE: every byte, the shortest words of small letters, and an end."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    singles = [chr(code) for code in shown + list(range(256, 512 - len(shown)))]
    letters = (
        word for length in itertools.count(2) for word in itertools.product(string.ascii_lowercase, repeat=length)
    )
    words = ["".join(word) for word in itertools.islice(letters, size - 257)]
    return {
        "model": "gpt2",
        "pre": "qwen2",
        "tokens": [*singles, *words, "<|end|>"],
        "token_type": [1] * (size - 1) + [3],
        "merges": [f"{word[:-1]} {word[-1]}" for word in words],
        "eos_token_id": size - 1,
    }


def write_model(path: Path, tokens: int, blocks: int) -> None:
    settings = {
        "block_count": blocks,
        "context_length": CONTEXT,
        "embedding_length": WIDTH,
        "feed_forward_length": WIDTH,
        "attention.head_count": 1,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    metadata: dict[str, Any] = {"general.architecture": "llama", "tokenizer.chat_template": TEMPLATE}
    metadata |= {f"llama.{key}": value for key, value in settings.items()}
    metadata |= {f"tokenizer.ggml.{key}": value for key, value in vocabulary(tokens).items()}
    shapes = {"token_embd": [WIDTH, tokens], "output_norm": [WIDTH]}
    for block in range(blocks):
        shapes |= {f"blk.{block}.{name}_norm": [WIDTH] for name in ("attn", "ffn")}
        matrices = "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"
        shapes |= {f"blk.{block}.{name}": [WIDTH, WIDTH] for name in matrices}

    header, data, rng = (
        bytearray(b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(metadata))),
        bytearray(),
        random.Random(0),
    )
    for key, value in metadata.items():
        kind, content = encoded(value)
        header += encoded(key)[1] + struct.pack("<I", kind) + content
    for name, shape in shapes.items():
        # Matrices have type 1, which is f16, and norms type 0.
        rank = len(shape)
        header += encoded(f"{name}.weight")[1] + struct.pack(f"<I{rank}QIQ", rank, *shape, rank - 1, len(data))
        data += rng.randbytes(2 * WIDTH * shape[1]).translate(SMALL_F16) if rank == 2 else struct.pack("<f", 1) * WIDTH
    path.write_bytes(header + bytes(-len(header) % 32) + data)


@dataclass
class Server:
    port: int
    pid: int
    start_seconds: float

    def post(self, route: str, **body: Any) -> bytes:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("POST", route, json.dumps(body).encode())
            response = connection.getresponse()
            data = response.read()
        if response.status != 200:
            sys.exit(f"{route} answered {response.status}: {data.decode()}")
        return data

    def generate(self, seed: int, prompt_tokens: int = 32, tokens: int = REPLY, **more: Any) -> None:
        prompt = random.Random(seed).choices(range(SMALL_VOCABULARY - 1), k=prompt_tokens)
        body = {"prompt": prompt, "max_tokens": tokens, "seed": seed, "stream_options": {"include_usage": True}}
        stream = self.post("/v1/completions", **body, ignore_eos=True, stream=True, **more)
        usage = json.loads(re.findall(rb"^data: (\{.*)", stream, re.MULTILINE)[-1])["usage"]
        if (usage["prompt_tokens"], usage["completion_tokens"]) != (prompt_tokens, tokens):
            sys.exit(f"a request did other work than it was asked to: {usage}")

    def peak_megabytes(self) -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0]) * 1024 / 1e6


@contextmanager
def serve(args: argparse.Namespace, path: Path, context: int, slots: int) -> Iterator[Server]:
    command = [args.bin, "serve", "-m", path, "--port", 0, "-t", args.threads, "-ngl", 0, "-c", context, "-np", slots]
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as child:
        try:
            log = ""
            while child.stderr and " is ready" not in log:
                log += child.stderr.readline() or sys.exit(f"llamero serve failed: {log.strip()[-300:]}")
            port = int(re.findall(r"listening on http://.*:(\d+)", log)[0])
            yield Server(port, child.pid, time.perf_counter() - start)
        finally:
            child.terminate()


# What was measured, its value, and the power of the size that it should grow with.
Figure = tuple[str, float, int]


def timed(name: str, work: Callable[[], object], power: int = 1) -> Figure:
    start = time.perf_counter()
    work()
    return f"{name}, ms", 1000 * (time.perf_counter() - start), power


def long_prompt(server: Server, tokens: int) -> Iterator[Figure]:
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(1, 9))) for _ in range(tokens)]
    messages = [{"role": "user", "content": " ".join(words[at : at + 16])} for at in range(0, tokens, 16)]
    server.post("/apply-template", messages=messages[:1])
    yield timed("Tokenize as many words", lambda: server.post("/tokenize", content=" ".join(words)))
    yield timed("The same without spaces", lambda: server.post("/tokenize", content="".join(words)))
    yield timed("Render them, 16 to a message", lambda: server.post("/apply-template", messages=messages))
    yield timed("Evaluate the prompt", lambda: server.generate(0, tokens, 1), power=2)
    yield timed(f"Generate {REPLY} tokens after it", lambda: server.generate(0, tokens))


def large_vocabulary(server: Server, _: int) -> Iterator[Figure]:
    yield "Start, ms", 1000 * server.start_seconds, 1
    yield timed(f"Generate {REPLY} tokens", lambda: server.generate(0))
    yield timed("The same without top-k", lambda: server.generate(1, top_k=0, min_p=0))
    yield timed("The same under a first schema", lambda: server.generate(2, json_schema=SCHEMA))


def many_tensors(server: Server, _: int) -> Iterator[Figure]:
    yield "Start, ms", 1000 * server.start_seconds, 1
    yield timed("The first token", lambda: server.generate(0, tokens=1))
    yield timed(f"Generate {REPLY} tokens", lambda: server.generate(1))


def many_clients(server: Server, clients: int) -> Iterator[Figure]:
    with ThreadPoolExecutor(clients) as pool:
        yield timed(f"Stream {REPLY} tokens to each", lambda: list(pool.map(server.generate, range(clients))))
        yield timed("Again, in used slots", lambda: list(pool.map(server.generate, range(clients, 2 * clients))))


@dataclass
class Axis:
    name: str
    usual: int
    steps: Callable[[Server, int], Iterator[Figure]]
    # For a size: the tokens and the blocks of the model, and the context and the slots of the server.
    setup: Callable[[int], tuple[int, int, int, int]]


AXES = [
    Axis("tokens of prompt", 2048, long_prompt, lambda n: (SMALL_VOCABULARY, FEW_BLOCKS, n + 2 * REPLY, 1)),
    Axis("tokens of vocabulary", 128_000, large_vocabulary, lambda n: (n, FEW_BLOCKS, 512, 1)),
    Axis("tensors in blocks", 288, many_tensors, lambda n: (SMALL_VOCABULARY, n // TENSORS_PER_BLOCK, 512, 1)),
    Axis("clients", 8, many_clients, lambda n: (SMALL_VOCABULARY, FEW_BLOCKS, 256 * n, n)),
]


def measure(args: argparse.Namespace, axis: Axis, size: int) -> list[Figure]:
    """The median of each figure."""
    (tokens, blocks, context, slots), rounds = axis.setup(size), []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        write_model(path, tokens, blocks)
        for _ in range(args.rounds):
            with serve(args, path, context, slots) as server:
                rounds.append([*axis.steps(server, size), ("Peak memory, MB", server.peak_megabytes(), 1)])
    return [(same[0][0], statistics.median(f[1] for f in same), same[0][2]) for same in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", default="target/release/llamero")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds is at least 1")

    print("| Usual size | Step | Usual | Ten times | Ratio | Expected, at most |\n|---|---|--:|--:|--:|--:|")
    is_steep = False
    for axis in AXES:
        usual, large = measure(args, axis, axis.usual), measure(args, axis, FACTOR * axis.usual)
        size = f"{axis.usual:,} {axis.name}"
        for (name, small, power), (_, big, _) in zip(usual, large, strict=True):
            print(f"| {size} | {name} | {small:,.1f} | {big:,.1f} | {big / small:.1f} | {FACTOR**power} |", flush=True)
            size, is_steep = "", is_steep or big / small > 2 * FACTOR**power
    sys.exit(int(is_steep))


if __name__ == "__main__":
    main()
