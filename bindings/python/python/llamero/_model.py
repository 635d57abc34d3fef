"""A loaded model, and the calls that share its batches."""

from __future__ import annotations

import contextlib
import os
import pathlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from . import _native
from ._options import Conversation, Floats, ModelOptions, Path, Pooling, Prompt, ReplyOptions, SessionOptions, Tokens
from ._prompts import encode, encode_chat
from ._reply import Reply
from ._session import Session
from ._waiting import until_ready

if TYPE_CHECKING:
    from typing_extensions import Unpack

_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+(?<!\.gguf)(?<!\.safetensors)(:[\w.-]+)?")


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """What a model is, and which GPUs hold its layers."""

    architecture: str
    parameters: int
    size_bytes: int
    vocabulary_size: int
    trained_context: int
    has_chat_template: bool
    gpu_layers: int
    total_layers: int
    devices: list[str]


@dataclass(frozen=True, kw_only=True)
class ServiceStats:
    """The requests that a model has now, and its totals so far. Sessions are not counted."""

    queued: int
    running: int
    batches: int
    prompt_tokens: int
    reused_tokens: int
    generated_tokens: int


def download(name: str, file: str | None = None) -> pathlib.Path:
    """The path of `OWNER/REPO[:QUANT]`, or of one GGUF `file` of it, in the Hugging Face cache. It fills any gaps."""
    return _native.fetch(name, file)


class Model:
    """A GGUF file, a Hugging Face folder, or else a string `OWNER/REPO[:QUANT]` that names a model on the hub.

    Any threads and tasks can use it at once. Their replies and embeddings share each pass through the model.
    """

    def __init__(self, source: Path, **options: Unpack[ModelOptions]) -> None:
        if isinstance(source, str) and _HUB_NAME.fullmatch(source) and not os.path.exists(source):
            source = download(source)
        self._model = _native.Model(source, options)
        self.info = ModelInfo(**self._model.info())

    def generate(self, prompt: Prompt, **options: Unpack[ReplyOptions]) -> Reply:
        """Continues a text, in which control tokens can be spelled out, or a list of token ids."""
        return Reply(self._model.reply(encode(self._model, prompt), options))

    def chat(self, messages: Conversation, **options: Unpack[ReplyOptions]) -> Reply:
        """Writes the assistant's next turn. A string stands for one message from the user."""
        return self.generate(self.tokenize_chat(messages), **options)

    def embed(self, texts: str | Sequence[Prompt], *, pooling: Pooling | None = None, normalize: bool = True) -> Floats:
        """A matrix with a row for each text, or with `pooling="none"` for each of their tokens.

        The default pooling is the model's own, or else the mean. Normalized rows have a length of 1.
        """
        with self._embedding(texts, pooling, normalize) as embeddings:
            return cast(Floats, embeddings.poll(None))

    async def embed_async(
        self, texts: str | Sequence[Prompt], *, pooling: Pooling | None = None, normalize: bool = True
    ) -> Floats:
        """`embed`, for asyncio."""
        with self._embedding(texts, pooling, normalize) as embeddings:
            return await until_ready(embeddings.poll)

    def tokenize(self, text: str, *, add_special: bool = True, parse_special: bool = False) -> list[int]:
        """The ids of `text`. `add_special` adds BOS and EOS where the vocabulary asks for them."""
        return self._model.tokenize(text, add_special, parse_special)

    def tokenize_chat(self, messages: Conversation) -> list[int]:
        """The prompt that `chat` makes of `messages`."""
        return encode_chat(self._model, messages)

    def detokenize(self, tokens: Tokens) -> str:
        """The text of `tokens`, without control tokens."""
        return self._model.detokenize(tokens)

    def logits(self, prompt: Prompt) -> Floats:
        """`(tokens, vocabulary)`: for each token of `prompt`, the scores of the one that follows."""
        tokens = encode(self._model, prompt)
        with self.session(context=max(len(tokens), 1), max_sequences=1) as session:
            return session.evaluate(tokens, "all")

    def session(self, **options: Unpack[SessionOptions]) -> Session:
        """An empty session with memory of its own. The model's options are its defaults."""
        return Session(self._model, self._model.session(options))

    def stats(self) -> ServiceStats:
        """The state after the last batch."""
        return ServiceStats(**self._model.stats())

    def close(self) -> None:
        """Frees the model, as dropping it does, once its unfinished replies and its sessions are gone."""
        self._model.close()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<llamero.Model {self.info.architecture}, {self.info.parameters:,} parameters>"

    def _embedding(
        self, texts: str | Sequence[Prompt], pooling: Pooling | None, normalize: bool
    ) -> contextlib.closing[_native.Embeddings]:
        ids = [encode(self._model, text) for text in ([texts] if isinstance(texts, str) else texts)]
        return contextlib.closing(self._model.embed(ids, pooling, normalize))
