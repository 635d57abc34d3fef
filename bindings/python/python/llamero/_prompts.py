"""From what a caller gives to token ids."""

from . import _native
from ._errors import InvalidInputError
from ._options import Conversation, Prompt, Tokens


def encode(model: _native.Model, prompt: Prompt) -> Tokens:
    return model.tokenize(prompt, True, True) if isinstance(prompt, str) else prompt


def encode_chat(model: _native.Model, messages: Conversation) -> list[int]:
    if isinstance(messages, str):
        return model.tokenize_chat([("user", messages)])
    messages = list(messages)
    for message in messages:
        if set(message) != {"role", "content"}:
            raise InvalidInputError(f"a message has a role and a content and nothing else, unlike {message!r:.200}")
    return model.tokenize_chat([(message["role"], message["content"]) for message in messages])
