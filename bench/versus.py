#!/usr/bin/env python3
"""Time llamero and a natively built llama.cpp in turn, and print the ratio of their speeds.

    bench/run versus [--bin PATH | --peer-only] [--rounds N] [--threads N] [--at-least RATIO] MODEL TEST...

MODEL is a GGUF path or a name from make_models.py. A TEST is ppN (read an N-token prompt) or tgN
(generate N tokens), then optionally xS (S sequences at once) and @D (D tokens already in each):
pp512  tg64  tg32@4096  tg16x8

llama.cpp gets the better of flash attention on and off.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from make_models import model
from peer import Peer


class Comparison(NamedTuple):
    """The medians of each engine's tokens per second, and of their ratio. `rows` are those of `llamero bench`."""

    theirs: float
    ours: float
    ratio: float
    rows: list[dict[str, Any]]


def peer_timer(peer: Peer, kind: str, count: int, sequences: int, depth: int) -> Callable[[], float]:
    """A function that runs the test once and returns tokens per second."""

    def tokens(n: int) -> list[int]:
        return [random.randrange(peer.n_vocab) for _ in range(n)]

    peer.feed(tokens(32))
    peer.truncate(0)
    for seq in range(sequences):
        peer.feed(tokens(depth), seq)

    def run() -> float:
        peer.truncate(depth)
        start = time.perf_counter()
        if kind == "pp":
            for seq in range(sequences):
                peer.feed(tokens(count), seq)
        else:
            for _ in range(count):
                peer.step([(seq, t, True) for seq, t in enumerate(tokens(sequences))])
        return count * sequences / (time.perf_counter() - start)

    return run


def ours(args: argparse.Namespace, path: Path, kind: str, count: int, sequences: int, depth: int) -> dict[str, Any]:
    """One run of `llamero bench`."""
    prompt, gen = (count, 0) if kind == "pp" else (0, count)
    command = [args.bin, "bench", "-m", path, "-p", prompt, "-n", gen, "-d", depth, "-t", args.threads]
    command += ["-ngl", 0, "-r", 1, "-o", "json", "-np", sequences] + (["--profile"] if args.profile else [])
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"llamero bench failed: {done.stderr.strip()[-300:]}")
    (row,) = json.loads(done.stdout)
    return row


def compare(args: argparse.Namespace, path: Path, test: str) -> Comparison:
    match = re.fullmatch(r"(pp|tg)(\d+)(?:x(\d+))?(?:@(\d+))?", test) or sys.exit(f"bad test {test!r}")
    shape = _, count, sequences, depth = match[1], int(match[2]), int(match[3] or 1), int(match[4] or 0)
    context = sequences * max(count + depth, 256)
    peers = [Peer(path, context=context, threads=args.threads, sequences=sequences, flash=f) for f in (True, False)]
    timers = [peer_timer(p, *shape) for p in peers]
    theirs, rows = [], []
    for _round in range(args.rounds):
        theirs.append([run() for run in timers])
        if args.bin:
            rows.append(ours(args, path, *shape))
    for p in peers:
        p.close()
    best = max(zip(*theirs, strict=True), key=statistics.median)
    mine = [row["avg_ts"] for row in rows] or [0.0] * len(best)
    ratio = statistics.median(a / b for a, b in zip(mine, best, strict=True))
    return Comparison(statistics.median(best), statistics.median(mine), ratio, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", default="target/release/llamero")
    parser.add_argument("--peer-only", dest="bin", action="store_const", const=None)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--at-least", type=float, default=0.0)
    parser.add_argument("model")
    parser.add_argument("tests", nargs="+")
    parser.set_defaults(profile=False)
    args = parser.parse_args()
    path = model(args.model)

    short = False
    for test in args.tests:
        result = compare(args, path, test)
        line = f"{path.stem} {test}: llama.cpp {result.theirs:.1f} t/s"
        if args.bin:
            short |= result.ratio < args.at_least
            line += f", llamero {result.ours:.1f} t/s, ratio {result.ratio:.2f}"
        print(line, flush=True)
    sys.exit(int(short))


if __name__ == "__main__":
    main()
