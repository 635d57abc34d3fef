#!/usr/bin/env python3
"""Measure the peak resident memory of `llamero bench -p 512 -n 64` on the CPU, from outside the process.

    bench/run memory [--bin PATH] [--threads N] MODEL

MODEL is a GGUF path or a name from make_models.py. llamero passes when its peak is at most 1.15 times the
file, plus the f16 keys and values of the tokens in use, plus 150 MB. Mapped pages of the file count.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from make_models import model

PROMPT, GENERATED = 512, 64
F16_BYTES = 2
MB = 1e6


def state_bytes(path: Path, tokens: int) -> int:
    """The size of the f16 keys and values of `tokens` tokens, with full attention in every layer."""
    fields = gguf.GGUFReader(path).fields
    architecture = fields["general.architecture"].contents()

    def read(key: str, default: Any = None) -> Any:
        field = fields.get(f"{architecture}.{key}")
        if field is None and default is None:
            sys.exit(f"{path} has no {architecture}.{key}")
        return default if field is None else field.contents()

    heads = read("attention.head_count")
    head_size = read("embedding_length") // np.max(heads)
    width = read("attention.key_length", head_size) + read("attention.value_length", head_size)
    # A head count is one number, or one for each layer.
    kv_heads = np.broadcast_to(read("attention.head_count_kv", heads), read("block_count")).sum()
    return int(tokens * kv_heads * width * F16_BYTES)


def peak_resident_bytes(command: list[str]) -> int:
    """Runs a command and returns its peak resident memory, as the kernel reports it to `wait4`."""
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != 0:
        sys.exit(f"{command[0]} failed with status {child.returncode}")
    return usage.ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", default="target/release/llamero")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("model")
    args = parser.parse_args()

    # On Linux a child's peak starts at its parent's, so whatever takes memory runs in a process of its own.
    with ProcessPoolExecutor(1) as helper:
        path = helper.submit(model, args.model).result()
        # The prompt and the generation are separate tests, so their tokens are never held together.
        state = helper.submit(state_bytes, path, max(PROMPT, GENERATED)).result()
    size = path.stat().st_size
    limit = 1.15 * size + state + 150 * MB

    command = [args.bin, "bench", "-m", path, "-p", PROMPT, "-n", GENERATED, "-t", args.threads, "-ngl", 0, "-r", 1]
    peak = peak_resident_bytes(list(map(str, command)))
    sizes = f"file {size / MB:.0f} MB, state {state / MB:.0f} MB"
    print(f"{path.stem}: {sizes}, limit {limit / MB:.0f} MB; llamero peak {peak / MB:.0f} MB")
    sys.exit(0 if peak <= limit else 1)


if __name__ == "__main__":
    main()
