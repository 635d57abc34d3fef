#!/usr/bin/env python3
"""Time both engines from their start to the first token after a prompt of 32, and compare their peak memory.

    bench/run start [--bin PATH] [--rounds N] [--threads N] MODEL...

The page cache is warm. llamero is timed from outside, as a whole process. llama.cpp is timed inside Python, from
loading the model on, and the interpreter's own memory is subtracted, so every doubt is in its favour.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from make_models import model

PROMPT_TOKENS, CONTEXT = 32, 4096
# One token for each letter in the random models, after their BOS and the three bytes of a leading space.
PROMPT = "x" * (PROMPT_TOKENS - 4)


def theirs(path: Path, threads: int) -> tuple[float, int]:
    """Seconds and peak bytes."""
    from peer import Peer

    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    peer = Peer(path, context=CONTEXT, threads=threads)
    peer.feed(peer.tokenize(PROMPT))
    return time.perf_counter() - start, 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)


def ours(program: str, path: Path, threads: int) -> tuple[float, int]:
    command = [program, "run", "-m", path, "-p", PROMPT, "-no-cnv", "-n", 1, "-c", CONTEXT, "-t", threads, "-ngl", 0]
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != 0:
        sys.exit(f"llamero run failed with status {child.returncode}")
    return time.perf_counter() - start, 1024 * usage.ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", default="target/release/llamero")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("models", nargs="+")
    args = parser.parse_args()

    print("| Model | llamero, s | llama.cpp, s | llamero, MB | llama.cpp, MB |\n|---|--:|--:|--:|--:|")
    behind = False
    # A child's peak starts at its parent's, so whatever takes memory runs in a process of its own.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as helper:
        for name in args.models:
            path = helper.submit(model, name).result()
            rounds = [
                (*ours(args.bin, path, args.threads), *helper.submit(theirs, path, args.threads).result())
                for _ in range(args.rounds + 1)
            ]
            # The first round only warms the page cache.
            seconds, peak, their_seconds, their_peak = map(statistics.median, zip(*rounds[1:], strict=True))
            print(f"| `{name}` | {seconds:.2f} | {their_seconds:.2f} | {peak / 1e6:.0f} | {their_peak / 1e6:.0f} |")
            behind |= seconds > their_seconds or peak > their_peak
    sys.exit(int(behind))


if __name__ == "__main__":
    main()
