"""Awaiting native work. A poll that is not ready rings a numbered bell later, and one thread relays all bells."""

import asyncio
import contextlib
import itertools
import threading
from collections.abc import Callable
from typing import TypeVar

from . import _native

T = TypeVar("T")

_numbers = itertools.count()
_waiting: dict[int, tuple[asyncio.AbstractEventLoop, asyncio.Event]] = {}
_starting = threading.Lock()
_relay: threading.Thread | None = None


async def until_ready(poll: Callable[[int], T | None]) -> T:
    number, rung = next(_numbers), asyncio.Event()
    _waiting[number] = asyncio.get_running_loop(), rung
    try:
        while (value := poll(number)) is None:
            _start_relay()
            await rung.wait()
            rung.clear()
        return value
    finally:
        del _waiting[number]


def _start_relay() -> None:
    global _relay
    with _starting:
        # It does not survive a fork.
        if _relay is None or not _relay.is_alive():
            _relay = threading.Thread(target=_relay_bells, name="llamero-asyncio", daemon=True)
            _relay.start()


def _relay_bells() -> None:
    while True:
        for loop, rung in filter(None, map(_waiting.get, _native.next_ring())):
            # The loop may have been closed.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(rung.set)
