"""A reply, while it is written and afterwards."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Literal

from . import _native
from ._waiting import until_ready


@dataclass(frozen=True, kw_only=True)
class Completion:
    """A whole reply. `stop` is the stop string that ended it, and `tokens` include one that ended the turn."""

    text: str
    finish_reason: Literal["end_of_turn", "length", "stop", "context_full", "cancelled"]
    stop: str | None
    tokens: list[int]
    seed: int
    prompt_tokens: int
    reused_tokens: int
    prompt_seconds: float
    generation_seconds: float

    def __str__(self) -> str:
        return self.text


class Reply:
    """A reply that is being computed, whether or not it is read.

    `for` and `async for` give its pieces of text. `result()` and `await` give the whole `Completion`. It is
    cancelled when it is dropped, when its `with` block ends, and when a wait for it is interrupted.
    """

    def __init__(self, stream: _native.Stream) -> None:
        self._stream = stream

    def result(self) -> Completion:
        """Waits for the end. The text includes the pieces that have already been read."""
        for _ in self:
            pass
        return self._completion()

    def cancel(self) -> None:
        """Ends the work before the next batch. What has been computed can still be read."""
        self._stream.cancel()

    def __iter__(self) -> Reply:
        return self

    def __next__(self) -> str:
        try:
            piece = self._stream.poll(None)
        except BaseException:
            self.cancel()
            raise
        if not piece:
            raise StopIteration
        return piece

    def __aiter__(self) -> Reply:
        return self

    async def __anext__(self) -> str:
        try:
            piece = await until_ready(self._stream.poll)
        except BaseException:
            self.cancel()
            raise
        if not piece:
            raise StopAsyncIteration
        return piece

    def __await__(self) -> Generator[Any, None, Completion]:
        return self._result().__await__()

    def __enter__(self) -> Reply:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    async def _result(self) -> Completion:
        async for _ in self:
            pass
        return self._completion()

    def _completion(self) -> Completion:
        text, outcome = self._stream.outcome()
        return Completion(text=text, **outcome)
