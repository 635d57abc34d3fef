#!/usr/bin/env python3
"""Time an edit by SmolLM2 with each source of guesses, and check that the reply stays the same.

bench/run speculation [--bin PATH] [--rounds N] [--threads N] [--show]
"""

import argparse
import re
import statistics
import subprocess
import sys

from make_models import model

PROMPT = (
    "Fix the spelling mistakes in this text. Reply with the corrected text only.\n\n"
    "The libary opens at nine every morning and closes at six in the evening. Members may borow up to ten books for "
    "three weeks, and can renew them twice if nobody else is waiting. Books that are returned late cost twenty cents "
    "a day. The reading room on the second floor is resreved for quiet study, so please switch off your phone before "
    "you go in. Childern under twelve must be acompanied by an adult. If you loose your card, tell the staff at the "
    "front desk, who will give you a new one."
)


def run(args: argparse.Namespace, flags: list[str]) -> tuple[str, float, str]:
    """The reply, its tokens per second, and how many guesses were right."""
    command = [args.bin, "run", "-m", model("smol360m-q8_0"), "-p", PROMPT, "--no-escape", "--temp", 0, "-n", 256]
    command += ["-t", args.threads, "-ngl", 0, *flags]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"llamero run failed: {done.stderr.strip()[-300:]}")
    rate = float(re.findall(r"([\d.]+) tokens per second", done.stderr)[-1])
    return done.stdout, rate, "".join(re.findall(r"(\d+ of \d+) guesses", done.stderr))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", default="target/release/llamero")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--show", action="store_true", help="print the reply")
    args = parser.parse_args()

    lookup, draft = ["--spec-type", "ngram"], ["-md", str(model("smol135m-q8_0"))]
    sources = {"None": [], "Lookup": lookup, "Draft model": draft, "Both": lookup + draft}
    rounds = [[run(args, flags) for flags in sources.values()] for _ in range(args.rounds)]
    print("| Guesses | Tokens per second | Right guesses |\n|---|--:|--:|")
    for name, runs in zip(sources, zip(*rounds, strict=True), strict=True):
        print(f"| {name} | {statistics.median(rate for _, rate, _ in runs):.0f} | {runs[0][2]} |")
    replies = {reply for runs in rounds for reply, _, _ in runs}
    if args.show:
        print(*replies)
    sys.exit("the replies differ" if len(replies) > 1 else 0)


if __name__ == "__main__":
    main()
