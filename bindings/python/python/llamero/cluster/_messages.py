"""What the front and a replica send each other.

A replica answers a `Request` with `None` at once, to show that it has it; then with a `Head`; and then, if that starts
a stream, with bytes that each hold whole events.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

Headers = list[tuple[str, str]]

# These describe one connection, or one encoding of the body, and not the message.
OF_ONE_HOP = {"connection", "keep-alive", "transfer-encoding", "content-length", "expect", "upgrade", "te", "trailer"}


def end_to_end(headers: Iterable[tuple[str, str]]) -> Headers:
    return [(str(name), value) for name, value in headers if name.lower() not in OF_ONE_HOP]


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    headers: Headers = field(repr=False)
    body: bytes = field(repr=False)
    prefixes: list[bytes] = field(repr=False)


@dataclass(frozen=True)
class Head:
    status: int
    headers: Headers
    # None starts a stream.
    body: bytes | None
