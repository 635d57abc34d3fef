"""Tiny models with the answers of `transformers`, and child processes."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[3]
FAMILIES = ROOT / "crates/llamero-models/tests/fixtures/families"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The bound of the Rust tests, for weights and state in f32.
BOUND = 1e-3
EXACT = {"key_type": "f32", "value_type": "f32", "gpu_layers": 0, "threads": 1}
ENDLESS = {"temperature": 0, "ignore_end": True}
# No test lasts long enough to fill it.
HUGE_CONTEXT = 1 << 18
# Only a hang takes this long.
PATIENCE = 120


def expected(family):
    """A prompt's ids, and the logits or hidden states that `transformers` computed for it."""
    data = (FAMILIES / family / "expected.st").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    ids = json.loads(header["__metadata__"]["cases"])["ids"]
    return ids, np.frombuffer(data, np.float32, offset=start).reshape(header["values"]["shape"])


def child(code):
    """Runs `code` with `model`, a tiny one with a huge context."""
    start = f"""
        import asyncio, logging, os, signal, sys, threading, time
        import llamero
        # A shell starts its background jobs with this signal ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        logging.disable()
        ENDLESS = {ENDLESS}
        model = llamero.Model({str(FAMILIES / "qwen2")!r}, context={HUGE_CONTEXT}, **{EXACT})
    """
    command = [sys.executable, "-c", textwrap.dedent(start) + textwrap.dedent(code)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    try:
        out, errors = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    return process.returncode, out, errors
