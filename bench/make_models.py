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
hybrid, experts      the same for qwen35 and qwen3moe, in the types that shape1b gets directly.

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
    "hybrid": dict(embd=1024, ff=3584, layers=24, heads=8, kv_heads=2, vocab=248320, tied=True, head=256),
    "experts": dict(embd=2048, ff=768, layers=8, heads=32, kv_heads=4, vocab=151936, tied=False, head=128),
}
ARCHITECTURES = {"hybrid": "qwen35", "experts": "qwen3moe"}
EXPERTS, EXPERTS_USED = 128, 8
# A gated delta net has this many heads of keys and of values, of this width.
DELTA_HEADS, DELTA_WIDTH, DELTA_TAPS, ATTENTION_INTERVAL = 16, 128, 4, 4
# For random blocks: (byte offset, value) of each f16 scale, chosen so weights stay near 0.02.
BLOCK_SCALES = {
    T.Q4_0: [(0, 4e-3)],
    T.Q8_0: [(0, 2.5e-4)],
    T.Q4_K: [(0, 8e-5), (2, 6e-4)],
    T.Q5_K: [(0, 4e-5), (2, 6.2e-4)],
    T.Q6_K: [(208, 1.5e-5)],
    T.IQ4_XS: [(0, 1.5e-5)],
    T.Q4_1: [(0, 4e-3), (2, -3e-2)],
    T.Q5_0: [(0, 2e-3)],
    T.Q5_1: [(0, 2e-3), (2, -3.1e-2)],
    T.Q2_K: [(80, 1.5e-3), (82, 2.2e-3)],
    T.Q3_K: [(108, 4e-4)],
    T.IQ4_NL: [(0, 3e-4)],
    T.IQ3_S: [(0, 1.5e-4)],
    T.IQ3_XXS: [(0, 1.5e-4)],
    T.IQ2_S: [(0, 4e-4)],
    T.IQ2_XS: [(0, 4e-4)],
    T.IQ2_XXS: [(0, 4e-4)],
    T.IQ1_S: [(0, 3e-3)],
    T.TQ1_0: [(52, 2e-2)],
    T.TQ2_0: [(64, 2e-2)],
}
# Name of a mix: (type of most matrices, type of the output head).
MIXES = {
    "f16": (T.F16, T.F16),
    "q8_0": (T.Q8_0, T.Q8_0),
    "q4_k_m": (T.Q4_K, T.Q6_K),
    "q5_k_m": (T.Q5_K, T.Q6_K),
    "q3_k_s": (T.Q3_K, T.Q6_K),
} | {kind.name.lower(): (kind, T.Q6_K) for kind in BLOCK_SCALES if kind not in (T.Q8_0, T.Q3_K, T.Q4_K, T.Q5_K)}


