"""Choosing the replica that has seen a prompt's start, unless it is overloaded.

Text is compared in place of tokens, so the front needs no model. A wrong guess only costs the time to read the prompt.
"""

import hashlib
import json
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from typing import Generic, TypeVar

# In the order that chat templates write them.
FIELDS = ("model", "tools", "system", "instructions", "messages", "input", "prompt")
# About 64 tokens. Less is not worth a busier replica.
PIECE = 256
# A replica that holds this much of a prompt is very likely the one that holds the rest.
MOST_PIECES = 1024
# Parsing more would hold up every stream. Such a body is compared as it came.
LARGEST_PARSED = 1 << 20
REMEMBERED = 1 << 16

Replica = TypeVar("Replica", bound=Hashable)


def _prompt(body: bytes) -> bytes:
    try:
        request = json.loads(body)
        fields = [request[name] for name in FIELDS if name in request] if isinstance(request, dict) else []
        return json.dumps(fields, sort_keys=True).encode()
    except (ValueError, RecursionError):
        return b""


def prefixes(body: bytes) -> list[bytes]:
    """A digest of each start of the request's prompt that is a whole number of pieces, shortest first."""
    text = _prompt(body) if len(body) <= LARGEST_PARSED else body
    digest, digests = hashlib.blake2b(digest_size=8), []
    for number in range(min(len(text) // PIECE, MOST_PIECES)):
        digest.update(text[number * PIECE : (number + 1) * PIECE])
        digests.append(digest.digest())
    return digests


class Affinity(Generic[Replica]):
    """What each replica has seen lately. One is overloaded if it has over `slack` requests more than another."""

    def __init__(self, slack: int) -> None:
        self._slack = slack
        self._seen: dict[Replica, OrderedDict[bytes, None]] = {}

    def choose(self, prefixes: Sequence[bytes], loads: Mapping[Replica, int]) -> Replica:
        """`loads` has the number of requests at each replica that is alive."""
        self._seen = {replica: self._seen.get(replica, OrderedDict()) for replica in loads}
        limit = min(loads.values()) + self._slack

        def merit(replica: Replica) -> tuple[int, int, int]:
            seen = self._seen[replica]
            # Of idle replicas, the one that has seen least has least to lose.
            return sum(prefix in seen for prefix in prefixes), -loads[replica], -len(seen)

        chosen = max((replica for replica, load in loads.items() if load <= limit), key=merit)
        seen = self._seen[chosen]
        # The shortest go in last, so that they are forgotten last.
        for prefix in reversed(prefixes):
            seen[prefix] = None
            seen.move_to_end(prefix)
        while len(seen) > REMEMBERED:
            seen.popitem(last=False)
        return chosen
