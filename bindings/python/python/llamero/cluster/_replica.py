"""One copy of the model: llamero's own server on a loopback port, and any stages before it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator

import aiohttp
from yarl import URL

from .. import Error
from ._layout import Flags
from ._messages import Head, Request, end_to_end
from ._stages import Pipeline

# Ray passes a replica's failure to start on as text. This marks where the cause begins.
CANNOT_START = "llamero cannot start: "


class Replica:
    async def __init__(self, flags: Flags, stages: int, cpus: float, gpus: float) -> None:  # type: ignore[misc]
        self._client = aiohttp.ClientSession(
            # The server closes a connection that it has refused, so none is used twice.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(),
            skip_auto_headers=["Content-Type", "Accept-Encoding"],
            auto_decompress=False,
        )
        try:
            await asyncio.to_thread(self._start, flags, stages, cpus, gpus)
            while not await self._is_ready():
                await asyncio.sleep(0.1)
        except Error as error:
            await self._client.close()
            raise Error(f"{CANNOT_START}{error}") from None

    def _start(self, flags: Flags, stages: int, cpus: float, gpus: float) -> None:
        self._deployment = flags.adopt(cpus)
        self._pipeline = Pipeline(self._deployment, flags, stages, cpus, gpus) if stages > 1 else None
        last = (self._pipeline.last_blocks, self._pipeline.relay) if self._pipeline else None
        self._origin = f"http://127.0.0.1:{self._deployment.serve(last)}"

    async def _is_ready(self) -> bool:
        self._deployment.check_server()
        try:
            async with self._client.get(f"{self._origin}/health") as response:
                return response.ok
        except aiohttp.ClientError:
            return False

    async def check_health(self) -> None:
        """Ray replaces a replica, and its stages with it, once this keeps failing."""
        if self._pipeline:
            await asyncio.to_thread(self._pipeline.check)
        if not await self._is_ready():
            raise Error("the engine is out of service")

    async def __call__(self, request: Request) -> AsyncIterator[Head | bytes | None]:
        """If this is cancelled, the connection closes, and so the engine drops the request."""
        yield None
        url = URL(self._origin + request.target, encoded=True)
        async with self._client.request(
            request.method, url, headers=request.headers, data=request.body, allow_redirects=False
        ) as response:
            is_stream = response.content_type == "text/event-stream"
            yield Head(
                response.status, end_to_end(response.headers.items()), None if is_stream else await response.read()
            )
            unfinished = b""
            async for data in response.content.iter_any():
                # The front can then add an error of its own at any point.
                events, end, unfinished = (unfinished + data).rpartition(b"\n\n")
                if end:
                    yield events + end
