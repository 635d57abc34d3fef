#!/usr/bin/env python3
"""Write the GGUF files that the benchmarks run, without using llamero.

    bench/run make_models NAME...

NAME is MODEL-TYPE, for example smol135m-f16 or shape1b-q4_k_m.

smol135m, smol360m   real SmolLM2 Instruct weights from the Hugging Face hub. Types other than
                     f16 are made by llama.cpp's own quantizer.
smolwide             smol135m padded with zeros to a width of 768. It computes the same function,
                     but K and IQ types need rows that are a multiple of 256, which 576 is not.
shape1b, shape7b     the shapes of Llama 3.2 1B and Llama 2 7B with seeded random weights.
                     Good for speed and memory, useless for text.

Files land in $LLAMERO_YARD/models (default ~/.cache/llamero-yard/models); each path is printed.
"""

import argparse
import ctypes
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as T

MODELS = Path(os.environ.get("LLAMERO_YARD", Path.home() / ".cache/llamero-yard")) / "models"

REAL = {
    "smol135m": ("HuggingFaceTB/SmolLM2-135M-Instruct", 576),
    "smolwide": ("HuggingFaceTB/SmolLM2-135M-Instruct", 768),
    "smol360m": ("HuggingFaceTB/SmolLM2-360M-Instruct", 960),
}
SHAPES = {
    "shape1b": dict(embd=2048, ff=8192, layers=16, heads=32, kv_heads=8, vocab=128256, tied=True),
    "shape7b": dict(embd=4096, ff=11008, layers=32, heads=32, kv_heads=32, vocab=32000, tied=False),
}
# For random blocks: (byte offset, value) of each f16 scale, chosen so weights stay near 0.02.
BLOCK_SCALES = {
    T.Q4_0: [(0, 4e-3)],
    T.Q8_0: [(0, 2.5e-4)],
    T.Q4_K: [(0, 8e-5), (2, 6e-4)],
    T.Q5_K: [(0, 4e-5), (2, 6.2e-4)],
    T.Q6_K: [(208, 1.5e-5)],
    T.IQ4_XS: [(0, 1.5e-5)],
}
# Name of a mix: (type of most matrices, type of the output head).
MIXES = {
    "f16": (T.F16, T.F16),
    "q8_0": (T.Q8_0, T.Q8_0),
    "q4_0": (T.Q4_0, T.Q6_K),
    "q4_k_m": (T.Q4_K, T.Q6_K),
    "q5_k_m": (T.Q5_K, T.Q6_K),
    "q6_k": (T.Q6_K, T.Q6_K),
    "iq4_xs": (T.IQ4_XS, T.Q6_K),
}


