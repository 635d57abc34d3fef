"""Compare llamero with `transformers` on real weights: GPT-2's logits, and all-MiniLM-L6-v2's embeddings.

    pip install numpy torch transformers
    python scripts/real_weights.py LLAMERO [FLAGS FOR LLAMERO...]

llamero fetches each model from the hub, and runs both the folder and its own conversion to GGUF.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

GPT2, MINI_LM = "openai-community/gpt2", "sentence-transformers/all-MiniLM-L6-v2"
TEXT = Path(__file__).parents[1].joinpath("LICENSE").read_text()
SENTENCES = ["The cat sat on the mat.", "Où est la bibliothèque? 東京 is far away!", "x", " ".join(TEXT.split())]
EXACT = ["-ctk", "f32", "-ctv", "f32"]


def run(scratch: Path, *arguments: str) -> str:
    llamero = Path(sys.argv[1]).resolve()
    return subprocess.run([llamero, *arguments], check=True, cwd=scratch, stdout=subprocess.PIPE, text=True).stdout


def sources(scratch: Path, repository: str) -> list[list[str]]:
    run(scratch, "convert", "-hf", repository, "-o", "model.gguf", "--type", "f32")
    return [["-hf", repository, *sys.argv[2:]], ["-m", "model.gguf", *sys.argv[2:]]]


def check_logits(scratch: Path) -> bool:
    ids = transformers.AutoTokenizer.from_pretrained(GPT2)(TEXT).input_ids
    # These logits exceed 100, so in f32 the oracle's own rounding would use up the bound.
    truth = transformers.AutoModelForCausalLM.from_pretrained(GPT2).double()(torch.tensor([ids])).logits[0]
    (scratch / "ids").write_text(" ".join(map(str, ids)))
    misses = []
    for source in sources(scratch, GPT2):
        run(scratch, "logits", "--ids", "ids", "-o", "out.npy", *EXACT, *source)
        ours = torch.from_numpy(np.load(scratch / "out.npy")).double()
        # An offset that a whole row shares changes nothing.
        misses.append(float((ours.log_softmax(-1) - truth.log_softmax(-1)).abs().max()))
        print(f"{source[1]}: logits are off by {(ours - truth).abs().max():.1e}, log-probabilities by {misses[-1]:.1e}")
    return max(misses) < 1e-3


def check_embeddings(scratch: Path) -> bool:
    tokenizer, model = (kind.from_pretrained(MINI_LM) for kind in (transformers.AutoTokenizer, transformers.AutoModel))
    means = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in SENTENCES]
    truth = torch.nn.functional.normalize(torch.stack(means).double()).numpy()
    (scratch / "texts").write_text("\n".join(SENTENCES))
    cosines = []
    for source in sources(scratch, MINI_LM):
        ours = np.array(json.loads(run(scratch, "embed", "-f", "texts", "--embd-output-format", "array", *source)))
        cosines.append(float((ours * truth).sum(-1).min()))
        print(f"{source[1]}: the least cosine of {len(SENTENCES)} embeddings is {cosines[-1]:.7f}")
    return min(cosines) > 0.999


def main() -> None:
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        passed = [check(Path(scratch)) for check in (check_logits, check_embeddings)]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
