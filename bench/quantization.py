#!/usr/bin/env python3
"""Compare llamero's quantizer and its perplexity with llama.cpp's.

    bench/run quantization [--bin PATH] [--llama-tools DIR] [CHECK...]

A CHECK is one of these; by default, all that are shown:

q8_0 q4_0 q4_k_m q5_k_m q6_k iq4_xs
                Both tools quantize smolwide-f16, and llama.cpp runs both files. llamero passes when every tensor
                has the same type and the mean KL divergence from f16 is at most 1.05 times that of the other file.
q4_k_m+imatrix  The same with an importance matrix, which llama-imatrix makes from another text.
perplexity      llamero passes when it is within 0.5% of llama-perplexity on smol135m-f16.

The last two need llama.cpp's programs, on the PATH or in --llama-tools. Any build will do.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from agree import log_softmax
from make_models import MODELS, model
from peer import Peer

CHECKS = ["q8_0", "q4_0", "q4_k_m", "q5_k_m", "q6_k", "iq4_xs", "q4_k_m+imatrix", "perplexity"]
TEXT = Path("/usr/share/common-licenses/GPL-3")
CALIBRATION = Path("/usr/share/common-licenses/Apache-2.0")
# The ratio of two divergences varies by about 15% from one text to the next, so many short ones are used.
MANUAL = [text for _, text in sorted(topics.items()) if len(text) > 3000][:24]
TEXTS = MANUAL + [TEXT.read_text()[start:][:2500] for start in range(0, 30000, 2500)]
TEXT_TOKENS = 160


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, errors="replace")
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr


def tool(name: str, args: argparse.Namespace) -> str:
    return shutil.which(name, path=args.llama_tools) or sys.exit(f"{name} is not found; give --llama-tools")


def log_probabilities(path: Path, threads: int) -> list[np.ndarray]:
    """For the start of each text, read from an empty context."""
    peer, rows = Peer(path, context=256, threads=threads), []
    for text in TEXTS:
        peer.truncate(0)
        rows.append(log_softmax(peer.logits(peer.tokenize(text)[:TEXT_TOKENS])).astype(np.float32))
    peer.close()
    return rows


def divergence(truth: list[np.ndarray], path: Path, threads: int) -> float:
    pairs = zip(truth, log_probabilities(path, threads), strict=True)
    return float(np.mean([(np.exp(p) * (p - q)).sum(-1, dtype=np.float64) for p, q in pairs]))


def guided_by_llama_cpp(mix: str, args: argparse.Namespace) -> tuple[Path, Path]:
    """An importance matrix and llama.cpp's quantization with it. Both are kept, like the other models."""
    source, matrix, path = model("smolwide-f16"), MODELS / "smolwide.imatrix.gguf", MODELS / f"smolwide-{mix}+.gguf"
    part = path.with_suffix(".part.gguf")
    if not matrix.exists():
        flags = ["-c", "128", "--chunks", "2", "--no-ppl", "-t", str(args.threads)]
        run(tool("llama-imatrix", args), "-m", source, "-f", CALIBRATION, "-o", part, *flags)
        part.rename(matrix)
    if not path.exists():
        run(tool("llama-quantize", args), "--imatrix", matrix, source, part, mix, str(args.threads))
        part.rename(path)
    return matrix, path


def check_quantization(check: str, truth: list[np.ndarray], args: argparse.Namespace) -> bool:
    def layout(path: Path) -> dict[str, tuple[str, int]]:
        tensors = json.loads(run(args.bin, "inspect", path, "--json"))["tensors"]
        return {tensor["name"]: (tensor["type"], tensor["bytes"]) for tensor in tensors}

    mix = check.removesuffix("+imatrix")
    matrix, theirs = guided_by_llama_cpp(mix, args) if mix != check else (None, model(f"smolwide-{mix}"))
    with tempfile.TemporaryDirectory() as folder:
        ours = Path(folder, "ours.gguf")
        run(args.bin, "quantize", model("smolwide-f16"), ours, mix, *(["--imatrix", str(matrix)] if matrix else []))
        same_types = layout(ours) == layout(theirs)
        our_kl, their_kl = (divergence(truth, path, args.threads) for path in (ours, theirs))
    line = f"{check}: llama.cpp KL {their_kl:.5f}; llamero KL {our_kl:.5f}; ratio {our_kl / their_kl:.3f}"
    print(line, "" if same_types else "; the tensors' types differ", sep="", flush=True)
    return same_types and our_kl <= 1.05 * their_kl


def check_perplexity(args: argparse.Namespace) -> bool:
    def estimate(*command: str) -> tuple[float, float]:
        flags = ["-c", "64", "--chunks", "3", "-t", str(args.threads), "-ngl", "0"]
        output = run(*command, "-m", model("smol135m-f16"), "-f", TEXT, *flags)
        found = re.search(r"Final estimate: PPL = (\S+) \+/- (\S+)", output) or sys.exit(output)
        return float(found[1]), float(found[2])

    theirs, ours = estimate(tool("llama-perplexity", args)), estimate(args.bin, "perplexity")
    print(f"perplexity: llama.cpp {theirs[0]} +/- {theirs[1]}; llamero {ours[0]} +/- {ours[1]}", flush=True)
    return all(abs(our / their - 1) <= 0.005 for our, their in zip(ours, theirs, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", default="target/release/llamero")
    parser.add_argument("--llama-tools", metavar="DIR")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("checks", nargs="*", metavar="CHECK", default=CHECKS)
    args = parser.parse_args()
    mixes = [check for check in args.checks if check != "perplexity"]
    truth = log_probabilities(model("smolwide-f16"), args.threads) if mixes else []
    passed = [check_quantization(mix, truth, args) for mix in mixes]
    if "perplexity" in args.checks:
        passed.append(check_perplexity(args))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