def begin(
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
    architecture: str = "llama",
    head: int = 0,
) -> gguf.GGUFWriter:
    w = gguf.GGUFWriter(path, architecture, use_temp_file=True)
    w.add_context_length(context)
    w.add_embedding_length(embd)
    w.add_feed_forward_length(ff)
    w.add_block_count(layers)
    w.add_head_count(heads)
    w.add_head_count_kv(kv_heads)
    w.add_vocab_size(vocab)
    w.add_rope_dimension_count(head // 4 if architecture == "qwen35" else head or embd // heads)
    if head:
        w.add_key_length(head)
        w.add_value_length(head)
    if architecture == "qwen3moe":
        w.add_expert_count(EXPERTS)
        w.add_expert_used_count(EXPERTS_USED)
        w.add_expert_feed_forward_length(ff)
    if architecture == "qwen35":
        w.add_rope_dimension_sections([11, 11, 10, 0])
        w.add_full_attention_interval(ATTENTION_INTERVAL)
        w.add_ssm_conv_kernel(DELTA_TAPS)
        w.add_ssm_state_size(DELTA_WIDTH)
        w.add_ssm_group_count(DELTA_HEADS)
        w.add_ssm_time_step_rank(DELTA_HEADS)
        w.add_ssm_inner_size(DELTA_HEADS * DELTA_WIDTH)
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
            first, end = (8 + size + o for o in t["data_offsets"])
            bits = np.frombuffer(raw[first:end], "<u2").astype(np.uint32) << 16
            yield name, bits.view(np.float32).reshape(t["shape"])


def write_real(repo: str, width: int, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    def load(name: str) -> Any:
        return json.loads(Path(hf_hub_download(repo, name)).read_text())

    c, tok = load("config.json"), load("tokenizer.json")
    heads, kv_heads, layers = c["num_attention_heads"], c["num_key_value_heads"], c["num_hidden_layers"]
    embd = c["hidden_size"]
    padded = {n: n * width // embd for n in (embd, embd // heads * kv_heads)}
    w = begin(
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
        renamed = names.get_name(name, try_suffixes=(".weight",))
        assert renamed, f"GGUF has no name for {name}"
        w.add_tensor(renamed, x.astype(np.float16) if x.ndim == 2 else x)
    finish(w)


def quantize(source: Path, path: Path, mix: str) -> None:
    from peer import c as llama_cpp

    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype = gguf.LlamaFileType["ALL_F32" if mix == "f32" else "MOSTLY_" + mix.upper()]
    params.allow_requantize = True
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(params)) != 0:
        sys.exit(f"llama.cpp could not quantize to {mix}")


def write_shape(shape: dict[str, int], architecture: str, path: Path, mix: str) -> None:
    body, head = MIXES[mix]
    s = dict(shape)
    tied = s.pop("tied")
    rng = np.random.default_rng(0)
    w = begin(path, **s, context=32768, rope_base=10000.0, architecture=architecture)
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

    def matrix(name: str, rows: int, cols: int, kind: T, stack: tuple[int, ...] = ()) -> None:
        if kind in (T.F16, T.F32):
            values = rng.standard_normal((*stack, rows, cols), np.float32) * 0.02
            w.add_tensor(f"{name}.weight", values.astype(np.float16) if kind == T.F16 else values)
            return
        per_block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        blocks = rng.integers(0, 256, (*stack, rows * cols // per_block, block_bytes), np.uint8)
        for offset, value in BLOCK_SCALES[kind]:
            blocks[..., offset : offset + 2] = np.array([value], "<f2").view(np.uint8)
        w.add_tensor(f"{name}.weight", blocks.reshape(*stack, rows, -1), raw_dtype=kind)

    def norm(name: str, width: int = s["embd"]) -> None:
        w.add_tensor(f"{name}.weight", np.ones(width, np.float32))

    def attention(block: str, wide: T) -> None:
        width = s.get("head", embd // s["heads"])
        queries, kv = s["heads"] * width, s["kv_heads"] * width
        # qwen35 projects a gate beside each query.
        matrix(f"{block}.attn_q", queries * (2 if architecture == "qwen35" else 1), embd, body)
        matrix(f"{block}.attn_k", kv, embd, body)
        matrix(f"{block}.attn_v", kv, embd, wide)
        matrix(f"{block}.attn_output", embd, queries, body)
        for name in [] if architecture == "llama" else ["attn_q_norm", "attn_k_norm"]:
            norm(f"{block}.{name}", width)

    def delta_net(block: str, wide: T) -> None:
        inner = DELTA_HEADS * DELTA_WIDTH
        matrix(f"{block}.attn_qkv", 3 * inner, embd, wide)
        matrix(f"{block}.attn_gate", inner, embd, body)
        matrix(f"{block}.ssm_alpha", DELTA_HEADS, embd, body)
        matrix(f"{block}.ssm_beta", DELTA_HEADS, embd, body)
        matrix(f"{block}.ssm_conv1d", 3 * inner, DELTA_TAPS, T.F32)
        matrix(f"{block}.ssm_out", embd, inner, body)
        w.add_tensor(f"{block}.ssm_a", np.full(DELTA_HEADS, -0.1, np.float32))
        w.add_tensor(f"{block}.ssm_dt.bias", np.zeros(DELTA_HEADS, np.float32))
        norm(f"{block}.ssm_norm", DELTA_WIDTH)

    embd, ff = s["embd"], s["ff"]
    stack, suffix = ((EXPERTS,), "_exps") if architecture == "qwen3moe" else ((), "")
    matrix("token_embd", s["vocab"], embd, head if tied else body)
    for i in range(s["layers"]):
        # The _M mixes keep about half of the value and down projections at six bits.
        block, wide = f"blk.{i}", T.Q6_K if mix.endswith("_m") and i % 2 == 0 else body
        norm(f"{block}.attn_norm")
        norm(f"{block}.post_attention_norm" if architecture == "qwen35" else f"{block}.ffn_norm")
        (delta_net if architecture == "qwen35" and (i + 1) % ATTENTION_INTERVAL else attention)(block, wide)
        if stack:
            matrix(f"{block}.ffn_gate_inp", EXPERTS, embd, T.F32)
        matrix(f"{block}.ffn_gate{suffix}", ff, embd, body, stack)
        matrix(f"{block}.ffn_up{suffix}", ff, embd, body, stack)
        matrix(f"{block}.ffn_down{suffix}", embd, ff, wide, stack)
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
            write_shape(SHAPES[base], ARCHITECTURES.get(base, "llama"), part, mix)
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
