"""One run of tokens whose state the caller manages."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from . import _native
from ._native import State
from ._options import Conversation, Floats, Path, Prompt, ReplyOptions, Tokens
from ._prompts import encode, encode_chat
from ._reply import Reply

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Session:
    """The state of one run of tokens, from `Model.session`.

    It shares its context with its forks, and their calls run one at a time, in the order that they were made.
    """

    def __init__(self, model: _native.Model, session: _native.Session) -> None:
        self._model, self._session = model, session

    @property
    def tokens(self) -> list[int]:
        """The tokens whose state it holds."""
        return self._session.tokens()

    @property
    def context(self) -> int:
        """The tokens that it and its forks can hold together."""
        return self._session.context()

    def evaluate(self, tokens: Tokens, logits: Literal["last", "all", "none"] = "last") -> Floats:
        """Appends `tokens`, and returns the wanted logits as `(rows, vocabulary)`.

        After an error or Ctrl-C, the session keeps the batches that were finished.
        """
        return self._session.evaluate(tokens, logits)

    def generate(self, prompt: Prompt, **options: Unpack[ReplyOptions]) -> Reply:
        """Continues `prompt`, the whole text so far. What the session holds of its start is reused."""
        return Reply(self._session.reply(encode(self._model, prompt), options))

    def chat(self, messages: Conversation, **options: Unpack[ReplyOptions]) -> Reply:
        """Answers the whole conversation so far. Only what is new in it is computed."""
        return self.generate(encode_chat(self._model, messages), **options)

    def fork(self) -> Session:
        """A session with the same tokens. The two share that state, so nothing is copied."""
        return Session(self._model, self._session.fork())

    def checkpoint(self) -> None:
        """Lets later rewinds reach the present length, in a model with recurrent layers or sliding windows."""
        self._session.checkpoint()

    def rewind(self, length: int) -> int:
        """Shortens it to at most `length` tokens, and returns the length that it really reached."""
        return self._session.rewind(length)

    def save(self) -> State:
        """Copies its state to memory."""
        return self._session.save()

    def save_file(self, path: Path) -> None:
        """Writes its state to a file, which replaces only a state file or an empty file."""
        self._session.save_file(path)

    def restore(self, state: State | Path) -> None:
        """Takes the tokens of a saved state in place of its own. A failure changes nothing."""
        self._session.restore(state if isinstance(state, State) else State.open(state))

    def close(self) -> None:
        """Frees its part of the context, as dropping it does."""
        self._session.close()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
