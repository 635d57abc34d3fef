#!/usr/bin/env python3
"""Time saving and restoring one sequence's state in memory: llama.cpp, a plain copy, and llamero.

    bench/run state [--bin PATH | --peer-only] [--depth N] MODEL

llamero passes when it moves as many bytes and is ahead of llama.cpp both ways. The plain copy uses one thread.
"""

import argparse
import json
import subprocess
import sys
import timeit

import numpy as np
from make_models import model
from peer import Peer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", default="target/release/llamero")
    parser.add_argument("--peer-only", dest="bin", action="store_const", const=None)
    parser.add_argument("--depth", type=int, default=2048)
    parser.add_argument("model")
    args = parser.parse_args()
    path = model(args.model)

    peer = Peer(path, context=args.depth, threads=2)
    peer.feed([i % peer.n_vocab for i in range(args.depth)])
    size, save, restore = peer.state_round_trip()
    source, target = np.ones(size, np.uint8), np.ones(size, np.uint8)
    copy = min(timeit.repeat(lambda: np.copyto(target, source), number=1, repeat=5))
    line = f"{size / 1e6:.0f} MB: plain copy {copy * 1e3:.1f} ms; llama.cpp {save * 1e3:.1f} / {restore * 1e3:.1f} ms"
    if not args.bin:
        print(line)
        return

    command = [args.bin, "bench", "state", "-m", path, "-d", str(args.depth), "-t", "2", "-ngl", "0", "-o", "json"]
    ours = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(f"{line}; llamero {ours['save_ms']:.1f} / {ours['restore_ms']:.1f} ms")
    ahead = ours["save_ms"] <= save * 1e3 and ours["restore_ms"] <= restore * 1e3
    sys.exit(0 if ahead and ours["bytes"] >= 0.95 * size else 1)


if __name__ == "__main__":
    main()
