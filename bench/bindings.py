#!/usr/bin/env python3
"""Time greedy generation from Python and from R against the command line, in turns.

bench/run bindings MODEL --python PATH [--rscript PATH] [--bin PATH] [--tokens N] [--rounds N] [--threads N]

Each client prints its pieces as they come, and is timed here, from its first byte to its last.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

PROMPT = "Once upon a time, in a village at the edge of a great forest, there lived"
CONTEXT = 2048

PYTHON = """
import sys
import llamero

path, prompt, tokens, threads, context = sys.argv[1:]
model = llamero.Model(path, threads=int(threads), context=int(context), gpu_layers=0)
for piece in model.generate(prompt, max_tokens=int(tokens), temperature=0, ignore_end=True):
    print(piece, end="", flush=True)
"""

R = """
given <- commandArgs(trailingOnly = TRUE)
sizes <- as.integer(given[4:5])
model <- llamero::llamero_model(given[1], threads = sizes[1], context = sizes[2], gpu_layers = 0)
show <- function(piece) { cat(piece); flush(stdout()) }
invisible(llamero::llamero_generate(
  model, given[2], max_tokens = as.integer(given[3]), temperature = 0, ignore_end = TRUE, on_text = show
))
"""


def measure(command: list[str]) -> tuple[bytes, float]:
    """The reply, and the seconds from its first piece to its last."""
    reply, times = b"", []
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors) as process:
            assert process.stdout
            while piece := os.read(process.stdout.fileno(), 1 << 16):
                reply += piece
                # The command line closes its last line afterwards.
                if piece.strip():
                    times.append(time.perf_counter())
        if process.returncode != 0 or len(times) < 2:
            errors.seek(0)
            sys.exit(f"{command[0]} streamed no reply: {errors.read().decode(errors='replace').strip()[-300:]}")
    return reply.strip(), times[-1] - times[0]


def locate(model: str) -> str:
    if os.path.exists(model):
        return model
    # Only a named model needs the peer's packages.
    from make_models import model as named

    return str(named(model))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--bin", default="target/release/llamero")
    parser.add_argument("--python", required=True, help="an interpreter that has the package")
    parser.add_argument("--rscript", help="an Rscript that has the package")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=41)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--at-least", type=float, default=0.97)
    args = parser.parse_args()

    path, tokens, threads, context = locate(args.model), str(args.tokens), str(args.threads), str(CONTEXT)
    flags = ["-n", tokens, "-t", threads, "-c", context, "-ngl", "0", "--temp", "0", "--ignore-eos", "-no-cnv"]
    given = [path, PROMPT, tokens, threads, context]
    with tempfile.NamedTemporaryFile("w", suffix=".R") as script:
        print(R, file=script, flush=True)
        clients = {"Command line": [args.bin, "run", "-m", path, "-p", PROMPT, *flags]}
        clients["Python"] = [args.python, "-c", PYTHON, *given]
        if args.rscript:
            clients["R"] = [args.rscript, script.name, *given]
        # The first round fills the page cache, and is not counted.
        rounds = [[measure(command) for command in clients.values()] for _ in range(args.rounds + 1)][1:]
    if len({reply for runs in rounds for reply, _ in runs}) > 1:
        sys.exit("the replies differ, so their times cannot be compared")

    rates = [[(args.tokens - 1) / seconds for _, seconds in runs] for runs in zip(*rounds, strict=True)]
    # The machine's speed drifts, so each run is compared with its own round's.
    ratios = [statistics.median(rate / base for rate, base in zip(own, rates[0], strict=True)) for own in rates]
    print("| Client | Tokens per second | Range | Of the command line |\n|---|--:|--:|--:|")
    for name, own, ratio in zip(clients, rates, ratios, strict=True):
        print(f"| {name} | {statistics.median(own):.1f} | {min(own):.1f} to {max(own):.1f} | {ratio:.1%} |")
    sys.exit(f"a ratio is below {args.at_least:.0%}" if min(ratios) < args.at_least else 0)


if __name__ == "__main__":
    main()
