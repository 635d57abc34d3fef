"""The types of arguments. An option that is left out, or is None, keeps its default."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Path: TypeAlias = str | os.PathLike[str]
Tokens: TypeAlias = "Sequence[int] | NDArray[np.integer[Any]]"
Prompt: TypeAlias = "str | Tokens"
Floats: TypeAlias = "NDArray[np.float32]"
Pooling: TypeAlias = Literal["mean", "first", "last", "none"]


class Message(TypedDict):
    """One turn of a conversation. Its content is always text, even where it spells a control token."""

    role: str
    content: str


Conversation: TypeAlias = str | Sequence[Message | Mapping[str, str]]


class SessionOptions(TypedDict, total=False):
    """The sizes that memory is reserved for, and the threads."""

    context: int | None
    max_sequences: int | None
    threads: int | None
    batch_size: int | None
    checkpoints: int | None
    key_type: str | None
    value_type: str | None


class ModelOptions(SessionOptions, total=False):
    """How a model is loaded and placed."""

    gpu_layers: int | Literal["auto", "all"] | None
    devices: str | Sequence[str] | None
    tensor_split: Sequence[float] | None
    cpu_moe: int | None
    vram_limit: int | None
    mmap: bool | None
    quantize: str | None
    chat_template: str | None
    adapters: Sequence[tuple[Path, float]] | None


class ReplyOptions(TypedDict, total=False):
    """When a reply ends, what form it has, and how it is sampled."""

    max_tokens: int | None
    stop: str | Sequence[str] | None
    ignore_end: bool | None
    json_schema: str | dict[str, Any] | None
    regex: str | None
    gbnf: str | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    typical_p: float | None
    repeat_penalty: float | None
    repeat_last_n: int | None
    presence_penalty: float | None
    frequency_penalty: float | None
    xtc_probability: float | None
    xtc_threshold: float | None
    dry_multiplier: float | None
    dry_base: float | None
    dry_allowed_length: int | None
    dry_last_n: int | None
    dry_breakers: Sequence[str] | None
    logit_bias: dict[int, float] | None
    seed: int | None
