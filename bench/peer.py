"""llama.cpp, driven through the C API that the llama-cpp-python package exposes."""

import ctypes
import time
from pathlib import Path

import llama_cpp as c
import numpy as np

_quiet = c.llama_log_callback(lambda *_: None)
c.llama_log_set(_quiet, None)
c.llama_backend_init()


class Peer:
    """One model and one context on the CPU, with llama.cpp's defaults."""

    def __init__(self, path: Path, *, context: int, threads: int, sequences: int = 1, flash: bool = True) -> None:
        params = c.llama_model_default_params()
        params.n_gpu_layers = 0
        self.model = c.llama_model_load_from_file(str(path).encode(), params)
        if not self.model:
            raise SystemExit(f"llama.cpp cannot load {path}")
        params = c.llama_context_default_params()
        params.n_ctx, params.n_seq_max = context, sequences
        params.n_threads = params.n_threads_batch = threads
        params.flash_attn_type = int(flash)
        self.ctx = c.llama_init_from_model(self.model, params)
        self.vocab = c.llama_model_get_vocab(self.model)
        self.n_vocab = c.llama_vocab_n_tokens(self.vocab)
        self.batch = c.llama_batch_init(512, 0, 1)
        self.lengths = [0] * sequences

    def close(self) -> None:
        c.llama_batch_free(self.batch)
        c.llama_free(self.ctx)
        c.llama_model_free(self.model)

    def tokenize(self, text: str) -> list[int]:
        raw = text.encode()
        out = (c.llama_token * (len(raw) + 8))()
        return out[: c.llama_tokenize(self.vocab, raw, len(raw), out, len(out), True, False)]

    def step(self, items: list[tuple[int, int, bool]]) -> None:
        """Decode up to 512 (sequence, token, wants logits) items together."""
        b = self.batch
        b.n_tokens = len(items)
        for i, (seq, token, wanted) in enumerate(items):
            b.token[i], b.pos[i], b.logits[i] = token, self.lengths[seq], wanted
            b.n_seq_id[i], b.seq_id[i][0] = 1, seq
            self.lengths[seq] += 1
        if c.llama_decode(self.ctx, b) != 0:
            raise SystemExit("llama_decode failed")

    def feed(self, tokens: list[int], seq: int = 0) -> None:
        for at in range(0, len(tokens), 512):
            self.step([(seq, t, at + i == len(tokens) - 1) for i, t in enumerate(tokens[at : at + 512])])

    def logits(self, tokens: list[int]) -> np.ndarray:
        """A row of logits for every token."""
        rows = []
        for at in range(0, len(tokens), 512):
            part = tokens[at : at + 512]
            self.step([(0, t, True) for t in part])
            rows.append(np.ctypeslib.as_array(c.llama_get_logits(self.ctx), (len(part), self.n_vocab)).copy())
        return np.concatenate(rows)

    def truncate(self, length: int) -> None:
        for seq in range(len(self.lengths)):
            c.llama_memory_seq_rm(c.llama_get_memory(self.ctx), seq, length, -1)
            self.lengths[seq] = length

    def state_round_trip(self) -> tuple[int, float, float]:
        """Bytes in sequence 0's state, and the best seconds to save it to and restore it from memory."""
        size = c.llama_state_seq_get_size(self.ctx, 0)
        store = (ctypes.c_uint8 * size)()
        best = []
        for call in (c.llama_state_seq_get_data, c.llama_state_seq_set_data):
            times = []
            for _ in range(5):
                start = time.perf_counter()
                assert call(self.ctx, store, size, 0) == size
                times.append(time.perf_counter() - start)
            best.append(min(times))
        save, restore = best
        return size, save, restore
