#!/usr/bin/env python3
"""Compare llamero's logits with llama.cpp's on real text.

    bench/run agree [--bin PATH | --peer-only] [--text FILE] [--tokens N] MODEL [-- FLAGS FOR llamero logits]

MODEL is a GGUF path or a smol* name from make_models.py. Both engines are measured against the truth,
which is llama.cpp on the same weights expanded to f32, so the weights' own rounding hides nothing.
llamero passes when its mean KL divergence from the truth is at most 1.25 times llama.cpp's, plus 1e-4.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from make_models import model, quantize
from peer import Peer


def log_softmax(x: np.ndarray) -> np.ndarray:
    x = x.astype(np.float64)
    x -= x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def distance(truth: np.ndarray, logits: np.ndarray) -> tuple[float, float]:
    """Mean KL divergence from the truth, and the share of positions with the same top token."""
    p, q = log_softmax(truth), log_softmax(logits)
    return (np.exp(p) * (p - q)).sum(-1).mean(), (p.argmax(-1) == q.argmax(-1)).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", default="target/release/llamero")
    parser.add_argument("--peer-only", dest="bin", action="store_const", const=None)
    parser.add_argument("--text", default="/usr/share/common-licenses/GPL-3")
    parser.add_argument("--tokens", type=int, default=600)
    parser.add_argument("model")
    parser.add_argument("flags", nargs="*")
    args = parser.parse_args()
    path = model(args.model)

    with tempfile.TemporaryDirectory() as tmp:
        quantize(path, Path(tmp, "f32.gguf"), "f32")
        exact = Peer(Path(tmp, "f32.gguf"), context=args.tokens, threads=2, flash=False)
        ids = exact.tokenize(Path(args.text).read_text())[: args.tokens]
        truth = exact.logits(ids)
        exact.close()
    peer_kl, peer_top = distance(truth, Peer(path, context=args.tokens, threads=2).logits(ids))
    line = f"{args.model}: llama.cpp KL {peer_kl:.5f} top-1 {peer_top:.3f}"
    if not args.bin:
        print(line)
        return

    with tempfile.TemporaryDirectory() as tmp:
        ids_file, out = Path(tmp, "ids.txt"), Path(tmp, "logits.npy")
        ids_file.write_text(" ".join(map(str, ids)))
        subprocess.run([args.bin, "logits", "-m", path, "--ids", ids_file, "-o", out, *args.flags], check=True)
        kl, top = distance(truth, np.load(out))
    print(f"{line}; llamero KL {kl:.5f} top-1 {top:.3f}")
    sys.exit(0 if kl <= 1.25 * peer_kl + 1e-4 else 1)


if __name__ == "__main__":
    main()