def llama_writer(
    path: Path,
    *,
    embd: int,
    ff: int,
    layers: int,
    heads: int,
    kv_heads: int,
    vocab: int,
    context: int,
    rope_base: float,
    eps: float = 1e-5,
) -> gguf.GGUFWriter:
    w = gguf.GGUFWriter(path, "llama", use_temp_file=True)
    w.add_context_length(context)
    w.add_embedding_length(embd)
    w.add_feed_forward_length(ff)
    w.add_block_count(layers)
    w.add_head_count(heads)
    w.add_head_count_kv(kv_heads)
    w.add_vocab_size(vocab)
    w.add_rope_dimension_count(embd // heads)
    w.add_rope_freq_base(rope_base)
    w.add_layer_norm_rms_eps(eps)
    return w


def finish(w: gguf.GGUFWriter) -> None:
    w.write_header_to_file()
    w.write_kv_data_to_file()
    w.write_tensors_to_file()
    w.close()


def bf16_tensors(path: str) -> Iterator[tuple[str, np.ndarray]]:
    raw = np.memmap(path, np.uint8, "r")
    size = int(raw[:8].view("<u8")[0])
    for name, t in json.loads(bytes(raw[8 : 8 + size])).items():
        if name != "__metadata__":
            assert t["dtype"] == "BF16", t
            start, end = (8 + size + o for o in t["data_offsets"])
            bits = np.frombuffer(raw[start:end], "<u2").astype(np.uint32) << 16
            yield name, bits.view(np.float32).reshape(t["shape"])


def write_real(repo: str, width: int, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    def load(name: str) -> Any:
        return json.loads(Path(hf_hub_download(repo, name)).read_text())

    c, tok = load("config.json"), load("tokenizer.json")
    heads, kv_heads, layers = c["num_attention_heads"], c["num_key_value_heads"], c["num_hidden_layers"]
    embd = c["hidden_size"]
    padded = {n: n * width // embd for n in (embd, embd // heads * kv_heads)}
    w = llama_writer(
        path,
        embd=width,
        ff=c["intermediate_size"],
        layers=layers,
        heads=heads * width // embd,
        kv_heads=kv_heads * width // embd,
        vocab=c["vocab_size"],
        context=c["max_position_embeddings"],
        rope_base=c["rope_theta"],
        eps=c["rms_norm_eps"] * embd / width,
    )
    w.add_name(repo.split("/")[1])
    w.add_file_type(gguf.LlamaFileType.MOSTLY_F16)

    vocab = tok["model"]["vocab"]
    special = {t["id"] for t in tok["added_tokens"]}
    w.add_tokenizer_model("gpt2")
    w.add_tokenizer_pre("smollm")
    w.add_token_list(sorted(vocab, key=vocab.get))
    w.add_token_types([gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in range(len(vocab))])
    w.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tok["model"]["merges"]])
    w.add_bos_token_id(c["bos_token_id"])
    w.add_eos_token_id(c["eos_token_id"])
    w.add_add_bos_token(False)
    w.add_chat_template(load("tokenizer_config.json")["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, x in bf16_tensors(hf_hub_download(repo, "model.safetensors")):
        if ".q_proj." in name or ".k_proj." in name:
            # GGUF's llama rotates adjacent pairs; the hub's layout rotates the two halves of a head.
            n = heads if ".q_proj." in name else kv_heads
            x = x.reshape(n, 2, -1, x.shape[1]).transpose(0, 2, 1, 3).reshape(x.shape)
        x = np.pad(x, [(0, padded.get(n, n) - n) for n in x.shape])
        if x.ndim == 1:
            x *= (embd / width) ** 0.5  # the zeros lower the mean square that a norm divides by
        w.add_tensor(names.get_name(name, try_suffixes=(".weight",)), x.astype(np.float16) if x.ndim == 2 else x)
    finish(w)


def quantize(source: Path, path: Path, mix: str) -> None:
    from peer import c as llama_cpp

    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype = gguf.LlamaFileType["ALL_F32" if mix == "f32" else "MOSTLY_" + mix.upper()]
    params.allow_requantize = True
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(params)) != 0:
        sys.exit(f"llama.cpp could not quantize to {mix}")


def write_shape(shape: dict[str, int], path: Path, mix: str) -> None:
    body, head = MIXES[mix]
    s = dict(shape)
    tied = s.pop("tied")
    rng = np.random.default_rng(0)
    w = llama_writer(path, **s, context=32768, rope_base=10000.0)
    w.add_file_type(gguf.LlamaFileType["MOSTLY_" + mix.upper()])

    tokens = ["<unk>", "<s>", "</s>"] + [f"<0x{b:02X}>" for b in range(256)]
    types = [gguf.TokenType.UNKNOWN] + [gguf.TokenType.CONTROL] * 2 + [gguf.TokenType.BYTE] * 256
    rest = s["vocab"] - len(tokens)
    w.add_tokenizer_model("llama")
    w.add_token_list(tokens + [f"▁w{i}" for i in range(rest)])
    w.add_token_types(types + [gguf.TokenType.NORMAL] * rest)
    w.add_token_scores([0.0] * s["vocab"])
    w.add_bos_token_id(1)
    w.add_eos_token_id(2)

    def matrix(name: str, rows: int, cols: int, kind: T) -> None:
        if kind == T.F16:
            w.add_tensor(f"{name}.weight", (rng.standard_normal((rows, cols), np.float32) * 0.02).astype(np.float16))
            return
        per_block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        blocks = rng.integers(0, 256, (rows * cols // per_block, block_bytes), np.uint8)
        for offset, value in BLOCK_SCALES[kind]:
            blocks[:, offset : offset + 2] = np.array([value], "<f2").view(np.uint8)
        w.add_tensor(f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=kind)

    def norm(name: str) -> None:
        w.add_tensor(f"{name}.weight", np.ones(s["embd"], np.float32))

    embd, ff, kv = s["embd"], s["ff"], s["embd"] // s["heads"] * s["kv_heads"]
    matrix("token_embd", s["vocab"], embd, head if tied else body)
    for i in range(s["layers"]):
        # The _M mixes keep about half of the value and down projections at six bits.
        wide = T.Q6_K if mix.endswith("_m") and i % 2 == 0 else body
        norm(f"blk.{i}.attn_norm")
        norm(f"blk.{i}.ffn_norm")
        for name, rows, cols, kind in [
            ("attn_q", embd, embd, body),
            ("attn_k", kv, embd, body),
            ("attn_v", kv, embd, wide),
            ("attn_output", embd, embd, body),
            ("ffn_gate", ff, embd, body),
            ("ffn_up", ff, embd, body),
            ("ffn_down", embd, ff, wide),
        ]:
            matrix(f"blk.{i}.{name}", rows, cols, kind)
    norm("output_norm")
    if not tied:
        matrix("output", s["vocab"], embd, head)
    finish(w)


def model(name: str) -> Path:
    """The path of a named model, written first if it is missing. A GGUF path passes through."""
    if name.endswith(".gguf"):
        return Path(name)
    base, _, mix = name.partition("-")
    if not mix or base not in REAL | SHAPES:
        sys.exit(f"unknown model {name!r}\n\n{__doc__}")
    path = MODELS / f"{name}.gguf"
    if not path.exists():
        MODELS.mkdir(parents=True, exist_ok=True)
        part = path.with_suffix(".part")
        if base in SHAPES and mix in MIXES:
            write_shape(SHAPES[base], part, mix)
        elif mix == "f16":
            write_real(*REAL[base], part)
        else:
            quantize(model(f"{base}-f16"), part, mix)
        part.rename(path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", metavar="NAME")
    for name in parser.parse_args().names:
        print(model(name))


if __name__ == "__main__":
    main()
