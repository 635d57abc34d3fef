#!/usr/bin/env python3
"""Time streams from `python -m llamero.cluster` and from one process, in turn, with one thread in each process.

    bench/run cluster --python PATH [--rounds N] [--tokens N] [MODEL]

PATH is the Python of an environment that has llamero[cluster]. The two services of a case both stay up, so an idle Ray
weighs on each side alike. The time runs from before the clients connect to the end of the last stream; prompts have
8 tokens.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from make_models import model
from serve import post

SLOTS = 8
SERVICES = {
    "one process": ["-c", "import sys, llamero._command as command; sys.exit(command.main())", "serve"],
    "one replica": ["-m", "llamero.cluster", "serve"],
    "two replicas": ["-m", "llamero.cluster", "serve", "--replicas", "2"],
    "two stages": ["-m", "llamero.cluster", "serve", "--stages", "2"],
}
# The service, what it is compared with, the clients, and the least ratio.
CASES = [
    ("two replicas", "one replica", 2 * SLOTS, 1.5),
    ("two replicas", "one process", 2 * SLOTS, 1.5),
    ("two stages", "one process", 1, 0.8),
    ("two stages", "one process", SLOTS, 1.0),
]


@contextmanager
def service(args: argparse.Namespace, name: str, path: Path) -> Iterator[int]:
    """Yields its port."""
    flags = ["-m", path, "--port", 0, "-t", 1, "-ngl", 0, "-np", SLOTS, "-c", 2 * SLOTS * (args.tokens + 64)]
    command = [args.python, *SERVICES[name], *map(str, flags)]
    ready = " is ready" if name == "one process" else "the service is ready"
    with tempfile.NamedTemporaryFile() as output, subprocess.Popen(command, stdout=output, stderr=output) as child:
        try:
            while ready not in (log := Path(output.name).read_text()):
                if child.poll() is not None:
                    sys.exit(f"{name} failed: {log.strip()[-300:]}")
                time.sleep(0.2)
            yield int(re.findall(r"listening on http://.*:(\d+)", log)[0])
        finally:
            child.terminate()


def rate(port: int, clients: int, tokens: int) -> float:
    body = {"max_tokens": tokens, "ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
    bodies = [body | {"prompt": random.sample(range(1000), 8)} for _ in range(clients)]
    with ThreadPoolExecutor(clients) as pool:
        start = time.perf_counter()
        streams = list(pool.map(lambda body: post(port, "/v1/completions", body), bodies))
        seconds = time.perf_counter() - start
    for stream in streams:
        last = json.loads(re.findall(rb"^data: (\{.*)", stream, re.MULTILINE)[-1])
        if last.get("usage", {}).get("completion_tokens") != tokens:
            sys.exit(f"a stream ended early: {last}")
    return clients * tokens / seconds


def compare(args: argparse.Namespace, path: Path, names: tuple[str, str], clients: int, target: float) -> bool:
    with ExitStack() as running:
        ports = [running.enter_context(service(args, name, path)) for name in names]
        # The first round warms up.
        rounds = [[rate(port, clients, args.tokens) for port in ports] for _ in range(args.rounds + 1)][1:]
    ours, base = map(statistics.median, zip(*rounds, strict=True))
    ratios = [ours / base for ours, base in rounds]
    ratio = statistics.median(ratios)
    print(
        f"{path.stem}, {clients} streams: {names[0]} {ours:.1f} t/s, {names[1]} {base:.1f} t/s, "
        f"ratio {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f}), target {target}",
        flush=True,
    )
    return ratio >= target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", required=True)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("model", nargs="?", default="shape1b-q4_k_m")
    args = parser.parse_args()
    if min(args.rounds, args.tokens) < 1:
        parser.error("--rounds and --tokens are at least 1")
    path = model(args.model)
    met = [compare(args, path, (ours, base), clients, target) for ours, base, clients, target in CASES]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
